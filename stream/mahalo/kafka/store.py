"""The state topic: compacted, with one partition for each partition of the input."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from mahalo.config import Config
from mahalo.errors import UserError
from mahalo.kafka import control, names, topics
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
CAUTIOUS_MESSAGE_BYTES = 64_000
"""Assumed for a topic whose settings may not be seen."""
CHUNK_SHARE = 0.9
MAX_NAME_BYTES = 1200
"""A topic's limit also counts a chunk's name, its framing, and what compression adds to random data."""
BATCH_BYTES = 256 << 10
FETCH_BYTES = 16 << 20

Writes = dict[str, object]
"""Snapshots by name. None deletes one."""


def topic(config: Config) -> str:
    return names.state_topic(config)


def prepare(cluster: Cluster, config: Config, partitions: int) -> None:
    topics.prepare(cluster, config, topics.state(config, partitions))


def read(cluster: Cluster, config: Config, partition: int) -> dict[str, bytes]:
    """A partition's snapshots by name. It changes nothing and disturbs no member."""
    return _read(cluster, topic(config), partition, progress=lambda: None)[0]


def stored(config: Config) -> Iterator[tuple[str, Base, Iterator[Key]]]:
    """The group's stored keys, by partition of the input. It changes nothing and disturbs no member."""
    cluster = Cluster(config.kafka)
    for partition in range(cluster.partition_count(topic(config))):
        snapshots = read(cluster, config, partition)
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
        limit = int(cluster.topic_configs(self._topic).get("max.message.bytes", CAUTIOUS_MESSAGE_BYTES))
        self._chunk_bytes = min(CHUNK_BYTES, max(int(CHUNK_SHARE * limit) - MAX_NAME_BYTES, limit // 2, 1))
        self._writer = cluster.transactional_writer(f"{self._topic}-{partition}", min(self._chunk_bytes, BATCH_BYTES))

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
        chunks = {name: _chunks(value, self._chunk_bytes) for name, value in writes.items()}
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


def _chunks(value: object, size: int) -> list[bytes]:
    data = b"" if value is None else dumps(value)
    return [data[start : start + size] for start in range(0, len(data), size)]


def _read(
    cluster: Cluster, topic: str, partition: int, progress: Callable[[], None]
) -> tuple[dict[str, bytes], dict[str, int]]:
    """Snapshots by name, and the number of chunks that each has."""
    snapshots: dict[str, Any] = {}
    indexes: defaultdict[str, set[int]] = defaultdict(set)
    with cluster.reader(topic, partition, fetch_bytes=FETCH_BYTES) as reader:
        for messages in reader.read_all():
            progress()
            for message in messages:
                name, _, index = (message.key or b"").decode(errors="replace").rpartition("#")
                if not index.isdecimal():
                    raise UserError(f"topic {topic} holds messages that are not Mahalo's; set state.topic")
                if message.value is None:
                    indexes[name].discard(int(index))
                    if not indexes[name]:
                        snapshots.pop(name, None)
                    continue
                indexes[name].add(int(index))
                # A snapshot's chunks are written together and in order. Joining them as they come keeps the
                # partition's state from being in memory twice.
                if int(index) == 0 or name not in snapshots:
                    snapshots[name] = bytearray()
                snapshots[name] += message.value
    counts = {name: max(held) + 1 for name, held in indexes.items() if held}
    return snapshots, counts
