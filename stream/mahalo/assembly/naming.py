"""Which feature each value of a sample goes to, and how the values of an interval are combined."""

import math
from collections.abc import Iterable
from fnmatch import fnmatchcase
from hashlib import blake2b
from itertools import filterfalse
from typing import NamedTuple

import numpy as np

from mahalo.arrays import Floats, Ints
from mahalo.config.input import Aggregate, InputSettings, listed, matches
from mahalo.records import limits
from mahalo.records.batch import Batch, Series, Tags
from mahalo.records.cells import text

MEAN, RATE, DELTA, COUNT, MAX, SUM = range(6)
"""RATE is the slope of a counter, and DELTA a sum divided by the interval. Snapshots hold these numbers."""
_OF_KIND = {"gauge": MEAN, "cumulative": RATE, "delta": DELTA}
_OF_FUNCTION = {"count": COUNT, "mean": MEAN, "share": MEAN, "max": MAX, "sum": SUM}
BUCKET_RATIO = 1.05
"""Values this close share a bucket, whose mean stands for them in a percentile."""
_CACHED_NAMES = 1 << 18


class Source(NamedTuple):
    """One series' part in a feature. A feature is the sum of its sources."""

    feature: str
    member: str
    """Tells the sources of a feature apart."""
    statistic: int
    divides: bool = False
    """The feature is divided by such sources, as a histogram's sum is by its count."""
    quantile: float = 0.0
    """If set, the source is one bucket of a distribution, and the feature is this quantile of it."""


class Readings(NamedTuple):
    """Value `i` is of row `rows[i]`, and goes to `sources[codes[i]]`."""

    rows: Ints
    sources: list[Source]
    codes: Ints
    values: Floats


def feature_name(metric: str, tags: Tags) -> str:
    """
    >>> feature_name("net.bytes_recv", (("interface", "eth0"),))
    'net.bytes_recv{interface=eth0}'
    """
    if not tags:
        return metric
    return metric + "{" + ",".join(f"{name}={value}" for name, value in tags) + "}"


