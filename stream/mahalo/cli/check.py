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
    """Try what `run` will do, and estimate memory and warm-up. Changes nothing."""
    from mahalo.service.check import findings

    failures = 0
    for verdict, subject, text in findings(config):
        click.echo(f"{verdict:<5}{subject:<13}{text}")
        if verdict == "FAIL":
            failures += 1
    if failures:
        raise ServiceError("1 check failed" if failures == 1 else f"{failures} checks failed")
