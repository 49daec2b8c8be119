"""Clusters that somebody else has set up: topics made beforehand, limits, policies and silent addresses."""

import json
import signal
import socket
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from kafka import KafkaAdminClient, errors
from kafka.producer.sender import Sender

from mahalo.errors import ServiceError, UserError
from mahalo.kafka import client, connection, control, patches, reader, store, topics
from mahalo.kafka.cluster import Cluster, NewTopic
from mahalo.service import agreement, member
from tests.servers import wait_until
from tests.servers.service import assert_same_results, host_records
from tests.servers.webhook import Webhook


@pytest.mark.parametrize(("purpose", "policy"), [("state", "delete"), ("labels", "compact,delete")])
def test_a_topic_that_would_forget_is_refused_even_if_vouched_for(deploy, kafka, purpose, policy):
    detector = deploy({"kafka.assume_compacted": True})
    name = kafka.topic(configs={"cleanup.policy": policy}, name=f"{detector.group}-{purpose}")
    problem = f"topic {name} would lose what it holds: its cleanup.policy is {policy}"
    checked = detector.command("check")
    assert (checked.exit_code, problem in checked.output) == (1, True)
    with pytest.raises(UserError, match=problem), detector.running() as ended:
        ended.exception(120)


def test_snapshots_fit_a_topic_with_a_small_limit(deploy, kafka, caplog):
    detector = deploy({"model.warmup": 120})
    kafka.topic(configs={"cleanup.policy": "compact", "max.message.bytes": "100000"}, name=f"{detector.group}-state")
    for start in 0, 200:
        detector.produce(host_records(200, hosts=2, width=100, start=start))
        with detector.running():
            detector.settle(2 * start + 400)
        [(_, base, keys)] = store.stored(detector.config)
        assert (base.offset, [key.size > 200_000 for key in keys]) == (2 * start + 400, [True, True])
    assert "goes back" not in caplog.text
    assert_same_results(detector.results(), detector.uninterrupted()[0])


def test_a_topic_is_created_without_the_settings_that_are_forbidden(deploy, monkeypatch):
    """As by a broker's create.topic.policy, which takes a Java class."""

    def create_topics(admin, wanted, **options):
        [topic] = wanted.values()
        if forbidden & topic["configs"].keys():
            return {"topics": [{"error_code": errors.PolicyViolationError.errno, "error_message": reason}]}
        return real(admin, wanted, **options)

    detector, real, reason = deploy(), KafkaAdminClient.create_topics, "Not on this plan. " * 30 + "Ask your admin."
    monkeypatch.setattr(KafkaAdminClient, "create_topics", create_topics)
    forbidden = {"cleanup.policy"}
    assert reason in detector.command("check").output

    forbidden = {"segment.bytes", "min.cleanable.dirty.ratio"}
    assert detector.command("check").exit_code == 0
    cluster = Cluster(detector.config.kafka)
    assert not cluster.describe([store.topic(detector.config)])[store.topic(detector.config)].partitions
    store.prepare(cluster, detector.config, 1)
    configs = cluster.topic_configs(store.topic(detector.config))
    assert [configs[name] for name in ("cleanup.policy", "segment.ms", "min.cleanable.dirty.ratio")] == [
        "compact",
        "600000",
        "0.5",
    ]


def test_the_brokers_own_reason_is_shown(deploy):
    config = deploy().config
    with pytest.raises(ServiceError, match=r"replicas=1.*Invalid value soon for configuration retention\.ms"):
        topics.prepare(Cluster(config.kafka), config, NewTopic("refused", needed={"retention.ms": "soon"}))


def test_state_is_written_with_a_codec_that_the_broker_takes(deploy, monkeypatch, caplog):
    """Apache Kafka takes every codec, so its answer is replaced."""

    def complete(sender, batch, response):
        if sender._accumulator.config["compression_attrs"] == 3:  # lz4
            response.error_code = errors.UnsupportedCompressionTypeError.errno
        real(sender, batch, response)

    detector, real = deploy(), Sender._complete_batch
    monkeypatch.setattr(Sender, "_complete_batch", complete)
    monkeypatch.setattr(member, "RETRY_AFTER", 0)
    detector.produce(host_records(3))
    with detector.running():
        detector.settle(18)
    assert "the brokers refuse lz4; trying gzip" in caplog.text


