"""An incident in plain words, for receivers, pages and reports."""

import shlex
from datetime import datetime
from math import floor, log10
from urllib.parse import quote
from zoneinfo import ZoneInfo

from mahalo.config import Config
from mahalo.escaping import escape_controls
from mahalo.incidents.incident import Incident
from mahalo.model.result import Cause, Finding
from mahalo.model.rules import DAY, WEEK

_NAME_LENGTH = 200
_SHOWN_CAUSES = 3
_SENTENCES: dict[Finding, str] = {
    "relationship": "{name} is within its usual range at {seen}, but the other features imply {low} to {high}.",
    "jumped": "{name} jumped far more than it usually does. It is now {seen}.",
    "shifted up": "{name} has shifted up: it is {seen}, and stays high within its range of {low} to {high}.",
    "shifted down": "{name} has shifted down: it is {seen}, and stays low within its range of {low} to {high}.",
    "noisier": "{name} is noisier than usual. It is now {seen}, and usually {low} to {high}.",
    "steadier": "{name} moves far less than usual. It is now {seen}.",
    "frozen": "{name} is frozen at {seen}.",
    "missing": "{name} is missing. Its last value was {seen}.",
}
_ENDINGS = {
    "adopted": "not recovered, but adopted as the new normal",
    "accepted": "accepted by an operator",
    "reset": "its state was reset",
    "expired": "the key expired",
}


def render(incident: Incident, config: Config) -> str:
    """The whole alert."""
    addresses = [f"{name}: {url}" for name, url in links(incident, config).items()]
    lines = [headline(incident, config), *(f"  {line}" for line in cause_lines(incident)), *notes(incident, config)]
    return "\n".join([*lines, " | ".join([position(incident), *addresses]), *advice(incident)])


def headline(incident: Incident, config: Config) -> str:
    """Such as `FIRING hosts / web-0412 since 03:12 UTC (4 min), 22 of 24 records`."""
    who = f"{incident.members:,} keys" if incident.kind == "group" else printable(incident.key)
    subject = " / ".join(filter(None, [printable(incident.detector), who]))
    lasted = duration(incident.duration) if incident.duration else ""
    counted = incident.kind == "anomaly" and incident.alarms
    counts = f", {incident.alarms:,} of {incident.records:,} records" if counted else ""
    if incident.resolution:
        after = f" after {lasted}" if lasted else ""
        peak = f", peak score {number(incident.peak)}" if incident.alarms else ""
        return f"RESOLVED {subject}{after}{counts}{peak}: {_ending(incident)}"
    start = local_time(incident.started, config)
    since = (f" since {start:%H:%M %Z}" if start else "") + (f" ({lasted})" if lasted else "")
    severity = "" if incident.severity == "warning" else f" [{incident.severity}]"
    return f"{'FIRING' if incident.alarms else 'SILENT'} {subject}{since}{counts}{severity}"


def cause_lines(incident: Incident) -> list[str]:
    """The features to look at: those out of range as aligned columns, and then what else is wrong, in words."""
    at_fault = [cause for cause in incident.causes if cause.finding != "usual" or _is_outside(cause)]
    shown = at_fault[:_SHOWN_CAUSES] or incident.causes[:1]
    table = [(printable(cause.feature), *_figures(cause)) for cause in shown if not _sentence(cause)]
    widths = [max((len(row[column]) for row in table), default=0) for column in (0, 1)]
    lines = [f"{name:{widths[0]}}  {seen:{widths[1]}}  expected {low} to {high}" for name, seen, low, high in table]
    lines += filter(None, map(_sentence, shown))
    if incident.causes and not at_fault:
        lines.append("Each feature is within its usual range; their pattern, together or over time, is not.")
    return lines


def _is_outside(cause: Cause) -> bool:
    return not cause.low <= cause.observed <= cause.high


def _sentence(cause: Cause) -> str:
    """Empty for a value that needs only its range."""
    seen, low, high = _figures(cause)
    sentence = _SENTENCES.get("relationship" if cause.relationship else cause.finding, "")
    return sentence.format(name=printable(cause.feature), seen=seen, low=low, high=high)


