"""Summaries of fixed size that take a whole batch in a few array operations."""

from collections.abc import Sequence
from dataclasses import dataclass, field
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
        self.total += float(ordered[: counts[-2]].sum() + (counts[-1] - counts[-2]) * self.bounds[-2])


class Stream(NamedTuple):
    """The same key in two partitions has two models."""

    source: str
    key: str


Peaks = dict[Stream, float]


def highest(size: int, *parts: Peaks) -> Peaks:
    """The `size` keys with the highest peak in any part, the highest first."""
    merged: Peaks = {}
    for stream, peak in sorted((item for part in parts for item in part.items()), key=itemgetter(1), reverse=True):
        if len(merged) == size:
            break
        merged.setdefault(stream, peak)
    return merged


def with_batch(best: Peaks, size: int, source: str, keys: Sequence[str], peaks: Floats) -> Peaks:
    """`highest` of an earlier result and a batch's keys. Only those that can still get in become Python objects."""
    contenders = np.flatnonzero(peaks > (min(best.values()) if len(best) == size else -np.inf))
    if len(contenders) > size:
        contenders = contenders[np.argpartition(peaks[contenders], -size)[-size:]]
    new = {Stream(source, keys[index]): peaks.item(index) for index in contenders.tolist()}
    return highest(size, best, new) if new else best


@dataclass
class Second:
    """What was scored in one second of the clock."""

    time: int
    records: int = 0
    top: Peaks = field(default_factory=dict)
    pinned: Peaks = field(default_factory=dict)
