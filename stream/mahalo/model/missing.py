"""Records with missing features."""

import math

from mahalo.arrays import Floats, Ints
from mahalo.model.jit import LOWER, PLAIN, fortran, inline


@inline
def dot(a: Floats, b: Floats) -> float:
    total = 0.0
    for j in range(len(a)):
        total += a[j] * b[j]
    return total


@inline
def transform(vector: Floats, matrix: Floats, product: Floats) -> None:
    """Write `vector @ matrix` into `product`."""
    d = len(vector)
    fortran("dgemv", (PLAIN, d, d, 1.0, matrix, d, vector, 1, 0.0, product, 1))


@inline
def marginalise(
    whitening: Floats, white: Floats, absent: Ints, gram: Floats, mean: Floats, fill: Floats, seed: int
) -> None:
    """Turn a whitened residual that had zeros for the `absent` features into that of the others alone.

    The marginal distance is the least distance over all values of the absent features, reached at their conditional
    `mean`. `fill` gets that mean plus a draw with the conditional covariance, so that learning the filled record
    shrinks no variance and keeps the covariance positive definite. The draw depends on `seed` alone.
    """
    m = len(absent)
    for a in range(m):
        for b in range(a, m):
            gram[a * m + b] = dot(whitening[absent[a], absent[b] :], whitening[absent[b], absent[b] :])
        gram[a * m + a] = gram[a * m + a] * (1 + 1e-13) or 1e300
    if fortran("dpotrf", (LOWER, m, gram, m, 0)):  # A truncated covariance says nothing about these features.
        for a in range(m):
            mean[a] = 0.0
            fill[a] = 0.0
        return
    for a in range(m):
        mean[a] = -dot(whitening[absent[a]], white)
    for a in range(m):
        mean[a] /= gram[a * m + a]
        for b in range(a + 1, m):
            mean[b] -= gram[a * m + b] * mean[a]
    for a in range(m - 1, -1, -1):
        mixed = (seed * 4099 + absent[a]) * 0x2545F4914F6CDD1D
        fill[a] = mean[a] + math.copysign(1.0, (mixed ^ (mixed >> 29)) * 0x2545F4914F6CDD1D)
        row = gram[a * m + a : a * m + m]
        mean[a] = (mean[a] - dot(row[1:], mean[a + 1 : m])) / row[0]
        fill[a] = (fill[a] - dot(row[1:], fill[a + 1 : m])) / row[0]
        column = whitening[absent[a]]
        for j in range(len(white)):
            white[j] += mean[a] * column[j]
