"""The series in an answer from Prometheus's query API."""

import re
from dataclasses import replace
from itertools import chain

import msgspec
import numpy as np

from mahalo.config.input import InputSettings
from mahalo.errors import UserError
from mahalo.records.batch import Batch, Names
from mahalo.records.formats import NeedsInterval
from mahalo.records.points import Metric, Points

ANSWER_START = re.compile(rb'\s*\{\s*("status"\s*:\s*"success"\s*,\s*)?"data"\s*:\s*\{\s*"result(Type)?"')
MAX_ANSWER_BYTES = 256 << 20


class Scraped(msgspec.Struct, gc=False):
    metric: dict[str, str] = {}
    values: list[tuple[float, float]] = []


class _Data(msgspec.Struct):
    result: list[Scraped] = []


class Answer(msgspec.Struct):
    data: _Data | None = None
    error: str = ""

    @classmethod
    def parse(cls, document: bytes) -> "Answer":
        try:  # Not strict, since values come as text.
            return msgspec.json.decode(document.replace(b'"+Inf"]', b'"Inf"]'), type=cls, strict=False)
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
            raise UserError(f"it is not a whole answer from Prometheus ({error})") from None


def saved(document: bytes, settings: InputSettings) -> Batch:
    """The samples of an answer to `query_range`."""
    data = Answer.parse(document).data
    if not data or not any(series.values for series in data.result):
        raise UserError("the answer holds no range of samples; save one from query_range")
    return batch(data.result, settings)


def batch(found: list[Scraped], settings: InputSettings) -> Batch:
    """In order of time."""
    if settings.interval is None:
        raise NeedsInterval("series from Prometheus")
    count = len(found)
    names = [series.metric.get("__name__", "") for series in found]
    described = Points(
        metrics=[Metric(name, "cumulative" if name.endswith("_total") else "gauge") for name in names],
        tags=[dict(series.metric) for series in found],
        times=np.zeros(count),
        counts=np.ones(count, np.int64),
        fields=Names.same("value", count),
        values=np.zeros(count),
    ).batch(settings, np.arange(count), None, np.zeros(count))
    lengths = [len(series.values) for series in found]
    pairs = np.fromiter(chain.from_iterable(chain.from_iterable(series.values for series in found)), np.float64)
    order = np.argsort(pairs[::2], kind="stable")
    times = pairs[::2][order]
    values = pairs[1::2][order]
    values[np.isin(values, settings.missing)] = np.nan
    samples = described.take(np.repeat(np.arange(count), lengths)[order])
    return replace(samples, features=("value",), values=values[:, None], times=times, offsets=np.arange(len(times)))
