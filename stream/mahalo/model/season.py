"""A daily or weekly pattern: a level and a spread for each feature at evenly spaced knots."""

import math
from datetime import datetime
from functools import lru_cache
from zoneinfo import ZoneInfo

import numpy as np

from mahalo.arrays import Floats
from mahalo.model.distance import Work
from mahalo.model.jit import inline, kernel
from mahalo.model.rules import Rules
from mahalo.model.state import CENTRE, SPREAD, Model, slots
from mahalo.model.views import BOUND_SIGMAS

VISITS, PHASE, STRIKES, KNOT_WEIGHT = slots("knots", "visits phase strikes weight")
VISIT_MEAN, VISIT_COUNT = slots("features", "visit_mean visit_count")
VISIT_SQUARES, VISIT_WEIGHT = slots("features", "visit_squares visit_weight")
SEASON_SQUARES, SEASON_WEIGHT = slots("features", "season_squares season_weight")

CYCLES = 8
"""A knot is the mean of about this many."""
FAR_SIGMAS = 4.0
"""A visit that is further off teaches the level nothing."""
MAX_STRIKES = 3
"""Such visits in a row, after which the knot starts anew."""
SLACK_KNOTS = 0.25
"""On a ramp, being this much early or late counts as one standard deviation."""
PRIOR_RECORDS = 4.0
"""A knot's spread starts from that of the whole cycle, which counts as this many records."""
QUARTER_HOUR = 900
"""Every time zone changes its offset on one."""


@inline
def neighbour(knots: Floats, start: int, direction: int) -> int:
    """The first visited knot from `start` on, counted without wrapping; `start` if there is none."""
    for away in range(len(knots)):
        if knots[(start + direction * away) % len(knots), VISITS] > 0:
            return start + direction * away
    return start


@inline
def overall_variance(model: Model, j: int) -> float:
    """Of feature j about its level, over the whole cycle."""
    return float(model.features[SEASON_SQUARES, j] / (model.features[SEASON_WEIGHT, j] + PRIOR_RECORDS))


@inline
def relative_variance(model: Model, knot: int, j: int, slack: float) -> float:
    """Feature j's variance about the level at a knot and its two neighbours, as a multiple of the whole cycle's."""
    features = model.features
    squares = features[SEASON_SQUARES, j] + PRIOR_RECORDS * model.profiles[int(model.head.mode), SPREAD, j] ** 2
    overall = squares / (features[SEASON_WEIGHT, j] + PRIOR_RECORDS)
    if overall == 0:
        return 1.0
    squares = PRIOR_RECORDS * overall
    weight = PRIOR_RECORDS
    for near in range(knot - 1, knot + 2):
        squares += model.season_squares[near % len(model.knots), j]
        weight += model.knots[near % len(model.knots), KNOT_WEIGHT]
    return float((squares / weight + slack * slack) / overall)


@inline
def remove_season(model: Model, rules: Rules, phase: float, work: Work, i: int) -> None:
    """Subtract from record i the level at `phase`, which is in knots. Levels lie on straight lines between knots."""
    knots = model.knots
    count = len(knots)
    own = int(phase)
    passed = knots[own, VISITS] > 0 and phase - own >= knots[own, PHASE]
    before = neighbour(knots, own if passed else own - 1, -1)
    after = neighbour(knots, own + passed, 1)
    start = before + knots[before % count, PHASE]
    end = after + knots[after % count, PHASE]
    first = model.season[before % count]
    last = model.season[after % count]
    for j in range(len(first)):
        level = first[j] if first[j] == first[j] else last[j]
        slope = (last[j] - level) / (end - start) if last[j] == last[j] else 0.0
        work.offsets[i, j] = level + (phase - start) * slope if level == level else 0.0
        work.records[i, j] -= work.offsets[i, j]
        rise = (model.season[(own + 1) % count, j] - model.season[(own - 1) % count, j]) / 2
        steepest = abs(rise) if abs(rise) > abs(slope) and not rules.classic else abs(slope)
        work.stretch[i, j] = math.sqrt(relative_variance(model, own, j, SLACK_KNOTS * steepest))


