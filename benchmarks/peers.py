"""The other detectors. Each function returns a step that scores one record and then learns it."""

from collections.abc import Callable

import numpy as np

WARMUP_RECORDS = 300  # Past the first window of HalfSpaceTrees, in which it does not score.


def score_then_learn(model) -> Callable[[dict], float]:
    def step(record):
        score = model.score_one(record)
        model.learn_one(record)
        return score

    return step


def half_space_trees() -> Callable[[dict], float]:
    """River's documented pipeline. It does not score during its first window of 250 records."""
    from river import anomaly, preprocessing

    return score_then_learn(preprocessing.MinMaxScaler() | anomaly.HalfSpaceTrees(seed=0))


def random_cut_forest(width: int) -> Callable[[list], float]:
    from krcf import RandomCutForest

    forest = RandomCutForest({"dimensions": width, "shingle_size": 1, "num_trees": 30, "random_seed": 0})

    def step(record):
        score = forest.score(record)
        forest.update(record)
        return score

    return step


def numpy_loop(width: int) -> Callable[[np.ndarray], float]:
    """Textbook Mahalanobis distance with forgetting, and a new inverse every 100 records."""
    mean = np.zeros(width)
    covariance = np.zeros((width, width))
    precision = np.eye(width)
    count = 0

    def step(record):
        nonlocal mean, covariance, precision, count
        delta = record - mean
        squared = delta @ precision @ delta
        count += 1
        weight = max(1 / count, 1e-4)
        mean += weight * delta
        covariance += np.outer(weight * delta, delta)
        covariance *= 1 - weight
        if count % 100 == 0:
            precision = np.linalg.inv(covariance + 1e-6 * np.eye(width))
        return abs(squared) ** 0.5

    return step
