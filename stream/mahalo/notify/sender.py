"""What all kinds of receiver share."""

import json
import os
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Container
from datetime import UTC, datetime

from pydantic import SecretStr

from mahalo.config import Config
from mahalo.config.alerting import Receiver, Severity
from mahalo.errors import UserError
from mahalo.incidents.incident import RANK, Incident
from mahalo.notify.http import deliver, is_address
from mahalo.web import Session

Publish = Callable[[str, bytes, bytes], object]
"""Writes (topic, key, value) to Kafka. Returns once that is acknowledged, or raises."""


class Sender(ABC):
    """Speaks to one receiver."""

    batch = 1
    """Incidents in a request."""
    pause = 0.0
    """Seconds between requests."""
    grouped = False
    """Whether incidents that open together become one message."""
    repeats = False
    """Whether open incidents must be sent again and again."""
    pages = False
    """Whether a message may wake somebody, whatever its severity."""
    default_severity: Severity = "info"

    def __init__(self, name: str, settings: Receiver, config: Config, publish: Publish | None) -> None:
        self.name = name
        self.settings = settings
        self._config = config
        self._publish = publish
        self._url = self._setting(settings.url, settings.url_env)
        self._secret = self._setting(settings.secret, settings.secret_env)
        self._session = Session()
        if self._url and not is_address(self._url):
            raise UserError(f"receiver {name}: its url is not an http:// or https:// address")
        if not (self._secret.isascii() and self._secret.isprintable()):
            raise UserError(f"receiver {name}: its secret must be one line of ASCII")

    def wants(self, incident: Incident) -> bool:
        """Whether to start telling the receiver of an open incident."""
        if self.pages and incident.kind == "silence" and incident.severity == "info":
            return False
        if incident.familiar and (self.pages or self.grouped) and not self.settings.min_severity:
            return False  # People read this receiver, and routine is no news to them.
        least = self.settings.min_severity or self.default_severity
        return not incident.muted and RANK[incident.severity] >= RANK[least]

    def sequel(self, known: Incident, incident: Incident) -> Incident:
        """A change of an incident, as it is sent to a receiver that knows it as `known`."""
        return incident

    @abstractmethod
    def send(self, incidents: list[Incident]) -> None:
        """Raises `DeliveryError` unless the receiver took them."""

    def finished(self, incidents: list[Incident]) -> None:  # noqa: B027
        """They were delivered, or refused for good."""

    def reminders(self, open_ids: Container[str]) -> list[Incident]:
        """What was finished, but is due to be sent again."""
        return []

    def _post(self, body: bytes, headers: dict[str, str] | None = None) -> None:
        deliver(self._session, self._url, body, headers or {}, self._secret)

    def _setting(self, value: SecretStr | None, variable: str | None) -> str:
        """Given directly, or by the name of an environment variable."""
        if not variable:
            return value.get_secret_value().strip() if value else ""
        if found := os.environ.get(variable, "").strip():
            return found
        # A secret pasted in place of a variable's name must not be shown.
        which = variable if variable.isidentifier() and variable.isupper() else "that its _env setting names"
        raise UserError(f"receiver {self.name}: the environment variable {which} is not set")


def encode(message: object) -> bytes:
    return json.dumps(message, separators=(",", ":")).encode()


def rfc3339(event_time: float | None = None, now: float | None = None) -> str:
    """Receivers refuse what starts in the future, so such a time, like a missing one, becomes now."""
    now = now or time.time()
    moment = event_time if event_time and 0 < event_time < now else now
    return datetime.fromtimestamp(moment, UTC).isoformat()
