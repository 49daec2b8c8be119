"""A batch and its result, as the arrays that `episodes.accumulate` reads."""

import numpy as np

from mahalo.arrays import Floats, Ints
from mahalo.config import Config
from mahalo.incidents import rules
from mahalo.incidents.episodes import Alarms, Rows
from mahalo.model.calibration import STRANGE
from mahalo.model.features import identify
from mahalo.model.result import USUAL, Result
from mahalo.records.batch import Batch

ALLOWANCE = 2.0
SPAN = 6.0
"""An alarm weighs (score - ALLOWANCE) / SPAN, and a weight of 1 opens an incident."""
MOST = 0.45
"""But no more than this, so that two outliers of a heavy tail never open one."""
EXTREME = 7.5
"""Unless its score is this high, when it is enough alone."""
BARE = (STRANGE - ALLOWANCE) / SPAN
"""The weight of an alarm right at the threshold. While a key is excused, only a plain fault counts, and as no more."""
SEVERE = 6.0
"""Alarms with this score, one in a million, count towards `incident.critical_after`."""
_LARGEST_SCORE = 1e100
"""A fixed threshold makes the distance the score, and that may be infinite, which JSON cannot hold."""


def rows_of(config: Config, batch: Batch, result: Result, slots: Ints) -> Rows:
    """`slots` has the slot of each of the batch's keys."""
    places = np.full(len(batch), -1)
    places[result.alarm] = np.arange(np.count_nonzero(result.alarm))
    # Copies all have one array type, whatever a reader made, so the kernel is compiled once.
    return Rows(
        slots=slots[batch.keys.codes],
        score=np.minimum(result.score, _LARGEST_SCORE),
        adopted=np.array(result.adopted),
        muted=rules.muted(config, batch.keys, batch.times),
        times=np.array(batch.times),
        offsets=np.array(batch.offsets),
        alarm=places,
    )


def alarms_of(config: Config, result: Result) -> Alarms:
    rows = np.flatnonzero(result.alarm)
    features = identify(result.features)
    dismissed, plain = rules.judge(result, rows, config.incident.rule)
    onset = np.ones(len(rows)) if result.onset is None else result.onset[rows]
    lead = np.zeros(len(rows))
    if result.onset is not None and onset.any():
        most_to_blame = result.ranking(rows[onset > 0], 1)[:, 0]
        id_by_column = features.ids[np.argsort(features.columns)]
        lead[onset > 0] = id_by_column[most_to_blame]
    score = _rescaled(result, rows, distances=not isinstance(config.alarm.threshold, str))
    weight = _weight(score, config.alarm.sensitivity)
    return Alarms(
        weight=weight,
        excused_weight=np.minimum(weight, BARE) * plain,
        severe=score >= SEVERE,
        dismissed=dismissed,
        onset=onset,
        temporal=np.zeros(len(rows), bool) if result.temporal is None else result.temporal[rows],
        lead=lead,
        at_fault=np.ascontiguousarray(result.evidence.finding[rows][:, features.columns] > USUAL),
        ids=features.ids,
    )


def _weight(score: Floats, sensitivity: float) -> Floats:
    excess = sensitivity * (score - ALLOWANCE)
    return np.where(ALLOWANCE + excess >= EXTREME, 1.0, np.minimum(excess / SPAN, MOST))


def _rescaled(result: Result, rows: Ints, *, distances: bool) -> Floats:
    """The scores of these alarms, as if the threshold were the default one."""
    ratio: Floats = np.minimum(result.score[rows] / result.threshold, _LARGEST_SCORE)
    return STRANGE * (ratio * ratio if distances else ratio)  # A log probability grows with the square of a distance.
