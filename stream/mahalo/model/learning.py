"""How a mode takes in records, and how what scoring reads is rebuilt from them."""

import math

import numpy as np

from mahalo.arrays import Floats
from mahalo.model import dynamics, state
from mahalo.model.distance import Work
from mahalo.model.jit import inline, kernel
from mahalo.model.missing import dot
from mahalo.model.moments import catch_up, variance
from mahalo.model.rules import Rules
from mahalo.model.state import CENTRE, GRAIN, PEAK, PRECISION, WEIGHT, Model
from mahalo.model.whitening import constant_scale, whiten

VANISHED_AFTER = 1000
"""Records without a feature, after which it is no longer watched."""


@inline
def next_row(model: Model, rules: Rules, k: int) -> int:
    """The row to fill with a record that mode k is to learn."""
    mode = model.modes[k]
    if not rules.window and mode.pending == state.PENDING_ROWS:
        catch_up(model, rules, k)
    row = int(mode.learned) % rules.window if rules.window else int(mode.pending)
    mode.learned += 1
    mode.pending += 1
    mode.changed += 1
    return row


@inline
def pull(model: Model, k: int, square: float, freedom: int) -> float:
    """The share of its distance at which a record is learned, so that no outlier has much influence."""
    head = model.head
    most = 3 * freedom + 40.0 if head.temporal or not head.ready else freedom + 4 * math.sqrt(2 * freedom)
    most *= model.modes[k].inflation
    return math.sqrt(most / square) if square > most else 1.0


@inline
def learn(model: Model, rules: Rules, k: int, work: Work, i: int, share: float) -> None:
    """Give mode k the record, pulled in to `share` of its distance, with its missing features filled."""
    row, record, profile = model.rows[k, next_row(model, rules, k)], work.records[i], model.profiles[k]
    for j in range(len(row)):
        row[j] = record[j]
    if share < 1 or rules.period or work.present[i] < len(row):
        absent = 0
        for j in range(len(row)):
            if profile[PRECISION, j] > 0 and record[j] == record[j]:
                row[j] = profile[CENTRE, j] + share * work.residual[j]
            elif profile[PRECISION, j] > 0:
                varied = model.moments[k, 0, state.SCATTER + j, j] > 0
                row[j] = profile[CENTRE, j] + (share * work.fills[k, absent] if varied else 0.0)
                absent += 1


@inline
def note_peaks(model: Model, k: int, residual: Floats, steps: Floats) -> None:
    """Remember how far each feature goes at the start of an excursion, learned or not. One event moves it little."""
    profile, peak, last_spike, far = model.profiles[k], model.features[PEAK], model.features[state.LAST_SPIKE], 0
    for j in range(len(residual)):
        far += (residual[j] * residual[j] * profile[PRECISION, j] > 9) & (abs(residual[j]) > peak[j])
    for j in range(len(residual) if far and model.head.excursion < 20 else 0):
        size = abs(residual[j])
        if size > peak[j] and size * size * profile[PRECISION, j] > 9:
            if not dynamics.is_sparse(profile, j):
                peak[j] = min(size, 2 * peak[j] + 4 / math.sqrt(profile[PRECISION, j]))
            elif model.head.excursion <= 3 and abs(steps[j]) > size / 2:
                # Its own scale cannot tell a glitch from a spike, so a size counts only once it has come twice.
                peak[j] += 0.2 * max(min(size, last_spike[j]) - peak[j], 0.0)
                last_spike[j] = size


@kernel
def allowance(model: Model, k: int, j: int, spread: float) -> tuple[float, float]:
    """The variance to add for a feature's rare values, and the size of its usual spike. Both are 0 for a Gaussian."""
    moments, profile, peak = model.moments[k, 0], model.profiles[k], model.features[PEAK, j]
    spike = 0.3 * peak if dynamics.is_sparse(profile, j) else 0.03 * max(peak - 4 * math.sqrt(spread), 0.0)
    kurtosis = moments[state.FOURTH, j] / moments[WEIGHT, j] / spread / spread if spread else 3.0
    return spike * spike + 0.5 * spread * max(math.pow(kurtosis / 3, 0.6) - 1.3, 0.0), spike


