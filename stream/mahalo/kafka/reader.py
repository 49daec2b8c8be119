"""Reads a topic's history without joining a group or committing anything."""

import time
from collections.abc import Iterator
from typing import Any

from mahalo.config import Config
from mahalo.kafka import client
from mahalo.records.batch import Batch
from mahalo.records.messages import Decoder


def read(config: Config, since: float | None = None, last: int | None = None) -> Iterator[tuple[str, Batch]]:
    """The same as `messages`, decoded."""
    decoder = Decoder(config.input)
    for source, run in messages(config, since, last):
        for batch in decoder.batches(run):
            yield source, batch


def messages(config: Config, since: float | None = None, last: int | None = None) -> Iterator[tuple[str, list[Any]]]:
    """Each partition's messages in order, with its name, up to the offsets at which the topic ended at the start.

    `since` goes back at most that many seconds, and `last` at most that many messages in each partition.
    """
    topic = client.input_topic(config)
    with client.admin(config.kafka) as cluster:
        partitions = client.partitions(cluster, topic)
    with client.consumer(config.kafka) as reader, client.explained(f"read topic {topic}"):
        reader.assign(partitions)
        starts, ends = client.bounds(reader, partitions)
        if since is not None:
            found = reader.offsets_for_times(dict.fromkeys(partitions, max(time.time() - since, 0) * 1000))
            starts = {partition: first.offset if first else ends[partition] for partition, first in found.items()}
        for partition, start in starts.items():
            reader.seek(partition, start if last is None else max(start, ends[partition] - last))
        for partition, run in client.read_until(reader, ends):
            yield client.source(partition), run
