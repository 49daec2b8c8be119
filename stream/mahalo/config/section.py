"""What all config sections share."""

import re
from decimal import Decimal
from numbers import Real
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, PlainSerializer, PlainValidator

_UNIT_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}
_DURATION = re.compile(r"(?P<number>\d+(?:\.\d+)?) ?(?P<unit>ms|s|m|h|d|w)?")
_MAX_SPAN = 10**15
"""A longer span is cut to this, which never ends either, and which a float still counts exactly."""


def seconds(duration: object) -> object:
    """Turn text such as "90s", "2m" or "7d" into seconds. A number is seconds already."""
    if not isinstance(duration, str):
        return duration
    match = _DURATION.fullmatch(duration.strip())
    if not match:
        raise ValueError(f"{duration!r} is not a duration; write it like 90s, 2m, 12h or 7d")
    return float(match["number"]) * _UNIT_SECONDS[match["unit"] or "s"]


def duration_text(seconds: float) -> str:
    """The duration as a config has it, in the largest unit that divides it.

    >>> duration_text(7200), duration_text(90), duration_text(0.25)
    ('2h', '90s', '0.25s')
    """
    for unit in ("d", "h", "m", "s"):
        if seconds % _UNIT_SECONDS[unit] == 0:
            return f"{seconds / _UNIT_SECONDS[unit]:.0f}{unit}"
    return f"{Decimal(repr(seconds)):f}s"


def _read_span(value: object) -> int | float:
    match = _DURATION.fullmatch(value.strip()) if isinstance(value, str) else None
    if match and match["unit"]:
        return min(float(match["number"]) * _UNIT_SECONDS[match["unit"]], float(_MAX_SPAN))
    number: Any = float(match["number"]) if match else value
    whole = isinstance(number, Real) and not isinstance(number, bool) and number % 1 == 0
    if not whole or number < 0:
        raise ValueError('should be a whole number of records, or a duration with its unit, such as "90s" or "6h"')
    return min(int(number), _MAX_SPAN)


def _write_span(span: int | float) -> int | str:
    return span if isinstance(span, int) else duration_text(span)


def at_least(records: int) -> AfterValidator:
    """Bounds a `Span`: this many records or more, or any duration but 0."""

    def check(span: int | float) -> int | float:
        if span == 0 or (isinstance(span, int) and span < records):
            raise ValueError(f'should be a number of records from {records} up, or a duration such as "90s" or "6h"')
        return span

    return AfterValidator(check)


Duration = Annotated[float, BeforeValidator(seconds), Field(ge=0)]
Span = Annotated[int | float, PlainValidator(_read_span), PlainSerializer(_write_span)]
"""Written as a bare number it counts records, and is held as an `int`. With a unit it is a `float` of seconds."""


class Section(BaseModel):
    """A table of the config file. Each field's docstring is its entry in the config reference."""

    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        populate_by_name=True,
        use_attribute_docstrings=True,
        hide_input_in_errors=True,
        allow_inf_nan=False,
        defer_build=True,
    )
