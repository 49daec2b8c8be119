"""Settings of the baseline and of its alarms."""

from pathlib import Path
from typing import Annotated, Literal, Self
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from pydantic import Field, field_validator, model_validator

from mahalo.config.section import Section, Span, at_least

Regularizer = Literal["auto", "ridge", "ledoit-wolf", "diagonal", "pca", "pinv"]
DEFAULT_HALF_LIFE = 20_000.0


class ModelSettings(Section):
    """What each key's baseline is, and how it learns."""

    preset: Literal["auto", "classic"] = "auto"
    """`auto` finds modes, uses temporal evidence and does not learn outages. `classic` is one Gaussian that learns
    every record."""
    half_life: Annotated[float, Field(ge=1)] | None = None
    """Records after which a record's weight has halved. 20,000 unless `forgetting` or `window` is set."""
    forgetting: Annotated[float, Field(ge=0.5, le=1)] | None = None
    """The factor by which each record scales the weight of those before it. 1 never forgets."""
    window: Annotated[int, Field(ge=2, le=1_000_000)] | None = None
    """Learn from exactly this many of the latest records. Each key stores them."""
    refresh_every: Annotated[int, Field(ge=1)] | None = None
    """Records of a key between refreshes of its whitening matrix: by default 256, or 4 per feature if that is more.
    A young key refreshes sooner."""
    warmup: Annotated[int, Field(ge=2)] | None = None
    """Records a key learns before it is scored. By default it follows from the number of features."""
    regularizer: Regularizer = "auto"
    """How the standardised covariance is made invertible. `auto` keeps its condition number under 1e6."""
    ridge: Annotated[float, Field(gt=0)] = 1e-6
    """What `ridge` adds to the diagonal of the standardised covariance."""
    variance_kept: Annotated[float, Field(gt=0, le=1)] = 0.99
    """The share of variance that `pca` keeps."""
    normalize: bool = False
    """Scale each record to unit length first, as is usual for embeddings."""
    season: Literal["1d", "1w"] | None = None
    """Learn a daily, or a daily and weekly, pattern on event time and judge what it leaves."""
    timezone: str = "UTC"
    """The IANA time zone whose clock the season follows."""
    adopt_after: Annotated[Span, at_least(10)] | None = None
    """How long a change must last to become the new normal: 10 or more records, or a duration such as "6h". By
    default 12 hours, or less for a young key, and 1,500 records if they have no time."""
    reference: Path | None = None
    """A file from `mahalo fit`. New keys start from it and need no warm-up."""
    frozen: bool = False
    """Score against `reference` and never learn."""

    @field_validator("timezone")
    @classmethod
    def _known_zone(cls, name: str) -> str:
        try:
            ZoneInfo(name)
        except (ZoneInfoNotFoundError, ValueError, OSError):
            raise ValueError(f"{name!r} is not a time zone; write it like Europe/Berlin") from None
        return name

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if sum(value is not None for value in (self.half_life, self.forgetting, self.window)) > 1:
            raise ValueError("set only one of half_life, forgetting and window")
        if self.frozen and self.reference is None:
            raise ValueError("frozen needs a reference; make one with `mahalo fit`")
        return self

    @property
    def decay(self) -> float:
        """The forgetting factor that these settings amount to."""
        if self.window is not None:
            return 1.0
        if self.forgetting is not None:
            return self.forgetting
        half_life = self.half_life or DEFAULT_HALF_LIFE
        return float(0.5 ** (1 / half_life))


class AlarmSettings(Section):
    """When a single record is an alarm."""

    threshold: Literal["auto", "chi2", "quantile"] | Annotated[float, Field(gt=0)] = "auto"
    """`auto` is calibrated on each key's own tail, `chi2` assumes Gaussian records, `quantile` is the key's empirical
    quantile, and a number is a fixed distance."""
    false_alarm_rate: Annotated[float, Field(ge=1e-12, le=0.25)] = 0.001
    """The share of clean records that may alarm."""
    sensitivity: Annotated[float, Field(ge=0.1, le=10)] = 1.0
    """How readily incidents open. At 2, half of the usual evidence is enough; at 0.5 it takes twice as much."""
