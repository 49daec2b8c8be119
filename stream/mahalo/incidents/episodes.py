"""The evidence against a key, from its first alarm until it is quiet again: a CUSUM that opens an incident at 1."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mahalo.arrays import Flags, Floats, Ints
from mahalo.model.jit import entry, inline
from mahalo.model.result import Result

# Scores here are on the scale of the default threshold. benchmarks/false_incidents.py checks these figures.
THRESHOLD = 3.0
# For an independent key, then an autocorrelated one, whose false alarms come in runs and whose faults last.
ALLOWANCE, SPAN, EXTREME = np.array([2.0, 3.5]), np.array([6.0, 24.0]), np.array([10.0, 15.0])
LEAST, MOST = 1 / 60, 0.45  # Weak alarms add up in the end, and two outliers of a heavy tail never do.
BARE = 1 / 6  # What an alarm at the threshold adds for an independent key.
DRAIN = 0.02
LATE_IN_A_ROW = 20
"""When this many records in a row are behind a key's clock, it is the clock that is wrong."""

GATHERING, WARNING, CRITICAL = range(3)
UNCHANGED, CHANGED, CHECKPOINT, RECOVERED, ADOPTED = range(5)

EPISODE = np.dtype(
    [(name, np.int64) for name in ("level", "muted", "records", "alarms", "quiet", "excuse", "offset", "index")]
    + [(name, np.float64) for name in ("evidence", "total", "peak", "started", "latest")]
    # The key's clock (0 until it is set), and its readings at the first and the latest alarm. See `_advance`.
    + [(name, np.float64) for name in ("clock", "first_at", "last_at")]
    + [("late", np.int64)]
)
Episodes = NDArray[np.void]


class Limits(NamedTuple):
    """A wait is (seconds, records): event time, or where that is 0 or unknown, a count."""

    opening: tuple[float, int]
    recovery: tuple[float, int]
    critical_after: int


class Rows(NamedTuple):
    """The columns of a batch that matter here."""

    slots: Ints
    """Each row's place in the table of episodes; -1 for a key that has none and does not alarm."""
    weight: Floats
    dismissed: Flags
    plain: Flags
    """These two are `rules.judge`'s."""
    score: Floats
    adopted: Flags
    muted: Flags
    times: Floats
    offsets: Ints


def weights(result: Result, *, distances: bool) -> Floats:
    """The evidence that each row adds; 0 unless it is an alarm."""
    rows, weight = np.flatnonzero(result.alarm), np.zeros(len(result))
    # A log probability grows with the square of a distance.
    score = THRESHOLD * np.minimum(result.score[rows] / result.threshold, 100) ** (2 if distances else 1)
    kind = 0 if result.temporal is None else result.temporal[rows].astype(int)
    weight[rows] = np.where(score >= EXTREME[kind], 1, np.clip((score - ALLOWANCE[kind]) / SPAN[kind], LEAST, MOST))
    return weight


@entry
def accumulate(table: Episodes, rows: Rows, limits: Limits, checkpoints: Ints) -> tuple[Ints, Ints, Episodes]:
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
        index[slot] = index[slot] + 1 if message[slot] == rows.offsets[row] else 0
        message[slot] = rows.offsets[row]
        if np.isnan(rows.score[row]):
            continue
        episode, change, time = table[slot], UNCHANGED, rows.times[row]
        if not (episode.alarms or limits.opening[0] or limits.recovery[0]):
            episode.clock = 0  # Only a duration makes it worth keeping the clock of a quiet key.
        now = _advance(episode, time)
        weight = _counted(episode, rows.weight[row], rows.dismissed[row], rows.plain[row])
        if rows.adopted[row]:
            change = ADOPTED
        elif weight:
            if not episode.alarms:
                episode.records = episode.quiet = episode.evidence = episode.total = episode.peak = 0
                episode.started, episode.offset, episode.index = time, rows.offsets[row], index[slot]
                episode.first_at = now
            episode.latest = time
            change = _alarm(episode, weight, rows.score[row], now, rows.muted[row], limits)
            numbers[row] = episode.alarms
            if not change and episode.alarms in checkpoints:
                change = CHECKPOINT
        elif episode.alarms:
            change = _calm(episode, now, limits)
        if change and episode.level:
            changes[row], copies[copied] = change, episode
            copied += 1
        if change >= RECOVERED:
            episode.alarms = episode.level = 0
    return numbers, changes, copies[:copied]


@inline
def _advance(episode: Any, time: float) -> float:
    """Move the key's clock on to a record's time, and return its reading. A late record takes no time."""
    if np.isnan(time):
        return time
    if time >= episode.clock or episode.clock == 0:
        episode.clock = time
        episode.late = 0
        return time
    episode.late += 1
    if episode.late >= LATE_IN_A_ROW:  # Set the clock back, and keep the time that the waits have run.
        episode.first_at = time - (episode.clock - episode.first_at)
        episode.last_at = time - (episode.clock - episode.last_at)
        episode.clock = time
        episode.late = 0
    return float(episode.clock)


@inline
def _counted(episode: Any, weight: float, dismissed: bool, plain: bool) -> float:
    """The weight that the rules leave a row.

    A dismissed change keeps scores high for a while after it ends, and its blame may fall on any feature. So while
    most alarms of a run have been dismissed, only a plain fault counts, and as no more than a bare alarm.
    """
    if not weight:
        episode.excuse //= 2
        return 0.0
    excused = dismissed or episode.excuse > 0
    episode.excuse = max(episode.excuse + (1 if dismissed else -1), 0)
    return BARE * plain if excused else weight


@inline
def _alarm(episode: Any, weight: float, score: float, now: float, muted: bool, limits: Limits) -> int:
    episode.records += episode.quiet + 1
    episode.alarms += 1
    episode.total += weight
    episode.quiet, episode.last_at, episode.peak = 0, now, max(episode.peak, score)
    episode.evidence = min(episode.evidence + weight, 1)

    before = episode.level, episode.muted
    episode.muted = muted and (episode.muted or not episode.level)
    if episode.level or (episode.evidence == 1 and _over(limits.opening, now - episode.first_at, episode.records)):
        episode.level = CRITICAL if episode.total >= limits.critical_after else WARNING
    return CHANGED if (episode.level, episode.muted) != before else UNCHANGED


@inline
def _calm(episode: Any, now: float, limits: Limits) -> int:
    episode.quiet += 1
    episode.evidence = max(episode.evidence - DRAIN, 0)
    faded = not episode.level and not episode.evidence
    return RECOVERED if faded or _over(limits.recovery, now - episode.last_at, episode.quiet) else UNCHANGED


@inline
def _over(wait: tuple[float, int], seconds: float, records: int) -> bool:
    if not wait[0] or np.isnan(seconds):
        return records >= wait[1]
    return seconds >= wait[0]
