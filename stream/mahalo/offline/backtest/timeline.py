"""Counts and scores over all of history, in a bounded number of equal steps."""

import numpy as np
import polars as pl

from mahalo.model.result import OK, WARMING
from mahalo.offline.replay import Chunk, bounds
from mahalo.pipeline import Outcome

_MAX_STEPS = 1500  # About one for each pixel of the chart.
_FIRST_WIDTH = 2.0**-10  # About a millisecond. Widths are powers of two, so that doubling merges whole steps.
_MERGE_AT_ROWS = 5 * _MAX_STEPS
_TABLE_OVERHEAD_ROWS = 50  # Roughly what an empty table takes in memory.
_QUANTILE_POINTS = 10_000  # Steps stand for their records in the bounds, by this many points in all.


class Timeline:
    """Only steps that hold records exist, so a stray timestamp does not squeeze the rest into one."""

    def __init__(self) -> None:
        self._width = _FIRST_WIDTH
        self._unmerged = 0
        self._steps: list[pl.DataFrame] = []

    def add(self, chunk: Chunk, outcome: Outcome) -> None:
        result = outcome.result
        scored = result.status_code == OK
        score = np.where(scored, result.score, 0)
        labels = np.zeros(len(result), bool) if chunk.labels is None else chunk.labels
        counts = {
            "records": np.ones(len(result), bool),
            "scored": scored,
            "warming": result.status_code == WARMING,
            "alarms": result.alarm,
            "labelled": labels,
            "total": score,
        }
        when = chunk.when
        runs = np.flatnonzero(np.diff(np.floor(when / self._width), prepend=np.nan))
        sums = {name: np.add.reduceat(count, runs, dtype=float) for name, count in counts.items()}
        table = pl.DataFrame({"when": when[runs], "peak": np.maximum.reduceat(score, runs), **sums})
        self._steps.append(table.filter(np.isfinite(when[runs])))
        self._unmerged += len(runs) + _TABLE_OVERHEAD_ROWS
        if self._unmerged > _MERGE_AT_ROWS:
            self.steps()

    def steps(self) -> pl.DataFrame:
        """For each step: `when` it has its first record, the `peak` and `total` of its scores, and its counts."""
        table = pl.concat(self._steps)
        while (steps := (table["when"] / self._width).floor().n_unique()) > _MAX_STEPS:
            self._width *= 2 ** max(1, int(np.log2(steps / _MAX_STEPS)))
        grouped = table.group_by(step=(pl.col("when") / self._width).floor())
        table = grouped.agg(pl.min("when"), pl.max("peak"), pl.exclude("when", "peak").sum()).drop("step").sort("when")
        self._steps = [table]
        self._unmerged = 0
        return table

    def bounds(self) -> tuple[float, float]:
        """Where history begins and ends, stray timestamps aside."""
        steps = self.steps()
        weights = (steps["records"] * _QUANTILE_POINTS / steps["records"].sum()).ceil().cast(pl.Int64)
        return bounds(np.repeat(steps["when"].to_numpy(), weights.to_numpy()))
