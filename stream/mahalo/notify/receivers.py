"""One small class for each kind of receiver."""

import hmac
import html
import time
from base64 import b64decode, b64encode
from collections.abc import Callable
from http import HTTPStatus
from typing import Any

from mahalo.config import Config
from mahalo.errors import ServiceError, UserError
from mahalo.incidents import text
from mahalo.incidents.incident import Incident
from mahalo.notify import payload
from mahalo.notify.alertmanager import Alertmanager
from mahalo.notify.http import DeliveryError
from mahalo.notify.sender import Publish, Sender, encode, rfc3339

MIN_SECRET_BYTES = 16
"""A shorter signing key could be guessed."""
MAX_SUMMARY_LENGTH = 1024
"""PagerDuty's limit."""


class Json(Sender):
    """https://www.standardwebhooks.com"""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        try:  # Padding is optional in a secret, and too much of it is harmless.
            self._keys = [b64decode(each.removeprefix("whsec_") + "==") for each in self._secret.split()]
        except ValueError:
            self._keys = [b""]
        if any(len(key) < MIN_SECRET_BYTES for key in self._keys):
            form = f"whsec_ and then {MIN_SECRET_BYTES} or more bytes in base64"
            raise UserError(f"receiver {self.name}: its secret must be {form}")

    def send(self, incidents: list[Incident]) -> None:
        [incident] = incidents
        body = encode(payload.event(incident, self._config))
        id = payload.event_id(incident)
        now = str(int(time.time()))
        headers = {"webhook-id": id, "webhook-timestamp": now}
        if digests := [hmac.digest(key, f"{id}.{now}.".encode() + body, "sha256") for key in self._keys]:
            headers["webhook-signature"] = " ".join(f"v1,{b64encode(digest).decode()}" for digest in digests)
        self._post(body, headers)


class Topic(Sender):
    """The JSON event, keyed by incident so that its revisions stay in order."""

    def send(self, incidents: list[Incident]) -> None:
        [incident] = incidents
        if self._publish is None or self.settings.topic is None:
            raise DeliveryError("there is no connection to Kafka", HTTPStatus.BAD_REQUEST)
        try:
            self._publish(self.settings.topic, incident.id.encode(), encode(payload.event(incident, self._config)))
        except ServiceError as error:
            raise DeliveryError(str(error)) from None
        except Exception as error:
            raise DeliveryError(f"Kafka did not take it ({type(error).__name__})") from None


class Slack(Sender):
    """An incoming webhook."""

    pause = 1.0  # Slack allows a message a second.
    grouped = True

    def send(self, incidents: list[Incident]) -> None:
        [incident] = incidents
        lines = [text.render(incident, self._config)]
        if incident.labels:
            lines.append(text.printable(", ".join(f"{name}={value}" for name, value in incident.labels.items())))
        escaped = html.escape("\n".join(lines), quote=False)
        message = {"text": escaped, "mrkdwn": False, "unfurl_links": False, "unfurl_media": False}
        self._post(encode(message))


class PagerDuty(Sender):
    """Events API v2."""

    pause = 0.5  # PagerDuty allows 120 events a minute.
    grouped = True
    pages = True
    default_severity = "critical"

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._url = self._url or "https://events.pagerduty.com/v2/enqueue"

    def send(self, incidents: list[Incident]) -> None:
        [incident] = incidents
        config = self._config
        event: dict[str, Any] = {"routing_key": self._secret, "dedup_key": incident.id, "event_action": "resolve"}
        if not incident.resolution:
            summary = [text.headline(incident, config), *text.cause_lines(incident)[:1]]
            event["event_action"] = "trigger"
            event["links"] = [{"href": url, "text": name} for name, url in text.links(incident, config).items()]
            event["payload"] = {
                "summary": " ".join(": ".join(summary).split())[:MAX_SUMMARY_LENGTH],
                "source": text.printable(incident.key or incident.source),
                "severity": incident.severity,
                "timestamp": rfc3339(incident.started),
                "group": text.printable(incident.detector),
                "class": incident.kind,
                "custom_details": incident.labels | {"text": text.render(incident, config)},
            }
        self._post(encode(event))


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
