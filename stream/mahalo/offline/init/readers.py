"""A file, a pipe or a topic as records that can be read again under other settings."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from mahalo.config import Config
from mahalo.config.input import InputSettings
from mahalo.offline.init.input_sample import BatchReader
from mahalo.records import files, streams
from mahalo.records.batch import Batch
from mahalo.records.messages import Decoder

# Enough to see every key of a large fleet several times, and little enough to hold in memory.
_SAMPLE_MESSAGES = 20_000
_SAMPLE_BYTES = 64 << 20
_MESSAGE_OVERHEAD_BYTES = 100  # Roughly what a message takes besides its value.


@contextmanager
def file_reader(path: Path) -> Iterator[BatchReader]:
    is_pipe = not path.is_file() and (path == streams.STDIN or path.exists())
    if not is_pipe:
        yield lambda settings: files.Reader(path, settings)
        return
    with streams.opened(path) as pipe, streams.on_disk(pipe, path) as copy:
        yield lambda settings: files.Reader(copy, settings)


def topic_reader(config: Config) -> BatchReader:
    from mahalo.kafka import reader

    runs = []
    size = 0
    for _, messages in reader.messages(config, last=_SAMPLE_MESSAGES):
        runs.append(messages)
        size += sum(len(message.value or b"") + _MESSAGE_OVERHEAD_BYTES for message in messages)
        if size > _SAMPLE_BYTES:
            break

    def read(settings: InputSettings) -> Iterator[Batch]:
        for run in runs:
            yield from Decoder(settings).batches(run)

    return read
