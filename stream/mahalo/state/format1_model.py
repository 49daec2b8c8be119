"""Turns the fields of a format 1 model into those of format 2. A field that is left out takes its initial value.

A key keeps its moments, modes, season and calibration. What format 1 lacked starts from neutral values, while the key
goes on being scored. The numbers here describe format 1, and do not follow later changes of the model.
"""

import math

import numpy as np

from mahalo.state.format1 import Fields

_UNCHANGED = {
    "head": """records age time width counters frozen ready warmup next_review next_refresh next_split refreshes
        condition mode broken pressure accepting adopted sampled tail_age tail_median tail_knot season_start
        visit_knot visit_records visit_phase""",
    "features": "is_counter last_seen count count_time visit_mean visit_count",
    "modes": "alive adopted learned pending changed watched inflation condition quartic dependence usual_weight",
    "profiles": "centre precision grain",
    "whitening": "matrix",
    "moments": "weight mean mean_error fourth scatter",
    "rows": "values",
    "sample": "values",
    "season": "levels",
    "knots": "visits phase strikes",
}
_SUMS = ("steps", "moves", "step_squares", "fast_squares", "volatilities", "volatility_squares")
_ESTABLISHED_RECORDS = 320
"""A mode with as many never expired, unless it had been adopted."""
_SPARSE_SHARE = 0.6
"""A feature that moved in no more than this share of its steps had its spikes counted once they had come twice."""
_ADDED_FLOOR = 0.05
"""How much the floor under each view has risen."""
_KEPT_RECORDS = 1000.0
"""The evidence of `auto` is much like today's, but not the same. So its history counts as this many records."""


def converted(old: Fields) -> Fields:
    fields = {f"{array}.{name}": old[f"{array}.{name}"] for array in _UNCHANGED for name in _UNCHANGED[array].split()}
    precision = old["profiles.precision"]
    fields["profiles.spread"] = np.divide(1, np.sqrt(precision), out=np.zeros_like(precision), where=precision > 0)
    fields["modes.age"] = old["modes.learned"]
    fields["modes.trusted"] = (old["modes.learned"] >= _ESTABLISHED_RECORDS) * (1 - old["modes.adopted"])
    fields["usual.record"] = old["modes.usual_distance"] + _ADDED_FLOOR
    fields["usual.marginal"] = old["modes.usual_marginal"] + _ADDED_FLOOR
    fields["owners.values"] = np.maximum(old["tags.owner"], 0)
    fields["histograms.evidence"] = old["tail.histogram"]
    # The tail was described in natural logarithms, and is now in decades.
    fields["head.tail_depth"] = old["head.tail_depth"] / math.log(10)
    fields["head.tail_slope"] = np.asarray(float(old["head.tail_excess"]) * math.log(10) or 1.0)
    fields |= _range_seen(old)
    is_classic = not old["sample.values"].size
    return fields if is_classic else fields | _auto(old)


def _auto(old: Fields) -> Fields:
    fields = {f"sums.{name}": old[f"profiles.{name}"] for name in _SUMS}
    fields["head.persistence"] = old["head.temporal"]
    fields["filters.volatility"] = old["profiles.usual_volatility"]
    total = old["tail.histogram"].sum()
    fields["histograms.evidence"] = old["tail.histogram"] * (_KEPT_RECORDS / max(total, _KEPT_RECORDS))
    # The new views soon find their usual values.
    fields["modes.usual_weight"] = np.zeros_like(old["modes.usual_weight"])

    eldest = np.argmax(old["modes.learned"] * old["modes.alive"])
    sparse = old["profiles.moves"][eldest] <= _SPARSE_SHARE * old["profiles.steps"][eldest]
    fields["features.largest_spike"] = old["features.peak"] * sparse
    fields["features.second_spike"] = old["features.peak"] * sparse

    if old["head.refreshes"]:  # What scoring reads is rebuilt before the next record.
        fields["head.next_review"] = np.zeros(())
        fields["head.next_refresh"] = np.zeros(())
        fields["modes.changed"] = np.maximum(old["modes.changed"], old["modes.alive"])
    return fields


def _range_seen(old: Fields) -> Fields:
    """Each feature's lowest and highest value, as far as the stored records show them."""
    stored = [rows[: int(learned)] for rows, learned in zip(old["rows.values"], old["modes.learned"], strict=True)]
    records = np.concatenate([*stored, old["sample.values"][: int(old["head.sampled"])]])
    lowest = np.fmin.reduce(records, initial=np.nan)
    highest = np.fmax.reduce(records, initial=np.nan)
    if levels := [knot for knot, visits in zip(old["season.levels"], old["knots.visits"], strict=True) if visits]:
        lowest_level = np.fmin.reduce(levels)
        lowest = np.where(lowest_level >= 0, np.maximum(lowest + lowest_level, 0), lowest + lowest_level)
        highest = highest + np.fmax.reduce(levels)
    return {"features.lowest": lowest, "features.highest": highest}
