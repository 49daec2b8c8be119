"""Notices keys that have stopped sending."""

import time
from collections.abc import Mapping
from math import ceil, log2
from typing import Any

import numpy as np

from mahalo.arrays import Floats, Ints
from mahalo.config import Config
from mahalo.incidents import rules
from mahalo.incidents.incident import Incident, Resolution, incident_id
from mahalo.incidents.slots import Slots
from mahalo.model.result import REJECTED, Result
from mahalo.records.batch import Batch, Names

SWEEP_EVERY = 1.0
"""Seconds between sweeps, and so the precision of every time here."""
MAX_CLOCK_STEP = 3 * SWEEP_EVERY
"""A longer time between two sweeps is time in which nobody listened."""
STEADY_GAPS = 20
STEADY_SECONDS = 300.0
STEADY_JITTER = 0.25
"""A key is steady once its gaps have varied by at most this share, for that many gaps and seconds in a row.
Random arrivals vary by about three quarters."""
MISSED_RECORDS = 5
MIN_TIMEOUT = 60.0
"""A steady key is silent once it has missed that many records, and no sooner than an agent takes to restart."""
MAX_GAP_IN_TIMEOUTS = 4
"""A longer gap counts as this long, so that one outage does not make the next go unnoticed."""
GIVE_UP = 86400.0
"""A key that has been silent for this many seconds is gone for good."""

_KEY = np.dtype(
    [
        ("arrived", np.float64),  # When it last sent, on the detector's clock.
        ("gaps", np.float64),  # How many gaps were measured,
        ("mean_gap", np.float64),  # their running mean,
        ("jitter", np.float64),  # their mean deviation from it,
        ("steady_gaps", np.float64),  # and how many in a row left that small.
        ("timeout", np.float64),  # How long it may send nothing under "auto"; 0 until it has been steady.
        ("time", np.float64),  # Of its latest record, like the offset.
        ("offset", np.int64),
        ("known", np.bool_),  # The slot is in use.
        ("fresh", np.bool_),  # It has sent since the last sweep.
        ("silent", np.bool_),
    ]
)


