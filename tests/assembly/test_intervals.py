"""When intervals close, and what batches, restarts and wrong clocks may not change."""

import math
import random
from collections import Counter, defaultdict

import pytest

from mahalo.assembly import assembler, intervals, tables
from tests.assembly.feeding import T0, assemble, configured, of_key, sample

EVENTS = {"aggregate": ["count", "mean(x)"]}
YEAR = 365 * 86_400


def steady(hosts, seconds, step=5):
    return [sample(host, second, x=second + ord(host)) for second in range(0, seconds, step) for host in hosts]


def messy(seed):
    """Keys come and go, samples are late, and now and then a time is absurd or a series is new."""
    rng = random.Random(seed)
    found = []
    for step in range(1500):
        host = rng.choice("abc" if step % 600 < 400 else "cdefg")
        second = (
            step + 5000 * (step > 900) - rng.choice([0, 0, 0, 3, 12, 40]) + rng.choices([0, 700, -YEAR], [98, 1, 1])[0]
        )
        tag = rng.choices(["p", "q", f"once{step}"], [10, 10, 1])[0]
        found.append(sample(host, second, tag=tag, x=round(rng.gauss(5, 1), 3), total=step, team=f"t{step // 500}"))
    return found


def approximately(vectors):
    return [vector._replace(features=pytest.approx(vector.features, rel=1e-9)) for vector in vectors]


@pytest.mark.parametrize(
    "settings", [{"counters": ["total"]}, {"sum_over": ["tag"]}, {"aggregate": ["count", "p90(x)"]}]
)
@pytest.mark.parametrize("seed", range(4))
def test_batches_and_restarts_change_nothing(seed, settings, monkeypatch):
    monkeypatch.setattr(tables, "_LEAST_WASTE", 0)
    config = configured({"max_keys": 5}, tags=["tag"], labels=["team"], max_series=25, **settings)
    whole = assemble(messy(seed), config)
    assert {"late", "too_many_keys", None} <= {vector.reason for vector in whole}
    sizes = [random.Random(seed + index).choice([1, 2, 30, 90]) for index in range(50)]
    assert assemble(messy(seed), config, sizes) == approximately(whole)
    assert assemble(messy(seed), config, sizes, restarts=True) == approximately(whole)


