"""What alarms, what does not, and what is said about it."""

import numpy as np
import pandas as pd
import pytest

from mahalo import Detector
from tests.model.streams import autoregressive

each_kind = pytest.mark.parametrize("phi", [0, 0.95], ids=["independent", "autocorrelated"])


def noise(n, d=8, phi=0, seed=0):
    return autoregressive(np.random.default_rng(seed), n, d, phi)


@each_kind
def test_a_broken_relationship_alarms_and_is_named(phi):
    X = noise(5020, phi=phi)
    X[:, 1] = 0.999 * X[:, 0] + np.sqrt(1 - 0.999**2) * X[:, 1]
    X[5000:, :2] = 0.7, -0.7
    result = Detector().process(X * 10 + 50)
    assert result.alarm[5000:].all()
    causes = {cause.feature: cause for cause in result.explain(5015, top=2)}
    assert set(causes) == {"0", "1"}
    assert all(cause.relationship for cause in causes.values())
    assert causes["1"].observed == pytest.approx(43)
    assert 52 < causes["1"].low < 57 < causes["1"].high < 62


@each_kind
def test_a_cause_has_its_range_in_the_users_units(phi):
    X = noise(6000, phi=phi) * 2 + 100
    X[-1, 3] = 150
    cause = Detector().process(X).explain(5999)[0]
    assert (cause.feature, cause.observed, cause.relationship) == ("3", 150, False)
    assert (cause.low, cause.high) == pytest.approx((94, 106), abs=1)


@each_kind
@pytest.mark.parametrize("size", [12, 1e9])
def test_a_second_spike_alarms_too_and_both_soon_fade(phi, size):
    X = noise(3200, phi=phi)
    X[[3000, 3002], 0] += size
    alarm = Detector().process(X).alarm
    assert alarm[[3000, 3002]].all()
    assert alarm[3020:].mean() < 0.02


@each_kind
def test_an_outage_alarms_throughout_and_again_when_it_recurs(phi):
    X, outage = noise(16_000, phi=phi), (np.arange(16_000) % 4000 >= 3000) & (np.arange(16_000) % 4000 < 3500)
    X[outage, 2] += 9
    result = Detector().process(X)
    assert result.alarm[outage].reshape(4, -1).mean(axis=1).min() >= 0.99
    assert result.alarm[~outage].mean() < 0.01
    assert not result.adopted.any()


def test_a_short_fault_that_keeps_recurring_keeps_alarming():
    X, blip = noise(6000, 4), (np.arange(6000) > 400) & (np.arange(6000) % 300 < 4)
    X[blip, 0] += 12
    assert Detector().process(X).alarm[blip].mean() > 0.95


@pytest.mark.parametrize("d", [4, 10, 32])
def test_a_fault_in_two_percent_of_independent_records_alarms(d):
    X, fault = noise(12_000, d), np.random.default_rng(5).random(12_000) < 0.02
    X[fault, 0] += 10
    alarm = Detector().process(X).alarm[4000:]
    assert alarm[fault[4000:]].mean() > 0.95
    assert alarm[~fault[4000:]].mean() < 0.003


@pytest.mark.parametrize("fault", ["small shift", "shuffled", "jitter", "stuck"])
def test_order_is_evidence_where_records_are_autocorrelated(fault):
    rng, X = np.random.default_rng(1), noise(6200, phi=0.95)
    X[:, 0] = rng.normal(size=len(X))
    if fault == "small shift":
        X[6000:, 0] += 2.5
    elif fault == "shuffled":
        X[6000:] = rng.permutation(X[:6000])[:200]
    elif fault == "jitter":
        X[6000:, 1] += rng.normal(size=200)
    else:
        X[6000:] = X[5999]
    assert Detector().process(X).alarm[6030:].mean() > 0.6
    assert Detector(preset="classic").process(X).alarm[6030:].mean() < 0.2


@each_kind
@pytest.mark.parametrize(("constant", "rounded"), [(0.3, 0.1 + 0.2), (5.0, 5.000001), (0.0, 1e-12), (20.0, 20.01)])
def test_a_rounding_error_in_a_constant_does_not_alarm(phi, constant, rounded):
    X = noise(5000, phi=phi)
    X[:, 0] = constant
    before = Detector().process(X).alarm.sum()
    X[2000, 0] = X[3000:, 0] = rounded
    alarm = Detector().process(X).alarm
    assert not alarm[[2000, 3000]].any()
    assert alarm.sum() <= before + 10


