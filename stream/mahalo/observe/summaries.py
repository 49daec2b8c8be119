"""Summaries of fixed size that take a whole batch in a few array operations."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import chain
from operator import itemgetter
from typing import NamedTuple

import numpy as np

from mahalo.arrays import Floats


class Histogram:
    """Cumulative bucket counts, as Prometheus wants them. NaN is not counted."""

    def __init__(self, bounds: Sequence[float]) -> None:
        self.bounds = np.array([*bounds, np.inf])
        self.counts = np.zeros(len(self.bounds), np.int64)
        self.total = 0.0

    def add(self, values: Floats) -> None:
        ordered = np.sort(values)
        counts = ordered.searchsorted(self.bounds, "right")
        self.counts += counts
        # One value of 1e300 would swallow all later ones, so those past the last bound count as that bound.
        within = counts[-2]
        beyond = counts[-1] - within
        self.total += float(ordered[:within].sum() + beyond * self.bounds[-2])


class SourceKey(NamedTuple):
    """The same key in two partitions has two models."""

    source: str
    key: str


Peaks = dict[SourceKey, float]


def highest(size: int, *parts: Peaks) -> Peaks:
    """The `size` keys with the highest peak in any part, the highest first."""
    merged: Peaks = {}
    candidates = chain.from_iterable(part.items() for part in parts)
    for key, peak in sorted(candidates, key=itemgetter(1), reverse=True):
        if len(merged) == size:
            break
        merged.setdefault(key, peak)
    return merged


def with_batch(best: Peaks, size: int, source: str, keys: Sequence[str], peaks: Floats) -> Peaks:
    """`highest` of an earlier result and a batch's keys. Only those that can still get in become Python objects."""
    to_beat = min(best.values()) if len(best) == size else -np.inf
    candidates = np.flatnonzero(peaks > to_beat)
    if len(candidates) > size:
        candidates = candidates[np.argpartition(peaks[candidates], -size)[-size:]]
    new = {SourceKey(source, keys[index]): peaks.item(index) for index in candidates.tolist()}
    return highest(size, best, new) if new else best


@dataclass
class Second:
    """What was scored in one second of the clock."""

    time: int
    records: int = 0
    top: Peaks = field(default_factory=dict)
    pinned: Peaks = field(default_factory=dict)
