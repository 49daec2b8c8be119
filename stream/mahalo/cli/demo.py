"""`mahalo demo`."""

from math import inf
from pathlib import Path
from typing import TYPE_CHECKING

import click

from mahalo.cli.options import FILE, configured

if TYPE_CHECKING:
    from mahalo.config import Config


@click.command()
@configured("port")
@click.option("--brokers", metavar="HOST:PORT,...", help="Go through Kafka, by the topic mahalo-demo.")
@click.option("--duration", type=click.FloatRange(0), default=inf, metavar="SECONDS", help="Stop after this long.")
@click.option("--produce-only", is_flag=True, help="With --brokers: send the records, and leave scoring to others.")
@click.option("--write", type=FILE, help="Only save sample records as CSV.")
def demo(config: "Config", brokers: str | None, duration: float, produce_only: bool, write: Path | None) -> None:
    """Watch a simulated fleet with injected faults.

    Of a config, only [http] and the way to connect to Kafka are used. No receiver is notified.
    """
    if produce_only and not brokers:
        raise click.UsageError("--produce-only needs --brokers")
    if write and (brokers or write.suffix.lower() != ".csv"):
        raise click.UsageError("--write takes a name that ends in .csv, and no --brokers")
    if write:
        from mahalo.demo.sample import write_sample

        click.echo(f"Wrote {write_sample(write):,} records to {write}.", err=True)
        return

    from mahalo.demo.run import demo_config, produce, show

    config = demo_config(config, brokers)
    if produce_only:
        produce(config, duration)
    else:
        show(config, duration)
