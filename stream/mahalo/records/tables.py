"""Polars frames into batches: the common ground of CSV, Parquet and the Python interface."""

import logging
from collections.abc import Iterator, Mapping
from difflib import get_close_matches
from functools import lru_cache
from typing import Any

import numpy as np
import polars as pl

from mahalo.config.input import InputSettings, listed, matches
from mahalo.errors import UserError
from mahalo.records import limits
from mahalo.records.builder import Builder
from mahalo.records.cells import HUGE
from mahalo.records.fields import InputField, required_fields
from mahalo.records.json_parser import parse_plainly
from mahalo.records.times import MICROSECONDS

log = logging.getLogger(__name__)

INDEX = "__index_level_0__"
"""The column in which pandas saves an index that has no name."""


def as_polars(frame: Any) -> pl.DataFrame:
    """`pl.from_pandas` would need pyarrow, and refuses columns of mixed types."""
    if isinstance(frame, pl.DataFrame):
        return frame
    columns = {str(name): _from_pandas(column) for name, column in frame.items()}
    if len(columns) < len(frame.columns):
        raise UserError("two columns have the same name")
    return pl.DataFrame(columns)


def _from_pandas(column: Any) -> pl.Series:
    if column.dtype.kind == "M":
        return pl.Series(column.to_numpy("datetime64[us]"))
    if isinstance(column.dtype, np.dtype) and column.dtype.kind != "O":
        return pl.Series(column.to_numpy())
    return pl.Series(column.to_numpy(object, na_value=None).tolist(), dtype=pl.Object)


def require_columns(schema: Mapping[str, Any], settings: InputSettings, label: str | None = None) -> None:
    """Fail, naming the nearest column, if the settings name one that is not there."""
    names = list(_names(schema))
    arrays = tuple(f"{name}." for name, kind in schema.items() if kind.is_nested() or kind == pl.Object)
    wanted = [*required_fields(settings, label), *listed(settings.vector), *listed(settings.metric)]
    wanted += [each.field for each in settings.aggregates if each.field]
    missing = [name for name in wanted if name not in names and not name.startswith(arrays)]
    values = settings.values if settings.interval else settings.features
    if values and not arrays and not any(matches(name, values) for name in names):
        missing += values
    if missing:
        nearest = get_close_matches(missing[0], names, 1)
        hint = (
            f"did you mean {nearest[0]!r}?" if nearest else f"the columns are {', '.join(names[: limits.LISTED_NAMES])}"
        )
        raise UserError(f"there is no column {missing[0]!r}; {hint}")
    if not arrays and not settings.vector:
        # Assembly makes features of its own, and the other settings may name those.
        others = settings.tags if settings.interval else [*settings.ignore, *settings.counters]
        for pattern in [*(values or []), *others, *settings.labels]:
            if pattern not in schema and not any(matches(name, [pattern]) for name in names):
                _warn_of_absent(pattern)


@lru_cache
def _warn_of_absent(pattern: str) -> None:
    """Once, however many batches lack it."""
    log.warning("no column is named %r", pattern)


def _names(schema: Mapping[str, Any], prefix: str = "") -> Iterator[str]:
    for name, kind in schema.items():
        yield prefix + name
        if isinstance(kind, pl.Struct):
            yield from _names(kind.to_schema(), f"{prefix}{name}.")


def add_frame(builder: Builder, frame: pl.DataFrame, prefix: str = "") -> None:
    fields = builder.plan(tuple(frame.columns), prefix).fields
    for field, column in zip(fields, frame, strict=True):
        if field.needed and (field.has_role or field.name != INDEX):
            _add_column(builder, field, column.alias(""))  # Polars takes names such as `*` for patterns.
        elif field.feature and len(column) and not column.dtype.is_numeric():  # An index may hold the times.
            example = column.cast(pl.String).drop_nulls().tail(1)
            builder.words.update((INDEX, word) for word in example if not word.strip().isdecimal())


def _add_column(builder: Builder, field: InputField, column: pl.Series) -> None:
    kind = column.dtype
    rows = builder.rows
    if isinstance(kind, pl.Categorical | pl.Enum):
        kind = pl.String()
        column = column.cast(kind)
    elif isinstance(kind, pl.Duration):
        column = column.dt.total_microseconds() / MICROSECONDS
    if isinstance(kind, pl.Struct):
        add_frame(builder, column.struct.unnest(), f"{field.name}.")
    elif isinstance(kind, pl.Datetime | pl.Date):
        if field.has_role and not builder.is_whole_time(field):
            builder.add_cells(field, rows, column.cast(pl.String).str.strip_suffix(".000000").to_list())
        elif field.has_role:
            builder.add_cells(field, rows, (column.dt.epoch("us").to_numpy() / MICROSECONDS).tolist())
        elif field.feature:
            builder.words[field.feature] = str(column.cast(pl.String).max())
    elif kind == pl.String and not field.has_role:
        _add_text(builder, field, column)
    elif field.feature and (column.dtype.is_numeric() or kind == pl.Boolean):
        builder.add_numbers(field.feature, rows, column.cast(pl.Float64).to_numpy())
    else:
        builder.add_cells(field, rows, column.to_list())


def _add_text(builder: Builder, field: InputField, column: pl.Series) -> None:
    """Polars reads the plain numbers, and the builder whatever is left."""
    values = column.cast(pl.Float64, strict=False).to_numpy(writable=True)
    unread = ~(np.abs(values) <= HUGE)
    if field.feature:
        values[unread] = np.nan
        builder.add_numbers(field.feature, builder.rows, values)
    if not unread.any():
        return
    rows = np.flatnonzero(unread & column.is_not_null().to_numpy())
    if not len(rows):
        return
    rest = column.gather(rows)
    cells = rest.to_list()
    for index in rest.str.starts_with("[").arg_true():  # An array, as it is written into a CSV cell.
        array = parse_plainly(cells[index].encode())
        if type(array) is list:
            cells[index] = array
    builder.add_cells(field, rows, cells)
