"""Notices keys that move to another partition, and keys that are spread over several."""

import logging
import time
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from mahalo.admission import Admission, last_by_key
from mahalo.kafka.control import Arrivals
from mahalo.model.result import REJECTED
from mahalo.pipeline import Outcome
from mahalo.records.batch import NO_KEY

log = logging.getLogger(__name__)

KEYS_PER_NOTE = 500
"""Keeps a note far below a broker's limit on messages."""
REPARTITION_NOTICE = 30.0
"""Added partitions can send a key back to a former one. They are noticed within this many seconds."""


class _Return(NamedTuple):
    """A key that had moved away has come back."""

    time: float
    key: str
    from_partition: int


class KeyMoveDetector:
    """A sink that keeps the span of event time over which one partition has seen each key."""

    def __init__(self, partition: int) -> None:
        self._partition = partition
        self._first: dict[str, float] = {}
        self._last: dict[str, float] = {}
        self._unannounced: set[str] = set()
        self._moved_to: dict[str, int] = {}
        self._return: _Return | None = None
        self._warned = False

    def __call__(self, outcome: Outcome) -> None:
        for key in outcome.forgotten:
            self._forget(key)
        batch = outcome.batch
        rows = batch.prompted((outcome.result.status_code != REJECTED) & np.isfinite(batch.times))
        latest = last_by_key(batch.keys.take(rows), batch.times[rows])
        latest.pop(NO_KEY, None)
        self._last.update(latest)
        if not latest.keys() <= self._first.keys():
            backwards = rows[::-1]
            earliest = last_by_key(batch.keys.take(backwards), batch.times[backwards])
            new = latest.keys() - self._first.keys()
            self._first.update({key: earliest[key] for key in new})
            self._unannounced |= new
        if self._moved_to and not self._return and (returned := self._moved_to.keys() & latest.keys()):
            key = min(returned)
            self._return = _Return(time.monotonic(), key, self._moved_to[key])
        if self._return and time.monotonic() > self._return.time + REPARTITION_NOTICE:
            self._warn(self._return.key, self._return.from_partition)

    def announcements(self, admission: Admission) -> list[Arrivals]:
        """Tell the other partitions of the keys that have appeared here, but not of a flood of one-off keys."""
        keys = [key for key in self._unannounced if admission.newcomers.get(key) != 1]
        self._unannounced.difference_update(keys)
        notes = []
        for start in range(0, len(keys), KEYS_PER_NOTE):
            spans = {key: (self._first[key], self._last[key]) for key in keys[start : start + KEYS_PER_NOTE]}
            notes.append(Arrivals(self._partition, admission.clock, spans))
        return notes

    def moved(self, note: Arrivals, last_seen: Mapping[str, float]) -> list[str]:
        """The keys that have left for the note's partition. `last_seen` has the keys here, on this one's clock."""
        if note.partition == self._partition:
            return []
        moved = []
        for key in sorted(note.spans.keys() & last_seen.keys()):
            first_there, last_there = note.spans[key]
            # A key with no record since the last restart has no event time, only a time on the partition's clock.
            has_left = self._last[key] <= first_there if key in self._last else last_seen[key] <= note.clock
            if has_left:
                moved.append(key)
                self._moved_to[key] = note.partition
            elif self._first.get(key, last_there) < last_there:
                self._warn(key, note.partition)
        return moved

    def repartitioned(self) -> None:
        """Any key may now move, or come back: announce each again with its next record."""
        self._first = {key: self._first[key] for key in self._unannounced}
        self._moved_to = {}
        self._return = None

    def _forget(self, key: str) -> None:
        for table in self._first, self._last, self._moved_to:
            table.pop(key, None)
        self._unannounced.discard(key)

    def _warn(self, key: str, other: int) -> None:
        if self._warned:
            return
        self._warned = True
        log.warning(
            "key %r does not follow the partitioning: it arrives in partitions %d and %d. Each learns its own "
            "baseline from a part of the records. Have the producer use this key as the Kafka message key.",
            key,
            self._partition,
            other,
        )
