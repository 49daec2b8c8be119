"""What the settings make of each field name."""

from functools import lru_cache
from typing import NamedTuple

from mahalo.config.input import InputSettings, matches
from mahalo.records import limits


class Field(NamedTuple):
    name: str
    """In full, with dots."""
    feature: str | None
    """Its name as a feature, if it may be one."""
    has_role: bool
    """It is the key, the time, the mode or the side field."""
    needed: bool
    """It, or something nested in it, may be used."""


class Selection(NamedTuple):
    """The settings that choose fields, in a form that can key a cache."""

    roles: tuple[str | None, ...]
    features: tuple[str, ...]
    ignore: tuple[str, ...]
    vector: str | None

    @classmethod
    def of(cls, settings: InputSettings, side: str | None = None) -> "Selection":
        roles = (settings.key, settings.time, settings.mode, side)
        return cls(roles, tuple(settings.features or "*"), tuple(settings.ignore), settings.vector)

    def field(self, name: str) -> Field:
        if len(name) > limits.NAME_LENGTH:
            raise limits.Exceeded(limits.LONG_NAME)
        has_role = name in self.roles
        ignored = matches(name, self.ignore)
        feature: str | None
        if self.vector:
            element = name.removeprefix(f"{self.vector}.")  # A bare array is a vector too.
            feature = element if element.isdecimal() and not matches(element, self.ignore) else None
        else:
            feature = name if matches(name, self.features) else None
        if has_role or ignored:
            feature = None
        wanted = [*filter(None, self.roles), *([] if ignored else [self.vector] if self.vector else self.features)]
        return Field(name, feature, has_role, bool(feature) or any(_leads_to(name, pattern) for pattern in wanted))


def _leads_to(name: str, pattern: str) -> bool:
    start, star, _ = pattern.partition("*")
    return f"{start}.".startswith(f"{name}.") or bool(star and name.startswith(start))


class Plan(NamedTuple):
    """The fields of one object, array or table."""

    fields: list[Field]
    names: frozenset[str]
    roles: list[int]
    """Positions in `fields`, like `columns`."""
    columns: list[int]
    features: tuple[str, ...]
    """The feature in each of `columns`."""


_field = lru_cache(maxsize=2 * limits.FIELDS)(Selection.field)


@lru_cache(maxsize=64)
def plan(selection: Selection, prefix: str, names: tuple[object, ...] | range) -> Plan:
    if len(names) > limits.FIELDS:
        raise limits.Exceeded(limits.TOO_MANY_FIELDS)
    fields = [_field(selection, f"{prefix}{name}") for name in names]
    return Plan(
        fields,
        frozenset(field.name for field in fields),
        roles=[i for i, field in enumerate(fields) if field.has_role],
        columns=[i for i, field in enumerate(fields) if field.feature],
        features=tuple(field.feature for field in fields if field.feature),
    )
