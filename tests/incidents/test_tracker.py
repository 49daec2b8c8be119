import json
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mahalo.config import Config
from mahalo.config.labels import LabelSettings
from mahalo.incidents.similar import Case, Example, Label, LabelIndex, Library
from mahalo.incidents.tracker import Tracker
from tests.incidents.scripted import EXTREME, NOON, QUIET, STRONG, WEAK, scripted, story, track

CALM = [QUIET] * 30


def test_a_run_of_alarms_is_one_incident_that_resolves_with_its_duration_and_peak():
    opened, resolved = track([QUIET] * 5 + [STRONG] * 9 + [11.0] + CALM)
    assert (opened.event, opened.severity, opened.offset, opened.started) == ("opened", "warning", 5, NOON + 50)
    assert opened.causes[0][:4] == ("latency", 110, 97, 103)
    assert (resolved.id, resolved.revision, resolved.resolution) == (opened.id, 2, "recovered")
    assert (resolved.duration, resolved.peak, resolved.alarms, resolved.records) == (90, 11, 10, 10)
    assert resolved.last_offset == 14 + 20


def test_one_record_is_enough_only_if_it_is_extreme():
    assert track([STRONG, *CALM] * 10) == []
    assert story(track([EXTREME, *CALM])) == [("opened", 0), ("recovered", 20)]


def test_weak_alarms_add_up_only_while_they_keep_coming():
    assert [each.event for each in track([WEAK] * 10)] == ["opened"]
    assert track([WEAK, *[QUIET] * 15] * 200) == []


def test_an_autocorrelated_key_needs_stronger_or_longer_alarms():
    assert track([WEAK] * 50, temporal=True) == []
    assert len(track([WEAK] * 70, temporal=True)) == 1
    assert (len(track([12.0])), len(track([12.0], temporal=True))) == (1, 0)
    assert story(track([10.0] * 5, temporal=True)) == [("opened", 3)]


def test_a_weak_alarm_that_could_not_open_an_incident_keeps_one_open():
    assert story(track([EXTREME] + [*[QUIET] * 15, WEAK] * 5 + CALM)) == [("opened", 0), ("recovered", 100)]


def test_lasting_alarms_turn_critical_once():
    assert story(track([STRONG] * 100)) == [("opened", 2), ("updated", 44)]
    incidents = track([EXTREME] * 50 + CALM)
    assert story(incidents) == [("opened", 0), ("updated", 19), ("recovered", 69)]
    assert [each.severity for each in incidents] == ["warning", "critical", "critical"]


@pytest.mark.parametrize(("wait", "row"), [(5, 4), ("2m", 12)])
def test_for_holds_back_even_extreme_alarms(wait, row):
    assert story(track([EXTREME] * (row + 1), {"for": wait})) == [("opened", row)]
    assert track([EXTREME] * row + CALM, {"for": wait}) == []


def test_recovery_can_be_a_duration():
    assert story(track([EXTREME, *CALM], {"recover_after": "1m"}))[1] == ("recovered", 6)


def test_durations_fall_back_to_record_counts_without_event_time():
    incidents = track([EXTREME, *CALM], {"for": "2m", "recover_after": "1m"}, times=[np.nan] * 31)
    assert story(incidents) == [("opened", 0), ("recovered", 20)]
    assert incidents[1].duration is None


def late(count, rows, seconds):
    """The times of records ten seconds apart, of which `rows` are stamped this much earlier."""
    return NOON + 10.0 * np.arange(count) - seconds * np.isin(np.arange(count), rows)


@pytest.mark.parametrize("score", [QUIET, EXTREME])
def test_a_late_record_does_not_resolve_a_live_incident(score):
    scores = [EXTREME] * 3 + [score, QUIET, EXTREME] + CALM
    incidents = track(scores, {"recover_after": "5m"}, times=late(36, [3], 600))
    assert story(incidents) == [("opened", 0), ("recovered", 35)]


def test_late_records_among_timely_ones_never_add_up_to_a_wait():
    incidents = track([EXTREME] + CALM * 3, {"recover_after": "10m"}, times=late(91, range(1, 91, 2), 3600))
    assert story(incidents) == [("opened", 0), ("recovered", 60)]


@pytest.mark.parametrize(("row", "opens"), [(3, 14), (4, 15)], ids=["the first alarm", "a later one"])
@pytest.mark.parametrize("cut", range(1, 6))
def test_a_late_alarm_does_not_bypass_for_even_across_a_restart(row, opens, cut):
    config, rows = Config(incident={"for": "2m"}), np.arange(18)
    scores, times = np.array([QUIET] * 3 + [EXTREME] * 15), late(18, [row], 600)
    first, second = Tracker(config, "s"), Tracker(config, "s")
    assert first.process(*scripted(scores[:cut], times=times[:cut])) == []
    second.restore("web", first.export("web"))
    assert story(second.process(*scripted(scores[cut:], times=times[cut:], offsets=rows[cut:]))) == [("opened", opens)]


def test_a_far_future_time_holds_a_wait_up_for_only_twenty_records():
    times = late(40, [0], -1e12)
    assert story(track([EXTREME] * 40, {"for": "2m"}, times=times)) == [("opened", 20 + 12)]
    assert story(track([EXTREME] + [QUIET] * 39, {"recover_after": "1m"}, times=times))[1] == ("recovered", 20 + 6)


