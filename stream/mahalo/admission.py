"""Which keys a partition or file holds. It follows from the records alone, so that a replay gives the same ones."""

from dataclasses import replace
from itertools import compress

import numpy as np

from mahalo.arrays import Floats, Ints
from mahalo.config import Config
from mahalo.model.fleet import key_bytes, warmup_records
from mahalo.records.batch import Batch, Names, Reject

DEFAULT_KEYS, DEFAULT_BYTES = 50_000, 5 * 10**9
SWEEPS = 16
"""Idle keys are looked for this often in each `state.idle_expiry`."""
MAKE_ROOM_EVERY, NEWCOMER_PATIENCE = 60, 300
ROOM = 0.1
"""The share of places freed at a time. If it were all, a fleet of slow keys that does not fit would never warm up."""


def capacity(config: Config, width: int) -> int:
    """How many keys of `width` features a partition may hold."""
    return config.state.max_keys or min(DEFAULT_KEYS, max(DEFAULT_BYTES // key_bytes(config, width), 1))


class Roster:
    """Times are on the partition's clock: the latest broker timestamp so far, in seconds. A file's stays at 0."""

    def __init__(self, config: Config) -> None:
        self.config = config
        self.clock = 0.0
        self.seen: dict[str, float] = {}
        """When each key last had a record."""
        self.newcomers: dict[str, int] = {}
        """The record counts of the keys that have had too few for the shortest warm-up."""
        self.crowded = False
        """Whether a key has been refused since room was last made."""
        self.changed: set[str] = set()
        """Keys with a record or an edit since the store last emptied this."""

    def admit(self, batch: Batch, clock: Floats | None = None) -> Batch:
        """Note the batch's keys, and reject the records of those that find no place. `clock` has a time per row."""
        rows = np.delete(np.arange(len(batch)), list(batch.rejects)) if batch.rejects else np.arange(len(batch))
        seen = last_by_key(batch.keys, rows, np.zeros(len(batch)) if clock is None else clock)
        if not seen.keys() <= self.seen.keys() and (refused := self._place(batch, rows)):
            full = Reject("too_many_keys", "there is no room for another key (state.max_keys)")
            batch = replace(batch, rejects=batch.rejects | dict.fromkeys(refused, full))
            rows, self.crowded = np.setdiff1d(rows, refused), True
            seen = {key: time for key, time in seen.items() if key in self.seen}
        if self.newcomers and not self.newcomers.keys().isdisjoint(seen):
            self._count(batch.keys.take(rows))
        self.seen.update(seen)
        self.changed.update(seen)
        if clock is not None and len(clock):
            self.clock = float(clock[-1])
        return batch

    def remove(self, key: str) -> None:
        self.seen.pop(key, None)
        self.newcomers.pop(key, None)

    def leaving(self, now: float) -> list[str]:
        """The keys that must go before a record at `now` is admitted."""
        idle, keys = self.config.state.idle_expiry, []
        if now // (idle / SWEEPS) > self.clock // (idle / SWEEPS):
            keys = [key for key, seen in self.seen.items() if seen < now - idle]
        if self.crowded and now // MAKE_ROOM_EVERY > self.clock // MAKE_ROOM_EVERY:
            self.crowded = False
            since = now - NEWCOMER_PATIENCE
            weak = sorted((count, self.seen[key], key) for key, count in self.newcomers.items())
            keys += [key for _, seen, key in weak if now - idle <= seen < since][: int(ROOM * len(self.seen)) + 1]
        return keys

    def pauses(self, batch: Batch, clock: Floats) -> Ints:
        """The rows after the first before which a key may have to go."""
        ticks = np.diff(clock // (self.config.state.idle_expiry / SWEEPS))
        if clock[-1] // MAKE_ROOM_EVERY > clock[0] // MAKE_ROOM_EVERY:
            new = len(set(batch.keys.names).difference(self.seen))
            if self.crowded or (new and len(self.seen) + new > capacity(self.config, len(batch.features))):
                ticks += np.diff(clock // MAKE_ROOM_EVERY)
        return np.flatnonzero(ticks) + 1

    def _place(self, batch: Batch, rows: Ints) -> list[int]:
        """Give places to new keys in the order of their records. Returns the rows that came without one."""
        names, codes = batch.keys
        strangers = rows[np.array([name not in self.seen for name in names])[codes[rows]]]
        widths = np.count_nonzero(~np.isnan(batch.values), axis=1)[strangers]
        distinct, index = np.unique(widths, return_inverse=True)
        limits = np.array([capacity(self.config, width) for width in distinct.tolist()])[index]
        # Only a key's first record of each width can win it a place.
        tries = np.sort(np.unique(codes[strangers] * len(distinct) + index, return_index=True)[1])
        placed = np.full(len(names), len(batch))
        for row, limit in zip(strangers[tries].tolist(), limits[tries].tolist(), strict=True):
            if len(self.seen) < limit and (key := names[codes[row]]) not in self.seen:
                self.seen[key], self.newcomers[key], placed[codes[row]] = self.clock, 0, row
        refused: list[int] = strangers[strangers < placed[codes[strangers]]].tolist()
        return refused

    def _count(self, keys: Names) -> None:
        enough = warmup_records(self.config, 1)
        for key, count in zip(keys.names, np.bincount(keys.codes).tolist(), strict=False):
            if count and key in self.newcomers:
                self.newcomers[key] += count
                if self.newcomers[key] >= enough:
                    del self.newcomers[key]


def last_by_key(keys: Names, rows: Ints, values: Floats) -> dict[str, float]:
    """For each key among `rows`, the value at the last of its rows."""
    last = np.full(len(keys.names), -1)
    np.maximum.at(last, keys.codes[rows], np.arange(len(rows)))
    present = last >= 0
    return dict(zip(compress(keys.names, present.tolist()), values[rows[last[present]]].tolist(), strict=True))
