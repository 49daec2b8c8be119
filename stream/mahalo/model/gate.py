"""What a key may learn: not an outage, but in time a lasting change.

Scores here are on the calibrated scale, whatever threshold alarms use.
"""

import math

from mahalo.model.calibration import count
from mahalo.model.jit import inline
from mahalo.model.rules import Rules
from mahalo.model.state import EXCURSION_ROWS, Model

STRANGE = 3.0
CLOSES_AT, MOST_AT_ONCE, MOST_PRESSURE = 2.0, 3.0, 6.0
PATIENCE = 200
"""Records in a row that are odd but not strange, after which they are learned."""
BEYOND = 1.6
"""Evidence this many decades rarer than an alarm is a fault, and no part of the key's tail."""
FAR = 8.0
"""A multiple of the usual squared distance."""
LEAK = 0.15


@inline
def press(model: Model, score: float, distance_view: float) -> None:
    """Add a score to a bounded CUSUM, which closes the gate."""
    head, slack = model.head, 1.2
    head.visits += head.pressure == 0 and score > STRANGE and distance_view > FAR
    if head.temporal:  # A young key is easily led astray. An old or slow one has long, harmless excursions.
        slack = 0.6 + 0.9 * math.log10(min(max(head.age / 500, 1.0), 30.0)) + 0.005 * min(head.slowness, 100.0)
    head.pressure = min(max(head.pressure + min(score - slack, MOST_AT_ONCE), 0.0), MOST_PRESSURE)
    head.calm = head.calm + 1 if score < STRANGE and head.pressure > 0 else 0
    head.closed = head.pressure > CLOSES_AT and head.calm < PATIENCE


@inline
def note_evidence(model: Model, rules: Rules, evidence: float, score: float) -> None:
    """Hold evidence back until its excursion ends. A short one is the key's own tail; a long one is an outage."""
    head, held = model.head, model.excursion
    if head.excursion < EXCURSION_ROWS:
        fault = score > STRANGE + BEYOND and score > BEYOND - math.log10(rules.false_alarm_rate) and not rules.quantile
        held[int(head.excursion)] = math.nan if fault else evidence
    head.excursion += 1
    if head.pressure == 0 or head.calm >= PATIENCE:
        if head.excursion <= max(EXCURSION_ROWS if head.temporal else 16, head.calm + 1):
            for i in range(int(min(head.excursion, EXCURSION_ROWS))):
                if held[i] == held[i]:
                    count(model.tail, held[i])
        head.excursion = 0


@inline
def tally(model: Model, strange: bool, elapsed: float) -> bool:
    """Count towards adoption. Ordinary records count back, so rare outages never add up, but frequent modes do.

    Returns whether the count has just run out.
    """
    head, before = model.head, model.head.strange
    head.strange = max(before + (elapsed if strange else -LEAK * elapsed), 0.0)
    if head.strange == 0:
        head.visits, head.unexplained, head.strange_since = 0, 0, head.clock
    return bool(before > 0 and head.strange == 0)
