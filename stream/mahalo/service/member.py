"""A member of the consumer group: it polls, and recovers, maintains and hands over the partitions that it is given."""

import logging
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from mahalo.errors import ServiceError
from mahalo.kafka import names
from mahalo.kafka.client import Denied
from mahalo.kafka.group import OutOfRange, Retriable
from mahalo.kafka.messages import Message
from mahalo.observe.monitor import Monitor
from mahalo.pipeline import Pipeline
from mahalo.service import descriptors
from mahalo.service.partition import Partition, Shared
from mahalo.service.recovery import Recovery
from mahalo.service.watchdog import Watchdog

log = logging.getLogger(__name__)

# All times are in seconds.
MAINTAIN_EVERY = 0.05
IDLE_POLL = 0.5
JOINING_POLL = 1.0
"""The client repeats a join that ends between two polls, so polls are long while there is one."""
REJOIN_AFTER = 20.0
"""The client can strand a group's leader in a rebalance. A sound one ends within a session's timeout."""
RETRY_READ_AFTER = 1.0
RETRY_AFTER = 3.0
"""Long enough for an evicted member to hear of it, rather than take a partition back from its new owner."""
HANDOVER_LIMIT = 3.0
"""The whole group waits for a handover."""
SHUTDOWN_LIMIT = 15.0
"""Half of what Kubernetes allows between SIGTERM and SIGKILL by default."""
REPORT_EVERY = 1.0
MAX_REPORTING_SHARE = 0.05
"""Of all time. With very many open incidents a report is slow, and is then made less often."""
LATENCY_SAMPLES = 64
"""Messages of a poll whose latency is measured."""


