"""What assembly remembers between batches, as arrays that compiled code can change."""

from collections.abc import Hashable, Iterable
from itertools import compress, count
from typing import Any, NamedTuple, TypeVar

import msgspec
import numpy as np
from numpy.typing import NDArray

from mahalo.arrays import Flags, Ints
from mahalo.assembly.naming import Source

T = TypeVar("T", bound=Hashable)
Table = NDArray[Any]

PARTITION = np.dtype(
    [
        ("started", "?"),
        ("clock", "<f8"),  # How far the keys have come together, in event time.
        ("keys", "<i8"),  # How many are live,
        ("series", "<i8"),  # and how many of these.
    ],
    align=True,
)
KEY = np.dtype(
    [
        ("live", "?"),
        ("series", "<i8"),  # How many of its series are live.
        ("latest", "<f8"),  # Its latest time that is believed.
        ("next", "<i8"),  # The intervals before this one are closed.
        ("last_filled", "<i8"),  # The last closed interval that had a sample.
        ("heard", "<f8"),  # The partition's clock at its last sample.
        ("lead", "<f8"),  # How far its own clock is ahead of the partition's.
        ("leaping", "?"),  # It holds an interval far beyond `latest`,
        ("leap", "<f8"),  # which has this time in it,
        ("doubted", "?"),  # and `latest` has moved on since.
        ("behind", "?"),  # Its last samples were all far too late,
        ("behind_since", "<i8"),  # and the first of them was in this interval.
    ],
    align=True,
)
TEXTS = ("modes", "labels", "alert_labels")
"""The columns of a batch that a vector takes from its samples."""
SLOT = np.dtype(
    [
        ("open", "?"),
        ("interval", "<i8"),
        ("samples", "<i8"),
        ("texts", "<i8", (len(TEXTS),)),
    ],
    align=True,
)
SERIES = np.dtype(
    [
        ("live", "?"),
        ("statistic", "<i1"),
        ("last_seen", "<i8"),  # An interval.
        ("total", "<f8"),  # A counter's last value in a closed interval,
        ("total_time", "<f8"),  # and its time.
    ],
    align=True,
)
CELL = np.dtype([("value", "<f8"), ("samples", "<f8"), ("time", "<f8")])

_SOURCE_BITS = 32
_SOURCE_MASK = (1 << _SOURCE_BITS) - 1
_LEAST_WASTE = 10_000  # Fewer dead entries are not worth a pass over the tables.


class State(NamedTuple):
    """A key has a slot for each open interval, and each of its series a cell for each slot."""

    partition: Table
    keys: Table
    slots: Table
    """(keys, slots)."""
    series: Table
    """In order of key."""
    cells: Table
    """(series, slots)."""
    first_series: Ints
    """For each key, and one beyond the last."""


_STORED = {"partition": PARTITION, "keys": KEY, "slots": SLOT, "series": SERIES, "cells": CELL}


class StoredTables(msgspec.Struct):
    keys: list[str]
    sources: list[Source]
    texts: list[str]
    codes: bytes
    columns: dict[str, bytes]
    """By names such as `keys.latest`, little-endian."""


class Registry(dict[T, int]):
    """Numbers items in the order in which they come."""

    def __init__(self, known: Iterable[T] = ()) -> None:
        self.by_id = list(known)
        super().__init__(zip(self.by_id, count()))

    def __missing__(self, item: T) -> int:
        self[item] = len(self.by_id)
        self.by_id.append(item)
        return self[item]

    def ids(self, items: Iterable[T]) -> Ints:
        return np.fromiter(map(self.__getitem__, items), np.int64)

    def keeping(self, kept: Flags) -> tuple["Registry[T]", Ints]:
        """A registry of these items alone, and each one's new id."""
        return Registry(compress(self.by_id, kept.tolist())), np.cumsum(kept) - 1


