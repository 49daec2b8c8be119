"""Weighted, centred moments. They are only ever added to, so nothing cancels and nothing drifts."""

import math

import numpy as np

from mahalo.arrays import Floats
from mahalo.model.jit import LOWER, PLAIN, fortran, kernel
from mahalo.model.rules import LEDOIT_WOLF, Rules
from mahalo.model.state import CHUNK_ROWS, FOURTH, MEAN, MEAN_ERROR, SCATTER, WEIGHT, Model


@kernel
def clear(array: Floats) -> None:
    for i in range(array.shape[0]):
        for j in range(array.shape[1]):
            array[i, j] = 0.0


@kernel
def pool(moments: Floats, j: int, weight: float, gap: float) -> float:
    """Move feature j's mean towards a group whose mean is `gap` away (Chan, Golub and LeVeque).

    Returns the j-th entry of the vector whose outer product is the scatter between the two.
    """
    before = moments[WEIGHT, j]
    if weight == 0:
        return 0.0
    moments[WEIGHT, j] += weight
    # Kahan's sum keeps the small moves of a mean that has a large offset.
    move = gap * (weight / moments[WEIGHT, j]) + moments[MEAN_ERROR, j]
    mean = moments[MEAN, j] + move
    moments[MEAN_ERROR, j] = move - (mean - moments[MEAN, j])
    moments[MEAN, j] = mean
    return gap * math.sqrt(before * weight / moments[WEIGHT, j])


@kernel
def absorb(moments: Floats, rows: Floats, decay: float) -> None:
    """Add (n, d) rows, oldest first. NaN counts for nothing, so each feature has its own weight."""
    n, d = rows.shape
    work = np.zeros((n + 4, d))
    between, weights, gaps, fourths = work[n], work[n + 1], work[n + 2], work[n + 3]
    mean = moments[MEAN]
    for j in range(d):
        if moments[WEIGHT, j] == 0:  # Starting from a real value keeps a constant's variance at exactly zero.
            for i in range(n):
                if not math.isnan(rows[i, j]):
                    mean[j] = rows[i, j]
                    break
    kept = 1.0
    for i in range(n - 1, -1, -1):
        for j in range(d):
            delta = rows[i, j] - mean[j]
            weights[j] += kept if delta == delta else 0.0
            gaps[j] += kept * delta if delta == delta else 0.0
        kept *= decay
    for j in range(d):
        gaps[j] /= max(weights[j], 1e-300)
        between[j] = 0.0 if moments[WEIGHT, j] else gaps[j]
    root, root_decay = 1.0, math.sqrt(decay)
    for i in range(n - 1, -1, -1):
        for j in range(d):
            delta = rows[i, j] - mean[j]
            work[i, j] = root * (delta - gaps[j]) if delta == delta else 0.0
            square = root * (delta - between[j]) * (delta - between[j]) if delta == delta else 0.0
            fourths[j] += square * square
        root *= root_decay
    for j in range(d):
        moments[WEIGHT, j] *= kept
        moments[FOURTH, j] = kept * moments[FOURTH, j] + fourths[j]
        between[j] = pool(moments, j, weights[j], gaps[j] - moments[MEAN_ERROR, j])
    fortran("dsyrk", (LOWER, PLAIN, d, n + 1, 1.0, work, d, kept, moments[SCATTER], d))


@kernel
def merge(total: Floats, part: Floats) -> None:
    d = total.shape[1]
    between = np.zeros(d)
    for j in range(d):
        gap = (part[MEAN, j] - total[MEAN, j]) + (part[MEAN_ERROR, j] - total[MEAN_ERROR, j])
        between[j] = pool(total, j, part[WEIGHT, j], gap)
        total[FOURTH, j] += part[FOURTH, j]
    for i in range(d):
        target, source = total[SCATTER + i, i:], part[SCATTER + i, i:]
        for j in range(d - i):
            target[j] += source[j] + between[i] * between[i + j]


@kernel
def variance(moments: Floats, j: int) -> float:
    """The sample variance; 0 if there is none, or if it is too small for its reciprocal to be of use."""
    value = moments[SCATTER + j, j] / (moments[WEIGHT, j] - 1) if moments[WEIGHT, j] > 1.001 else 0.0
    return float(value) if value > 1e-150 else 0.0


@kernel
def quartic(moments: Floats, rows: Floats) -> float:
    """The rows' mean of |z|^4, z being a standardised row. Ledoit and Wolf's estimate needs it."""
    total = 0.0
    for i in range(len(rows)):
        square = 0.0
        for j in range(rows.shape[1]):
            delta = rows[i, j] - moments[MEAN, j]
            if moments[SCATTER + j, j] > 0 and delta == delta:
                square += delta * delta * moments[WEIGHT, j] / moments[SCATTER + j, j]
        total += square * square
    return total / max(len(rows), 1)


@kernel
def catch_up(model: Model, rules: Rules, k: int) -> None:
    """Bring mode k's moments up to date with the rows it was given."""
    mode, parts, rows = model.modes[k], model.moments[k], model.rows[k]
    total, pending = parts[0], int(mode.pending)
    if rules.window:
        # The window is a ring. Each chunk that was written to is summed afresh, so a spike leaves no trace.
        rows, end = rows[: int(mode.learned)], int(mode.learned) % rules.window
        clear(total)
        for start in range(0, len(rows), CHUNK_ROWS):
            chunk, part = rows[start : start + CHUNK_ROWS], parts[1 + start // CHUNK_ROWS]
            if (end - 1 - start) % rules.window < pending + len(chunk) - 1:
                clear(part)
                absorb(part, chunk, 1.0)
            merge(total, part)
    else:
        rows = rows[:pending]
        absorb(total, rows, rules.decay)
    if rules.regularizer == LEDOIT_WOLF:
        memory = min(mode.learned, rules.window or 1 / max(1 - rules.decay, 1e-300))
        mode.quartic += min(len(rows) / memory, 1.0) * (quartic(total, rows) - mode.quartic)
    mode.pending = 0
