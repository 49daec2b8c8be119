"""Learns L from labels: whiten, turn the axes that tell labels apart to the front, then descend from the identity."""

from typing import Any, NamedTuple

import numpy as np

from mahalo.arrays import Flags, Floats, Ints
from mahalo.config.model import ModelSettings
from mahalo.errors import UserError
from mahalo.metric.euclidean import nearest, squared
from mahalo.metric.losses import LOSSES, Loss, Method
from mahalo.model import whitening

STEPS, ANCHORS, REFERENCES = 300, 256, 768
STEP_SIZE = 0.05
"""The length of an early step for each row of L."""
SPREAD = 8.0
"""The mean squared distance within a label at the start. The losses' scale and margins are set against it."""
FOLDS, NEIGHBOURS, MAX_HELD_OUT = 5, 5, 5000


class Report(NamedTuple):
    """The share of rows of held-out groups that their five nearest neighbours name rightly."""

    before: float
    """Under `Metric.fit`, which needs no labels."""
    after: float


def learn(
    rows: Floats, labels: Any, groups: Any, method: Method, rank: int | None, settings: ModelSettings, seed: int
) -> tuple[Floats, Report]:
    """L, learned from all rows, and how a trial without a fifth of the groups did on that fifth."""
    if method not in LOSSES:
        raise UserError(f"method must be one of {', '.join(LOSSES)}, not {method!r}")
    if rank is not None and not 1 <= rank <= rows.shape[1]:
        raise UserError(f"rank must be from 1 to the number of features, {rows.shape[1]}, not {rank}")
    labels = _codes(labels, "labels", len(rows))
    groups = consecutive_groups(labels) if groups is None else _codes(groups, "groups", len(rows))
    if labels.max() == 0 or np.unique([labels, groups], axis=1).shape[1] == labels.max() + 1:
        raise UserError("learning needs at least two labels, and a label that occurs in two groups")
    rng = np.random.default_rng(seed)

    def solve(use: Flags | slice) -> Floats:
        return train(rows[use], labels[use], groups[use], method, rank or rows.shape[1], settings, rng)

    kept = folds(labels, groups, rng) > 0
    held, centred = rng.permutation(np.flatnonzero(~kept))[:MAX_HELD_OUT], rows - rows.mean(axis=0)
    before, after = (
        float(np.mean(vote(centred[held] @ factor.T, centred[kept] @ factor.T, labels[kept]) == labels[held]))
        for factor in (whitening.fit(rows[kept], settings)[1], solve(kept))
    )
    return solve(slice(None)), Report(before, after)


def train(
    rows: Floats,
    labels: Ints,
    groups: Ints,
    method: Method,
    rank: int,
    settings: ModelSettings,
    rng: np.random.Generator,
) -> Floats:
    """L, (rank, d), in the units of `rows`."""
    labels = np.unique(labels, return_inverse=True)[1]
    rows = rows - rows.mean(axis=0)
    means = np.zeros((labels.max() + 1, rows.shape[1]))
    np.add.at(means, labels, rows)
    means /= np.bincount(labels)[:, None]
    # Whiten by the scatter within labels. A tenth of each mean stays, or a feature that only the label moves has no scale.
    within = rows - 0.9 * means[labels]
    if method == "diagonal":
        spread = within.std(axis=0)
        basis = np.diag(np.divide(1, spread, out=np.zeros_like(spread), where=np.ptp(rows, axis=0) > 0))
    else:
        basis = whitening.fit(within, settings)[1]
        basis = _telling_axes(rows @ basis.T, labels) @ basis
    start = np.eye(len(basis) if method == "diagonal" else rank, len(basis))
    points = (rows @ basis.T * np.sqrt(SPREAD / 2 / len(start))).astype(np.float32)
    factor = descend(start, points, labels, groups, method, rng)
    if method == "diagonal":
        factor = factor[np.sort(np.argsort(-np.abs(factor.diagonal()))[:rank])]
    return factor @ basis


