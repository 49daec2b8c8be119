"""`mahalo init`."""

import shlex
from pathlib import Path
from typing import TYPE_CHECKING

import click

from mahalo.cli.options import FILE, RECORD_FLAGS, configured, reads_history
from mahalo.errors import UserError

if TYPE_CHECKING:
    from mahalo.config import Config
    from mahalo.offline.origin import Origin


@click.command()
@click.option("-o", "--output", type=FILE, help="Write here, not to the screen.")
@configured(*RECORD_FLAGS, "brokers", "topic")
@reads_history
def init(origin: "Origin", output: Path | None, config: "Config") -> None:
    """Propose a config from a sample, and say what was understood.

    The sample is the start of FILE or of Prometheus's history, or the latest messages of --topic.
    """
    from mahalo.offline.init import readers
    from mahalo.offline.init.proposal import Proposal
    from mahalo.records.output import replacing

    if output and output.exists():
        raise UserError(f"{output} exists already; remove it, or choose another name")
    with readers.opened(origin, config) as reader:
        proposal = Proposal(reader, config, origin)
    if output:
        with replacing(output) as draft:
            draft.write_text(proposal.toml(), encoding="utf-8")
    else:
        click.echo(proposal.toml().encode(), nl=False)
    for subject, text in proposal.summary.facts():
        click.echo(f"{subject:<10}{text}", err=True)
    for text in proposal.summary.problems().values():
        click.echo(f"{'PROBLEM':<10}{text}", err=True)
    if output:
        click.echo(f"Wrote {output}. Read it, then try: mahalo {_next_step(origin)} -c {output}", err=True)


def _next_step(origin: "Origin") -> str:
    if origin.file:
        return f"backtest {shlex.quote(str(origin.file))}"
    return "check" if origin.is_topic else "backtest URL --select SELECTOR --since 7d"
