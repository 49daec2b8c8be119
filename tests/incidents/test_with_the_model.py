"""Small, seeded versions of benchmarks/false_incidents.py, and rules and routines against real evidence."""

import numpy as np
import pytest

from benchmarks.false_incidents import DEADLINE, STREAMS, YOUNG_RECORDS, clean_keys, delay, run
from mahalo import results
from mahalo.config import Config
from mahalo.incidents.text import routine
from mahalo.pipeline import Pipeline
from mahalo.records.batch import Batch, Names
from mahalo.state.snapshot import Key, dumps, loads


def openings(outcome):
    return [
        each.last_offset for each in outcome.incidents if each.event == "opened" and each.last_offset >= YOUNG_RECORDS
    ]


@pytest.mark.parametrize("name", ["Gaussian", "AR(1), 0.95"])
def test_clean_keys_alarm_but_open_no_incident(name):
    for outcome in clean_keys(STREAMS[name], 300_000, seed=0):
        assert outcome.result.alarm[YOUNG_RECORDS:].any()
        assert openings(outcome) == []


def test_heavy_tails_give_at_most_one_warning_in_50_000_records_and_nothing_critical():
    outcomes = list(clean_keys(STREAMS["Student-t(3), each feature"], 300_000, seed=0))
    assert sum(len(openings(outcome)) for outcome in outcomes) <= 300_000 // 50_000
    assert not any(each.severity == "critical" for outcome in outcomes for each in outcome.incidents)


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


DAY_RECORDS = 288
SIX_O_CLOCK = 72


def eventful_host():
    """Ten days of five-minute records: a job at 06:00 from the third on, and two overlapping faults on the ninth."""
    values = np.random.default_rng(0).standard_normal((10 * DAY_RECORDS, 6))
    for day in range(2, 10):
        values[day * DAY_RECORDS + SIX_O_CLOCK :][:6, 0] += 15
    values[8 * DAY_RECORDS + 140 :][:135, 1] += 15
    values[8 * DAY_RECORDS + 225 :][:20, 2] -= 15
    return values


def play(pipeline, values, start, end):
    rows = np.arange(start, min(end, len(values)))
    times = 1_704_067_200 + 300.0 * rows
    outcome = pipeline.process(Batch(tuple("abcdef"), values[rows], Names.same("host", len(rows)), times, rows), times)
    return outcome.incidents, results.table(outcome.batch, outcome.result).select("incident", "severity").rows()


def test_a_nightly_job_becomes_routine_and_overlapping_faults_are_told_apart():
    incidents, _ = play(Pipeline(Config(), "s"), eventful_host(), 0, 10 * DAY_RECORDS)
    ended = [each for each in incidents if each.resolution]
    jobs = [each for each in ended if each.causes[0].feature == "a"]
    assert [each.severity == "info" for each in jobs] == [False] * 2 + [True] * 6
    assert routine(jobs[-1], Config()) == "like 7 earlier ones, daily at about 06:00"
    faults = [(each.causes[0].feature, each.offset % DAY_RECORDS) for each in ended if each not in jobs]
    assert faults == [("c", 225), ("b", 140)]


def test_restarts_change_no_incident_and_no_column():
    values = eventful_host()
    pipeline = Pipeline(Config(), "s")
    incidents, columns = [], []
    for start in range(0, len(values), 37):
        more_incidents, more_columns = play(pipeline, values, start, start + 37)
        incidents += more_incidents
        columns += more_columns
        stored = dumps(pipeline.export("host", start + 37))
        pipeline = Pipeline(Config(), "s")
        pipeline.restore(loads(stored, Key))
    assert (incidents, columns) == play(Pipeline(Config(), "s"), values, 0, len(values))
