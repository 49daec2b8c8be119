"""A key's episodes, each from its first alarm until it is quiet again. This part runs for every record."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mahalo.arrays import Flags, Floats, Ints
from mahalo.incidents import waits
from mahalo.incidents.waits import Wait
from mahalo.model.jit import entry, inline

LANES = 3
"""The most episodes that a key has at once. A further fault joins the newest."""
DRAIN = 0.02
"""What each record without an alarm takes from an episode's evidence, which opens an incident at 1."""
JOIN_RECORDS = 20
"""An onset this soon after another belongs to the same fault, which is still spreading."""

GATHERING, WARNING, CRITICAL = range(3)
UNCHANGED, CHANGED, RECOVERED, ADOPTED = range(4)

EPISODE = np.dtype(
    [
        ("level", np.int64),
        ("muted", np.int64),
        ("serial", np.int64),  # Higher for a later episode of the key.
        ("offset", np.int64),
        ("index", np.int64),  # Its first alarm's place among the key's records of that offset.
        ("alarms", np.int64),
        ("severe", np.int64),
        ("records", np.int64),  # From the first alarm to the latest.
        ("quiet", np.int64),  # Records since the latest alarm.
        ("onset_at", np.int64),  # The value of `records` at the latest onset; 0 before the first.
        ("lead", np.float64),  # The id of the feature most to blame for the first onset.
        ("evidence", np.float64),
        ("peak", np.float64),
        ("started", np.float64),
        ("latest", np.float64),
        ("first_at", np.float64),  # The key's clock at the first alarm, and at the latest.
        ("last_at", np.float64),
    ]
)
KEY = np.dtype([("clock", np.float64), ("late", np.int64), ("excuse", np.int64), ("episodes", EPISODE, LANES)])
EVENT = np.dtype([("row", np.int64), ("lane", np.int64), ("change", np.int64)])
Table = NDArray[np.void]


class Limits(NamedTuple):
    opening: Wait
    recovery: Wait
    critical_after: int


class Rows(NamedTuple):
    """The columns of a batch that matter here."""

    slots: Ints
    """Each row's place in the table of keys; -1 for a key that has none and does not alarm."""
    score: Floats
    adopted: Flags
    muted: Flags
    times: Floats
    offsets: Ints
    alarm: Ints
    """Each row's place among the `Alarms`; -1 for none."""


class Alarms(NamedTuple):
    """An entry for each row that alarms."""

    weight: Floats
    """What it adds to its episode's evidence."""
    excused_weight: Floats
    """What it adds while a rule excuses the key."""
    severe: Flags
    """Whether it counts towards `incident.critical_after`."""
    dismissed: Flags
    """Whether a rule dismisses the feature most to blame."""
    onset: Floats
    temporal: Flags
    """These two are the result's."""
    lead: Floats
    """The id of the feature most to blame."""
    at_fault: Flags
    """(alarms, features): whether anything is wrong with each feature of `ids`."""
    ids: Floats


@entry
def accumulate(table: Table, rows: Rows, alarms: Alarms, limits: Limits, sampled: Flags) -> tuple[Table, Table]:
    """Step the episodes through the rows. Returns the events, and a copy of the episode at each.

    An event is a change of an incident, a new peak, or an alarm whose number within its episode `sampled` marks.
    Past the end of `sampled`, it is one in as many.
    """
    events = np.empty(LANES * len(rows.slots), EVENT)
    copies = np.empty(len(events), EPISODE)
    count = 0
    message = np.full(len(table), -1)
    index = np.zeros(len(table), np.int64)
    for row, slot in enumerate(rows.slots):
        if slot < 0:
            continue
        # Records of one message share an offset, so an episode is also named by its place among its key's.
        index[slot] = index[slot] + 1 if message[slot] == rows.offsets[row] else 0
        message[slot] = rows.offsets[row]
        if np.isnan(rows.score[row]):
            continue
        key = table[slot]
        alarm = rows.alarm[row]
        now = waits.read_clock(key, rows.times[row], limits.opening.seconds + limits.recovery.seconds > 0)
        excused = _update_excuse(key, alarms, alarm)
        weight = 0.0
        if alarm >= 0:
            weight = alarms.excused_weight[alarm] if excused else alarms.weight[alarm]
        owner = _owner(key, alarms, alarm) if weight else -1
        for lane in range(LANES):
            episode = key.episodes[lane]
            change = UNCHANGED
            noted = False
            if rows.adopted[row]:
                change = ADOPTED
            elif lane == owner or (weight and episode.level and _goes_on(episode, alarms, alarm)):
                if not episode.alarms:
                    _begin(key, episode, rows.times[row], now, rows.offsets[row], index[slot])
                noted = rows.score[row] > episode.peak or _is_sampled(episode.alarms + 1, sampled)
                _count_alarm(episode, weight, rows.score[row], rows.times[row], now)
                episode.severe += alarms.severe[alarm] and not excused
                if lane == owner and alarms.onset[alarm]:
                    _count_onset(episode, alarms.lead[alarm], alarms.temporal[alarm])
                change = _raise_level(episode, now, rows.muted[row], limits)
            elif weight and episode.level and _is_hidden(episode, alarms, alarm):
                _count_alarm(episode, weight, episode.peak, rows.times[row], now)
            elif episode.alarms:
                change = _count_quiet(episode, now, limits)
            if noted or (change and episode.level):
                events[count].row = row
                events[count].lane = lane
                events[count].change = change
                copies[count] = episode
                count += 1
            if change >= RECOVERED:
                episode.alarms = 0
                episode.level = GATHERING
    return events[:count], copies[:count]