def test_rejected_records_neither_calm_nor_count():
    [opened] = track([EXTREME] + [np.nan] * 50)
    assert opened.records == 1


def test_adoption_is_not_recovery():
    assert story(track([EXTREME] * 5 + CALM, adopted=[4])) == [("opened", 0), ("adopted", 4)]


def test_a_fixed_threshold_is_judged_in_its_own_units():
    fixed = {"config": {"alarm": {"threshold": 40.0}}, "threshold": 40.0}
    assert track([39.0] * 20 + [45.0] + [39.0] * 200, **fixed) == []
    assert story(track([150.0], **fixed)) == [("opened", 0)]
    assert np.isfinite(track([np.inf], **fixed)[0].peak)


def test_ids_differ_between_keys_and_within_one_message():
    scores = [EXTREME, *CALM] * 4
    incidents = track(scores, keys=["a"] * 62 + ["b"] * 62, offsets=[7] * 124, times=[NOON] * 124)
    assert len({each.id for each in incidents}) == 4


def test_in_a_storm_only_the_most_urgent_need_be_brought_up_to_date():
    tracker = Tracker(Config(), "s")
    tracker.process(*scripted([EXTREME] * 5 + [EXTREME + 1], keys="abcacb"))
    assert [(each.key, each.alarms) for each in tracker.open(fresh=1)] == [("a", 1), ("b", 2), ("c", 1)]


@pytest.mark.parametrize("reason", ["accepted", "reset", "expired"])
def test_closing_resolves_and_forgets(reason):
    tracker = Tracker(Config(), "s")
    [opened] = tracker.process(*scripted([EXTREME, EXTREME, WEAK], keys="aab"))
    assert [each.alarms for each in tracker.open()] == [2]
    [closed] = tracker.close("a", reason)
    assert (closed.id, closed.event, closed.resolution, closed.alarms) == (opened.id, "resolved", reason, 2)
    assert tracker.export("b")
    assert tracker.close("b", reason) == tracker.close("unknown", reason) == tracker.open() == []
    assert tracker.export("a") is tracker.export("b") is None


def test_quiet_keys_leave_nothing_behind():
    tracker, keys = Tracker(Config(), "s"), [f"k{number}" for number in range(100)]
    tracker.process(*scripted([STRONG] * 100 + [QUIET] * 3000, keys=keys * 31))
    assert not any(map(tracker.export, keys))


def test_a_match_labelled_normal_is_muted_only_until_it_outgrows_the_labelled_incident():
    known = track([EXTREME] * 5 + CALM, keys=["other"] * 35)[-1]
    library = Library(
        LabelSettings(normal="silence"), LabelIndex([Example(Case.of(known), Label(text="backup", normal=True))])
    )
    incidents = Tracker(Config(), "s", library).process(*scripted([EXTREME] * 17 + CALM))
    assert story(incidents) == [("opened", 0), ("updated", 15), ("recovered", 36)]
    assert [(each.severity, each.muted) for each in incidents] == [
        ("info", True),
        ("warning", False),
        ("warning", False),
    ]
    assert {each.similar[0].label for each in incidents} == {"backup"}


runs = st.tuples(
    st.sampled_from("abc"),
    st.sampled_from([QUIET, QUIET, WEAK, STRONG, EXTREME, np.nan]),
    st.sampled_from([90.0, 101.0, 110.0]),
    st.integers(1, 12),
)


@settings(max_examples=60, deadline=None, derandomize=True)
@given(
    runs=st.lists(runs, min_size=10, max_size=40),
    cuts=st.sets(st.integers(1, 200), max_size=12),
    adopted=st.sets(st.integers(0, 200)),
    delayed=st.lists(st.integers(0, 200)),
)
@pytest.mark.parametrize("waits", [{"recover_after": 4}, {"for": "20s", "recover_after": "1m"}])
def test_incidents_do_not_depend_on_batches_other_keys_or_restarts(waits, runs, cuts, adopted, delayed):
    window = {"start": "2023-11-15T12:05:00", "duration": "5m"}
    rule = {"features": ["latency"], "direction": "up"}
    config = Config(incident={**waits, "critical_after": 6, "rule": [rule], "maintenance": [window]})
    keys, scores, latency = map(np.array, zip(*[run[:3] for run in runs for _ in range(run[3])], strict=True))
    times = late(len(keys), delayed, 600)

    def feed(tracker, rows):
        flagged = np.flatnonzero(np.isin(rows, sorted(adopted)[:3]))
        values = np.column_stack([latency[rows], np.full(len(rows), 100)])
        return tracker.process(*scripted(scores[rows], keys[rows].tolist(), times[rows], values, flagged, rows))

    rows = np.arange(len(keys))
    whole, pieces, tracker = feed(Tracker(config, "s"), rows), [], Tracker(config, "s")
    for start, end in pairwise([0, *sorted(cut for cut in cuts if cut < len(rows)), len(rows)]):
        pieces += feed(tracker, rows[start:end])
        saved, tracker = {key: tracker.export(key) for key in "abc"}, Tracker(config, "s")
        for key, state in json.loads(json.dumps(saved, allow_nan=False)).items():
            tracker.restore(key, state)
    assert pieces == whole
    assert feed(Tracker(config, "s"), rows[keys == keys[0]]) == [each for each in whole if each.key == keys[0]]
