"""The config in the plain numbers that compiled code reads."""

from typing import NamedTuple, get_args

from mahalo.config import Config
from mahalo.config.model import Regularizer

AUTO, RIDGE, LEDOIT_WOLF, DIAGONAL, PCA, PINV = range(6)
DAY = 86_400.0
WEEK = 7 * DAY
SEASONS = {None: (0.0, 0), "1d": (DAY, 96), "1w": (WEEK, 336)}
"""The period, and how many knots describe it."""


class Rules(NamedTuple):
    classic: bool
    decay: float
    memory: float
    """About how many records the baseline rests on."""
    window: int
    """0 for none, as with `refresh_every`, `warmup` and `period`."""
    refresh_every: int
    warmup: int
    regularizer: int
    ridge: float
    variance_kept: float
    normalize: bool
    period: float
    knots: int
    adopt_records: float
    adopt_seconds: float
    """How long a change must last to be adopted. One of the two is 0, or by default both are."""
    frozen: bool
    quantile: bool
    false_alarm_rate: float
    sensitivity: float
    finds_onsets: bool
    """False where the user has said what an alarm is, so that any alarm may start an incident."""

    @classmethod
    def of(cls, config: Config) -> "Rules":
        model = config.model
        return cls(
            model.preset == "classic",
            model.decay,
            float(model.window or 1 / max(1 - model.decay, 1e-12)),
            model.window or 0,
            model.refresh_every or 0,
            model.warmup or 0,
            get_args(Regularizer).index(model.regularizer),
            model.ridge,
            model.variance_kept,
            model.normalize,
            *SEASONS[model.season],
            float(model.adopt_after) if isinstance(model.adopt_after, int) else 0.0,
            model.adopt_after if isinstance(model.adopt_after, float) else 0.0,
            model.frozen,
            config.alarm.threshold == "quantile",
            config.alarm.false_alarm_rate,
            config.alarm.sensitivity,
            model.preset == "auto" and config.alarm.threshold == "auto",
        )
