"""Everything that the metrics and the status page show, kept apart from the models."""

import heapq
import threading
import time
from collections import Counter, deque
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import NamedTuple, Self

import numpy as np

from mahalo.arrays import Floats
from mahalo.config import Config
from mahalo.incidents.incident import RANK, Incident
from mahalo.model.baseline import Census
from mahalo.model.result import STATUSES
from mahalo.observe.summaries import Histogram, Peaks, Second, highest, with_batch
from mahalo.pipeline import Outcome

DISTANCE_BOUNDS = (0.5, 1, 1.5, 2, 2.5, 3, 4, 5, 6, 7, 8, 10, 12, 15, 20, 25, 30, 40, 50, 70, 100, 300, 1e3, 1e4)
SCORE_BOUNDS = (0.1, 0.2, 0.3, 0.5, 0.75, 1, 1.5, 2, 2.5, 3, 3.5, 4, 5, 6, 8, 10, 15, 20, 30, 50, 100, 300)
LATENCY_BOUNDS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300, 1800, 7200)
# Each named key or incident is a Prometheus series, so their numbers are bounded.
TOP_KEYS = 20
NAMED_INCIDENTS = 100
RECENT_INCIDENTS = 30  # Resolved ones, for the status page.
PEAK_SECONDS = 60  # Longer than the usual time between scrapes, so that no peak is missed.
CHART_SECONDS = 300


class PartitionReport(NamedTuple):
    """The state of one partition, as only its owner knows it."""

    census: Census
    incidents: Sequence[Incident]
    """The open ones, silences included."""
    silent: int = 0
    """Keys that have stopped reporting."""
    lag: int = 0
    """Messages not yet read."""
    snapshot_time: float | None = None
    """When all state was last known to be stored, in Unix seconds."""
    samples: Mapping[str, int] = {}
    """What assembly has made of them since the partition came here."""


class Totals(NamedTuple):
    """The reports of all partitions, added up."""

    partitions: int
    keys: dict[str, int]
    """By state: ready, warming or silent."""
    warmup_progress: float
    condition: float
    lag: int
    snapshot_time: float | None
    open: int
    worst: list[Incident]
    """At most `NAMED_INCIDENTS` of the open ones, the most urgent first."""

    @classmethod
    def of(cls, reports: Collection[PartitionReport]) -> Self:
        warming = sum(report.census.warming for report in reports)
        progress = sum(report.census.warming * report.census.warmup_progress for report in reports)
        ready = sum(report.census.keys for report in reports) - warming
        incidents = [incident for report in reports for incident in report.incidents]
        return cls(
            partitions=len(reports),
            keys={"ready": ready, "warming": warming, "silent": sum(report.silent for report in reports)},
            warmup_progress=progress / warming if warming else 1.0,
            condition=max((report.census.worst_condition for report in reports), default=1.0),
            lag=sum(report.lag for report in reports),
            snapshot_time=min((report.snapshot_time for report in reports if report.snapshot_time), default=None),
            open=len(incidents),
            worst=heapq.nlargest(NAMED_INCIDENTS, incidents, key=_urgency),
        )


def _urgency(incident: Incident) -> tuple[bool, int, float]:
    return not incident.muted, RANK[incident.severity], incident.peak


