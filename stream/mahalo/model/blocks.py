"""Allocating a model's block of memory, resizing it, and turning it into stored fields and back."""

import math
from collections.abc import Mapping
from functools import lru_cache
from typing import Any, NamedTuple, Self

import msgspec
import numpy as np

from mahalo.arrays import Floats
from mahalo.model import state
from mahalo.model.features import identify, matching
from mahalo.model.fields import Layout, Selection
from mahalo.model.rules import Rules
from mahalo.model.state import COUNT_TIME, ID, IS_COUNTER, LAST_SEEN, NOBODY, Model

Shapes = dict[str, tuple[int, ...]]
_STORED_FLOAT = np.dtype("<f8")
_DTYPES = {name: array.dtype for name, array in state.TABLE.items()}


class ModelState(msgspec.Struct, frozen=True):
    """A model as named fields: all that is needed to carry on exactly where it left off."""

    features: tuple[str, ...]
    """In the order that they have along each axis of features."""
    shapes: Shapes
    values: bytes
    """The numbers of each field in `shapes` in turn, as little-endian doubles in row-major order."""

    @classmethod
    def of(cls, features: tuple[str, ...], fields: Mapping[str, Floats]) -> Self:
        values = b"".join(np.asarray(field, _STORED_FLOAT).tobytes() for field in fields.values())
        return cls(features, {name: np.shape(field) for name, field in fields.items()}, values)

    def fields(self) -> dict[str, Floats]:
        """Raises `ValueError` unless the values fill the shapes."""
        values, fields = np.frombuffer(self.values, _STORED_FLOAT), {}
        for name, shape in self.shapes.items():
            fields[name] = values[: math.prod(shape)].reshape(shape)
            values = values[math.prod(shape) :]
        if len(values):
            raise ValueError("it has values that belong to no field")
        return fields


class Block(NamedTuple):
    names: tuple[str, ...]
    """The features, in the order of their ids."""
    layout: Layout
    memory: Floats

    @property
    def model(self) -> Model:
        return Model._make(map(self._view, Model._fields))

    @property
    def head(self) -> np.void:
        head: np.void = self._view("head")
        return head

    @property
    def features(self) -> Floats:
        return self.layout.array(self.memory, "features")

    def mark_counters(self, patterns: tuple[str, ...]) -> None:
        """Say which features are counters. Their next values will be their first."""
        self.features[IS_COUNTER], self.features[COUNT_TIME] = matching(self.names, patterns), np.nan
        self.head["counters"] = self.features[IS_COUNTER].any()

    def forget_recent(self) -> None:
        """Drop what only made sense for the records just before, so that another stream can start from this model."""
        head = self.head
        head["broken"] = 1
        head["time"] = np.nan
        for name in ("pressure", "alarms", "provisional", "progress", "accepting", "adopted", "settling", "rare_fault"):
            head[name] = 0
        self._view("owners")[:] = NOBODY

    def _view(self, name: str) -> Any:
        array = self.layout.array(self.memory, name)
        return array.view(_DTYPES[name])[..., 0][()] if _DTYPES[name].names else array


class _Plan:
    """What all blocks of a layout share, so that making, storing or loading one takes no step for each field."""

    def __init__(self, layout: Layout) -> None:
        stored = {name: place for name, place in layout.places.items() if place.field.stored}
        self.shapes = {name: tuple(map(layout.size, place.axes)) for name, place in stored.items()}
        self.stored = Selection(list(stored.values()))

        nonzero = [place for place in layout.places.values() if place.field.initial != 0]
        self.nonzero = Selection(nonzero)
        self.initial = self.nonzero.repeat([place.field.initial for place in nonzero])

        limited = [place for place in layout.places.values() if place.field.most is not None]
        self.limited = Selection(limited)
        self.limits = self.limited.repeat([layout.size(place.field.most or 0) for place in limited])


_plan = lru_cache(maxsize=1024)(_Plan)


def blank(rules: Rules, names: tuple[str, ...], modes: int = 1, counters: tuple[str, ...] = ()) -> Block:
    features, layout = identify(names), state.layout(rules, len(names), modes)
    block, plan = Block(features.names, layout, np.zeros(layout.length)), _plan(layout)
    block.memory[plan.nonzero.cells()] = plan.initial
    block.features[ID] = features.ids
    if counters:
        block.mark_counters(counters)
    return block


def carry_over(old: Block, new: Block) -> None:
    """Copy what a model knows into a blank block with other features, or with room for more modes."""
    new.features[LAST_SEEN] = old.head["records"]
    has_counters = new.head["counters"]
    _fill(new, old.names, old.layout.fields(old.memory))
    new.head["counters"] = has_counters


def export(block: Block) -> ModelState:
    plan = _plan(block.layout)
    values = block.memory.take(plan.stored.cells())
    return ModelState(block.names, plan.shapes, np.asarray(values, _STORED_FLOAT).tobytes())


def restore(rules: Rules, stored: ModelState) -> Block:
    """Compiled code trusts shapes and indices, so this raises `ValueError` for any that is wrong."""
    if not stored.features or len(set(stored.features)) < len(stored.features):
        raise ValueError("its features are missing or repeated")
    block = blank(rules, stored.features, _room_for_modes(stored.shapes))
    plan = _plan(block.layout)
    if stored.features == block.names and list(stored.shapes.items()) == list(plan.shapes.items()):
        cells = plan.stored.cells()
        block.memory[cells] = np.frombuffer(stored.values, _STORED_FLOAT).reshape(cells.shape)
    elif unfit := [name for name, shape in stored.shapes.items() if shape != plan.shapes.get(name)]:
        raise ValueError(f"its field {unfit[0]!r} is unknown or has the wrong shape")
    else:
        _fill(block, stored.features, stored.fields())
    counts = block.memory[plan.limited.cells()]
    if not np.all((counts >= 0) & (counts <= plan.limits) & (counts == np.floor(counts))):
        raise ValueError("its counters are out of range")
    return block


def _room_for_modes(shapes: Shapes) -> int:
    for name, shape in shapes.items():
        array = state.TABLE.get(name.partition(".")[0])
        if shape and array and array.outer[:1] == ("modes",):
            if not 1 <= shape[0] <= state.MAX_MODES:
                raise ValueError(f"it has {shape[0]} modes")
            return shape[0]
    return 1


def _fill(block: Block, names: tuple[str, ...], fields: Mapping[str, Floats]) -> None:
    """Copy in the fields of a model with the features `names`, and with no more modes than the block has room for."""
    column_of = {name: column for column, name in enumerate(block.names)}
    sources = np.array([column for column, name in enumerate(names) if name in column_of], np.int64)
    targets = np.array([column_of[name] for name in names if name in column_of], np.int64)
    own = block.layout.fields(block.memory)
    for name, values in fields.items():
        field, axes = block.layout.places[name].field, block.layout.places[name].axes
        view = own[name][: len(values)] if axes[:1] == ("modes",) else own[name]
        if field.added is not None:
            view[...] = field.added
        if axes[-2:] == ("features", "features"):
            view[..., targets[:, None], targets] = values[..., sources[:, None], sources]
        elif axes[-1:] == ("features",):
            view[..., targets] = values[..., sources]
        else:
            view[...] = values
