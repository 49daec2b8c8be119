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
from mahalo.offline.sample import Sampler
from mahalo.offline.truth import Truth
from mahalo.pipeline import Outcome, Sink

_REPORTED_INCIDENTS = 200  # More would make the report slow to open.
_MAX_WAITING = 10_000  # Bounds the incidents that wait to be listed behind one that stays open.
_RANK_EVERY_VALUES = 50_000  # Seldom enough to cost little, and soon enough for a close-up to find its records.
_FULLY_EXPLAINED_VALUES = 2_000_000
"""Explaining a record costs more than scoring it. Past this many values, only alarms and the sample are explained."""


class Backtest:
    def __init__(self, config: Config, library: Library | None = None, sinks: Iterable[Sink] = ()) -> None:
        self.config = config
        self._sinks = list(sinks)
        self.replay = Replay(config, library)
        self.timeline = Timeline()
        self.sampler = Sampler()
        self.closeups = Closeups()
        self.truth = Truth()
        self.focus: Sampler | None = None
        """Of the worst incident's key, from that incident on. A large fleet's sample has few records of any one."""
        self.counts: Counter[str] = Counter()
        """Records by status, and `alarms`, `values` and `listed`: the incidents of any severity."""
        self.rejects: Counter[str] = Counter()
        self.worst: list[Page] = []
        self.timed = False
        self.labelled = False
        self.threshold = 0.0
        self._unranked: list[Page] = []
        self._ranked_at = 0

    def run(self, history: Iterable[Chunk]) -> Iterator[Page]:
        """Yields every page in the order sent, once its end is known."""
        waiting: deque[Page] = deque()
        for chunk in history:
            sampled = self.sampler.choose(chunk)
            if self.focus:
                sampled |= self.focus.choose(chunk)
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
        self.timed = chunk.timed
        self.labelled = chunk.labels is not None
        self.threshold = result.threshold
        by_status = np.bincount(result.status_code, minlength=len(STATUSES))
        self.counts.update(dict(zip(STATUSES, by_status.tolist(), strict=True)))
        self.counts.update(alarms=int(result.alarm.sum()), listed=len(sent), values=chunk.batch.values.size)
        self.rejects.update(reject.reason for reject in result.rejects.values())
        self.timeline.add(chunk, outcome)
        self.sampler.add(chunk, outcome)
        self.closeups.add(chunk, outcome)
        self._unranked += sent
        if self.counts["values"] > self._ranked_at + _RANK_EVERY_VALUES:
            self._rank()
        several_keys = len(chunk.batch.keys.names) > 1 or len(self.replay.pipelines) > 1
        if several_keys and self.worst and not (self.focus and self.focus.stream == self.worst[0].stream):
            self.focus = Sampler(self.worst[0].stream)
            self.focus.choose(chunk)
        if self.focus:
            self.focus.add(chunk, outcome)
        self.truth.add(chunk, outcome, sent)
        for sink in self._sinks:
            sink(outcome)

    def _rank(self) -> None:
        """An open incident can still grow worse, so it stays in the running."""
        still_open = self.replay.open()
        pages = dict.fromkeys(self.worst + self._unranked)
        self.worst = nlargest(_REPORTED_INCIDENTS, pages, key=lambda page: page.gravity)
        self._unranked = still_open
        self._ranked_at = self.counts["values"]
        self.closeups.follow(self.worst)
