"""Finds stored models, without changing or locking them, and gives an overview."""

from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path

from mahalo.config import Config
from mahalo.errors import UserError
from mahalo.incidents.text import printable
from mahalo.model.baseline import Baseline
from mahalo.model.fleet import Fleet
from mahalo.offline import folder
from mahalo.offline.inspect.diagnosis import diagnose, status
from mahalo.offline.wording import columns, counted
from mahalo.state import archive
from mahalo.state.snapshot import Base, Key, UnusableState, with_settings

_LISTED = 20  # Keys that fit on a screen beside the diagnosis.
Named = tuple[str, Baseline]


def stored_baselines(config: Config, key: str | None, state: Path | None, reference: Path | None) -> Iterator[Named]:
    """Those of `key`, or all."""
    if state and reference:
        raise UserError("give --state or --reference, not both")
    if state:
        if state.is_file():
            raise UserError(f"{state} is a file; --state takes a folder, --reference a file")
        with folder.explained(state):
            yield from _baselines(config, key, "", *archive.read(state / folder.FILE))
    elif config.kafka.topic and not reference:
        from mahalo.kafka.store import stored

        for source, base, keys in stored(config):
            yield from _baselines(config, key, source, base, keys)
    elif path := reference or config.model.reference:
        try:
            yield from _baselines(config, key, "", *archive.read(path))
        except (UnusableState, OSError) as error:
            raise UserError(f"cannot read the reference {path}: {error}") from None
    else:
        raise UserError("say what to inspect: --state DIR, --reference FILE, or --brokers and --topic")


def describe(baselines: Iterable[Named], key: str | None) -> Iterator[str]:
    """A list of the keys, and a diagnosis of the one that has learned most."""
    rows = []
    largest = None
    for name, baseline in baselines:
        sizes = baseline.records, len(baseline.features), len(baseline.modes)
        rows.append([name, status(baseline), *(f"{size:,}" for size in sizes)])
        if largest is None or baseline.records > largest[1].records:
            largest = name, baseline
    if largest is None:
        if key is None:
            raise UserError("no model is stored yet")
        raise UserError(f"no model is stored for {key!r}; leave KEY out for a list")
    if len(rows) > 1:
        statuses = Counter(row[1] for row in rows)
        by_status = ", ".join(f"{count:,} {name}" for name, count in sorted(statuses.items()))
        yield f"{counted(len(rows), 'model')}: {by_status}. Name a key to see its model.\n"
        rows.sort(key=lambda row: (row[1] == "ready", row[0]))
        yield from columns([["key", "status", "records", "features", "modes"], *rows[:_LISTED]])
        yield f"and {len(rows) - _LISTED:,} more\n" if len(rows) > _LISTED else ""
    yield largest[0]
    yield from diagnose(largest[1])


def _baselines(config: Config, wanted: str | None, source: str, base: Base, keys: Iterable[Key]) -> Iterator[Named]:
    models = Fleet(with_settings(config, base.settings))
    for key in keys:
        if wanted in (None, key.name):
            models.restore(key.name, key.models)
            yield (printable(key.name) or "(any key)") + (source and f" in {source}"), models.baseline(key.name)
            models.reset(key.name)
