"""A file, a pipe, Prometheus or a topic as records that can be read again under other settings."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import Protocol

from mahalo.config import Config
from mahalo.config.input import InputSettings
from mahalo.offline.origin import Origin
from mahalo.records import dumps, files, formats, limits, ordering, scrapes, streams
from mahalo.records.batch import Batch
from mahalo.survey.topic import TopicSample

# Enough to see every series of a large fleet several times, and little enough to hold in memory.
_MESSAGES = 100_000
_SAMPLES = 500_000
_CELLS = 8_000_000
_ENCODING_BYTES = 1 << 22
_WINDOWS_ENCODINGS = ["utf_16", "cp1252"]  # With one or two odd letters to go by, a wider choice is a lottery.


class Reader(Protocol):
    def read(self, settings: InputSettings) -> Iterable[Batch]:
        """The records as they stand."""

    def runs(self, settings: InputSettings) -> Iterable[tuple[str, Batch]]:
        """The first of them as the pipeline would get them, each batch with the name of its source."""

    def examples(self) -> list[bytes]:
        """Some messages, if the records come in any."""

    def format(self) -> str | None:
        """As `input.format` names it, or `prometheus`."""


@contextmanager
def opened(origin: Origin, config: Config) -> Iterator[Reader]:
    path = origin.file
    if origin.is_topic:
        from mahalo.kafka import reader

        yield TopicSample(reader.latest(config, _MESSAGES, origin.since))
    elif path is None:
        yield PrometheusSample(origin)
    elif not path.is_file() and (path == streams.STDIN or path.exists()):
        with streams.opened(path) as pipe, streams.on_disk(pipe, path) as copy:
            yield FileSample(copy)
    else:
        yield FileSample(path)


class FileSample:
    def __init__(self, path: Path) -> None:
        self._path = path

    def read(self, settings: InputSettings) -> Iterable[Batch]:
        return files.Reader(self._path, settings)

    def runs(self, settings: InputSettings) -> Iterator[tuple[str, Batch]]:
        batches = iter(self.read(settings))
        first = next(batches)
        batches = chain([first], batches)
        if settings.interval and ordering.is_by_series(first):  # Its start has too few series to go by.
            batches = ordering.by_time(batches)
        elif settings.interval or ordering.is_newest_first(first):
            batches = ordering.by_time(_head(batches), settings.allowed_lateness)
        return ((self._path.name, batch) for batch in _head(batches))

    def examples(self) -> list[bytes]:
        start = self._start(limits.MESSAGE_BYTES).lstrip()
        line = start.partition(b"\n")[0]
        if line.strip() in (b"[", b"[{", b"{"):
            return [start]
        return [dumps.message(line).value or b""] if dumps.format_of(line) else [line]

    def format(self) -> str | None:
        [example] = self.examples()
        if scrapes.ANSWER_START.match(example):
            return "prometheus"
        return formats.of_message(example) or formats.of_text(self._start(limits.MESSAGE_BYTES))

    def encoding(self) -> str | None:
        from charset_normalizer import from_bytes

        found = from_bytes(self._start(_ENCODING_BYTES), threshold=1, cp_isolation=_WINDOWS_ENCODINGS).best()
        return found.encoding.replace("_", "-") if found else None

    def _start(self, size: int) -> bytes:
        try:
            with streams.opened(self._path) as stream:
                return stream.read(size)
        except files.UNREADABLE:
            return b""  # Reading its records will say why.


class PrometheusSample:
    def __init__(self, origin: Origin) -> None:
        assert origin.prometheus
        assert origin.since
        self._name = origin.name
        self._pages = []
        samples = 0
        for page in origin.prometheus.pages(origin.since):
            self._pages.append(page)
            samples += sum(len(series.values) for series in page)
            if samples > _SAMPLES:
                break

    def read(self, settings: InputSettings) -> Iterable[Batch]:
        return (scrapes.batch(page, settings) for page in self._pages)

    def runs(self, settings: InputSettings) -> Iterator[tuple[str, Batch]]:
        return ((self._name, batch) for batch in self.read(settings))

    def examples(self) -> list[bytes]:
        return []

    def format(self) -> str | None:
        return "prometheus"


def _head(batches: Iterable[Batch]) -> Iterator[Batch]:
    rows = 0
    cells = 0
    for batch in batches:
        yield batch
        rows += len(batch)
        cells += batch.values.size
        if rows > _SAMPLES or cells > _CELLS:
            return
