"""A key's results are a function of its records, and of nothing else."""

import copy
import pickle
from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mahalo import Detector
from mahalo.model.fleet import key_bytes
from tests.model.streams import autoregressive, switching

SETTINGS = [
    {},
    {"preset": "classic"},
    {"window": 300, "regularizer": "ledoit-wolf"},
    {"preset": "classic", "window": 100, "regularizer": "pca", "threshold": "quantile"},
    {"season": "1d", "counters": ["a"], "adopt_after": "30h"},
    {"mode": "mode", "counters": ["a"], "adopt_after": 100},
    {"adopt_after": 100, "normalize": True},
]
seeds, configs = st.integers(0, 2**32), st.sampled_from(SETTINGS)
quick = settings(max_examples=30, deadline=None, derandomize=True, database=None)


def eventful(seed, n=2400):
    """Three keys with modes, an outage, a lasting change, holes, bad values, and features that come and go."""
    rng = np.random.default_rng(seed)
    X, modes = switching(rng, n, 20 * rng.normal(size=(2, 5)), 150)
    X += 2 * autoregressive(rng, n, 5, 0.99)
    X[1400:1500, 1] += 60
    X[1800:, 2] += 60
    X[:, 0] = np.abs(X[:, 0]).cumsum()
    X[rng.random(X.shape) < 0.03] = np.nan
    X[rng.integers(n, size=4), 1] = np.inf
    X[:900, 3] = X[2000:, 4] = np.nan
    frame = pd.DataFrame(X, columns=list("abcde"))
    return frame.assign(key=rng.choice(list("xxxyyz"), n), time=1.7e9 + 400.0 * np.arange(n), mode=modes.astype(str))


def detector_for(config):
    return Detector(key="key", time="time", features=list("abcde"), **config)


def outcome(detector, frame):
    result = detector.process(frame)
    first = [hash(result.explain(row)[0].feature) % 99 if result.alarm[row] else 0 for row in range(len(result))]
    return np.c_[result.status_code, result.distance, result.score, result.alarm, result.adopted, first]


def assert_same(actual, expected):
    assert (expected[:, 0] == 0).any()
    np.testing.assert_allclose(actual, expected, rtol=1e-9, atol=1e-11)


@quick
@given(seeds, configs, st.lists(st.integers(1, 2399), max_size=12))
def test_batch_boundaries_and_restarts_change_nothing(seed, config, cuts):
    frame, detector, parts = eventful(seed), detector_for(config), []
    cuts = sorted({0, *cuts, *range(1395, 1405), len(frame)})
    for start, end in pairwise(cuts):
        part = frame[start:end]
        parts.append(outcome(detector, part[part.columns[::-1]] if start % 2 else part))
        before, detector = detector, detector_for(config)
        for key in before.models:
            detector.models.restore(key, before.models.export(key))
    assert_same(np.concatenate(parts), outcome(detector_for(config), frame))


@quick
@given(seeds, configs)
def test_other_keys_change_nothing(seed, config):
    frame = eventful(seed)
    own = (frame["key"] == "x").to_numpy()
    assert_same(outcome(detector_for(config), frame)[own], outcome(detector_for(config), frame[own]))


@quick
@given(seeds, st.sampled_from(SETTINGS[:4]))
def test_units_change_nothing(seed, config):
    frame, rng = eventful(seed), np.random.default_rng(seed)
    converted = frame.assign(**{name: (frame[name] + 500) * 10 ** rng.uniform(-9, 9) for name in "abcde"})
    actual, expected = (outcome(detector_for(config), each) for each in (converted, frame))
    np.testing.assert_allclose(actual, expected, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda detector: pickle.loads(pickle.dumps(detector))])
def test_a_copy_goes_its_own_way(duplicate):
    frame, detector = eventful(0), detector_for({})
    detector.process(frame[:1200])
    twin = duplicate(detector)
    expected = outcome(detector, frame[1200:])
    del detector
    assert_same(outcome(twin, frame[1200:]), expected)


def test_a_key_of_32_features_fits_in_160_kilobytes():
    detector = Detector()
    detector.process(autoregressive(np.random.default_rng(0), 5000, 32))
    held = sum(len(model.values) for model in detector.models.export("").values())
    assert held <= key_bytes(detector.config, 32) < 160_000
