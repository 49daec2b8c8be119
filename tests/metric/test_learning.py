import numpy as np
import pytest
from scipy.optimize import approx_fprime
from sklearn.neighbors import KNeighborsClassifier, NeighborhoodComponentsAnalysis

from mahalo.errors import UserError
from mahalo.metric import Metric, learning, losses


def rings(rows, seed=0):
    """Three rings among eight noise features, in mixed units. All labels have the same mean."""
    rng = np.random.default_rng(seed)
    labels, angle = rng.integers(3, size=rows), rng.uniform(0, 2 * np.pi, rows)
    X = np.c_[(labels + 1) * np.cos(angle), (labels + 1) * np.sin(angle), rng.normal(size=(rows, 8))]
    return (X + 0.1 * rng.normal(size=X.shape)) * np.logspace(0, 4, 10), labels


def accuracy(transform, train, test):
    return KNeighborsClassifier(5).fit(transform(train[0]), train[1]).score(transform(test[0]), test[1])


@pytest.mark.parametrize("loss", [losses.nca, losses.triplet, losses.contrastive])
def test_gradients_match_finite_differences(loss):
    rng = np.random.default_rng(1)
    anchors, references, factor = rng.normal(size=(9, 4)), rng.normal(size=(15, 4)), rng.normal(size=(2, 4))
    same = np.arange(9)[:, None] % 3 == np.arange(15) % 3
    batch = anchors, references, same & (np.arange(15) > 2), ~same
    numeric = approx_fprime(factor.ravel(), lambda flat: learning.gradient(loss, flat.reshape(2, 4), *batch)[0])
    assert np.abs(numeric).max() > 0.01
    np.testing.assert_allclose(learning.gradient(loss, factor, *batch)[1].ravel(), numeric, atol=1e-5)


def test_nca_is_scikit_learns_objective():
    rng = np.random.default_rng(2)
    X, labels, factor = rng.normal(size=(40, 4)), np.arange(40) % 3, rng.normal(size=(2, 4))
    alike, reference = labels[:, None] == labels, NeighborhoodComponentsAnalysis()
    reference.n_iter_ = 1
    right, slope = reference._loss_grad_lbfgs(factor.ravel(), X, alike)
    loss, gradient = learning.gradient(losses.nca, factor, X, X, alike & ~np.eye(40, dtype=bool), ~alike)
    assert loss == pytest.approx(1 - right / 40)
    np.testing.assert_allclose(gradient.ravel(), -slope / 40, atol=1e-10)


def test_nca_is_as_accurate_as_scikit_learns():
    train, test = rings(300), rings(1000, seed=1)
    white = Metric.fit(train[0]).transform
    reference = NeighborhoodComponentsAnalysis(init="identity").fit(white(train[0]), train[1])
    theirs = accuracy(lambda X: reference.transform(white(X)), train, test)
    assert accuracy(Metric.learn(*train).transform, train, test) >= theirs - 0.02


@pytest.mark.parametrize("method", losses.LOSSES)
def test_each_method_finds_what_whitening_cannot(method):
    train, test = rings(400), rings(500, seed=1)
    metric = Metric.learn(*train, method=method, rank=4)
    assert metric.factor.shape == (4, 10)
    assert accuracy(Metric.fit(train[0]).transform, train, test) < 0.65
    assert accuracy(metric.transform, train, test) > 0.85
    assert metric.report.before < 0.65 < 0.8 < metric.report.after
    assert (np.count_nonzero(metric.matrix) == 4) == (method == "diagonal")


@pytest.mark.parametrize("method", losses.LOSSES)
def test_descent_improves_on_its_start(method):
    rng, labels = np.random.default_rng(0), np.arange(600) % 3
    X = rng.normal(size=(600, 12)) * np.r_[0.2, np.ones(11)] + np.outer(labels, np.eye(12)[0])
    train, test = (X[:120], labels[:120]), (X[120:], labels[120:])
    factor = learning.descend(np.eye(12), *train, np.arange(120), method, learning.HIGH_RATE, rng)
    before, after = accuracy(np.asarray, train, test), accuracy(lambda Z: Z @ factor.T, train, test)
    assert after > before + 0.1


def test_the_report_holds_out_whole_groups():
    rng = np.random.default_rng(3)
    groups = np.repeat(np.arange(30), 8)
    X = rng.normal(size=(30, 3))[groups] + 0.01 * rng.normal(size=(240, 3))
    labels = rng.integers(4, size=30)[groups]  # Only a row's own group could give its label away.
    assert Metric.learn(X, labels, groups=groups).report.after < 0.6
    assert Metric.learn(X, labels, groups=np.arange(240)).report.after > 0.9


def test_constant_features_rare_labels_and_a_perfect_feature():
    rng = np.random.default_rng(4)
    labels = np.array(["a", "b"] * 20 + ["once"])
    X = np.c_[np.full(41, 0.1), 1e-9 * (labels == "a"), rng.normal(size=(41, 3))]
    metric = Metric.learn(X, labels)
    assert not metric.factor[:, 0].any()
    assert accuracy(metric.transform, (X[:20], labels[:20]), (X[20:40], labels[20:40])) == 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"labels": [0] * 8}, "at least two labels"),
        ({"groups": [0, 1] * 4}, "occurs in two groups"),
        ({"labels": [0, 1]}, "each of the 8 rows"),
        ({"rank": 11}, "rank must be from 1"),
        ({"method": "lmnn"}, "one of nca, triplet"),
    ],
)
def test_wrong_calls_are_explained(options, message):
    with pytest.raises(UserError, match=message):
        Metric.learn(rings(8)[0], **{"labels": [0, 1] * 4, **options})
