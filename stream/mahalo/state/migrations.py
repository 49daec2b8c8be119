"""Brings a decoded snapshot of an earlier format up to today's.

It runs on each snapshot as it is read, since an idle key is never written again and formats lie side by side. A step
takes plain data of one format to the next. Once a format is released, the step that leads to it no longer changes.
"""

from collections.abc import Callable
from typing import Any

import msgspec

from mahalo.config.section import duration_text
from mahalo.model.blocks import ModelState
from mahalo.state import format1, format1_model

Data = dict[str, Any]


def upgrade(snapshot: Data, version: int) -> Data:
    for step in _STEPS[version - 1 :]:
        snapshot = step(snapshot)
    return snapshot


def _from_format_1(snapshot: Data) -> Data:
    """A snapshot does not name its kind, but each kind has a field that no other has."""
    if "model" in snapshot:
        return _key(snapshot)
    if "lasting" in snapshot:
        return _base(snapshot)
    if "edits" in snapshot:
        return _head(snapshot)
    if "receivers" in snapshot:
        return _outbox(snapshot)
    return snapshot


def _key(key: Data) -> Data:
    key["models"] = {mode: _model(*model) for mode, model in format1.models(key.pop("model")).items()}
    if tracked := key["incident"]:
        key["incident"] = _tracked(tracked)
    return key


def _base(base: Data) -> Data:
    """`lasting` holds the settings that models depend on, under names such as "model.window"."""
    return base | {"settings": _settings(base["settings"])}


def _head(head: Data) -> Data:
    for edit in head["edits"]:
        edit["settings"] = edit["settings"] and _settings(edit["settings"])
    return head


def _outbox(outbox: Data) -> Data:
    lists = [outbox["watch"].get("silent", [])]
    for receiver in outbox["receivers"].values():
        lists += [receiver.get(name, []) for name in ("pending", "waiting", "groups")]
    for incidents in lists:
        incidents[:] = map(_incident, incidents)
    return outbox


def _model(features: tuple[str, ...], fields: format1.Fields) -> Data:
    return msgspec.structs.asdict(ModelState.of(features, format1_model.converted(fields)))


def _tracked(tracked: Data) -> Data:
    """A key had one episode, and any alarm could open it. It had no clock, so that starts from its latest alarm."""
    old = tracked["episode"]
    key = {"clock": old.get("latest") or 0, "late": 0, "excuse": old["excuse"], "episodes": []}
    if not old.get("alarms"):
        return key
    counts = old | {"first_at": old["started"], "last_at": old["latest"]}
    if old["level"]:
        counts["onset_at"] = old["records"]
    incident = tracked["incident"] and _incident(tracked["incident"])
    trace = {"time": old["started"]}
    episode = {"lane": 0, "counts": counts, "sketch": tracked["sketch"], "trace": trace, "incident": incident}
    return key | {"episodes": [episode | {"is_news": bool(incident)}]}


def _settings(settings: Data) -> Data:
    """Every stored copy of the settings passes here."""
    if settings["incident"]["recover_after"] == 0:  # It meant the default count.
        settings["incident"]["recover_after"] = 20
    for section, name in (("model", "adopt_after"), ("incident", "for"), ("incident", "recover_after")):
        if isinstance(settings[section][name], float):  # It meant seconds, where now it would mean records.
            settings[section][name] = duration_text(settings[section][name])
    return settings


def _incident(incident: Data) -> Data:
    """Every stored incident passes here: open, silent, undelivered, waiting for its group, or a group itself."""
    for cause in incident["causes"]:
        if cause["relationship"]:
            cause["finding"] = "relationship"
        elif not cause["low"] <= cause["observed"] <= cause["high"]:
            cause["finding"] = "high" if cause["observed"] > cause["high"] else "low"
    return incident


_STEPS: list[Callable[[Data], Data]] = [_from_format_1]
