"""Nested records in, one batch out. Every format ends here, so that the same data means the same in each.

The work goes field by field, not record by record: a field's cells are nearly always of one type, and then one call
converts them all.
"""

import math
from collections import deque
from collections.abc import Set
from itertools import chain, compress, repeat
from operator import is_
from types import NoneType
from typing import Any

import numpy as np
from msgspec import Struct
from msgspec.structs import astuple

from mahalo.arrays import Flags, Floats, Ints
from mahalo.config.input import InputSettings
from mahalo.records import limits, times
from mahalo.records.batch import NO_KEY, Batch, Names, Reject
from mahalo.records.cells import NO_VALUE, numbers, packed, text, texts
from mahalo.records.fields import Field, Plan, Selection, plan

NESTED = (Struct, dict, list, np.ndarray)
_PLAIN = {float, int, bool, NoneType}
_Block = tuple[tuple[str, ...], Ints, Floats]
"""Some features, some rows, and their values."""


class Builder:
    """Gathers the fields of `count` records. Raises `Exceeded` before records times fields would pass `room`."""

    def __init__(self, settings: InputSettings, count: int, side: str | None = None, room: float = math.inf) -> None:
        self.rows: Ints = np.arange(count)
        self.words: dict[str, str] = {}
        self._settings = settings
        self._side = side
        self._room = room
        self._selection = Selection.of(settings, side)
        self._names: set[str] = set()
        self._blocks: list[_Block] = []
        self._roles: dict[str, list[Any]] = {}
        self._rejects: dict[int, Reject] = {}

    def plan(self, names: tuple[object, ...] | range, prefix: str = "") -> Plan:
        planned = plan(self._selection, prefix, names)
        self._names |= planned.names
        if len(self._names) > limits.FIELDS:
            raise limits.Exceeded(limits.TOO_MANY_FIELDS)
        if len(self._names) * len(self.rows) > self._room:
            raise limits.Exceeded(limits.TOO_MANY_CELLS)
        return planned

    def add_records(self, records: list[Any]) -> None:
        """One object or array for each row; anything else leaves its row empty."""
        self._open_nested("", self.rows, records, set(map(type, records)), 1)

    def add_matrix(self, planned: Plan, rows: Ints, matrix: Floats) -> None:
        """Fields that are numbers already."""
        for column in planned.roles:
            self._keep(planned.fields[column].name, rows, matrix[:, column].tolist())
        self._add_block(planned, rows, matrix)

    def add_numbers(self, feature: str, rows: Ints, values: Floats) -> None:
        self._blocks.append(((feature,), rows, values[:, None]))

    def add_cells(self, field: Field, rows: Ints, cells: list[Any], depth: int = 1) -> None:
        """One field of these rows, whatever it holds."""
        values = packed(cells)
        if values is None:
            kinds = set(map(type, cells))
            if self._open_nested(f"{field.name}.", rows, cells, kinds, depth + 1):
                if len(kinds) == 1:
                    return
                cells = [None if isinstance(cell, NESTED) else cell for cell in cells]
            if field.feature and kinds != {NoneType}:
                values = numbers(cells)
                if str in kinds:
                    self._note_words(field.feature, cells, values)
        if field.has_role:
            self._keep(field.name, rows, cells)
        elif field.feature and values is not None:
            self.add_numbers(field.feature, rows, values)

    def _open_nested(self, prefix: str, rows: Ints, cells: list[Any], kinds: set[type], depth: int) -> bool:
        nested = [kind for kind in kinds if issubclass(kind, NESTED)]
        if nested and depth > limits.DEPTH:
            deep = compress(rows.tolist(), (type(cell) in nested for cell in cells))
            self._rejects |= dict.fromkeys(deep, limits.TOO_DEEP)
            return True
        for kind in nested:
            if len(kinds) == 1:
                self._open(prefix, rows, cells, depth)
            else:
                chosen = bytes(map(is_, map(type, cells), repeat(kind)))
                self._open(prefix, rows[np.frombuffer(chosen, bool)], list(compress(cells, chosen)), depth)
        return bool(nested)

    def _open(self, prefix: str, rows: Ints, items: list[Any], depth: int) -> None:
        """Add the fields of objects or arrays of one type."""
        parts: Any
        if isinstance(items[0], Struct):
            planned = self.plan(items[0].__struct_encode_fields__, prefix)
            parts = map(astuple, items)
        elif isinstance(items[0], dict):
            shapes = dict.fromkeys(map(tuple, items))
            blank = dict.fromkeys(chain.from_iterable(shapes), math.nan)
            planned = self.plan(tuple(blank), prefix)
            parts = map(dict.values, items if len(shapes) == 1 else map(blank.__or__, items))
        else:
            lengths = set(map(len, items))
            planned = self.plan(range(max(lengths)), prefix)
            filler = [math.nan] * max(lengths)
            parts = items if len(lengths) == 1 else ([*item, *filler[len(item) :]] for item in items)
        cells: list[Any] = []
        deque(map(cells.extend, parts), maxlen=0)  # Twice as fast as chaining them.
        width = len(planned.fields)
        apart = set(planned.roles)
        values = None if apart else packed(cells)
        if values is None:
            # The first record shows which fields hold something else than numbers. The others stay one block.
            apart |= {column for column, cell in enumerate(cells[:width]) if type(cell) not in _PLAIN}
            self._add_apart(planned, apart, rows, cells, depth)
            values = packed(cells, nulls=True)
        if values is None:
            self._add_apart(planned, set(range(width)) - apart, rows, cells, depth)
        else:
            self._add_block(planned, rows, values.reshape(len(rows), width), apart)

    def _add_apart(self, planned: Plan, columns: set[int], rows: Ints, cells: list[Any], depth: int) -> None:
        """Take these columns out of row-major cells."""
        width = len(planned.fields)
        blanks = [math.nan] * len(rows)
        for column in sorted(columns):
            if planned.fields[column].needed:
                self.add_cells(planned.fields[column], rows, cells[column::width], depth)
            cells[column::width] = blanks

    def _add_block(self, planned: Plan, rows: Ints, matrix: Floats, apart: Set[int] = frozenset()) -> None:
        features = planned.features
        if apart or len(features) < len(planned.fields):
            kept = [column not in apart for column in planned.columns]
            features = tuple(compress(features, kept))
            matrix = matrix.take(list(compress(planned.columns, kept)), 1)
        self._blocks.append((features, rows, matrix))

    def _keep(self, name: str, rows: Ints, cells: list[Any]) -> None:
        if name not in self._roles and len(rows) == len(self.rows):
            self._roles[name] = cells
            return
        kept = self._roles.setdefault(name, [None] * len(self.rows))
        for row, cell in zip(rows.tolist(), cells, strict=True):
            # A record may spell one name twice, as "a.b" and nested. Which one wins must not depend on the batch.
            kept[row] = cell if kept[row] is None else max(kept[row], cell, key=text)

    def _note_words(self, feature: str, cells: list[Any], values: Floats) -> None:
        words = (cell for cell in compress(cells, np.isnan(values).tobytes()) if isinstance(cell, str))
        if word := next((word for word in words if word.strip().lower() not in NO_VALUE), None):
            self.words[feature] = word[:40]

    def finish(self, offsets: Ints, keys: Names | None = None, stamps: Floats | None = None) -> Batch:
        """The batch. `keys` and `stamps` stand in where the settings name no field for them."""
        settings = self._settings
        count = len(self.rows)
        if settings.key and NO_KEY in (keys := texts(self._role(settings.key))).names:
            self._reject(keys.codes == keys.names.index(NO_KEY), Reject("bad_key", f"the record has no {settings.key}"))
        keys = self._bounded(keys or Names.same(NO_KEY, count), limits.LONG_KEY)
        modes = self._bounded(texts(self._role(settings.mode)), limits.LONG_MODE) if settings.mode else None
        side = texts(self._role(self._side)) if self._side else None
        stamps = np.full(count, np.nan) if stamps is None else stamps
        stamps = self._times(self._role(settings.time), stamps) if settings.time else stamps
        features, values = _matrix(self._blocks, count)
        if len(features) > limits.FEATURES:
            self._reject((~np.isnan(values)).sum(axis=1) > limits.FEATURES, limits.TOO_MANY_FEATURES)
        values[list(self._rejects)] = np.nan
        if not (used := ~np.isnan(values).all(axis=0)).all():
            features = tuple(compress(features, used.tobytes()))
            values = values.compress(used, axis=1)
        return Batch(features, values, keys, stamps, offsets, modes, self._rejects, side, self.words)

    def _role(self, name: str) -> list[Any]:
        return self._roles.get(name) or [None] * len(self.rows)

    def _times(self, cells: list[Any], sent: Floats) -> Floats:
        stamps = times.seconds(cells, self._settings.day_first, self._settings.time_numbers)
        for row in np.flatnonzero(np.isnan(stamps)).tolist():
            self._rejects.setdefault(row, Reject("bad_time", times.complaint(self._settings, cells[row])))
        self._reject(ahead := stamps > sent + limits.FUTURE_SECONDS, limits.FUTURE)
        return np.where(ahead, np.nan, stamps)

    def _bounded(self, column: Names, reject: Reject) -> Names:
        """The column without its overlong names, whose rows are rejected."""
        if max(map(len, column.names), default=0) <= limits.NAME_LENGTH:
            return column
        long = np.array([len(name) > limits.NAME_LENGTH for name in column.names])
        self._reject(long[column.codes], reject)
        return texts([NO_KEY if long[code] else column.names[code] for code in column.codes])

    def _reject(self, chosen: Flags, reject: Reject) -> None:
        for row in np.flatnonzero(chosen).tolist():
            self._rejects.setdefault(row, reject)


def _matrix(blocks: list[_Block], count: int) -> tuple[tuple[str, ...], Floats]:
    features = tuple(dict.fromkeys(chain.from_iterable(names for names, _, _ in blocks)))
    values = np.full((count, len(features)), np.nan)
    filled = 0
    column_of = dict(zip(features, range(len(features)), strict=True))
    for names, rows, block in blocks:
        if names == features[filled : filled + len(names)]:  # All are new, so the block goes in as it is.
            values[slice(None) if len(rows) == count else rows, filled : filled + len(names)] = block
            filled += len(names)
        else:
            columns = [column_of[name] for name in names]
            values[rows[:, None], columns] = np.fmax(values[rows[:, None], columns], block)
            filled = max(filled, max(columns) + 1)
    return features, values
