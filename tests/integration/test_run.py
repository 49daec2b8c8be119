"""The main job, through a real broker."""

import json

import pytest
from click.testing import CliRunner

from mahalo.cli import main
from mahalo.kafka import reader, store
from tests.servers import wait_until
from tests.servers.prometheus import Prometheus
from tests.servers.service import assert_same_results, host_records
from tests.servers.webhook import Webhook


def events(hook):
    return [(request.json["data"]["key"], request.json["data"]["event"]) for request in hook.requests]


def test_run_equals_score_and_reaches_prometheus_and_a_webhook(deploy, tmp_path):
    messages = host_records(700, faults=[(2, 400, 430)])
    detector = deploy(partitions=3)
    with Webhook() as detector.hook:
        member = detector.start().ready()
        detector.produce(messages)
        detector.settle(len(messages))
        wait_until(lambda: ("h2", "resolved") in events(detector.hook))
        assert [event for event in events(detector.hook) if event[1] != "updated"] == [
            ("h2", "opened"),
            ("h2", "resolved"),
        ]

    file = tmp_path / "hosts.jsonl"
    file.write_bytes(b"\n".join(message["value"] for message in messages))
    scored = CliRunner().invoke(main, ["score", str(file), "--key", "host", "--time", "ts"])
    expected = [json.loads(line) for line in scored.stdout.splitlines()]
    by_record = {(row["key"], row["time"]): row for row in detector.results()}
    assert len(by_record) == len(expected) == len(messages)
    # An incident's id follows from the position of its first alarm, which is another in a file.
    [in_file] = {row["incident"] for row in expected} - {None}
    [sent] = {request.json["data"]["id"] for request in detector.hook.requests}
    in_topic = {None: None, in_file: sent}
    assert_same_results(
        [by_record[row["key"], row["time"]] | {"id": i} for i, row in enumerate(expected)],
        [row | {"id": i, "incident": in_topic[row["incident"]]} for i, row in enumerate(expected)],
    )

    distances = [row["distance"] for row in expected if row["status"] == "ok"]
    with Prometheus(tmp_path, member.url.removeprefix("http://")).running() as prometheus:
        prometheus.wait_for(f"mahalo_alarms_total == {sum(row['alarm'] for row in expected)} > 30")
        prometheus.wait_for(f"mahalo_distance_count == {len(distances)}")
        assert prometheus.query("mahalo_distance_sum")[0][1] == pytest.approx(sum(distances))
    assert member.get("/healthz")[0] == 200
    member.stop()
    assert sorted(key.name for _, _, keys in store.stored(detector.config) for key in keys) == [
        f"h{n}" for n in range(6)
    ]


def test_a_new_group_pages_only_for_what_is_still_open_and_the_page_survives_a_kill(deploy):
    detector = deploy()
    detector.produce(host_records(700, faults=[(1, 400, 430), (3, 680, 700)]))
    with Webhook(status=503) as detector.hook:
        first = detector.start()
        detector.hook.wait(1, timeout=120, attempts=True)
        detector.produce(host_records(200, start=700))
        detector.settle(900 * 6)
        first.kill()
        detector.hook.status = 200
        detector.start()
        wait_until(lambda: ("h3", "resolved") in events(detector.hook))
        assert events(detector.hook)[0][1] != "resolved"
        assert {key for key, _ in events(detector.hook)} == {"h3"}


def test_a_key_field_that_does_not_follow_the_partitioning_is_reported(deploy):
    detector = deploy(partitions=2)
    detector.produce([message | {"partition": n % 2} for n, message in enumerate(host_records(20, hosts=3))])
    assert "arrive in several partitions" in detector.command("check").output
    detector.start().logged("does not follow the partitioning")


def test_the_reader_goes_back_by_time_or_count_and_leaves_no_group(deploy):
    detector = deploy()
    detector.produce([message | {"timestamp_ms": 1000} for message in host_records(5)] + host_records(2))

    def count(**limits):
        return sum(len(batch) for _, batch, _ in reader.read(detector.config, **limits))

    assert (count(), count(since=3600), count(last=5), count(since=0)) == (42, 12, 5, 0)
    with detector.kafka.admin() as admin:
        assert detector.group not in str(admin.list_groups())
