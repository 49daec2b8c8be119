"""From evidence to a tail probability, by the key's own history.

Evidence is a logarithm of squared distances, so an exponential tail above a high quantile covers Gaussian and
power-law records alike (peaks over a threshold).
"""

import math

from mahalo.arrays import Floats
from mahalo.model.jit import inline, kernel
from mahalo.model.rules import Rules
from mahalo.model.state import TAIL_BINS, Model

BIN_OF_ZERO, BINS_PER_ROOT = 48, 16
MAX_SCORE = 300.0
LOG10_E = math.log10(math.e)


@inline
def count(tail: Floats, evidence: float) -> None:
    """Bins are even in the signed square root: fine where most records are, and wide far out."""
    position = BIN_OF_ZERO + BINS_PER_ROOT * math.copysign(math.sqrt(abs(evidence)), evidence)
    tail[int(min(max(position, 0.0), TAIL_BINS - 1))] += 1


@kernel
def evidence_at(position: float) -> float:
    root = (position - BIN_OF_ZERO) / BINS_PER_ROOT
    return root * abs(root)


@kernel
def upper(tail: Floats, weight: float) -> tuple[float, float]:
    """The evidence that `weight` records exceed, and by how much they do on average."""
    above = total = 0.0
    for i in range(TAIL_BINS - 1, -1, -1):
        part = min(tail[i], weight - above)
        if part > 0:
            above += part
            total += part * evidence_at(i + 1 - 0.5 * part / tail[i])
            if part < tail[i] or above >= weight:
                knot = evidence_at(i + 1 - part / tail[i])
                return knot, total / weight - knot
    return 0.0, 0.0


@kernel
def calibrate(model: Model, rules: Rules) -> None:
    """Fit the tail to the histogram, then let the histogram fade."""
    head, tail, p = model.head, model.tail, rules.p
    total = 0.0
    for i in range(TAIL_BINS):
        total += tail[i]
    if total < 20:  # Too little to go by: a standard Gaussian's tail, with little trust in it.
        head.tail_median, head.tail_knot, head.tail_share, head.tail_excess, head.tail_count = 0.0, 1.3, 0.1, 0.5, 5.0
        return
    run = p[29] + 4.0 if head.temporal else 1.0
    wanted = rules.false_alarm_rate * (1 if rules.quantile else 20)
    head.tail_share = min(max(wanted, p[69] * run / total), 0.3)
    head.tail_median = upper(tail, total / 2)[0]
    head.tail_knot, excess = upper(tail, head.tail_share * total)
    head.tail_excess = max(excess, 0.02 if rules.quantile else 0.1)
    if not rules.quantile:
        shoulder = upper(tail, p[65] * total)[0]
        slope = p[66] * (shoulder - head.tail_median) / math.log(0.5 / p[65])
        if head.tail_share < p[65]:
            head.tail_knot = min(head.tail_knot, shoulder + slope * math.log(p[65] / head.tail_share))
        k = head.tail_share * total / run
        head.tail_excess = (k * min(head.tail_excess, max(slope, 0.1)) + p[67] * p[68]) / (k + p[67])
        head.tail_excess = min(head.tail_excess, p[26] * math.sqrt(head.present / 2))
    scale = math.sqrt(head.present / 2)
    head.tail_bend = p[86] * max(1 - head.tail_excess / scale / p[87], 0.0) / scale
    head.tail_count = p[28] * head.tail_share * total / run + p[70]
    # A young model changes fast, so what it said earlier soon stops counting.
    memory = max(rules.decay, 1 - 1 / max(1000.0, 20 / rules.false_alarm_rate))
    memory = memory if rules.decay < 1 or not rules.window else 1 - 1 / max(rules.window, 20 / rules.false_alarm_rate)
    kept = memory ** (head.age - head.tail_age) * (head.tail_age / head.age) ** p[21]
    for i in range(TAIL_BINS):
        tail[i] *= kept if head.tail_age else 1.0
    head.tail_age = head.age


@inline
def surprise(model: Model, evidence: float) -> float:
    """-log10 of the chance of this much evidence in a clean record."""
    head = model.head
    at_knot = -math.log(head.tail_share)
    if evidence > head.tail_knot:
        # The mean excess is itself an estimate; averaging over its error gives a Lomax tail.
        bend = head.tail_bend + 1e-9
        excess = math.expm1(min(bend * (evidence - head.tail_knot), 100.0)) / bend * (1 / head.tail_excess - bend)
        nats = at_knot + head.tail_count * math.log1p(excess / head.tail_count)
        return float(LOG10_E * nats * MAX_SCORE / math.hypot(MAX_SCORE, LOG10_E * (nats - at_knot)))
    # Below the knot, a parabola through the median that is flat where it reaches zero.
    root, middle = math.sqrt(at_knot), math.sqrt(math.log(2))
    root -= (root - middle) * (head.tail_knot - evidence) / max(head.tail_knot - head.tail_median, 1e-3)
    return float(LOG10_E * max(root, 0.0) ** 2 + 1e-9 * math.exp(evidence - head.tail_knot))