class SilenceDetector:
    """The arrivals of one partition's keys.

    Its clock runs only while the consumer is caught up, so lag and outages of the broker are nobody's silence. A batch
    only marks its keys; a sweep over all of them, once a second, does the rest.
    """

    def __init__(self, config: Config, source: str) -> None:
        self.live = False
        """Whether records arrive as they are sent. Those of a file, a replay or a backlog do not, and are ignored."""
        self.silent: dict[str, Incident] = {}
        """The open silences, by key."""
        self._config = config
        self._source = source
        self._keys = Slots(_KEY)
        self._clock = 0.0
        self._swept_at = -np.inf
        self._was_caught_up = False
        self._keys_by_timeout: dict[str, list[str]] = {}
        self._listed_at = 0.0

    def configure(self, config: Config) -> None:
        self._config = config

    def process(self, batch: Batch, result: Result) -> None:
        if not self.live or self._config.incident.silent_after == "off":
            return
        rows = batch.prompted(result.status_code != REJECTED)
        codes = batch.keys.codes[rows]
        slot_by_code = self._keys.find(batch.keys.names)
        for code in set(codes[slot_by_code[codes] < 0].tolist()):
            slot_by_code[code] = self._keys.claim(batch.keys.names[code])
        slots = slot_by_code[codes]
        table = self._keys.table
        table["fresh"][slots] = True
        table["time"][slots] = batch.times[rows]
        table["offset"][slots] = batch.offsets[rows]

    def sweep(self, now: float, *, caught_up: bool) -> list[Incident]:
        """Silences that have begun or ended. `now` is monotonic."""
        self._was_caught_up |= caught_up
        if now < self._swept_at + SWEEP_EVERY:
            return []
        if self._was_caught_up:
            self._clock += min(now - self._swept_at, MAX_CLOCK_STEP)
        self._swept_at = now
        self._was_caught_up = False

        table = self._keys.table
        keys = self._keys.keys
        fresh = np.flatnonzero(table["fresh"])
        incidents = [self._resolve(keys[slot], "recovered") for slot in fresh[table["silent"][fresh]]]
        self._learn_gaps(fresh)
        if caught_up:
            quiet_for = self._clock - table["arrived"]
            timeouts = self._timeouts()
            overdue = (timeouts > 0) & (quiet_for > timeouts)
            incidents += self._open(np.flatnonzero(overdue & ~table["silent"]))
            for slot in np.flatnonzero(table["silent"] & (quiet_for > timeouts + GIVE_UP)):
                incidents += self.forget(keys[slot], "expired")
        return incidents

    def forget(self, key: str, reason: Resolution) -> list[Incident]:
        """Stop expecting the key's records, unless it is merely accepted while it still sends."""
        resolved = [self._resolve(key, reason)] if key in self.silent else []
        if resolved or reason != "accepted":
            self._keys.free(key)
            self._listed_at = -np.inf
        return resolved

    def export(self) -> dict[str, Any]:
        """Timeouts are rounded up to few values and listed only now and then, so that the export seldom changes."""
        if self._clock >= self._listed_at + MIN_TIMEOUT:
            self._listed_at = self._clock
            self._keys_by_timeout = {}
            timeouts = self._timeouts()
            for slot in np.flatnonzero(timeouts).tolist():
                self._keys_by_timeout.setdefault(str(_rounded_up(timeouts[slot])), []).append(self._keys.keys[slot])
        parts = {"patience": self._keys_by_timeout, "silent": [incident.stored for incident in self.silent.values()]}
        return {name: part for name, part in parts.items() if part}

    def restore(self, saved: Mapping[str, Any]) -> None:
        self._keys_by_timeout = saved.get("patience", {})
        self.silent = {each["key"]: Incident.model_validate(each) for each in saved.get("silent", [])}
        for timeout, keys in [*self._keys_by_timeout.items(), ("0", list(self.silent))]:
            slots = [self._keys.claim(key) for key in keys]
            table = self._keys.table
            table["timeout"][slots] = float(timeout)
            table["time"][slots] = time.time()
            table["known"][slots] = True
        self._keys.table["silent"][self._keys.find(list(self.silent))] = True

    def _timeouts(self) -> Floats:
        """How long the key in each slot may send nothing; 0 if it is not watched."""
        setting = self._config.incident.silent_after
        table = self._keys.table
        if setting == "auto":
            return table["timeout"]
        return np.where(table["known"], 0.0 if setting == "off" else setting, 0.0)

    def _learn_gaps(self, fresh: Ints) -> None:
        """Keep a running mean of each key's gaps, and of their absolute deviation from it."""
        table = self._keys.table
        arrived = table["arrived"][fresh]
        slots = fresh[table["known"][fresh] & (arrived > 0) & (arrived < self._clock)]
        keys = table[slots]
        watched = keys["timeout"] > 0
        gap = self._clock - keys["arrived"]
        gap = np.where(watched, np.minimum(gap, MAX_GAP_IN_TIMEOUTS * keys["timeout"]), gap)
        keys["gaps"] += 1
        weight = 1 / np.minimum(keys["gaps"], STEADY_GAPS)
        keys["mean_gap"] += weight * (gap - keys["mean_gap"])
        keys["jitter"] += weight * (abs(gap - keys["mean_gap"]) - keys["jitter"])

        regular = keys["jitter"] <= STEADY_JITTER * keys["mean_gap"] + SWEEP_EVERY
        keys["steady_gaps"] = np.where(regular, keys["steady_gaps"] + 1, 0)
        steady = (keys["steady_gaps"] >= STEADY_GAPS) & (keys["steady_gaps"] * keys["mean_gap"] >= STEADY_SECONDS)
        # A key stays watched, since one that is about to fail often turns erratic first.
        due = steady | (watched & (keys["gaps"] >= STEADY_GAPS))
        keys["timeout"][due] = np.maximum(MISSED_RECORDS * (keys["mean_gap"] + keys["jitter"]), MIN_TIMEOUT)[due]

        table[slots] = keys
        table["arrived"][fresh] = self._clock
        table["known"][fresh] = True
        table["fresh"][fresh] = False

    def _open(self, slots: Ints) -> list[Incident]:
        if not len(slots):
            return []
        now = time.time()
        keys = Names.of([self._keys.keys[slot] for slot in slots])
        slots = slots[~rules.muted(self._config, keys, np.full(len(slots), now))]
        self._keys.table["silent"][slots] = True
        opened = [self._incident(slot, now) for slot in slots.tolist()]
        self.silent |= {incident.key: incident for incident in opened}
        return opened

    def _incident(self, slot: int, now: float) -> Incident:
        detector = self._config.name
        key = self._keys.keys[slot]
        row = self._keys.table[slot]
        offset = int(row["offset"])
        id = incident_id(detector, self._source, key, "silence", offset, float(row["time"]))
        return Incident.bare(id, detector, self._source, key).changed(
            kind="silence",
            # A host that an autoscaler has retired looks like one that died. Only the user can say that none leaves.
            severity="info" if self._config.incident.silent_after == "auto" else "warning",
            offset=offset,
            last_offset=offset,
            started=now - (self._clock - float(row["arrived"])),
            latest=now,
        )

    def _resolve(self, key: str, reason: Resolution) -> Incident:
        self._keys.table["silent"][self._keys.of[key]] = False
        return self.silent.pop(key).revised(resolution=reason, latest=time.time())


def _rounded_up(seconds: float) -> int:
    """To `MIN_TIMEOUT` times a power of two."""
    doublings = max(ceil(log2(seconds / MIN_TIMEOUT)), 0)
    return int(MIN_TIMEOUT * 2**doublings)
