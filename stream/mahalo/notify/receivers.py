"""One small class for each kind of receiver."""

import hmac
import html
import json
import os
import time
from abc import ABC, abstractmethod
from base64 import b64decode, b64encode
from collections import OrderedDict
from collections.abc import Callable, Container
from datetime import UTC, datetime
from itertools import islice, takewhile
from typing import Any

from pydantic import SecretStr

from mahalo.config import Config
from mahalo.config.alerting import Receiver
from mahalo.errors import ServiceError, UserError
from mahalo.incidents import text
from mahalo.incidents.incident import Incident
from mahalo.notify.http import DeliveryError, Session, is_address

Publish = Callable[[str, bytes, bytes], object]
"""Writes (topic, key, value) to Kafka. Returns once that is acknowledged, or raises."""


class Sender(ABC):
    """Speaks to one receiver."""

    batch = 1
    """Incidents in a request."""
    pause = 0.0
    """Seconds between requests."""
    grouped = False
    repeats = False

    def __init__(self, name: str, settings: Receiver, config: Config, publish: Publish | None) -> None:
        self.name, self.settings, self._config, self._publish = name, settings, config, publish
        self._url = self._setting(settings.url, settings.url_env)
        self._secret = self._setting(settings.secret, settings.secret_env)
        self._session = Session()
        if self._url and not is_address(self._url):
            raise UserError(f"receiver {name}: its url is not an http:// or https:// address")
        if not (self._secret.isascii() and self._secret.isprintable()):
            raise UserError(f"receiver {name}: its secret must be one line of ASCII")

    @abstractmethod
    def send(self, incidents: list[Incident]) -> None:
        """Raises `DeliveryError` unless the receiver took them."""

    def settled(self, incidents: list[Incident]) -> None:  # noqa: B027
        """They were delivered, or refused for good."""

    def reminders(self, open_ids: Container[str]) -> list[Incident]:
        """What was settled, but is due to be sent again."""
        return []

    def _setting(self, value: SecretStr | None, variable: str | None) -> str:
        if variable and not os.environ.get(variable, "").strip():
            # A secret pasted in place of a variable's name must not be shown.
            which = variable if variable.isidentifier() and variable.isupper() else "that its _env setting names"
            raise UserError(f"receiver {self.name}: the environment variable {which} is not set")
        return (os.environ[variable] if variable else value.get_secret_value() if value else "").strip()

    def _event(self, incident: Incident) -> bytes:
        data = incident.model_dump(mode="json", exclude={"members", "examples", "muted"})
        data |= {"duration": incident.duration, "text": text.render(incident, self._config)}
        head = {"version": 1, "id": _event_id(incident), "type": f"incident.{incident.event}"}
        return _encode({**head, "timestamp": _stamp(incident.latest), "data": data})


class Json(Sender):
    """https://www.standardwebhooks.com"""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        try:
            self._keys = [b64decode(each.removeprefix("whsec_") + "==") for each in self._secret.split()]
        except ValueError:
            self._keys = [b""]
        if not all(len(key) >= 16 for key in self._keys):
            raise UserError(f"receiver {self.name}: its secret must be whsec_ and then 16 or more bytes in base64")

    def send(self, incidents: list[Incident]) -> None:
        [incident] = incidents
        body, id, now = self._event(incident), _event_id(incident), str(int(time.time()))
        headers = {"webhook-id": id, "webhook-timestamp": now}
        if digests := [hmac.digest(key, f"{id}.{now}.".encode() + body, "sha256") for key in self._keys]:
            headers["webhook-signature"] = " ".join(f"v1,{b64encode(digest).decode()}" for digest in digests)
        self._session.deliver(self._url, body, headers)


class Topic(Sender):
    """The JSON event, keyed by incident so that its revisions stay in order."""

    def send(self, incidents: list[Incident]) -> None:
        [incident] = incidents
        if self._publish is None or self.settings.topic is None:
            raise DeliveryError("there is no connection to Kafka", status=400)
        try:
            self._publish(self.settings.topic, incident.id.encode(), self._event(incident))
        except ServiceError as error:
            raise DeliveryError(str(error)) from None
        except Exception as error:
            raise DeliveryError(f"Kafka did not take it ({type(error).__name__})") from None


class Slack(Sender):
    """An incoming webhook."""

    pause, grouped = 1.0, True

    def send(self, incidents: list[Incident]) -> None:
        [incident] = incidents
        escaped = html.escape(text.render(incident, self._config), quote=False)
        message = {"text": escaped, "mrkdwn": False, "unfurl_links": False, "unfurl_media": False}
        self._session.deliver(self._url, _encode(message), {})


