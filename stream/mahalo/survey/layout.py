"""Whether records are samples or events that need assembly, and which field says what. Names and times both tell."""

from collections.abc import Sequence

import numpy as np

from mahalo.config.input import MAX_LABELS, InputSettings, listed
from mahalo.survey import events, names, roles, timing
from mahalo.survey.cells import MESSAGE_KEY, METRIC, BatchReader, Cells, Rhythm
from mahalo.survey.choice import Choice, Layout

_COLLIDING = 0.2  # With this share of collisions, records are surely not one row for each key and time.
_FEW_COLLIDING = 0.05
_MOST_METRICS = 500  # Of a source without keys. More would make one vector that never warms up.


def of_records(read: BatchReader, settings: InputSettings) -> Layout:
    """For JSON, Avro and tables, once their time is known."""
    cells = Cells.of_fields(read, settings)
    if cells is None:
        return {}
    given = _given_key(cells, settings)
    columns = [tag for tag in cells.tags if cells.recurs(tag) and not names.value_names(names.parent(tag))]
    metric = roles.metric(cells, columns, given)
    columns = [column for column in columns if column not in metric]
    key = given or roles.named_key(cells, columns)
    if metric or _come_in_parts(cells, key):
        key = key or roles.unnamed_key(cells, columns, metric)
        if not roles.stream(cells, key) and cells.groups(metric).max() >= _MOST_METRICS:
            return {"key": Choice(metric, "There are too many series for one vector, so each gets a baseline.")}
        return _of_fields(cells, metric, key, columns)
    if of_events := events.layout(cells, given, columns):
        return of_events
    return _of_vectors(cells, key, [column for column in columns if column != settings.mode])


def of_series(read: BatchReader, settings: InputSettings) -> Layout:
    """For formats that say themselves what is a metric and a tag."""
    plain = settings.model_copy(update={"interval": 1.0, "tags": []})
    cells = Cells.of_series(read, plain)
    if cells is None:
        return {}
    shown = cells.tags
    if settings.format == "otlp":  # Resource attributes are read only if they are asked for.
        cells = Cells.of_series(read, plain.model_copy(update={"tags": ["*"]})) or cells
    key = _given_key(cells, settings) or roles.named_key(cells, cells.tags)
    key = key or roles.unnamed_key(cells, cells.tags, [METRIC])
    layout, needed = _of_samples(cells, key, [METRIC], shown, cells.tags)
    if needed := [tag for tag in needed if not names.identifier(tag)]:  # Senders that come and go are added up.
        layout["tags"] = Choice(needed, "These resource attributes tell a key's series apart.")
    return layout


def _given_key(cells: Cells, settings: InputSettings) -> list[str]:
    return [name for name in listed(settings.key) if name in cells.texts]


def _come_in_parts(cells: Cells, key: list[str]) -> bool:
    """Whether a key's records of one moment each have other fields."""
    if np.isnan(cells.batch.values).mean() < 1 / 2:
        return False
    stream = roles.stream(cells, key)
    series = Rhythm(cells, cells.groups([*stream, *filter(cells.recurs, cells.tags)], by_shape=True))
    whole = Rhythm(cells, cells.groups(stream))
    parts = Rhythm(cells, cells.groups(stream, by_shape=True))
    colliding = whole.share_within(series.same_scrape) - parts.share_within(series.same_scrape)
    return series.period is not None and series.is_regular and colliding > _COLLIDING


def _of_fields(cells: Cells, metric: list[str], key: list[str], columns: list[str]) -> Layout:
    parents = list(dict.fromkeys(map(names.parent, cells.tags)))
    holders = list(filter(names.holds_tags, parents))
    shown = [column for column in columns if names.parent(column) in holders]
    layout, needed = _of_samples(cells, key, metric, shown, columns)
    if metric:
        layout["metric"] = Choice(metric, "What a sample measures.")
    if holders or needed:
        layout["tags"] = Choice([*holders, *needed], "They tell a metric's series apart.")
    value_names = next(filter(names.value_names, parents), None)
    if values := _values(cells.batch.features, are_named=bool(value_names)):
        layout["values"] = Choice(values, "Where its values are.")
    if value_names:
        layout["value_names"] = Choice(value_names, "What each of them is called.")
    return layout


def _of_samples(
    cells: Cells, key: list[str], metric: list[str], shown: list[str], columns: list[str]
) -> tuple[Layout, list[str]]:
    """`shown` are tags in any case. Also returns those of the other columns that must be tags too."""
    stream = roles.stream(cells, key)
    needed = roles.needed(cells, [*stream, *metric, *shown], columns)
    series = Rhythm(cells, cells.groups([*stream, *metric, *shown, *needed], by_shape=True))
    layout = timing.layout(cells, key, timing.interval(series))
    constant = [tag for tag in columns if tag not in key and cells.is_everywhere(tag) and cells.determines(stream, tag)]
    if labels := list(filter(names.routing, constant))[:MAX_LABELS]:
        layout["labels"] = Choice(labels, "The same for all of a key's samples, and passed on with its alerts.")
    if idle := [tag for tag in constant if tag in shown and tag not in labels and not names.part(tag)]:
        layout["sum_over"] = Choice(idle, "The same for all of a key's samples, so they would only lengthen names.")
    return layout, needed


def _values(features: Sequence[str], are_named: bool) -> list[str]:
    plain = list(filter(names.holds_values, features))
    holders = [names.parent(name) for name in features if names.holds_fields(names.parent(name))]
    if holders:  # It may come to hold other fields than the sample has.
        return holders[:1]
    if len(features) == 1:
        plain = list(features)
    if len(plain) == 1 and not are_named:
        return plain
    return list(dict.fromkeys(name if names.value(name) else names.parent(name) for name in plain))


def _of_vectors(cells: Cells, key: list[str], columns: list[str]) -> Layout:
    """Whole vectors may still need more fields for their key: a host's disks, say, that each have a row."""
    stream = roles.stream(cells, key)
    if Rhythm(cells, cells.groups(stream)).share_within(0) < _COLLIDING:
        return {}
    needed = roles.needed(cells, stream, columns)
    series = Rhythm(cells, cells.groups([*stream, *needed]))
    if not needed or series.share_within(0) > _FEW_COLLIDING or not series.is_regular:
        return {}
    if stream == [MESSAGE_KEY]:  # No setting joins it with a field.
        return _of_fields(cells, [], [], columns)
    return {"key": Choice([*key, *needed], "It takes these to tell apart the records of one time.")}
