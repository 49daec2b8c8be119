"""Which episodes pass as a key's routine."""

import json
from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

import numpy as np
import pytest

from mahalo.config import Config
from mahalo.incidents import routine, text
from mahalo.incidents.tracker import Tracker
from tests.incidents.scripted import EXTREME, QUIET, feed, restarted

HOUR, DAY = 3600, 86400
SIX = datetime.fromisoformat("2024-01-01T06:00Z").timestamp()  # A Monday.
STEP = 300
CALM = 20


class Key:
    """It sends a record every five minutes. Only its episodes are played, each followed by a restart."""

    def __init__(self, zone="UTC", timed=True):
        self.config = Config(model={"timezone": zone})
        self.tracker = Tracker(self.config, "s")
        self.timed = timed

    def episode(self, start, alarms=6, values=(110, 100)):
        steps = np.arange(alarms + CALM)
        incidents = feed(
            self.tracker,
            [EXTREME] * alarms + [QUIET] * CALM,
            values=[values] * len(steps),
            times=start + STEP * steps if self.timed else [np.nan] * len(steps),
            offsets=int(start // STEP) + steps,
        )
        self.tracker = restarted(self.tracker, self.config, ["web"])
        return incidents

    def reasons(self, starts, **episode):
        """For each episode, why it was familiar to its end; empty for news."""
        return [text.routine(self.episode(start, **episode)[-1], self.config) for start in starts]


@pytest.fixture
def nightly():
    """A key with five mornings behind it."""
    key = Key()
    key.reasons(SIX - DAY * np.arange(5, 0, -1))
    return key


def test_a_daily_job_is_familiar_from_its_third_day_and_says_why():
    reasons = Key().reasons(SIX + DAY * np.arange(13))
    assert reasons[:2] == ["", ""]
    assert reasons[2:] == [f"like {count} earlier ones, daily at about 06:00" for count in range(2, 13)]


def test_a_familiar_incident_is_info_throughout(nightly):
    assert [(each.event, each.severity) for each in nightly.episode(SIX)] == [("opened", "info"), ("resolved", "info")]


def test_a_weekly_job():
    assert Key().reasons(SIX + 7 * DAY * np.arange(3)) == ["", "", "like 2 earlier ones, on Mondays at about 06:00"]


def test_a_job_of_working_days_is_familiar_after_a_weekend():
    assert all(Key().reasons(SIX + DAY * np.array([0, 1, 2, 3, 4, 7, 8]))[2:])


@pytest.mark.parametrize(("timed", "schedule"), [(True, "about every 14 h"), (False, "about every 168 records")])
def test_a_job_with_a_period_of_its_own(timed, schedule):
    assert Key(timed=timed).reasons(SIX + 14 * HOUR * np.arange(4)) == ["", "", "", f"like 3 earlier ones, {schedule}"]


@pytest.mark.parametrize("first", ["2024-03-27", "2024-10-23"])
def test_a_daily_job_follows_the_local_clock_across_daylight_saving(first):
    start = datetime.fromisoformat(f"{first}T06:00").replace(tzinfo=ZoneInfo("Europe/Berlin"))
    reasons = Key("Europe/Berlin").reasons([(start + timedelta(days)).timestamp() for days in range(8)])
    assert all(reason.endswith("daily at about 06:00") for reason in reasons[2:])


@pytest.mark.parametrize(
    "episode",
    [{"values": (120, 100)}, {"values": (100, 110)}, {"values": (110, 110)}, {"values": (90, 100)}],
    ids=["larger", "another feature", "one more feature", "the other way"],
)
def test_an_unlike_episode_is_news_on_schedule(nightly, episode):
    assert [each.severity for each in nightly.episode(SIX, **episode)] == ["warning", "critical", "critical"]


def test_a_little_later_or_larger_is_familiar_and_off_schedule_is_news(nightly):
    assert nightly.reasons([SIX + 2 * STEP], values=(113, 100)) != [""]
    assert nightly.reasons([SIX + DAY + 3 * HOUR]) == [""]


def test_an_episode_that_goes_on_too_long_becomes_news(nightly):
    opened, updated, _ = nightly.episode(SIX, alarms=60)
    assert (opened.severity, updated.severity, updated.familiar) == ("info", "critical", None)
    assert 2 * 6 + 5 < updated.alarms <= 20


def test_a_brief_repeat_is_an_echo_unless_it_turns_critical():
    assert Key().reasons([SIX, SIX + 4 * HOUR], alarms=3) == ["", "like one that has only just ended"]
    assert Key().reasons([SIX, SIX + 4 * HOUR], alarms=6) == ["", ""]
    assert Key().reasons([SIX, SIX + 12 * HOUR], alarms=3) == ["", ""]


@pytest.mark.parametrize("timed", [True, False])
def test_an_outage_that_repeats_at_odd_times_stays_news(timed):
    gaps = np.random.default_rng(0).uniform(3 * HOUR, 40 * HOUR, 200)
    reasons = Key(timed=timed).reasons(SIX + np.cumsum(gaps))
    assert np.mean([bool(reason) for reason in reasons]) <= 0.02


def test_a_periodic_job_may_wander_a_little():
    hours = np.array([0, 14.3, 28, 42.2])
    assert Key(timed=False).reasons(SIX + HOUR * hours)[-1].startswith("like 3 earlier ones, about every")


def test_a_periodic_job_may_come_in_two_bursts():
    starts = SIX + 31 * HOUR * np.arange(5)[:, None] + [0, 4 * HOUR]
    assert all(reason.endswith("about every 31 h") for reason in Key().reasons(starts.ravel())[6:])


def test_a_frequent_job_does_not_push_out_a_weekly_one():
    key = Key()
    for week in range(2):
        key.episode(SIX + 7 * DAY * week, values=(100, 110))
        key.reasons(SIX + 7 * DAY * week + 4 * HOUR * np.arange(1, 41))
    assert key.reasons([SIX + 14 * DAY], values=(100, 110)) == ["like 2 earlier ones, on Mondays at about 06:00"]


def test_the_memory_is_bounded():
    key = Key()
    for number in range(2 * routine.REMEMBERED):
        key.episode(SIX + DAY * number, values=(100 + 10 * 2.0**number, 100))
    stored = key.tracker.export("web")
    assert len(stored["memory"]) == routine.REMEMBERED
    assert len(json.dumps(stored)) < 8000


@pytest.mark.parametrize(("reason", "kept"), [("accepted", True), ("reset", False), ("expired", False)])
def test_only_an_accepted_key_keeps_its_routines(nightly, reason, kept):
    nightly.tracker.close("web", reason)
    assert bool(nightly.episode(SIX)[-1].familiar) == kept
