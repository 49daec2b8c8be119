"""Reference baselines from clean history: one for each key, and one of all keys together for those yet to come."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import polars as pl

from mahalo.config import Config
from mahalo.errors import UserError
from mahalo.model.baseline import KeyState
from mahalo.model.fleet import Fleet
from mahalo.model.result import REJECTED
from mahalo.offline.replay import Chunk, Replay
from mahalo.offline.settings import varied
from mahalo.pipeline import Outcome
from mahalo.records.batch import NO_KEY, Batch, Names

_POOLED_RECORDS = 20_000


class Fitted(NamedTuple):
    states: dict[str, KeyState]
    """The one under `NO_KEY` serves every key that has none of its own."""
    records: int
    incidents: int


def fit_reference(config: Config, history: Iterable[Chunk]) -> Fitted:
    config = varied(config, "model", reference=None, frozen=False)  # It may name the very file being made.
    replay, pool, records, incidents = Replay(config), _Pool(), 0, 0
    for chunk in history:
        outcome, sent = replay.process(chunk, "all" if config.input.counters else "alarms")
        pool.add(outcome, rates=bool(config.input.counters))
        records += len(outcome.result) - len(outcome.result.rejects)
        incidents += len(sent)
    if not records:
        raise UserError("there are no usable records to fit on")
    troubled = {page.stream for page in replay.open()}
    for source, pipeline in replay.pipelines.items():
        for key in pipeline.models:
            if (source, key) not in troubled:
                pipeline.apply("accept", key)  # The modes of clean history are normal for good.
    streams = [(pipeline.models, key) for pipeline in replay.pipelines.values() for key in pipeline.models]
    if len(streams) > 1 and len(batch := pool.shuffled()):
        pooled = Fleet(varied(config, "input", counters=[]))
        pooled.process(batch)
        streams = [*((models, key) for models, key in streams if key != NO_KEY), (pooled, NO_KEY)]
    states, shortfall = {}, ""
    for models, key in streams:
        baseline = models.baseline(key)
        if baseline.records >= baseline.warmup:
            states[key if len(streams) > 1 else NO_KEY] = models.export(key)
        shortfall = f"{len(baseline.features):,} features need {baseline.warmup:,} records, not {baseline.records:,}"
    if not states:
        raise UserError(f"too little history to fit on: {shortfall}")
    return Fitted(states, records, incidents)


class _Pool:
    """A uniform sample of all keys' quiet records. In random order, no key looks like an outage after another."""

    def __init__(self) -> None:
        self._random, self._share = np.random.default_rng(0), 1.0
        self._tables: list[pl.DataFrame] = []

    def add(self, outcome: Outcome, rates: bool) -> None:
        batch, result = outcome.batch, outcome.result
        lots = self._random.random(len(batch))
        usable = result.explained if rates else result.status_code != REJECTED
        rows = np.flatnonzero(usable & ~result.alarm & (lots < self._share))
        values = (result.evidence.observed if rates else batch.values)[rows]
        table = pl.DataFrame(values, [f"={name}" for name in batch.features], orient="row")
        modes = [batch.modes.at(row) if batch.modes else None for row in rows.tolist()]
        self._tables.append(
            table.with_columns(lot=lots[rows], time=batch.times[rows], mode=pl.Series(modes, dtype=pl.String))
        )
        if sum(map(len, self._tables)) > 2 * _POOLED_RECORDS:
            self._tables = [self._lowest()]
            self._share = self._tables[0]["lot"][-1]

    def shuffled(self) -> Batch:
        table = self._lowest()
        values, size = table.drop("lot", "time", "mode"), len(table)
        modes = None if table["mode"].null_count() == size else Names.of(table["mode"].fill_null("").to_list())
        features, times = tuple(name[1:] for name in values.columns), table["time"].to_numpy(writable=True)
        matrix = values.to_numpy(order="c", writable=True)
        return Batch(features, matrix, Names.same(NO_KEY, size), times, np.arange(size), modes)

    def _lowest(self) -> pl.DataFrame:
        return pl.concat(self._tables, how="diagonal").sort("lot").head(_POOLED_RECORDS)
