"""What a key has learned, as plain data."""

from dataclasses import dataclass
from typing import NamedTuple

from mahalo.arrays import Floats


class KeyState(NamedTuple):
    """All that is needed to carry on exactly where a key left off."""

    features: tuple[str, ...]
    mode_names: tuple[str, ...]
    arrays: dict[str, Floats]


@dataclass(frozen=True)
class Mode:
    """One Gaussian of a baseline, in the user's units, with any season taken out."""

    name: str
    weight: float
    """The records it rests on, after forgetting."""
    adopted: bool
    """It came from a lasting change that no operator has accepted."""
    mean: Floats
    covariance: Floats
    whitening: Floats
    """W, (d, d), so that a record's distance is |W (x - mean)|."""
    condition: float
    """Of the standardised, regularised covariance."""


@dataclass(frozen=True)
class Baseline:
    """A description of one key's model, for people and for export."""

    features: tuple[str, ...]
    records: int
    warmup: int
    """The key is scored once `records` reaches this."""
    frozen: bool
    temporal: bool
    """Whether its records are autocorrelated, so that temporal evidence is in use."""
    modes: list[Mode]
    """The heaviest first."""


class Census(NamedTuple):
    """Totals over all keys, cheap enough to take every second."""

    keys: int
    warming: int
    warmup_progress: float
    """The mean share of their warm-up that warming keys have done."""
    refreshes: int
    worst_condition: float
