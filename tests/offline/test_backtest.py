import html
import json
import re
import tracemalloc
from pathlib import Path

import numpy as np
import plotly.graph_objects as go
import polars as pl
import pytest

from mahalo import Config
from mahalo.offline import sample
from mahalo.offline.backtest import closeups
from mahalo.offline.backtest import run as backtest
from mahalo.offline.backtest.report.drift import find_drift
from mahalo.offline.backtest.report.page import report
from mahalo.offline.backtest.run import Backtest
from mahalo.pipeline import Pipeline
from tests.offline.histories import FLAGS, START, chunks, fleet, mahalo, saved

FAULTS = [(1, 600, 640), (2, 900, 930), (0, 1480, 1499)]


def finished(table, size=5000, **settings):
    test = Backtest(Config.model_validate(settings))
    return test, list(test.run(chunks(table, size)))


def figures(page):
    return [json.loads(text) for text in re.findall(r'<script type="application/json">(.*?)</script>', page)]


@pytest.mark.parametrize("size", [97, 5000])
def test_pages_are_the_incidents_of_the_production_pipeline(size):
    table = fleet(faults=FAULTS)
    (whole,) = chunks(table, len(table))
    incidents = Pipeline(Config(), "history").process(whole.batch).incidents
    _, pages = finished(table, size)
    assert [page.first.id for page in pages] == [incident.id for incident in incidents if incident.event == "opened"]
    assert [(page.first.key, page.started) for page in pages] == [(f"h{h}", START + 60 * t) for h, t, _ in FAULTS]
    assert [page.latest.resolution for page in pages] == ["recovered", "recovered", None]
    assert pages[-1].latest.alarms == 20


def test_the_command_lists_incidents_scores_them_and_draws_valid_charts():
    output = mahalo("backtest", saved(fleet(faults=FAULTS), "f.csv"), *FLAGS, "--label", "label").stdout
    assert re.search(r"2026-03-02 10:00:00 +\w+ +h1 .* recovered +\w{16} +x0", output)
    assert re.search(r"h0 .* still open", output)
    assert "3 of 3 incidents were real" in output
    assert "3 of 3 labelled events were caught" in output
    charts = figures(Path("backtest.html").read_text(encoding="utf-8"))
    assert len(charts) == 1 + 3 + 2 + 2 + 1
    for chart in charts:
        go.Figure(chart["data"], chart["layout"])  # Raises on any unknown or ill-typed property.


def nightly_job(nights=8):
    return fleet(
        1440 * nights, hosts=1, faults=[(0, 1440 * night + 360, 1440 * night + 364) for night in range(nights)]
    )


def test_a_routine_is_listed_with_its_reason_and_not_counted():
    output = mahalo("backtest", saved(nightly_job(), "f.csv"), *FLAGS, "--label", "label").stdout
    lines = [line for line in output.splitlines() if line.startswith("2026-")]
    routine = [line for line in lines if " info " in line]
    news = len(lines) - len(routine)
    assert len(lines) == 8
    assert 1 <= news <= 3
    assert routine[-1].endswith("x0  familiar: like 7 earlier ones, daily at about 06:00")
    assert re.search(rf"Incidents +{news} .*not counting {len(routine)} that stayed info", output)
    assert f"{news} of {news} incidents were real" in output
    assert f"{news} of 8 labelled events were caught" in output
    assert "daily at about 06:00</em>" in Path("backtest.html").read_text(encoding="utf-8")


@pytest.mark.parametrize("size", [7, 20_000])
def test_a_routine_that_overruns_counts_from_when_it_is_news(size):
    due = 7 * 1440 + 360
    overrun = pl.int_range(pl.len()).is_between(due + 5, due + 90)
    test, pages = finished(nightly_job().with_columns(pl.col("x0") + 12 * overrun), size)
    assert [page.calls_someone for page in pages[-2:]] == [False, True]
    assert test.replay.calls[-1] == pages[-1].started == START + 60 * due
    assert pages[-1].sent > pages[-1].started + 60 * 5
    assert pages[-1].first.severity != "info"