@inline
def _is_sampled(number: int, sampled: Flags) -> bool:
    return bool(sampled[number] if number < len(sampled) else number % len(sampled) == 0)


@inline
def _update_excuse(key: Any, alarms: Alarms, alarm: int) -> bool:
    """Whether the rules excuse a row.

    A dismissed change keeps scores high for a while after it ends, and its blame may fall on any feature. So the key
    is excused while most alarms of a run have been dismissed.
    """
    if alarm < 0:
        key.excuse //= 2
        return False
    excused = alarms.dismissed[alarm] or key.excuse > 0
    key.excuse = max(key.excuse + (1 if alarms.dismissed[alarm] else -1), 0)
    return bool(excused)


@inline
def _goes_on(episode: Any, alarms: Alarms, alarm: int) -> bool:
    """Whether the feature that led the episode is still at fault."""
    column = np.searchsorted(alarms.ids, episode.lead)
    return bool(column < len(alarms.ids) and alarms.ids[column] == episode.lead and alarms.at_fault[alarm, column])


@inline
def _is_hidden(episode: Any, alarms: Alarms, alarm: int) -> bool:
    """Whether a further fault's onset hides an episode that was in full flow.

    Such an onset is explained against where the key has lately been, and there the earlier fault looks usual.
    """
    return bool(alarms.onset[alarm] and not episode.quiet)


@inline
def _owner(key: Any, alarms: Alarms, alarm: int) -> int:
    """The lane of the episode that an alarm belongs to. It is a free one if the alarm starts an episode."""
    free = -1
    oldest = -1
    newest = -1
    for lane in range(LANES - 1, -1, -1):
        episode = key.episodes[lane]
        if not episode.alarms:
            free = lane
            continue
        if oldest < 0 or episode.serial < key.episodes[oldest].serial:
            oldest = lane
        if newest < 0 or episode.serial > key.episodes[newest].serial:
            newest = lane
    if newest < 0:
        return free

    latest = key.episodes[newest]
    if not latest.level:
        return newest
    if alarms.onset[alarm]:
        first = key.episodes[oldest]
        other_feature = alarms.onset[alarm] > first.records + first.quiet + 1
        settled = latest.records + latest.quiet - latest.onset_at > JOIN_RECORDS
        if other_feature and settled and free >= 0:
            return free
        if not settled:
            return newest
    for lane in range(LANES):
        if key.episodes[lane].alarms and _goes_on(key.episodes[lane], alarms, alarm):
            return lane
    return oldest


@inline
def _begin(key: Any, episode: Any, time: float, now: float, offset: int, index: int) -> None:
    serial = 0
    for lane in range(LANES):
        if key.episodes[lane].alarms:
            serial = max(serial, key.episodes[lane].serial + 1)
    episode.serial = serial
    episode.offset = offset
    episode.index = index
    episode.started = time
    episode.first_at = now
    episode.muted = 0
    episode.records = 0
    episode.quiet = 0
    episode.onset_at = 0
    episode.lead = 0
    episode.evidence = 0
    episode.severe = 0
    episode.peak = 0


@inline
def _count_alarm(episode: Any, weight: float, score: float, time: float, now: float) -> None:
    episode.alarms += 1
    episode.records += episode.quiet + 1
    episode.quiet = 0
    episode.latest = time
    episode.last_at = now
    episode.peak = max(episode.peak, score)
    episode.evidence = min(episode.evidence + weight, 1)


@inline
def _count_onset(episode: Any, lead: float, temporal: bool) -> None:
    if not episode.onset_at:
        episode.lead = lead
    episode.onset_at = episode.records
    # An autocorrelated key's onset already draws on several records. One of an independent key may be its heavy tail.
    if temporal:
        episode.evidence = 1


@inline
def _raise_level(episode: Any, now: float, muted: bool, limits: Limits) -> int:
    before = (episode.level, episode.muted)
    episode.muted = muted and (episode.muted or not episode.level)
    proven = episode.onset_at and episode.evidence == 1
    if episode.level or (proven and waits.is_over(limits.opening, now - episode.first_at, episode.records)):
        episode.level = max(episode.level, CRITICAL if episode.severe >= limits.critical_after else WARNING)
    return CHANGED if (episode.level, episode.muted) != before else UNCHANGED


@inline
def _count_quiet(episode: Any, now: float, limits: Limits) -> int:
    episode.quiet += 1
    episode.evidence = max(episode.evidence - DRAIN, 0)
    faded = not episode.level and not episode.evidence
    return RECOVERED if faded or waits.is_over(limits.recovery, now - episode.last_at, episode.quiet) else UNCHANGED
