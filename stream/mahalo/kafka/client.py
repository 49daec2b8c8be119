"""Clients made from settings, and topics. What goes wrong is raised as a message that names the cause."""

import logging
import re
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from difflib import get_close_matches
from typing import Any

from kafka import KafkaAdminClient, KafkaConsumer, KafkaProducer, TopicPartition, errors
from kafka.net.compat import KafkaNetClient

from mahalo.config import Config
from mahalo.config.kafka import KafkaSettings
from mahalo.errors import ServiceError, UserError

CONNECT_MS = 8_000
PATIENCE = 30.0
"""Seconds that a read may go without progress."""

Offsets = dict[TopicPartition, int]

_KINDS = (KafkaConsumer, KafkaProducer, KafkaAdminClient)
_SHARED = {
    "client_id": "mahalo",
    "bootstrap_timeout_ms": CONNECT_MS,
    "reconnect_backoff_max_ms": 1000,
    "allow_auto_create_topics": False,
    "metrics_enabled": False,
}
_RESERVED = {
    *("group_id", "group_instance_id", "enable_auto_commit", "auto_offset_reset", "isolation_level"),
    *("transactional_id", "enable_idempotence", "acks"),
    *("key_serializer", "value_serializer", "key_deserializer", "value_deserializer"),
}


class Denied(ServiceError):
    """A permission is missing, so trying again will not help."""


class _Connections(KafkaNetClient):  # type: ignore[misc]
    """When `await_ready` raises, a producer drops the transaction's request and waits for its answer for ever.

    When it returns False, the request is tried again.
    """

    def await_ready(self, node_id: object, timeout_ms: int = 30_000) -> bool:
        try:
            return bool(super().await_ready(node_id, timeout_ms))
        except errors.KafkaConnectionError:
            return False


def group(config: Config) -> str:
    return config.kafka.group or f"{config.name}-{input_topic(config)}"


def input_topic(config: Config) -> str:
    if not config.kafka.topic:
        raise UserError("no topic is set: pass --topic, or set kafka.topic")
    return config.kafka.topic


def own_topic(config: Config, purpose: str) -> str:
    """The name of one of the topics that Mahalo keeps for the group."""
    legal = "".join(c if c.isascii() and (c.isalnum() or c in "._-") else f"_{ord(c):x}" for c in group(config))
    return f"{legal}-{purpose}"


def source(partition: TopicPartition) -> str:
    return f"{partition.topic}[{partition.partition}]"


def consumer(settings: KafkaSettings, **defaults: Any) -> KafkaConsumer:
    """A consumer of committed records that commits nothing by itself. It has no group unless `group_id` is given."""
    own = {"enable_auto_commit": False, "auto_offset_reset": "earliest", "isolation_level": "read_committed"}
    return _connect(KafkaConsumer, settings, own | {"max_poll_records": 10_000} | defaults)


def producer(settings: KafkaSettings, **defaults: Any) -> KafkaProducer:
    own = {"batch_size": 1 << 18, "max_block_ms": 30_000, "kafka_client": _Connections}
    return _connect(KafkaProducer, settings, own | defaults)


def admin(settings: KafkaSettings) -> KafkaAdminClient:
    return _connect(KafkaAdminClient, settings, {"request_timeout_ms": 10_000})


@contextmanager
def explained(task: str) -> Iterator[None]:
    """Turn the client's exceptions into one sentence. `task` reads like "read topic x"."""
    try:
        yield
    except errors.KafkaError as error:
        if refusal := re.search(r"\w+AuthorizationFailed", f"{type(error).__name__} {error}"):
            raise Denied(f"cannot {task}: permission denied ({refusal[0]})") from error
        raise ServiceError(f"cannot {task}: {str(error)[:300]}") from error


def partitions(cluster: KafkaAdminClient, topic: str) -> list[TopicPartition]:
    """The partitions of a topic that must exist."""
    with explained(f"describe topic {topic}"):
        if count := _partition_count(cluster, topic):
            return [TopicPartition(topic, number) for number in range(count)]
        similar = get_close_matches(topic, cluster.list_topics(), 1)
    raise ServiceError(f"topic {topic} does not exist" + "".join(f"; did you mean {name}?" for name in similar))


def ensure_topic(settings: KafkaSettings, topic: str, count: int = 1, configs: Mapping[str, str] | None = None) -> int:
    """Create the topic with `count` partitions unless it exists. Returns how many it has."""
    with admin(settings) as cluster:
        with explained(f"describe topic {topic}"):
            if existing := _partition_count(cluster, topic):
                return existing
        wanted = "".join(f", {name}={value}" for name, value in (configs or {}).items())
        with explained(f"create topic {topic} (partitions={count}{wanted}), which needs the Create permission"):
            with suppress(errors.TopicAlreadyExistsError):
                cluster.create_topics({topic: {"num_partitions": count, "configs": dict(configs or {})}})
            cluster.wait_for_topics([topic], timeout_ms=30_000)
            return _partition_count(cluster, topic)


@contextmanager
def publisher(config: Config) -> Iterator[Callable[[str, bytes, bytes], None] | None]:
    """For receivers that are topics: a function of (topic, key, value) that returns once the broker has the message."""
    topics = [receiver.topic for receiver in config.notify if receiver.topic]
    if not topics:
        yield None
        return
    for topic in topics:
        ensure_topic(config.kafka, topic)
    sender = producer(config.kafka, request_timeout_ms=10_000, delivery_timeout_ms=15_000, max_block_ms=10_000)

    def publish(topic: str, key: bytes, value: bytes) -> None:
        with explained(f"write to topic {topic}"):
            sender.send(topic, key=key, value=value).get(timeout=20)

    try:
        yield publish
    finally:
        close(sender)


