"""JSON bytes into objects and arrays.

Decoding into a struct takes half the time of building a dict, so a struct type is made for the fields of recent
records. It only saves time: a message that does not fit it is parsed plainly, and `Builder` reads both alike.
"""

import codecs
import math
import re
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache
from itertools import chain
from typing import Any

import msgspec
from pydantic_core import from_json

from mahalo.records import limits
from mahalo.records.batch import Reject

Shape = tuple[tuple[str, "Shape"], ...]
"""An object's fields, each with its own fields."""

_Scalar = float | int | str | bool | None
_SAMPLE = 32
_REUSE = 256  # Bytes parsed for each one sampled, which keeps learning to a few percent of the time.
_PLAIN_NAME = re.compile(r'[^\x00-\x1f"\\]{1,60}')
_STRUCT_DEPTH = 4
_MISFIT = (msgspec.DecodeError, UnicodeDecodeError)


class Many(list[Any]):
    """The records of a message that holds several."""


def records_of(value: Any) -> Any:
    """A message's value as a record, `Many` or a `Reject`."""
    if isinstance(value, list) and value and isinstance(value[0], list | dict | msgspec.Struct):
        return Many(value)
    return value if isinstance(value, list | dict) else Reject("malformed", "the message is not an object or an array")


def parse_plainly(value: bytes) -> Any:
    """Unlike msgspec, this parser takes the NaN and Infinity that Python producers write."""
    return _parse(value, lambda lines: list(map(_document, lines)))


def _parse(value: bytes, parse_lines: Callable[[list[bytes]], list[Any]]) -> Any:
    parsed = _document(value)
    if isinstance(parsed, Reject) and b"\n" in value:
        lines = list(filter(bytes.strip, value.split(b"\n")))
        if len(lines) > limits.MESSAGE_RECORDS:
            return limits.TOO_MANY_RECORDS
        if lines and not isinstance(_document(lines[0]), Reject):
            return Many(chain.from_iterable(line if type(line) is Many else [line] for line in parse_lines(lines)))
    return parsed


def _document(value: bytes) -> Any:
    try:
        return records_of(from_json(value.removeprefix(codecs.BOM_UTF8)))
    except ValueError as error:
        return limits.TOO_DEEP if "recursion" in str(error) else Reject("malformed", f"not JSON: {error}")


class JsonParser:
    """Gives what `parse_plainly` gives, with structs in place of most dicts."""

    def __init__(self) -> None:
        self._due = 0

    def parse(self, values: list[bytes]) -> list[Any]:
        """For each value a record, `Many` or a `Reject`."""
        if self._due <= 0:
            self._learn(values)
        self._due -= sum(map(len, values))
        return self._each(values, self._misfit)

    def _learn(self, values: list[bytes]) -> None:
        records: list[Any] = []
        self._due = 0
        for value in values[:: math.ceil(len(values) / _SAMPLE)]:
            parsed = parse_plainly(value)
            records += parsed[:_SAMPLE] if isinstance(parsed, Many) else [parsed]
            self._due += _REUSE * len(value)
            if len(records) >= _SAMPLE:
                break
        self._one, self._array, self._width = _decoders(_shape(records, _STRUCT_DEPTH))

    def _each(self, values: list[bytes], misfit: Callable[[bytes], Any]) -> list[Any]:
        parsed: list[Any] = []
        rest = map(self._one.decode, values)
        while len(parsed) < len(values):
            try:
                parsed.extend(rest)  # Keeps what came before a failure, and carries on after it the next time.
            except _MISFIT:
                parsed.append(misfit(values[len(parsed)]))
        return parsed

    def _misfit(self, value: bytes) -> Any:
        # A struct has room for every field, so a long array of `{}` would take far more memory than its dicts do.
        if value.count(b"{") * self._width > 4 * len(value):
            return parse_plainly(value)
        # NaN means what null does. Inside a string the tab is an error, so this can change no text.
        strict = value.replace(b"NaN", b"\tnull")
        with suppress(*_MISFIT):
            if value.startswith(b"["):
                return records_of(self._array.decode(strict))
            if strict is not value:
                return self._one.decode(strict)
        return _parse(value, lambda lines: self._each(lines, _document))


def _shape(records: list[Any], depth: int) -> Shape:
    """The fields that more than the odd record has."""
    cells: dict[str, list[Any]] = {}
    for record in records:
        for name, cell in record.items() if depth and isinstance(record, dict) else ():
            cells.setdefault(name, []).append(cell)
    usual = [name for name in cells if 16 * len(cells[name]) > len(records) and _PLAIN_NAME.fullmatch(name)]
    return tuple((name, _shape(cells[name], depth - 1)) for name in usual)


def _size(shape: Shape) -> int:
    return sum(1 + _size(inner) for _, inner in shape)


@lru_cache(maxsize=8)
def _decoders(shape: Shape) -> tuple[msgspec.json.Decoder[Any], msgspec.json.Decoder[Any], int]:
    """For one record and for an array of them, and the number of fields in their struct."""
    if _size(shape) > limits.FIELDS:
        return _decoders(())
    record: Any = _struct(shape) | list[_Scalar]
    return msgspec.json.Decoder(record), msgspec.json.Decoder(list[record]), _size(shape)


def _struct(shape: Shape) -> Any:
    cell: Any = _Scalar | list[_Scalar]
    names = {f"_{index}": name for index, (name, _) in enumerate(shape)}
    fields = [
        (f"_{index}", _struct(inner) | cell if inner else cell, math.nan) for index, (_, inner) in enumerate(shape)
    ]
    return msgspec.defstruct("Record", fields, rename=names, forbid_unknown_fields=True, gc=False)
