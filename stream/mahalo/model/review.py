"""What happens between blocks of a key's records: warm-up, adoption, expiry and refreshes."""

import math

from mahalo.model.calibration import calibrate
from mahalo.model.jit import kernel
from mahalo.model.modes import disown, refresh, regroup
from mahalo.model.rules import Rules
from mahalo.model.state import OWNER, SAMPLE_ROWS, UNEXPLAINED, Model

EXPIRES_AFTER = 3
"""In units of `adopt_after`."""
MIN_ADOPTED_ROWS = 8


def warmup_records(rules: Rules, width: float, temporal: bool = False) -> float:
    return float(rules.warmup or max(180, 2 * round(width) + 80) + 220 * temporal)


_warmup_records = kernel(warmup_records)


@kernel
def change_modes(model: Model, rules: Rules, first: bool) -> bool:
    """Found, split and retire modes. Returns False if the model needs room for more of them first."""
    head, unexplained = model.head, 0
    due = head.strange >= rules.adopt_after * rules.p[88] or head.accepting
    for i in range(len(model.sample) if due else 0):
        unexplained += model.tags[OWNER, i] == UNEXPLAINED
    founding = first or unexplained >= MIN_ADOPTED_ROWS
    splitting = not founding and head.age >= head.next_split and head.pressure == 0
    for k in range(1 if founding else len(model.modes) if splitting else 0):
        adopted = not (first or head.accepting) if founding else model.modes[k].adopted > 0
        if (founding or model.modes[k].alive) and not regroup(
            model, rules, UNEXPLAINED if founding else k + 1, adopted
        ):
            return False
    if founding:
        head.adopted = not (first or head.accepting)
        head.strange = head.pressure = head.excursion = head.smoothed = 0
    if founding or splitting:
        head.next_split = head.age + min(max(head.age * rules.p[45], 128), 8192) + rules.p[59]
    head.accepting = head.accepting and head.strange > 0
    for k in range(len(model.modes)):
        mode = model.modes[k]
        provisional = mode.adopted or mode.learned < 2 * SAMPLE_ROWS
        if (
            mode.alive
            and provisional
            and k != head.mode
            and head.clock - mode.last_used > EXPIRES_AFTER * rules.adopt_after
        ):
            mode.alive = 0
            disown(model, k + 1)
    return True


@kernel
def review(model: Model, rules: Rules, block: int) -> bool:
    """Do what is due, and say when to look again. Returns False if the model needs room for more modes first."""
    head = model.head
    founding_age = min(
        max(_warmup_records(rules, head.present, False) // 2, 2), math.inf if rules.classic else SAMPLE_ROWS
    )
    if not head.ready:
        head.warmup = _warmup_records(rules, head.present, head.temporal > 0)
    if not head.refreshes and head.age < founding_age:
        head.next_review = head.records + min(founding_age - head.age, block)
        return True
    if rules.classic:
        model.modes[0].alive = 1
    elif (head.accepting or not (head.frozen or rules.frozen)) and not change_modes(model, rules, head.refreshes == 0):
        return False

    if head.records >= head.next_refresh:
        head.condition, youngest, heaviest, d = 1.0, math.inf, 0.0, model.features.shape[1]
        for k in range(len(model.modes)):
            mode = model.modes[k]
            if mode.alive:
                if mode.changed and not (head.pressure > rules.p[73] and mode.changed < mode.learned and rules.p[44]):
                    mode.dependence = refresh(model, rules, k)
                if mode.learned > heaviest:
                    heaviest = mode.learned
                    dependence = mode.dependence
                if head.clock - mode.last_used < rules.adopt_after:
                    youngest = min(youngest, mode.learned)
                head.condition = max(head.condition, mode.condition)
        if heaviest and not rules.classic:
            head.temporal = dependence > (0.01 if head.temporal else 0.03)
        if head.age > head.tail_age:
            calibrate(model, rules)
        head.refreshes += 1
        interval = min(rules.refresh_every or max(256, 4 * d), max(youngest // rules.p[91], 16, d // 2))
        if not head.ready:
            head.warmup = _warmup_records(rules, head.present, head.temporal > 0)
            head.ready = head.age >= head.warmup
            interval = interval if head.ready else min(interval, head.warmup - head.age)
        head.next_refresh = head.records + interval
    head.next_review = min(head.next_refresh, head.records + (MIN_ADOPTED_ROWS if head.accepting else block))
    return True
