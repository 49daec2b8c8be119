"""Messages as they are read from a partition."""

from bisect import bisect_left
from collections.abc import Sequence
from operator import attrgetter
from typing import Protocol

import numpy as np

from mahalo.arrays import Floats
from mahalo.records import messages as records
from mahalo.records.batch import Batch


class Message(records.Message, Protocol):
    @property
    def topic(self) -> str: ...
    @property
    def partition(self) -> int: ...
    @property
    def headers(self) -> Sequence[tuple[str, bytes | None]]: ...


def decode(decoder: records.Decoder, messages: Sequence[Message]) -> list[tuple[Batch, Floats]]:
    """The messages' records, each batch with the broker's timestamp of its rows in Unix seconds."""
    offsets = np.fromiter(map(attrgetter("offset"), messages), np.int64, len(messages))
    timestamps = np.fromiter(map(attrgetter("timestamp"), messages), np.float64, len(messages)) / 1000
    return [(batch, timestamps[offsets.searchsorted(batch.offsets)]) for batch in decoder.batches(messages)]


def index_of(messages: Sequence[Message], offset: int) -> int:
    """The index of the first message at or after `offset`."""
    return bisect_left(messages, offset, key=attrgetter("offset"))
