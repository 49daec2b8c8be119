"""Rebuilding what scoring reads of a mode from what the mode has learned."""

import math
from typing import NamedTuple

import numpy as np

from mahalo.arrays import Floats
from mahalo.model import dynamics, season, spikes, views
from mahalo.model.dynamics import MIN_RECORDS
from mahalo.model.jit import inline, kernel
from mahalo.model.learning import LEVEL_STRIDE, catch_up_levels
from mahalo.model.missing import dot, transform
from mahalo.model.moments import catch_up, variance
from mahalo.model.rules import Rules
from mahalo.model.state import CENTRE, LAST_SEEN, MEAN, PRECISION, SPREAD, WEIGHT, Model, slots
from mahalo.model.whitening import constant_scale, whiten

GRAIN, LEVEL_SPREAD = slots("profiles", "grain level_spread")
VANISHED_AFTER = 1000
"""Records without a feature, after which it is no longer watched."""
LEVEL_PRIOR = 20.0
"""The level's variance starts as the record's, which counts as this many records."""
DEGENERATE_SHARE = 0.25
"""A variance under this share of what rounding or the season implies says nothing, and is replaced."""
GRAIN_FACTOR = 2.0
"""A constant is often a reading rounded to two digits, whose first move by one is no fault."""
STICKY_FACTOR = 3.0
"""A feature stays where it jumps to if a third of its variance is in its level."""


class Allowance(NamedTuple):
    """What is added to one feature's own variances."""

    least: float
    """The least variance of its records."""
    lasting: float
    """The part of that which lasts, so that its slow filters have it too."""
    wander: float
    """A multiple of its variance, while it has only wandered and has no level yet."""
    doubt: float
    """Another multiple, which shrinks its correlations while few records are behind them."""


@inline
def heaviest_weight(moments: Floats) -> float:
    """The number of records that the moments rest on, after forgetting."""
    most = 1.0
    for j in range(moments.shape[1]):
        most = max(most, moments[WEIGHT, j])
    return most


@kernel
def refresh(model: Model, rules: Rules, k: int) -> None:
    catch_up(model, rules, k)
    mode = model.modes[k]
    moments = model.moments[k, 0]
    profile = model.profiles[k]
    d = profile.shape[1]
    n = heaviest_weight(moments)

    scale = np.zeros(d)
    mode.watched = 0
    for j in range(d):
        profile[CENTRE, j] = moments[MEAN, j]
        established = moments[WEIGHT, j] >= min(MIN_RECORDS, n / 4)
        if established and model.head.records - model.features[LAST_SEEN, j] <= VANISHED_AFTER:
            mode.watched += 1
            scale[j] = math.sqrt(variance(moments, j))
            if scale[j] == 0:
                scale[j] = profile[GRAIN, j] = constant_scale(moments[MEAN, j], model.season, j)

    loading = np.zeros(d)
    if not rules.classic:
        refresh_motion(model, rules, k, scale, loading)
    for j in range(d):
        profile[SPREAD, j] = scale[j]
        profile[PRECISION, j] = 1 / scale[j] ** 2 if scale[j] else 0.0
    mode.condition = whiten(model.whitening[k], moments, scale, loading, n, mode.quartic, rules)
    mode.inflation = expected_square(model, k, scale, loading, n)
    if not rules.classic:
        whiten_level(model, k)
    mode.usual_weight *= math.exp(-mode.changed / rules.memory)
    mode.changed = 0


@inline
def allow(model: Model, k: int, j: int, own: float) -> Allowance:
    """The allowances of a watched feature whose variance is `own`."""
    head = model.head
    sums = model.sums[k]
    profile = model.profiles[k]
    stillness = dynamics.stillness(sums, j)
    if own > 0 and stillness < 1 / 2:
        profile[GRAIN, j] = 0.0  # It now moves more often than not, and needs no borrowed scale.
    grain = (GRAIN_FACTOR * profile[GRAIN, j]) ** 2
    implied = max(spikes.rounding_spread(model, j) ** 2, season.overall_variance(model, j))
    least = max(grain + spikes.spike_spread(model, j, stillness) ** 2, implied - own / DEGENERATE_SHARE)

    in_level = variance(model.level_moments[k, 0], j) / own - views.LEVEL_VARIANCE if own > 0 else 0.0
    stickiness = min(max(STICKY_FACTOR * in_level, 0.0), 1.0)

    # The inverse of the number of independent values that the key's history amounts to.
    novelty = min(dynamics.correlation_time(sums, j, own) / head.age, 1.0)
    wander = (dynamics.ENOUGH_VALUES * novelty) ** 4
    doubt = min(head.width * (1 / model.moments[k, 0, WEIGHT, j] + novelty / 2), 1.0) ** 2
    return Allowance(least, grain + stickiness * stillness * least, wander, doubt)


