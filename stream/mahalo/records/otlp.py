"""OpenTelemetry's metrics, as Protobuf or JSON."""

import math
from collections.abc import Iterable, Iterator
from hashlib import blake2b
from itertools import chain, islice
from typing import Any

import msgspec
import numpy as np
from google.protobuf.message import DecodeError
from opentelemetry.proto.metrics.v1.metrics_pb2 import MetricsData, SummaryDataPoint

from mahalo.config.input import InputSettings, matches
from mahalo.records import limits, otlp_json
from mahalo.records.batch import Kind, Names, Reject
from mahalo.records.cells import text
from mahalo.records.fields import context_fields, required_fields
from mahalo.records.json_parser import Many
from mahalo.records.points import Metric, Points

_NUMBER = ("value",)
_HISTOGRAM = ("count", "sum")
_DELTA = (1, "AGGREGATION_TEMPORALITY_DELTA")
_NO_RECORDED_VALUE = 1  # A flag: the series has ended.
_SCALARS = ("string_value", "bool_value", "int_value", "double_value")
_EMPTY = Reject("malformed", "the message holds no OTLP metrics")

Point = tuple[Metric, dict[str, str], int, tuple[str, ...], tuple[float, ...]]
"""The metric, the tags, the time, and the names and values of its fields."""


class OtlpParser:
    def __init__(self, settings: InputSettings) -> None:
        self._wanted = {*required_fields(settings), *settings.labels, *context_fields(settings)}
        self._shown = settings.tags

    def parse(self, values: list[bytes]) -> list[Any]:
        """For each value `Many` points, or a `Reject`."""
        return list(map(self._message, values))

    def _message(self, value: bytes) -> Any:
        try:
            data = otlp_json.decode(value) if value.startswith(b"{") else MetricsData.FromString(value)
        except (DecodeError, msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
            return Reject("malformed", f"not OTLP metrics: {error}")
        found = chain.from_iterable(map(self._points, data.resource_metrics))
        return Many(islice(found, limits.MESSAGE_RECORDS + 1)) or _EMPTY

    def _points(self, sender: Any) -> Iterator[Point]:
        """A resource has many attributes that would only lengthen every name. They become its origin."""
        attributes = _attributes(sender.resource.attributes)
        used = list(islice(filter(self._is_used, attributes), limits.TAGS + 1))  # Each point gets a copy.
        shared = {name: attributes.pop(name) for name in used}
        origin = blake2b(repr(sorted(attributes.items())).encode(), digest_size=8).hexdigest() if attributes else ""
        for scope in sender.scope_metrics:
            for metric in scope.metrics:
                if not (shape := metric.WhichOneof("data")):
                    continue
                data = getattr(metric, shape)
                described = Metric(metric.name, _kind(shape, data), origin)
                fields, read = (_NUMBER, _number) if shape in ("gauge", "sum") else (_HISTOGRAM, _histogram)
                for point in data.data_points:
                    values = (math.nan,) * len(fields) if point.flags & _NO_RECORDED_VALUE else read(point)
                    yield described, shared | _attributes(point.attributes), point.time_unix_nano, fields, values

    def _is_used(self, attribute: str) -> bool:
        return attribute in self._wanted or matches(attribute, self._shown)


def is_protobuf(value: bytes) -> bool:
    try:
        return any(sender.scope_metrics for sender in MetricsData.FromString(value).resource_metrics)
    except DecodeError:
        return False


def _kind(shape: str, data: Any) -> Kind:
    if shape == "gauge":
        return "gauge"
    if shape != "summary" and data.aggregation_temporality in _DELTA:
        return "delta"
    is_level = shape == "sum" and not data.is_monotonic  # Such as the memory in use.
    return "gauge" if is_level else "cumulative"


def _number(point: Any) -> tuple[float, ...]:
    if point.HasField("as_double"):
        return (point.as_double,)
    return (point.as_int if point.HasField("as_int") else math.nan,)


def _histogram(point: Any) -> tuple[float, ...]:
    has_sum = isinstance(point, SummaryDataPoint) or point.HasField("sum")
    return point.count, point.sum if has_sum else math.nan


def _attributes(attributes: Iterable[Any]) -> dict[str, str]:
    return {each.key: each.value.string_value or _other_value(each.value) for each in attributes}


def _other_value(value: Any) -> str:
    field = value.WhichOneof("value")
    return text(getattr(value, field)) if field in _SCALARS else ""


def points(found: list[Any]) -> Points:
    if Reject in map(type, found):
        found = [("", {}, 0, (), ()) if type(point) is Reject else point for point in found]
    metrics, tags, times, fields, values = zip(*found, strict=True)
    nanoseconds = np.array(times, np.float64)
    return Points(
        metrics=metrics,
        tags=list(map(dict.copy, tags)),
        times=np.where(nanoseconds == 0, np.nan, nanoseconds),
        counts=np.fromiter(map(len, fields), np.int64, len(fields)),
        fields=Names.of(list(chain.from_iterable(fields))),
        values=np.fromiter(chain.from_iterable(values), np.float64),
    )
