"""Settings that say where the parts of a record are."""

import re
from collections.abc import Iterable
from functools import lru_cache
from typing import Annotated, Literal, NamedTuple, Self

from pydantic import Field, SecretStr, field_validator, model_validator

from mahalo.config.section import Duration, Section

MAX_LATE_INTERVALS = 60
"""Each series has room for every interval that can be open, so their number is bounded."""
MAX_LABELS = 16
_ASSEMBLY_SETTINGS = (
    "lateness",
    "metric",
    "tags",
    "values",
    "value_names",
    "only",
    "exclude",
    "sum_over",
    "aggregate",
)
_AGGREGATE = re.compile(r"count|(?P<function>mean|max|sum|share|p\d\d?(?:\.\d+)?)\((?P<argument>.+)\)")

Fields = Annotated[list[str], Field(min_length=1)]


def matches(name: str, patterns: Iterable[str]) -> bool:
    """Whether a pattern names the field or one that it is nested in. Only `*` is special.

    >>> matches("cpu.user", ["cpu"]), matches("cpu.user", ["*.user"]), matches("cpus", ["cpu"])
    (True, True, False)
    >>> matches("net.bytes{interface=lo}", ["net.bytes"]), matches("net.bytes{interface=lo}", ["*{*=eth0*}"])
    (True, False)
    """
    return any(_expression(pattern).fullmatch(name) for pattern in patterns)


@lru_cache(maxsize=8192)
def _expression(pattern: str) -> re.Pattern[str]:
    name = ".*".join(map(re.escape, pattern.split("*")))
    nested = r"([.{].*)?"
    return re.compile(name + nested, re.DOTALL)


def listed(setting: str | list[str] | None) -> list[str]:
    """A setting that takes one name or several."""
    if isinstance(setting, str):
        return [setting] if setting else []
    return setting or []


class Aggregate(NamedTuple):
    """One entry of `input.aggregate`."""

    name: str
    function: str
    field: str = ""
    pattern: str = ""

    @classmethod
    def parse(cls, name: str) -> "Aggregate":
        """
        >>> Aggregate.parse("share(status=5*)")[1:]
        ('share', 'status', '5*')
        """
        match = _AGGREGATE.fullmatch(name)
        if not match or (match["function"] == "share" and "=" not in name):
            raise ValueError(f"{name!r} is none of count, mean(FIELD), max(FIELD), sum(FIELD), p95(FIELD), share(A=B)")
        if match["function"] == "share":
            field, _, pattern = match["argument"].partition("=")
            return cls(name, "share", field, pattern)
        return cls(name, match["function"] or "count", match["argument"] or "")


