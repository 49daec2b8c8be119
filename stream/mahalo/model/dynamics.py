"""How each feature moves: its recent level, the recent size of its steps, and what is usual for both."""

import math

from mahalo.arrays import Floats
from mahalo.model import state
from mahalo.model.jit import inline, kernel
from mahalo.model.state import LEVEL, PRECISION, PREVIOUS, SQUARES, STEPS, USUAL_VOLATILITY, VOLATILITY, WHITE_LEVEL

LEVEL_RATE, VOLATILITY_RATE = 0.1, 0.15
REACH, WHITE_REACH = 10.0, 5.0
"""In standard deviations: the most that is remembered, so that even a huge spike has faded a few records later."""
MIN_STEPS = 40
INDEPENDENT = 2 * (1 - LEVEL_RATE) ** 2 / (2 - LEVEL_RATE)
"""The `fast_share` of independent records."""


@inline
def restart(features: Floats, profile: Floats) -> None:
    """The record before says nothing about this one: it was in another mode, or there was none."""
    for j in range(features.shape[1]):
        features[LEVEL, j] = features[WHITE_LEVEL, j] = 0.0
        features[PREVIOUS, j], features[VOLATILITY, j] = math.nan, profile[USUAL_VOLATILITY, j]


@inline
def follow(features: Floats, profile: Floats, residual: Floats, white: Floats, steps: Floats) -> None:
    """Move the exponentially weighted averages on by one record."""
    level, volatility, previous, white_level = (
        features[LEVEL],
        features[VOLATILITY],
        features[PREVIOUS],
        features[WHITE_LEVEL],
    )
    for j in range(len(residual)):
        steps[j] = residual[j] - previous[j]
        previous[j] = residual[j] if residual[j] == residual[j] else previous[j]
    for j in range(len(residual)):
        before = min(max(level[j], -profile[state.SHIFT_REACH, j]), profile[state.SHIFT_REACH, j])
        level[j] = before + LEVEL_RATE * (residual[j] - before) if residual[j] == residual[j] else before
    for j in range(len(residual)):
        before = min(volatility[j], profile[state.VOLATILITY_REACH, j])
        volatility[j] = before + VOLATILITY_RATE * (abs(steps[j]) - before) if steps[j] == steps[j] else before
    for j in range(len(residual)):
        before = min(max(white_level[j], -WHITE_REACH), WHITE_REACH)
        white_level[j] = before + LEVEL_RATE * (white[j] - before)


@inline
def learn_dynamics(features: Floats, profile: Floats, steps: Floats, weights: Floats) -> None:
    """Add the latest step to a mode's sums. `weights` is room to work."""
    level, volatility, latest = features[LEVEL], features[VOLATILITY], features[PREVIOUS]
    for j in range(len(steps)):
        known = steps[j] == steps[j]
        weights[j], steps[j] = (1.0, steps[j]) if known else (0.0, 0.0)
    for j in range(len(steps)):
        profile[STEPS, j] += weights[j]
        profile[state.MOVES, j] += 1.0 if steps[j] else 0.0
        profile[state.GRAIN, j] *= 0.8 if steps[j] else 1.0
    for j in range(len(steps)):
        slow = min(abs(level[j]), profile[state.SHIFT_REACH, j])
        size = min(volatility[j], profile[state.VOLATILITY_REACH, j])
        profile[state.LEVEL_SQUARES, j] += weights[j] * slow * slow
        profile[state.VOLATILITIES, j] += weights[j] * size
        profile[state.VOLATILITY_SQUARES, j] += weights[j] * size * size
    for j in range(len(steps)):
        now = latest[j] if weights[j] else 0.0
        square = now * now + (now - steps[j]) * (now - steps[j])
        weight = weights[j] * 18 / max(square * profile[PRECISION, j], 18.0)  # A spike says little about correlation.
        profile[SQUARES, j] += weight * square
        profile[state.STEP_SQUARES, j] += weight * steps[j] * steps[j]
        profile[state.FAST_SQUARES, j] += weight * (now - level[j]) * (now - level[j])


@inline
def is_sparse(profile: Floats, j: int) -> bool:
    """Whether the feature often stands still, as error counts do."""
    return bool(profile[STEPS, j] >= 10 and profile[state.MOVES, j] <= 0.6 * profile[STEPS, j])


@kernel
def persistence(profile: Floats, j: int) -> tuple[float, float]:
    """The lag-one autocorrelation, and the share of the variance that the recent level leaves unexplained."""
    if profile[STEPS, j] < 10 or profile[SQUARES, j] == 0:
        return 0.0, INDEPENDENT
    correlation = max(1 - profile[state.STEP_SQUARES, j] / profile[SQUARES, j], 0.0)
    return correlation, 2 * profile[state.FAST_SQUARES, j] / profile[SQUARES, j] + 1e-4


@kernel
def slowness(fast_share: float) -> float:
    """About how many records it takes for one's worth of news; 2 / (1 - phi) for an AR(1) process."""
    return max(INDEPENDENT / fast_share - 1, 0.0) * 2 / LEVEL_RATE


@kernel
def refresh_dynamics(profile: Floats, j: int, share: float, spike: float, kept: float) -> None:
    """Rebuild what the temporal views read for feature j, then let its sums fade.

    `share` is its say in the shift view, and `spike` the size of a jump that is no news.
    """
    n, precision = profile[STEPS, j], profile[PRECISION, j]
    usual = profile[USUAL_VOLATILITY, j] = profile[state.VOLATILITIES, j] / max(n, 1.0)
    variance = 1 / precision if precision else 0.0
    shift, volatility, known = 10 * variance, variance, n >= MIN_STEPS and precision > 0
    if known:
        doubt = 1 + 10 / n
        shift = doubt * max(profile[state.LEVEL_SQUARES, j] / n, 0.03 * variance)
        volatility = doubt * max(profile[state.VOLATILITY_SQUARES, j] / n - usual * usual, 0.02 * usual * usual)
        volatility += 0.04 * spike * spike + 1e-4 * variance
    profile[state.SHIFT_SHARE, j] = share if known else 0.0
    profile[state.SHIFT_PRECISION, j] = 1 / shift if known else 0.0
    profile[state.VOLATILITY_PRECISION, j] = 1 / volatility if known else 0.0
    profile[state.SHIFT_REACH, j] = REACH * math.sqrt(shift)
    profile[state.VOLATILITY_REACH, j] = usual + REACH * math.sqrt(volatility)
    for row in state.SUMS:
        profile[row, j] *= max(kept, min(2 * MIN_STEPS / max(n, 1.0), 1.0))
