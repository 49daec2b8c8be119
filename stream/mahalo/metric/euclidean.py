"""Euclidean distances by matrix products, in blocks."""

from collections.abc import Iterator

import numpy as np

from mahalo.arrays import Floats, Ints

BLOCK = 1 << 20  # Numbers at a time: 8 MB, which bounds memory and still keeps BLAS busy.


def row_blocks(rows: int, width: int) -> Iterator[slice]:
    """Slices of `rows` rows that hold about `BLOCK` numbers each."""
    step = max(1, BLOCK // max(1, width))
    return (slice(start, start + step) for start in range(0, rows, step))


def squared(a: Floats, b: Floats) -> Floats:
    """(n, m) squared distances."""
    block: Floats = (-2 * a) @ b.T
    block += np.einsum("ij,ij->i", a, a)[:, None]
    block += np.einsum("ij,ij->i", b, b)
    return np.maximum(block, 0, out=block)


def nearest(queries: Floats, points: Floats, k: int) -> Ints:
    """Row numbers of each query's k nearest points, the nearest first."""
    found = np.empty((len(queries), k), np.int64)
    for span in row_blocks(len(queries), len(points)):
        block = squared(queries[span], points)
        best = np.argpartition(block, k - 1, axis=1)[:, :k]
        order = np.take_along_axis(block, best, axis=1).argsort(axis=1)
        found[span] = np.take_along_axis(best, order, axis=1)
    return found
