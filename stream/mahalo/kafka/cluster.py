"""What the service asks of Kafka, in plain types. Tests put a cluster that lives in memory in its place."""

import logging
import re
import threading
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from difflib import get_close_matches
from typing import Any, NamedTuple

from kafka import KafkaAdminClient, KafkaConsumer, OffsetAndMetadata, TopicPartition, errors
from kafka.admin import ConfigResource

from mahalo.config.kafka import KafkaSettings
from mahalo.errors import ServiceError
from mahalo.kafka import client, names
from mahalo.kafka.group import GroupConsumer, Listener, Membership
from mahalo.kafka.messages import Message

log = logging.getLogger(__name__)

FETCH_WAIT_MS = 50
"""A read that knows where it ends has no reason to wait for more."""
TRANSACTION_RETRY_MS = 20
"""A transaction that follows another closely is refused at first, so the default wait would be paid by many."""
CODECS = ("lz4", "gzip", None)
"""For state, the best first. Some managed services take only gzip."""
CONFIG_TRIES = 20
CONFIG_RETRY_SECONDS = 0.1
"""A broker may be asked for the settings of a new topic before it has heard of it."""
BROKERS_DEFAULT = -1


class Topic(NamedTuple):
    id: str | None
    """It changes when the topic is created again, and the topic's offsets then mean something else."""
    partitions: int
    """0 if there is no such topic."""
    replicas: int = 0


class NewTopic(NamedTuple):
    name: str
    partitions: int = 1
    needed: Mapping[str, str] = {}
    preferred: Mapping[str, str] = {}
    """Settings that it can do without, as it must on some managed services."""
    grows: bool = False
    """Whether one that exists must be given more partitions if it has too few."""


class Outgoing(NamedTuple):
    topic: str
    partition: int
    key: bytes | None
    value: bytes | None


class GroupOffset(NamedTuple):
    """Where a member has got to in a partition."""

    topic: str
    partition: int
    offset: int
    membership: Membership


class Cluster:
    """Holds no connection itself: each call makes its own, so any thread may use it."""

    def __init__(self, settings: KafkaSettings) -> None:
        self._settings = settings
        self._codecs = list(CODECS)
        """Those that no broker has refused."""

    def describe(self, topics: list[str]) -> dict[str, Topic]:
        with client.admin(self._settings) as admin:
            return _describe(admin, topics)

    def broker_count(self) -> int:
        with client.admin(self._settings) as admin, client.explained("describe the cluster"):
            return len(admin.describe_cluster()["brokers"])

    def partition_count(self, topic: str) -> int:
        """Of a topic that must exist."""
        with client.admin(self._settings) as admin, client.explained(f"describe topic {topic}"):
            if count := _describe(admin, [topic])[topic].partitions:
                return count
            similar = get_close_matches(topic, admin.list_topics(), 1)
        hint = f"; did you mean {similar[0]}?" if similar else ""
        raise ServiceError(f"topic {topic} does not exist{hint}")

    def topic_configs(self, topic: str) -> dict[str, str]:
        """Of a topic that exists. Empty if they may not be seen."""
        with client.admin(self._settings) as admin, client.explained(f"describe topic {topic}"):
            for _ in range(CONFIG_TRIES):
                found = admin.describe_configs([ConfigResource("topic", topic)], config_filter="all")
                if configs := found.get("topic", {}).get(topic):
                    return _values(configs)
                (description,) = admin.describe_topics([topic])
                if description["partitions"] and "DESCRIBE_CONFIGS" not in (description["authorized_operations"] or ()):
                    break
                time.sleep(CONFIG_RETRY_SECONDS)
        return {}

    def create_topic(self, topic: NewTopic, *, rehearse: bool = False) -> dict[str, str]:
        """It is replicated like the input. Returns its settings, if they may be seen."""
        with client.admin(self._settings) as admin, client.explained(f"create topic {topic.name}"):
            source = self._settings.topic or topic.name
            replicas = _describe(admin, [source])[source].replicas or BROKERS_DEFAULT

            def create(configs: Mapping[str, str], validate_only: bool) -> Any:
                wanted = {"num_partitions": topic.partitions, "replication_factor": replicas, "configs": configs}
                answers = admin.create_topics({topic.name: wanted}, validate_only=validate_only, raise_errors=False)
                return answers["topics"][0]

            configs = {**topic.needed, **topic.preferred}
            answer = create(configs, rehearse)
            if topic.preferred and answer["error_code"] not in (0, errors.TopicAlreadyExistsError.errno):
                configs = dict(topic.needed)
                for name, value in topic.preferred.items():
                    if not create(configs | {name: value}, validate_only=True)["error_code"]:
                        configs[name] = value
                answer = create(configs, rehearse)
            facts = {"partitions": topic.partitions, "replicas": replicas, **configs}
            listed = ", ".join(f"{name}={value}" for name, value in facts.items())
            with client.explained(f"create topic {topic.name} ({listed})", permission="Create"):
                _raise_refusal(answer["error_code"], answer["error_message"], errors.TopicAlreadyExistsError)
            if not rehearse:
                admin.wait_for_topics([topic.name], timeout_ms=client.TIMEOUT_MS)
        return _values(answer.get("configs") or {})

    def grow_topic(self, topic: str, partitions: int, *, rehearse: bool = False) -> None:
        task = f"give topic {topic} {partitions} partitions"
        with client.admin(self._settings) as admin, client.explained(task, permission="Alter"):
            (answer,) = admin.create_partitions({topic: partitions}, validate_only=rehearse, raise_errors=False).results
            _raise_refusal(answer.error_code, answer.error_message, errors.InvalidPartitionsError)

    @contextmanager
    def reader(
        self, topic: str, partition: int, *, group: str | None = None, fetch_bytes: int = 1 << 20
    ) -> Iterator["PartitionReader"]:
        """Reads one partition. It can see the offset of a `group`, but neither joins it nor commits."""
        task = f"read {names.source(topic, partition)} in group {group}" if group else f"read topic {topic}"
        consumer = client.consumer(
            self._settings, group_id=group, max_partition_fetch_bytes=fetch_bytes, fetch_max_wait_ms=FETCH_WAIT_MS
        )
        with consumer, client.explained(task):
            yield PartitionReader(consumer, TopicPartition(topic, partition))

    def transactional_writer(self, id: str, batch_bytes: int) -> "TransactionalWriter":
        return TransactionalWriter(self._settings, id, batch_bytes, self._codecs)

    def join(self, group: str, topic: str, listener: Listener) -> GroupConsumer:
        return GroupConsumer(self._settings, group, topic, listener)


