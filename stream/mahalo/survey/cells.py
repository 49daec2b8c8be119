"""A sample of records with every field that might tell series apart read as text."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from mahalo.arrays import Flags, Floats, Ints
from mahalo.config.input import InputSettings
from mahalo.records import ordering, times
from mahalo.records.batch import Batch, Names
from mahalo.survey import names

BatchReader = Callable[[InputSettings], Iterable[Batch]]
"""Reads the same records from their start, under the given settings."""

METRIC = "\0metric"
MESSAGE_KEY = "\0key"
"""Columns that no field has."""
_ROWS = 200_000  # Several scrapes of a large fleet.
_CELLS = 8_000_000
_ROWS_OF_LATER_BATCHES = 1000
_TEXT_FIELDS = 48  # Each one costs a sort of the sample.
_NEARLY_ALL = 0.9  # Leaves room for a few damaged records.
_PERIOD_TOLERANCE = 0.3  # A scrape may be this share of its period early or late.
_REGULAR = 0.7  # Of gaps. Scrapes come to nearly 1.
_SAME_SCRAPE = 0.25  # Of the period.
_UNSET: dict[str, object] = {"key": None, "mode": None, "features": None, "vector": None, "labels": [], "counters": []}


@dataclass
class Cells:
    batch: Batch
    """The usable records, in the order in which they came."""
    texts: dict[str, Names]

    @classmethod
    def of_fields(cls, read: BatchReader, settings: InputSettings) -> "Cells | None":
        """Of records whose fields have no roles yet. None if there are no usable ones."""
        plain = settings.model_copy(update=_UNSET)
        first = _usable(_head(read(plain), is_whole=False))
        if first is None:
            return None
        fields = _text_fields(first)[:_TEXT_FIELDS]
        if not fields:
            return cls(first, {MESSAGE_KEY: first.keys})
        return cls.of_series(read, plain.model_copy(update={"interval": 1.0, "tags": fields}))

    @classmethod
    def of_series(cls, read: BatchReader, settings: InputSettings) -> "Cells | None":
        """Of records that are read as samples under these settings."""
        batch = _usable(_head(read(settings.model_copy(update=_UNSET)), is_whole=True))
        if batch is None or batch.series is None:
            return None
        series, codes = batch.series
        tags = [dict(each.tags) for each in series]
        texts = {METRIC: Names.of([each.metric for each in series]).take(codes), MESSAGE_KEY: batch.keys}
        for tag in list(dict.fromkeys(tag for own in tags for tag in own))[:_TEXT_FIELDS]:
            texts[tag] = Names.of([own.get(tag, "") for own in tags]).take(codes)
        return cls(batch, texts)

    def __len__(self) -> int:
        return len(self.batch)

    @property
    def tags(self) -> list[str]:
        return [name for name in self.texts if name not in (METRIC, MESSAGE_KEY)]

    def words(self, column: str) -> list[str]:
        words, codes = self.texts[column]
        return [words[code] for code in np.unique(codes).tolist() if words[code]]

    def filled(self, column: str) -> Flags:
        words, codes = self.texts[column]
        return np.array(list(map(bool, words)), bool)[codes]

    def is_everywhere(self, column: str) -> bool:
        return bool(self.filled(column).mean() >= _NEARLY_ALL)

    def recurs(self, column: str) -> bool:
        """Whether its average value comes at least twice, as an id's or a message's does not."""
        return bool(0 < 2 * len(self.words(column)) <= self.filled(column).sum())

    @cached_property
    def has_message_keys(self) -> bool:
        return self.is_everywhere(MESSAGE_KEY) and self.recurs(MESSAGE_KEY)

    def groups(self, columns: Iterable[str], by_shape: bool = False) -> Ints:
        """A number for each combination of texts, and `by_shape` for each set of fields that have values."""
        groups = self._shapes if by_shape else np.zeros(len(self), np.int64)
        for column in columns:
            words, codes = self.texts[column]
            groups = np.unique(groups * len(words) + codes, return_inverse=True)[1]
        return groups

    def determines(self, columns: Sequence[str], other: str) -> bool:
        return bool(self.groups([*columns, other]).max() == self.groups(columns).max())

    @cached_property
    def _shapes(self) -> Ints:
        weights = np.random.default_rng(0).integers(1 << 40, size=len(self.batch.features))
        return np.unique(~np.isnan(self.batch.values) @ weights, return_inverse=True)[1]


class Rhythm:
    """The gaps in time between the records of each group."""

    def __init__(self, cells: Cells, groups: Ints) -> None:
        order = np.lexsort((cells.batch.times, groups))
        within = np.diff(groups[order]) == 0
        self.gaps: Floats = np.diff(cells.batch.times[order])[within]
        self._groups = groups[order][1:][within]
        self._rows = len(cells)

    def share_within(self, seconds: float) -> float:
        """Of the records, those that follow another of their group this closely."""
        return float((self.gaps <= seconds).sum() / self._rows)

    @property
    def period(self) -> float | None:
        """The typical gap that is not zero."""
        gaps = self.gaps[self.gaps > 0]
        return float(np.median(gaps)) if len(gaps) else None

    @property
    def is_regular(self) -> bool:
        return not len(self._in_step) or bool(self._in_step.mean() > _REGULAR)

    @property
    def same_scrape(self) -> float:
        """Records that are this close belong to one moment."""
        return _SAME_SCRAPE * (self.period or 0) if self.is_regular else 0

    @property
    def share_in_step(self) -> float:
        """Of the records, those that come about as long after the last of their group as that one did."""
        return float(self._in_step.sum() / self._rows)

    @cached_property
    def _in_step(self) -> Flags:
        alike = np.abs(np.diff(self.gaps)) < _PERIOD_TOLERANCE * self.gaps[1:]
        in_step: Flags = alike[np.diff(self._groups) == 0]
        return in_step


def is_date(word: str) -> bool:
    return times.is_ambiguous(word, None) or not np.isnan(times.seconds([word])[0])


def _head(batches: Iterable[Batch], is_whole: bool) -> Iterator[Batch]:
    """The first rows. If those are of one series or nearly, and `is_whole`, also the start of each later batch."""
    rows = 0
    features: set[str] = set()
    first: Batch | None = None
    for batch in batches:
        features.update(batch.features)
        room = min(_ROWS, _CELLS // max(len(features), 1))
        if rows < room:
            kept = room - rows
        elif is_whole and first and ordering.is_by_series(first) and rows < 2 * room:
            kept = _ROWS_OF_LATER_BATCHES
        else:
            return
        first = first or batch
        rows += min(kept, len(batch))
        yield batch if kept >= len(batch) else batch.take(np.arange(kept))


def _usable(batches: Iterable[Batch]) -> Batch | None:
    parts = list(batches)
    if not parts:
        return None
    batch = ordering.joined(parts)
    usable = ~np.isnan(batch.times) & ~np.isnan(batch.values).all(axis=1)
    usable[list(batch.rejects)] = False
    return batch.take(np.flatnonzero(usable)) if usable.any() else None


def _text_fields(batch: Batch) -> list[str]:
    """Fields of words, and numbers that may name something: ids, codes, and those among tags. The likeliest first."""
    numbers = dict(zip(batch.features, batch.values.T, strict=True))
    words = []
    for name, word in batch.words.items():
        is_value = name in numbers and (names.holds_values(name) or np.isnan(numbers[name]).mean() < 1 - _NEARLY_ALL)
        if not is_value and not is_date(word):
            words.append(name)
    holders = {names.parent(name) for name in words if names.holds_tags(names.parent(name))}
    codes = []
    for name, values in numbers.items():
        named = names.key(name) or names.identifier(name) or names.status(name) or names.maybe_metric(name)
        is_whole = not np.nan_to_num(values % 1).any()
        if name not in words and (names.parent(name) in holders or (is_whole and named)):
            codes.append(name)
    return sorted([*words, *codes], key=lambda name: not (names.key(name) or names.metric(name)))
