"""How a mode takes in a record. No record has much influence, however far out it is."""

import math

from mahalo.model import dynamics, state
from mahalo.model.distance import Fit, Work
from mahalo.model.evidence import gaussian_limit
from mahalo.model.explanation import HIGHEST, LOWEST
from mahalo.model.jit import inline, kernel
from mahalo.model.moments import absorb, catch_up
from mahalo.model.rules import Rules
from mahalo.model.state import CENTRE, PRECISION, SCATTER, Model
from mahalo.model.views import LEVEL, LEVEL_VIEW, PLAIN_SIGMAS, learn_usual

CLIP_FACTOR = 2.0
"""A record is learned at no more than this many times its usual squared distance, plus one plain departure."""
OUTLIER_SURPRISE = 5.0
"""Under one Gaussian record in a thousand is beyond the limit that this gives."""
LEVEL_STRIDE = 4
"""One level in this many is learned. Those in between say nearly the same."""


@inline
def clip_limit(freedom: float) -> float:
    """The largest squared distance at which anything is learned."""
    return CLIP_FACTOR * freedom + PLAIN_SIGMAS**2


@inline
def share_within(square: float, limit: float) -> float:
    """The factor that pulls a residual in to the limit."""
    return math.sqrt(limit / square) if square > limit else 1.0


@inline
def next_row(model: Model, rules: Rules, k: int) -> int:
    """The row to fill with a record that mode k is to learn."""
    mode = model.modes[k]
    if not rules.window and mode.pending == state.PENDING_ROWS:
        catch_up(model, rules, k)
    row = int(mode.learned) % rules.window if rules.window else int(mode.pending)
    mode.learned += 1
    mode.pending += 1
    mode.changed += 1
    mode.age += 1
    return row


@inline
def is_plausible(model: Model, j: int, value: float) -> bool:
    """Whether a value is no further from a feature's earlier ones than they are from each other."""
    lowest = model.features[LOWEST, j]
    highest = model.features[HIGHEST, j]
    return bool(2 * lowest - highest <= value <= 2 * highest - lowest)


@inline
def learn_record(model: Model, rules: Rules, k: int, work: Work, i: int, share: float) -> None:
    """Give mode k the record, pulled in to `share` of its distance, with its missing features filled."""
    row = model.rows[k, next_row(model, rules, k)]
    record = work.records[i]
    for j in range(len(row)):
        row[j] = record[j]
    if share == 1 and not rules.period and work.present[i] == model.modes[k].watched == len(row):
        return
    profile = model.profiles[k]
    absent = 0
    for j in range(len(row)):
        if profile[PRECISION, j] == 0:
            # A new feature has no spread yet to bound it by.
            value = record[j] + (work.offsets[i, j] if rules.period else 0.0)
            if not (rules.classic or is_plausible(model, j, value)):
                row[j] = math.nan
        elif record[j] == record[j]:
            row[j] = profile[CENTRE, j] + share * work.residuals[k, j]
        else:
            varied = model.moments[k, 0, SCATTER + j, j] > 0
            row[j] = profile[CENTRE, j] + (share * work.fills[k, absent] if varied else 0.0)
            absent += 1


@kernel
def catch_up_levels(model: Model, rules: Rules, k: int) -> None:
    mode = model.modes[k]
    decay = math.exp(-LEVEL_STRIDE / max(rules.memory, 2 * LEVEL_STRIDE * dynamics.MIN_RECORDS))
    absorb(model.level_moments[k, 0], model.levels[k, : int(mode.pending_levels)], decay)
    mode.pending_levels = 0


@inline
def learn_level(model: Model, rules: Rules, k: int, view: float) -> None:
    mode = model.modes[k]
    if mode.pending_levels == state.PENDING_LEVELS:
        catch_up_levels(model, rules, k)
    row = model.levels[k, int(mode.pending_levels)]
    mode.pending_levels += 1
    share = share_within(view * mode.watched, clip_limit(mode.watched))
    for j in range(len(row)):
        row[j] = share * model.filters[k, LEVEL, j] if model.profiles[k, PRECISION, j] > 0 else math.nan


@inline
def learn(model: Model, rules: Rules, fit: Fit, work: Work, i: int) -> None:
    """Teach a mode the record that has just been scored against it."""
    k = fit.mode
    mode = model.modes[k]
    share = 1.0
    if not rules.classic and fit.freedom:
        share = share_within(fit.square, clip_limit(fit.freedom) * max(mode.inflation, 1.0))
    # A far record on its own is an outlier, and teaches nothing. A run of them may be a mode that is new.
    surprise = OUTLIER_SURPRISE * (1 + model.head.persistence)  # A key with memory also swings further by itself.
    far = not rules.classic and fit.square > gaussian_limit(fit.freedom, surprise) * max(mode.inflation, 1.0)
    alone = far and not model.head.far
    model.head.far = far
    if alone:
        return
    learn_record(model, rules, k, work, i, share)
    if not fit.freedom:
        return
    learn_usual(model, k, work.views[k])
    if rules.classic:
        return
    if int(mode.learned) % LEVEL_STRIDE == 0:
        learn_level(model, rules, k, work.views[k, LEVEL_VIEW])
    if not model.head.broken:
        dynamics.learn_dynamics(model, k, work, share)


@inline
def unlearn_pending(model: Model, rules: Rules, k: int) -> None:
    """Take back the records that are not yet in mode k's moments. A window has already given up others for them."""
    mode = model.modes[k]
    mode.pending_levels = 0
    if not rules.window:
        mode.pending = 0
