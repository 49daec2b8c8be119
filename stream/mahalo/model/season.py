"""A daily or weekly pattern: a level for each feature at evenly spaced knots, with straight lines between them."""

import math
from datetime import datetime
from functools import lru_cache
from zoneinfo import ZoneInfo

import numpy as np

from mahalo.arrays import Floats
from mahalo.model.jit import inline, kernel
from mahalo.model.state import PHASE, PRECISION, STRIKES, VISIT_COUNT, VISIT_MEAN, VISITS, Model

MEMORY = 8
"""A knot is the mean of about this many cycles."""
FAR = 4.0
"""In standard deviations."""
ADOPTED_AFTER = 3
"""Cycles in a row in which a knot was far off, after which it starts anew."""


@inline
def neighbour(knots: Floats, start: int, direction: int) -> int:
    """The first visited knot from `start` on, counted without wrapping; `start` if there is none."""
    for away in range(len(knots)):
        if knots[(start + direction * away) % len(knots), VISITS] > 0:
            return start + direction * away
    return start


@inline
def remove_season(model: Model, phase: float, record: Floats, offset: Floats, slack: Floats) -> None:
    """Subtract the pattern at `phase`, which is in knots. `offset` gets it, and `slack` what timing may explain."""
    knots, count, own = model.knots, len(model.knots), int(phase)
    passed = knots[own, VISITS] > 0 and phase - own >= knots[own, PHASE]
    before, after = neighbour(knots, own if passed else own - 1, -1), neighbour(knots, own + passed, 1)
    start, end = before + knots[before % count, PHASE], after + knots[after % count, PHASE]
    share = (phase - start) / (end - start)
    first, last = model.season[before % count], model.season[after % count]
    for j in range(len(record)):
        low = first[j] if first[j] == first[j] else last[j]
        rise = last[j] - low if last[j] == last[j] else 0.0
        offset[j] = low + share * rise if low == low else 0.0
        slack[j] = 0.25 * rise / (end - start)
        record[j] -= offset[j]


@inline
def visit(model: Model, phase: float, record: Floats, offset: Floats, centre: Floats) -> None:
    """Note a record at the current knot, less the centre of its mode."""
    mean, count = model.features[VISIT_MEAN], model.features[VISIT_COUNT]
    model.head.visit_records += 1
    model.head.visit_phase += phase % 1
    for j in range(len(record)):
        if record[j] == record[j]:
            count[j] += 1
            mean[j] += (record[j] - centre[j] + offset[j] - mean[j]) / count[j]


@kernel
def leave_knot(model: Model) -> None:
    """Learn from the visit that has just ended, unless it was far off and that is news."""
    head, mean, count = model.head, model.features[VISIT_MEAN], model.features[VISIT_COUNT]
    knot, levels = model.knots[int(head.visit_knot)], model.season[int(head.visit_knot)]
    if head.visit_records == 0:
        return
    far = False
    for j in range(len(levels)):
        far |= count[j] > 0 and (mean[j] - levels[j]) ** 2 * model.profiles[int(head.mode), PRECISION, j] > FAR * FAR
    knot[STRIKES] = knot[STRIKES] + 1 if far and knot[VISITS] else 0
    if knot[VISITS] == 0 or knot[STRIKES] >= ADOPTED_AFTER:
        knot[VISITS], knot[STRIKES], knot[PHASE] = 0, 0, head.visit_phase / head.visit_records
    for j in range(len(levels)):
        if knot[VISITS] == 0 or math.isnan(levels[j]):
            levels[j] = mean[j] if count[j] else math.nan
        elif count[j] and not far:
            levels[j] += (mean[j] - levels[j]) / min(knot[VISITS] + 1, MEMORY)
        mean[j] = count[j] = 0.0
    knot[VISITS] += knot[STRIKES] == 0
    head.visit_records = head.visit_phase = 0


@lru_cache(maxsize=4096)
def _utc_offset(quarter_hour: float, zone: str) -> float:
    offset = datetime.fromtimestamp(min(max(quarter_hour * 900, 0), 2e11), ZoneInfo(zone)).utcoffset()
    return offset.total_seconds() if offset else 0.0


def local_times(times: Floats, zone: str) -> Floats:
    """Seconds on the zone's own clock, which jumps when daylight saving starts and ends."""
    quarters, index = np.unique(np.nan_to_num(times) // 900, return_inverse=True)
    return times + np.array([_utc_offset(quarter, zone) for quarter in quarters.tolist()], np.float64)[index]
