"""The records around the worst incidents, caught as history goes by."""

from collections import deque
from typing import NamedTuple

import numpy as np

from mahalo.arrays import Flags, Floats, Ints
from mahalo.model.result import Evidence
from mahalo.offline.replay import Chunk, Page
from mahalo.pipeline import Outcome

# What a reader can take in, and a browser can draw at once.
_CLOSEUPS = 30
_FEATURES = 3
_POINTS = 240
_RECORDS_BEFORE = 80
_RECORDS_AFTER = 30
_RECENT_VALUES = 6_000_000  # About 50 MB, from which a close-up takes the records before its incident.
_CHUNK_OVERHEAD_VALUES = 1000  # Roughly what an empty chunk takes in memory.

# The columns of a point. From `_VALUES` on come the features' raw values, then each part of their evidence.
_NUMBER, _WHEN, _SCORE, _ALARM, _VALUES = range(5)
_PARTS = 1 + len(Evidence._fields)


class _Recent(NamedTuple):
    """What a close-up needs of an outcome, without the unfilled rows of its evidence."""

    chunk: Chunk
    score: Floats
    alarm: Flags
    explained: Ints
    evidence: Floats

    @property
    def size(self) -> int:
        return self.chunk.batch.values.size + self.evidence.size + _VALUES * len(self.score) + _CHUNK_OVERHEAD_VALUES


class Closeup:
    """One key's records from before an incident until after it. A long one keeps the highest score of each stretch."""

    def __init__(self, page: Page, recents: deque[_Recent]) -> None:
        self.page = page
        self.causes = page.first.causes[:_FEATURES]
        self.features = [cause.feature for cause in self.causes]
        self._points = np.empty((0, _VALUES + _PARTS * len(self.features)))
        self._seen = 0
        self._stretch = 1
        self._after = _RECORDS_AFTER
        found = [(recent, rows) for recent in recents if len(rows := recent.chunk.rows_of(page.stream))]
        skip = -_RECORDS_BEFORE
        for recent, rows in found:
            skip += int((recent.chunk.batch.offsets[rows] < page.first.offset).sum())
        for recent, rows in found:
            self.extend(recent, rows[max(skip, 0) :])
            skip -= len(rows)

    def series(self) -> tuple[Floats, Floats, Flags, Evidence]:
        """Each point's time, score and alarm, and its evidence: only `observed` where it was not explained."""
        when, score, alarm = self._points[:, [_WHEN, _SCORE, _ALARM]].T
        values, observed, *rest = np.split(self._points[:, _VALUES:], _PARTS, axis=1)
        # A counter or a normalised vector is not judged as it was sent, so its raw values would mislead.
        as_sent = (np.isclose(values, observed, atol=0) | np.isnan(observed)).all(axis=0)
        return when, score, alarm > 0, Evidence(np.where(as_sent, values, observed), *rest)

    def extend(self, recent: _Recent, rows: Ints) -> None:
        if not (self._after and len(rows)):
            return
        batch = recent.chunk.batch
        if self.page.latest.resolution:
            during = int((batch.offsets[rows] <= self.page.latest.last_offset).sum())
            rows = rows[: during + self._after]
            self._after -= len(rows) - during
        own = [index for index, name in enumerate(self.features) if name in batch.features]
        columns = [batch.features.index(self.features[index]) for index in own]
        parts = np.full((_PARTS, len(rows), len(self.features)), np.nan)
        parts[0][:, own] = batch.values[rows[:, None], columns]
        _, here, there = np.intersect1d(rows, recent.explained, assume_unique=True, return_indices=True)
        parts[1:, here[:, None], own] = recent.evidence[:, there[:, None], columns]
        numbers = self._seen + np.arange(len(rows))
        self._seen += len(rows)
        points = np.column_stack([numbers, recent.chunk.when[rows], recent.score[rows], recent.alarm[rows], *parts])
        self._points = self._thinned(np.concatenate([self._points, points[np.isfinite(points[:, _WHEN])]]))

    def _thinned(self, points: Floats) -> Floats:
        while self._seen > _POINTS * self._stretch:
            self._stretch *= 2
        stretches = points[:, _NUMBER] // self._stretch
        order = np.lexsort([-points[:, _SCORE], stretches])
        _, highest = np.unique(stretches[order], return_index=True)
        return points[order[highest]]


class Closeups:
    def __init__(self) -> None:
        self.by_id: dict[str, Closeup] = {}
        self._recents: deque[_Recent] = deque()
        self._size = 0

    def add(self, chunk: Chunk, outcome: Outcome) -> None:
        result = outcome.result
        explained = np.flatnonzero(result.explained)
        evidence = np.array([part[explained] for part in result.evidence])
        recent = _Recent(chunk, result.score, result.alarm, explained, evidence)
        while self._size > _RECENT_VALUES:
            self._size -= self._recents.popleft().size
        self._recents.append(recent)
        self._size += recent.size
        for closeup in self.by_id.values():
            closeup.extend(recent, chunk.rows_of(closeup.page.stream))

    def follow(self, pages: list[Page]) -> None:
        """Keep or begin close-ups of the first few, and drop all others."""
        kept = {}
        for page in pages[:_CLOSEUPS]:
            kept[page.first.id] = self.by_id.get(page.first.id) or Closeup(page, self._recents)
        self.by_id = kept
