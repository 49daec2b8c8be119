"""What the status page draws. The page itself is the static files in page/."""

import time
from itertools import islice

from pydantic_core import to_json

from mahalo.config import Config
from mahalo.incidents import text
from mahalo.incidents.incident import Incident
from mahalo.model.result import STATUSES
from mahalo.observe.monitor import CHART_SECONDS, Monitor
from mahalo.observe.summaries import Peaks

# What fits in the page's table, and what a reader can tell apart in its chart.
SHOWN_KEYS = 8
CHARTED_KEYS = 6


def status(monitor: Monitor) -> bytes:
    """The monitor's state as JSON, in which a number that is not finite is null."""
    now = time.time()
    totals = monitor.totals
    unlocked = {
        "name": monitor.config.name,
        "now": now,
        "unhealthy": monitor.unhealthy(),
        "unready": monitor.unready(),
        "conflict": monitor.conflict(),
        **totals._asdict(),
        "worst": [_incident(incident, monitor.config) for incident in totals.worst],
    }
    with monitor.lock:
        state = {
            "last_record": monitor.last_record,
            "threshold": monitor.threshold,
            "promised": monitor.promised_alarm_ratio,
            "records": dict(zip(STATUSES, monitor.records.tolist(), strict=True)),
            "rejects": dict(monitor.rejects),
            "samples": dict(monitor.samples),
            "problems": dict(monitor.problems),
            "alarms": monitor.alarms,
            "seconds": [
                {"time": second.time, "records": second.records, "top": _scores(second.top, CHARTED_KEYS)}
                for second in monitor.seconds
                if second.time > now - CHART_SECONDS
            ],
            "top": _scores(monitor.key_scores(), SHOWN_KEYS),
            "opened": monitor.events["opened"],
            "recent": [_incident(incident, monitor.config) for incident in reversed(monitor.recent)],
        }
    return to_json(state | unlocked, inf_nan_mode="null")


def _incident(incident: Incident, config: Config) -> dict[str, object]:
    return incident.model_dump() | {"routine": text.routine(incident, config)}


def _scores(peaks: Peaks, limit: int) -> list[dict[str, object]]:
    return [{"source": source, "key": key, "score": peak} for (source, key), peak in islice(peaks.items(), limit)]
