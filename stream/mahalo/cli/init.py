"""`mahalo init`."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import click

from mahalo.cli.options import FILE, RECORD_FLAGS, configured
from mahalo.errors import UserError

if TYPE_CHECKING:
    from mahalo.config import Config
    from mahalo.config.input import InputSettings
    from mahalo.offline.init.input_sample import BatchReader
    from mahalo.records.batch import Batch

# Enough to see every key of a large fleet several times, and little enough to hold in memory.
_SAMPLE_MESSAGES = 20_000
_SAMPLE_BYTES = 64 << 20
_MESSAGE_OVERHEAD_BYTES = 100  # Roughly what a message takes besides its value.


@click.command()
@click.argument("file", required=False, type=click.Path(dir_okay=False, allow_dash=True, path_type=Path))
@click.option("-o", "--output", type=FILE, help="Write here, not to the screen.")
@configured(*RECORD_FLAGS, "brokers", "topic")
def init(file: Path | None, output: Path | None, config: "Config") -> None:
    """Propose a config from a sample.

    The sample is the start of FILE, or the latest messages of --topic.
    """
    from mahalo.offline.init.proposal import propose
    from mahalo.records.output import replacing

    if output and output.exists():
        raise UserError(f"{output} exists already; remove it, or choose another name")
    if file:
        with _file(file) as read:
            text = propose(read, config, file.name, from_kafka=False)
    elif config.kafka.topic:
        text = propose(_topic(config), config, config.kafka.topic, from_kafka=True)
    else:
        raise UserError("name a file, or give --brokers and --topic")
    if output:
        with replacing(output) as draft:
            draft.write_text(text, encoding="utf-8")
        next_command = f"backtest {file}" if file else "check"
        click.echo(f"Wrote {output}. Read it, then try: mahalo {next_command} -c {output}", err=True)
    else:
        click.echo(text.encode(), nl=False)


@contextmanager
def _file(path: Path) -> Iterator["BatchReader"]:
    from mahalo.records import files, streams

    if path.is_file() or not (path == streams.STDIN or path.exists()):
        yield lambda settings: files.Reader(path, settings)
        return
    with streams.opened(path) as pipe, streams.on_disk(pipe, path) as copy:  # The sample is read several times.
        yield lambda settings: files.Reader(copy, settings)


def _topic(config: "Config") -> "BatchReader":
    from mahalo.kafka import reader
    from mahalo.records.messages import Decoder

    runs = []
    size = 0
    for _, messages in reader.messages(config, last=_SAMPLE_MESSAGES):
        runs.append(messages)
        size += sum(len(message.value or b"") + _MESSAGE_OVERHEAD_BYTES for message in messages)
        if size > _SAMPLE_BYTES:
            break

    def read(settings: "InputSettings") -> Iterator["Batch"]:
        for run in runs:
            yield from Decoder(settings).batches(run)

    return read
