"""How each feature usually moves: fading sums of the filters in views.py, and the spreads that follow from them."""

import math

from mahalo.arrays import Floats
from mahalo.model import views
from mahalo.model.distance import Work
from mahalo.model.jit import inline
from mahalo.model.state import Model, slots
from mahalo.model.views import (
    ACTIVITY,
    ACTIVITY_LIMIT,
    ACTIVITY_SPREAD,
    LEVEL,
    SHIFT,
    SHIFT_SPREAD,
    STEP_LIMIT,
    STEP_WEIGHT,
    USUAL_ACTIVITY,
    USUAL_VOLATILITY,
    VOLATILITY,
    VOLATILITY_SPREAD,
)

STEPS, MOVES, STEP_SQUARES, FAST_SQUARES = slots("sums", "steps moves step_squares fast_squares")
VOLATILITIES, VOLATILITY_SQUARES, SHIFT_SQUARES = slots("sums", "volatilities volatility_squares shift_squares")
TURNS, ACTIVITIES, ACTIVITY_SQUARES = slots("sums", "turns activities activity_squares")

MIN_RECORDS = 30
"""A feature, or the way that it moves, is judged once this many records have shown it."""
SLOW_CLIP_SIGMAS = 2.0
"""The slow filters are learned within this much, so that wear does not become their usual spread."""
ENOUGH_VALUES = 10.0
"""A variance that rests on only this many independent values is doubled, for the doubt in it."""
ROOT_VARIANCE = 0.12
"""The variance of the root of the size of a standard normal variable."""
SLOW_VARIANCE = views.SLOW_RATE / (2 - views.SLOW_RATE)
FAST_SHARE = 2 * (1 - views.LEVEL_RATE) ** 2 / (2 - views.LEVEL_RATE)
"""The share of independent records' variance that their level leaves unexplained."""


@inline
def learn_dynamics(model: Model, k: int, work: Work, share: float) -> None:
    """Add the record in hand to mode k's sums. `share` is how much of its residual is learned."""
    sums = model.sums[k]
    profile = model.profiles[k]
    filters = model.filters[k]
    known = work.spare
    d = len(known)
    for j in range(d):
        known[j] = 1.0 if work.steps[j] == work.steps[j] else 0.0
        sums[STEPS, j] += known[j]
    for j in range(d):
        sums[MOVES, j] += 1.0 if work.roots[j] > 0 else 0.0
    for j in range(d):
        sums[STEP_SQUARES, j] += min(work.roots[j] * work.roots[j], profile[STEP_LIMIT, j]) ** 2
    for j in range(d):
        sums[FAST_SQUARES, j] += known[j] * (share * (work.residuals[k, j] - filters[LEVEL, j])) ** 2
    for j in range(d):
        reach = profile[USUAL_VOLATILITY, j] + views.REACH_SIGMAS * profile[VOLATILITY_SPREAD, j]
        volatility = known[j] * min(filters[VOLATILITY, j], reach, profile[STEP_LIMIT, j])
        sums[VOLATILITIES, j] += volatility
        sums[VOLATILITY_SQUARES, j] += volatility * volatility
    for j in range(d):
        sums[TURNS, j] += 1
        sums[ACTIVITIES, j] += min(work.roots[j], profile[ACTIVITY_LIMIT, j])
    for j in range(d):
        sums[SHIFT_SQUARES, j] += min(abs(filters[SHIFT, j]), SLOW_CLIP_SIGMAS * profile[SHIFT_SPREAD, j]) ** 2
    for j in range(d):
        spread = profile[ACTIVITY_SPREAD, j]
        change = min(abs(filters[ACTIVITY, j] - profile[USUAL_ACTIVITY, j]), SLOW_CLIP_SIGMAS * spread)
        sums[ACTIVITY_SQUARES, j] += change * change if spread < math.inf else 0.0


@inline
def forget(model: Model, k: int, j: int) -> None:
    """Learn afresh how feature j moves in mode k."""
    for row in range(model.sums.shape[1]):
        model.sums[k, row, j] = 0.0
    for row in range(model.filters.shape[1]):
        model.filters[k, row, j] = 0.0


@inline
def step_variance(sums: Floats, j: int, variance: float) -> float:
    """That of independent records, until the steps are known."""
    return float(sums[STEP_SQUARES, j] / sums[STEPS, j]) if sums[STEPS, j] >= MIN_RECORDS else 2 * variance