@kernel
def refresh_motion(model: Model, rules: Rules, k: int, scale: Floats, loading: Floats) -> None:
    """Add each feature's allowances to `scale` and `loading`, and rebuild what the temporal views read."""
    catch_up_levels(model, rules, k)
    mode = model.modes[k]
    level_moments = model.level_moments[k, 0]
    level_scale = np.zeros(len(scale))
    level_loading = np.zeros(len(scale))
    for j in range(len(scale)):
        own = variance(model.moments[k, 0], j)
        allowance = Allowance(0.0, 0.0, 0.0, 0.0)
        noise = 0.0
        model.profiles[k, LEVEL_SPREAD, j] = math.inf
        if scale[j] == 0 or model.profiles[k, PRECISION, j] == 0:  # Sums mean nothing without a scale to bound them.
            dynamics.forget(model, k, j)
        if scale[j] > 0:
            allowance = allow(model, k, j, own)
            noise = max(allowance.least - own, 0.0)
            scale[j] = math.sqrt(own + noise)
            loading[j] = noise / (own + noise) + allowance.doubt + allowance.wander

            level_own = variance(level_moments, j)
            level_noise = max(views.LEVEL_VARIANCE * allowance.least + allowance.lasting - level_own, 0.0)
            level_noise += own * LEVEL_PRIOR / max(level_moments[WEIGHT, j] * LEVEL_STRIDE, LEVEL_PRIOR)
            level_scale[j] = math.sqrt(level_own + level_noise)
            level_loading[j] = level_noise / (level_own + level_noise) + allowance.doubt + allowance.wander
            model.profiles[k, LEVEL_SPREAD, j] = level_scale[j] * math.sqrt(1 + allowance.wander)
        dynamics.refresh_steps(model, k, j, own, allowance.least, scale[j] > 0)
        slow_variance = own + views.LEVEL_VARIANCE * noise if scale[j] else 0.0
        dynamics.refresh_slow(model, k, j, slow_variance, allowance.wander, allowance.lasting)
        dynamics.fade(model.sums[k], j, math.exp(-mode.changed / rules.memory))
    mode.dependence = mean_dependence(model, k)
    mode.own_level = model.head.persistence > 0
    if mode.own_level:
        n = heaviest_weight(level_moments)
        whiten(model.level_whitening[k, 0], level_moments, level_scale, level_loading, n, mode.quartic, rules)


@inline
def mean_dependence(model: Model, k: int) -> float:
    """The mean squared autocorrelation of the features that vary. It is taken as 1 until their steps are known."""
    total = 0.0
    known = 0
    for j in range(model.features.shape[1]):
        own = variance(model.moments[k, 0], j)
        if own > 0 and model.sums[k, dynamics.STEPS, j] >= MIN_RECORDS:
            total += dynamics.dependence(model.sums[k], j, own)
            known += 1
    return total / known if known else 1.0


@inline
def whiten_level(model: Model, k: int) -> None:
    """Express the running level under the new covariance."""
    own = model.modes[k].own_level
    white_level = model.filters[k, views.WHITE_LEVEL]
    transform(model.filters[k, views.LEVEL], model.level_whitening[k, 0] if own else model.whitening[k], white_level)
    if not own:
        for j in range(len(white_level)):
            white_level[j] /= math.sqrt(views.LEVEL_VARIANCE)


@inline
def expected_square(model: Model, k: int, scale: Floats, loading: Floats, n: float) -> float:
    """The squared distance for each feature that a new record of the mode should have.

    That is generalised cross-validation: loading brings records nearer, and a small sample puts new ones further off.
    """
    watched = model.modes[k].watched
    freedom = watched
    for j in range(len(scale)):
        if scale[j] > 0 and variance(model.moments[k, 0], j) > 0:
            row = model.whitening[k, j]
            freedom -= loading[j] * dot(row, row) * scale[j] ** 2
    # The bounds only keep the ratio finite and above zero.
    return float(max(freedom, 0.01) / max(watched, 1.0) / max(1 - freedom / n, 0.05))
