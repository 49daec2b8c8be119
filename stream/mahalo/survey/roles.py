"""Which text fields of a sample are its key, its metric's name and its tags."""

from collections.abc import Callable, Iterable, Sequence

import numpy as np

from mahalo.survey import names
from mahalo.survey.cells import MESSAGE_KEY, Cells, Rhythm

_NEEDED = 0.005  # A tag is needed if this share of the records would collide without it.
_COMPARED_NAMES = 100
_KINDS_OF_KEY = (names.host, names.thing, names.service, names.key)


def named_key(
    cells: Cells, columns: Iterable[str], kinds: Sequence[Callable[[str], bool]] = _KINDS_OF_KEY
) -> list[str]:
    """The field, if any, that nearly all records have and that is named like the first of these kinds of key."""

    def merit(column: str) -> tuple[int, bool, int]:
        return len(cells.words(column)), not names.identifier(column), -len(column)

    usable = [
        each for each in columns if cells.is_everywhere(each) and not names.unit(each) and not names.no_host(each)
    ]
    for is_named in kinds:
        if named := list(filter(is_named, usable)):
            return [max(named, key=merit)]
    return []


def unnamed_key(cells: Cells, columns: list[str], metric: list[str]) -> list[str]:
    """Without a telling name or a message key: a field that every sample has, and that tells their series apart."""

    def merit(column: str) -> tuple[bool, int]:
        return names.look_alike(cells.words(column)), len(cells.words(column))

    if cells.has_message_keys:
        return []
    usable = [column for column in needed(cells, metric, columns) if cells.filled(column).all()]
    usable = [column for column in usable if not names.part(column) and not names.no_host(column)]
    return [max(usable, key=merit)] if usable else []


def stream(cells: Cells, key: list[str]) -> list[str]:
    """The columns that a baseline goes by."""
    return [MESSAGE_KEY] if not key and cells.has_message_keys else key


def needed(cells: Cells, fixed: list[str], optional: Iterable[str]) -> list[str]:
    """The optional columns without which records of different series would be taken for one."""

    def worth(column: str) -> tuple[bool, bool]:
        return not names.identifier(column), names.key(column) or names.part(column)

    kept = [column for column in optional if column not in fixed]
    whole = Rhythm(cells, cells.groups([*fixed, *kept]))
    allowed = whole.share_within(whole.same_scrape) + _NEEDED
    for column in sorted(kept, key=worth):  # Of two that say the same, the one that is tried later stays.
        others = [other for other in kept if other != column]
        if Rhythm(cells, cells.groups([*fixed, *others])).share_within(whole.same_scrape) <= allowed:
            kept = others
    return kept


def metric(cells: Cells, columns: list[str], key: list[str]) -> list[str]:
    """The fields that say what a record measures, if any do. The most general comes first."""
    key = key or named_key(cells, [column for column in columns if not names.maybe_metric(column)])
    candidates = [column for column in columns if cells.is_everywhere(column) and column not in key]
    candidates.sort(key=lambda column: bool(names.parent(column)))
    for test in _is_called_metric, _picks_fields, _stands_beside_tags, _varies_within_a_key, _is_the_only_name:
        for column in candidates:
            if test(cells, column, key):
                return _with_other_parts(cells, column, columns)
    return []


def _may_name(column: str) -> bool:
    return names.metric(column) or (names.maybe_metric(column) and not names.host(column))


def _has_plain_value(cells: Cells) -> bool:
    return any(map(names.holds_values, cells.batch.features))


def _has_one_value(cells: Cells) -> bool:
    return sum(not names.label(name) for name in cells.batch.features) == 1


def _is_called_metric(cells: Cells, column: str, key: list[str]) -> bool:
    if names.surely_metric(column) and _varies(cells, column, key):
        return True
    return names.metric(column) and (_has_plain_value(cells) or _has_one_value(cells))


def _picks_fields(cells: Cells, column: str, key: list[str]) -> bool:
    """Whether records have other fields depending on this text, as Telegraf's do."""
    if not _may_name(column) or not _varies(cells, column, key) or names.look_alike(cells.words(column)):
        return False
    groups = cells.groups([column])
    present = ~np.isnan(cells.batch.values)
    fields = [present[groups == group].any(axis=0) for group in range(min(groups.max() + 1, _COMPARED_NAMES))]
    return bool(np.logical_and.reduce(fields).sum() < np.logical_or.reduce(fields).sum() / 2)


def _stands_beside_tags(cells: Cells, column: str, key: list[str]) -> bool:
    has_tags = any(names.holds_tags(names.parent(tag)) for tag in cells.tags)
    has_fields = any(names.holds_fields(names.parent(name)) for name in cells.batch.features)
    return _may_name(column) and not names.parent(column) and has_tags and (has_fields or _has_plain_value(cells))


def _varies_within_a_key(cells: Cells, column: str, key: list[str]) -> bool:
    could_be_the_key = not key and names.look_alike(cells.words(column))
    return _may_name(column) and _has_plain_value(cells) and _varies(cells, column, key) and not could_be_the_key


def _is_the_only_name(cells: Cells, column: str, key: list[str]) -> bool:
    """Whether one plain value stands beside words that are neither the members of a fleet nor their state."""
    if not _has_one_value(cells) or not _has_plain_value(cells):
        return False
    if names.unit(column) or not _varies(cells, column, key) or names.look_alike(cells.words(column)):
        return False
    return column in needed(cells, key, filter(cells.recurs, cells.tags))


def _varies(cells: Cells, column: str, key: list[str]) -> bool:
    return not cells.determines(key, column)


def _with_other_parts(cells: Cells, column: str, columns: list[str]) -> list[str]:
    """A name may come in parts, as collectd's plugin, type and type_instance."""
    parts = [column]
    for other in columns:
        is_sibling = other != column and names.parent(other) == names.parent(column)
        is_named = names.metric(other) or names.metric_part(other)
        is_code = all(map(str.isdecimal, cells.words(other)))
        if is_sibling and is_named and not is_code and not names.holds_tags(names.parent(other)):
            parts.append(other)
    return sorted(parts, key=lambda part: (names.depth_in_metric(part), len(cells.words(part))))
