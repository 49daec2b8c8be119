from concurrent.futures import ThreadPoolExecutor
from math import nan
from types import SimpleNamespace

import numpy as np

from mahalo.config import Config
from mahalo.observe.monitor import Monitor
from mahalo.observe.server import serve
from tests.observe.made_up import get, incident, monitor, outcome, report, scrape, storm
from tests.servers.prometheus import promtool


def scraped(watched):
    with serve(watched) as url:
        return scrape(url)


def series(values, name):
    return {key[1:]: value for key, value in values.items() if key[0] == name}


def test_records_are_counted():
    watched = monitor()
    watched(outcome("aabbc", [0.5, 4, 2, nan, nan], rejected=[4]))
    watched(outcome("a", [1]))
    watched(outcome("", [], incidents=[incident()]))
    watched.observe_latency(np.array([-5, 0.02]))
    values = scraped(watched)
    assert series(values, "records_total") == {("ok",): 4, ("warming",): 1, ("rejected",): 1}
    assert series(values, "key_score") == {("a", "t[0]"): 4, ("b", "t[0]"): 2}
    assert values["alarms_total",] == values["rejects_total", "not_json"] == 1
    assert values["incident_events_total", "opened"] == 1
    assert (values["distance_bucket", "4.0"], values["distance_count",], values["distance_sum",]) == (3, 4, 15)
    assert (values["score_bucket", "1.0"], values["threshold",], values["promised_alarm_ratio",]) == (2, 3, 0.001)
    assert (values["latency_seconds_count",], values["latency_seconds_sum",]) == (2, 0.02)


def test_a_key_keeps_its_peak_for_a_minute(monkeypatch):
    watched = monitor(pinned_keys=["a"])
    for now, keys, scores, expected in [(0, "ab", [9, 8], [9, 8]), (50, "a", [2], [9, 8]), (70, "a", [1], [2])]:
        monkeypatch.setattr("mahalo.observe.monitor.time", SimpleNamespace(time=lambda now=now: now))
        watched(outcome(keys, scores))
        assert list(watched.key_scores().values()) == expected


def test_a_fixed_threshold_promises_no_rate():
    values = scraped(Monitor(Config(alarm={"threshold": 5}, http={"port": 0})))
    assert ("promised_alarm_ratio",) not in values
    assert values["incidents_open",] == 0


def test_partitions_are_added_up_and_leave_with_their_series():
    watched = monitor()
    first = report([incident()], 10, 1, 0.2, refreshes=5, condition=90, lag=3, silent=1, snapshot_time=200)
    second = report([incident(source="t[1]", muted=True)], 20, 3, 0.6, refreshes=7, lag=4, snapshot_time=100)
    watched.report({"t[0]": first, "t[1]": second})
    values = scraped(watched)
    assert series(values, "keys") == {("ready",): 26, ("warming",): 4, ("silent",): 1}
    assert round(values["warmup_progress_ratio",], 9) == 0.5
    assert (values["lag_messages",], values["snapshot_timestamp_seconds",], values["condition_number",]) == (7, 100, 90)
    assert (values["incidents_open",], values["incident_peak", "web-1", "anomaly", "true", "warning", "t[1]"]) == (
        2,
        40,
    )
    parts = "observed", "expected_low", "expected_high"
    assert [values[f"feature_{part}", "disk.await_ms", "web-1", "t[0]"] for part in parts] == [48, 4, 9]

    watched.report({"t[0]": report(refreshes=6)})
    values = scraped(watched)
    assert (values["partitions",], values["incidents_open",], values["refreshes_total",]) == (1, 0, 13)
    assert series(values, "incident_peak") == series(values, "feature_observed") == {}


def test_deliveries_are_counted_by_receiver():
    watched = monitor()
    watched.deliveries = lambda: {"slack": {"pending": 2, "delivered": 5, "failed": 0}}
    values = scraped(watched)
    assert series(values, "notifications_total") == {("delivered", "slack"): 5, ("failed", "slack"): 0}
    assert series(values, "notifications_pending") == {("slack",): 2}


def test_a_storm_of_50000_keys_names_only_the_worst_and_the_pinned():
    values = scraped(storm(50_000))
    assert len(values) < 1000
    assert values["incidents_open",] == 50_000
    assert {key for key, *_ in series(values, "incident_peak")} == {f"host-{n}" for n in range(49_900, 50_000)}
    named = {key for key, _ in series(values, "key_score")}
    assert named == {f"host-{n}" for n in [*range(100), *range(49_980, 50_000)]}


def test_the_worse_of_a_keys_incidents_has_the_series_that_they_share():
    watched = monitor()
    watched.report({"t[0]": report([incident(peak=50), incident(id="other", peak=5)])})
    values = scraped(watched)
    assert (values["incidents_open",], values["incident_peak", "web-1", "anomaly", "false", "warning", "t[0]"]) == (
        2,
        50,
    )


def test_muted_incidents_do_not_crowd_out_one_that_should_page():
    watched = monitor()
    muted = [incident(f"k{n}", severity="critical", muted=True) for n in range(200)]
    watched.report({"t[0]": report([*muted, incident(peak=5)])})
    assert scraped(watched)["incident_peak", "web-1", "anomaly", "false", "warning", "t[0]"] == 5


def test_promtool_accepts_every_metric_whatever_the_keys_hold():
    key = 'a"} 1\nforged{x="\\ é\x00'
    watched = monitor(name='say "hi"\n')
    watched.deliveries = lambda: {"json": {"pending": 0, "delivered": 1}}
    watched(outcome([key, ""], [np.inf, nan], rejected=[1]))
    watched.report({"t[0]": report([incident(key)], snapshot_time=1.7e9)})
    with serve(watched) as url:
        promtool("check", "metrics", stdin=get(f"{url}metrics"))
        assert scrape(url)["key_score", key, "t[0]"] == np.inf


def test_a_scrape_never_sees_half_a_batch():
    watched, batch = monitor(), outcome([f"k{n}" for n in range(500)], np.linspace(4, 9, 500))
    with serve(watched) as url, ThreadPoolExecutor(1) as pool:
        scrapes = pool.submit(lambda: [scrape(url) for _ in range(5)])
        while not scrapes.done():
            watched(batch)
    for values in scrapes.result():
        assert values["records_total", "ok"] == values["alarms_total",] == values["score_count",]
    assert values["alarms_total",] > 0
