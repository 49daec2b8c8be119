"""Times as people and programs write them, in Unix seconds."""

import math
import re
from collections.abc import Iterable
from datetime import UTC, date, datetime
from functools import lru_cache
from string import ascii_letters
from typing import Any

import numpy as np

from mahalo.arrays import Floats
from mahalo.config.input import InputSettings, listed
from mahalo.records import limits
from mahalo.records.batch import Names
from mahalo.records.cells import number, packed, text

MICROSECONDS = 1e6
"""In a second."""
_SECONDS_PER_DAY = 86_400
# 1e11 is the year 5138 in seconds and 1973 in milliseconds, so the size of a Unix time tells its unit.
_UNIT_BOUNDS = np.array([1e11, 1e14, 1e17])
_MICROSECONDS_PER_UNIT = np.array([1e6, 1e3, 1, 1e-3])
_MAX_LENGTH = 64  # No time is written longer, and dateutil is slow to find that out.
_CACHED_HOURS = 1024
_MONTHS = 12
# The range of Python's datetime, in Unix seconds.
_YEAR_1 = -62135596800
_YEAR_10000 = 253402300800
_EPOCH = datetime(1970, 1, 1)
_UTC_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
DAY_AND_MONTH = re.compile(r"^\s*(\d\d?)[/-](\d\d?)[/-]\d\d")
_SPREADSHEET_1970 = 25569  # Spreadsheets count days from the end of 1899.
_SPREADSHEET_MAX_DAYS = 1e6  # The year 4637. A larger value was written as a date, and is in seconds already.
# The Unix times that dates from about 1980 to 2090 turn into, when they are written as other numbers.
_DATE_NUMBER_RANGES = {"spreadsheet": [(3e4, 7e4)], "yyyymmdd": [(1.98e7, 2.1e7), (1.98e8, 2.1e8), (1.98e10, 2.1e10)]}
_CLOCK = re.compile(r":([0-5]\d)(?::([0-5]\d(?:[.,]\d+)?))?")


def seconds(cells: Any, day_first: bool | None = None, numbers: str | None = None) -> Floats:
    """Each cell to the microsecond, or NaN if it is no time. A time without a zone is UTC.

    >>> seconds([1700000000, 1700000000500, "2023-11-14T23:13:20+01:00", "14.11.2023 22:13:20"]).tolist()
    [1700000000.0, 1700000000.5, 1700000000.0, 1700000000.0]
    """
    values = cells.astype(np.float64) if isinstance(cells, np.ndarray) else packed(cells)
    if values is None:
        distinct, codes = Names.of(cells)
        values = np.array([_read(cell, day_first) for cell in distinct], np.float64)[codes]
    if numbers == "spreadsheet":
        from_days = np.round((values - _SPREADSHEET_1970) * _SECONDS_PER_DAY, 3)  # Spreadsheets keep milliseconds.
        values = np.where(np.abs(values) < _SPREADSHEET_MAX_DAYS, from_days, values)
    elif numbers == "yyyymmdd":
        values = np.array(list(map(_from_digits, values.tolist())), np.float64)
    units = np.searchsorted(_UNIT_BOUNDS, np.abs(values), "right")
    values = np.round(values * _MICROSECONDS_PER_UNIT[units]) / MICROSECONDS
    return np.where((values >= _YEAR_1) & (values < _YEAR_10000), values, np.nan)


def date_number_format(timestamps: Floats) -> str | None:
    """The `time_numbers` under which all these unlikely Unix times would be ordinary dates, if there is one."""
    timestamps = timestamps[~np.isnan(timestamps)]
    if not len(timestamps):
        return None
    for name, spans in _DATE_NUMBER_RANGES.items():
        if any(low < timestamps.min() and timestamps.max() < high for low, high in spans):
            return name
    return None


def day_comes_first(cells: Iterable[Any]) -> bool | None:
    """What dates such as 13/02/2026 say about their order; None if they do not settle it."""
    first_is_day = False
    second_is_day = False
    for cell in cells:
        if isinstance(cell, str) and (parts := DAY_AND_MONTH.match(cell)):
            first_is_day |= int(parts[1]) > _MONTHS
            second_is_day |= int(parts[2]) > _MONTHS
    if first_is_day == second_is_day:
        return None
    return first_is_day


def why_unreadable(settings: InputSettings, cell: Any) -> str:
    """Why the cell is no time."""
    field = " and ".join(listed(settings.time))
    if not text(cell):
        return f"the record has no {field}"
    quoted = repr(text(cell)[: limits.QUOTED_LENGTH])
    if is_ambiguous(cell, settings.day_first):
        return f"{field} {quoted} may start with the day or the month; set input.day_first"
    return f"{field} {quoted} is not a time; write it like 2026-01-31T12:00:00Z or as Unix time"


def is_ambiguous(cell: Any, day_first: bool | None) -> bool:
    return day_first is None and isinstance(cell, str) and bool(DAY_AND_MONTH.match(cell))


def _read(cell: Any, day_first: bool | None) -> float:
    if not isinstance(cell, str):
        if isinstance(cell, date):
            return _read(cell.isoformat(), None)
        return number(cell)
    try:
        if cell[4:5] == "-":  # After a year, as in ISO 8601.
            return _unix(datetime.fromisoformat(cell))
    except ValueError:
        pass
    if len(cell) > _MAX_LENGTH:
        return math.nan
    unix_time = number(cell.replace(",", ".")) if cell[-1:] not in ascii_letters else math.nan
    if not math.isnan(unix_time):
        return unix_time
    if parts := DAY_AND_MONTH.match(cell):
        month = int(parts[2] if day_first else parts[1])
        if day_first is None or month > _MONTHS:
            return math.nan
    # dateutil is slow, so it is asked once for each hour.
    hour = _spelled(_CLOCK.sub(":00", cell, count=1).strip(), day_first is not False)
    return hour + _seconds_past_hour(cell)


def _seconds_past_hour(cell: str) -> float:
    clock = _CLOCK.search(cell)
    if not clock:
        return 0
    minute, second = clock.groups(default="0")
    return 60 * int(minute) + float(second.replace(",", "."))


@lru_cache(maxsize=_CACHED_HOURS)
def _spelled(cell: str, day_first: bool) -> float:
    from dateutil import parser

    starts_with_year = cell[:4].isdigit()
    day_first = day_first and not starts_with_year
    try:
        # Parts that the text lacks come from the default. If two defaults give two results, it is no full date.
        one = _unix(parser.parse(cell, default=datetime(2000, 1, 1), dayfirst=day_first, tzinfos=_zone))
        other = _unix(parser.parse(cell, default=datetime(2004, 3, 3), dayfirst=day_first, tzinfos=_zone))
    except (ValueError, ArithmeticError):
        return math.nan
    return one if one == other else math.nan


def _from_digits(value: float) -> float:
    """20260131, 202601311200 or 20260131120000. A value of another length was written as a date."""
    digits = text(value)
    if len(digits) not in (8, 12, 14) or not digits.isdecimal():
        return value
    try:
        return _unix(datetime.fromisoformat(f"{digits[:8]}T{digits[8:]:0<6}"))
    except ValueError:
        return math.nan


def _zone(name: str | None, offset: int | None) -> Any:
    if name and offset is None:
        raise ValueError("an abbreviation such as CST names several zones")
    return offset


def _unix(moment: datetime) -> float:
    return (moment - (_UTC_EPOCH if moment.tzinfo else _EPOCH)).total_seconds()
