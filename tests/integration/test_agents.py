"""From an agent's messages, or Prometheus's history, to an incident that names the right metric."""

import json
import time
import tomllib
from pathlib import Path

import pytest
import requests

from mahalo.config.input import InputSettings
from mahalo.offline import prometheus as paging
from mahalo.records import scrapes
from tests import agents
from tests.commands import mahalo
from tests.servers import wait_until
from tests.servers.prometheus import Prometheus, node_exporter
from tests.servers.service import host_records
from tests.servers.webhook import Webhook


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def adopt_proposal(detector):
    proposal = mahalo("init", "--brokers", detector.kafka.address, "--topic", detector.topic)
    detector.settings |= {"input.key": None, "input.time": None}
    detector.settings |= {f"input.{name}": value for name, value in tomllib.loads(proposal.stdout)["input"].items()}
    return proposal.stderr


@pytest.mark.parametrize("writer", [agents.influx, agents.otlp_protobuf], ids=["influx", "otlp"])
def test_init_then_run_name_memory_when_a_process_takes_3_gb(deploy, writer):
    detector = deploy(partitions=3)
    detector.produce(history := agents.messages(writer, agents.scrapes(300)))
    assert "PROBLEM" not in adopt_proposal(detector)
    checked = detector.command("check")
    assert checked.exit_code == 0, checked.output
    assert "3: web-0, web-1, web-2" in checked.output
    with Webhook() as detector.hook:
        member = detector.start().ready()
        detector.settle(len(history))
        detector.produce(agents.messages(writer, agents.scrapes(30, start=300, faults=[(1, 305, 330)])))
        detector.hook.wait(1)
        incident = detector.hook.requests[0].json["data"]
        assert (incident["key"], incident["started"]) == ("web-1", agents.START + 305 * agents.PERIOD)
        assert (incident["causes"][0]["feature"], incident["labels"]) == ("mem.used", {"team": "shop"})
        wait_until(lambda: member.metric("mahalo_samples_total", "used") >= 3 * 330 * 5)
        assert member.metric("mahalo_input_problem") == member.metric("mahalo_rejects_total") == 0


@pytest.mark.parametrize(
    ("writer", "setting"),
    [
        (agents.influx, 'routing_tag = "host"'),
        (agents.telegraf, 'routing_tag = "host"'),
        (agents.otlp_json, "partition_metrics_by_resource_attributes"),
        (agents.collectd, "set Key"),
    ],
)
def test_keys_that_are_spread_over_partitions_fail_the_check(deploy, writer, setting):
    detector = deploy(partitions=3)
    detector.produce(agents.messages(writer, agents.scrapes(40), keyed=False))
    assert setting in adopt_proposal(detector)
    checked = detector.command("check")
    assert checked.exit_code == 1
    assert setting in checked.output.partition("FAIL spread")[2]


@pytest.mark.parametrize(("broken", "code"), [(4, 0), (18, 1)])
def test_more_than_a_few_rejects_fail_the_check(deploy, broken, code):
    detector = deploy()
    detector.produce(host_records(100 - broken, hosts=1) + [b'{"host": "h0", "ts": 1, "note": "text"}'] * broken)
    checked = detector.command("check")
    assert checked.exit_code == code
    assert f"{100 - broken}% of 100 records; {broken} rejected as no_features" in checked.output


def test_run_reports_what_check_would_fail(deploy):
    detector = deploy({"input.key": "tags.host", "input.time": "timestamp"}, partitions=3)
    detector.produce(agents.messages(agents.telegraf, agents.scrapes(40), keyed=False) + [b"?"] * 100)
    kinds = "narrow", "spread", "rejects"
    checked = detector.command("check").output
    assert all(f"FAIL {kind}" in checked for kind in kinds)
    member = detector.start().ready()
    for kind in kinds:
        member.logged(f"the input has a problem ({kind})")
        wait_until(lambda kind=kind: member.metric("mahalo_input_problem", kind) == 1)
    assert "routing_tag" in json.loads(member.get("/status.json")[1])["problems"]["spread"]


def test_history_from_a_prometheus_that_allows_only_small_queries(tmp_path):
    with node_exporter("cpu", "loadavg") as target:
        server = Prometheus(tmp_path, target)
        server.options = [*server.options, "--query.max-samples=200"]
        selector = '{__name__=~"node_(load.*|cpu_seconds_total)",cpu=~"0|"}'
        with server.running():
            server.wait_for("count_over_time(node_load1[1m]) > 24")
            until = round(time.time() - 1, 3)
            pages = list(paging.Prometheus(server.url, [selector, "node_load1"]).pages(86_400, until))
            query = {"query": "node_load1[1h]", "time": until}
            [expected] = requests.get(f"{server.url}/api/v1/query", query, timeout=30).json()["data"]["result"]
            read = [
                sample for page in pages for each in page if each.metric == expected["metric"] for sample in each.values
            ]
            assert len(pages) > 1
            assert read == [(second, float(value)) for second, value in expected["values"]]

            source = [server.url, "--select", selector, "--since", "1h"]
            said = mahalo("init", *source, "-o", "mahalo.toml").stderr
            assert (
                tomllib.loads(Path("mahalo.toml").read_text())["input"].items()
                >= {"key": "instance", "interval": "0.5s"}.items()
            )
            assert "features  11: " in said
            Path("mahalo.toml").write_text(Path("mahalo.toml").read_text() + "warmup = 12\n")
            assert "all warm by the end" in mahalo("backtest", *source, "-c", "mahalo.toml").stdout
            assert "a baseline for any key" in mahalo("fit", *source, "-c", "mahalo.toml").stdout

            wrong = mahalo("tune", server.url, "--select", "rate(up[1m])", "--since", "1h", "-c", "mahalo.toml", code=2)
            assert "not an expression" in wrong.stderr
            query = {
                "query": "node_cpu_seconds_total{cpu='0',mode='idle'}",
                "start": until - 8,
                "end": until,
                "step": 2,
            }
            answer = requests.get(f"{server.url}/api/v1/query_range", query, timeout=30).content
            batch = scrapes.saved(answer, InputSettings(key="instance", interval=2))
            assert (len(batch), batch.series.names[0].kind, batch.keys.at(0)) == (5, "cumulative", target)
