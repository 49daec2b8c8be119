"""Waits such as `for` and `recover_after`, on a key's own clock, which late records do not move."""

import math
from typing import Any, NamedTuple, Self

from mahalo.model.jit import inline

LATE_IN_A_ROW = 20
"""When this many records in a row are behind a key's clock, it is the clock that is wrong."""


class Wait(NamedTuple):
    seconds: float
    records: int
    """What counts where `seconds` is 0, or records have no time."""

    @classmethod
    def of(cls, span: int | float, default_records: int) -> Self:
        return cls(0.0, span) if isinstance(span, int) else cls(span, default_records)


@inline
def is_over(wait: Wait, seconds: float, records: int) -> bool:
    if not wait.seconds or math.isnan(seconds):
        return records >= wait.records
    return seconds >= wait.seconds


@inline
def read_clock(key: Any, time: float, timed: bool) -> float:
    """Move the key's clock on to a record's time, and return its reading. Unless a wait is `timed`, none is kept."""
    if math.isnan(time) or not timed:
        key.clock = key.clock if timed else 0.0
        return time
    if time >= key.clock or key.clock == 0:
        key.clock = time
        key.late = 0
        return time
    key.late += 1
    if key.late >= LATE_IN_A_ROW:  # Set the clock back, and keep the time that the waits have run.
        for lane in range(len(key.episodes)):
            episode = key.episodes[lane]
            episode.first_at = time - (key.clock - episode.first_at)
            episode.last_at = time - (key.clock - episode.last_at)
        key.clock = time
        key.late = 0
    return float(key.clock)
