"""`mahalo init`."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from mahalo.cli.options import FILE, RECORD_FLAGS, configured
from mahalo.errors import UserError

if TYPE_CHECKING:
    from mahalo.config import Config


@click.command()
@click.argument("file", required=False, type=click.Path(dir_okay=False, allow_dash=True, path_type=Path))
@click.option("-o", "--output", type=FILE, help="Write here, not to the screen.")
@configured(*RECORD_FLAGS, "brokers", "topic")
def init(file: Path | None, output: Path | None, config: "Config") -> None:
    """Propose a config from a sample.

    The sample is the start of FILE, or the latest messages of --topic.
    """
    from mahalo.offline.init.proposal import propose
    from mahalo.offline.init.readers import file_reader, topic_reader
    from mahalo.records.output import replacing

    if output and output.exists():
        raise UserError(f"{output} exists already; remove it, or choose another name")
    if file:
        with file_reader(file) as read:
            text = propose(read, config, file.name, from_kafka=False)
    elif config.kafka.topic:
        text = propose(topic_reader(config), config, config.kafka.topic, from_kafka=True)
    else:
        raise UserError("name a file, or give --brokers and --topic")
    if output:
        with replacing(output) as draft:
            draft.write_text(text, encoding="utf-8")
        next_command = f"backtest {file}" if file else "check"
        click.echo(f"Wrote {output}. Read it, then try: mahalo {next_command} -c {output}", err=True)
    else:
        click.echo(text.encode(), nl=False)
