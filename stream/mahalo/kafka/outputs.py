"""The results topic, the dead-letter topic and the log of rejects."""

import logging
import time
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from kafka import errors

from mahalo.config.kafka import KafkaSettings
from mahalo.kafka import client
from mahalo.kafka.cluster import Cluster
from mahalo.kafka.messages import Message, index_of
from mahalo.pipeline import Outcome
from mahalo.records.batch import Reject

log = logging.getLogger(__name__)

LOG_EVERY = 60.0
"""Seconds between two lines about one reason for rejects."""
LINGER_MS = 2
MAX_UNACKNOWLEDGED = 50_000
"""Past this many results, scoring waits for the broker."""

# What a dead letter keeps of a message, so that a broker with the default limit takes it.
MAX_KEY_BYTES = 10_000
MAX_VALUE_BYTES = 1_000_000
MAX_HEADERS = 20
MAX_HEADER_BYTES = 1000


class _DeadLetter(NamedTuple):
    """Its acknowledgement. One that can never be written must not hold up its partition."""

    future: Any

    def get(self, timeout: float | None = None) -> None:
        try:
            self.future.get(timeout)
        except errors.MessageSizeTooLargeError:
            log.error("a dead letter is too large for its topic and was left out")


class Outputs:
    """An output's partition follows the input's, so that each key's results stay in order."""

    def __init__(self, settings: KafkaSettings) -> None:
        self._results_topic = settings.results_topic
        self._dead_letter_topic = settings.dead_letter_topic
        topics = [topic for topic in (self._results_topic, self._dead_letter_topic) if topic]
        self._partitions = {topic: Cluster(settings).partition_count(topic) for topic in topics}
        # An idempotent producer fails for good once a message is refused, so dead letters have a plain one.
        self._producers = {
            topic: client.producer(settings, linger_ms=LINGER_MS, enable_idempotence=topic == self._results_topic)
            for topic in topics
        }
        self._logged_at: dict[str, float] = {}
        self._unlogged: Counter[str] = Counter()

    def send(self, partition: int, outcome: Outcome, messages: Sequence[Message], sent: list[Any]) -> None:
        """Write out what came of `messages`, and add the pending acknowledgements to `sent`."""
        if len(sent) > MAX_UNACKNOWLEDGED:
            with suppress(errors.KafkaError):  # The commit reports it.
                sent[-MAX_UNACKNOWLEDGED].get(client.TIMEOUT)
        if self._results_topic:
            sent += self._send_results(self._results_topic, partition, outcome)
        for offset, reject in _first_rejects(outcome).items():
            self._log(f"{outcome.source}@{offset}", reject)
            if self._dead_letter_topic:
                message = messages[index_of(messages, offset)]
                sent.append(self._dead_letter(self._dead_letter_topic, message, reject))

    def close(self) -> None:
        for producer in self._producers.values():
            client.close(producer)

    def _send_results(self, topic: str, partition: int, outcome: Outcome) -> list[Any]:
        from mahalo import results  # Polars is large, and only this needs it.

        send = self._producers[topic].send
        partition %= self._partitions[topic]
        keys = [name.encode() or None for name in outcome.batch.keys.names]
        values = results.messages(outcome.batch, outcome.result, outcome.source)
        codes = outcome.batch.keys.codes.tolist()
        return [send(topic, value, keys[code], partition=partition) for code, value in zip(codes, values, strict=True)]

    def _dead_letter(self, topic: str, message: Message, reject: Reject) -> _DeadLetter:
        key = message.key and message.key[:MAX_KEY_BYTES]
        value = message.value and message.value[:MAX_VALUE_BYTES]
        facts = {
            "topic": message.topic,
            "partition": message.partition,
            "offset": message.offset,
            "timestamp": message.timestamp,
            "reason": reject.reason,
            "detail": reject.detail[:MAX_HEADER_BYTES],
        }
        if (key, value) != (message.key, message.value):
            facts["truncated"] = "true"
        headers = [(f"mahalo.{name}", str(fact).encode(errors="replace")) for name, fact in facts.items()]
        for name, data in message.headers[:MAX_HEADERS]:
            if data is not None and len(name) + len(data) < MAX_HEADER_BYTES:
                headers.append((name, data))
        if key is None and value is None:
            key = b""  # The client will not send a message without either.
        partition = message.partition % self._partitions[topic]
        return _DeadLetter(self._producers[topic].send(topic, value, key, headers, partition))

    def _log(self, position: str, reject: Reject) -> None:
        now = time.monotonic()
        if reject.reason in self._logged_at and now < self._logged_at[reject.reason] + LOG_EVERY:
            self._unlogged[reject.reason] += 1
            return
        self._logged_at[reject.reason] = now
        skipped = self._unlogged.pop(reject.reason, 0)
        others = f" (and {skipped} more like it since the last report)" if skipped else ""
        log.warning("rejected %s as %s: %s%s", position, reject.reason, reject.detail, others)


def wait_for_acknowledgements(sent: Iterable[Any]) -> None:
    with client.explained("write results or dead letters"):
        for future in sent:
            if type(future) is _DeadLetter or not future.succeeded():  # Far quicker than `get`.
                future.get()


def _first_rejects(outcome: Outcome) -> dict[int, Reject]:
    """The first reject of each message that has one, in the order of their offsets."""
    first: dict[int, Reject] = {}
    for row, reject in sorted(outcome.result.rejects.items()):
        first.setdefault(int(outcome.batch.offsets[row]), reject)
    return first
