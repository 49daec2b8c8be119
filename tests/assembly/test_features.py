"""What features are called, and what they hold."""

import random
from collections import Counter

import numpy as np
import pytest
from google.protobuf.json_format import ParseDict
from opentelemetry.proto.metrics.v1.metrics_pb2 import MetricsData

from tests import agents
from tests.assembly.feeding import T0, assemble, configured, features, sample

INFLUX = {"format": "influx", "time": None}
NANOSECONDS = f"{T0}000000000"
NET = [
    f"net,host=a,interface=eth0,zone=x rx=5i,tx=7 {NANOSECONDS}".encode(),
    f"net,host=a,interface=eth1,zone=x rx=50i,tx=70 {NANOSECONDS}".encode(),
    f"net,host=a,interface=lo,zone=x rx=500i,tx=700 {NANOSECONDS}".encode(),
    f"mem,host=a used=1 {NANOSECONDS}".encode(),
]
ETH0 = "{interface=eth0,zone=x}"


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"only": {"interface": "eth0"}}, {f"net.rx{ETH0}": 5, f"net.tx{ETH0}": 7, "mem.used": 1}),
        ({"sum_over": ["interface", "zone"]}, {"net.rx": 555, "net.tx": 777, "mem.used": 1}),
        ({"sum_over": ["interface"], "exclude": {"interface": "lo"}, "features": ["net.rx"]}, {"net.rx{zone=x}": 55}),
        ({"only": {"interface": ["e*0", "?o"]}, "ignore": ["net.tx", "mem"]}, {f"net.rx{ETH0}": 5}),
        ({"features": ["*.rx{*=lo*}"], "labels": ["zone"]}, {"net.rx{interface=lo}": 500}),
    ],
)
def test_tags_can_be_filtered_and_summed_over_in_any_format(settings, expected):
    assert features(NET, **INFLUX, **settings) == [expected]
    as_json = [
        {
            "t": T0,
            "name": "net",
            "tags": {"host": "a", "interface": name, "zone": "x"},
            "fields": {"rx": 5 * n, "tx": 7 * n},
        }
        for name, n in [("eth0", 1), ("eth1", 10), ("lo", 100)]
    ] + [{"t": T0, "name": "mem", "tags": {"host": "a"}, "fields": {"used": 1}}]
    mapping = {"key": "tags.host", "metric": "name", "tags": ["tags"], "values": ["fields"]}
    labels = {"labels": [f"tags.{name}" for name in settings.get("labels", [])]}
    assert features(as_json, **mapping, **settings | labels) == [expected]


def test_a_key_can_be_filtered_too():
    samples = [sample("test-1", 0, x=1), sample("web-1", 0, x=2)]
    assert features(samples, exclude={"host": "test-*"}) == [{"x": 2}]
    assert features(NET, **INFLUX, exclude={"host": "a"}) == []


def test_influx_as_it_may_be_written():
    lines = f'# Note\nmy\\ disk,host=a,path=C:\\,x up=t,note="1",value=2u {T0}000\n\nbroken\nload,host=a value=3 {T0}'
    assert features([lines.encode(), b"\xff"], **INFLUX) == [
        "malformed",
        "malformed",
        {"my disk.up{path=C:,x}": 1, "my disk{path=C:,x}": 2, "load": 3},
    ]


def test_text_in_influx_may_hold_line_ends_and_any_bytes():
    lines = b'log,host=a text="one\ntwo",n=1\nlog,host=a text="\xff",m=2'
    assert features([lines], **INFLUX) == [{"log.n": 1, "log.m": 2}]


def test_a_sample_without_a_time_has_its_messages():
    [vector] = assemble([b"load,host=a value=3"], configured(**INFLUX))
    assert vector.time + T0 == 1_800_000_000


def test_counters_become_rates_before_they_are_summed_and_a_reset_is_no_drop():
    totals = {"p": [0, 10, 30, 2, 12], "q": [1000, 1100, 1200, 1300, 1400]}
    samples = [sample("a", 10 * step, tag=tag, n=own[step], x=1) for step in range(5) for tag, own in totals.items()]
    found = features(samples, sum_over=["tag"], counters=["n"])
    assert [vector.get("n") for vector in found] == [None, 11, 12, None, 11]


def test_a_rate_goes_by_the_samples_own_times():
    samples = [sample("a", second, n=3 * second) for second in (1, 19, 21, 48)]
    assert features(samples, counters=["n"]) == [{"n": 3}] * 3


def test_several_fields_make_one_key():
    samples = [sample(host, 0, service=service, x=1) for host, service in [("a/b", "c"), ("a", "b/c"), ("a", None)]]
    found = assemble(samples, configured(key=["host", "service"]))
    assert [vector.reason or vector.key for vector in found] == ["bad_key", "a/b/c", "a\\/b/c"]


def test_a_long_name_is_cut_and_stays_distinct():
    [found] = features([sample("a", 0, tag="x" * 300 + end, v=1) for end in "pq"], tags=["tag"])
    assert [len(name) for name in found] == [256, 256]


def test_series_that_are_not_told_apart_are_counted():
    tally = Counter()
    assemble([sample("a", 0, disk=disk, x=x) for disk, x in [("p", 1), ("p", 1), ("q", 2)]], tally=tally)
    assert tally["mixed"] == 1


