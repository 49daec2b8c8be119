"""InfluxDB's line protocol, which Telegraf writes by default: `cpu,host=a idle=97.5,cores=8i 1700000000000000000`."""

import math
from itertools import chain
from operator import itemgetter
from typing import Any

import numpy as np
from line_protocol_parser import LineFormatError, parse_line

from mahalo.records import limits
from mahalo.records.batch import Names, Reject
from mahalo.records.cells import packed
from mahalo.records.json_parser import Many, nonblank_lines
from mahalo.records.points import Points

_ERRORS = (LineFormatError, ValueError, OverflowError)
_EMPTY = Reject("malformed", "the message holds no line of Influx line protocol")


def parse(values: list[bytes]) -> list[Any]:
    """For each value a line's parts, `Many` or a `Reject`."""
    parsed: list[Any] = []
    rest = map(parse_line, values)
    while len(parsed) < len(values):
        try:
            parsed.extend(rest)  # Keeps what came before a failure, and carries on after it the next time.
        except _ERRORS:
            parsed.append(None)
    if None not in parsed:
        return parsed
    # Several lines, a comment or a mistake.
    return [line or _lines(value) for line, value in zip(parsed, values, strict=True)]


def starts_with_a_line(data: bytes) -> bool:
    first = next(filter(None, map(_line, nonblank_lines(data))), None)
    return isinstance(first, dict)


def _lines(value: bytes) -> Any:
    lines = nonblank_lines(value)
    if len(lines) > limits.MESSAGE_RECORDS:
        return limits.TOO_MANY_RECORDS
    return Many(filter(None, map(_line, lines))) or _EMPTY


def _line(line: bytes) -> Any:
    try:
        return parse_line(line)
    except _ERRORS as error:
        return Reject("malformed", f"not Influx line protocol: {error}")


def points(lines: list[Any]) -> Points:
    if Reject in map(type, lines):
        blank: dict[str, Any] = {"measurement": "", "fields": {}, "time": None}
        lines = [blank | {"tags": {}} if type(line) is Reject else line for line in lines]
    fields = list(map(itemgetter("fields"), lines))
    cells = list(chain.from_iterable(map(dict.values, fields)))
    values = packed(cells)
    if values is None:  # The format tells text from numbers, so text is never one.
        values = np.array([math.nan if type(cell) is str else cell for cell in cells], np.float64)
    return Points(
        metrics=list(map(itemgetter("measurement"), lines)),
        tags=list(map(dict.copy, map(itemgetter("tags"), lines))),
        times=np.array(list(map(itemgetter("time"), lines)), np.float64),
        counts=np.fromiter(map(len, fields), np.int64, len(fields)),
        fields=Names.of(list(chain.from_iterable(fields))),
        values=values,
    )
