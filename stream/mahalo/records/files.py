"""CSV, JSON Lines, Parquet and .npy files into batches, in bounded memory."""

import re
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain
from pathlib import Path
from tokenize import TokenError

import numpy as np
import polars as pl
from tqdm import tqdm

from mahalo.config.input import InputSettings
from mahalo.errors import UserError
from mahalo.records import delimited, limits, streams, tables, times
from mahalo.records.batch import Batch, Names, Reject
from mahalo.records.builder import Builder
from mahalo.records.cells import label
from mahalo.records.frames import from_matrix
from mahalo.records.messages import Decoder
from mahalo.records.remarks import Remarks
from mahalo.records.streams import STDIN

_BATCH_CELLS = 1 << 19
_EXTRA_CELLS = Reject("malformed", "the row has more cells than the header")
_UNREADABLE = UserError, OSError, EOFError, zlib.error, pl.exceptions.PolarsError, pl.exceptions.PanicException
_JSON_START = re.compile(rb'\s*(\{\s*(["}]|$)|\[\s*([-\d\[{]|null|NaN|$))')


def read(path: Path, settings: InputSettings, side: str | None = None) -> Iterator[Batch]:
    """The file's rows in order, numbered from 0 in `Batch.offsets`. `side` names a column for `Batch.side`."""
    reader = Reader(Path(path), settings, side)
    remarks = Remarks()
    with tqdm(unit_scale=True, unit=" rows", disable=None, leave=False, delay=1) as bar:
        for batch in reader:
            remarks.note(batch)
            yield batch
            bar.total = reader.expected_rows
            bar.update(len(batch))
    remarks.conclude(reader.name)


def read_labelled(path: Path, settings: InputSettings, column: str) -> Iterator[tuple[Batch, Names]]:
    """Each batch with its records' labels, as `cells.label` reads them. The column is no feature."""
    found = False
    for batch in read(path, settings, column):
        assert batch.side
        found = found or any(batch.side.names)
        labels = Names.of([label(cell) for cell in batch.side.names])
        yield batch, labels.take(batch.side.codes)
    if not found:
        raise UserError(f"no row of {path} has a value in {column!r}")


