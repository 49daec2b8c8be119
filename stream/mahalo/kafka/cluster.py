"""What the service asks of Kafka, in plain types. Tests put a cluster that lives in memory in its place."""

import threading
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from difflib import get_close_matches
from typing import NamedTuple

from kafka import KafkaAdminClient, KafkaConsumer, OffsetAndMetadata, TopicPartition, errors
from kafka.admin import ConfigResource

from mahalo.config.kafka import KafkaSettings
from mahalo.errors import ServiceError
from mahalo.kafka import client, names
from mahalo.kafka.group import GroupConsumer, Listener, Membership
from mahalo.kafka.messages import Message

FETCH_WAIT_MS = 50
"""A read that knows where it ends has no reason to wait for more."""
TRANSACTION_RETRY_MS = 20
"""A transaction that follows another closely is refused at first, so the default wait would be paid by many."""


class Topic(NamedTuple):
    id: str | None
    """It changes when the topic is created again, and the topic's offsets then mean something else."""
    partitions: int
    """0 if there is no such topic."""


class Outgoing(NamedTuple):
    topic: str
    partition: int
    key: bytes | None
    value: bytes | None


class GroupOffset(NamedTuple):
    """Where a member has got to in a partition."""

    topic: str
    partition: int
    offset: int
    membership: Membership


class Cluster:
    """Holds no connection itself: each call makes its own, so any thread may use it."""

    def __init__(self, settings: KafkaSettings) -> None:
        self._settings = settings

    def describe(self, topics: list[str]) -> dict[str, Topic]:
        with client.admin(self._settings) as admin, client.explained(f"describe topic {topics[0]}"):
            found = admin.describe_topics(topics)
        return {each["name"]: Topic(each.get("topic_id"), len(each["partitions"])) for each in found}

    def partition_count(self, topic: str) -> int:
        """Of a topic that must exist."""
        with client.admin(self._settings) as admin, client.explained(f"describe topic {topic}"):
            if count := _partition_count(admin, topic):
                return count
            similar = get_close_matches(topic, admin.list_topics(), 1)
        hint = f"; did you mean {similar[0]}?" if similar else ""
        raise ServiceError(f"topic {topic} does not exist{hint}")

    def cleanup_policy(self, topic: str) -> str | None:
        """None if it may not be seen."""
        with client.admin(self._settings) as admin, client.explained(f"describe topic {topic}"):
            found = admin.describe_configs([ConfigResource("topic", topic)], config_filter="all")
        policy: str | None = found.get("topic", {}).get(topic, {}).get("cleanup.policy", {}).get("value")
        return policy

    def ensure_topic(self, topic: str, partitions: int = 1, configs: Mapping[str, str] | None = None) -> int:
        """Create the topic unless it exists. Returns how many partitions it has."""
        configs = dict(configs or {})
        with client.admin(self._settings) as admin:
            with client.explained(f"describe topic {topic}"):
                if existing := _partition_count(admin, topic):
                    return existing
            wanted = ", ".join(f"{name}={value}" for name, value in {"partitions": partitions, **configs}.items())
            with client.explained(f"create topic {topic} ({wanted}), which needs the Create permission"):
                with suppress(errors.TopicAlreadyExistsError):
                    admin.create_topics({topic: {"num_partitions": partitions, "configs": configs}})
                admin.wait_for_topics([topic], timeout_ms=client.TIMEOUT_MS)
                return _partition_count(admin, topic)

    def grow_topic(self, topic: str, partitions: int) -> None:
        task = f"give topic {topic} {partitions} partitions, which needs the Alter permission"
        with client.admin(self._settings) as admin, client.explained(task), suppress(errors.InvalidPartitionsError):
            admin.create_partitions({topic: partitions})  # Another member may have been quicker.

    @contextmanager
    def reader(
        self, topic: str, partition: int, *, group: str | None = None, fetch_bytes: int = 1 << 20
    ) -> Iterator["PartitionReader"]:
        """Reads one partition. It can see the offset of a `group`, but neither joins it nor commits."""
        task = f"read {names.source(topic, partition)} in group {group}" if group else f"read topic {topic}"
        consumer = client.consumer(
            self._settings, group_id=group, max_partition_fetch_bytes=fetch_bytes, fetch_max_wait_ms=FETCH_WAIT_MS
        )
        with consumer, client.explained(task):
            yield PartitionReader(consumer, TopicPartition(topic, partition))

    def transactional_writer(self, id: str) -> "TransactionalWriter":
        return TransactionalWriter(self._settings, id)

    def join(self, group: str, topic: str, listener: Listener) -> GroupConsumer:
        return GroupConsumer(self._settings, group, topic, listener)


class PartitionReader:
    """It sees only what transactions have committed."""

    def __init__(self, consumer: KafkaConsumer, partition: TopicPartition) -> None:
        self._consumer = consumer
        self._partition = partition
        consumer.assign([partition])

    def bounds(self) -> tuple[int, int]:
        """The first offset that is retained, and the one after the last."""
        starts, ends = client.bounds(self._consumer, [self._partition])
        return starts[self._partition], ends[self._partition]

    def committed(self) -> int | None:
        """The group's offset, if it has one."""
        offset: int | None = self._consumer.committed(self._partition, timeout_ms=client.TIMEOUT_MS)
        return offset

    def read(self, start: int, end: int) -> Iterator[list[Message]]:
        self._consumer.seek(self._partition, start)
        return self._read_until(end)

    def read_all(self) -> Iterator[list[Message]]:
        return self._read_until(self._consumer.end_offsets([self._partition])[self._partition])

    def _read_until(self, end: int) -> Iterator[list[Message]]:
        return (messages for _, messages in client.read_until(self._consumer, {self._partition: end}))


class TransactionalWriter:
    """Of all writers with one id, only the latest to `fence` can commit."""

    def __init__(self, settings: KafkaSettings, id: str) -> None:
        self._id = id
        self._producer = client.producer(
            settings, transactional_id=id, compression_type="lz4", retry_backoff_ms=TRANSACTION_RETRY_MS
        )

    def fence(self) -> None:
        """Shut out every earlier writer, and undo its open transaction."""
        with client.explained(f"begin transactions as {self._id}"):
            self._producer.init_transactions()

    def commit(self, messages: Iterable[Outgoing], offset: GroupOffset | None, task: str) -> bool:
        """Write all or nothing. False if a rebalance came in between. An error says that `task` cannot be done."""
        producer = self._producer
        with client.explained(task):
            producer.begin_transaction()
            sent = [producer.send(each.topic, each.value, each.key, partition=each.partition) for each in messages]
            for future in sent:
                future.get(client.TIMEOUT)
            if offset:
                offsets = {TopicPartition(offset.topic, offset.partition): OffsetAndMetadata(offset.offset, "", -1)}
                try:
                    producer.send_offsets_to_transaction(offsets, offset.membership)
                except errors.CommitFailedError:
                    producer.abort_transaction()
                    return False
            producer.commit_transaction()
        return True

    def close(self) -> None:
        """Returns at once."""
        threading.Thread(target=client.close, args=[self._producer], daemon=True).start()


def _partition_count(admin: KafkaAdminClient, topic: str) -> int:
    (description,) = admin.describe_topics([topic])
    problem = errors.for_code(description["error_code"])
    if problem not in (errors.NoError, errors.UnknownTopicOrPartitionError):
        raise problem(topic)
    return len(description["partitions"])
