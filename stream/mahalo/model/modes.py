"""The Gaussians of a key's baseline: how one learns and is refreshed, and how they come and go."""

import math

import numpy as np

from mahalo.arrays import Floats, Ints
from mahalo.model.clusters import cluster
from mahalo.model.jit import inline, kernel
from mahalo.model.missing import dot
from mahalo.model.moments import catch_up, clear, variance
from mahalo.model.rules import Rules
from mahalo.model.state import (
    CENTRE,
    FOURTH,
    GRAIN,
    LAST_SEEN,
    MAX_MODES,
    MEAN,
    NOBODY,
    OWNER,
    PRECISION,
    RATIO,
    STEPS,
    PEAK,
    FAST_SQUARES,
    SQUARES,
    UNEXPLAINED,
    VOLATILITY_FOURTHS,
    WEIGHT,
    Model,
)
from mahalo.model.temporal import autocorrelation, refresh_dynamics, tail_allowance
from mahalo.model.whitening import constant_scale, whiten

VANISHED_AFTER = 1000
"""Records without a feature, after which it is left out of the baseline."""
GOLDEN = (math.sqrt(5) - 1) / 2


@inline
def next_row(model: Model, rules: Rules, k: int) -> int:
    """The row to fill with a record that mode k is to learn."""
    mode = model.modes[k]
    if not rules.window and mode.pending == model.rows.shape[1]:
        catch_up(model, rules, k)
    row = int(mode.learned) % rules.window if rules.window else int(mode.pending)
    mode.learned += 1
    mode.pending += 1
    mode.changed += 1
    return row


@kernel
def refresh(model: Model, rules: Rules, k: int) -> float:
    """Rebuild what scoring reads from mode k's moments. Returns how autocorrelated it is, net of chance."""
    catch_up(model, rules, k)
    mode, moments, profile, p = model.modes[k], model.moments[k, 0], model.profiles[k], rules.p
    d, n = profile.shape[1], 1.0
    for j in range(d):
        n = max(n, moments[WEIGHT, j])
    scale, loading, watched, dependence = np.zeros(d), np.zeros(d), 0, 0.0
    for j in range(d):
        weight, spread = moments[WEIGHT, j], variance(moments, j)
        profile[CENTRE, j], profile[PRECISION, j] = moments[MEAN, j], 0.0
        if weight < min(30.0, n / 4) or model.head.records - model.features[LAST_SEEN, j] > VANISHED_AFTER:
            continue
        watched += 1
        if spread == 0:
            size = moments[MEAN, j]
            for knot in model.season:
                size = max(abs(size), abs(knot[j]))
            profile[GRAIN, j] = constant_scale(size)
        scale[j] = math.sqrt(spread) or profile[GRAIN, j]
        profile[PRECISION, j] = 1 / scale[j] ** 2
        if not rules.classic and spread > 0:
            rho = autocorrelation(profile, j, spread)
            dependence += rho * rho - 2 / max(profile[STEPS, j], 2.0)
            noise = (
                p[6] * tail_allowance(spread, moments[FOURTH, j] / weight, p[76])
                + (p[77] * max(model.features[PEAK, j] - 4 * math.sqrt(spread), 0.0)) ** 2
                + profile[GRAIN, j] ** 2
            )
            fast = (
                2 * profile[FAST_SQUARES, j] / profile[SQUARES, j] + 1e-4
                if profile[STEPS, j] > 10 and profile[SQUARES, j] > 0
                else 1.0
            )
            slow = max(0.85 / fast - 1, 0.0) * 20
            noise += spread * min((p[9] * slow / weight) ** p[32], p[33])
            profile[PRECISION, j] = 1 / (spread + noise)
            shrink = min((p[8] * model.head.present / weight) ** 2, 1.0) + p[25]
            shrink += min((p[34] * slow / weight) ** 2, p[35])
            scale[j] = math.sqrt(spread + noise)
            loading[j] = noise / (spread + noise) + shrink
    mode.condition = whiten(model.whitening[k], moments, scale, loading, n, mode.quartic, rules)
    # Generalised cross-validation: a new record is further from the mean than those the mean was fitted to.
    freedom, mode.log_volume = float(watched), 0.0
    for j in range(d):
        if scale[j] > 0:
            row = model.whitening[k, j]
            if variance(moments, j) > 0:
                freedom -= loading[j] * dot(row, row) * scale[j] ** 2
            mode.log_volume -= 2 * math.log(max(abs(row[j]), 1e-6 / scale[j]))
    mode.inflation = max(freedom, 0.5) / max(watched, 1) / max(1 - freedom / n, 0.05)
    kept = (1 - mode.changed / max(mode.learned, mode.changed + 1)) ** p[36] * rules.decay**mode.changed
    if rules.window:
        kept *= math.exp(-mode.changed / rules.window)
    if not rules.classic:
        refresh_dynamics(model, rules, k, max(kept, 0.1))
    mode.usual_weight *= max(kept, 0.1) * (1 - mode.changed / max(mode.learned, mode.changed + 1)) ** p[37]
    mode.changed = 0
    return dependence / max(watched, 1)


