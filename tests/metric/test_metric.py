import tracemalloc
import zipfile

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy.spatial.distance import cdist

from mahalo import Detector
from mahalo.errors import UserError
from mahalo.metric import Metric


def correlated(rows, width=6, seed=0):
    rng = np.random.default_rng(seed)
    return rng.normal(size=(rows, width)) @ (np.eye(width) + 0.3 * rng.normal(size=(width, width)))


def test_distances_agree_with_scipy():
    X = correlated(1500) * [1, 1e-6, 1e9, 1, 5, 1] + 1e3 * np.array([1, 1e-6, 1e9, 0, 0, 0])
    metric, scale = Metric.fit(X, regularizer="ridge", ridge=1e-14), X.std(axis=0)
    inverse = np.linalg.inv(np.cov((X / scale).T)) / np.outer(scale, scale)
    np.testing.assert_allclose(metric.matrix, inverse, rtol=1e-8)
    np.testing.assert_allclose(metric.pairwise(X, X[:900]), cdist(X, X[:900], "mahalanobis", VI=inverse), rtol=1e-8)
    np.testing.assert_allclose(metric.distance(X), cdist(X, [X.mean(0)], "mahalanobis", VI=inverse)[:, 0], rtol=1e-8)
    np.testing.assert_allclose(np.cov(metric.transform(X).T), np.eye(6), atol=1e-8)


@pytest.mark.parametrize("gap", [0, 1e-12, 1e-7, 1e-3])
def test_near_duplicates_keep_their_digits(gap):
    X = correlated(200) + 1e3
    metric, Y = Metric.fit(X), X + gap * correlated(200, seed=1)
    np.testing.assert_allclose(metric.pairwise(X, Y), cdist(X, Y, "mahalanobis", VI=metric.matrix), rtol=1e-8)


def test_blocks_take_little_memory_even_among_duplicates():
    X = np.repeat(correlated(20), 200, axis=0)
    metric = Metric.fit(X)
    tracemalloc.start()
    zeros = sum(np.count_nonzero(block == 0) for _, block in metric.pairwise_blocks(X))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert zeros == 20 * 200**2
    assert peak < 8 * len(X) ** 2 / 3


@pytest.mark.parametrize("regularizer", ["auto", "ridge", "ledoit-wolf", "diagonal", "pca", "pinv"])
def test_singular_reference_sets_give_finite_distances(regularizer):
    X = correlated(5, width=8)
    X[:, 0], X[:, 1] = 3, X[:, 2]
    distances = Metric.fit(X, regularizer=regularizer).pairwise(X)
    assert np.isfinite(distances).all()
    assert np.array_equal(distances > 0, ~np.eye(5, dtype=bool))


def test_normalize_ignores_length():
    X = correlated(100)
    metric = Metric.fit(X, normalize=True)
    np.testing.assert_allclose(metric.distance(7 * X), metric.distance(X))


@pytest.mark.parametrize("library", [pd, pl])
def test_frames_are_read_by_column_name(library):
    X = correlated(50, width=3)
    frame = library.DataFrame(dict(zip("abc", X.T, strict=True)))
    metric = Metric.fit(frame)
    np.testing.assert_allclose(metric.distance(frame[["c", "a", "b"]]), metric.distance(X))
    with pytest.raises(UserError, match="lack the metric's features b"):
        metric.distance(frame[["a", "c"]])
    with pytest.raises(UserError, match="column 'time' does not hold numbers"):
        Metric.fit(library.DataFrame({"a": X[:, 0], "time": np.arange(50).astype("datetime64[ms]")}))


def test_saving_and_loading(tmp_path):
    X = pd.DataFrame(correlated(60, width=3), columns=["a", "é", "c"])
    for metric in Metric.fit(X.to_numpy(), normalize=True), Metric.learn(X, X["a"] > 0, rank=2):
        metric.save(tmp_path / "metric")
        loaded = Metric.load(tmp_path / "metric")
        assert (loaded.features, loaded.report) == (metric.features, metric.report)
        assert np.array_equal(loaded.distance(X), metric.distance(X))


def test_other_files_are_refused(tmp_path):
    (tmp_path / "text").write_text("no metric")
    zipfile.ZipFile(tmp_path / "empty", "w").close()
    np.savez(tmp_path / "newer.npz", version=2)
    np.savez(tmp_path / "pickled.npz", version=1, mean=np.array([{}]))
    for name, cause in {"text": "zip", "empty": "version", "newer.npz": "newer", "pickled.npz": "pickle"}.items():
        with pytest.raises(UserError, match=f"cannot be read as a metric: .*{cause}"):
            Metric.load(tmp_path / name)


def test_a_live_baseline_gives_the_detectors_distance():
    X, detector = pd.DataFrame(correlated(700, width=3), columns=["c", "a", "b"]), Detector(preset="classic")
    detector.process(X[:3])
    with pytest.raises(UserError, match="still warming"):
        detector.metric()
    distance = detector.process(X[3:]).distance[-1]
    assert detector.metric().distance(X.to_numpy()[-1]) == pytest.approx([distance])


@pytest.mark.parametrize(
    ("rows", "message"),
    [([[1, 2]], "has 3 features"), ([[1, 2, 3], [1, np.nan, 3]], "row 1, column 1"), (np.ones((2, 2, 3)), "shape")],
)
def test_bad_rows_are_named(rows, message):
    with pytest.raises(UserError, match=message):
        Metric.fit(correlated(20, width=3)).distance(rows)
