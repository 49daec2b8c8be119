"""The config in the plain numbers that compiled code reads."""

from typing import NamedTuple, get_args

from mahalo.config import Config
from mahalo.config.model import Regularizer

AUTO, RIDGE, LEDOIT_WOLF, DIAGONAL, PCA, PINV = range(6)
DAY = 86_400.0
SEASONS = {None: (0.0, 0), "1d": (DAY, 96), "1w": (7 * DAY, 336)}
"""The period, and how many knots describe it."""


class Rules(NamedTuple):
    classic: bool
    decay: float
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
    adopt_after: float
    adopt_in_seconds: bool
    frozen: bool
    quantile: bool
    false_alarm_rate: float

    @classmethod
    def of(cls, config: Config) -> "Rules":
        model = config.model
        return cls(
            model.preset == "classic",
            model.decay,
            model.window or 0,
            model.refresh_every or 0,
            model.warmup or 0,
            get_args(Regularizer).index(model.regularizer),
            model.ridge,
            model.variance_kept,
            model.normalize,
            *SEASONS[model.season],
            float(model.adopt_after),
            isinstance(model.adopt_after, float),
            model.frozen,
            config.alarm.threshold == "quantile",
            config.alarm.false_alarm_rate,
        )