def test_a_silent_address_fails_no_client_and_is_waited_for_once(deploy, kafka, monkeypatch):
    monkeypatch.setitem(connection._SHARED, "bootstrap_timeout_ms", 4000)
    with socket.create_server(("127.0.0.1", 0)) as frozen:  # The kernel accepts for it, as for a stopped process.
        brokers = [f"127.0.0.1:{frozen.getsockname()[1]}", kafka.address]
        monkeypatch.setattr(patches, "_failed_at", {("127.0.0.1", int(kafka.address.rpartition(":")[2])): 1.0})
        settings = deploy({"kafka.brokers": brokers}).config.kafka
        for make in [client.admin, client.consumer, client.producer] * 2:
            make(settings).close()
        frozen.setblocking(False)
        frozen.accept()[0].close()
        with pytest.raises(BlockingIOError):
            frozen.accept()


def test_a_start_that_meets_a_broker_without_an_answer_begins_again(deploy, monkeypatch, caplog):
    def bounds(*arguments):
        if timeouts:
            raise timeouts.pop()
        return real(*arguments)

    detector, real, timeouts = deploy(), client.bounds, [errors.KafkaTimeoutError()]
    monkeypatch.setattr(client, "bounds", bounds)
    detector.produce(host_records(3))
    with detector.running():
        detector.settle(18)
    assert "starting again" in caplog.text


@pytest.mark.parametrize("codec", ["zstd", "gzip", "lz4"])
def test_messages_that_expand_enormously_are_rejected_in_bounded_memory(deploy, codec):
    detector = deploy()
    huge, large = b" " * 100_000_000, b" " * 5_000_000
    messages = [*host_records(1, hosts=1), huge, *[large] * 30, *host_records(1, hosts=1, start=1)]
    detector.produce(messages, compression_type=codec, max_request_size=1 << 30, batch_size=1)
    tracemalloc.start()
    try:
        batches = [(len(batch), [*batch.rejects.values()]) for _, batch, _ in reader.read(detector.config)]
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert sum(rows for rows, _ in batches) == 33
    assert [reject.reason for _, rejects in batches for reject in rejects] == ["too_large"] * 31
    assert peak < len(huge)


def test_one_message_of_wide_keys_is_committed_within_the_memory_limit(deploy):
    detector = deploy({"state.max_memory": "100MB", "state.max_keys": 1000, "kafka.results_topic": None}, partitions=2)
    values = np.random.default_rng(0).integers(9, size=(18, 800)).tolist()
    records = [{"host": f"h{n}", "ts": 1_700_000_000, "v": row} for n, row in enumerate(values)]
    detector.produce([json.dumps(records).encode()])
    checked = detector.command("check")
    assert (checked.exit_code, "FAIL memory" in checked.output) == (1, True)
    with detector.running():
        detector.settle(1)
    sizes = [key.size for _, _, keys in store.stored(detector.config) for key in keys]
    assert 0 < sum(sizes) < 50e6


def test_two_detectors_in_one_group_report_each_other(deploy, monkeypatch, caplog):
    monkeypatch.setattr(control, "GREET_EVERY", 0.2)
    monkeypatch.setattr(agreement, "ROLLOUT", 1)
    detector = deploy()
    with detector.running():
        detector.settings["input.ignore"] = ["x0"]
        with detector.running():
            wait_until(lambda: "differs in input.ignore; two detectors on one topic" in caplog.text)


def test_sighup_takes_a_good_config_and_survives_a_bad_one(deploy):
    def reload(text):
        file.write_text(text)
        process.process.send_signal(signal.SIGHUP)

    detector = deploy()
    file = Path(detector.file)
    process, original = detector.start().ready(), file.read_text()
    detector.produce(host_records(300))
    detector.settle(1800)
    reload("not = toml = at all")
    process.logged("carrying on with the old config")
    reload(f'{original}\nmodel.season = "1d"')
    process.logged("model.season, model.timezone cannot change while the process runs")
    with Webhook() as hook:
        reload(f'{original}\nalarm.false_alarm_rate = 0.0001\n[[notify]]\nurl = "{hook.url}"')
        process.logged("alarm.false_alarm_rate was 0.001, is 0.0001")
        detector.produce(host_records(30, start=300, faults=[(1, 305, 330)]))
        assert hook.wait(1)[0].json["data"]["key"] == "h1"
    assert process.metric("mahalo_promised_alarm_ratio") == 0.0001
    process.stop()
    assert len(detector.results()) == 1980
