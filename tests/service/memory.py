"""A cluster in memory, with the calls of `mahalo.kafka.cluster.Cluster`, and members that run on it step by step.

It has what commits and recovery rest on: atomic transactions, fencing, group generations and retention. Its
counterparts on a real broker are tested in tests/integration.
"""

import time
from collections import defaultdict
from contextlib import contextmanager
from types import SimpleNamespace

import msgspec

from mahalo.errors import ServiceError
from mahalo.incidents.similar import Library
from mahalo.kafka import control, store
from mahalo.kafka.cluster import Topic
from mahalo.kafka.group import OutOfRange
from mahalo.kafka.outputs import Outputs
from mahalo.notify.notifier import Notifier
from mahalo.observe.monitor import Monitor
from mahalo.service.member import Member
from mahalo.service.partition import Shared
from mahalo.service.watchdog import Watchdog

POLL_MESSAGES = 50


class MemoryCluster:
    """Each topic has one partition, and the latest member to join the one group owns it."""

    def __init__(self):
        self.logs = defaultdict(list)
        self.starts = defaultdict(int)
        self.committed = None
        self.generation = 0
        self.epochs = defaultdict(int)
        self.max_message_bytes = 1_000_000
        self.failures = []
        """What the next commits end in instead of succeeding: an exception, or False for a rebalance."""

    def append(self, topic, key, value):
        log = self.logs[topic]
        log.append(SimpleNamespace(topic=topic, offset=len(log), key=key, value=value, timestamp=1_700_000_000_000))

    def describe(self, topics):
        return {topic: Topic(f"id of {topic}", 1) for topic in topics}

    @contextmanager
    def reader(self, topic, partition, **_):
        log = self.logs[topic]
        yield SimpleNamespace(
            bounds=lambda: (self.starts[topic], len(log)),
            committed=lambda: self.committed,
            read=lambda start, end: [log[start:end]],
            read_all=lambda: [log[:]],
        )

    def topic_configs(self, topic):
        return {"max.message.bytes": "1000000"}

    def transactional_writer(self, id, batch_bytes):
        return Writer(self, id)

    def join(self, group, topic, listener):
        return Consumer(self, topic, listener)


class Writer:
    def __init__(self, cluster, id):
        self._cluster, self._id, self._epoch = cluster, id, None

    def fence(self):
        self._cluster.epochs[self._id] += 1
        self._epoch = self._cluster.epochs[self._id]

    def commit(self, messages, offset, task):
        cluster = self._cluster
        if self._epoch != cluster.epochs[self._id]:
            raise ServiceError(f"cannot {task}: fenced")
        if cluster.failures:
            if failure := cluster.failures.pop(0):
                raise failure
            return False
        if any(len(message.value or b"") > cluster.max_message_bytes for message in messages):
            raise ServiceError(f"cannot {task}: too large")
        if offset and offset.membership != cluster.generation:
            return False
        for message in messages:
            cluster.append(message.topic, message.key, message.value)
        if offset:
            cluster.committed = offset.offset
        return True

    def close(self):
        pass


class Consumer:
    """A member that is replaced is not told, as if it had been frozen."""

    def __init__(self, cluster, topic, listener):
        self._cluster, self._topic, self._listener = cluster, topic, listener
        self._generation, self._position, self._paused = None, 0, False

    def poll(self, seconds):
        if self._generation is None:
            self._cluster.generation += 1
            self._generation = self._cluster.generation
            self._listener.on_assigned({0})
        if self._paused:
            return {}
        if self._position < self._cluster.starts[self._topic]:
            raise OutOfRange([0])
        messages = self._cluster.logs[self._topic][self._position : self._position + POLL_MESSAGES]
        self._position += len(messages)
        return {0: messages} if messages else {}

    def membership(self):
        return self._generation

    def is_stable(self):
        return True

    def assignment(self):
        return {0}

    def position(self, partition):
        return self._position

    def seek(self, partition, offset):
        self._position = offset

    def pause(self, partitions):
        self._paused |= 0 in partitions

    def resume(self, partition):
        self._paused = False

    def close(self):
        pass


class ControlReader:
    partition_count = 1

    def __init__(self, cluster, config):
        self._notes, self._input = cluster.logs[control.topic(config)], cluster.logs[config.kafka.topic]
        self.watched, self.ends_at_start = [], {0: len(self._input)}

    @property
    def ends(self):
        return time.monotonic(), {0: len(self._input)}

    def since(self, offset):
        return [(each.offset, 0, msgspec.json.decode(each.value, type=control.Note)) for each in self._notes[offset:]]


class Service:
    """A real `Member`, and all that is under it. To kill it, stop calling it."""

    def __init__(self, cluster, config, outputs=None, publish=None, replayable=True, relearn=False):
        self.outcomes = []
        self._cluster, self._config = cluster, config
        self._notifier, self.watchdog, self.monitor = Notifier(config, publish), Watchdog(limit=1e9), Monitor(config)
        shared = Shared(
            config=config,
            cluster=cluster,
            brokers=1,
            sinks=[self.outcomes.append],
            library=Library(),
            notifier=self._notifier,
            outputs=outputs or Outputs(config.kafka),
            control=ControlReader(cluster, config),
            replayable=replayable,
            relearn=relearn,
        )
        self.member = Member(shared, self.monitor, self.watchdog)

    def run_until(self, condition):
        deadline = time.monotonic() + 120  # The first batch may wait for the compiler.
        while not condition():
            assert time.monotonic() < deadline
            self.member.step()
            time.sleep(0.001)
        return self

    def catch_up(self):
        """Run until the whole input is committed."""
        self.run_until(lambda: self.member.unready() is None)
        return self.run_until(lambda: self._cluster.committed == len(self._cluster.logs[self._config.kafka.topic]))

    def close(self):
        self._notifier.close(0)
        self.watchdog.close()


def snapshots(cluster, config):
    """What compaction would leave of the state topic."""
    latest = {message.key.decode(): message.value for message in cluster.logs[store.topic(config)]}
    return {name: value for name, value in latest.items() if value is not None}
