"""One record: score it, then learn it."""

import math
from typing import NamedTuple

from mahalo.arrays import Floats, Ints
from mahalo.model import calibration, gate, temporal
from mahalo.model.explanation import explain
from mahalo.model.intake import EXPLAIN, LEARN, RESUMED, Input, Output
from mahalo.model.jit import inline
from mahalo.model.missing import dot, marginalise
from mahalo.model.modes import next_row, sample
from mahalo.model.result import OK
from mahalo.model.rules import Rules
from mahalo.model.season import visit
from mahalo.model.state import PEAK, WHITE, CENTRE, PRECISION, SCATTER, UNEXPLAINED, Model


class Block(NamedTuple):
    """Up to `n` consecutive records of one key, and room to work on them."""

    records: Floats
    """(n, d), with the season taken out."""
    offsets: Floats
    slack: Floats
    white: Floats
    """(k, n, d): the whitened residuals from each mode."""
    residual: Floats
    steps: Floats
    fills: Floats
    gram: Floats
    own: Ints
    absent: Ints


@inline
def residual_from(model: Model, rules: Rules, k: int, block: Block, i: int, target: Floats, missing: float) -> None:
    record, centre, precision = block.records[i], model.profiles[k, CENTRE], model.profiles[k, PRECISION]
    for j in range(len(record)):
        target[j] = record[j] - centre[j] if record[j] == record[j] else missing
    if rules.period:  # On a ramp, being a little early or late is not news.
        for j in range(len(record)):
            target[j] /= math.sqrt(1 + block.slack[i, j] ** 2 * precision[j])


@inline
def measure(model: Model, k: int, block: Block, i: int) -> tuple[float, int]:
    """The squared distance from mode k over the features that both have, and how many they are."""
    record, precision, white = block.records[i], model.profiles[k, PRECISION], block.white[k, i]
    watched = freedom = 0
    for j in range(len(record)):
        watched += precision[j] > 0
        freedom += (precision[j] > 0) & (record[j] == record[j])
    if freedom < watched:
        count = 0
        for j in range(len(record)):
            if precision[j] > 0 and math.isnan(record[j]):
                block.absent[count] = j
                count += 1
        seed = int(model.head.records)
        marginalise(model.whitening[k], white, block.absent[:count], block.gram, block.fills[k], seed)
    return dot(white, white), freedom


@inline
def nearest(model: Model, rules: Rules, block: Block, i: int) -> tuple[int, float, int]:
    """The mode that the record belongs to, with `measure`. Of two that fit, the tighter one is the likelier."""
    tightest = math.inf
    for k in range(len(model.modes)):
        if model.modes[k].alive:
            tightest = min(tightest, model.modes[k].log_volume)
    best, least = (0, 0.0, 0), math.inf
    for k in range(len(model.modes)):
        mode = model.modes[k]
        if mode.alive:
            square, freedom = measure(model, k, block, i)
            cost = square / mode.inflation + min(
                mode.log_volume - tightest, rules.p[42] * (freedom + 3 * math.sqrt(2 * freedom))
            )
            if model.head.temporal and k == model.head.mode:
                cost -= rules.p[43] * 2 * math.sqrt(2 * freedom)
            if freedom and cost < least:
                best, least = (k, square, freedom), cost
    return best


