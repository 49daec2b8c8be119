"""What one value means as a number or as text, whichever format it came from."""

import math
import re
import struct
from collections.abc import Mapping, Sequence
from typing import Any

import msgspec
import numpy as np

from mahalo.arrays import Floats
from mahalo.records.batch import Names
from mahalo.records.units import SCALES

NO_VALUE = frozenset({"", "-", "--", "?", "na", "n/a", "#n/a", "<na>", "nan", "nat", "none", "null"})
NORMAL_LABELS = (NO_VALUE - {"?", "nat"}) | {"0", "false", "n", "no", "normal", "ok"}
"""What a label column holds for a record that is no anomaly. docs/analysis.md lists these for users.

A question mark is a doubt about the record, and NAT can name a network fault, so those two are labels.
"""
_BOOLEANS = {"true": 1.0, "false": 0.0, "on": 1.0, "off": 0.0, "yes": 1.0, "no": 0.0}
_NUMBER = re.compile(r"[+-]?(?:(?:\d+(?:\.\d*)?|\.\d+)(?:e[+-]?\d+)?|inf|infinity)", re.ASCII)
# One letter needs a space before it, or the seat 12A would be a current.
_WITH_UNIT = re.compile(r"\s*[$€£]?([-+]?\d+(?:\.\d+)?)(?:\s+(\D.{0,9}?)|([^\d\s.].{1,9}?|[s°]))?\s*")
_NO_READING = -99  # A label this low, such as -999, says that the record was never judged.
_HEX_ID = re.compile(r"\d{2,}e\d+|\de\d{4,}")
_FULL_WIDTH_OFFSET = 0xFEE0  # From a printable ASCII character to its full-width form.
_TO_ASCII = {ord("\N{MINUS SIGN}"): ord("-")} | {
    _FULL_WIDTH_OFFSET + code: code for code in range(ord("!"), ord("~") + 1)
}
_ACCOUNTING = re.compile(r"\((.+)\)|(.+)-")
HUGE = 1e30
"""No measurement is this large, so text that spells more may be something else."""


def number(cell: Any) -> float:
    """A number, a boolean, or text that spells one. Anything else is NaN.

    >>> number(" 1.5"), number("TRUE"), number("12%"), number("(26.2)"), number("26.2-"), number("n/a")
    (1.5, 1.0, 12.0, -26.2, -26.2, nan)
    >>> number("ON"), number("20 ms"), number("1.5 KiB"), number("$12"), number("5 apples")
    (1.0, 0.02, 1536.0, 12.0, nan)
    """
    if isinstance(cell, str):
        return _number_of_text(cell)
    if isinstance(cell, bytes):
        return math.nan
    try:
        return float(cell)
    except OverflowError:
        return math.inf
    except (TypeError, ValueError):
        return math.nan


def _number_of_text(cell: str) -> float:
    if not cell.isascii():
        cell = cell.translate(_TO_ASCII)
    word = cell.lower().strip()
    if negative := _ACCOUNTING.fullmatch(word):
        word = "-" + (negative[1] or negative[2]).strip()
    word = word.removesuffix("%").rstrip()
    if not _NUMBER.fullmatch(word):
        if quantity := _WITH_UNIT.fullmatch(cell):
            unit = quantity[2] or quantity[3]
            return float(quantity[1]) * (SCALES.get(unit, math.nan) if unit else 1)
        return _BOOLEANS.get(word, math.nan)
    value = float(word)
    # One hexadecimal id in a hundred looks like 482e9173, which must not get its record rejected.
    if value > HUGE and _HEX_ID.fullmatch(word):
        return math.nan
    return value


def packed(cells: Sequence[Any], nulls: bool = False) -> Floats | None:
    """The cells as an array if all of them are numbers already, as most are. With `nulls`, None passes as NaN."""
    values = np.empty(len(cells))
    try:
        struct.Struct(f"{len(cells)}d").pack_into(values.data, 0, *cells)
    except (struct.error, OverflowError):
        if not nulls:
            return None
        return packed([math.nan if cell is None else cell for cell in cells])
    return values


def numbers(cells: Sequence[Any], states: Mapping[str, float] | None = None) -> Floats:
    """`number` of each cell, or what `states` says of it in lower case. Cells must be hashable."""
    values = packed(cells, nulls=True)
    if values is None:
        values = _plain_numerals(cells)
    if values is None:
        meaning = {cell: number(cell) for cell in set(cells)}
        if states:
            meaning |= {cell: states[word] for cell in meaning if (word := text(cell).lower()) in states}
        values = np.fromiter(map(meaning.__getitem__, cells), np.float64, len(cells))
    return values


def _plain_numerals(cells: Sequence[Any]) -> Floats | None:
    """The cells in one call, if all are numbers as JSON writes them. Prometheus sends each value as such text."""
    try:
        values = np.array(msgspec.convert(cells, list[float], strict=False))
    except (msgspec.ValidationError, UnicodeError):
        return None
    return None if (values > HUGE).any() else values


def text(cell: Any) -> str:
    """A key, mode or label as it is spelled in results; empty if there is none.

    >>> text(" web-1 "), text(7.0), text(True), text(b"\\xff"), text(None)
    ('web-1', '7', 'true', '0xff', '')
    """
    if isinstance(cell, bytes):
        decoded = cell.decode("utf-8", "surrogateescape")
        return decoded.strip() if decoded.isprintable() else f"0x{cell.hex()}"
    if isinstance(cell, float):
        if math.isnan(cell):
            return ""
        return str(int(cell) if cell.is_integer() else cell)
    if isinstance(cell, bool):
        return str(cell).lower()
    return "" if cell is None else str(cell).strip()


def label(cell: str) -> str:
    """The anomaly that a cell of a label column names; empty for a normal record.

    >>> label(" disk  full"), label("1.0"), label("True"), label("0.0"), label("N/A"), label("-999")
    ('disk full', '1', '1', '', '', '')
    """
    value = number(cell)
    if value <= _NO_READING:
        return ""
    spelled = text(value) or " ".join(cell.split())
    return "" if spelled.lower() in NORMAL_LABELS else spelled


def texts(cells: Sequence[Any]) -> Names:
    """`text` of each cell."""
    try:
        return Names.of(list(map(str.strip, cells)))
    except TypeError:
        return Names.of(list(map(text, cells)))
