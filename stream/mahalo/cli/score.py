"""`mahalo score`."""

import logging
from collections import Counter
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING

import click

from mahalo.cli.options import RECORD_FLAGS, configured
from mahalo.errors import UserError

if TYPE_CHECKING:
    import polars as pl

    from mahalo.config import Config
    from mahalo.model.result import Explain
    from mahalo.pipeline import Outcome, Pipeline

log = logging.getLogger(__name__)


@click.command()
@click.argument("source", metavar="INPUT", type=click.Path(dir_okay=False, allow_dash=True, path_type=Path))
@click.option("-o", "--output", type=click.Path(path_type=Path), help="A .jsonl, .csv or .parquet file to write.")
@configured(*RECORD_FLAGS)
@click.option("--state", metavar="DIR", type=Path, help="Carry on from the models in this folder, and save them there.")
@click.option(
    "--explain",
    type=click.Choice(["alarms", "all"]),
    default="alarms",
    show_default=True,
    help="Which rows get top_features.",
)
@click.option("--top", type=click.IntRange(min=1), default=5, show_default=True, help="The length of top_features.")
def score(
    source: Path, output: Path | None, config: "Config", state: Path | None, explain: "Explain", top: int
) -> None:
    """Score each row of a file.

    INPUT is CSV, JSON Lines, Parquet or .npy; - is standard input. Results go to standard output as JSON Lines unless
    -o is given. No alert is sent.
    """
    from mahalo import results
    from mahalo.records import files, streams, writers
    from mahalo.segments import NO_RECORDS

    output = None if output == streams.STDIN else output
    if output and output.exists() and source.exists() and output.samefile(source):
        raise UserError(f"{output} is the input; write the results to another file")
    absent = [name for name in ("key", "time") if not getattr(config.input, name)]
    if config.input.interval:
        absent = [name for name in absent if name != "time"]
    summary = _Summary(numbered=config.input.interval is None)

    def outcomes(pipeline: "Pipeline") -> Iterator["Outcome"]:
        for batch in files.read(source, config.input, live=True):
            yield from pipeline.feed(batch, explain=explain)
        if state is None:  # Or the next file carries on with them.
            yield from pipeline.finish(explain=explain)
        if not summary.counts:
            yield pipeline.process(NO_RECORDS)  # So that the output has its columns.
        pipeline.assembler.warn()

    def tables(pipeline: "Pipeline") -> Iterator["pl.DataFrame"]:
        for outcome in outcomes(pipeline):
            summary.add(outcome)
            yield results.table(outcome.batch, outcome.result, top).drop(absent)

    with ExitStack() as stored:
        pipeline = stored.enter_context(_pipeline(config, source.name, state))
        # Closing saves the state. The results are complete by then, but replace `output` only if that succeeds.
        writers.write(tables(pipeline), output, finish=stored.close)
    summary.log()


def _pipeline(config: "Config", name: str, state: Path | None) -> AbstractContextManager["Pipeline"]:
    from mahalo.pipeline import Pipeline

    if state is None:
        return nullcontext(Pipeline(config, name))
    from mahalo.offline.folder import stored_pipeline
    from mahalo.state.labels import LabelFolder

    labels = LabelFolder(state, config)
    sinks = [lambda outcome: labels.remember(outcome.incidents), _log_incidents]
    return stored_pipeline(state, config, name, sinks, labels.library)


def _log_incidents(outcome: "Outcome") -> None:
    """Their ids are what `mahalo label` takes."""
    for incident in outcome.incidents:
        if incident.event == "opened":
            similar = "".join(f', looks like "{match.label}"' for match in incident.similar[:1])
            log.info("incident %s: key %r from row %d%s", incident.id, incident.key, incident.offset + 1, similar)


class _Summary:
    def __init__(self, numbered: bool) -> None:
        self.numbered = numbered
        """Whether the rows of the results are those of the file."""
        self.counts: Counter[str] = Counter()
        self.rejected: Counter[str] = Counter()
        self.examples: dict[str, str] = {}

    def add(self, outcome: "Outcome") -> None:
        from mahalo.model.result import OK, WARMING

        result = outcome.result
        scored = int((result.status_code == OK).sum())
        warming = int((result.status_code == WARMING).sum())
        self.counts.update(rows=len(result), scored=scored, warming=warming, alarms=int(result.alarm.sum()))
        for row, (reason, detail) in sorted(result.rejects.items()):
            self.rejected[reason] += 1
            place = f"row {outcome.batch.offsets[row] + 1}" if self.numbered else "sample"
            self.examples.setdefault(reason, f"{place}: {detail}")

    def log(self) -> None:
        log.info("%s", ", ".join(f"{name}: {count:,}" for name, count in self.counts.items()))
        for reason, count in self.rejected.items():
            log.warning("rejected as %s: %s, first %s", reason, f"{count:,}", self.examples[reason])
        if self.counts["warming"] and not self.counts["scored"]:
            log.warning("no key had enough rows to finish its warm-up")
