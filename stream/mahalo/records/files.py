"""CSV, JSON Lines, Parquet and .npy files into batches, in bounded memory."""

import gzip
import io
import logging
import re
import shutil
import sys
import zlib
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from dataclasses import replace
from itertools import chain
from pathlib import Path
from tempfile import NamedTemporaryFile
from tokenize import TokenError
from typing import Any

import numpy as np
import polars as pl
from tqdm import tqdm

from mahalo.config.input import InputSettings, matches
from mahalo.errors import UserError
from mahalo.records import delimited, limits, streams, tables, times
from mahalo.records.batch import Batch, Names, Reject
from mahalo.records.builder import Builder
from mahalo.records.cells import number, text, texts
from mahalo.records.frames import from_matrix
from mahalo.records.messages import Decoder

log = logging.getLogger(__name__)

STDIN = Path("-")
_BATCH_CELLS = 1 << 19
_EXTRA_CELLS = Reject("malformed", "the row has more cells than the header")


def read(path: Path, settings: InputSettings, side: str | None = None) -> Iterator[Batch]:
    """The file's rows in order, numbered from 0 in `Batch.offsets`. `side` names a column for `Batch.side`."""
    reader, rows, usable, example = _Reader(settings, side), 0, False, None
    name = "standard input" if Path(path) == STDIN else str(path)
    try:
        for batch in filter(len, reader.batches(Path(path))):
            reader.note_features(batch.features)
            usable, example = usable or bool(batch.features), example or next(iter(batch.rejects.values()), None)
            yield replace(batch, offsets=np.arange(rows, rows + len(batch)))
            rows += len(batch)
    except (UserError, OSError, EOFError, zlib.error, pl.exceptions.PolarsError) as error:
        cause = getattr(error, "strerror", None) or str(error).strip().partition("\n")[0]
        raise UserError(f"cannot read {name}: {cause}") from None
    if not usable:
        cause = example.detail if example else "no field is a numeric feature" if rows else "it has no rows"
        raise UserError(f"cannot use {name}: {cause}")
    reader.report()


def read_with(path: Path, settings: InputSettings, column: str) -> Iterator[tuple[Batch, Names]]:
    """Each batch with a column that is no feature, as text. True and 1.0 are both spelled "1"."""
    found = False
    for batch in read(path, settings, column):
        assert batch.side
        spelled = texts([text(number(name)) or name for name in batch.side.names])
        found = found or any(spelled.names)
        yield batch, Names(spelled.names, spelled.codes[batch.side.codes])
    if not found:
        raise UserError(f"no row of {path} has a value in {column!r}")


