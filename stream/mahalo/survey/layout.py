"""Whether records are samples or events that need assembly, and which field says what. Names and times both tell."""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from mahalo.config.input import MAX_LABELS, MAX_LATE_INTERVALS, InputSettings, listed
from mahalo.config.section import duration_text
from mahalo.survey import names
from mahalo.survey.cells import MESSAGE_KEY, METRIC, BatchReader, Cells, Rhythm

_REGULAR = 0.7  # Of gaps. Scrapes come to nearly 1, and events at random times to 0.15.
_SAME_SCRAPE = 0.25  # Records that are closer than this share of their period are of different series.
_NEEDED = 0.005  # A tag is needed if this share of the records would collide without it.
_COLLIDING = 0.2  # With this share, records are surely not one row for each key and time.
_FEW_COLLIDING = 0.05
_MOST_METRICS = 500  # Of a source without keys. More would make one vector that never warms up.
_USUAL_INTERVAL = 10.0  # Telegraf's and collectd's default.
_EVENT_INTERVALS = (1, 5, 10, 30, 60, 300)
_EVENTS_PER_INTERVAL = 20  # With fewer, a count is mostly noise.
_EVENT_FIELDS = 8
_HTTP_STATUSES = range(100, 600)
_LATE_QUANTILE = 0.999


class Choice(NamedTuple):
    value: Any
    reason: str


Layout = dict[str, Choice]
"""Settings of the `[input]` table. Empty for records that are vectors as they are."""


def of_records(read: BatchReader, settings: InputSettings) -> Layout:
    """For JSON, Avro and tables, once their time is known."""
    cells = Cells.of_fields(read, settings)
    if cells is None:
        return {}
    value_names = next(filter(names.value_names, map(_parent, cells.tags)), None)
    columns = [tag for tag in cells.tags if cells.recurs(tag) and _parent(tag) != value_names]
    given = [name for name in listed(settings.key) if name in cells.texts]
    metric = _metric(cells, [column for column in columns if column not in given])
    rest = [column for column in columns if column not in metric]
    key = given or _named_key(cells, rest)
    if metric and not key and len(np.unique(cells.groups(metric))) > _MOST_METRICS:
        return {"key": Choice(metric, "There are too many series for one vector, so each gets a baseline.")}
    if metric or _come_in_parts(cells, key):
        return _of_fields(cells, metric, key or _any_key(cells, rest), rest, value_names)
    return _of_events(cells, given, rest) or _of_vectors(cells, key, [name for name in rest if name != settings.mode])


def of_series(read: BatchReader, settings: InputSettings) -> Layout:
    """For formats that say themselves what is a metric and a tag."""
    plain = settings.model_copy(update={"interval": 1.0, "tags": []})
    cells = Cells.of_series(read, plain)
    if cells is None:
        return {}
    shown = cells.tags
    if settings.format == "otlp":  # Resource attributes are read only if they are asked for.
        cells = Cells.of_series(read, plain.model_copy(update={"tags": ["*"]})) or cells
    key = [name for name in listed(settings.key) if name in cells.texts] or _named_key(cells, cells.tags)
    key = key or _any_key(cells, cells.tags)
    optional = [tag for tag in cells.tags if tag not in shown and tag not in key]
    layout, needed = _of_samples(cells, key, [METRIC], [tag for tag in shown if tag not in key], optional)
    if needed:
        layout["tags"] = Choice(needed, "These resource attributes tell a key's series apart.")
    return layout


def _metric(cells: Cells, columns: list[str]) -> list[str]:
    """The fields that say what a record measures, if any do. The most general comes first."""
    has_value = any(map(names.holds_values, cells.batch.features))
    has_tags = any(names.holds_tags(_parent(column)) for column in cells.tags)
    key = _named_key(cells, [column for column in columns if not names.maybe_metric(column)])
    found = []
    for column in filter(cells.is_everywhere, columns):
        words = cells.words(column)
        may_name = names.maybe_metric(column) and not names.host(column)
        if names.metric(column) and has_value:
            found.append((0, column))
        elif (names.metric(column) or may_name) and _picks_fields(cells, column):
            found.append((1, column))
        elif may_name and has_tags and not _parent(column) and (has_value or _holder(cells.batch.features)):
            found.append((2, column))
        elif may_name and has_value and len(words) > 1 and not names.look_alike(words):
            found.append((3, column))
        elif may_name and has_value and len(words) > 1 and key and not cells.determines([column], key[0]):
            found.append((4, column))
        elif _is_only_name(cells, column, columns):
            found.append((5, column))
    if not found:
        return []
    _, best = min(found, key=lambda pair: (pair[0], bool(_parent(pair[1]))))
    parts = [best]
    for column in columns:
        is_named = names.metric(column) or names.metric_part(column)
        if column != best and is_named and _parent(column) == _parent(best) and not names.holds_tags(_parent(best)):
            parts.append(column)
    return sorted(parts, key=lambda column: (names.depth_in_metric(column), len(cells.words(column))))


