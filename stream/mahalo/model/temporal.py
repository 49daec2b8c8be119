"""Evidence from the order of records: a level that stays off, and steps that are larger or smaller than usual."""

import math

from mahalo.arrays import Floats
from mahalo.model.jit import inline, kernel
from mahalo.model.rules import Rules
from mahalo.model.state import (
    GRAIN,
    LEVEL,
    LEVEL_SQUARES,
    PRECISION,
    PREVIOUS,
    RECENT,
    SHIFT_PRECISION,
    SHIFT_SHARE,
    STEP_SQUARES,
    STEPS,
    FAST_SQUARES,
    SQUARES,
    USUAL_VOLATILITY,
    VOLATILITIES,
    VOLATILITY,
    VOLATILITY_FOURTHS,
    VOLATILITY_PRECISION,
    VOLATILITY_SQUARES,
    Model,
)

MIN_STEPS = 40


@inline
def restart(features: Floats, profile: Floats, residual: Floats) -> None:
    """The record before says nothing about this one: it was in another mode, or there was none."""
    for j in range(len(residual)):
        features[PREVIOUS, j], features[LEVEL, j], features[VOLATILITY, j] = math.nan, 0.0, profile[USUAL_VOLATILITY, j]


@inline
def follow(features: Floats, profile: Floats, residual: Floats, steps: Floats, p: Floats) -> tuple[float, float]:
    """Take in a residual. Returns the squared distances of its level and volatility, per degree of freedom."""
    level, volatility, previous = features[LEVEL], features[VOLATILITY], features[PREVIOUS]
    shift = shares = change = watched = 0.0
    for j in range(len(residual)):
        present = residual[j] == residual[j]
        step = residual[j] - previous[j]
        steps[j] = step
        previous[j] = residual[j] if present else previous[j]
        level[j] += p[4] * (residual[j] - level[j]) if present else 0.0
        volatility[j] += p[5] * (abs(step) - volatility[j]) if step == step else 0.0
    for j in range(len(residual)):
        present = 1.0 if residual[j] == residual[j] else 0.0
        shift += present * profile[SHIFT_SHARE, j] * profile[SHIFT_PRECISION, j] * level[j] * level[j]
        shares += present * profile[SHIFT_SHARE, j]
        off = volatility[j] - profile[USUAL_VOLATILITY, j]
        change += present * profile[VOLATILITY_PRECISION, j] * off * off
        watched += present if profile[VOLATILITY_PRECISION, j] > 0 else 0.0
    return (shift / shares if shares > 0 else 1.0), (change / watched if watched > 0 else 1.0)


@inline
def limit(features: Floats, profile: Floats, p: Floats) -> None:
    """Bound what is remembered, so that even a huge spike has faded a few records later."""
    level, volatility = features[LEVEL], features[VOLATILITY]
    for j in range(len(level)):
        reach = p[11] / math.sqrt(profile[SHIFT_PRECISION, j] or 0.1 * profile[PRECISION, j])
        level[j] = min(max(level[j], -reach), reach)
        features[RECENT, j] += p[54] * (level[j] - features[RECENT, j])
        reach = p[11] / math.sqrt(profile[VOLATILITY_PRECISION, j] or profile[PRECISION, j])
        volatility[j] = min(volatility[j], profile[USUAL_VOLATILITY, j] + reach)


@inline
def learn_dynamics(features: Floats, profile: Floats, steps: Floats) -> None:
    level, volatility = features[LEVEL], features[VOLATILITY]
    for j in range(len(steps)):
        known = 1.0 if steps[j] == steps[j] and profile[PRECISION, j] > 0 else 0.0
        now, before = features[PREVIOUS, j], features[PREVIOUS, j] - steps[j]
        square = now * now + before * before if known else 0.0
        weight = min(18 / (square * profile[PRECISION, j]), 1.0) if square > 0 else 0.0
        step = weight * steps[j] * steps[j] if known else 0.0
        profile[SQUARES, j] += weight * square
        profile[FAST_SQUARES, j] += weight * (now - level[j]) ** 2 if known else 0.0
        profile[GRAIN, j] *= 0.8 if step > 0 else 1.0
        profile[STEPS, j] += known
        profile[STEP_SQUARES, j] += step
        profile[LEVEL_SQUARES, j] += known * level[j] * level[j]
    for j in range(len(steps)):
        known = 1.0 if steps[j] == steps[j] and profile[PRECISION, j] > 0 else 0.0
        off = volatility[j] - profile[USUAL_VOLATILITY, j]
        profile[VOLATILITIES, j] += known * volatility[j]
        profile[VOLATILITY_SQUARES, j] += known * volatility[j] * volatility[j]
        profile[VOLATILITY_FOURTHS, j] += known * (off * off) * (off * off) if profile[VOLATILITY_PRECISION, j] else 0.0


@kernel
def tail_allowance(variance: float, fourth: float, power: float) -> float:
    """How much wider than its variance a feature's rare values are. Zero for a Gaussian."""
    return variance * max((fourth / 3 / variance / variance) ** power - 1, 0.0) if variance > 0 else 0.0


@kernel
def autocorrelation(profile: Floats, j: int, variance: float) -> float:
    """At lag one, from the mean squared step."""
    if profile[STEPS, j] < 10 or profile[SQUARES, j] == 0:
        return 0.0
    return float(min(max(1 - profile[STEP_SQUARES, j] / profile[SQUARES, j], 0.0), 0.9999))


@kernel
def refresh_dynamics(model: Model, rules: Rules, k: int, kept: float) -> None:
    profile, p = model.profiles[k], rules.p
    for j in range(profile.shape[1]):
        n = profile[STEPS, j]
        profile[SHIFT_PRECISION, j] = profile[SHIFT_SHARE, j] = profile[VOLATILITY_PRECISION, j] = 0.0
        if profile[PRECISION, j] == 0:
            continue
        variance = 1 / profile[PRECISION, j]
        profile[USUAL_VOLATILITY, j] = usual = profile[VOLATILITIES, j] / n if n > 0 else 0.0
        if n >= MIN_STEPS:
            doubt = 1 + p[27] / n
            slow = profile[LEVEL_SQUARES, j] / n
            profile[SHIFT_PRECISION, j] = 1 / (doubt * max(slow, p[30] * variance + 0.03 * variance))
            # A feature that wanders anyway says little by being off its mean.
            profile[SHIFT_SHARE, j] = max(2 * profile[FAST_SQUARES, j] / (profile[SQUARES, j] + 1e-300), p[64]) ** p[22]
            spread = max(profile[VOLATILITY_SQUARES, j] / n - usual * usual, (0.15 * usual) ** 2)
            spread += p[7] * tail_allowance(spread, profile[VOLATILITY_FOURTHS, j] / n, p[76])
            profile[VOLATILITY_PRECISION, j] = 1 / (doubt * spread + (1e-4 + p[31]) * variance)
        for row in range(STEPS, VOLATILITY_FOURTHS + 1):
            profile[row, j] *= kept if n > 2 * MIN_STEPS / kept else 1.0
