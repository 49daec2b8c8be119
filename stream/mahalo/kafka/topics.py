"""The topics that Mahalo writes to, and what each must be like. `run` prepares them, and `check` rehearses that."""

from collections.abc import Iterator

from mahalo.config import Config
from mahalo.errors import UserError
from mahalo.kafka import names
from mahalo.kafka.cluster import Cluster, NewTopic

CONTROL_RETENTION = 86_400
"""Seconds for which a command waits for a partition that has no owner."""
_COMPACT = {"cleanup.policy": "compact"}
_SEGMENT_BYTES = str(64 << 20)


def state(config: Config, partitions: int) -> NewTopic:
    # A restart reads the whole topic, so outdated snapshots should go soon.
    eager = {"segment.bytes": _SEGMENT_BYTES, "segment.ms": str(10 * 60_000), "min.cleanable.dirty.ratio": "0.1"}
    return NewTopic(names.state_topic(config), partitions, needed=_COMPACT, preferred=eager, grows=True)


def labels(config: Config) -> NewTopic:
    return NewTopic(names.own_topic(config, "labels"), needed=_COMPACT)


def own(config: Config, partitions: int) -> list[NewTopic]:
    """Those that it also reads. `partitions` are the input's."""
    control = NewTopic(
        names.own_topic(config, "control"),
        needed={"cleanup.policy": "delete"},
        preferred={"retention.ms": str(CONTROL_RETENTION * 1000)},
    )
    recent = {
        "cleanup.policy": "compact,delete",
        "retention.ms": str(30 * 86_400_000),
        "retention.bytes": _SEGMENT_BYTES,
        "segment.bytes": _SEGMENT_BYTES,
    }
    signatures = NewTopic(names.own_topic(config, "signatures"), preferred=recent)
    return [state(config, partitions), control, labels(config), signatures]


def outputs(config: Config, partitions: int) -> list[NewTopic]:
    by_partition = config.kafka.results_topic, config.kafka.dead_letter_topic
    wanted = [NewTopic(name, partitions) for name in by_partition if name]
    return wanted + [NewTopic(receiver.topic) for receiver in config.notify if receiver.topic]


def prepare(cluster: Cluster, config: Config, wanted: NewTopic, *, rehearse: bool = False) -> None:
    """See that the topic exists and is fit for its job. A rehearsal raises the same errors, and changes nothing."""
    partitions = cluster.describe([wanted.name])[wanted.name].partitions
    created = {} if partitions else cluster.create_topic(wanted, rehearse=rehearse)
    if wanted.needed == _COMPACT:
        configs = created if rehearse and not partitions else cluster.topic_configs(wanted.name)
        _require_compaction(config, wanted.name, configs.get("cleanup.policy"))
    if wanted.grows and 0 < partitions < wanted.partitions:
        cluster.grow_topic(wanted.name, wanted.partitions, rehearse=rehearse)


def weakly_replicated(cluster: Cluster, config: Config) -> Iterator[str]:
    """A sentence for each of Mahalo's own topics that would be lost more easily than the input."""
    input_topic = names.input_topic(config)
    found = cluster.describe([input_topic, *(each.name for each in own(config, 1))])
    wanted = found[input_topic].replicas
    for name, topic in found.items():
        if 0 < topic.replicas < wanted:
            yield f"topic {name} has a replication factor of {topic.replicas}, and the input {wanted}: raise it"


def _require_compaction(config: Config, topic: str, policy: str | None) -> None:
    if policy is None and not config.kafka.assume_compacted:
        raise UserError(
            f"cannot see whether topic {topic} is compacted, and it would lose what it holds if not: allow "
            "DescribeConfigs on it, or make sure that its cleanup.policy is compact and set kafka.assume_compacted"
        )
    if policy not in (None, "compact"):
        raise UserError(f"topic {topic} would lose what it holds: its cleanup.policy is {policy}, and must be compact")
