"""Simulated records as Kafka messages."""

import logging
from collections.abc import Iterable

import msgspec
import numpy as np

from mahalo.config import Config
from mahalo.kafka import client, names, reader, topics
from mahalo.kafka.cluster import Cluster, NewTopic
from mahalo.records.batch import Batch

log = logging.getLogger(__name__)

PARTITIONS = 3


def create(config: Config) -> None:
    topics.prepare(Cluster(config.kafka), config, NewTopic(names.input_topic(config), PARTITIONS))


def send(config: Config, batches: Iterable[Batch]) -> None:
    """One JSON message a record. Times that an earlier run has covered are left out."""
    create(config)
    topic = names.input_topic(config)
    covered = max((np.nanmax(batch.times, initial=0) for _, batch, _ in reader.read(config, last=1)), default=0)
    producer = client.producer(config.kafka)
    log.info("Sending simulated records to topic %s", topic)
    try:
        with client.explained(f"write to topic {topic}"):
            for batch in batches:
                sent = []
                for row in np.flatnonzero(batch.times > covered).tolist():
                    host = batch.keys.at(row)
                    features = zip(batch.features, batch.values[row].tolist(), strict=True)
                    record = {"host": host, "ts": round(float(batch.times[row]), 3), **dict(features)}
                    sent.append(producer.send(topic, key=host.encode(), value=msgspec.json.encode(record)))
                for message in sent:
                    message.get(client.TIMEOUT)
    finally:
        client.close(producer)
