"""The control topic, over which operators and the members of a group talk."""

import logging
import threading
import time
import uuid
from bisect import bisect_left
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Literal, NamedTuple

import msgspec
from kafka import KafkaConsumer, TopicPartition, errors

from mahalo.config import Config
from mahalo.errors import ServiceError
from mahalo.kafka import client

log = logging.getLogger(__name__)

RETENTION = 86_400
TOPIC_CONFIGS = {"cleanup.policy": "delete", "retention.ms": str(RETENTION * 1000)}

Order = Literal["accept", "freeze", "resume", "reset"]


class Command(msgspec.Struct, tag=True):
    id: str
    action: Order
    key: str | None
    """None is every key."""


class Receipt(msgspec.Struct, tag=True):
    """A partition has stored the effect of a command on this many keys."""

    id: str
    partition: int
    keys: int


class Arrivals(msgspec.Struct, tag=True):
    """Keys that a partition has begun to see, each with the event times of its first and latest record there."""

    partition: int
    clock: float
    spans: dict[str, tuple[float, float]]


Note = Command | Receipt | Arrivals
encode = msgspec.json.encode


class Heard(NamedTuple):
    offset: int
    time: float
    note: Note


def topic(config: Config) -> str:
    return client.own_topic(config, "control")


def order(config: Config, action: Order, key: str | None, timeout: float) -> dict[str, int | None]:
    """Send a command. Returns how many keys it reached in each partition; None for one that did not answer in time."""
    with client.admin(config.kafka) as cluster:
        partitions = client.partitions(cluster, client.input_topic(config))
        if topic(config) not in cluster.list_topics():
            raise ServiceError(f"group {client.group(config)} has never run; pass the config of `mahalo run`")
    command, answers = Command(uuid.uuid4().hex, action, key), dict[int, int]()
    with client.explained(f"use topic {topic(config)}"), client.consumer(config.kafka) as reader:
        with client.producer(config.kafka) as sender:
            sent = sender.send(topic(config), encode(command), partition=0).get(timeout=client.PATIENCE)
        reader.assign([sent.topic_partition])
        reader.seek(sent.topic_partition, sent.offset)
        deadline = time.monotonic() + timeout
        while len(answers) < len(partitions) and time.monotonic() < deadline:
            for heard in _poll(reader):
                if isinstance(heard.note, Receipt) and heard.note.id == command.id:
                    answers[heard.note.partition] = heard.note.keys
    return {client.source(partition): answers.get(partition.partition) for partition in partitions}


class ControlTopicReader:
    """Follows the control topic and the input's end offsets on its own thread, so that scoring waits for neither."""

    def __init__(self, config: Config, partitions: list[TopicPartition], answered: Callable[[], None]) -> None:
        client.ensure_topic(config.kafka, topic(config), 1, TOPIC_CONFIGS)
        self.watched: list[TopicPartition] = []
        self.partitions = len(partitions)
        self._config, self._answered, self._stop = config, answered, threading.Event()
        self._reader = client.consumer(config.kafka, metadata_max_age_ms=5000)
        own = TopicPartition(topic(config), 0)
        with client.explained(f"read topic {client.input_topic(config)}"):
            self.history = client.bounds(self._reader, partitions)[1]
            """Where the input ended when this process started."""
        self.ends = time.monotonic(), self.history
        """When the watched partitions were last asked where they end, by the monotonic clock, and their answers."""
        with client.explained(f"read topic {own.topic}"):
            self._reader.assign([own])
            ends = client.bounds(self._reader, [own])[1]
            backlog = client.read_until(self._reader, ends)
            self._heard = [heard for _, messages in backlog for heard in _decode(messages)]
            self._reader.resume(own)
            self._reader.seek(own, ends[own])
        threading.Thread(target=self._follow, name="lookout", daemon=True).start()

    def since(self, offset: int) -> list[Heard]:
        heard = self._heard
        return heard[bisect_left(heard, offset, key=lambda it: it.offset) :]

    def close(self) -> None:
        self._stop.set()

    def _follow(self) -> None:
        while not self._stop.is_set():
            try:
                asked = time.monotonic()
                with suppress(KeyError):  # How the client says that it knows no leader yet.
                    self.ends = asked, self._reader.end_offsets(self.watched or list(self._reader.assignment()), 5000)
                self.partitions = len(self._reader.partitions_for_topic(client.input_topic(self._config)))
                self._answered()
                if news := _poll(self._reader):
                    self._heard = [heard for heard in self._heard + news if heard.time > time.time() - RETENTION]
            except errors.KafkaError as error:
                log.warning("the brokers do not answer: %s", error)
                self._stop.wait(1)
        self._reader.close(timeout_ms=1000)


def _poll(reader: KafkaConsumer) -> list[Heard]:
    return [heard for messages in reader.poll(1000).values() for heard in _decode(messages)]


def _decode(messages: list[Any]) -> list[Heard]:
    heard = []
    for message in messages:
        try:
            note = msgspec.json.decode(message.value or b"", type=Note)
            heard.append(Heard(message.offset, message.timestamp / 1000, note))
        except (ValueError, RecursionError) as error:
            log.warning("skipping %s@%d, which this release cannot read: %s", message.topic, message.offset, error)
    return heard
