"""What `mahalo check` finds out. It creates, commits and sends nothing."""

from collections import Counter
from collections.abc import Iterator
from datetime import timedelta
from typing import Literal, NamedTuple

from mahalo import memory
from mahalo.admission import DEFAULT_KEYS
from mahalo.config import Config
from mahalo.errors import ServiceError, UserError
from mahalo.kafka import names, permissions, reader, store, topics
from mahalo.kafka.cluster import Cluster
from mahalo.model.fleet import warmup_records
from mahalo.notify.receivers import senders
from mahalo.pipeline import Pipeline
from mahalo.service import descriptors
from mahalo.service.journal import Journal
from mahalo.service.recovery import RELEARN_ADVICE, load_base
from mahalo.state.archive import load_reference
from mahalo.state.snapshot import Key, UnusableState, loads
from mahalo.survey.summary import Summary
from mahalo.survey.topic import TopicSample

SAMPLE_MESSAGES = 50_000
"""Over all partitions."""


class Finding(NamedTuple):
    verdict: Literal["ok", "note", "FAIL"]
    subject: str
    text: str


def access(config: Config) -> Iterator[Finding]:
    """Rehearses the start of `run`, up to where it joins its group."""
    load_reference(config)
    receivers = senders(config)
    yield Finding("ok", "config", f"detector {config.name}, receivers: {len(receivers)}")

    cluster = Cluster(config.kafka)
    topic = names.input_topic(config)
    partitions = cluster.partition_count(topic)
    yield Finding("ok", "connection", f"{', '.join(config.kafka.brokers)}; partitions of {topic}: {partitions}")

    missing = [Finding("FAIL", "permissions", text) for text in permissions.missing(config)]
    allowed = Finding("ok", "permissions", f"group {names.group(config)} may use its topics and transactions")
    yield from missing or [allowed]

    unfit = []
    for wanted in topics.own(config, partitions) + topics.outputs(config, partitions):
        try:
            topics.prepare(cluster, config, wanted, rehearse=True)
        except (UserError, ServiceError) as error:
            unfit.append(Finding("FAIL", "topics", str(error)))
    yield from unfit or [Finding("ok", "topics", "each is fit for its job, or can be created")]


def findings(config: Config) -> Iterator[Finding]:
    yield from access(config)
    cluster = Cluster(config.kafka)
    partitions = cluster.partition_count(names.input_topic(config))
    try:
        yield from (Finding("note", "topics", text) for text in topics.weakly_replicated(cluster, config))
        yield _stored_state(cluster, config)
    except (UserError, ServiceError) as error:
        yield Finding("FAIL", "state", str(error))
    try:
        descriptors.require_room(partitions, cluster.broker_count())
    except UserError as error:
        yield Finding("FAIL", "open files", str(error))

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


def _stored_state(cluster: Cluster, config: Config) -> Finding:
    """Loads each partition's snapshots as a recovery would, and holds one key's model at a time."""
    state_topic = store.topic(config)
    keys = 0
    changed: dict[str, None] = {}
    partitions = cluster.partition_count(names.input_topic(config))
    own = config.for_partition(partitions)
    for partition in range(min(cluster.describe([state_topic])[state_topic].partitions, partitions)):
        if not (snapshots := store.read(cluster, config, partition)):
            continue
        journal = Journal(Pipeline(own, names.source(names.input_topic(config), partition)))
        try:
            _, head = load_base(journal, snapshots)
            for name in [name for name in snapshots if name.startswith(store.KEY)]:
                key = loads(snapshots.pop(name), Key)
                journal.restore_key(key)
                journal.pipeline.models.reset(key.name)
                keys += 1
        except UnusableState as error:
            raise UserError(f"cannot use the state of {journal.pipeline.source}: {error}. {RELEARN_ADVICE}") from None
        changed |= dict.fromkeys(journal.recovered(head.offset, own))
    if changed:
        return Finding("note", "state", f"{keys} stored keys carry on with other settings: {'; '.join(changed)}")
    return Finding("ok", "state", f"{keys} stored keys carry on" if keys else "no key is stored yet")


def _estimates(config: Config, summary: Summary, partitions: int) -> Iterator[Finding]:
    [(width, _)] = summary.widths.most_common(1)
    each = memory.charge(config, width)
    share = config.for_partition(partitions).state.max_memory
    [(fullest, keys)] = Counter(source for source, _ in summary.vectors).most_common(1)
    fitting = min(share // each, config.state.max_keys or DEFAULT_KEYS)
    room = f"room for {fitting} a partition within state.max_keys and max_memory ({_size(config.state.max_memory)})"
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
