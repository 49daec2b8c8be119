"""Writes the config reference from the settings themselves: `python -m docs.config > docs/config.md`."""

import json
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path
from typing import Annotated, Any, Literal, get_args, get_origin

from pydantic import BaseModel, BeforeValidator, ByteSize, SecretStr
from pydantic.fields import FieldInfo

from mahalo.config import Config
from mahalo.config.section import Span, seconds

_INTRODUCTION = """\
<!-- Generated: python -m docs.config > docs/config.md -->
# Config reference

Settings come from a TOML file given with `-c`, then from environment variables, then from flags; the later one wins.
`mahalo run` needs only `kafka.brokers` and `kafka.topic`, and commands that read a file need nothing.
`mahalo init` proposes a first config, and `mahalo check` verifies one.

```toml
[kafka]
brokers = ["localhost:9092"]
topic = "host-metrics"

[input]
key = "host"
```

- A variable is named `MAHALO_SECTION__NAME`, with two underscores, as in `MAHALO_ALARM__THRESHOLD=chi2`. A list is
  `a,b` or a TOML array: `MAHALO_NOTIFY='[{format = "slack", url_env = "SLACK_URL"}]'`.
- A duration is text such as `"90s"`, `"2m"`, `"12h"`, `"7d"` or `"2w"`. A bare number is seconds where the setting
  takes only a duration. Where it takes records or a duration, a bare number is always records.
- A relative path in the file starts at the file's folder.
- An unknown name is an error that suggests the nearest right one. A secret is never shown.
"""
_WORDS = {str: "text", int: "integer", float: "number", bool: "boolean", dict: "table"}
_WORDS |= {Path: "path", SecretStr: "secret", datetime: "date and time", ByteSize: "size"}
_BOUNDS = {"gt": ">", "ge": "≥", "lt": "<", "le": "≤"}


def reference() -> str:
    return "\n".join([_INTRODUCTION, *_section(Config, "", "Top level")])


def _section(model: type[BaseModel], prefix: str, title: str) -> Iterator[str]:
    yield from (f"## {title}", "", _cell(model.__doc__), "", "| name | type | default | meaning |", "|---|---|---|---|")
    inner: list[str] = []
    for name, field in model.model_fields.items():
        name, many = field.alias or name, get_origin(field.annotation) is list
        kind = get_args(field.annotation)[0] if many else field.annotation
        if isinstance(kind, type) and issubclass(kind, BaseModel):
            inner += _section(kind, f"{prefix}{name}.", f"`[[{prefix}{name}]]`" if many else f"`[{prefix}{name}]`")
        else:
            cells = f"`{name}`", _type(field.annotation, field.metadata), _default(field), _cell(field.description)
            yield f"| {' | '.join(cells)} |"
    yield from ("", *inner)


def _type(annotation: Any, rules: list[Any]) -> str:
    if get_args(Span)[1] in rules:
        return "records or duration"
    origin, parts = get_origin(annotation) or annotation, get_args(annotation)
    if origin is Annotated:
        field = FieldInfo.from_annotation(annotation)
        return _type(field.annotation, field.metadata)
    if origin is Literal:
        return ", ".join(f"`{json.dumps(part)}`" for part in parts)
    if origin is list:
        return f"list of {_type(parts[0], [])}"
    if parts and origin is not dict:
        return " or ".join(_type(part, rules) for part in parts if part is not type(None))
    if BeforeValidator(seconds) in rules:
        return "duration"
    bounds = [
        f"{sign} {getattr(rule, name):,}" for name, sign in _BOUNDS.items() for rule in rules if hasattr(rule, name)
    ]
    return " ".join([_WORDS.get(origin, "text"), ", ".join(bounds)]).strip()


def _default(field: FieldInfo) -> str:
    if field.is_required():
        return "required"
    value = field.get_default(call_default_factory=True)
    return "" if value in (None, [], {}) else f"`{json.dumps(value, default=str)}`"


def _cell(text: str | None) -> str:
    return " ".join((text or "").split()).replace("|", "\\|")


if __name__ == "__main__":
    print(reference(), end="")
