"""`mahalo tune`."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from mahalo.cli.options import RECORD_FLAGS, configured, input_argument, label_option, since_option

if TYPE_CHECKING:
    from mahalo.config import Config


@click.command()
@input_argument
@click.option(
    "--incidents",
    metavar="N/PERIOD",
    help="The budget for all keys together, such as 3/week or, by records, 1/100000. Without labels: 1/day.",
)
@label_option
@since_option
@configured(*RECORD_FLAGS, "brokers", "topic")
def tune(config: "Config", file: Path | None, incidents: str | None, label: str | None, since: str | None) -> None:
    """Sweep memory, regulariser and threshold over FILE, or the topic, and print the config to use."""
    from tempfile import TemporaryFile

    from mahalo.offline.history import history
    from mahalo.offline.tune.search import Budget, Tuning
    from mahalo.offline.tune.trials import Trials

    budget = None if incidents is None else Budget.parse(incidents)
    with TemporaryFile() as spool:
        trials = Trials(history(config, file, since, label), spool)
        for line in Tuning(trials, config, budget).lines():
            click.echo(line)
