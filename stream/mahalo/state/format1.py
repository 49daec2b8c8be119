"""Reads the models of snapshot format 1, which stored each model's memory by position, into named arrays.

This is a record of what release 0.1.0 wrote. It never changes, and takes nothing from today's model.
"""

import hashlib
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Fields = dict[str, NDArray[np.float64]]

# For each array: the axis along which its fields lie, and their names in order.
_POSITIONS = {
    "head": (
        0,
        """records age clock time width counters frozen ready warmup next_review next_refresh next_split refreshes
        condition mode broken temporal slowness pressure calm closed excursion strange strange_since visits
        unexplained accepting adopted sampled tail_age tail_median tail_knot tail_depth tail_excess tail_bend
        tail_trust season_start visit_knot visit_records visit_phase""",
    ),
    "features": (
        0,
        """id is_counter last_seen count count_time peak last_spike unit previous level white_level volatility
        visit_mean visit_count""",
    ),
    "modes": (
        1,
        """alive adopted last_used learned pending changed watched inflation log_volume condition quartic dependence
        slowness usual_weight usual_distance usual_marginal usual_drift usual_shift usual_volatility spread_distance
        spread_marginal spread_shift spread_lately""",
    ),
    "profiles": (
        1,
        """centre precision grain shift_share shift_precision shift_reach usual_volatility volatility_precision
        volatility_reach steps moves squares step_squares fast_squares level_squares volatilities
        volatility_squares""",
    ),
    "tags": (0, "owner remoteness"),
    "knots": (1, "visits phase strikes"),
}
_MOMENTS = ("weight", "mean", "mean_error", "fourth")
_TAIL_BINS = 256


class NamedArrays(NamedTuple):
    """One model of d features, with room for k modes.

    | fields | shape |
    |---|---|
    | `head.*` | () |
    | `features.*` | (d,) |
    | `modes.*` | (k,) |
    | `profiles.*` | (k, d) |
    | `whitening.matrix` | (k, d, d), upper triangular |
    | `moments.*` | (k, parts, d): part 0 is the whole mode, and each other one is 256 rows of a sliding window |
    | `moments.scatter` | (k, parts, d, d), of which the upper triangle counts |
    | `rows.values` | (k, 64, d), of which `modes.pending` are not yet in the moments; or (k, window, d), a ring |
    | `tail.histogram`, `excursion.evidence` | (256,), (64,) |
    | `sample.values`, `tags.*` | (160, d), (160,); empty under `classic` |
    | `season.levels`, `knots.*` | (knots, d), (knots,), with 96 knots for a day and 336 for a week |
    """

    features: tuple[str, ...]
    fields: Fields


def models(stored: dict[str, Any]) -> dict[str, NamedArrays]:
    """A key's models by the name of their mode, from the `model` of its decoded snapshot."""
    name_of = {_feature_id(name): name for name in stored["features"]}
    found = {}
    for number, mode in enumerate(stored["mode_names"]):
        fields = _fields(stored["arrays"], number)
        features = tuple(name_of[id] for id in fields.pop("features.id").tolist())
        found[mode] = NamedArrays(features, fields)
    return found


def _fields(arrays: dict[str, Any], number: int) -> Fields:
    def read(name: str) -> NDArray[np.float64]:
        dtype, shape, data = arrays[f"{number}.{name}"]
        if dtype != "<f8":
            raise ValueError(f"its array {name} does not hold doubles")
        return np.frombuffer(data, "<f8").reshape(shape)

    fields = {}
    for array, (axis, names) in _POSITIONS.items():
        for name, values in zip(names.split(), read(array).swapaxes(0, axis), strict=True):
            fields[f"{array}.{name}"] = np.asarray(values)
    moments, tail = read("moments"), read("tail")
    for row, name in enumerate(_MOMENTS):
        fields[f"moments.{name}"] = moments[:, :, row]
    return fields | {
        "moments.scatter": moments[:, :, len(_MOMENTS) :],
        "whitening.matrix": read("whitening"),
        "tail.histogram": tail[:_TAIL_BINS],
        "excursion.evidence": tail[_TAIL_BINS:],
        "rows.values": read("rows"),
        "sample.values": read("sample"),
        "season.levels": read("season"),
    }


def _feature_id(name: str) -> float:
    return float(int.from_bytes(hashlib.blake2b(name.encode(errors="surrogatepass"), digest_size=6).digest()))