@inline
def weigh(
    model: Model, rules: Rules, k: int, block: Block, i: int, square: float, freedom: int
) -> tuple[float, float, float, float]:
    """Each view's squared distance, as the logarithm of its ratio to the usual."""
    mode, profile, residual = model.modes[k], model.profiles[k], block.residual
    distance = math.log(square / (freedom * mode.inflation) + 0.05) - mode.usual_distance
    if rules.classic:
        return distance, 0.0, 0.0, 0.0
    marginal = 0.0
    for j in range(len(residual)):
        z2 = residual[j] * residual[j] * profile[PRECISION, j] if residual[j] == residual[j] else 0.0
        marginal += z2 / math.sqrt(1 + z2 * rules.p[71])
    if model.head.broken or k != model.head.mode:
        temporal.restart(model.features, profile, residual)
    if model.head.temporal:
        marginal, white, slow = 0.0, block.white[k, i], model.features[WHITE]
        for j in range(len(residual)):
            slow[j] += rules.p[79] * (white[j] - slow[j])
            marginal += slow[j] * slow[j] / mode.inflation
            slow[j] = min(max(slow[j], -rules.p[80]), rules.p[80])
    shift, volatility = temporal.follow(model.features, profile, residual, block.steps, rules.p)
    return (
        distance,
        math.log(marginal / freedom + 0.05) - mode.usual_marginal,
        math.log(shift + 0.05 + rules.p[56]) - mode.usual_shift,
        math.log(volatility + 0.05 + rules.p[57]) - mode.usual_volatility,
    )


@inline
def combine(model: Model, rules: Rules, views: tuple[float, float, float, float], freedom: int) -> float:
    """One figure from the views, on a scale where a Gaussian record's is about standard normal."""
    head, p = model.head, rules.p
    scale = math.sqrt(freedom / 2)
    if rules.classic:
        return scale * views[0]
    if not head.temporal:
        return scale * math.log((math.exp(p[19] * views[0]) + p[24] * math.exp(p[19] * views[1])) / (1 + p[24])) / p[19]
    t = p[10]
    now = (
        scale
        * math.log(
            (
                p[0] * math.exp(t * views[0])
                + p[1] * math.exp(t * p[85] * views[1])
                + p[2] * math.exp(t * p[81] * views[2])
                + p[3] * math.exp(t * p[82] * views[3])
            )
            / (p[0] + p[1] + p[2] + p[3])
        )
        / t
    )
    evidence = max(head.smoothed + p[46] * (now - head.smoothed), now - p[83] * scale)
    head.smoothed = min(
        head.smoothed + p[12] * (now - head.smoothed), head.tail_knot + p[47] * head.tail_excess + 4 * head.tail_excess
    )
    return float(evidence)


@inline
def learn(model: Model, rules: Rules, k: int, block: Block, i: int, share: float) -> None:
    """Give mode k the record, pulled in to `share` of its distance, with its missing features filled."""
    row, record, profile = model.rows[k, next_row(model, rules, k)], block.records[i], model.profiles[k]
    absent = 0
    for j in range(len(row)):
        row[j] = record[j]
        absent += record[j] != record[j]
    if share < 1 or rules.period:
        for j in range(len(row)):
            if profile[PRECISION, j] > 0:
                varied = model.moments[k, 0, SCATTER + j, j] > 0
                row[j] = profile[CENTRE, j] + block.residual[j] * (share if varied else max(share, rules.p[58] + 1 / 3))
    if absent:
        absent = 0
        for j in range(len(row)):
            if profile[PRECISION, j] > 0 and math.isnan(row[j]):
                varied = model.moments[k, 0, SCATTER + j, j] > 0
                row[j] = profile[CENTRE, j] + (share * block.fills[k, absent] if varied else 0.0)
                absent += 1


