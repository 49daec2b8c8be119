"""kafka-python's clients, made from settings. What goes wrong is raised as a message that names the cause."""

import re
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from kafka import KafkaAdminClient, KafkaConsumer, KafkaProducer, TopicPartition, errors

from mahalo.config.kafka import KafkaSettings
from mahalo.errors import ServiceError
from mahalo.kafka import names, patches
from mahalo.kafka.connection import CONNECT_MS, Unavailable, connect
from mahalo.kafka.messages import Message, index_of

TIMEOUT = 30.0
"""Seconds that a read or write may go without progress."""
TIMEOUT_MS = int(TIMEOUT * 1000)
POLL_MS = 100

_CONSUMER = {
    "enable_auto_commit": False,
    "auto_offset_reset": "earliest",
    "isolation_level": "read_committed",
    "max_poll_records": 10_000,
}
_PRODUCER = {
    "batch_size": 256 << 10,
    "max_block_ms": TIMEOUT_MS,
    "metadata_max_age_ms": 10_000,  # So that an idle one has heard of a lost broker before it needs it.
}

Offsets = dict[TopicPartition, int]


class Denied(ServiceError):
    """A permission is missing, so trying again will not help."""


def consumer(settings: KafkaSettings, **defaults: Any) -> KafkaConsumer:
    """A consumer of committed records that commits nothing by itself. It has no group unless `group_id` is given."""
    made = connect(KafkaConsumer, settings, _CONSUMER | defaults)
    patches.bound_polls(made)
    return made


def producer(settings: KafkaSettings, **defaults: Any) -> KafkaProducer:
    return connect(KafkaProducer, settings, _PRODUCER | defaults)


def admin(settings: KafkaSettings) -> KafkaAdminClient:
    return connect(KafkaAdminClient, settings, {})


@contextmanager
def explained(task: str, permission: str | None = None) -> Iterator[None]:
    """Turn the client's exceptions into one sentence. `task` reads like "read topic x"."""
    try:
        yield
    except errors.KafkaError as error:
        if refusal := re.search(r"\w+AuthorizationFailed", f"{type(error).__name__} {error}"):
            needs = f", which needs the {permission} permission" if permission else ""
            raise Denied(f"cannot {task}{needs}: permission denied ({refusal[0]})") from error
        kind = Unavailable if isinstance(error, errors.RetriableError) else ServiceError
        raise kind(f"cannot {task}: {error}") from error


def close(sender: KafkaProducer) -> None:
    """Close without waiting for a broker that is gone."""
    sender.flush = lambda timeout: None  # Its timeout would end `close` early and leave the thread running.
    sender.close(timeout=1)


def topic_partitions(topic: str, count: int) -> list[TopicPartition]:
    return [TopicPartition(topic, number) for number in range(count)]


def bounds(reader: KafkaConsumer, partitions: list[TopicPartition]) -> tuple[Offsets, Offsets]:
    """Where the partitions begin, and where their committed messages end."""
    try:
        return reader.beginning_offsets(partitions, CONNECT_MS), reader.end_offsets(partitions, CONNECT_MS)
    except KeyError as missing:  # How the client says that it knows no leader.
        raise errors.LeaderNotAvailableError(str(missing)) from None


def read_until(reader: KafkaConsumer, ends: Offsets) -> Iterator[tuple[TopicPartition, list[Message]]]:
    """The messages of assigned partitions, from their present positions up to `ends`."""
    unfinished = dict.fromkeys(ends, -1)
    deadline = time.monotonic() + TIMEOUT
    while True:
        positions = {partition: reader.position(partition, CONNECT_MS) or 0 for partition in unfinished}
        if positions != unfinished:
            deadline = time.monotonic() + TIMEOUT
        unfinished = {partition: position for partition, position in positions.items() if position < ends[partition]}
        if not unfinished:
            return
        if time.monotonic() > deadline:
            stuck = next(iter(unfinished))
            raise Unavailable(f"{names.source(stuck.topic, stuck.partition)} has not answered for {TIMEOUT:.0f} s")
        reader.pause(*(positions.keys() - unfinished.keys()))
        for partition, messages in reader.poll(POLL_MS).items():
            if wanted := messages[: index_of(messages, ends[partition])]:
                yield partition, wanted
