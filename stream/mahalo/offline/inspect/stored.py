"""Finds stored models without changing or locking them."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from mahalo.config import Config
from mahalo.errors import UserError
from mahalo.incidents.text import printable
from mahalo.model.baseline import Baseline
from mahalo.model.fleet import Fleet
from mahalo.offline import folder
from mahalo.state import archive
from mahalo.state.snapshot import Base, Key, UnusableState, with_settings


class NamedBaseline(NamedTuple):
    name: str
    """The key as it is printed, with its partition if it has one."""
    baseline: Baseline


def stored_baselines(
    config: Config, key: str | None, state: Path | None, reference: Path | None
) -> Iterator[NamedBaseline]:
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


def _baselines(
    config: Config, wanted: str | None, source: str, base: Base, keys: Iterable[Key]
) -> Iterator[NamedBaseline]:
    models = Fleet(with_settings(config, base.settings))
    for key in keys:
        if wanted in (None, key.name):
            models.restore(key.name, key.models)
            name = printable(key.name) or "(any key)"
            if source:
                name += f" in {source}"
            yield NamedBaseline(name, models.baseline(key.name))
            models.reset(key.name)
