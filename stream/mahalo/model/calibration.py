"""From strangeness to a score, by the key's own history.

Above a high quantile, the knot, the tail is taken to be exponential (peaks over a threshold). Strangeness is a
logarithm, so that is a power law in the distance, and heavy tails are covered.
"""

import math

from mahalo.arrays import Floats
from mahalo.model import histogram
from mahalo.model.jit import inline, kernel
from mahalo.model.rules import Rules
from mahalo.model.state import Model, slots

(EVIDENCE,) = slots("histograms", "evidence")
MAX_SCORE = 300.0
STRANGE = 3.0
"""The score of an alarm at the default rate. What a key learns depends on this, whatever threshold is set."""
DECADE = 10.0
MAX_SHARE = 0.05
"""The knot is a decade more common than an alarm, but has at most this share of the records above it."""
MIN_EXCEEDANCES = 3.0
"""And it has at least this many."""
FLATTENING = 0.75
"""A Gaussian tail's next decade is about this share of the one before the knot. A wider tail flattens less."""
GAP_SHARE = 0.004
GAP_RECORDS = 500
"""The middle third of an even tail's top decade holds 2.5% of the records. With this many, a sixth of that is a gap."""
STEEPEST_TEMPORAL = 0.8
"""In log units a decade. An autocorrelated key's tail is made of a few events, which must not hide the next."""
FAULT_DECADES = 2.5
"""A record this much rarer than an alarm is a fault, and no part of the key's tail."""
MAX_EXCEEDANCES = 10
"""One excursion adds at most this many records above the knot."""
LEAST_SLOPE = 0.3
"""Constant records have no tail at all, and must not alarm at their first small move."""


@inline
def score_of(model: Model, strangeness: float) -> float:
    """-log10 of the chance that a clean record is as strange."""
    head = model.head
    beyond = strangeness - head.tail_knot
    if beyond > 0:
        decades = beyond / head.tail_slope
        return float(head.tail_depth + decades * MAX_SCORE / (MAX_SCORE + decades))
    # Below the knot, a Gaussian's shape through the median. The last term keeps the lowest scores in order.
    root = math.sqrt(head.tail_depth)
    root += (root - math.sqrt(math.log10(2))) * beyond / max(head.tail_knot - head.tail_median, 1e-3)
    return float(max(root, 0.0) ** 2 + 1e-9 / (1 - beyond))


@inline
def note_strangeness(model: Model, rules: Rules, strangeness: float, score: float) -> None:
    """Count a record into the key's history, unless that would let an outage raise the threshold."""
    head = model.head
    head.exceedances = head.exceedances + (strangeness > head.tail_knot) if head.pressure > 0 else 0
    if head.exceedances > MAX_EXCEEDANCES:
        return
    decades = score - FAULT_DECADES
    if decades > STRANGE and decades > -math.log10(rules.false_alarm_rate) and not rules.quantile:
        return
    histogram.count(model.histograms[EVIDENCE], strangeness, 1.0)


@inline
def drop_beyond_gap(history: Floats) -> None:
    """Forget the records above a gap in the top tenth. A tail thins out evenly, so they are a recurring fault."""
    total = histogram.total(history)
    low = histogram.upper_quantile(history, total / DECADE)
    third = (histogram.upper_quantile(history, total / DECADE**2) - low) / 3
    start = histogram.bin_of(low + third)
    end = histogram.bin_of(low + 2 * third)
    if total < GAP_RECORDS or end <= start:
        return
    between = histogram.weight_above(history, low + third) - histogram.weight_above(history, low + 2 * third)
    if between < GAP_SHARE * total:
        for index in range(end, len(history)):
            history[index] = 0.0


@kernel
def calibrate(model: Model, rules: Rules) -> None:
    """Fit the tail to the key's history."""
    head = model.head
    history = model.histograms[EVIDENCE]
    if head.persistence == 0 and not (rules.quantile or rules.classic):
        drop_beyond_gap(history)
    total = histogram.total(history)
    scale = math.sqrt(max(head.width, 1.0) / 2)
    if total * MAX_SHARE < 1:  # Until there is a history, take a standard normal's, widened for the doubt.
        head.tail_median = 0.0
        head.tail_knot = 2.0
        head.tail_depth = -math.log10(MAX_SHARE)
        head.tail_slope = 1.0
        return

    share = max(rules.false_alarm_rate * (1 if rules.quantile else DECADE), MIN_EXCEEDANCES / total)
    share = min(share, max(MAX_SHARE, rules.false_alarm_rate))
    lower_share = min(share * DECADE, 0.5)
    head.tail_median = histogram.upper_quantile(history, total / 2)
    head.tail_knot = histogram.upper_quantile(history, total * share)
    head.tail_depth = -math.log10(share)
    rise = head.tail_knot - histogram.upper_quantile(history, total * lower_share)
    slope = FLATTENING ** (1 / max(rise, 1.0)) * rise / math.log10(lower_share / share)
    slope = min(slope, scale * STEEPEST_TEMPORAL / max(head.persistence, 1e-9))
    head.tail_slope = max(slope, LEAST_SLOPE / max(scale, scale * scale))


@kernel
def history_kept(model: Model, rules: Rules) -> float:
    """The factor by which the key's histograms fade, for the records since they last did."""
    head = model.head
    # The tail needs a long memory, even where the baseline has a short one.
    memory = max(rules.memory, 1 / rules.false_alarm_rate / MAX_SHARE)
    kept = math.exp((head.tail_age - head.age) / memory)
    # A young model changes fast, so what it said when it was half as old counts half.
    return float(kept * head.tail_age / head.age) if head.tail_age else 1.0
