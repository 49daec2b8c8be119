"""How often a sample's series come, and how far out of order."""

import math

import numpy as np

from mahalo.config.input import MAX_LATE_INTERVALS
from mahalo.survey import roles
from mahalo.survey.cells import Cells, Rhythm
from mahalo.survey.choice import Choice, Layout

_USUAL_INTERVAL = 10.0  # Telegraf's and collectd's default.
_COVERED_GAPS = 0.9  # Of those of irregular series, so that most intervals have a sample of each.
_LATE_QUANTILE = 0.999
_ROUND_STEPS = (86_400, 3600, 60, 5, 1, 0.1, 0.01, 0.001)
_JITTER = 0.05


def interval(rhythm: Rhythm) -> Choice:
    if rhythm.period is None:
        return Choice(_USUAL_INTERVAL, "A guess: no series came twice. Set it to the agent's own.")
    if rhythm.is_regular:
        return Choice(_rounded(rhythm.period), "Each series is sampled this often.")
    gap = float(np.quantile(rhythm.gaps[rhythm.gaps > 0], _COVERED_GAPS))
    return Choice(_rounded(gap), "Most series have a sample this often.")


def layout(cells: Cells, key: list[str], interval: Choice) -> Layout:
    """The key, the interval, and a lateness if the default would not do."""
    chosen = {"interval": interval}
    if key:
        chosen["key"] = Choice(key, "Each of its values gets a baseline.")
    groups = cells.groups(roles.stream(cells, key))
    order = np.argsort(groups, kind="stable")
    own_times = np.split(cells.batch.times[order], np.flatnonzero(np.diff(groups[order])) + 1)
    lags = np.concatenate([np.maximum.accumulate(times) - times for times in own_times])
    intervals = math.ceil(np.quantile(lags, _LATE_QUANTILE) / interval.value)
    if 1 < intervals <= MAX_LATE_INTERVALS:
        chosen["lateness"] = Choice(intervals * interval.value, "Samples came this much out of order.")
    return chosen


def _rounded(seconds: float) -> float:
    """
    >>> _rounded(14.98), _rounded(299), _rounded(0.2501)
    (15.0, 300.0, 0.25)
    """
    for step in _ROUND_STEPS:
        nearest = round(seconds / step) * step
        if abs(nearest - seconds) <= _JITTER * seconds:
            return round(float(nearest), 3)
    return max(round(seconds, 3), _ROUND_STEPS[-1])
