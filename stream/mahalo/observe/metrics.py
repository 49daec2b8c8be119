"""A monitor's counts as Prometheus metrics. docs/monitoring.md lists them."""

from collections.abc import Iterator, Mapping
from typing import Any

from prometheus_client.metrics_core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.utils import floatToGoString

from mahalo.model.result import STATUSES
from mahalo.observe.monitor import Monitor, Totals
from mahalo.observe.summaries import Histogram
from mahalo.survey import PROBLEMS

# Each explained feature takes three series, so their number is bounded.
EXPLAINED_INCIDENTS = 20
EXPLAINED_FEATURES = 3

Values = float | Mapping[Any, float] | None


class Collector:
    """Reads a monitor at each scrape."""

    def __init__(self, monitor: Monitor) -> None:
        self._monitor = monitor

    def collect(self) -> list[Metric]:
        service = list(self._service())
        totals = self._monitor.totals
        with self._monitor.lock:
            return [*self._records(), *self._keys(totals), *self._incidents(totals), *service]

    def _records(self) -> Iterator[Metric]:
        monitor = self._monitor
        records = dict(zip(STATUSES, monitor.records.tolist(), strict=True))
        yield self._family("records_total", "Records read.", records, "status")
        yield self._family("rejects_total", "Records that could not be used.", monitor.rejects, "reason")
        yield self._family("samples_total", "What assembly made of samples.", monitor.samples, "outcome")
        problems = {kind: kind in monitor.problems for kind in PROBLEMS}
        yield self._family("input_problem", "1 while the input is not read as it should be.", problems, "problem")
        yield self._family("alarms_total", "Records whose score was above the threshold.", monitor.alarms)
        yield self._family("threshold", "The score above which a record is an alarm.", monitor.threshold)
        yield self._family(
            "promised_alarm_ratio", "The share of clean records that may alarm.", monitor.promised_alarm_ratio
        )
        yield self._histogram("distance", "Mahalanobis distance of scored records.", monitor.distance)
        yield self._histogram("score", "Score of scored records.", monitor.score)
        yield self._histogram("latency_seconds", "From a message's Kafka timestamp to its result.", monitor.latency)
        yield self._family("last_record_timestamp_seconds", "When a record was last read.", monitor.last_record)

    def _keys(self, totals: Totals) -> Iterator[Metric]:
        monitor = self._monitor
        scores = monitor.key_scores()
        yield self._family("keys", "Keys held. Silent ones also count as ready or warming.", totals.keys, "state")
        yield self._family("key_score", "Last minute's peak of top and pinned keys.", scores, "source", "key")
        yield self._family("warmup_progress_ratio", "How far warming keys are, on average.", totals.warmup_progress)
        yield self._family("adoptions_total", "Lasting changes that became a key's new normal.", monitor.adoptions)
        yield self._family("refreshes_total", "Refreshes of a whitening matrix.", monitor.refreshes)
        yield self._family("condition_number", "The worst of any key's regularised covariance.", totals.condition)
        yield self._family("partitions", "Partitions that this member owns.", totals.partitions)
        yield self._family("lag_messages", "Messages not yet read from those partitions.", totals.lag)
        yield self._family("snapshot_timestamp_seconds", "When all their state was last stored.", totals.snapshot_time)

    def _incidents(self, totals: Totals) -> Iterator[Metric]:
        labels = "source", "key", "kind", "severity", "muted"
        peaks = {}
        for incident in reversed(totals.worst):  # Where a key's incidents share a series, the most urgent has it.
            muted = str(incident.muted).lower()
            peaks[incident.source, incident.key, incident.kind, incident.severity, muted] = incident.peak
        yield self._family("incidents_open", "Incidents that are open.", totals.open)
        yield self._family("incident_events_total", "Changes of incidents.", self._monitor.events, "event")
        yield self._family("incident_peak", "Peak score of the worst open ones.", peaks, *labels)
        causes = {}
        for incident in reversed(totals.worst[:EXPLAINED_INCIDENTS]):
            for cause in incident.causes[:EXPLAINED_FEATURES]:
                causes[incident.source, incident.key, cause.feature] = cause
        for name, part, text in (
            ("feature_observed", "observed", "The value of a feature behind an open incident."),
            ("feature_expected_low", "low", "The low end of its expected range."),
            ("feature_expected_high", "high", "The high end of its expected range."),
        ):
            values = {series: getattr(cause, part) for series, cause in causes.items()}
            yield self._family(name, text, values, "source", "key", "feature")

    def _service(self) -> Iterator[Metric]:
        monitor = self._monitor
        pending = {}
        outcomes = {}
        for receiver, counts in monitor.deliveries().items():
            pending[receiver] = counts.get("pending", 0)
            for outcome, count in counts.items():
                if outcome != "pending":
                    outcomes[receiver, outcome] = count
        yield self._family("notifications_total", "What came of notifications.", outcomes, "receiver", "outcome")
        yield self._family("notifications_pending", "Notifications that wait for delivery.", pending, "receiver")
        yield self._family("healthy", "1 if /healthz passes.", not monitor.unhealthy())
        yield self._family("ready", "1 if /readyz passes.", not (monitor.unhealthy() or monitor.unready()))
        yield self._family("settings_conflict", "1 if another member has other settings.", bool(monitor.conflict()))

    def _family(self, name: str, text: str, values: Values, *labels: str) -> Metric:
        """A counter if the name says so, else a gauge. `values` is keyed by `labels`; None gives no series."""
        kind = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
        family = kind(f"mahalo_{name}", text, labels=["detector", *labels])
        if values is None:
            return family
        if not isinstance(values, Mapping):
            values = {(): values}
        for series, value in values.items():
            label_values = [series] if isinstance(series, str) else series
            family.add_metric([self._monitor.config.name, *label_values], value)
        return family

    def _histogram(self, name: str, text: str, histogram: Histogram) -> Metric:
        family = HistogramMetricFamily(f"mahalo_{name}", text, labels=["detector"])
        buckets = list(zip(map(floatToGoString, histogram.bounds), histogram.counts.tolist(), strict=True))
        family.add_metric([self._monitor.config.name], buckets, histogram.total)
        return family
