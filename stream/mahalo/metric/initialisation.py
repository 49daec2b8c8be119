"""The whitened space in which learning starts."""

from collections.abc import Callable

import numpy as np

from mahalo.arrays import Floats, Ints
from mahalo.config.model import ModelSettings
from mahalo.model import whitening

ROWS_PER_FEATURE = 4
"""From this many, a label has a covariance of its own."""
LEAST_SHARE = 0.05


def whiten(rows: Floats, labels: Ints, settings: ModelSettings, diagonal: bool) -> tuple[Floats, Floats]:
    """A basis, (d, d), and the variance within a typical label along each of its axes.

    The scatter within labels is whitened. Each principal axis is then scaled by the share of its variance that the
    labels explain, and the most telling come first. With `diagonal`, the axes stay the features.
    """
    varies = np.ptp(rows, axis=0) > 0
    rows = (rows - rows.mean(axis=0)) * varies
    classes = np.split(np.argsort(labels), np.cumsum(np.unique(labels, return_counts=True)[1])[:-1])
    means = np.empty_like(rows)
    for members in classes:
        means[members] = rows[members].mean(axis=0)
    # A trace of the means stays, or a feature that only the label moves would have no scale.
    within = rows - 0.99 * means
    if diagonal:
        return np.diag(varies / np.where(varies, within.std(axis=0), 1)), np.ones(rows.shape[1])
    basis = whitening.fit(within, settings)[1] * varies
    basis = _typical((rows - means) @ basis.T, classes) @ basis
    points = rows @ basis.T
    variances, axes = np.linalg.eigh(points.T @ points / len(points))
    shares = np.maximum(1 - 1 / np.maximum(variances[::-1], 1), LEAST_SHARE)
    return shares[:, None] * axes.T[::-1] @ basis, shares**2


def _typical(residuals: Floats, classes: list[Ints]) -> Floats:
    """Whitens the geometric mean of the labels' covariances. Their plain mean is ruled by the wildest label."""
    turn = np.eye(residuals.shape[1])
    large = [residuals[members] for members in classes if len(members) >= ROWS_PER_FEATURE * len(turn)]
    if len(large) < 2:
        return turn
    regularisation = turn - residuals.T @ residuals / len(residuals)
    covariances = [own.T @ own / len(own) + regularisation for own in large]
    for _ in range(4):
        logs = sum(_of_eigenvalues(turn @ own @ turn.T, lambda x: np.log(np.maximum(x, 0.02))) for own in covariances)
        turn = _of_eigenvalues(np.divide(logs, len(large)), lambda x: np.exp(-x / 2)) @ turn
    return turn


def _of_eigenvalues(matrix: Floats, function: Callable[[Floats], Floats]) -> Floats:
    values, vectors = np.linalg.eigh(matrix)
    return np.asarray((vectors * function(values)) @ vectors.T)
