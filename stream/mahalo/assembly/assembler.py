"""The stage that turns a source's samples into vectors."""

import logging
import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple

import msgspec
import numpy as np

from mahalo.arrays import Floats, Ints
from mahalo.assembly import intervals
from mahalo.assembly.closings import ClosedCells, Closings, batches
from mahalo.assembly.naming import COUNT, SUM, Namer
from mahalo.assembly.tables import TEXTS, StoredTables, Tables
from mahalo.config import Config
from mahalo.records.batch import NO_KEY, Batch, Names, Reject, SeriesColumn
from mahalo.records.cells import label

log = logging.getLogger(__name__)

MAX_KEYS = 50_000
"""Unless `state.max_keys` is set."""
MAX_CELLS = 3_000_000
"""Series times open intervals: a million series by default, in about 110 MB."""
LEAST_PATIENCE = 60.0
"""Agents send in bursts, so a key's samples may pause for this many seconds in the middle of an interval."""
EVENTS_AT_A_TIME = 4096
"""Each event can end a gap of hundreds of empty intervals, so this bounds the memory for their vectors."""
NEARLY_WHOLE = 0.9
"""The share of the last interval that history must cover, for its count of events to mean anything."""

MIXED = "contradict another of the same series and time; name what tells them apart in input.tags or input.key"
NO_TIME = Reject("no_time", "assembly needs each record's time; set input.time")
REJECTS = {
    intervals.LATE: Reject("late", "the sample's interval has closed (input.lateness)"),
    intervals.TOO_MANY_KEYS: Reject("too_many_keys", "there is no room for another key (state.max_keys)"),
    intervals.TOO_MANY_SERIES: Reject("too_many_series", "there is no room for another series (input.max_series)"),
}
_NO_SAMPLES = Batch(
    features=(),
    values=np.empty((0, 0)),
    keys=Names.same(NO_KEY, 0),
    times=np.empty(0),
    offsets=np.empty(0, np.int64),
    series=SeriesColumn([], np.empty(0, np.int64)),
)


class StoredAssembly(msgspec.Struct):
    grid: tuple[float, float, list[str]]
    """The interval, the lateness and the aggregates that the tables were filled under."""
    tables: StoredTables


class Vectors(NamedTuple):
    """Rows of vectors, and a rejected row for each sample that could not be used."""

    batch: Batch
    timestamps: Floats | None
    """A row has the offset and the broker's timestamp of the message that closed it. A file's rows count up."""


