"""Nested records in, one batch out. Every format ends here, so that the same data means the same in each.

The work goes field by field, not record by record: a field's cells are nearly always of one type, and then one call
converts them all.
"""

import math
from collections import deque
from collections.abc import Iterable, Set
from itertools import chain, compress, repeat
from operator import is_
from types import NoneType
from typing import Any, NamedTuple

import numpy as np
from msgspec import Struct
from msgspec.structs import astuple

from mahalo.arrays import Flags, Floats, Ints
from mahalo.config.input import InputSettings, listed
from mahalo.records import limits, roles, times
from mahalo.records.batch import NO_KEY, Batch, Names, Reject, SeriesColumn
from mahalo.records.cells import NO_VALUE, numbers, packed, text, texts
from mahalo.records.fields import FieldPlan, FieldSelection, InputField, plan

NESTED = (Struct, dict, list, np.ndarray)
_PLAIN = {float, int, bool, NoneType}


class _Block(NamedTuple):
    features: tuple[str, ...]
    rows: Ints
    values: Floats
    """(rows, features)."""


class Builder:
    """Gathers the fields of `count` records. Raises `Exceeded` before records times fields would pass `max_cells`."""

    def __init__(
        self, settings: InputSettings, count: int, label: str | None = None, max_cells: float = math.inf
    ) -> None:
        self.rows: Ints = np.arange(count)
        self.words: dict[str, str] = {}
        self._settings = settings
        self._label = label
        self._states = {word.lower(): value for word, value in settings.states.items()}
        self._max_cells = max_cells
        self._selection = FieldSelection.of(settings, label)
        self._names: set[str] = set()
        self._blocks: list[_Block] = []
        self._roles: dict[str, list[Any]] = {}
        self._rejects: dict[int, Reject] = {}

    def plan(self, names: tuple[object, ...] | range, prefix: str = "") -> FieldPlan:
        planned = plan(self._selection, prefix, names)
        self._names |= planned.names
        if len(self._names) > limits.FIELDS:
            raise limits.Exceeded(limits.TOO_MANY_FIELDS)
        if len(self._names) * len(self.rows) > self._max_cells:
            raise limits.Exceeded(limits.TOO_MANY_CELLS)
        return planned

    def add_records(self, records: list[Any]) -> None:
        """One object or array for each row; anything else leaves its row empty."""
        self._add_nested("", self.rows, records, set(map(type, records)), 1)

    def add_matrix(self, planned: FieldPlan, rows: Ints, matrix: Floats) -> None:
        """Fields that are numbers already."""
        for column in planned.roles:
            self._add_role(planned.fields[column].name, rows, matrix[:, column].tolist())
        self._add_block(planned, rows, matrix)

    def add_numbers(self, feature: str, rows: Ints, values: Floats) -> None:
        self._blocks.append(_Block((feature,), rows, values[:, None]))

    def is_whole_time(self, field: InputField) -> bool:
        """Whether a date in the field can be given as Unix time. With a clock beside it, it must be text."""
        parts = listed(self._settings.time)
        return len(parts) == 1 or field.name not in parts

    def add_texts(self, name: str, cells: list[Any]) -> None:
        """A field with a role, for every row."""
        self._roles[name] = cells

    def add_cells(self, field: InputField, rows: Ints, cells: list[Any], depth: int = 1) -> None:
        """One field of these rows, whatever it holds."""
        values = packed(cells)
        if values is None:
            kinds = set(map(type, cells))
            if self._add_nested(f"{field.name}.", rows, cells, kinds, depth + 1):
                if len(kinds) == 1:
                    return
                cells = [None if isinstance(cell, NESTED) else cell for cell in cells]
            if field.feature and kinds != {NoneType}:
                values = numbers(cells, self._states)
                if str in kinds:
                    self._note_words(field.feature, cells, values)
        if field.has_role:
            self._add_role(field.name, rows, cells)
        elif field.feature and values is not None:
            self.add_numbers(field.feature, rows, values)

    def _add_nested(self, prefix: str, rows: Ints, cells: list[Any], kinds: set[type], depth: int) -> bool:
        """Add the fields of the cells that are objects or arrays. Returns whether there were any."""
        nested = [kind for kind in kinds if issubclass(kind, NESTED)]
        if nested and depth > limits.DEPTH:
            deep = compress(rows.tolist(), (type(cell) in nested for cell in cells))
            self._rejects |= dict.fromkeys(deep, limits.TOO_DEEP)
            return True
        for kind in nested:
            if len(kinds) == 1:
                self._add_fields(prefix, rows, cells, depth)
            else:
                chosen = bytes(map(is_, map(type, cells), repeat(kind)))
                self._add_fields(prefix, rows[np.frombuffer(chosen, bool)], list(compress(cells, chosen)), depth)
        return bool(nested)

    def _add_fields(self, prefix: str, rows: Ints, items: list[Any], depth: int) -> None:
        """Add the fields of objects or arrays of one type."""
        planned, cells = self._flatten(prefix, items)
        width = len(planned.fields)
        separate = set(planned.roles)
        values = None if separate else packed(cells)
        if values is None:
            # The first record shows which fields hold something else than numbers. The others stay one block.
            separate |= {column for column, cell in enumerate(cells[:width]) if type(cell) not in _PLAIN}
            self._add_columns(planned, separate, rows, cells, depth)
            values = packed(cells, nulls=True)
        if values is None:
            self._add_columns(planned, set(range(width)) - separate, rows, cells, depth)
        else:
            self._add_block(planned, rows, values.reshape(len(rows), width), separate)

    def _flatten(self, prefix: str, items: list[Any]) -> tuple[FieldPlan, list[Any]]:
        """The items' fields, and their cells in row-major order. NaN stands in for a field that an item lacks."""
        parts: Iterable[Iterable[Any]] = items
        if isinstance(items[0], Struct):
            planned = self.plan(items[0].__struct_encode_fields__, prefix)
            parts = map(astuple, items)
        elif isinstance(items[0], dict):
            shapes = dict.fromkeys(map(tuple, items))
            blank = dict.fromkeys(chain.from_iterable(shapes), math.nan)
            planned = self.plan(tuple(blank), prefix)
            filled = items if len(shapes) == 1 else map(blank.__or__, items)
            parts = map(dict.values, filled)
        else:
            lengths = set(map(len, items))
            planned = self.plan(range(max(lengths)), prefix)
            if len(lengths) > 1:
                filler = [math.nan] * max(lengths)
                parts = ([*item, *filler[len(item) :]] for item in items)
        cells: list[Any] = []
        deque(map(cells.extend, parts), maxlen=0)  # Twice as fast as chaining them.
        return planned, cells

    def _add_columns(self, planned: FieldPlan, columns: set[int], rows: Ints, cells: list[Any], depth: int) -> None:
        """Take these columns out of row-major cells."""
        width = len(planned.fields)
        blanks = [math.nan] * len(rows)
        for column in sorted(columns):
            if planned.fields[column].needed:
                self.add_cells(planned.fields[column], rows, cells[column::width], depth)
            cells[column::width] = blanks

    def _add_block(self, planned: FieldPlan, rows: Ints, matrix: Floats, separate: Set[int] = frozenset()) -> None:
        features = planned.features
        if separate or len(features) < len(planned.fields):
            kept = [column not in separate for column in planned.columns]
            features = tuple(compress(features, kept))
            columns = list(compress(planned.columns, kept))
            matrix = matrix.take(columns, axis=1)
        self._blocks.append(_Block(features, rows, matrix))

    def _add_role(self, name: str, rows: Ints, cells: list[Any]) -> None:
        if name not in self._roles and len(rows) == len(self.rows):
            self._roles[name] = cells
            return
        kept = self._roles.setdefault(name, [None] * len(self.rows))
        places = rows.tolist()
        if list(map(kept.__getitem__, places)).count(None) == len(places):
            deque(map(kept.__setitem__, places, cells), maxlen=0)
            return
        for row, cell in zip(places, cells, strict=True):
            # A record may spell one name twice, as "a.b" and nested. Which one wins must not depend on the batch.
            kept[row] = cell if kept[row] is None else max(kept[row], cell, key=text)

    def _note_words(self, feature: str, cells: list[Any], values: Floats) -> None:
        for cell in compress(cells, np.isnan(values).tobytes()):
            if isinstance(cell, str) and cell.strip().lower() not in NO_VALUE:
                self.words[feature] = cell[: limits.QUOTED_LENGTH]
                return

    def finish(
        self,
        offsets: Ints,
        keys: Names | None = None,
        timestamps: Floats | None = None,
        series: SeriesColumn | None = None,
    ) -> Batch:
        """The batch. `keys`, `timestamps` and `series` stand in where the settings name no field for them."""
        settings = self._settings
        count = len(self.rows)
        if settings.key:
            keys = self._keys(listed(settings.key))
        keys = self._bounded(keys or Names.same(NO_KEY, count), limits.LONG_KEY)
        modes = None
        if settings.mode:
            modes = self._bounded(texts(self._role(settings.mode)), limits.LONG_MODE)
        labels = None
        if self._label:
            labels = texts(self._role(self._label))
        if timestamps is None:
            timestamps = np.full(count, np.nan)
        if settings.time:
            timestamps = self._times(roles.time_cells(list(map(self._role, listed(settings.time)))), timestamps)
        alert_labels = None
        if settings.labels:
            alert_labels = roles.alert_labels(settings, [texts(self._role(name)) for name in settings.labels])
        if settings.interval and series is None:
            series = roles.series(settings, self._roles, count)
        features, values = self._values()
        return Batch(
            features=features,
            values=values,
            keys=keys,
            times=timestamps,
            offsets=offsets,
            modes=modes,
            rejects=self._rejects,
            labels=labels,
            words=self.words,
            alert_labels=alert_labels,
            series=series,
        )

    def _keys(self, fields: list[str]) -> Names:
        parts = [texts(self._role(name)) for name in fields]
        for name, part in zip(fields, parts, strict=True):
            if NO_KEY in part.names:
                self._reject(part.codes == part.names.index(NO_KEY), Reject("bad_key", f"the record has no {name}"))
        return roles.keys(parts)

    def _values(self) -> tuple[tuple[str, ...], Floats]:
        """The features that some usable record has, and their matrix. Call it once all other rejects are known."""
        features, values = _matrix(self._blocks, len(self.rows))
        if self._settings.missing:
            values[np.isin(values, self._settings.missing)] = np.nan
        if len(features) > limits.FEATURES:
            present = (~np.isnan(values)).sum(axis=1)
            self._reject(present > limits.FEATURES, limits.TOO_MANY_FEATURES)
        values[list(self._rejects)] = np.nan
        used = ~np.isnan(values).all(axis=0)
        if used.all():
            return features, values
        return tuple(compress(features, used.tobytes())), values.compress(used, axis=1)

    def _role(self, name: str) -> list[Any]:
        return self._roles.get(name) or [None] * len(self.rows)

    def _times(self, cells: list[Any], sent: Floats) -> Floats:
        timestamps = times.seconds(cells, self._settings.day_first, self._settings.time_numbers)
        for row in np.flatnonzero(np.isnan(timestamps)).tolist():
            self._rejects.setdefault(row, Reject("bad_time", times.why_unreadable(self._settings, cells[row])))
        return self.not_ahead(timestamps, sent)

    def not_ahead(self, timestamps: Floats, sent: Floats) -> Floats:
        """The times without those that are far ahead of their messages', whose rows are rejected."""
        ahead = timestamps > sent + limits.FUTURE_SECONDS
        self._reject(ahead, limits.FUTURE)
        return np.where(ahead, np.nan, timestamps)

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
    features = tuple(dict.fromkeys(chain.from_iterable(block.features for block in blocks)))
    values = np.full((count, len(features)), np.nan)
    filled = 0
    column_of = dict(zip(features, range(len(features)), strict=True))
    for names, rows, block in blocks:
        new_columns = slice(filled, filled + len(names))
        if names == features[new_columns]:  # All are new, so the block goes in as it is.
            target = slice(None) if len(rows) == count else rows  # A slice is faster.
            values[target, new_columns] = block
            filled += len(names)
        else:
            columns = [column_of[name] for name in names]
            values[rows[:, None], columns] = np.fmax(values[rows[:, None], columns], block)
            filled = max(filled, max(columns) + 1)
    return features, values
