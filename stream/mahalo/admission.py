"""Which keys a partition or file holds. It follows from the records alone, so that a replay gives the same ones."""

import time
from collections.abc import Iterator
from dataclasses import replace
from itertools import compress, pairwise
from typing import Any

import numpy as np

from mahalo.arrays import Floats, Ints
from mahalo.config import Config
from mahalo.memory import TOO_LARGE, Claim, MemoryBudget
from mahalo.model.fleet import warmup_records
from mahalo.records.batch import Batch, Names, Reject
from mahalo.segments import Segment
from mahalo.state.snapshot import Base, Key

DEFAULT_KEYS = 50_000
SWEEPS_PER_EXPIRY = 16
"""A sweep visits every key, so it is rare. An idle key outstays `state.idle_expiry` by a sixteenth at most."""
EVICT_EVERY = 60
"""Seconds between evictions, while keys are being refused."""
EVICT_AFTER = 300
"""A newcomer can be evicted once it has had no record for this many seconds."""
EVICTED_SHARE = 0.1
"""The share of places freed at a time. If it were all, a fleet of slow keys that does not fit would never warm up."""
MAX_SECONDS_AHEAD = 3600
"""A time that is further in the future does not move the clock, or one bad producer would expire every key."""
NO_TIME = 0.0
"""What the clock shows while it does not run."""
TOO_MANY_KEYS = Reject("too_many_keys", "there is no room for another key (state.max_keys)")


