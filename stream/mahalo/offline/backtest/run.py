"""What a config would have done, gathered in one pass and in bounded memory."""

from collections import Counter, deque
from collections.abc import Iterable, Iterator
from heapq import nlargest

import numpy as np

from mahalo.config import Config
from mahalo.errors import UserError
from mahalo.incidents.similar import Library
from mahalo.model.result import STATUSES
from mahalo.offline.backtest.closeups import Closeups
from mahalo.offline.backtest.timeline import Timeline
from mahalo.offline.replay import Chunk, Page, Replay
from mahalo.offline.sample import Sample
from mahalo.offline.truth import Truth
from mahalo.pipeline import Outcome, Sink

_GRAVEST, _MAX_WAITING, _RANK_EVERY_VALUES = 200, 10_000, 50_000
_FULLY_EXPLAINED_VALUES = 2_000_000
"""Explaining a record costs more than scoring it. Past this many values, only alarms and the sample are explained."""


class Backtest:
    def __init__(self, config: Config, library: Library | None = None, sinks: Iterable[Sink] = ()) -> None:
        self.config, self._sinks = config, list(sinks)
        self.replay = Replay(config, library)
        self.timeline, self.sample, self.closeups, self.truth = Timeline(), Sample(), Closeups(), Truth()
        self.focus: Sample | None = None
        """Of the gravest incident's key, from that incident on. A large fleet's sample has few records of any one."""
        self.counts: Counter[str] = Counter()
        """Records by status, and `alarms`, `incidents` and `values`."""
        self.rejects: Counter[str] = Counter()
        self.gravest: list[Page] = []
        self.timed = self.labelled = False
        self.threshold = 0.0
        self._unranked: list[Page] = []
        self._ranked_at = 0

    def run(self, history: Iterable[Chunk]) -> Iterator[Page]:
        """Yields every page in the order sent, once its end is known."""
        waiting: deque[Page] = deque()
        for chunk in history:
            sampled = self.sample.choose(chunk) | (self.focus.choose(chunk) if self.focus else False)
            explain_all = self.counts["values"] < _FULLY_EXPLAINED_VALUES
            outcome, sent = self.replay.process(chunk, "all" if explain_all else sampled)
            self._add(chunk, outcome, sent)
            waiting.extend(sent)
            while waiting and (waiting[0].latest.resolution or len(waiting) > _MAX_WAITING):
                yield waiting.popleft()
        if not self.records:
            raise UserError("there are no records to test on")
        self._rank()
        yield from waiting

    @property
    def records(self) -> int:
        return sum(self.counts[status] for status in STATUSES)

    def _add(self, chunk: Chunk, outcome: Outcome, sent: list[Page]) -> None:
        result = outcome.result
        self.timed, self.labelled, self.threshold = chunk.timed, chunk.labels is not None, result.threshold
        self.counts.update(dict(zip(STATUSES, np.bincount(result.status_code, minlength=3).tolist(), strict=True)))
        self.counts.update(alarms=int(result.alarm.sum()), incidents=len(sent), values=chunk.batch.values.size)
        self.rejects.update(reject.reason for reject in result.rejects.values())
        self.timeline.add(chunk, outcome)
        self.sample.add(chunk, outcome)
        self.closeups.add(chunk, outcome)
        self._unranked += sent
        if self.counts["values"] > self._ranked_at + _RANK_EVERY_VALUES:
            self._rank()
        crowded = len(chunk.batch.keys.names) > 1 or len(self.replay.pipelines) > 1
        if crowded and self.gravest and not (self.focus and self.focus.stream == self.gravest[0].stream):
            self.focus = Sample(self.gravest[0].stream)
            self.focus.choose(chunk)
        if self.focus:
            self.focus.add(chunk, outcome)
        self.truth.add(chunk, outcome, sent)
        for sink in self._sinks:
            sink(outcome)

    def _rank(self) -> None:
        """An open incident can still grow graver, so it stays in the running."""
        still_open = self.replay.open()
        pages = dict.fromkeys(self.gravest + self._unranked)
        self.gravest = nlargest(_GRAVEST, pages, key=lambda page: page.gravity)
        self._unranked, self._ranked_at = still_open, self.counts["values"]
        self.closeups.follow(self.gravest)