def test_events_give_what_numpy_gives():
    rng = random.Random(0)
    latencies = np.array([rng.lognormvariate(3, 1) for _ in range(2000)])
    statuses = np.array([rng.choice([200, 200, 404, 500, 503]) for _ in latencies])
    events = [
        sample("a", index / 200, ms=ms, status=status)
        for index, (ms, status) in enumerate(zip(latencies.tolist(), statuses.tolist(), strict=True))
    ]
    exact = {"count": 2000, "mean(ms)": latencies.mean(), "max(ms)": latencies.max(), "sum(ms)": latencies.sum()}
    exact |= {"share(status=500)": (statuses == 500).mean(), "share(status=5*|404)": (statuses > 200).mean()}
    close = {f"p{p}(ms)": np.percentile(latencies, p, method="inverted_cdf") for p in (50, 95, 99.9)}
    [found] = features(events, aggregate=[*exact, *close])
    assert {name: found[name] for name in exact} == pytest.approx(exact)
    assert {name: found[name] for name in close} == pytest.approx(close, rel=0.05)


@pytest.mark.parametrize("line", ["http,host=a,status={} ms=5", "http,host=a status={}i,ms=5"])
def test_a_share_is_of_a_tag_or_a_value(line):
    lines = [f"{line.format(status)} {T0 + 9}".encode() for status in (200, 500, 200, 200)]
    assert features(lines, **INFLUX, aggregate=["count", "share(status=500)"]) == [
        {"http.count": 4, "http.share(status=500)": 0.25}
    ]


def otlp(second, shape, data, point, protobuf, resource=None):
    attributes = [
        {"key": key, "value": value} for key, value in {"host": {"stringValue": "a"}, **(resource or {})}.items()
    ]
    points = [point | {"timeUnixNano": str((T0 + second) * 10**9)}]
    scope = {"metrics": [{"name": "m", shape: data | {"dataPoints": points}}]}
    message = {"resourceMetrics": [{"resource": {"attributes": attributes}, "scopeMetrics": [scope]}]}
    return ParseDict(message, MetricsData()).SerializeToString() if protobuf else message


CUMULATIVE, DELTA = {"aggregationTemporality": 2}, {"aggregationTemporality": 1}
NUMBERS = [{"asInt": "100"}, {"asDouble": 130.0}]
HISTOGRAMS = [{"count": "10", "sum": 50.0}, {"count": "30", "sum": 250.0}]


@pytest.mark.parametrize("protobuf", [False, True])
@pytest.mark.parametrize(
    ("shape", "data", "points", "expected"),
    [
        ("gauge", {}, NUMBERS, [{"m": 100}, {"m": 130}]),
        ("gauge", {}, [{"asInt": "0"}, {"asInt": "0", "flags": 1}], [{"m": 0}]),
        ("sum", CUMULATIVE, NUMBERS, [{"m": 100}, {"m": 130}]),
        ("sum", CUMULATIVE | {"isMonotonic": True}, NUMBERS, [{"m": 3}]),
        ("sum", DELTA | {"isMonotonic": True}, NUMBERS, [{"m": 10}, {"m": 13}]),
        ("histogram", CUMULATIVE, HISTOGRAMS, [{"m.count": 2, "m.mean": 10}]),
        ("histogram", CUMULATIVE, HISTOGRAMS[:1] * 2, [{"m.count": 0}]),
        (
            "exponentialHistogram",
            DELTA,
            [*HISTOGRAMS[:1], {"count": "5"}],
            [{"m.count": 1, "m.mean": 5}, {"m.count": 0.5}],
        ),
        ("summary", {}, HISTOGRAMS, [{"m.count": 2, "m.mean": 10}]),
    ],
)
def test_each_kind_of_otlp_metric(shape, data, points, expected, protobuf):
    messages = [otlp(10 * step, shape, data, point, protobuf) for step, point in enumerate(points)]
    assert features(messages, format="otlp", time=None) == expected


@pytest.mark.parametrize("protobuf", [False, True])
def test_the_senders_of_one_key_are_added_up_unless_their_attributes_are_asked_for(protobuf):
    data = CUMULATIVE | {"isMonotonic": True}
    messages = [
        otlp(
            second,
            "sum",
            data,
            {"asInt": str(pid * (1000 + second))},
            protobuf,
            {"process.pid": {"intValue": str(pid)}},
        )
        for second in (0, 10)
        for pid in (1, 2)
    ]
    assert features(messages, format="otlp", time=None) == [{"m": 3}]
    apart = features(messages, format="otlp", time=None, tags=["process"])
    assert apart == [{"m{process.pid=1}": 1, "m{process.pid=2}": 2}]


@pytest.mark.parametrize(
    ("writer", "settings"),
    [
        (agents.influx, INFLUX),
        (agents.otlp_protobuf, {"format": "otlp", "time": None, "key": "host.name"}),
        (agents.otlp_json, {"format": "otlp", "time": None, "key": "host.name"}),
        (agents.datadog, {"records": "series.points", "time": "points.0", "metric": "metric"}),
    ],
)
def test_a_damaged_message_raises_nothing(writer, settings):
    rng = random.Random(0)
    values = [message["value"] for message in agents.messages(writer, agents.scrapes(100))]
    for index, value in enumerate(values):
        if index % 2:
            place = rng.randrange(len(value))
            values[index] = value[:place] + rng.randbytes(rng.randrange(3)) + value[place + rng.choice([1, 1, 999]) :]
    reasons = Counter(vector.reason for vector in assemble([*values, None, b"", b"{}", b"[1]"], configured(**settings)))
    assert reasons[None] >= 150
    assert reasons["malformed"] > 20


def test_an_infinite_value_costs_only_its_own_feature():
    assert features([sample("a", 0, x=1, limit="+Inf")]) == [{"x": 1}]
