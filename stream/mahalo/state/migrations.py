"""Brings a decoded snapshot of an earlier format up to today's.

It runs on each snapshot as it is read, since an idle key is never written again and formats lie side by side. A step
takes plain data of one format to the next. Once a format is released, the step that leads to it no longer changes.
"""

from collections.abc import Callable
from typing import Any

import msgspec

from mahalo.config.section import duration_text
from mahalo.model.blocks import ModelState
from mahalo.state import format1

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
        tracked["episode"] = _episode(tracked["episode"])
        tracked["incident"] = tracked["incident"] and _incident(tracked["incident"])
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
    """Rename, drop or convert a model's fields here. One that is left out takes its initial value."""
    return msgspec.structs.asdict(ModelState.of(features, fields))


def _episode(episode: Data) -> Data:
    """An episode had no clock of its own, so that starts from the time of its latest alarm."""
    if "latest" not in episode:
        return episode
    return episode | {"clock": episode["latest"] or 0, "first_at": episode["started"], "last_at": episode["latest"]}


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
    return incident


_STEPS: list[Callable[[Data], Data]] = [_from_format_1]
