"""`init` and then `backtest` find a fault, however the same fleet's metrics are laid out."""

import json
import random
import tomllib
from base64 import b64encode
from pathlib import Path

import polars as pl
import pytest

from mahalo.config import Config
from mahalo.offline.init.readers import FileSample
from mahalo.records import ordering
from mahalo.survey.summary import Summary
from tests import agents
from tests.commands import mahalo

SCRAPES = list(agents.scrapes(330, faults=[(1, 280, 299)]))
FAULT = "2023-11-14 23:00:00"


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def save(values):
    lines = (value if isinstance(value, bytes) else json.dumps(value).encode() for value in values)
    Path("data").write_bytes(b"".join(line.rstrip(b"\n") + b"\n" for line in lines))


def save_fleet(writer):
    values = [message["value"] for message in agents.messages(writer, SCRAPES)]
    if writer is agents.otlp_protobuf:
        values = [{"partition": 0, "value_base64": b64encode(value).decode()} for value in values]
    save(values)


def proposed():
    said = mahalo("init", "data", "-o", "mahalo.toml").stderr
    return tomllib.loads(Path("mahalo.toml").read_text())["input"], said


def incidents():
    lines = mahalo("backtest", "data", "-c", "mahalo.toml").stdout.splitlines()
    return [line for line in lines if line.startswith("20")]


def summary(config):
    return Summary(config, FileSample(Path("data")).runs(config.input))


@pytest.mark.parametrize(
    ("writer", "memory", "traffic"),
    [
        (agents.influx, "mem.used", "net.received{interface=eth0}"),
        (agents.telegraf, "mem.used", "net.received{interface=eth0}"),
        (agents.telegraf_batches, "mem.used", "net.received{interface=eth0}"),
        (agents.otlp_json, "mem.used", "net.received{interface=eth0}"),
        (agents.otlp_protobuf, "mem.used", "net.received{interface=eth0}"),
        (agents.collectd, "mem.used", "net.received{plugin_instance=eth0}"),
        (agents.prometheus_adapter, "mem_used", "net_received_total{interface=eth0}"),
        (agents.opentsdb, "mem_used", "net_received_total{interface=eth0}"),
        (agents.connect, "mem_used", "net_received_total{interface=eth0}"),
        (agents.cloudwatch, "Custom.mem_used.m", "Custom.net_received_total.max{interface=eth0}"),
        (agents.vector, "host.mem_used.gauge.value", "host.net_received_total.counter.value{interface=eth0}"),
        (agents.metricbeat, "system.mem.used", "system.net.received{system.net.name=eth0}"),
        (agents.zabbix, "mem used", "net received eth0"),
        (agents.gateway, "mem_used", "net_received_total_eth0"),
        (agents.datadog, "mem_used", "net_received_total_eth0"),
        (agents.flat, "mem_used", "net_received_total{part=eth0}"),
    ],
    ids=lambda value: getattr(value, "__name__", ""),
)
def test_each_agents_layout(writer, memory, traffic):
    save_fleet(writer)
    settings, said = proposed()
    assert settings["interval"] == "10s"
    assert "3: web-0, web-1, web-2" in said
    assert "PROBLEM" not in said
    assert summary(Config.load("mahalo.toml")).example.values[traffic] == pytest.approx(10_000, rel=0.1)
    [incident] = incidents()
    assert incident.startswith(FAULT)
    assert " web-1 " in incident
    assert f"  {memory}" in incident


def long_table():
    return pl.DataFrame([row for scrape in SCRAPES for row in agents.flat(scrape)], infer_schema_length=None)


@pytest.mark.parametrize(
    "order", [["what", "part", "box", "when"], ["box", "what", "part", "when"], "newest", "random"]
)
def test_a_long_file_in_any_order_and_many_pieces(order, monkeypatch):
    long_table().write_csv("data")
    proposed()
    expected = incidents()
    monkeypatch.setattr("mahalo.records.streams._BLOCK_BYTES", 20_000)
    monkeypatch.setattr("mahalo.survey.cells._ROWS", 2000)
    monkeypatch.setattr("mahalo.survey.cells._ROWS_OF_LATER_BATCHES", 100)
    monkeypatch.setattr(ordering, "_BUCKET_CELLS", 4000)
    table = long_table()
    if order == "random":
        table = table.sample(fraction=1, shuffle=True, seed=0)
    else:
        table = table.reverse() if order == "newest" else table.sort(order)
    table.write_csv("data")
    assert len(expected) == 1
    assert incidents() == expected


def test_a_melted_table_is_keyed_by_the_column_that_is_left():
    places = {"web-0": "Oslo", "web-1": "Rome", "web-2": "Bern"}
    long_table().with_columns(pl.col("box").replace(places)).rename({"what": "variable", "reading": "Wert"}).write_csv(
        "data"
    )
    settings, _ = proposed()
    assert [settings[name] for name in ("key", "metric", "tags", "values")] == ["box", "variable", ["part"], ["Wert"]]