class Assembler:
    """The open intervals of one partition or file. Without `input.interval`, records pass as they are."""

    def __init__(self, config: Config) -> None:
        self.tally: Counter[str] = Counter()
        """Samples that were `used`, `left_out` by the settings or `rejected`. Of those used, some were later found to
        be `stray`, and some are `mixed` with another series."""
        self._grid = _grid(config)
        self._tables = Tables(_slots(config))
        self._rows = 0
        self._rows_at_offset: Counter[int] = Counter()
        self._text_columns: set[str] = set()
        self.configure(config)

    def configure(self, config: Config) -> None:
        if _grid(config) != self._grid:
            self._grid = _grid(config)
            self._tables = Tables(_slots(config))
        self._settings = config.input
        self._namer = Namer(config.input)
        self._rules = _rules(config)

    def process(self, batch: Batch, timestamps: Floats | None = None) -> Iterator[Vectors]:
        """What these samples complete. `timestamps` has the broker's time of each; files and frames have none."""
        if batch.series is None:
            yield Vectors(batch, timestamps)
            return
        self._text_columns = {name for name in TEXTS if getattr(batch, name)}
        if not self._rules.events:
            yield from self._process(batch, timestamps, finish=False)
            return
        for start in range(0, len(batch), EVENTS_AT_A_TIME):
            rows = np.arange(start, min(start + EVENTS_AT_A_TIME, len(batch)))
            yield from self._process(batch.take(rows), None if timestamps is None else timestamps[rows], finish=False)

    def finish(self) -> Iterator[Vectors]:
        """Close every interval, at the end of a file."""
        if self._settings.interval:
            yield from self._process(_NO_SAMPLES, None, finish=True)

    def forget(self, keys: Iterable[str]) -> None:
        """Drop these keys' open intervals, and count no empty ones for them."""
        self._tables.forget(keys)

    def warn(self) -> None:
        """Log what a file's samples lost on the way, beyond the rows that were rejected."""
        if stray := self.tally["stray"]:
            log.warning("left out %s samples whose time was far ahead of their key's others", f"{stray:,}")
        if mixed := self.tally["mixed"]:
            log.warning("%s samples %s", f"{mixed:,}", MIXED)

    def export(self) -> StoredAssembly | None:
        return StoredAssembly(self._grid, self._tables.export()) if self._settings.interval else None

    def restore(self, stored: StoredAssembly | None) -> None:
        if stored and stored.grid == self._grid:
            self._tables.restore(stored.tables)

    def _process(self, batch: Batch, timestamps: Floats | None, finish: bool) -> Iterator[Vectors]:
        rejects = dict.fromkeys(np.flatnonzero(np.isnan(batch.times)).tolist(), NO_TIME) | batch.rejects
        rows, samples = self._samples(batch, list(rejects))
        verdicts, tallies, closed, cells = intervals.process(self._tables.state, self._rules, samples, finish)

        refused = np.flatnonzero(verdicts)
        rejects |= zip(rows[refused].tolist(), map(REJECTS.__getitem__, verdicts[refused].tolist()), strict=True)
        used = len(rows) - len(refused)
        self.tally.update(used=used, rejected=len(rejects), left_out=len(batch) - used - len(rejects))
        self.tally.update(stray=int(tallies[intervals.STRAY]), mixed=int(tallies[intervals.MIXED]))

        closers, keys, numbers = closed.T[:3]
        if finish:
            unprompted = np.zeros(len(closed), bool)
        else:
            unprompted = samples.keys[closers] != keys
            closers = rows[closers]
        closings = Closings(closers, keys, numbers * self._rules.interval, closed[:, 3:], unprompted)
        closed_cells = ClosedCells(cells[:, 0].astype(np.int64), cells[:, 1].astype(np.int64), cells[:, 2], cells[:, 3])
        if finish and self._rules.events and len(closed):
            self._drop_partial_counts(numbers, closed_cells)
        if len(closed) or rejects:
            for part, origins in batches(self._tables, closings, closed_cells, batch, rejects, self._text_columns):
                if timestamps is None:
                    yield Vectors(self._numbered(part), None)
                else:
                    yield Vectors(self._at_offsets(part, batch.offsets[origins]), timestamps[origins])
        self._tables.tidy()

    def _samples(self, batch: Batch, rejected: list[int]) -> tuple[Ints, intervals.Samples]:
        """The rows that have a value to add, and those rows with the tables' ids for their names."""
        tables = self._tables
        value_rows, sources, codes, values = self._namer.readings(batch)
        if rejected:
            usable = ~np.isin(value_rows, rejected)
            value_rows = value_rows[usable]
            codes = codes[usable]
            values = values[usable]
        starts = np.flatnonzero(np.diff(value_rows, prepend=-1))
        rows = value_rows[starts]
        keys = tables.key_ids(batch.keys.names)[batch.keys.codes]
        series = tables.series_rows(keys[value_rows], tables.sources.ids(sources)[codes])
        texts = np.zeros((len(rows), len(TEXTS)), np.int64)
        for column, name in enumerate(TEXTS):
            if found := getattr(batch, name):
                words = map(label, found.names) if name == "labels" else found.names  # Any anomaly marks it.
                texts[:, column] = tables.texts.ids(words)[found.codes[rows]]
        starts = np.append(starts, len(value_rows))
        return rows, intervals.Samples(keys[rows], batch.times[rows], texts, starts, series, values)

    def _drop_partial_counts(self, numbers: Ints, cells: ClosedCells) -> None:
        """History ends anywhere, and half an interval's events must not look like a drop."""
        state = self._tables.state
        last, covered = divmod(state.keys["latest"][state.keys["live"]].max() / self._rules.interval, 1)
        if round(covered, 3) < NEARLY_WHOLE:
            is_total = np.isin(state.series["statistic"][cells.series], [COUNT, SUM])
            cells.values[is_total & (numbers[cells.closings] == last)] = np.nan

    def _numbered(self, batch: Batch) -> Batch:
        self._rows += len(batch)
        return replace(batch, offsets=np.arange(self._rows - len(batch), self._rows))

    def _at_offsets(self, batch: Batch, offsets: Ints) -> Batch:
        """What one message closes may fill several batches."""
        continued = self._rows_at_offset[offsets[0]]
        last = offsets[-1]
        self._rows_at_offset = Counter({last: self._rows_at_offset[last] + int((offsets == last).sum())})
        return replace(batch, offsets=offsets, continued=continued)


def assembled(config: Config, samples: Iterable[Batch]) -> Iterator[Batch]:
    """The vectors of a whole file."""
    assembler = Assembler(config)
    for batch in samples:
        yield from (part.batch for part in assembler.process(batch))
    yield from (part.batch for part in assembler.finish())
    assembler.warn()


def assembled_runs(config: Config, runs: Iterable[tuple[str, Batch]]) -> Iterator[Batch]:
    """The same for batches of several sources, each with its source's name, and without a word in the log."""
    assemblers: dict[str, Assembler] = defaultdict(lambda: Assembler(config))
    for source, batch in runs:
        yield from (part.batch for part in assemblers[source].process(batch))
    for assembler in assemblers.values():
        yield from (part.batch for part in assembler.finish())


def for_vectors(config: Config) -> Config:
    """The config for the model, which must not take rates of what assembly has turned into rates."""
    if config.input.interval is None:
        return config
    return config.model_copy(update={"input": config.input.model_copy(update={"counters": []})})


def _grid(config: Config) -> tuple[float, float, list[str]]:
    """When any of this changes, assembly starts afresh."""
    return config.input.interval or 0.0, config.input.allowed_lateness, config.input.aggregate


def _slots(config: Config) -> int:
    """For the latest interval, those that the lateness keeps open, and one leap."""
    return math.ceil(config.input.allowed_lateness / (config.input.interval or 1)) + 2


def _rules(config: Config) -> intervals.Rules:
    settings = config.input
    interval = settings.interval or 1.0
    reach = settings.allowed_lateness + 2 * interval  # Steps vary, and one scrape may be skipped.
    return intervals.Rules(
        interval=float(interval),
        lateness=float(settings.allowed_lateness),
        reach=float(reach),
        patience=float(reach if settings.aggregate else max(reach, LEAST_PATIENCE)),
        events=bool(settings.aggregate),
        max_keys=config.state.max_keys or MAX_KEYS,
        max_key_series=settings.max_series,
        max_series=MAX_CELLS // _slots(config),
    )
