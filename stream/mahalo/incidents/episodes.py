"""The evidence against a key, from its first alarm until it is quiet again: a CUSUM of capped scores.

Scores arrive as strengths, in units of the alarm threshold.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar, cast

import numpy as np
from numba import njit
from numpy.typing import NDArray

from mahalo.arrays import Flags, Floats, Ints

# Chosen with benchmarks/false_incidents.py.
ALLOWANCE = 0.5  # An alarm adds its strength less this,
CAP = 2.5  # counted up to here, so that a few outliers of a heavy tail are not enough.
DRAIN = 0.5  # A record without an alarm takes this away.
ENOUGH = 4.5
EXTREME = 5.0  # An alarm this strong is enough by itself.

GATHERING, WARNING, CRITICAL = range(3)
UNCHANGED, CHANGED, CHECKPOINT, RECOVERED, ADOPTED = range(5)

_COUNTS = ("level", "muted", "records", "alarms", "extremes", "quiet", "excuse", "offset", "index")
EPISODE = np.dtype(
    [(name, "i8") for name in _COUNTS] + [(name, "f8") for name in ("evidence", "peak", "started", "latest")]
)
Episodes = NDArray[np.void]
F = TypeVar("F", bound=Callable[..., Any])


class Wait(NamedTuple):
    """A stretch of event time or, where that is 0 or unknown, of records."""

    seconds: float
    records: int

    @classmethod
    def of(cls, span: int | float, records: int) -> "Wait":
        return cls(0.0, span) if isinstance(span, int) else cls(span, records)


class Limits(NamedTuple):
    opening: Wait
    recovery: Wait
    critical_after: int


class Rows(NamedTuple):
    """The columns of a batch that matter here."""

    slots: Ints
    """Each row's place in the table of episodes; -1 for a key that has none and does not alarm."""
    strength: Floats
    """0 unless the row is an alarm."""
    dismissed: Flags
    plain: Flags
    """These two are `rules.judge`'s."""
    score: Floats
    adopted: Flags
    muted: Flags
    times: Floats
    offsets: Ints


def _compiled(function: F) -> F:
    return cast(F, njit(function, cache=True))


@_compiled
def follow(table: Episodes, rows: Rows, limits: Limits, checkpoints: Ints) -> tuple[Ints, Ints, Episodes]:
    """Step the episodes through the rows.

    Returns each row's number among its episode's alarms (0 for none), what it changed, and a copy of the episode at
    each change.
    """
    numbers, changes = np.zeros(len(rows.slots), np.int64), np.zeros(len(rows.slots), np.int64)
    copies, copied = np.empty(len(rows.slots), EPISODE), 0
    message, index = np.full(len(table), -1), np.zeros(len(table), np.int64)
    for row, slot in enumerate(rows.slots):
        if slot < 0:
            continue
        # Records of one message share an offset, so an episode is also named by its place among its key's.
        index[slot], message[slot] = index[slot] + 1 if message[slot] == rows.offsets[row] else 0, rows.offsets[row]
        if np.isnan(rows.score[row]) and not rows.adopted[row]:
            continue
        episode, change = table[slot], UNCHANGED
        strength = _counted(episode, rows, row)
        if rows.adopted[row]:
            change = ADOPTED if episode.level else UNCHANGED
        elif strength:
            if not episode.alarms:
                _begin(episode, rows.times[row], rows.offsets[row], index[slot])
            change = _alarm(episode, strength, rows.score[row], rows.times[row], rows.muted[row], limits)
            numbers[row] = episode.alarms
            if episode.level and not change and episode.alarms in checkpoints:
                change = CHECKPOINT
        elif episode.alarms:
            change = _calm(episode, rows.times[row], limits)
        if change:
            changes[row], copies[copied] = change, episode
            copied += 1
        if rows.adopted[row] or change == RECOVERED or (not episode.level and episode.evidence <= 0):
            episode.alarms = episode.level = 0
    return numbers, changes, copies[:copied]


@_compiled
def _counted(episode: Any, rows: Rows, row: int) -> float:
    """The strength that the rules leave a row.

    A dismissed change keeps scores high for a while after it ends, and its blame may fall on any feature. So while
    most alarms of a run have been dismissed, only a plain fault counts, and as no more than a bare alarm.
    """
    if not rows.strength[row]:
        episode.excuse //= 2
        return 0.0
    excused = rows.dismissed[row] or episode.excuse > 0
    episode.excuse = max(episode.excuse + (1 if rows.dismissed[row] else -1), 0)
    return 1.0 * rows.plain[row] if excused else rows.strength[row]  # type: ignore[no-any-return]


@_compiled
def _begin(episode: Any, time: float, offset: int, index: int) -> None:
    episode.records = episode.extremes = episode.quiet = episode.evidence = episode.peak = 0
    episode.started, episode.offset, episode.index = time, offset, index


@_compiled
def _alarm(episode: Any, strength: float, score: float, time: float, muted: bool, limits: Limits) -> int:
    episode.records += episode.quiet + 1
    episode.alarms += 1
    episode.extremes += strength >= EXTREME
    episode.quiet, episode.latest, episode.peak = 0, time, max(episode.peak, score)
    weight = ENOUGH if strength >= EXTREME else min(strength, CAP) - ALLOWANCE
    episode.evidence = min(episode.evidence + weight, ENOUGH)

    before = episode.level, episode.muted
    episode.muted = muted and (episode.muted or not episode.level)
    if episode.level or (episode.evidence >= ENOUGH and _over(limits.opening, episode.records, time - episode.started)):
        episode.level = CRITICAL if episode.extremes >= limits.critical_after else WARNING
    return CHANGED if episode.level and (episode.level, episode.muted) != before else UNCHANGED


@_compiled
def _calm(episode: Any, time: float, limits: Limits) -> int:
    episode.quiet += 1
    episode.evidence = max(episode.evidence - DRAIN, 0)
    return RECOVERED if episode.level and _over(limits.recovery, episode.quiet, time - episode.latest) else UNCHANGED


@_compiled
def _over(wait: Wait, records: int, seconds: float) -> bool:
    if not wait.seconds or np.isnan(seconds):
        return records >= wait.records
    return abs(seconds) >= wait.seconds  # One time stamp far in the future must not make the wait endless.