class Member:
    """Partitions are known by their numbers. One that is held is either recovering or live."""

    def __init__(self, shared: Shared, monitor: Monitor, watchdog: Watchdog) -> None:
        self._shared = shared
        self._monitor = monitor
        self._watchdog = watchdog
        self._topic = names.input_topic(shared.config)
        self._recovering: dict[int, Recovery] = {}
        self._live: dict[int, Partition] = {}
        self._failing_since: dict[int, float] = {}
        """When each partition first went back to its last commit, until it has stored all its keys again."""
        self._joined = False
        self._last_joined = time.monotonic()
        self._maintained_at = time.monotonic()
        self._next_report = time.monotonic()
        self._consumer = shared.cluster.join(names.group(shared.config), self._topic, listener=self)

    def step(self) -> None:
        self._poll()
        now = time.monotonic()
        self._joined = self._joined and self._consumer.is_stable()
        self._watchdog.expect("joining the group", pending=not self._joined)
        if self._joined:
            self._last_joined = now
            if now > self._maintained_at + MAINTAIN_EVERY:
                self._maintained_at = now
                self._maintain()
                self._report()
        elif now > self._last_joined + REJOIN_AFTER:
            log.warning("the group's rebalance does not end; joining afresh")
            self._last_joined = now
            self._drop(self._held())
            self._consumer.rejoin()

    def unready(self) -> str | None:
        if not self._joined:
            return "joining the group"
        waiting = [number for number in self._shared.control.watched if number not in self._live]
        return f"recovering {self._source(waiting[0])}" if waiting else None

    def on_assigned(self, partitions: set[int]) -> None:
        self._drop(self._held() - partitions)
        for number in partitions:
            self._consumer.seek(number, self._live[number].journal.offset if number in self._live else 0)
        self._consumer.pause(partitions - self._live.keys())
        self._shared.control.watched = list(partitions)
        self._joined = True

    def on_revoked(self) -> None:
        """Commit, so that a new owner repeats nothing. State stays in memory, as most partitions come back."""
        if self._joined:
            self._joined = False
            self._commit_all(time.monotonic() + HANDOVER_LIMIT)

    def on_lost(self) -> None:
        log.warning("the group has evicted this member; joining again")
        self._joined = False
        self._drop(self._held())

    def shut_down(self) -> None:
        """Deliver what is pending, commit, and store as many keys as time allows: the rest are replayed."""
        deadline = time.monotonic() + SHUTDOWN_LIMIT
        self._shared.notifier.close()
        for partition in self._live.values():
            partition.committer.begin_round()
        committed = self._commit_all(deadline)
        while committed and any(partition.journal.round for partition in self._live.values()):
            committed = self._commit_all(deadline)
        log.info("stopped" if committed else "stopped; the next start reads the latest records again")

    def close(self) -> None:
        self._joined = False
        self._drop(self._held())
        self._consumer.close()

    def _poll(self) -> None:
        try:
            polled = self._consumer.poll(self._poll_seconds())
        except OutOfRange as error:
            for number in error.partitions:
                self._restart(number, str(error))
        except Retriable as error:
            log.warning("polling failed and is tried again: %s", error)
            time.sleep(RETRY_READ_AFTER)
        else:
            for number, messages in polled.items():
                self._process(number, messages)

    def _poll_seconds(self) -> float:
        if not self._joined:
            return JOINING_POLL
        if self._recovering or any(partition.committer.busy() for partition in self._live.values()):
            return MAINTAIN_EVERY
        return IDLE_POLL

    def _process(self, number: int, messages: Sequence[Message]) -> None:
        partition = self._live[number]
        try:
            partition.process(messages)
        except ServiceError as error:  # The decoder's, before any of the messages from its offset on were used.
            log.warning("%s waits: %s", partition.source, error)
            self._consumer.seek(number, partition.journal.offset)
            time.sleep(RETRY_READ_AFTER)
            return
        self._watchdog.progress(f"reading {partition.source}")
        sample = messages[:: len(messages) // LATENCY_SAMPLES + 1]
        self._monitor.observe_latency(time.time() - np.array([message.timestamp for message in sample]) / 1000)

    def _maintain(self) -> None:
        membership = self._consumer.membership()
        for number in self._consumer.assignment():
            with self._restart_on_failure(number):
                if partition := self._live.get(number) or self._start(number):
                    partition.maintain(self._consumer.position(number) or partition.journal.offset, membership)
                    self._watchdog.expect(f"reading {partition.source}", pending=partition.lag.messages > 0)
                    self._watchdog.expect(f"committing {partition.source}", pending=partition.committer.failing)
                    if partition.committer.has_stored_all:
                        self._failing_since.pop(number, None)

    def _report(self) -> None:
        began = time.monotonic()
        if began > self._next_report:
            self._monitor.report({partition.source: partition.report() for partition in self._live.values()})
            self._next_report = began + max(REPORT_EVERY, (time.monotonic() - began) / MAX_REPORTING_SHARE)

    def _start(self, number: int) -> Partition | None:
        """The partition, once it has been recovered."""
        if number not in self._recovering:
            descriptors.require_room(len(self._consumer.assignment()), self._shared.brokers)
            self._recover(number)
        task = self._recovering[number].task
        if not task.done():
            return None
        task.result()  # Raises what the recovery raised.
        partition = Partition(self._shared, number, self._recovering.pop(number))
        self._live[number] = partition
        if number in self._failing_since:  # An offset alone may commit where keys cannot, and would hide that.
            partition.committer.begin_round()
        self._watchdog.expect(f"recovering {partition.source}", pending=False)
        self._consumer.seek(number, partition.journal.offset)
        self._consumer.resume(number)
        return partition

    def _recover(self, number: int, delay: float = 0) -> None:
        shared = self._shared
        task = f"recovering {self._source(number)}"
        self._watchdog.expect(task)
        config = shared.config.for_partition(max(shared.control.partition_count, number + 1))
        self._recovering[number] = Recovery(
            shared.cluster,
            Pipeline(config, self._source(number), library=shared.library),
            number,
            relearn=shared.relearn,
            delay=delay,
            on_progress=lambda: self._watchdog.progress(task),
        )

    def _commit_all(self, deadline: float) -> bool:
        """Whether every partition was committed in time. One that fails is dropped."""
        membership = self._consumer.membership()
        count = len(self._live)
        # All commits are started before any is waited for, so that they run side by side.
        for number, partition in list(self._live.items()):
            with self._drop_on_failure(number):
                if partition.committer.finish(deadline):
                    partition.commit(membership)
        for number, partition in list(self._live.items()):
            with self._drop_on_failure(number):
                partition.committer.finish(deadline)
        succeeded = sum(not partition.committer.failing for partition in self._live.values())
        return succeeded == count and time.monotonic() < deadline

    @contextmanager
    def _drop_on_failure(self, number: int) -> Iterator[None]:
        try:
            yield
        except ServiceError as error:
            log.warning("%s", error)
            self._drop([number])

    @contextmanager
    def _restart_on_failure(self, number: int) -> Iterator[None]:
        try:
            yield
        except Denied:
            raise
        except ServiceError as error:
            self._restart(number, str(error))

    def _restart(self, number: int, reason: str) -> None:
        """Whatever went wrong, the last commit is right: go back to it."""
        log.warning("%s goes back to its last commit: %s", self._source(number), reason)
        since = self._failing_since.setdefault(number, time.monotonic())
        self._watchdog.resume(f"committing {self._source(number)}", since)  # So that retries cannot go on for ever.
        self._consumer.pause([number])
        self._release(number)
        self._recover(number, RETRY_AFTER)

    def _drop(self, numbers: Iterable[int]) -> None:
        for number in numbers:
            self._release(number)
            self._failing_since.pop(number, None)
            self._watchdog.expect(f"committing {self._source(number)}", pending=False)

    def _release(self, number: int) -> None:
        if number in self._live:
            self._live.pop(number).close()
        else:
            self._recovering.pop(number).cancel()
        for task in "recovering", "reading":
            self._watchdog.expect(f"{task} {self._source(number)}", pending=False)

    def _held(self) -> set[int]:
        return self._live.keys() | self._recovering.keys()

    def _source(self, number: int) -> str:
        return names.source(self._topic, number)
