"""Learns L from labels: one minibatch descent for all losses, from the identity in whitened space."""

from typing import Any, NamedTuple

import numpy as np

from mahalo.arrays import Flags, Floats, Ints
from mahalo.config.model import ModelSettings
from mahalo.errors import UserError
from mahalo.metric.euclidean import nearest, squared
from mahalo.metric.losses import LOSSES, Loss, Method
from mahalo.metric.start import whiten
from mahalo.model import whitening

STEPS = 300
ANCHORS = 256
REFERENCES = 768
SHORT = 0.002
LONG = 0.05
"""Strides: the length of an early step for each row of L. Long ones can reshape the start, and can overfit."""
CLEAR_GAIN = 0.05
"""What long strides must add to held-out accuracy. Less is within the noise of a few groups."""
SPREAD = 8.0
"""The mean squared distance within a label at the start. The losses' scale and margins are set against it."""
FOLDS = 5
NEIGHBOURS = 5
MAX_ASKED = 5000


class Report(NamedTuple):
    """The share of rows of held-out groups that their five nearest neighbours name rightly."""

    before: float
    """Under `Metric.fit`, which needs no labels."""
    after: float


def learn(
    rows: Floats, labels: Any, groups: Any, method: Method, rank: int | None, settings: ModelSettings, seed: int
) -> tuple[Floats, Report]:
    """L, learned from all rows. One fifth of the groups chooses the stride, and another is held out for the report."""
    if method not in LOSSES:
        raise UserError(f"method must be one of {', '.join(LOSSES)}, not {method!r}")
    if rank is not None and not 1 <= rank <= rows.shape[1]:
        raise UserError(f"rank must be from 1 to the number of features, {rows.shape[1]}, not {rank}")
    labels = _codes(labels, "labels", len(rows))
    groups = consecutive_groups(labels) if groups is None else _codes(groups, "groups", len(rows))
    if labels.max() == 0 or np.unique([labels, groups], axis=1).shape[1] == labels.max() + 1:
        raise UserError("learning needs at least two labels, and a label that occurs in two groups")
    centred = rows - rows.mean(axis=0)
    rng = np.random.default_rng(seed)
    fold = folds(labels, groups, rng)

    def train(use: Flags, stride: float) -> Floats:
        basis, scatter = whiten(rows[use], labels[use], settings, diagonal=method == "diagonal")
        start = np.eye(len(basis))[: None if method == "diagonal" else rank]
        points = centred[use] @ basis.T * np.sqrt(SPREAD / 2 / scatter[: len(start)].sum())
        factor = descend(start, points.astype(np.float32), labels[use], groups[use], method, stride, rng)
        if method == "diagonal":
            factor = factor[np.sort(np.argsort(-np.abs(factor.diagonal()) * scatter**0.5)[:rank])]
        return factor @ basis

    def accuracy(factor: Floats, held: int) -> float:
        asked = np.flatnonzero(fold == held)
        known = fold > held
        asked = asked[:: -(-len(asked) // MAX_ASKED)]
        named = vote(centred[asked] @ factor.T, centred[known] @ factor.T, labels[known])
        return float(np.mean(named == labels[asked]))

    stride = SHORT
    if fold.max() > 1 and accuracy(train(fold > 1, LONG), 1) > accuracy(train(fold > 1, SHORT), 1) + CLEAR_GAIN:
        stride = LONG
    plain = whitening.fit(rows[fold > 0], settings)[1]
    return train(fold >= 0, stride), Report(accuracy(plain, 0), accuracy(train(fold > 0, stride), 0))


def descend(
    factor: Floats, points: Any, labels: Ints, groups: Ints, method: Method, stride: float, rng: np.random.Generator
) -> Floats:
    """Minibatch descent with momentum. As in Adam, steps are scaled by recent gradients, but by one number for all."""
    by_label = np.argsort(labels, kind="stable")
    counts = np.bincount(labels)
    firsts = np.cumsum(counts) - counts
    momentum = np.zeros_like(factor)
    power = 0.0
    for step in range(STEPS):
        anchors, drawn = (rng.choice(len(points), min(size, len(points)), False) for size in (ANCHORS, REFERENCES))
        # Among many labels a random draw seldom holds an anchor's own, so each anchor brings a partner.
        references = np.union1d(drawn, by_label[firsts[labels[anchors]] + rng.integers(counts[labels[anchors]])])
        alike = labels[anchors, None] == labels[references]
        same = alike & (groups[anchors, None] != groups[references])
        other = ~alike
        use = same.any(axis=1) & other.any(axis=1)
        if not use.any():
            continue
        batch = points[anchors[use]], points[references], same[use], other[use]
        slope = gradient(LOSSES[method], factor.astype(points.dtype), *batch)[1]
        if method == "diagonal":
            slope = np.diag(slope.diagonal())
        momentum = 0.9 * momentum + 0.1 * slope
        power = 0.99 * power + 0.01 * float((slope**2).sum()) / len(factor)
        factor = factor - stride * (1 - step / STEPS) * momentum / np.sqrt(power / (1 - 0.99 ** (step + 1)) + 1e-12)
    return factor


def gradient(
    loss: Loss, factor: Floats, anchors: Floats, references: Floats, same: Flags, other: Flags
) -> tuple[float, Floats]:
    """A loss and its gradient by L: 2 sum_ij slope_ij L (x_i - x_j)(x_i - x_j)', without forming the differences."""
    a = anchors @ factor.T
    b = references @ factor.T
    value, slope = loss(squared(a, b), same, other)
    on_anchors = slope.sum(1)[:, None] * a - slope @ b
    on_references = slope.sum(0)[:, None] * b - slope.T @ a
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


def _codes(column: Any, name: str, rows: int) -> Ints:
    values = np.asarray(column)
    if values.shape != (rows,):
        raise UserError(f"{name} must have one entry for each of the {rows} rows, not the shape {values.shape}")
    return np.unique(values.astype(str) if values.dtype == object else values, return_inverse=True)[1]
