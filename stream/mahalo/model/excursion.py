"""What a key learns while it is away from its baseline.

A short excursion is learned like any other records. In a long one the baseline is held as it was, and goes on giving
alarms. A provisional copy of it, moved to where the key now is, learns instead, and so can see a further fault. If the
key comes back, the copy is dropped and the outage has taught it nothing. If it stays, the copy is adopted.
"""

import math

from mahalo.arrays import Floats
from mahalo.model import dynamics, modes, views
from mahalo.model.calibration import STRANGE
from mahalo.model.jit import inline, kernel
from mahalo.model.learning import LEVEL_STRIDE, catch_up_levels
from mahalo.model.moments import catch_up
from mahalo.model.refresh import heaviest_weight, refresh
from mahalo.model.rules import Rules
from mahalo.model.state import CENTRE, MEAN, MEAN_ERROR, WEIGHT, Model, slots

(RECENT,) = slots("features", "recent")
SLACK = 1.0
"""An excursion lasts while scores average more than this, which one clean record in ten does."""
MAX_PRESSURE = 6.0
"""It ends about ten ordinary records after the last strange one."""
HOLD_PRESSURE = 2.0
"""Above this, the latest records may be the start of a fault, and scoring does not take them in yet."""
LONG_ALARMS = 16
"""The alarms that make an excursion a long one."""
BORROWED_RECORDS = 500.0
"""A provisional mode counts the old covariance as this many records, so that the new ones soon prevail."""
SETTLING_RECORDS = 64
"""A new mode needs this many records. It is adopted no sooner, and if accepted opens no incident until then."""
ADOPT_SECONDS = 43200.0
"""By default a change is adopted after twelve hours: longer than most outages, and within the day."""
ADOPT_RECORDS = 1500.0
"""Or after this many records, if they have no time. A fast key needs no more than these, or than it had before."""
LEAK = 0.15
"""Ordinary records count back at this rate, so that rare outages never add up to adoption, and frequent modes do."""


@inline
def elapse(model: Model, rules: Rules, time: float) -> float:
    """The time since the key's previous record, as a share of what adoption takes."""
    head = model.head
    seconds = time - head.time
    head.time = time
    if rules.adopt_records:
        return 1 / rules.adopt_records
    if math.isnan(seconds):
        return 1 / ADOPT_RECORDS
    # A gap counts for little. A late record counts back, so that records out of order make time pass no faster.
    share = views.bounded(seconds / (rules.adopt_seconds or ADOPT_SECONDS), 1 / LONG_ALARMS)
    if rules.adopt_seconds or share < 0:
        return share
    return float(max(share, 1 / max(ADOPT_RECORDS, head.age)))


@inline
def is_long(model: Model) -> bool:
    return bool(model.head.alarms >= LONG_ALARMS)


@inline
def follow(model: Model, record: Floats, strangeness: float, score: float, fresh_score: float) -> None:
    """Add a score against the baseline to a bounded CUSUM. `fresh_score` is against the provisional mode, if any."""
    head = model.head
    # The filters go on alarming for a while after a spike. That echo fades fast, and makes no excursion long.
    echo = strangeness < head.strangeness - views.LEVEL_RATE * math.sqrt(head.width / 2)
    head.strangeness = strangeness
    head.pressure = min(max(head.pressure + score - SLACK, 0.0), MAX_PRESSURE)
    if head.pressure == 0 or head.settling:
        head.alarms = 0
        head.fresh_alarms = 0
        head.provisional = 0
        head.announced = 0
        head.rare_fault = 0
    else:
        head.alarms += score > STRANGE and not echo
        head.fresh_alarms = max(head.fresh_alarms + (1 if fresh_score > STRANGE else -1), 0)
    if (score <= STRANGE or echo) and not head.settling:
        return
    recent = model.features[RECENT]
    rate = views.LEVEL_RATE if head.settling else max(1 / max(head.alarms, 1.0), views.LEVEL_RATE)
    for j in range(len(record)):
        if rate == 1 or math.isnan(recent[j]):
            recent[j] = record[j]
        elif not math.isnan(record[j]):
            recent[j] += rate * (record[j] - recent[j])


@inline
def count_towards_adoption(model: Model, elapsed: float) -> None:
    head = model.head
    head.progress = max(head.progress + (elapsed if is_long(model) else -LEAK * elapsed), 0.0)
    if head.progress == 0:
        head.visits = 0


@inline
def is_due(model: Model) -> bool:
    """Whether the provisional mode is to be adopted. A key that keeps leaving its baseline needs less time."""
    head = model.head
    settled = head.records - head.moved_at >= SETTLING_RECORDS and not head.fresh_alarms
    return bool(head.provisional and settled and head.progress * max(head.visits / modes.RECURRENCES, 1.0) >= 1)


