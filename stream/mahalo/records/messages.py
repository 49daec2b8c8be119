"""Kafka messages into batches."""

from collections.abc import Callable, Sequence
from itertools import compress, count, repeat
from operator import attrgetter, is_
from typing import Any, NamedTuple, Protocol

import numpy as np

from mahalo.arrays import Floats, Ints
from mahalo.config.input import InputSettings
from mahalo.records import envelopes, limits
from mahalo.records.batch import NO_KEY, Batch, Names, Reject
from mahalo.records.builder import Builder
from mahalo.records.cells import texts
from mahalo.records.json_parser import JsonParser, Many, flattened, parse_plainly
from mahalo.records.points import Points

TOMBSTONE = Reject("tombstone", "the message has no value")
_FLOAT32_BYTES = 4
_SMALL_BATCH = 1 << 17  # Cells that any batch may have, however few of them are filled.


class Message(Protocol):
    @property
    def key(self) -> bytes | None: ...
    @property
    def value(self) -> bytes | None: ...
    @property
    def timestamp(self) -> int: ...
    @property
    def offset(self) -> int: ...


class _Messages(NamedTuple):
    """Consecutive messages, by column."""

    values: list[bytes]
    parsed: list[Any]
    """For each message a record, `Many`, float32 bytes or a `Reject`."""
    keys: Names
    timestamps: Floats
    offsets: Ints

    def take(self, span: slice) -> "_Messages":
        return _Messages(
            self.values[span], self.parsed[span], self.keys.take(span), self.timestamps[span], self.offsets[span]
        )


