"""Seeded streams whose distribution is known."""

import numpy as np
from scipy.signal import lfilter


def gaussian(rng, n, d):
    return rng.normal(size=(n, d)) @ (np.eye(d) + 0.5 * rng.normal(size=(d, d)) / np.sqrt(d))


def autoregressive(rng, n, d, phi=0.95):
    """Unit variance."""
    return lfilter([np.sqrt(1 - phi**2)], [1, -phi], rng.normal(size=(n + 200, d)), axis=0)[200:]


def unit_vectors(rng, n, d, decay=0.3, offset=0.1):
    vectors = rng.normal(size=(n, d)) * np.arange(1, d + 1) ** -decay + offset
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def switching(rng, n, centres, dwell):
    """Unit noise about one of the centres, drawn anew every `dwell` records. Returns the records and their modes."""
    modes = np.repeat(rng.integers(len(centres), size=n // dwell + 1), dwell)[:n]
    return centres[modes] + rng.normal(size=(n, centres.shape[1])), modes


CLEAN = {
    "gaussian": gaussian,
    "student": lambda rng, n, d: rng.standard_t(3, (n, d)),
    "lognormal": lambda rng, n, d: rng.lognormal(size=(n, d)),
    "autoregressive": autoregressive,
    "counts": lambda rng, n, d: rng.poisson(np.geomspace(0.05, 30, d), (n, d)).astype(float),
    "unit vectors": unit_vectors,
    "even unit vectors": lambda rng, n, d: unit_vectors(rng, n, d, 0, 0),
}
