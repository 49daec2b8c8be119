"""A uniform sample of the scored records, with what the model expected of each."""

from typing import NamedTuple

import numpy as np
import polars as pl

from mahalo.arrays import Flags, Floats
from mahalo.model.result import Evidence
from mahalo.offline.replay import Chunk, Stream
from mahalo.pipeline import Outcome

_MAX_ROWS, _MIN_ROWS, _MAX_VALUES = 20_000, 500, 500_000


class Drawn(NamedTuple):
    records: pl.DataFrame
    """`source`, `key`, `when`, `distance` and `alarm`, in order of `when`."""
    features: list[str]
    evidence: Evidence

    def of(self, stream: Stream) -> "Drawn":
        rows = ((self.records["source"] == stream[0]) & (self.records["key"] == stream[1])).to_numpy()
        return Drawn(self.records.filter(rows), self.features, Evidence(*(part[rows] for part in self.evidence)))


class Sample:
    """Every record draws a lot, and the lowest lots stay. So ever fewer records need to be explained."""

    def __init__(self, stream: Stream | None = None) -> None:
        self.stream = stream
        """The only one to sample, if any."""
        self._random, self._lots, self._share = np.random.default_rng(0), np.empty(0), 1.0
        self._columns: dict[str, int] = {}
        self._records: list[pl.DataFrame] = []
        self._evidence: list[Floats] = []
        self._size = 0

    def choose(self, chunk: Chunk) -> Flags:
        """The rows that `add` needs explained."""
        self._lots = np.ones(len(chunk.batch))
        rows = slice(None) if self.stream is None else chunk.rows_of(self.stream)
        self._lots[rows] = self._random.random(len(self._lots[rows]))
        return self._lots < self._share

    def add(self, chunk: Chunk, outcome: Outcome) -> None:
        result, keys = outcome.result, chunk.batch.keys
        rows = np.flatnonzero((self._lots < self._share) & result.explained & np.isfinite(chunk.when))
        if not len(rows):
            return
        columns = [self._columns.setdefault(name, len(self._columns)) for name in result.features]
        if len(rows) > self._capacity:
            self._share = float(np.partition(self._lots[rows], self._capacity)[self._capacity])
            rows = rows[self._lots[rows] < self._share]
        evidence = np.full((len(result.evidence), len(rows), len(self._columns)), np.nan)
        evidence[..., columns] = [part[rows] for part in result.evidence]
        self._evidence.append(evidence)
        records = {
            "source": chunk.source,
            "key": [keys.names[code] for code in keys.codes[rows].tolist()],
            "when": chunk.when[rows],
            "distance": result.distance[rows],
            "alarm": result.alarm[rows],
            "lot": self._lots[rows],
        }
        self._records.append(pl.DataFrame(records))
        self._size += len(rows)
        if self._size > 2 * self._capacity:
            self._thin()

    def drawn(self) -> Drawn | None:
        """None if no record was scored."""
        if not self._size:
            return None
        self._thin()
        order, evidence = self._records[0]["when"].arg_sort().to_numpy(), self._evidence[0]
        features = sorted(name for name, column in self._columns.items() if np.isfinite(evidence[0, :, column]).any())
        columns = [self._columns[name] for name in features]
        return Drawn(self._records[0][order], features, Evidence(*evidence[:, order][..., columns]))

    @property
    def _capacity(self) -> int:
        return max(_MIN_ROWS, min(_MAX_ROWS, _MAX_VALUES // len(self._columns)))

    def _thin(self) -> None:
        records = pl.concat(self._records)
        lots = records["lot"].to_numpy()
        if len(lots) > self._capacity:
            self._share = min(self._share, float(np.partition(lots, self._capacity)[self._capacity]))
        kept = lots < self._share
        self._size = int(kept.sum())
        merged, filled = np.full((len(Evidence._fields), self._size, len(self._columns)), np.nan), 0
        ends = np.cumsum([len(piece) for piece in self._records])
        for evidence, stays in zip(self._evidence, np.split(kept, ends[:-1]), strict=True):
            merged[:, filled : filled + stays.sum(), : evidence.shape[2]] = evidence[:, stays]
            filled += stays.sum()
        self._records, self._evidence = [records.filter(kept)], [merged]
