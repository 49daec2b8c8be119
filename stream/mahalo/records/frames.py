"""Arrays, data frames and dicts into batches."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from mahalo.arrays import Floats
from mahalo.config.input import InputSettings
from mahalo.errors import UserError
from mahalo.records import limits
from mahalo.records.batch import NO_KEY, Batch, Names
from mahalo.records.builder import Builder
from mahalo.records.cells import packed, texts
from mahalo.records.fields import FieldSelection, plan, required_fields
from mahalo.records.times import seconds

# Shared by all batches of one record, since making them would take as long as scoring it.
_ONE_KEY = Names.same(NO_KEY, 1)
_ONE_TIME = np.full(1, np.nan)
_ONE_OFFSET = np.zeros(1, np.int64)


def from_table(X: Any, settings: InputSettings, keys: Any = None, times: Any = None) -> Batch:
    """An (n, d) array, whose features are named "0", "1" and so on, or a pandas or Polars frame.

    `keys` and `times` have an entry for each row. A C-ordered float64 array is not copied.
    """
    if not hasattr(X, "columns"):
        try:
            X = np.asarray(X, np.float64, order="C")
        except (TypeError, ValueError) as error:
            raise UserError(f"X must be a data frame or an array of numbers: {error}") from None
        if X.ndim != 2:
            raise UserError(f"X must have a row for each record and a column for each feature, not shape {X.shape}")
    for name, given in (("keys", keys), ("times", times)):
        if given is not None and (isinstance(given, str) or len(given) != len(X)):
            raise UserError(f"{name} must have one entry for each of the {len(X)} rows")
    if (keys is not None and settings.key) or (times is not None and settings.time):
        raise UserError("keys and times come either from arguments or from input.key and input.time, not both")
    names = None if keys is None else _keys(keys)
    timestamps = None if times is None else _times(times, settings)
    if isinstance(X, np.ndarray):
        return from_matrix(X, settings, names, timestamps)
    from mahalo.records import tables  # Polars is slow to import, and arrays do not need it.

    frame = tables.as_polars(X)
    builder = Builder(settings, len(frame))
    tables.require_columns(frame.schema, settings)
    tables.add_frame(builder, frame)
    return builder.finish(builder.rows, names, timestamps)


def from_matrix(
    X: Floats,
    settings: InputSettings,
    keys: Names | None = None,
    timestamps: Floats | None = None,
    label: str | None = None,
) -> Batch:
    selection = FieldSelection.of(settings, label)
    (count, width) = X.shape
    planned = plan(selection, "", range(width))
    if len(planned.features) > limits.FEATURES:
        raise limits.Exceeded(limits.TOO_MANY_FEATURES)
    if missing := [name for name in required_fields(settings, label) if name not in planned.names]:
        raise UserError(f"there is no column {missing[0]!r}; an array's columns are named 0 to {width - 1}")
    has_long_key = keys is not None and max(map(len, keys.names), default=0) > limits.NAME_LENGTH
    is_plain = not (has_long_key or settings.missing or settings.interval)
    if len(planned.features) == width and is_plain:  # Nothing to leave out or reject, so X is not copied.
        if timestamps is None:
            timestamps = np.full(count, np.nan)
        return Batch(planned.features, X, keys or Names.same(NO_KEY, count), timestamps, np.arange(count))
    builder = Builder(settings, count, label)
    builder.add_matrix(planned, builder.rows, X)
    return builder.finish(builder.rows, keys, timestamps)


def from_dict(x: Mapping[Any, Any], settings: InputSettings) -> Batch:
    """One record, as if it were a JSON object."""
    selection = FieldSelection.of(settings)
    values = packed(tuple(x.values()))
    features = plan(selection, "", tuple(x)).features
    is_plain = not (selection.roles or settings.missing)
    if values is not None and len(features) == len(x) <= limits.FEATURES and is_plain:
        return Batch(features, values[None], _ONE_KEY, _ONE_TIME, _ONE_OFFSET)
    builder = Builder(settings, 1)
    builder.add_records([dict(x)])
    return builder.finish(builder.rows)


def _keys(keys: Any) -> Names:
    if not hasattr(keys, "__array__"):
        return texts(list(keys))
    cells = np.asarray(keys)
    if cells.dtype.kind in "iu":
        distinct, codes = np.unique(cells, return_inverse=True)
        return Names(list(map(str, distinct.tolist())), codes)
    return texts(cells.tolist())


def _times(times: Any, settings: InputSettings) -> Floats:
    cells = np.asarray(times)
    if cells.dtype.kind == "M":
        return np.asarray((cells - np.datetime64(0, "s")) / np.timedelta64(1, "s"))
    timestamps = seconds(
        cells if cells.dtype.kind in "iuf" else cells.tolist(), settings.day_first, settings.time_numbers
    )
    if len(timestamps) and np.isnan(timestamps).all() and cells.dtype.kind != "f":
        raise UserError("times must be Unix times, datetimes or ISO 8601 text")
    return timestamps
