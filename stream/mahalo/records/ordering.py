"""Puts a file's rows in order of time, in bounded memory. Exports are often sorted by series, or newest first."""

import pickle
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain
from tempfile import TemporaryFile
from typing import IO, Any

import numpy as np

from mahalo.arrays import Floats, Ints
from mahalo.records.batch import Batch, Reject, factorize

_BUCKET_CELLS = 1 << 22  # 32 MB of floats are sorted at a time.
_LEAST_WIDTH = 8  # A row's key, time and series take room too.
_TIMES_PER_BUCKET = 32  # A sample of this many finds a bucket's bounds well enough.
_LATE_RECORDS = 5  # Even a short file may have this many.
_LONGEST_LAG = 86_400  # A key that starts further back than this has a block of the file to itself.
_CODED = ("keys", "modes", "labels", "alert_labels", "series")


def _steps(batch: Batch) -> tuple[int, int]:
    """How often a key's time goes backwards, and how often forwards."""
    order = np.argsort(batch.keys.codes, kind="stable")
    steps = np.diff(batch.times[order])[np.diff(batch.keys.codes[order]) == 0]
    return int((steps < 0).sum()), int((steps > 0).sum())


def share_of_ties(batch: Batch) -> float:
    """Of the rows, those that have the key and the time of another."""
    order = np.lexsort((batch.times, batch.keys.codes))
    return np.count_nonzero((np.diff(batch.times[order]) == 0) & (np.diff(batch.keys.codes[order]) == 0)) / len(batch)


def is_newest_first(batch: Batch) -> bool:
    backwards, forwards = _steps(batch)
    return backwards > _LATE_RECORDS + 10 * forwards


def is_disordered(batch: Batch) -> bool:
    """A few late records are ordinary."""
    backwards, forwards = _steps(batch)
    return backwards > _LATE_RECORDS + forwards / 2


def is_by_series(batch: Batch) -> bool:
    """Whether most samples follow another of their key and series."""
    if batch.series is None or len(batch) < 2:
        return False
    return bool(((np.diff(batch.series.codes) == 0) & (np.diff(batch.keys.codes) == 0)).mean() > 1 / 2)


def by_time(batches: Iterable[Batch], lateness: float = 0, ties_reversed: bool = False) -> Iterator[Batch]:
    """The same rows, those without a time first. If none is later than `lateness` for its key, they stay as they are.

    The rows wait in a private temporary file. They are dealt into buckets of time, and each is sorted in memory.
    """
    with TemporaryFile() as file:
        spool = _Spool(file)
        survey = _Survey(lateness)
        places = []
        for batch in batches:
            survey.add(batch)
            places.append(spool.write(batch))
        if survey.in_order:
            yield from map(spool.read, places)
            return
        bounds = survey.bounds()
        buckets: dict[int, list[int]] = defaultdict(list)
        for batch in map(spool.read, places):
            bucket_of = np.where(np.isnan(batch.times), -1, bounds.searchsorted(batch.times, "right"))
            order = np.argsort(bucket_of, kind="stable")
            numbers, starts = np.unique(bucket_of[order], return_index=True)
            for number, rows in zip(numbers.tolist(), np.split(order, starts[1:]), strict=True):
                buckets[number].append(spool.write(_compact(batch.take(rows))))
        yield from map(spool.read, buckets.pop(-1, []))
        for number in sorted(buckets):
            bucket = joined([spool.read(place) for place in buckets[number]])
            yield bucket.take(np.lexsort((-bucket.offsets if ties_reversed else bucket.offsets, bucket.times)))


class _Spool:
    def __init__(self, file: IO[bytes]) -> None:
        self._file = file

    def write(self, batch: Batch) -> int:
        place = self._file.seek(0, 2)
        pickle.dump(batch, self._file, pickle.HIGHEST_PROTOCOL)
        return place

    def read(self, place: int) -> Batch:
        self._file.seek(place)
        batch: Batch = pickle.load(self._file)
        return batch


class _Survey:
    """Whether rows need sorting, and a sample of their times."""

    def __init__(self, lateness: float) -> None:
        self.in_order = True
        self._lateness = lateness
        self._latest: dict[str, float] = {}
        self._latest_of_all = -np.inf
        self._features: set[str] = set()
        self._times: list[Floats] = []
        self._weights: list[Floats] = []

    def add(self, batch: Batch) -> None:
        self._features.update(batch.features)
        timed = np.flatnonzero(~np.isnan(batch.times))
        stride = max(self._bucket_rows // _TIMES_PER_BUCKET, 1)
        self._times.append(np.sort(batch.times[timed])[::stride].copy())
        self._weights.append(np.full(len(self._times[-1]), len(timed) / max(len(self._times[-1]), 1)))
        if self.in_order and len(timed):
            self.in_order = self._keeps_order(batch, timed)

    def bounds(self) -> Floats:
        times = np.concatenate(self._times)
        order = np.argsort(times)
        bucket_of = np.cumsum(np.concatenate(self._weights)[order]) // self._bucket_rows
        return np.unique(times[order][np.diff(bucket_of, prepend=0) > 0])

    @property
    def _bucket_rows(self) -> int:
        return _BUCKET_CELLS // max(len(self._features), _LEAST_WIDTH)

    def _keeps_order(self, batch: Batch, rows: Ints) -> bool:
        times = batch.times[rows]
        latest = np.maximum(np.maximum.accumulate(times), self._latest_of_all)
        self._latest_of_all = latest[-1]
        if (times < latest - _LONGEST_LAG).any():
            return False
        codes = batch.keys.codes[rows]
        order = np.argsort(codes, kind="stable")
        present, starts = np.unique(codes[order], return_index=True)
        for code, own in zip(present.tolist(), np.split(times[order], starts[1:]), strict=True):
            key = batch.keys.names[code]
            latest = np.maximum(np.maximum.accumulate(own), self._latest.get(key, -np.inf))
            self._latest[key] = latest[-1]
            if (own < latest - self._lateness).any():
                return False
        return True


def _compact(batch: Batch) -> Batch:
    """Without the names that none of its rows has."""
    columns = {}
    for name in _CODED:
        if column := getattr(batch, name):
            used, codes = np.unique(column.codes, return_inverse=True)
            columns[name] = type(column)([column.names[code] for code in used.tolist()], codes)
    return replace(batch, **columns)


def joined(parts: Sequence[Batch]) -> Batch:
    """One batch with all their rows and features."""
    features = tuple(dict.fromkeys(chain.from_iterable(part.features for part in parts)))
    column_of = {name: column for column, name in enumerate(features)}
    values = np.full((sum(map(len, parts)), len(features)), np.nan)
    rejects: dict[int, Reject] = {}
    start = 0
    for part in parts:
        values[start : start + len(part), [column_of[name] for name in part.features]] = part.values
        rejects |= {start + row: reject for row, reject in part.rejects.items()}
        start += len(part)
    return replace(
        parts[0],
        features=features,
        values=values,
        times=np.concatenate([part.times for part in parts]),
        offsets=np.concatenate([part.offsets for part in parts]),
        rejects=rejects,
        unprompted=None,
        words={name: word for part in reversed(parts) for name, word in part.words.items()},
        **{name: _joined_column([getattr(part, name) for part in parts]) for name in _CODED},
    )


def _joined_column(parts: list[Any]) -> Any:
    if parts[0] is None:
        return None
    names, codes = factorize(chain.from_iterable(part.names for part in parts))
    starts = np.cumsum([0, *(len(part.names) for part in parts)])
    rows = [codes[start + part.codes] for start, part in zip(starts, parts, strict=False)]
    return type(parts[0])(names, np.concatenate(rows))