class PagerDuty(Sender):
    """Events API v2."""

    pause, grouped = 0.5, True

    def send(self, incidents: list[Incident]) -> None:
        [incident], config = incidents, self._config
        event: dict[str, Any] = {"routing_key": self._secret, "dedup_key": incident.id, "event_action": "resolve"}
        if not incident.resolution:
            summary = [text.headline(incident, config), *text.cause_lines(incident)[:1]]
            event["event_action"] = "trigger"
            event["links"] = [{"href": url, "text": name} for name, url in text.links(incident, config).items()]
            event["payload"] = {
                "summary": " ".join(": ".join(summary).split())[:1024],
                "source": text.printable(incident.key or incident.source),
                "severity": incident.severity,
                "timestamp": _stamp(incident.started),
                "group": text.printable(incident.detector),
                "class": incident.kind,
                "custom_details": {"text": text.render(incident, config)},
            }
        self._session.deliver(self._url or "https://events.pagerduty.com/v2/enqueue", _encode(event), {})


class Alertmanager(Sender):
    """API v2. It keeps nothing across a restart, so alerts are repeated, and resolutions too for a while."""

    batch, repeats = 64, True
    REPEAT, LEASE = 60.0, 300.0

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        # id: (the revision, when it was first sent, when it was last sent), by the last of these
        self._sent: OrderedDict[str, tuple[Incident, float, float]] = OrderedDict()

    def send(self, incidents: list[Incident]) -> None:
        alerts = [self._alert(incident, over=bool(incident.resolution)) for incident in incidents]
        for incident in incidents:
            # Labels are an alert's identity, so a change of severity ends one alert and starts another.
            if (sent := self._sent.get(incident.id)) and sent[0].severity != incident.severity:
                alerts.append(self._alert(sent[0], over=True))
        url = self._url.rstrip("/").removesuffix("/api/v2/alerts") + "/api/v2/alerts"
        self._session.deliver(url, _encode(alerts), {"authorization": f"Bearer {self._secret}"} if self._secret else {})

    def settled(self, incidents: list[Incident]) -> None:
        now = time.monotonic()
        for incident in incidents:
            before, first, _ = self._sent.pop(incident.id, (None, now, now))
            first = first if before is incident else now
            if not incident.resolution or now - first < self.LEASE:
                self._sent[incident.id] = incident, first, now

    def reminders(self, open_ids: Container[str]) -> list[Incident]:
        stale = takewhile(lambda sent: sent[2] + self.REPEAT <= time.monotonic(), self._sent.values())
        due = [incident for incident, _, _ in islice(stale, self.batch)]
        for incident in due:
            if not incident.resolution and incident.id not in open_ids:
                del self._sent[incident.id]
        return [incident for incident in due if incident.id in self._sent]

    def _alert(self, incident: Incident, *, over: bool) -> dict[str, Any]:
        config, now = self._config, time.time()
        links = text.links(incident, config)
        labels = {
            "alertname": "MahaloSilence" if incident.kind == "silence" else "MahaloAnomaly",
            "detector": incident.detector,
            "key": text.printable(incident.key),
            "incident": incident.id,
            "severity": incident.severity,
        }
        words = {"summary": text.headline(incident, config), "description": text.render(incident, config)}
        return {
            "labels": {name: value for name, value in labels.items() if value},
            "annotations": words | {f"{name}_url": url for name, url in links.items()},
            "startsAt": _stamp(incident.started, now),
            "endsAt": datetime.fromtimestamp(now if over else now + self.LEASE, UTC).isoformat(),
        }


_SENDERS: dict[str, Callable[..., Sender]] = {
    "json": Json,
    "kafka": Topic,
    "slack": Slack,
    "pagerduty": PagerDuty,
    "alertmanager": Alertmanager,
}


def senders(config: Config, publish: Publish | None = None) -> list[Sender]:
    """One for each receiver. Raises `UserError` if a URL or secret is missing or unusable."""
    made: list[Sender] = []
    for settings in config.notify:
        earlier = sum(not each.settings.name and each.settings.format == settings.format for each in made)
        name = settings.name or (f"{settings.format}-{earlier + 1}" if earlier else settings.format)
        if any(each.name == name for each in made):
            raise UserError(f"two receivers are named {name}")
        made.append(_SENDERS[settings.format](name, settings, config, publish))
    return made


def _event_id(incident: Incident) -> str:
    """A label can change how a replay numbers revisions, and a resolve must never pass for a repeat."""
    return f"{incident.id}-{'resolved' if incident.resolution else incident.revision}"


def _encode(message: object) -> bytes:
    return json.dumps(message, separators=(",", ":")).encode()


def _stamp(event_time: float | None = None, now: float | None = None) -> str:
    """RFC 3339. Receivers refuse what starts in the future, so such a time, like a missing one, becomes now."""
    now = now or time.time()
    return datetime.fromtimestamp(event_time if event_time and 0 < event_time < now else now, UTC).isoformat()
