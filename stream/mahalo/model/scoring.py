"""From what the modes make of a record to its result."""

import math
from typing import NamedTuple

from mahalo.model import calibration, excursion, explanation, onset
from mahalo.model.calibration import MAX_SCORE
from mahalo.model.distance import Fit, Work
from mahalo.model.evidence import TEMPORAL_FROM, Assessment, assess
from mahalo.model.intake import EXPLAIN, Input, Output
from mahalo.model.jit import inline
from mahalo.model.result import OK
from mahalo.model.rules import Rules
from mahalo.model.state import Model

OVERDUE_ALARMS = 200
"""Slow Gaussian noise does not alarm for this long, once the key is many times as old."""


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
def no_verdict(fit: Fit) -> Verdict:
    return Verdict(fit, Assessment(0.0, 0.0, 0.0, False), 0.0, 0.0, 0.0, 0.0)


@inline
def judge(model: Model, rules: Rules, fit: Fit, work: Work, i: int) -> Verdict:
    if not fit.freedom:
        return no_verdict(fit)
    assessment = assess(model, rules, fit, work, i)
    tail_score = calibration.score_of(model, assessment.strangeness)
    if rules.classic:
        return Verdict(fit, assessment, tail_score, tail_score, 0.0, 0.0)
    abrupt = onset.abrupt_strength(model, rules, assessment)
    lasting = onset.lasting_strength(model, rules, assessment)
    return Verdict(fit, assessment, tail_score, max(tail_score, onset.score_of_strength(lasting)), abrupt, lasting)


@inline
def is_overdue(model: Model, large: bool) -> bool:
    """Whether a change that came too gradually for an onset has now lasted long enough for one."""
    head = model.head
    if head.announced:
        return False
    if large:
        return excursion.is_long(model)
    return bool(head.alarms >= OVERDUE_ALARMS and head.age > excursion.LONG_ALARMS * OVERDUE_ALARMS)


@inline
def report(
    model: Model, rules: Rules, held: Verdict, fresh: Verdict, work: Work, i: int, batch: Input, row: int, out: Output
) -> None:
    """Write a record's result. `held` is by the baseline, and `fresh` by the provisional mode if there is one."""
    head = model.head
    fit = held.fit
    # News is strange to both. A return is strange to the provisional mode alone, and an old change to the baseline.
    strength = min(max(held.abrupt, held.lasting), max(fresh.abrupt, fresh.lasting))
    if fit.square < fresh.fit.square:  # The baseline's filters still echo the change when the key is back.
        strength = 0.0
    onset.note_strength(model, rules, strength)

    score = held.score if rules.finds_onsets else held.tail_score
    if rules.finds_onsets and strength > 1:
        # An onset is an alarm. It is more than that only as far as it draws on the records before.
        score = max(score, min(onset.score_of_strength(strength ** max(head.persistence, 1e-3)), MAX_SCORE))
    limits = batch.limits
    alarm = fit.square > limits[min(fit.freedom, len(limits) - 1)] if len(limits) > 1 else score > limits[0]
    out.status[row] = OK
    out.number[row] = head.records
    out.distance[row] = math.sqrt(fit.square)
    out.freedom[row] = fit.freedom
    out.score[row] = score
    out.alarm[row] = alarm
    out.temporal[row] = rules.finds_onsets and head.persistence > TEMPORAL_FROM
    out.adopted[row] = head.adopted
    head.adopted = 0

    large = held.assessment.beyond_noise or held.lasting > 1
    starts = rules.finds_onsets and alarm and not head.settling and (strength > 1 or is_overdue(model, large))
    out.explained[row] = alarm or batch.marks[row] & EXPLAIN > 0
    if out.explained[row]:
        further = starts and head.announced and fresh.fit.freedom
        explanation.explain(model, rules, fresh.fit.mode if further else fit.mode, work, i, out.evidence[row])
    if starts and (large or onset.names_fault(work, out.evidence[row])):
        out.onset[row] = onset.blame(model, work, out.evidence[row])
        head.announced = 1
