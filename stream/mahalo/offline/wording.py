"""A backtest's findings in words, for the terminal and the report alike."""

from collections.abc import Iterator, Sequence
from math import isnan
from typing import NamedTuple

import numpy as np

from mahalo.incidents.text import duration, local_time, printable
from mahalo.offline.backtest.run import Backtest
from mahalo.offline.replay import Page, Stream


class Fact(NamedTuple):
    name: str
    value: str
    detail: str


class Listing(NamedTuple):
    started: str
    severity: str
    key: str
    lasted: str
    ending: str
    features: str
    looks_like: str
    id: str

    def line(self) -> str:
        """Lines are printed as they become known, so their columns have fixed widths."""
        fixed = f"{self.started:19}  {self.severity:8}  {self.key:16}  {self.lasted:11}  {self.ending:10}  {self.id:16}"
        return f"{fixed}  {self.features}  {self.looks_like}".rstrip()


HEADINGS = Listing("started", "severity", "key", "lasted", "ending", "features", "", "id")


def facts(test: Backtest) -> list[Fact]:
    counts, (first, last) = test.counts, test.timeline.bounds()
    keys, warming = np.sum([pipeline.models.census()[:2] for pipeline in test.replay.pipelines.values()], axis=0)
    watched = (last - first) * test.timed * counts["ok"] / max(counts["ok"] + counts["warming"], 1)
    pace = (
        f"{counts['incidents'] * 86400 / watched:,.1f} a day, over {duration(watched)} after warm-up" if watched else ""
    )
    alarm = test.config.alarm
    promise = f"; {alarm.false_alarm_rate * 100:g}% allowed on clean ones" if isinstance(alarm.threshold, str) else ""
    share = (
        f"{counts['alarms'] / counts['ok']:.2%} of scored records{promise}" if counts["ok"] else "nothing was scored"
    )
    reasons = ", ".join(f"{count:,} {reason}" for reason, count in test.rejects.most_common())
    statuses = f"{counts['ok']:,} scored, {counts['warming']:,} warming, {counts['rejected']:,} rejected"
    found = [
        Fact("Incidents", f"{counts['incidents']:,}", pace),
        Fact("Alarms", f"{counts['alarms']:,}", share),
        Fact("Records", f"{test.records:,}", statuses + (f" ({reasons})" if reasons else "")),
        Fact("Keys", f"{keys:,}", f"{warming:,} still warming at the end" if warming else "all warm by the end"),
    ]
    if test.labelled:
        card = test.truth.scorecard()
        by_record = f"precision {percent(card.record_precision)}, recall {percent(card.record_recall)}"
        found += [
            Fact(
                "Precision",
                percent(card.precision),
                f"{card.true_incidents:,} of {card.incidents:,} incidents were real",
            ),
            Fact("Recall", percent(card.recall), f"{card.caught:,} of {card.events:,} labelled events were caught"),
            Fact("Delay", span(card.delay, test.timed), "median, from the start of an event to its incident"),
            Fact("Average precision", percent(card.average_precision), f"of the score; alarms have {by_record}"),
        ]
    return found


def listing(page: Page, test: Backtest) -> Listing:
    incident, causes = page.latest, page.first.causes
    outside = [cause for cause in causes if not cause.low <= cause.observed <= cause.high]
    lasted = duration(incident.duration) if test.timed and incident.duration else counted(incident.records, "record")
    return Listing(
        moment(page.started, test),
        incident.severity,
        name(page.stream, test),
        lasted,
        incident.resolution or "still open",
        ", ".join(printable(cause.feature) for cause in outside[:3] or causes[:1]),
        "".join(f'looks like "{printable(match.label)}"' for match in incident.similar[:1]),
        incident.id,
    )


def name(stream: Stream, test: Backtest) -> str:
    source, key = stream
    return printable(key or (source if len(test.replay.pipelines) > 1 else "-"))


def moment(when: float, test: Backtest) -> str:
    time = local_time(when, test.config) if test.timed else None
    return f"{time:%Y-%m-%d %H:%M:%S}" if time else f"row {when:,.0f}"


def span(length: float, timed: bool) -> str:
    if isnan(length):
        return "n/a"
    return duration(length) if timed else counted(round(length), "row")


def percent(share: float) -> str:
    return "n/a" if isnan(share) else f"{share:.0%}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def columns(rows: Sequence[Sequence[str]]) -> Iterator[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
