"""What the settings make of each field name."""

from functools import lru_cache
from typing import NamedTuple

from mahalo.config.input import InputSettings, listed, matches
from mahalo.records import limits


class InputField(NamedTuple):
    name: str
    """In full, with dots."""
    feature: str | None
    """Its name as a feature, if it may be one."""
    has_role: bool
    """It is read as text or as a time: a key, a mode, a label or a tag."""
    needed: bool
    """It, or something nested in it, may be used."""


class FieldSelection(NamedTuple):
    """The settings that choose fields, in a form that can key a cache."""

    roles: tuple[str, ...]
    tags: tuple[str, ...]
    """Patterns of further fields with a role."""
    features: tuple[str, ...]
    ignore: tuple[str, ...]
    vector: str | None

    @classmethod
    def of(cls, settings: InputSettings, label: str | None = None) -> "FieldSelection":
        roles = (*required_fields(settings, label), *settings.labels)
        if settings.interval is None:
            return cls(roles, (), tuple(settings.features or ["*"]), tuple(settings.ignore), settings.vector)
        roles += (*listed(settings.metric), *context_fields(settings))
        tags = (*settings.tags, *listed(settings.value_names))
        # Features are named by assembly, which then applies `input.features`.
        values = settings.values or [each.field for each in settings.aggregates if each.field] or ["*"]
        return cls(roles, tags, tuple(values), tuple(settings.ignore), settings.vector)

    def field(self, name: str) -> InputField:
        if len(name) > limits.NAME_LENGTH:
            raise limits.Exceeded(limits.LONG_NAME)
        has_role = name in self.roles or matches(name, self.tags)
        ignored = matches(name, self.ignore)
        feature = None if has_role or ignored else self._feature(name)
        wanted = [*self.roles, *self.tags]
        if not ignored:
            wanted += [self.vector] if self.vector else self.features
        needed = has_role or bool(feature) or any(_leads_to(name, pattern) for pattern in wanted)
        return InputField(name, feature, has_role, needed)

    def _feature(self, name: str) -> str | None:
        if not self.vector:
            return name if matches(name, self.features) else None
        element = name.removeprefix(f"{self.vector}.")  # A bare array is a vector too.
        if element.isdecimal() and not matches(element, self.ignore):
            return element
        return None


def required_fields(settings: InputSettings, label: str | None = None) -> list[str]:
    """Those that a table must have."""
    return [*listed(settings.key), *listed(settings.time), *listed(settings.mode), *listed(label)]


def context_fields(settings: InputSettings) -> list[str]:
    """Those whose text assembly looks at, whether or not they are among the tags."""
    shares = [each.field for each in settings.aggregates if each.function == "share"]
    return [*settings.only, *settings.exclude, *settings.sum_over, *shares]


def _leads_to(name: str, pattern: str) -> bool:
    """Whether the pattern may match the field, or something nested in it."""
    start, star, _ = pattern.partition("*")
    return f"{start}.".startswith(f"{name}.") or bool(star and name.startswith(start))


class FieldPlan(NamedTuple):
    """The fields of one object, array or table."""

    fields: list[InputField]
    names: frozenset[str]
    roles: list[int]
    """Positions in `fields`, like `columns`."""
    columns: list[int]
    features: tuple[str, ...]
    """The feature in each of `columns`."""


_CACHED_PLANS = 64  # A stream has a few shapes of record, each with a few nested objects.
_field = lru_cache(maxsize=2 * limits.FIELDS)(FieldSelection.field)


@lru_cache(maxsize=_CACHED_PLANS)
def plan(selection: FieldSelection, prefix: str, names: tuple[object, ...] | range) -> FieldPlan:
    if len(names) > limits.FIELDS:
        raise limits.Exceeded(limits.TOO_MANY_FIELDS)
    fields = [_field(selection, f"{prefix}{name}") for name in names]
    return FieldPlan(
        fields,
        frozenset(field.name for field in fields),
        roles=[column for column, field in enumerate(fields) if field.has_role],
        columns=[column for column, field in enumerate(fields) if field.feature],
        features=tuple(field.feature for field in fields if field.feature),
    )
