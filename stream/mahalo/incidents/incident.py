"""An incident, as receivers, pages and reports see it."""

from typing import Literal

from pydantic import BaseModel, ConfigDict

from mahalo.model.result import Cause

Resolution = Literal["recovered", "adopted", "accepted", "reset", "expired"]


class Incident(BaseModel):
    """One incident at one moment. Each change is a new value with the same `id` and the next `revision`."""

    model_config = ConfigDict(frozen=True)

    id: str
    """Derived from the input, so that a replay gives the same one."""
    revision: int
    event: Literal["opened", "updated", "resolved"]
    detector: str
    key: str
    severity: Literal["info", "warning", "critical"]
    source: str
    """A partition such as `host-metrics[7]`, or a file."""
    offset: int
    """Of the first alarm."""
    last_offset: int
    """Of the record that caused this change."""
    started: float | None
    """Event time in Unix seconds, where records have one."""
    latest: float | None
    records: int
    alarms: int
    peak: float
    causes: list[Cause]
    resolution: Resolution | None = None
