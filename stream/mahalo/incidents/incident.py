"""An incident, as receivers, pages and reports see it."""

from hashlib import blake2b
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, field_serializer

from mahalo.config.alerting import Severity
from mahalo.incidents.routine import Familiar
from mahalo.incidents.signature import Match, Signature
from mahalo.model.result import Cause

Resolution = Literal["recovered", "adopted", "accepted", "reset", "expired"]
RANK: dict[Severity, int] = {"info": 0, "warning": 1, "critical": 2}


def incident_id(*origin: object) -> str:
    return blake2b(repr(origin).encode(), digest_size=8).hexdigest()


class Incident(BaseModel):
    """One incident at one moment. Each change is a new value with the same `id` and the next `revision`."""

    model_config = ConfigDict(frozen=True)

    id: str
    """Derived from the input, so that a replay gives the same one."""
    revision: int
    event: Literal["opened", "updated", "resolved"]
    detector: str
    key: str
    severity: Severity
    source: str
    """A partition such as `host-metrics[7]`, or a file."""
    offset: int
    """Of the first alarm."""
    last_offset: int
    """Of the record that caused this change."""
    started: float | None
    """Event time in Unix seconds, where records have one."""
    latest: float | None
    """Event time of the latest alarm."""
    records: int
    """From the first alarm to the latest."""
    alarms: int
    peak: float
    causes: list[Cause]
    resolution: Resolution | None = None
    kind: Literal["anomaly", "silence", "group"] = "anomaly"
    """A `group` stands for many incidents in a chat or pager message, and has the details of the worst."""
    muted: bool = False
    """No receiver is told that has not heard of it already. Once false, it stays false."""
    familiar: Familiar | None = None
    """Set while it passes as one of the key's routines, which makes it `info`."""
    similar: list[Match] = Field(default_factory=list)
    labels: dict[str, str] = Field(default_factory=dict)
    """The key's values of `input.labels`."""
    signature: Signature | None = Field(None, exclude=True, repr=False)
    members: int = 1
    """The number of incidents in a group."""
    examples: list[str] = Field(default_factory=list)
    """Some of their keys."""

    @property
    def duration(self) -> float | None:
        """Seconds from the first alarm to the latest."""
        return None if self.started is None or self.latest is None else max(self.latest - self.started, 0)

    @property
    def stored(self) -> dict[str, Any]:
        """As JSON data, which `model_validate` reads back. The signature is left out."""
        return self.model_dump(mode="json")

    @classmethod
    def bare(cls, id: str, detector: str, source: str, key: str) -> Self:
        """A newly opened warning with no alarms behind it."""
        blank: dict[str, Any] = {"offset": 0, "last_offset": 0, "records": 0, "alarms": 0, "peak": 0, "causes": []}
        blank |= {"revision": 1, "event": "opened", "severity": "warning", "started": None, "latest": None}
        return cls(id=id, detector=detector, source=source, key=key, **blank)

    def changed(self, **changes: Any) -> Self:
        return self.model_copy(update=changes)

    def announced(self) -> Self:
        """The same revision, for a receiver that has not heard of the incident."""
        return self if self.event == "opened" else self.changed(event="opened")

    def revised(self, **changes: Any) -> Self:
        """The next revision: an update, or with a `resolution` the last one."""
        event = "resolved" if changes.get("resolution") else "updated"
        return self.changed(**{"revision": self.revision + 1, "event": event, **changes})

    @field_serializer("causes")
    def _named(self, causes: list[Cause]) -> list[dict[str, Any]]:
        return [cause._asdict() for cause in causes]