class PartitionReader:
    """It sees only what transactions have committed."""

    def __init__(self, consumer: KafkaConsumer, partition: TopicPartition) -> None:
        self._consumer = consumer
        self._partition = partition
        consumer.assign([partition])

    def bounds(self) -> tuple[int, int]:
        """The first offset that is retained, and the one after the last."""
        starts, ends = client.bounds(self._consumer, [self._partition])
        return starts[self._partition], ends[self._partition]

    def committed(self) -> int | None:
        """The group's offset, if it has one."""
        offset: int | None = self._consumer.committed(self._partition, timeout_ms=client.TIMEOUT_MS)
        return offset

    def read(self, start: int, end: int) -> Iterator[list[Message]]:
        self._consumer.seek(self._partition, start)
        return self._read_until(end)

    def read_all(self) -> Iterator[list[Message]]:
        return self._read_until(self._consumer.end_offsets([self._partition])[self._partition])

    def _read_until(self, end: int) -> Iterator[list[Message]]:
        return (messages for _, messages in client.read_until(self._consumer, {self._partition: end}))


class TransactionalWriter:
    """Of all writers with one id, only the latest to `fence` can commit."""

    def __init__(self, settings: KafkaSettings, id: str, batch_bytes: int, codecs: list[str | None]) -> None:
        """It uses the first of `codecs`, and takes that one out of the list if the broker refuses it."""
        self._id = id
        self._codecs = codecs
        self._codec = codecs[0]
        self._producer = client.producer(
            settings,
            transactional_id=id,
            batch_size=batch_bytes,
            compression_type=self._codec,
            retry_backoff_ms=TRANSACTION_RETRY_MS,
        )

    def fence(self) -> None:
        """Shut out every earlier writer, and undo its open transaction."""
        with client.explained(f"begin transactions as {self._id}"):
            self._producer.init_transactions()

    def commit(self, messages: Iterable[Outgoing], offset: GroupOffset | None, task: str) -> bool:
        """Write all or nothing. False if a rebalance came in between. An error says that `task` cannot be done."""
        producer = self._producer
        with client.explained(task), self._noting_a_refused_codec():
            producer.begin_transaction()
            sent = [producer.send(each.topic, each.value, each.key, partition=each.partition) for each in messages]
            for future in sent:
                future.get(client.TIMEOUT)
            if offset:
                offsets = {TopicPartition(offset.topic, offset.partition): OffsetAndMetadata(offset.offset, "", -1)}
                try:
                    producer.send_offsets_to_transaction(offsets, offset.membership)
                except errors.CommitFailedError:
                    producer.abort_transaction()
                    return False
            producer.commit_transaction()
        return True

    def close(self) -> None:
        """Returns at once."""
        threading.Thread(target=client.close, args=[self._producer], daemon=True).start()

    @contextmanager
    def _noting_a_refused_codec(self) -> Iterator[None]:
        try:
            yield
        except errors.KafkaError as error:
            # After a refused batch, the client wraps the refusal in other errors.
            if self._codec and re.search("UnsupportedCompressionType|UnsupportedForMessageFormat", repr(error)):
                with suppress(ValueError):  # Another partition's writer may have been quicker.
                    self._codecs.remove(self._codec)
                    log.warning("the brokers refuse %s; trying %s", self._codec, self._codecs[0] or "no compression")
            raise


def _describe(admin: KafkaAdminClient, topics: list[str]) -> dict[str, Topic]:
    found = {}
    with client.explained(f"describe topic {topics[0]}"):
        descriptions = admin.describe_topics(topics)
    for each in descriptions:
        with client.explained(f"describe topic {each['name']}"):
            _raise_refusal(each["error_code"], None, errors.UnknownTopicOrPartitionError)
        # A partition that is being moved has more replicas for a while.
        replicas = min((len(partition["replica_nodes"]) for partition in each["partitions"]), default=0)
        found[each["name"]] = Topic(each.get("topic_id"), len(each["partitions"]), replicas)
    return found


def _raise_refusal(code: int, reason: str | None, harmless: type) -> None:
    """`harmless` says that there is nothing to do, as when another member was quicker."""
    problem = errors.for_code(code)
    if problem not in (errors.NoError, harmless):
        raise problem(reason or problem.description)


def _values(configs: Mapping[str, Any]) -> dict[str, str]:
    return {name: config["value"] for name, config in configs.items()}
