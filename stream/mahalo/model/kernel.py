"""A batch through the models of its keys, one block of one key's records at a time."""

import numpy as np
from numba import carray

from mahalo.arrays import Floats, Ints
from mahalo.model import intake
from mahalo.model.intake import RESUMED, USABLE, Input, Output
from mahalo.model.jit import LEFT, LOWER, PLAIN, entry, fortran, inline, pointer, viewer
from mahalo.model.review import review
from mahalo.model.rules import Rules
from mahalo.model.season import leave_knot, remove_season
from mahalo.model.state import MAX_MODES, Model, at
from mahalo.model.step import Block, residual_from, step

DONE, NEEDS_FEATURES, NEEDS_MODES = range(3)


def block_rows(d: int) -> int:
    return min(max(d, 128), 256)


def scratch_size(d: int) -> int:
    return ((3 + MAX_MODES) * block_rows(d) + 5 + MAX_MODES + d) * d


_block_rows = inline(block_rows)


@viewer
def carve(scratch: Floats, d: int) -> Block:
    n = _block_rows(d)
    matrices = carray(pointer(scratch.ctypes.data), (3 + MAX_MODES, n, d), np.float64)
    vectors = carray(pointer(scratch[matrices.size :].ctypes.data), (4 + MAX_MODES, d), np.float64)
    own = carray(pointer(vectors[2].ctypes.data), (2, d), np.int64)
    gram = scratch[matrices.size + vectors.size :]
    return Block(
        matrices[0], matrices[1], matrices[2], matrices[3:], vectors[0], vectors[1], vectors[4:], gram, own[0], own[1]
    )


@inline
def phase_of(rules: Rules, batch: Input, row: int) -> float:
    """Where in the season a record is, in knots."""
    return float(batch.local_times[row] / rules.period * rules.knots % rules.knots) if rules.period else 0.0


@inline
def fill(model: Model, rules: Rules, block: Block, batch: Input, rows: Ints, foreign: Ints) -> int:
    """Take in records until one has a new feature or lies at another knot of the season. Returns how many."""
    head = model.head
    for i in range(len(rows)):
        row, record, phase = rows[i], block.records[i], phase_of(rules, batch, rows[i])
        if intake.has_any(batch.values[row], foreign):
            return i
        if int(phase) != head.visit_knot:
            if i:
                return i
            leave_knot(model)
            head.visit_knot = int(phase)
        intake.gather(model, batch.values[row], block.own, record, head.records + i)
        if head.counters:
            time = batch.times[row] if batch.times[row] == batch.times[row] else head.records + i
            intake.to_rates(model, record, time, batch.marks[row] & RESUMED > 0)
        if rules.normalize:
            intake.normalise(record)
        if rules.period:
            remove_season(model, phase, record, block.offsets[i], block.slack[i])
        else:
            for j in range(len(record)):
                block.offsets[i, j] = 0.0
    return len(rows)


@inline
def whiten(model: Model, rules: Rules, block: Block, n: int) -> None:
    d = block.records.shape[1]
    for k in range(len(model.modes)):
        if model.modes[k].alive:
            for i in range(n):
                residual_from(model, rules, k, block, i, block.white[k, i], 0.0)
            fortran("dtrmm", (LEFT, LOWER, PLAIN, PLAIN, d, n, 1.0, model.whitening[k], d, block.white[k], d))


@entry
def group(values: Floats, codes: Ints, verdicts: Ints, spans: Ints, order: Ints) -> None:
    """Sort the usable rows by code, keeping their order: code c has `order[spans[c, 0] : spans[c, 1]]`."""
    for row in range(len(values)):
        verdicts[row] = verdicts[row] or intake.screen(values[row])
        spans[codes[row], 1] += verdicts[row] == USABLE
    start = 0
    for code in range(len(spans)):
        spans[code, 0], spans[code, 1], start = start, start, start + spans[code, 1]
    for row in range(len(values)):
        if verdicts[row] == USABLE:
            order[spans[codes[row], 1]] = row
            spans[codes[row], 1] += 1


@entry
def advance(
    locations: Ints, places: Ints, spans: Ints, order: Ints, rules: Rules, batch: Input, out: Output, scratch: Floats
) -> int:
    """Work through each model's span of rows, as far as it can go without more memory.

    `spans[c, 2]` then says what it needs. Returns how many models are waiting.
    """
    waiting, foreign = 0, np.empty(len(batch.ids), np.int64)
    for code in range(len(places)):
        span = spans[code]
        span[2] = NEEDS_FEATURES if places[code] < 0 and span[0] < span[1] else DONE
        if places[code] >= 0 and span[0] < span[1]:
            model = at(locations[places[code]])
            head, block = model.head, carve(scratch, model.features.shape[1])
            others = intake.match(model, batch, block.own, foreign)
            while span[0] < span[1]:
                if head.records >= head.next_review and not review(model, rules, len(block.records)):
                    span[2] = NEEDS_MODES
                    break
                rows = order[span[0] : min(span[1], span[0] + int(head.next_review - head.records))]
                n = fill(model, rules, block, batch, rows, foreign[:others])
                if n == 0:
                    span[2] = NEEDS_FEATURES
                    break
                whiten(model, rules, block, n)
                for i in range(n):
                    step(model, rules, block, i, batch, rows[i], out, phase_of(rules, batch, rows[i]))
                span[0] += n
            locations[places[code], -4], locations[places[code], -3] = (
                head.ready,
                1000 * head.age // max(head.warmup, 1.0),
            )
            locations[places[code], -2], locations[places[code], -1] = head.refreshes, head.condition
        waiting += span[2] != DONE
    return waiting