class Admission:
    """Gives keys places, and says when they lose them. Times are on the source's clock: its latest time so far."""

    def __init__(self, config: Config) -> None:
        self.clock = NO_TIME
        self.last_seen: dict[str, float] = {}
        """The keys that have a place, and when each last had a record."""
        self.newcomers: dict[str, int] = {}
        """The record counts of the keys that have had too few for the shortest warm-up."""
        self.crowded = False
        """Whether a key has been refused since the last eviction."""
        self.horizon: float | None = None
        """During a replay, the clock at its end: a time that was too far ahead then must not count now."""
        self.memory = MemoryBudget(config)
        self._charges_are_stored = True
        self.configure(config)

    def configure(self, config: Config) -> None:
        self._config = config
        self.memory.configure(config)
        self._max_keys = config.state.max_keys or DEFAULT_KEYS
        self._sweep_every = config.state.idle_expiry / SWEEPS_PER_EXPIRY
        # Files often span months, with gaps. They lose no baseline unless the user has asked for a limit.
        self._uses_event_time = bool(config.state.model_fields_set & {"idle_expiry", "max_keys"})

    def clock_by_row(self, batch: Batch, timestamps: Floats | None) -> Floats | None:
        """What the clock shows at each row: by the broker's timestamps, or else by event time. None if it stands."""
        if not len(batch) or (timestamps is None and not self._uses_event_time):
            return None
        times = batch.times if timestamps is None else timestamps
        horizon = time.time() + MAX_SECONDS_AHEAD if self.horizon is None else self.horizon
        credible = np.where(times <= horizon, times, NO_TIME)
        return np.maximum(np.maximum.accumulate(credible), self.clock)

    def split(self, whole: Segment) -> Iterator[Segment]:
        """Cut the records before each row at which a key may have to go."""
        cuts = [] if whole.clock is None else self._cuts(whole.batch, whole.clock)
        if not cuts:
            yield whole
            return
        for start, end in pairwise([0, *cuts, len(whole.batch)]):
            yield whole.take(np.arange(start, end))

    def expiring(self, segment: Segment) -> list[str]:
        """The keys that must go before the segment is admitted."""
        if segment.clock is None:
            return []
        now = float(segment.clock[0])
        keys = []
        if now // self._sweep_every > self.clock // self._sweep_every:
            self.memory.sweep()
            keys += self._idle(now)
        if self.crowded and now // EVICT_EVERY > self.clock // EVICT_EVERY:
            self.crowded = False
            keys += self._evictable(now)
        return keys

    def process(self, segment: Segment) -> Segment:
        """Note the segment's keys, and reject the records that find no place or no memory."""
        batch = segment.batch
        rows = np.delete(np.arange(len(batch)), list(batch.rejects)) if batch.rejects else slice(None)
        seen = _last_seen(batch.keys, rows, segment.clock)
        if refused := self._place(*self.memory.claims(batch, rows, seen)):
            segment = segment._replace(batch=replace(batch, rejects=batch.rejects | refused))
            rows = np.setdiff1d(np.arange(len(batch))[rows], list(refused))
            seen = _last_seen(batch.keys, rows, segment.clock)
        if self.newcomers and not self.newcomers.keys().isdisjoint(seen):
            self._count_newcomers(batch.keys.take(rows))
        self.last_seen.update(seen)
        if segment.clock is not None:
            self.clock = float(segment.clock[-1])
        return segment

    def remove(self, key: str) -> None:
        self.last_seen.pop(key, None)
        self.newcomers.pop(key, None)
        self.memory.remove(key)

    def export(self) -> dict[str, Any]:
        """The fields of a `Base` that belong to this stage."""
        return {
            "roster": dict(self.last_seen),
            "newcomers": dict(self.newcomers),
            "crowded": self.crowded,
            "clock": self.clock,
            "charges": self.memory.export(),
        }

    def restore(self, base: Base) -> None:
        self.last_seen = base.roster
        self.newcomers = base.newcomers
        self.crowded = base.crowded
        self.clock = base.clock
        self.memory.restore(base.charges or [])
        self._charges_are_stored = base.charges is not None

    def restore_key(self, key: Key) -> None:
        if not self._charges_are_stored and key.name in self.last_seen:
            features = frozenset(name for model in key.models.values() for name in model.features)
            modes = frozenset(key.models if self._config.input.mode else ())
            self.memory.adopt(Claim(key.name, features, modes))

    def _cuts(self, batch: Batch, clock: Floats) -> list[int]:
        ticks = np.diff(clock // self._sweep_every)
        eviction_due = clock[-1] // EVICT_EVERY > clock[0] // EVICT_EVERY
        if eviction_due and (self.crowded or not self._surely_fits(batch)):
            ticks += np.diff(clock // EVICT_EVERY)
        cuts: list[int] = (np.flatnonzero(ticks) + 1).tolist()
        return cuts

    def _idle(self, now: float) -> list[str]:
        # Keys that were seen while the clock stood have not been idle since 1970.
        self.last_seen.update({key: now for key, seen in self.last_seen.items() if seen == NO_TIME})
        since = now - self._config.state.idle_expiry
        return sorted(key for key, seen in self.last_seen.items() if seen < since)

    def _evictable(self, now: float) -> list[str]:
        """Newcomers that have gone quiet, the fewest records first. Those that are idle are left to the sweep."""
        earliest = now - self._config.state.idle_expiry
        latest = now - EVICT_AFTER
        ranked = sorted((count, self.last_seen[key], key) for key, count in self.newcomers.items())
        quiet = [key for _, seen, key in ranked if earliest <= seen < latest]
        return quiet[: int(EVICTED_SHARE * len(self.last_seen)) + 1]

    def _surely_fits(self, batch: Batch) -> bool:
        new = len(set(batch.keys.names).difference(self.last_seen))
        return (not new or len(self.last_seen) + new <= self._max_keys) and self.memory.surely_fits(batch)

    def _place(self, claims: list[Claim], rows: Ints, claim_of_row: Ints) -> dict[int, Reject]:
        """Settle the claims in order. Returns the rows of those that are refused."""
        refusals = {}
        for number, claim in enumerate(claims):
            is_new = claim.key not in self.last_seen
            is_full = is_new and len(self.last_seen) >= self._max_keys
            if refusal := TOO_MANY_KEYS if is_full else self.memory.grant(claim):
                refusals[number] = refusal
                self.crowded |= refusal is not TOO_LARGE  # No eviction would help that key.
            elif is_new:
                self._add(claim.key)
        if not refusals:
            return {}
        numbers = claim_of_row.tolist()
        return {row: refusals[number] for row, number in zip(rows.tolist(), numbers, strict=True) if number in refusals}

    def _add(self, key: str) -> None:
        self.last_seen[key] = self.clock
        self.newcomers[key] = 0

    def _count_newcomers(self, keys: Names) -> None:
        shortest_warmup = warmup_records(self._config, width=1)
        for key, count in zip(keys.names, np.bincount(keys.codes).tolist(), strict=False):
            if count and key in self.newcomers:
                self.newcomers[key] += count
                if self.newcomers[key] >= shortest_warmup:
                    del self.newcomers[key]


def last_by_key(keys: Names, values: Floats) -> dict[str, float]:
    """For each key that has a row, the value at its last row."""
    last = np.full(len(keys.names), -1)
    np.maximum.at(last, keys.codes, np.arange(len(values)))
    present = last >= 0
    return dict(zip(compress(keys.names, present.tolist()), values[last[present]].tolist(), strict=True))


def _last_seen(keys: Names, rows: Ints | slice, clock: Floats | None) -> dict[str, float]:
    keys = keys.take(rows)
    if clock is not None:
        return last_by_key(keys, clock[rows])
    counts = [len(keys.codes)] if len(keys.names) == 1 else np.bincount(keys.codes).tolist()
    return dict.fromkeys(compress(keys.names, counts), NO_TIME)
