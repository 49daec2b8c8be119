"""The stored form of state: a version and a checksum, then MessagePack. Reading one never runs code."""

import struct
import zlib
from typing import Any, Literal, Self, TypeVar

import msgspec
import numpy as np

from mahalo.config import Config
from mahalo.errors import UserError
from mahalo.model.baseline import KeyState
from mahalo.model.fleet import lasting_settings

VERSION = 1
_MAGIC = b"MHLO"
_PREFIX = struct.Struct("<4sHI")  # magic, version, CRC-32 of the rest

T = TypeVar("T")
Settings = dict[str, Any]


class UnusableState(UserError):
    """Stored state is damaged, from a newer release, or learned under incompatible settings."""


class Array(msgspec.Struct, array_like=True):
    dtype: Literal["<f8", "<f4", "<i8"]
    shape: tuple[int, ...]
    data: memoryview


class Model(msgspec.Struct):
    """A `KeyState`."""

    features: tuple[str, ...]
    mode_names: tuple[str, ...]
    arrays: dict[str, Array]

    @classmethod
    def of(cls, state: KeyState) -> Self:
        arrays = {name: Array(a.dtype.str, a.shape, a.ravel().view(np.uint8).data) for name, a in state.arrays.items()}  # type: ignore[arg-type]
        return cls(state.features, state.mode_names, arrays)

    def state(self) -> KeyState:
        try:
            arrays = {name: np.frombuffer(a.data, a.dtype).reshape(a.shape).copy() for name, a in self.arrays.items()}
        except ValueError as error:
            raise UnusableState(f"a snapshot is damaged ({error})") from None
        return KeyState(self.features, self.mode_names, arrays)


class Key(msgspec.Struct):
    """All that is known of one key."""

    name: str
    model: Model
    incident: dict[str, Any] | None = None
    offset: int = 0
    """The key's records before this offset are in the snapshot."""
    serial: int = 0
    """So are the edits with a lower serial number."""


class Base(msgspec.Struct):
    """What is known of a partition or file as a whole, at an offset that every stored key has reached."""

    settings: Settings
    lasting: Settings
    roster: dict[str, float] = {}
    newcomers: dict[str, int] = {}
    crowded: bool = False
    clock: float = 0.0
    offset: int = 0
    serial: int = 0

    @classmethod
    def of(cls, config: Config, **fields: Any) -> Self:
        return cls(settings_of(config), msgspec.to_builtins(lasting_settings(config)), **fields)

    def check(self, config: Config) -> None:
        """Raise unless models that were learned under these settings can carry on under `config`."""
        now = Base.of(config).lasting
        if changed := [
            f"{name} was {was!r}, is {now.get(name)!r}" for name, was in self.lasting.items() if was != now.get(name)
        ]:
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
    if len(data) < _PREFIX.size or not data.startswith(_MAGIC):
        raise UnusableState("a snapshot is damaged, or is not Mahalo's")
    (_, version, checksum), body = _PREFIX.unpack_from(data), memoryview(data)[_PREFIX.size :]
    if version > VERSION:
        raise UnusableState(f"a snapshot has format {version}, from a newer Mahalo; this one reads up to {VERSION}")
    if version < 1 or zlib.crc32(body) != checksum:
        raise UnusableState("a snapshot is damaged (wrong checksum)")
    try:
        return msgspec.msgpack.decode(body, type=kind)
    except (msgspec.DecodeError, ValueError, TypeError, OverflowError, RecursionError) as error:
        raise UnusableState(f"a snapshot is damaged ({error})") from None
