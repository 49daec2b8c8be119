"""The distance of records from each mode, and the mode that a record belongs to."""

import math
from typing import NamedTuple

from mahalo.arrays import Floats, Ints
from mahalo.model.jit import LEFT, LOWER, PLAIN, fortran, inline
from mahalo.model.missing import dot, marginalise, transform
from mahalo.model.rules import Rules
from mahalo.model.state import CENTRE, PRECISION, Model


class Work(NamedTuple):
    """Up to `n` consecutive records of one key that has `d` features and `k` modes, and room to work on them."""

    records: Floats
    """(n, d), less the season's level."""
    offsets: Floats
    """(n, d): the season's level."""
    stretch: Floats
    """(n, d): the season's spread, as a multiple of the mean over the cycle."""
    white: Floats
    """(k, n, d): the residuals from each mode, whitened by the covariance of its records."""
    level_white: Floats
    """(k, n, d): the same residuals, whitened by the covariance of its level."""
    present: Ints
    """(n,): how many features each record has."""
    own: Ints
    """(d,): each feature's column in the batch."""
    residuals: Floats
    """(k, d), of the record in hand. A missing feature has its conditional mean, and an unwatched one has 0."""
    fills: Floats
    """(k, d): what is learned in place of the missing features, in their order."""
    views: Floats
    """(k, views), of the record in hand."""
    steps: Floats
    """(d,): the size of each feature's step from the record before; NaN if that is not known."""
    roots: Floats
    """(d,): the square roots of `steps`, with 0 for NaN."""
    absent: Ints
    spare: Floats
    gram: Floats


class Fit(NamedTuple):
    """How a record fits a mode."""

    mode: int
    square: float
    """The squared Mahalanobis distance, over the features that both have."""
    freedom: int
    """How many features those are: the degrees of freedom."""


@inline
def subtract_centre(model: Model, rules: Rules, k: int, work: Work, i: int, residual: Floats) -> None:
    record = work.records[i]
    centre = model.profiles[k, CENTRE]
    precision = model.profiles[k, PRECISION]
    for j in range(len(record)):
        residual[j] = record[j] - centre[j] if (record[j] == record[j]) & (precision[j] > 0) else 0.0
    if rules.period:
        for j in range(len(record)):
            residual[j] /= work.stretch[i, j]


@inline
def whiten_rows(rows: Floats, n: int, matrix: Floats) -> None:
    d = len(matrix)
    if n > 1:
        fortran("dtrmm", (LEFT, LOWER, PLAIN, PLAIN, d, n, 1.0, matrix, d, rows, d))
        return
    # A fleet's keys mostly bring one record each, which is not worth BLAS's packing of the matrix.
    transform(rows[0], matrix, rows[1])
    for j in range(d):
        rows[0, j] = rows[1, j]


@inline
def whiten_records(model: Model, rules: Rules, work: Work, n: int) -> None:
    """Whiten a block of records at once, for each mode. The modes stand still until the next review."""
    for k in range(len(model.modes)):
        if not model.modes[k].alive:
            continue
        for i in range(n):
            subtract_centre(model, rules, k, work, i, work.white[k, i])
        if model.modes[k].own_level:
            for i in range(n):
                for j in range(work.records.shape[1]):
                    work.level_white[k, i, j] = work.white[k, i, j]
            whiten_rows(work.level_white[k], n, model.level_whitening[k, 0])
        whiten_rows(work.white[k], n, model.whitening[k])


@inline
def measure(model: Model, rules: Rules, k: int, work: Work, i: int) -> Fit:
    """Record i against mode k. This also leaves its residual in `work`."""
    record = work.records[i]
    white = work.white[k, i]
    subtract_centre(model, rules, k, work, i, work.residuals[k])
    absent = 0
    if work.present[i] < len(record):
        for j in range(len(record)):
            work.absent[absent] = j
            absent += (record[j] != record[j]) & (model.profiles[k, PRECISION, j] > 0)
    if absent:
        seed = int(model.head.records)
        marginalise(model.whitening[k], white, work.absent[:absent], work.gram, work.spare, work.fills[k], seed)
    for a in range(absent):
        work.residuals[k, work.absent[a]] = work.spare[a]
        if model.modes[k].own_level:
            for j in range(len(record)):
                work.level_white[k, i, j] += work.spare[a] * model.level_whitening[k, 0, work.absent[a], j]
    return Fit(k, dot(white, white), max(int(model.modes[k].watched) - absent, 0))


@inline
def nearest(model: Model, rules: Rules, work: Work, i: int) -> Fit:
    """The established mode that fits record i best. Its `freedom` is 0 if none shares a feature with the record."""
    best = Fit(int(model.head.mode), 0.0, 0)
    least = math.inf
    for k in range(len(model.modes)):
        mode = model.modes[k]
        if mode.alive and not mode.provisional:
            fit = measure(model, rules, k, work, i)
            if fit.freedom and fit.square / mode.inflation < least:
                best = fit
                least = fit.square / mode.inflation
    return best
