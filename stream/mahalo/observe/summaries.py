"""Summaries of fixed size that take a whole batch in a few array operations."""

from collections import deque
from collections.abc import Sequence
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


class Leaders:
    """The highest score of the `size` highest-scoring keys, over the last one to two `PERIOD`s."""

    PERIOD = 30

    def __init__(self, size: int) -> None:
        self._size = size
        self._periods: dict[int, dict[Stream, float]] = {}
        self._floor = -np.inf

    def add(self, now: float, source: str, keys: Sequence[str], peaks: Floats) -> None:
        period = int(now // self.PERIOD)
        if period not in self._periods:
            self._periods, self._floor = {period - 1: self._periods.get(period - 1, {}), period: {}}, -np.inf
        contenders = np.flatnonzero(peaks > self._floor)
        if len(contenders) > self._size:
            contenders = contenders[np.argpartition(peaks[contenders], -self._size)[-self._size :]]
        leaders = self._periods[period]
        for index, peak in zip(contenders.tolist(), peaks[contenders].tolist(), strict=True):
            stream = Stream(source, keys[index])
            leaders[stream] = max(peak, leaders.get(stream, peak))
        if len(leaders) > self._size:
            self._periods[period] = self._highest(leaders)
            self._floor = min(self._periods[period].values())

    def at(self, now: float) -> dict[Stream, float]:
        """The highest first."""
        earlier, later = (self._periods.get(int(now // self.PERIOD) - age, {}) for age in (1, 0))
        return self._highest(earlier | {stream: max(peak, earlier.get(stream, peak)) for stream, peak in later.items()})

    def _highest(self, peaks: dict[Stream, float]) -> dict[Stream, float]:
        return dict(sorted(peaks.items(), key=lambda item: -item[1])[: self._size])


class Second(NamedTuple):
    """What was scored in one second of the clock."""

    time: int
    records: int
    alarms: int
    peak: float
    """-inf if no record had a score."""
    key: str
    """Whose the peak was."""


class Timeline:
    """The latest `length` seconds in which records arrived."""

    def __init__(self, length: int) -> None:
        self.seconds: deque[Second] = deque(maxlen=length)

    def add(self, new: Second) -> None:
        if self.seconds and self.seconds[-1].time == new.time:
            old = self.seconds.pop()
            higher = new if new.peak > old.peak else old
            new = Second(new.time, old.records + new.records, old.alarms + new.alarms, higher.peak, higher.key)
        self.seconds.append(new)