def test_an_adopted_incident_shows_the_severity_that_it_reached():
    output = mahalo(
        "backtest", saved(fleet(2500, hosts=1, faults=[(0, 600, 2499)]), "f.csv"), *FLAGS, "--ignore", "label"
    ).stdout
    assert re.search(r"10:00:00 +critical +h0 .* adopted +\w{16} +x0\n", output)
    assert re.search(r"Incidents +1 ", output)


def test_a_frozen_feature_is_named_though_it_is_in_range():
    stuck = pl.when(pl.int_range(pl.len()) < 1200).then("x2").otherwise(10.0)
    output = mahalo(
        "backtest", saved(fleet(hosts=1).with_columns(x2=stuck), "f.csv"), *FLAGS, "--ignore", "label"
    ).stdout
    assert re.search(r"still open +\w{16} +x2\n", output)


def test_muted_incidents_are_not_listed():
    window = {"start": "2026-03-02T09:50:00", "duration": "2h"}
    _, pages = finished(fleet(faults=FAULTS), incident={"maintenance": [window]})
    assert [page.first.key for page in pages] == ["h2", "h0"]


def test_a_labelled_incident_names_its_look_alikes():
    run = ("backtest", saved(fleet(faults=FAULTS[:2]), "f.csv"), *FLAGS, "--ignore", "label", "--state", "state")
    mahalo("label", re.search(r"\b\w{16}\b", mahalo(*run).stdout)[0], "<b>disk</b>", "--state", "state")
    assert re.search(r'h2 .*looks like "<b>disk</b>"', mahalo(*run).stdout)
    page = Path("backtest.html").read_text(encoding="utf-8")
    assert html.escape("<b>disk</b>") in page
    assert "<b>disk" not in page


@pytest.mark.parametrize("size", [50, 5000])
def test_a_closeup_has_the_records_around_its_incident(size, monkeypatch):
    monkeypatch.setattr(backtest, "_FULLY_EXPLAINED_VALUES", 0)
    monkeypatch.setattr(sample, "_MAX_VALUES", 0)
    table = fleet(faults=FAULTS[:1])
    test, (page,) = finished(table, size)
    when, _, alarm, evidence = test.closeups.by_id[page.first.id].series()
    steps = ((when - START) / 60).astype(int)
    assert steps.tolist() == list(range(520, steps[-1] + 1))
    assert steps[-1] == (page.resolved - START) / 60 + 30
    assert evidence.observed[:, 0].tolist() == table.filter(host="h1")["x0"].gather(steps).to_list()
    assert alarm[80:121].all()
    assert evidence.expected[80:121, 0] == pytest.approx(10, abs=0.5)


def test_a_closeup_shows_a_counter_as_its_rate():
    table = fleet(hosts=1, faults=[(0, 600, 640)]).with_columns(pl.col("x0").cum_sum() * 60)
    test, (page,) = finished(table, input={"counters": ["x0"]})
    assert np.nanmin(observed := test.closeups.by_id[page.first.id].series()[3].observed[:, 0]) > 5
    assert np.nanmax(observed) < 30


def test_memory_is_flat(monkeypatch):
    monkeypatch.setattr(closeups, "_RECENT_VALUES", 100_000)
    monkeypatch.setattr(sample, "_MAX_VALUES", 0)
    held = []

    def history():
        for part in range(150):
            (chunk,) = chunks(fleet(1000, hosts=2, faults=[(0, 500, 510)], seed=part), 2000)
            chunk.batch.times[:] += part * 60_000
            chunk.batch.offsets[:] += part * 2000
            yield chunk._replace(labels=None)
            held.append(tracemalloc.get_traced_memory()[0])

    finished(fleet(faults=FAULTS))
    tracemalloc.start()
    try:
        test = Backtest(Config())
        assert sum(1 for _ in test.run(history())) >= 150
    finally:
        tracemalloc.stop()
    assert max(held[100:]) - max(held[50:100]) < 8 * 100_000, "a number was kept for each record"
    assert len(test.timeline.steps()) <= 1500
    assert test.timeline.steps()["records"].sum() == 300_000


def test_the_report_stays_small_with_many_long_incidents_and_the_longest_names():
    names = {f"x{i}": f"{i}" + '"' * 250 for i in range(4)}
    table = fleet(1100, hosts=210, faults=[(host, 500, 900) for host in range(210)])
    table = table.with_columns(pl.col("host") + "'" * 250, pl.col("x1", "x2") + 12 * pl.col("label")).rename(names)
    test, pages = finished(table, 50_000)
    page = report(test, "f.csv")
    assert len(pages) >= 210
    assert f"the other {len(pages) - 200}" in page
    assert len(page.encode()) < 10_000_000


