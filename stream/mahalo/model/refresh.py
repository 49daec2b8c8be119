"""Rebuilding what scoring reads of a mode from what the mode has learned."""

import math

import numpy as np

from mahalo.arrays import Floats
from mahalo.model import dynamics, spikes, views
from mahalo.model.dynamics import GRAIN, MIN_RECORDS
from mahalo.model.jit import inline, kernel
from mahalo.model.learning import LEVEL_STRIDE, catch_up_levels
from mahalo.model.missing import dot, transform
from mahalo.model.moments import catch_up, variance
from mahalo.model.rules import Rules
from mahalo.model.state import CENTRE, LAST_SEEN, MEAN, PRECISION, SPREAD, WEIGHT, Model, slots
from mahalo.model.whitening import constant_scale, whiten

(LEVEL_SPREAD,) = slots("profiles", "level_spread")
VANISHED_AFTER = 1000
"""Records without a feature, after which it is no longer watched."""
WANDER_TIMES = 7.0
"""A feature has a level only once the history is this many times as long as its correlation time."""
LEVEL_NOISE = 0.1
LEVEL_PRIOR = 20.0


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


@kernel
def refresh_motion(model: Model, rules: Rules, k: int, scale: Floats, loading: Floats) -> None:
    """Add each feature's allowances to `scale` and `loading`, and rebuild what the temporal views read."""
    catch_up_levels(model, rules, k)
    head = model.head
    mode = model.modes[k]
    moments = model.moments[k, 0]
    level_moments = model.level_moments[k, 0]
    sums = model.sums[k]
    profile = model.profiles[k]
    level_scale = np.zeros(len(scale))
    level_loading = np.zeros(len(scale))
    kept = math.exp(-mode.changed / rules.memory)
    history = min(head.age, rules.memory)
    dependence = 0.0
    varied = 0
    for j in range(len(scale)):
        own = variance(moments, j)
        noise = 0.0
        wander = 0.0
        profile[LEVEL_SPREAD, j] = math.inf
        if scale[j] == 0:
            dynamics.forget(model, k, j)
        else:
            step_deviation = math.sqrt(dynamics.step_variance(sums, j, own))
            noise = profile[GRAIN, j] ** 2 + spikes.allowance(model, j, step_deviation, dynamics.stillness(sums, j)) ** 2
            wander = (WANDER_TIMES * min(dynamics.correlation_time(sums, j, own) / history, 1.0)) ** 2
            # Few records say little about correlations.
            doubt = min(head.width / moments[WEIGHT, j], 1.0) ** 2 + wander
            scale[j] = math.sqrt(own + noise)
            loading[j] = noise / (own + noise) + doubt

            level_own = variance(level_moments, j)
            levels = max(level_moments[WEIGHT, j] * LEVEL_STRIDE, LEVEL_PRIOR)
            level_noise = LEVEL_NOISE * noise + own * LEVEL_PRIOR / levels
            level_scale[j] = math.sqrt(level_own + level_noise)
            level_loading[j] = level_noise / (level_own + level_noise) + doubt
            profile[LEVEL_SPREAD, j] = level_scale[j] * math.sqrt(1 + wander)
            if own > 0:
                dependence += dynamics.dependence(sums, j, own)
                varied += 1
        dynamics.refresh_steps(model, k, j, own, noise, scale[j] > 0)
        dynamics.refresh_slow(model, k, j, scale[j] ** 2, wander)
        dynamics.fade(sums, j, kept)
    mode.dependence = dependence / max(varied, 1)
    mode.own_level = head.persistence > 0
    if mode.own_level:
        n = heaviest_weight(level_moments)
        whiten(model.level_whitening[k, 0], level_moments, level_scale, level_loading, n, mode.quartic, rules)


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
