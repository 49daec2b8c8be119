"""Measure detection at default settings on a folder of labelled streams, and print a Markdown table by family.

The folder holds FAMILY/STREAM.parquet. Each file is one stream, in order, with a column for each feature and these:

    label      1 inside an anomaly. An event is a run of such rows
    warmup     true for rows that are streamed but not judged
    timestamp  optional. Without it the rows are independent, and there are no incident figures
    causes     optional: the features behind the anomaly, separated by commas

An incident counts from when it is a warning or critical. It tells of an event if it opens between 60 rows before the
event and 10 after it, and reaches it. Counts are pooled over a family, and there is no point adjustment.

    caught        the share of events that an incident told of
    precision     events caught, over those plus the incidents that told of none; times the share of normal rows
                  that are under no incident, so that staying open does not pay
    incident F1   the harmonic mean of those two
    repeats       incidents for each event caught
    critical ...  the same for critical incidents alone
    AP            the average precision of the score, averaged over streams
    point F1      the F1 of alarms, over all rows of the family
    false alarms  the share of normal rows that alarm, averaged over streams
    cause hits    the share of a row's k true causes among its first 1.5 k features, averaged over streams
"""

import argparse
from collections.abc import Iterable
from math import isnan, nan
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

import numpy as np
import polars as pl
from scipy.stats import rankdata
from sklearn.metrics import average_precision_score

from mahalo import results
from mahalo.arrays import Flags
from mahalo.config import Config
from mahalo.pipeline import Pipeline
from mahalo.records import files

EARLY_ROWS = 60
"""Labels often start after the first signs of their event."""
LATE_ROWS = 10
"""An incident about a brief event may open just after it."""
RANKS_PER_CAUSE = 1.5
RANKED_FEATURES = 64
ANSWERS = ("label", "warmup", "causes")


class Span(NamedTuple):
    """Rows from `start` up to, but without, `stop`."""

    start: int
    stop: int


class Tally(NamedTuple):
    """Incidents held against events, in counts that add up over streams."""

    events: int = 0
    caught_events: int = 0
    true_incidents: int = 0
    false_incidents: int = 0
    normal_rows: int = 0
    normal_rows_in_incident: int = 0

    @classmethod
    def total(cls, tallies: Iterable["Tally"]) -> "Tally":
        return cls(*map(sum, zip(*tallies, strict=True)))

    @property
    def caught(self) -> float:
        return ratio(self.caught_events, self.events)

    @property
    def precision(self) -> float:
        undisturbed = 1 - ratio(self.normal_rows_in_incident, self.normal_rows)
        return ratio(self.caught_events, self.caught_events + self.false_incidents) * undisturbed

    @property
    def f1(self) -> float:
        if self.caught == 0:
            return 0.0
        return ratio(2 * self.caught * self.precision, self.caught + self.precision)


class Measured(NamedTuple):
    """Of one stream. A figure that it cannot give is NaN."""

    incidents: Tally
    criticals: Tally
    alarms: int
    true_alarms: int
    labelled_rows: int
    false_alarm_share: float
    average_precision: float
    cause_hits: float


def ratio(part: float, whole: float) -> float:
    return part / whole if whole else nan


def mean(values: Iterable[float]) -> float:
    known = [value for value in values if not isnan(value)]
    return fmean(known) if known else nan


def score(path: Path, columns: list[str]) -> pl.DataFrame:
    """What `mahalo score` writes for the stream without its answers."""
    answers = [name for name in ANSWERS if name in columns]
    config = Config(input={"time": "timestamp" if "timestamp" in columns else None, "ignore": answers})
    explain = "all" if "causes" in columns else "alarms"
    pipeline = Pipeline(config, "stream")
    outcomes = (pipeline.process(batch, explain=explain) for batch in files.read(path, config.input))
    return pl.concat(results.table(outcome.batch, outcome.result, RANKED_FEATURES) for outcome in outcomes)


def incident_spans(scored: pl.DataFrame, severities: list[str]) -> list[Span]:
    """Each incident, from its first row at one of these severities through its last alarm."""
    row = pl.col("row")
    rows = scored.with_row_index("row").filter(pl.col("severity").is_in(severities))
    ends = rows.group_by("incident").agg(first=row.min(), last=row.filter("alarm").max().fill_null(row.min()))
    return [Span(first, last + 1) for first, last in ends.select("first", "last").iter_rows()]


def event_spans(labelled: Flags) -> list[Span]:
    """Each run of labelled rows, with the rows after it in which an incident is still in time."""
    edges = np.diff(labelled.astype(int), prepend=0, append=0)
    starts = np.flatnonzero(edges > 0).tolist()
    stops = np.flatnonzero(edges < 0).tolist()
    return [Span(start, stop + LATE_ROWS) for start, stop in zip(starts, stops, strict=True)]


