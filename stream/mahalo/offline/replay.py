"""History through the production pipeline, with nothing committed and nobody notified."""

from array import array
from dataclasses import dataclass
from math import inf
from typing import NamedTuple

import numpy as np

from mahalo.arrays import Flags, Floats, Ints
from mahalo.config import Config
from mahalo.config.alerting import Severity
from mahalo.incidents.incident import RANK, Incident
from mahalo.incidents.similar import Library
from mahalo.model.result import Explain
from mahalo.pipeline import Outcome, Pipeline
from mahalo.records.batch import Batch

OUTLYING_SHARE = 0.02
"""Up to this share of times, at either end, may come from a wrong clock."""

Stream = tuple[str, str]
"""A source and a key: what one model belongs to."""


class Chunk(NamedTuple):
    """A batch of history."""

    source: str
    batch: Batch
    timed: bool
    labels: Flags | None = None
    """True inside a labelled anomaly."""
    timestamps: Floats | None = None
    """The broker's, where history comes from a topic."""
    partitions: int = 1
    """How many sources share `state.max_memory`."""

    @property
    def when(self) -> Floats:
        """Each record's place in history: its time, or its row number where history has no times."""
        return self.batch.times if self.timed else self.batch.offsets.astype(np.float64)

    def rows_of(self, stream: Stream) -> Ints:
        source, key = stream
        names, codes = self.batch.keys
        if source != self.source or key not in names:
            return np.empty(0, np.int64)
        return np.flatnonzero(codes == names.index(key))


@dataclass(eq=False)
class Page:
    """An incident that was not muted. Its moments are in the units of `Chunk.when`."""

    first: Incident
    """As it was at `sent`: when it first was a warning or critical, or else when it opened."""
    latest: Incident
    started: float
    sent: float
    resolved: float = inf
    severity: Severity = "info"
    """The highest that it has had. An adopted incident ends as `info`, however grave it was."""

    @property
    def calls_someone(self) -> bool:
        """Only these count as incidents, in totals and against labels."""
        return self.severity != "info"

    @property
    def stream(self) -> Stream:
        return self.first.source, self.first.key

    @property
    def gravity(self) -> tuple[int, float]:
        return RANK[self.severity], self.latest.peak * self.latest.alarms**0.5


class Replay:
    """One pipeline per partition or file, as in the service."""

    def __init__(self, config: Config, library: Library | None = None) -> None:
        self.pipelines: dict[str, Pipeline] = {}
        self.calls = array("d")
        """When each incident started that has been a warning or critical."""
        self._config = config
        self._library = library
        self._open: dict[str, Page] = {}

    def process(self, chunk: Chunk, explain: Explain = "alarms") -> tuple[Outcome, list[Page]]:
        """Returns the outcome and the pages begun. Later chunks bring those pages up to date in place."""
        if chunk.source not in self.pipelines:
            config = self._config.for_partition(chunk.partitions)
            self.pipelines[chunk.source] = Pipeline(config, chunk.source, library=self._library)
        pipeline = self.pipelines[chunk.source]
        segments: list[Outcome] = []
        pipeline.sinks = [segments.append]
        outcome = pipeline.process(chunk.batch, chunk.timestamps, explain=explain)
        when = chunk.when
        sent = []
        for segment in segments:
            for incident in segment.incidents:
                if incident.muted:
                    continue
                # An incident that expires has no record of its own to end with. It ends where the segment begins.
                offset = max(incident.last_offset, segment.batch.offsets[0])
                now = float(when[chunk.batch.offsets.searchsorted(offset)])
                if incident.id not in self._open:
                    started = (incident.started or now) if chunk.timed else incident.offset
                    self._open[incident.id] = Page(incident, incident, started, now)
                    sent.append(self._open[incident.id])
                self._update(self._open[incident.id], incident, now)
                if incident.resolution:
                    self._open.pop(incident.id).resolved = now
        pipeline.sinks = []
        return outcome, sent

    def _update(self, page: Page, incident: Incident, now: float) -> None:
        page.latest = incident
        if RANK[incident.severity] <= RANK[page.severity]:
            return
        if not page.calls_someone:
            page.first = incident
            page.sent = now
            self.calls.append(page.started)
        page.severity = incident.severity

    def open(self) -> list[Page]:
        """The pages that are still open, with their counts brought up to date."""
        for pipeline in self.pipelines.values():
            for incident in pipeline.tracker.open():
                if incident.id in self._open:
                    self._open[incident.id].latest = incident
        return list(self._open.values())


def bounds(when: Floats) -> tuple[float, float]:
    """The first and last moments that are not far out from the rest."""
    when = when[np.isfinite(when)]
    if not len(when):
        return 0, 0
    low, high = np.quantile(when, [OUTLYING_SHARE, 1 - OUTLYING_SHARE], method="nearest")
    span = high - low
    near = when[(when >= low - span) & (when <= high + span)]
    return float(near.min()), float(near.max())
