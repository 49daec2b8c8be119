"""What a key has learned, as plain data."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from mahalo.arrays import Floats
from mahalo.model.blocks import Block, ModelState
from mahalo.model.evidence import TEMPORAL_FROM
from mahalo.model.features import natural
from mahalo.model.rules import Rules
from mahalo.model.state import CENTRE, PRECISION, SCATTER, WEIGHT, Model

KeyState = dict[str, ModelState]
"""A key's models by the name of their mode, the one in latest use last."""


@dataclass(frozen=True)
class Mode:
    """One Gaussian of a baseline, in the user's units, with any season taken out."""

    name: str
    weight: float
    """The records it rests on, after forgetting."""
    adopted: bool
    """It came from a lasting change that no operator has accepted."""
    mean: Floats
    covariance: Floats
    whitening: Floats
    """W, (d, d), so that a record's distance is |W (x - mean)|."""
    condition: float
    """Of the standardised, regularised covariance."""


@dataclass(frozen=True)
class Baseline:
    """A description of one key's model, for people and for export."""

    features: tuple[str, ...]
    records: int
    warmup: int
    """The key is scored once `records` reaches this."""
    frozen: bool
    temporal: bool
    """Whether its records are autocorrelated, so that temporal evidence is in use."""
    modes: list[Mode]
    """The heaviest first."""


class Census(NamedTuple):
    """Totals over all keys, cheap enough to take every second."""

    keys: int
    warming: int
    warmup_progress: float
    """The mean share of their warm-up that warming keys have done."""
    refreshes: int
    worst_condition: float


def describe(blocks: dict[str, Block], rules: Rules) -> Baseline:
    """A key's baseline, from its models by mode name."""
    features = tuple(sorted({name for block in blocks.values() for name in block.names}, key=natural))
    column_of = {name: column for column, name in enumerate(features)}
    modes = [
        _mode(name or str(k + 1), block.model, k, [column_of[feature] for feature in block.names], len(features))
        for name, block in blocks.items()
        for k in np.flatnonzero(block.model.modes["alive"] > block.model.modes["provisional"]).tolist()
    ]
    eldest = max((block.head for block in blocks.values()), key=lambda head: float(head["age"]))
    records = int(sum(block.head["age"] for block in blocks.values()))
    warmup = int(eldest["warmup"] if eldest["ready"] else records + max(eldest["warmup"] - eldest["age"], 1))
    frozen, temporal = bool(eldest["frozen"] or rules.frozen), bool(eldest["persistence"] > TEMPORAL_FROM)
    return Baseline(features, records, warmup, frozen, temporal, sorted(modes, key=lambda mode: -mode.weight))


def _mode(name: str, model: Model, k: int, columns: list[int], d: int) -> Mode:
    moments, profile, square = model.moments[k, 0], model.profiles[k], np.ix_(columns, columns)
    root = np.sqrt(np.maximum(moments[WEIGHT] - 1, 1))
    upper = np.triu(moments[SCATTER:]) / np.outer(root, root)
    mean, covariance, whitening = np.zeros(d), np.zeros((d, d)), np.zeros((d, d))
    mean[columns], covariance[square], whitening[square] = (
        profile[CENTRE],
        upper + np.triu(upper, 1).T,
        model.whitening[k].T,
    )
    watched = profile[PRECISION] > 0
    roots = np.linalg.svd(model.whitening[k, watched] / np.sqrt(profile[PRECISION, watched, None]), compute_uv=False)
    roots = roots[roots > 1e-9 * roots.max(initial=0)]
    condition = float(roots[0] / roots[-1]) ** 2 if len(roots) else 1.0
    return Mode(
        name, float(moments[WEIGHT].max()), bool(model.modes[k]["adopted"]), mean, covariance, whitening, condition
    )