def _picks_fields(cells: Cells, column: str) -> bool:
    """Whether records have different fields depending on this text, as Telegraf's do."""
    present = ~np.isnan(cells.batch.values)
    groups = cells.groups([column])
    of_group = np.zeros((groups.max() + 1, present.shape[1]), bool)
    np.logical_or.at(of_group, groups, present)
    words = cells.words(column)
    return len(words) > 1 and not names.look_alike(words) and bool(of_group.mean() < 1 / 2 + 1 / (2 * len(of_group)))


def _is_only_name(cells: Cells, column: str, columns: list[str]) -> bool:
    """Whether a lone `value` stands beside words that do not look like the members of a fleet, nor like its state."""
    features = cells.batch.features
    words = cells.words(column)
    if len(features) != 1 or not names.holds_values(features[0]) or len(words) < 2 or names.look_alike(words):
        return False
    if names.unit(column) or _named_key(cells, [column]):
        return False
    return column in _needed(cells, _named_key(cells, columns), columns)


def _come_in_parts(cells: Cells, key: list[str]) -> bool:
    """Whether a key's records of one moment each have other fields."""
    by_shape = Rhythm(cells, cells.groups([*_or_message_key(cells, key)]) * len(cells) + cells.shapes())
    is_sparse = np.isnan(cells.batch.values).mean() >= 1 / 2
    if not is_sparse or by_shape.period is None:
        return False
    whole = Rhythm(cells, cells.groups(_or_message_key(cells, key)))
    near = _SAME_SCRAPE * by_shape.period
    scraped = Rhythm(
        cells,
        cells.groups([*_or_message_key(cells, key), *filter(cells.recurs, cells.tags)]) * len(cells) + cells.shapes(),
    )
    return whole.share_within(near) > by_shape.share_within(near) + _COLLIDING and scraped.regularity > _REGULAR


def _named_key(cells: Cells, columns: Iterable[str], kinds: Sequence[Callable[[str], bool]] = ()) -> list[str]:
    usable = [column for column in columns if cells.is_everywhere(column) and not names.unit(column)]
    for is_named in kinds or (names.host, names.thing, names.service, names.key):
        if named := list(filter(is_named, usable)):
            return [
                max(named, key=lambda column: (len(cells.words(column)), not names.identifier(column), -len(column)))
            ]
    return []


def _any_key(cells: Cells, columns: list[str]) -> list[str]:
    """Without a telling name or a message key: a text that every sample has, and that takes several values."""
    if _has_message_keys(cells):
        return []
    usable = [column for column in columns if cells.filled(column).all() and len(cells.words(column)) > 1]
    fleets = [column for column in usable if names.look_alike(cells.words(column)) and not names.part(column)]
    return [max(fleets, key=lambda column: len(cells.words(column)))] if fleets else []


def _has_message_keys(cells: Cells) -> bool:
    return cells.is_everywhere(MESSAGE_KEY) and cells.recurs(MESSAGE_KEY)


def _or_message_key(cells: Cells, key: list[str]) -> list[str]:
    return [MESSAGE_KEY] if not key and _has_message_keys(cells) else key


def _needed(cells: Cells, fixed: list[str], optional: list[str]) -> list[str]:
    """The optional columns without which records of different series would be taken for one."""
    kept = [column for column in optional if column not in fixed]
    whole = Rhythm(cells, cells.groups([*fixed, *kept]))
    near = _SAME_SCRAPE * (whole.period or 0) if whole.regularity > _REGULAR else 0
    allowed = whole.share_within(near) + _NEEDED
    for column in sorted(kept, key=lambda name: (not names.identifier(name), names.key(name) or names.part(name))):
        others = [other for other in kept if other != column]
        if Rhythm(cells, cells.groups([*fixed, *others])).share_within(near) <= allowed:
            kept = others
    return kept


def _of_fields(cells: Cells, metric: list[str], key: list[str], rest: list[str], value_names: str | None) -> Layout:
    holders = [parent for parent in dict.fromkeys(map(_parent, cells.tags)) if names.holds_tags(parent)]
    others = [column for column in rest if column not in key]
    shown = [column for column in others if _parent(column) in holders]
    layout, needed = _of_samples(cells, key, metric, shown, [column for column in others if column not in shown])
    if metric:
        layout["metric"] = Choice(metric, "What a sample measures.")
    if holders or needed:
        layout["tags"] = Choice([*holders, *needed], "They tell a metric's series apart.")
    if values := _values(cells.batch.features):
        layout["values"] = Choice(values, "Where its values are.")
    if value_names:
        layout["value_names"] = Choice(value_names, "What each of them is called.")
    return layout


