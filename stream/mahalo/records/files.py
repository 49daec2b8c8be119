"""Tables, lines of messages and answers from Prometheus into batches, in bounded memory."""

import logging
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain
from pathlib import Path
from tokenize import TokenError

import numpy as np
import polars as pl
from tqdm import tqdm

from mahalo.config.input import InputSettings, listed
from mahalo.errors import UserError
from mahalo.records import cells, delimited, dumps, formats, limits, ordering, scrapes, streams, tables, times
from mahalo.records.batch import Batch, Names, Reject
from mahalo.records.builder import Builder
from mahalo.records.fields import FieldSelection
from mahalo.records.frames import from_matrix
from mahalo.records.json_parser import nonblank_lines
from mahalo.records.messages import Decoder
from mahalo.records.omissions import Omissions
from mahalo.records.streams import STDIN

log = logging.getLogger(__name__)

_BATCH_CELLS = 1 << 19  # 4 MB of floats: bounded, and enough to hide the cost of each call.
_LEAST_WIDTH = 8  # A row's key, time and result take room too, so a narrower row counts as this many cells.
_WIDTH_SAMPLE_ROWS = 100  # Show how long the lists in a Parquet file are.
_MAGIC_BYTES = 8
_ANSWER_START_BYTES = 100
_PARQUET_MAGIC = b"PAR1"
_NPY_MAGIC = b"\x93NUMPY"
_WORKBOOK_MAGICS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")  # Zip, as in .xlsx, and OLE, as in .xls.
_EXTRA_CELLS = Reject("malformed", "the row has more cells than the header")
UNREADABLE = UserError, OSError, EOFError, zlib.error, pl.exceptions.PolarsError, pl.exceptions.PanicException
_SAMPLE_FORMATS = {"influx": "lines for InfluxDB", "otlp": "metrics from OpenTelemetry"}


def read(path: Path, settings: InputSettings, label: str | None = None, live: bool = False) -> Iterator[Batch]:
    """The file's rows, numbered from 0 in `Batch.offsets`. `label` names a column for `Batch.labels`.

    They keep their order, unless that is newest first, or they are samples for assembly. If `live`, samples from a
    pipe are passed on as they come.
    """
    reader = Reader(Path(path), settings, label)
    batches = _with_progress(reader)
    first = next(batches)
    batches = chain([first], batches)
    if ordering.is_newest_first(first):
        log.info("%s has its newest rows first; they are taken oldest first", reader.name)
        yield from _numbered(ordering.by_time(batches, ties_reversed=True))
    elif settings.interval and not (live and not Path(path).is_file()):
        yield from _numbered(ordering.by_time(batches, settings.allowed_lateness))
    else:
        yield from batches


def _numbered(batches: Iterable[Batch]) -> Iterator[Batch]:
    rows = 0
    for batch in batches:
        yield replace(batch, offsets=np.arange(rows, rows + len(batch)))
        rows += len(batch)


def _with_progress(reader: "Reader") -> Iterator[Batch]:
    omissions = Omissions()
    with tqdm(unit_scale=True, unit=" rows", disable=None, leave=False, delay=1) as bar:
        for batch in reader:
            omissions.note(batch)
            yield batch
            bar.total = reader.expected_rows
            bar.update(len(batch))
    omissions.conclude(reader.name)


def read_labelled(path: Path, settings: InputSettings, column: str) -> Iterator[Batch]:
    """The same, with `Batch.labels` as `cells.label` reads them. The column is no feature."""
    found = False
    for batch in read(path, settings, column):
        assert batch.labels
        found = found or any(batch.labels.names)
        labels = Names.of([cells.label(cell) for cell in batch.labels.names])
        yield replace(batch, labels=labels.take(batch.labels.codes))
    if not found:
        raise UserError(f"no row of {path} has a value in {column!r}")


