"""Notices keys that have stopped sending."""

import time
from collections.abc import Mapping
from math import ceil, log2
from typing import Any

import numpy as np

from mahalo.arrays import Ints
from mahalo.config import Config
from mahalo.incidents import rules
from mahalo.incidents.incident import Incident, Resolution, incident_id
from mahalo.incidents.slots import Slots
from mahalo.model.result import REJECTED, Result
from mahalo.records.batch import Batch, Names

SWEEP = 1.0
STEADY_GAPS, STEADY_SECONDS, STEADY_JITTER = 20, 300.0, 0.25
MISSED_RECORDS, LEAST_PATIENCE = 5, 60.0
GIVE_UP = 86400.0

_KEY = np.dtype(
    [
        ("heard", np.float64),  # When it last sent, on the watch's clock.
        ("gaps", np.float64),  # How many pauses were measured,
        ("gap", np.float64),  # their running mean,
        ("jitter", np.float64),  # their mean deviation from it,
        ("steady", np.float64),  # and how many in a row left that small.
        ("patience", np.float64),  # How long it may say nothing under "auto"; 0 until it has been steady.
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

    def __init__(self, config: Config, source: str, saved: Mapping[str, Any]) -> None:
        self._config, self._source, self._keys = config, source, Slots(_KEY)
        self._clock, self._swept, self._listening = 0.0, -np.inf, False
        self._listed, self._listed_at = saved.get("patience", {}), 0.0
        self.silent = {each["key"]: Incident.model_validate(each) for each in saved.get("silent", [])}
        for patience, keys in [*self._listed.items(), (0, self.silent)]:
            slots = [self._keys.claim(key) for key in keys]
            table = self._keys.table
            table["patience"][slots], table["time"][slots], table["known"][slots] = float(patience), time.time(), True
        self._keys.table["silent"][self._keys.find(list(self.silent))] = True

    def hear(self, batch: Batch, result: Result) -> None:
        if self._config.incident.silent_after == "off":
            return
        rows = np.flatnonzero(result.status_code != REJECTED)
        codes, slots = batch.keys.codes[rows], self._keys.find(batch.keys.names)
        for code in set(codes[slots[codes] < 0].tolist()):
            slots[code] = self._keys.claim(batch.keys.names[code])
        table, slots = self._keys.table, slots[codes]
        table["fresh"][slots] = True
        table["time"][slots], table["offset"][slots] = batch.times[rows], batch.offsets[rows]

    def sweep(self, now: float, *, caught_up: bool) -> list[Incident]:
        """Silences that have begun or ended. `now` is monotonic."""
        self._listening |= caught_up
        if now < self._swept + SWEEP:
            return []
        # A long time between sweeps is time in which nobody listened.
        self._clock += min(now - self._swept, 3 * SWEEP) if self._listening else 0
        self._swept, self._listening = now, False
        table, keys = self._keys.table, self._keys.keys
        fresh = np.flatnonzero(table["fresh"])
        incidents = [self._end(keys[slot], "recovered") for slot in fresh[table["silent"][fresh]]]
        self._learn(fresh)
        if caught_up:
            quiet, patience = self._clock - table["heard"], self._patience()
            incidents += self._begin(np.flatnonzero((patience > 0) & (quiet > patience) & ~table["silent"]))
            for slot in np.flatnonzero(table["silent"] & (quiet > patience + GIVE_UP)):
                incidents += self.forget(keys[slot], "expired")
        return incidents

    def forget(self, key: str, reason: Resolution) -> list[Incident]:
        ended = [self._end(key, reason)] if key in self.silent else []
        if ended or reason != "accepted":
            self._keys.free(key)
            self._listed_at = -np.inf
        return ended

    def export(self) -> dict[str, Any]:
        """Patience is rounded up to few values and listed only now and then, so that the export seldom changes."""
        if self._clock >= self._listed_at + LEAST_PATIENCE:
            patience, self._listed, self._listed_at = self._patience(), {}, self._clock
            for slot in np.flatnonzero(patience).tolist():
                self._listed.setdefault(str(_rounded_up(patience[slot])), []).append(self._keys.keys[slot])
        parts = {"patience": self._listed, "silent": [incident.stored for incident in self.silent.values()]}
        return {name: part for name, part in parts.items() if part}

    def _patience(self) -> Any:
        """How long each key may say nothing; 0 if it is not watched."""
        setting, table = self._config.incident.silent_after, self._keys.table
        return table["patience"] if setting == "auto" else table["known"] * (0.0 if setting == "off" else setting)

    def _learn(self, fresh: Ints) -> None:
        """Keep a running mean of each key's gaps, and of their absolute deviation from it."""
        table = self._keys.table
        slots = fresh[table["known"][fresh] & (table["heard"][fresh] < self._clock) & (table["heard"][fresh] > 0)]
        keys = table[slots]
        gap = self._clock - keys["heard"]
        watched = keys["patience"] > 0
        # One long outage must not make the next one go unnoticed.
        gap = np.where(watched, np.minimum(gap, 4 * keys["patience"]), gap)
        keys["gaps"] += 1
        weight = 1 / np.minimum(keys["gaps"], STEADY_GAPS)
        keys["gap"] += weight * (gap - keys["gap"])
        keys["jitter"] += weight * (abs(gap - keys["gap"]) - keys["jitter"])
        keys["steady"] = (keys["steady"] + 1) * (keys["jitter"] <= STEADY_JITTER * keys["gap"] + SWEEP)
        earned = (keys["steady"] >= STEADY_GAPS) & (keys["steady"] * keys["gap"] >= STEADY_SECONDS)
        # A key stays watched, since one that is about to fail often turns erratic first.
        due = earned | (watched & (keys["gaps"] >= STEADY_GAPS))
        keys["patience"][due] = np.maximum(MISSED_RECORDS * (keys["gap"] + keys["jitter"]), LEAST_PATIENCE)[due]
        table[slots] = keys
        table["heard"][fresh], table["known"][fresh], table["fresh"][fresh] = self._clock, True, False

    def _begin(self, slots: Ints) -> list[Incident]:
        if not len(slots):
            return []
        config, now, names = self._config, time.time(), [self._keys.keys[slot] for slot in slots]
        muted = rules.muted(config, Names.of(names), np.full(len(names), now))
        # A host that an autoscaler has retired looks like one that died. Only the user can say that keys never leave.
        severity = "info" if config.incident.silent_after == "auto" else "warning"
        begun = []
        for slot in slots[~muted]:
            key, record = self._keys.keys[slot], self._keys.table[slot]
            record["silent"], offset = True, int(record["offset"])
            id = incident_id(config.name, self._source, key, "silence", offset, float(record["time"]))
            started = now - (self._clock - float(record["heard"]))
            self.silent[key] = Incident.bare(id, config.name, self._source, key).changed(
                kind="silence", severity=severity, offset=offset, last_offset=offset, started=started, latest=now
            )
            begun.append(self.silent[key])
        return begun

    def _end(self, key: str, reason: Resolution) -> Incident:
        self._keys.table["silent"][self._keys.of[key]] = False
        return self.silent.pop(key).revised(resolution=reason, latest=time.time())


def _rounded_up(seconds: float) -> int:
    """To `LEAST_PATIENCE` times a power of two."""
    return int(LEAST_PATIENCE * 2 ** max(ceil(log2(seconds / LEAST_PATIENCE)), 0))
