"""Where history comes from: a file, or a topic that is only read."""

from collections.abc import Iterator
from itertools import repeat
from pathlib import Path
from typing import cast

import numpy as np
from tqdm import tqdm

from mahalo.arrays import Flags
from mahalo.config import Config
from mahalo.config.section import seconds
from mahalo.errors import UserError
from mahalo.incidents.similar import Library
from mahalo.offline.replay import Chunk
from mahalo.pipeline import Sink
from mahalo.records import files
from mahalo.records.batch import Batch, Names
from mahalo.state.labels import LabelFolder

_LATE_RECORDS = 5
"""Even a short file may have this many."""


def history(config: Config, path: Path | None, since: str | None, label: str | None = None) -> Iterator[Chunk]:
    """The file's records, or without one the topic's."""
    if path is None and not config.kafka.topic:
        raise UserError("name a file to read, or a topic with --brokers and --topic")
    if path is None and label:
        raise UserError("--label names a column of a file; a topic has none")
    if path is not None and since:
        raise UserError("--since is for topics; a file is read whole")
    try:
        back = cast(float | None, seconds(since))
    except ValueError as error:
        raise UserError(f"--since: {error}") from None
    return _topic(config, back) if path is None else _file(config, path, label)


def check_output(output: Path, path: Path | None) -> None:
    if path and path.exists() and output.exists() and output.samefile(path):
        raise UserError(f"-o {output} would overwrite the input")


def labelled_incidents(config: Config, path: Path | None, state: Path | None) -> tuple[Library | None, list[Sink]]:
    """The operator's labels, and sinks that remember new incidents in a state folder so that they can be labelled."""
    if state:
        labels = LabelFolder(state, config)
        return labels.library, [lambda outcome: labels.remember(outcome.incidents)]
    if path is None:
        from mahalo.kafka.labels import LabelTopic

        return LabelTopic(config).load(), []
    return None, []


def _file(config: Config, path: Path, label: str | None) -> Iterator[Chunk]:
    timed = config.input.time is not None
    read = (
        files.read_labelled(path, config.input, label) if label else zip(files.read(path, config.input), repeat(None))
    )
    for batch, words in read:
        if timed and batch.offsets[0] == 0:
            _check_order(batch, path)
        yield Chunk(path.name, batch, timed, None if words is None else _flags(words))


def _check_order(batch: Batch, path: Path) -> None:
    """Many exports put the newest row first. A few late records are ordinary."""
    order = np.argsort(batch.keys.codes, kind="stable")
    steps = np.diff(batch.times[order])[np.diff(batch.keys.codes[order]) == 0]
    backwards = (steps < 0).sum()
    forwards = (steps > 0).sum()
    if backwards > _LATE_RECORDS + forwards / 2:
        raise UserError(f"the rows of {path} are not in order of time; sort them oldest first, or name their --key")


def _flags(words: Names) -> Flags:
    return np.array([bool(word) for word in words.names], bool)[words.codes]


def _topic(config: Config, since: float | None) -> Iterator[Chunk]:
    from mahalo.kafka import names, reader
    from mahalo.kafka.cluster import Cluster

    partitions = Cluster(config.kafka).partition_count(names.input_topic(config))
    with tqdm(unit=" records", unit_scale=True, disable=None, leave=False, delay=1) as progress:
        for source, batch, timestamps in reader.read(config, since):
            if len(batch):
                yield Chunk(source, batch, timed=True, timestamps=timestamps, partitions=partitions)
                progress.update(len(batch))
