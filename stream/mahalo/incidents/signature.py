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
MAX_TERMS, NOISE = 64, 0.1
_UNIT = 1024  # Terms are summed as integers, so that sums are exact and short in JSON.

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
        return sum(squares.values()) ** 2 / (sum(square**2 for square in squares.values()) or 1)

    def reversed(self) -> "Signature":
        """The same departures in the opposite direction."""
        parts = ((name.partition(":"), size) for name, size in self.terms.items())
        return Signature(terms={f"{_OPPOSITE.get(way)}:{feature}": size for (way, _, feature), size in parts})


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


class _State(BaseModel, allow_inf_nan=False, defer_build=True):
    samples: NonNegativeInt
    sums: dict[str, list[Annotated[int, Field(ge=0, lt=2**32)]]]
    earlier: list[Terms] = []


def departures(result: Result, rows: Ints) -> Ints:
    """(n, d, 4) for explained rows: the log of each deviation beyond one sigma, under its one of `WAYS`."""
    observed, expected, spread, implied, implied_spread, _ = (part[rows] for part in result.evidence)
    with np.errstate(all="ignore"):
        plain, given = (observed - expected) / spread, (observed - implied) / implied_spread
    sigmas = np.stack([plain, -plain, given, -given], axis=2)
    return (np.log(np.minimum(np.fmax(sigmas, 1), 1e3)) * _UNIT).astype(np.int64)


class Sketch:
    """A signature in the making."""

    __slots__ = ("_earlier", "_features", "_samples", "_sums")

    def __init__(self, state: dict[str, Any] | None = None) -> None:
        self._samples = 0
        self._earlier: list[Terms] = []
        self._features: tuple[str, ...] = ()
        self._sums: Any = None
        if state:
            saved = _State.model_validate(state)
            self._samples, self._earlier, self._features = saved.samples, saved.earlier, tuple(saved.sums)
            self._sums = np.array(list(saved.sums.values()), np.int64).reshape(len(saved.sums), len(WAYS))

    def note(self, features: tuple[str, ...], departure: Ints) -> None:
        """Take in one row of `departures`."""
        if self._samples in STAGES:
            self._earlier.append(self._terms())
        self._samples += 1
        if self._sums is None:
            self._features, self._sums = features, departure.copy()
        elif features is self._features or features == self._features:
            self._sums += departure
        else:
            sums = self._by_feature()
            aligned = [sums.pop(name, [0] * len(WAYS)) for name in features]
            self._features, self._sums = (*features, *sums), np.array([*aligned, *sums.values()], np.int64)
            self._sums[: len(features)] += departure

    def signature(self) -> Signature:
        return Signature(terms=self._terms(), earlier=self._earlier)

    def state(self) -> dict[str, Any]:
        """JSON data, from which `Sketch(state)` carries on."""
        return {"samples": self._samples, "sums": self._by_feature(), "earlier": list(self._earlier)}

    def _terms(self) -> Terms:
        """The mean departures, less a quarter of the largest: among many features the small ones are chance."""
        means = np.zeros(0) if self._sums is None else self._sums.ravel() / (_UNIT * max(self._samples, 1))
        sizes = means - max(NOISE, means.max(initial=0) / 4)
        terms = sorted(
            (-size, f"{WAYS[i % len(WAYS)]}:{self._features[i // len(WAYS)]}")
            for i, size in zip(np.flatnonzero(sizes > 1e-3).tolist(), sizes[sizes > 1e-3].tolist(), strict=True)
        )
        return {name: round(-size, 3) for size, name in terms[:MAX_TERMS]}

    def _by_feature(self) -> dict[str, list[int]]:
        rows = [] if self._sums is None else self._sums.tolist()
        return dict(sorted((name, row) for name, row in zip(self._features, rows, strict=True) if any(row)))
