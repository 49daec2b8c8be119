"""What takes three brokers or long waits. `make chaos` runs these."""

import os
import resource
import signal
import time

import pytest
from kafka import KafkaProducer

from mahalo.kafka import topics
from mahalo.kafka.cluster import Cluster
from tests.servers import wait_until
from tests.servers.kafka import Kafka
from tests.servers.service import HASTY, assert_same_results, host_records

pytestmark = pytest.mark.skipif("MAHALO_CHAOS_FAULTS" not in os.environ, reason="`make chaos` runs it")

HOSTS, PARTITIONS = 12, 6
GRACE = 30
"""Seconds by which the group may be later than a plain producer."""


class Traffic:
    """Writes to every partition, with a producer that has kafka-python's default timeouts."""

    def __init__(self, detector, brokers):
        self._detector, self._steps = detector, 0
        self._producer = KafkaProducer(bootstrap_servers=[broker.address for broker in brokers], linger_ms=10)
        self.members = []

    def send(self, steps):
        messages = host_records(steps, HOSTS, start=self._steps)
        topic = self._detector.topic
        sent = [self._producer.send(topic, partition=n % PARTITIONS, **each) for n, each in enumerate(messages)]
        self._steps += steps
        for future in sent:
            future.get(120)

    def settle(self):
        def committed():
            for member in self.members:
                assert member.process.poll() is None, member.log
            return self._detector.committed() == self._steps * HOSTS

        self._detector.kafka.afresh()
        try:
            wait_until(committed, "the group to commit all that was sent", timeout=3 * GRACE)
        except AssertionError:
            for member in self.members:
                print(member.log, member.get("/readyz"), "lag:", member.metric("mahalo_lag_messages"))
            raise

    def close(self):
        self._producer.close()


def test_killed_and_frozen_brokers_lose_nothing_and_stall_nothing(deploy, three_brokers):
    addresses = [broker.address for broker in three_brokers]
    settings = {"kafka.brokers": addresses, "state.snapshot_every": "5s"} | dict.fromkeys(HASTY)
    detector = deploy(settings, Kafka(addresses[0]), partitions=PARTITIONS, replicas=3)
    traffic = Traffic(detector, three_brokers)
    traffic.members = [detector.start(), detector.start()]
    traffic.send(300)
    traffic.settle()
    cluster, config = Cluster(detector.config.kafka), detector.config
    made = [topic.name for topic in topics.own(config, PARTITIONS) + topics.outputs(config, PARTITIONS)]
    assert [topic.replicas for topic in cluster.describe(made).values()] == [3] * 5

    def whole():
        with detector.kafka.admin() as admin:
            partitions = [partition for topic in admin.describe_topics() for partition in topic["partitions"]]
        return all(len(each["isr_nodes"]) == 3 and each["leader_id"] == each["replica_nodes"][0] for each in partitions)

    lags = []
    for fault in "frozen", "killed", "frozen, as a member is replaced":
        for node, broker in enumerate(three_brokers):
            for member in traffic.members:
                member.ready()
            traffic.send(5)
            broker.kill() if fault == "killed" else broker.process.send_signal(signal.SIGSTOP)
            began = time.monotonic()
            if "replaced" in fault:
                traffic.members.pop(0).kill()
                traffic.members.append(detector.start())
            traffic.send(5)
            produced = time.monotonic() - began
            detector.kafka = Kafka(addresses[node - 1])  # The cluster has given up the lost broker by now.
            traffic.settle()
            committed = time.monotonic() - began
            delays = f"produced after {produced:.0f} s, committed after {committed:.0f} s"
            print(f"broker {node} {fault}: {delays}", flush=True)
            lags.append(committed - produced)
            for member in traffic.members:
                member.ready()
            broker.start() if fault == "killed" else broker.process.send_signal(signal.SIGCONT)
            wait_until(whole, "the broker to lead its partitions again")
    traffic.send(5)
    traffic.settle()
    traffic.close()
    rows, _ = detector.uninterrupted()
    assert_same_results(results := detector.results(), rows)
    print(f"{len(rows)} records, {len(results) - len(rows)} repeats")
    assert max(lags) < GRACE


def test_a_member_holds_500_partitions_where_the_soft_limit_is_1024_descriptors(deploy):
    detector = deploy(dict.fromkeys(HASTY), partitions=500)
    detector.produce([message | {"partition": n} for n, message in enumerate(host_records(1, hosts=500))])
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (1024, hard))
    try:
        member = detector.start()
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))
    wait_until(lambda: member.process.poll() is not None or detector.committed() == 500, timeout=600)
    assert member.metric("mahalo_partitions") > 0
    assert len(detector.results()) >= 500
    print(*(line for line in member.get("/metrics")[1].splitlines() if line.startswith("process_")), sep="\n")
    member.stop()
