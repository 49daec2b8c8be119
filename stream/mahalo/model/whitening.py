"""From a covariance to the matrix that turns Mahalanobis distance into Euclidean length."""

import numpy as np

from mahalo.arrays import Floats
from mahalo.config.model import ModelSettings


def fit(rows: Floats, settings: ModelSettings) -> tuple[Floats, Floats]:
    """The mean of (n, d) rows and W, (d, d), so that a distance is |W (x - mean)|."""
    covariance = np.atleast_2d(np.cov(rows.T))
    scale = np.sqrt(np.diag(covariance))
    scale[scale == 0] = 1
    factor = np.linalg.cholesky(covariance / np.outer(scale, scale) + settings.ridge * np.eye(len(scale)))
    return rows.mean(axis=0), np.linalg.inv(factor) / scale
