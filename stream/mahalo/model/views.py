"""Ways to be far from a mode. Each is a plain filter of the records, judged by that filter's own history.

| view | looks at | under |
|---|---|---|
| record | The residual | The covariance |
| marginal | The residual | The variances, so it sees what moves all features together |
| level | The running mean of the residual | The covariance of that mean |
| steps | The step from the record before | Its variances, summed so that many features outweigh one wild one |
| volatility, unrest | The running mean size of the steps | Its variances, summed as squares and as sizes |
| lasting | Slow means of the residual (shift) and of the steps' roots (activity) | The worst feature |
"""

import math

from mahalo.arrays import Floats
from mahalo.model.distance import Fit, Work
from mahalo.model.jit import inline
from mahalo.model.missing import dot
from mahalo.model.rules import Rules
from mahalo.model.state import PRECISION, SPREAD, TABLE, Model, slots

RECORD, MARGINAL, LEVEL_VIEW, STEPS, UNREST, VOLATILITY_VIEW = slots(
    "usual", "record marginal level steps unrest volatility"
)
VIEWS = len(TABLE["usual"].fields)
LEVEL, WHITE_LEVEL, SHIFT, VOLATILITY, ACTIVITY = slots("filters", "level white_level shift volatility activity")
STEP_WEIGHT, USUAL_VOLATILITY, VOLATILITY_SPREAD = slots("profiles", "step_weight usual_volatility volatility_spread")
SHIFT_SPREAD, USUAL_ACTIVITY = slots("profiles", "shift_spread usual_activity")
ACTIVITY_SPREAD, ACTIVITY_LIMIT = slots("profiles", "activity_spread activity_limit")
(STEP_LIMIT,) = slots("profiles", "step_limit")
(PREVIOUS,) = slots("features", "previous")

LEVEL_RATE = 0.1
"""The level looks back about ten records."""
VOLATILITY_RATE = 0.15
"""A little faster, since the size of steps settles sooner than a mean."""
SLOW_RATE = 0.02
"""The shift and the activity look back about fifty records."""
BOUND_SIGMAS = 3.0
"""The most of a record that a slow filter takes in, so that it takes many records to move one far."""
REACH_SIGMAS = 8.0
"""The most that a filter remembers, so that even a huge fault has faded a few records after its end."""
FLOOR = 0.1
"""Added to each view, so that one that is usually near zero does not shout at every small thing."""
LEAST_USUAL = 0.25
"""For the same reason, no view counts as usually smaller than this. A Gaussian's is over 0.5."""
PLAIN_SIGMAS = 6.0
"""A departure that Gaussian noise makes twice in a billion records."""
LEVEL_VARIANCE = LEVEL_RATE / (2 - LEVEL_RATE)
"""The variance of the level of independent records, as a share of theirs."""


@inline
def take_steps(model: Model, rules: Rules, work: Work, i: int) -> None:
    """Measure each feature's step from its previous value."""
    record = work.records[i]
    previous = model.features[PREVIOUS]
    for j in range(len(record)):
        work.steps[j] = abs(record[j] - previous[j])
        previous[j] = record[j] if record[j] == record[j] else previous[j]
    if rules.period:
        for j in range(len(record)):
            work.steps[j] /= work.stretch[i, j]
    for j in range(len(record)):
        work.roots[j] = math.sqrt(work.steps[j]) if work.steps[j] == work.steps[j] else 0.0
    if model.head.broken:  # A step from another mode says nothing of how the key moves in this one.
        for j in range(len(record)):
            work.steps[j] = math.nan


@inline
def reset_filters(model: Model, k: int) -> None:
    """Put mode k's filters where they usually are."""
    filters = model.filters[k]
    for j in range(filters.shape[1]):
        filters[LEVEL, j] = 0.0
        filters[WHITE_LEVEL, j] = 0.0
        filters[SHIFT, j] = 0.0
        filters[VOLATILITY, j] = model.profiles[k, USUAL_VOLATILITY, j]
        filters[ACTIVITY, j] = model.profiles[k, USUAL_ACTIVITY, j]


@inline
def relative(model: Model, k: int, view: int, value: float) -> float:
    """A view as a multiple of its usual value in mode k."""
    return float((value + FLOOR) / model.usual[k, view])


@inline
def view_record(model: Model, fit: Fit, views: Floats) -> None:
    expected = fit.freedom * model.modes[fit.mode].inflation
    views[RECORD] = relative(model, fit.mode, RECORD, fit.square / expected)


@inline
def view_marginal(model: Model, fit: Fit, work: Work, i: int) -> None:
    record = work.records[i]
    residual = work.residuals[fit.mode]
    precision = model.profiles[fit.mode, PRECISION]
    total = 0.0
    for j in range(len(record)):
        total += residual[j] * residual[j] * precision[j] if record[j] == record[j] else 0.0
    work.views[fit.mode, MARGINAL] = relative(model, fit.mode, MARGINAL, total / fit.freedom)


