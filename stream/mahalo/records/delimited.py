"""CSV into frames of text. Polars does the reading, and the standard library takes the blocks that it cannot."""

import csv
import io
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain

import numpy as np
import polars as pl

from mahalo.config.input import InputSettings
from mahalo.errors import UserError
from mahalo.records import csv_layout, limits
from mahalo.records.numerals import Numerals
from mahalo.records.streams import NotText

OVERFLOW = "\n"
"""The name of an extra column, for whatever a row holds beyond the header's width."""

_MARGIN = re.compile(rb"^ +| +$", re.MULTILINE)
_GAP = re.compile(rb" +")
_OPEN_QUOTE = 'the row that starts {!r} has an unmatched quotation mark; inside a quoted cell, write one as ""'


def frames(
    blocks: Iterator[bytes], known: set[str], texts: set[str], settings: InputSettings
) -> Iterator[pl.DataFrame]:
    """Columns of text, from blocks of whole lines.

    `known` holds names that the header should have, and `texts` those whose cells stay as they are; all lower-case.
    """
    blocks = (_checked(block, settings.encoding) for block in blocks)
    layout = csv_layout.find(blocks, known)
    if layout is None:
        return
    separator, names, start = layout
    if len(names) > limits.FIELDS:
        raise limits.Exceeded(limits.TOO_MANY_FIELDS)
    blocks = chain([start], blocks)
    if separator == csv_layout.SPACES:
        separator = "\t"
        blocks = (_GAP.sub(b"\t", _MARGIN.sub(b"", block)) for block in blocks)
    numeric = {str(place): name for place, name in enumerate(names) if name.lower() not in texts}
    numerals = Numerals(numeric, separator, settings.decimal)
    rest = b""
    for block in _limit_lines(blocks, limits.MESSAGE_CELLS // len(names)):
        data = rest + block
        frame, rest = _rows(data, separator, len(names))
        # Between bare commas, a number can hold neither a decimal comma nor a grouping one.
        if separator != "," or b'"' in data or b"'" in data:
            frame = numerals.plain(frame)
        frame.columns = [*names, OVERFLOW]
        yield frame
    if rest:
        raise UserError(_OPEN_QUOTE.format(rest.decode()[: limits.QUOTED_LENGTH]))


def _checked(block: bytes, encoding: str) -> bytes:
    if block.find(b"\n") > limits.MESSAGE_BYTES:
        raise UserError(f"a row is longer than {limits.MESSAGE_BYTES >> 20} MiB")
    try:
        block.decode()
    except UnicodeDecodeError:
        raise NotText(encoding) from None
    return block


def _limit_lines(blocks: Iterable[bytes], max_lines: int) -> Iterator[bytes]:
    """Cuts up long blocks, since rows far shorter than the header still take its width in memory."""
    for block in blocks:
        if np.count_nonzero(np.frombuffer(block, np.uint8) == ord("\n")) <= max_lines:
            yield block
        else:
            lines = block.splitlines(keepends=True)
            yield from (b"".join(lines[start : start + max_lines]) for start in range(0, len(lines), max_lines))


def _rows(data: bytes, separator: str, width: int) -> tuple[pl.DataFrame, bytes]:
    """The whole rows, and the start of one whose quoted cell goes on in the next block."""
    if _has_regular_quotes(data, separator):
        with suppress(pl.exceptions.ComputeError):  # A row is too long.
            return _read(data, separator, width + 1), b""
    data, rest = _rewritten(data, separator, width)
    return _read(data, separator, width + 1), rest


def _has_regular_quotes(data: bytes, separator: str) -> bool:
    """Polars may join rows at a quotation mark that neither starts nor ends a cell."""
    if b'"' not in data:
        return True
    inside = f'[^{separator}\n"]'
    unquoted = '[^"]*+'
    quoted = f'(?<!{inside})"{unquoted}"(?!{inside})'
    return bool(re.fullmatch(f"(?:{unquoted}{quoted})*+{unquoted}".encode(), data))


def _rewritten(data: bytes, separator: str, width: int) -> tuple[bytes, bytes]:
    """The whole rows with regular quoting and their surplus cells joined into one, and the rest as it was."""
    lines = io.StringIO(data.decode()).readlines()
    done = 0
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    text = io.StringIO()
    writer = csv.writer(text, delimiter=separator, lineterminator="\n")
    try:
        for row in reader:
            writer.writerow([*row[:width], "".join(row[width:])])
            done = reader.line_num
    except csv.Error as error:
        if "end of data" not in str(error):
            raise UserError(_OPEN_QUOTE.format(lines[done].rstrip()[: limits.QUOTED_LENGTH])) from None
    return text.getvalue().encode(), "".join(lines[done:]).encode()


def _read(data: bytes, separator: str, width: int) -> pl.DataFrame:
    """The rows that are not empty. Columns are named by place, since Polars takes names such as `*` for patterns."""
    data = separator.encode() * (width - 1) + b"\n" + data  # An empty row tells Polars how wide rows may be.
    schema = dict.fromkeys(map(str, range(width)), pl.String)
    frame = pl.read_csv(data, has_header=False, separator=separator, schema=schema)
    empty = np.arange(len(frame))
    for column in frame:  # Nearly every row is known to be in use after its first cell.
        if not len(empty):
            break
        is_blank = column.gather(empty).str.strip_chars_start().fill_null("") == ""
        empty = empty[is_blank.to_numpy()]
    if len(empty) == 1:  # Only the row that was added above.
        return frame[1:]
    return frame[np.delete(np.arange(len(frame)), empty)]
