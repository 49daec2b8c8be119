"""`mahalo test-alert`."""

from typing import TYPE_CHECKING

import click

from mahalo.cli.options import configured
from mahalo.errors import ServiceError, UserError

if TYPE_CHECKING:
    from mahalo.config import Config


@click.command()
@configured("brokers")
def test_alert(config: "Config") -> None:
    """Send a sample incident to each receiver.

    The incident is resolved at once. In Alertmanager it fires for five minutes instead, so that its routes are tried.
    """
    from mahalo.notify.trial import try_receivers

    if not config.notify:
        raise UserError("there is no receiver to try: add a [[notify]] table to the config, and name it with -c")

    def publish(topic: str, key: bytes, value: bytes) -> None:
        """Connects only now, so that a broker's failure is that of one receiver."""
        from mahalo.kafka.publisher import publisher

        with publisher(config) as write:
            assert write
            write(topic, key, value)

    failed = 0
    for name, problem in try_receivers(config, publish):
        if problem:
            failed += 1
            click.echo(f"{name}: failed: {problem}")
        else:
            click.echo(f"{name}: delivered")
    if failed:
        raise ServiceError(f"{failed} of {len(config.notify)} receivers did not take the sample incident")
