"""The size of spike that each feature is known to make. A share of it is added to the feature's noise."""

from mahalo.model.distance import Work
from mahalo.model.jit import inline, kernel
from mahalo.model.state import Model, slots

STRETCH_SPIKE, LARGEST_SPIKE, SECOND_SPIKE = slots("features", "stretch_spike largest_spike second_spike")
SHARE = 0.1
"""For a key with memory, whose spikes come with its work. Those of an independent key are its faults."""
STILL_SHARE = 0.2
"""More for a feature that mostly stands still, as error counts do. Its variance says little."""
NOISE_SIGMAS = 3.0
"""Spikes within this many deviations of the steps are plain noise."""


@inline
def note_spikes(model: Model, k: int, work: Work) -> None:
    """A spike is a step away from the centre. So neither the step back nor the rest of a long fault is one."""
    largest = model.features[STRETCH_SPIKE]
    residual = work.residuals[k]
    for j in range(len(largest)):
        size = min(abs(residual[j]), work.roots[j] * work.roots[j])
        largest[j] = max(largest[j], size)


@inline
def drop_spikes(model: Model) -> None:
    for j in range(model.features.shape[1]):
        model.features[STRETCH_SPIKE, j] = 0.0


@inline
def count_spikes(model: Model) -> None:
    """End the stretch. A size counts only once it has come twice, so one glitch dulls nothing."""
    features = model.features
    for j in range(features.shape[1]):
        size = features[STRETCH_SPIKE, j]
        features[SECOND_SPIKE, j] = max(features[SECOND_SPIKE, j], min(size, features[LARGEST_SPIKE, j]))
        features[LARGEST_SPIKE, j] = max(features[LARGEST_SPIKE, j], size)
    drop_spikes(model)


@kernel
def fade_spikes(model: Model, kept: float) -> None:
    for j in range(model.features.shape[1]):
        model.features[LARGEST_SPIKE, j] *= kept
        model.features[SECOND_SPIKE, j] *= kept


@inline
def allowance(model: Model, j: int, step_deviation: float, stillness: float) -> float:
    """The standard deviation to add to feature j's."""
    spike = model.features[SECOND_SPIKE, j]
    beyond_noise = max(spike - NOISE_SIGMAS * step_deviation, 0.0)
    return float(SHARE * model.head.persistence * beyond_noise + STILL_SHARE * stillness * spike)
