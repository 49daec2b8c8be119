"""A fading histogram of a logarithm. Bins are even in its signed square root: fine near 0, and wide far out."""

import math

from mahalo.arrays import Floats
from mahalo.model.jit import inline, kernel
from mahalo.model.state import BINS

BIN_OF_ZERO = 48
BINS_PER_ROOT = 16
"""With these, the bins reach from -9 to 169."""


@inline
def bin_of(value: float) -> int:
    position = BIN_OF_ZERO + BINS_PER_ROOT * math.copysign(math.sqrt(abs(value)), value)
    return int(min(position, BINS - 1)) if position > 0 else 0


@inline
def count(histogram: Floats, value: float, weight: float) -> None:
    histogram[bin_of(value)] += weight


@inline
def total(histogram: Floats) -> float:
    return weight_above(histogram, -math.inf)


@kernel
def weight_above(histogram: Floats, value: float) -> float:
    """To the nearest bin."""
    weight = 0.0
    for index in range(bin_of(value), BINS):
        weight += histogram[index]
    return weight


@kernel
def upper_quantile(histogram: Floats, weight: float) -> float:
    """The value that has this much weight above it; 0 if there is not as much."""
    for index in range(BINS - 1, -1, -1):
        if histogram[index] >= weight > 0:
            root = (index + 1 - weight / histogram[index] - BIN_OF_ZERO) / BINS_PER_ROOT
            return float(root * abs(root))
        weight -= histogram[index]
    return 0.0


@kernel
def fade(histogram: Floats, kept: float) -> None:
    for index in range(BINS):
        histogram[index] *= kept
