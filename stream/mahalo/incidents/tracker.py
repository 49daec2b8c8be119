"""Turns the alarms of one partition or file into incidents."""

from collections.abc import Iterator
from math import isfinite
from typing import Any, NamedTuple

import msgspec
import numpy as np

from mahalo.arrays import Flags, Ints
from mahalo.config import Config
from mahalo.config.alerting import RECOVERY_RECORDS
from mahalo.incidents import dossier, episodes, inputs, routine, rules
from mahalo.incidents.columns import IncidentColumns
from mahalo.incidents.dossier import Departure, Dossier
from mahalo.incidents.episodes import ADOPTED, CHANGED, CRITICAL, EPISODE, KEY, RECOVERED, Limits
from mahalo.incidents.incident import Incident, Resolution, incident_id
from mahalo.incidents.routine import Trace
from mahalo.incidents.signature import CHECKPOINTS, SAMPLED, departures
from mahalo.incidents.similar import Library
from mahalo.incidents.slots import Slots
from mahalo.incidents.waits import Wait
from mahalo.model.result import Result
from mahalo.records.batch import Batch

_SKETCHED = frozenset(SAMPLED.tolist())
_CHECKPOINTS = frozenset(CHECKPOINTS.tolist())
_SAMPLED = np.isin(np.arange(SAMPLED[-1]), SAMPLED)
"""By the number of an alarm within its episode."""
_ENDINGS: dict[int, Resolution] = {RECOVERED: "recovered", ADOPTED: "adopted"}
_KEY_FIELDS = ("clock", "late", "excuse")


class _Event(NamedTuple):
    """A row at which an episode changed, or is worth a look."""

    key: str
    lane: int
    change: int
    episode: Any
    row: int


