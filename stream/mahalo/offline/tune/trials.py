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
from mahalo.offline.sample import Drawn, Sample
from mahalo.offline.truth import Scorecard, Truth

EARLIER_SHARE = 2 / 3
_MAX_MOMENTS = 100_000


class Part(NamedTuple):
    scored: int
    incidents: int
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
        self._spool, self._chunks, self.records = spool, 0, 0
        self._done: dict[str, Trial] = {}
        moments, stride = np.empty(0), 1
        for chunk in history:
            pickle.dump(chunk, spool, pickle.HIGHEST_PROTOCOL)
            moments = np.append(moments, chunk.when[-self.records % stride :: stride])
            while len(moments) > _MAX_MOMENTS:
                moments, stride = moments[::2], stride * 2
            self._chunks, self.records = self._chunks + 1, self.records + len(chunk.batch)
            self.timed, self.labelled = chunk.timed, chunk.labels is not None
        if not np.isfinite(moments).any():
            raise UserError("there are no usable records to tune on")
        first, last = bounds(moments)
        self.length, self.cut = last - first, float(np.nanquantile(moments, EARLIER_SHARE))

    def run(self, config: Config) -> Trial:
        # Even the threshold needs a run of its own, because alarms decide what is learned.
        if (name := config.model_dump_json(include={"model", "alarm", "incident"})) not in self._done:
            self._done[name] = self._run(config)
        return self._done[name]

    def _run(self, config: Config) -> Trial:
        replay, sample, truth = Replay(config), Sample(), Truth(self.cut)
        scored, incidents = np.zeros((2, 2), np.int64)
        for chunk in self._history():
            outcome, sent = replay.process(chunk, sample.choose(chunk))
            sample.add(chunk, outcome)
            truth.add(chunk, outcome, sent)
            scored += np.bincount(chunk.when[outcome.result.status_code == OK] >= self.cut, minlength=2)
            for page in sent:
                incidents[int(page.started >= self.cut)] += 1
        drawn = sample.drawn()
        earlier, later = (
            Part(int(scored[part]), int(incidents[part]), truth.scorecard(bool(part)), self._losses(drawn, bool(part)))
            for part in (0, 1)
        )
        return Trial(config, earlier, later, sum(len(pipeline.models) for pipeline in replay.pipelines.values()))

    def _history(self) -> Iterator[Chunk]:
        self._spool.seek(0)
        return (pickle.load(self._spool) for _ in range(self._chunks))

    def _losses(self, drawn: Drawn | None, later: bool) -> dict[str, float]:
        if drawn is None:
            return {}
        rows = (drawn.records["when"].to_numpy() >= self.cut) == later
        observed, _, _, implied, spread, _ = (part[rows] for part in drawn.evidence)
        with np.errstate(all="ignore"):
            # Student's t with 4 degrees of freedom, so that faults in the history count for little.
            losses = np.log(spread) + 2.5 * np.log1p(((observed - implied) / spread) ** 2 / 4)
        known = (column[np.isfinite(column)] for column in losses.T)
        return {name: float(column.mean()) for name, column in zip(drawn.features, known, strict=True) if len(column)}