def close(sender: KafkaProducer) -> None:
    """Close without waiting for a broker that is gone."""
    sender.flush = lambda timeout: None  # Its timeout would end `close` early and leave the thread running.
    sender.close(timeout=1)


def bounds(reader: KafkaConsumer, partitions: list[TopicPartition]) -> tuple[Offsets, Offsets]:
    """Where the partitions begin, and where their committed messages end."""
    try:
        return reader.beginning_offsets(partitions, CONNECT_MS), reader.end_offsets(partitions, CONNECT_MS)
    except KeyError as missing:  # How the client says that it knows no leader.
        raise errors.LeaderNotAvailableError(str(missing)) from None


def read_until(reader: KafkaConsumer, ends: Offsets) -> Iterator[tuple[TopicPartition, list[Any]]]:
    """The messages of assigned partitions, from their present positions up to `ends`."""
    positions = dict.fromkeys(ends, -1)
    deadline = time.monotonic() + PATIENCE
    while True:
        now = {partition: reader.position(partition, CONNECT_MS) or 0 for partition in positions}
        if now != positions:
            deadline = time.monotonic() + PATIENCE
        positions = {partition: position for partition, position in now.items() if position < ends[partition]}
        if not positions:
            return
        if time.monotonic() > deadline:
            raise ServiceError(f"{source(next(iter(positions)))} has not answered for {PATIENCE:.0f} s")
        reader.pause(*(now.keys() - positions.keys()))
        for partition, messages in reader.poll(100).items():
            if messages[-1].offset >= ends[partition]:
                messages = [message for message in messages if message.offset < ends[partition]]
            if messages:
                yield partition, messages


def _partition_count(cluster: KafkaAdminClient, topic: str) -> int:
    (description,) = cluster.describe_topics([topic])
    problem = errors.for_code(description["error_code"])
    if problem not in (errors.NoError, errors.UnknownTopicOrPartitionError):
        raise problem(topic)
    return len(description["partitions"])


def _connect(kind: Any, settings: KafkaSettings, defaults: dict[str, Any]) -> Any:
    chosen = _SHARED | defaults | _connection(settings) | settings.client
    with _complaints() as complaints:
        try:
            return kind(**{name: value for name, value in chosen.items() if name in kind.DEFAULT_CONFIG})
        except (errors.KafkaConfigurationError, ValueError, TypeError) as error:
            raise UserError(f"the Kafka settings are wrong: {error}") from error
        except (errors.KafkaError, OSError) as error:
            raise ServiceError(_diagnosis(settings, [*complaints, str(error)])) from error


def _connection(settings: KafkaSettings) -> dict[str, Any]:
    if not settings.brokers:
        raise UserError("no brokers are set: pass --brokers, or set kafka.brokers")
    known = {name for kind in _KINDS for name in kind.DEFAULT_CONFIG}
    for name in settings.client:
        if name in _RESERVED:
            raise UserError(f"kafka.client.{name} cannot be set: Mahalo's guarantees depend on it")
        if name not in known:
            hint = "".join(f"; did you mean {near}?" for near in get_close_matches(name, known, 1))
            raise UserError(f"kafka.client.{name} is not a kafka-python setting{hint}")
    files = {"ssl_cafile": settings.ca_file, "ssl_certfile": settings.cert_file, "ssl_keyfile": settings.key_file}
    if missing := [path for path in files.values() if path and not path.is_file()]:
        raise UserError(f"{missing[0]} does not exist")
    return {name: path and str(path) for name, path in files.items()} | {
        "bootstrap_servers": settings.brokers,
        "security_protocol": settings.security_protocol,
        "sasl_mechanism": settings.sasl_mechanism if "SASL" in settings.security_protocol else None,
        "sasl_plain_username": settings.username,
        "sasl_plain_password": settings.password and settings.password.get_secret_value(),
    }


@contextmanager
def _complaints() -> Iterator[list[str]]:
    """The client retries whatever fails and raises a bare timeout. Only its log has the causes."""
    log, complaints = logging.getLogger("kafka.net.manager"), list[str]()

    def note(record: logging.LogRecord) -> bool:
        complaints.extend(str(part) for part in record.args or () if isinstance(part, Exception))
        return logging.getLogger("kafka").isEnabledFor(record.levelno)

    log.setLevel(logging.INFO)
    log.addFilter(note)
    try:
        yield complaints
    finally:
        log.removeFilter(note)
        log.setLevel(logging.NOTSET)


def _diagnosis(settings: KafkaSettings, causes: list[str]) -> str:
    brokers, protocol = ", ".join(settings.brokers), settings.security_protocol
    for cause in causes:
        if "Sasl" in cause:
            return f"{brokers} refused the login of {settings.username}: check password and sasl_mechanism ({cause})"
        if "SSL" in cause:
            return f"TLS with {brokers} failed: check security_protocol, ca_file, cert_file and key_file ({cause})"
    if "disconnected" in causes[0] or "reset" in causes[0]:
        suspects = ", the password" * ("SASL" in protocol) + ", cert_file" * ("SSL" in protocol)
        return f"{brokers} hung up: check security_protocol {protocol}{suspects} ({causes[0]})"
    return f"cannot reach Kafka at {brokers} with security_protocol {protocol} ({causes[0]})"
