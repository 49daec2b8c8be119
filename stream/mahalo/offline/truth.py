"""Alarms and incidents, held against labels."""

from collections import defaultdict
from dataclasses import dataclass
from math import inf, nan
from typing import NamedTuple

import numpy as np

from mahalo.arrays import Ints
from mahalo.model.result import OK
from mahalo.offline.replay import Chunk, Page
from mahalo.pipeline import Outcome

_SCORE_EDGES = np.geomspace(1e-3, 1e6, 4000)
"""Scores are counted in bins half a percent wide, so that average precision takes bounded memory."""


@dataclass(slots=True)
class _Event:
    first_offset: int
    last_offset: int
    started: float


class Scorecard(NamedTuple):
    """Over scored records. An event is a run of labelled records of one key. A share of nothing is NaN."""

    events: int
    caught: int
    """Events during which a warning or critical incident was open."""
    incidents: int
    true_incidents: int
    """Incidents that overlap an event."""
    delay: float
    """The median wait from the start of a caught event until its incident was sent."""
    record_precision: float
    record_recall: float
    average_precision: float
    """Of the score, over all thresholds."""

    @property
    def precision(self) -> float:
        return _share(self.true_incidents, self.incidents)

    @property
    def recall(self) -> float:
        return _share(self.caught, self.events)

    @property
    def f1(self) -> float:
        if not self.caught or not self.true_incidents:
            return 0.0
        return 2 / (1 / self.precision + 1 / self.recall)


class Truth:
    """Keeps separate accounts for what begins before `cut` and what begins from there on."""

    def __init__(self, cut: float = inf) -> None:
        self._cut = cut
        self._events: dict[str, list[_Event]] = defaultdict(list)
        self._pages: dict[str, list[Page]] = defaultdict(list)
        self._unfinished: set[str] = set()
        self._scores = np.zeros((2, 2, len(_SCORE_EDGES) + 1), np.int64)
        """Records, by whether they are later, whether they are labelled, and their score's bin."""
        self._alarms = np.zeros((2, 2), np.int64)
        """By the first two of those."""

    def add(self, chunk: Chunk, outcome: Outcome, sent: list[Page]) -> None:
        if chunk.labels is None:
            return
        for page in sent:
            self._pages[page.first.key].append(page)
        rows = np.flatnonzero(outcome.result.status_code == OK)
        later = (chunk.when[rows] >= self._cut).astype(np.int64)
        labelled = chunk.labels[rows].astype(np.int64)
        bins = np.searchsorted(_SCORE_EDGES, outcome.result.score[rows])
        np.add.at(self._scores, (later, labelled, bins), 1)
        np.add.at(self._alarms, (later, labelled), outcome.result.alarm[rows])
        if len(rows):
            self._find_events(chunk, rows[np.argsort(chunk.batch.keys.codes[rows], kind="stable")])

    def scorecard(self, later: bool = False) -> Scorecard:
        events = 0
        incidents = 0
        true_incidents = 0
        delays: list[float] = []
        for key in self._events.keys() | self._pages.keys():
            first = np.array([event.first_offset for event in self._events[key]])
            last = np.array([event.last_offset for event in self._events[key]])
            began = np.array([event.started for event in self._events[key]])
            waits = np.full(len(first), inf)
            for page in self._pages[key]:
                if not page.calls_someone:
                    continue
                end = page.latest.last_offset if page.latest.resolution else inf
                overlap = slice(np.searchsorted(last, page.first.offset), np.searchsorted(first, end, "right"))
                waits[overlap] = np.minimum(waits[overlap], np.maximum(page.sent - began[overlap], 0))
                if (page.started >= self._cut) == later:
                    incidents += 1
                    true_incidents += len(waits[overlap]) > 0
            waits = waits[(began >= self._cut) == later]
            events += len(waits)
            delays += waits[waits < inf].tolist()
        false_alarms, true_alarms = self._alarms[int(later)]
        clean, labelled = self._scores[int(later), :, ::-1]  # From the highest score down.
        precisions = labelled.cumsum() / np.maximum((clean + labelled).cumsum(), 1)
        return Scorecard(
            events,
            len(delays),
            incidents,
            true_incidents,
            delay=float(np.median(delays)) if delays else nan,
            record_precision=_share(true_alarms, true_alarms + false_alarms),
            record_recall=_share(true_alarms, labelled.sum()),
            average_precision=_share(precisions @ labelled, labelled.sum()),
        )

    def _find_events(self, chunk: Chunk, rows: Ints) -> None:
        """`rows` are grouped by key. An event that a key was in when the last chunk ended may go on."""
        assert chunk.labels is not None
        keys = chunk.batch.keys.take(rows)
        labels = chunk.labels[rows]
        offsets = chunk.batch.offsets
        when = chunk.when
        key_changes = np.diff(keys.codes, prepend=-1, append=-1) != 0
        begins = np.flatnonzero(labels & (key_changes[:-1] | ~np.roll(labels, 1)))
        ends = np.flatnonzero(labels & (key_changes[1:] | ~np.roll(labels, -1)))
        going_on = self._unfinished
        self._unfinished = going_on - {keys.names[code] for code in keys.codes[key_changes[:-1]].tolist()}
        for begin, end in zip(begins.tolist(), ends.tolist(), strict=True):
            key = keys.at(begin)
            if not (key_changes[begin] and key in going_on):
                self._events[key].append(_Event(offsets[rows[begin]], offsets[rows[end]], when[rows[begin]]))
            self._events[key][-1].last_offset = offsets[rows[end]]
            if key_changes[end + 1]:
                self._unfinished.add(key)


def _share(part: float, whole: float) -> float:
    return float(part / whole) if whole else nan
