"""A small memory of each key's episodes, and whether a new one is like them and on their schedule."""

import math
from typing import Annotated, Self

import msgspec
import numpy as np
from pydantic import BaseModel, ConfigDict

from mahalo.model.rules import DAY
from mahalo.model.season import local_times
from mahalo.model.spikes import ON_TIME_SECONDS

LEEWAY = 1.5
"""An episode is like an earlier one while it is no more than this many times as large."""
LENGTH_LEEWAY = 2.0
SPARE_ALARMS = 5
"""And while it has no more than LENGTH_LEEWAY times its alarms plus these, since short ones vary most."""
CHIEF_TERMS = 3
CHIEF_SHARE = 0.25
"""An episode is judged by its CHIEF_TERMS worst features, as far as they have this share of the worst one's blame."""
TOLERANCE_SHARE = 0.05
"""On schedule is within ON_TIME_SECONDS and this share of the period, or within a record."""
TURNS = 3
"""A period that is not the calendar's must have been kept this many times, since any two episodes define one."""
ECHO_RECORDS = 100
"""A brief repeat so soon after an episode is an aftershock of it, of which people already know."""
REMEMBERED = 32
REMEMBERED_ALIKE = 8
"""One routine takes no more of the memory than this, so that an hourly job cannot push out a nightly one."""
REMEMBERED_TERMS = 16


class Familiar(BaseModel):
    """Why an episode is no news."""

    model_config = ConfigDict(frozen=True)

    earlier: int
    """How many like it there have been."""
    period: float | None
    """Seconds between them, or records if they have no time. None if it just repeats one that has only now ended."""


class Trace(msgspec.Struct, omit_defaults=True):
    """What is remembered of an episode."""

    time: float | None = None
    """Of its opening."""
    first: float = 0
    last: float = 0
    """Its opening and its latest alarm, counted in the key's records."""
    alarms: int = 0
    earlier: int = 0
    """How many like it came before."""
    terms: dict[str, Annotated[list[float], msgspec.Meta(min_length=2, max_length=2)]] = {}
    """For a feature and a way, such as `up:cpu`: the most blame, and the largest departure in the feature's units."""

    def note(self, term: str, blame: float, size: float) -> None:
        most_blame, largest = self.terms.get(term, (0.0, 0.0))
        self.terms[term] = [max(blame, most_blame), max(size, largest)]

    def worst(self, count: int) -> list[str]:
        return sorted(self.terms, key=lambda term: (-self.terms[term][0], term))[:count]

    def trimmed(self) -> Self:
        return msgspec.structs.replace(self, terms={term: self.terms[term] for term in self.worst(REMEMBERED_TERMS)})


def alike(trace: Trace, memory: list[Trace]) -> list[Trace]:
    """The remembered episodes that went at least about as far as this one, in its chief features and in length."""
    worst = trace.worst(CHIEF_TERMS)
    chief = [term for term in worst if trace.terms[term][0] >= CHIEF_SHARE * trace.terms[worst[0]][0]]
    return [
        past
        for past in memory
        if chief
        and trace.alarms <= LENGTH_LEEWAY * past.alarms + SPARE_ALARMS
        and all(term in past.terms and trace.terms[term][1] <= LEEWAY * past.terms[term][1] for term in chief)
    ]


def recognise(trace: Trace, memory: list[Trace], zone: str, *, brief: bool) -> Familiar | None:
    """Why the episode is routine so far, or None if it is news. Repeating is not enough: outages do that too."""
    earlier = alike(trace, memory)
    if not earlier:
        return None
    count = _count(earlier)
    if period := _calendar_period(trace, earlier, zone) or _steady_period(trace, earlier):
        return Familiar(earlier=count, period=period)
    if brief and any(0 <= trace.first - past.last <= ECHO_RECORDS for past in earlier):
        return Familiar(earlier=count, period=None)
    return None


def remember(trace: Trace, memory: list[Trace]) -> None:
    earlier = alike(trace, memory)
    trace.earlier = _count(earlier) if earlier else 0
    if len(earlier) >= REMEMBERED_ALIKE:
        memory.remove(earlier[0])
    memory.append(trace.trimmed())
    del memory[:-REMEMBERED]


def _count(earlier: list[Trace]) -> int:
    return max(len(earlier), *(past.earlier + 1 for past in earlier))


def _ago(trace: Trace, past: Trace) -> float:
    return trace.first - past.first if trace.time is None or past.time is None else trace.time - past.time


def _cadence(trace: Trace, past: Trace) -> float:
    """The mean time from one record to the next since the past episode."""
    return _ago(trace, past) / max(trace.first - past.first, 1)


def _calendar_period(trace: Trace, earlier: list[Trace], zone: str) -> float | None:
    """The period, if it came at this clock time on two earlier days, and today keeps their daily or weekly rhythm."""
    if trace.time is None:
        return None
    timed = [past for past in earlier if past.time is not None]
    now, *clock_times = local_times(np.array([each.time for each in (trace, *timed)]), zone).tolist()
    days = set()
    for past, then in zip(timed, clock_times, strict=True):
        ago = now - then
        whole_days = round(ago / DAY)
        tolerance = max(ON_TIME_SECONDS, _cadence(trace, past))
        # Where records are hours apart, any time would pass for the same time of day.
        if whole_days > 0 and abs(ago - whole_days * DAY) <= tolerance <= TOLERANCE_SHARE * DAY:
            days.add(whole_days)
    rhythm = math.gcd(*(day - min(days) for day in days))
    return rhythm * DAY if rhythm in (1, 7) and min(days) % rhythm == 0 else None


def _steady_period(trace: Trace, earlier: list[Trace]) -> float | None:
    """The period, if it came at each of the last TURNS multiples of one."""
    agos = [_ago(trace, past) for past in earlier]
    for past in reversed(earlier):
        period = _ago(trace, past)
        # With other episodes between the turns, some would fall near them by chance. Then only a punctual one counts.
        has_strays = sum(ago <= (TURNS + TOLERANCE_SHARE) * period for ago in agos) > TURNS
        tolerance = 0.0 if has_strays else TOLERANCE_SHARE * period
        if trace.time is not None:
            tolerance = min(tolerance, ON_TIME_SECONDS)
        tolerance = max(tolerance, _cadence(trace, past))
        due = [turn * period for turn in range(2, TURNS + 1)]
        if period > 0 and all(any(abs(ago - time) <= tolerance for ago in agos) for time in due):
            return period
    return None
