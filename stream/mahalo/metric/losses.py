"""What metric learning minimises.

Each loss takes the (b, r) squared distances from a batch of anchors to reference rows, with masks of the pairs that
have the `same` label and an `other` one. Every anchor has both. It returns its mean and the gradient by distance.
"""

from collections.abc import Callable
from typing import Literal

import numpy as np

from mahalo.arrays import Flags, Floats

Method = Literal["nca", "triplet", "contrastive", "diagonal"]
Loss = Callable[[Floats, Flags, Flags], tuple[float, Floats]]

MARGIN = 4.0
"""Set against `learning.START_SPREAD`, the mean squared distance within a label when learning starts."""
_LEAST_LOG_ODDS = -40  # Keeps the odds clear of subnormal numbers, which are slow.
_EPSILON = 1e-12  # Keeps the slope of a square root finite at zero.


def nca(distances: Floats, same: Flags, other: Flags) -> tuple[float, Floats]:
    """The chance that a neighbour drawn with odds exp(-distance) has another label (neighbourhood components)."""
    allowed = np.where(same | other, distances, np.inf)
    odds = np.exp(np.maximum(allowed.min(axis=1, keepdims=True) - allowed, _LEAST_LOG_ODDS))
    chance = odds / odds.sum(axis=1, keepdims=True)
    right = (chance * same).sum(axis=1, keepdims=True)
    return float(1 - right.mean()), chance * (same - right) / len(distances)


def triplet(distances: Floats, same: Flags, other: Flags) -> tuple[float, Floats]:
    """By how much rows of other labels come within a margin of the nearest row of the anchor's own."""
    anchors = np.arange(len(distances))
    positive = np.where(same, distances, np.inf).argmin(axis=1)
    excess = distances[anchors, positive][:, None] + MARGIN - distances
    slope = -(other & (excess > 0)).astype(distances.dtype) / float(other.sum())
    loss = -(slope * excess).sum()
    slope[anchors, positive] = -slope.sum(axis=1)
    return float(loss), slope


def contrastive(distances: Floats, same: Flags, other: Flags) -> tuple[float, Floats]:
    """The squared distance within labels, plus the squared shortfall from a margin between them."""
    length = np.sqrt(distances + _EPSILON)
    shortfall = np.maximum(MARGIN - length, 0) * other
    pull = same.astype(distances.dtype) / float(same.sum())
    pairs = float(other.sum())
    loss = (pull * distances).sum() + (shortfall**2).sum() / pairs
    return float(loss), pull - shortfall / length / pairs


LOSSES: dict[Method, Loss] = {"nca": nca, "triplet": triplet, "contrastive": contrastive, "diagonal": nca}
