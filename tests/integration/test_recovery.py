"""Commands, changed settings, and state or offsets that are not as they were left."""

import signal

import numpy as np
import pytest
from kafka import OffsetAndMetadata, TopicPartition

from mahalo.errors import ServiceError, UserError
from mahalo.kafka import store
from mahalo.kafka.cluster import Cluster
from mahalo.pipeline import Pipeline
from mahalo.state.snapshot import loads
from tests.servers import wait_until
from tests.servers.kafka import Kafka
from tests.servers.service import assert_same_results, host_records
from tests.servers.webhook import Webhook


def statuses(detector, first_offset):
    """By key, the status of its first record from that offset of partition 0 on."""
    rows = [row for row in detector.results() if int(row["id"].split("@")[1].split(".")[0]) >= first_offset]
    return {row["key"]: row["status"] for row in reversed(rows)}


def run_over(detector, messages, total, **options):
    detector.produce(messages)
    with detector.running(**options):
        detector.settle(total)


def test_commands_reach_the_owner_survive_a_kill_and_name_who_does_not_answer(deploy):
    detector = deploy(partitions=2)
    assert "has never run" in detector.command("freeze", "--all").output
    detector.produce(host_records(400, faults=[(0, 380, 400)]))
    with Webhook() as detector.hook:
        member = detector.start()
        detector.hook.wait(1, timeout=120)
        detector.settle(2400)
        assert detector.command("accept", "h0").output == "Accepted 'h0'\n"
        detector.hook.wait(lambda requests: requests[-1].json["data"]["resolution"] == "accepted")
        assert detector.command("freeze", "--all").output == "Froze 6 keys\n"
        assert detector.command("resume", "h2").exit_code == detector.command("reset", "h1").exit_code == 0
        assert "there is no key 'h9'" in detector.command("reset", "h9").output
        member.kill()

        unanswered = detector.command("resume", "h3", "--timeout", "0")
        assert unanswered.exit_code == 1
        assert f"no answer from {detector.topic}[0], {detector.topic}[1]" in unanswered.output
        run_over(detector, host_records(10, start=400), 2460)

    pipeline = Pipeline(detector.config, "stored")
    for _, _, keys in store.stored(detector.config):
        for key in keys:
            pipeline.restore(key)
    baselines = {key: pipeline.models.baseline(key) for key in pipeline.models}
    assert {key for key, baseline in baselines.items() if baseline.frozen} == {"h0", "h4", "h5"}
    assert baselines["h1"].records <= 10


def test_unusable_state_is_refused_until_relearn_and_then_learned_from_the_topic(deploy):
    detector = deploy()
    run_over(detector, host_records(300), 1800)
    detector.kafka.produce(store.topic(detector.config), [{"key": b"key/h1#0", "value": b"MHLO\x01\0\0\0\0\0junk"}])
    refusing = detector.start()
    assert refusing.process.wait(120) == 2
    assert "key 'h1'" in refusing.log
    assert "mahalo run --relearn" in refusing.log

    detector.settings |= {"alarm.false_alarm_rate": 0.01, "model.half_life": 900}
    run_over(detector, host_records(5, start=300), 1830, relearn=True)
    assert statuses(detector, 1800) == {f"h{n}": "ok" for n in range(6)}

    detector.settings["model.preset"] = "classic"
    checked = detector.command("check")
    assert checked.exit_code == 1
    assert "preset was 'auto', is 'classic'" in checked.output
    with pytest.raises(UserError, match="preset was 'auto', is 'classic'"), detector.running() as ended:
        ended.exception(120)
    detector.produce(host_records(5, hosts=2, start=305))
    member = detector.start("--relearn")
    detector.settle(1840)
    member.stop()
    assert statuses(detector, 1830) == {"h0": "ok", "h1": "ok"}
    assert len(detector.results()) == 1840
    assert "6 stored keys carry on" in detector.command("check").output


