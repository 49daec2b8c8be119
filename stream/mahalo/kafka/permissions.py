"""Finds the permissions that the service would lack, without creating, committing or sending anything."""

from collections.abc import Iterator

from kafka import TopicPartition, errors

from mahalo.config import Config
from mahalo.errors import ServiceError
from mahalo.kafka import client, names, store, topics
from mahalo.kafka.connection import CONNECT_MS


def missing(config: Config) -> Iterator[str]:
    """A sentence for each."""
    yield from _missing_on_topics(config)
    for attempt in _use_group, _use_transactions:
        try:
            attempt(config)
        except ServiceError as error:
            yield str(error)


def _missing_on_topics(config: Config) -> Iterator[str]:
    needed = {names.input_topic(config): {"READ"}}
    needed |= {topic.name: {"READ", "WRITE"} for topic in topics.own(config, 1)}
    needed |= {topic.name: {"WRITE"} for topic in topics.outputs(config, 1)}
    with client.admin(config.kafka) as admin, client.explained("describe the topics"):
        for description in admin.describe_topics(list(needed)):
            topic = description["name"]
            if errors.for_code(description["error_code"]) is errors.UnknownTopicOrPartitionError:
                continue
            if lacking := needed[topic] - set(description["authorized_operations"] or ()):
                operations = " and ".join(operation.title() for operation in sorted(lacking))
                yield f"{operations} on topic {topic} is missing"


def _use_group(config: Config) -> None:
    group = names.group(config)
    with client.consumer(config.kafka, group_id=group) as consumer, client.explained(f"use group {group}"):
        consumer.committed(TopicPartition(names.input_topic(config), 0), timeout_ms=CONNECT_MS)


def _use_transactions(config: Config) -> None:
    prefix = f"{store.topic(config)}-"
    producer = client.producer(config.kafka, transactional_id=f"{prefix}check")  # A member's id would fence it.
    try:
        with client.explained(f"use transactional ids that start with {prefix}"):
            producer.init_transactions()
    finally:
        client.close(producer)
