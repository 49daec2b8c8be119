"""Which features made a record strange, and what is wrong with each."""

import math

from mahalo.arrays import Floats
from mahalo.model import result, views
from mahalo.model.distance import Work
from mahalo.model.jit import inline
from mahalo.model.missing import dot
from mahalo.model.result import RANGE_SIGMAS, Evidence
from mahalo.model.rules import Rules
from mahalo.model.state import CENTRE, PRECISION, SPREAD, Model, slots

OBSERVED, EXPECTED, EXPECTED_SPREAD, IMPLIED, IMPLIED_SPREAD, BLAME, FINDING, LOW, HIGH = range(len(Evidence._fields))
LOWEST, HIGHEST = slots("features", "lowest highest")
(LEVEL_SPREAD,) = slots("profiles", "level_spread")
FINDING_SIGMAS = 4.0
"""How far a filter must be out to be named. There are several for each feature, so 3 would be met by chance."""
RELATED_SHARE = 0.5
"""A feature has a relationship to break only if the others explain this share of its variance."""
RECORD_BLAME = 0.2
"""What the record itself counts for in the blame, on a key with memory. There the filters say more."""


@inline
def note_range(model: Model, rules: Rules, work: Work, i: int) -> None:
    """Keep the lowest and highest value of each feature. Nothing beyond them is known to be possible."""
    lowest = model.features[LOWEST]
    highest = model.features[HIGHEST]
    for j in range(len(lowest)):
        value = work.records[i, j] + (work.offsets[i, j] if rules.period else 0.0)
        lowest[j] = value if (value < lowest[j]) | (lowest[j] != lowest[j]) else lowest[j]
        highest[j] = value if (value > highest[j]) | (highest[j] != highest[j]) else highest[j]


@inline
def possible(model: Model, j: int, value: float) -> float:
    if value < model.features[LOWEST, j]:
        return float(model.features[LOWEST, j])
    return float(model.features[HIGHEST, j]) if value > model.features[HIGHEST, j] else value


@inline
def motion(model: Model, k: int, work: Work, j: int) -> tuple[int, float]:
    """What the filters find of feature j, and the blame that they give it."""
    profile = model.profiles[k]
    filters = model.filters[k]
    level = filters[views.LEVEL, j] / profile[LEVEL_SPREAD, j]
    shift = filters[views.SHIFT, j] / profile[views.SHIFT_SPREAD, j]
    volatility = (filters[views.VOLATILITY, j] - profile[views.USUAL_VOLATILITY, j]) / profile[
        views.VOLATILITY_SPREAD, j
    ]
    activity = (filters[views.ACTIVITY, j] - profile[views.USUAL_ACTIVITY, j]) / profile[views.ACTIVITY_SPREAD, j]
    step = (work.roots[j] * profile[views.STEP_WEIGHT, j]) ** 2
    farther = level if abs(level) > abs(shift) else shift

    finding = result.USUAL
    if activity < -max(FINDING_SIGMAS, abs(shift)):
        finding = result.STEADIER if work.roots[j] > 0 else result.FROZEN
    elif activity > max(FINDING_SIGMAS, abs(shift)):
        finding = result.NOISIER
    elif abs(farther) > FINDING_SIGMAS:
        finding = result.SHIFTED_UP if farther > 0 else result.SHIFTED_DOWN
    elif max(volatility, step) > FINDING_SIGMAS:
        finding = result.JUMPED

    blame = model.head.persistence * (volatility * volatility + level * level)
    for sigmas in (level, shift, activity):
        blame += max(sigmas * sigmas - RANGE_SIGMAS**2, 0.0)
    return finding, blame


@inline
def explain_feature(model: Model, rules: Rules, k: int, work: Work, i: int, j: int, parts: Floats) -> None:
    """Fill one feature's `parts` of the evidence."""
    profile = model.profiles[k]
    finding, blame = (result.USUAL, 0.0) if rules.classic else motion(model, k, work, j)
    value = work.records[i, j]
    if math.isnan(value):
        if finding != result.FROZEN:
            return
        finding = result.MISSING
        value = model.features[views.PREVIOUS, j]

    # With P the precision matrix, feature j given the others has variance 1 / P_jj and is off by (P r)_j / P_jj.
    direction = model.whitening[k, j]
    precision = dot(direction, direction) or profile[PRECISION, j]
    unexpected = dot(direction, work.white[k, i]) / precision
    sigmas = work.residuals[k, j] / profile[SPREAD, j]
    implied_sigmas = unexpected * math.sqrt(precision)
    # A chance correlation with a feature that is far out implies nonsense, so it counts only as far as it is real.
    explained = max(1 - profile[PRECISION, j] / precision, 0.0)

    offset = work.offsets[i, j] if rules.period else 0.0
    stretch = work.stretch[i, j] if rules.period else 1.0
    parts[OBSERVED] = value + offset
    parts[EXPECTED] = profile[CENTRE, j] + offset
    parts[EXPECTED_SPREAD] = stretch * profile[SPREAD, j]
    parts[IMPLIED] = value + offset - stretch * unexpected
    parts[IMPLIED_SPREAD] = stretch / math.sqrt(precision)
    record_blame = sigmas * sigmas + explained * implied_sigmas * implied_sigmas
    parts[BLAME] = blame + record_blame * (1 - (1 - RECORD_BLAME) * model.head.persistence)

    middle = parts[EXPECTED]
    reach = RANGE_SIGMAS * parts[EXPECTED_SPREAD]
    related = explained > RELATED_SHARE and possible(model, j, parts[IMPLIED]) == parts[IMPLIED]
    if finding != result.MISSING and finding != result.NOISIER and abs(sigmas) > RANGE_SIGMAS:
        finding = result.HIGH if sigmas > 0 else result.LOW
    elif finding < result.NOISIER and related and abs(implied_sigmas) > RANGE_SIGMAS:
        finding = result.RELATIONSHIP
        middle = parts[IMPLIED]
        reach = RANGE_SIGMAS * parts[IMPLIED_SPREAD]
    parts[FINDING] = finding
    parts[LOW] = possible(model, j, middle - reach)
    parts[HIGH] = possible(model, j, middle + reach)


@inline
def explain(model: Model, rules: Rules, k: int, work: Work, i: int, evidence: Floats) -> None:
    """Fill a record's row of each part of the `Evidence`, against mode k."""
    for part in range(len(evidence)):
        for column in range(evidence.shape[1]):
            evidence[part, column] = math.nan
    for j in range(len(work.own)):
        if work.own[j] >= 0 and model.profiles[k, PRECISION, j] > 0:
            explain_feature(model, rules, k, work, i, j, evidence[:, work.own[j]])
