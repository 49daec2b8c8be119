"""A daily or weekly pattern: a level for each feature at evenly spaced knots, with straight lines between them."""

import math

from mahalo.arrays import Floats
from mahalo.model.jit import inline, kernel
from mahalo.model.state import PHASE, PRECISION, STRIKES, VISIT_COUNT, VISIT_SUM, VISITS, Model

MEMORY = 8
"""A knot is the mean of about this many cycles."""
ADOPTED_AFTER = 3
"""Cycles in a row in which a knot's records were strange."""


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
def visit(model: Model, phase: float, residual: Floats, offset: Floats, strange: bool) -> None:
    """Note a record at the current knot. `residual` is what its mode and `offset`, the pattern, leave of it."""
    head = model.head
    head.visit_records += 1
    head.visit_phase += phase % 1
    head.visit_strange += strange
    for j in range(len(residual)):
        if residual[j] == residual[j]:
            value = residual[j] + offset[j]
            model.features[VISIT_COUNT, j] += 1
            model.features[VISIT_SUM, j] += (value - model.features[VISIT_SUM, j]) / model.features[VISIT_COUNT, j]


@kernel
def leave_knot(model: Model) -> None:
    """Learn from the visit that has just ended, unless it was strange and that is news."""
    head, knot, levels = model.head, model.knots[int(model.head.visit_knot)], model.season[int(model.head.visit_knot)]
    if head.visit_records == 0:
        return
    knot[STRIKES] = knot[STRIKES] + 1 if head.visit_strange > head.visit_records / 2 else 0
    if knot[STRIKES] >= ADOPTED_AFTER:
        knot[STRIKES] = knot[VISITS] = 0
    rate = 0.0
    if knot[STRIKES] == 0:
        knot[VISITS] = min(knot[VISITS] + 1, MEMORY)
        rate = 1 / knot[VISITS]
        if rate == 1:
            knot[PHASE] = head.visit_phase / head.visit_records
    for j in range(len(levels)):
        if model.features[VISIT_COUNT, j] == 0:
            levels[j] = math.nan if rate == 1 else levels[j]
        elif rate == 1 or (rate > 0 and math.isnan(levels[j])):
            levels[j] = model.features[VISIT_SUM, j]
        else:
            reach = 4 / math.sqrt(model.profiles[int(head.mode), PRECISION, j])
            levels[j] += rate * min(max(model.features[VISIT_SUM, j] - levels[j], -reach), reach)
        model.features[VISIT_SUM, j] = model.features[VISIT_COUNT, j] = 0.0
    head.visit_records = head.visit_phase = head.visit_strange = 0
