"""The terms in which `state.TABLE` describes a model, and the block of memory that a table amounts to."""

import math
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from mahalo.arrays import Floats, Ints

Size = int | str
"""A number, or the name of one that differs between models, such as "features"."""
Sizes = Mapping[str, int]


class Field(NamedTuple):
    name: str
    initial: float = 0.0
    """Its value in a new model, and in one whose stored state lacks the field."""
    added: float | None = None
    """Its value for a feature that a model gains later, if not `initial`."""
    stored: bool = True
    """False for a field that `blocks.blank` derives, also on load."""
    most: Size | None = None
    """Compiled code counts or indexes with it unchecked, so a stored value must be a whole number from 0 to this."""
    length: Size | None = None
    """It takes this many slots of its array, not one. An array has at most one such field, which lies last."""


class Array(NamedTuple):
    """Fields that lie together in memory. The array's shape is (*outer, slots, *inner).

    Where a field has them, the axis "modes" is its first, and the axes "features" are its last.
    """

    fields: tuple[Field, ...]
    outer: tuple[str, ...] = ()
    inner: tuple[str, ...] = ()
    records: bool = False
    """The slots are reached by name, as in `head.age`, and not by number."""

    @property
    def slots(self) -> list[Field]:
        return sorted(self.fields, key=lambda field: field.length is not None)

    @property
    def dtype(self) -> np.dtype[np.generic]:
        return np.dtype([(field.name, np.float64) for field in self.slots] if self.records else np.float64)

    @property
    def axes(self) -> list[list[Size]]:
        """For each axis, the sizes that add up to its length."""
        slots: list[Size] = [field.length or 1 for field in self.fields]
        outer: list[list[Size]] = [[size] for size in self.outer]
        inner: list[list[Size]] = [[size] for size in self.inner]
        return [*outer, slots, *inner]

    def slot(self, name: str) -> int:
        return [field.name for field in self.slots].index(name)


Table = Mapping[str, Array]


class Place(NamedTuple):
    """Where a field is in a block: in runs of `run` floats, one from each of `starts`."""

    field: Field
    array: str
    selection: tuple[Any, ...]
    """Picks the field out of the array, as a view."""
    axes: tuple[Size, ...]
    starts: range
    run: int


class Selection:
    """Some fields of a layout, in order. Reading or writing them all takes no step for each."""

    def __init__(self, places: Sequence[Place]) -> None:
        self._places = places
        self._runs = np.array([place.run for place in places for _ in place.starts], np.int64)
        starts = np.array([start for place in places for start in place.starts], np.int64)
        self._shifts = starts - (np.cumsum(self._runs) - self._runs)

    def cells(self) -> Ints:
        """The index in the block of each of their values. It is as large as they are, so it is not kept."""
        cells = np.repeat(self._shifts, self._runs)
        cells += np.arange(len(cells))
        return cells

    def repeat(self, numbers: Sequence[float]) -> Floats:
        """A number for each cell, from one for each field."""
        return np.repeat(np.array(numbers, np.float64), [len(place.starts) * place.run for place in self._places])


class Layout:
    """A table's arrays at given sizes, one after another in a block of floats."""

    def __init__(self, table: Table, sizes: Sizes) -> None:
        self.table = table
        self.sizes = sizes
        self.shapes = {name: tuple(sum(map(self.size, axis)) for axis in array.axes) for name, array in table.items()}
        self.starts: dict[str, int] = {}
        self.length = 0
        for name, shape in self.shapes.items():
            self.starts[name] = self.length
            self.length += math.prod(shape)

    @cached_property
    def places(self) -> dict[str, Place]:
        """By the field's stored name, such as "head.age", in alphabetical order."""
        return dict(sorted(place for name in self.table for place in self._places_in(name)))

    def size(self, size: Size) -> int:
        return self.sizes[size] if isinstance(size, str) else size

    def array(self, block: Floats, name: str) -> Floats:
        start, shape = self.starts[name], self.shapes[name]
        return block[start : start + math.prod(shape)].reshape(shape)

    def span(self, block: Floats, *names: str) -> Floats:
        """The shortest part of the block that holds these arrays."""
        start = min(self.starts[name] for name in names)
        return block[start : max(self.starts[name] + math.prod(self.shapes[name]) for name in names)]

    def fields(self, block: Floats) -> dict[str, Floats]:
        """A view of each field."""
        arrays = {name: self.array(block, name) for name in self.table}
        return {name: arrays[place.array][place.selection] for name, place in self.places.items()}

    def _places_in(self, name: str) -> Iterator[tuple[str, Place]]:
        array, shape = self.table[name], self.shapes[name]
        outer = [slice(None)] * len(array.outer)
        slot_floats = math.prod(shape[len(outer) + 1 :])
        stride = max(math.prod(shape[len(outer) :]), 1)
        end = self.starts[name] + math.prod(shape)
        for slot, field in enumerate(array.slots):
            own = [] if field.length is None else [field.length]
            selection = (*outer, slice(slot, None) if own else slot, ...)
            axes = (*array.outer, *own, *array.inner)
            starts = range(self.starts[name] + slot * slot_floats, end, stride)
            run = self.size(field.length or 1) * slot_floats
            yield f"{name}.{field.name}", Place(field, name, selection, axes, starts, run)
