"""History as the vectors that the model would have been given."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
from tqdm import tqdm

from mahalo.arrays import Flags
from mahalo.assembly.assembler import Assembler, assembled
from mahalo.config import Config
from mahalo.errors import UserError
from mahalo.incidents.similar import Library
from mahalo.offline.origin import Origin
from mahalo.offline.replay import Chunk
from mahalo.pipeline import Sink
from mahalo.records import files, ordering
from mahalo.records.batch import Names
from mahalo.state.labels import LabelFolder


def history(config: Config, origin: Origin, label: str | None = None) -> Iterator[Chunk]:
    if origin.file:
        return _file(config, origin.file, label)
    if label:
        raise UserError(f"--label names a column of a file; {origin.title} has none")
    if origin.is_topic:
        return _with_progress(_topic(config, origin.since))
    return _with_progress(
        Chunk(origin.name, batch, timed=True) for batch in assembled(config, origin.samples(config.input))
    )


def check_output(output: Path, path: Path | None) -> None:
    if path and path.exists() and output.exists() and output.samefile(path):
        raise UserError(f"-o {output} would overwrite the input")


def labelled_incidents(config: Config, origin: Origin, state: Path | None) -> tuple[Library | None, list[Sink]]:
    """The operator's labels, and sinks that remember new incidents in a state folder so that they can be labelled."""
    if state:
        labels = LabelFolder(state, config)
        return labels.library, [lambda outcome: labels.remember(outcome.incidents)]
    if origin.is_topic:
        from mahalo.kafka.labels import LabelTopic

        return LabelTopic(config).load(), []
    return None, []


def _file(config: Config, path: Path, label: str | None) -> Iterator[Chunk]:
    timed = bool(config.input.time or config.input.interval)
    batches = files.read_labelled(path, config.input, label) if label else files.read(path, config.input)
    for batch in assembled(config, batches):
        if timed and batch.offsets[0] == 0 and not config.input.interval and ordering.is_disordered(batch):
            raise UserError(f"the rows of {path} are not in order of time; sort them oldest first, or name their --key")
        yield Chunk(path.name, batch, timed, _flags(batch.labels) if batch.labels else None)


def _flags(words: Names) -> Flags:
    return np.array([bool(word) for word in words.names], bool)[words.codes]


def _topic(config: Config, since: float | None) -> Iterator[Chunk]:
    """The last intervals stay open, as they are in the service: the rest of their samples are yet to come."""
    from mahalo.kafka import names, reader
    from mahalo.kafka.cluster import Cluster

    partitions = Cluster(config.kafka).partition_count(names.input_topic(config))
    assemblers: dict[str, Assembler] = defaultdict(lambda: Assembler(config))
    for source, records, sent in reader.read(config, since):
        for batch, timestamps in assemblers[source].process(records, sent):
            if len(batch):
                yield Chunk(source, batch, timed=True, timestamps=timestamps, partitions=partitions)
    for assembler in assemblers.values():
        assembler.warn()


def _with_progress(chunks: Iterable[Chunk]) -> Iterator[Chunk]:
    with tqdm(unit=" records", unit_scale=True, disable=None, leave=False, delay=1) as progress:
        for chunk in chunks:
            yield chunk
            progress.update(len(chunk.batch))
