"""The state topic: compacted, with one partition for each partition of the input."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence

from mahalo.config import Config
from mahalo.errors import UserError
from mahalo.kafka import control, names
from mahalo.kafka.cluster import Cluster, GroupOffset, Outgoing
from mahalo.kafka.group import Membership
from mahalo.state.snapshot import Base, Key, dumps, loads

# The names of a partition's snapshots. A key's is KEY followed by the key.
HEAD = "head"
BASE = "base"
KEY = "key/"
MARKS = "marks"
OUTBOX = "outbox"

CHUNK_BYTES = 900_000
"""Brokers take messages of up to 1 MB by default."""
FETCH_BYTES = 16 << 20
TOPIC_CONFIGS = {
    "cleanup.policy": "compact",
    # A restart reads the whole topic, so outdated snapshots should go soon.
    "segment.bytes": str(64 << 20),
    "segment.ms": str(10 * 60_000),
    "min.cleanable.dirty.ratio": "0.1",
}

Writes = dict[str, object]
"""Snapshots by name. None deletes one."""


def topic(config: Config) -> str:
    return config.state.topic or names.own_topic(config, "state")


def prepare(cluster: Cluster, config: Config, partitions: int) -> None:
    """See that the state topic exists, is compacted and has enough partitions."""
    name = topic(config)
    existing = cluster.ensure_topic(name, partitions, TOPIC_CONFIGS)
    if cluster.cleanup_policy(name) not in ("compact", None):
        raise UserError(f"topic {name} would lose state: its cleanup.policy must be compact")
    if existing < partitions:
        cluster.grow_topic(name, partitions)


def stored(config: Config) -> Iterator[tuple[str, Base, Iterator[Key]]]:
    """The group's stored keys, by partition of the input. It changes nothing and disturbs no member."""
    cluster = Cluster(config.kafka)
    for partition in range(cluster.partition_count(topic(config))):
        snapshots, _ = _read(cluster, topic(config), partition, progress=lambda: None)
        if BASE in snapshots:
            keys = (loads(data, Key) for name, data in snapshots.items() if name.startswith(KEY))
            yield names.source(names.input_topic(config), partition), loads(snapshots[BASE], Base), keys


class StateStore:
    """The right to write one partition's state. Taking it fences every earlier holder and undoes its open commit."""

    def __init__(self, cluster: Cluster, config: Config, partition: int) -> None:
        self._cluster = cluster
        self._partition = partition
        self._topic = topic(config)
        self._input_topic = names.input_topic(config)
        self._control_topic = control.topic(config)
        self._chunk_counts: dict[str, int] = {}
        self._writer = cluster.transactional_writer(f"{self._topic}-{partition}")

    def take(self, progress: Callable[[], None]) -> dict[str, bytes]:
        """Become the only writer, then read all snapshots by name."""
        progress()
        self._writer.fence()
        snapshots, self._chunk_counts = _read(self._cluster, self._topic, self._partition, progress)
        return snapshots

    def commit(
        self, writes: Writes, notes: Sequence[control.Note] = (), position: tuple[int, Membership] | None = None
    ) -> bool:
        """Store snapshots, notes and the group's offset in one transaction. False if a rebalance came in between."""
        chunks = {name: _chunks(value) for name, value in writes.items()}
        messages = [Outgoing(self._control_topic, 0, None, control.encode(note)) for note in notes]
        for name, parts in chunks.items():
            # Tombstones delete what a longer snapshot of the same name left behind.
            tombstones = [None] * (self._chunk_counts.get(name, 0) - len(parts))
            for index, part in enumerate([*parts, *tombstones]):
                messages.append(Outgoing(self._topic, self._partition, f"{name}#{index}".encode(), part))
        offset = GroupOffset(self._input_topic, self._partition, *position) if position else None
        task = f"commit {names.source(self._input_topic, self._partition)} to topic {self._topic}"
        if not self._writer.commit(messages, offset, task):
            return False
        for name, parts in chunks.items():
            if parts:
                self._chunk_counts[name] = len(parts)
            else:
                self._chunk_counts.pop(name, None)
        return True

    def close(self) -> None:
        self._writer.close()


def _chunks(value: object) -> list[bytes]:
    data = b"" if value is None else dumps(value)
    return [data[start : start + CHUNK_BYTES] for start in range(0, len(data), CHUNK_BYTES)]


def _read(
    cluster: Cluster, topic: str, partition: int, progress: Callable[[], None]
) -> tuple[dict[str, bytes], dict[str, int]]:
    """Snapshots by name, and the number of chunks that each has."""
    chunks: defaultdict[str, dict[int, bytes]] = defaultdict(dict)
    with cluster.reader(topic, partition, fetch_bytes=FETCH_BYTES) as reader:
        for messages in reader.read_all():
            progress()
            for message in messages:
                name, _, index = (message.key or b"").decode(errors="replace").rpartition("#")
                if not index.isdecimal():
                    raise UserError(f"topic {topic} holds messages that are not Mahalo's; set state.topic")
                if message.value is None:
                    chunks[name].pop(int(index), None)
                else:
                    chunks[name][int(index)] = message.value
    counts = {name: max(parts) + 1 for name, parts in chunks.items() if parts}
    snapshots = {}
    for name in counts:
        parts = chunks.pop(name)  # So that the partition's state is not in memory twice.
        snapshots[name] = b"".join(parts[index] for index in sorted(parts))
    return snapshots, counts
