"""Writes to the receivers that are topics."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from mahalo.config import Config
from mahalo.kafka import client, topics
from mahalo.kafka.cluster import Cluster, NewTopic

PRODUCER_SETTINGS = {
    "enable_idempotence": False,  # With it, one refusal would be final.
    # The receiver's outbox does the retrying, so each attempt ends soon.
    "delivery_timeout_ms": 15_000,
    "max_block_ms": 10_000,
}
ACKNOWLEDGE_SECONDS = 20
"""Longer than the delivery timeout, so that the producer's own reason is the one reported."""


@contextmanager
def publisher(config: Config) -> Iterator[Callable[[str, bytes, bytes], None] | None]:
    """A function of (topic, key, value) that returns once the broker has the message. None if no receiver needs one."""
    names = [receiver.topic for receiver in config.notify if receiver.topic]
    if not names:
        yield None
        return
    for name in names:
        topics.prepare(Cluster(config.kafka), config, NewTopic(name))
    producer = client.producer(config.kafka, **PRODUCER_SETTINGS)

    def publish(topic: str, key: bytes, value: bytes) -> None:
        with client.explained(f"write to topic {topic}"):
            producer.send(topic, key=key, value=value).get(timeout=ACKNOWLEDGE_SECONDS)

    try:
        yield publish
    finally:
        client.close(producer)
