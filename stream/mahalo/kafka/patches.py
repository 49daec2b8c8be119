"""Everything that overrides kafka-python's internals. It is why pyproject.toml holds that package below 3.1."""

import gzip
import io
import random
import time
from collections.abc import Iterator
from itertools import islice
from typing import Any

import lz4.frame
import zstandard
from kafka import KafkaConsumer, errors
from kafka.consumer.fetcher import Fetcher
from kafka.net.compat import KafkaNetClient
from kafka.net.manager import KafkaConnectionManager
from kafka.net.selector import NetworkSelector
from kafka.record.default_records import DefaultRecord, DefaultRecordBatch

BOOTSTRAP_TRIES = 3
"""The deadline of a bootstrap is divided among this many addresses, if there are so many."""
POLL_BYTES = 16 << 20
MAX_EXPANDED_BYTES = 64 << 20
"""Of one compressed batch. Brokers limit only the compressed size, to 1 MB by default."""
_READ_BYTES = 1 << 20

# Each codec's stream, and the most that it can expand. Snappy, with 22 times, needs no check.
_CODECS: dict[int, tuple[Any, int]] = {
    DefaultRecordBatch.CODEC_GZIP: (gzip.open, 1032),
    DefaultRecordBatch.CODEC_LZ4: (lz4.frame.open, 255),
    DefaultRecordBatch.CODEC_ZSTD: (zstandard.open, 32_768),
}

Address = tuple[str, int]
_failed_at: dict[Address, float] = {}
"""When each bootstrap address last failed. All clients share it, so that only one waits for a silent broker."""


class NetClient(KafkaNetClient):  # type: ignore[misc]
    def __init__(self, **configs: Any) -> None:
        net = NetworkSelector(**configs)
        super().__init__(net, _ConnectionManager(net, **configs))

    def await_ready(self, node_id: object, timeout_ms: int = 30_000) -> bool:
        """When this raises, a producer drops the transaction's request and waits for its answer for ever.

        When it returns False, the request is tried again.
        """
        try:
            return bool(super().await_ready(node_id, timeout_ms))
        except errors.KafkaConnectionError:
            return False


class _ConnectionManager(KafkaConnectionManager):  # type: ignore[misc]
    """The original waits long for a frozen broker, which accepts connections and never answers.

    It gives one random address the whole deadline of a bootstrap, and keeps using a broker that has been dropped.
    """

    def __init__(self, net: Any, **configs: Any) -> None:
        super().__init__(net, **configs, socket_connection_setup_timeout_max_ms=configs["request_timeout_ms"])
        self._listed: set[Address] = set()
        self._dropped: set[Address] = set()
        """Brokers that the cluster's metadata has listed, but no longer does."""
        self._connected_to: dict[object, Address] = {}
        self.cluster.add_listener(self._leave_dropped_brokers)
        self._addresses = {each.node_id: each for each in self.cluster.bootstrap_brokers()}
        self._try_ms = configs["bootstrap_timeout_ms"] / min(max(len(self._addresses), 1), BOOTSTRAP_TRIES)
        self.cluster.bootstrap_brokers = self._most_promising

    def get_connection(self, node_id: object, timeout_ms: float | None = None, **options: Any) -> Any:
        if timeout_ms and node_id in self._addresses:
            timeout_ms = min(timeout_ms, self._try_ms)
        elif node_id not in self._conns and (broker := self.cluster.broker_metadata(node_id)):
            if (broker.host, broker.port) in self._dropped and not self.connection_delay(node_id):
                self.update_backoff(node_id)
                self.cluster.request_update()  # It may be back.
                raise errors.NodeNotReadyError(node_id)
            self._connected_to[node_id] = broker.host, broker.port
        return super().get_connection(node_id, timeout_ms, **options)

    def update_backoff(self, node_id: object) -> Any:
        if broker := self._addresses.get(node_id):
            _failed_at[broker.host, broker.port] = time.monotonic()
        return super().update_backoff(node_id)

    def _leave_dropped_brokers(self, cluster: Any) -> None:
        listed = {(broker.host, broker.port) for broker in cluster.brokers()}
        self._dropped = (self._dropped | self._listed) - listed
        self._listed = listed
        for node_id, connection in list(self._conns.items()):
            if self._connected_to.get(node_id) in self._dropped:
                connection.close(errors.KafkaConnectionError(f"broker {node_id} has left the cluster"))

    def _most_promising(self) -> list[Any]:
        brokers = random.sample(list(self._addresses.values()), len(self._addresses))
        return sorted(brokers, key=lambda broker: _failed_at.get((broker.host, broker.port), 0))[:1]


def bound_polls(consumer: KafkaConsumer) -> None:
    """The original limits a poll by the compressed size of its messages, and by their number."""
    consumer._fetcher.__class__ = _Fetcher


class _Fetcher(Fetcher):  # type: ignore[misc]
    class PartitionRecords(Fetcher.PartitionRecords):  # type: ignore[misc]
        room = POLL_BYTES

        def __init__(self, offset: int, partition: Any, records: Any, **options: Any) -> None:
            super().__init__(offset, partition, _Batches(records), **options)

        def take(self, n: int | None = None) -> list[Any]:
            self._maybe_raise_next_inline_exception()
            records = []
            enough = self.bytes_read + self.room
            try:
                for record in islice(self.record_iterator, n):
                    records.append(record)
                    if self.bytes_read >= enough:
                        break
            except Exception as error:
                if not records:
                    raise
                self._next_inline_exception = error
            return records

    def _append(self, drained: Any, part: Any, max_records: int, update_offsets: bool) -> int:
        """Returns how many of the poll's `max_records` are used up: all of them, once its bytes are."""
        if not drained:
            self._room = POLL_BYTES
        part.room = self._room
        before = part.bytes_read
        count: int = super()._append(drained, part, max_records, update_offsets)
        self._room -= part.bytes_read - before
        return count if self._room > 0 else max_records


class _Batches:
    def __init__(self, records: Any) -> None:
        self._records = records

    def next_batch(self) -> Any:
        batch = self._records.next_batch()
        if isinstance(batch, DefaultRecordBatch) and _expands_too_far(batch):
            return _UnreadBatch(batch._buffer)
        return batch


class _UnreadValue(bytes):
    """Empty, but with a length for which the decoder rejects it as too large."""

    def __len__(self) -> int:
        return MAX_EXPANDED_BYTES


class _UnreadBatch(DefaultRecordBatch):  # type: ignore[misc]
    """Has a stand-in for each of its messages, so that none disappears."""

    def __iter__(self) -> Iterator[Any]:
        for offset in range(self.base_offset, self.next_offset):
            yield DefaultRecord(0, offset, self.max_timestamp, self.timestamp_type, None, _UnreadValue(), [])


def _expands_too_far(batch: Any) -> bool:
    opened, ratio = _CODECS.get(batch.compression_type, (None, 0))
    if batch.size_in_bytes * ratio <= MAX_EXPANDED_BYTES:
        return False
    size = 0
    with opened(io.BytesIO(memoryview(batch._buffer)[batch._pos :])) as stream:
        while size <= MAX_EXPANDED_BYTES and (part := stream.read(_READ_BYTES)):
            size += len(part)
    return size > MAX_EXPANDED_BYTES
