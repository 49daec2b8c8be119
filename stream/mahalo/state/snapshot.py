"""The stored form of state: a version and a checksum, then MessagePack. Reading one never runs code."""

import struct
import zlib
from typing import Any, Self, TypeVar

import msgspec

from mahalo.assembly.assembler import StoredAssembly
from mahalo.config import Config
from mahalo.errors import UserError
from mahalo.model.baseline import KeyState
from mahalo.model.fleet import lasting_settings
from mahalo.state import migrations

VERSION = 2
_MAGIC = b"MHLO"
_PREFIX = struct.Struct("<4sHI")  # magic, version, CRC-32 of the rest

MISFITS = (ValueError, LookupError, TypeError, AttributeError, OverflowError, RecursionError)
"""What code raises on data that has another structure than it expects."""

T = TypeVar("T")
Settings = dict[str, Any]


class UnusableState(UserError):
    """Stored state is damaged, from a newer release, or learned under incompatible settings."""


class Key(msgspec.Struct):
    """All that is known of one key."""

    name: str
    models: KeyState
    incident: dict[str, Any] | None = None
    """What the incident tracker exports."""
    offset: int = 0
    """The key's records before this offset are in the snapshot."""
    serial: int = 0
    """So are the edits with a lower serial number."""
    labels: str = ""
    """Those for its alerts, as JSON."""

    @property
    def size(self) -> int:
        """About how many bytes it takes."""
        return sum(len(model.values) for model in self.models.values())


class Charge(msgspec.Struct):
    """What each of these keys has memory set aside for."""

    keys: list[str]
    features: list[str]
    modes: list[str]
    width: int


class Base(msgspec.Struct):
    """What is known of a partition or file as a whole, at an offset that every stored key has reached."""

    settings: Settings
    lasting: Settings
    """Those that the models are built on, and cannot carry on without."""
    roster: dict[str, float] = {}
    """When each key that is held last had a record."""
    newcomers: dict[str, int] = {}
    """The record counts of the keys that have had too few to warm up."""
    crowded: bool = False
    """Whether a key has been refused since room was last made."""
    clock: float = 0.0
    """The latest broker timestamp, in seconds."""
    offset: int = 0
    serial: int = 0
    charges: list[Charge] | None = None
    """None in format 1, whose keys are charged by their models."""
    assembly: StoredAssembly | None = None
    """The open intervals. A replay from here closes them with the same messages as before."""

    @classmethod
    def of(cls, config: Config, **fields: Any) -> Self:
        return cls(settings_of(config), msgspec.to_builtins(lasting_settings(config)), **fields)

    def check(self, config: Config) -> None:
        """Raise unless models that were learned under these settings can carry on under `config`."""
        now = Base.of(config).lasting
        changed = [
            f"{name} was {was!r}, is {now.get(name)!r}" for name, was in self.lasting.items() if was != now.get(name)
        ]
        if changed:
            raise UnusableState(f"its models were learned under other settings ({'; '.join(changed)})")


def settings_of(config: Config) -> Settings:
    """The settings that shape results. Connections, receivers and their secrets are not among them."""
    sections = {"input", "model", "alarm", "incident", "state"}
    return config.model_dump(mode="json", by_alias=True, include=sections, exclude={"input": {"schema_registry"}})


def with_settings(config: Config, settings: Settings) -> Config:
    """`config` as it was when `settings` were stored."""
    try:
        # Avro settings are not valid without a registry, but only decoding asks it.
        registry = {"schema_registry": config.input.schema_registry or "http://"}
        stored = Config.model_validate(settings | {"input": settings["input"] | registry})
    except (ValueError, LookupError, TypeError):
        raise UnusableState("it was stored under settings that this release does not know") from None
    return config.model_copy(update={section: getattr(stored, section) for section in settings})


def dumps(value: object) -> bytes:
    body = msgspec.msgpack.encode(value)
    return _PREFIX.pack(_MAGIC, VERSION, zlib.crc32(body)) + body


def loads(data: bytes, kind: type[T]) -> T:
    """Read a snapshot of this or any earlier format."""
    if len(data) < _PREFIX.size or not data.startswith(_MAGIC):
        raise UnusableState("a snapshot is damaged, or is not Mahalo's")
    _, version, checksum = _PREFIX.unpack_from(data)
    body = memoryview(data)[_PREFIX.size :]
    if version > VERSION:
        raise UnusableState(
            f"a snapshot has format {version}, from a newer Mahalo, and this one reads up to {VERSION}; "
            "run the newer release to keep what was learned"
        )
    if version < 1 or zlib.crc32(body) != checksum:
        raise UnusableState("a snapshot is damaged (wrong checksum)")
    try:
        if version == VERSION:
            return msgspec.msgpack.decode(body, type=kind)
        return msgspec.convert(migrations.upgrade(msgspec.msgpack.decode(body), version), kind)
    except (msgspec.DecodeError, *MISFITS) as error:
        raise UnusableState(f"a snapshot is damaged ({error})") from None
