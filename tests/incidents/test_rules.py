from datetime import datetime

import numpy as np
import pytest

from mahalo.config import Config
from mahalo.incidents.tracker import Tracker
from tests.incidents.scripted import EXTREME, NOON, QUIET, scripted, story, track


def opens(latency, errors=100.0, **rule):
    return bool(track([EXTREME] * 40, {"rule": [{"features": ["lat*"], **rule}]}, values=[[latency, errors]] * 40))


@pytest.mark.parametrize(
    ("rule", "matters", "does_not"),
    [
        ({"direction": "up"}, 110, 90),
        ({"direction": "down"}, 90, 110),
        ({"min_change": 15}, 80, 110),
        ({"min_relative_change": 0.3}, 135, 125),
        ({"direction": "up", "min_change": 15}, 120, 50),
    ],
)
def test_direction_and_minimum_effect(rule, matters, does_not):
    assert opens(matters, **rule)
    assert not opens(does_not, **rule)


def test_a_dismissed_change_does_not_hide_a_fault_of_another_feature():
    assert opens(20, errors=110, direction="up")
    assert not opens(20, errors=103.5, direction="up")


def test_the_first_matching_rule_applies():
    rules = [{"features": ["latency"], "direction": "down"}, {"direction": "up"}]
    assert track([EXTREME], {"rule": rules}, values=[[90, 100]])
    assert not track([EXTREME], {"rule": rules}, values=[[100, 90]])


def test_the_afterglow_of_a_dismissed_change_is_dismissed_too():
    settings = {"rule": [{"features": ["latency"], "direction": "up"}]}
    values = [[80, 100]] * 30 + [[100, 101]] * 20 + [[100, 100]] * 10 + [[110, 100]]
    assert story(track([EXTREME] * 50 + [QUIET] * 10 + [EXTREME], settings, values=values)) == [("opened", 60)]


WINDOW = {"start": "2023-11-15T12:00:00", "duration": "2m"}


def test_an_incident_inside_a_window_stays_muted():
    assert [each.muted for each in track([EXTREME] * 5 + [QUIET] * 30, {"maintenance": [WINDOW]})] == [True] * 3


def test_an_incident_that_outlasts_a_window_is_unmuted():
    incidents = track([EXTREME] * 15, {"maintenance": [WINDOW]})
    assert [(each.last_offset, each.muted) for each in incidents] == [(0, True), (4, True), (12, False)]


def test_an_incident_from_before_a_window_is_heard_to_the_end():
    window = {"start": "2023-11-15T12:00:30", "duration": "1h"}
    assert [each.muted for each in track([EXTREME] * 25 + [QUIET] * 30, {"maintenance": [window]})] == [False] * 3


def learnable(window, times, keys=None, timezone="UTC"):
    config = Config(incident={"maintenance": [window]}, model={"timezone": timezone})
    return Tracker(config, "s").learnable(scripted([QUIET] * len(times), keys, times)[0])


def test_muting_and_not_learning_are_separate_choices():
    assert learnable(WINDOW, [NOON]) is None
    unlearned = {**WINDOW, "mute": False, "learn": False, "keys": ["db-*"]}
    mask = learnable(unlearned, [NOON - 1, NOON, NOON, NOON + 120, np.nan], ["db-1", "db-1", "web", "db-1", "db-1"])
    assert mask.tolist() == [True, False, True, True, True]
    assert not track([EXTREME], {"maintenance": [unlearned]}, keys=["db-1"])[0].muted


def test_a_repeating_window_follows_the_local_clock_across_daylight_saving():
    window = {"start": "2024-01-07T04:00:00", "duration": "30m", "repeat": "1w", "learn": False}
    inside = ["2024-01-07T04:00+01:00", "2024-07-07T04:00+02:00", "2024-07-07T04:29+02:00", "2024-12-01T04:10+01:00"]
    outside = ["2023-12-31T04:10+01:00", "2024-07-07T05:10+02:00", "2024-07-08T04:10+02:00", "2024-07-07T03:59+02:00"]
    times = [datetime.fromisoformat(text).timestamp() for text in inside + outside] + [1e18, -1e18]
    expected = [False] * 4 + [True] * 6
    assert learnable(window, times, timezone="Europe/Berlin").tolist() == expected
    assert [learnable(window, [time], timezone="Europe/Berlin")[0] for time in times] == expected


def test_a_window_that_never_closes_is_refused():
    with pytest.raises(ValueError, match="never closes"):
        Config(incident={"maintenance": [{**WINDOW, "duration": "1d", "repeat": "1d"}]})