class Decoder:
    """Gives each message one row or more. What a row holds depends on its own message alone."""

    def __init__(self, settings: InputSettings, label: str | None = None) -> None:
        self._settings = settings
        self._label = label
        self._parse: Callable[[list[bytes]], list[Any]]
        self._points: Callable[[list[Any]], Points] | None = None
        if settings.format == "avro":
            from mahalo.records.avro import AvroParser

            self._parse = AvroParser(settings).parse
        elif settings.format == "influx":
            from mahalo.records import influx

            self._parse = influx.parse
            self._points = influx.points
        elif settings.format == "otlp":
            from mahalo.records import otlp

            self._parse = otlp.OtlpParser(settings).parse
            self._points = otlp.points
        elif settings.format == "json" and settings.records:
            self._parse = lambda values: list(map(parse_plainly, values))
        elif settings.format == "json":
            self._parse = JsonParser().parse
        else:
            self._parse = self._check_floats

    def batches(self, messages: Sequence[Message]) -> list[Batch]:
        """The records of one partition's messages: one batch, or several where one would be mostly empty cells.

        Raises `ServiceError` while the Schema Registry cannot be asked. The call can then be repeated.
        """
        keys = None
        if not self._settings.key:
            raw = Names.of(list(map(attrgetter("key"), messages)))
            keys = texts(raw.names).take(raw.codes)  # Each distinct key is spelled once.
        milliseconds = np.array(list(map(attrgetter("timestamp"), messages)), np.float64)
        timestamps = np.where(milliseconds < 0, np.nan, milliseconds / 1000)  # Kafka writes -1 for no timestamp.
        offsets = np.fromiter(map(attrgetter("offset"), messages), np.int64, len(messages))
        values = list(map(attrgetter("value"), messages))
        return self.decode(values, offsets, keys, timestamps)

    def decode(
        self, values: list[Any], offsets: Ints, keys: Names | None = None, timestamps: Floats | None = None
    ) -> list[Batch]:
        """The same for bare values, such as the lines of a file."""
        if not values:
            return []
        refused = _refused(values)
        if refused:
            values = [b"" if index in refused else value for index, value in enumerate(values)]
        parsed = self._parse(values)
        if self._settings.records and not self._points:
            parsed = [envelopes.unwrap(message, self._settings.records) for message in parsed]
        for index, reject in refused.items():
            parsed[index] = reject
        if timestamps is None:
            timestamps = np.full(len(values), np.nan)
        if keys is None:
            keys = Names.same(NO_KEY, len(values))
        return self._split(_Messages(values, parsed, keys, timestamps, offsets))

    def _split(self, messages: _Messages) -> list[Batch]:
        """Halve the messages until each part is within the limits, or is a single one that is not."""
        if len(messages.values) > 1:
            try:
                sent_bytes = sum(map(len, messages.values))
                return [self._batch(messages, min(limits.MESSAGE_CELLS, _SMALL_BATCH + sent_bytes))]
            except limits.Exceeded:
                half = len(messages.values) // 2
                return self._split(messages.take(slice(half))) + self._split(messages.take(slice(half, None)))
        try:
            return [self._batch(messages)]
        except limits.Exceeded as error:
            reject = error.reject
        if self._settings.format == "json" and not self._settings.records:
            try:  # A struct has fields that the message may lack, and those must not count against it.
                return [self._batch(messages._replace(parsed=[parse_plainly(messages.values[0])]))]
            except limits.Exceeded as error:
                reject = error.reject
        return [self._batch(messages._replace(parsed=[reject]))]

    def _batch(self, messages: _Messages, max_cells: int = limits.MESSAGE_CELLS) -> Batch:
        records = messages.parsed
        counts = np.ones(len(messages.parsed), np.int64)
        several = Many in map(type, records)
        if self._settings.width:
            record_bytes = _FLOAT32_BYTES * self._settings.width
            counts[:] = [1 if type(item) is Reject else len(item) // record_bytes for item in records]
        elif several:
            counts[:] = [len(item) if type(item) is Many else 1 for item in records]
        if counts.max() > limits.MESSAGE_RECORDS:
            raise limits.Exceeded(limits.TOO_MANY_RECORDS)
        if several:
            records = list(flattened(records))
        message_of_row = np.repeat(np.arange(len(counts)), counts)
        offsets = messages.offsets[message_of_row]
        keys = messages.keys.take(message_of_row)
        timestamps = messages.timestamps[message_of_row]
        if self._points:
            rejects = _rejects(records, np.arange(len(records)))
            batch = self._points(records).batch(self._settings, offsets, keys, timestamps, self._label, max_cells)
            batch.rejects.update(rejects)
            return batch
        builder = Builder(self._settings, int(counts.sum()), self._label, max_cells)
        if self._settings.format == "float32":
            _add_floats(builder, records, counts)
            rejects = _rejects(records, np.cumsum(counts) - 1)
        else:
            builder.add_records(records)
            rejects = _rejects(records, builder.rows)
        batch = builder.finish(offsets, keys, timestamps)
        batch.rejects.update(rejects)
        return batch

    def _check_floats(self, values: list[bytes]) -> list[Any]:
        size = _FLOAT32_BYTES * (self._settings.width or 1)
        malformed = Reject("malformed", f"the message's length is not a multiple of {size} bytes")
        return [value if value and not len(value) % size else malformed for value in values]


def _refused(values: list[Any]) -> dict[int, Reject]:
    """By index, the values that are not even parsed."""
    if None not in values and max(map(len, values)) <= limits.MESSAGE_BYTES:  # Nearly always, and quick to see.
        return {}
    refused = {}
    for index, value in enumerate(values):
        if value is None:
            refused[index] = TOMBSTONE
        elif len(value) > limits.MESSAGE_BYTES:
            refused[index] = limits.TOO_LARGE
    return refused


def _rejects(items: list[Any], rows: Ints) -> dict[int, Reject]:
    is_reject = map(is_, map(type, items), repeat(Reject))  # Unlike a comprehension, this loop runs in C.
    chosen = compress(count(), is_reject)
    return {int(rows[index]): items[index] for index in chosen}


def _add_floats(builder: Builder, items: list[Any], counts: Ints) -> None:
    sizes = np.array([0 if type(item) is Reject else len(item) for item in items])
    widths = sizes // (_FLOAT32_BYTES * counts)
    for width in set(widths.tolist()) - {0}:
        planned = builder.plan(range(width))
        chosen = widths == width
        with np.errstate(invalid="ignore"):  # Any bytes are floats, signalling NaNs included.
            values = np.frombuffer(b"".join(compress(items, chosen.tobytes())), "<f4").astype(np.float64)
        rows = np.flatnonzero(np.repeat(chosen, counts))
        builder.add_matrix(planned, rows, values.reshape(-1, width))