@inline
def visit(model: Model, rules: Rules, phase: float, k: int, work: Work, i: int, ordinary: bool) -> bool:
    """Note a record of mode k at the current knot. Returns whether the first cycle, which only sets levels, is on."""
    head = model.head
    features = model.features
    head.visit_records += 1
    head.visit_phase += phase % 1
    for j in range(features.shape[1]):
        residual = work.records[i, j] - model.profiles[k, CENTRE, j]
        if math.isnan(residual):
            continue
        features[VISIT_COUNT, j] += 1
        features[VISIT_MEAN, j] += (residual + work.offsets[i, j] - features[VISIT_MEAN, j]) / features[VISIT_COUNT, j]
        spread = model.profiles[k, SPREAD, j] * math.sqrt(relative_variance(model, int(phase), j, 0.0))
        if ordinary and spread > 0 and not rules.classic:
            features[VISIT_SQUARES, j] += min(abs(residual), BOUND_SIGMAS * spread) ** 2
            features[VISIT_WEIGHT, j] += 1
    head.season_start = min(head.season_start or head.time, head.time)
    return bool(not head.refreshes and head.time < head.season_start + rules.period)


@inline
def is_far(model: Model, knot: int) -> bool:
    """Whether the visit that has just ended was far from the knot's level."""
    for j in range(model.features.shape[1]):
        spread = model.profiles[int(model.head.mode), SPREAD, j] * math.sqrt(relative_variance(model, knot, j, 0.0))
        gap = abs(model.features[VISIT_MEAN, j] - model.season[knot, j])
        if model.features[VISIT_COUNT, j] and gap > FAR_SIGMAS * spread > 0:
            return True
    return False


@inline
def learn_spread(model: Model, knot: int) -> None:
    features = model.features
    weight = 0.0
    for j in range(features.shape[1]):
        weight = max(weight, features[VISIT_WEIGHT, j])
    if weight == 0:
        return
    kept = 1 - 1 / CYCLES
    overall_kept = 1 - 1 / (CYCLES * len(model.knots))
    before = model.knots[knot, KNOT_WEIGHT]
    model.knots[knot, KNOT_WEIGHT] = kept * before + weight
    for j in range(features.shape[1]):
        own = features[VISIT_WEIGHT, j]
        # Features share the knot's weight, so one that was missing counts at the variance that it had.
        variance = features[VISIT_SQUARES, j] / own if own else model.season_squares[knot, j] / max(before, 1.0)
        model.season_squares[knot, j] = kept * model.season_squares[knot, j] + weight * variance
        features[SEASON_SQUARES, j] = overall_kept * features[SEASON_SQUARES, j] + features[VISIT_SQUARES, j]
        features[SEASON_WEIGHT, j] = overall_kept * features[SEASON_WEIGHT, j] + own
        features[VISIT_SQUARES, j] = 0.0
        features[VISIT_WEIGHT, j] = 0.0


@kernel
def leave_knot(model: Model) -> None:
    """Learn from the visit that has just ended. One that was far off moves no level, unless it keeps happening."""
    head = model.head
    if head.visit_records == 0:
        return
    knot = model.knots[int(head.visit_knot)]
    levels = model.season[int(head.visit_knot)]
    mean = model.features[VISIT_MEAN]
    count = model.features[VISIT_COUNT]
    far = knot[VISITS] > 0 and is_far(model, int(head.visit_knot))
    learn_spread(model, int(head.visit_knot))
    knot[STRIKES] = knot[STRIKES] + 1 if far else 0
    if knot[VISITS] == 0 or knot[STRIKES] >= MAX_STRIKES:
        knot[VISITS] = 0
        knot[STRIKES] = 0
        knot[PHASE] = head.visit_phase / head.visit_records
    for j in range(len(levels)):
        if knot[VISITS] == 0 or math.isnan(levels[j]):
            levels[j] = mean[j] if count[j] else math.nan
        elif count[j] and not far:
            levels[j] += (mean[j] - levels[j]) / min(knot[VISITS] + 1, CYCLES)
        mean[j] = 0.0
        count[j] = 0.0
    knot[VISITS] += knot[STRIKES] == 0
    head.visit_records = 0
    head.visit_phase = 0


@lru_cache(maxsize=4096)
def _utc_offset(quarter_hour: float, zone: str) -> float:
    seconds = min(max(quarter_hour * QUARTER_HOUR, 0), 2e11)  # A record may claim a year that `datetime` lacks.
    offset = datetime.fromtimestamp(seconds, ZoneInfo(zone)).utcoffset()
    return offset.total_seconds() if offset else 0.0


def local_times(times: Floats, zone: str) -> Floats:
    """Seconds on the zone's own clock, which jumps when daylight saving starts and ends."""
    quarters, index = np.unique(np.nan_to_num(times) // QUARTER_HOUR, return_inverse=True)
    return times + np.array([_utc_offset(quarter, zone) for quarter in quarters.tolist()], np.float64)[index]
