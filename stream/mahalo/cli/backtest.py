"""`mahalo backtest`."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from mahalo.cli.options import FILE, RECORD_FLAGS, configured, label_option, reads_history

if TYPE_CHECKING:
    from mahalo.config import Config
    from mahalo.offline.origin import Origin


@click.command()
@click.option("-o", "--output", type=FILE, default="backtest.html", show_default=True, help="The HTML report.")
@label_option
@click.option("--state", type=click.Path(path_type=Path), metavar="DIR", help="Where incident labels are kept.")
@configured(*RECORD_FLAGS, "brokers", "topic", "group")
@reads_history
def backtest(config: "Config", origin: "Origin", output: Path, label: str | None, state: Path | None) -> None:
    """List the incidents that FILE, Prometheus or the topic would have raised, and write a report.

    Nothing is committed and nobody is notified.
    """
    from mahalo.offline.backtest import findings
    from mahalo.offline.backtest.report.page import report
    from mahalo.offline.backtest.run import Backtest
    from mahalo.offline.history import check_output, history, labelled_incidents
    from mahalo.offline.wording import columns
    from mahalo.records.output import replacing

    check_output(output, origin.file)
    chunks = history(config, origin, label)
    test = Backtest(config, *labelled_incidents(config, origin, state))
    with replacing(output) as draft:
        for count, page in enumerate(test.run(chunks)):
            if not count:
                click.echo(findings.HEADINGS.line())
            click.echo(findings.listing(page, test).line())
        if test.counts["listed"]:
            click.echo()
        for line in columns(findings.facts(test)):
            click.echo(line)
        draft.write_text(report(test, origin.title), encoding="utf-8")
    click.echo(f"Wrote {output}", err=True)
