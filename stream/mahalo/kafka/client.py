"""Clients made from settings, and topics. What goes wrong is raised as a message that names the cause."""

import re
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from difflib import get_close_matches
from typing import Any

from kafka import KafkaAdminClient, KafkaConsumer, KafkaProducer, TopicPartition, errors

from mahalo.config import Config
from mahalo.config.kafka import KafkaSettings
from mahalo.errors import ServiceError, UserError
from mahalo.kafka.connection import CONNECT_MS, Persistent, connect

PATIENCE = 30.0
"""Seconds that a read may go without progress."""

Offsets = dict[TopicPartition, int]


class Denied(ServiceError):
    """A permission is missing, so trying again will not help."""


def group(config: Config) -> str:
    return config.kafka.group or f"{config.name}-{input_topic(config)}"


def input_topic(config: Config) -> str:
    if not config.kafka.topic:
        raise UserError("no topic is set: pass --topic, or set kafka.topic")
    return config.kafka.topic


def own_topic(config: Config, purpose: str) -> str:
    """The name of one of the topics that Mahalo keeps for the group."""
    legal = "".join(c if c.isascii() and (c.isalnum() or c in "._-") else f"_{ord(c):x}" for c in group(config))
    return f"{legal}-{purpose}"


def source(partition: TopicPartition) -> str:
    return f"{partition.topic}[{partition.partition}]"


def consumer(settings: KafkaSettings, **defaults: Any) -> KafkaConsumer:
    """A consumer of committed records that commits nothing by itself. It has no group unless `group_id` is given."""
    own = {"enable_auto_commit": False, "auto_offset_reset": "earliest", "isolation_level": "read_committed"}
    return connect(KafkaConsumer, settings, own | {"max_poll_records": 10_000} | defaults)


def producer(settings: KafkaSettings, **defaults: Any) -> KafkaProducer:
    own = {"batch_size": 1 << 18, "max_block_ms": 30_000, "kafka_client": Persistent}
    return connect(KafkaProducer, settings, own | defaults)


def admin(settings: KafkaSettings) -> KafkaAdminClient:
    return connect(KafkaAdminClient, settings, {"request_timeout_ms": 10_000})


@contextmanager
def explained(task: str) -> Iterator[None]:
    """Turn the client's exceptions into one sentence. `task` reads like "read topic x"."""
    try:
        yield
    except errors.KafkaError as error:
        if refusal := re.search(r"\w+AuthorizationFailed", f"{type(error).__name__} {error}"):
            raise Denied(f"cannot {task}: permission denied ({refusal[0]})") from error
        raise ServiceError(f"cannot {task}: {str(error)[:300]}") from error


def partitions(cluster: KafkaAdminClient, topic: str) -> list[TopicPartition]:
    """The partitions of a topic that must exist."""
    with explained(f"describe topic {topic}"):
        if count := _partition_count(cluster, topic):
            return [TopicPartition(topic, number) for number in range(count)]
        similar = get_close_matches(topic, cluster.list_topics(), 1)
    raise ServiceError(f"topic {topic} does not exist" + "".join(f"; did you mean {name}?" for name in similar))


def ensure_topic(settings: KafkaSettings, topic: str, count: int = 1, configs: Mapping[str, str] | None = None) -> int:
    """Create the topic with `count` partitions unless it exists. Returns how many it has."""
    with admin(settings) as cluster:
        with explained(f"describe topic {topic}"):
            if existing := _partition_count(cluster, topic):
                return existing
        wanted = "".join(f", {name}={value}" for name, value in (configs or {}).items())
        with explained(f"create topic {topic} (partitions={count}{wanted}), which needs the Create permission"):
            with suppress(errors.TopicAlreadyExistsError):
                cluster.create_topics({topic: {"num_partitions": count, "configs": dict(configs or {})}})
            cluster.wait_for_topics([topic], timeout_ms=30_000)
            return _partition_count(cluster, topic)


@contextmanager
def publisher(config: Config) -> Iterator[Callable[[str, bytes, bytes], None] | None]:
    """For receivers that are topics: a function of (topic, key, value) that returns once the broker has the message."""
    topics = [receiver.topic for receiver in config.notify if receiver.topic]
    if not topics:
        yield None
        return
    for topic in topics:
        ensure_topic(config.kafka, topic)
    timeouts = {"request_timeout_ms": 10_000, "delivery_timeout_ms": 15_000, "max_block_ms": 10_000}
    sender = producer(config.kafka, enable_idempotence=False, **timeouts)  # With it, one refusal would be final.

    def publish(topic: str, key: bytes, value: bytes) -> None:
        with explained(f"write to topic {topic}"):
            sender.send(topic, key=key, value=value).get(timeout=20)

    try:
        yield publish
    finally:
        close(sender)


def close(sender: KafkaProducer) -> None:
    """Close without waiting for a broker that is gone."""
    sender.flush = lambda timeout: None  # Its timeout would end `close` early and leave the thread running.
    sender.close(timeout=1)


def bounds(reader: KafkaConsumer, partitions: list[TopicPartition]) -> tuple[Offsets, Offsets]:
    """Where the partitions begin, and where their committed messages end."""
    try:
        return reader.beginning_offsets(partitions, CONNECT_MS), reader.end_offsets(partitions, CONNECT_MS)
    except KeyError as missing:  # How the client says that it knows no leader.
        raise errors.LeaderNotAvailableError(str(missing)) from None


def read_until(reader: KafkaConsumer, ends: Offsets) -> Iterator[tuple[TopicPartition, list[Any]]]:
    """The messages of assigned partitions, from their present positions up to `ends`."""
    positions = dict.fromkeys(ends, -1)
    deadline = time.monotonic() + PATIENCE
    while True:
        now = {partition: reader.position(partition, CONNECT_MS) or 0 for partition in positions}
        if now != positions:
            deadline = time.monotonic() + PATIENCE
        positions = {partition: position for partition, position in now.items() if position < ends[partition]}
        if not positions:
            return
        if time.monotonic() > deadline:
            raise ServiceError(f"{source(next(iter(positions)))} has not answered for {PATIENCE:.0f} s")
        reader.pause(*(now.keys() - positions.keys()))
        for partition, messages in reader.poll(100).items():
            if messages[-1].offset >= ends[partition]:
                messages = [message for message in messages if message.offset < ends[partition]]
            if messages:
                yield partition, messages


def _partition_count(cluster: KafkaAdminClient, topic: str) -> int:
    (description,) = cluster.describe_topics([topic])
    problem = errors.for_code(description["error_code"])
    if problem not in (errors.NoError, errors.UnknownTopicOrPartitionError):
        raise problem(topic)
    return len(description["partitions"])