def routine(incident: Incident, config: Config) -> str:
    """Such as `like 12 earlier ones, daily at about 06:00`; empty for an incident that is news."""
    familiar = incident.familiar
    if familiar is None:
        return ""
    if familiar.period is None:
        return "like one that has only just ended"
    start = local_time(incident.started, config)
    if start is None:
        schedule = f"about every {familiar.period:,.0f} records"
    elif familiar.period == DAY:
        schedule = f"daily at about {start:%H:%M}"
    elif familiar.period == WEEK:
        schedule = f"on {start:%A}s at about {start:%H:%M}"
    else:
        schedule = f"about every {duration(familiar.period)}"
    return f"like {familiar.earlier:,} earlier ones, {schedule}"


def notes(incident: Incident, config: Config) -> list[str]:
    """Why it is routine, a group's keys, and the labelled incident that this one is most like."""
    lines = [f"Familiar: {routine(incident, config)}."] if incident.familiar else []
    if incident.kind == "group":
        more = incident.members - len(incident.examples)
        keys = ", ".join(map(printable, incident.examples))
        lines.append(f"Keys, worst first: {keys}" + (f" and {more:,} more" if more else ""))
    for match in incident.similar[:1]:
        time = local_time(match.started, config)
        origin = ", ".join(filter(None, [printable(match.key), f"{time.day} {time:%B}" if time else ""]))
        lines.append(f'Looks like: "{printable(match.label)}"' + (f" ({origin})" if origin else ""))
    return lines


def position(incident: Incident) -> str:
    """Where the first alarm is, and the id that `mahalo label` takes."""
    place = f"{printable(incident.source)}@{incident.offset}"
    return f"{place} | incident {incident.id}" if incident.kind == "anomaly" else place


def links(incident: Incident, config: Config) -> dict[str, str]:
    templates = {"dashboard": config.incident.dashboard, "runbook": config.incident.runbook}
    key = quote(incident.key, safe="", errors="replace")
    return {name: url.replace("{id}", incident.id).replace("{key}", key) for name, url in templates.items() if url}


def advice(incident: Incident) -> list[str]:
    """The command that ends the incident, where it can be pasted safely."""
    key = incident.key
    if incident.resolution or incident.kind == "group" or not key or printable(key) != key:
        return []
    return [f"Expected change? mahalo accept {'-- ' if key.startswith('-') else ''}{shlex.quote(key)}"]


def printable(text: str) -> str:
    """Users' text on one line of bounded length, with no control characters."""
    escaped = escape_controls(text)
    return escaped if len(escaped) <= _NAME_LENGTH else escaped[: _NAME_LENGTH - 1] + "…"


def _ending(incident: Incident) -> str:
    usual = {"anomaly": "recovered", "silence": "sending again", "group": "all have ended"}[incident.kind]
    return _ENDINGS.get(incident.resolution or "", usual)


def _figures(cause: Cause) -> list[str]:
    """The observed value and its range, with as many digits as it takes to tell them apart."""
    grain = (cause.high - cause.low) or abs(cause.observed - cause.high)
    return [number(value, grain) for value in (cause.observed, cause.low, cause.high)]


def number(value: float, grain: float = 0) -> str:
    ratio = abs(value) / grain if grain > 0 else 1
    digits = min(max(floor(log10(ratio)) + 2, 3), 12) if 1 < ratio < 1e15 else 3
    rounded = float(f"{value:.{digits}g}")
    return f"{rounded:,.12g}"


def duration(seconds: float) -> str:
    for unit, length in (("days", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * length:
            return f"{seconds / length:,.0f} {unit}"
    return f"{seconds:.0f} s" if seconds >= 1 else f"{seconds:.1g} s"


def local_time(time: float | None, config: Config) -> datetime | None:
    try:
        return None if time is None else datetime.fromtimestamp(time, ZoneInfo(config.model.timezone))
    except (ValueError, OverflowError, OSError):  # A record may claim any time at all.
        return None
