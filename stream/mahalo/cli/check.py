"""`mahalo check`"""

from typing import TYPE_CHECKING

import click

from mahalo.cli.options import KAFKA_FLAGS, RECORD_FLAGS, configured
from mahalo.errors import ServiceError

if TYPE_CHECKING:
    from mahalo.config import Config


@click.command()
@configured(*KAFKA_FLAGS, *RECORD_FLAGS)
def check(config: "Config") -> None:
    """Verify the config, connection and permissions, and estimate memory and warm-up. Changes nothing."""
    from mahalo.kafka.checkup import findings

    failures = 0
    for verdict, subject, text in findings(config):
        click.echo(f"{verdict:<5}{subject:<13}{text}")
        failures += verdict == "FAIL"
    if failures:
        raise ServiceError(f"{failures} check{'s' * (failures > 1)} failed")
