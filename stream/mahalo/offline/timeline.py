"""Counts and scores over all of history, in a bounded number of equal steps."""

import numpy as np
import polars as pl

from mahalo.model.result import OK, WARMING
from mahalo.offline.replay import Chunk, bounds
from mahalo.pipeline import Outcome

_MAX_STEPS = 1500
_COUNTS = ("records", "scored", "warming", "alarms", "labelled", "total")


class Timeline:
    """Only steps that hold records exist, so a stray timestamp does not squeeze the rest into one."""

    def __init__(self) -> None:
        self.width = 2.0**-10
        self._steps: list[pl.DataFrame] = []

    def add(self, chunk: Chunk, outcome: Outcome) -> None:
        result = outcome.result
        scored = result.status_code == OK
        score = np.where(scored, result.score, 0)
        labels = np.zeros(len(result), bool) if chunk.labels is None else chunk.labels
        counts = np.ones(len(result), bool), scored, result.status_code == WARMING, result.alarm, labels, score
        table = pl.DataFrame({"when": chunk.when, "peak": score, **dict(zip(_COUNTS, counts, strict=True))})
        table = table.filter(pl.col("when").is_finite()).with_columns(pl.col(_COUNTS).cast(pl.Float64))
        self._steps.append(self._merged(table))
        if len(self._steps) > 64:
            self._steps = [self.steps()]

    def steps(self) -> pl.DataFrame:
        """For each step: `when` it has its first record, the `peak` and `total` of its scores, and its counts."""
        return self._merged(pl.concat(self._steps)).sort("when")

    def bounds(self) -> tuple[float, float]:
        """Where history begins and ends, stray timestamps aside."""
        steps = self.steps()
        weights = (steps["records"] * 10_000 / steps["records"].sum()).ceil().cast(pl.Int64)
        return bounds(np.repeat(steps["when"].to_numpy(), weights.to_numpy()))

    def _merged(self, table: pl.DataFrame) -> pl.DataFrame:
        while (steps := (table["when"] / self.width).floor().n_unique()) > _MAX_STEPS:
            self.width *= 2 ** max(1, int(np.log2(steps / _MAX_STEPS)))
        grouped = table.group_by(step=(pl.col("when") / self.width).floor())
        return grouped.agg(pl.min("when"), pl.max("peak"), pl.sum(*_COUNTS)).drop("step")
