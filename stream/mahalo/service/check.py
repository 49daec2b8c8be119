"""What `mahalo check` finds out. It creates, commits and sends nothing."""

from collections import Counter
from collections.abc import Iterator
from datetime import timedelta
from typing import Literal, NamedTuple

from mahalo import memory
from mahalo.config import Config
from mahalo.errors import ServiceError
from mahalo.kafka import names, permissions, reader
from mahalo.kafka.cluster import Cluster
from mahalo.model.fleet import warmup_records
from mahalo.notify.receivers import senders
from mahalo.state.archive import load_reference
from mahalo.survey.summary import Summary
from mahalo.survey.topic import TopicSample

SAMPLE_MESSAGES = 50_000
"""Over all partitions."""


class Finding(NamedTuple):
    verdict: Literal["ok", "note", "FAIL"]
    subject: str
    text: str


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

    try:
        sample = TopicSample(reader.latest(config, SAMPLE_MESSAGES))
        summary = Summary(config, sample.runs(config.input))
        problems = summary.problems(sample.read)
    except ServiceError as error:
        yield Finding("FAIL", "records", str(error))
        return
    if summary.vectors:
        yield from _estimates(config, summary, partitions)
        yield from (Finding("ok", subject, text) for subject, text in summary.facts())
    else:
        yield Finding("note", "records", "there is no usable record to estimate from")
    yield from (Finding("FAIL", kind, text) for kind, text in problems.items())


def _estimates(config: Config, summary: Summary, partitions: int) -> Iterator[Finding]:
    [(width, _)] = summary.widths.most_common(1)
    each = memory.charge(config, width)
    share = config.for_partition(partitions).state.max_memory
    [(fullest, keys)] = Counter(source for source, _ in summary.vectors).most_common(1)
    room = f"room for {share // each} a partition within state.max_memory ({_size(config.state.max_memory)})"
    text = f"{_size(each)} a key: {_size(each * len(summary.vectors))} for those seen, and {room}"
    if keys * each > share:
        yield Finding("FAIL", "memory", f"{text}; {fullest} has {keys}, which needs {_size(keys * each * partitions)}")
    else:
        yield Finding("ok", "memory", text)

    needed = warmup_records(config, width)
    gap = summary.typical_gap()
    pace = f", or {timedelta(seconds=round(needed * gap))} at the present rate" if gap else ""
    more = "" if config.model.warmup else ", more if they are autocorrelated"
    yield Finding("ok", "warm-up", f"{needed} records a key{pace}{more}; what the topic already holds counts")


def _size(count: float) -> str:
    for unit, scale in ("GB", 1e9), ("MB", 1e6):
        if count >= scale:
            return f"{count / scale:.1f} {unit}"
    return f"{count / 1e3:.1f} KB"
