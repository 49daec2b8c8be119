"""A backtest's findings in words, for the terminal and the report alike."""

from typing import NamedTuple

from mahalo.incidents.text import duration, local_time, printable, routine
from mahalo.offline.backtest.run import Backtest
from mahalo.offline.replay import Page, Stream
from mahalo.offline.wording import counted, percent, span

_SECONDS_PER_DAY = 86_400
_LISTED_FEATURES = 3  # What fits on a line of the terminal.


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
    remark: str
    """Why it is familiar, and the labelled incident that it is most like."""
    id: str

    def line(self) -> str:
        """Lines are printed as they become known, so their columns have fixed widths."""
        fixed = f"{self.started:19}  {self.severity:8}  {self.key:16}  {self.lasted:11}  {self.ending:10}  {self.id:16}"
        return f"{fixed}  {self.features}  {self.remark}".rstrip()


HEADINGS = Listing("started", "severity", "key", "lasted", "ending", "features", "", "id")


def facts(test: Backtest) -> list[Fact]:
    found = [_incidents(test), _alarms(test), _records(test), _keys(test)]
    if test.labelled:
        found += _against_labels(test)
    return found


def _incidents(test: Backtest) -> Fact:
    counts = test.counts
    first, last = test.timeline.bounds()
    watched = (last - first) * counts["ok"] / max(counts["ok"] + counts["warming"], 1)
    calls = len(test.replay.calls)
    details = []
    if test.timed and watched:
        details.append(f"{calls * _SECONDS_PER_DAY / watched:,.1f} a day, over {duration(watched)} after warm-up")
    if counts["listed"] > calls:
        details.append(f"not counting {counts['listed'] - calls:,} that stayed info")
    return Fact("Incidents", f"{calls:,}", "; ".join(details))


def _alarms(test: Backtest) -> Fact:
    counts = test.counts
    detail = "nothing was scored"
    if counts["ok"]:
        detail = f"{counts['alarms'] / counts['ok']:.2%} of scored records"
        if isinstance(test.config.alarm.threshold, str):
            detail += f"; {test.config.alarm.false_alarm_rate * 100:g}% allowed on clean ones"
    return Fact("Alarms", f"{counts['alarms']:,}", detail)


def _records(test: Backtest) -> Fact:
    counts = test.counts
    detail = f"{counts['ok']:,} scored, {counts['warming']:,} warming, {counts['rejected']:,} rejected"
    reasons = ", ".join(f"{count:,} {reason}" for reason, count in test.rejects.most_common())
    if reasons:
        detail += f" ({reasons})"
    return Fact("Records", f"{test.records:,}", detail)


def _keys(test: Backtest) -> Fact:
    censuses = [pipeline.models.census() for pipeline in test.replay.pipelines.values()]
    keys = sum(census.keys for census in censuses)
    warming = sum(census.warming for census in censuses)
    return Fact("Keys", f"{keys:,}", f"{warming:,} still warming at the end" if warming else "all warm by the end")


def _against_labels(test: Backtest) -> list[Fact]:
    card = test.truth.scorecard()
    by_record = f"precision {percent(card.record_precision)}, recall {percent(card.record_recall)}"
    return [
        Fact(
            "Precision", percent(card.precision), f"{card.true_incidents:,} of {card.incidents:,} incidents were real"
        ),
        Fact("Recall", percent(card.recall), f"{card.caught:,} of {card.events:,} labelled events were caught"),
        Fact("Delay", span(card.delay, test.timed), "median, from the start of an event to its incident"),
        Fact("Average precision", percent(card.average_precision), f"of the score; alarms have {by_record}"),
    ]


def listing(page: Page, test: Backtest) -> Listing:
    incident = page.latest
    causes = page.first.causes
    at_fault = [cause for cause in causes if cause.finding != "usual"]
    lasted = counted(incident.records, "record")
    if test.timed and incident.duration:
        lasted = duration(incident.duration)
    remarks = []
    if incident.familiar:
        remarks.append(f"familiar: {routine(incident, test.config)}")
    if incident.similar:
        remarks.append(f'looks like "{printable(incident.similar[0].label)}"')
    return Listing(
        moment(page.started, test),
        page.severity,
        name(page.stream, test),
        lasted,
        incident.resolution or "still open",
        ", ".join(printable(cause.feature) for cause in at_fault[:_LISTED_FEATURES] or causes[:1]),
        "; ".join(remarks),
        incident.id,
    )


def name(stream: Stream, test: Backtest) -> str:
    source, key = stream
    if key:
        return printable(key)
    return printable(source) if len(test.replay.pipelines) > 1 else "-"


def moment(when: float, test: Backtest) -> str:
    time = local_time(when, test.config) if test.timed else None
    return f"{time:%Y-%m-%d %H:%M:%S}" if time else f"row {when:,.0f}"
