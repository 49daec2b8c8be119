"""Settings of incidents and of those who are told about them."""

from datetime import datetime, timedelta
from typing import Annotated, Literal, Self

from pydantic import Field, SecretStr, model_validator

from mahalo.config.section import Duration, Section, Span, at_least

Severity = Literal["info", "warning", "critical"]
RECOVERY_RECORDS = 20
"""The default of `recover_after`, and what a duration there falls back to for records without a time."""
REPEATS = {"1d": timedelta(days=1), "1w": timedelta(weeks=1)}


class Rule(Section):
    """Which changes of some features matter. The first rule that matches a feature applies."""

    features: list[str] = ["*"]
    """Names or `*` patterns of the features."""
    direction: Literal["up", "down", "both"] = "both"
    """The side of the expected value on which a change matters."""
    min_change: Annotated[float, Field(ge=0)] = 0
    """The least distance from the expected value that matters, in the feature's units."""
    min_relative_change: Annotated[float, Field(ge=0)] = 0
    """The same as a share of the expected value: 0.2 is 20%."""


class Maintenance(Section):
    """A stretch of event time in which some keys are expected to misbehave."""

    start: datetime
    """When the window opens. Without an offset, on the clock of `model.timezone`."""
    duration: Annotated[Duration, Field(gt=0)]
    """How long it stays open."""
    repeat: Literal["1d", "1w"] | None = None
    """Open again at the same clock time each day or week."""
    keys: list[str] = ["*"]
    """Names or `*` patterns of the keys."""
    mute: bool = True
    """Tell nobody of incidents that open in the window, unless they outlast it."""
    learn: bool = True
    """Whether baselines learn from the window's records."""

    @model_validator(mode="after")
    def _closes(self) -> Self:
        if self.repeat and self.duration >= REPEATS[self.repeat].total_seconds():
            raise ValueError("duration must be shorter than repeat, or the window never closes")
        return self


class IncidentSettings(Section):
    """When a key's alarms become an incident."""

    for_: Span = Field(1, alias="for")
    """How long the alarms must go on before an incident opens: a number of records, or a duration such as "2m"."""
    recover_after: Annotated[Span, at_least(1)] = RECOVERY_RECORDS
    """How long a key must go without an alarm for its incident to resolve: a number of records, or a duration."""
    critical_after: Annotated[int, Field(ge=1)] = 5
    """An incident turns critical at this many severe alarms: those that score twice the threshold."""
    silent_after: Literal["auto", "off"] | Annotated[Duration, Field(gt=0)] = "auto"
    """When a key that sends nothing is reported. `auto` watches keys with a steady cadence, and pages nobody; a
    duration watches all keys, and gives a `warning`."""
    rule: list[Rule] = []
    """Direction and minimum effect, by feature."""
    maintenance: list[Maintenance] = []
    """Windows in which incidents are muted, or records not learned."""
    dashboard: str | None = None
    """A link for alerts. `{key}` and `{id}` are filled in."""
    runbook: str | None = None
    """Another link for alerts, filled in likewise."""


class Receiver(Section):
    """Somewhere to send incidents."""

    format: Literal["json", "alertmanager", "slack", "pagerduty", "kafka"] = "json"
    """What the receiver speaks."""
    name: str | None = None
    """Its name in logs and metrics, and of its undelivered notifications. Default: the format, numbered if repeated."""
    url: SecretStr | None = None
    """Where to post. For Alertmanager its base address is enough; PagerDuty has a default."""
    url_env: str | None = None
    """The environment variable that holds `url`."""
    secret: SecretStr | None = None
    """For `json` the signing secret (`whsec_...`), for `pagerduty` the routing key, for `alertmanager` a bearer
    token."""
    secret_env: str | None = None
    """The environment variable that holds `secret`."""
    topic: str | None = None
    """The topic of a `kafka` receiver."""
    min_severity: Severity | None = None
    """Tell this receiver only of incidents that reach this severity. By default `pagerduty` gets only `critical`,
    `slack` and `alertmanager` get all but familiar routine, and the others get all."""
    group_wait: Duration = 15
    """How long `slack` and `pagerduty` wait for more incidents to send as one message. 0 sends each at once."""

    @model_validator(mode="after")
    def _complete(self) -> Self:
        if (self.url and self.url_env) or (self.secret and self.secret_env):
            raise ValueError("give url and secret either directly or by their _env setting, not both")
        if (self.format == "kafka") != (self.topic is not None):
            raise ValueError('topic and format = "kafka" go together')
        if self.format == "pagerduty" and not (self.secret or self.secret_env):
            raise ValueError("pagerduty needs its routing key in secret_env or secret")
        if self.format not in ("kafka", "pagerduty") and not (self.url or self.url_env):
            raise ValueError(f"{self.format} needs url_env or url")
        return self
