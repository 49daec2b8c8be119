"""The evidence against a key, from its first alarm until it is quiet again: a CUSUM of capped scores.

Scores arrive as strengths, in units of the alarm threshold.
"""

from typing import Any, NamedTuple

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
UNCHANGED, CHANGED, RECOVERED, ADOPTED = range(4)

EPISODE = np.dtype(
    [(name, np.int64) for name in ("level", "muted", "records", "alarms", "extremes", "quiet", "offset", "index")]
    + [(name, np.float64) for name in ("evidence", "peak", "started", "latest")]
)
Episodes = NDArray[np.void]


class Wait(NamedTuple):
    """A stretch that is over once both amounts have passed."""

    records: int
    seconds: float

    @classmethod
    def of(cls, span: int | float) -> "Wait":
        return cls(span, 0.0) if isinstance(span, int) else cls(1, span)


class Limits(NamedTuple):
    opening: Wait
    recovery: Wait
    critical_after: int


class Rows(NamedTuple):
    """The columns of a batch that matter here."""

    slots: Ints
    """Each row's place in the table of episodes; -1 for a key that has none and does not alarm."""
    strength: Floats
    """0 unless the row is an alarm that counts."""
    score: Floats
    adopted: Flags
    muted: Flags
    times: Floats
    offsets: Ints


@njit(cache=True)
def advance(table: Episodes, rows: Rows, limits: Limits) -> tuple[Ints, Ints, Episodes]:
    """Step the episodes through the rows.

    Returns each row's number among its episode's alarms (0 for none), what it changed, and a copy of the episode at
    each change.
    """
    numbers, changes = np.zeros(len(rows.slots), np.int64), np.zeros(len(rows.slots), np.int64)
    copies, copied = np.empty(len(rows.slots), EPISODE), 0
    for row, slot in enumerate(rows.slots):
        if slot < 0 or np.isnan(rows.score[row]):
            continue
        episode, change = table[slot], UNCHANGED
        if rows.adopted[row]:
            change = ADOPTED if episode.level else UNCHANGED
        elif rows.strength[row]:
            change = _alarm(episode, rows, row, limits)
            numbers[row] = episode.alarms
        elif episode.alarms:
            change = _calm(episode, rows.times[row], limits)
        if change:
            changes[row], copies[copied] = change, episode
            copied += 1
        if rows.adopted[row] or change == RECOVERED or (not episode.level and episode.evidence <= 0):
            episode.alarms = episode.level = 0
    return numbers, changes, copies[:copied]


@njit(cache=True)
def _alarm(episode: Any, rows: Rows, row: int, limits: Limits) -> int:
    strength, time = rows.strength[row], rows.times[row]
    if not episode.alarms:
        episode.records = episode.extremes = episode.quiet = episode.evidence = episode.peak = 0
        episode.started, episode.offset, episode.index = time, rows.offsets[row], _index_in_message(rows, row)
    episode.records += episode.quiet + 1
    episode.alarms += 1
    episode.extremes += strength >= EXTREME
    episode.quiet, episode.latest, episode.peak = 0, time, max(episode.peak, rows.score[row])
    weight = ENOUGH if strength >= EXTREME else min(strength, CAP) - ALLOWANCE
    episode.evidence = min(episode.evidence + weight, ENOUGH)

    before = episode.level, episode.muted
    episode.muted = rows.muted[row] and (episode.muted or not episode.level)
    if episode.level or (episode.evidence >= ENOUGH and _over(limits.opening, episode.records, time - episode.started)):
        episode.level = CRITICAL if episode.extremes >= limits.critical_after else WARNING
    return CHANGED if episode.level and (episode.level, episode.muted) != before else UNCHANGED


@njit(cache=True)
def _calm(episode: Any, time: float, limits: Limits) -> int:
    episode.quiet += 1
    episode.evidence = max(episode.evidence - DRAIN, 0)
    return RECOVERED if episode.level and _over(limits.recovery, episode.quiet, time - episode.latest) else UNCHANGED


@njit(cache=True)
def _over(wait: Wait, records: int, seconds: float) -> bool:
    # Written so that unknown (NaN) and backward time do not hold up a wait that counts records.
    return records >= wait.records and not (wait.seconds and seconds < wait.seconds)


@njit(cache=True)
def _index_in_message(rows: Rows, row: int) -> int:
    """How many records of the same key come before this one in its message."""
    index, earlier = 0, row - 1
    while earlier >= 0 and rows.offsets[earlier] == rows.offsets[row]:
        index += int(rows.slots[earlier] == rows.slots[row])
        earlier -= 1
    return index
