"""Daily and weekly patterns, on a zone's own clock."""

import numpy as np
import pandas as pd
import pytest

from mahalo import Detector


def office(start, days, step, weekends=False):
    """Load that ramps up from 7 to 9 and down from 17 to 19, Berlin time."""
    clock = pd.date_range(start, periods=days * 86_400 // step, freq=f"{step}s", tz="Europe/Berlin")
    busy = np.interp(clock.hour + clock.minute / 60, [7, 9, 17, 19], [0, 1, 1, 0]) * (
        ~(clock.day_of_week >= 5) if weekends else 1
    )
    X = np.outer(busy, [30, 20, 10, 0]) + np.random.default_rng(0).normal(size=(len(clock), 4))
    return clock, clock.as_unit("s").asi8, X


@pytest.mark.parametrize("step", [60, 300, 900])
def test_daytime_load_at_night_alarms_and_the_ramp_does_not(step):
    clock, times, X = office("2026-03-22", 10, step)  # Clocks go forward on the 29th.
    night = (clock.day == 31) & (clock.hour == 3)
    X[night] += [30, 20, 10, 0]
    result = Detector(season="1d", timezone="Europe/Berlin").process(X, times=times)
    assert result.alarm[night].all()
    assert set(result.status[clock.day >= 27]) == {"ok"}
    assert result.alarm[np.isin(clock.hour, [6, 7, 8, 9])].mean() < 0.01
    cause = result.explain(np.flatnonzero(night)[0])[0]
    assert (cause.feature, cause.low, cause.high) == ("0", pytest.approx(-3, abs=1.5), pytest.approx(3, abs=1.5))
    assert Detector(season="1d").process(X, times=times).alarm[(clock.day == 29) & (clock.hour == 8)].mean() > 0.5


def test_weekday_load_on_a_sunday_alarms():
    clock, times, X = office("2026-06-01", 28, 600, weekends=True)
    sunday = (clock.day == 28) & (clock.hour == 12)
    X[sunday] += [30, 20, 10, 0]
    alarm = Detector(season="1w", timezone="Europe/Berlin").process(X, times=times).alarm
    assert alarm[sunday].all()
    assert alarm[~sunday].mean() < 0.005


def test_an_outage_is_not_learned_as_part_of_the_day_even_on_the_first():
    clock, times, X = office("2026-06-01", 12, 120)
    outage = np.isin(clock.day, [1, 9, 11]) & (clock.hour == 12)
    X[outage, 3] += 1000
    alarm = Detector(season="1d", timezone="Europe/Berlin").process(X, times=times).alarm
    assert alarm[outage & (clock.day > 1)].all()
    assert alarm[np.isin(clock.day, [8, 10, 12])].mean() < 0.005


def test_a_record_without_a_time_is_rejected():
    result = Detector(season="1d").process(np.ones((2, 3)), times=[1.7e9, np.nan])
    assert {row: reject.reason for row, reject in result.rejects.items()} == {1: "no_time"}
