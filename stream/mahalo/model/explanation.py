"""Which features made a record strange."""

import math

from mahalo.arrays import Floats
from mahalo.model import state
from mahalo.model.distance import Work
from mahalo.model.jit import inline
from mahalo.model.missing import dot
from mahalo.model.rules import Rules
from mahalo.model.state import CENTRE, PRECISION, Model


@inline
def explain(model: Model, rules: Rules, k: int, work: Work, i: int, evidence: Floats) -> None:
    """Fill a record's row of each part of the `Evidence`."""
    profile, features, record, residual = model.profiles[k], model.features, work.records[i], work.residual
    for part in range(len(evidence)):
        for column in range(evidence.shape[1]):
            evidence[part, column] = math.nan
    for j in range(len(record)):
        if math.isnan(residual[j]):
            continue
        # With P the precision matrix, feature j given the others has variance 1 / P_jj and is off by (P r)_j / P_jj.
        direction = model.whitening[k, j]
        precision = dot(direction, direction) or profile[PRECISION, j]
        unexpected = dot(direction, work.white[k, i]) / precision
        blame = residual[j] * residual[j] * profile[PRECISION, j] + unexpected * unexpected * precision
        if model.head.temporal:
            level, change = features[state.LEVEL, j], features[state.VOLATILITY, j] - profile[state.USUAL_VOLATILITY, j]
            blame = 0.2 * blame + change * change * profile[state.VOLATILITY_PRECISION, j]
            blame += 3 * level * level * profile[state.SHIFT_PRECISION, j] * profile[state.SHIFT_SHARE, j]
        offset, slack = (work.offsets[i, j], work.slack[i, j]) if rules.period else (0.0, 0.0)
        widening, column = math.sqrt(1 + slack * slack * profile[PRECISION, j]), work.own[j]
        evidence[0, column] = record[j] + offset
        evidence[1, column] = profile[CENTRE, j] + offset
        evidence[2, column] = widening / math.sqrt(profile[PRECISION, j])
        evidence[3, column] = record[j] + offset - widening * unexpected
        evidence[4, column] = widening / math.sqrt(precision)
        evidence[5, column] = blame
