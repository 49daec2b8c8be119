"""One key's model in memory: a few contiguous arrays, shared by Python and compiled code.

The order of fields and rows here is part of the snapshot format.
"""

from typing import Any, NamedTuple

import numpy as np
from numba import carray

from mahalo.arrays import Floats, Ints
from mahalo.model.jit import pointer, viewer
from mahalo.model.rules import Rules

MAX_MODES = 6
SAMPLE_ROWS = 160
TAIL_BINS = 256
EXCURSION_ROWS = 128
CHUNK_ROWS = 256


def _record(fields: str) -> np.dtype[np.void]:
    return np.dtype([(name, np.float64) for name in fields.split()])


HEAD = _record(
    "records age present frozen ready warmup next_review next_refresh refreshes condition"  # the schedule
    " counters mode temporal smoothed broken"  # what the previous record left behind
    " pressure excursion strange clock accepting adopted"  # the gate, and changes on their way to adoption
    " sampled next_split"
    " tail_age tail_median tail_knot tail_share tail_excess tail_count tail_bend"
    " time season_start visit_knot visit_records visit_phase visit_strange"
)
MODE = _record(
    "alive adopted learned pending changed last_used"
    " dependence quartic log_volume inflation condition"
    " usual_weight usual_distance usual_marginal usual_shift usual_volatility"
)

# Rows of `features`.
(
    ID,
    IS_COUNTER,
    LAST_SEEN,
    COUNT,
    COUNT_TIME,
    PREVIOUS,
    LEVEL,
    VOLATILITY,
    RECENT,
    WHITE,
    PEAK,
    VISIT_SUM,
    VISIT_COUNT,
) = range(13)
# Rows of `profiles`: what scoring reads, then the sums that temporal evidence is measured against.
CENTRE, PRECISION, GRAIN, USUAL_VOLATILITY, VOLATILITY_PRECISION, SHIFT_PRECISION, SHIFT_SHARE = range(7)
STEPS, FAST_SQUARES, SQUARES, STEP_SQUARES, LEVEL_SQUARES, VOLATILITIES, VOLATILITY_SQUARES, VOLATILITY_FOURTHS = range(
    7, 15
)
# Rows of `moments`; the scatter matrix's upper triangle follows them.
WEIGHT, MEAN, MEAN_ERROR, FOURTH, SCATTER = range(5)
# Columns of `knots`.
VISITS, PHASE, STRIKES = range(3)
# Rows of `tags`, and what they say of a sampled record that belongs to no mode.
OWNER, RATIO = range(2)
NOBODY, UNEXPLAINED = 0, -1


class Model(NamedTuple):
    """`d` features, in the order of their ids, and room for `k` modes."""

    head: Any
    """One `HEAD` record."""
    modes: Any
    """(k,) `MODE` records."""
    features: Floats
    profiles: Floats
    whitening: Floats
    """(k, d, d), upper triangular: U, so that a distance is |(x - mean) U|."""
    moments: Floats
    """(k, 1 + chunks, 4 + d, d): each mode's moments, then those of each chunk of its sliding window."""
    rows: Floats
    """(k, n, d): records that wait to join the moments, or the sliding window itself."""
    sample: Floats
    """A thinned sample of recent records, from which modes are founded."""
    tags: Floats
    tail: Floats
    """A histogram of the evidence, then the evidence of the excursion under way."""
    season: Floats
    knots: Floats


def shapes(rules: Rules, d: int, k: int) -> dict[str, tuple[int, ...]]:
    sample = 0 if rules.classic else SAMPLE_ROWS
    return {
        "head": (len(HEAD),),
        "modes": (k, len(MODE)),
        "features": (VISIT_COUNT + 1, d),
        "profiles": (k, VOLATILITY_FOURTHS + 1, d),
        "whitening": (k, d, d),
        "moments": (k, 1 - (-rules.window // CHUNK_ROWS), SCATTER + d, d),
        "rows": (k, rules.window or 64, d),
        "sample": (sample, d),
        "tags": (2, sample),
        "tail": (TAIL_BINS + EXCURSION_ROWS,),
        "season": (rules.knots, d),
        "knots": (rules.knots, 3),
    }


def blank(rules: Rules, d: int, k: int) -> Model:
    return Model(**{name: np.zeros(shape) for name, shape in shapes(rules, d, k).items()})


def resized(model: Model, rules: Rules, ids: Floats, k: int) -> Model:
    """The model with these features and room for `k` modes. What it knew of the features that stay is kept."""
    new = blank(rules, len(ids), k)
    _, source, target = np.intersect1d(model.features[ID], ids, return_indices=True)
    for name in ("rows", "sample", "season"):
        getattr(new, name)[...] = np.nan if len(target) < len(ids) else 0
    for name, old, grown in zip(Model._fields, model, new, strict=True):
        grown = grown[: len(old)]
        if name in ("head", "modes", "tags", "tail", "knots"):
            grown[...] = old
        elif name in ("whitening", "moments"):
            top = old.shape[-2] - old.shape[-1]
            grown[..., :top, target] = old[..., :top, source]
            grown[..., top + target[:, None], target] = old[..., top + source[:, None], source]
        else:
            grown[..., target] = old[..., source]
    new.features[ID] = ids
    new.features[LAST_SEEN] = new.head.view(HEAD)["records"]
    new.features[LAST_SEEN, target] = model.features[LAST_SEEN, source]
    return new


def locate(model: Model) -> list[int]:
    """Where compiled code finds the model: see `at`."""
    sizes = [*model.moments.shape[:2], *model.rows.shape[1:], len(model.sample), len(model.season)]
    return [array.ctypes.data for array in model] + sizes


LOCATION = len(Model._fields) + 6


@viewer
def at(location: Ints) -> Model:
    k, parts, rows, d, sample, knots = (
        location[12],
        location[13],
        location[14],
        location[15],
        location[16],
        location[17],
    )
    return Model(
        carray(pointer(location[0]), 1, HEAD)[0],
        carray(pointer(location[1]), k, MODE),
        carray(pointer(location[2]), (VISIT_COUNT + 1, d), np.float64),
        carray(pointer(location[3]), (k, VOLATILITY_FOURTHS + 1, d), np.float64),
        carray(pointer(location[4]), (k, d, d), np.float64),
        carray(pointer(location[5]), (k, parts, SCATTER + d, d), np.float64),
        carray(pointer(location[6]), (k, rows, d), np.float64),
        carray(pointer(location[7]), (sample, d), np.float64),
        carray(pointer(location[8]), (2, sample), np.float64),
        carray(pointer(location[9]), TAIL_BINS + EXCURSION_ROWS, np.float64),
        carray(pointer(location[10]), (knots, d), np.float64),
        carray(pointer(location[11]), (knots, 3), np.float64),
    )


def forget_recent(model: Model) -> None:
    """Drop what only made sense for the records just before, so that another stream can start from this model."""
    head = model.head.view(HEAD)
    head["broken"], head["time"] = 1, np.nan
    for name in ("pressure", "excursion", "strange", "smoothed", "accepting", "adopted"):
        head[name] = 0
    model.features[COUNT_TIME] = np.nan
    model.tags[OWNER] = NOBODY
