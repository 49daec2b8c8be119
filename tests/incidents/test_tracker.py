from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mahalo.config import Config
from mahalo.config.labels import LabelSettings
from mahalo.incidents.similar import Case, Example, Label, LabelIndex, Library
from mahalo.incidents.tracker import Tracker
from tests.incidents.scripted import EXTREME, NOON, QUIET, STRONG, WEAK, feed, restarted, scripted, story, track

CALM = [QUIET] * 30


def test_a_run_of_alarms_is_one_incident_that_resolves_with_its_duration_and_peak():
    opened, _, resolved = track([QUIET] * 5 + [STRONG] * 9 + [11.0] + CALM)
    assert (opened.event, opened.severity, opened.offset, opened.started) == ("opened", "warning", 5, NOON + 50)
    assert opened.causes[0][:4] == ("latency", 110, 97, 103)
    assert (resolved.id, resolved.revision, resolved.resolution) == (opened.id, 3, "recovered")
    assert (resolved.duration, resolved.peak, resolved.alarms, resolved.records) == (90, 11, 10, 10)
    assert resolved.last_offset == 14 + 20


def test_one_record_is_enough_only_if_it_is_extreme():
    assert track([STRONG, *CALM] * 10) == []
    assert story(track([EXTREME, *CALM])) == [("opened", 0), ("recovered", 20)]


def test_weak_alarms_add_up_only_while_they_keep_coming():
    assert [each.event for each in track([WEAK] * 10)] == ["opened"]
    assert track([WEAK, *[QUIET] * 15] * 200) == []


@pytest.mark.parametrize(("sensitivity", "weak_alarms", "lone_score"), [(0.5, 8, 13), (1, 4, 7.5), (2, 3, 4.75)])
def test_sensitivity_scales_what_opens_but_not_what_is_severe(sensitivity, weak_alarms, lone_score):
    config = {"alarm": {"sensitivity": sensitivity}}
    assert story(track([WEAK] * 20, config=config)) == [("opened", weak_alarms - 1)]
    assert track([lone_score + 0.01], config=config)
    assert not track([lone_score - 0.01], config=config)
    assert story(track([STRONG] * 20, config=config))[1:] == [("updated", 4)]


def test_alarms_open_nothing_without_an_onset():
    assert track([EXTREME] * 50 + CALM, onset=[0.0] * 80) == []
    [opened] = track([WEAK] * 50, onset=np.arange(50.0) * (np.arange(50) == 30))
    assert (opened.offset, opened.last_offset) == (0, 30)


def test_one_onset_is_enough_where_it_draws_on_several_records():
    assert story(track([WEAK], onset=[1.0], temporal=[True])) == [("opened", 0)]
    assert track([WEAK], onset=[1.0], temporal=[False]) == []


def test_a_weak_alarm_that_could_not_open_an_incident_keeps_one_open():
    assert story(track([EXTREME] + [*[QUIET] * 15, WEAK] * 5 + CALM)) == [("opened", 0), ("recovered", 100)]


def test_severe_alarms_turn_it_critical_once_and_mild_ones_never():
    assert story(track([5.9] * 500)) == [("opened", 2)]
    assert story(track([STRONG] * 100)) == [("opened", 2), ("updated", 4)]
    assert story(track([STRONG] * 100, {"critical_after": 30})) == [("opened", 2), ("updated", 29)]
    incidents = track([EXTREME] * 50 + CALM)
    assert story(incidents) == [("opened", 0), ("updated", 4), ("recovered", 69)]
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
    assert story(incidents)[-1] == ("recovered", 35)
    assert len({each.id for each in incidents}) == 1


def test_late_records_among_timely_ones_never_add_up_to_a_wait():
    incidents = track([EXTREME] + CALM * 3, {"recover_after": "10m"}, times=late(91, range(1, 91, 2), 3600))
    assert story(incidents) == [("opened", 0), ("recovered", 60)]


@pytest.mark.parametrize(("row", "opens"), [(3, 14), (4, 15)], ids=["the first alarm", "a later one"])
@pytest.mark.parametrize("cut", range(1, 6))
def test_a_late_alarm_does_not_bypass_for_even_across_a_restart(row, opens, cut):
    config, rows = Config(incident={"for": "2m"}), np.arange(18)
    scores, times = np.array([QUIET] * 3 + [EXTREME] * 15), late(18, [row], 600)
    first = Tracker(config, "s")
    assert feed(first, scores[:cut], times=times[:cut]) == []
    second = restarted(first, config, ["web"])
    assert story(feed(second, scores[cut:], times=times[cut:], offsets=rows[cut:])) == [("opened", opens)]


