"""A topic saved as JSON Lines, as `kcat -J` does: each line has a message's partition, key, timestamp and value."""

from base64 import b64decode
from typing import NamedTuple

import msgspec

from mahalo.records import formats


class _Line(msgspec.Struct):
    partition: int
    key: str | None = None
    timestamp: int | None = None
    ts: int = -1
    value: str | None = None
    payload: str | None = None
    value_base64: str | None = None


class SavedMessage(NamedTuple):
    key: bytes | None
    value: bytes | None
    timestamp: int
    offset: int = 0


_decode = msgspec.json.Decoder(_Line).decode


def message(line: bytes) -> SavedMessage:
    """A line that is no saved message is passed on as a value, for the decoder to reject."""
    try:
        saved = _decode(line)
        text = saved.payload if saved.value is None else saved.value
        value = b64decode(saved.value_base64) if saved.value_base64 else text and text.encode()
    except ValueError:
        return SavedMessage(None, line, -1)
    return SavedMessage(saved.key.encode() if saved.key else None, value or None, saved.timestamp or saved.ts)


def format_of(line: bytes) -> str | None:
    """That of the message, if the line is a saved one."""
    value = message(line).value
    return formats.of_message(value) if value and value is not line else None
