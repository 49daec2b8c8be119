"""Kafka messages into batches."""

from collections.abc import Callable, Sequence
from itertools import chain, compress, count, repeat
from operator import attrgetter, is_
from typing import Any, NamedTuple, Protocol

import numpy as np

from mahalo.arrays import Floats, Ints
from mahalo.config.input import InputSettings
from mahalo.records import limits
from mahalo.records.batch import NO_KEY, Batch, Names, Reject
from mahalo.records.builder import Builder
from mahalo.records.cells import texts
from mahalo.records.json_parser import JsonParser, Many, parse_plainly

TOMBSTONE = Reject("tombstone", "the message has no value")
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


class _Run(NamedTuple):
    """Consecutive messages, by column."""

    values: list[bytes]
    parsed: list[Any]
    """For each message a record, `Many`, float32 bytes or a `Reject`."""
    keys: Names
    stamps: Floats
    offsets: Ints

    def part(self, span: slice) -> "_Run":
        return _Run(self.values[span], self.parsed[span], self.keys.take(span), self.stamps[span], self.offsets[span])


class Decoder:
    """Gives each message one row or more. What a row holds depends on its own message alone."""

    def __init__(self, settings: InputSettings, side: str | None = None) -> None:
        self._settings = settings
        self._side = side
        self._parse: Callable[[list[bytes]], list[Any]]
        if settings.format == "avro":
            from mahalo.records.avro import AvroParser

            self._parse = AvroParser(settings).parse
        else:
            self._parse = JsonParser().parse if settings.format == "json" else self._check_floats

    def batches(self, messages: Sequence[Message]) -> list[Batch]:
        """The records of one partition's messages: one batch, or several where one would be mostly empty cells.

        Raises `ServiceError` while the Schema Registry cannot be asked. The call can then be repeated.
        """
        keys = None
        if not self._settings.key:
            raw = Names.of(list(map(attrgetter("key"), messages)))
            keys = texts(raw.names).take(raw.codes)  # Each distinct key is spelled once.
        stamps = np.array(list(map(attrgetter("timestamp"), messages)), np.float64)
        offsets = np.fromiter(map(attrgetter("offset"), messages), np.int64, len(messages))
        values = list(map(attrgetter("value"), messages))
        return self.decode(values, offsets, keys, np.where(stamps < 0, np.nan, stamps / 1000))

    def decode(
        self, values: list[Any], offsets: Ints, keys: Names | None = None, stamps: Floats | None = None
    ) -> list[Batch]:
        """The same for bare values, such as the lines of a file."""
        if not values:
            return []
        refused: dict[int, Reject] = {}
        if None in values or max(map(len, values)) > limits.MESSAGE_BYTES:
            refused = {i: TOMBSTONE for i, value in enumerate(values) if value is None}
            refused |= {i: limits.TOO_LARGE for i, v in enumerate(values) if v and len(v) > limits.MESSAGE_BYTES}
            values = [b"" if i in refused else value for i, value in enumerate(values)]
        parsed = self._parse(values)
        for index, reject in refused.items():
            parsed[index] = reject
        stamps = np.full(len(values), np.nan) if stamps is None else stamps
        return self._split(_Run(values, parsed, keys or Names.same(NO_KEY, len(values)), stamps, offsets))

    def _split(self, run: _Run) -> list[Batch]:
        """Halve the run until each part is within the limits, or is a single message that is not."""
        if len(run.values) > 1:
            try:
                return [self._batch(run, min(limits.MESSAGE_CELLS, _SMALL_BATCH + sum(map(len, run.values))))]
            except limits.Exceeded:
                half = len(run.values) // 2
                return self._split(run.part(slice(half))) + self._split(run.part(slice(half, None)))
        try:
            return [self._batch(run)]
        except limits.Exceeded as error:
            reject = error.reject
        if self._settings.format == "json":
            try:  # A struct has fields that the message may lack, and those must not count against it.
                return [self._batch(run._replace(parsed=[parse_plainly(run.values[0])]))]
            except limits.Exceeded as error:
                reject = error.reject
        return [self._batch(run._replace(parsed=[reject]))]

    def _batch(self, run: _Run, room: int = limits.MESSAGE_CELLS) -> Batch:
        records = run.parsed
        counts = np.ones(len(run.parsed), np.int64)
        several = Many in map(type, records)
        if self._settings.width:
            counts[:] = [1 if type(item) is Reject else len(item) // (4 * self._settings.width) for item in records]
        elif several:
            counts[:] = [len(item) if type(item) is Many else 1 for item in records]
        if counts.max() > limits.MESSAGE_RECORDS:
            raise limits.Exceeded(limits.TOO_MANY_RECORDS)
        builder = Builder(self._settings, int(counts.sum()), self._side, room)
        if self._settings.format == "float32":
            _add_floats(builder, records, counts)
            rejects = _rejects(records, np.cumsum(counts) - 1)
        else:
            if several:
                records = list(chain.from_iterable(item if type(item) is Many else [item] for item in records))
            builder.add_records(records)
            rejects = _rejects(records, builder.rows)
        message = np.repeat(np.arange(len(counts)), counts)
        batch = builder.finish(run.offsets[message], run.keys.take(message), run.stamps[message])
        batch.rejects.update(rejects)
        return batch

    def _check_floats(self, values: list[bytes]) -> list[Any]:
        size = 4 * (self._settings.width or 1)
        torn = Reject("malformed", f"the message's length is not a multiple of {size} bytes")
        return [value if value and not len(value) % size else torn for value in values]


def _rejects(items: list[Any], rows: Ints) -> dict[int, Reject]:
    chosen = compress(count(), map(is_, map(type, items), repeat(Reject)))
    return {int(rows[index]): items[index] for index in chosen}


def _add_floats(builder: Builder, items: list[Any], counts: Ints) -> None:
    widths = np.array([0 if type(item) is Reject else len(item) for item in items]) // (4 * counts)
    for width in set(widths.tolist()) - {0}:
        planned = builder.plan(range(width))
        chosen = widths == width
        with np.errstate(invalid="ignore"):  # Any bytes are floats, signalling NaNs included.
            values = np.frombuffer(b"".join(compress(items, chosen.tobytes())), "<f4").astype(np.float64)
        builder.add_matrix(planned, np.flatnonzero(np.repeat(chosen, counts)), values.reshape(-1, width))
