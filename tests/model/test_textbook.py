"""The classic preset against slow references."""

import numpy as np
import pytest
from scipy import stats
from scipy.spatial.distance import mahalanobis
from sklearn.covariance import ledoit_wolf
from sklearn.decomposition import PCA

from mahalo import Detector
from tests.model.streams import gaussian


def classic(**settings):
    return Detector(**{"preset": "classic", "refresh_every": 1, "warmup": 40} | settings)


def textbook(x, past, weights=None):
    weights = np.ones(len(past)) if weights is None else weights
    mean = np.average(past, axis=0, weights=weights)
    covariance = (past - mean).T @ ((past - mean) * weights[:, None]) / (weights.sum() - 1)
    return mahalanobis(x, mean, np.linalg.inv(covariance))


@pytest.fixture
def X():
    return gaussian(np.random.default_rng(0), 900, 6) * [1, 1e3, 1e-3, 5, 1, 1] + 7


@pytest.mark.parametrize("window", [30, 256, 300, 700])
def test_a_window_gives_the_distance_to_the_records_before(X, window):
    expected = [textbook(X[t], X[max(t - window, 0) : t]) for t in range(40, len(X))]
    np.testing.assert_allclose(classic(window=window).process(X).distance[40:], expected, rtol=1e-8)


@pytest.mark.parametrize(("settings", "decay"), [({"forgetting": 0.98}, 0.98), ({"half_life": 50}, 0.5**0.02)])
def test_forgetting_weighs_records_by_age(X, settings, decay):
    expected = [textbook(X[t], X[:t], decay ** np.arange(t)[::-1]) for t in range(40, len(X))]
    np.testing.assert_allclose(classic(**settings).process(X).distance[40:], expected, rtol=1e-8)


@pytest.mark.parametrize("memory", [{"forgetting": 1}, {"window": 600}])
def test_between_refreshes_the_baseline_stands_still(X, memory):
    distance = classic(refresh_every=20, **memory).process(X).distance
    size = memory.get("window", len(X))
    ends = [
        next(end for end in range(t, t - 21, -1) if np.isclose(distance[t], textbook(X[t], X[:end][-size:]), 1e-8))
        for t in range(700, 800)
    ]
    assert set(np.diff(ends)) == {0, 20}


def reference_precision(name, z):
    correlation, n, d = np.cov(z.T), *z.shape
    if name == "ledoit-wolf":
        return np.linalg.inv(ledoit_wolf(z * np.sqrt(n / (n - 1)))[0])
    if name == "pca":
        pca = PCA(0.8, svd_solver="full").fit(z)
        return pca.components_.T / pca.explained_variance_ @ pca.components_
    return np.linalg.pinv({"ridge": correlation + 0.1 * np.eye(d), "diagonal": np.eye(d), "pinv": correlation}[name])


@pytest.mark.parametrize("name", ["ridge", "ledoit-wolf", "diagonal", "pca", "pinv"])
def test_regularisers(X, name):
    X = np.c_[X, X[:, 0] + X[:, 3]][:200]
    distance = classic(window=60, regularizer=name, ridge=0.1, variance_kept=0.8).process(X).distance
    for t in range(60, len(X), 7):
        past = X[t - 60 : t]
        mean, scale = past.mean(axis=0), past.std(axis=0, ddof=1)
        z = (X[t] - mean) / scale
        assert distance[t] == pytest.approx(np.sqrt(z @ reference_precision(name, (past - mean) / scale) @ z), 1e-8)


def test_auto_keeps_the_condition_number_under_a_million(X):
    detector = classic()
    detector.process(np.c_[X, X, X[:, 0] + 1e-7 * X[:, 1]])
    assert 1e4 < detector.baseline().modes[0].condition < 1e6
    assert detector.baseline().modes[0].condition <= detector.models.census().worst_condition < 1e6


