"""Labels in a compacted topic that every member of the group follows, and recent incidents in a second one."""

import logging
from collections import deque
from collections.abc import Iterator
from contextlib import ExitStack, closing, suppress
from functools import partial
from threading import Event, Thread

from kafka import KafkaConsumer, KafkaProducer, TopicPartition, errors

from mahalo.config import Config
from mahalo.incidents.similar import Case, Library, Stored
from mahalo.kafka import client, names, topics
from mahalo.kafka.cluster import Cluster
from mahalo.kafka.messages import Message
from mahalo.state.labels import MAX_RECENT, Entries, LabelStore, encode

DELIVERY_MS = 3_600_000
"""Nothing else keeps an incident that is yet to be sent, so the producer outlasts an outage of the brokers."""
POLL_MS = 250
RETRY_SECONDS = 10
FLUSH_SECONDS = 3
CLOSE_SECONDS = FLUSH_SECONDS + 2

log = logging.getLogger(__name__)


class LabelTopic(LabelStore):
    """A command calls `load`. The service calls `follow`, which keeps all waiting off its own thread, and `close`."""

    def __init__(self, config: Config) -> None:
        super().__init__(config)
        self._kafka = config.kafka
        self._prepare = partial(topics.prepare, Cluster(config.kafka), config, topics.labels(config))
        self._group = names.group(config)
        self._labels = names.own_topic(config, "labels")
        self._incidents = names.own_topic(config, "signatures")
        self._unsent: deque[tuple[str, str, Stored | None]] = deque(maxlen=MAX_RECENT)
        self._stop = Event()
        self._thread: Thread | None = None

    def __str__(self) -> str:
        return f"group {self._group}"

    def load(self) -> Library:
        """Read the labels once. Creates nothing."""
        with closing(client.consumer(self._kafka)) as reader:
            self._absorb(self._read(reader, self._labels))
        return self.library

    def follow(self) -> None:
        """Both topics must exist."""
        with ExitStack() as on_failure:
            reader = on_failure.enter_context(client.consumer(self._kafka))
            self._absorb(self._read(reader, self._labels))
            sender = client.producer(self._kafka, delivery_timeout_ms=DELIVERY_MS)
            on_failure.pop_all()
        self._thread = Thread(target=self._run, args=(reader, sender), name="labels", daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._stop.set()
        if self._thread:
            self._thread.join(CLOSE_SECONDS)

    def write(self, entries: Entries) -> None:
        self._prepare()
        stored = [(name, encode(entry)) for name, entry in entries.items()]
        sender = client.producer(self._kafka)
        try:
            with client.explained(f"write to topic {self._labels}"):
                for sent in [sender.send(self._labels, key=name.encode(), value=data) for name, data in stored]:
                    sent.get(client.TIMEOUT)
        finally:
            client.close(sender)
        self._absorb(stored)

    def _keep(self, recent: list[Case], entries: Entries) -> None:
        self._unsent.extend((self._incidents, case.id, case) for case in recent)
        self._unsent.extend((self._labels, name, entry) for name, entry in entries.items())

    def _recent(self, id: str) -> bytes | None:
        with closing(client.consumer(self._kafka)) as reader:
            return {name: data for name, data in self._read(reader, self._incidents) if name == id}.get(id)

    def _read(self, reader: KafkaConsumer, topic: str) -> Iterator[tuple[str, bytes | None]]:
        """All that the topic holds now, if it exists. The reader is left at its end."""
        with client.explained(f"read topic {topic}"):
            if partitions := [TopicPartition(topic, number) for number in reader.partitions_for_topic(topic) or ()]:
                reader.assign(partitions)
                for _, messages in client.read_until(reader, reader.end_offsets(partitions)):
                    yield from map(_entry, messages)
                reader.resume(*partitions)

    def _run(self, reader: KafkaConsumer, sender: KafkaProducer) -> None:
        while not self._stop.is_set():
            try:
                self._send(sender)
                if news := [_entry(message) for part in reader.poll(POLL_MS).values() for message in part]:
                    self._absorb(news)
            except errors.KafkaError as error:
                log.warning("labels are not up to date: %s", error)
                self._stop.wait(RETRY_SECONDS)
        with suppress(errors.KafkaError):
            self._send(sender)
            sender.flush(FLUSH_SECONDS)
        client.close(sender)
        reader.close()

    def _send(self, sender: KafkaProducer) -> None:
        while self._unsent:
            topic, name, entry = self._unsent.popleft()
            sent = sender.send(topic, key=name.encode(), value=encode(entry))
            sent.add_errback(lambda error, name=name: log.warning("incident %s cannot be labelled: %s", name, error))


def _entry(message: Message) -> tuple[str, bytes | None]:
    return (message.key or b"").decode(errors="replace"), message.value
