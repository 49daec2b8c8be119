"""One record: score it, then learn it."""

import math

from mahalo.model import dynamics, gate, learning, modes, season
from mahalo.model.calibration import surprise
from mahalo.model.distance import Work, nearest, residual_from
from mahalo.model.explanation import explain
from mahalo.model.intake import EXPLAIN, LEARN, RESUMED, Input, Output
from mahalo.model.jit import inline
from mahalo.model.result import OK
from mahalo.model.rules import Rules
from mahalo.model.state import CENTRE, UNEXPLAINED, Model
from mahalo.model.views import Views, all_views, classic_view, evidence_of, learn_usual


@inline
def tick(model: Model, rules: Rules, time: float) -> float:
    """Count a record. Returns how long it took, in the unit of `adopt_after`; a gap in time counts for little."""
    head, elapsed = model.head, time - model.head.time
    head.records, head.time = head.records + 1, time
    return min(max(elapsed, 0.0), rules.adopt_after / 10) if rules.adopt_in_seconds and elapsed == elapsed else 1.0


@inline
def look(model: Model, rules: Rules, k: int, work: Work, i: int, square: float, freedom: int) -> Views:
    if rules.classic:
        return classic_view(model.modes[k], square, freedom)
    if model.head.broken or k != model.head.mode:
        dynamics.restart(model.features, model.profiles[k])
    model.head.mode, model.head.broken = k, 0
    dynamics.follow(model.features, model.profiles[k], work.residual, work.white[k, i], work.steps)
    return all_views(model, k, work.residual, square, freedom)


@inline
def report(model: Model, batch: Input, out: Output, row: int, square: float, freedom: int, score: float) -> None:
    head, limits = model.head, batch.limits
    out.status[row], out.distance[row], out.score[row], out.freedom[row] = OK, math.sqrt(square), score, freedom
    out.alarm[row] = square > limits[min(freedom, len(limits) - 1)] if len(limits) > 1 else score > limits[0]
    out.explained[row] = out.alarm[row] or batch.marks[row] & EXPLAIN > 0
    out.adopted[row], out.temporal[row], head.adopted = head.adopted, head.temporal, 0


@inline
def step(model: Model, rules: Rules, work: Work, i: int, batch: Input, row: int, out: Output, phase: float) -> None:
    head, record = model.head, work.records[i]
    elapsed = tick(model, rules, batch.times[row])
    head.broken = head.broken or batch.marks[row] & RESUMED
    may_learn = batch.marks[row] & LEARN and work.present[i] and not (head.frozen or rules.frozen)

    k, square, freedom = nearest(model, work, i)
    residual_from(model, rules, k, work, i, work.residual, math.nan)
    views, strange = Views(1.0, 1.0, 1.0, 1.0, 1.0), not head.refreshes
    if freedom:
        views = look(model, rules, k, work, i, square, freedom)
        evidence = evidence_of(model.modes[k], views, rules.classic, head.temporal > 0, freedom)
        score = surprise(model, evidence)
        if head.ready:
            report(model, batch, out, row, square, freedom, score)
            if out.explained[row]:
                explain(model, rules, k, work, i, out.evidence[row])
        if not rules.classic:
            # During warm-up the score is rough, so only a far record can close the gate.
            trusted = score if head.ready or views.distance > gate.FAR else 0.0
            gate.press(model, trusted, views.distance)
            strange = head.closed > 0 or trusted > gate.STRANGE
            head.broken = strange and not head.ready  # Its echo must not pass for the usual dynamics.
        if may_learn:
            gate.note_evidence(model, rules, evidence, score)
    if not may_learn:
        return

    if rules.period:
        season.visit(model, phase, record, work.offsets[i], model.profiles[k, CENTRE])
        head.season_start = min(head.season_start or head.time, head.time)
        if not head.refreshes and head.time < head.season_start + rules.period:
            return  # The first cycle has no pattern to be measured against.
    head.age, head.clock = head.age + 1, head.clock + elapsed
    head.width += (work.present[i] - head.width) / min(head.age, 8.0)
    if not rules.classic:
        modes.sample(model, record, UNEXPLAINED if strange else k + 1, views.distance)
        if not head.refreshes:
            return
        if gate.tally(model, strange, elapsed):
            modes.disown(model.tags, UNEXPLAINED)
        learning.note_peaks(model, k, work.residual, work.steps)
        if head.closed and freedom:
            return
    learning.learn(model, rules, k, work, i, 1.0 if rules.classic else learning.pull(model, k, square, freedom))
    modes.use(model, k, elapsed)
    if freedom:
        learn_usual(model.modes[k], views, rules.classic)
        if not (rules.classic or head.broken):
            dynamics.learn_dynamics(model.features, model.profiles[k], work.steps, work.residual)
