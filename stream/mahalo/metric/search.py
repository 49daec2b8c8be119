"""Nearest neighbours under a metric."""

from typing import Any

import numpy as np

from mahalo.arrays import Floats, Ints
from mahalo.errors import UserError
from mahalo.metric.euclidean import nearest
from mahalo.metric.metric import Metric

EXACT_UP_TO = 20_000  # An exact query reads every row, which is still quick at this size.
# HNSW's M, efConstruction and efSearch. benchmarks/metric.py measures the recall that they give.
LINKS = 32
BUILD_BREADTH = 80
SEARCH_BREADTH = 256


class Index:
    """Searches the rows of X: exactly up to 20,000 rows, and beyond that in FAISS's HNSW graph unless `exact` is set.

    >>> X = np.array([[0, 0], [2, 0], [0, 20], [2, 20], [1, 10]])
    >>> distances, rows = Index(Metric.fit(X), X).search([[2, 12]], k=2)
    >>> rows
    array([[3, 4]])
    """

    def __init__(self, metric: Metric, X: Any, exact: bool | None = None) -> None:
        self._metric = metric
        self._rows = metric.rows(X).copy()
        if exact is None:
            exact = len(self._rows) <= EXACT_UP_TO
        self.exact = exact
        points = metric.transform(self._rows)
        self._space: Any = points if self.exact else _graph(points)

    def search(self, queries: Any, k: int = 10) -> tuple[Floats, Ints]:
        """(q, k) distances and row numbers of X, the nearest first. The distances are exact either way."""
        if not 1 <= k <= len(self._rows):
            raise UserError(f"k must be from 1 to the number of rows, {len(self._rows)}, not {k}")
        points = self._metric.transform(queries)
        if self.exact:
            found = nearest(points, self._space, k)
        else:
            _, found = self._space.search(points.astype(np.float32), k)
        return self._metric.rerank(queries, self._rows, found)


def _graph(points: Floats) -> Any:
    try:
        import faiss
    except ImportError:
        raise ImportError('approximate search needs FAISS: install the "search" extra, or pass exact=True') from None
    graph = faiss.IndexHNSWFlat(points.shape[1], LINKS)
    graph.hnsw.efConstruction = BUILD_BREADTH
    graph.hnsw.efSearch = SEARCH_BREADTH
    graph.add(points.astype(np.float32))
    return graph
