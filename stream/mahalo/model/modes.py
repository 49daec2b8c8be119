"""How modes come and go. All are founded on the key's sample: at the end of warm-up, on adoption, and by splitting."""

import math

import numpy as np

from mahalo.arrays import Floats, Ints
from mahalo.model.clusters import blank_outliers, cluster
from mahalo.model.jit import inline, kernel
from mahalo.model.learning import next_row
from mahalo.model.moments import catch_up, clear
from mahalo.model.rules import Rules
from mahalo.model.state import MAX_MODES, MEAN, MEAN_ERROR, NOBODY, OWNER, REMOTENESS, SUMS, UNEXPLAINED, WEIGHT, Model
from mahalo.model.views import forget_usual

GOLDEN = (math.sqrt(5) - 1) / 2
DENSE = 24
"""Unexplained records that are all sampled. After them, ordinary ones no longer push any out."""
BORROWED = 4
"""For each record that it is founded on, an adopted mode borrows the covariance of this many from the old one."""
SPLIT_CROSSINGS = 3
"""An established mode is split only at a gap that the key goes back and forth across."""
EXPIRES_AFTER = 3
"""In units of `adopt_after`."""
ESTABLISHED = 320
"""A mode with fewer records may have been an anomaly during warm-up."""


@inline
def sample(model: Model, record: Floats, owner: int, distance_view: float) -> None:
    """Keep every record of a young key or a fresh outage, and later one in eight."""
    head = model.head
    share = max(128 / head.age, 1 / 8, 1.0 if head.closed and head.unexplained < DENSE else 0.0)
    turns = head.age * GOLDEN  # The golden ratio spreads the choices evenly and falls in step with no cycle.
    if turns - math.floor(turns) < share and (owner == UNEXPLAINED or head.unexplained < DENSE):
        i = int(head.sampled) % len(model.sample)
        head.sampled += 1
        head.unexplained += owner == UNEXPLAINED
        model.tags[OWNER, i], model.tags[REMOTENESS, i] = owner, min(math.log(distance_view), 3.0)
        for j in range(len(record)):
            model.sample[i, j] = record[j]


@inline
def disown(tags: Floats, owner: int) -> None:
    for i in range(tags.shape[1]):
        tags[OWNER, i] = NOBODY if tags[OWNER, i] == owner else tags[OWNER, i]


@inline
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
def borrow(moments: Floats, lender: Floats, records: float) -> None:
    """Add the spread of so many of another mode's records: a new normal mostly varies as the old one did."""
    most = 1e-300
    for j in range(moments.shape[1]):
        most = max(most, lender[WEIGHT, j])
    for row in range(len(moments)):
        for j in range(moments.shape[1] if row != MEAN and row != MEAN_ERROR else 0):
            moments[row, j] += min(records / most, 1.0) * lender[row, j]


@inline
def found(model: Model, rules: Rules, columns: Floats, groups: Ints, group: int) -> int:
    """Make a mode of one group of the sample, whose (d, n) `columns` are in order of age."""
    k = vacancy(model)
    mode = model.modes[k]
    disown(model.tags, k + 1)
    clear(model.profiles[k])
    clear(model.moments[k, 0])
    forget_usual(mode)
    mode.alive, mode.last_used, mode.learned, mode.pending, mode.changed = 1, model.head.clock, 0, 0, 0
    for i in range(len(groups)):
        if groups[i] == group:
            model.tags[OWNER, (int(model.head.sampled) + i) % len(groups)] = k + 1
            row = model.rows[k, next_row(model, rules, k)]
            for j in range(len(row)):
                row[j] = columns[j, i]
    catch_up(model, rules, k)
    return k


@kernel
def group_mean(values: Floats, groups: Ints, group: int) -> tuple[float, float]:
    """With the group's size."""
    total = size = 0.0
    for i in range(len(groups)):
        total += values[i] if groups[i] == group else 0.0
        size += groups[i] == group
    return total / size, size


@kernel
def regroup(model: Model, rules: Rules, owner: int, adopted: bool) -> bool:
    """Found modes on the sampled records that no mode explains, or split the mode that owns them.

    Returns False, having changed nothing, if the model needs room for more modes first.
    """
    head, (n, d), splitting, others = model.head, model.sample.shape, owner != UNEXPLAINED, 0
    columns, groups = np.zeros((d + 1, n)), np.zeros(n, np.int64)
    for i in range(n):
        slot = (int(head.sampled) + i) % n
        groups[i], columns[d, i] = 0 if model.tags[OWNER, slot] == owner else -1, model.tags[REMOTENESS, slot]
        for j in range(d):
            columns[j, i] = model.sample[slot, j]
    # The gate opens a little after a key comes back, so some of the unexplained records are ordinary ones.
    ordinary = -math.inf if splitting else group_mean(columns[d], groups, 0)[0] - 1.5
    for i in range(n):
        groups[i] = -1 if columns[d, i] < ordinary else groups[i]
    for k in range(len(model.modes)):
        others += model.modes[k].alive > 0 and k + 1 != owner
    crossings = SPLIT_CROSSINGS if splitting and head.age > ESTABLISHED else 0
    count = cluster(columns[:d], groups, MAX_MODES - others if splitting else 4, crossings)
    if splitting and count == 1:
        return True
    if len(model.modes) < min(others + count, MAX_MODES):
        return False
    blank_outliers(columns[:d], groups, count)
    if splitting:
        model.modes[owner - 1].alive = 0
    old, adopting = int(head.mode), others > 0 and not splitting
    for group in range(count):
        remoteness, size = group_mean(columns[d], groups, group)
        if adopting and remoteness < 0.3:  # These records are where they always were, and only move differently.
            for row in SUMS:
                clear(model.profiles[old, row : row + 1])
            model.modes[old].usual_weight, model.modes[old].changed = 0, model.modes[old].changed + 1
        else:
            k = found(model, rules, columns, groups, group)
            model.modes[k].adopted = adopted
            if adopting and k != old:
                borrow(model.moments[k, 0], model.moments[old, 0], BORROWED * size)
    if not splitting:
        disown(model.tags, UNEXPLAINED)
    head.broken, head.next_refresh = 1, 0
    return True


@inline
def use(model: Model, k: int, elapsed: float) -> None:
    """A mode counts as in use while it takes one record in twenty, so stray records keep none alive."""
    mode = model.modes[k]
    mode.last_used = min(mode.last_used + 20 * elapsed, model.head.clock)


@inline
def expire(model: Model, rules: Rules) -> None:
    """Drop the modes that nobody vouched for and the key has long left."""
    for k in range(len(model.modes)):
        mode = model.modes[k]
        left = k != model.head.mode and model.head.clock - mode.last_used > EXPIRES_AFTER * rules.adopt_after
        if mode.alive and left and (mode.adopted or mode.learned < ESTABLISHED):
            mode.alive = 0
            disown(model.tags, k + 1)
