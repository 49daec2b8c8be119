"""Small, seeded versions of benchmarks/false_incidents.py, and rules against real evidence."""

import numpy as np
import pytest

from benchmarks.false_incidents import DEADLINE, STREAMS, YOUNG_RECORDS, clean_keys, delay, run
from mahalo.config import Config


def openings(outcome):
    return [
        each.last_offset for each in outcome.incidents if each.event == "opened" and each.last_offset >= YOUNG_RECORDS
    ]


@pytest.mark.parametrize("name", ["Gaussian", "AR(1), 0.95", "Student-t(3), each feature"])
def test_clean_keys_alarm_but_open_no_incident(name):
    for outcome in clean_keys(STREAMS[name], 300_000, seed=0):
        assert outcome.result.alarm[YOUNG_RECORDS:].any()
        assert openings(outcome) == []


def test_a_six_sigma_shift_opens_one_in_time():
    assert max(delay(0, trial) for trial in range(20)) <= DEADLINE


def test_one_record_must_be_extreme_for_its_own_key():
    def spiked(name):
        values = STREAMS[name](np.random.default_rng(0), (4 * YOUNG_RECORDS, 10))
        values[-1, 0] = 20 * values[:, 0].std()
        return openings(run(values))

    assert spiked("Gaussian") == [4 * YOUNG_RECORDS - 1]
    assert spiked("Student-t(3), each feature") == []


@pytest.mark.parametrize("name", ["Gaussian", "AR(1), 0.95"])
def test_a_direction_rule_lets_a_drop_pass_and_reports_a_rise(name):
    values = STREAMS[name](np.random.default_rng(0), (YOUNG_RECORDS + 1000, 10))
    values[YOUNG_RECORDS : YOUNG_RECORDS + 200, 0] -= 15 * values.std()
    values[YOUNG_RECORDS + 800 :, 0] += 15 * values[:, 1].std()
    assert openings(run(values))[0] < YOUNG_RECORDS + 10
    [opened] = openings(run(values, Config(incident={"rule": [{"features": ["f0"], "direction": "up"}]})))
    assert YOUNG_RECORDS + 800 <= opened < YOUNG_RECORDS + 810
