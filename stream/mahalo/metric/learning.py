"""Learns L from labels: one minibatch descent for all losses, from the identity in whitened space."""

import math
from typing import Any, NamedTuple

import numpy as np

from mahalo.arrays import Flags, Floats, Ints
from mahalo.config.model import ModelSettings
from mahalo.errors import UserError
from mahalo.metric.euclidean import nearest, squared
from mahalo.metric.initialisation import whiten
from mahalo.metric.losses import LOSSES, Loss, Method
from mahalo.model import whitening

STEPS = 300
# A step compares this many anchors with this many reference rows, so its cost does not grow with the data.
ANCHORS = 256
REFERENCES = 768
# The length of an early step for each row of L. A high rate can reshape the start, and can overfit.
LOW_RATE = 0.002
HIGH_RATE = 0.05
CLEAR_GAIN = 0.05
"""What the high rate must add to held-out accuracy. Less is within the noise of a few groups."""
START_SPREAD = 8.0
"""The mean squared distance within a label at the start. The losses' scale and margins are set against it."""
# One less Adam's usual decay rates, and its guard against dividing by zero.
_MOMENTUM_GAIN = 0.1
_POWER_GAIN = 0.01
_EPSILON = 1e-12
FOLDS = 5
_TEST_FOLD = 0
_VALIDATION_FOLD = 1
NEIGHBOURS = 5
MAX_QUERIES = 5000  # Enough to know an accuracy to within a percent.


class Accuracy(NamedTuple):
    """The share of rows of held-out groups that their five nearest neighbours name rightly."""

    before: float
    """Under `Metric.fit`, which needs no labels."""
    after: float


def learn(
    rows: Floats, labels: Any, groups: Any, method: Method, rank: int | None, settings: ModelSettings, seed: int
) -> tuple[Floats, Accuracy]:
    """L, learned from all rows. One fold of the groups chooses the learning rate, and another gives the accuracy."""
    if method not in LOSSES:
        raise UserError(f"method must be one of {', '.join(LOSSES)}, not {method!r}")
    if rank is not None and not 1 <= rank <= rows.shape[1]:
        raise UserError(f"rank must be from 1 to the number of features, {rows.shape[1]}, not {rank}")
    labels = _codes(labels, "labels", len(rows))
    groups = consecutive_groups(labels) if groups is None else _codes(groups, "groups", len(rows))
    label_count = labels.max() + 1
    label_group_pairs = np.unique([labels, groups], axis=1).shape[1]
    if label_count == 1 or label_group_pairs == label_count:
        raise UserError("learning needs at least two labels, and a label that occurs in two groups")
    centred = rows - rows.mean(axis=0)
    rng = np.random.default_rng(seed)
    fold = folds(labels, groups, rng)

    def train(use: Flags, learning_rate: float) -> Floats:
        basis, scatter = whiten(rows[use], labels[use], settings, diagonal=method == "diagonal")
        start = np.eye(len(basis))
        if method != "diagonal":
            start = start[:rank]
        points = centred[use] @ basis.T * np.sqrt(START_SPREAD / 2 / scatter[: len(start)].sum())
        factor = descend(start, points.astype(np.float32), labels[use], groups[use], method, learning_rate, rng)
        if method == "diagonal":
            importance = np.abs(factor.diagonal()) * scatter**0.5
            kept = np.argsort(-importance)[:rank]
            factor = factor[np.sort(kept)]
        return factor @ basis

    def accuracy(factor: Floats, held_out: int) -> float:
        """Of the rows of one fold, with the later folds as their neighbours."""
        queries = np.flatnonzero(fold == held_out)
        queries = queries[:: math.ceil(len(queries) / MAX_QUERIES)]
        known = fold > held_out
        named = vote(centred[queries] @ factor.T, centred[known] @ factor.T, labels[known])
        return float(np.mean(named == labels[queries]))

    learning_rate = LOW_RATE
    if fold.max() > _VALIDATION_FOLD:
        high = accuracy(train(fold > _VALIDATION_FOLD, HIGH_RATE), _VALIDATION_FOLD)
        low = accuracy(train(fold > _VALIDATION_FOLD, LOW_RATE), _VALIDATION_FOLD)
        if high > low + CLEAR_GAIN:
            learning_rate = HIGH_RATE
    learned = train(np.ones(len(rows), bool), learning_rate)
    _, plain = whitening.fit(rows[fold > _TEST_FOLD], settings)
    before = accuracy(plain, _TEST_FOLD)
    after = accuracy(train(fold > _TEST_FOLD, learning_rate), _TEST_FOLD)
    return learned, Accuracy(before, after)


def descend(
    factor: Floats,
    points: Any,
    labels: Ints,
    groups: Ints,
    method: Method,
    learning_rate: float,
    rng: np.random.Generator,
) -> Floats:
    """Minibatch descent with momentum. As in Adam, steps are scaled by recent gradients, but by one number for all."""
    by_label = np.argsort(labels, kind="stable")
    counts = np.bincount(labels)
    firsts = np.cumsum(counts) - counts
    momentum = np.zeros_like(factor)
    power = 0.0
    for step in range(STEPS):
        anchors = rng.choice(len(points), min(ANCHORS, len(points)), replace=False)
        drawn = rng.choice(len(points), min(REFERENCES, len(points)), replace=False)
        # Among many labels a random draw seldom holds an anchor's own, so each anchor brings a partner.
        anchor_labels = labels[anchors]
        partners = by_label[firsts[anchor_labels] + rng.integers(counts[anchor_labels])]
        references = np.union1d(drawn, partners)
        alike = labels[anchors, None] == labels[references]
        same = alike & (groups[anchors, None] != groups[references])
        other = ~alike
        use = same.any(axis=1) & other.any(axis=1)
        if not use.any():
            continue
        _, slope = gradient(
            LOSSES[method], factor.astype(points.dtype), points[anchors[use]], points[references], same[use], other[use]
        )
        if method == "diagonal":
            slope = np.diag(slope.diagonal())
        momentum = (1 - _MOMENTUM_GAIN) * momentum + _MOMENTUM_GAIN * slope
        power = (1 - _POWER_GAIN) * power + _POWER_GAIN * float((slope**2).sum()) / len(factor)
        unbiased_power = power / (1 - (1 - _POWER_GAIN) ** (step + 1))
        step_length = learning_rate * (1 - step / STEPS)
        factor = factor - step_length * momentum / np.sqrt(unbiased_power + _EPSILON)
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
    firsts = np.cumsum(counts) - counts
    place = _ranks(np.argsort(labels, kind="stable")) - firsts[labels]
    part = place * FOLDS // counts[labels]
    return np.unique(labels * FOLDS + part, return_inverse=True)[1]


def folds(labels: Ints, groups: Ints, rng: np.random.Generator) -> Ints:
    """Each row's fold: groups stay whole, and each label's are dealt out in turn."""
    _, first, group = np.unique(groups, return_index=True, return_inverse=True)
    shuffled_by_label = np.lexsort((rng.random(len(first)), labels[first]))
    return _ranks(shuffled_by_label)[group] % FOLDS


def _ranks(order: Ints) -> Ints:
    """Each item's place in a sorting order."""
    return np.argsort(order)


def _codes(column: Any, name: str, rows: int) -> Ints:
    values = np.asarray(column)
    if values.shape != (rows,):
        raise UserError(f"{name} must have one entry for each of the {rows} rows, not the shape {values.shape}")
    if values.dtype == object:  # Mixed types cannot be sorted.
        values = values.astype(str)
    return np.unique(values, return_inverse=True)[1]