class Reader:
    """The batches of one file, whose format is recognised from its first bytes."""

    def __init__(self, path: Path, settings: InputSettings, label: str | None = None) -> None:
        self.name = "standard input" if path == STDIN else str(path)
        self.expected_rows: int | None = None
        self._path = path
        self._settings = settings
        self._label = label
        self._rows = 0
        self._has_read_a_time = False
        selection = FieldSelection.of(settings, label)
        self._roles = [*selection.roles, *selection.tags]
        self._named = [*self._roles, *(settings.values or []), *(each.field for each in settings.aggregates)]
        if not settings.metric:  # Or they name features that are no columns.
            self._named += [*(settings.features or []), *settings.ignore, *settings.counters]
        self._named = list(filter(None, self._named))

    def __iter__(self) -> Iterator[Batch]:
        try:
            with streams.opened(self._path) as stream:
                for batch in filter(len, self._batches(stream)):
                    self._check_time_numbers(batch)
                    self._rows += len(batch)
                    yield replace(batch, offsets=np.arange(self._rows - len(batch), self._rows))
        except UNREADABLE as error:
            cause = getattr(error, "strerror", None) or str(error).strip().partition("\n")[0]
            raise UserError(f"cannot read {self.name}: {cause}") from error

    def _batches(self, stream: streams.ByteStream) -> Iterator[Batch]:
        magic = stream.peek(_MAGIC_BYTES)
        if magic.startswith(_WORKBOOK_MAGICS):
            from mahalo.records import workbooks

            with streams.on_disk(stream, self._path) as path:
                table = workbooks.as_csv(path)
            self._settings = self._settings.model_copy(update={"decimal": self._settings.decimal or "."})
            yield from self._table(table)
            return
        if magic.startswith((_PARQUET_MAGIC, _NPY_MAGIC)):
            with streams.on_disk(stream, self._path) as path:
                if magic.startswith(_PARQUET_MAGIC):
                    yield from self._parquet(path)
                else:
                    yield from self._npy(path)
            return
        if scrapes.ANSWER_START.match(stream.peek(_ANSWER_START_BYTES)):  # It is all on one long line.
            yield scrapes.saved(_whole_document(streams.chunks(stream), scrapes.MAX_ANSWER_BYTES), self._settings)
            return
        for batch in self._text(streams.blocks(stream, self._settings.encoding)):
            if streams.is_plain_file(stream, self._path):
                self.expected_rows = (self._rows + len(batch)) * self._path.stat().st_size // stream.tell()
            yield batch

    def _parquet(self, path: Path) -> Iterator[Batch]:
        table = pl.scan_parquet(path.absolute(), glob=False, hive_partitioning=False)
        self.expected_rows = table.select(pl.len()).collect().item()
        head = table.head(_WIDTH_SAMPLE_ROWS).collect()
        width = sum(map(_cells_per_row, head))
        return self._frames(table.collect_batches(chunk_size=_BATCH_CELLS // max(width, _LEAST_WIDTH)))

    def _npy(self, path: Path) -> Iterator[Batch]:
        try:
            array = np.load(path, mmap_mode="r")
        except (ValueError, SyntaxError, TokenError) as error:
            raise UserError(f"it is damaged, or holds Python objects ({error})") from None
        if array.ndim not in (1, 2) or array.dtype.kind not in "biuf":
            raise UserError(f"it holds {array.dtype} of shape {array.shape}, not rows of numbers")
        self.expected_rows = len(array)
        step = 1 + _BATCH_CELLS // max(array[:1].size, _LEAST_WIDTH)
        for start in range(0, len(array), step):
            # Mapped anew each time, or every page that was read would stay in memory.
            rows = np.array(np.load(path, mmap_mode="r")[start : start + step], np.float64, order="C")
            yield from_matrix(rows.reshape(len(rows), -1), self._settings, label=self._label)

    def _text(self, blocks: Iterator[bytes]) -> Iterator[Batch]:
        first = next(filter(bytes.strip, blocks), b"")
        blocks = chain([first], blocks)
        suffixes = {suffix.lower() for suffix in self._path.suffixes}
        first_line = first.lstrip().partition(b"\n")[0].strip()
        format = formats.of_text(first) or ("json" if suffixes & {".jsonl", ".ndjson"} else None)
        if format is None:
            return self._table(blocks)
        if scrapes.ANSWER_START.match(first):
            return iter([scrapes.saved(_whole_document(blocks, scrapes.MAX_ANSWER_BYTES), self._settings)])
        if first_line in (b"[", b"[{", b"{"):  # One document over many lines.
            return self._messages(format, [[_whole_document(blocks, limits.MESSAGE_BYTES)]])
        if saved_format := dumps.format_of(first_line):
            return self._saved_messages(saved_format, map(nonblank_lines, blocks))
        return self._messages(format, map(nonblank_lines, blocks))

    def _table(self, blocks: Iterator[bytes]) -> Iterator[Batch]:
        known = {name.lower() for name in self._named}
        roles = {name.lower() for name in self._roles}
        return self._frames(delimited.frames(blocks, known, roles, self._settings))

    def _messages(self, format: str, runs: Iterable[list[bytes]]) -> Iterator[Batch]:
        decoder = self._decoder(format)
        for lines in runs:
            documents = [line for line in lines if not line.startswith(b"#")] if format == "influx" else lines
            yield from decoder.decode(documents, np.zeros(len(documents), np.int64))

    def _saved_messages(self, format: str, runs: Iterable[list[bytes]]) -> Iterator[Batch]:
        decoder = self._decoder(format)
        for lines in runs:
            yield from decoder.batches(list(map(dumps.message, lines)))

    def _decoder(self, format: str) -> Decoder:
        if format in _SAMPLE_FORMATS and self._settings.interval is None:
            raise formats.NeedsInterval(_SAMPLE_FORMATS[format], format)
        return Decoder(self._settings.model_copy(update={"format": format}), self._label)

    def _frames(self, frames: Iterable[pl.DataFrame]) -> Iterator[Batch]:
        for index, frame in enumerate(frames):
            if index == 0:
                renamed = self._config_spellings(frame.columns)
            extra = frame.get_column(delimited.OVERFLOW, default=pl.Series(dtype=pl.String))
            frame = frame.drop(delimited.OVERFLOW, strict=False).rename(renamed)
            if index == 0:
                tables.require_columns(frame.schema, self._settings, self._label)
            self._infer_day_first(frame)
            builder = Builder(self._settings, len(frame), self._label)
            tables.add_frame(builder, frame)
            batch = builder.finish(builder.rows)
            overflowing = (extra.str.strip_chars() != "").arg_true()
            batch.rejects.update(dict.fromkeys(overflowing, _EXTRA_CELLS))
            yield batch

    def _config_spellings(self, columns: list[str]) -> dict[str, str]:
        """A header in another letter case takes the config's."""
        spelling = {name.lower(): name for name in self._named}
        renamed = {}
        for name in columns:
            configured = spelling.get(name.lower(), name)
            if configured not in columns:
                renamed[name] = configured
        return renamed

    def _infer_day_first(self, frame: pl.DataFrame) -> None:
        """The first frame with dates such as 13/02/2026 must show whether the day comes first."""
        settings = self._settings
        field = next(iter(listed(settings.time)), "")
        if settings.day_first is not None or frame.schema.get(field) != pl.String:
            return
        column = frame[field]
        dates = column.filter(column.str.contains(times.DAY_AND_MONTH.pattern))
        if dates.is_empty():
            return
        day_first = times.day_comes_first(dates)
        if day_first is None:
            raise UserError(times.why_unreadable(settings, dates[0]))
        self._settings = settings.model_copy(update={"day_first": day_first})

    def _check_time_numbers(self, batch: Batch) -> None:
        """Only the first times are judged, since seconds that count from 0 pass through every range."""
        settings = self._settings
        if not settings.time or settings.time_numbers or self._has_read_a_time:
            return
        self._has_read_a_time = not np.isnan(batch.times).all()
        if other := times.date_number_format(batch.times):
            advice = f'set input.time_numbers to "{other}" or "unix"'
            raise UserError(f"the numbers in {settings.time} may be {other} dates or Unix times; {advice}")


def _cells_per_row(column: pl.Series) -> int:
    if isinstance(column.dtype, pl.List | pl.Array):
        return len(column.explode()) // max(len(column), 1)
    return 1


def _whole_document(blocks: Iterator[bytes], max_bytes: int) -> bytes:
    document = bytearray()
    for block in blocks:
        document += block
        if len(document) > max_bytes:
            raise UserError(f"it is one JSON document of over {max_bytes >> 20} MiB; write one record on each line")
    return bytes(document)
