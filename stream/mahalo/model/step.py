"""One record: score it, then learn it."""

import math
from typing import NamedTuple

from mahalo.model import calibration, excursion, explanation, learning, modes, onset, season, spikes, views
from mahalo.model.calibration import STRANGE
from mahalo.model.distance import Fit, Work, measure, nearest
from mahalo.model.evidence import TEMPORAL_FROM, Assessment, assess
from mahalo.model.intake import EXPLAIN, LEARN, RESUMED, Input, Output
from mahalo.model.jit import inline
from mahalo.model.result import OK
from mahalo.model.rules import Rules
from mahalo.model.state import Model

HELD_SHARE = 0.7
"""Of the part of a score that is only due to a change which goes on. News ranks above it."""
WIDTH_RECORDS = 8.0
"""A key's width is the mean number of features in about this many records."""


class Verdict(NamedTuple):
    """What one mode makes of a record."""

    fit: Fit
    assessment: Assessment
    tail_score: float
    """From the strangeness alone."""
    score: float
    abrupt: float
    lasting: float
    """These two are strengths: 1 is enough for an onset."""


@inline
def judge(model: Model, rules: Rules, fit: Fit, work: Work, i: int) -> Verdict:
    if not fit.freedom:
        return Verdict(fit, Assessment(0.0, 0.0, 0.0, False), 0.0, 0.0, 0.0, 0.0)
    assessment = assess(model, rules, fit, work, i)
    tail_score = calibration.score_of(model, assessment.strangeness)
    if rules.classic:
        return Verdict(fit, assessment, tail_score, tail_score, 0.0, 0.0)
    abrupt = onset.abrupt_strength(model, rules, assessment)
    lasting = onset.lasting_strength(model, rules, assessment)
    return Verdict(fit, assessment, tail_score, max(tail_score, onset.score_of_strength(lasting)), abrupt, lasting)


@inline
def report(
    model: Model, rules: Rules, held: Verdict, fresh: Verdict, work: Work, i: int, batch: Input, row: int, out: Output
) -> None:
    """Write a record's result. `held` is by the baseline, and `fresh` by the provisional mode if there is one."""
    head = model.head
    # A return to the baseline is strange to the provisional mode alone, and a change that goes on is to the baseline.
    strength = min(max(held.abrupt, held.lasting), max(fresh.abrupt, fresh.lasting))
    # A change that came too gradually for an onset has one when it has lasted.
    overdue = excursion.is_long(model) and not head.announced and (held.assessment.beyond_noise or held.lasting > 1)

    score = held.score
    if head.provisional and score > STRANGE:
        score = STRANGE + HELD_SHARE * (score - STRANGE)
    score = max(score, min(fresh.score, held.score))
    if not rules.finds_onsets:
        score = held.tail_score
    elif strength > 1:
        score = max(score, min(onset.score_of_strength(strength), calibration.MAX_SCORE))

    fit = held.fit
    limits = batch.limits
    alarm = fit.square > limits[min(fit.freedom, len(limits) - 1)] if len(limits) > 1 else score > limits[0]
    starts = rules.finds_onsets and alarm and (strength > 1 or overdue) and not head.settling
    out.status[row] = OK
    out.distance[row] = math.sqrt(fit.square)
    out.freedom[row] = fit.freedom
    out.number[row] = head.records
    out.score[row] = score
    out.alarm[row] = alarm
    out.temporal[row] = rules.finds_onsets and head.persistence > TEMPORAL_FROM
    out.adopted[row] = head.adopted
    head.adopted = 0
    out.explained[row] = alarm or batch.marks[row] & EXPLAIN > 0
    if out.explained[row]:
        further = starts and head.announced and fresh.fit.freedom
        explanation.explain(model, rules, fresh.fit.mode if further else fit.mode, work, i, out.evidence[row])
    if starts:
        out.onset[row] = onset.blame(model, work, out.evidence[row])
        head.announced = 1


@inline
def learn(model: Model, rules: Rules, held: Verdict, fresh: Verdict, work: Work, i: int, elapsed: float) -> None:
    """Learn a record as part of the key's history."""
    head = model.head
    head.age += 1
    head.clock += elapsed
    head.width += (work.present[i] - head.width) / min(head.age, WIDTH_RECORDS)
    if held.fit.freedom:
        calibration.note_strangeness(model, rules, held.assessment.strangeness, held.tail_score)
    if rules.classic:
        return
    modes.sample(model, work.records[i], fresh.fit.mode)
    excursion.count_towards_adoption(model, elapsed)
    if not held.fit.freedom:
        return
    if excursion.is_long(model):
        learning.unlearn_pending(model, rules, held.fit.mode)
        onset.drop_peaks(model)
        spikes.drop_spikes(model)
        return
    onset.note_peaks(model, held.assessment)
    spikes.note_spikes(model, held.fit.mode, work)


@inline
def step(model: Model, rules: Rules, work: Work, i: int, batch: Input, row: int, out: Output, phase: float) -> None:
    head = model.head
    head.records += 1
    elapsed = excursion.elapse(model, rules, batch.times[row])

    fit = nearest(model, rules, work, i)
    entered = fit.mode != head.mode
    head.mode = fit.mode
    head.broken = head.broken or batch.marks[row] & RESUMED or (entered and not head.pressure)
    if not rules.classic:
        views.take_steps(model, rules, work, i)
    held = fresh = Verdict(fit, Assessment(0.0, 0.0, 0.0, False), 0.0, 0.0, 0.0, 0.0)
    for turn in range(2 if head.provisional else 1):  # A loop, so that the views are compiled once.
        if turn:
            fit = measure(model, rules, int(head.provisional) - 1, work, i)
        fresh = judge(model, rules, fit, work, i)
        held = held if turn else fresh
    if head.ready and held.fit.freedom:
        report(model, rules, held, fresh, work, i, batch, row, out)
        if not rules.classic:
            excursion.follow(model, work.records[i], held.score, fresh.score)

    if batch.marks[row] & LEARN and work.present[i]:
        frozen = head.frozen or rules.frozen
        waiting = False
        if rules.period and not frozen:
            waiting = season.visit(model, rules, phase, fresh.fit.mode, work, i, not excursion.is_long(model))
        if not (frozen or waiting):
            learn(model, rules, held, fresh, work, i, elapsed)
            if held.score < STRANGE:
                modes.use(model, held.fit.mode, entered=entered)
        # A frozen key learns only what an operator may accept, or has.
        into_baseline = not (frozen and not head.settling) and not excursion.is_long(model)
        founded = rules.classic or head.refreshes
        if founded and not waiting and (head.provisional or (into_baseline and fresh.fit.mode == held.fit.mode)):
            learning.learn(model, rules, fresh.fit, work, i)
        head.settling = max(head.settling - 1, 0.0)
        explanation.note_range(model, rules, work, i)
    head.broken = 0
