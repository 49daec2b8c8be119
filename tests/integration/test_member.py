"""Failures that a healthy broker will not produce on request are put into the service's own calls."""

import threading

import pytest
from kafka import KafkaConsumer, TopicPartition
from kafka.errors import KafkaConnectionError
from kafka.net.compat import KafkaNetClient
from kafka.structs import MemberState

from mahalo.errors import ServiceError
from mahalo.kafka import store
from mahalo.kafka.cluster import Cluster
from mahalo.kafka.store import StateStore
from mahalo.records.messages import Decoder
from mahalo.service import committer, member
from tests.servers import wait_until
from tests.servers.service import assert_same_results, host_records


@pytest.fixture(autouse=True)
def hasty(monkeypatch):
    monkeypatch.setattr(member, "RETRY_AFTER", 0)
    monkeypatch.setattr(committer, "COMMIT_EVERY", 0.1)


def fail(error):
    raise error


@pytest.mark.parametrize(
    ("owner", "method", "instead", "logged"),
    [
        (StateStore, "commit", lambda call: threading.Event().wait(600), "a commit has not ended"),
        (StateStore, "commit", lambda call: fail(ServiceError("fenced")), "goes back to its last commit: fenced"),
        (StateStore, "commit", lambda call: False, ""),
        (Decoder, "batches", lambda call: fail(ServiceError("the registry is down")), "waits: the registry"),
        (KafkaConsumer, "group_metadata", lambda call: call()._replace(state=MemberState.REBALANCING), "afresh"),
    ],
    ids=["hung commit", "failed commit", "refused commit", "registry down", "stranded join"],
)
def test_the_service_recovers_by_itself(deploy, monkeypatch, caplog, owner, method, instead, logged):
    detector, real, struck = deploy({"model.warmup": 20}), getattr(owner, method), threading.Event()

    def once(*arguments):
        if struck.is_set():
            return real(*arguments)
        struck.set()
        return instead(lambda: real(*arguments))

    detector.produce(host_records(40))
    with detector.running():
        detector.settle(240)
        with monkeypatch.context() as patch:
            patch.setattr(committer, "COMMIT_LIMIT", 1)
            patch.setattr(member, "REJOIN_AFTER", 1)
            patch.setattr(owner, method, once)
            detector.produce(host_records(40, start=40))
            wait_until(lambda: struck.is_set() and logged in caplog.text)
        detector.produce(host_records(10, start=80))
        detector.settle(540)
    assert_same_results(detector.results(), detector.uninterrupted()[0])


def test_a_commit_outlasts_a_refused_connection(deploy, monkeypatch):
    detector, real, refusals = deploy(), KafkaNetClient.await_ready, [KafkaConnectionError()]
    cluster = Cluster(detector.config.kafka)
    store.prepare(cluster, detector.config, 1)
    writer = StateStore(cluster, detector.config, 0)
    writer.take(lambda: None)
    monkeypatch.setattr(KafkaNetClient, "await_ready", lambda *it: fail(refusals.pop()) if refusals else real(*it))
    assert committer.in_background(lambda: writer.commit({"a": 1})).result(20)
    assert not refusals
    writer.close()


def test_a_command_does_not_change_the_results_that_are_repeated(deploy, monkeypatch):
    detector, real, failures = deploy({"model.warmup": 20}), StateStore.commit, [ServiceError("fenced")]
    detector.produce(host_records(40))
    with detector.running():
        detector.settle(240)
        for name in "COMMIT_EVERY", "FIRST_ROUND", "REPLAY_SECONDS":
            monkeypatch.setattr(committer, name, 1e9)
        detector.produce(host_records(10, start=40))
        wait_until(lambda: len(detector.results()) == 300)
        monkeypatch.setattr(StateStore, "commit", lambda *it: fail(failures.pop()) if failures else real(*it))
        assert detector.command("reset", "--all").output == "Reset 6 keys\n"
    assert len(detector.results()) > 300
    assert_same_results(detector.results(), detector.uninterrupted()[0])


def test_a_dead_letter_that_its_topic_refuses_takes_nothing_else_with_it(deploy, kafka, caplog):
    letters = kafka.topic(configs={"max.message.bytes": "2000"})
    detector = deploy({"kafka.dead_letter_topic": letters})
    with detector.running():
        detector.produce([b"x" * 5000])
        detector.settle(1)
        detector.produce([b"small", *host_records(1)])
        detector.settle(8)
    assert "too large" in caplog.text
    assert len(detector.results()) == 8
    assert [message.value for message in kafka.read(letters)] == [b"small"]


def test_retention_that_overtakes_a_running_member_is_reported(deploy, caplog):
    detector, scoring, released = deploy(), threading.Event(), threading.Event()
    detector.produce(host_records(1))
    with detector.running(sinks=[lambda _: scoring.set() or released.wait(120)]):
        assert scoring.wait(120)
        for start in 1, 2, 3:  # A fetch that is under way takes only the first of these.
            detector.produce(host_records(1, start=start))
        with detector.kafka.admin() as admin:
            admin.delete_records({TopicPartition(detector.topic, 0): 20})
        released.set()
        detector.settle(24)
    assert "to 19 to retention" in caplog.text