@each_kind
@pytest.mark.parametrize("errors", [500, 1])
def test_an_error_count_that_leaves_zero_alarms(phi, errors):
    X = noise(6000, phi=phi)
    X[:, 0] = 0
    X[3000:3500, 0] = X[5500:, 0] = errors
    result = Detector().process(X)
    assert result.alarm[X[:, 0] > 0].all()
    assert result.explain(3200)[0].feature == "0"


@each_kind
@pytest.mark.parametrize("at", [0, 50, 150, 2000])
@pytest.mark.parametrize("value", [np.nan, np.inf, -1e300, 1e12])
def test_one_wild_value_leaves_later_results_sound(phi, at, value):
    X = noise(4050, phi=phi)
    X[at, 0] = value
    X[4000:, 0] += 9
    result = Detector().process(X)
    assert (result.status[at] == "rejected") == (abs(value) > 1e60)
    assert result.alarm[2100:4000].mean() < 0.01
    assert result.alarm[4000:].mean() > 0.95


def test_huge_and_tiny_features_are_both_watched():
    X = noise(3000, 2)
    X[2000, 0] = X[2500, 1] = 10
    result = Detector().process(X * [1e9, 1e-6] + [1e12, 0])
    assert [result.explain(row)[0].feature for row in (2000, 2500)] == ["0", "1"]


@pytest.mark.parametrize("memory", [{}, {"window": 5000}])
def test_holes_bias_neither_the_baseline_nor_the_alarm_rate(memory):
    X = noise(30_000) + noise(30_000, 1, seed=1)
    X[np.random.default_rng(2).random(X.shape) < 0.25] = np.nan
    detector = Detector(**memory)
    assert 0.0003 < detector.process(X).alarm.mean() < 0.002
    np.testing.assert_allclose(detector.baseline().modes[0].covariance, 1 + np.eye(8), atol=0.15)


def test_features_may_appear_and_vanish():
    frame = pd.DataFrame(noise(9000, 4), columns=list("abcd"))
    frame.loc[8000, "d"] = frame.loc[8500, "b"] = 12
    detector = Detector()
    detector.process(pd.DataFrame({"stray": [1.0]}))
    detector.process(frame[:3000][["a", "b", "c"]])
    result = detector.process(frame[3000:][["b", "c", "d"]])
    assert set(result.status) == {"ok"}
    assert [result.explain(row)[0].feature for row in (5000, 5500)] == ["d", "b"]
    assert result.explain(100)[0][::5] == ("a", "missing")
    assert result.alarm[2000:].mean() < 0.003
    assert detector.baseline().features == ("a", "b", "c", "d")


def test_counters_become_rates_and_a_reset_is_quiet():
    rng = np.random.default_rng(3)
    gaps, rates = rng.uniform(5, 15, 3000), rng.normal(100, 5, 3000)
    rates[2500] = 200
    counter = np.cumsum(rates * gaps)
    counter[2000:] -= counter[2000] - 3
    result = Detector(counters=["0"]).process(np.c_[counter, noise(3000, 2)], times=1.7e9 + gaps.cumsum())
    assert not result.alarm[2000:2002].any()
    assert result.alarm.mean() < 0.003
    assert result.explain(2500)[0][:2] == ("0", pytest.approx(200))


@pytest.mark.parametrize("at", [10, 2000])
def test_a_glitch_in_a_constant_does_not_blind_it(at):
    X = noise(4100)
    X[:, 0] = 0
    X[at, 0], X[4000:, 0] = 1e12, 500
    assert Detector().process(X).alarm[4000:].all()


@each_kind
def test_a_blip_that_a_still_feature_keeps_making_stops_alarming(phi):
    X, blips = noise(12_000, phi=phi), np.arange(1000, 12_000, 300)
    X[:, 0] = 0
    X[blips, 0] = 0.2
    alarm = Detector().process(X).alarm[blips]
    assert alarm[:2].all()
    assert alarm[15:].mean() < 0.2
