"""Faults at random moments must leave the results of an uninterrupted run.

By default each kind of fault strikes once. MAHALO_CHAOS_FAULTS asks for more, and MAHALO_CHAOS_SEED for another order.
"""

import os
import random
import signal
import threading
import time
from collections import defaultdict
from contextlib import suppress

import pytest
from kafka import KafkaProducer
from kafka.admin import ConfigResource
from kafka.errors import RetriableError

from mahalo.kafka import store
from tests import agents
from tests.servers import wait_until
from tests.servers.kafka import Kafka
from tests.servers.service import assert_same_results, host_records
from tests.servers.webhook import Webhook

HOSTS, OUTAGE_EVERY = 12, 40
INFLUX = {"input.format": "influx", "input.time": None, "input.interval": "10s", "input.counters": ["net"]}


def whole_records(step, faults):
    return host_records(1, HOSTS, start=step, faults=faults)


def influx_lines(step, faults):
    return agents.messages(agents.influx, agents.scrapes(1, HOSTS, start=step, faults=faults))


class Chaos:
    def __init__(self, detector, broker, seed, messages):
        self.detector, self.broker, self.random, self.messages = detector, broker, random.Random(seed), messages
        self.members, self.partitions, self.steps, self.sent = [], 3, 0, 0
        self.quiet = threading.Event()
        self.producer = KafkaProducer(
            bootstrap_servers=broker.address, metadata_max_age_ms=500, linger_ms=10, reconnect_backoff_max_ms=200
        )

    def produce(self, steps, outages=True):
        """One host after another has an outage."""
        for step in range(self.steps, self.steps + steps):
            turn = step // OUTAGE_EVERY
            faults = [(turn % HOSTS, turn * OUTAGE_EVERY, turn * OUTAGE_EVERY + 15)] if outages and step > 300 else []
            for message in self.messages(step, faults):
                self.producer.send(self.detector.topic, **message)
                self.sent += 1
        self.steps += steps

    def keep_producing(self):
        while not self.quiet.wait(0.1):
            self.produce(2)

    def flowing(self):
        """Wait until the group has got past all that had been produced, so that the next fault meets a busy one."""
        goal = self.sent
        wait_until(lambda: self.running() and self.detector.committed() >= goal, "the group to make progress")

    def running(self):
        for member in self.members:
            assert member.process.poll() is None, member.log
        return True

    def group_size(self):
        with self.detector.kafka.admin() as admin, suppress(RetriableError):
            group = admin.describe_groups([self.detector.group])[self.detector.group]
            return len(group["members"]) if group["group_state"] == "Stable" else None

    def scale(self, size):
        while len(self.members) < size:
            self.members.append(self.detector.start())
        while len(self.members) > size:
            self.members.pop(self.random.randrange(len(self.members))).stop()
        wait_until(lambda: self.running() and self.group_size() == size, f"a group of {size}")
        for member in self.members:
            member.ready()

    def kill(self):
        size = len(self.members)
        self.members.pop(self.random.randrange(size)).kill()
        self.scale(size)

    def kill_during_a_snapshot(self):
        """Freeze the member until it is caught with a transaction open on the state topic."""
        self.scale(1)
        process, topic = self.members[0].process, store.topic(self.detector.config)
        with self.detector.kafka.admin() as admin:

            def caught():
                process.send_signal(signal.SIGSTOP)
                time.sleep(0.05)  # Let what it has sent arrive.
                ongoing = admin.list_transactions(state_filters=["Ongoing"])
                if topic in str(ongoing):
                    return True
                process.send_signal(signal.SIGCONT)
                return time.sleep(self.random.random() / 20)

            wait_until(caught, "an open transaction")
        self.kill()

    def freeze_until_evicted(self):
        self.scale(2)
        process = self.random.choice(self.members).process
        process.send_signal(signal.SIGSTOP)
        wait_until(lambda: self.group_size() == 1, "the eviction")
        self.flowing()
        process.send_signal(signal.SIGCONT)
        self.scale(2)

    def one_three_one(self):
        for size in 1, 3, 1:
            self.scale(size)
            if size > 1:
                self.flowing()

    def restart_the_broker(self):
        self.broker.kill()
        self.broker.start()

    def add_a_partition(self):
        self.partitions += 1
        with self.detector.kafka.admin() as admin:
            admin.create_partitions({self.detector.topic: self.partitions})

    def compact_then_kill(self):
        topic = store.topic(self.detector.config)
        eager = {"segment.ms": "1000", "min.cleanable.dirty.ratio": "0", "delete.retention.ms": "0"}
        with self.detector.kafka.admin() as admin:
            admin.alter_configs([ConfigResource("topic", topic, eager)])
        first = min(m.offset for m in self.detector.kafka.read(topic) if m.key == b"head#0" and m.partition == 0)
        wait_until(lambda: (0, first) not in {(m.partition, m.offset) for m in self.detector.kafka.read(topic)})
        self.kill()


