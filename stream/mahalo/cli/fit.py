"""`mahalo fit`."""

import logging
from pathlib import Path
from typing import TYPE_CHECKING

import click

from mahalo.cli.options import FILE, RECORD_FLAGS, configured, reads_history

if TYPE_CHECKING:
    from mahalo.config import Config
    from mahalo.offline.origin import Origin


@click.command()
@click.option("-o", "--output", type=FILE, default="reference.mahalo", show_default=True, help="The reference file.")
@configured(*RECORD_FLAGS, "brokers", "topic")
@reads_history
def fit(config: "Config", origin: "Origin", output: Path) -> None:
    """Save reference baselines from the clean history in FILE, Prometheus or the topic."""
    import tomli_w

    from mahalo.offline.fit.reference import fit_reference
    from mahalo.offline.history import check_output, history
    from mahalo.offline.wording import counted
    from mahalo.state.archive import save_reference

    check_output(output, origin.file)
    fitted = fit_reference(config, history(config, origin))
    save_reference(output, config, fitted.states)
    if fitted.incidents:
        warning = "this history may not be clean: it raised %s, which `mahalo backtest` shows"
        logging.getLogger(__name__).warning(warning, counted(fitted.incidents, "incident"))
    summary = f"# From {fitted.records:,} records: a baseline for any key"
    if len(fitted.states) > 1:
        summary += f", and one for each of {counted(len(fitted.states) - 1, 'key')}"
    click.echo(f"{summary}.")
    click.echo(tomli_w.dumps({"model": {"reference": str(output)}}) + "# frozen = true  # to never learn")
