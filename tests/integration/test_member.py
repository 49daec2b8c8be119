"""Failures that a healthy broker will not produce on request are put into the service's own calls."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest
from kafka import KafkaConsumer, TopicPartition
from kafka.structs import MemberState

from mahalo.errors import ServiceError
from mahalo.kafka import committer, member, service
from mahalo.kafka.store import Store
from mahalo.observe.monitor import Monitor
from mahalo.records.messages import Decoder
from tests.servers import wait_until
from tests.servers.service import assert_same_results, host_records


@contextmanager
def running(detector, sinks=()):
    config, stop = detector.config, threading.Event()
    with ThreadPoolExecutor() as pool:
        ended = pool.submit(service.run, config, Monitor(config), sinks, stop)
        try:
            yield
        finally:
            stop.set()
            ended.result()


def fail(error):
    raise error


@pytest.mark.parametrize(
    ("owner", "method", "instead", "logged"),
    [
        (Store, "commit", lambda call: threading.Event().wait(600), "a commit has not ended"),
        (Store, "commit", lambda call: fail(ServiceError("fenced")), "goes back to its last commit: fenced"),
        (Store, "commit", lambda call: False, ""),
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
    monkeypatch.setattr(member, "RETRY_AFTER", 0)
    with running(detector):
        detector.settle(240)
        with monkeypatch.context() as patch:
            patch.setattr(committer, "COMMIT_LIMIT", 2)
            patch.setattr(member, "REJOIN_AFTER", 2)
            patch.setattr(owner, method, once)
            detector.produce(host_records(40, start=40))
            wait_until(lambda: struck.is_set() and logged in caplog.text)
        detector.produce(host_records(10, start=80))
        detector.settle(540)
    assert_same_results(detector.results(), detector.uninterrupted()[0])


def test_retention_that_overtakes_a_running_member_is_reported(deploy, caplog):
    detector, scoring, released = deploy(), threading.Event(), threading.Event()
    detector.produce(host_records(1))
    with running(detector, [lambda _: scoring.set() or released.wait(120)]):
        assert scoring.wait(120)
        for start in 1, 2, 3:  # A fetch that is under way takes only the first of these.
            detector.produce(host_records(1, start=start))
        with detector.kafka.admin() as admin:
            admin.delete_records({TopicPartition(detector.topic, 0): 20})
        released.set()
        detector.settle(24)
    assert "to 19 to retention" in caplog.text
