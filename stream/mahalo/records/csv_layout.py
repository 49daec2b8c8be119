"""Finds the separator and the header of a CSV file from its first rows."""

import csv
import io
import math
import re
from collections import Counter
from collections.abc import Iterator
from itertools import islice, pairwise
from statistics import median_low
from typing import NamedTuple

from mahalo.errors import UserError
from mahalo.records.cells import NO_VALUE, number
from mahalo.records.numerals import NUMBER
from mahalo.records.tables import INDEX

# Enough to get well past any titles, and quick to split once for each separator.
_SAMPLE_ROWS = 100
_SAMPLE_BYTES = 1 << 20
_EXTRA_HEADER_ROWS = 3  # Loggers put units, and then how each column was sampled, below the names.
_DATE = re.compile(r"\d[-/.:]\d")
SPACES = " "


class CsvLayout(NamedTuple):
    separator: str
    """`SPACES` for columns that are aligned with any number of them."""
    names: list[str]
    data: bytes
    """What was read below the header to find this out."""


class _Row(NamedTuple):
    cells: list[str]
    line: int
    """The number of its last line."""
    filled: int
    numbers: int
    """Cells that are numbers under either decimal mark."""

    @classmethod
    def of(cls, cells: list[str], line: int) -> "_Row":
        cells = [cell.strip() for cell in cells]
        return cls(cells, line, sum(map(bool, cells)), sum(map(_is_number, cells)))


def find(blocks: Iterator[bytes], known: set[str]) -> CsvLayout | None:
    """Takes as few blocks as it needs. `known` holds lower-case names that the header should have."""
    head = b""
    separator = ","
    rows: list[_Row] = []
    for block in blocks:
        head += block
        separator, rows = _best_split(head[:_SAMPLE_BYTES].decode(errors="ignore"))
        if head.count(b"\n") > _SAMPLE_ROWS or _reaches_data(rows):
            break
    if not rows:
        return None
    names, line = _header(rows, known)
    return CsvLayout(separator, names, head.split(b"\n", line)[-1])


def _reaches_data(rows: list[_Row]) -> bool:
    """A live pipe is not kept waiting: a row with a number under one that is as full is enough to go on."""
    rows = [row for row in rows if not row.cells[0].startswith("#")] or rows
    return any(below.numbers and above.filled >= below.filled for above, below in pairwise(rows))


def _is_number(cell: str) -> bool:
    return not math.isnan(number(cell)) or any(re.match(form, cell) for form in NUMBER.values())


def _best_split(text: str) -> tuple[str, list[_Row]]:
    """The separator that finds the most numbers, and the first rows that are not empty."""
    splits = {}
    for separator in "\t;|,":
        # The semicolon is always tried, so that a lone column of decimal commas can win.
        if separator not in text and separator != ";":
            continue
        reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
        rows = (_Row.of(cells, reader.line_num) for cells in reader if "".join(cells).strip())
        try:
            splits[separator] = list(islice(rows, _SAMPLE_ROWS))
        except csv.Error:
            continue
    if not splits:
        raise UserError("a quotation mark is never closed, or this is not a table")
    best = max(splits, key=lambda separator: _merit(splits[separator]))
    body = splits[best][len(splits[best]) // 2 :]
    if all(len(row.cells) == 1 and not row.numbers for row in body) and (aligned := _aligned(text)):
        return SPACES, aligned
    return best, splits[best]


def _aligned(text: str) -> list[_Row]:
    """The first rows as split at spaces, if that gives a table of mostly numbers."""
    lines = enumerate(text.split("\n"), 1)
    rows = list(islice((_Row.of(line.split(), place) for place, line in lines if line.strip()), _SAMPLE_ROWS))
    middle = rows[len(rows) // 2 :][:1]
    return rows if any(row.numbers and 2 * row.numbers + 1 >= row.filled for row in middle) else []


def _merit(rows: list[_Row]) -> tuple[bool, int, int]:
    width = median_low([len(row.cells) for row in rows] or [0])
    numbers = sum(row.numbers for row in rows)
    # Commas may be decimal marks. Then they split the rows below the header, but not the header.
    has_header = any(len(row.cells) >= width and not row.numbers for row in rows)
    return has_header and 2 * numbers >= len(rows), numbers, width


def _header(rows: list[_Row], known: set[str]) -> tuple[list[str], int]:
    """The columns' names, and the number of lines above the data. Without a header they are "0", "1" and so on."""
    body = rows[len(rows) // 2 :]
    numbers = median_low(row.numbers for row in body)
    filled = median_low(row.filled for row in body)
    width = max(len(row.cells) for row in body)
    above: list[_Row] = []
    for row in rows:
        has_known_name = any(cell.lower() in known and not cell.isdecimal() for cell in row.cells)
        is_data = row.numbers >= numbers > 0 and 2 * row.filled > filled
        is_mostly_text = 2 * row.numbers < row.filled
        is_annotation = row.cells[0].startswith("#") and not body[-1].cells[0].startswith("#")
        if has_known_name or is_annotation or (_counts_up(row) and not above):
            above.append(row)
        elif is_data:
            break
        elif is_mostly_text:
            above.append(row)
    if not above:
        return list(map(str, range(width))), 0
    if width == numbers == 1:
        above.reverse()  # Over a single column a title is as full as the header, which is the lower of the two.
    # Titles have fewer cells than the header, and a row of units comes after it.
    header = max(above, key=lambda row: (_likeness_to_header(row, filled, width), row.filled))
    cells = len(header.cells)
    if cells < filled:
        raise UserError(f"the header on line {header.line} has {cells} cells, but the rows below it have {filled}")
    return list(_unique(header.cells)), _last_header_line(header, rows, body)


def _likeness_to_header(row: _Row, filled: int, width: int) -> int:
    """Annotations such as InfluxDB's `#datatype` are as wide as the header. NumPy, though, puts a # before that."""
    if not filled - 1 <= row.filled <= width:
        return 0
    return 1 if row.cells[0].startswith("#") else 2


def _last_header_line(header: _Row, rows: list[_Row], body: list[_Row]) -> int:
    """Below the names may come units: words where the data has numbers, and neither a number nor a date."""
    numeric = [column for column, cell in enumerate(body[-1].cells) if _is_number(cell)]
    line = header.line
    for row in [row for row in rows if row.line > header.line][:_EXTRA_HEADER_ROWS]:
        words = [row.cells[column].lower() for column in numeric if column < len(row.cells)]
        if row.numbers or NO_VALUE.issuperset(words) or any(map(_DATE.search, row.cells)):
            break
        line = row.line
    return line


def _counts_up(row: _Row) -> bool:
    """Whether its numbers are 0, 1 and so on, as in the header that pandas gives an array."""
    digits = [cell for cell in row.cells if cell.isdecimal()]
    return row.numbers > 1 and digits == list(map(str, range(row.numbers)))


def _unique(cells: list[str]) -> Iterator[str]:
    seen: Counter[str] = Counter()
    for index, cell in enumerate(cells):
        unnamed = f"column {index + 1}" if index else INDEX
        name = cell or unnamed
        seen[name] += 1
        yield name if seen[name] == 1 else f"{name} ({seen[name]})"
