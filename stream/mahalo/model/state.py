"""One model in memory: a contiguous block of floats, seen as named arrays by Python and by compiled code alike.

The order of fields and rows here is part of the snapshot format.
"""

import math
from functools import lru_cache
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
from numba import carray

from mahalo.arrays import Floats, Ints
from mahalo.model.jit import pointer, viewer
from mahalo.model.rules import Rules

MAX_MODES = 6
SAMPLE_ROWS, PENDING_ROWS, CHUNK_ROWS = 160, 64, 256
TAIL_BINS, EXCURSION_ROWS = 256, 64


def _record(*fields: str) -> np.dtype[np.void]:
    return np.dtype([(name, np.float64) for line in fields for name in line.split()])


HEAD = _record(
    "records age clock time",  # Records seen, and those it could learn; its age in the unit of `adopt_after`.
    "width counters frozen ready warmup",  # `width` is how many features a record usually has.
    "next_review next_refresh next_split refreshes condition",
    "mode broken temporal slowness",  # The previous record's mode; whether there was a break since.
    "pressure calm closed excursion strange strange_since visits",  # See gate.py.
    "unexplained accepting adopted sampled",  # See modes.py.
    "tail_age tail_median tail_knot tail_depth tail_excess tail_bend tail_trust",  # See calibration.py.
    "season_start visit_knot visit_records visit_phase",  # See season.py.
)
MODE = _record(
    "alive adopted last_used",
    "learned pending changed",  # Records: all, those not yet in the moments, and those since the last refresh.
    "watched inflation log_volume condition quartic dependence slowness",  # See learning.refresh.
    "usual_weight usual_distance usual_marginal usual_drift usual_shift usual_volatility",
    "spread_distance spread_marginal spread_shift spread_lately",  # See views.py.
)

# Rows of `features`.
ID, IS_COUNTER, LAST_SEEN, COUNT, COUNT_TIME, PEAK, LAST_SPIKE, UNIT = range(8)
PREVIOUS, LEVEL, WHITE_LEVEL, VOLATILITY, VISIT_MEAN, VISIT_COUNT = range(8, 14)
# Rows of `profiles`: what scoring reads, then the sums behind the temporal views. A precision of 0 means unwatched.
CENTRE, PRECISION, GRAIN, SHIFT_SHARE, SHIFT_PRECISION, SHIFT_REACH = range(6)
USUAL_VOLATILITY, VOLATILITY_PRECISION, VOLATILITY_REACH = range(6, 9)
STEPS, MOVES, SQUARES, STEP_SQUARES, FAST_SQUARES, LEVEL_SQUARES, VOLATILITIES, VOLATILITY_SQUARES = range(9, 17)
FEATURE_ROWS, PROFILE_ROWS = 14, 17
# Rows of `moments`; the scatter matrix's upper triangle follows them.
WEIGHT, MEAN, MEAN_ERROR, FOURTH, SCATTER = range(5)
# Columns of `knots`.
VISITS, PHASE, STRIKES = range(3)
# Rows of `tags`. An owner is a mode's index plus one, or else one of the two values below.
OWNER, REMOTENESS = range(2)
NOBODY, UNEXPLAINED = 0, -1


class Model(NamedTuple):
    """`d` features, in the order of their ids, and room for `k` modes."""

    head: Any
    """One `HEAD` record."""
    features: Floats
    modes: Any
    """(k,) `MODE` records."""
    profiles: Floats
    whitening: Floats
    """(k, d, d), upper triangular: U, so that a distance is |(x - centre) U|."""
    tail: Floats
    """A histogram of the evidence, then the evidence of the excursion under way."""
    moments: Floats
    """(k, 1 + chunks, 4 + d, d): each mode's moments, then those of each chunk of its sliding window."""
    rows: Floats
    """(k, n, d): records that wait to join the moments, or the sliding window itself."""
    sample: Floats
    """A thinned sample of recent records, from which modes are founded."""
    tags: Floats
    season: Floats
    knots: Floats


class ModelLayout(NamedTuple):
    shapes: dict[str, tuple[int, ...]]
    bounds: list[int]
    """Where each array starts in the block, and where the last one ends."""
    sizes: Ints
    """What `at` needs besides the block's address."""

    def arrays(self, block: Floats) -> dict[str, Floats]:
        spans = zip(self.shapes.items(), self.bounds, self.bounds[1:], strict=False)
        return {name: block[start:end].reshape(shape) for (name, shape), start, end in spans}

    def view(self, block: Floats) -> Model:
        arrays = self.arrays(block)
        return Model(**arrays)._replace(head=arrays["head"].view(HEAD)[0], modes=arrays["modes"].view(MODE)[:, 0])


@lru_cache(maxsize=1024)
def layout(rules: Rules, d: int, k: int) -> ModelLayout:
    parts, rows = 1 + math.ceil(rules.window / CHUNK_ROWS), rules.window or PENDING_ROWS
    sample = 0 if rules.classic else SAMPLE_ROWS
    shapes = {
        "head": (HEAD.itemsize // 8,),
        "features": (FEATURE_ROWS, d),
        "modes": (k, MODE.itemsize // 8),
        "profiles": (k, PROFILE_ROWS, d),
        "whitening": (k, d, d),
        "tail": (TAIL_BINS + EXCURSION_ROWS,),
        "moments": (k, parts, SCATTER + d, d),
        "rows": (k, rows, d),
        "sample": (sample, d),
        "tags": (2, sample),
        "season": (rules.knots, d),
        "knots": (rules.knots, 3),
    }
    bounds = [0, *accumulate(map(math.prod, shapes.values()))]
    return ModelLayout(shapes, bounds, np.array([d, k, parts, rows, sample, rules.knots, *bounds[1:-1]]))


# A model's location is its block's address and its layout's `sizes`, then the vital signs that a census reads.
READY, PROGRESS, REFRESHES, CONDITION, LOCATION = range(18, 23)


@viewer
def at(location: Ints) -> Model:
    address, d, k, sample, knots = location[0], location[1], location[2], location[5], location[6]
    return Model(
        carray(pointer(address), 1, HEAD)[0],
        carray(pointer(address + 8 * location[7]), (FEATURE_ROWS, d), np.float64),
        carray(pointer(address + 8 * location[8]), k, MODE),
        carray(pointer(address + 8 * location[9]), (k, PROFILE_ROWS, d), np.float64),
        carray(pointer(address + 8 * location[10]), (k, d, d), np.float64),
        carray(pointer(address + 8 * location[11]), TAIL_BINS + EXCURSION_ROWS, np.float64),
        carray(pointer(address + 8 * location[12]), (k, location[3], SCATTER + d, d), np.float64),
        carray(pointer(address + 8 * location[13]), (k, location[4], d), np.float64),
        carray(pointer(address + 8 * location[14]), (sample, d), np.float64),
        carray(pointer(address + 8 * location[15]), (2, sample), np.float64),
        carray(pointer(address + 8 * location[16]), (knots, d), np.float64),
        carray(pointer(address + 8 * location[17]), (knots, 3), np.float64),
    )
