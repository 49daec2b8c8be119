"""Keeps time for each key, adds samples to its open intervals, and closes them. One sample follows another here, so
batch boundaries cannot matter.

A key's own times close its intervals. A time far ahead of the others is a leap: its interval is held, and it is
believed only when the key carries on from there. The partition's clock closes the intervals of keys that have gone
quiet. It moves by the steps that keys take and never by a leap, so a clock that is set wrong does not move it.
"""

import math
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple, TypeVar, cast

import numba
import numpy as np

from mahalo.arrays import Floats, Ints
from mahalo.assembly.naming import COUNT, DELTA, MAX, MEAN, RATE, SUM
from mahalo.assembly.tables import State

F = TypeVar("F", bound=Callable[..., Any])

USED, LATE, TOO_MANY_KEYS, TOO_MANY_SERIES = range(4)
STRAY, MIXED = range(2)
"""Tallies: samples of a leap that came to nothing, and values that contradict another of the same series and time."""
IDLE_INTERVALS = 360
"""A series or key is forgotten after this many without a sample. Until then, an empty interval counts zero events."""
FAR_BEHIND = 30
RESTART_AFTER = 2
"""A key whose samples are all `FAR_BEHIND` intervals late, for this many intervals, has had its clock set back."""
LONGEST_BACKLOG = 86_400.0
"""A key that is further behind the partition has a wrong clock. One that is less far may be catching up."""
_ROUNDING = 5e-7  # Times are exact to a microsecond, and an interval such as 0.1 s is not exact at all.
_END_OF_TIME = 2**62


class Rules(NamedTuple):
    interval: float
    lateness: float
    reach: float
    """The longest step that is no leap."""
    patience: float
    """How long a key may be quiet before the partition's clock stands in for its own."""
    events: bool
    max_keys: int
    max_key_series: int
    max_series: int


class Samples(NamedTuple):
    """Sample `i` has the values from `starts[i]` to `starts[i + 1]`."""

    keys: Ints
    times: Floats
    texts: Ints
    starts: Ints
    series: Ints
    values: Floats


class Closed(NamedTuple):
    """Lists that grow as intervals close."""

    vectors: Any
    """The sample that closed it, the key, the interval, and the three texts."""
    cells: Any
    """The vector, the series, its value and its number of samples."""


def compiled(function: F) -> F:
    return cast(F, numba.njit(function, no_cpython_wrapper=True, error_model="numpy"))


def entry(function: F) -> F:
    """Compile the function that Python calls, and keep the machine code on disk if any folder can take it."""
    dispatcher = numba.njit(function, nogil=True, error_model="numpy")
    with suppress(RuntimeError):  # How Numba says that it may write nowhere.
        dispatcher.enable_caching()
    return cast(F, dispatcher)


@entry
def process(state: State, rules: Rules, samples: Samples, finish: bool) -> tuple[Ints, Ints, Ints, Floats]:
    """Returns each sample's verdict, the tallies, and the two parts of `Closed`. `finish` closes everything."""
    closed = Closed([(0, 0, 0, 0, 0, 0) for _ in range(0)], [(0, 0, 0.0, 0.0) for _ in range(0)])
    verdicts = np.zeros(len(samples.keys), np.int64)
    tallies = np.zeros(2, np.int64)
    partition = state.partition[0]
    for row in range(len(samples.keys)):
        before = partition.clock
        verdicts[row] = _take(state, rules, samples, row, closed, tallies)
        if _interval_of(rules, partition.clock) > _interval_of(rules, before):
            _sweep(state, rules, row, closed)
    if finish:
        for key in range(len(state.keys)):
            if state.keys[key].live:
                _close_all(state, rules, key, len(samples.keys), closed)

    vectors = np.empty((len(closed.vectors), 6), np.int64)
    for index, vector in enumerate(closed.vectors):
        vectors[index] = vector
    cells = np.empty((len(closed.cells), 4))
    for index, (vector, series, value, count) in enumerate(closed.cells):
        cells[index] = float(vector), float(series), value, count
    return verdicts, tallies, vectors, cells


@compiled
def _interval_of(rules: Rules, time: float) -> int:
    return math.floor((time + _ROUNDING) / rules.interval)


@compiled
def _take(state: State, rules: Rules, samples: Samples, row: int, closed: Closed, tallies: Ints) -> int:
    partition = state.partition[0]
    key = samples.keys[row]
    own = state.keys[key]
    time = samples.times[row]
    interval = _interval_of(rules, time)
    if not own.live:
        if _is_full(state, rules):
            _tick(state, rules, time)  # Or nothing would ever make room, once all keys that are held have gone.
            return TOO_MANY_KEYS
        own.live = True
        partition.keys += 1
        _start(state, rules, key, time)
    elif interval < own.next:
        if not _has_gone_back(own, interval):
            return LATE
        _close_all(state, rules, key, row, closed)
        _start(state, rules, key, time)
    own.behind = False

    if time > own.latest + rules.reach:
        _leap(state, rules, key, time, row, closed, tallies)
    if own.latest < time <= own.latest + rules.reach:
        own.latest = time
        own.doubted = True
        own.leaping = own.leaping and _interval_of(rules, own.leap) > interval
        _tick(state, rules, time - own.lead)
        if _interval_of(rules, time - rules.lateness) > own.next:
            _close_before(state, rules, key, _interval_of(rules, time - rules.lateness), row, closed)
    own.heard = partition.clock
    return _add(state, rules, samples, row, _slot_for(state, key, interval), tallies)


