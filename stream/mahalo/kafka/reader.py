"""Reads a topic's history without joining a group or committing anything."""

import time
from collections.abc import Iterator
from typing import NamedTuple

from mahalo.arrays import Floats
from mahalo.config import Config
from mahalo.kafka import client, names
from mahalo.kafka.cluster import Cluster
from mahalo.kafka.messages import Message, decode
from mahalo.records.batch import Batch
from mahalo.records.messages import Decoder


class Records(NamedTuple):
    source: str
    batch: Batch
    timestamps: Floats
    """The broker's, for each row, in Unix seconds."""


def read(config: Config, since: float | None = None, last: int | None = None) -> Iterator[Records]:
    """The same as `messages`, decoded."""
    decoder = Decoder(config.input)
    for source, run in messages(config, since, last):
        for batch, timestamps in decode(decoder, run):
            yield Records(source, batch, timestamps)


def latest(config: Config, count: int, since: float | None = None) -> Iterator[tuple[str, list[Message]]]:
    """About so many of the topic's last messages."""
    partitions = Cluster(config.kafka).partition_count(names.input_topic(config))
    return messages(config, since, count // partitions + 1)


def messages(
    config: Config, since: float | None = None, last: int | None = None
) -> Iterator[tuple[str, list[Message]]]:
    """Each partition's messages in order, with its name, up to the offsets at which the topic ended at the start.

    `since` goes back at most that many seconds, and `last` at most that many messages in each partition.
    """
    topic = names.input_topic(config)
    partitions = client.topic_partitions(topic, Cluster(config.kafka).partition_count(topic))
    with client.consumer(config.kafka) as reader, client.explained(f"read topic {topic}"):
        reader.assign(partitions)
        starts, ends = client.bounds(reader, partitions)
        if since is not None:
            found = reader.offsets_for_times(dict.fromkeys(partitions, max(time.time() - since, 0) * 1000))
            starts = {partition: first.offset if first else ends[partition] for partition, first in found.items()}
        for partition, start in starts.items():
            reader.seek(partition, start if last is None else max(start, ends[partition] - last))
        for partition, run in client.read_until(reader, ends):
            yield names.source(topic, partition.partition), run
