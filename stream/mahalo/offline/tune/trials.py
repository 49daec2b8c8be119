"""Runs one config after another over the same history, with separate accounts for its earlier and later parts."""

import pickle
from collections.abc import Iterable, Iterator
from math import nan
from typing import IO, NamedTuple

import numpy as np

from mahalo.config import Config
from mahalo.errors import UserError
from mahalo.model.result import OK
from mahalo.offline.replay import Chunk, Replay, bounds
from mahalo.offline.sample import SampledRecords, Sampler
from mahalo.offline.truth import Scorecard, Truth

EARLIER_SHARE = 2 / 3
_MAX_TIMES = 100_000  # A thinned list of times is enough to find where the later part begins.


class Part(NamedTuple):
    scored: int
    incidents: int
    """Warnings and criticals."""
    card: Scorecard
    losses: dict[str, float]
    """For each feature, the mean negative log likelihood of its values given the rest of their records."""

    def error(self, base: "Part") -> float:
        """The typical feature's prediction error, relative to another trial's."""
        changes = [loss - base.losses[name] for name, loss in self.losses.items() if name in base.losses]
        return float(np.exp(np.median(changes))) if changes else nan


class Trial(NamedTuple):
    config: Config
    earlier: Part
    later: Part
    keys: int


class Trials:
    """History is read once into `spool`, a private temporary file, since a topic moves on and a pipe runs dry."""

    def __init__(self, history: Iterable[Chunk], spool: IO[bytes]) -> None:
        self._spool = spool
        self._chunks = 0
        self.records = 0
        self._done: dict[str, Trial] = {}
        times = np.empty(0)
        stride = 1
        for chunk in history:
            pickle.dump(chunk, spool, pickle.HIGHEST_PROTOCOL)
            times = np.append(times, chunk.when[-self.records % stride :: stride])
            while len(times) > _MAX_TIMES:
                times = times[::2]
                stride *= 2
            self._chunks += 1
            self.records += len(chunk.batch)
            self.timed = chunk.timed
            self.labelled = chunk.labels is not None
        if not np.isfinite(times).any():
            raise UserError("there are no usable records to tune on")
        first, last = bounds(times)
        self.length = last - first
        self.cut = float(np.nanquantile(times, EARLIER_SHARE))

    def run(self, config: Config) -> Trial:
        # Even the threshold needs a run of its own, because alarms decide what is learned.
        if (name := config.model_dump_json(include={"model", "alarm", "incident"})) not in self._done:
            self._done[name] = self._run(config)
        return self._done[name]

    def _run(self, config: Config) -> Trial:
        replay = Replay(config)
        sampler = Sampler()
        truth = Truth(self.cut)
        scored = np.zeros(2, np.int64)  # In the earlier and the later part.
        for chunk in self._history():
            outcome, sent = replay.process(chunk, sampler.choose(chunk))
            sampler.add(chunk, outcome)
            truth.add(chunk, outcome, sent)
            scored += np.bincount(chunk.when[outcome.result.status_code == OK] >= self.cut, minlength=2)
        incidents = np.bincount(np.array(replay.calls) >= self.cut, minlength=2)
        sample = sampler.sample()
        earlier, later = (
            Part(int(scored[part]), int(incidents[part]), truth.scorecard(bool(part)), self._losses(sample, bool(part)))
            for part in (0, 1)
        )
        return Trial(config, earlier, later, sum(len(pipeline.models) for pipeline in replay.pipelines.values()))

    def _history(self) -> Iterator[Chunk]:
        self._spool.seek(0)
        return (pickle.load(self._spool) for _ in range(self._chunks))

    def _losses(self, sample: SampledRecords | None, later: bool) -> dict[str, float]:
        if sample is None:
            return {}
        rows = (sample.records["when"].to_numpy() >= self.cut) == later
        observed, _, _, implied, spread = (part[rows] for part in sample.evidence[:5])
        with np.errstate(all="ignore"):
            # Student's t with 4 degrees of freedom, so that faults in the history count for little.
            losses = np.log(spread) + 2.5 * np.log1p(((observed - implied) / spread) ** 2 / 4)
        known = (column[np.isfinite(column)] for column in losses.T)
        return {name: float(column.mean()) for name, column in zip(sample.features, known, strict=True) if len(column)}
