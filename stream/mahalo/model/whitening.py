"""From moments to the matrix that turns Mahalanobis distance into Euclidean length."""

import math

import numpy as np

from mahalo.arrays import Floats
from mahalo.config import Config
from mahalo.config.model import ModelSettings
from mahalo.model.jit import LOWER, PLAIN, VECTORS, entry, fortran, kernel
from mahalo.model.moments import absorb, quartic, variance
from mahalo.model.rules import AUTO, DIAGONAL, LEDOIT_WOLF, PCA, PINV, RIDGE, Rules
from mahalo.model.state import MEAN, SCATTER, WEIGHT

MAX_CONDITION = 1e6
NEGLIGIBLE = 1e-12
"""An eigenvalue below this share of the largest is rounding error."""


@kernel
def constant_scale(mean: float, season: Floats, j: int) -> float:
    """A feature that has never varied has no scale, so its first change is judged against its size."""
    size = abs(mean)
    for knot in range(len(season)):
        size = abs(season[knot, j]) if abs(season[knot, j]) > size else size
    return 0.01 * size if size > 1e-60 else 1e-6


@kernel
def correlate(matrix: Floats, moments: Floats, scale: Floats, loading: Floats, shrinkage: float) -> float:
    """Write the standardised covariance, shrunk and loaded, and return a bound on its largest eigenvalue."""
    d = len(scale)
    unit, sums = np.zeros(d), np.zeros(d)
    for j in range(d):
        if scale[j] > 0 and variance(moments, j) > 0:
            unit[j] = math.sqrt((1 - shrinkage) / (moments[WEIGHT, j] - 1)) / scale[j]
    largest = 0.0
    for i in range(d):
        for j in range(i):
            matrix[i, j] = 0.0
        row, scatter, units, later = matrix[i, i:], moments[SCATTER + i, i:], unit[i:], sums[i:]
        for j in range(d - i):
            row[j] = scatter[j] * unit[i] * units[j]
        row[0] += shrinkage + loading[i]
        total = sums[i]
        for j in range(d - i):
            total += abs(row[j])
            later[j] += abs(row[j])
        largest = max(largest, total)  # Gershgorin's bound.
    return largest


@kernel
def ledoit_wolf(correlation: Floats, n: float, mean_quartic: float) -> float:
    """The shrinkage towards the identity of Ledoit and Wolf (2004), lemmas 3.2 to 3.4."""
    diagonal = off_diagonal = 0.0
    for i in range(len(correlation)):
        diagonal += correlation[i, i]
        for j in range(i + 1, len(correlation)):
            off_diagonal += 2 * correlation[i, j] ** 2
    noise = (mean_quartic - diagonal - off_diagonal) / n
    return min(max(noise / off_diagonal, 0.0), 1.0) if off_diagonal > 0 else 1.0


@kernel
def invert_root(matrix: Floats) -> float:
    """Turn C into the triangular U with U U' = inverse(C). Returns a bound on the largest eigenvalue of that."""
    d = len(matrix)
    if fortran("dpotrf", (LOWER, d, matrix, d, 0)) or fortran("dtrtri", (LOWER, PLAIN, d, matrix, d, 0)):
        return math.inf
    columns, trace, by_rows, by_columns = np.zeros(d), 0.0, 0.0, 0.0
    for i in range(d):
        row, later, total = matrix[i, i:], columns[i:], 0.0
        for j in range(d - i):
            trace += row[j] * row[j]
            total += abs(row[j])
            later[j] += abs(row[j])
        by_rows, by_columns = max(by_rows, total), max(by_columns, columns[i])
    return min(trace, by_rows * by_columns)


@kernel
def truncate(matrix: Floats, share: float) -> float:
    """Like `invert_root`, on the leading eigenvectors that hold `share` of the variance. Returns their condition."""
    d = len(matrix)
    size = 1 + 64 * d + 2 * d * d
    values, work, more = np.zeros(d), np.zeros(size), np.zeros(3 + 5 * d)
    fortran("dsyevd", (VECTORS, LOWER, d, matrix, d, values, work, size, more, len(more), 0))
    total, held, smallest = 0.0, 0.0, 1.0
    for value in values:
        total += value
    for i in range(d - 1, -1, -1):
        factor = 0.0
        if (share == 1 or held < share * total) and values[i] > NEGLIGIBLE * values[-1]:
            held, smallest, factor = held + values[i], values[i], 1 / math.sqrt(values[i])
        for j in range(d):
            matrix[i, j] *= factor
    # A rotation changes no length, so rotate into the triangle that scoring expects.
    fortran("dgerqf", (d, d, matrix, d, more, work, size, 0))
    for i in range(d):
        for j in range(i):
            matrix[j, i], matrix[i, j] = matrix[i, j], 0.0
    return max(values[-1] / smallest, 1.0)


@kernel
def whiten(
    matrix: Floats, moments: Floats, scale: Floats, loading: Floats, n: float, mean_quartic: float, rules: Rules
) -> float:
    """Write U into `matrix`, and return an upper bound on the condition number.

    `loading` is added to the standardised variances. A feature whose `scale` is 0 is left out.
    """
    d, kind = len(scale), rules.regularizer
    shrinkage = 1.0 if kind == DIAGONAL else 0.0
    if kind == LEDOIT_WOLF:
        correlate(matrix, moments, scale, np.zeros(d), 0.0)
        shrinkage = ledoit_wolf(matrix, n, mean_quartic)
    for j in range(d):
        if scale[j] == 0 or variance(moments, j) == 0:
            loading[j] = 0.0 if kind in (PCA, PINV) else 1 - shrinkage
        if kind == RIDGE:
            loading[j] += rules.ridge
    while True:
        largest = correlate(matrix, moments, scale, loading, shrinkage)
        if kind in (PCA, PINV):
            condition = truncate(matrix, rules.variance_kept if kind == PCA else 1.0)
            break
        limit = MAX_CONDITION if kind == AUTO else 1 / NEGLIGIBLE
        condition, least = largest * invert_root(matrix), math.inf
        for j in range(d):
            least = min(least, loading[j])
        condition = min(condition, largest / least) if least > 0 and condition < math.inf else condition
        if not condition > limit or least > largest:
            break
        for j in range(d):
            loading[j] += 1.01 * largest / limit
    for i in range(d):
        factor = 1 / scale[i] if scale[i] > 0 else 0.0
        for j in range(d):
            matrix[i, j] *= factor
    return condition


@entry
def _fit(rows: Floats, moments: Floats, matrix: Floats, rules: Rules) -> None:
    n, d = rows.shape
    for start in range(0, n, 1024):
        absorb(moments, rows[start : start + 1024], 1.0)
    scale = np.zeros(d)
    for j in range(d):
        scale[j] = math.sqrt(variance(moments, j)) or constant_scale(moments[MEAN, j], rows[:0], j)
    whiten(matrix, moments, scale, np.zeros(d), float(n), quartic(moments, rows), rules)


def fit(rows: Floats, settings: ModelSettings) -> tuple[Floats, Floats]:
    """The mean of (n, d) rows and W, (d, d), so that a distance is |W (x - mean)|."""
    d = rows.shape[1]
    moments, matrix = np.zeros((SCATTER + d, d)), np.zeros((d, d))
    _fit(np.require(rows, np.float64, ["C", "W"]), moments, matrix, Rules.of(Config(model=settings)))
    return moments[MEAN].copy(), matrix.T.copy()
