"""A file of snapshots: a `Base`, then `Key`s, each after its length, then a length of zero."""

import os
from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache
from itertools import chain
from pathlib import Path

from mahalo.config import Config
from mahalo.errors import UserError
from mahalo.model.baseline import KeyState
from mahalo.records.output import replacing
from mahalo.state.snapshot import Base, Key, UnusableState, dumps, loads

_LENGTH_BYTES = 8
_END = bytes(_LENGTH_BYTES)
"""It tells a whole file from one that was cut between two snapshots."""


def write(path: Path, base: Base, keys: Iterable[Key]) -> None:
    """Replace the file in one step, so that a crash leaves the old one or the new."""
    with replacing(path) as draft, draft.open("wb") as file:
        for data in map(dumps, chain([base], keys)):
            file.write(len(data).to_bytes(_LENGTH_BYTES, "little"))
            file.write(data)
        file.write(_END)


def read(path: Path) -> tuple[Base, Iterator[Key]]:
    """The keys are read as they are asked for."""
    snapshots = _snapshots(path)
    base = loads(next(snapshots, b""), Base)
    return base, (loads(data, Key) for data in snapshots)


def save_reference(path: Path, config: Config, states: Mapping[str, KeyState]) -> None:
    write(path, Base.of(config), (Key(key, state) for key, state in states.items()))


def load_reference(config: Config) -> Mapping[str, KeyState]:
    """The baselines in `model.reference`, by key; none if it is not set."""
    if (path := config.model.reference) is None:
        return {}
    try:
        status = path.stat()
        base, states = _reference(path.resolve(), (status.st_ino, status.st_mtime_ns))
        base.check(config)
        return states
    except (UnusableState, OSError) as error:
        raise UserError(f"cannot use the reference {path}: {error}. `mahalo fit` makes one.") from None


@lru_cache(maxsize=1)
def _reference(path: Path, file_version: object) -> tuple[Base, dict[str, KeyState]]:
    """All partitions of a process share one copy, until `file_version` shows that the file was replaced."""
    base, keys = read(path)
    return base, {key.name: key.models for key in keys}


def _snapshots(path: Path) -> Iterator[bytes]:
    with path.open("rb") as file:
        size = os.fstat(file.fileno()).st_size
        while (prefix := file.read(_LENGTH_BYTES)) != _END:
            length = int.from_bytes(prefix, "little")
            if len(prefix) < _LENGTH_BYTES or length > size - file.tell():
                raise UnusableState("the file is cut short, or is not Mahalo's")
            yield file.read(length)