class Tracker:
    """A key's incidents follow from its results alone.

    Only keys that have had alarms take any memory, unless a wait is a duration: then each key's clock is kept.
    """

    def __init__(self, config: Config, source: str, library: Library | None = None) -> None:
        self._source = source
        self._library = Library() if library is None else library
        self._slots = Slots(KEY)
        self._dossiers: dict[str, dict[int, Dossier]] = {}
        """By key and lane, the newest last."""
        self._memories: dict[str, list[Trace]] = {}
        self.configure(config)

    def configure(self, config: Config) -> None:
        """Use these settings from the next record on."""
        self._config = config
        opening = Wait.of(config.incident.for_, 1)
        recovery = Wait.of(config.incident.recover_after, RECOVERY_RECORDS)
        self._limits = Limits(opening, recovery, config.incident.critical_after)
        self._timed = bool(opening.seconds or recovery.seconds)

    def learnable(self, batch: Batch) -> Flags | None:
        """Which records the baselines may learn; None for all."""
        return rules.learnable(self._config, batch.keys, batch.times)

    def process(self, batch: Batch, result: Result) -> tuple[Result, list[Incident]]:
        """Returns the result with each row's open incident, and the incidents that open, change or end, in order."""
        if not (self._timed or self._slots.of or result.alarm.any()):
            return result, []
        slots = self._claim_slots(batch, result)
        tracked = slots[slots >= 0]
        columns = IncidentColumns(len(batch), len(self._slots.table))
        has_incident = self._slots.table["episodes"]["level"][tracked].any(axis=1)
        for slot in tracked[has_incident].tolist():
            columns.start(slot, self._newest(self._slots.keys[slot]))

        rows = inputs.rows_of(self._config, batch, result, slots)
        alarms = inputs.alarms_of(self._config, result)
        found, copies = episodes.accumulate(self._slots.table, rows, alarms, self._limits, _SAMPLED)
        looks = _looks(result, found["row"][found["change"] < RECOVERED])
        incidents = []
        for (row, lane, change), episode in zip(found.tolist(), copies, strict=True):
            event = _Event(self._slots.keys[rows.slots.item(row)], lane, change, episode, row)
            incident: Incident | None = None
            if change in _ENDINGS:
                incident = self._resolve(event.key, lane, episode, _ENDINGS[change], batch.offsets.item(row))
            else:
                self._note(event, result, *next(looks))
                if episode["level"]:
                    incident = self._revise(event, batch, result)
            if incident:
                incidents.append(incident)
                columns.change(row, self._newest(event.key))
        self._drop_finished(tracked)
        return columns.added_to(result, rows.slots), incidents

    def close(self, key: str, reason: Resolution) -> list[Incident]:
        """Resolve the key's incidents, and forget the evidence against it. Only an accepted key keeps its memory."""
        closed = [
            self._resolve(key, lane, self._episodes(key)[lane], reason, own.incident.last_offset)
            for lane, own in list(self._dossiers.get(key, {}).items())
            if own.incident
        ]
        self._free(key)
        if reason != "accepted":
            self._memories.pop(key, None)
        return closed

    def open(self, fresh: int | None = None) -> list[Incident]:
        """The open incidents, with their counts up to date: all of them, or only the `fresh` most urgent."""
        held = [(key, lane, own.incident) for key, lanes in self._dossiers.items() for lane, own in lanes.items()]
        opened = [(key, lane, incident) for key, lane, incident in held if incident]
        slots = self._slots.find([key for key, _, _ in opened])
        counts = self._slots.table["episodes"][slots, [lane for _, lane, _ in opened]]
        incidents = [incident for _, _, incident in opened]
        for index in np.lexsort((-counts["peak"], -counts["level"], counts["muted"]))[:fresh].tolist():
            incidents[index] = incidents[index].changed(**_progress(counts[index]))
        return incidents

    def export(self, key: str) -> dict[str, Any] | None:
        """All that is known of the key, as JSON data; None if that is nothing."""
        state: dict[str, Any] = {}
        if key in self._memories:
            state["memory"] = msgspec.to_builtins(self._memories[key])
        if key in self._slots.of:
            record = self._slots.table[self._slots.of[key]]
            state |= {name: record[name].item() for name in _KEY_FIELDS}
            state["episodes"] = [
                {"lane": lane, "counts": _counts(record["episodes"][lane]), **own.export()}
                for lane, own in self._dossiers.get(key, {}).items()
                if record["episodes"][lane]["alarms"]
            ]
        return state or None

    def restore(self, key: str, state: dict[str, Any] | None) -> None:
        """Carry on from an export."""
        self._free(key)
        self._memories.pop(key, None)
        if state and "memory" in state:
            self._memories[key] = msgspec.convert(state["memory"], list[Trace])
        if not state or "episodes" not in state:
            return
        slot = self._slots.claim(key)
        record = self._slots.table[slot]
        for name in _KEY_FIELDS:
            record[name] = state[name]
        for stored in state["episodes"]:
            record["episodes"][stored["lane"]] = tuple(stored["counts"].get(name, 0) for name in EPISODE.names or ())
            self._dossiers.setdefault(key, {})[stored["lane"]] = Dossier.restore(stored)

    def _claim_slots(self, batch: Batch, result: Result) -> Ints:
        """The slot of each of the batch's keys; -1 for one that needs none."""
        names, codes = batch.keys
        slots = self._slots.find(names)
        tracked = codes[~np.isnan(result.score) if self._timed else result.alarm]
        for code in set(tracked[slots[tracked] < 0].tolist()):
            slots[code] = self._slots.claim(names[code])
        return slots

    def _note(self, event: _Event, result: Result, logs: Ints, chief: list[Departure]) -> None:
        """Add the event's record to the dossier of its episode."""
        lanes = self._dossiers.setdefault(event.key, {})
        alarms = int(event.episode["alarms"])
        if alarms == 1:
            lanes.pop(event.lane, None)
            lanes[event.lane] = Dossier()
        own = lanes[event.lane]
        foreign = self._foreign(event)
        if alarms in _SKETCHED:
            if foreign:
                logs[np.isin(result.features, list(foreign))] = 0
            own.sketch.note(result.features, logs)
        own.note(chief, foreign)
        own.trace.alarms = alarms

    def _foreign(self, event: _Event) -> set[str]:
        """The features that only the key's other incidents are about."""
        lanes = self._dossiers[event.key]
        if len(lanes) == 1:
            return set()
        return {feature for each in lanes.values() for feature in each.features} - lanes[event.lane].features

    def _revise(self, event: _Event, batch: Batch, result: Result) -> Incident | None:
        """The next revision of an episode's incident, if there is anything new to tell."""
        own = self._dossiers[event.key][event.lane]
        before = own.incident
        episode = event.episode
        if before is None:
            own.trace.time = _known(batch.times.item(event.row))
            own.trace.first = result.number.item(event.row)
            own.trace.last = own.trace.first - int(episode["records"])  # `_resolve` adds the records.
        familiar = None if own.is_news else self._recognise(event, own.trace)
        own.is_news = familiar is None

        if before:
            changed = event.change == CHANGED or (before.familiar and not familiar)
            compare = episode["alarms"] in _CHECKPOINTS and (self._library.index.examples or before.similar)
            if not (changed or compare):
                return None
        incident = self._library.annotate(self._describe(event, batch, result, familiar))
        if before:
            incident = incident.revised(
                id=before.id, revision=before.revision + 1, muted=incident.muted and before.muted
            )
            if _verdict(incident) == _verdict(before):
                return None
        own.incident = incident
        return incident

    def _recognise(self, event: _Event, trace: Trace) -> routine.Familiar | None:
        memory = self._memories.get(event.key, [])
        brief = event.episode["level"] < CRITICAL
        return routine.recognise(trace, memory, self._config.model.timezone, brief=brief)

    def _describe(self, event: _Event, batch: Batch, result: Result, familiar: routine.Familiar | None) -> Incident:
        episode = event.episode
        offset = int(episode["offset"])
        started = _known(float(episode["started"]))
        return Incident(
            id=incident_id(self._config.name, self._source, event.key, offset, int(episode["index"]), started),
            revision=1,
            event="opened",
            detector=self._config.name,
            key=event.key,
            severity="info" if familiar else "critical" if episode["level"] == CRITICAL else "warning",
            source=self._source,
            offset=offset,
            last_offset=batch.offsets.item(event.row),
            started=started,
            causes=dossier.causes(result, event.row, self._foreign(event)),
            muted=bool(episode["muted"]),
            familiar=familiar,
            signature=self._dossiers[event.key][event.lane].sketch.signature(),
            **_progress(episode),
        )

    def _resolve(self, key: str, lane: int, episode: Any, reason: Resolution, offset: int) -> Incident:
        own = self._dossiers[key].pop(lane)
        if own.incident is None:
            raise ValueError(f"the episode of key {key!r} has a level but no incident")
        own.trace.alarms = int(episode["alarms"])
        own.trace.last += int(episode["records"])
        if reason == "recovered":
            routine.remember(own.trace, self._memories.setdefault(key, []))
        last = own.incident.revised(
            resolution=reason,
            severity="info" if reason == "adopted" else own.incident.severity,
            last_offset=offset,
            signature=own.sketch.signature(),
            **_progress(episode),
        )
        return last.changed(similar=self._library.annotate(last).similar)

    def _newest(self, key: str) -> Incident | None:
        return next((own.incident for own in reversed(self._dossiers.get(key, {}).values()) if own.incident), None)

    def _episodes(self, key: str) -> Any:
        return self._slots.table["episodes"][self._slots.of[key]]

    def _drop_finished(self, slots: Ints) -> None:
        if self._timed:
            return
        records = self._slots.table[slots]
        finished = ~records["episodes"]["alarms"].any(axis=1) & (records["excuse"] == 0)
        for slot in slots[finished].tolist():
            self._free(self._slots.keys[slot])

    def _free(self, key: str) -> None:
        self._slots.free(key)
        self._dossiers.pop(key, None)


def _looks(result: Result, rows: Ints) -> Iterator[tuple[Ints, list[Departure]]]:
    """What each of these rows adds to a sketch and to a trace. Nothing is computed until one is asked for."""
    yield from zip(departures(result, rows), dossier.chief_departures(result, rows), strict=True)


def _verdict(incident: Incident) -> object:
    """What is worth a message when it changes."""
    return [match.label for match in incident.similar[:1]], incident.severity, incident.muted, not incident.familiar


def _counts(episode: Any) -> dict[str, float | None]:
    return {name: _known(episode[name].item()) for name in EPISODE.names or ()}


def _progress(episode: Any) -> dict[str, Any]:
    return {
        "records": int(episode["records"]),
        "alarms": int(episode["alarms"]),
        "latest": _known(float(episode["latest"])),
        "peak": float(episode["peak"]),
    }


def _known(number: float) -> float | None:
    return number if isfinite(number) else None
