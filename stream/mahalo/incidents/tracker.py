"""Turns the alarms of one partition or file into incidents."""

from math import isfinite
from typing import Any

import numpy as np

from mahalo.arrays import Flags, Ints
from mahalo.config import Config
from mahalo.config.alerting import RECOVERY_RECORDS
from mahalo.incidents import episodes, rules
from mahalo.incidents.episodes import ADOPTED, CHANGED, CRITICAL, EPISODE, RECOVERED, Limits, Rows
from mahalo.incidents.incident import Incident, Resolution, incident_id
from mahalo.incidents.signature import CHECKPOINTS, SAMPLED, Sketch, departures
from mahalo.incidents.similar import Library
from mahalo.incidents.slots import Slots
from mahalo.model.result import Cause, Result
from mahalo.records.batch import Batch

_LARGEST = 1e100
_SAMPLED = np.isin(np.arange(SAMPLED[-1] + 2), SAMPLED)  # By alarm number; false at both ends.
_ENDINGS: dict[int, Resolution] = {RECOVERED: "recovered", ADOPTED: "adopted"}


class Tracker:
    """A key's incidents follow from its results alone.

    Only keys that have lately alarmed take any memory, unless a wait is a duration: then each key's clock is kept.
    """

    def __init__(self, config: Config, source: str, library: Library | None = None) -> None:
        self._source, self._library = source, Library() if library is None else library
        self._episodes = Slots(EPISODE)
        self._sketches: dict[str, Sketch] = {}
        self._open: dict[str, Incident] = {}
        self.configure(config)

    def configure(self, config: Config) -> None:
        """Use these settings from the next record on."""
        self._config, settings = config, config.incident
        opening, recovery = _wait(settings.for_, 1), _wait(settings.recover_after, RECOVERY_RECORDS)
        self._limits = Limits(opening, recovery, settings.critical_after)
        self._timed = bool(opening[0] or recovery[0])

    def learnable(self, batch: Batch) -> Flags | None:
        """Which records the baselines may learn; None for all."""
        return rules.learnable(self._config, batch.keys, batch.times)

    def process(self, batch: Batch, result: Result) -> list[Incident]:
        """Take in a batch's results. Returns the incidents that they open, update or resolve, in order."""
        if not (self._timed or self._episodes.of or result.alarm.any()):
            return []
        rows = self._rows(batch, result)
        numbers, changes, copies = episodes.accumulate(self._episodes.table, rows, self._limits, CHECKPOINTS)
        sampled = _SAMPLED.take(numbers, mode="clip")
        samples = iter(departures(result, np.flatnonzero(sampled)) if sampled.any() else ())
        changed, incidents = iter(copies), list[Incident]()
        for row in np.flatnonzero(sampled | (changes > 0)).tolist():
            key = self._episodes.keys[rows.slots.item(row)]
            if sampled[row]:
                if numbers[row] == 1:
                    self._sketches[key] = Sketch()
                self._sketches[key].note(result.features, next(samples))
            if change := changes.item(row):
                incidents += self._announce(key, change, next(changed), batch.offsets.item(row), result, row)
        if not self._timed:
            self._drop_finished(rows.slots)
        return incidents

    def close(self, key: str, reason: Resolution) -> list[Incident]:
        """Resolve the key's incident, if it has one, and forget the evidence against it."""
        incident = self._open.get(key)
        closed = [self._resolve(key, self._episode(key), reason, incident.last_offset)] if incident else []
        self.restore(key, None)
        return closed

    def open(self, fresh: int | None = None) -> list[Incident]:
        """The open incidents, with their counts up to date: all of them, or only the `fresh` most urgent."""
        incidents, keys = dict(self._open), list(self._open)
        held = self._episodes.table[self._episodes.find(keys)]
        for index in np.lexsort((-held["peak"], -held["level"], held["muted"]))[:fresh].tolist():
            incidents[keys[index]] = incidents[keys[index]].changed(**_progress(held[index]))
        return list(incidents.values())

    def export(self, key: str) -> dict[str, Any] | None:
        """All that is known of the key, as JSON data; None for a quiet key."""
        if key not in self._episodes.of:
            return None
        episode, incident = self._episode(key), self._open.get(key)
        names = (EPISODE.names or ()) if episode["alarms"] else ("excuse", "clock", "late")
        return {
            "episode": {name: _known(episode[name].item()) for name in names},
            "sketch": self._sketches[key].state() if episode["alarms"] else None,
            "incident": incident and incident.stored,
        }

    def restore(self, key: str, state: dict[str, Any] | None) -> None:
        """Carry on from an export."""
        self._episodes.free(key)
        self._sketches.pop(key, None)
        self._open.pop(key, None)
        if state:
            slot = self._episodes.claim(key)
            self._episodes.table[slot] = tuple(state["episode"].get(name, 0) for name in EPISODE.names or ())
            self._sketches[key] = Sketch(state["sketch"])
            if state["incident"]:
                self._open[key] = Incident.model_validate(state["incident"])

    def _rows(self, batch: Batch, result: Result) -> Rows:
        config, (names, codes) = self._config, batch.keys
        weight = episodes.weights(result, distances=not isinstance(config.alarm.threshold, str))
        slots, tracked = self._episodes.find(names), codes[~np.isnan(result.score) if self._timed else result.alarm]
        for code in set(tracked[slots[tracked] < 0].tolist()):
            slots[code] = self._episodes.claim(names[code])
        verdicts, muted = rules.judge(result, config.incident.rule), rules.muted(config, batch.keys, batch.times)
        # Copies all have one array type, whatever a reader made, so the kernel is compiled once.
        adopted, times, offsets = np.array(result.adopted), np.array(batch.times), np.array(batch.offsets)
        return Rows(slots[codes], weight, *verdicts, np.minimum(result.score, _LARGEST), adopted, muted, times, offsets)

    def _announce(self, key: str, change: int, episode: Any, offset: int, result: Result, row: int) -> list[Incident]:
        """The revision that a change of an episode makes. At a mere checkpoint, only labels can make one."""
        if change in _ENDINGS:
            return [self._resolve(key, episode, _ENDINGS[change], offset)]
        if change != CHANGED and not (self._library.index.examples or self._open[key].similar):
            return []
        incident = self._describe(key, episode, offset, result.explain(row))
        if change != CHANGED and _verdict(incident) == _verdict(self._open[key]):
            return []
        self._open[key] = incident
        return [incident]

    def _drop_finished(self, slots: Ints) -> None:
        table, slots = self._episodes.table, slots[slots >= 0]
        for slot in set(slots[(table["alarms"][slots] | table["excuse"][slots]) == 0].tolist()):
            self.restore(self._episodes.keys[slot], None)

    def _episode(self, key: str) -> Any:
        return self._episodes.table[self._episodes.of[key]]

    def _describe(self, key: str, episode: Any, offset: int, causes: list[Cause]) -> Incident:
        before, first, started = self._open.get(key), int(episode["offset"]), _known(float(episode["started"]))
        incident = Incident(
            id=incident_id(self._config.name, self._source, key, first, int(episode["index"]), started),
            revision=1,
            event="opened",
            detector=self._config.name,
            key=key,
            severity="critical" if episode["level"] == CRITICAL else "warning",
            source=self._source,
            offset=first,
            last_offset=offset,
            started=started,
            causes=[cause for cause in causes if isfinite(cause.observed + cause.low + cause.high)],
            muted=bool(episode["muted"]),
            signature=self._sketches[key].signature(),
            **_progress(episode),
        )
        incident = self._library.annotate(incident)
        if before is None:
            return incident
        return incident.revised(id=before.id, revision=before.revision + 1, muted=incident.muted and before.muted)

    def _resolve(self, key: str, episode: Any, reason: Resolution, offset: int) -> Incident:
        signature = self._sketches[key].signature()
        last = self._open.pop(key).revised(
            resolution=reason, last_offset=offset, signature=signature, **_progress(episode)
        )
        return last.changed(similar=self._library.annotate(last).similar)


def _wait(span: int | float, records: int) -> tuple[float, int]:
    return (0.0, span) if isinstance(span, int) else (span, records)


def _verdict(incident: Incident) -> object:
    """What labels can change that is worth a message."""
    return [match.label for match in incident.similar[:1]], incident.severity, incident.muted


def _progress(episode: Any) -> dict[str, Any]:
    counts = {"records": int(episode["records"]), "alarms": int(episode["alarms"])}
    return {**counts, "latest": _known(float(episode["latest"])), "peak": float(episode["peak"])}


def _known(number: float) -> float | None:
    return number if isfinite(number) else None
