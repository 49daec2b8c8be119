"""What a config makes of a sample of the input, and what is wrong with that."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from mahalo.assembly.assembler import MIXED, Assembler
from mahalo.config import Config
from mahalo.config.input import listed
from mahalo.config.section import duration_text
from mahalo.escaping import escape_controls
from mahalo.records.batch import NO_KEY, Batch, Reject
from mahalo.survey import layout
from mahalo.survey.cells import BatchReader

TOLERATED = 0.05
"""The share of records that may be rejected, mixed up or spread before that is a problem."""
MANY_FEATURES = 300
_LISTED_KEYS = 4
_LISTED_FEATURES = 6
_NO_FEATURES = Reject("no_features", "the record has no numeric feature")
_INFINITE = Reject("out_of_range", "a value is infinite")
_PARTITION_BY = {
    "telegraf": 'In Telegraf, set routing_tag = "{}" in [[outputs.kafka]]',
    "otlp": (
        "In the OpenTelemetry Collector, set partition_metrics_by_resource_attributes: true in the kafka exporter, "
        "and have a resourcedetection processor name the host"
    ),
    "collectd": "In collectd, set Key to the host's name in write_kafka's <Topic>",
    "other": "Have the producer use the key as the Kafka message key, or read a topic with one partition",
}

Stream = tuple[str, str]
"""A partition or file, and a key."""


class Example(NamedTuple):
    key: str
    time: float
    values: dict[str, float]

    def text(self) -> str:
        subject = [escape_controls(self.key)] if self.key else []
        if not np.isnan(self.time):
            subject.append(f"at {datetime.fromtimestamp(self.time, UTC):%Y-%m-%d %H:%M:%S} UTC")
        values = _some([f"{name} = {value:.6g}" for name, value in self.values.items()], _LISTED_FEATURES)
        return f"{' '.join(subject)}: {values}" if subject else values


class Summary:
    def __init__(self, config: Config, runs: Iterable[tuple[str, Batch]]) -> None:
        """`runs` are batches as they were read, each with the name of its partition or file."""
        self.records = 0
        self.rejects: Counter[str] = Counter()
        self.reject_examples: dict[str, str] = {}
        self.samples: Counter[str] = Counter()
        """The tally of assembly."""
        self.features: dict[str, None] = {}
        self.widths: Counter[int] = Counter()
        self.vectors: Counter[Stream] = Counter()
        self.example: Example | None = None
        self._settings = config.input
        self._spans: dict[Stream, tuple[float, float]] = {}
        assemblers: dict[str, Assembler] = defaultdict(lambda: Assembler(config))
        for source, batch in runs:
            self.records += len(batch)
            for vectors in assemblers[source].process(batch):
                self._add(source, vectors.batch)
        for source, assembler in assemblers.items():
            for vectors in assembler.finish():
                self._add(source, vectors.batch)
            self.samples += assembler.tally

    def _add(self, source: str, batch: Batch) -> None:
        present = np.isfinite(batch.values)
        rejects = dict.fromkeys(np.flatnonzero(~present.any(axis=1)).tolist(), _NO_FEATURES)
        rejects |= dict.fromkeys(np.flatnonzero(np.isinf(batch.values).any(axis=1)).tolist(), _INFINITE)
        rejects |= batch.rejects
        for reason, detail in rejects.values():
            self.rejects[reason] += 1
            self.reject_examples.setdefault(reason, detail)
        rows = np.delete(np.arange(len(batch)), list(rejects))
        if not len(rows):
            return
        self.features |= dict.fromkeys(batch.features[column] for column in np.flatnonzero(present[rows].any(axis=0)))
        widths = present[rows].sum(axis=1)
        self.widths.update(widths.tolist())
        for code, time in zip(batch.keys.codes[rows].tolist(), batch.times[rows].tolist(), strict=True):
            stream = source, batch.keys.names[code]
            self.vectors[stream] += 1
            first, last = self._spans.get(stream, (time, time))
            self._spans[stream] = min(first, time), max(last, time)
        if self.example is None or widths.max() > len(self.example.values):
            row = rows[widths.argmax()]
            values = {batch.features[column]: batch.values[row, column] for column in np.flatnonzero(present[row])}
            self.example = Example(batch.keys.at(row), float(batch.times[row]), values)

    def typical_gap(self) -> float | None:
        """Seconds between two vectors of a stream."""
        gaps = [
            (last - first) / (self.vectors[stream] - 1) for stream, (first, last) in self._spans.items() if last > first
        ]
        return float(np.median(gaps)) if gaps else None

    def facts(self) -> Iterator[tuple[str, str]]:
        """What was understood, by subject."""
        yield "keys", self._keys()
        yield "features", self._features()
        yield "interval", self._interval()
        yield "used", self._used()
        if self.example:
            yield "example", self.example.text()

    def _keys(self) -> str:
        keys = sorted({key for _, key in self.vectors} - {NO_KEY})
        return f"{len(keys):,}: {_some(keys, _LISTED_KEYS)}" if keys else "none, so all records are one stream"

    def _features(self) -> str:
        text = f"{len(self.features):,}: {_some(list(self.features), _LISTED_FEATURES)}"
        if len(self.features) > MANY_FEATURES and not self._settings.vector:
            text += ". So many hide a change in one; choose some with input.features"
        return text

    def _interval(self) -> str:
        settings = self._settings
        if settings.interval:
            waiting = duration_text(settings.allowed_lateness) if settings.allowed_lateness else "no time"
            return f"{duration_text(settings.interval)}, waiting {waiting} for late samples"
        gap = self.typical_gap()
        return "none: each record is a vector" + (f", about {gap:.3g} s after its key's last" if gap else "")

    def _used(self) -> str:
        unused = {}
        for reason, count in self.rejects.most_common():
            unused[f"rejected as {reason} ({escape_controls(self.reject_examples[reason])})"] = count
        unused["have no number, or are left out by the settings"] = self.samples["left_out"]
        unused["have a stray time"] = self.samples["stray"]
        used = self.records - sum(unused.values())
        what = "samples" if self._settings.interval else "records"
        details = "".join(f"; {count:,} {why}" for why, count in unused.items() if count)
        return f"{_percent(used, self.records)} of {self.records:,} {what}{details}"

    def problems(self, read: BatchReader | None = None) -> dict[str, str]:
        """By kind. With `read`, the records are also searched for a layout that the config overlooks."""
        found = {
            "narrow": read and self._overlooked(read),
            "mixed": mixed(self.samples["mixed"], self.records),
            "spread": self._spread(),
            "rejects": rejected(self.rejects, self.samples, self.records, self.reject_examples),
        }
        return {kind: text for kind, text in found.items() if text}

    def _overlooked(self, read: BatchReader) -> str | None:
        settings = self._settings
        if settings.interval or settings.format == "float32":
            return None
        proposed = layout.of_records(read, settings.model_copy(update={"ignore": []}))
        if "aggregate" in proposed:  # Events may well be judged one by one.
            return None
        telling = [name for role in ("metric", "key", "tags") if role in proposed for name in proposed[role].value]
        unheeded = [name for name in telling if name not in (*listed(settings.key), settings.mode)]
        if not unheeded and ("interval" not in proposed or "metric" in proposed):
            return None
        hint = f", which differ in {escape_controls(unheeded[0])}," if unheeded else ""
        return f"the records of several series{hint} are read as one; `mahalo init` proposes a config that fits"

    def _spread(self) -> str | None:
        """A key that has moved to another partition is in two as well, but not at the same time."""
        spans = defaultdict(list)
        for (_, key), span in self._spans.items():
            if key or self._settings.interval:  # Vectors without a key may share a baseline; parts of one may not.
                spans[key].append(span)
        spread = [key for key, own in spans.items() if _overlap(sorted(own))]
        if not spread:
            return None
        named = sorted(filter(None, spread))
        which = f"{len(named):,} of {len(spans):,} keys, such as {named[0]!r}," if named else "records without a key"
        return f"{which} arrive in several partitions, and each sees only a part. {self._partitioning_advice()}"

    def _partitioning_advice(self) -> str:
        settings = self._settings
        fields = {name.partition(".")[0] for name in (*self.features, *(settings.values or []))}
        if settings.format == "influx" or "fields" in fields:
            return _PARTITION_BY["telegraf"].format((listed(settings.key) or ["host"])[0].removeprefix("tags."))
        if settings.value_names == "dsnames" or fields >= {"values", "interval"}:
            return _PARTITION_BY["collectd"]
        return _PARTITION_BY.get(settings.format, _PARTITION_BY["other"])


def rejected(rejects: Counter[str], samples: Counter[str], records: int, examples: dict[str, str]) -> str | None:
    """The problem, if too many of the records are rejected. Tombstones are ordinary in a compacted topic."""
    if samples["left_out"] == records > 0:
        return "no sample has a number that the settings take; check input.values, features, only and exclude"
    faults = rejects + Counter(stray=samples["stray"])
    del faults["tombstone"]
    if faults.total() <= TOLERATED * records:
        return None
    [(reason, _)] = faults.most_common(1)
    example = f": {escape_controls(examples[reason])}" if reason in examples else ""
    advice = "; `mahalo init` may find a config that fits" if faults.total() > records / 2 else ""
    return f"{_percent(faults.total(), records)} of the records are rejected, mostly as {reason}{example}{advice}"


def mixed(count: int, records: int) -> str | None:
    return f"{_percent(count, records)} of the samples {MIXED}" if count > TOLERATED * records else None


def _overlap(spans: list[tuple[float, float]]) -> bool:
    return any(later[0] < earlier[1] or later == earlier for earlier, later in pairwise(spans))


def _some(items: list[str], most: int) -> str:
    """A few from all over the list."""
    shown = items[:: -(-len(items) // most) or 1]
    more = f" and {len(items) - len(shown):,} more" if len(shown) < len(items) else ""
    return escape_controls(", ".join(shown)) + more


def _percent(part: int, whole: int) -> str:
    """Rounded down, so that 100% means all."""
    return f"{min(1000 * part // max(whole, 1), 1000) / 10:g}%"
