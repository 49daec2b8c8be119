"""The distance of records from each mode, and the mode that a record belongs to."""

import math
from typing import NamedTuple

from mahalo.arrays import Floats, Ints
from mahalo.model.jit import LEFT, LOWER, PLAIN, fortran, inline
from mahalo.model.missing import dot, marginalise
from mahalo.model.rules import Rules
from mahalo.model.state import CENTRE, PRECISION, Model


class Work(NamedTuple):
    """Up to `n` consecutive records of one key, and room to work on them."""

    records: Floats
    """(n, d), with the season taken out."""
    offsets: Floats
    slack: Floats
    """These two are `season.remove_season`'s."""
    white: Floats
    """(k, n, d): the whitened residuals from each mode."""
    present: Ints
    """How many features each record has."""
    own: Ints
    """Each feature's column in the batch."""
    residual: Floats
    steps: Floats
    absent: Ints
    fills: Floats
    gram: Floats


@inline
def residual_from(model: Model, rules: Rules, k: int, work: Work, i: int, target: Floats, missing: float) -> None:
    record, centre, precision = work.records[i], model.profiles[k, CENTRE], model.profiles[k, PRECISION]
    for j in range(len(record)):
        target[j] = record[j] - centre[j] if (record[j] == record[j]) & (precision[j] > 0) else missing
    if rules.period:  # On a ramp, being a little early or late is not news.
        for j in range(len(record)):
            target[j] /= math.sqrt(1 + work.slack[i, j] * work.slack[i, j] * precision[j])


@inline
def whiten_records(model: Model, rules: Rules, work: Work, n: int) -> None:
    d = work.records.shape[1]
    for k in range(len(model.modes)):
        if model.modes[k].alive:
            matrix, white = model.whitening[k], work.white[k]
            for i in range(n):
                residual_from(model, rules, k, work, i, white[i], 0.0)
            if n > 1:
                fortran("dtrmm", (LEFT, LOWER, PLAIN, PLAIN, d, n, 1.0, matrix, d, white, d))
            else:  # A fleet's keys mostly bring one record each, which is not worth BLAS's packing of the matrix.
                fortran("dgemv", (PLAIN, d, d, 1.0, matrix, d, white, 1, 0.0, white[1], 1))
                for j in range(d):
                    white[0, j] = white[1, j]


@inline
def measure(model: Model, k: int, work: Work, i: int) -> tuple[float, int]:
    """The squared distance from mode k over the features that both have, and how many they are."""
    record, white, absent = work.records[i], work.white[k, i], 0
    if work.present[i] < len(record):
        for j in range(len(record)):
            work.absent[absent] = j
            absent += (record[j] != record[j]) & (model.profiles[k, PRECISION, j] > 0)
    if absent:
        marginalise(model.whitening[k], white, work.absent[:absent], work.gram, work.fills[k], int(model.head.records))
    return dot(white, white), max(int(model.modes[k].watched) - absent, 0)


@inline
def nearest(model: Model, work: Work, i: int) -> tuple[int, float, int]:
    """The record's mode, with what `measure` says of it.

    Of two modes that both fit, the tighter is the likelier, and an autocorrelated key stays where it is until that
    looks odd.
    """
    tightest = math.inf
    for k in range(len(model.modes)):
        if model.modes[k].alive:
            tightest = min(tightest, model.modes[k].log_volume)
    best, least = (int(model.head.mode), 0.0, 0), math.inf
    for k in range(len(model.modes)):
        mode = model.modes[k]
        if mode.alive:
            square, freedom = measure(model, k, work, i)
            deviation = math.sqrt(2 * freedom)
            cost = square / mode.inflation + min(mode.log_volume - tightest, freedom + 3 * deviation)
            if model.head.temporal and k == model.head.mode:
                cost -= deviation * (2 if model.head.pressure else 8)
            if freedom and cost < least:
                best, least = (k, square, freedom), cost
    return best