@compiled
def _is_full(state: State, rules: Rules) -> bool:
    partition = state.partition[0]
    return bool(partition.keys >= rules.max_keys or partition.series >= rules.max_series)


@compiled
def _tick(state: State, rules: Rules, time: float) -> None:
    partition = state.partition[0]
    if partition.clock < time <= partition.clock + rules.reach:
        partition.clock = time


@compiled
def _start(state: State, rules: Rules, key: int, time: float) -> None:
    """Begin a key's time anew. None of its intervals is open."""
    partition = state.partition[0]
    if not partition.started:
        partition.started = True
        partition.clock = time
    own = state.keys[key]
    own.next = _interval_of(rules, time - rules.lateness)
    own.last_filled = own.next - IDLE_INTERVALS - 1  # So that nothing is counted before its first event.
    own.leaping = False
    _believe(state, rules, key, time)


@compiled
def _believe(state: State, rules: Rules, key: int, time: float) -> None:
    """Set a key's clock, without moving the partition's by more than a step."""
    own = state.keys[key]
    own.latest = time
    lead = time - state.partition[0].clock
    own.lead = 0.0 if -LONGEST_BACKLOG <= lead <= rules.reach else lead
    _tick(state, rules, time - own.lead)


@compiled
def _has_gone_back(own: Any, interval: int) -> bool:
    """Note a late sample. Returns whether the key should start again from it."""
    if interval > own.next - FAR_BEHIND:
        return False
    if not own.behind or interval < own.behind_since:
        own.behind = True
        own.behind_since = interval
    return bool(interval >= own.behind_since + RESTART_AFTER)


@compiled
def _leap(state: State, rules: Rules, key: int, time: float, row: int, closed: Closed, tallies: Ints) -> None:
    own = state.keys[key]
    if own.leaping and _interval_of(rules, time) == _interval_of(rules, own.leap):
        return
    if own.leaping and own.doubted:
        tallies[STRAY] += _discard(state, key, _slot_for(state, key, _interval_of(rules, own.leap)))
    elif own.leaping:  # Two intervals agree that time has moved on, at least to the earlier one.
        _land(state, rules, key, min(time, own.leap), row, closed)
        if time <= own.latest + rules.reach:
            return
    own.leaping = True
    own.leap = time
    own.doubted = False


@compiled
def _land(state: State, rules: Rules, key: int, time: float, row: int, closed: Closed) -> None:
    own = state.keys[key]
    own.leaping = time < own.leap
    _believe(state, rules, key, time)
    _close_before(state, rules, key, _interval_of(rules, time - rules.lateness), row, closed)


@compiled
def _slot_for(state: State, key: int, interval: int) -> int:
    """There is always a free one: for each interval within the lateness, and for one leap."""
    free = 0
    for slot in range(state.slots.shape[1]):
        if not state.slots[key, slot].open:
            free = slot
        elif state.slots[key, slot].interval == interval:
            return slot
    state.slots[key, free].open = True
    state.slots[key, free].interval = interval
    return free


@compiled
def _add(state: State, rules: Rules, samples: Samples, row: int, slot: int, tallies: Ints) -> int:
    partition = state.partition[0]
    own = state.keys[samples.keys[row]]
    held = state.slots[samples.keys[row], slot]
    held.samples += 1
    for column in range(samples.texts.shape[1]):
        if samples.texts[row, column]:
            held.texts[column] = samples.texts[row, column]
    time = samples.times[row]
    verdict = USED
    mixed = False
    for index in range(samples.starts[row], samples.starts[row + 1]):
        series = state.series[samples.series[index]]
        if not series.live:
            if own.series >= rules.max_key_series or partition.series >= rules.max_series:
                verdict = TOO_MANY_SERIES
                continue
            series.live = True
            series.total = math.nan
            own.series += 1
            partition.series += 1
        series.last_seen = held.interval
        cell = state.cells[samples.series[index], slot]
        value = samples.values[index]
        mixed |= cell.samples > 0 and cell.time == time and cell.value != value
        _accumulate(cell, series.statistic, time, value)
    tallies[MIXED] += mixed and not rules.events
    return verdict