def test_a_far_future_time_holds_a_wait_up_for_only_twenty_records():
    times = late(40, [0], -1e12)
    assert story(track([EXTREME] * 40, {"for": "2m"}, times=times)) == [("opened", 20 + 12)]
    assert story(track([EXTREME] + [QUIET] * 39, {"recover_after": "1m"}, times=times))[1] == ("recovered", 20 + 6)


def test_rejected_records_neither_calm_nor_count():
    [opened] = track([EXTREME] + [np.nan] * 50)
    assert opened.records == 1


def test_adoption_is_not_recovery():
    incidents = track([EXTREME] * 5 + CALM, adopted=[4])
    assert story(incidents) == [("opened", 0), ("adopted", 4)]
    assert [each.severity for each in incidents] == ["warning", "info"]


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
    feed(tracker, [EXTREME] * 5 + [EXTREME + 1], keys="abcacb")
    assert [(each.key, each.alarms) for each in tracker.open(fresh=1)] == [("a", 1), ("b", 2), ("c", 1)]


@pytest.mark.parametrize("reason", ["accepted", "reset", "expired"])
def test_closing_resolves_and_forgets(reason):
    tracker = Tracker(Config(), "s")
    [opened] = feed(tracker, [EXTREME, EXTREME, WEAK], keys="aab")
    assert [each.alarms for each in tracker.open()] == [2]
    [closed] = tracker.close("a", reason)
    assert (closed.id, closed.event, closed.resolution, closed.alarms) == (opened.id, "resolved", reason, 2)
    assert tracker.export("b")
    assert tracker.close("b", reason) == tracker.close("unknown", reason) == tracker.open() == []
    assert tracker.export("a") is tracker.export("b") is None


def test_quiet_keys_leave_nothing_behind():
    tracker, keys = Tracker(Config(), "s"), [f"k{number}" for number in range(100)]
    feed(tracker, [STRONG] * 100 + [QUIET] * 3000, keys=keys * 31)
    assert not any(map(tracker.export, keys))


def test_a_match_labelled_normal_is_muted_only_until_it_outgrows_the_labelled_incident():
    known = track([EXTREME] * 5 + CALM, keys=["other"] * 35)[-1]
    library = Library(
        LabelSettings(normal="silence"), LabelIndex([Example(Case.of(known), Label(text="backup", normal=True))])
    )
    incidents = feed(Tracker(Config(), "s", library), [EXTREME] * 17 + CALM)
    assert story(incidents) == [("opened", 0), ("updated", 15), ("recovered", 36)]
    assert [(each.severity, each.muted) for each in incidents] == [
        ("info", True),
        ("critical", False),
        ("critical", False),
    ]
    assert {each.similar[0].label for each in incidents} == {"backup"}


def two_faults(latency, errors, length=200):
    """Each feature is high for its range of rows, and has an onset at the first."""
    values = np.full((length, 2), 100.0)
    values[latency, 0] = 110
    values[errors, 1] = 120
    onset = np.zeros(length)
    onset[[latency[0], errors[0]]] = np.inf
    return {"scores": np.where(values.max(axis=1) > 100, 5.0, QUIET), "values": values, "onset": onset}


def lives(incidents):
    """For each incident: its chief cause, its first alarm, and the row at which it resolved."""
    return {(each.causes[0].feature, each.offset, each.last_offset) for each in incidents if each.resolution}


@pytest.mark.parametrize(("latency_ends", "errors_end"), [(150, 80), (80, 150)])
def test_a_different_fault_opens_its_own_incident_and_each_resolves_alone(latency_ends, errors_end):
    incidents = track(**two_faults(range(latency_ends), range(50, errors_end)))
    assert lives(incidents) == {("latency", 0, latency_ends + 19), ("errors", 50, errors_end + 19)}
    assert [cause.feature for cause in incidents[1].causes] == ["errors"]
    for each in incidents:  # So that a label on one fault is not about the other too.
        assert {term.partition(":")[2] for term in each.signature.terms} == {each.causes[0].feature}


def test_an_incident_stays_open_while_the_onsets_of_another_hide_its_feature():
    faults = two_faults(range(150), range(50, 80))
    faults["onset"][51:80] = 1
    faults["values"][50:80, 0] = 100  # As the evidence has it.
    assert lives(track(**faults)) == {("latency", 0, 169), ("errors", 50, 99)}


def test_a_fault_that_spreads_at_once_is_one_incident():
    assert lives(track(**two_faults(range(100), range(10, 100)))) == {("latency", 0, 119)}


def test_a_second_onset_of_the_same_feature_is_the_same_incident():
    onset = np.zeros(130)
    onset[[0, 50]] = np.inf, 50
    assert lives(track([5.0] * 100 + CALM, onset=onset)) == {("latency", 0, 119)}


