"""`mahalo run`: a member of a consumer group, with a pipeline for each partition that it is given."""

import logging
import threading
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager

import numpy as np
from kafka import ConsumerRebalanceListener, TopicPartition, errors
from kafka.coordinator.assignors.sticky.sticky_assignor import StickyPartitionAssignor
from kafka.structs import MemberState

from mahalo.config import Config
from mahalo.errors import ServiceError
from mahalo.kafka import client, store
from mahalo.kafka.control import Lookout
from mahalo.kafka.labels import LabelTopic
from mahalo.kafka.outputs import Outputs
from mahalo.kafka.partition import Partition, Shared
from mahalo.kafka.watchdog import Watchdog
from mahalo.notify.notifier import Notifier
from mahalo.observe.monitor import Monitor
from mahalo.pipeline import Sink

log = logging.getLogger(__name__)

GROUP_SETTINGS = {
    "session_timeout_ms": 10_000,  # A killed member's partitions wait this long for a new owner.
    "heartbeat_interval_ms": 1000,
    "metadata_max_age_ms": 5000,  # Added partitions are noticed within this time.
    "partition_assignment_strategy": (StickyPartitionAssignor,),
    "auto_offset_reset": "none",
    "max_partition_fetch_bytes": 4 << 20,
}
TEND_EVERY, REPORT_EVERY = 0.05, 1.0
REJOIN_AFTER = 20.0
RETRY_AFTER = 3.0
"""Long enough for an evicted member to hear of it, rather than take a partition back from its new owner."""
HANDOVER, SHUTDOWN = 3.0, 15.0


def run(
    config: Config,
    monitor: Monitor,
    sinks: Sequence[Sink] = (),
    stop: threading.Event | None = None,
    relearn: bool = False,
) -> None:
    """Score the topic until `stop` is set. With `relearn`, stored state that cannot be used is discarded."""
    topic = client.input_topic(config)
    monitor.unready = lambda: "connecting to Kafka"
    with client.admin(config.kafka) as cluster:
        count = len(client.partitions(cluster, topic))
    store.prepare(config, count)
    with ExitStack() as stack:
        watchdog = stack.enter_context(closing(Watchdog(config.kafka.give_up_after)))
        notifier = Notifier(config, stack.enter_context(client.publisher(config)))
        stack.callback(notifier.close, 0)
        labels = stack.enter_context(closing(LabelTopic(config)))
        labels.follow()
        if (policy := store.cleanup_policy(config, topic)) is None:
            log.warning("topic %s is taken not to be compacted: DescribeConfigs on it is not allowed", topic)
        shared = Shared(
            config=config,
            sinks=[monitor, labels.remember, *sinks],
            library=labels.library,
            notifier=notifier,
            outputs=stack.enter_context(closing(Outputs(config.kafka, count))),
            lookout=stack.enter_context(closing(Lookout(config, lambda: watchdog.progress("reaching the brokers")))),
            watchdog=watchdog,
            compacted="compact" in (policy or ""),
            relearn=relearn,
        )
        member = stack.enter_context(closing(Member(shared, monitor)))
        monitor.unhealthy, monitor.unready, monitor.deliveries = watchdog.stuck, member.unready, notifier.deliveries
        watchdog.expect("polling")
        watchdog.expect("reaching the brokers")
        log.info("reading %s in group %s", topic, client.group(config))
        with client.explained(f"read topic {topic} in group {client.group(config)}"):
            while not (stop and stop.is_set()):
                watchdog.progress("polling")
                member.step()
        member.shut_down()


