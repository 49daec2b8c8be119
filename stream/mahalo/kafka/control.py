"""The control topic, over which operators and the members of a group talk."""

import logging
import threading
import time
import uuid
from bisect import bisect_left
from collections.abc import Callable
from contextlib import ExitStack, suppress
from typing import Literal, NamedTuple

import msgspec
from kafka import KafkaConsumer, TopicPartition, errors

from mahalo.config import Config
from mahalo.errors import ServiceError
from mahalo.kafka import client, names, topics
from mahalo.kafka.cluster import Cluster
from mahalo.kafka.messages import Message

log = logging.getLogger(__name__)

GREET_EVERY = 60.0
POLL_MS = 1000
METADATA_MS = 5000
"""How old the reader's knowledge of the input's partitions may be, and how long it waits for their ends."""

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


class Greeting(msgspec.Struct, tag=True):
    """A member is running, with settings that have these checksums."""

    member: str
    settings: dict[str, int]


Note = Command | Receipt | Arrivals | Greeting
encode = msgspec.json.encode


class Received(NamedTuple):
    offset: int
    time: float
    note: Note


def topic(config: Config) -> str:
    return names.own_topic(config, "control")


def order(config: Config, action: Order, key: str | None, timeout: float) -> dict[str, int | None]:
    """Send a command. Returns how many keys it reached in each partition; None for one that did not answer in time."""
    cluster = Cluster(config.kafka)
    input_topic = names.input_topic(config)
    partitions = cluster.partition_count(input_topic)
    if not cluster.describe([topic(config)])[topic(config)].partitions:
        raise ServiceError(f"group {names.group(config)} has never run; pass the config of `mahalo run`")
    command = Command(uuid.uuid4().hex, action, key)
    answers: dict[int, int] = {}
    with client.explained(f"use topic {topic(config)}"), client.consumer(config.kafka) as reader:
        with client.producer(config.kafka) as sender:
            sent = sender.send(topic(config), encode(command), partition=0).get(timeout=client.TIMEOUT)
        reader.assign([sent.topic_partition])
        reader.seek(sent.topic_partition, sent.offset)
        deadline = time.monotonic() + timeout
        while len(answers) < partitions and time.monotonic() < deadline:
            for _, _, note in _poll(reader):
                if isinstance(note, Receipt) and note.id == command.id:
                    answers[note.partition] = note.keys
    return {names.source(input_topic, number): answers.get(number) for number in range(partitions)}


class ControlTopicReader:
    """Follows the control topic and the input's end offsets on its own thread, so that scoring waits for neither.

    It also sends `greeting` now and then, and passes on the greetings that come from now on.
    """

    def __init__(
        self,
        config: Config,
        partition_count: int,
        *,
        on_answer: Callable[[], None],
        greeting: Greeting,
        on_greeting: Callable[[Greeting], None],
    ) -> None:
        self.watched: list[int] = []
        """The partitions of the input whose ends are wanted."""
        self.partition_count = partition_count
        self._input_topic = names.input_topic(config)
        self._own = TopicPartition(topic(config), 0)
        self._on_answer = on_answer
        self._stop = threading.Event()
        self._greeting = encode(greeting)
        self._on_greeting = on_greeting
        self._next_greeting = 0.0
        with ExitStack() as on_failure:
            self._reader = on_failure.enter_context(client.consumer(config.kafka, metadata_max_age_ms=METADATA_MS))
            with client.explained(f"read topic {self._input_topic}"):
                _, ends = client.bounds(self._reader, client.topic_partitions(self._input_topic, partition_count))
            self._received = [each for each in self._read_backlog() if not isinstance(each.note, Greeting)]
            self._sender = client.producer(config.kafka, enable_idempotence=False, max_block_ms=METADATA_MS)
            on_failure.pop_all()
        self.ends_at_start = self._by_number(ends)
        self.ends = time.monotonic(), self.ends_at_start
        """When the watched partitions were last asked where they end, by the monotonic clock, and their answers."""
        threading.Thread(target=self._follow, name="control", daemon=True).start()

    def since(self, offset: int) -> list[Received]:
        received = self._received  # The other thread replaces the list, and never changes it.
        return received[bisect_left(received, offset, key=lambda each: each.offset) :]

    def close(self) -> None:
        self._stop.set()

    def _read_backlog(self) -> list[Received]:
        with client.explained(f"read topic {self._own.topic}"):
            self._reader.assign([self._own])
            _, ends = client.bounds(self._reader, [self._own])
            received = [each for _, messages in client.read_until(self._reader, ends) for each in _decode(messages)]
            self._reader.resume(self._own)
            self._reader.seek(self._own, ends[self._own])
        return received

    def _follow(self) -> None:
        while not self._stop.is_set():
            try:
                self._ask_about_input()
                self._on_answer()
                self._take(_poll(self._reader))
                self._greet()
            except errors.KafkaError as error:
                log.warning("the brokers do not answer: %s", error)
                self._stop.wait(1)
        client.close(self._sender)
        self._reader.close(timeout_ms=POLL_MS)

    def _take(self, received: list[Received]) -> None:
        news = []
        for each in received:
            if isinstance(each.note, Greeting):
                self._on_greeting(each.note)
            else:
                news.append(each)
        if news:
            oldest = time.time() - topics.CONTROL_RETENTION
            self._received = [each for each in self._received + news if each.time > oldest]

    def _greet(self) -> None:
        if time.monotonic() >= self._next_greeting:
            self._next_greeting = time.monotonic() + GREET_EVERY
            self._sender.send(self._own.topic, self._greeting, partition=0)

    def _ask_about_input(self) -> None:
        asked_at = time.monotonic()
        # A member without partitions asks about this topic, so that it still learns whether the brokers answer.
        partitions = [TopicPartition(self._input_topic, number) for number in self.watched] or [self._own]
        with suppress(KeyError):  # How the client says that it knows no leader yet.
            self.ends = asked_at, self._by_number(self._reader.end_offsets(partitions, METADATA_MS))
        self.partition_count = len(self._reader.partitions_for_topic(self._input_topic))

    def _by_number(self, ends: client.Offsets) -> dict[int, int]:
        return {each.partition: end for each, end in ends.items() if each.topic == self._input_topic}


def _poll(reader: KafkaConsumer) -> list[Received]:
    return [each for messages in reader.poll(POLL_MS).values() for each in _decode(messages)]


def _decode(messages: list[Message]) -> list[Received]:
    received = []
    for message in messages:
        try:
            note = msgspec.json.decode(message.value or b"", type=Note)
        except (ValueError, RecursionError) as error:
            log.warning("skipping %s@%d, which this release cannot read: %s", message.topic, message.offset, error)
        else:
            received.append(Received(message.offset, message.timestamp / 1000, note))
    return received
