"""What happens between blocks of a key's records: warm-up, changes of modes and features, and refreshes."""

import math

from mahalo.model.calibration import calibrate
from mahalo.model.jit import inline, kernel, viewer
from mahalo.model.learning import refresh
from mahalo.model.modes import expire, regroup
from mahalo.model.rules import Rules
from mahalo.model.state import LAST_SEEN, OWNER, SAMPLE_ROWS, UNEXPLAINED, WEIGHT, Model
from mahalo.model.views import forget_usual

DONE, NEEDS_FEATURES, NEEDS_MODES = range(3)
GONE = -math.inf
"""The `LAST_SEEN` of a feature that is to be dropped."""
MIN_ADOPTED_ROWS = 8
RECURRING = 4
"""Visits to somewhere far. If they fill over a quarter of the time, that is a mode, and is adopted sooner."""
TEMPORAL_FROM, TEMPORAL_UNTIL = 0.03, 0.01
"""Mean squared autocorrelations, net of chance."""


def warmup_for(rules: Rules, width: float, temporal: bool) -> float:
    return rules.warmup or max(180.0, 2 * math.floor(width + 0.5) + 80.0) + 220 * temporal


_warmup_for = inline(warmup_for)


@inline
def mark_gone(model: Model) -> bool:
    """Mark the features that have been absent far longer than they were present. Returns whether there are any."""
    last_seen, found = model.features[LAST_SEEN], False
    for j in range(len(last_seen)):
        weight = 0.0
        for k in range(len(model.modes)):
            weight = max(weight, model.moments[k, 0, WEIGHT, j])
        if model.head.records - last_seen[j] > 300 + 10 * weight:
            last_seen[j], found = GONE, True
    return found


@viewer
def change_modes(model: Model, rules: Rules) -> bool:
    """Found, split and retire modes. Returns False if the model needs room for more of them first."""
    head, first, unexplained = model.head, model.head.refreshes == 0, 0
    enough = max((head.clock - head.strange_since) / 6, min(head.clock / 6, rules.adopt_after / 3))
    due = head.strange >= rules.adopt_after or (head.visits >= RECURRING and head.strange >= enough)
    for i in range(len(model.sample) if due or head.accepting else 0):
        unexplained += model.tags[OWNER, i] == UNEXPLAINED
    founding = first or unexplained >= MIN_ADOPTED_ROWS
    splitting = not founding and head.age >= head.next_split and head.pressure == 0
    adopting = founding and not (first or head.accepting)
    for k in range(1 if founding else len(model.modes) if splitting else 0):
        owner, adopted = (UNEXPLAINED, adopting) if founding else (k + 1, model.modes[k].adopted > 0)
        if (founding or model.modes[k].alive) and not regroup(model, rules, owner, adopted):
            return False
    if founding:
        head.adopted, head.strange_since = adopting, head.clock
        head.strange = head.visits = head.unexplained = head.pressure = head.closed = head.excursion = 0
    if founding or splitting:
        head.next_split = head.age + min(max(head.age, 128.0), 8192.0)
    head.accepting = head.accepting and head.strange > 0
    expire(model, rules)
    return True


@viewer
def refresh_modes(model: Model, rules: Rules) -> float:
    """Returns the records behind the youngest mode in use."""
    head, youngest, heaviest = model.head, math.inf, 0.0
    was_temporal, head.condition = head.temporal, 1.0
    for k in range(len(model.modes)):
        mode = model.modes[k]
        if not mode.alive:
            continue
        # While the gate is closed, the records just before it closed are suspect too.
        if mode.changed and (not head.closed or mode.changed >= mode.learned):
            refresh(model, rules, k)
        if mode.learned > heaviest:
            heaviest, head.slowness = mode.learned, mode.slowness
            head.temporal = mode.dependence > (TEMPORAL_UNTIL if was_temporal else TEMPORAL_FROM)
        if head.clock - mode.last_used < rules.adopt_after:
            youngest = min(youngest, mode.learned)
        head.condition = max(head.condition, mode.condition)
    return youngest


@kernel
def review(model: Model, rules: Rules, block_rows: int) -> int:
    """Do what is due, and say when to look again. Returns what the model needs first, if anything."""
    head, d = model.head, model.features.shape[1]
    if not head.refreshes:
        head.warmup = _warmup_for(rules, head.width, head.temporal > 0)
        wait = min(max(head.warmup // 2, 2.0), math.inf if rules.classic else SAMPLE_ROWS) - head.age
        if wait > 0:
            head.next_review = head.records + min(wait, block_rows)
            return DONE
        if rules.classic:
            model.modes[0].alive = 1
            forget_usual(model.modes[0])
    learning = not (head.frozen or rules.frozen)
    if learning and head.refreshes and head.records >= head.next_refresh and mark_gone(model):
        return NEEDS_FEATURES
    if not rules.classic and (learning or head.accepting or not head.refreshes) and not change_modes(model, rules):
        return NEEDS_MODES

    if head.records >= head.next_refresh:
        youngest = refresh_modes(model, rules)
        if head.age > head.tail_age:
            calibrate(model, rules)
        interval = min(rules.refresh_every or max(256, 4 * d), max(min(youngest, 1e9) // 8, 16, d // 2))
        if not head.ready:
            head.warmup = _warmup_for(rules, head.width, head.temporal > 0)
            head.ready = head.age >= head.warmup
            interval = interval if head.ready else min(interval, head.warmup - head.age)
        head.refreshes, head.next_refresh = head.refreshes + 1, head.records + interval
    head.next_review = min(head.next_refresh, head.records + (MIN_ADOPTED_ROWS if head.accepting else block_rows))
    return DONE
