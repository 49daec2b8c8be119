"""`mahalo tune`."""

from typing import TYPE_CHECKING

import click

from mahalo.cli.options import RECORD_FLAGS, configured, label_option, reads_history

if TYPE_CHECKING:
    from mahalo.config import Config
    from mahalo.offline.origin import Origin


@click.command()
@click.option(
    "--incidents",
    metavar="N/PERIOD",
    help="The budget for all keys together, such as 3/week or, by records, 1/100000. Without labels: 1/day.",
)
@label_option
@configured(*RECORD_FLAGS, "brokers", "topic")
@reads_history
def tune(config: "Config", origin: "Origin", incidents: str | None, label: str | None) -> None:
    """Sweep memory, regulariser and threshold over FILE, Prometheus or the topic and print the config to use."""
    from tempfile import TemporaryFile

    from mahalo.offline.history import history
    from mahalo.offline.tune.search import Budget, Tuning
    from mahalo.offline.tune.trials import Trials

    budget = None if incidents is None else Budget.parse(incidents)
    with TemporaryFile() as spool:
        trials = Trials(history(config, origin, label), spool)
        for line in Tuning(trials, config, budget).lines():
            click.echo(line)
