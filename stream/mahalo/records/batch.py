"""The one shape in which records travel."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from itertools import count
from typing import Any, Literal, NamedTuple

import numpy as np

from mahalo.arrays import Flags, Floats, Ints

NO_KEY = ""


class Reject(NamedTuple):
    """Why a record cannot be used."""

    reason: str
    """One of a small fixed set of snake_case words: it becomes a metric label."""
    detail: str


def factorize(column: Iterable[Any]) -> tuple[list[Any], Ints]:
    """The distinct items in the order in which they first come, and each row's index among them."""
    code_of: dict[Any, int] = defaultdict(count().__next__)
    codes = np.fromiter(map(code_of.__getitem__, column), np.int64)
    return list(code_of), codes


class Names(NamedTuple):
    """A text column with few distinct values: row `i` holds `names[codes[i]]`."""

    names: Sequence[str]
    codes: Ints

    @classmethod
    def of(cls, column: Sequence[str]) -> "Names":
        return cls(*factorize(column))

    @classmethod
    def same(cls, name: str, rows: int) -> "Names":
        return cls([name], np.zeros(rows, np.int64))

    def at(self, row: int) -> str:
        return self.names[int(self.codes[row])]

    def take(self, rows: Ints | slice) -> "Names":
        return Names(self.names, self.codes[rows])


Tags = tuple[tuple[str, str], ...]
Kind = Literal["gauge", "cumulative", "delta"]


class Series(NamedTuple):
    """What a sample is a reading of, apart from its key."""

    metric: str
    tags: Tags = ()
    """In order of name. They are part of a feature's name."""
    context: Tags = ()
    """These tell series apart and can be filtered by, but they name no feature."""
    kind: Kind = "gauge"
    value_names: Tags = ()
    """Names for the elements of an array of values, by index."""


class SeriesColumn(NamedTuple):
    """Row `i` is a sample of `names[codes[i]]`."""

    names: Sequence[Series]
    codes: Ints

    def take(self, rows: Ints | slice) -> "SeriesColumn":
        return SeriesColumn(self.names, self.codes[rows])


@dataclass(frozen=True)
class Batch:
    """`n` records of one partition or file, in order. A rejected record keeps its row."""

    features: tuple[str, ...]
    """The columns of `values`, in any order. They may differ from batch to batch."""
    values: Floats
    """(n, d), C-contiguous. NaN where a record lacks a feature."""
    keys: Names
    times: Floats
    """Event time in Unix seconds. NaN where there is none."""
    offsets: Ints
    """The Kafka offset of each record's message, or its row number in a file."""
    modes: Names | None = None
    rejects: dict[int, Reject] = field(default_factory=dict)
    """By row."""
    labels: Names | None = None
    """The cells of the label column, if one was asked for. The model never sees them."""
    words: dict[str, str] = field(default_factory=dict)
    """For each field that had text or a date in place of a number, an example."""
    alert_labels: Names | None = None
    """The fields in `input.labels` that each record has, as a JSON object; empty text if it has none."""
    series: SeriesColumn | None = None
    """Set where the rows are samples that have yet to be assembled."""
    unprompted: Flags | None = None
    """Vectors whose interval was closed by other keys' times. They are no sign that their own key is still sending."""
    continued: int = 0
    """How many rows of its first message were in earlier batches."""

    def __len__(self) -> int:
        return len(self.values)

    def prompted(self, chosen: Flags) -> Ints:
        """Those of the chosen rows that show their key to be sending."""
        return np.flatnonzero(chosen if self.unprompted is None else chosen & ~self.unprompted)

    def take(self, rows: Ints) -> "Batch":
        """The batch of just these rows."""
        rejected = np.flatnonzero(np.isin(rows, list(self.rejects))).tolist()
        return replace(
            self,
            values=self.values[rows],
            keys=self.keys.take(rows),
            times=self.times[rows],
            offsets=self.offsets[rows],
            modes=self.modes and self.modes.take(rows),
            labels=self.labels and self.labels.take(rows),
            alert_labels=self.alert_labels and self.alert_labels.take(rows),
            series=self.series and self.series.take(rows),
            unprompted=None if self.unprompted is None else self.unprompted[rows],
            rejects={row: self.rejects[int(rows[row])] for row in rejected},
        )
