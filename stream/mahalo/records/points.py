"""Samples of the formats that say themselves what is a metric, a tag and a value."""

import math
from collections.abc import Sequence
from itertools import repeat
from typing import NamedTuple

import numpy as np

from mahalo.arrays import Floats, Ints
from mahalo.config.input import InputSettings, listed
from mahalo.records import limits, times
from mahalo.records.batch import Batch, Kind, Names, SeriesColumn, factorize
from mahalo.records.builder import Builder
from mahalo.records.roles import SeriesDescriber

ORIGIN = ""
"""The name of a tag that stands for the sender's other attributes."""
_NO_MAPPING: dict[str, object] = {
    **dict.fromkeys(["time", "metric", "values", "value_names", "vector"]),
    **{name: [] for name in ("tags", "sum_over", "aggregate", "only", "exclude")},
}
"""These settings say which fields of a record are no values. Here all are."""


class Metric(NamedTuple):
    name: str
    kind: Kind = "gauge"
    origin: str = ""
    """Tells apart the senders within one key."""


class Points(NamedTuple):
    """By row: a metric, tags, a time and some values."""

    metrics: Sequence[Metric | str]
    """A bare name is a gauge's."""
    tags: list[dict[str, str]]
    times: Floats
    """Unix time in any unit, or NaN."""
    counts: Ints
    """How many of `values` each row has."""
    fields: Names
    values: Floats

    def batch(
        self,
        settings: InputSettings,
        offsets: Ints,
        keys: Names | None,
        sent: Floats,
        label: str | None = None,
        max_cells: float = math.inf,
    ) -> Batch:
        """`keys` and `sent` are those of the messages. The dicts of tags are used up."""
        builder = Builder(settings.model_copy(update=_NO_MAPPING), len(offsets), label, max_cells)
        planned = builder.plan(tuple(self.fields.names))
        matrix = np.full((len(offsets), len(self.fields.names)), np.nan)
        matrix[np.repeat(builder.rows, self.counts), self.fields.codes] = self.values
        builder.add_matrix(planned, builder.rows, matrix)

        describer = SeriesDescriber(settings)
        roles = dict.fromkeys([*listed(settings.key), *listed(settings.mode), *listed(label), *settings.labels])
        context = []
        for field in roles:
            tag = settings.tag_name(field)
            is_context = describer.is_context(field)
            cells = list(map(dict.get if is_context else dict.pop, self.tags, repeat(tag), repeat("")))
            if any(cells):
                builder.add_texts(field, cells)
            if is_context:
                context.append(tag)

        own = times.seconds(self.times)
        timestamps = builder.not_ahead(np.where(np.isnan(own), sent, own), sent)
        return builder.finish(offsets, keys, timestamps, self._series(describer, context))

    def _series(self, describer: SeriesDescriber, context: list[str]) -> SeriesColumn:
        distinct, codes = factorize(zip(self.metrics, map(tuple, map(dict.items, self.tags)), strict=True))
        described = []
        for metric, pairs in distinct:
            if len(pairs) > limits.TAGS:
                raise limits.Exceeded(limits.TOO_MANY_TAGS)
            name, kind, origin = Metric(metric) if isinstance(metric, str) else metric
            tags = dict(pairs)
            hidden = {tag: tags.pop(tag) for tag in context if tag in tags}
            if origin:
                hidden[ORIGIN] = origin
            described.append(describer.series(name, tags, hidden, kind))
        return SeriesColumn(described, codes)