def departures(rows):
    """By key and partition, the offset of each record after which the key went to another partition."""
    latest, found = {}, defaultdict(list)
    for row in sorted(rows, key=lambda row: row["time"]):
        key, (source, position) = row["key"], row["id"].split("@")
        if key in latest and latest[key][0] != source:
            found[key, latest[key][0]].append(latest[key][1])
        latest[key] = source, int(position.split(".")[0])
    return found


@pytest.mark.parametrize("assembled", [False, True], ids=["records", "samples"])
def test_faults_change_no_result_and_lose_no_incident(deploy, broker, assembled):
    detector = deploy(
        {"state.snapshot_every": "2s", **(INFLUX if assembled else {})}, Kafka(broker.address), partitions=3
    )
    seed = int(os.environ.get("MAHALO_CHAOS_SEED", 1))
    chaos = Chaos(detector, broker, seed, influx_lines if assembled else whole_records)
    faults = [chaos.kill, chaos.kill_during_a_snapshot, chaos.freeze_until_evicted, chaos.one_three_one]
    faults += [chaos.restart_the_broker, chaos.compact_then_kill]
    extra = max(int(os.environ.get("MAHALO_CHAOS_FAULTS", 0)) - len(faults) - 1, 0)
    faults += chaos.random.choices(faults, [4, 2, 2, 1, 1, 1], k=extra) + [chaos.add_a_partition] * (1 + extra // 30)
    if assembled:  # A key that moves leaves its open intervals behind, and the rest is no different for samples.
        faults = [fault for fault in faults if fault != chaos.add_a_partition] if extra else faults[:3]
    chaos.random.shuffle(faults)
    with Webhook() as detector.hook:
        chaos.produce(300)
        chaos.scale(1)
        chaos.flowing()
        feeder = threading.Thread(target=chaos.keep_producing, daemon=True)
        feeder.start()
        try:
            for number, fault in enumerate(faults, 1):
                time.sleep(chaos.random.random())
                print(
                    f"{time.strftime('%X')} seed {seed}, fault {number} of {len(faults)}: {fault.__name__}", flush=True
                )
                fault()
                chaos.flowing()
        finally:
            chaos.quiet.set()
            feeder.join()
        chaos.produce(200, outages=False)
        chaos.producer.close()
        detector.settle(chaos.sent)

        rows, incidents = detector.uninterrupted()
        assert len(rows) == (chaos.steps - 2 * assembled) * HOSTS  # The last two intervals are open.
        assert_same_results(results := detector.results(), rows)

        ids = {incident.id for incident in incidents}
        assert len(ids) >= 5

        def heard(event):
            return {data["id"]: data for r in detector.hook.requests if (data := r.json["data"])["event"] == event}

        # In one pass, an incident whose key has moved stays open until the key is back. The service must end it.
        left = departures(rows)
        moved = {it.id for it in incidents if any(offset >= it.offset for offset in left[it.key, it.source])}
        ending = moved | {it.id for it in incidents if it.resolution}
        with suppress(AssertionError):
            wait_until(lambda: heard("resolved").keys() >= ending and heard("opened").keys() >= ids, timeout=60)
        assert [incident for incident in incidents if incident.id in ending - heard("resolved").keys()] == []
        assert heard("opened").keys() == ids >= heard("resolved").keys()
        told = {event: heard(event) for event in ("opened", "resolved")}
        for incident in (incident for incident in incidents if incident.event != "updated"):
            said = told[incident.event][incident.id]
            if said["resolution"] == "expired":
                assert any(
                    said["last_offset"] <= it < incident.last_offset for it in left[incident.key, incident.source]
                )
            else:
                assert (said["last_offset"], said["alarms"]) == (incident.last_offset, incident.alarms)
        hung = sum(process.log.count("a commit has not ended") for process in detector.processes)
        print(f"{hung} commits timed out")
        print(f"{len(rows)} records, {len(results) - len(rows)} repeats, {len(ids)} incidents")