class Tables:
    """Gives every key and series of a batch a row. Whether that row comes alive is up to `intervals`."""

    def __init__(self, slots: int) -> None:
        self.keys = Registry[str]()
        self.sources = Registry[Source]()
        self.texts = Registry([""])
        self._codes = np.empty(0, np.int64)
        """Ascending: each series' key in the high bits, and its source in the low ones."""
        self._size_when_compacted = 0
        self.state = State(
            partition=np.zeros(1, PARTITION),
            keys=np.zeros(0, KEY),
            slots=np.zeros((0, slots), SLOT),
            series=np.zeros(0, SERIES),
            cells=np.zeros((0, slots), CELL),
            first_series=np.zeros(1, np.int64),
        )

    def key_ids(self, names: Iterable[str]) -> Ints:
        ids = self.keys.ids(names)
        state = self.state
        if len(self.keys.by_id) > len(state.keys):
            ends = np.full(len(self.keys.by_id) - len(state.keys), len(state.keys))
            self._update(keys=_with_blanks(state.keys, ends), slots=_with_blanks(state.slots, ends))
        return ids

    def series_rows(self, keys: Ints, sources: Ints) -> Ints:
        codes = keys << _SOURCE_BITS | sources
        rows = self._codes.searchsorted(codes)
        known = self._codes.take(rows, mode="clip") == codes if len(self._codes) else np.zeros(len(codes), bool)
        if known.all():
            return rows
        new = np.unique(codes[~known])
        places = self._codes.searchsorted(new)
        self._codes = np.insert(self._codes, places, new)
        series = _with_blanks(self.state.series, places)
        statistics = [self.sources.by_id[source].statistic for source in (new & _SOURCE_MASK).tolist()]
        series["statistic"][places + np.arange(len(new))] = statistics
        self._update(series=series, cells=_with_blanks(self.state.cells, places))
        return self._codes.searchsorted(codes)

    def sources_of(self, series: Ints) -> Ints:
        return self._codes[series] & _SOURCE_MASK

    def forget(self, names: Iterable[str]) -> None:
        state = self.state
        for key in (self.keys[name] for name in names if name in self.keys):
            own = slice(state.first_series[key], state.first_series[key + 1])
            state.partition["keys"] -= state.keys["live"][key]
            state.partition["series"] -= state.keys["series"][key]
            state.keys[key] = np.zeros((), KEY)
            state.slots[key] = np.zeros((), SLOT)
            state.series["live"][own] = False
            state.cells["samples"][own] = 0

    def tidy(self) -> None:
        """Drop what has died or was refused, once that may be half of everything."""
        if self._size > 2 * self._size_when_compacted + _LEAST_WASTE:
            self._compact()

    def export(self) -> StoredTables:
        self._compact()
        columns = {}
        for table, kind in _STORED.items():
            for name in kind.names or ():
                columns[f"{table}.{name}"] = getattr(self.state, table)[name].tobytes()
        names = list(self.keys.by_id), list(self.sources.by_id), list(self.texts.by_id)
        return StoredTables(*names, self._codes.astype("<i8").tobytes(), columns)

    def restore(self, stored: StoredTables) -> None:
        """Raises `ValueError` or `LookupError` on tables that do not fit together."""
        self.keys = Registry(stored.keys)
        self.sources = Registry(stored.sources)
        self.texts = Registry(stored.texts)
        self._codes = np.frombuffer(stored.codes, "<i8").astype(np.int64)
        keys = len(stored.keys)
        series = len(self._codes)
        slots = self.state.slots.shape[1]
        shapes = {"partition": 1, "keys": keys, "slots": (keys, slots), "series": series, "cells": (series, slots)}
        tables = {table: np.zeros(shapes[table], kind) for table, kind in _STORED.items()}
        for column, data in stored.columns.items():
            table, _, name = column.partition(".")
            target = tables[table][name]
            target[...] = np.frombuffer(data, target.dtype).reshape(target.shape)
        self._update(**tables)
        self._compact()  # It looks every id up, so none can be out of range later.

    @property
    def _size(self) -> int:
        return len(self._codes) + len(self.keys.by_id) + len(self.sources.by_id) + len(self.texts.by_id)

    def _compact(self) -> None:
        state = self.state
        live_keys = state.keys["live"]
        live_series = state.series["live"]
        codes = self._codes[live_series]
        slots = state.slots[live_keys]
        self.keys, key_ids = self.keys.keeping(live_keys)
        self.sources, source_ids = self.sources.keeping(_flagged(codes & _SOURCE_MASK, len(self.sources.by_id)))
        self.texts, text_ids = self.texts.keeping(_flagged(np.append(slots["texts"], 0), len(self.texts.by_id)))
        slots["texts"] = text_ids[slots["texts"]]
        self._codes = key_ids[codes >> _SOURCE_BITS] << _SOURCE_BITS | source_ids[codes & _SOURCE_MASK]
        self._update(
            keys=state.keys[live_keys], slots=slots, series=state.series[live_series], cells=state.cells[live_series]
        )
        self._size_when_compacted = self._size

    def _update(self, **tables: Table) -> None:
        first_series = self._codes.searchsorted(np.arange(len(self.keys.by_id) + 1) << _SOURCE_BITS)
        self.state = self.state._replace(first_series=first_series, **tables)


def _with_blanks(table: Table, places: Ints) -> Table:
    """Rows of zeros before these rows. As plain bytes, records are copied many times faster."""
    plain = table.view(f"V{table.itemsize}")
    return np.insert(plain, places, np.zeros((), plain.dtype), axis=0).view(table.dtype)


def _flagged(ids: Ints, size: int) -> Flags:
    flags = np.zeros(size, bool)
    flags[ids] = True
    return flags
