"""A member of the consumer group: it polls, and recovers, tends and hands over the partitions that it is given."""

import logging
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import numpy as np
from kafka import ConsumerRebalanceListener, TopicPartition, errors
from kafka.coordinator.assignors.sticky.sticky_assignor import StickyPartitionAssignor
from kafka.structs import MemberState

from mahalo.errors import ServiceError
from mahalo.kafka import client
from mahalo.observe.monitor import Monitor
from mahalo.pipeline import Pipeline
from mahalo.service.partition import Partition, Shared
from mahalo.service.recovery import Recovery
from mahalo.service.watchdog import Watchdog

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


class Member(ConsumerRebalanceListener):  # type: ignore[misc]
    """The client calls the `on_` methods on its own thread, but only while `step` waits in `poll`."""

    def __init__(self, shared: Shared, monitor: Monitor, watchdog: Watchdog) -> None:
        self._shared, self._monitor, self._watchdog, config = shared, monitor, watchdog, shared.config
        self._recovering: dict[TopicPartition, Recovery] = {}
        self._live: dict[TopicPartition, Partition] = {}
        self._tended = self._next_report = self._stable = time.monotonic()
        self._joined = False
        self._consumer = client.consumer(config.kafka, group_id=client.group(config), **GROUP_SETTINGS)
        self._consumer.subscribe([client.input_topic(config)], listener=self)

    def step(self) -> None:
        busy = self._recovering or any(it.journal.round or it.committer.notes for it in self._live.values())
        # The client repeats a join that ends between two polls, so poll for long while there is one.
        self._poll(timeout=1.0 if not self._joined else TEND_EVERY if busy else 0.5)
        now = time.monotonic()
        self._joined = self._joined and self._consumer.group_metadata().state == MemberState.STABLE
        self._watchdog.expect("joining the group", pending=not self._joined)
        if self._joined:
            self._stable = now
            if now > self._tended + TEND_EVERY:
                self._tended = now
                self._tend()
        elif now > self._stable + REJOIN_AFTER:
            log.warning("the group's rebalance does not end; joining afresh")  # The client can strand a leader.
            self._stable = now
            self._drop(self._held())
            self._consumer.unsubscribe()
            self._consumer.subscribe([client.input_topic(self._shared.config)], listener=self)

    def unready(self) -> str | None:
        if not self._joined:
            return "joining the group"
        waiting = [client.source(id) for id in self._shared.lookout.watched if id not in self._live]
        return f"recovering {waiting[0]}" if waiting else None

    def on_partitions_revoked(self, revoked: set[TopicPartition]) -> None:
        """Commit, so that a new owner repeats nothing. State stays in memory, as most partitions come back."""
        if self._joined:
            self._joined = False
            self._commit_all(time.monotonic() + HANDOVER)

    def on_partitions_lost(self, lost: set[TopicPartition]) -> None:
        log.warning("the group has evicted this member; joining again")
        self._joined = False
        self._drop(self._held())

    def on_partitions_assigned(self, assigned: set[TopicPartition]) -> None:
        self._drop(self._held() - assigned)
        for id in assigned:
            self._consumer.seek(id, self._live[id].journal.offset if id in self._live else 0)
        self._consumer.pause(*(assigned - self._live.keys()))
        self._shared.lookout.watched, self._joined = list(assigned), True

    def shut_down(self) -> None:
        """Deliver what is pending, commit, and store as many keys as time allows: the rest are replayed."""
        deadline = time.monotonic() + SHUTDOWN
        self._shared.notifier.close()
        for partition in self._live.values():
            partition.committer.begin_round()
        done = self._commit_all(deadline)
        while done and any(partition.journal.round for partition in self._live.values()):
            done = self._commit_all(deadline)
        log.info("stopped" if done else "stopped; the next start reads the latest records again")

    def close(self) -> None:
        self._joined = False
        self._drop(self._held())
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
            partition = self._live[id]
            try:
                partition.process(messages)
            except ServiceError as error:  # The decoder's, before any of the messages from its offset on were used.
                log.warning("%s waits: %s", partition.source, error)
                self._consumer.seek(id, partition.journal.offset)
                time.sleep(1)
            else:
                self._watchdog.progress(f"reading {partition.source}")
                stamps = [message.timestamp for message in messages[:: len(messages) // 64 + 1]]
                self._monitor.took(time.time() - np.array(stamps) / 1000)

    def _tend(self) -> None:
        member = self._consumer.group_metadata()
        for id in self._consumer.assignment():
            with self._restarting(id):
                if partition := self._live.get(id) or self._start(id):
                    partition.tend(self._consumer.position(id, 0) or partition.journal.offset, member)
                    self._watchdog.expect(f"reading {partition.source}", pending=partition.lag > 0)
                    self._watchdog.expect(f"committing {partition.source}", pending=partition.committer.failing)
        if (began := time.monotonic()) > self._next_report:
            self._monitor.report({partition.source: partition.report() for partition in self._live.values()})
            self._next_report = began + max(REPORT_EVERY, 20 * (time.monotonic() - began))  # Slow in a storm.

    def _start(self, id: TopicPartition) -> Partition | None:
        """The partition, once it has been recovered."""
        if id not in self._recovering:
            self._recover(id)
        if not self._recovering[id].task.done():
            return None
        self._recovering[id].task.result()
        partition = self._live[id] = Partition(self._shared, id, self._recovering.pop(id))
        self._watchdog.expect(f"recovering {partition.source}", pending=False)
        self._consumer.seek(id, partition.journal.offset)
        self._consumer.resume(id)
        return partition

    def _recover(self, id: TopicPartition, delay: float = 0) -> None:
        shared, task = self._shared, f"recovering {client.source(id)}"
        self._watchdog.expect(task)
        pipeline = Pipeline(shared.config, client.source(id), library=shared.library)
        self._recovering[id] = Recovery(pipeline, id, shared.relearn, delay, lambda: self._watchdog.progress(task))

    def _commit_all(self, deadline: float) -> bool:
        """Whether every partition was committed in time. One that fails is dropped."""
        member, count = self._consumer.group_metadata(), len(self._live)
        for start_one in True, False:
            for id, partition in list(self._live.items()):
                try:
                    if partition.committer.finish(deadline) and start_one:
                        partition.commit(member)
                except ServiceError as error:
                    log.warning("%s", error)
                    self._drop([id])
        return sum(not it.committer.failing for it in self._live.values()) == count and time.monotonic() < deadline

    @contextmanager
    def _restarting(self, id: TopicPartition) -> Iterator[None]:
        try:
            yield
        except client.Denied:
            raise
        except (ServiceError, errors.RetriableError) as error:
            self._restart(id, str(error))

    def _restart(self, id: TopicPartition, reason: str) -> None:
        """Whatever went wrong, the last commit is right: go back to it."""
        log.warning("%s goes back to its last commit: %s", client.source(id), reason)
        self._watchdog.expect(f"committing {client.source(id)}")  # So that retries cannot go on for ever.
        self._consumer.pause(id)
        self._release(id)
        self._recover(id, RETRY_AFTER)

    def _drop(self, ids: Iterable[TopicPartition]) -> None:
        for id in ids:
            self._release(id)
            self._watchdog.expect(f"committing {client.source(id)}", pending=False)

    def _release(self, id: TopicPartition) -> None:
        if id in self._live:
            self._live.pop(id).close()
        else:
            self._recovering.pop(id).cancel()
        for task in "recovering", "reading":
            self._watchdog.expect(f"{task} {client.source(id)}", pending=False)

    def _held(self) -> set[TopicPartition]:
        return self._live.keys() | self._recovering.keys()
