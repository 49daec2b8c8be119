"""CSV as people save it: finding the separator, the header and the decimal mark. Polars does the reading."""

import csv
import io
import math
import re
from collections import Counter
from collections.abc import Iterator
from itertools import chain, islice, pairwise
from statistics import median_low

import numpy as np
import polars as pl

from mahalo.config.input import InputSettings
from mahalo.errors import UserError
from mahalo.records import limits
from mahalo.records.cells import number
from mahalo.records.numerals import NUMBER, Numerals
from mahalo.records.streams import NOT_TEXT
from mahalo.records.tables import INDEX

OVERFLOW = "\n"
"""The name of an extra column. A row that fills it has more cells than the header."""

_SAMPLE_ROWS = 100


def frames(
    blocks: Iterator[bytes], known: set[str], texts: set[str], settings: InputSettings
) -> Iterator[pl.DataFrame]:
    """Columns of text, from blocks of whole lines.

    `known` holds names that the header should have, and `texts` those whose cells stay as they are; all lower-case.
    """
    blocks, head = (_valid(block, settings.encoding) for block in blocks), b""
    for block in blocks:
        head += block
        # A live pipe is not kept waiting: a row with a number under one that is as full is enough to go on.
        pairs = pairwise(row for row, _ in _best_rows(head)[1])
        if head.count(b"\n") > _SAMPLE_ROWS or any(_count(b) and _filled(a) >= _filled(b) for a, b in pairs):
            break
    separator, rows = _best_rows(head)
    if not rows:
        return
    names, skipped = _header(rows, known)
    if len(names) > limits.FIELDS:
        raise limits.Exceeded(limits.TOO_MANY_FIELDS)
    numeric = {str(place): name for place, name in enumerate(names) if name.lower() not in texts}
    numerals = Numerals(numeric, separator, settings.decimal)
    for block in _pieces(chain([head.split(b"\n", skipped)[-1]], blocks), len(names)):
        frame = _read(block, separator, len(names) + 1)
        if separator != "," or b'"' in block or b"'" in block:
            frame = numerals.plain(frame)
        frame.columns = [*names, OVERFLOW]
        yield frame


def _valid(block: bytes, encoding: str) -> bytes:
    try:
        block.decode()
    except UnicodeDecodeError:
        raise UserError(NOT_TEXT.format(encoding)) from None
    return block


def _pieces(blocks: Iterator[bytes], width: int) -> Iterator[bytes]:
    """Whole rows, few enough to fit in memory even if they are far shorter than the header."""
    most, pending = limits.MESSAGE_CELLS // width, b""
    for block in blocks:
        if block.find(b"\n") > limits.MESSAGE_BYTES or len(pending) > 2 * limits.MESSAGE_BYTES:
            raise UserError(f"a row is longer than {limits.MESSAGE_BYTES >> 20} MiB, or a quotation mark is not closed")
        pieces = [block]
        if block.count(b"\n") > most:
            lines = block.splitlines(keepends=True)
            pieces = [b"".join(lines[start : start + most]) for start in range(0, len(lines), most)]
        for piece in pieces:
            pending += piece
            if b'"' not in pending or pending.count(b'"') % 2 == 0:  # Otherwise a quoted cell goes on.
                yield pending
                pending = b""
    if pending:
        yield pending


def _read(block: bytes, separator: str, width: int) -> pl.DataFrame:
    """Columns are named by place, since Polars takes names such as `*` for patterns."""
    block = separator.encode() * (width - 1) + b"\n" + block  # An empty row tells Polars how wide rows may be.
    schema = dict.fromkeys(map(str, range(width)), pl.String)
    try:
        frame = pl.read_csv(block, has_header=False, separator=separator, schema=schema, truncate_ragged_lines=True)
    except pl.exceptions.PolarsError:
        raise UserError('a quotation mark is out of place; write a cell that holds one like "5"" disk"') from None
    rows = np.arange(len(frame))
    for column in frame:  # Nearly every row is known to be in use after its first cell.
        if len(rows):
            rows = rows[(column.gather(rows).str.strip_chars_start().fill_null("") == "").to_numpy()]
    return frame[1:] if len(rows) == 1 else frame[np.delete(np.arange(len(frame)), rows)]


def _count(row: list[str]) -> int:
    """The cells that are numbers under either decimal mark."""
    return sum(not math.isnan(number(cell)) or any(re.match(form, cell) for form in NUMBER.values()) for cell in row)


def _filled(row: list[str]) -> int:
    return sum(map(bool, row))


def _best_rows(head: bytes) -> tuple[str, list[tuple[list[str], int]]]:
    """The separator that finds the most numbers, and the first rows, each with the number of its last line."""
    text = head[: 1 << 20].decode(errors="ignore")
    tables = {}
    for separator in [mark for mark in "\t;|," if mark in text or mark == ";"]:
        reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
        rows = (([cell.strip() for cell in row], reader.line_num) for row in reader)
        try:
            tables[separator] = list(islice(((row, end) for row, end in rows if any(row)), _SAMPLE_ROWS))
        except csv.Error:
            continue
    if not tables:
        raise UserError("a quotation mark is never closed, or this is not a table")

    def merit(separator: str) -> tuple[bool, int, int]:
        rows = [row for row, _ in tables[separator]] or [[]]
        # Commas may be decimal marks. Then they split the rows below the header, but not the header.
        width, numbers = median_low(map(len, rows)), sum(map(_count, rows))
        fits = 2 * numbers >= len(rows) and any(len(row) >= width and not _count(row) for row in rows)
        return fits, numbers, width

    best = max(tables, key=merit)
    return best, tables[best]


def _header(rows: list[tuple[list[str], int]], known: set[str]) -> tuple[list[str], int]:
    """The columns' names, and the number of lines above the data. Without a header they are "0", "1" and so on."""
    body = [row for row, _ in rows[len(rows) // 2 :]]
    numbers, filled, width = median_low(map(_count, body)), median_low(map(_filled, body)), max(map(len, body))
    above: list[tuple[list[str], int]] = []
    for row, end in rows:
        digits = [cell for cell in row if cell.isdecimal()]
        counts_up = len(digits) == _count(row) > 1 and digits == list(map(str, range(len(digits))))  # As pandas has it.
        if (counts_up and not above) or any(cell.lower() in known and not cell.isdecimal() for cell in row):
            above.append((row, end))
        elif _count(row) >= numbers > 0 and 2 * _filled(row) > filled:
            break
        elif 2 * _count(row) < _filled(row):
            above.append((row, end))
    if not above:
        return list(map(str, range(width))), 0
    # Titles have fewer cells than the header, and a row of units comes after it.
    header, end = max(above[::-1] if width == numbers == 1 else above, key=lambda entry: _filled(entry[0]))
    if len(header) < filled:
        raise UserError(f"the header on line {end} has {len(header)} cells, but the rows below it have {filled}")
    seen: Counter[str] = Counter()
    names = []
    for index, name in enumerate(header):
        name = name or (f"column {index + 1}" if index else INDEX)
        seen[name] += 1
        names.append(name if seen[name] == 1 else f"{name} ({seen[name]})")
    return names, end
