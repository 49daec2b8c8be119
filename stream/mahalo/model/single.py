"""One keyless record at a time, through the same kernel, with the arrays of a batch made once and used again."""

from typing import Any

import numpy as np

from mahalo.arrays import Floats
from mahalo.model import intake, kernel
from mahalo.model.features import identify
from mahalo.model.fleet import Fleet
from mahalo.model.intake import Input, Output
from mahalo.model.jit import direct
from mahalo.records.batch import NO_KEY


class Single:
    """For records that have these `features`, while the fleet's keyless model keeps its block of memory."""

    _kernel: Any = None

    def __init__(self, fleet: Fleet, features: tuple[str, ...]) -> None:
        place = fleet.unnamed[NO_KEY]
        block, given = fleet.blocks[place], identify(features)
        known = list(map(set(block.names).__contains__, given.names))
        self.row: Floats = np.zeros(len(features))
        """To be filled before each call."""
        self.fits = all(known)
        self._recent = block.layout.span(
            block.memory, "head", "features", "filters"
        )  # All that scoring alone can change.
        self._marks, self._out = np.zeros(1, np.uint8), Output.blank(1, len(features))
        values, time = self.row[None], np.full(1, np.nan)
        values.flags.writeable = False
        ids, columns = given.ids[known], given.columns[known]
        batch = Input(values, ids, columns, time, time, self._marks, np.array([np.inf]))
        self._verdict, code, order, span = *np.zeros((3, 1), np.int64), np.zeros((1, 3), np.int64)
        self._group = values, code, self._verdict, span, order
        self._advance = fleet.locations, np.array([place]), span, order, fleet.rules, batch, self._out, fleet.scratch

    def __reduce__(self) -> tuple[type[None], tuple[()]]:
        """A copy is None, since its addresses would point into the original's fleet."""
        return type(None), ()

    def _run(self, learn: bool) -> bool:
        self._marks[0], self._verdict[0] = intake.LEARN if learn else 0, intake.USABLE
        kernel.group(*self._group)
        Single._kernel = Single._kernel or direct(kernel.advance, *self._advance, learn)
        return not Single._kernel(*self._advance, learn)

    def peek(self) -> tuple[float, float]:
        """The score and distance of `row` over the features that the model knows, or zeros. Changes nothing."""
        out, recent = self._out, self._recent.copy()
        out.score[0] = out.distance[0] = 0.0
        self._run(False)
        self._recent[:] = recent
        return out.score.item(), out.distance.item()

    def learn(self) -> bool:
        """Learn `row`. Returns False, having done nothing, if the model needs another block of memory first."""
        return self.fits and self._run(True)