@inline
def step(model: Model, rules: Rules, block: Block, i: int, batch: Input, row: int, out: Output, phase: float) -> None:
    head, record, p = model.head, block.records[i], rules.p
    head.records += 1
    head.broken = head.broken or batch.marks[row] & RESUMED
    learning = batch.marks[row] & LEARN and not (head.frozen or rules.frozen)
    elapsed = 1.0
    if rules.adopt_in_seconds and batch.times[row] - head.time == batch.times[row] - head.time:
        elapsed = min(max(batch.times[row] - head.time, 0.0), rules.adopt_after / 10)
    head.time = batch.times[row]
    present = 0
    for j in range(len(record)):
        present += record[j] == record[j]
    if not present:
        return

    if not head.refreshes:  # There is nothing to score against yet.
        if learning and rules.period:
            visit(model, phase, record, block.offsets[i], False)
            head.season_start = min(head.season_start or head.time, head.time)
        if learning and not (rules.period and head.time < head.season_start + rules.period):
            head.age += 1
            head.present = present
            if rules.classic:
                learn(model, rules, 0, block, i, 1.0)
            else:
                sample(model, record, UNEXPLAINED, 0.0, 1.0)
        return

    k, square, freedom = nearest(model, rules, block, i)
    k = k if freedom else int(head.mode)
    mode, profile = model.modes[k], model.profiles[k]
    residual_from(model, rules, k, block, i, block.residual, math.nan)
    closed = strange = False
    views = (0.0, 0.0, 0.0, 0.0)
    if freedom:
        views = weigh(model, rules, k, block, i, square, freedom)
        evidence = combine(model, rules, views, freedom)
        score = calibration.surprise(model, evidence)
        head.mode, head.broken = k, 0
        if p[63]:
            for q in range(4):
                out.evidence[q, row, 0] = views[q]
            out.evidence[4, row, 0] = evidence
            out.evidence[5, row, 0] = head.tail_knot + head.tail_count * head.tail_excess * (
                (1000 * head.tail_share) ** (1 / head.tail_count) - 1
            )
        if head.ready:
            out.status[row], out.distance[row], out.score[row], out.freedom[row] = OK, math.sqrt(square), score, freedom
            out.alarm[row] = square > batch.limits[freedom] if len(batch.limits) > 1 else score > batch.limits[0]
            out.adopted[row], head.adopted, out.temporal[row] = head.adopted, 0, head.temporal
            if (out.alarm[row] or batch.marks[row] & EXPLAIN) and not p[63]:
                out.explained[row] = True
                explain(
                    model,
                    k,
                    record,
                    block.offsets[i],
                    block.residual,
                    block.white[k, i],
                    block.own,
                    out.evidence,
                    row,
                    p,
                )
        if not rules.classic:
            temporal.limit(model.features, profile, p)
            pressing = score if head.ready or views[0] > p[90] else 0.0
            closed = gate.press(model, rules, pressing)
            strange = closed or pressing > 3
        if learning:
            gate.note_evidence(model, rules, evidence, score)
    if not learning:
        return

    head.age += 1
    head.clock += elapsed
    head.present += (present - head.present) / 32
    if rules.period:
        visit(model, phase, block.residual, block.offsets[i], strange)
    share = 1.0
    if not rules.classic:
        gate.tally(model, rules, strange, elapsed)
        density = max(128 / head.age, 1 / 8, 32 / (head.excursion + 1) if closed else 0.0)
        sample(model, record, UNEXPLAINED if strange else k + 1, min(views[0], 3.0), density)
        if head.excursion < p[78]:
            for j in range(len(record)):
                if abs(block.residual[j]) > model.features[PEAK, j] and profile[PRECISION, j] > 0:
                    model.features[PEAK, j] = min(
                        abs(block.residual[j]), p[84] * model.features[PEAK, j] + 4 / math.sqrt(profile[PRECISION, j])
                    )
        if closed and p[72] and not rules.window:
            back = min(mode.pending, head.excursion, mode.changed) if head.excursion < 64 else 0.0
            mode.pending -= back
        if closed or (strange and head.strange > p[41] + 3):
            return
        share = min(math.sqrt(mode.inflation * (p[39] * freedom + p[40]) / square), 1.0) if square > 0 else 1.0
        if freedom:
            temporal.learn_dynamics(model.features, profile, block.steps)
    learn(model, rules, k, block, i, share)
    mode.last_used = head.clock
    mode.usual_weight += 1
    rate = 1 / (mode.usual_weight + 5)
    mode.usual_distance += rate * min(views[0], 2.0)
    mode.usual_marginal += rate * min(views[1], 2.0)
    mode.usual_shift += rate * min(views[2], 2.0)
    mode.usual_volatility += rate * min(views[3], 2.0)
