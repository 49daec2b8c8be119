"""Settings that say where the parts of a record are."""

import re
from collections.abc import Iterable
from functools import lru_cache
from typing import Annotated, Literal, Self

from pydantic import Field, SecretStr, field_validator, model_validator

from mahalo.config.section import Section


def matches(name: str, patterns: Iterable[str]) -> bool:
    """Whether a pattern names the field or one that it is nested in. Only `*` is special.

    >>> matches("cpu.user", ["cpu"]), matches("cpu.user", ["*.user"]), matches("cpus", ["cpu"])
    (True, True, False)
    """
    return any(_expression(pattern).fullmatch(name) for pattern in patterns)


@lru_cache(maxsize=8192)
def _expression(pattern: str) -> re.Pattern[str]:
    name = ".*".join(map(re.escape, pattern.split("*")))
    nested = r"(\..*)?"
    return re.compile(name + nested, re.DOTALL)


class InputSettings(Section):
    """Which fields of a record mean what. Nested fields are named with dots."""

    key: str | None = None
    """The field that names a record's stream. Default: the Kafka key; a file is one stream."""
    time: str | None = None
    """The field with the event time. Default: the Kafka timestamp."""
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
    format: Literal["json", "float32", "avro"] = "json"
    """How Kafka messages are encoded. A file's format is recognised from the file."""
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
