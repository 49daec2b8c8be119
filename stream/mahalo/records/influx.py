"""InfluxDB's line protocol, which Telegraf writes by default: `cpu,host=a idle=97.5,cores=8i 1700000000000000000`."""

import math
import re
from itertools import chain, repeat
from operator import contains, itemgetter
from typing import Any

import numpy as np
from line_protocol_parser import LineFormatError, parse_line

from mahalo.records import limits
from mahalo.records.batch import Names, Reject
from mahalo.records.cells import packed
from mahalo.records.json_parser import Many
from mahalo.records.points import Points

_ERRORS = (LineFormatError, ValueError, OverflowError)
_EMPTY = Reject("malformed", "the message holds no line of Influx line protocol")
_TEXT = r'="(?:[^"\\]|\\.){0,65536}+"(?=[, \r\n]|$)'  # InfluxDB's limit. It may hold line ends.
_LINE = re.compile(rf"(?:{_TEXT}|[^\n])++", re.DOTALL)


def parse(values: list[bytes]) -> list[Any]:
    """For each value a line's parts, `Many` or a `Reject`."""
    # The parser must never see bytes that are not UTF-8: they crash it.
    texts = list(map(str.strip, map(bytes.decode, values, repeat("utf-8"), repeat("replace"))))
    if not any(map(contains, texts, repeat("\n"))):  # A line to a message, as Telegraf sends them by default.
        return [line or _EMPTY for line in _parse_lines(texts)]
    return list(map(_message, texts))


def starts_with_a_line(data: bytes) -> bool:
    [message] = parse([data])
    return isinstance(message[0] if type(message) is Many else message, dict)


def _message(text: str) -> Any:
    lines = list(filter(str.strip, _LINE.findall(text) if '"' in text else text.split("\n")))
    if len(lines) > limits.MESSAGE_RECORDS:
        return limits.TOO_MANY_RECORDS
    return Many(filter(None, _parse_lines(lines))) or _EMPTY


def _parse_lines(lines: list[str]) -> list[Any]:
    """A comment gives None."""
    parsed: list[Any] = []
    rest = map(parse_line, lines)
    while len(parsed) < len(lines):
        try:
            parsed.extend(rest)  # Keeps what came before a failure, and carries on after it the next time.
        except _ERRORS as error:
            parsed.append(Reject("malformed", f"not Influx line protocol: {error}"))
    return parsed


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
