"""Finding groups in a small sample of records."""

import math

import numpy as np

from mahalo.arrays import Floats, Ints
from mahalo.model.jit import INCREASING, fortran, kernel

MIN_ROWS, MIN_SHARE = 10, 0.15
EDGE = 12
"""The distinct values on each side of a gap that make up its edge."""
GAP = 3.0
"""Two groups are apart if the gap between them is this many times the width of their facing edges."""
OUTLYING = 8.0
"""In standard deviations, judged by the spread between the outer deciles."""


@kernel
def ordered(column: Floats, groups: Ints, group: int) -> Floats:
    """A group's values in one column, sorted, without NaN."""
    values, n = np.zeros(len(column)), 0
    for i in range(len(column)):
        if groups[i] == group and not math.isnan(column[i]):
            values[n] = column[i]
            n += 1
    fortran("dlasrt", (INCREASING, n, values, 0))
    return values[:n]


@kernel
def widest_gap(values: Floats, least: int) -> tuple[float, float]:
    """The clearest gap in sorted values with `least` of them on each side: how clear, and where.

    Edges are measured in distinct values, since counts and held readings have gaps everywhere.
    """
    distinct, below, n = np.zeros(len(values)), np.zeros(len(values) + 1), 0
    for i in range(len(values)):
        n += i == 0 or values[i] > values[i - 1]
        distinct[n - 1], below[n] = values[i], i + 1
    best = cut = 0.0
    for low in range(n - 1):
        for high in range(low + 1, min(low + 4, n)):  # A stray record or two may lie in the gap.
            left, right = min(low, EDGE), min(n - 1 - high, EDGE)
            if min(left, right) >= EDGE // 2 and below[low + 1] >= least and len(values) - below[high] >= least:
                edges = distinct[low] - distinct[low - left] + distinct[high + right] - distinct[high]
                clarity = (distinct[high] - distinct[low]) / edges * ((left + right) / EDGE) ** 2 / (1 + high - low)
                if clarity > best:
                    best, cut = clarity, (distinct[low] + distinct[high]) / 2
    return best, cut


@kernel
def standardise(columns: Floats, groups: Ints, group: int) -> Floats:
    """A group's (d, n) columns as bounded z-scores, with 0 elsewhere."""
    d, n = columns.shape
    z = np.zeros((d, n))
    for j in range(d):
        values = ordered(columns[j], groups, group)
        distinct = 0
        for i in range(1, len(values)):
            distinct += values[i] > values[i - 1]
        if distinct >= EDGE:  # A mix of small counts has gaps that mean nothing.
            low, high = values[len(values) // 10], values[-1 - len(values) // 10]
            for i in range(n):
                if groups[i] == group and high > low and not math.isnan(columns[j, i]):
                    z[j, i] = min(max((columns[j, i] - (low + high) / 2) / (high - low), -1.0), 1.0)
    return z


@kernel
def project(z: Floats) -> Floats:
    """The records' positions on their first principal axis, by power iteration."""
    d, n = z.shape
    position, axis = np.zeros(n), np.zeros(d)
    for j in range(d):
        for i in range(n):
            axis[j] += z[j, i] ** 2
    for _ in range(12):
        for i in range(n):
            position[i] = 0.0
        for j in range(d):
            for i in range(n):
                position[i] += axis[j] * z[j, i] / (n * d)
        for j in range(d):
            axis[j] = 0.0
            for i in range(n):
                axis[j] += position[i] * z[j, i]
    return position


@kernel
def split(columns: Floats, groups: Ints, group: int, new: int, least: int, crossings: int) -> bool:
    """Cut a group in two at its clearest gap, along a feature or the principal axis, if it has one.

    The records, in order, must cross that gap at least `crossings` times.
    """
    z = standardise(columns, groups, group)
    position = project(z)
    best, cut, along = GAP, 0.0, -1
    for j in range(len(columns) + 1):
        clarity, where = widest_gap(ordered(columns[j] if j < len(columns) else position, groups, group), least)
        if clarity > best:
            best, cut, along = clarity, where, j
    if along < 0:
        return False
    axis = columns[along] if along < len(columns) else position
    side = -1
    for i in range(len(groups)):
        if groups[i] == group and axis[i] == axis[i]:
            crossings -= side == (axis[i] <= cut)
            side = axis[i] > cut
    if crossings > 0:
        return False
    for i in range(len(groups)):
        if groups[i] == group and not axis[i] <= cut:
            groups[i] = -1 if math.isnan(axis[i]) else new
    return True


@kernel
def cluster(columns: Floats, groups: Ints, most: int, crossings: int) -> int:
    """Divide group 0 of the (d, n) columns into at most `most` groups. Returns how many."""
    members = 0
    for group in groups:
        members += group == 0
    least, found, group = max(MIN_ROWS, int(MIN_SHARE * members)), 1, 0
    while group < found < most:
        if split(columns, groups, group, found, least, crossings):
            found += 1
        else:
            group += 1
    return found


@kernel
def blank_outliers(columns: Floats, groups: Ints, count: int) -> None:
    """Make outlying values missing ones, so that an anomaly does not stretch a new mode."""
    for group in range(count):
        for column in columns:
            values = ordered(column, groups, group)
            if len(values) >= 4:
                low, middle, high = values[len(values) // 10], values[len(values) // 2], values[-1 - len(values) // 10]
                # A feature that mostly stands still loses only a value that is far beyond all its others.
                reach = OUTLYING * ((high - low) / 2.56 or values[-2] - values[1])
                for i in range(len(column)):
                    if groups[i] == group and abs(column[i] - middle) > reach:
                        column[i] = math.nan
