"""Everyday situations with an obvious right answer, through the pipeline at default settings.

Each test lists the rows at which someone is told of an incident, so that neither silence nor noise passes.
"""

import numpy as np
import pytest
from scipy.signal import lfilter

from mahalo import Config
from mahalo.pipeline import Pipeline
from mahalo.records.batch import Batch, Names
from tests.model.streams import autoregressive

MONDAY = 1_772_409_600  # 2026-03-02 00:00 UTC
DAY = 86_400


@pytest.fixture
def rng():
    return np.random.default_rng(7)


def told(*columns, seconds=60, season=None, counters=()):
    """The row at which each incident first is a warning or critical."""
    values = np.ascontiguousarray(np.column_stack(columns), float)
    rows = np.arange(len(values))
    features = tuple(f"x{column}" for column in range(values.shape[1]))
    batch = Batch(features, values, Names.same("key", len(rows)), MONDAY + float(seconds) * rows, rows)
    config = Config(model={"season": season}, input={"time": "time", "counters": list(counters)})
    first = {}
    for incident in Pipeline(config, "situation").process(batch).incidents:
        if incident.severity != "info":
            first.setdefault(incident.id, incident.last_offset)
    return list(first.values())


def between(rows, first, last):
    return sum(first <= row <= last for row in rows)


def assert_caught(rows, start, *, within, earlier=0, most=2):
    """At most `earlier` incidents before the fault, one in time, and no more than `most` for it."""
    assert between(rows, 0, start - 1) <= earlier, rows
    assert between(rows, start, start + within) >= 1, rows
    assert between(rows, start, np.inf) <= most, rows


def hour_of_day(days, seconds):
    return np.arange(0, days * DAY, seconds) % DAY / 3600


def sunshine(days, seconds):
    return np.maximum(np.cos((hour_of_day(days, seconds) - 13) / 24 * 2 * np.pi), 0)


# Schedules


def test_a_nightly_job_becomes_routine_and_a_far_larger_one_is_news(rng):
    disk = rng.normal(35, 2, 16 * 288)
    disk[27::288] += 150
    disk[-60] += 700
    rows = told(disk, seconds=300)
    assert between(rows, 3 * 288, len(disk) - 61) <= 1, rows
    assert between(rows, len(disk) - 60, len(disk) - 55) == 1, rows


def test_a_job_that_starts_a_little_early_or_late_is_routine_but_not_at_noon(rng):
    load = rng.normal(45, 3, (15 * 1440, 4))
    for start in 1440 * np.arange(15) + 150 + rng.integers(-8, 9, 15):
        load[start : start + 6, 2] += 80
    noon = 14 * 1440 + 720
    load[noon : noon + 25, 2] += 80
    rows = told(load, season="1d")
    assert between(rows, 7 * 1440, noon - 1) <= 1, rows
    assert between(rows, noon, noon + 20) == 1, rows


def test_a_regular_rinse_is_routine_and_hides_no_fault(rng):
    line = rng.normal(size=(14_000, 4))
    line[np.arange(14_000) % 480 >= 440] += 18
    line[13_600:13_625, 3] -= 14
    rows = told(line)
    assert between(rows, 4000, 13_599) <= 1, rows
    assert between(rows, 13_600, 13_620) == 1, rows


def test_solar_power_may_vary_by_day_but_not_stop(rng):
    sun = sunshine(45, 900)
    clearness = np.clip(0.75 + 0.09 * autoregressive(rng, len(sun), 1, 0.85)[:, 0], 0, 1)
    power = 3200 * sun * clearness + rng.normal(0, 2, len(sun))
    trip = 44 * 96 + 48
    power[trip : trip + 10] = 0
    assert_caught(told(power, seconds=900, season="1d"), trip, within=10, earlier=3)


def test_daytime_requests_halve(rng):
    requests = rng.poisson(8 + 700 * sunshine(24, 300))
    drop = 23 * 288 + 150
    requests[drop : drop + 15] //= 2
    assert_caught(told(requests, seconds=300, season="1d"), drop, within=12, earlier=2)


def test_weekends_are_quiet_and_a_quiet_tuesday_is_news(rng):
    hour = hour_of_day(38, 300)
    weekday = np.arange(len(hour)) // 288 % 7 < 5
    users = 30 + 140 * weekday * np.exp(-(((hour - 12) / 3.5) ** 2))
    load = np.outer(users, [1, 0.2, 3]) * rng.normal(1, 0.05, (len(hour), 3))
    tuesday = 36 * 288 + 140
    load[tuesday : tuesday + 20] *= 0.35
    assert_caught(told(load, seconds=300, season="1w"), tuesday, within=20, earlier=2)


def test_a_timed_set_point_falls_back_early(rng):
    hour = hour_of_day(16, 300)
    set_point = np.where((hour >= 7) & (hour < 19), 21.5, 16.0)
    lapse = 15 * 288 + 160
    set_point[lapse : lapse + 10] = 16
    assert_caught(told(set_point, seconds=300, season="1d"), lapse, within=10, earlier=2)


def test_traffic_stops_at_its_daily_peak_without_a_season(rng):
    requests = rng.poisson(840 - 800 * np.cos(hour_of_day(11, 60) / 24 * 2 * np.pi))
    noon = 9 * 1440 + 700
    requests[noon : noon + 50] = 0
    assert_caught(told(requests), noon, within=30, earlier=1)


# One event must not hide the next