def requests(seconds=1800):
    """Two services, of which one fails for three minutes, and the other later falls silent."""
    rng, time = random.Random(0), 0.0
    while (time := time + rng.expovariate(30)) < seconds:
        service = rng.choice(["checkout", "search"])
        failing = service == "checkout" and 1200 <= time < 1380
        status = 500 if rng.random() < (0.6 if failing else 0.02) else 200
        if service == "checkout" or time < 1600:
            latency = round(rng.gauss(100, 10), 1)
            yield {
                "ts": round(agents.START + time, 3),
                "service": service,
                "path": f"/{rng.randrange(90)}",
                "user": f"u{rng.randrange(2000)}",
                "status": status,
                "latency_ms": latency,
            }


def test_raw_events_are_counted():
    save(requests())
    settings, _ = proposed()
    assert (settings["key"], settings["interval"]) == ("service", "5s")
    assert {"count", "p95(latency_ms)", "share(status=5*)"} <= set(settings["aggregate"])
    failing = incidents()[0]
    assert failing.startswith("2023-11-14 22:33:2")
    assert "checkout" in failing
    assert "share(status=5*)" in failing
    scored = map(json.loads, mahalo("score", "data", "-c", "mahalo.toml", "--explain", "all").stdout.splitlines())
    silent = [row for row in scored if row["key"] == "search" and row["time"] >= "2023-11-14T22:40"]
    assert len(silent) > 30
    assert silent[0]["top_features"] == ["count"]
    assert silent[0]["distance"] > 5


def wide(**columns):
    rng = random.Random(0)
    for step in range(100):
        for index in range(4):
            own = {name: make(step, index, rng) for name, make in columns.items()}
            yield {"ts": agents.START + 60 * step, **own}


def noise(step, index, rng):
    return round(rng.gauss(10, 1), 3)


@pytest.mark.parametrize(
    ("columns", "key"),
    [
        ({"name": lambda _, i, __: ["boiler", "chiller", "dryer", "mixer"][i], "flow": noise, "amps": noise}, "name"),
        ({"sensor": lambda _, i, __: f"s-{i}", "value": noise}, "sensor"),
        ({"host": lambda _, i, __: ["ares", "zeus", "hera", "iris"][i], "value": noise}, "host"),
        ({"host": lambda _, i, __: f"h{i}", "type": lambda _, i, __: ["small", "big"][i % 2], "value": noise}, "host"),
        ({"host": lambda _, i, __: f"h{i}", "status": lambda *a: a[2].choice([200, 500]), "latency": noise}, "host"),
        (
            {
                "host": lambda _, i, __: f"h{i // 2}",
                "disk": lambda _, i, __: "/a/b"[i % 2 * 2 :],
                "a": noise,
                "b": noise,
            },
            ["host", "disk"],
        ),
    ],
)
def test_whole_vectors_are_left_as_they_are(columns, key):
    save(wide(**columns))
    settings, _ = proposed()
    assert (settings["key"], settings.get("interval")) == (key, None)
    config = Config.load("mahalo.toml")
    assert summary(config).problems(FileSample(Path("data")).read) == {}


@pytest.mark.parametrize(
    ("writer", "settings", "problem"),
    [
        (agents.telegraf, {"key": "tags.host", "time": "timestamp"}, "narrow"),
        (agents.prometheus_adapter, {"key": "labels.instance", "time": "timestamp"}, "narrow"),
        (agents.prometheus_adapter, {"key": "name", "time": "timestamp"}, "narrow"),
        (agents.collectd, {"key": "host", "time": "time", "vector": "values"}, "narrow"),
        (agents.metricbeat, {"key": "host.name", "time": "@timestamp"}, "narrow"),
        (agents.opentsdb, {"key": "tags.host", "time": "timestamp", "interval": 10, "metric": "metric"}, "mixed"),
        (agents.influx, {"key": "host", "interval": 10, "format": "influx", "features": ["memory"]}, "rejects"),
        (agents.influx, {"key": "cpu", "interval": 10, "format": "influx"}, "rejects"),
    ],
)
def test_a_config_that_misreads_its_input_has_a_problem(writer, settings, problem):
    save_fleet(writer)
    assert problem in summary(Config(input=settings)).problems(FileSample(Path("data")).read)


def test_a_long_file_without_a_config_gets_a_warning(caplog):
    long_table().write_csv("data")
    mahalo("backtest", "data", "--key", "box", "--time", "when")
    assert "mahalo init" in caplog.text


@pytest.mark.parametrize("writer", [agents.influx, agents.otlp_json])
def test_samples_without_an_interval_are_refused(writer):
    save_fleet(writer)
    assert "input.interval" in mahalo("score", "data", code=2).stderr


def test_labels_mark_intervals_and_halves_score_as_the_whole():
    table = long_table().with_columns(fault=(pl.col("reading") > 8e9).cast(int))
    table.write_csv("data")
    proposed()
    report = mahalo("backtest", "data", "-c", "mahalo.toml", "--label", "fault").stdout
    assert "1 of 1 labelled events were caught" in report
    whole = mahalo("score", "data", "-c", "mahalo.toml").stdout.splitlines()
    halves = []
    for part in table[:3001], table[3001:]:
        part.write_csv("part")
        halves += mahalo("score", "part", "-c", "mahalo.toml", "--state", "state").stdout.splitlines()
    assert len(halves) == len(whole) - 2 * 3  # Each host's last two intervals wait for the next file.
    assert [json.loads(line)["distance"] for line in halves] == pytest.approx(
        [json.loads(line)["distance"] for line in whole[:-6]]
    )
