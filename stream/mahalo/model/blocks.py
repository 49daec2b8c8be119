"""Allocating a model's block of memory, growing it, and rebuilding it from stored arrays."""

from typing import NamedTuple

import numpy as np

from mahalo.arrays import Floats
from mahalo.model import state
from mahalo.model.features import identify, matching
from mahalo.model.rules import Rules
from mahalo.model.state import (
    COUNT_TIME,
    FEATURE_ROWS,
    HEAD,
    ID,
    IS_COUNTER,
    LAST_SEEN,
    NOBODY,
    OWNER,
    Model,
    ModelLayout,
)


class Block(NamedTuple):
    names: tuple[str, ...]
    """The features, in the order of their ids."""
    layout: ModelLayout
    memory: Floats

    @property
    def model(self) -> Model:
        return self.layout.view(self.memory)

    @property
    def head(self) -> np.void:
        head: np.void = self.memory[: self.layout.bounds[1]].view(HEAD)[0]
        return head

    @property
    def features(self) -> Floats:
        return self.memory[self.layout.bounds[1] : self.layout.bounds[2]].reshape(FEATURE_ROWS, -1)

    def mark_counters(self, patterns: tuple[str, ...]) -> None:
        """Say which features are counters. Their next values will be their first."""
        self.features[IS_COUNTER], self.features[COUNT_TIME] = matching(self.names, patterns), np.nan
        self.head["counters"] = self.features[IS_COUNTER].any()

    def forget_recent(self) -> None:
        """Drop what only made sense for the records just before, so that another stream can start from this model."""
        head = self.head
        head["broken"], head["time"] = 1, np.nan
        for name in ("pressure", "calm", "closed", "excursion", "strange", "accepting", "adopted"):
            head[name] = 0
        self.model.tags[OWNER] = NOBODY


def blank(rules: Rules, names: tuple[str, ...], modes: int = 1, counters: tuple[str, ...] = ()) -> Block:
    features, layout = identify(names), state.layout(rules, len(names), modes)
    block = Block(features.names, layout, np.zeros(layout.bounds[-1]))
    block.features[ID] = features.ids
    if counters:
        block.mark_counters(counters)
    return block


def carry_over(old: Block, new: Block) -> None:
    """Copy what a model knows into a blank block with other features, or with room for more modes."""
    _, source, target = np.intersect1d(old.features[ID], new.features[ID], return_indices=True)
    new.features[LAST_SEEN] = old.head["records"]
    has_counters = new.head["counters"]
    for (name, before), after in zip(
        old.layout.arrays(old.memory).items(), new.layout.arrays(new.memory).values(), strict=True
    ):
        after = after[: len(before)]
        if name in ("head", "modes", "tail", "tags", "knots"):
            after[...] = before
        elif name in ("whitening", "moments"):
            top = before.shape[-2] - before.shape[-1]
            after[..., :top, target] = before[..., :top, source]
            after[..., top + target[:, None], target] = before[..., top + source[:, None], source]
        else:
            if name in ("rows", "sample", "season"):
                after[...] = np.nan
            after[..., target] = before[..., source]
    new.head["counters"] = has_counters


def rebuilt(rules: Rules, names: tuple[str, ...], arrays: dict[str, Floats]) -> Block:
    """A block from stored arrays. Compiled code trusts shapes and indices, so they are verified here."""
    k = len(arrays["modes"])
    layout = state.layout(rules, len(names), k)
    if not names or not 1 <= k <= state.MAX_MODES or layout.shapes != {name: a.shape for name, a in arrays.items()}:
        raise ValueError("its arrays have the wrong shapes")
    block = Block(names, layout, np.concatenate([array.ravel() for array in arrays.values()], dtype=np.float64))
    head, modes = block.head, block.model.modes
    counts = np.concatenate([[head["records"], head["sampled"], head["excursion"]], modes["learned"], modes["pending"]])
    if not (
        np.array_equal(block.features[ID], identify(names).ids)
        and np.all((counts >= 0) & (counts < 2**53) & (counts == np.floor(counts)))
        and np.all((modes["watched"] >= 0) & (modes["watched"] <= len(names)))
        and (rules.window or np.all(modes["pending"] <= state.PENDING_ROWS))
        and 0 <= head["mode"] < k
        and 0 <= head["visit_knot"] < max(rules.knots, 1)
    ):
        raise ValueError("its counters are out of range")
    return block
