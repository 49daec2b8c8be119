"""One model in memory: a contiguous block of floats, seen as named arrays by Python and by compiled code alike.

`TABLE` alone describes it. State is stored by name, so fields can be reordered, and added with a neutral initial
value, without harm to what is stored. To rename, drop or redefine a field, add a step to `state/migrations.py`.
"""

import math
from collections.abc import Callable
from functools import lru_cache
from typing import Any, NamedTuple

from mahalo.arrays import Floats, Ints
from mahalo.model.fields import Array, Field, Layout, Table
from mahalo.model.jit import block_viewer
from mahalo.model.rules import Rules

MAX_MODES = 6
SAMPLE_ROWS, PENDING_ROWS, CHUNK_ROWS = 160, 64, 256
TAIL_BINS, EXCURSION_ROWS = 256, 64
MAX_COUNT = 2**53 - 1
"""Floats count exactly up to here."""


def _plain(names: str) -> list[Field]:
    return [Field(name) for name in names.split()]


TABLE: Table = {
    "head": Array(
        records=True,
        fields=(
            Field("records", most=MAX_COUNT),
            *_plain("age clock time"),  # The records that it could learn; its age in the unit of `adopt_after`.
            *_plain("width counters frozen ready warmup"),  # `width` is how many features a record usually has.
            *_plain("next_review next_refresh next_split refreshes condition"),
            Field("mode", most="last_mode"),  # That of the previous record.
            *_plain("broken temporal slowness"),  # `broken`: there was a break since the previous record.
            *_plain("pressure calm closed strange strange_since visits"),  # See gate.py.
            Field("excursion", most=MAX_COUNT),
            *_plain("unexplained accepting adopted"),  # See modes.py.
            Field("sampled", most=MAX_COUNT),
            *_plain("tail_age tail_median tail_knot tail_depth tail_excess tail_bend tail_trust"),  # calibration.py
            *_plain("season_start visit_records visit_phase"),  # See season.py.
            Field("visit_knot", most="last_knot"),
        ),
    ),
    "features": Array(
        inner=("features",),
        fields=(
            Field("id", stored=False),
            *_plain("is_counter last_seen count count_time peak last_spike unit"),
            *_plain("previous level white_level volatility visit_mean visit_count"),
        ),
    ),
    "modes": Array(
        outer=("modes",),
        records=True,
        fields=(
            *_plain("alive adopted last_used"),
            Field("learned", most=MAX_COUNT),
            Field("pending", most="most_pending"),  # Records that are not yet in the moments.
            Field("changed"),  # Records since the last refresh.
            Field("watched", most="features"),
            *_plain("inflation log_volume condition quartic dependence slowness"),  # See learning.refresh.
            *_plain("usual_weight usual_distance usual_marginal usual_drift usual_shift usual_volatility"),
            *_plain("spread_distance spread_marginal spread_shift spread_lately"),  # See views.py.
        ),
    ),
    # What scoring reads, then the sums behind the temporal views. A precision of 0 means unwatched.
    "profiles": Array(
        outer=("modes",),
        inner=("features",),
        fields=(
            *_plain("centre precision grain shift_share shift_precision shift_reach"),
            *_plain("usual_volatility volatility_precision volatility_reach"),
            *_plain("steps moves squares step_squares fast_squares level_squares volatilities volatility_squares"),
        ),
    ),
    # Upper triangular: U, so that a distance is |(x - centre) U|.
    "whitening": Array(outer=("modes",), inner=("features",), fields=(Field("matrix", length="features"),)),
    # A histogram of the evidence, and the evidence of the excursion under way.
    "tail": Array(fields=(Field("histogram", length=TAIL_BINS),)),
    "excursion": Array(fields=(Field("evidence", length=EXCURSION_ROWS),)),
    # Each mode's moments, then those of each chunk of its sliding window. The scatter matrix is upper triangular.
    "moments": Array(
        outer=("modes", "parts"),
        inner=("features",),
        fields=(*_plain("weight mean mean_error fourth"), Field("scatter", length="features")),
    ),
    # Records that wait to join the moments, or the sliding window itself.
    "rows": Array(outer=("modes",), inner=("features",), fields=(Field("values", added=math.nan, length="rows"),)),
    # A thinned sample of recent records, from which modes are founded.
    "sample": Array(inner=("features",), fields=(Field("values", added=math.nan, length="samples"),)),
    "tags": Array(inner=("samples",), fields=(Field("owner"), Field("remoteness"))),
    "season": Array(inner=("features",), fields=(Field("levels", added=math.nan, length="knots"),)),
    "knots": Array(outer=("knots",), fields=(Field("visits"), Field("phase"), Field("strikes"))),
}


