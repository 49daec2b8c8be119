"""Lasting shifts in the level or spread of features, found by River's ADWIN on a summary of the sample."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np
import polars as pl
from river.drift import ADWIN

from mahalo.arrays import Floats
from mahalo.offline.sample import SampledRecords

_STEPS = 240
_LEAST_SHIFT = {"level": 0.8, "spread": 0.4}
"""In standard deviations of a rank. ADWIN assumes independent steps, so it also flags wandering that is not news."""


class Shift(NamedTuple):
    feature: str
    kind: str
    """`level` or `spread`."""
    when: float
    before: float
    after: float
    """The median, or for a spread the interquartile range, in the feature's units."""
    size: float


class Drift(NamedTuple):
    when: Floats
    levels: Floats
    """(steps, features): the mean rank of each step's values within their own keys, from -1.7 to 1.7."""
    shifts: list[Shift]
    """The largest first."""


def find_drift(sample: SampledRecords, seasonal: bool) -> Drift:
    # Ranks within each key make keys and features comparable, and no outlier counts for much.
    observed = sample.evidence.observed
    values = pl.from_numpy(observed - sample.evidence.expected if seasonal else observed, orient="row").fill_nan(None)
    streams = sample.records.select(pl.struct("source", "key").rank("dense")).to_series()
    ranks = values.select((((pl.all().rank() - 0.5) / pl.all().count() - 0.5) * 12**0.5).over(streams))
    ranked = ranks.fill_null(0).to_numpy()
    edges = np.unique(np.linspace(0, len(ranked), _STEPS + 1).astype(int))
    when = sample.records["when"].to_numpy()[edges[:-1]]
    sizes = np.diff(edges)
    levels = np.add.reduceat(ranked, edges[:-1]) / sizes[:, None]
    shifts = []
    for column, feature in enumerate(sample.features):
        bounds = _segments(levels[:, column])
        runs = [ranked[edges[start] : edges[end], column] for start, end in pairwise(bounds)]
        spreads = np.add.reduceat(np.concatenate([abs(run - run.mean()) for run in runs]), edges[:-1]) / sizes
        for kind, series, cuts in ("level", levels[:, column], bounds), ("spread", spreads, _segments(2 * spreads)):
            for start, cut, end in zip(cuts, cuts[1:], cuts[2:], strict=False):
                size = abs(series[start:cut].mean() - series[cut:end].mean())
                sides = np.split(observed[edges[start] : edges[end], column], [edges[cut] - edges[start]])
                if size >= _LEAST_SHIFT[kind] and all(np.isfinite(side).any() for side in sides):
                    low, middle, high = np.transpose([np.nanpercentile(side, [25, 50, 75]) for side in sides])
                    figures = middle if kind == "level" else high - low
                    shifts.append(Shift(feature, kind, when[cut], figures[0], figures[1], size))
    return Drift(when, levels, sorted(shifts, key=lambda shift: -shift.size))


def _segments(series: Floats) -> list[int]:
    """The bounds of the stretches in which the mean holds."""
    bounds = [0]
    detector = ADWIN(clock=1)
    for step, value in enumerate(series.tolist()):
        detector.update(value)
        if detector.drift_detected:
            # ADWIN speaks up some time after a change. The change itself is where the cumulative sum turns.
            window = series[bounds[-1] : step + 1]
            bounds.append(bounds[-1] + 1 + int(abs(np.cumsum(window - window.mean()))[:-1].argmax()))
            detector = ADWIN(clock=1)
            for earlier in series[bounds[-1] : step + 1].tolist():
                detector.update(earlier)
    return [*bounds, len(series)]
