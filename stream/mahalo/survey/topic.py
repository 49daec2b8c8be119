"""A topic's latest messages, held so that they can be read again under other settings."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from mahalo.config.input import InputSettings
from mahalo.records import formats
from mahalo.records.batch import Batch
from mahalo.records.messages import Decoder, Message

_BYTES = 64 << 20
_MESSAGE_OVERHEAD_BYTES = 100  # Roughly what a message takes besides its value.
_EXAMPLES = 50


class TopicSample:
    def __init__(self, runs: Iterable[tuple[str, Sequence[Message]]], max_bytes: int = _BYTES) -> None:
        self._runs = []
        size = 0
        for source, messages in runs:
            self._runs.append((source, messages))
            size += sum(len(message.value or b"") + _MESSAGE_OVERHEAD_BYTES for message in messages)
            if size > max_bytes:
                break

    def runs(self, settings: InputSettings) -> Iterator[tuple[str, Batch]]:
        decoder = Decoder(settings)
        for source, messages in self._runs:
            for batch in decoder.batches(messages):
                yield source, batch

    def read(self, settings: InputSettings) -> Iterator[Batch]:
        return (batch for _, batch in self.runs(settings))

    def examples(self) -> list[bytes]:
        """Some values, from all over the sample."""
        values = [message.value for _, messages in self._runs for message in messages if message.value]
        return values[:: len(values) // _EXAMPLES + 1]

    def format(self) -> str | None:
        """That of most messages, if it can be told from their bytes."""
        found = Counter(map(formats.of_message, self.examples()))
        return found.most_common(1)[0][0] if found else None
