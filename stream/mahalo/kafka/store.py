"""The state topic: compacted, with one partition for each partition of the input."""

import threading
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Any

from kafka import ConsumerGroupMetadata, OffsetAndMetadata, TopicPartition, errors
from kafka.admin import ConfigResource

from mahalo.config import Config
from mahalo.errors import UserError
from mahalo.kafka import client, control
from mahalo.service.journal import BASE, KEY, Writes
from mahalo.state.snapshot import Base, Key, dumps, loads

CHUNK_BYTES = 900_000
"""Brokers take messages of up to 1 MB by default."""
TOPIC_CONFIGS = {
    "cleanup.policy": "compact",
    # A restart reads the whole topic, so outdated snapshots should go soon.
    "segment.bytes": str(64 << 20),
    "segment.ms": str(10 * 60_000),
    "min.cleanable.dirty.ratio": "0.1",
}


def topic(config: Config) -> str:
    return config.state.topic or client.own_topic(config, "state")


def prepare(config: Config, count: int) -> None:
    """See that the state topic exists, is compacted and has `count` partitions."""
    name = topic(config)
    existing = client.ensure_topic(config.kafka, name, count, TOPIC_CONFIGS)
    if cleanup_policy(config, name) not in ("compact", None):
        raise UserError(f"topic {name} would lose state: its cleanup.policy must be compact")
    if existing < count:
        task = f"give topic {name} {count} partitions, which needs the Alter permission"
        with client.admin(config.kafka) as cluster, client.explained(task), suppress(errors.InvalidPartitionsError):
            cluster.create_partitions({name: count})  # Another member may have been quicker.


def cleanup_policy(config: Config, name: str) -> str | None:
    """None if it may not be seen."""
    with client.admin(config.kafka) as cluster, client.explained(f"describe topic {name}"):
        found = cluster.describe_configs([ConfigResource("topic", name)], config_filter="all")
    policy: str | None = found.get("topic", {}).get(name, {}).get("cleanup.policy", {}).get("value")
    return policy


def stored(config: Config) -> Iterator[tuple[str, Base, Iterator[Key]]]:
    """The group's stored keys, by partition of the input. It changes nothing and disturbs no member."""
    with client.admin(config.kafka) as cluster:
        partitions = client.partitions(cluster, topic(config))
    for partition in partitions:
        snapshots, _ = _read(config, partition, lambda: None)
        if BASE in snapshots:
            source = client.source(TopicPartition(client.input_topic(config), partition.partition))
            keys = (loads(data, Key) for name, data in snapshots.items() if name.startswith(KEY))
            yield source, loads(snapshots[BASE], Base), keys


class Store:
    """The right to write one partition's state. Taking it fences every earlier holder and undoes its open commit."""

    def __init__(self, config: Config, partition: TopicPartition) -> None:
        self._config, self._input = config, partition
        self._own = TopicPartition(topic(config), partition.partition)
        self._chunks: Counter[str] = Counter()
        self._producer = client.producer(
            config.kafka,
            transactional_id=f"{self._own.topic}-{partition.partition}",
            compression_type="lz4",
            retry_backoff_ms=20,
        )

    def take(self, progress: Callable[[], None]) -> dict[str, bytes]:
        """Become the only writer, then read all snapshots by name."""
        progress()
        with client.explained(f"begin transactions as {self._own.topic}-{self._own.partition}"):
            self._producer.init_transactions()
        snapshots, self._chunks = _read(self._config, self._own, progress)
        return snapshots

    def commit(
        self,
        writes: Writes,
        notes: Sequence[control.Note] = (),
        position: tuple[int, ConsumerGroupMetadata] | None = None,
    ) -> bool:
        """Store snapshots, notes and the group's offset in one transaction. False if a rebalance came in between."""
        with client.explained(f"commit {client.source(self._input)} to topic {self._own.topic}"):
            self._producer.begin_transaction()
            sent = [self._producer.send(control.topic(self._config), control.encode(it), partition=0) for it in notes]
            chunks = {name: self._send(name, value, sent) for name, value in writes.items()}
            for future in sent:
                future.get(client.PATIENCE)
            try:
                if position:
                    offset, member = position
                    self._producer.send_offsets_to_transaction({self._input: OffsetAndMetadata(offset, "", -1)}, member)
            except errors.CommitFailedError:
                self._producer.abort_transaction()
                return False
            self._producer.commit_transaction()
        for name, count in chunks.items():
            del self._chunks[name]
            self._chunks.update({name: count} if count else {})
        return True

    def close(self) -> None:
        """Returns at once."""
        threading.Thread(target=client.close, args=[self._producer], daemon=True).start()

    def _send(self, name: str, value: object, sent: list[Any]) -> int:
        data = b"" if value is None else dumps(value)
        parts = [data[start : start + CHUNK_BYTES] for start in range(0, len(data), CHUNK_BYTES)]
        for index in range(max(len(parts), self._chunks[name])):
            key, part = f"{name}#{index}".encode(), parts[index] if index < len(parts) else None
            sent.append(self._producer.send(self._own.topic, part, key, partition=self._own.partition))
        return len(parts)


def _read(
    config: Config, partition: TopicPartition, progress: Callable[[], None]
) -> tuple[dict[str, bytes], Counter[str]]:
    """Snapshots by name, and the number of chunks that each has."""
    parts: defaultdict[str, dict[int, bytes]] = defaultdict(dict)
    reader = client.consumer(config.kafka, max_partition_fetch_bytes=16 << 20, fetch_max_wait_ms=50)
    with reader, client.explained(f"read topic {partition.topic}"):
        reader.assign([partition])
        for _, messages in client.read_until(reader, reader.end_offsets([partition])):
            progress()
            for message in messages:
                name, _, index = (message.key or b"").decode(errors="replace").rpartition("#")
                if not index.isdecimal():
                    raise UserError(f"topic {partition.topic} holds messages that are not Mahalo's; set state.topic")
                if message.value is None:
                    parts[name].pop(int(index), None)
                else:
                    parts[name][int(index)] = message.value
    counts = Counter({name: max(chunks) + 1 for name, chunks in parts.items() if chunks})
    return {name: b"".join(part for _, part in sorted(parts.pop(name).items())) for name in counts}, counts
