"""Five ways to be far from a baseline, each a squared Mahalanobis distance per feature, and their sum."""

import math
from typing import Any, NamedTuple

from mahalo.arrays import Floats
from mahalo.model import state
from mahalo.model.jit import inline
from mahalo.model.missing import dot
from mahalo.model.state import PRECISION, SHIFT_SHARE, VOLATILITY_PRECISION, Model

FLOOR, SHIFT_FLOOR = 0.05, 0.25
"""Added to each view, so that one that is usually near zero does not shout at every small thing."""
WIDE = 50
STEADY = 0.35
"""The shift view has its full weight while its mean absolute logarithm is below this."""


class Views(NamedTuple):
    """Each as a multiple of its usual value in this mode."""

    distance: float
    """The record, under the full covariance."""
    marginal: float
    """The record, under the variances alone. This sees what moves all features together."""
    drift: float
    """The recent level, under the full covariance."""
    shift: float
    """The recent level, each feature against how far its own level usually strays."""
    volatility: float
    """The recent size of each feature's steps."""


@inline
def classic_view(mode: Any, square: float, freedom: int) -> Views:
    return Views((square / (freedom * mode.inflation) + FLOOR) / mode.usual_distance, 1.0, 1.0, 1.0, 1.0)


@inline
def all_views(model: Model, k: int, residual: Floats, square: float, freedom: int) -> Views:
    mode, profile, features = model.modes[k], model.profiles[k], model.features
    marginal = shift = shares = volatility = watched = 0.0
    for j in range(len(residual)):
        present, off = (1.0, residual[j]) if residual[j] == residual[j] else (0.0, 0.0)
        level, change = features[state.LEVEL, j], features[state.VOLATILITY, j] - profile[state.USUAL_VOLATILITY, j]
        marginal += off * off * profile[PRECISION, j]
        shift += present * profile[SHIFT_SHARE, j] * profile[state.SHIFT_PRECISION, j] * level * level
        shares += present * profile[SHIFT_SHARE, j]
        volatility += present * profile[VOLATILITY_PRECISION, j] * change * change
        watched += present if profile[VOLATILITY_PRECISION, j] > 0 else 0.0
    drift = dot(features[state.WHITE_LEVEL], features[state.WHITE_LEVEL])
    return Views(
        classic_view(mode, square, freedom).distance,
        (marginal / freedom + FLOOR) / mode.usual_marginal,
        (drift / (freedom * mode.inflation) + FLOOR) / mode.usual_drift,
        (shift / shares + SHIFT_FLOOR) / mode.usual_shift if shares > 0 else 1.0,
        (volatility / watched + FLOOR) / mode.usual_volatility if watched > 0 else 1.0,
    )


@inline
def evidence_of(mode: Any, views: Views, classic: bool, temporal: bool, freedom: int) -> float:
    """The logarithm of a weighted mean of the views, scaled so that a Gaussian record's is about standard normal.

    A view that ignores correlations swings widely when features move together, and would then drown the others.
    """
    mean = views.distance
    if temporal:
        steadiness = STEADY / max(mode.spread_shift, STEADY)
        weight = 1.25 * steadiness * steadiness * steadiness
        mean = (views.distance + 0.5 * views.drift + weight * views.shift + 1.5 * views.volatility) / (3 + weight)
    elif not classic:
        swing = (mode.spread_marginal + 1e-12) / (mode.spread_distance + 1e-12)
        weight = 3 * min(1 / swing, 10 * swing, 1.0)  # Unit vectors hardly move this view at all.
        mean = (views.distance + weight * views.marginal) / (1 + weight)
        if freedom > WIDE:  # Their distances also vary far less than a Gaussian's, and ever less as the key learns.
            return math.log(mean) * math.sqrt(max(freedom / 2, 0.25 / max(mode.spread_lately, 0.002 / freedom)))
    return math.sqrt(freedom / 2) * math.log(mean)


@inline
def nudge(rate: float, ratio: float) -> float:
    """The factor that moves a running geometric mean. 2 (r - 1) / (r + 1) is log r near 1, and bounded."""
    return 1 + rate * 2 * (ratio - 1) / (ratio + 1)


@inline
def learn_usual(mode: Any, views: Views, classic: bool) -> None:
    mode.usual_weight += 1
    rate = 1 / (mode.usual_weight + 5)
    mode.usual_distance *= nudge(rate, views.distance)
    if classic:
        return
    mode.usual_marginal *= nudge(rate, views.marginal)
    mode.usual_drift *= nudge(rate, views.drift)
    mode.usual_shift *= nudge(rate, views.shift)
    mode.usual_volatility *= nudge(rate, views.volatility)
    rise = min(max(views.distance - 1, 0.0), 5.0) ** 2
    mode.spread_distance += rate * (rise - mode.spread_distance)
    mode.spread_lately += min(4 * rate, 0.02) * (rise - mode.spread_lately)
    mode.spread_marginal += rate * (min(max(views.marginal - 1, 0.0), 5.0) ** 2 - mode.spread_marginal)
    mode.spread_shift += rate * (abs(nudge(1.0, views.shift) - 1) - mode.spread_shift)


@inline
def forget_usual(mode: Any) -> None:
    mode.usual_weight = 0
    mode.spread_distance = mode.spread_marginal = mode.spread_shift = 0.0
    mode.spread_lately = 0.02
    mode.usual_distance = mode.usual_marginal = mode.usual_drift = mode.usual_shift = mode.usual_volatility = 1
