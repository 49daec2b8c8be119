"""`mahalo backtest`."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from mahalo.cli.options import RECORD_FLAGS, configured

if TYPE_CHECKING:
    from mahalo.config import Config

FILE = click.Path(dir_okay=False, path_type=Path)
input_argument = click.argument("file", required=False, type=click.Path(allow_dash=True, path_type=Path))
since_option = click.option("--since", metavar="DURATION", help="Read only the end of the topic, such as 7d.")
label_option = click.option("--label", metavar="COLUMN", help="A column of FILE that marks the real anomalies.")


@click.command()
@input_argument
@click.option("-o", "--output", type=FILE, default="backtest.html", show_default=True, help="The HTML report.")
@label_option
@since_option
@click.option("--state", type=click.Path(path_type=Path), metavar="DIR", help="Where incident labels are kept.")
@configured(*RECORD_FLAGS, "brokers", "topic", "group")
def backtest(
    config: "Config", file: Path | None, output: Path, label: str | None, since: str | None, state: Path | None
) -> None:
    """List the incidents that FILE, or the topic, would have raised, and write a report.

    Nothing is committed and nobody is notified.
    """
    from mahalo.offline import wording
    from mahalo.offline.backtest.report.page import report
    from mahalo.offline.backtest.run import Backtest
    from mahalo.offline.history import check_output, history, labelled_incidents
    from mahalo.records.output import replacing

    check_output(output, file)
    chunks = history(config, file, since, label)
    test = Backtest(config, *labelled_incidents(config, file, state))
    with replacing(output) as draft:
        for count, page in enumerate(test.run(chunks)):
            if not count:
                click.echo(wording.HEADINGS.line())
            click.echo(wording.listing(page, test).line())
        if test.counts["incidents"]:
            click.echo()
        for line in wording.columns(wording.facts(test)):
            click.echo(line)
        draft.write_text(report(test, file.name if file else f"topic {config.kafka.topic}"), encoding="utf-8")
    click.echo(f"Wrote {output}", err=True)