@kernel
def refresh(model: Model, rules: Rules, k: int) -> None:
    """Rebuild what scoring reads from mode k's moments."""
    catch_up(model, rules, k)
    head, mode, moments, profile = model.head, model.modes[k], model.moments[k, 0], model.profiles[k]
    d, n = profile.shape[1], 1.0
    for j in range(d):
        n = max(n, moments[WEIGHT, j])
    kept = math.exp(mode.changed * (-1 / rules.window if rules.window else math.log(rules.decay)))
    scale, loading, dependence, fast_shares = np.zeros(d), np.zeros(d), 0.0, 0.0
    mode.watched = varied = 0
    for j in range(d):
        weight, spread, share, spike = moments[WEIGHT, j], variance(moments, j), 0.0, 0.0
        if weight >= min(30.0, n / 4) and head.records - model.features[state.LAST_SEEN, j] <= VANISHED_AFTER:
            mode.watched += 1
            if spread == 0:
                profile[GRAIN, j] = constant_scale(moments[state.MEAN, j], model.season, j)
            noise = profile[GRAIN, j] ** 2 if spread == 0 or not rules.classic else 0.0
            if not rules.classic:
                correlation, fast_share = dynamics.persistence(profile, j)
                extra, spike = allowance(model, k, j, spread)
                # Few records say little about correlations, and a feature that has only wandered has no level yet.
                novelty = dynamics.slowness(fast_share) / weight
                wander = min(math.pow(10 * novelty, 4.0), 100.0)
                noise, share = noise + extra, max(fast_share, 0.02) / (1 + wander)
                loading[j] = (
                    noise / (spread + noise) + min(head.width / weight, 1.0) ** 2 + min(3 * novelty, 1.0) ** 2 + wander
                )
                if spread > 0:
                    dependence += correlation * correlation - 2 / max(profile[state.STEPS, j], 2.0)
                    fast_shares, varied = fast_shares + fast_share, varied + 1
            scale[j] = math.sqrt(spread + noise)
        profile[CENTRE, j], profile[PRECISION, j] = moments[state.MEAN, j], 1 / scale[j] ** 2 if scale[j] else 0.0
        if not rules.classic:
            dynamics.refresh_dynamics(profile, j, share, spike, kept)
            model.features[PEAK, j] *= math.sqrt(kept)
    mode.dependence = dependence / max(mode.watched, 1.0)
    mode.slowness = dynamics.slowness(fast_shares / varied) if varied else 0.0
    mode.condition = whiten(model.whitening[k], moments, scale, loading, n, mode.quartic, rules)
    expect(model, k, scale, loading, n)
    mode.usual_weight, mode.changed = mode.usual_weight * kept, 0


@kernel
def expect(model: Model, k: int, scale: Floats, loading: Floats, n: float) -> None:
    """Set a mode's log volume, and the squared distance per feature that a new record of it should have.

    That is generalised cross-validation: loading brings records nearer, and a small sample puts new ones further off.
    """
    mode, unit = model.modes[k], model.features[state.UNIT]
    freedom, mode.log_volume = mode.watched, 0.0
    for j in range(len(scale)):
        if scale[j] > 0:
            row = model.whitening[k, j]
            freedom -= loading[j] * dot(row, row) * scale[j] ** 2 if variance(model.moments[k, 0], j) > 0 else 0.0
            unit[j] = unit[j] or scale[j]  # Modes that watch different features must compare alike in any units.
            mode.log_volume -= 2 * math.log(unit[j] * max(abs(row[j]), 1e-6 / scale[j]))
    mode.inflation = max(freedom, 0.01) / max(mode.watched, 1.0) / max(1 - freedom / n, 0.05)
