"""Which features made a record strange."""

import math

from mahalo.arrays import Floats, Ints
from mahalo.model.jit import inline
from mahalo.model.missing import dot
from mahalo.model.state import (
    CENTRE,
    LEVEL,
    PRECISION,
    RECENT,
    SHIFT_PRECISION,
    SHIFT_SHARE,
    STEP_SQUARES,
    STEPS,
    USUAL_VOLATILITY,
    VOLATILITY,
    VOLATILITY_PRECISION,
    Model,
)


@inline
def explain(
    model: Model,
    k: int,
    record: Floats,
    offset: Floats,
    residual: Floats,
    white: Floats,
    own: Ints,
    out: Floats,
    row: int,
    p: Floats,
) -> None:
    """Fill one row of the evidence."""
    profile, features = model.profiles[k], model.features
    for part in range(len(out)):
        for column in range(out.shape[2]):
            out[part, row, column] = math.nan
    for j in range(len(record)):
        if own[j] < 0 or math.isnan(residual[j]) or profile[PRECISION, j] == 0:
            continue
        column, off = own[j], record[j] - profile[CENTRE, j]
        widening = off / residual[j] if residual[j] else 1.0
        # With P the precision matrix, feature j given the others has variance 1 / P_jj and is off by (P r)_j / P_jj.
        direction = model.whitening[k, j, j:]
        precision = dot(direction, direction) or profile[PRECISION, j]
        unexpected = dot(direction, white[j:]) / precision
        blame = p[48] * residual[j] ** 2 * profile[PRECISION, j] + p[49] * unexpected**2 * precision
        if model.head.temporal:
            blame += (
                p[50] * (features[VOLATILITY, j] - profile[USUAL_VOLATILITY, j]) ** 2 * profile[VOLATILITY_PRECISION, j]
            )
            blame += p[51] * features[LEVEL, j] ** 2 * profile[SHIFT_PRECISION, j] * profile[SHIFT_SHARE, j]
            blame += p[52] * (residual[j] - features[RECENT, j]) ** 2 * profile[PRECISION, j]
            blame += (
                p[53]
                * (residual[j] - features[RECENT, j]) ** 2
                / (profile[STEP_SQUARES, j] / (profile[STEPS, j] + 1) + p[55] / profile[PRECISION, j])
            )
        out[0, row, column] = record[j] + offset[j]
        out[1, row, column] = profile[CENTRE, j] + offset[j]
        out[2, row, column] = widening / math.sqrt(profile[PRECISION, j])
        out[3, row, column] = record[j] + offset[j] - widening * unexpected
        out[4, row, column] = widening / math.sqrt(precision)
        out[5, row, column] = blame