@pytest.mark.parametrize("command", ["backtest", "tune", "fit"])
def test_a_shuffled_file_is_refused(command):
    shuffled = fleet(400).sample(fraction=1, shuffle=True, seed=0)
    assert "oldest first" in mahalo(command, saved(shuffled, "f.csv"), *FLAGS, code=2).stderr


def test_a_file_with_the_newest_rows_first_gives_the_same_incidents():
    table = fleet(faults=FAULTS)
    forwards = mahalo("backtest", saved(table, "f.csv"), *FLAGS).stdout
    assert "recovered" in forwards
    assert mahalo("backtest", saved(table.reverse(), "f.csv"), *FLAGS).stdout == forwards


def test_a_file_sorted_by_key_gives_the_same_incidents():
    output = mahalo(
        "backtest", saved(fleet(faults=FAULTS).sort("host", "ts"), "f.csv"), *FLAGS, "--label", "label"
    ).stdout
    assert "3 of 3 incidents were real" in output


def test_a_stray_timestamp_does_not_stretch_history():
    table = fleet(hosts=1).with_columns(pl.col("ts").replace(START + 60 * 700, 0))
    test, _ = finished(table)
    assert test.timeline.bounds() == pytest.approx((START, START + 60 * 1499), abs=64)


def test_the_sample_is_uniform(monkeypatch):
    monkeypatch.setattr(sample, "_MAX_VALUES", 4000)
    drawn = finished(fleet(30_000, hosts=1), 700)[0].sampler.sample()
    counts = np.histogram(drawn.records["when"], 5)[0]
    assert counts == pytest.approx([200] * 5, abs=50)


def test_shifts_of_level_and_spread_are_found_and_nothing_else():
    step = pl.int_range(pl.len()) // 3
    table = fleet(3000).with_columns(
        x1=pl.col("x1") + 2 * (step >= 1800), x2=10 + (pl.col("x2") - 10) * (1 + 3 * (step >= 1200))
    )
    shifts = find_drift(finished(table)[0].sampler.sample(), seasonal=False).shifts
    assert [(shift.feature, shift.kind) for shift in shifts] == [("x1", "level"), ("x2", "spread")]
    assert [(shift.when - START) / 60 for shift in shifts] == pytest.approx([1800, 1200], abs=30)
    assert (shifts[0].before, shifts[0].after) == pytest.approx((10, 12), abs=0.1)


@pytest.mark.parametrize(
    "table",
    [
        fleet(10),
        fleet(400, width=1),
        fleet(400).with_columns(x0=1.0, x1=1.0, x2=0.0, x3=0.0),
        fleet(400).with_columns(ts=pl.lit(START)),
        fleet(400).with_columns(x0=pl.when(pl.int_range(pl.len()) == 1100).then(1e300).otherwise("x0")),
        fleet(400).with_columns(x0=pl.when(pl.int_range(pl.len()) > 900).then("x0")),
    ],
    ids=["warming", "one feature", "constant", "one moment", "huge value", "late feature"],
)
@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_odd_histories_get_a_report(table):
    assert "Incidents" in mahalo("backtest", saved(table, "f.csv"), *FLAGS, "--label", "label").stdout
    assert figures(Path("backtest.html").read_text(encoding="utf-8"))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "name a file"),
        (["missing.csv"], "missing.csv"),
        (["f.csv", "--since", "7d"], "--since is for topics"),
        (["f.csv", "--label", "truth"], "truth"),
        (["f.csv", "-o", "f.csv"], "overwrite the input"),
        (["f.csv", "-o", "no/such/folder.html"], "cannot write"),
        (["--brokers", "127.0.0.1:1", "--topic", "t", "--since", "soon"], "not a duration"),
    ],
)
def test_mistakes_are_named_and_leave_the_old_report(arguments, message):
    saved(fleet(10), "f.csv")
    Path("backtest.html").write_text("old")
    assert message in mahalo("backtest", *arguments, code=2).stderr
    assert Path("backtest.html").read_text() == "old"
