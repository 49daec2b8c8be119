"""Clean streams alarm at the promised rate, and faults in them are still caught."""

import numpy as np
import pytest

from mahalo import Detector
from tests.model.streams import CLEAN, autoregressive

# Width, keys, records a key, and a fault: how many features move, by how many standard deviations.
CASES = {
    "gaussian": (10, 4, 50_000, 1, 7),
    "student": (10, 4, 50_000, 1, 30),
    "lognormal": (10, 4, 50_000, 1, 30),
    "autoregressive": (10, 8, 50_000, 1, 6),
    "counts": (10, 4, 50_000, 2, 10),
    "unit vectors": (384, 1, 25_000, 20, 4),
    "even unit vectors": (384, 1, 25_000, 20, 4),
}


def alarms(kind, keys, n, d, **settings):
    X = np.concatenate([CLEAN[kind](np.random.default_rng(seed), n, d) for seed in range(keys)])
    detector = Detector(**settings)
    result = detector.process(X, keys=np.repeat(np.arange(keys), n))
    return detector, X, result.alarm.reshape(keys, n), result.status.reshape(keys, n) == "ok"


@pytest.mark.parametrize("kind", CASES)
def test_the_alarm_rate_is_as_promised_and_a_fault_is_caught(kind):
    d, keys, n, moved, size = CASES[kind]
    detector, X, alarm, _ = alarms(kind, keys, n, d)
    # Evenly spread unit vectors vary ever less as the key learns, so their history overstates their tail.
    least = 0.00001 if kind == "even unit vectors" else 0.001 / 3
    assert least <= alarm[:, n // 5 :].mean() <= 0.002
    assert alarm.mean() <= 0.002
    fault = X[-50:].copy()
    fault[:, -moved:] += size * X[-n:, -moved:].std(axis=0)
    assert detector.process(fault, keys=[keys - 1] * 50).alarm.mean() >= 0.9


@pytest.mark.parametrize("kind", CASES)
def test_right_after_warm_up_at_most_one_in_a_hundred_alarms(kind):
    d, keys = (384, 2) if "unit" in kind else (30, 30)
    _, _, alarm, ok = alarms(kind, keys, 1300, d)
    assert np.mean([key_alarm[key_ok][:300] for key_alarm, key_ok in zip(alarm, ok, strict=True)]) <= 0.01


@pytest.mark.parametrize("kind", ["gaussian", "student"])
@pytest.mark.parametrize("rate", [0.02, 0.0001])
def test_other_rates_hold_too(kind, rate):
    _, _, alarm, _ = alarms(kind, 2, 400_000, 5, false_alarm_rate=rate)
    assert rate / 3 <= alarm.mean() <= 2 * rate


@pytest.mark.parametrize(("phi", "within"), [(0, 200), (0.99, 1000)])
def test_warm_up_is_short(phi, within):
    detector = Detector()
    status = detector.process(autoregressive(np.random.default_rng(0), 1200, 30, phi)).status
    assert set(status[:100]) == {"warming"}
    assert set(status[within:]) == {"ok"}
    assert detector.baseline().temporal == (phi > 0)
