"""A record's views of one mode, weighed into three kinds of evidence."""

import math
from typing import NamedTuple

from mahalo.model import views
from mahalo.model.distance import Fit, Work
from mahalo.model.jit import inline
from mahalo.model.rules import Rules
from mahalo.model.state import Model
from mahalo.model.views import LEVEL_VIEW, MARGINAL, RECORD, STEPS, UNREST, VOLATILITY_VIEW

TEMPORAL_FROM = 0.5
"""The persistence from which a key counts as autocorrelated."""
INDEPENDENT_WEIGHT = 3.0
"""A key without memory has only the record to go by, which then counts this much more."""
LEVEL_WEIGHT = 0.5
VOLATILITY_WEIGHT = 1.5
"""In strangeness, where the record counts 1. Harmless drift moves the level, and seldom the volatility."""
ABRUPT_RECORD_WEIGHT = 0.3
"""In abrupt evidence, where the other views count 1. One far record is mostly a routine spike in one feature."""
YOUTH_RECORDS = 500.0
"""Levels are slow to show their range, so a key of this age needs twice the squared distance."""
GAUSSIAN_SURPRISE = 18.0
"""Under one Gaussian record in a hundred million is beyond the limit that this gives."""


class Assessment(NamedTuple):
    strangeness: float
    """What the score is calibrated on: a log mean of views, scaled so that a Gaussian's is about standard normal."""
    abrupt: float
    """A mean of the views that answer at once when something starts. It is usually about 1."""
    lasting: float
    """See `views.view_lasting`."""
    beyond_noise: bool
    """The record or the level is further out than Gaussian noise goes."""


@inline
def gaussian_limit(freedom: float, surprise: float) -> float:
    """What a chi-square variable exceeds with a chance under exp(-surprise) (Laurent and Massart 2000, lemma 1)."""
    return freedom + 2 * math.sqrt(freedom * surprise) + 2 * surprise


@inline
def assess(model: Model, rules: Rules, fit: Fit, work: Work, i: int) -> Assessment:
    """Move the mode's filters on by record i, and weigh its views."""
    k = fit.mode
    view = work.views[k]
    scale = math.sqrt(fit.freedom / 2)
    views.view_record(model, fit, view)
    if rules.classic:
        for other in range(len(view)):
            view[other] = view[RECORD]
        return Assessment(scale * math.log(view[RECORD]), 0.0, 0.0, False)

    views.view_marginal(model, fit, work, i)
    level_square = views.view_level(model, k, work, i)
    views.view_steps(model, k, work)
    lasting = views.view_lasting(model, k, work)

    # The records before say something about this one only as far as the key has a memory.
    persistence = model.head.persistence
    independent = (1 - persistence) * INDEPENDENT_WEIGHT
    temporal = LEVEL_WEIGHT * view[LEVEL_VIEW] + VOLATILITY_WEIGHT * view[VOLATILITY_VIEW]
    total = view[RECORD] + independent * view[MARGINAL] + persistence * temporal
    mean = total / (1 + independent + persistence * (LEVEL_WEIGHT + VOLATILITY_WEIGHT))

    record_weight = ABRUPT_RECORD_WEIGHT + independent
    abrupt = (record_weight * view[RECORD] + view[LEVEL_VIEW] + view[STEPS] + view[UNREST]) / (record_weight + 3)

    level_square /= 1 + YOUTH_RECORDS / model.head.age
    farthest = max(fit.square, level_square) / max(model.modes[k].inflation, 1.0)
    beyond_noise = farthest * rules.sensitivity > gaussian_limit(model.modes[k].watched, GAUSSIAN_SURPRISE)
    return Assessment(scale * math.log(mean), abrupt, lasting, beyond_noise)
