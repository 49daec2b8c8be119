"""The records from which the baseline for keys yet to come is learned."""

import numpy as np
import polars as pl

from mahalo.model.result import REJECTED
from mahalo.pipeline import Outcome
from mahalo.records.batch import NO_KEY, Batch, Names

_POOLED_RECORDS = 20_000  # Enough to warm up a model of hundreds of features.
_FEATURE_PREFIX = "="  # Keeps a feature named "time" apart from the pool's own columns.


class Pool:
    """A uniform sample of all keys' quiet records. In random order, no key looks like an outage after another.

    Each record gets a random priority, and those with the lowest stay (bottom-k sampling).
    """

    def __init__(self) -> None:
        self._random = np.random.default_rng(0)
        self._cutoff = 1.0
        self._tables: list[pl.DataFrame] = []

    def add(self, outcome: Outcome, rates: bool) -> None:
        """With `rates`, the values are taken as the model saw them, with rates in place of counters."""
        batch = outcome.batch
        result = outcome.result
        if rates:
            usable = result.explained
            values = result.evidence.observed
        else:
            usable = result.status_code != REJECTED
            values = batch.values
        priorities = self._random.random(len(batch))
        rows = np.flatnonzero(usable & ~result.alarm & (priorities < self._cutoff))
        modes = [batch.modes.at(row) if batch.modes else None for row in rows.tolist()]
        table = pl.DataFrame(values[rows], [_FEATURE_PREFIX + name for name in batch.features], orient="row")
        self._tables.append(
            table.with_columns(
                priority=priorities[rows], time=batch.times[rows], mode=pl.Series(modes, dtype=pl.String)
            )
        )
        if sum(map(len, self._tables)) > 2 * _POOLED_RECORDS:
            self._tables = [self._lowest()]
            self._cutoff = self._tables[0]["priority"][-1]

    def shuffled(self) -> Batch:
        table = self._lowest()
        values = table.drop("priority", "time", "mode")
        modes = None
        if table["mode"].null_count() < len(table):
            modes = Names.of(table["mode"].fill_null("").to_list())
        return Batch(
            features=tuple(name.removeprefix(_FEATURE_PREFIX) for name in values.columns),
            values=values.to_numpy(order="c", writable=True),
            keys=Names.same(NO_KEY, len(table)),
            times=table["time"].to_numpy(writable=True),
            offsets=np.arange(len(table)),
            modes=modes,
        )

    def _lowest(self) -> pl.DataFrame:
        return pl.concat(self._tables, how="diagonal").sort("priority").head(_POOLED_RECORDS)
