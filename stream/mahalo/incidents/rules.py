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
from mahalo.model.result import FROZEN, MISSING, RELATIONSHIP, Result
from mahalo.records.batch import Names

PLAIN_SIGMAS = 5.0
"""Beyond this a feature is at fault in its own right, even if another is more to blame."""
_LATEST_TIME = datetime(9000, 1, 1, tzinfo=UTC).timestamp()
"""A later time stamp could overflow a `datetime`, so no repeat of a window is sought for it."""

_matches = lru_cache(maxsize=1 << 17)(matches)  # Room for the keys of a full partition under a few windows.


def judge(result: Result, rows: Ints, rules: list[Rule]) -> tuple[Flags, Flags]:
    """Which of these alarms are chiefly due to a change that does not matter, and which plainly show one that does."""
    if not (rules and len(rows) and result.features):
        return np.zeros(len(rows), bool), np.zeros(len(rows), bool)
    matters, sigmas = _effects(result, rows, rules)
    most_to_blame = result.ranking(rows, 1)[:, 0]
    plain = np.asarray((matters & (sigmas > PLAIN_SIGMAS)).any(axis=1))
    return ~matters[np.arange(len(rows)), most_to_blame], plain


def _effects(result: Result, rows: Ints, rules: list[Rule]) -> tuple[Flags, Floats]:
    """For each row and feature, whether its change passes its rule, and how many standard deviations it is."""
    evidence = result.evidence
    observed = evidence.observed[rows]
    finding = evidence.finding[rows]
    with np.errstate(all="ignore"):
        sigmas = abs(observed - evidence.expected[rows]) / evidence.spread[rows]
    expected = np.where(finding == RELATIONSHIP, evidence.implied[rows], evidence.expected[rows])
    change = observed - expected
    effects = {"up": change, "down": -change, "both": abs(change)}

    matters = np.ones(observed.shape, bool)
    for rule in reversed(rules):  # So that the first rule that matches a feature has the last word.
        columns = _matching(result.features, rule.features)
        least = np.maximum(rule.min_change, rule.min_relative_change * abs(expected[:, columns]))
        matters[:, columns] = effects[rule.direction][:, columns] >= least
    # A dead sensor has no direction or size that a rule could dismiss.
    return matters | (finding == FROZEN) | (finding == MISSING), sigmas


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
    starts = _starts(window, zone, times)
    latest_start = starts[np.searchsorted(starts, times, side="right") - 1]
    elapsed = times - latest_start
    return np.asarray((elapsed >= 0) & (elapsed < window.duration))


def _starts(window: Maintenance, zone: ZoneInfo, times: Floats) -> Floats:
    """When the window first opens, and each repeat that may hold one of `times`, in order."""
    first = window.start if window.start.tzinfo else window.start.replace(tzinfo=zone)
    starts = [first.timestamp()]
    if window.repeat:
        period = REPEATS[window.repeat]
        later = times[(times >= starts[0]) & (times < _LATEST_TIME)]
        repeats = np.unique((later - starts[0]) // period.total_seconds())
        # Adding days keeps the clock time, so daylight saving can move a start into a neighbouring period.
        nearby = np.unique([repeats - 1, repeats, repeats + 1])
        starts += [(first + repeat * period).timestamp() for repeat in nearby if repeat > 0]
    return np.array(starts)


def _matching(names: Sequence[str], patterns: list[str]) -> Flags:
    if "*" in patterns:
        return np.ones(len(names), bool)
    hashable = tuple(patterns)
    return np.fromiter((_matches(name, hashable) for name in names), bool, len(names))
