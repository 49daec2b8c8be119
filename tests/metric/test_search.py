import sys

import numpy as np
import pytest
from scipy.spatial.distance import cdist

from mahalo.errors import UserError
from mahalo.metric import Index, Metric

rng = np.random.default_rng(0)
POINTS = (rng.normal(size=(30, 12))[rng.integers(30, size=2050)] + 0.3 * rng.normal(size=(2050, 12))) * np.arange(1, 13)
X, QUERIES = POINTS[:2000], POINTS[2000:]


@pytest.fixture(scope="module")
def metric():
    return Metric.fit(X)


@pytest.fixture(scope="module")
def truth(metric):
    return cdist(QUERIES, X, "mahalanobis", VI=metric.matrix)


def test_exact_search_needs_no_extra(metric, truth, monkeypatch):
    monkeypatch.setitem(sys.modules, "faiss", None)
    distances, rows = Index(metric, X).search(QUERIES, 7)
    assert np.array_equal(rows, truth.argsort(axis=1)[:, :7])
    np.testing.assert_allclose(distances, np.sort(truth, axis=1)[:, :7], rtol=1e-10)
    with pytest.raises(ImportError, match='"search" extra'):
        Index(metric, X, exact=False)


def test_a_large_index_is_a_graph_with_high_recall(metric, truth, monkeypatch):
    monkeypatch.setattr("mahalo.metric.search.EXACT_UP_TO", 1000)
    index = Index(metric, X)
    distances, rows = index.search(QUERIES)
    assert not index.exact
    assert (distances <= np.sort(truth, axis=1)[:, 9:10] + 1e-9).mean() >= 0.95
    np.testing.assert_allclose(distances, np.take_along_axis(truth, rows, 1), rtol=1e-10)


def test_reranking_a_cosine_search(metric, truth):
    candidates = cdist(QUERIES, X, "cosine").argsort(axis=1)[:, :20]
    candidates[:, 3] = -1
    distances, rows = metric.rerank(QUERIES, X, candidates)
    for query, found in enumerate(candidates):
        assert rows[query].tolist() == [*sorted(found[found >= 0], key=truth[query].__getitem__), -1]
    assert np.isinf(distances[:, -1]).all()


def test_wrong_sizes_are_explained(metric):
    with pytest.raises(UserError, match="k must be"):
        Index(metric, X[:3]).search(QUERIES)
    with pytest.raises(UserError, match="as many rows of candidates"):
        metric.rerank(QUERIES, X, [[1, 2]])
