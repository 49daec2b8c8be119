"""A batch is cut into segments wherever keys may expire, and their results are joined again."""

from collections.abc import Sequence
from dataclasses import fields, replace
from typing import Any, NamedTuple, TypeVar

import numpy as np

from mahalo.arrays import Flags, Floats, Ints
from mahalo.model.result import Explain, Result
from mahalo.records.batch import NO_KEY, Batch, Names

NO_RECORDS = Batch((), np.empty((0, 0)), Names.same(NO_KEY, 0), np.empty(0), np.empty(0, np.int64))

Rows = TypeVar("Rows", Batch, Result)


class Segment(NamedTuple):
    """Some records, and what else the stages are told of each."""

    batch: Batch
    clock: Floats | None
    """The source's clock at each row, if it runs."""
    learn: Flags | None
    explain: Explain

    def take(self, rows: Ints) -> "Segment":
        return Segment(
            batch=self.batch.take(rows),
            clock=None if self.clock is None else self.clock[rows],
            learn=None if self.learn is None else self.learn[rows],
            explain=self.explain if isinstance(self.explain, str) else self.explain[rows],
        )


def concatenate(parts: Sequence[Rows]) -> Rows:
    """Join the segments of one batch, or their results."""
    lengths = [len(part) for part in parts]
    columns = {
        field.name: _column([getattr(part, field.name) for part in parts], lengths) for field in fields(parts[0])
    }
    columns["rejects"] = {}
    start = 0
    for part in parts:
        columns["rejects"] |= {start + row: reject for row, reject in part.rejects.items()}
        start += len(part)
    return replace(parts[0], **columns)


def _column(parts: list[Any], lengths: list[int]) -> Any:
    """Arrays have an entry for each row, also inside a named tuple. Anything else is the same in all parts."""
    first = parts[0]
    if any(isinstance(part, np.ndarray) for part in parts):  # None stands for a column of None.
        pairs = zip(parts, lengths, strict=True)
        return np.concatenate([np.full(length, None) if part is None else part for part, length in pairs])
    if hasattr(first, "_fields"):
        return type(first)(*(_column(list(members), lengths) for members in zip(*parts, strict=True)))
    return first