def test_an_outage_in_the_warm_up_hides_no_later_one(rng):
    flow = rng.normal(60, 1.5, (3500, 4))
    flow[70:82, 1] = 0
    flow[3300:3340, 1] = 0
    assert_caught(told(flow), 3300, within=10)


def test_a_long_outage_hides_no_later_one(rng):
    flow = rng.normal(60, 1.5, (9500, 4))
    flow[2500:5000, 1] = 0
    flow[9200:9280, 1] = 0
    rows = told(flow)
    assert between(rows, 2500, 2510) == 1, rows
    assert between(rows, 2511, 9199) <= 1, rows
    assert between(rows, 9200, 9210) == 1, rows


def test_an_outage_that_repeats_at_odd_times_stays_news(rng):
    flow = 70 + 1.5 * autoregressive(rng, 30_000, 3, 0.75)
    starts = [2300, 6950, 13_400, 16_150, 24_800, 29_050]
    for start in starts:
        flow[start : start + 35, 2] = 0
    assert told(flow) == pytest.approx(starts, abs=10)


def test_a_harmless_step_hides_no_fault_in_another_feature(rng):
    sensors = 20 + autoregressive(rng, 6000, 6, 0.85)
    sensors[4000:, 4] += 25
    sensors[4320:4350, 1] -= 16
    assert told(sensors, seconds=300) == pytest.approx([4000, 4320], abs=20)


def test_a_wild_early_value_does_not_blind_a_new_feature(rng):
    sensors = rng.normal(size=(6000, 4))
    sensors[:1500, 0] = np.nan
    sensors[1508, 0] = -3e7
    sensors[5800:5840, 0] += 60
    assert_caught(told(sensors), 5800, within=10, earlier=1)


# Faults that are plain to the eye


def test_a_short_large_spike(rng):
    sensors = autoregressive(rng, 4500, 10, 0.88)
    sensors[4000:4002, 5:8] -= 13
    assert_caught(told(sensors), 4000, within=5)


def test_one_of_several_switching_pumps_loses_flow(rng):
    running = autoregressive(rng, 5500, 4, 0.85) > [-0.3, 0, 0.6, 1.2]
    flow = running * rng.normal(55, 1.2, running.shape)
    tanks = 6 + autoregressive(rng, 5500, 3, 0.92)
    running[4800:4850, 1] = True
    flow[4800:4850, 1] = rng.normal(38, 1.2, 50)
    assert_caught(told(running, flow, tanks, seconds=3600), 4800, within=30, earlier=2)


def test_skewed_traffic_stops(rng):
    traffic = rng.lognormal(7, 0.9, 5000)
    traffic[4200:4450] = 0
    assert_caught(told(traffic, rng.normal(size=(5000, 2))), 4200, within=100, earlier=1)


def test_a_rare_flag_stays_on(rng):
    flag = rng.random(7000) < 0.015
    flag[6200:6350] = True
    assert_caught(told(flag, rng.normal(size=(7000, 3))), 6200, within=30, earlier=1)


def test_a_drop_on_a_trend(rng):
    used = 400 + 0.015 * np.arange(14_000) + rng.normal(0, 1.2, 14_000)
    used[12_000:12_050] -= 70
    assert_caught(told(used, rng.normal(size=14_000)), 12_000, within=20, earlier=2)


def test_a_small_shift_that_lasts(rng):
    sensors = rng.normal(size=(6000, 6))
    sensors[3500:, 5] -= 2
    assert_caught(told(sensors), 3500, within=200)


def test_slow_wear(rng):
    sensors = rng.normal(size=(24_000, 3))
    sensors[4000:, 1] += np.linspace(0, 18, 20_000)
    assert_caught(told(sensors), 4000, within=10_000, most=4)


@pytest.mark.parametrize("dead", [False, True], ids=["frozen", "dead"])
def test_a_sensor_fails_within_its_range(rng, dead):
    sensors = 30 + autoregressive(rng, 5500, 5, 0.85)
    sensors[4000:, 3] = np.nan if dead else sensors[3999, 3]
    assert_caught(told(sensors), 4000, within=100)


# Healthy, but not Gaussian


def test_a_pump_may_start_and_stop_but_not_lose_pressure(rng):
    cycles = [[0] * rest + [1] * 35 for rest in rng.integers(25, 100, 130)]
    speed = lfilter([0.45], [1, -0.55], np.concatenate(cycles))
    pressure = 6 * speed + rng.normal(0, 0.06, len(speed))
    current = 14 * speed + rng.normal(0, 0.2, len(speed))
    pressure[-28:] *= 0.5
    rows = told(pressure, current, rng.normal(18, 0.2, len(speed)), seconds=1)
    assert_caught(rows, len(speed) - 28, within=25, earlier=1)


@pytest.mark.xfail(strict=True, reason="a flicker after hours of stillness opens a second warning")
def test_a_thermometer_in_whole_degrees_may_flicker(rng):
    degrees = np.round(4 + 0.22 * autoregressive(rng, 8000, 1, 0.99))
    degrees[7850:] += 7
    assert_caught(told(degrees, rng.normal(size=8000)), 7850, within=20, earlier=1)


def test_a_counter_may_read_zero_once_but_not_stand_still(rng):
    served = rng.poisson(250, 4200)
    served[4080:] = 0
    total = served.cumsum()
    total[2200] = 0
    assert_caught(told(total, rng.normal(size=4200), counters=["x0"]), 4080, within=20)
