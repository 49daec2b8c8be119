"""What `mahalo check` finds out. It creates, commits and sends nothing."""

from collections import Counter
from collections.abc import Iterator
from datetime import timedelta
from typing import Literal, NamedTuple

import numpy as np
from kafka import KafkaAdminClient, TopicPartition, errors

from mahalo.admission import capacity
from mahalo.config import Config
from mahalo.errors import ServiceError
from mahalo.kafka import client, control, reader, store
from mahalo.kafka.connection import CONNECT_MS
from mahalo.model.fleet import key_bytes, warmup_records
from mahalo.notify.receivers import senders
from mahalo.state.archive import load_reference

SAMPLE = 50_000
"""Messages, over all partitions."""


class Finding(NamedTuple):
    verdict: Literal["ok", "note", "FAIL"]
    subject: str
    text: str


def findings(config: Config) -> Iterator[Finding]:
    load_reference(config)
    yield Finding("ok", "config", f"detector {config.name}, receivers: {len(senders(config, lambda *_: None))}")
    topic = client.input_topic(config)
    with client.admin(config.kafka) as cluster:
        partitions = client.partitions(cluster, topic)
        yield Finding(
            "ok", "connection", f"{', '.join(config.kafka.brokers)}; partitions of {topic}: {len(partitions)}"
        )
        missing = list(_missing_permissions(config, cluster, partitions[0]))
    yield from (Finding("FAIL", "permissions", text) for text in missing)
    if not missing:
        yield Finding("ok", "permissions", f"group {client.group(config)} may use its topics and transactions")
    try:
        yield from _estimates(config, len(partitions))
    except ServiceError as error:
        yield Finding("FAIL", "records", str(error))


def _missing_permissions(config: Config, cluster: KafkaAdminClient, partition: TopicPartition) -> Iterator[str]:
    own = [store.topic(config), control.topic(config), *(client.own_topic(config, n) for n in ("labels", "signatures"))]
    outputs = [config.kafka.results_topic, config.kafka.dead_letter_topic, *(to.topic for to in config.notify)]
    needs = {partition.topic: {"READ"}} | {topic: {"READ", "WRITE"} for topic in own}
    needs |= {topic: {"WRITE"} for topic in outputs if topic}
    with client.explained("describe the topics"):
        for description in cluster.describe_topics(list(needs)):
            topic, problem = description["name"], errors.for_code(description["error_code"])
            if problem is errors.UnknownTopicOrPartitionError:
                (answer,) = cluster.create_topics([topic], validate_only=True, raise_errors=False)["topics"]
                if answer["error_code"]:
                    yield f"topic {topic} does not exist and cannot be created: {answer['error_message']}"
            elif lacking := needs[topic] - set(description["authorized_operations"] or ()):
                yield f"{' and '.join(sorted(lacking)).title()} on topic {topic} is missing"
    group, transactional_id = client.group(config), f"{store.topic(config)}-check"  # A member's id would fence it.
    try:
        with client.consumer(config.kafka, group_id=group) as member, client.explained(f"use group {group}"):
            member.committed(partition, timeout_ms=CONNECT_MS)
    except ServiceError as error:
        yield str(error)
    writer = client.producer(config.kafka, transactional_id=transactional_id)
    try:
        with client.explained(f"use transactional ids that start with {store.topic(config)}-"):
            writer.init_transactions()
    except ServiceError as error:
        yield str(error)
    finally:
        client.close(writer)


def _estimates(config: Config, partitions: int) -> Iterator[Finding]:
    rejects, example = Counter[str](), dict[str, str]()
    features = set[str]()
    counts, first, last = Counter[tuple[str, str]](), dict[tuple[str, str], float](), dict[tuple[str, str], float]()
    widths = Counter[int]()
    for source, batch in reader.read(config, last=SAMPLE // partitions + 1):
        for reason, detail in batch.rejects.values():
            rejects[reason] += 1
            example.setdefault(reason, detail)
        usable = batch.take(np.delete(np.arange(len(batch)), list(batch.rejects)))
        present = np.isfinite(usable.values)
        features.update(usable.features[column] for column in np.flatnonzero(present.any(axis=0)))
        widths.update(present.sum(axis=1).tolist())
        for code, time in zip(usable.keys.codes.tolist(), usable.times.tolist(), strict=True):
            stream = source, usable.keys.names[code]
            counts[stream] += 1
            first[stream], last[stream] = first.get(stream, time), time
    for reason, count in rejects.most_common():
        share = f"{count} of {counts.total() + rejects.total()}"
        yield Finding("note" if counts else "FAIL", "records", f"{share} are rejected as {reason}: {example[reason]!r}")
    if not counts:
        yield Finding("note", "records", "there is no usable record to estimate from")
        return
    keys, width = Counter(key for _, key in counts if key), widths.most_common(1)[0][0]
    yield Finding(
        "ok", "records", f"the latest {counts.total()} have {len(keys) or 'no'} keys and {len(features)} features"
    )
    if spread := [key for key, places in keys.items() if places > 1]:
        advice = "each learns its own baseline. Have the producer use the key as the Kafka message key"
        yield Finding("note", "keys", f"{len(spread)}, such as {spread[0]!r}, arrive in several partitions; {advice}")
    each, seen, most = (_size(key_bytes(config, width) * n) for n in (1, len(counts), capacity(config, width)))
    yield Finding("ok", "memory", f"{each} a key: {seen} for those seen, {most} a partition at state.max_keys")
    needed = warmup_records(config, width)
    gaps = [(last[stream] - first[stream]) / (count - 1) for stream, count in counts.items() if count > 1]
    gaps = [gap for gap in gaps if gap > 0]
    pace = f", or {timedelta(seconds=round(needed * float(np.median(gaps))))} at the present rate" if gaps else ""
    more = "" if config.model.warmup else ", more if they are autocorrelated"
    yield Finding("ok", "warm-up", f"{needed} records a key{pace}{more}; what the topic already holds counts")


def _size(count: float) -> str:
    unit, scale = next(((unit, scale) for unit, scale in (("GB", 1e9), ("MB", 1e6)) if count >= scale), ("KB", 1e3))
    return f"{count / scale:.1f} {unit}"