@inline
def sample(model: Model, record: Floats, owner: int, ratio: float, share: float) -> None:
    """Keep about `share` of the records. The golden ratio spreads them evenly and falls in step with no cycle."""
    head = model.head
    if (head.age * GOLDEN) % 1 < share:
        i = int(head.sampled) % len(model.sample)
        head.sampled += 1
        model.tags[OWNER, i], model.tags[RATIO, i] = owner, ratio
        for j in range(len(record)):
            model.sample[i, j] = record[j]


@kernel
def disown(model: Model, owner: int) -> None:
    for i in range(len(model.sample)):
        if model.tags[OWNER, i] == owner:
            model.tags[OWNER, i] = NOBODY


@kernel
def vacancy(model: Model) -> int:
    """A free place for a mode, or else that of the one unused for longest."""
    chosen, oldest = 0, math.inf
    for k in range(len(model.modes)):
        mode = model.modes[k]
        if not mode.alive:
            return k
        if mode.last_used < oldest and mode.learned > mode.changed:
            chosen, oldest = k, mode.last_used
    return chosen


@kernel
def found(model: Model, rules: Rules, columns: Floats, groups: Ints, group: int, adopted: bool) -> None:
    """Make a mode of one group of the sample."""
    k = vacancy(model)
    mode = model.modes[k]
    disown(model, k + 1)
    clear(model.profiles[k])
    clear(model.moments[k, 0])
    mode.alive, mode.adopted, mode.last_used = 1, adopted, model.head.clock
    mode.learned = mode.pending = mode.changed = mode.usual_weight = 0
    mode.usual_distance = mode.usual_marginal = mode.usual_shift = mode.usual_volatility = 0
    for age in range(len(groups)):
        i = (int(model.head.sampled) + age) % len(groups)
        if groups[i] == group:
            model.tags[OWNER, i] = k + 1
            row = model.rows[k, next_row(model, rules, k)]
            for j in range(len(row)):
                row[j] = columns[j, i]


@kernel
def regroup(model: Model, rules: Rules, owner: int, adopted: bool) -> bool:
    """Found modes on the sampled records that no mode explains, or split the mode that owns them.

    Returns False, having changed nothing, if the model needs room for more modes first.
    """
    n, d = model.sample.shape
    columns, groups, members = np.zeros((d, n)), np.zeros(n, np.int64), 0
    for i in range(n):
        groups[i] = 0 if model.tags[OWNER, i] == owner else -1
        members += groups[i] == 0
        for j in range(d):
            columns[j, i] = model.sample[i, j]
    others = 0
    for k in range(len(model.modes)):
        others += model.modes[k].alive > 0 and k + 1 != owner
    count = cluster(
        columns,
        groups,
        4 if owner == UNEXPLAINED else MAX_MODES - others,
        rules.p[60] if owner == UNEXPLAINED else rules.p[61],
        0 if owner == UNEXPLAINED else int(rules.p[62]),
    )
    if members < 2 or (count == 1 and owner != UNEXPLAINED):
        return True
    if len(model.modes) < min(others + count, MAX_MODES):
        return False
    if owner != UNEXPLAINED:
        model.modes[owner - 1].alive = 0
    for group in range(count):
        ratio = size = 0.0
        for i in range(n):
            ratio += model.tags[RATIO, i] if groups[i] == group else 0.0
            size += groups[i] == group
        if owner != UNEXPLAINED or not others or ratio > rules.p[38] * size:
            found(model, rules, columns, groups, group, adopted)
        else:  # These records are where they always were, and only move differently.
            clear(model.profiles[int(model.head.mode), STEPS : VOLATILITY_FOURTHS + 1])
            model.modes[int(model.head.mode)].changed += 1
    disown(model, UNEXPLAINED)
    model.head.broken, model.head.next_refresh = 1, 0
    return True
