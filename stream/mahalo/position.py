"""Where records stand in their source, so that restored state carries on from the right one."""

from dataclasses import replace

import numpy as np

from mahalo.records.batch import Batch
from mahalo.segments import Segment
from mahalo.state.snapshot import Key


class RowNumbers:
    """Numbers a file's rows on from those of the files before it, so that two halves score as the whole."""

    def __init__(self) -> None:
        self._first = 0
        self._next = 0

    def process(self, batch: Batch) -> Batch:
        if self._first:
            batch = replace(batch, offsets=batch.offsets + self._first)
        if len(batch):
            self._next = int(batch.offsets[-1]) + 1
        return batch

    def export(self) -> int:
        return self._next

    def restore(self, next_row: int) -> None:
        self._first = next_row
        self._next = next_row


class ReplayFilter:
    """During a replay, leaves out what a key's snapshot already holds. Keys are stored at different offsets."""

    def __init__(self) -> None:
        self._floor_serial: int | None = None
        self._offsets: dict[str, int] = {}
        self._serials: dict[str, int] = {}

    def begin(self, floor_serial: int) -> None:
        """The keys that are restored next will be replayed from the round with this serial number."""
        self._floor_serial = floor_serial

    def end(self) -> None:
        self._floor_serial = None
        self._offsets.clear()
        self._serials.clear()

    def restore(self, key: Key) -> None:
        # A snapshot from an earlier round holds nothing that will be replayed.
        if self._floor_serial is not None and key.serial >= self._floor_serial:
            self._offsets[key.name] = key.offset
            self._serials[key.name] = key.serial

    def process(self, segment: Segment) -> Segment:
        if not self._offsets:
            return segment
        names, codes = segment.batch.keys
        stored_until = np.array([self._offsets.get(key, 0) for key in names])
        return segment.take(np.flatnonzero(segment.batch.offsets >= stored_until[codes]))

    def holds_record(self, key: str, offset: int) -> bool:
        """Whether the key was stored after the message at `offset`."""
        return self._offsets.get(key, 0) > offset

    def holds_edit(self, key: str, serial: int) -> bool:
        """Whether the key was stored after the command with this serial number."""
        return self._serials.get(key, 0) > serial
