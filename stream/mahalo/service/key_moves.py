"""Notices keys that move to another partition, and keys that are spread over several."""

import logging
import time
from collections.abc import Mapping

import numpy as np

from mahalo.admission import Roster, last_by_key
from mahalo.kafka.control import Arrivals
from mahalo.model.result import REJECTED
from mahalo.pipeline import Outcome
from mahalo.records.batch import NO_KEY

log = logging.getLogger(__name__)

KEYS_PER_NOTE = 500
NOTICE = 30.0
"""Added partitions can send a key back to a former one. They are noticed within this many seconds."""


class KeyMoveDetector:
    """A sink that keeps the span of event time over which one partition has seen each key."""

    def __init__(self, partition: int) -> None:
        self._partition = partition
        self._first: dict[str, float] = {}
        self._last: dict[str, float] = {}
        self._unannounced: set[str] = set()
        self._gone: dict[str, int] = {}
        self._returned: tuple[float, str, int] | None = None
        """When a key that had gone came back, which one, and from where."""
        self._reported = False

    def __call__(self, outcome: Outcome) -> None:
        batch = outcome.batch
        rows = np.flatnonzero((outcome.result.status_code != REJECTED) & np.isfinite(batch.times))
        seen = last_by_key(batch.keys, rows, batch.times)
        seen.pop(NO_KEY, None)
        self._last.update(seen)
        if not seen.keys() <= self._first.keys():
            earliest = last_by_key(batch.keys, rows[::-1], batch.times)
            new = seen.keys() - self._first.keys()
            self._first.update({key: earliest[key] for key in new})
            self._unannounced |= new
        if self._gone and not self._returned and (back := next(filter(self._gone.__contains__, seen), None)):
            self._returned = time.monotonic(), back, self._gone[back]
        if self._returned and time.monotonic() > self._returned[0] + NOTICE:
            self._report(*self._returned[1:])

    def announcements(self, roster: Roster) -> list[Arrivals]:
        """Tell the other partitions of the keys that have appeared here, but not of a flood of one-off keys."""
        keys = [key for key in self._unannounced if roster.newcomers.get(key) != 1]
        spans = [(key, (self._first[key], self._last[key])) for key in keys]
        self._unannounced.difference_update(keys)
        starts = range(0, len(spans), KEYS_PER_NOTE)
        return [Arrivals(self._partition, roster.clock, dict(spans[start : start + KEYS_PER_NOTE])) for start in starts]

    def moved(self, note: Arrivals, held: Mapping[str, float]) -> list[str]:
        """The keys that have left for the note's partition. `held` has those here, with the clock when last seen."""
        moved = []
        for key in sorted(note.spans.keys() & held.keys()) if note.partition != self._partition else ():
            first, last = note.spans[key]
            # A key with no record since the last restart has no event time, only a time on the partition's clock.
            if self._last[key] <= first if key in self._last else held[key] <= note.clock:
                moved.append(key)
                self._gone[key] = note.partition
            elif self._first.get(key, last) < last:
                self._report(key, note.partition)
        return moved

    def forget(self, key: str) -> None:
        for table in self._first, self._last, self._gone:
            table.pop(key, None)
        self._unannounced.discard(key)

    def repartitioned(self) -> None:
        """Any key may now move, or come back: announce each again with its next record."""
        self._first, self._gone = {key: self._first[key] for key in self._unannounced}, {}
        self._returned = None

    def _report(self, key: str, other: int) -> None:
        if not self._reported:
            log.warning(
                "key %r does not follow the partitioning: it arrives in partitions %d and %d. Each learns its own "
                "baseline from a part of the records. Have the producer use this key as the Kafka message key.",
                *(key, self._partition, other),
            )
        self._reported = True
