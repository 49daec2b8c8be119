"""`mahalo init`."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import click

from mahalo.cli.options import RECORD_FLAGS, configured
from mahalo.errors import UserError

if TYPE_CHECKING:
    from mahalo.config import Config
    from mahalo.offline.init.guesses import Source

_SAMPLE_MESSAGES, _SAMPLE_BYTES = 20_000, 64 << 20


@click.command()
@click.argument("file", required=False, type=click.Path(dir_okay=False, allow_dash=True, path_type=Path))
@click.option("-o", "--output", type=click.Path(dir_okay=False, path_type=Path), help="Write here, not to the screen.")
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
        with _file(file) as source:
            text = propose(source, config, file.name, from_kafka=False)
    elif config.kafka.topic:
        text = propose(_topic(config), config, config.kafka.topic, from_kafka=True)
    else:
        raise UserError("name a file, or give --brokers and --topic")
    if output:
        with replacing(output) as draft:
            draft.write_text(text, encoding="utf-8")
        rest = f"backtest {file}" if file else "check"
        click.echo(f"Wrote {output}. Read it, then try: mahalo {rest} -c {output}", err=True)
    else:
        click.echo(text.encode(), nl=False)


@contextmanager
def _file(path: Path) -> Iterator["Source"]:
    from mahalo.records import files, streams

    if path.is_file() or not (path == streams.STDIN or path.exists()):
        yield lambda settings: files.Reader(path, settings)
        return
    with streams.opened(path) as pipe, streams.on_disk(pipe, path) as copy:  # The sample is read several times.
        yield lambda settings: files.Reader(copy, settings)


def _topic(config: "Config") -> "Source":
    from mahalo.kafka import reader
    from mahalo.records.messages import Decoder

    runs, size = [], 0
    for _, messages in reader.messages(config, last=_SAMPLE_MESSAGES):
        runs.append(messages)
        size += sum(len(message.value or b"") + 100 for message in messages)
        if size > _SAMPLE_BYTES:
            break
    return lambda settings: (batch for run in runs for batch in Decoder(settings).batches(run))
