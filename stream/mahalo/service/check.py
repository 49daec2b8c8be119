"""What `mahalo check` finds out. It creates, commits and sends nothing."""

from collections import Counter
from collections.abc import Iterator
from datetime import timedelta
from typing import Literal, NamedTuple

import numpy as np

from mahalo import memory
from mahalo.config import Config
from mahalo.errors import ServiceError
from mahalo.kafka import names, permissions, reader
from mahalo.kafka.cluster import Cluster
from mahalo.model.fleet import warmup_records
from mahalo.notify.receivers import senders
from mahalo.records.batch import Batch
from mahalo.state.archive import load_reference

SAMPLE_MESSAGES = 50_000
"""Over all partitions."""


class Finding(NamedTuple):
    verdict: Literal["ok", "note", "FAIL"]
    subject: str
    text: str


class _Survey:
    """What the topic's latest records are like. A stream is a key in one partition."""

    def __init__(self) -> None:
        self.rejects: Counter[str] = Counter()
        self.reject_examples: dict[str, str] = {}
        self.features: set[str] = set()
        self.widths: Counter[int] = Counter()
        self.records: Counter[tuple[str, str]] = Counter()
        """By stream."""
        self._first_time: dict[tuple[str, str], float] = {}
        self._last_time: dict[tuple[str, str], float] = {}

    def add(self, source: str, batch: Batch) -> None:
        for reason, detail in batch.rejects.values():
            self.rejects[reason] += 1
            self.reject_examples.setdefault(reason, detail)
        usable = batch.take(np.delete(np.arange(len(batch)), list(batch.rejects)))
        present = np.isfinite(usable.values)
        self.features.update(usable.features[column] for column in np.flatnonzero(present.any(axis=0)))
        self.widths.update(present.sum(axis=1).tolist())
        for code, time in zip(usable.keys.codes.tolist(), usable.times.tolist(), strict=True):
            stream = source, usable.keys.names[code]
            self.records[stream] += 1
            self._first_time.setdefault(stream, time)
            self._last_time[stream] = time

    def typical_gap(self) -> float | None:
        """Seconds between two records of a stream."""
        gaps = [
            (self._last_time[stream] - self._first_time[stream]) / (count - 1)
            for stream, count in self.records.items()
            if self._last_time[stream] > self._first_time[stream]
        ]
        return float(np.median(gaps)) if gaps else None


def findings(config: Config) -> Iterator[Finding]:
    load_reference(config)
    receivers = senders(config)
    yield Finding("ok", "config", f"detector {config.name}, receivers: {len(receivers)}")

    topic = names.input_topic(config)
    partitions = Cluster(config.kafka).partition_count(topic)
    yield Finding("ok", "connection", f"{', '.join(config.kafka.brokers)}; partitions of {topic}: {partitions}")

    missing = [Finding("FAIL", "permissions", text) for text in permissions.missing(config)]
    allowed = Finding("ok", "permissions", f"group {names.group(config)} may use its topics and transactions")
    yield from missing or [allowed]

    survey = _Survey()
    try:
        for source, batch, _ in reader.read(config, last=SAMPLE_MESSAGES // partitions + 1):
            survey.add(source, batch)
    except ServiceError as error:
        yield Finding("FAIL", "records", str(error))
        return
    yield from _about_records(survey)
    if survey.records:
        yield from _estimates(config, survey, partitions)


def _about_records(survey: _Survey) -> Iterator[Finding]:
    usable = survey.records.total()
    for reason, count in survey.rejects.most_common():
        share = f"{count} of {usable + survey.rejects.total()}"
        example = survey.reject_examples[reason]
        yield Finding("note" if usable else "FAIL", "records", f"{share} are rejected as {reason}: {example!r}")
    if not usable:
        yield Finding("note", "records", "there is no usable record to estimate from")
        return
    partitions_by_key = Counter(key for _, key in survey.records if key)
    keys = len(partitions_by_key) or "no"
    yield Finding("ok", "records", f"the latest {usable} have {keys} keys and {len(survey.features)} features")
    if spread := [key for key, partitions in partitions_by_key.items() if partitions > 1]:
        advice = "each learns its own baseline. Have the producer use the key as the Kafka message key"
        yield Finding("note", "keys", f"{len(spread)}, such as {spread[0]!r}, arrive in several partitions; {advice}")


def _estimates(config: Config, survey: _Survey, partitions: int) -> Iterator[Finding]:
    [(width, _)] = survey.widths.most_common(1)
    each = memory.charge(config, width)
    share = config.for_partition(partitions).state.max_memory
    [(fullest, keys)] = Counter(source for source, _ in survey.records).most_common(1)
    room = f"room for {share // each} a partition within state.max_memory ({_size(config.state.max_memory)})"
    text = f"{_size(each)} a key: {_size(each * len(survey.records))} for those seen, and {room}"
    if keys * each > share:
        yield Finding("FAIL", "memory", f"{text}; {fullest} has {keys}, which needs {_size(keys * each * partitions)}")
    else:
        yield Finding("ok", "memory", text)

    needed = warmup_records(config, width)
    gap = survey.typical_gap()
    pace = f", or {timedelta(seconds=round(needed * gap))} at the present rate" if gap else ""
    more = "" if config.model.warmup else ", more if they are autocorrelated"
    yield Finding("ok", "warm-up", f"{needed} records a key{pace}{more}; what the topic already holds counts")


def _size(count: float) -> str:
    for unit, scale in ("GB", 1e9), ("MB", 1e6):
        if count >= scale:
            return f"{count / scale:.1f} {unit}"
    return f"{count / 1e3:.1f} KB"
