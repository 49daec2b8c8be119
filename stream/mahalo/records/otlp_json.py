"""The parts of OTLP's JSON encoding that are used, with the attributes that its Protobuf classes have.

Protobuf's own JSON parser is written in Python, and is many times slower than msgspec.
"""

from typing import Annotated, Any

import msgspec

_Integer = Annotated[int, msgspec.Meta(ge=-(2**63), le=2**63 - 1)]


class _Message(msgspec.Struct, rename="camel", gc=False):
    def HasField(self, name: str) -> bool:
        return getattr(self, name) is not None


class _Value(_Message):
    string_value: str | None = None
    bool_value: bool | None = None
    int_value: int | None = None
    double_value: float | None = None

    def WhichOneof(self, _: str) -> str | None:
        return next(filter(self.HasField, self.__struct_fields__), None)


class _Attribute(_Message):
    key: str = ""
    value: _Value = msgspec.field(default_factory=_Value)


class _DataPoint(_Message):
    attributes: list[_Attribute] = []
    time_unix_nano: _Integer = 0
    flags: int = 0
    as_double: float | None = None
    as_int: _Integer | None = None
    count: _Integer = 0
    sum: float | None = None


class _Data(_Message):
    data_points: list[_DataPoint] = []
    aggregation_temporality: Any = 0
    is_monotonic: bool = False


class _Metric(_Message):
    name: str = ""
    gauge: _Data | None = None
    sum: _Data | None = None
    histogram: _Data | None = None
    exponential_histogram: _Data | None = None
    summary: _Data | None = None

    def WhichOneof(self, _: str) -> str | None:
        return next(filter(self.HasField, self.__struct_fields__[1:]), None)


class _Scope(_Message):
    metrics: list[_Metric] = []


class _Resource(_Message):
    attributes: list[_Attribute] = []


class _ResourceMetrics(_Message):
    resource: _Resource = msgspec.field(default_factory=_Resource)
    scope_metrics: list[_Scope] = []


class _MetricsData(_Message):
    resource_metrics: list[_ResourceMetrics] = []


decode = msgspec.json.Decoder(_MetricsData, strict=False).decode
"""Not strict, since 64-bit integers come as text."""
