"""JSON bytes into objects and arrays.

Decoding into a struct takes half the time of building a dict, so a struct type is made for the fields of recent
records. It only saves time: a message that does not fit it is parsed plainly, and `Builder` reads both alike.
"""

import codecs
import math
import re
from collections.abc import Callable, Iterator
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
_SAMPLE_RECORDS = 32
_RARE_FIELD = 16  # A field that no more than one sampled record in this many has is left out of the struct.
_STRUCT_FIELDS_PER_BYTE = 4  # Bounds the memory that a message's structs may take.
_CACHED_SHAPES = 8  # A topic usually keeps to a few.
_BYTES_PER_SAMPLED_BYTE = 256  # Keeps learning to a few percent of the time.
_PLAIN_NAME = re.compile(r'[^\x00-\x1f"\\]{1,60}')
_STRUCT_DEPTH = 4  # Bounds the struct types that one shape needs.
_SHAPE_ERRORS = (msgspec.DecodeError, UnicodeDecodeError)


class Many(list[Any]):
    """The records of a message that holds several."""


def records_of(value: Any) -> Any:
    """A message's value as a record, `Many` or a `Reject`."""
    if isinstance(value, list) and value and isinstance(value[0], list | dict | msgspec.Struct):
        return Many(value)
    if isinstance(value, list | dict):
        return value
    return Reject("malformed", "the message is not an object or an array")


def parse_plainly(value: bytes) -> Any:
    """Unlike msgspec, this parser takes the NaN and Infinity that Python producers write."""
    return _parse(value, lambda lines: list(map(_document, lines)))


def flattened(parsed: list[Any]) -> Iterator[Any]:
    """Each record or `Reject` in order, with every `Many` spread out."""
    return chain.from_iterable(item if type(item) is Many else [item] for item in parsed)


def nonblank_lines(data: bytes) -> list[bytes]:
    return list(filter(bytes.strip, data.split(b"\n")))


def _parse(value: bytes, parse_lines: Callable[[list[bytes]], list[Any]]) -> Any:
    """One document or, failing that, a document on each line."""
    parsed = _document(value)
    if not isinstance(parsed, Reject) or b"\n" not in value:
        return parsed
    lines = nonblank_lines(value)
    if len(lines) > limits.MESSAGE_RECORDS:
        return limits.TOO_MANY_RECORDS
    if not lines or isinstance(_document(lines[0]), Reject):
        return parsed
    return Many(flattened(parse_lines(lines)))


def _document(value: bytes) -> Any:
    try:
        return records_of(from_json(value.removeprefix(codecs.BOM_UTF8)))
    except ValueError as error:
        if "recursion" in str(error):
            return limits.TOO_DEEP
        if value.startswith(b"\0"):
            problem = "not JSON: it starts like a registry-framed message, and those are supported only in Avro"
            return Reject("malformed", problem)
        return Reject("malformed", f"not JSON: {error}")


class JsonParser:
    """Gives what `parse_plainly` gives, with structs in place of most dicts."""

    def __init__(self) -> None:
        self._bytes_until_sample = 0

    def parse(self, values: list[bytes]) -> list[Any]:
        """For each value a record, `Many` or a `Reject`."""
        if self._bytes_until_sample <= 0:
            self._learn(values)
        self._bytes_until_sample -= sum(map(len, values))
        return self._each(values, self._parse_other_shape)

    def _learn(self, values: list[bytes]) -> None:
        records: list[Any] = []
        self._bytes_until_sample = 0
        for value in values[:: math.ceil(len(values) / _SAMPLE_RECORDS)]:
            parsed = parse_plainly(value)
            records += parsed[:_SAMPLE_RECORDS] if isinstance(parsed, Many) else [parsed]
            self._bytes_until_sample += _BYTES_PER_SAMPLED_BYTE * len(value)
            if len(records) >= _SAMPLE_RECORDS:
                break
        self._one, self._array, self._width = _decoders(_shape(records, _STRUCT_DEPTH))

    def _each(self, values: list[bytes], fallback: Callable[[bytes], Any]) -> list[Any]:
        parsed: list[Any] = []
        rest = map(self._one.decode, values)
        while len(parsed) < len(values):
            try:
                parsed.extend(rest)  # Keeps what came before a failure, and carries on after it the next time.
            except _SHAPE_ERRORS:
                parsed.append(fallback(values[len(parsed)]))
        return parsed

    def _parse_other_shape(self, value: bytes) -> Any:
        # A struct has room for every field, so a long array of `{}` would take far more memory than its dicts do.
        if value.count(b"{") * self._width > _STRUCT_FIELDS_PER_BYTE * len(value):
            return parse_plainly(value)
        # NaN means what null does. Inside a string the tab is an error, so this can change no text.
        strict = value.replace(b"NaN", b"\tnull")
        with suppress(*_SHAPE_ERRORS):
            if value.startswith(b"["):
                return records_of(self._array.decode(strict))
            if strict is not value:
                return self._one.decode(strict)
        return _parse(value, lambda lines: self._each(lines, _document))


def _shape(records: list[Any], depth: int) -> Shape:
    """The fields that more than the odd record has."""
    if depth == 0:
        return ()
    cells: dict[str, list[Any]] = {}
    for record in records:
        if isinstance(record, dict):
            for name, cell in record.items():
                cells.setdefault(name, []).append(cell)
    shape = []
    for name, column in cells.items():
        if _RARE_FIELD * len(column) > len(records) and _PLAIN_NAME.fullmatch(name):
            shape.append((name, _shape(column, depth - 1)))
    return tuple(shape)


def _size(shape: Shape) -> int:
    return sum(1 + _size(inner) for _, inner in shape)


@lru_cache(maxsize=_CACHED_SHAPES)
def _decoders(shape: Shape) -> tuple[msgspec.json.Decoder[Any], msgspec.json.Decoder[Any], int]:
    """For one record and for an array of them, and the number of fields in their struct."""
    if _size(shape) > limits.FIELDS:
        return _decoders(())
    record: Any = _struct(shape) | list[_Scalar]
    return msgspec.json.Decoder(record), msgspec.json.Decoder(list[record]), _size(shape)


def _struct(shape: Shape) -> Any:
    cell: Any = _Scalar | list[_Scalar]
    names = {}
    fields = []
    for index, (name, inner) in enumerate(shape):
        attribute = f"_{index}"  # A field's name need not be a Python identifier.
        names[attribute] = name
        kind = _struct(inner) | cell if inner else cell
        fields.append((attribute, kind, math.nan))
    return msgspec.defstruct("Record", fields, rename=names, forbid_unknown_fields=True, gc=False)
