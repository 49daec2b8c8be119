"""A uniform sample of the scored records, with what the model expected of each."""

from typing import NamedTuple

import numpy as np
import polars as pl

from mahalo.arrays import Flags, Floats
from mahalo.model.result import Evidence
from mahalo.offline.replay import Chunk, Stream
from mahalo.pipeline import Outcome

_MAX_ROWS = 20_000  # More would not change a chart.
_MAX_VALUES = 500_000  # Bounds the memory for wide records.
_MIN_ROWS = 500  # Fewer would show no distribution, however wide the records.


class SampledRecords(NamedTuple):
    records: pl.DataFrame
    """`source`, `key`, `when`, `distance` and `alarm`, in order of `when`."""
    features: list[str]
    evidence: Evidence

    def of(self, stream: Stream) -> "SampledRecords":
        source, key = stream
        rows = ((self.records["source"] == source) & (self.records["key"] == key)).to_numpy()
        return SampledRecords(
            self.records.filter(rows), self.features, Evidence(*(part[rows] for part in self.evidence))
        )


class Sampler:
    """Bottom-k sampling: each record gets a random priority, and the lowest stay. Ever fewer need to be explained."""

    def __init__(self, stream: Stream | None = None) -> None:
        self.stream = stream
        """The only one to sample, if any."""
        self._random = np.random.default_rng(0)
        self._priorities = np.empty(0)
        self._cutoff = 1.0
        self._columns: dict[str, int] = {}
        self._records: list[pl.DataFrame] = []
        self._evidence: list[Floats] = []
        self._size = 0

    def choose(self, chunk: Chunk) -> Flags:
        """The rows that `add` needs explained."""
        self._priorities = np.ones(len(chunk.batch))
        rows = slice(None) if self.stream is None else chunk.rows_of(self.stream)
        self._priorities[rows] = self._random.random(len(self._priorities[rows]))
        return self._priorities < self._cutoff

    def add(self, chunk: Chunk, outcome: Outcome) -> None:
        result = outcome.result
        keys = chunk.batch.keys
        rows = np.flatnonzero((self._priorities < self._cutoff) & result.explained & np.isfinite(chunk.when))
        if not len(rows):
            return
        columns = [self._columns.setdefault(name, len(self._columns)) for name in result.features]
        if len(rows) > self._capacity:
            self._cutoff = float(np.partition(self._priorities[rows], self._capacity)[self._capacity])
            rows = rows[self._priorities[rows] < self._cutoff]
        evidence = np.full((len(result.evidence), len(rows), len(self._columns)), np.nan)
        evidence[..., columns] = [part[rows] for part in result.evidence]
        self._evidence.append(evidence)
        records = {
            "source": chunk.source,
            "key": [keys.names[code] for code in keys.codes[rows].tolist()],
            "when": chunk.when[rows],
            "distance": result.distance[rows],
            "alarm": result.alarm[rows],
            "priority": self._priorities[rows],
        }
        self._records.append(pl.DataFrame(records))
        self._size += len(rows)
        if self._size > 2 * self._capacity:
            self._thin()

    def sample(self) -> SampledRecords | None:
        """None if no record was scored."""
        if not self._size:
            return None
        self._thin()
        order = self._records[0]["when"].arg_sort().to_numpy()
        evidence = self._evidence[0]
        observed = evidence[0]
        features = sorted(name for name, column in self._columns.items() if np.isfinite(observed[:, column]).any())
        columns = [self._columns[name] for name in features]
        return SampledRecords(self._records[0][order], features, Evidence(*evidence[:, order][..., columns]))

    @property
    def _capacity(self) -> int:
        return max(_MIN_ROWS, min(_MAX_ROWS, _MAX_VALUES // len(self._columns)))

    def _thin(self) -> None:
        records = pl.concat(self._records)
        priorities = records["priority"].to_numpy()
        if len(priorities) > self._capacity:
            self._cutoff = min(self._cutoff, float(np.partition(priorities, self._capacity)[self._capacity]))
        kept = priorities < self._cutoff
        self._size = int(kept.sum())
        merged = np.full((len(Evidence._fields), self._size, len(self._columns)), np.nan)
        filled = 0
        ends = np.cumsum([len(piece) for piece in self._records])
        for evidence, stays in zip(self._evidence, np.split(kept, ends[:-1]), strict=True):
            merged[:, filled : filled + stays.sum(), : evidence.shape[2]] = evidence[:, stays]
            filled += stays.sum()
        self._records = [records.filter(kept)]
        self._evidence = [merged]