@pytest.mark.parametrize("preset", ["classic", "auto"])
@pytest.mark.parametrize("name", ["auto", "ridge", "ledoit-wolf", "diagonal", "pca", "pinv"])
def test_degenerate_columns_give_finite_results(preset, name):
    rng = np.random.default_rng(1)
    shares = rng.dirichlet(np.ones(3), 300)
    awkward = np.c_[shares, shares[:, 0], np.full(300, 4.0), np.zeros(300), rng.normal(size=(300, 30))]
    holes = np.where(rng.random(awkward.shape) < 0.1, np.nan, awkward)
    for X in (awkward, holes, np.ones((300, 3)), awkward[:, :1], awkward * 1e-200):
        result = Detector(preset=preset, regularizer=name, warmup=6, window=20).process(X, explain="all")
        assert (result.status[6:] == "ok").all()
        assert np.isfinite([result.distance[6:], result.score[6:]]).all()


def test_normalize_judges_direction_alone(X):
    lengths = np.random.default_rng(2).uniform(0.1, 10, (len(X), 1))
    unit = (X - 7) / [1, 1e3, 1e-3, 5, 1, 1]
    unit /= np.linalg.norm(unit, axis=1, keepdims=True)
    scaled = classic(normalize=True).process(unit * lengths).distance
    np.testing.assert_allclose(scaled, classic().process(unit).distance, rtol=1e-8)


def test_missing_features_give_the_marginal_distance(X):
    for absent in ([0], [1, 4], [0, 2, 3, 4, 5]):
        present, last = np.setdiff1d(range(6), absent), X[-1].copy()
        last[absent] = np.nan
        distance = classic(window=500).process(np.r_[X[:-1], [last]]).distance[-1]
        assert distance == pytest.approx(textbook(last[present], X[-501:-1, present]), 1e-8)


def test_no_drift_after_ten_million_updates_at_an_offset():
    detector, rng = Detector(preset="classic", forgetting=1), np.random.default_rng(3)
    exact = np.round(rng.normal(size=(1_000_000, 2)) @ [[1, 0.5], [0, 1]] * 1024) / 1024
    for _ in range(10):
        detector.process(exact + 1e9)
    mode = detector.baseline().modes[0]
    learned = np.tile(exact, (10, 1))[: round(mode.weight)]
    assert mode.weight > 9_999_000
    np.testing.assert_allclose(mode.covariance, np.cov(learned.T), rtol=1e-8)
    np.testing.assert_allclose(mode.mean - 1e9, learned.mean(axis=0), atol=2e-6)


@pytest.mark.parametrize("at", [0, 100])
def test_a_spike_leaves_no_trace_in_a_window(X, at):
    X[at] = 1e12
    expected = [textbook(X[t], X[t - 300 : t]) for t in range(at + 301, len(X))]
    np.testing.assert_allclose(classic(window=300).process(X).distance[at + 301 :], expected, rtol=1e-8)


def test_chi_square_and_fixed_thresholds(X):
    result = classic(threshold="chi2", false_alarm_rate=0.02).process(X)
    squares = result.distance[40:] ** 2
    np.testing.assert_allclose(result.score[40:], -np.log10(stats.chi2.sf(squares, 6)), rtol=1e-8)
    assert np.array_equal(result.alarm[40:], squares > stats.chi2.isf(0.02, 6))
    fixed = classic(threshold=3.5).process(X)
    assert np.array_equal(fixed.alarm, result.distance > 3.5)
    assert 0 < fixed.alarm.sum() < 200
    assert set(fixed.status[:40]) == {"warming"}


@pytest.mark.parametrize("preset", ["classic", "auto"])
@pytest.mark.parametrize("rate", [0.01, 0.001])
def test_the_quantile_holds_its_rate_over_a_million_records(preset, rate):
    X = np.random.default_rng(4).standard_t(4, (1_000_000, 4))
    alarm = Detector(preset=preset, threshold="quantile", false_alarm_rate=rate).process(X).alarm
    np.testing.assert_allclose(alarm.reshape(4, -1).mean(axis=1), rate, rtol=0.25)