class Monitor:
    """A pipeline sink that counts. Other threads read it while they hold `lock`, and never touch a model.

    The four callables are called on those threads: replace them with ones that are quick and thread-safe.
    """

    def __init__(self, config: Config) -> None:
        self.configure(config)
        self.unhealthy: Callable[[], str | None] = lambda: None
        """Why the process should be restarted, if it should."""
        self.unready: Callable[[], str | None] = lambda: None
        """Why it is not scoring, if it is not."""
        self.conflict: Callable[[], str | None] = lambda: None
        """How the members of its group disagree, if they do."""
        self.deliveries: Callable[[], Mapping[str, Mapping[str, int]]] = dict
        """By receiver: how many notifications are `pending`, and running totals of each other outcome."""
        self.lock = threading.Lock()
        self.records = np.zeros(len(STATUSES), np.int64)
        self.rejects: Counter[str] = Counter()
        self.samples: Counter[str] = Counter()
        self.problems: Mapping[str, str] = {}
        """What is wrong with the input, by kind. Replace it whole."""
        self.events = Counter(opened=0, updated=0, resolved=0)
        self.alarms = 0
        self.adoptions = 0
        self.refreshes = 0
        self.threshold: float | None = None
        self.last_record: float | None = None
        self.distance = Histogram(DISTANCE_BOUNDS)
        self.score = Histogram(SCORE_BOUNDS)
        self.latency = Histogram(LATENCY_BOUNDS)
        self.seconds: deque[Second] = deque(maxlen=CHART_SECONDS)
        self.recent: deque[Incident] = deque(maxlen=RECENT_INCIDENTS)
        self.totals = Totals.of([])
        self._refreshed: dict[str, int] = {}
        self._samples_by_source: dict[str, Counter[str]] = {}

    def configure(self, config: Config) -> None:
        self.config = config
        self.promised_alarm_ratio = config.alarm.false_alarm_rate if isinstance(config.alarm.threshold, str) else None
        self._pinned_keys = set(config.http.pinned_keys)

    def __call__(self, outcome: Outcome) -> None:
        with self.lock:
            self.events.update(incident.event for incident in outcome.incidents)
            self.recent.extend(incident for incident in outcome.incidents if incident.event == "resolved")
            if len(outcome.batch):
                self._count(outcome)

    def report(self, partitions: Mapping[str, PartitionReport]) -> None:
        """State all the partitions that this process owns now, by source. Call it about once a second."""
        before = self._refreshed
        self._refreshed = {source: report.census.refreshes for source, report in partitions.items()}
        for source, count in self._refreshed.items():
            self.refreshes += max(count - before.get(source, 0), 0)
        counted = self._samples_by_source
        self._samples_by_source = {source: Counter(report.samples) for source, report in partitions.items()}
        with self.lock:
            for source, samples in self._samples_by_source.items():
                self.samples += samples - counted.get(source, Counter())
        self.totals = Totals.of(partitions.values())

    def observe_latency(self, seconds: Floats) -> None:
        """Count how long messages took from their Kafka timestamp to their result."""
        with self.lock:
            self.latency.add(np.maximum(seconds, 0))  # A producer's clock may run ahead.

    def key_scores(self) -> Peaks:
        """The peak over the last minute of the highest-scoring keys, the highest first, and of the pinned ones."""
        since = time.time() - PEAK_SECONDS
        minute = [second for second in self.seconds if second.time >= since]
        top = highest(TOP_KEYS, *(second.top for second in minute))
        return top | highest(len(self._pinned_keys), *(second.pinned for second in minute))

    def _count(self, outcome: Outcome) -> None:
        result = outcome.result
        keys = outcome.batch.keys
        now = time.time()
        self.records += np.bincount(result.status_code, minlength=len(STATUSES))
        self.rejects.update(reject.reason for reject in result.rejects.values())
        self.alarms += int(np.count_nonzero(result.alarm))
        self.adoptions += int(np.count_nonzero(result.adopted))
        self.threshold = result.threshold
        self.last_record = now
        self.distance.add(result.distance)
        self.score.add(result.score)

        if not self.seconds or self.seconds[-1].time != int(now):
            self.seconds.append(Second(int(now)))
        second = self.seconds[-1]
        peaks = np.full(len(keys.names), -np.inf)
        np.fmax.at(peaks, keys.codes, result.score)
        second.records += len(result)
        second.top = with_batch(second.top, TOP_KEYS, outcome.source, keys.names, peaks)
        if not self._pinned_keys:
            return
        pinned = list(self._pinned_keys.intersection(keys.names))
        if pinned:
            peaks = peaks[[keys.names.index(key) for key in pinned]]
            second.pinned = with_batch(second.pinned, len(self._pinned_keys), outcome.source, pinned, peaks)
