"""From rows of a batch to the records a model sees: its own features, unit length, counters as rates."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from mahalo.arrays import Flags, Floats, Ints
from mahalo.model.jit import inline
from mahalo.model.result import WARMING, Evidence
from mahalo.model.state import COUNT_TIME, ID, IS_COUNTER, LAST_SEEN, Model, slots

COUNT, COUNT_BEFORE_RESET = slots("features", "count count_before_reset")
MAX_VALUE = 1e60
"""Fourth powers of values up to this size stay finite."""
USABLE, EMPTY, OUT_OF_RANGE, NO_TIME, REFUSED = range(5)
LEARN, EXPLAIN, RESUMED = 1, 2, 4


class Input(NamedTuple):
    values: Floats
    ids: Floats
    """The columns' feature ids, ascending."""
    columns: Ints
    """The column that holds each of `ids`."""
    times: Floats
    local_times: Floats
    marks: NDArray[np.uint8]
    """Bits for each row: it may be learned, it is to be explained, the key's previous record was in another mode."""
    limits: Floats
    """The score that alarms; or, if there are several, the squared distance that does, by degrees of freedom."""


class Output(NamedTuple):
    status: NDArray[np.uint8]
    distance: Floats
    score: Floats
    freedom: Floats
    number: Floats
    alarm: Flags
    adopted: Flags
    temporal: Flags
    explained: Flags
    onset: Floats
    evidence: Floats
    """(n, parts, d), in the order of `Evidence`. Rows that are not explained are never touched."""

    @classmethod
    def blank(cls, n: int, d: int) -> "Output":
        numbers, flags = np.full((4, n), np.nan), np.zeros((4, n), bool)
        return cls._make(
            [np.full(n, WARMING, np.uint8), *numbers, *flags, np.zeros(n), np.empty((n, len(Evidence._fields), d))]
        )


@inline
def screen(row: Floats) -> int:
    present = wild = 0
    for j in range(len(row)):
        present += row[j] == row[j]
        wild += abs(row[j]) > MAX_VALUE
    return OUT_OF_RANGE if wild else USABLE if present else EMPTY


@inline
def match(model: Model, batch: Input, own: Ints, foreign: Ints) -> int:
    """Find the column of each of the model's features (-1 for none), and count the columns that are foreign to it."""
    ids, j, others = model.features[ID], 0, 0
    for i in range(len(ids)):
        own[i] = -1
    for i in range(len(batch.ids)):
        while j < len(ids) and ids[j] < batch.ids[i]:
            j += 1
        if j < len(ids) and ids[j] == batch.ids[i]:
            own[j] = batch.columns[i]
        else:
            foreign[others] = batch.columns[i]
            others += 1
    return others


@inline
def has_any(row: Floats, columns: Ints) -> bool:
    present = False
    for i in range(len(columns)):
        present |= row[columns[i]] == row[columns[i]]
    return present


@inline
def gather(model: Model, row: Floats, own: Ints, record: Floats, number: float) -> int:
    """Copy the model's features out of a row. Returns how many are present."""
    last_seen, present = model.features[LAST_SEEN], 0
    for j in range(len(record)):
        record[j] = row[own[j]] if own[j] >= 0 else math.nan
    for j in range(len(record)):
        last_seen[j] = number if record[j] == record[j] else last_seen[j]
        present += record[j] == record[j]
    return present


@inline
def normalise(record: Floats) -> None:
    square = 0.0
    for j in range(len(record)):
        square += record[j] * record[j] if record[j] == record[j] else 0.0
    factor = 1 / math.sqrt(square) if square > 0 else 1.0
    for j in range(len(record)):
        record[j] *= factor


@inline
def to_rates(model: Model, record: Floats, time: float, resumed: bool) -> int:
    """Returns how many rates are missing: after a reset, and for a late or repeated record."""
    last, last_time, lost = model.features[COUNT], model.features[COUNT_TIME], 0
    for j in range(len(record)):
        if model.features[IS_COUNTER, j] and record[j] == record[j]:
            count, elapsed = record[j], time - last_time[j]
            rate = (count - last[j]) / elapsed
            # A counter that is back at its old height just after a reset was only misread.
            misread = 0 < model.features[COUNT_BEFORE_RESET, j] <= count
            record[j] = rate if elapsed > 0 and 0 <= rate <= MAX_VALUE and not (resumed or misread) else math.nan
            lost += record[j] != record[j]
            # A count that rose while time went back means that the earlier time was wrong.
            if not (elapsed <= 0 and count <= last[j]):
                if count > 0 or last[j] > 0:
                    model.features[COUNT_BEFORE_RESET, j] = last[j] if count < last[j] else 0.0
                last[j] = count
                last_time[j] = time
    return lost