@pytest.mark.parametrize("seed", range(5))
def test_samples_within_the_lateness_give_what_grouping_them_gives(seed):
    rng = random.Random(seed)
    seconds = sorted(rng.uniform(0, 400) for _ in range(900))
    samples = [sample(rng.choice("abc"), round(second, 3), x=rng.gauss(0, 1), n=second**2) for second in seconds]
    cells = defaultdict(list)
    for each in samples:
        cells[each["host"], (each["t"] - T0) // 10 * 10].append(each)
    expected, last = {}, {}
    for (host, start), own in sorted(cells.items()):
        expected[host, start] = {"x": sum(each["x"] for each in own) / len(own)}
        if before := last.get(host):
            expected[host, start]["n"] = (own[-1]["n"] - before["n"]) / (own[-1]["t"] - before["t"])
        last[host] = own[-1]
    samples.sort(key=lambda each: each["t"] + rng.uniform(0, 20))
    vectors = assemble(samples, configured(lateness=20, counters=["n"]))
    assert len(vectors) == len(expected)
    for vector in vectors:
        assert vector.features == pytest.approx(expected[vector.key, vector.time])


def test_an_interval_closes_with_the_message_that_passes_its_lateness():
    samples = [sample("a", second, x=x) for second, x in [(0, 1), (14, 10), (9, 3), (15, 20), (8, 100), (25, 0)]]
    assert [vector[1:] for vector in assemble(samples, configured(lateness=5), finish=False)] == [
        (0, {"x": 2}, None, 3),
        (8, {}, "late", 4),
        (10, {"x": 15}, None, 5),
    ]


def test_a_fraction_of_a_second_is_an_interval_too():
    samples = [sample("a", tenth / 10, x=tenth) for tenth in range(100)]
    assert [vector.features["x"] for vector in assemble(samples, configured(interval=0.1))] == list(range(100))


@pytest.mark.parametrize("settings", [{}, EVENTS])
@pytest.mark.parametrize("wrong_from", [0, 100])
@pytest.mark.parametrize("error", [25, 3600, 80_000, -3600, -YEAR])
@pytest.mark.parametrize("others", ["a", "ab"])
def test_one_wrong_clock_changes_nothing_for_other_keys(others, error, wrong_from, settings):
    config = configured(**settings)
    right = steady("w" + others, 300)
    wrong = [each | {"t": each["t"] + error * (each["host"] == "w" and each["t"] >= T0 + wrong_from)} for each in right]
    for key in others:
        expected = of_key(assemble(right, config, finish=False), key)
        assert len(expected) == 28
        assert of_key(assemble(wrong, config, finish=False), key) == expected


@pytest.mark.parametrize("settings", [{}, EVENTS])
def test_a_wrong_clock_among_the_senders_of_one_key_costs_only_its_own_samples(settings):
    right = steady("a", 300, step=1)
    wrong = [each for one in right for each in (one, one | {"t": one["t"] + 3600, "x": -1})]
    tally = Counter()
    vectors = assemble(wrong, configured(**settings), finish=False, tally=tally)
    assert of_key(vectors, "a") == of_key(assemble(right, configured(**settings), finish=False), "a")
    assert tally["stray"] == 290


def test_a_gap_loses_no_sample():
    seconds = [0, 10, 20, 5000, 5010, 90_000, 200_000, 200_010]
    vectors = assemble([sample("a", second, x=second) for second in seconds])
    assert of_key(vectors, "a") == [(second, {"x": second}) for second in seconds]


def test_a_key_whose_clock_is_set_back_carries_on():
    vectors = assemble([sample("a", second, x=1) for second in [*range(9000, 9050, 10), *range(0, 100, 10)]])
    assert [vector.time for vector in vectors if vector.reason == "late"] == [0, 10]
    assert [vector.time for vector in vectors if not vector.reason] == [*range(9000, 9050, 10), *range(20, 100, 10)]


def test_a_host_that_was_cut_off_is_closed_without_it_and_may_still_send_its_backlog():
    before, outage = steady("ab", 100), steady("ab", 700)[40:]
    live = [each for each in outage if each["host"] == "b"]
    assert of_key(assemble(before + live, finish=False), "a")[-1][0] == 90
    backlog = [each for each in outage if each["host"] == "a"]
    assert sorted(vector[:4] for vector in assemble(before + live + backlog)) == sorted(
        vector[:4] for vector in assemble(before + outage)
    )


@pytest.mark.parametrize("returns", [False, True])
def test_an_interval_without_events_counts_zero(returns):
    events = [each for each in steady("ab", 400, 2) if each["host"] == "b" or each["t"] < T0 + 50]
    if returns:  # Alone, so that only its own times can show the gap.
        events = [each for each in steady("a", 400, 2) if not T0 + 50 <= each["t"] < T0 + 350]
    found = of_key(assemble(events, configured(**EVENTS), finish=False), "a")
    assert [time for time, _ in found[:30]] == list(range(0, 300, 10))
    assert [vector["count"] for _, vector in found[:30]] == [5] * 5 + [0] * 25
    assert found[10][1] == {"count": 0}


def test_zeros_end_and_history_that_stops_within_an_interval_is_no_drop():
    events = [sample("a", second, x=1) for second in [0, 1, YEAR / 400, YEAR / 400 + 10, YEAR / 400 + 11]]
    found = of_key(assemble(events, configured(**EVENTS)), "a")
    assert len(found) == 1 + intervals.IDLE_INTERVALS + 2
    assert found[-1][1] == {"mean(x)": 1}


def test_a_flood_of_series_is_refused_and_leaves_room_again():
    flood = [sample("a", 1, tag=f"once{index}", x=1) for index in range(50)]
    later = [sample("a", second, tag="p", x=1) for second in range(10, 4000, 10)]
    samples = [sample("a", 0, tag="p", x=1), *flood, *later, sample("a", 4000, tag="new", x=2)]
    vectors = assemble(samples, configured(tags=["tag"], max_series=5))
    assert Counter(vector.reason for vector in vectors) == {None: 401, "too_many_series": 46}
    assert vectors[-1].features == {"x{tag=new}": 2}


def test_floods_leave_nothing_behind(monkeypatch):
    monkeypatch.setattr(assembler, "MAX_CELLS", 300)
    flood = [sample(f"k{index}", index / 10, tag=f"t{index}", team=f"x{index}", x=1) for index in range(30_000)]
    config = configured(tags=["tag"], labels=["team"])
    stage = assembler.Assembler(config)
    monkeypatch.setattr("tests.assembly.feeding.Assembler", lambda _: stage)
    vectors = assemble(flood, config, sizes=[1000] * 30, finish=False)
    assert sum(not vector.reason for vector in vectors[-10_000:]) > 500
    assert len(stage._tables.keys) < 2 * tables._LEAST_WASTE
    assert len(stage.export().tables.keys) < 200


def test_keys_with_nothing_in_common_come_in_several_batches(monkeypatch):
    monkeypatch.setattr("mahalo.records.limits.MESSAGE_CELLS", 2000)
    samples = [sample(f"k{index}", 0, tag=index, x=index) for index in range(200)] + steady("z", 100)
    vectors = assemble(samples, configured(tags=["tag"]), sizes=[10] * 20, finish=False)
    assert {vector.key: vector.features for vector in vectors if vector.key != "z"} == {
        f"k{index}": {f"x{{tag={index}}}": index} for index in range(200)
    }


def test_a_constant_stays_exactly_constant():
    samples = [sample("a", second, x=0.1) for second in range(200) if math.sin(second**2) > 0]
    assert {vector.features["x"] for vector in assemble(samples)} == {0.1}