class InputSettings(Section):
    """Which fields of a record mean what. Nested fields are named with dots."""

    key: str | Fields | None = None
    """The field, or fields, that name a record's stream. Default: the Kafka key; a file is one stream."""
    time: str | Fields | None = None
    """The field with the event time, or a date's field and a clock's. Default: the Kafka timestamp."""
    labels: Annotated[list[str], Field(max_length=MAX_LABELS)] = []
    """Fields such as `team` that are passed on with a key's incidents, for routing."""
    features: Annotated[list[str], Field(min_length=1)] | None = None
    """Names or `*` patterns of the features. Default: every numeric field."""
    vector: str | None = None
    """A field that holds all features as one array."""
    ignore: list[str] = []
    """Names or patterns of fields that are not features."""
    counters: list[str] = []
    """Names or patterns of features that only grow. They are turned into rates, and resets are handled."""
    mode: str | None = None
    """A field that names the operating mode. Default: modes are found automatically."""
    missing: list[float] = []
    """Codes such as -999 that stand for no reading."""
    states: dict[str, float] = {}
    """Words that stand for numbers, as in `{ running = 1, stopped = 0 }`. Their letter case does not matter."""
    format: Literal["json", "influx", "otlp", "float32", "avro"] = "json"
    """How Kafka messages are encoded. A file's format is recognised from the file."""
    records: str | None = None
    """The field of a JSON or Avro message that holds its record, or an array of them, as an envelope's `payload`."""
    interval: Annotated[Duration, Field(ge=0.001)] | None = None
    """Assemble each key's samples within this much event time into one vector. Default: a record is a vector."""
    lateness: Duration | None = None
    """How long after its end an interval waits for samples, in event time. Default: one interval."""
    metric: str | Fields | None = None
    """The field, or fields, whose text names what a sample measures."""
    tags: list[str] = []
    """Names or patterns of the fields that tell one metric's series apart; in `otlp`, of resource attributes."""
    values: Fields | None = None
    """Names or patterns of the fields that hold a sample's values. Default: every numeric field."""
    value_names: str | None = None
    """An array that names the elements of an array of values, as collectd's `dsnames` does."""
    only: dict[str, str | list[str]] = {}
    """Patterns by tag, as in `{ interface = "eth*" }`. A sample with another value of that tag is left out."""
    exclude: dict[str, str | list[str]] = {}
    """Patterns by tag. A sample with such a value is left out."""
    sum_over: list[str] = []
    """Tags that are left out of features' names. Series that differ only in them are added up."""
    aggregate: list[str] = []
    """Features to compute from raw events: `count`, `mean(F)`, `max(F)`, `sum(F)`, `p95(F)` or `share(F=PATTERN)`."""
    max_series: Annotated[int, Field(ge=1)] = 2000
    """The most series that one key may have. Samples of further ones are rejected."""
    width: Annotated[int, Field(ge=1)] | None = None
    """Features in each record of a `float32` message. Default: a message is one record."""
    schema_registry: SecretStr | None = None
    """The Schema Registry's URL, for `avro`. It may hold a user and password: `https://user:password@host`."""
    day_first: bool | None = None
    """Whether 01/02/2026 is in February. Needed only where the dates themselves leave it open."""
    time_numbers: Literal["unix", "spreadsheet", "yyyymmdd"] | None = None
    """What a number in the time field is: Unix time, a spreadsheet's count of days, or a date's digits with up to six
    more for the clock. Default: Unix time, but a file whose numbers look like one of the others is refused."""
    decimal: Literal[".", ","] | None = None
    """The decimal mark of a CSV file. Needed only where its numbers leave it open, as 1,234 does."""
    encoding: str = "utf-8"
    """The encoding of a text file, such as `cp1252` or `utf-16`."""

    @property
    def aggregates(self) -> list[Aggregate]:
        return [Aggregate.parse(name) for name in self.aggregate]

    @property
    def allowed_lateness(self) -> float:
        return (self.interval or 0.0) if self.lateness is None else self.lateness

    def tag_name(self, field: str) -> str:
        """A field's name without the object that holds all tags: `cpu` for `tags.cpu`."""
        for pattern in self.tags:
            parent = pattern.removesuffix(".*") + "."
            if field.startswith(parent) and self.format != "otlp":
                return field.removeprefix(parent)
        return field

    @field_validator("key", "time", "metric", mode="before")
    @classmethod
    def _one_name(cls, names: object) -> object:
        return names[0] if isinstance(names, list) and len(names) == 1 else names

    @field_validator("aggregate")
    @classmethod
    def _known_aggregates(cls, names: list[str]) -> list[str]:
        return [Aggregate.parse(name).name for name in dict.fromkeys(names)]

    @field_validator("encoding")
    @classmethod
    def _known_encoding(cls, name: str) -> str:
        try:
            "".encode(name)
        except LookupError:
            raise ValueError(f"{name!r} is not a text encoding") from None
        return name

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.features and self.vector:
            raise ValueError("set only one of features and vector")
        registry = self.schema_registry.get_secret_value() if self.schema_registry else ""
        if self.format == "avro" and not registry.startswith(("http://", "https://")):
            raise ValueError("avro needs schema_registry, an http:// or https:// URL")
        if self.width and self.format != "float32":
            raise ValueError('width is only for format = "float32"')
        return self

    @model_validator(mode="after")
    def _consistent_assembly(self) -> Self:
        if self.interval is None:
            needing = [name for name in _ASSEMBLY_SETTINGS if getattr(self, name)]
            if self.format in ("influx", "otlp"):
                needing.append(f'format = "{self.format}"')
            if needing:
                raise ValueError(f'{needing[0]} needs interval, such as "10s"; `mahalo init` proposes one')
        elif self.allowed_lateness > MAX_LATE_INTERVALS * self.interval:
            raise ValueError(f"lateness may be at most {MAX_LATE_INTERVALS} intervals")
        return self