def test_accepting_or_adopting_ends_all_of_a_keys_incidents():
    faults = two_faults(range(200), range(50, 200))
    tracker = Tracker(Config(), "s")
    ids = [each.id for each in feed(tracker, **faults)]
    assert len(set(ids)) == 2
    assert [each.id for each in tracker.open()] == [each.id for each in tracker.close("web", "accepted")] == ids
    assert story(track(**faults, adopted=[199]))[2:] == [("adopted", 199)] * 2


def test_each_row_names_its_keys_newest_open_incident():
    result, incidents = Tracker(Config(), "s").process(*scripted(**two_faults(range(150), range(50, 80))))
    first, second = (each.id for each in incidents[:2])
    assert result.incident.tolist() == [None] * 2 + [first] * 50 + [second] * 47 + [first] * 70 + [None] * 31


def test_the_columns_follow_severity_and_leave_other_keys_empty():
    tracker = Tracker(Config(), "s")
    result, _ = tracker.process(*scripted([EXTREME, QUIET] * 6, keys="ab" * 6))
    assert result.severity.tolist() == ["warning", None] * 4 + ["critical", None] * 2
    result, _ = tracker.process(*scripted([QUIET, np.nan, QUIET], keys="baa"))
    assert result.severity.tolist() == [None, "critical", "critical"]


runs = st.tuples(
    st.sampled_from("aab"),
    st.sampled_from([QUIET, QUIET, WEAK, STRONG, EXTREME, np.nan]),
    st.sampled_from([(90.0, 100.0), (101.0, 100.0), (110.0, 100.0), (100.0, 110.0), (110.0, 120.0)]),
    st.sampled_from([0.0, 5.0, np.inf, np.inf]),
    st.sampled_from([1, 2, 5, 12, 30]),
)


@pytest.mark.parametrize("has_onsets", [True, False])
@pytest.mark.parametrize("waits", [{"recover_after": 4}, {"for": "20s", "recover_after": "1m"}])
def test_incidents_do_not_depend_on_batches_other_keys_or_restarts(waits, has_onsets):
    window = {"start": "2023-11-15T12:05:00", "duration": "5m"}
    rule = {"features": ["latency"], "direction": "up"}
    config = Config(incident={**waits, "critical_after": 6, "rule": [rule], "maintenance": [window]})
    met = set()

    @settings(max_examples=40, deadline=None, derandomize=True)
    @given(
        runs=st.lists(runs, min_size=20, max_size=40),
        cuts=st.sets(st.integers(1, 300), max_size=12),
        adopted=st.sets(st.integers(0, 300), max_size=3),
        delayed=st.lists(st.integers(0, 300)),
    )
    def check(runs, cuts, adopted, delayed):
        records = [(*run[:3], run[3] if step == 0 else 0.0) for run in runs for step in range(run[4])]
        keys, scores, values, onset = map(np.array, zip(*records, strict=True))
        times = late(len(keys), delayed, 600)
        number = np.where(keys == "a", np.cumsum(keys == "a"), np.cumsum(keys == "b")).astype(float)

        def play(tracker, rows):
            flagged = np.flatnonzero(np.isin(rows, list(adopted)))
            told = {"number": number[rows]} | ({"onset": onset[rows]} if has_onsets else {})
            script = scripted(scores[rows], keys[rows].tolist(), times[rows], values[rows], flagged, rows, **told)
            result, incidents = tracker.process(*script)
            if result.incident is None:
                return incidents, [(None, None)] * len(rows)
            return incidents, list(zip(result.incident, result.severity, strict=True))

        rows = np.arange(len(keys))
        unbroken = Tracker(config, "s")
        whole, whole_columns = play(unbroken, rows)
        pieces, columns, tracker = [], [], Tracker(config, "s")
        for start, end in pairwise([0, *sorted(cut for cut in cuts if cut < len(rows)), len(rows)]):
            incidents, cells = play(tracker, rows[start:end])
            pieces += incidents
            columns += cells
            tracker = restarted(tracker, config, "ab")
        assert (pieces, columns) == (whole, whole_columns)
        assert [tracker.export(key) for key in "ab"] == [unbroken.export(key) for key in "ab"]
        alone, _ = play(Tracker(config, "s"), rows[keys == keys[0]])
        assert alone == [each for each in whole if each.key == keys[0]]

        open_ids = set()
        for each in alone:
            open_ids = open_ids - {each.id} if each.resolution else open_ids | {each.id}
            met.update(["several"] * (len(open_ids) > 1), ["familiar"] * bool(each.familiar))

    check()
    assert met == ({"several", "familiar"} if has_onsets else {"familiar"})
