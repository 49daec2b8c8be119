"""Counts, shares, lengths and tables as the commands print them."""

from collections.abc import Iterator, Sequence
from math import isnan

from mahalo.incidents.text import duration


def span(length: float, timed: bool) -> str:
    if isnan(length):
        return "n/a"
    return duration(length) if timed else counted(round(length), "row")


def percent(share: float) -> str:
    return "n/a" if isnan(share) else f"{share:.0%}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def columns(rows: Sequence[Sequence[str]]) -> Iterator[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
