"""What a key may learn: not an outage, but in time a lasting change."""

import math

from mahalo.model.calibration import count
from mahalo.model.jit import inline
from mahalo.model.modes import disown
from mahalo.model.rules import Rules
from mahalo.model.state import EXCURSION_ROWS, TAIL_BINS, UNEXPLAINED, Model


@inline
def press(model: Model, rules: Rules, score: float) -> bool:
    """Add a score to a bounded CUSUM. Returns whether the gate is closed."""
    head, p = model.head, rules.p
    slack = p[13] + p[74] * min(math.log10(max(head.age / 500, 1.0)), 1.5) if head.temporal else p[75]
    head.pressure = min(max(head.pressure + min(score, p[14]) - slack, 0.0), p[16])
    return bool(head.pressure > p[15])


@inline
def note_evidence(model: Model, rules: Rules, evidence: float, score: float) -> None:
    """Hold evidence back until its excursion ends. A short one is the key's own tail; a long one is an outage."""
    head, p = model.head, rules.p
    if head.excursion < EXCURSION_ROWS:
        model.tail[TAIL_BINS + int(head.excursion)] = evidence if score < p[18] or rules.quantile else math.nan
    head.excursion += 1
    if head.pressure == 0:
        if head.excursion <= (p[17] if head.temporal else p[89]):
            for held in model.tail[TAIL_BINS : TAIL_BINS + int(head.excursion)]:
                if held == held:
                    count(model.tail, held)
        head.excursion = 0


@inline
def tally(model: Model, rules: Rules, strange: bool, elapsed: float) -> None:
    """Count towards adoption. Ordinary records count back, so rare outages never add up, but frequent modes do."""
    head = model.head
    if strange:
        head.strange += elapsed
    elif head.strange > 0:
        head.strange = max(head.strange - rules.p[20] * elapsed, 0.0)
        if head.strange == 0:
            disown(model, UNEXPLAINED)
