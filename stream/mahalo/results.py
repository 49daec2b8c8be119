"""A batch and its result as rows, for files and for the results topic alike."""

import numpy as np
import polars as pl
from numpy.typing import NDArray

from mahalo.arrays import Ints
from mahalo.model.result import STATUSES, Result
from mahalo.records.batch import NO_KEY, Batch
from mahalo.records.times import MICROSECONDS
from mahalo.records.writers import json_lines


def table(batch: Batch, result: Result, top: int = 5) -> pl.DataFrame:
    """One row for each record, with null for what does not apply to it."""
    rejected = np.fromiter(result.rejects, np.int64)
    reasons = pl.Series([reject.reason for reject in result.rejects.values()], dtype=pl.String)
    details = pl.Series([reject.detail for reject in result.rejects.values()], dtype=pl.String)
    explained = np.flatnonzero(result.explained)
    return pl.DataFrame(
        {
            **_key_and_time(batch),
            "status": pl.Series(STATUSES).gather(result.status_code),
            "reason": _scatter(reasons, rejected, len(batch)),
            "detail": _scatter(details, rejected, len(batch)),
            "distance": pl.Series(result.distance, nan_to_null=True),
            "score": pl.Series(result.score, nan_to_null=True),
            "alarm": result.alarm,
            "top_features": _scatter(_top_features(result, explained, top), explained, len(batch)),
            "incident": _texts(result.incident, len(batch)),
            "severity": _texts(result.severity, len(batch)),
        }
    )


def vectors(batch: Batch) -> pl.DataFrame:
    """The records themselves. One that was rejected has no values."""
    own = _key_and_time(batch)
    names = [f"{name} (2)" if name in own else name for name in batch.features]
    return pl.DataFrame(own | dict(zip(names, batch.values.T, strict=True)), nan_to_null=True)


def messages(batch: Batch, result: Result, source: str) -> list[bytes]:
    """The table's rows as JSON. Each has an `id`: `source@offset.index`, the index in its message."""
    index = np.arange(len(batch)) - np.searchsorted(batch.offsets, batch.offsets)
    index[batch.offsets == batch.offsets[:1]] += batch.continued
    position = pl.format("{}@{}.{}", pl.lit(source), pl.Series(batch.offsets), pl.Series(index))
    rows = table(batch, result).select(position.alias("id"), pl.all())
    return json_lines(rows).splitlines()


def _key_and_time(batch: Batch) -> dict[str, pl.Series]:
    keys = pl.Series([None if name == NO_KEY else name for name in batch.keys.names], dtype=pl.String)
    micros = pl.Series(np.round(batch.times * MICROSECONDS), nan_to_null=True).cast(pl.Int64, strict=False)
    return {"key": keys.gather(batch.keys.codes), "time": micros.cast(pl.Datetime("us", "UTC"))}


def _texts(values: NDArray[np.object_] | None, count: int) -> pl.Series:
    if values is None:
        return pl.Series(dtype=pl.String).clear(count)
    return pl.Series(values.tolist(), dtype=pl.String)


def _top_features(result: Result, rows: Ints, top: int) -> pl.Series:
    if not len(rows):
        return pl.Series(dtype=pl.List(pl.String))
    ranking = result.ranking(rows, top)
    # A ranking is padded with -1, which picks the null at the end.
    names = pl.Series([*result.features, None]).gather(ranking.ravel())
    lists = names.reshape(ranking.shape).arr.to_list()
    if (ranking < 0).any():
        return lists.list.drop_nulls()
    return lists


def _scatter(column: pl.Series, rows: Ints, count: int) -> pl.Series:
    """A column of `count` rows that has these values in `rows` and null in the others."""
    if not len(rows):
        return column.clear(count)
    places = np.full(count, len(rows))
    places[rows] = np.arange(len(rows))
    return pl.concat([column, column.clear(1)]).gather(places)
