"""`mahalo inspect`."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from mahalo.cli.options import KAFKA_FLAGS, configured

if TYPE_CHECKING:
    from mahalo.config import Config


@click.command()
@click.argument("key", required=False)
@click.option("--state", type=click.Path(path_type=Path), metavar="DIR", help="A folder from `mahalo score --state`.")
@click.option("--reference", type=click.Path(path_type=Path), metavar="FILE", help="A file from `mahalo fit`.")
@configured(*KAFKA_FLAGS)
def inspect(config: "Config", key: str | None, state: Path | None, reference: Path | None) -> None:
    """Explain the model of KEY in plain words, or list the keys.

    Without --state or --reference, it reads the latest snapshots of the consumer group.
    """
    from mahalo.offline.inspect.overview import describe
    from mahalo.offline.inspect.stored import stored_baselines

    for line in describe(stored_baselines(config, key, state, reference), key):
        click.echo(line)
