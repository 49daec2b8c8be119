"""The JSON event that webhooks and topics get. Users' programs read it, so a field is never renamed or removed.

Each field is listed here, so that a change to `Incident` cannot change the event by accident.
"""

from typing import Any

from mahalo.config import Config
from mahalo.incidents import text
from mahalo.incidents.incident import Incident
from mahalo.incidents.signature import Match
from mahalo.model.result import Cause
from mahalo.notify.sender import rfc3339

VERSION = 1


def event(incident: Incident, config: Config) -> dict[str, Any]:
    return {
        "version": VERSION,
        "id": event_id(incident),
        "type": f"incident.{incident.event}",
        "timestamp": rfc3339(incident.latest),
        "data": _data(incident, config),
    }


def event_id(incident: Incident) -> str:
    """A label can change how a replay numbers revisions, and a resolve must never pass for a repeat."""
    return f"{incident.id}-{'resolved' if incident.resolution else incident.revision}"


def _data(incident: Incident, config: Config) -> dict[str, Any]:
    return {
        "id": incident.id,
        "revision": incident.revision,
        "event": incident.event,
        "detector": incident.detector,
        "key": incident.key,
        "labels": incident.labels,
        "severity": incident.severity,
        "source": incident.source,
        "offset": incident.offset,
        "last_offset": incident.last_offset,
        "started": incident.started,
        "latest": incident.latest,
        "records": incident.records,
        "alarms": incident.alarms,
        "peak": incident.peak,
        "causes": [_cause(cause) for cause in incident.causes],
        "resolution": incident.resolution,
        "kind": incident.kind,
        "familiar": incident.familiar and {"earlier": incident.familiar.earlier, "period": incident.familiar.period},
        "similar": [_match(match) for match in incident.similar],
        "duration": incident.duration,
        "text": text.render(incident, config),
    }


def _cause(cause: Cause) -> dict[str, Any]:
    return {
        "feature": cause.feature,
        "observed": cause.observed,
        "low": cause.low,
        "high": cause.high,
        "relationship": cause.relationship,
        "finding": cause.finding,
    }


def _match(match: Match) -> dict[str, Any]:
    return {
        "label": match.label,
        "normal": match.normal,
        "incident": match.incident,
        "key": match.key,
        "started": match.started,
        "similarity": match.similarity,
    }