@inline
def stillness(sums: Floats, j: int) -> float:
    """The share of its steps in which the feature did not move."""
    return float(1 - sums[MOVES, j] / max(sums[STEPS, j], 1.0))


@inline
def dependence(sums: Floats, j: int, variance: float) -> float:
    """The squared lag-one autocorrelation, less what chance gives. The steps must be known."""
    correlation = max(1 - step_variance(sums, j, variance) / (2 * variance), 0.0)
    return float(correlation * correlation - 2 / sums[STEPS, j])


@inline
def correlation_time(sums: Floats, j: int, variance: float) -> float:
    """About how many records it takes for one's worth of news; 2 / (1 - phi) for a slow AR(1) process."""
    if sums[STEPS, j] < MIN_RECORDS or variance == 0:
        return 0.0
    unexplained = max(sums[FAST_SQUARES, j] / sums[STEPS, j] / variance, 1e-9)
    return float(max(FAST_SHARE / unexplained - 1, 0.0) * 2 / views.LEVEL_RATE)


@inline
def refresh_steps(model: Model, k: int, j: int, variance: float, noise: float, watched: bool) -> None:
    """Set what the views of feature j's steps read. `noise` is added to their variance."""
    sums = model.sums[k]
    profile = model.profiles[k]
    deviation = math.sqrt(step_variance(sums, j, variance) + noise)
    profile[STEP_LIMIT, j] = views.REACH_SIGMAS * deviation
    profile[ACTIVITY_LIMIT, j] = math.sqrt(views.BOUND_SIGMAS * deviation)
    profile[STEP_WEIGHT, j] = 0.0
    profile[VOLATILITY_SPREAD, j] = math.inf
    steps = sums[STEPS, j]
    if watched and steps >= MIN_RECORDS and deviation > 0:
        usual = sums[VOLATILITIES, j] / steps
        own = max(sums[VOLATILITY_SQUARES, j] / steps - usual * usual, 0.0)
        profile[STEP_WEIGHT, j] = 1 / math.sqrt(deviation)
        profile[USUAL_VOLATILITY, j] = usual
        profile[VOLATILITY_SPREAD, j] = math.sqrt(own + views.LEVEL_VARIANCE * noise + deviation**2 / steps)


@inline
def refresh_slow(model: Model, k: int, j: int, variance: float, wander: float, noise: float) -> None:
    """Set what the lasting view of feature j reads. `variance` is 0 if it is not watched, and `noise` is added."""
    sums = model.sums[k]
    profile = model.profiles[k]
    turns = sums[TURNS, j]
    was_judged = profile[ACTIVITY_SPREAD, j] < math.inf
    profile[SHIFT_SPREAD, j] = math.inf
    profile[ACTIVITY_SPREAD, j] = math.inf
    if variance == 0 or turns < MIN_RECORDS or profile[STEP_LIMIT, j] == 0:
        return
    # Each spread is the filter's own, widened for doubt, plus the least that independent records would give it.
    doubt = 1 + ENOUGH_VALUES / (views.SLOW_RATE * turns)
    shift = sums[SHIFT_SQUARES, j] / turns + SLOW_VARIANCE * variance
    step_deviation = profile[STEP_LIMIT, j] / views.REACH_SIGMAS
    activity = sums[ACTIVITY_SQUARES, j] / turns + SLOW_VARIANCE * ROOT_VARIANCE * step_deviation
    profile[SHIFT_SPREAD, j] = math.sqrt(shift * (doubt + wander) + noise)
    # A feature that often stands still moves in bursts, so its activity may be anywhere in its range.
    bursts = stillness(sums, j) * profile[ACTIVITY_LIMIT, j] / 2
    profile[ACTIVITY_SPREAD, j] = math.sqrt(activity * doubt + bursts * bursts)
    profile[USUAL_ACTIVITY, j] = sums[ACTIVITIES, j] / turns
    if not was_judged:
        model.filters[k, ACTIVITY, j] = profile[USUAL_ACTIVITY, j]


@inline
def fade(sums: Floats, j: int, kept: float) -> None:
    """Let feature j's sums fade, but never so far that it is no longer judged."""
    kept = max(kept, min(2 * MIN_RECORDS / max(sums[STEPS, j], 1.0), 1.0))
    for row in range(len(sums)):
        sums[row, j] *= kept
