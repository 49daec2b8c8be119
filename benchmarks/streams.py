"""The generated data that all contenders get."""

import numpy as np
from scipy.signal import lfilter

from mahalo.arrays import Floats


def stream(rows: int, width: int, memory: float = 0.9) -> Floats:
    """Correlated features in mixed units, each an AR(1) process. The last row leads on to the first, so it can loop."""
    rng = np.random.default_rng(width)
    noise = rng.standard_normal((rows, width)) + rng.standard_normal((rows, 4)) @ rng.standard_normal((4, width))
    lead_in = noise[-500:]
    series = lfilter([1], [1, -memory], np.concatenate([lead_in, noise]), axis=0)[len(lead_in) :]
    return np.ascontiguousarray(series * rng.uniform(0.5, 20, width) + rng.uniform(100, 1000, width))


def names(width: int) -> list[str]:
    return [f"metric_{column:02}" for column in range(width)]


def hosts(count: int) -> list[str]:
    return [f"host-{number:05}" for number in range(count)]
