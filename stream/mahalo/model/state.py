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
SAMPLE_ROWS = 160
PENDING_ROWS = 64
"""Records wait until there are this many, since BLAS adds them to a covariance far faster together."""
PENDING_LEVELS = 16
CHUNK_ROWS = 256
"""A sliding window is summed in parts of this many records."""
BINS = 256
MAX_COUNT = 2**53 - 1
"""Floats count exactly up to here."""


def _plain(names: str, initial: float = 0.0) -> list[Field]:
    return [Field(name, initial) for name in names.split()]


_MOMENTS = (*_plain("weight mean mean_error fourth"), Field("scatter", length="features"))

TABLE: Table = {
    # Scoring changes these three arrays, and no other.
    "head": Array(
        records=True,
        fields=(
            # step.py
            Field("records", most=MAX_COUNT),
            *_plain("far only_scored age width time clock counters frozen broken"),
            Field("mode", most="last_mode"),
            # review.py
            *_plain("ready warmup next_review next_refresh refreshes condition persistence"),
            # excursion.py
            *_plain("pressure strangeness alarms fresh_alarms moved_at visits progress accepting adopted settling"),
            Field("provisional", most="modes"),
            # calibration.py
            *_plain("exceedances tail_age tail_median tail_knot tail_depth"),
            Field("tail_slope", 1.0),
            # onset.py
            *_plain("announced rare_fault stretch_start stretch_onset onset_rate"),
            *_plain("abrupt_peak lasting_peak usual_abrupt_peak usual_lasting_peak"),
            # modes.py
            *_plain("founded next_split"),
            Field("sampled", most=MAX_COUNT),
            # season.py
            *_plain("season_start visit_records visit_phase"),
            Field("visit_knot", most="last_knot"),
        ),
    ),
    "features": Array(
        inner=("features",),
        fields=(
            Field("id", stored=False),
            # intake.py
            *_plain("is_counter last_seen count count_time count_before_reset"),
            # views.py, explanation.py, excursion.py and onset.py
            *_plain("previous lowest highest recent", math.nan),
            Field("last_blamed", -math.inf),
            # spikes.py
            *_plain("stretch_spike stretch_time largest_spike spike_time second_spike"),
            *_plain("stretch_moves flickers"),
            Field("resolution", math.inf),
            # season.py
            *_plain("visit_mean visit_count visit_squares visit_weight season_squares season_weight"),
        ),
    ),
    # Running averages of the records in each mode. See views.py.
    "filters": Array(
        outer=("modes",), inner=("features",), fields=(*_plain("level white_level shift volatility activity"),)
    ),
    "modes": Array(
        outer=("modes",),
        records=True,
        fields=(
            # modes.py
            *_plain("alive provisional adopted trusted visits last_used age"),
            # learning.py
            Field("learned", most=MAX_COUNT),
            Field("pending", most="most_pending"),  # Records that are not yet in the moments.
            Field("pending_levels", most=PENDING_LEVELS),
            Field("changed"),  # Records since the last refresh.
            # refresh.py
            Field("watched", most="features"),
            *_plain("inflation condition quartic dependence own_level usual_weight"),
        ),
    ),
    # The running geometric mean of each view.
    "usual": Array(outer=("modes",), fields=(*_plain("record marginal level steps unrest volatility", 1.0),)),
    # What scoring reads of each feature. A precision of 0, or an infinite spread, means that it is not watched.
    "profiles": Array(
        outer=("modes",),
        inner=("features",),
        fields=(
            *_plain("centre precision spread grain step_limit activity_limit step_weight"),
            *_plain("usual_volatility usual_activity"),
            *_plain("level_spread shift_spread volatility_spread activity_spread", math.inf),
        ),
    ),
    # The fading sums behind the profiles. See dynamics.py.
    "sums": Array(
        outer=("modes",),
        inner=("features",),
        fields=(
            *_plain("steps moves step_squares fast_squares volatilities volatility_squares"),
            *_plain("turns activities activity_squares shift_squares"),
        ),
    ),
    # Upper triangular: U, so that a distance is |(x - centre) U|.
    "whitening": Array(outer=("modes",), inner=("features",), fields=(Field("matrix", length="features"),)),
    "level_whitening": Array(
        outer=("modes", "level_parts"), inner=("features",), fields=(Field("matrix", length="features"),)
    ),
    # Each mode's moments, then those of each chunk of its sliding window. The scatter matrix is upper triangular.
    "moments": Array(outer=("modes", "parts"), inner=("features",), fields=_MOMENTS),
    "level_moments": Array(outer=("modes", "level_parts"), inner=("features",), fields=_MOMENTS),
    # Records that wait to join the moments, or the sliding window itself.
    "rows": Array(outer=("modes",), inner=("features",), fields=(Field("values", added=math.nan, length="rows"),)),
    "levels": Array(outer=("modes",), inner=("features",), fields=(Field("values", added=math.nan, length="levels"),)),
    "histograms": Array(inner=("bins",), fields=(*_plain("evidence abrupt lasting"),)),
    # A thinned sample of recent records, from which modes are founded. An owner is a mode's index plus one.
    "sample": Array(inner=("features",), fields=(Field("values", added=math.nan, length="samples"),)),
    "owners": Array(fields=(Field("values", length="samples"),)),
    "season": Array(inner=("features",), fields=(Field("levels", added=math.nan, length="knots"),)),
    "season_squares": Array(inner=("features",), fields=(Field("sums", length="knots"),)),
    "knots": Array(outer=("knots",), fields=(*_plain("visits phase strikes weight"),)),
}


class Model(NamedTuple):
    """A view of each array in `TABLE`. Features are in the order of their ids."""

    head: Any
    features: Floats
    filters: Floats
    modes: Any
    usual: Floats
    profiles: Floats
    sums: Floats
    whitening: Floats
    level_whitening: Floats
    moments: Floats
    level_moments: Floats
    rows: Floats
    levels: Floats
    histograms: Floats
    sample: Floats
    owners: Floats
    season: Floats
    season_squares: Floats
    knots: Floats


def slots(array: str, names: str) -> list[int]:
    """Where these fields are in their array. Each mechanism names its own."""
    return [TABLE[array].slot(name) for name in names.split()]


ID, IS_COUNTER, LAST_SEEN, COUNT_TIME = slots("features", "id is_counter last_seen count_time")
CENTRE, PRECISION, SPREAD = slots("profiles", "centre precision spread")
WEIGHT, MEAN, MEAN_ERROR, FOURTH, SCATTER = slots("moments", "weight mean mean_error fourth scatter")
NOBODY = 0
"""The owner of a sampled record that belongs to no mode."""


@lru_cache(maxsize=1024)
def layout(rules: Rules, features: int, modes: int) -> Layout:
    """Of a model with this many features, and room for this many modes."""
    sizes = {
        "features": features,
        "modes": modes,
        "parts": 1 + math.ceil(rules.window / CHUNK_ROWS),
        "rows": rules.window or PENDING_ROWS,
        "level_parts": 0 if rules.classic else 1,
        "levels": 0 if rules.classic else PENDING_LEVELS,
        "bins": BINS,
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