class _Reader:
    def __init__(self, settings: InputSettings, side: str | None) -> None:
        self._settings, self._side = settings, side
        self._roles = [name for name in (settings.key, settings.time, settings.mode, side) if name]
        self._named = [*self._roles, *(settings.features or []), *settings.ignore, *settings.counters]
        self._features: set[str] = set()
        self._words: dict[str, str] = {}
        self._warned: set[str] = set()

    def batches(self, path: Path) -> Iterator[Batch]:
        with ExitStack() as stack:
            source: Any = sys.stdin.buffer if path == STDIN else stack.enter_context(path.open("rb"))
            if not hasattr(source, "peek"):
                source = io.BufferedReader(source)
            bar = stack.enter_context(tqdm(unit_scale=True, unit=" rows", disable=None, leave=False, delay=1))
            stream: Any = gzip.GzipFile(fileobj=source) if source.peek(2).startswith(b"\x1f\x8b") else source
            magic = stream.peek(8)
            if magic.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
                raise UserError("it is a workbook or an archive; save the table as CSV")
            if binary := magic.startswith((b"PAR1", b"\x93NUMPY")):
                if stream is not source or path == STDIN or not source.seekable():  # These formats need to seek.
                    shutil.copyfileobj(stream, copy := stack.enter_context(NamedTemporaryFile()))
                    copy.flush()
                    path = Path(copy.name)
                batches = (self._parquet if magic.startswith(b"PAR1") else self._npy)(path, bar)
            else:
                batches = self._text(streams.blocks(stream, self._settings.encoding), path)
            for batch in batches:
                if not binary and path != STDIN and source.seekable():
                    bar.total = (bar.n + len(batch)) * path.stat().st_size // source.tell()
                yield batch
                bar.update(len(batch))

    def _parquet(self, path: Path, bar: Any) -> Iterator[Batch]:
        table = pl.scan_parquet(path.absolute(), glob=False, hive_partitioning=False)
        bar.total = table.select(pl.len()).collect().item()
        width = sum(c.list.len().max() or 1 if c.dtype == pl.List else 1 for c in table.head(100).collect())
        return self._frames(table.collect_batches(chunk_size=_BATCH_CELLS // max(width, 8)))

    def _npy(self, path: Path, bar: Any) -> Iterator[Batch]:
        try:
            array = np.load(path, mmap_mode="r")
        except (ValueError, SyntaxError, TokenError) as error:
            raise UserError(f"it is damaged, or holds Python objects ({error})") from None
        if array.ndim not in (1, 2) or array.dtype.kind not in "biuf":
            raise UserError(f"it holds {array.dtype} of shape {array.shape}, not rows of numbers")
        bar.total, step = len(array), 1 + _BATCH_CELLS // max(array[:1].size, 8)
        for start in range(0, len(array), step):
            # Mapped anew each time, or every page that was read would stay in memory.
            rows = np.array(np.load(path, mmap_mode="r")[start : start + step], np.float64, order="C")
            yield from_matrix(rows.reshape(len(rows), -1), self._settings, side=self._side)

    def _text(self, blocks: Iterator[bytes], path: Path) -> Iterator[Batch]:
        first = next(filter(bytes.strip, blocks), b"")
        blocks, suffixes = chain([first], blocks), {suffix.lower() for suffix in path.suffixes}
        if suffixes & {".jsonl", ".ndjson"} or re.match(rb'\s*(\{\s*["}]|\[\s*([-\d\[{]|null|NaN))', first):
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
            batches = decoder.decode(lines, np.zeros(len(lines), np.int64))
            self._note_words(decoder.words)
            yield from batches

    def _frames(self, frames: Iterable[pl.DataFrame]) -> Iterator[Batch]:
        spelling = {name.lower(): name for name in self._named}
        for index, frame in enumerate(frames):
            if index == 0:
                renamed = {name: spelling.get(name.lower(), name) for name in frame.columns}
                renamed = {old: new for old, new in renamed.items() if new not in frame.columns}
            extra = frame.get_column(delimited.OVERFLOW, default=pl.Series(dtype=pl.String))
            frame = frame.drop(delimited.OVERFLOW, strict=False).rename(renamed)
            if index == 0:
                self._check_columns(frame)
            self._settle_dates(frame)
            builder = Builder(self._settings, len(frame), self._side)
            tables.add_frame(builder, frame)
            batch = builder.finish(builder.rows)
            batch.rejects.update(dict.fromkeys((extra.str.strip_chars() != "").arg_true(), _EXTRA_CELLS))
            self._note_words(builder.words)
            yield batch

    def _check_columns(self, frame: pl.DataFrame) -> None:
        tables.require_columns(frame.schema, self._settings, self._side)
        if not any(kind.is_nested() for kind in frame.dtypes) and not self._settings.vector:
            for pattern in self._named:
                if not any(matches(name, [pattern]) for name in frame.columns):
                    log.warning("no column is named %r", pattern)

    def _settle_dates(self, frame: pl.DataFrame) -> None:
        settings = self._settings
        if settings.time and frame.schema.get(settings.time) == pl.String and settings.day_first is None:
            dates = frame[settings.time].filter(frame[settings.time].str.contains(times.DAY_AND_MONTH.pattern))
            if len(dates):
                if (day_first := times.day_comes_first(dates)) is None:
                    raise UserError(times.complaint(settings, dates[0]))
                self._settings = settings.model_copy(update={"day_first": day_first})

    def _note_words(self, words: dict[str, str]) -> None:
        if len(self._words) < limits.FIELDS:
            self._words = words | self._words

    def note_features(self, features: tuple[str, ...]) -> None:
        if len(self._features) < limits.FIELDS:
            self._features.update(features)
        for name in sorted((self._words.keys() & self._features) - self._warned):
            log.warning("%s has cells that are not numbers, such as %r; they count as missing", name, self._words[name])
            self._warned.add(name)

    def report(self) -> None:
        if names := [name for name in self._words if name not in self._features]:
            log.info("not used, as they hold no numbers: %s", ", ".join(names[:20]))
