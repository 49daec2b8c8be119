"""Modes, lasting changes and operators' commands."""

import numpy as np
import pandas as pd
import pytest

from mahalo import Detector
from tests.model.streams import autoregressive, switching

CENTRES = np.array([[0.0, 0, 0, 0, 0, 0], [14, 0, 6, 0, 0, 3], [0, 14, 0, 8, 0, 0]])
each_kind = pytest.mark.parametrize("phi", [0, 0.9], ids=["independent", "autocorrelated"])


def shifted(phi, n, *spans):
    X = autoregressive(np.random.default_rng(0), n, 6, phi)
    for start, end in spans:
        X[start:end, :2] += 10
    return X


@pytest.mark.parametrize("dwell", [1, 20, 100, 400])
@pytest.mark.parametrize("seed", range(3))
def test_a_point_between_modes_alarms_and_switches_do_not(dwell, seed):
    rng = np.random.default_rng(seed)
    X, modes = switching(rng, 26_000, CENTRES, dwell)
    between = np.arange(20_050, 26_000, 100)
    X[between] += CENTRES.mean(axis=0) - CENTRES[modes[between]]
    ordinary = np.setdiff1d(np.arange(20_000, 26_000), between)
    mixture, single = Detector().process(X), Detector(preset="classic").process(X)
    assert mixture.alarm[between].mean() > 0.9
    assert mixture.alarm[ordinary].mean() < 0.003

    def false_alarms(score):
        return np.mean(score[ordinary] >= np.quantile(score[between], 0.1))

    assert false_alarms(mixture.score) <= false_alarms(single.score) / 4


def test_a_named_mode_is_judged_by_its_own_baseline():
    X, modes = switching(np.random.default_rng(0), 6000, CENTRES, 50)
    modes[5000] = (modes[5000] + 1) % 3
    detector = Detector(mode="state")
    result = detector.process(pd.DataFrame(X, columns=list("abcdef")).assign(state=np.array(list("XYZ"))[modes]))
    assert result.alarm[5000]
    assert result.alarm.mean() < 0.003
    assert sorted(mode.name for mode in detector.baseline().modes) == list("XYZ")


def test_a_mode_field_with_endless_values_is_refused():
    frame = pd.DataFrame({"x": np.arange(30.0), "state": list(map(str, range(30)))})
    rejects = Detector(mode="state").process(frame).rejects
    assert {row: reject.reason for row, reject in rejects.items()} == dict.fromkeys(range(16, 30), "too_many_modes")


@each_kind
@pytest.mark.parametrize("adopt_after", [400, "4000s"])
def test_a_lasting_change_is_adopted_and_expires_once_it_is_over(phi, adopt_after):
    X = shifted(phi, 9000, (3000, 5000), (8800, 9000))
    result = Detector(adopt_after=adopt_after).process(X, times=1.7e9 + 10 * np.arange(len(X)))
    (adopted,) = np.flatnonzero(result.adopted)
    assert 3400 <= adopted <= 3530
    assert result.alarm[3000:adopted].all()
    assert result.alarm[adopted:8800].mean() < 0.005
    assert not result.alarm[5000:5020].any()
    assert result.alarm[8800:].all()


def test_a_lasting_change_of_dynamics_is_adopted_too():
    rng = np.random.default_rng(0)
    X = np.r_[autoregressive(rng, 4000, 6, 0.98), autoregressive(rng, 4000, 6, 0.4)]
    result = Detector(adopt_after=400).process(X)
    assert result.alarm[4020:4400].mean() > 0.9
    assert result.alarm[4600:].mean() < 0.01


@each_kind
@pytest.mark.parametrize("after", [3, 60, 1900])
def test_an_accepted_change_is_quiet_for_good(phi, after):
    X, detector = shifted(phi, 14_000, (3000, 5000), (13_000, 14_000)), Detector()
    assert detector.process(X[: 3000 + after]).alarm[3000]
    detector.models.accept("")
    assert detector.process(X[3000 + after :]).alarm[20:].mean() < 0.01


@each_kind
@pytest.mark.parametrize("span", [(0, 30), (40, 46), (30, 70), (110, 170)])
def test_an_anomaly_during_warm_up_does_not_blind_for_good(phi, span):
    alarm = Detector().process(shifted(phi, 7100, span, (7000, 7100))).alarm
    assert alarm[7000:].mean() > 0.95
    assert alarm[:7000].mean() < 0.01


def test_a_frozen_key_learns_and_adopts_nothing_until_resumed():
    X, detector = shifted(0, 9000, (2000, 9000)), Detector()
    detector.process(X[:2000])
    detector.models.freeze("")
    assert detector.process(X[2000:6000]).alarm.all()
    assert detector.baseline().records == 2000
    detector.models.resume("")
    assert detector.process(X[6000:]).adopted.sum() == 1


def test_small_counts_are_not_taken_for_modes():
    rng, detector = np.random.default_rng(0), Detector()
    detector.process(rng.poisson([0.02, 0.8, 30], (60_000, 3)), keys=np.arange(60_000) % 20)
    assert {len(detector.baseline(key).modes) for key in range(20)} == {1}
