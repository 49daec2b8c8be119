"""One record: score it, then learn it."""

from mahalo.model import calibration, excursion, explanation, learning, modes, onset, season, spikes, views
from mahalo.model.calibration import STRANGE
from mahalo.model.distance import Work, measure, nearest
from mahalo.model.intake import LEARN, RESUMED, Input, Output
from mahalo.model.jit import inline
from mahalo.model.rules import Rules
from mahalo.model.scoring import Verdict, judge, no_verdict, report
from mahalo.model.state import Model


@inline
def step(model: Model, rules: Rules, work: Work, i: int, batch: Input, row: int, out: Output, phase: float) -> None:
    head = model.head
    head.records += 1
    elapsed = excursion.elapse(model, rules, batch.times[row])

    fit = nearest(model, rules, work, i)
    entered = fit.mode != head.mode
    if entered and not head.provisional:
        views.reset_filters(model, int(head.mode))
    head.mode = fit.mode
    head.broken = head.broken or entered or batch.marks[row] & RESUMED
    if not rules.classic:
        views.take_steps(model, rules, work, i)

    # `held` is the baseline's verdict. `fresh` is the provisional mode's if there is one, and else the same.
    held = no_verdict(fit)
    fresh = held
    for turn in range(2 if head.provisional else 1):  # A loop, so that the views are compiled once.
        if turn:
            fit = measure(model, rules, int(head.provisional) - 1, work, i)
        fresh = judge(model, rules, fit, work, i)
        held = held if turn else fresh
    if head.ready and held.fit.freedom:
        report(model, rules, held, fresh, work, i, batch, row, out)
        if not rules.classic:
            excursion.follow(model, work.records[i], held.assessment.strangeness, held.score, fresh.score)

    head.only_scored = not batch.marks[row] & LEARN
    if work.present[i] and not head.only_scored:
        frozen = head.frozen or rules.frozen
        first_cycle = False
        if rules.period and not frozen:
            first_cycle = season.visit(model, rules, phase, held.fit.mode, work, i, not excursion.is_long(model))
        if not (frozen or first_cycle):
            learn_history(model, rules, held, fresh, work, i, elapsed, entered)
        if not first_cycle and may_learn(model, rules, held, fresh):
            learning.learn(model, rules, fresh.fit, work, i)
        head.settling = max(head.settling - 1, 0.0)
        explanation.note_range(model, rules, work, i)
    head.broken = 0


@inline
def is_fault(model: Model) -> bool:
    """Whether the excursion under way is to teach the baseline nothing."""
    return bool(excursion.is_long(model) or model.head.rare_fault)


@inline
def may_learn(model: Model, rules: Rules, held: Verdict, fresh: Verdict) -> bool:
    """Whether the mode that gave the `fresh` verdict learns the record."""
    head = model.head
    if head.provisional:  # Even that of a frozen key, since an operator may yet accept it.
        return True
    if fresh.fit.mode != held.fit.mode:  # It was provisional until this record ended the excursion.
        return False
    if (head.frozen or rules.frozen) and not head.settling:
        return False
    return bool(rules.classic or (head.refreshes and not is_fault(model)))


@inline
def learn_history(
    model: Model, rules: Rules, held: Verdict, fresh: Verdict, work: Work, i: int, elapsed: float, entered: bool
) -> None:
    """Add a record to what the key knows apart from its modes."""
    head = model.head
    head.age += 1
    head.clock += elapsed
    head.width += (work.present[i] - head.width) * max(1 / head.age, views.LEVEL_RATE)
    if held.score < STRANGE:
        modes.use(model, held.fit.mode, entered)
    if held.fit.freedom:
        calibration.note_strangeness(model, rules, held.assessment.strangeness, held.tail_score)
    if rules.classic:
        return
    modes.sample(model, work.records[i], fresh.fit.mode)
    excursion.count_towards_adoption(model, elapsed)
    if not held.fit.freedom:
        return

    if is_fault(model):
        learning.unlearn_pending(model, rules, held.fit.mode)
    if excursion.is_long(model):
        onset.drop_peaks(model)
    else:
        onset.note_peaks(model, held.assessment)
    spikes.note_resolution(model, work)
    if is_fault(model) and head.alarms > spikes.BRIEF_ALARMS:
        spikes.drop_spikes(model)
    else:
        spikes.note_spikes(model, held.fit.mode, work)
