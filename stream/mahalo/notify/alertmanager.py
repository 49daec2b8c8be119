"""Prometheus Alertmanager as a receiver."""

import re
import time
from collections import OrderedDict
from collections.abc import Container
from datetime import UTC, datetime
from itertools import islice, takewhile
from typing import Any, NamedTuple

from mahalo.incidents import text
from mahalo.incidents.incident import Incident
from mahalo.notify.sender import Sender, encode, rfc3339


class _Sent(NamedTuple):
    incident: Incident
    first: float
    """When this revision was first sent, and last, by the monotonic clock."""
    last: float


class Alertmanager(Sender):
    """API v2. It keeps nothing across a restart, so alerts are repeated, and resolutions too for a while."""

    batch = 64  # As Prometheus does.
    repeats = True
    pages = True
    REPEAT = 60.0
    LEASE = 300.0
    """Seconds for which an alert is valid, so that it outlasts a few missed repeats."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._url = self._url.rstrip("/").removesuffix("/api/v2/alerts") + "/api/v2/alerts"
        self._sent: OrderedDict[str, _Sent] = OrderedDict()
        """By id, the longest ago first."""

    def sequel(self, known: Incident, incident: Incident) -> Incident:
        # An adopted incident ends as `info`, but the alert to end is the one with the severity that it had.
        return incident.changed(severity=known.severity) if incident.resolution == "adopted" else incident

    def send(self, incidents: list[Incident]) -> None:
        alerts = [self._alert(incident, over=bool(incident.resolution)) for incident in incidents]
        for incident in incidents:
            # Labels are an alert's identity, so a change of one ends that alert and starts another.
            if (sent := self._sent.get(incident.id)) and _labels(sent.incident) != _labels(incident):
                alerts.append(self._alert(sent.incident, over=True))
        self._post(encode(alerts), {"authorization": f"Bearer {self._secret}"} if self._secret else {})

    def finished(self, incidents: list[Incident]) -> None:
        now = time.monotonic()
        for incident in incidents:
            before = self._sent.pop(incident.id, None)
            first = before.first if before and before.incident is incident else now
            if not incident.resolution or now - first < self.LEASE:
                self._sent[incident.id] = _Sent(incident, first, now)

    def reminders(self, open_ids: Container[str]) -> list[Incident]:
        stale = takewhile(lambda sent: sent.last + self.REPEAT <= time.monotonic(), self._sent.values())
        due = [sent.incident for sent in islice(stale, self.batch)]
        for incident in due:
            if not incident.resolution and incident.id not in open_ids:
                del self._sent[incident.id]
        return [incident for incident in due if incident.id in self._sent]

    def _alert(self, incident: Incident, *, over: bool) -> dict[str, Any]:
        config = self._config
        now = time.time()
        links = text.links(incident, config)
        annotations = {"summary": text.headline(incident, config), "description": text.render(incident, config)}
        return {
            "labels": _labels(incident),
            "annotations": annotations | {f"{name}_url": url for name, url in links.items()},
            "startsAt": rfc3339(incident.started, now),
            "endsAt": datetime.fromtimestamp(now if over else now + self.LEASE, UTC).isoformat(),
        }


def _labels(incident: Incident) -> dict[str, str]:
    own = {
        "alertname": "MahaloSilence" if incident.kind == "silence" else "MahaloAnomaly",
        "detector": incident.detector,
        "key": text.printable(incident.key),
        "incident": incident.id,
        "severity": incident.severity,
    }
    passed_on = {}
    for field, value in incident.labels.items():
        name = re.sub(r"[^a-zA-Z0-9_]|^(?=[0-9])", "_", field)  # All that a label's name may hold.
        passed_on[f"exported_{name}" if name in own else name] = text.printable(value)  # As Prometheus does.
    return {name: value for name, value in (passed_on | own).items() if value}
