"""A batch through the models of its keys, one block of one key's records at a time."""

import numpy as np
from numba import carray

from mahalo.arrays import Floats, Ints
from mahalo.model import intake, state
from mahalo.model.distance import Work, whiten_records
from mahalo.model.intake import RESUMED, USABLE, Input, Output
from mahalo.model.jit import entry, inline, pointer, viewer
from mahalo.model.review import DONE, NEEDS_FEATURES, review
from mahalo.model.rules import Rules
from mahalo.model.season import leave_knot, remove_season
from mahalo.model.state import MAX_MODES, Model
from mahalo.model.step import step
from mahalo.model.views import VIEWS

BLOCK_ROWS = 128
START, END, NEED = range(3)
"""Columns of `spans`: the part of `order` that a model has yet to take, and what it needs first."""


_BLOCKS = 3 + 2 * MAX_MODES
_VECTORS = 3 + 2 * MAX_MODES


def scratch_size(d: int) -> int:
    """The floats that `carve` needs for a model of d features."""
    return (_BLOCKS * BLOCK_ROWS + _VECTORS + 2 + d) * d + MAX_MODES * VIEWS + BLOCK_ROWS


@viewer
def carve(scratch: Floats, d: int) -> Work:
    blocks = carray(pointer(scratch.ctypes.data), (_BLOCKS, BLOCK_ROWS, d), np.float64)
    used = blocks.size
    vectors = carray(pointer(scratch[used:].ctypes.data), (_VECTORS, d), np.float64)
    used += vectors.size
    views = carray(pointer(scratch[used:].ctypes.data), (MAX_MODES, VIEWS), np.float64)
    used += views.size
    counts = carray(pointer(scratch[used:].ctypes.data), 2 * d + BLOCK_ROWS, np.int64)
    used += counts.size
    return Work(
        records=blocks[0],
        offsets=blocks[1],
        stretch=blocks[2],
        white=blocks[3 : 3 + MAX_MODES],
        level_white=blocks[3 + MAX_MODES :],
        present=counts[2 * d :],
        own=counts[:d],
        residuals=vectors[3 : 3 + MAX_MODES],
        fills=vectors[3 + MAX_MODES :],
        views=views,
        steps=vectors[0],
        roots=vectors[1],
        absent=counts[d : 2 * d],
        spare=vectors[2],
        gram=scratch[used:],
    )


@inline
def phase_of(rules: Rules, batch: Input, row: int) -> float:
    """Where in the season a record is, in knots."""
    if not rules.period:
        return 0.0
    return float(min(batch.local_times[row] % rules.period / rules.period * rules.knots, rules.knots - 1e-9))


@inline
def fill(model: Model, rules: Rules, work: Work, batch: Input, rows: Ints, foreign: Ints) -> int:
    """Take in records until one has a new feature or lies at another knot of the season. Returns how many."""
    head = model.head
    for i in range(len(rows)):
        row, record, phase = rows[i], work.records[i], phase_of(rules, batch, rows[i])
        if intake.has_any(batch.values[row], foreign) or (i and int(phase) != head.visit_knot):
            return i
        if int(phase) != head.visit_knot:
            leave_knot(model)
            head.visit_knot = int(phase)
        work.present[i] = intake.gather(model, batch.values[row], work.own, record, head.records + i)
        if head.counters:
            time = batch.times[row] if batch.times[row] == batch.times[row] else head.records + i
            work.present[i] -= intake.to_rates(model, record, time, batch.marks[row] & RESUMED > 0)
        if rules.normalize:
            intake.normalise(record)
        if rules.period:
            remove_season(model, rules, phase, work, i)
    return len(rows)


@entry
def group(values: Floats, codes: Ints, verdicts: Ints, spans: Ints, order: Ints) -> int:
    """Give each row that has none a verdict, and sort the usable ones by code into `order`. Returns how many."""
    for code in range(len(spans)):
        spans[code, END] = 0
    for row in range(len(values)):
        verdicts[row] = verdicts[row] or intake.screen(values[row])
        spans[codes[row], END] += verdicts[row] == USABLE
    start = 0
    for code in range(len(spans)):
        spans[code, START], spans[code, END], start = start, start, start + spans[code, END]
    for row in range(len(values)):
        if verdicts[row] == USABLE:
            order[spans[codes[row], END]] = row
            spans[codes[row], END] += 1
    return start


@entry
def advance(
    locations: Ints,
    places: Ints,
    spans: Ints,
    order: Ints,
    rules: Rules,
    batch: Input,
    out: Output,
    scratch: Floats,
    reviewing: bool,
) -> int:
    """Work through each model's span of rows, as far as it can go without more memory. Returns how many must wait."""
    waiting, foreign = 0, np.empty(len(batch.ids), np.int64)
    for code in range(len(places)):
        span, need = spans[code], NEEDS_FEATURES
        if places[code] >= 0 and span[START] < span[END]:
            location = locations[places[code]]
            model = state.at(location)
            head, work = model.head, carve(scratch, model.features.shape[1])
            others = intake.match(model, batch, work.own, foreign)
            while True:
                need = review(model, rules, BLOCK_ROWS) if reviewing and head.records >= head.next_review else DONE
                if need != DONE or span[START] == span[END]:
                    break
                due = min(max(int(head.next_review - head.records), 1), BLOCK_ROWS)
                rows = order[span[START] : min(span[END], span[START] + due)]
                n = fill(model, rules, work, batch, rows, foreign[:others])
                if n == 0:
                    need = NEEDS_FEATURES
                    break
                whiten_records(model, rules, work, n)
                for i in range(n):
                    step(model, rules, work, i, batch, rows[i], out, phase_of(rules, batch, rows[i]))
                span[START] += n
            location[state.READY], location[state.PROGRESS] = head.ready, 1000 * head.age / max(head.warmup, 1.0)
            location[state.REFRESHES], location[state.CONDITION] = head.refreshes, min(head.condition, 1e18)
        span[NEED] = need if span[START] < span[END] else DONE
        waiting += span[NEED] != DONE
    return waiting