class Member(ConsumerRebalanceListener):  # type: ignore[misc]
    """The client calls the `on_` methods on its own thread, but only while `step` waits in `poll`."""

    def __init__(self, shared: Shared, monitor: Monitor) -> None:
        self._shared, self._monitor, config = shared, monitor, shared.config
        self._partitions: dict[TopicPartition, Partition] = {}
        self._tended = self._next_report = self._stable = time.monotonic()
        self._joined = False
        self._consumer = client.consumer(config.kafka, group_id=client.group(config), **GROUP_SETTINGS)
        self._consumer.subscribe([client.input_topic(config)], listener=self)

    def step(self) -> None:
        busy = any(not partition.live or partition.journal.round for partition in self._partitions.values())
        # The client repeats a join that ends between two polls, so poll for long while there is one.
        self._poll(timeout=1.0 if not self._joined else TEND_EVERY if busy else 0.5)
        now, member = time.monotonic(), self._consumer.group_metadata()
        self._joined = self._joined and member.state == MemberState.STABLE
        self._shared.watchdog.expect("joining the group", pending=not self._joined)
        if self._joined:
            self._stable = now
            if now > self._tended + TEND_EVERY:
                self._tended = now
                self._tend()
        elif now > self._stable + REJOIN_AFTER:
            log.warning("the group's rebalance does not end; joining afresh")  # The client can strand a leader.
            self._stable = now
            self._drop(self._partitions)
            self._consumer.unsubscribe()
            self._consumer.subscribe([client.input_topic(self._shared.config)], listener=self)

    def unready(self) -> str | None:
        if not self._joined:
            return "joining the group"
        return next((f"recovering {it.source}" for it in list(self._partitions.values()) if not it.live), None)

    def on_partitions_revoked(self, revoked: set[TopicPartition]) -> None:
        """Commit, so that a new owner repeats nothing. State stays in memory, as most partitions come back."""
        if self._joined:
            self._joined = False
            self._commit_all(time.monotonic() + HANDOVER)

    def on_partitions_lost(self, lost: set[TopicPartition]) -> None:
        log.warning("the group has evicted this member; joining again")
        self._joined = False
        self._drop(self._partitions)

    def on_partitions_assigned(self, assigned: set[TopicPartition]) -> None:
        self._drop(self._partitions.keys() - assigned)
        for id in assigned:
            partition = self._partitions.get(id)
            self._consumer.seek(id, partition.journal.offset if partition and partition.live else 0)
            if not (partition and partition.live):
                self._consumer.pause(id)
        self._shared.lookout.watched, self._joined = list(assigned), True

    def shut_down(self) -> None:
        """Deliver what is pending, commit, and store as many keys as time allows: the rest are replayed."""
        deadline = time.monotonic() + SHUTDOWN
        self._shared.notifier.close()
        for partition in self._live().values():
            if partition.journal.pipeline.roster.changed:
                partition.begin_round()
        done = self._joined and self._commit_all(deadline)
        while done and any(partition.journal.round for partition in self._live().values()):
            done = self._commit_all(deadline)
        log.info("stopped" if done else "stopped; the next start reads the latest records again")

    def close(self) -> None:
        self._joined = False
        self._drop(self._partitions)
        self._consumer.close(autocommit=False, timeout_ms=2000)

    def _poll(self, timeout: float) -> None:
        try:
            polled = self._consumer.poll(timeout * 1000)
        except errors.OffsetOutOfRangeError as error:
            for id in error.args[0]:
                self._restart(id, "its next offset is no longer in the topic")
            return
        except errors.RetriableError as error:
            log.warning("polling failed and is tried again: %s", error)
            time.sleep(1)
            return
        for id, messages in polled.items():
            partition = self._partitions[id]
            try:
                partition.process(messages)
            except ServiceError as error:
                log.warning("%s waits: %s", partition.source, error)
                self._consumer.seek(id, partition.journal.offset)
                time.sleep(1)
            else:
                stamps = [message.timestamp for message in messages[:: len(messages) // 64 + 1]]
                self._monitor.took(time.time() - np.array(stamps) / 1000)

    def _tend(self) -> None:
        member = self._consumer.group_metadata()
        for id in self._consumer.assignment():
            if id not in self._partitions:
                self._partitions[id] = Partition(self._shared, id)
            partition = self._partitions[id]
            with self._restarting(id):
                if not partition.live and partition.start():
                    self._consumer.seek(id, partition.journal.offset)
                    self._consumer.resume(id)
                if partition.live:
                    partition.tend(self._consumer.position(id, 0) or partition.journal.offset, member)
        if (began := time.monotonic()) > self._next_report:
            self._monitor.report({partition.source: partition.report() for partition in self._live().values()})
            self._next_report = began + max(REPORT_EVERY, 20 * (time.monotonic() - began))  # Slow in a storm.

    def _commit_all(self, deadline: float) -> bool:
        """Whether every partition was committed in time."""
        member, live, committed = self._consumer.group_metadata(), self._live(), []
        for id, partition in live.items():
            with self._dropping(id):
                if partition.finish(deadline):
                    partition.commit(member)
        for id, partition in self._live().items():
            with self._dropping(id):
                committed.append(partition.finish(deadline))
        return sum(committed) == len(live) and time.monotonic() < deadline

    def _live(self) -> dict[TopicPartition, Partition]:
        return {id: partition for id, partition in self._partitions.items() if partition.live}

    @contextmanager
    def _restarting(self, id: TopicPartition) -> Iterator[None]:
        try:
            yield
        except client.Denied:
            raise
        except (ServiceError, errors.RetriableError) as error:
            self._restart(id, str(error))

    @contextmanager
    def _dropping(self, id: TopicPartition) -> Iterator[None]:
        try:
            yield
        except ServiceError as error:
            log.warning("%s", error)
            self._drop([id])

    def _restart(self, id: TopicPartition, reason: str) -> None:
        """Whatever went wrong, the last commit is right: go back to it."""
        log.warning("%s goes back to its last commit: %s", client.source(id), reason)
        self._shared.watchdog.expect(f"committing {client.source(id)}")  # So that retries cannot go on for ever.
        self._consumer.pause(id)
        self._partitions[id].close()
        self._partitions[id] = Partition(self._shared, id, delay=RETRY_AFTER)

    def _drop(self, ids: Iterable[TopicPartition]) -> None:
        for id in list(ids):
            partition = self._partitions.pop(id)
            partition.close()
            for task in "recovering", "committing":
                self._shared.watchdog.expect(f"{task} {partition.source}", pending=False)