def tells_of(incident: Span, event: Span) -> bool:
    return event.start - EARLY_ROWS <= incident.start < event.stop and incident.stop > event.start


def covered(spans: list[Span], rows: int) -> Flags:
    inside = np.zeros(rows, bool)
    for span in spans:
        inside[span.start : span.stop] = True
    return inside


def tally(labelled: Flags, judged: Flags, incidents: list[Span]) -> Tally:
    events = event_spans(labelled & judged)
    counted = [incident for incident in incidents if judged[incident.start]]
    true_incidents = sum(any(tells_of(incident, event) for event in events) for incident in counted)
    normal = judged & ~covered(events, len(judged))
    return Tally(
        events=len(events),
        caught_events=sum(any(tells_of(incident, event) for incident in counted) for event in events),
        true_incidents=true_incidents,
        false_incidents=len(counted) - true_incidents,
        normal_rows=int(normal.sum()),
        normal_rows_in_incident=int((normal & covered(incidents, len(judged))).sum()),
    )


def cause_hits(causes: str, ranking: list[str] | None) -> float:
    true = set(causes.split(","))
    named = (ranking or [])[: int(RANKS_PER_CAUSE * len(true))]
    return len(true & set(named)) / len(true)


def measure(path: Path) -> Measured:
    stream = pl.read_parquet(path)
    scored = score(path, stream.columns)
    labelled = stream["label"].cast(pl.Boolean).to_numpy()
    judged = ~stream["warmup"].cast(pl.Boolean).to_numpy()
    incidents = Tally()
    criticals = Tally()
    if "timestamp" in stream.columns:
        incidents = tally(labelled, judged, incident_spans(scored, ["warning", "critical"]))
        criticals = tally(labelled, judged, incident_spans(scored, ["critical"]))

    scored = scored.filter(judged)
    labelled = labelled[judged]
    alarm = scored["alarm"].to_numpy()
    ranks = rankdata(scored["score"].fill_null(-np.inf).to_numpy())  # A row without a score is the least strange.
    hits = []
    if "causes" in stream.columns:
        rows = zip(stream["causes"].filter(judged), scored["top_features"].to_list(), strict=True)
        hits = [cause_hits(causes, ranking) for causes, ranking in rows if causes]
    return Measured(
        incidents,
        criticals,
        alarms=int(alarm.sum()),
        true_alarms=int(alarm[labelled].sum()),
        labelled_rows=int(labelled.sum()),
        false_alarm_share=ratio(int(alarm[~labelled].sum()), int((~labelled).sum())),
        average_precision=float(average_precision_score(labelled, ranks)) if labelled.any() else nan,
        cause_hits=mean(hits),
    )


def figures(streams: list[Measured]) -> dict[str, float]:
    """Of one family."""
    incidents = Tally.total(stream.incidents for stream in streams)
    criticals = Tally.total(stream.criticals for stream in streams)
    true_alarms = sum(stream.true_alarms for stream in streams)
    return {
        "caught": incidents.caught,
        "precision": incidents.precision,
        "incident F1": incidents.f1,
        "repeats": ratio(incidents.true_incidents, incidents.caught_events),
        "critical caught": criticals.caught,
        "critical precision": criticals.precision,
        "AP": mean(stream.average_precision for stream in streams),
        "point F1": ratio(2 * true_alarms, sum(stream.alarms + stream.labelled_rows for stream in streams)),
        "false alarms": mean(stream.false_alarm_share for stream in streams),
        "cause hits": mean(stream.cause_hits for stream in streams),
    }


def by_family(paths: list[Path]) -> dict[str, dict[str, float]]:
    families: dict[str, list[Measured]] = {}
    for path in paths:
        families.setdefault(path.parent.name, []).append(measure(path))
    return {family: figures(streams) for family, streams in families.items()}


def markdown(families: dict[str, dict[str, float]]) -> str:
    names = list(next(iter(families.values())))
    means = {name: mean(family[name] for family in families.values()) for name in names}
    lines = [f"| family | {' | '.join(names)} |", "|---|" + "--:|" * len(names)]
    for family, row in [*families.items(), ("**mean**", means)]:
        cells = ["-" if isnan(value) else f"{value:.3f}" for value in row.values()]
        lines.append(f"| {family} | {' | '.join(cells)} |")
    return "\n".join(lines)


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--family", default="*", help="only this one")
    options = parser.parse_args(arguments)
    pattern = f"{options.family}/*.parquet"
    paths = sorted(options.folder.glob(pattern))
    if not paths:
        parser.error(f"no stream matches {options.folder / pattern}")
    for path in paths:
        if missing := {"label", "warmup"} - pl.read_parquet_schema(path).keys():
            parser.error(f"{path} has no {' or '.join(sorted(missing))} column")
    print(markdown(by_family(paths)))


if __name__ == "__main__":
    main()