def _of_samples(
    cells: Cells, key: list[str], metric: list[str], shown: list[str], optional: list[str]
) -> tuple[Layout, list[str]]:
    """Also returns the optional tags that are needed."""
    stream = _or_message_key(cells, key)
    needed = _needed(cells, [*stream, *metric, *shown], optional)
    rhythm = Rhythm(cells, cells.groups([*stream, *metric, *shown, *needed]) * len(cells) + cells.shapes())
    if rhythm.period is None:
        interval = Choice(_USUAL_INTERVAL, "A guess: no series came twice. Set it to the agent's own.")
    elif rhythm.regularity > _REGULAR:
        interval = Choice(_rounded(rhythm.period), "Each series is sampled this often.")
    else:
        interval = Choice(
            _rounded(float(np.quantile(rhythm.gaps, 0.9)) or rhythm.period), "Most series have a sample this often."
        )
    layout = _timing(cells, key, interval)
    constant = [tag for tag in (*shown, *optional) if cells.is_everywhere(tag) and cells.determines(stream, tag)]
    labels = list(filter(names.routing, constant))[:MAX_LABELS]
    if labels:
        layout["labels"] = Choice(labels, "The same for all of a key's samples, and passed on with its alerts.")
    if idle := [tag for tag in constant if tag in shown and tag not in labels and not names.part(tag)]:
        layout["sum_over"] = Choice(idle, "The same for all of a key's samples, so they would only lengthen names.")
    return layout, needed


def _timing(cells: Cells, key: list[str], interval: Choice) -> Layout:
    layout = {"interval": interval}
    if key:
        layout["key"] = Choice(key, "Each of its values gets a baseline.")
    groups = cells.groups(_or_message_key(cells, key))
    order = np.argsort(groups, kind="stable")
    own_times = np.split(cells.batch.times[order], np.flatnonzero(np.diff(groups[order])) + 1)
    lags = np.concatenate([np.maximum.accumulate(times) - times for times in own_times])
    intervals = math.ceil(np.quantile(lags, _LATE_QUANTILE) / interval.value)
    if 1 < intervals <= MAX_LATE_INTERVALS:
        layout["lateness"] = Choice(intervals * interval.value, "Samples came this much out of order.")
    return layout


def _values(features: Sequence[str]) -> list[str] | None:
    plain = [name if names.value(name) else _parent(name) for name in features if names.holds_values(name)]
    if holder := _holder(features):
        return [holder]
    return list(dict.fromkeys(plain)) or None


def _holder(features: Sequence[str]) -> str | None:
    """An object such as `fields` that holds the values."""
    return next((name.partition(".")[0] for name in features if names.holds_fields(name.rpartition(".")[0])), None)


def _of_events(cells: Cells, given: list[str], columns: list[str]) -> Layout:
    """Records that tell of requests, and come at random times."""
    statuses = list(filter(names.status, columns))
    durations = list(filter(names.duration, cells.batch.features))
    if not (statuses or durations or any(map(names.request, cells.tags))):
        return {}
    key = given or _named_key(cells, columns, (names.service, names.host))
    groups = cells.groups(_or_message_key(cells, key))
    steady = [column for column in columns if column not in statuses]
    for series in groups, cells.groups([*_or_message_key(cells, key), *steady]):
        if Rhythm(cells, series).regularity > 1 - _REGULAR:
            return {}
    rate = np.median(np.bincount(groups)) / max(float(np.ptp(cells.batch.times)), 1)
    interval = next((seconds for seconds in _EVENT_INTERVALS if rate * seconds >= _EVENTS_PER_INTERVAL), None)
    if interval is None:
        return {}
    aggregates = ["count"]
    numbers = [name for name in cells.batch.features if not names.time(name) or name in durations]
    for name in sorted(numbers, key=lambda name: name not in durations)[:_EVENT_FIELDS]:
        aggregates += [f"mean({name})", f"p95({name})"] if name in durations else [f"mean({name})"]
    for column in statuses:
        aggregates += [f"share({column}={pattern})" for pattern in _failures(cells.words(column))]
    reason = f"Records are events, about {rate * interval:,.0f} of a key in {duration_text(interval)}."
    layout = _timing(cells, key, Choice(float(interval), reason))
    layout["aggregate"] = Choice(aggregates, "What is watched in each interval.")
    return layout


def _failures(words: list[str]) -> list[str]:
    if all(word.isdecimal() and int(word) in _HTTP_STATUSES for word in words):
        return ["5*", "4*"]
    failures = list(filter(names.failure, words))
    return ["|".join(failures)] if failures else []


def _of_vectors(cells: Cells, key: list[str], columns: list[str]) -> Layout:
    """Whole vectors may still need more fields for their key: a host's disks, say, that each have a row."""
    stream = _or_message_key(cells, key)
    if Rhythm(cells, cells.groups(stream)).share_within(0) < _COLLIDING:
        return {}
    needed = _needed(cells, stream, columns)
    rhythm = Rhythm(cells, cells.groups([*stream, *needed]))
    if not needed or rhythm.share_within(0) > _FEW_COLLIDING or rhythm.regularity < _REGULAR:
        return {}
    if stream == [MESSAGE_KEY]:  # No setting joins it with a field.
        return _of_fields(cells, [], [], columns, None)
    return {"key": Choice([*key, *needed], "It takes these to tell apart the records of one time.")}


def _rounded(seconds: float) -> float:
    """Without the jitter of a measured period."""
    for step in 86_400, 3600, 60, 5, 1, 0.1, 0.01:
        nearest = round(seconds / step) * step
        if abs(nearest - seconds) <= 0.05 * seconds:
            return round(float(nearest), 3)
    return max(round(seconds, 3), 0.001)


def _parent(name: str) -> str:
    return name.rpartition(".")[0]
