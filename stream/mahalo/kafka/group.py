"""Reading one topic as a member of a consumer group. Partitions are known by their numbers."""

from collections.abc import Iterable
from functools import partial
from typing import NewType, Protocol

from kafka import ConsumerRebalanceListener, TopicPartition, errors
from kafka.coordinator.assignors.sticky.sticky_assignor import StickyPartitionAssignor
from kafka.structs import MemberState

from mahalo.config.kafka import KafkaSettings
from mahalo.errors import ServiceError
from mahalo.kafka import client
from mahalo.kafka.messages import Message

GROUP_SETTINGS = {
    "session_timeout_ms": 10_000,  # A killed member's partitions wait this long for a new owner.
    "heartbeat_interval_ms": 1000,
    "metadata_max_age_ms": 5000,  # Added partitions are noticed within this time.
    "partition_assignment_strategy": (StickyPartitionAssignor,),
    "auto_offset_reset": "none",
    "max_partition_fetch_bytes": 4 << 20,
}
CLOSE_MS = 2000

Membership = NewType("Membership", object)
"""A member's standing in one generation of its group. The broker takes no offset with an outdated one."""


class Retriable(ServiceError):
    """The same call may succeed later."""


class OutOfRange(ServiceError):
    """The next offsets of these partitions are no longer in the topic."""

    def __init__(self, partitions: list[int]) -> None:
        super().__init__("its next offset is no longer in the topic")
        self.partitions = partitions


class Listener(Protocol):
    """Called on the client's own thread, but only while the member waits in `poll`."""

    def on_assigned(self, partitions: set[int]) -> None:
        """A rebalance has ended, and these are all of the member's partitions."""

    def on_revoked(self) -> None:
        """A rebalance begins. The member can still commit."""

    def on_lost(self) -> None:
        """The member has been evicted."""


class GroupConsumer:
    def __init__(self, settings: KafkaSettings, group: str, topic: str, listener: Listener) -> None:
        self._topic = topic
        self._listener = _ListenerAdapter(listener)
        self._connect = partial(client.consumer, settings, group_id=group, **GROUP_SETTINGS)
        self._consumer = self._connect()
        self._consumer.subscribe([topic], listener=self._listener)

    def poll(self, seconds: float) -> dict[int, list[Message]]:
        try:
            polled = self._consumer.poll(seconds * 1000)
        except errors.OffsetOutOfRangeError as error:
            raise OutOfRange([each.partition for each in error.args[0]]) from error
        except errors.RetriableError as error:
            raise Retriable(str(error)) from error
        return {each.partition: messages for each, messages in polled.items()}

    def membership(self) -> Membership:
        return Membership(self._consumer.group_metadata())

    def is_stable(self) -> bool:
        """Whether the member has joined, and no rebalance is under way."""
        return bool(self._consumer.group_metadata().state == MemberState.STABLE)

    def assignment(self) -> set[int]:
        return {each.partition for each in self._consumer.assignment()}

    def position(self, partition: int) -> int | None:
        """The next offset, if it is known without waiting."""
        try:
            position: int | None = self._consumer.position(TopicPartition(self._topic, partition), timeout_ms=0)
        except errors.RetriableError as error:
            raise Retriable(str(error)) from error
        return position

    def seek(self, partition: int, offset: int) -> None:
        self._consumer.seek(TopicPartition(self._topic, partition), offset)

    def pause(self, partitions: Iterable[int]) -> None:
        self._consumer.pause(*(TopicPartition(self._topic, partition) for partition in partitions))

    def resume(self, partition: int) -> None:
        self._consumer.resume(TopicPartition(self._topic, partition))

    def rejoin(self) -> None:
        """With a new client, since the old one waits five minutes for a coordinator that froze during a join."""
        fresh = self._connect()
        self.close()
        self._consumer = fresh
        self._consumer.subscribe([self._topic], listener=self._listener)

    def close(self) -> None:
        self._consumer.close(autocommit=False, timeout_ms=CLOSE_MS)


class _ListenerAdapter(ConsumerRebalanceListener):  # type: ignore[misc]
    def __init__(self, listener: Listener) -> None:
        self._listener = listener

    def on_partitions_assigned(self, assigned: set[TopicPartition]) -> None:
        self._listener.on_assigned({each.partition for each in assigned})

    def on_partitions_revoked(self, revoked: set[TopicPartition]) -> None:
        self._listener.on_revoked()

    def on_partitions_lost(self, lost: set[TopicPartition]) -> None:
        self._listener.on_lost()
