"""What the user has said does not matter: some directions, small effects, and times of maintenance."""

from collections.abc import Sequence
from datetime import UTC, datetime
from functools import lru_cache
from zoneinfo import ZoneInfo

import numpy as np

from mahalo.arrays import Flags, Floats, Ints
from mahalo.config import Config
from mahalo.config.alerting import REPEATS, Maintenance, Rule
from mahalo.config.input import matches
from mahalo.model.result import RANGE_SIGMAS, Result
from mahalo.records.batch import Names

# Beyond this a feature is at fault in its own right, even if another is more to blame.
PLAIN_SIGMAS = 5.0
_matches = lru_cache(maxsize=1 << 17)(matches)
_YEAR_9000 = datetime(9000, 1, 1, tzinfo=UTC).timestamp()


def judge(result: Result, rules: list[Rule]) -> tuple[Flags, Flags]:
    """Which alarms are chiefly due to a change that does not matter, and which plainly show one that does."""
    rows, (dismissed, plain) = np.flatnonzero(result.alarm), np.zeros((2, len(result)), bool)
    if rules and len(rows) and result.features:
        matters, sigmas = _effects(result, rows, rules)
        dismissed[rows] = ~matters[np.arange(len(rows)), result.ranking(rows, 1)[:, 0]]
        plain[rows] = (matters & (sigmas > PLAIN_SIGMAS)).any(axis=1)
    return dismissed, plain


def _effects(result: Result, rows: Ints, rules: list[Rule]) -> tuple[Flags, Floats]:
    """For each row and feature, whether its change passes its rule, and how many standard deviations it is."""
    observed, expected, spread, implied, implied_spread, _ = (part[rows] for part in result.evidence)
    # As in `Result.cause`: a value within its range is judged against what the other features imply.
    related = (abs(observed - expected) <= RANGE_SIGMAS * spread) & (
        abs(observed - implied) > RANGE_SIGMAS * implied_spread
    )
    with np.errstate(all="ignore"):
        sigmas = abs(observed - expected) / spread
    expected = np.where(related, implied, expected)
    change, matters = observed - expected, np.ones(observed.shape, bool)
    for rule in reversed(rules):
        columns = _matching(result.features, rule.features)
        effect = {"up": change, "down": -change, "both": abs(change)}[rule.direction][:, columns]
        least = np.maximum(rule.min_change, rule.min_relative_change * abs(expected[:, columns]))
        matters[:, columns] = effect >= least
    return matters, sigmas


def muted(config: Config, keys: Names, times: Floats) -> Flags:
    """Which rows fall in a maintenance window that mutes."""
    return _in_any([window for window in config.incident.maintenance if window.mute], config, keys, times)


def learnable(config: Config, keys: Names, times: Floats) -> Flags | None:
    """Which rows may be learned; None for all."""
    windows = [window for window in config.incident.maintenance if not window.learn]
    return ~_in_any(windows, config, keys, times) if windows else None


def _in_any(windows: list[Maintenance], config: Config, keys: Names, times: Floats) -> Flags:
    inside = np.zeros(len(times), bool)
    for window in windows:
        during = _during(window, ZoneInfo(config.model.timezone), times)
        if during.any():
            inside |= during & _matching(keys.names, window.keys)[keys.codes]
    return inside


def _during(window: Maintenance, zone: ZoneInfo, times: Floats) -> Flags:
    first = window.start if window.start.tzinfo else window.start.replace(tzinfo=zone)
    starts = [first.timestamp()]
    if window.repeat:
        period = REPEATS[window.repeat]
        turns = np.unique((times[(times >= starts[0]) & (times < _YEAR_9000)] - starts[0]) // period.total_seconds())
        # Adding days keeps the clock time, so daylight saving can move a start into a neighbouring turn.
        starts += [(first + turn * period).timestamp() for turn in np.unique([turns - 1, turns, turns + 1]) if turn > 0]
    since = times - np.array(starts)[np.searchsorted(starts, times, side="right") - 1]
    return np.asarray((since >= 0) & (since < window.duration))


def _matching(names: Sequence[str], patterns: list[str]) -> Flags:
    if "*" in patterns:
        return np.ones(len(names), bool)
    return np.fromiter(map(_matches, names, [tuple(patterns)] * len(names)), bool, len(names))