@inline
def view_level(model: Model, k: int, work: Work, i: int) -> float:
    """Returns the squared Mahalanobis distance of the level."""
    level = model.filters[k, LEVEL]
    white_level = model.filters[k, WHITE_LEVEL]
    residual = work.residuals[k]
    # The level of independent records has their own covariance, scaled, which saves a matrix product.
    own = model.modes[k].own_level
    white = work.level_white[k, i] if own else work.white[k, i]
    factor = 1.0 if own else 1 / math.sqrt(LEVEL_VARIANCE)

    most = REACH_SIGMAS**2 * model.modes[k].watched
    before = dot(white_level, white_level)
    kept = (1 - LEVEL_RATE) * (math.sqrt(most / before) if before > most else 1.0)
    for j in range(len(level)):
        level[j] = kept * level[j] + LEVEL_RATE * residual[j]
    for j in range(len(level)):
        white_level[j] = kept * white_level[j] + LEVEL_RATE * factor * white[j]
    square = dot(white_level, white_level)
    work.views[k, LEVEL_VIEW] = relative(model, k, LEVEL_VIEW, square / model.modes[k].watched)
    return square


@inline
def view_steps(model: Model, k: int, work: Work) -> None:
    """The steps, unrest and volatility views. One that no feature can be judged by has its usual value."""
    profile = model.profiles[k]
    volatility = model.filters[k, VOLATILITY]
    steps = work.steps
    for j in range(len(steps)):
        reach = profile[USUAL_VOLATILITY, j] + REACH_SIGMAS * profile[VOLATILITY_SPREAD, j]
        before = min(volatility[j], reach, profile[STEP_LIMIT, j])
        volatility[j] = before + VOLATILITY_RATE * (steps[j] - before) if steps[j] == steps[j] else before

    known = 0.0
    roots = 0.0
    sizes = 0.0
    squares = 0.0
    for j in range(len(steps)):
        counts = 1.0 if (steps[j] == steps[j]) & (profile[STEP_WEIGHT, j] > 0) else 0.0
        change = counts * (volatility[j] - profile[USUAL_VOLATILITY, j]) / profile[VOLATILITY_SPREAD, j]
        known += counts
        roots += counts * work.roots[j] * profile[STEP_WEIGHT, j]
        sizes += abs(change)
        squares += change * change
    views = work.views[k]
    views[STEPS] = relative(model, k, STEPS, (roots / known) ** 4) if known else 1.0
    views[UNREST] = relative(model, k, UNREST, (sizes / known) ** 2) if known else 1.0
    views[VOLATILITY_VIEW] = relative(model, k, VOLATILITY_VIEW, squares / known) if known else 1.0


@inline
def bounded(value: float, limit: float) -> float:
    return min(max(value, -limit), limit)


@inline
def view_lasting(model: Model, k: int, work: Work) -> float:
    """About the largest squared z-score of any feature's shift or activity. A missing feature has no activity."""
    profile = model.profiles[k]
    shift = model.filters[k, SHIFT]
    activity = model.filters[k, ACTIVITY]
    residual = work.residuals[k]
    for j in range(len(shift)):
        moved = shift[j] + SLOW_RATE * (bounded(residual[j], BOUND_SIGMAS * profile[SPREAD, j]) - shift[j])
        shift[j] = bounded(moved, REACH_SIGMAS * profile[SHIFT_SPREAD, j])
    rate = 0.0 if model.head.broken else SLOW_RATE
    for j in range(len(shift)):
        usual = profile[USUAL_ACTIVITY, j]
        moved = activity[j] + rate * (min(work.roots[j], profile[ACTIVITY_LIMIT, j]) - activity[j])
        activity[j] = usual + bounded(moved - usual, REACH_SIGMAS * profile[ACTIVITY_SPREAD, j])

    total = 0.0  # A high power picks out the largest term as a maximum would, and it vectorises.
    for j in range(len(shift)):
        total += (shift[j] / profile[SHIFT_SPREAD, j]) ** 8
        total += ((activity[j] - profile[USUAL_ACTIVITY, j]) / profile[ACTIVITY_SPREAD, j]) ** 8
    return math.sqrt(math.sqrt(total))


@inline
def learn_usual(model: Model, k: int, views: Floats) -> None:
    """Move the running geometric mean of these views. 2 (r - 1) / (r + 1) is log r near 1, and is bounded."""
    mode = model.modes[k]
    mode.usual_weight += 1
    rate = 1 / (mode.usual_weight + 1 / LEVEL_RATE)
    for view in range(len(views)):
        usual = model.usual[k, view] * (1 + rate * 2 * (views[view] - 1) / (views[view] + 1))
        model.usual[k, view] = max(usual, LEAST_USUAL)
