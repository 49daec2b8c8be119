"""From evidence to a tail probability, by the key's own history.

Evidence is a logarithm of squared distances. Above a high quantile, the knot, its tail is taken to be exponential
(peaks over a threshold), which is a power law in the distance. A key whose tail is light gets one that falls faster.
"""

import math

from mahalo.arrays import Floats
from mahalo.model.jit import inline, kernel
from mahalo.model.rules import Rules
from mahalo.model.state import TAIL_BINS, Model

BIN_OF_ZERO, BINS_PER_ROOT = 48, 16
MAX_SCORE = 300.0
LOG10_E = math.log10(math.e)
EXCEEDANCES = 20
"""The fit rests on at least this many independent ones."""
HEAVIEST, HEAVIEST_TEMPORAL, HEAVY = 0.8, 0.36, 0.5
"""Mean excesses of a log squared distance. Student's t with 3 degrees of freedom has 2/3."""


@inline
def count(tail: Floats, evidence: float) -> None:
    """Bins are even in the signed square root: fine where most records are, and wide far out."""
    position = BIN_OF_ZERO + BINS_PER_ROOT * math.copysign(math.sqrt(abs(evidence)), evidence)
    tail[int(min(position, TAIL_BINS - 1)) if position > 0 else 0] += 1


@inline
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


@inline
def bend(excess: float, scale: float, independent: float, temporal: bool) -> float:
    """How much faster than exponential the tail falls: hardly for a power law, and most for a Gaussian's excess."""
    lightness = 1 - excess / scale / HEAVY
    # Views of few degrees of freedom widen an autocorrelated key's excess, though their tails are light.
    power = min(max(4 * lightness, 0.2), 0.6) if temporal else max(0.7 * lightness, 1e-9)
    gaussian = 0.3 if temporal else 0.14 / max(excess, 1e-3)
    return max(power / scale, gaussian * min((0.55 - excess) / 0.15, independent / EXCEEDANCES, 1.0))


@kernel
def calibrate(model: Model, rules: Rules) -> None:
    """Fit the tail to the histogram, then let the histogram fade."""
    head, tail, total = model.head, model.tail, 0.0
    for i in range(TAIL_BINS):
        total += tail[i]
    # Autocorrelated records exceed in runs, so they say less.
    run, trust = (4 + 0.07 * head.slowness, 10 / (1 + 0.025 * head.slowness)) if head.temporal else (1.0, 20.0)
    share = min(max(rules.false_alarm_rate * (1 if rules.quantile else 20), EXCEEDANCES * run / (total + 1e-9)), 0.3)
    scale, independent = math.sqrt(max(head.width, 1.0) / 2), share * total / run
    head.tail_median, head.tail_knot, excess = 0.0, 0.6, 0.7
    if total >= EXCEEDANCES:
        head.tail_median = upper(tail, total / 2)[0]
        head.tail_knot, excess = upper(tail, share * total)
        prior = 0.0 if rules.quantile else 3 * min(300 / total, 1.0)  # A young key leans on a Gaussian's excess.
        excess = (independent * excess + prior * 0.4) / (independent + prior)
    head.tail_bend = bend(excess, scale, independent, head.temporal > 0)
    if not rules.quantile:
        excess = min(excess, scale * (HEAVIEST_TEMPORAL if head.temporal else HEAVIEST))
    head.tail_depth, head.tail_trust = -math.log(share), independent + trust
    head.tail_excess = max(excess, min(1 / scale / scale, 0.02 if rules.quantile else 0.1))  # Constants have no tail.
    head.tail_bend = min(head.tail_bend, 0.5 / head.tail_excess)

    # A young model changes fast, so what it said earlier soon stops counting. The tail needs a long memory even so.
    memory = max(rules.window or 1 / max(1 - rules.decay, 1e-12), 1000.0, EXCEEDANCES / rules.false_alarm_rate)
    kept = math.exp((head.tail_age - head.age) / memory) * (head.tail_age / head.age) ** 3 if head.tail_age else 1.0
    for i in range(TAIL_BINS):
        tail[i] *= kept
    head.tail_age = head.age


@inline
def surprise(model: Model, evidence: float) -> float:
    """-log10 of the chance of this much evidence in a clean record."""
    head = model.head
    beyond = evidence - head.tail_knot
    if beyond > 0:
        excess = math.expm1(min(head.tail_bend * beyond, 100.0)) * (1 / (head.tail_excess * head.tail_bend) - 1)
        # The mean excess is itself an estimate; averaging over its error gives a Lomax tail.
        score = LOG10_E * head.tail_trust * math.log1p(excess / head.tail_trust)
        return float(LOG10_E * head.tail_depth + score * MAX_SCORE / math.hypot(MAX_SCORE, score))
    # Below the knot, a Gaussian's shape through the median. The last term keeps the lowest scores in order.
    root = math.sqrt(head.tail_depth)
    root += (root - math.sqrt(math.log(2))) * beyond / max(head.tail_knot - head.tail_median, 1e-3)
    return float(LOG10_E * max(root, 0.0) * max(root, 0.0) + 1e-9 * beyond / (1 - beyond) + 1e-9)