class Model(NamedTuple):
    """A view of each array in `TABLE`. Features are in the order of their ids."""

    head: Any
    features: Floats
    modes: Any
    profiles: Floats
    whitening: Floats
    tail: Floats
    excursion: Floats
    moments: Floats
    rows: Floats
    sample: Floats
    tags: Floats
    season: Floats
    knots: Floats


def _slots(array: str, names: str) -> list[int]:
    return [TABLE[array].slot(name) for name in names.split()]


ID, IS_COUNTER, LAST_SEEN, COUNT, COUNT_TIME = _slots("features", "id is_counter last_seen count count_time")
PEAK, LAST_SPIKE, UNIT, PREVIOUS, LEVEL = _slots("features", "peak last_spike unit previous level")
WHITE_LEVEL, VOLATILITY, VISIT_MEAN, VISIT_COUNT = _slots("features", "white_level volatility visit_mean visit_count")
CENTRE, PRECISION, GRAIN = _slots("profiles", "centre precision grain")
SHIFT_SHARE, SHIFT_PRECISION, SHIFT_REACH = _slots("profiles", "shift_share shift_precision shift_reach")
USUAL_VOLATILITY, VOLATILITY_PRECISION = _slots("profiles", "usual_volatility volatility_precision")
VOLATILITY_REACH, STEPS, MOVES, SQUARES = _slots("profiles", "volatility_reach steps moves squares")
STEP_SQUARES, FAST_SQUARES, LEVEL_SQUARES = _slots("profiles", "step_squares fast_squares level_squares")
VOLATILITIES, VOLATILITY_SQUARES = _slots("profiles", "volatilities volatility_squares")
SUMS = (STEPS, MOVES, SQUARES, STEP_SQUARES, FAST_SQUARES, LEVEL_SQUARES, VOLATILITIES, VOLATILITY_SQUARES)
WEIGHT, MEAN, MEAN_ERROR, FOURTH, SCATTER = _slots("moments", "weight mean mean_error fourth scatter")
VISITS, PHASE, STRIKES = _slots("knots", "visits phase strikes")
OWNER, REMOTENESS = _slots("tags", "owner remoteness")
NOBODY, UNEXPLAINED = 0, -1
"""An owner is a mode's index plus one, or else one of these."""


@lru_cache(maxsize=1024)
def layout(rules: Rules, features: int, modes: int) -> Layout:
    """Of a model with this many features, and room for this many modes."""
    sizes = {
        "features": features,
        "modes": modes,
        "parts": 1 + math.ceil(rules.window / CHUNK_ROWS),
        "rows": rules.window or PENDING_ROWS,
        "samples": 0 if rules.classic else SAMPLE_ROWS,
        "knots": rules.knots,
        "last_mode": modes - 1,
        "last_knot": max(rules.knots - 1, 0),
        "most_pending": MAX_COUNT if rules.window else PENDING_ROWS,
    }
    return Layout(TABLE, sizes)


# A model's location is a row of integers: the vital signs that a census reads, then what `locate` gives.
READY, PROGRESS, REFRESHES, CONDITION, ADDRESSES = range(5)
_SIZES = sorted({size for array in TABLE.values() for axis in array.axes for size in axis if isinstance(size, str)})
_COLUMNS = {size: ADDRESSES + len(TABLE) + number for number, size in enumerate(_SIZES)}
LOCATION = ADDRESSES + len(TABLE) + len(_SIZES)


def locate(layout: Layout, block: Floats) -> list[int]:
    """The address of each array, then the sizes that their shapes are made of."""
    address = block.ctypes.data
    addresses = [address + block.itemsize * layout.starts[name] for name in Model._fields]
    return addresses + [layout.sizes[size] for size in _SIZES]


at: Callable[[Ints], Model] = block_viewer(Model, [TABLE[name] for name in Model._fields], ADDRESSES, _COLUMNS)
"""The model at a location. Only compiled code can call it."""
