"""Recognises raw events, such as requests, and chooses what to compute from them."""

import numpy as np

from mahalo.config.section import duration_text
from mahalo.survey import names, roles, timing
from mahalo.survey.cells import Cells, Rhythm
from mahalo.survey.choice import Choice, Layout

_AT_RANDOM = 0.3  # Of events at random times, 0.15 happen to be in step.
_INTERVALS = (1, 5, 10, 30, 60, 300)
_EVENTS_PER_INTERVAL = 20  # With fewer, a count is mostly noise.
_FIELDS = 8
_HTTP_STATUSES = range(100, 600)


def layout(cells: Cells, given_key: list[str], columns: list[str]) -> Layout:
    """Empty unless the records tell of requests, come at random times, and are many."""
    statuses = list(filter(names.status, columns))
    if not (statuses or any(map(names.duration, cells.batch.features)) or any(map(names.request, cells.tags))):
        return {}
    key = given_key or roles.named_key(cells, columns, (names.service, names.host))
    stream = roles.stream(cells, key)
    series = [*stream, *(column for column in columns if column not in statuses)]
    if any(Rhythm(cells, cells.groups(each)).share_in_step > _AT_RANDOM for each in (stream, series)):
        return {}
    rate = np.median(np.bincount(cells.groups(stream))) / max(float(np.ptp(cells.batch.times)), 1)
    interval = next((seconds for seconds in _INTERVALS if rate * seconds >= _EVENTS_PER_INTERVAL), None)
    if interval is None:
        return {}
    reason = f"Records are events, about {rate * interval:,.0f} of a key in {duration_text(interval)}."
    aggregate = Choice(_aggregates(cells, statuses), "What is watched in each interval.")
    return timing.layout(cells, key, Choice(float(interval), reason)) | {"aggregate": aggregate}


def _aggregates(cells: Cells, statuses: list[str]) -> list[str]:
    durations = list(filter(names.duration, cells.batch.features))
    others = [name for name in cells.batch.features if not (name in durations or names.time(name) or names.label(name))]
    aggregates = ["count"]
    for name in durations[:_FIELDS]:
        aggregates += [f"mean({name})", f"p95({name})"]
    aggregates += [f"mean({name})" for name in others[:_FIELDS]]
    for column in statuses:
        aggregates += [f"share({column}={pattern})" for pattern in _failures(cells.words(column))]
    return aggregates


def _failures(words: list[str]) -> list[str]:
    if all(word.isdecimal() and int(word) in _HTTP_STATUSES for word in words):
        return ["5*", "4*"]
    failures = list(filter(names.failure, words))
    return ["|".join(failures)] if failures else []
