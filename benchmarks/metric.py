"""Pairwise distances against SciPy, the memory that learning takes, and the recall and speed of neighbour search."""

import argparse
import resource
import sys
import time
from collections.abc import Callable
from statistics import median

import numpy as np
from scipy.spatial.distance import cdist
from threadpoolctl import threadpool_limits

from mahalo.arrays import Floats, Ints
from mahalo.metric import Index, Metric

WIDTH = 128


def clustered(rows: int, clusters: int, reach: float) -> tuple[Floats, Ints]:
    """Correlated Gaussian clusters whose centres have `reach` times their own spread."""
    rng = np.random.default_rng(0)
    labels = rng.integers(clusters, size=rows)
    points = reach * rng.normal(size=(clusters, WIDTH))[labels] + rng.normal(size=(rows, WIDTH))
    return points @ (np.eye(WIDTH) + 0.05 * rng.normal(size=(WIDTH, WIDTH))), labels


def timed(work: Callable[..., object], *arguments: object, **options: object) -> tuple[float, object]:
    began = time.perf_counter()
    result = work(*arguments, **options)
    return time.perf_counter() - began, result


def learning(scale: float) -> None:
    X, labels = clustered(int(50_000 * scale), 20, 0.25)
    seconds, metric = timed(Metric.learn, X, labels, rank=32)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)
    print(f"learning from {len(X):,} rows: {seconds:.1f} s, {peak:.0f} MB at the process's peak, {metric.report}")


def pairwise(scale: float) -> None:
    X, Y = np.split(clustered(2 * int(2000 * scale), 20, 1)[0], 2)
    metric = Metric.fit(X)
    own = median(timed(metric.pairwise, X, Y)[0] for _ in range(5))
    theirs, expected = timed(cdist, X, Y, "mahalanobis", VI=metric.matrix)
    error = np.abs(metric.pairwise(X, Y) / expected - 1).max()
    print(f"pairwise {len(X):,} x {len(Y):,}: {own * 1e3:.0f} ms, {theirs / own:.0f}x cdist, differs by {error:.0e}")


def search(scale: float, counts: list[int]) -> None:
    for clusters in counts:
        queries, X = np.split(clustered(500 + int(200_000 * scale), clusters, 1)[0], [500])
        metric = Metric.fit(X)
        building, index = timed(Index, metric, X, exact=False)
        seconds, found = zip(*(timed(index.search, query, 10) for query in queries), strict=True)
        truth = Index(metric, X, exact=True).search(queries, 10)[1]
        recall = np.mean([np.isin(right, rows).mean() for right, (_, rows) in zip(truth, found, strict=True)])
        speed = f"{median(seconds) * 1e3:.2f} ms a query, built in {building:.0f} s"
        print(f"search in {len(X):,} rows of {clusters} clusters: recall@10 {recall:.3f}, {speed}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--smoke", action="store_true", help="tiny sizes: checks the script and measures nothing")
    parser.add_argument("--clusters", type=int, nargs="+", default=[1000, 100, 20], help="fewer are harder to search")
    options = parser.parse_args()
    scale = 0.02 if options.smoke else 1
    import faiss  # noqa: F401  # Loaded first, so that its threads are limited too.

    with threadpool_limits(1):
        learning(scale)  # First, while the peak memory is still its own.
        pairwise(scale)
        search(scale, options.clusters)


if __name__ == "__main__":
    main()