class Namer:
    def __init__(self, settings: InputSettings) -> None:
        self._settings = settings
        self._aggregates = settings.aggregates
        self._only = {settings.tag_name(tag): listed(patterns) for tag, patterns in settings.only.items()}
        self._exclude = {settings.tag_name(tag): listed(patterns) for tag, patterns in settings.exclude.items()}
        self._known: dict[tuple[Series, str], tuple[Source | None, Source | None]] = {}

    def readings(self, batch: Batch) -> Readings:
        """In order of row. What the settings leave out has none."""
        parts = self._of_events(batch) if self._aggregates else self._of_samples(batch)
        return _merged([part for part in parts if len(part.rows)])

    def _of_samples(self, batch: Batch) -> Iterable[Readings]:
        assert batch.series
        width = len(batch.features)
        cells = np.flatnonzero(np.isfinite(batch.values))  # Exporters send infinity for "no limit".
        rows, columns = np.divmod(cells, max(width, 1))
        pairs, codes = distinct(batch.series.codes[rows] * width + columns)
        series = map(batch.series.names.__getitem__, (pairs // max(width, 1)).tolist())
        fields = map(batch.features.__getitem__, (pairs % max(width, 1)).tolist())
        values = batch.values.ravel()[cells]
        if len(self._known) > _CACHED_NAMES:
            self._known.clear()
        named = list(zip(series, fields, strict=True))
        self._known.update((pair, self._sources(*pair)) for pair in filterfalse(self._known.__contains__, named))
        for sources in zip(*map(self._known.__getitem__, named), strict=True):
            if any(sources):
                yield _without_gaps(rows, list(sources), codes, values)

    def _sources(self, series: Series, field: str) -> tuple[Source | None, Source | None]:
        """Where a field's value goes. Only a histogram's count has a second place: it divides the sum."""
        if not self._passes(series):
            return None, None
        name = self._metric_name(series, field)
        statistic = _OF_KIND[series.kind]
        if series.kind != "gauge" and field in ("count", "sum"):
            mean = self._source(f"{series.metric}.mean", series, statistic)
            if field == "sum":
                return mean, None
            return self._source(name, series, statistic), mean and mean._replace(divides=True)
        return self._source(name, series, statistic), None

    def _metric_name(self, series: Series, field: str) -> str:
        holders = self._settings.values or []
        if series.metric and len(holders) == 1:  # That one field holds the values says nothing of any.
            holder = holders[0].removesuffix(".*")
            field = "" if field == holder else field.removeprefix(f"{holder}.")
        field = dict(series.value_names).get(field.rpartition(".")[2], field)
        if series.metric and field in ("", "value", "_value"):
            return series.metric
        is_said_already = series.metric in field.split(".")[:-1]
        return f"{series.metric}.{field}" if series.metric and not is_said_already else field

    def _source(self, name: str, series: Series, statistic: int) -> Source | None:
        settings = self._settings
        feature = feature_name(name, series.tags)
        if matches(feature, settings.ignore) or not matches(feature, settings.features or ["*"]):
            return None
        if statistic == MEAN and matches(feature, settings.counters):
            statistic = RATE
        return Source(_shortened(feature), _shortened(feature_name("", series.context)), statistic)

    def _passes(self, series: Series) -> bool:
        for tag, value in (*series.tags, *series.context):
            if tag in self._only and not _fits(value, self._only[tag]):
                return False
            if _fits(value, self._exclude.get(tag, [])):
                return False
        return True

    def _of_events(self, batch: Batch) -> Iterable[Readings]:
        assert batch.series
        all_series, series_codes = batch.series
        passes = [self._passes(series) for series in all_series]
        for aggregate in self._aggregates:
            values = self._event_values(batch, aggregate)
            rows = np.flatnonzero(np.isfinite(values) & np.array(passes, bool)[series_codes])
            values = values[rows]
            statistic = _OF_FUNCTION.get(aggregate.function)
            buckets, bucket_codes = distinct(_buckets(values) if statistic is None else np.zeros(len(rows), np.int64))
            pairs, codes = distinct(series_codes[rows] * len(buckets) + bucket_codes)
            sources = []
            for pair in pairs.tolist():
                series = all_series[pair // len(buckets)]
                name = ".".join(filter(None, [series.metric, aggregate.name]))
                feature = _shortened(feature_name(name, series.tags))
                if statistic is None:
                    quantile = float(aggregate.function.removeprefix("p")) / 100 or math.ulp(0)
                    sources.append(Source(feature, str(buckets[pair % len(buckets)]), MEAN, quantile=quantile))
                else:
                    sources.append(Source(feature, "", statistic))
            yield Readings(rows, sources, codes, values)

    def _event_values(self, batch: Batch, aggregate: Aggregate) -> Floats:
        """What each event adds to an aggregate; NaN if it lacks the field."""
        assert batch.series
        if aggregate.function == "count":
            return np.ones(len(batch))
        numbers = np.full(len(batch), np.nan)
        if aggregate.field in batch.features:
            numbers = batch.values[:, batch.features.index(aggregate.field)]
        if aggregate.function != "share":
            return numbers
        tag = self._settings.tag_name(aggregate.field)
        words = [dict(series.tags + series.context).get(tag, "") for series in batch.series.names]
        spelled, codes = np.unique(numbers, return_inverse=True)  # Influx may have it as a value, not as a tag.
        by_tag = _matching(words, aggregate.pattern)[batch.series.codes]
        return np.fmax(by_tag, _matching(map(text, spelled.tolist()), aggregate.pattern)[codes])


def distinct(codes: Ints) -> tuple[Ints, Ints]:
    """Like `np.unique` with its inverse, but without sorting where the codes are small."""
    if not len(codes) or codes.min() < 0 or codes.max() > 4 * len(codes):
        return np.unique(codes, return_inverse=True)
    present = np.bincount(codes) > 0
    return np.flatnonzero(present), (np.cumsum(present) - 1)[codes]


def _fits(value: str, patterns: list[str]) -> bool:
    return any(fnmatchcase(value, pattern.replace("[", "[[]").replace("?", "[?]")) for pattern in patterns)


def _matching(words: Iterable[str], pattern: str) -> Floats:
    return np.array([_fits(word, pattern.split("|")) if word else np.nan for word in words], np.float64)


def _buckets(values: Floats) -> Ints:
    """Logarithmic, as in DDSketch, so that a percentile takes bounded memory. Signs have separate buckets."""
    tiny = np.finfo(np.float64).tiny
    steps = np.floor(np.log(np.clip(np.abs(values), tiny, 1 / tiny)) / math.log(BUCKET_RATIO))
    buckets: Ints = 2 * steps.astype(np.int64) + (values < 0)
    return buckets


def _shortened(name: str) -> str:
    """A name within the limit. A digest keeps long names apart."""
    if len(name) <= limits.NAME_LENGTH:
        return name
    digest = blake2b(name.encode(errors="surrogatepass"), digest_size=8).hexdigest()
    return f"{name[: limits.NAME_LENGTH - len(digest) - 1]}~{digest}"


def _without_gaps(rows: Ints, sources: list[Source | None], codes: Ints, values: Floats) -> Readings:
    kept = [source for source in sources if source]
    if len(kept) == len(sources):
        return Readings(rows, kept, codes, values)
    is_kept = np.array([source is not None for source in sources])
    chosen = is_kept[codes]
    return Readings(rows[chosen], kept, (np.cumsum(is_kept) - 1)[codes[chosen]], values[chosen])


def _merged(parts: list[Readings]) -> Readings:
    if not parts:
        return Readings(np.empty(0, np.int64), [], np.empty(0, np.int64), np.empty(0))
    if len(parts) == 1:
        return parts[0]
    sources: list[Source] = []
    codes = []
    for part in parts:
        codes.append(part.codes + len(sources))
        sources += part.sources
    rows = np.concatenate([part.rows for part in parts])
    order = np.argsort(rows, kind="stable")
    values = np.concatenate([part.values for part in parts])
    return Readings(rows[order], sources, np.concatenate(codes)[order], values[order])
