"""Tells the formats of messages apart, for files and for `init`."""

import re

from mahalo.errors import UserError

JSON_START = re.compile(rb'\s*(\{\s*(["}]|$)|\[\s*([-\d\[{]|null|NaN|$))')
_OTLP_JSON = re.compile(rb'\s*\{\s*"resourceMetrics"\s*:')
_OTLP_PROTOBUF = b"\n"  # The tag of its first field.
_INFLUX = re.compile(rb'(#.*\n|\s)*(\\.|[^\s,"\\])+(,(\\.|[^\s,=\\])+=(\\.|[^\s,\\])+)* (\\.|[^\s,=\\])+=\S')
_SNIFFED_BYTES = 10_000


class NeedsInterval(UserError):
    """The input can only be read as samples."""

    def __init__(self, what: str, format: str | None = None) -> None:
        super().__init__(f'it holds {what}, which need input.interval, such as "10s"; `mahalo init` proposes a config')
        self.format = format


def of_text(data: bytes) -> str | None:
    """
    >>> of_text(b"cpu,host=a idle=97.5 1700000000"), of_text(b'{"cpu": 1}'), of_text(b"time,cpu")
    ('influx', 'json', None)
    """
    start = data[:_SNIFFED_BYTES]
    if _OTLP_JSON.match(start):
        return "otlp"
    if JSON_START.match(start):
        return "json"
    if _INFLUX.match(start):
        from mahalo.records import influx

        return "influx" if influx.starts_with_a_line(start) else None
    return None


def of_message(value: bytes) -> str | None:
    if value.startswith(_OTLP_PROTOBUF):
        from mahalo.records import otlp

        if otlp.is_protobuf(value):
            return "otlp"
    return of_text(value)
