"""The spikes that each feature is known to make, and the steps that it comes in. Both give it a least spread."""

import math

from mahalo.model.distance import Work
from mahalo.model.jit import inline, kernel
from mahalo.model.rules import DAY
from mahalo.model.state import Model, slots

STRETCH_SPIKE, STRETCH_TIME = slots("features", "stretch_spike stretch_time")
LARGEST_SPIKE, SPIKE_TIME, SECOND_SPIKE = slots("features", "largest_spike spike_time second_spike")
RESOLUTION, STRETCH_MOVES, FLICKERS = slots("features", "resolution stretch_moves flickers")

SPIKE_SHARE = 0.2
"""Of a known spike, as the least spread: once if the key has a memory, and twice if the feature stands still."""
BRIEF_ALARMS = 4
"""A fault with more alarms than this is an outage, and no spike. A feature that moves this often flickers."""
ON_TIME_SECONDS = 1200.0
"""Two events this close on the clock, on different days, are on a schedule."""


@inline
def note_spikes(model: Model, k: int, work: Work) -> None:
    """A spike is a step away from the centre. So neither the step back nor the rest of a long fault is one."""
    largest = model.features[STRETCH_SPIKE]
    time = model.features[STRETCH_TIME]
    residual = work.residuals[k]
    now = model.head.time
    for j in range(len(largest)):
        size = min(abs(residual[j]), work.roots[j] * work.roots[j])
        time[j] = now if size > largest[j] else time[j]
        largest[j] = max(largest[j], size)


@inline
def note_resolution(model: Model, work: Work) -> None:
    """Keep each feature's smallest step, and count its moves."""
    resolution = model.features[RESOLUTION]
    moves = model.features[STRETCH_MOVES]
    for j in range(len(resolution)):
        moves[j] += 1.0 if work.roots[j] > 0 else 0.0
        resolution[j] = min(resolution[j], work.roots[j] * work.roots[j] if work.roots[j] > 0 else math.inf)


@inline
def drop_spikes(model: Model) -> None:
    for j in range(model.features.shape[1]):
        model.features[STRETCH_SPIKE, j] = 0.0


@inline
def count_spikes(model: Model) -> None:
    """End the stretch. A size counts only once it has come twice, so one glitch dulls nothing.

    Nor does a daily job: it stays in sight, so that it can be told from the same spike at another time.
    """
    features = model.features
    for j in range(features.shape[1]):
        size = features[STRETCH_SPIKE, j]
        repeated = min(size, features[LARGEST_SPIKE, j])
        if repeated > features[SECOND_SPIKE, j]:
            days = (features[STRETCH_TIME, j] - features[SPIKE_TIME, j]) / DAY
            if not (days > 0.5 and abs(days - math.floor(days + 0.5)) * DAY <= ON_TIME_SECONDS):
                features[SECOND_SPIKE, j] = repeated
        if size > features[LARGEST_SPIKE, j]:
            features[LARGEST_SPIKE, j] = size
            features[SPIKE_TIME, j] = features[STRETCH_TIME, j]
        if features[STRETCH_MOVES, j] >= BRIEF_ALARMS:
            features[FLICKERS, j] = 1
        features[STRETCH_MOVES, j] = 0
    drop_spikes(model)


@kernel
def fade_spikes(model: Model, kept: float) -> None:
    for j in range(model.features.shape[1]):
        model.features[LARGEST_SPIKE, j] *= kept
        model.features[SECOND_SPIKE, j] *= kept


@inline
def spike_spread(model: Model, j: int, stillness: float) -> float:
    """The spikes of an independent key are its faults, and those of a key with memory come with its work."""
    return float(SPIKE_SHARE * (max(model.head.persistence, stillness) + stillness) * model.features[SECOND_SPIKE, j])


@inline
def rounding_spread(model: Model, j: int) -> float:
    """A reading that flickers between two values is rounded, and may be half a step from the truth."""
    return float(model.features[RESOLUTION, j] / 2) if model.features[FLICKERS, j] else 0.0