def test_lost_moved_and_recreated_offsets_are_reported_and_keep_the_baselines(deploy, caplog):
    detector = deploy()
    partition, all_ok = TopicPartition(detector.topic, 0), {f"h{n}": "ok" for n in range(6)}
    run_over(detector, host_records(300), 1800)
    with detector.kafka.admin() as admin:
        detector.produce(host_records(10, start=300))
        admin.delete_records({partition: 1830})
        run_over(detector, [], 1860)
        assert "lost offsets 1800 to 1829 to retention" in caplog.text
        assert statuses(detector, 1830) == all_ok

        detector.produce(host_records(10, start=310))
        admin.alter_group_offsets(detector.group, {partition: OffsetAndMetadata(1908, "", -1)})
        run_over(detector, [], 1920)
        assert "moves from offset 1860 to 1908" in caplog.text
        assert len(detector.results()) == 1800 + 30 + 12

        admin.delete_topics([detector.topic])
        wait_until(lambda: not admin.create_topics([detector.topic], raise_errors=False)["topics"][0]["error_code"])
        admin.wait_for_topics([detector.topic])
    run_over(detector, host_records(400, start=320), 2400)
    assert "was recreated" in caplog.text
    assert [row["status"] for row in detector.results()[1842:]] == ["ok"] * 2400


def test_a_compacted_input_needs_no_replay(deploy):
    detector = deploy(topic_configs={"cleanup.policy": "compact"})
    member = detector.start().ready()
    detector.produce(host_records(300))
    detector.settle(1800)
    member.kill()
    assert [base.offset for _, base, _ in store.stored(detector.config)] == [1800]
    run_over(detector, host_records(10, start=300), 1860)
    assert_same_results(detector.results(), detector.uninterrupted()[0])


def test_large_snapshots_are_chunked_and_a_former_owner_cannot_write(deploy):
    detector = deploy()
    config, cluster = detector.config, Cluster(detector.config.kafka)
    store.prepare(cluster, config, 1)
    large, stores = np.random.default_rng(0).bytes(3_000_000), [store.StateStore(cluster, config, 0) for _ in range(3)]
    assert stores[0].take(lambda: None) == {}
    stores[0].commit({"a#1": large, "b": large, "c": large})
    assert loads(stores[1].take(lambda: None)["a#1"], bytes) == large
    stores[1].commit({"a#1": b"small", "b": None})
    with pytest.raises(ServiceError):
        stores[0].commit({"a#1": b"late"})
    assert {name: loads(data, bytes) for name, data in stores[2].take(lambda: None).items()} == {
        "a#1": b"small",
        "c": large,
    }
    for each in stores:
        each.close()


def test_a_key_that_moves_to_an_added_partition_warms_again_and_its_incident_resolves(deploy):
    detector = deploy()
    detector.produce(host_records(400, hosts=1, faults=[(0, 380, 400)]))
    with Webhook() as detector.hook, detector.running():
        detector.hook.wait(1, timeout=120)
        with detector.kafka.admin() as admin:
            admin.create_partitions({detector.topic: 2})
            wait_until(lambda: len(admin.describe_topics([detector.topic])[0]["partitions"]) == 2)
        detector.produce([message | {"partition": 1} for message in host_records(5, hosts=1, start=400)])
        detector.hook.wait(lambda requests: requests[-1].json["data"]["event"] == "resolved", timeout=120)
    assert [row["status"] for row in detector.results() if "[1]@" in row["id"]] == ["warming"] * 5


def test_a_broker_that_hangs_fails_the_health_check_then_ends_the_process(deploy, broker):
    detector = deploy({"kafka.give_up_after": 7}, Kafka(broker.address))
    member = detector.start().ready()
    broker.process.send_signal(signal.SIGSTOP)
    try:
        wait_until(lambda: member.get("/healthz")[0] == 503)
        assert member.process.wait(60) == 1
    finally:
        broker.process.send_signal(signal.SIGCONT)
    assert "has been stuck" in member.log
