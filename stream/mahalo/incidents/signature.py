"""What an incident looks like, in terms that depend neither on its key nor on units."""

from collections import defaultdict
from typing import Annotated, Any

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, NonNegativeInt

from mahalo.arrays import Ints
from mahalo.model.result import Result

SAMPLED: Ints = np.unique(np.round(2 ** (np.arange(81) / 8)).astype(np.int64))
"""Which of an incident's alarms make its signature, counted from 1: the first 13, then eight per doubling to 1,024."""
CHECKPOINTS: Ints = 2 ** np.arange(3, 32)
"""The counts of alarms at which an open incident is worth comparing anew."""

STAGES = tuple(np.searchsorted(SAMPLED, [4, 16, 64], "right").tolist())
"""Faults evolve, and an alert goes out early. So the signature is also kept as it was after this many samples."""

WAYS = ("high", "low", "above", "below")
"""A feature is high or low for its baseline, and above or below what the other features imply."""
_OPPOSITE = {"high": "low", "low": "high", "above": "below", "below": "above"}
MAX_TERMS = 64
"""Bounds a stored signature, however many features there are."""
NOISE_FLOOR = 0.1
"""A mean log departure up to this is chance."""
CHANCE_SHARE = 0.25
"""So is this share of the largest departure: among many features, some always stray a little."""
_MAX_SIGMAS = 1e3
"""A feature that has never varied departs without bound, and must not drown out the others."""
_DECIMALS = 3
_FIXED_POINT = 1024
"""Logs are summed as whole multiples of one over this, so that sums are exact, and short in JSON."""

Terms = dict[str, float]


class Signature(BaseModel):
    """How far, on a log scale, each feature departed in each way. Terms are named like `high:cpu`."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    terms: Terms
    earlier: list[Terms] = []

    @property
    def breadth(self) -> float:
        """The number of features that take part, each counted by its share (a participation ratio)."""
        squares: defaultdict[str, float] = defaultdict(float)
        for name, size in self.terms.items():
            squares[name.partition(":")[2]] += size**2
        fourth_powers = sum(square**2 for square in squares.values())
        return sum(squares.values()) ** 2 / fourth_powers if fourth_powers else 0.0

    def reversed(self) -> "Signature":
        """The same departures in the opposite direction."""
        terms = {}
        for name, size in self.terms.items():
            way, _, feature = name.partition(":")
            terms[f"{_OPPOSITE.get(way)}:{feature}"] = size
        return Signature(terms=terms)


class Match(BaseModel):
    """A labelled incident that another one looks like."""

    model_config = ConfigDict(frozen=True)

    label: str
    """Ends in "(reversed)" if the same features moved the opposite way."""
    normal: bool
    incident: str
    key: str
    started: float | None
    similarity: float
    """From 0 to 1."""


class _StoredSketch(BaseModel, allow_inf_nan=False, defer_build=True):
    samples: NonNegativeInt
    sums: dict[str, list[Annotated[int, Field(ge=0, lt=2**32)]]]
    earlier: list[Terms] = []


def departures(result: Result, rows: Ints) -> Ints:
    """(n, d, 4) for explained rows: the log of each deviation beyond one sigma, under its one of `WAYS`."""
    observed, expected, spread, implied, implied_spread = (part[rows] for part in result.evidence[:5])
    with np.errstate(all="ignore"):
        marginal = (observed - expected) / spread
        conditional = (observed - implied) / implied_spread
    sigmas = np.stack([marginal, -marginal, conditional, -conditional], axis=2)
    sigmas = np.minimum(np.fmax(sigmas, 1), _MAX_SIGMAS)  # `fmax` makes a missing value no departure.
    return (np.log(sigmas) * _FIXED_POINT).astype(np.int64)


class Sketch:
    """A signature in the making."""

    __slots__ = ("_earlier", "_features", "_samples", "_sums")

    def __init__(self, state: dict[str, Any] | None = None) -> None:
        self._samples = 0
        self._earlier: list[Terms] = []
        self._features: tuple[str, ...] = ()
        self._sums: Ints = np.zeros((0, len(WAYS)), np.int64)
        """Of `departures`: a row for each of `_features`."""
        if state:
            saved = _StoredSketch.model_validate(state)
            self._samples = saved.samples
            self._earlier = saved.earlier
            self._features = tuple(saved.sums)
            self._sums = np.array(list(saved.sums.values()), np.int64).reshape(len(saved.sums), len(WAYS))

    def note(self, features: tuple[str, ...], departure: Ints) -> None:
        """Take in one row of `departures`."""
        if self._samples in STAGES:
            self._earlier.append(self._terms())
        self._samples += 1
        if not self._features:
            self._features = features
            self._sums = departure.copy()
        elif features is self._features or features == self._features:
            self._sums += departure
        else:
            self._lead_with(features)
            self._sums[: len(features)] += departure

    def signature(self) -> Signature:
        return Signature(terms=self._terms(), earlier=self._earlier)

    def state(self) -> dict[str, Any]:
        """JSON data, from which `Sketch(state)` carries on."""
        return {"samples": self._samples, "sums": self._by_feature(), "earlier": list(self._earlier)}

    def _lead_with(self, features: tuple[str, ...]) -> None:
        """Put the rows of these features first, and keep those of the others that have departed."""
        others = self._by_feature()
        leading = [others.pop(name, [0] * len(WAYS)) for name in features]
        self._features = (*features, *others)
        self._sums = np.array([*leading, *others.values()], np.int64)

    def _terms(self) -> Terms:
        """The mean departures, less what may be chance. The largest comes first."""
        means = self._sums.ravel() / (_FIXED_POINT * max(self._samples, 1))
        sizes = means - max(NOISE_FLOOR, CHANCE_SHARE * means.max(initial=0))
        kept = np.flatnonzero(sizes > 10**-_DECIMALS)
        terms = {}
        for cell, size in zip(kept.tolist(), sizes[kept].tolist(), strict=True):
            feature, way = divmod(cell, len(WAYS))
            terms[f"{WAYS[way]}:{self._features[feature]}"] = size
        largest = sorted(terms, key=lambda name: (-terms[name], name))[:MAX_TERMS]
        return {name: round(terms[name], _DECIMALS) for name in largest}

    def _by_feature(self) -> dict[str, list[int]]:
        rows = zip(self._features, self._sums.tolist(), strict=True)
        return dict(sorted((name, row) for name, row in rows if any(row)))