@compiled
def _accumulate(cell: Any, statistic: int, time: float, value: float) -> None:
    cell.samples += 1
    if cell.samples == 1:
        cell.value = value
        cell.time = time
        return
    if statistic == MEAN:
        cell.value += (value - cell.value) / cell.samples  # Unlike a sum divided, this keeps a constant exact.
    elif statistic == MAX:
        cell.value = max(cell.value, value)
    elif statistic != RATE:
        cell.value += value
    elif time >= cell.time:
        cell.value = value
    cell.time = max(cell.time, time)


@compiled
def _sweep(state: State, rules: Rules, row: int, closed: Closed) -> None:
    """Let time pass for the keys that are quiet."""
    partition = state.partition[0]
    crowded = _is_full(state, rules)
    for key in range(len(state.keys)):
        own = state.keys[key]
        overdue = partition.clock - own.heard - rules.patience
        if not own.live or overdue <= 0:
            continue
        if own.leaping and not own.doubted:
            clock = partition.clock
            _land(state, rules, key, own.leap, row, closed)
            partition.clock = clock  # No key's turn in the sweep may depend on another's.
        end = _interval_of(rules, own.latest + overdue - rules.lateness)
        if not rules.events:  # What the key sends for later intervals, when it is back, is not late.
            end = min(end, _interval_of(rules, own.latest) + 1)
        _close_before(state, rules, key, end, row, closed)
        if overdue > IDLE_INTERVALS * rules.interval + rules.reach or (crowded and overdue > rules.reach):
            _close_all(state, rules, key, row, closed)
            _forget(state, key)


@compiled
def _close_all(state: State, rules: Rules, key: int, row: int, closed: Closed) -> None:
    own = state.keys[key]
    _close_before(state, rules, key, _interval_of(rules, own.latest) + 1, row, closed)
    if own.leaping and not own.doubted:
        own.latest = own.leap
        _close_before(state, rules, key, _interval_of(rules, own.leap) + 1, row, closed)
    elif own.leaping:
        _close(state, rules, key, _slot_for(state, key, _interval_of(rules, own.leap)), row, closed)
    own.leaping = False


@compiled
def _close_before(state: State, rules: Rules, key: int, end: int, row: int, closed: Closed) -> None:
    own = state.keys[key]
    while own.next < end:
        earliest = _END_OF_TIME
        for slot in range(state.slots.shape[1]):
            if state.slots[key, slot].open:
                earliest = min(earliest, state.slots[key, slot].interval)
        counts_zero = rules.events and own.next <= own.last_filled + IDLE_INTERVALS
        if earliest > own.next and not counts_zero:
            own.next = min(earliest, end)
            continue
        if earliest == own.next:
            own.last_filled = earliest
        _close(state, rules, key, _slot_for(state, key, own.next), row, closed)
        own.next += 1
    own.leaping = own.leaping and _interval_of(rules, own.leap) >= own.next


@compiled
def _close(state: State, rules: Rules, key: int, slot: int, row: int, closed: Closed) -> None:
    held = state.slots[key, slot]
    vector = len(closed.vectors)
    closed.vectors.append((row, key, held.interval, held.texts[0], held.texts[1], held.texts[2]))
    for index in range(state.first_series[key], state.first_series[key + 1]):
        series = state.series[index]
        cell = state.cells[index, slot]
        if cell.samples:
            closed.cells.append((vector, index, _value(rules, series, cell), cell.samples))
        elif series.live and abs(held.interval - series.last_seen) > IDLE_INTERVALS and _is_empty(state, index):
            series.live = False
            state.keys[key].series -= 1
            state.partition[0].series -= 1
        elif series.live and series.statistic in (COUNT, SUM):
            closed.cells.append((vector, index, 0.0, 0.0))
    _discard(state, key, slot)


@compiled
def _value(rules: Rules, series: Any, cell: Any) -> float:
    if series.statistic == DELTA:
        return float(cell.value / rules.interval)
    if series.statistic != RATE:
        return float(cell.value)
    rise = cell.value - series.total
    elapsed = cell.time - series.total_time
    series.total = cell.value
    series.total_time = cell.time
    # A counter that has fallen was reset, and how far it had come before that is unknown.
    return float(rise / elapsed) if rise >= 0 and 0 < elapsed <= IDLE_INTERVALS * rules.interval else math.nan


@compiled
def _is_empty(state: State, series: int) -> bool:
    samples = 0.0
    for slot in range(state.cells.shape[1]):
        samples += state.cells[series, slot].samples
    return samples == 0


@compiled
def _discard(state: State, key: int, slot: int) -> int:
    """Free a slot. Returns how many samples it held."""
    held = state.slots[key, slot]
    samples: int = held.samples
    held.open = False
    held.samples = 0
    held.texts[:] = 0
    for index in range(state.first_series[key], state.first_series[key + 1]):
        state.cells[index, slot].samples = 0
    return samples


@compiled
def _forget(state: State, key: int) -> None:
    own = state.keys[key]
    for index in range(state.first_series[key], state.first_series[key + 1]):
        state.series[index].live = False
    state.partition[0].series -= own.series
    state.partition[0].keys -= 1
    own.series = 0
    own.live = False
