"""The results topic, the dead-letter topic and the log of rejects."""

import logging
import time
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from kafka import TopicPartition, errors

from mahalo.config.kafka import KafkaSettings
from mahalo.kafka import client
from mahalo.pipeline import Outcome
from mahalo.records.batch import Reject

log = logging.getLogger(__name__)

LOG_EVERY = 60.0
MAX_UNACKNOWLEDGED = 50_000
MAX_KEY_BYTES, MAX_VALUE_BYTES = 10_000, 1_000_000
"""What a dead letter keeps of a message, so that a broker with the default limit takes it."""


class _Letter(NamedTuple):
    """The acknowledgement of a dead letter. One that can never be written must not hold up its partition."""

    future: Any

    def get(self, timeout: float | None = None) -> None:
        try:
            self.future.get(timeout)
        except errors.MessageSizeTooLargeError:
            log.error("a dead letter is too large for its topic and was left out")


class Outputs:
    """An output's partition follows the input's, so that each key's results stay in order."""

    def __init__(self, settings: KafkaSettings, partitions: int) -> None:
        self._results, self._dead = settings.results_topic, settings.dead_letter_topic
        self._counts = {t: client.ensure_topic(settings, t, partitions) for t in (self._results, self._dead) if t}
        # An idempotent producer fails for good once a message is refused, so dead letters have a plain one.
        self._producers = {
            topic: client.producer(settings, linger_ms=2, enable_idempotence=topic == self._results)
            for topic in self._counts
        }
        self._unlogged: Counter[str] = Counter()
        self._logged: dict[str, float] = {}

    def send(self, partition: TopicPartition, outcome: Outcome, messages: Sequence[Any], sent: list[Any]) -> None:
        """Write out what came of `messages`, and add the pending acknowledgements to `sent`."""
        batch, rejects = outcome.batch, outcome.result.rejects
        if len(sent) > MAX_UNACKNOWLEDGED:
            with suppress(errors.KafkaError):  # The commit reports it.
                sent[-MAX_UNACKNOWLEDGED].get(client.PATIENCE)
        if topic := self._results:
            from mahalo.results import messages as result_messages  # Polars is large, and only this needs it.

            send, number = self._producers[topic].send, partition.partition % self._counts[topic]
            names = [name.encode() or None for name in batch.keys.names]
            values = result_messages(batch, outcome.result, outcome.source)
            for code, value in zip(batch.keys.codes.tolist(), values, strict=True):
                sent.append(send(topic, value, names[code], partition=number))
        by_offset = {int(batch.offsets[row]): rejects[row] for row in sorted(rejects, reverse=True)}
        for offset, reject in sorted(by_offset.items()):
            self._log(f"{outcome.source}@{offset}", reject)
            if topic := self._dead:
                message = messages[bisect_left(messages, offset, key=lambda it: it.offset)]
                sent.append(self._bury(topic, message, reject))

    def close(self) -> None:
        for producer in self._producers.values():
            client.close(producer)

    def _bury(self, topic: str, message: Any, reject: Reject) -> Any:
        key, value = message.key and message.key[:MAX_KEY_BYTES], message.value and message.value[:MAX_VALUE_BYTES]
        facts = {name: getattr(message, name) for name in ("topic", "partition", "offset", "timestamp")}
        facts |= {"reason": reject.reason, "detail": reject.detail[:1000]}
        if (key, value) != (message.key, message.value):
            facts["truncated"] = "true"
        headers = [(f"mahalo.{name}", str(fact).encode(errors="replace")) for name, fact in facts.items()]
        headers += [
            (name, data) for name, data in message.headers[:20] if data is not None and len(data) + len(name) < 1000
        ]
        key = b"" if key is None and value is None else key  # The client will not send a message without either.
        return _Letter(self._producers[topic].send(topic, value, key, headers, message.partition % self._counts[topic]))

    def _log(self, position: str, reject: Reject) -> None:
        now = time.monotonic()
        if now < self._logged.get(reject.reason, -LOG_EVERY) + LOG_EVERY:
            self._unlogged[reject.reason] += 1
            return
        self._logged[reject.reason], skipped = now, self._unlogged.pop(reject.reason, 0)
        others = f" (and {skipped} more like it since the last report)" if skipped else ""
        log.warning("rejected %s as %s: %s%s", position, reject.reason, reject.detail, others)


def acknowledged(sent: Iterable[Any]) -> None:
    """Wait until the broker has all these messages."""
    with client.explained("write results or dead letters"):
        for future in sent:
            if type(future) is _Letter or not future.succeeded():  # Far quicker than `get`.
                future.get()