@inline
def lighten(moments: Floats, records: float) -> float:
    """Make moments count as no more than so many records. Returns the factor that did it."""
    kept = min(records / heaviest_weight(moments), 1.0)
    for row in range(len(moments)):
        if row != MEAN and row != MEAN_ERROR:
            for j in range(moments.shape[1]):
                moments[row, j] *= kept
    return kept


@kernel
def move(model: Model, rules: Rules, k: int) -> None:
    """Centre mode k on the key's recent records. It keeps its shape."""
    catch_up(model, rules, k)
    mode = model.modes[k]
    moments = model.moments[k, 0]
    for j in range(moments.shape[1]):
        recent = model.features[RECENT, j]
        if math.isnan(recent) or moments[WEIGHT, j] == 0:
            continue
        for row in range(rules.window):
            model.rows[k, row, j] += recent - moments[MEAN, j]
        moments[MEAN, j] = recent
    mode.pending = rules.window  # All of a window is summed afresh.
    if not rules.classic:
        catch_up_levels(model, rules, k)
        restart_motion(model, k, lighten(moments, BORROWED_RECORDS))
    refresh(model, rules, k)


@inline
def restart_motion(model: Model, k: int, kept: float) -> None:
    """Lighten what mode k knows of how features move, and forget it for those that now move otherwise."""
    profile = model.profiles[k]
    filters = model.filters[k]
    lighten(model.level_moments[k, 0], BORROWED_RECORDS / LEVEL_STRIDE)
    model.modes[k].usual_weight *= kept
    for j in range(profile.shape[1]):
        change = abs(filters[views.ACTIVITY, j] - profile[views.USUAL_ACTIVITY, j])
        if change > views.BOUND_SIGMAS * profile[views.ACTIVITY_SPREAD, j]:
            dynamics.forget(model, k, j)
        dynamics.fade(model.sums[k], j, kept)
    views.reset_filters(model, k)


@kernel
def adopt(model: Model) -> None:
    """Establish the provisional mode: beside the one that the key left, or in its place if they overlap."""
    head = model.head
    k = int(head.provisional) - 1
    mode = model.modes[k]
    left = model.modes[int(head.mode)]
    mode.provisional = 0
    mode.adopted = not head.accepting
    mode.trusted = head.accepting
    mode.last_used = head.clock
    views.reset_filters(model, int(head.mode))
    if not modes.is_apart(model, model.profiles[k, CENTRE], int(head.mode)):
        mode.trusted = max(mode.trusted, left.trusted)
        mode.age += left.age
        modes.retire(model, int(head.mode))
    head.adopted = not head.accepting
    head.mode = k
    head.provisional = 0
    head.pressure = 0
    head.alarms = 0
    head.announced = 0
    head.rare_fault = 0
    # A key that has left its baseline several times may have more modes to come.
    head.progress = 1 / head.visits if head.visits > 1 else 0.0
    modes.schedule_split(model, founded=True)


@kernel
def review_excursion(model: Model, rules: Rules) -> bool:
    """Start, move, drop or adopt the provisional mode. Returns False if the model needs room for it first."""
    head = model.head
    for k in range(len(model.modes)):
        if model.modes[k].provisional and k + 1 != head.provisional:
            modes.retire(model, k)
    accepted = head.accepting and head.alarms > 0
    moved = int(head.mode) if head.settling else -1
    # Records that are only scored are each judged by the baseline alone.
    if ((is_long(model) and not head.only_scored) or accepted) and not head.provisional:
        if not modes.has_room(model, 1):
            return False
        head.provisional = modes.duplicate(model, int(head.mode)) + 1
        head.visits += 1
        moved = int(head.provisional) - 1
    elif head.provisional and (head.fresh_alarms >= LONG_ALARMS or (accepted and head.fresh_alarms)):
        # A key that has gone on to another place starts a clean copy, which has not learned the way there.
        if modes.is_apart(model, model.features[RECENT], int(head.provisional) - 1):
            modes.retire(model, int(head.provisional) - 1)
            head.provisional = modes.duplicate(model, int(head.mode)) + 1
        moved = int(head.provisional) - 1
    if moved >= 0:
        move(model, rules, moved)
        head.fresh_alarms = 0
        head.moved_at = head.records
    if accepted:
        learned = 0.0 if moved >= 0 else model.modes[int(head.provisional) - 1].age
        head.settling = max(SETTLING_RECORDS - learned, 0.0)
    if accepted or is_due(model):
        adopt(model)
    head.accepting = 0
    return True
