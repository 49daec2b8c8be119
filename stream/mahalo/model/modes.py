"""How modes come and go. They are founded on the key's sample, in warm-up and by splitting, or else adopted."""

import math

import numpy as np

from mahalo.arrays import Floats, Ints
from mahalo.model.clusters import blank_outliers, cluster
from mahalo.model.jit import inline, kernel
from mahalo.model.learning import next_row
from mahalo.model.missing import dot, transform
from mahalo.model.moments import catch_up, clear
from mahalo.model.rules import Rules
from mahalo.model.spikes import fade_spikes
from mahalo.model.state import CENTRE, MAX_MODES, NOBODY, SAMPLE_ROWS, Model
from mahalo.model.views import PLAIN_SIGMAS

GOLDEN = (math.sqrt(5) - 1) / 2
SAMPLED_SHARE = 1 / 8
"""Of a mature key's records. All of a young key's are sampled."""
RECURRENCES = 3
"""A mode is trusted once the key has come to it this often. A mature key is split only at a gap so often crossed."""
EXPIRY = 2.0
"""In units of what adoption takes: a day by default, so that a mode which comes daily is kept."""
MAX_SPLIT_INTERVAL = 8192
"""In records. It bounds the work, and how late a new gap is found."""


@inline
def sample(model: Model, record: Floats, k: int) -> None:
    head = model.head
    turns = head.age * GOLDEN  # The golden ratio spreads the choices evenly, and falls in step with no cycle.
    if turns - math.floor(turns) >= max(SAMPLE_ROWS / head.age, SAMPLED_SHARE):
        return
    row = int(head.sampled) % SAMPLE_ROWS
    head.sampled += 1
    model.owners[row] = k + 1
    for j in range(len(record)):
        model.sample[row, j] = record[j]


@inline
def use(model: Model, k: int, entered: bool) -> None:
    """Note that a record fitted mode k."""
    mode = model.modes[k]
    mode.last_used = model.head.clock
    mode.visits += entered
    mode.trusted = mode.trusted or mode.visits >= RECURRENCES


@inline
def retire(model: Model, k: int) -> None:
    model.modes[k].alive = 0
    model.modes[k].provisional = 0
    for row in range(len(model.owners)):
        if model.owners[row] == k + 1:
            model.owners[row] = NOBODY


@inline
def expire(model: Model) -> None:
    """Drop the modes that the key has long left, unless they are trusted or its main one."""
    head = model.head
    eldest = 0.0
    for mode in model.modes:
        eldest = max(eldest, mode.alive * mode.age)
    for k in range(len(model.modes)):
        mode = model.modes[k]
        # A mode from warm-up may have been an outage, but not one that went on for long after it.
        lasting = not mode.adopted and mode.age > 2 * SAMPLE_ROWS
        spared = lasting or mode.trusted or mode.provisional or mode.age == eldest or k == head.mode
        if mode.alive and not spared and head.clock - mode.last_used > EXPIRY:
            retire(model, k)


@kernel
def is_apart(model: Model, centre: Floats, other: int) -> bool:
    """Whether a centre is so far from a mode that their records can be told apart."""
    d = model.features.shape[1]
    gap = np.zeros(d)
    white = np.zeros(d)
    for j in range(d):
        gap[j] = 0.0 if math.isnan(centre[j]) else centre[j] - model.profiles[other, CENTRE, j]
    transform(gap, model.whitening[other], white)
    return bool(dot(white, white) > model.modes[other].watched + PLAIN_SIGMAS**2)


@kernel
def drop_overlapping(model: Model) -> None:
    """Drop each mode whose centre has come to lie within an older one. The gap between them was chance."""
    for k in range(len(model.modes)):
        for other in range(len(model.modes)):
            mode = model.modes[k]
            elder = model.modes[other]
            established = mode.alive > mode.provisional and elder.alive > elder.provisional
            younger = established and k != other and mode.age <= elder.age
            if younger and not is_apart(model, model.profiles[k, CENTRE], other):
                retire(model, k)


@inline
def count_alive(model: Model) -> int:
    alive = 0
    for mode in model.modes:
        alive += mode.alive > 0
    return alive


