"""The config in the plain numbers that compiled code reads."""

from typing import NamedTuple, get_args

import numpy as np

from mahalo.arrays import Floats
from mahalo.config import Config
from mahalo.config.model import Regularizer

AUTO, RIDGE, LEDOIT_WOLF, DIAGONAL, PCA, PINV = range(6)
DAY = 86_400.0
SEASONS = {None: (0.0, 0), "1d": (DAY, 96), "1w": (7 * DAY, 336)}
P = np.zeros(96)
for _k, _v in {
    0: 1,
    1: 0.5,
    2: 1,
    3: 1,
    4: 0.1,
    5: 0.15,
    6: 0.5,
    7: 0.3,
    8: 1,
    9: 1,
    10: 1,
    11: 8,
    12: 0.3,
    13: 1.0,
    14: 4.5,
    15: 3,
    16: 10,
    17: 64,
    18: 7,
    19: 1,
    20: 0.15,
    21: 1,
    22: 1,
    23: 2,
    24: 3,
    26: 0.7,
    27: 10,
    28: 1,
    33: 100,
    32: 2,
    64: 0.02,
    65: 0.15,
    66: 2,
    67: 3,
    68: 0.4,
    69: 20,
    70: 20,
    73: 0,
    86: 0.7,
    87: 0.5,
    88: 1,
    89: 16,
    90: 3,
    91: 8,
    74: 0.6,
    75: 1.2,
    76: 0.5,
    77: 0,
    78: 20,
    79: 0.1,
    80: 5,
    81: 1,
    82: 1,
    83: 1.5,
    84: 2,
    85: 1,
    72: 1,
    34: 2,
    35: 1,
    36: 0,
    37: 1,
    38: 0.3,
    39: 3,
    40: 40,
    42: 1,
    43: 1,
    44: 1,
    45: 1,
    46: 0.5,
    60: 2,
    61: 2.5,
    62: 3,
    48: 1,
    49: 1,
    50: 1,
    51: 1,
    54: 0.02,
    55: 0.01,
}.items():
    P[_k] = _v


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
    p: Floats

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
            P,
        )
