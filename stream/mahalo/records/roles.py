"""Columns of text into what they stand for: keys, times, alert labels and series."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from mahalo.config.input import InputSettings, listed, matches
from mahalo.records import limits
from mahalo.records.batch import Kind, Names, Series, SeriesColumn, factorize
from mahalo.records.cells import text
from mahalo.records.fields import context_fields, required_fields

_NO_DATE = re.compile(r"^1899-12-3[01] ")
_DOTTED_CLOCK = re.compile(r"^(\d\d?)\.(\d\d)\.(\d\d)$")


def keys(parts: Sequence[Names]) -> Names:
    """One key from the texts of several fields, as in `web-1/checkout`."""
    if len(parts) == 1:
        return parts[0]
    combinations, codes = _combinations(parts)
    names = []
    for *first, last in combinations:
        escaped = [part.replace("\\", "\\\\").replace("/", "\\/") for part in first]  # Or two keys could be one.
        names.append("/".join([*escaped, last]))
    return Names(names, codes)


def time_cells(columns: Sequence[list[Any]]) -> list[Any]:
    """One column of times from a date's and a clock's, or from those of a year, a month, a day and so on."""
    if len(columns) == 1:
        return columns[0]
    parts = zip(*(map(text, column) for column in columns), strict=True)
    return [_one_time(texts) if all(texts) else "" for texts in parts]


def _one_time(parts: tuple[str, ...]) -> str:
    """
    >>> _one_time(("13/03/2026", "18.00.00")), _one_time(("2026", "3", "13", "5"))
    ('13/03/2026 18:00:00', '2026-03-13 05:00')
    """
    if len(parts) > 2:
        date = "-".join(part.zfill(2) for part in parts[:3])
        clock = ":".join(part.zfill(2) for part in parts[3:])
    else:
        # A spreadsheet gives a date a clock of midnight, and a clock a date in 1899.
        date = parts[0].removesuffix(" 00:00:00")
        clock = _DOTTED_CLOCK.sub(r"\1:\2:\3", _NO_DATE.sub("", parts[1]))
    return f"{date} {clock}:00" if len(clock) in (1, 2) else f"{date} {clock}".rstrip()


def alert_labels(settings: InputSettings, parts: Sequence[Names]) -> Names:
    names = [settings.tag_name(field) for field in settings.labels]
    combinations, codes = _combinations(parts)
    objects = []
    for values in combinations:
        labels = {name: value[: limits.NAME_LENGTH] for name, value in zip(names, values, strict=True) if value}
        objects.append(json.dumps(labels) if labels else "")
    return Names.of(objects).take(codes)


def _combinations(parts: Sequence[Names]) -> tuple[Iterator[tuple[str, ...]], Any]:
    codes = np.zeros(len(parts[0].codes), np.int64)
    for part in parts:
        _, first, codes = np.unique(codes * len(part.names) + part.codes, return_index=True, return_inverse=True)
    columns = [map(part.names.__getitem__, part.codes[first].tolist()) for part in parts]
    return zip(*columns, strict=True), codes


def series(settings: InputSettings, columns: Mapping[str, list[Any]], count: int) -> SeriesColumn:
    """Each record's series, from the cells of its fields. Keys are left aside, so few series are distinct."""
    metric = listed(settings.metric)
    describer = SeriesDescriber(settings)
    tags = [name for name in columns if matches(name, settings.tags) and not describer.has_other_role(name)]
    context = [name for name in columns if describer.is_context(name) and name not in tags]
    value_names = [name for name in columns if matches(name, listed(settings.value_names))]
    fields = [name for name in dict.fromkeys([*metric, *tags, *context, *value_names]) if name in columns]
    if not fields:
        return SeriesColumn([Series("")], np.zeros(count, np.int64))
    distinct, codes = factorize(zip(*(columns[name] for name in fields), strict=True))
    described = []
    for cells in distinct:
        texts = {name: word for name, cell in zip(fields, cells, strict=True) if (word := text(cell))}
        parts = dict.fromkeys(texts[name] for name in metric if name in texts)  # Agents often say a part twice.
        one = describer.series(
            ".".join(parts),
            {settings.tag_name(name): texts[name] for name in tags if name in texts},
            {settings.tag_name(name): texts[name] for name in context if name in texts},
        )
        elements = tuple((name.rpartition(".")[2], texts[name]) for name in value_names if name in texts)
        described.append(one._replace(value_names=elements))
    return SeriesColumn(described, codes)


class SeriesDescriber:
    """Sorts a sample's tags into those that name its features and those that do not."""

    def __init__(self, settings: InputSettings) -> None:
        self._settings = settings
        self._other_roles = {*required_fields(settings), *settings.labels, *listed(settings.metric)}
        self._context = {settings.tag_name(name) for name in context_fields(settings)}
        shares = [each.field for each in settings.aggregates if each.function == "share"]
        self._summed = {settings.tag_name(name) for name in (*settings.sum_over, *shares)}

    def has_other_role(self, field: str) -> bool:
        return field in self._other_roles

    def is_context(self, field: str) -> bool:
        return self._settings.tag_name(field) in self._context

    def series(self, metric: str, tags: Mapping[str, str], context: Mapping[str, str], kind: Kind = "gauge") -> Series:
        shown = []
        hidden = list(context.items())
        for name, value in tags.items():
            if name in self._summed:
                hidden.append((name, value))
            elif value and name != "__name__":  # Prometheus keeps a metric's name among its labels.
                shown.append((name, value))
        return Series(metric, tuple(sorted(shown)), tuple(sorted(hidden)), kind)
