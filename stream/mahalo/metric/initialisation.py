"""The whitened space in which learning starts."""

from collections.abc import Callable

import numpy as np

from mahalo.arrays import Floats, Ints
from mahalo.config.model import ModelSettings
from mahalo.model import whitening

ROWS_PER_FEATURE = 4
"""From this many, a label has a covariance of its own."""
LEAST_SHARE = 0.05
"""No axis starts at zero, where its gradient would be zero too."""
_MEAN_REMOVED = 0.99  # A trace of the means stays, or a feature that only the label moves would have no scale.
_MEAN_ITERATIONS = 4  # Of the fixed point that gives a geometric mean of matrices. A start needs no more.
_LEAST_EIGENVALUE = 0.02  # Or a direction in which one label is constant would rule the mean of the logarithms.


def whiten(rows: Floats, labels: Ints, settings: ModelSettings, diagonal: bool) -> tuple[Floats, Floats]:
    """A basis, (d, d), and the variance within a typical label along each of its axes.

    The scatter within labels is whitened. Each principal axis is then scaled by the share of its variance that the
    labels explain, and the most telling come first. With `diagonal`, the axes stay the features.
    """
    varies = np.ptp(rows, axis=0) > 0
    rows = (rows - rows.mean(axis=0)) * varies
    _, sizes = np.unique(labels, return_counts=True)
    classes = np.split(np.argsort(labels), np.cumsum(sizes)[:-1])
    means = np.empty_like(rows)
    for members in classes:
        means[members] = rows[members].mean(axis=0)
    within = rows - _MEAN_REMOVED * means
    if diagonal:
        deviations = np.where(varies, within.std(axis=0), 1)
        return np.diag(varies / deviations), np.ones(rows.shape[1])
    basis = whitening.fit(within, settings)[1] * varies
    basis = _whiten_geometric_mean((rows - means) @ basis.T, classes) @ basis
    points = rows @ basis.T
    variances, axes = np.linalg.eigh(points.T @ points / len(points))
    shares = np.maximum(1 - 1 / np.maximum(variances[::-1], 1), LEAST_SHARE)
    return shares[:, None] * axes.T[::-1] @ basis, shares**2


def _whiten_geometric_mean(residuals: Floats, classes: list[Ints]) -> Floats:
    """Whitens the geometric mean of the labels' covariances. Their plain mean is ruled by the wildest label."""
    transform = np.eye(residuals.shape[1])
    large = [residuals[members] for members in classes if len(members) >= ROWS_PER_FEATURE * len(transform)]
    if len(large) < 2:
        return transform
    regularisation = transform - residuals.T @ residuals / len(residuals)
    covariances = [each.T @ each / len(each) + regularisation for each in large]
    for _ in range(_MEAN_ITERATIONS):
        logs = sum(_log(transform @ each @ transform.T) for each in covariances)
        transform = _of_eigenvalues(np.divide(logs, len(large)), lambda x: np.exp(-x / 2)) @ transform
    return transform


def _log(matrix: Floats) -> Floats:
    return _of_eigenvalues(matrix, lambda values: np.log(np.maximum(values, _LEAST_EIGENVALUE)))


def _of_eigenvalues(matrix: Floats, function: Callable[[Floats], Floats]) -> Floats:
    values, vectors = np.linalg.eigh(matrix)
    return np.asarray((vectors * function(values)) @ vectors.T)