def descend(
    factor: Floats, points: Any, labels: Ints, groups: Ints, method: Method, rng: np.random.Generator
) -> Floats:
    """Minibatch descent with momentum. As in Adam, steps are scaled by recent gradients, but by one number for all."""
    by_label, counts = np.argsort(labels, kind="stable"), np.bincount(labels)
    firsts = np.cumsum(counts) - counts
    momentum, power = np.zeros_like(factor), 0.0
    for step in range(STEPS):
        anchors, drawn = (rng.choice(len(points), min(size, len(points)), False) for size in (ANCHORS, REFERENCES))
        # Among many labels a random draw seldom holds an anchor's own, so each anchor brings a partner.
        references = np.union1d(drawn, by_label[firsts[labels[anchors]] + rng.integers(counts[labels[anchors]])])
        alike = labels[anchors, None] == labels[references]
        same, other = alike & (groups[anchors, None] != groups[references]), ~alike
        use = same.any(axis=1) & other.any(axis=1)
        if not use.any():
            continue
        batch = points[anchors[use]], points[references], same[use], other[use]
        slope = gradient(LOSSES[method], factor.astype(points.dtype), *batch)[1]
        if method == "diagonal":
            slope = np.diag(slope.diagonal())
        momentum = 0.9 * momentum + 0.1 * slope
        power = 0.99 * power + 0.01 * float((slope**2).sum()) / len(factor)
        factor = factor - STEP_SIZE * (1 - step / STEPS) * momentum / np.sqrt(power / (1 - 0.99 ** (step + 1)) + 1e-12)
    return factor


def gradient(
    loss: Loss, factor: Floats, anchors: Floats, references: Floats, same: Flags, other: Flags
) -> tuple[float, Floats]:
    """A loss and its gradient by L: 2 sum_ij slope_ij L (x_i - x_j)(x_i - x_j)', without forming the differences."""
    a, b = anchors @ factor.T, references @ factor.T
    value, slope = loss(squared(a, b), same, other)
    on_anchors, on_references = slope.sum(1)[:, None] * a - slope @ b, slope.sum(0)[:, None] * b - slope.T @ a
    return value, 2 * (on_anchors.T @ anchors + on_references.T @ references)


def vote(queries: Floats, points: Floats, labels: Ints) -> Ints:
    """The commonest label among each query's five nearest points. The nearest breaks a tie."""
    votes = labels[nearest(queries, points, min(NEIGHBOURS, len(points)))]
    support = (votes[:, :, None] == votes[:, None, :]).sum(axis=2)
    return votes[np.arange(len(votes)), support.argmax(axis=1)]  # type: ignore[no-any-return]


def consecutive_groups(labels: Ints) -> Ints:
    """Cut each label's rows, in order, into `FOLDS` groups."""
    counts = np.bincount(labels)
    place = np.argsort(np.argsort(labels, kind="stable")) - (np.cumsum(counts) - counts)[labels]
    return np.unique(labels * FOLDS + place * FOLDS // counts[labels], return_inverse=True)[1]


def folds(labels: Ints, groups: Ints, rng: np.random.Generator) -> Ints:
    """Each row's fold: groups stay whole, and each label's are dealt out in turn."""
    _, first, group = np.unique(groups, return_index=True, return_inverse=True)
    return np.argsort(np.lexsort((rng.random(len(first)), labels[first])))[group] % FOLDS


def _telling_axes(points: Floats, labels: Ints) -> Floats:
    """A rotation of whitened space with the axes first along which labels differ most, in mean or in spread."""
    width = points.shape[1]
    difference = np.zeros((width, width))
    for own in np.split(points[np.argsort(labels)], np.cumsum(np.bincount(labels))[:-1]):
        difference += len(own) * np.outer(own.mean(axis=0), own.mean(axis=0))
        if len(own) > 2 * width:
            excess = np.cov(own.T) - np.eye(width)
            difference += len(own) * excess @ excess / 2
    return np.linalg.eigh(difference)[1].T[::-1]


def _codes(column: Any, name: str, rows: int) -> Ints:
    values = np.asarray(column)
    if values.shape != (rows,):
        raise UserError(f"{name} must have one entry for each of the {rows} rows, not the shape {values.shape}")
    return np.unique(values.astype(str) if values.dtype == object else values, return_inverse=True)[1]