@inline
def has_room(model: Model, more: int) -> bool:
    return len(model.modes) >= min(count_alive(model) + more, MAX_MODES)


@kernel
def claim(model: Model) -> int:
    """Start a mode in a free place, or else in that of the one unused for longest."""
    chosen = 0
    oldest = math.inf
    for k in range(len(model.modes)):
        mode = model.modes[k]
        last_used = mode.last_used if mode.alive else -math.inf
        if last_used < oldest and not (mode.alive and k == model.head.mode):
            chosen = k
            oldest = last_used
    retire(model, chosen)
    mode = model.modes[chosen]
    mode.alive = 1
    mode.adopted = 0
    mode.trusted = 0
    mode.visits = 1
    mode.age = 0
    mode.last_used = model.head.clock
    mode.learned = 0
    mode.pending = 0
    mode.pending_levels = 0
    mode.changed = 0
    mode.usual_weight = 0
    return chosen


@kernel
def copy(source: Floats, target: Floats) -> None:
    for row in range(source.shape[0]):
        for j in range(source.shape[1]):
            target[row, j] = source[row, j]


@inline
def duplicate(model: Model, source: int) -> int:
    """Start a provisional copy of a mode. It needs a refresh before it can score."""
    k = claim(model)
    mode = model.modes[k]
    original = model.modes[source]
    mode.provisional = 1
    mode.learned = original.learned
    mode.pending = original.pending
    mode.quartic = original.quartic
    mode.usual_weight = original.usual_weight
    copy(model.usual[source : source + 1], model.usual[k : k + 1])
    copy(model.filters[source], model.filters[k])
    copy(model.profiles[source], model.profiles[k])
    copy(model.sums[source], model.sums[k])
    copy(model.rows[source], model.rows[k])
    copy(model.level_moments[source, 0], model.level_moments[k, 0])
    for part in range(model.moments.shape[1]):
        copy(model.moments[source, part], model.moments[k, part])
    return k


@inline
def found(model: Model, rules: Rules, columns: Floats, groups: Ints, group: int) -> int:
    """Make a mode of one group of the sample, whose (d, n) `columns` are in order of age."""
    k = claim(model)
    clear(model.filters[k])
    clear(model.profiles[k])
    clear(model.sums[k])
    clear(model.moments[k, 0])
    clear(model.level_moments[k, 0])
    for view in range(model.usual.shape[1]):
        model.usual[k, view] = 1.0
    for i in range(len(groups)):
        if groups[i] == group:
            model.owners[(int(model.head.sampled) + i) % len(groups)] = k + 1
            row = model.rows[k, next_row(model, rules, k)]
            for j in range(len(row)):
                row[j] = columns[j, i]
    catch_up(model, rules, k)
    return k


@inline
def schedule_split(model: Model, founded: bool) -> None:
    """Look for gaps each time the age of the newest mode has doubled."""
    head = model.head
    if founded:
        head.founded = head.age
    head.next_split = head.age + min(max(head.age - head.founded, SAMPLE_ROWS), MAX_SPLIT_INTERVAL)


@kernel
def split(model: Model, rules: Rules, k: int) -> bool:
    """Cut mode k at the clear gaps in its sampled records. In warm-up this founds the first modes, gaps or not.

    Returns False, having changed nothing, if the model needs room for more modes first.
    """
    head = model.head
    n, d = model.sample.shape
    columns = np.zeros((d, n))
    groups = np.zeros(n, np.int64)
    for i in range(n):
        row = (int(head.sampled) + i) % n
        groups[i] = 0 if model.owners[row] == k + 1 else -1
        for j in range(d):
            columns[j, i] = model.sample[row, j]

    exists = int(model.modes[k].alive)
    crossings = RECURRENCES if head.ready else 0
    count = cluster(columns, groups, MAX_MODES - count_alive(model) + exists, crossings)
    if exists and count == 1:
        return True
    if not has_room(model, count - exists):
        return False
    blank_outliers(columns, groups, count)
    retire(model, k)
    if count > 1:
        fade_spikes(model, 0.0)  # They were the steps between the new modes.
    for group in range(count):
        new = found(model, rules, columns, groups, group)
        model.modes[new].trusted = head.ready
    head.broken = 1
    head.next_refresh = 0
    return True