class Reader:
    """The batches of one file, whose format is recognised from its first bytes."""

    def __init__(self, path: Path, settings: InputSettings, side: str | None = None) -> None:
        self.name = "standard input" if path == STDIN else str(path)
        self.expected_rows: int | None = None
        self._path = path
        self._settings = settings
        self._side = side
        self._rows = 0
        self._timed = False
        self._roles = [name for name in (settings.key, settings.time, settings.mode, side) if name]
        self._named = [*self._roles, *(settings.features or []), *settings.ignore, *settings.counters]

    def __iter__(self) -> Iterator[Batch]:
        try:
            with streams.opened(self._path) as stream:
                for batch in filter(len, self._batches(stream)):
                    self._settle_numbers(batch)
                    self._rows += len(batch)
                    yield replace(batch, offsets=np.arange(self._rows - len(batch), self._rows))
        except _UNREADABLE as error:
            cause = getattr(error, "strerror", None) or str(error).strip().partition("\n")[0]
            raise UserError(f"cannot read {self.name}: {cause}") from None

    def _batches(self, stream: streams.Stream) -> Iterator[Batch]:
        magic = stream.peek(8)
        if magic.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
            raise UserError("it is a workbook or an archive; save the table as CSV")
        if magic.startswith((b"PAR1", b"\x93NUMPY")):
            with streams.on_disk(stream, self._path) as path:
                yield from self._parquet(path) if magic.startswith(b"PAR1") else self._npy(path)
            return
        for batch in self._text(streams.blocks(stream, self._settings.encoding)):
            if streams.is_plain_file(stream, self._path):
                self.expected_rows = (self._rows + len(batch)) * self._path.stat().st_size // stream.tell()
            yield batch

    def _parquet(self, path: Path) -> Iterator[Batch]:
        table = pl.scan_parquet(path.absolute(), glob=False, hive_partitioning=False)
        self.expected_rows = table.select(pl.len()).collect().item()
        head = table.head(100).collect()
        width = sum(len(c.explode()) // max(len(c), 1) if isinstance(c.dtype, pl.List | pl.Array) else 1 for c in head)
        return self._frames(table.collect_batches(chunk_size=_BATCH_CELLS // max(width, 8)))

    def _npy(self, path: Path) -> Iterator[Batch]:
        try:
            array = np.load(path, mmap_mode="r")
        except (ValueError, SyntaxError, TokenError) as error:
            raise UserError(f"it is damaged, or holds Python objects ({error})") from None
        if array.ndim not in (1, 2) or array.dtype.kind not in "biuf":
            raise UserError(f"it holds {array.dtype} of shape {array.shape}, not rows of numbers")
        self.expected_rows = len(array)
        step = 1 + _BATCH_CELLS // max(array[:1].size, 8)
        for start in range(0, len(array), step):
            # Mapped anew each time, or every page that was read would stay in memory.
            rows = np.array(np.load(path, mmap_mode="r")[start : start + step], np.float64, order="C")
            yield from_matrix(rows.reshape(len(rows), -1), self._settings, side=self._side)

    def _text(self, blocks: Iterator[bytes]) -> Iterator[Batch]:
        first = next(filter(bytes.strip, blocks), b"")
        blocks = chain([first], blocks)
        suffixes = {suffix.lower() for suffix in self._path.suffixes}
        if suffixes & {".jsonl", ".ndjson"} or _JSON_START.match(first):
            return self._json(blocks, spread=first.lstrip().partition(b"\n")[0].strip() in (b"[", b"[{", b"{"))
        known, roles = ({name.lower() for name in names} for names in (self._named, self._roles))
        return self._frames(delimited.frames(blocks, known, roles, self._settings))

    def _json(self, blocks: Iterator[bytes], spread: bool) -> Iterator[Batch]:
        decoder = Decoder(self._settings.model_copy(update={"format": "json"}), self._side)
        runs: Iterable[list[bytes]] = (list(filter(bytes.strip, block.split(b"\n"))) for block in blocks)
        if spread:  # One document over many lines.
            document = b""
            for block in blocks:
                if len(document := document + block) > limits.MESSAGE_BYTES:
                    raise UserError("it is one large JSON document; write one record on each line instead")
            runs = [[document]]
        for lines in runs:
            yield from decoder.decode(lines, np.zeros(len(lines), np.int64))

    def _frames(self, frames: Iterable[pl.DataFrame]) -> Iterator[Batch]:
        spelling = {name.lower(): name for name in self._named}
        for index, frame in enumerate(frames):
            if index == 0:  # A header in another letter case takes the config's.
                renamed = {name: spelling.get(name.lower(), name) for name in frame.columns}
                renamed = {old: new for old, new in renamed.items() if new not in frame.columns}
            extra = frame.get_column(delimited.OVERFLOW, default=pl.Series(dtype=pl.String))
            frame = frame.drop(delimited.OVERFLOW, strict=False).rename(renamed)
            if index == 0:
                tables.require_columns(frame.schema, self._settings, self._side)
            self._settle_dates(frame)
            builder = Builder(self._settings, len(frame), self._side)
            tables.add_frame(builder, frame)
            batch = builder.finish(builder.rows)
            batch.rejects.update(dict.fromkeys((extra.str.strip_chars() != "").arg_true(), _EXTRA_CELLS))
            yield batch

    def _settle_dates(self, frame: pl.DataFrame) -> None:
        """The first frame with dates such as 13/02/2026 must show whether the day comes first."""
        settings = self._settings
        if not settings.time or settings.day_first is not None or frame.schema.get(settings.time) != pl.String:
            return
        column = frame[settings.time]
        if len(dates := column.filter(column.str.contains(times.DAY_AND_MONTH.pattern))):
            if (day_first := times.day_comes_first(dates)) is None:
                raise UserError(times.complaint(settings, dates[0]))
            self._settings = settings.model_copy(update={"day_first": day_first})

    def _settle_numbers(self, batch: Batch) -> None:
        """Only the first times are judged, since seconds that count from 0 pass through every range."""
        settings = self._settings
        if settings.time and not settings.time_numbers and not self._timed:
            self._timed = not np.isnan(batch.times).all()
            if other := times.lookalike(batch.times):
                advice = f'set input.time_numbers to "{other}" or "unix"'
                raise UserError(f"the numbers in {settings.time} may be {other} dates or Unix times; {advice}")
