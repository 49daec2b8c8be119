"""What happens between blocks of a key's records: warm-up, changes of modes and features, and refreshes."""

import math

from mahalo.model import calibration, excursion, histogram, modes, onset, spikes
from mahalo.model.evidence import TEMPORAL_FROM
from mahalo.model.jit import inline, kernel, viewer
from mahalo.model.refresh import VANISHED_AFTER, refresh
from mahalo.model.rules import Rules
from mahalo.model.state import LAST_SEEN, SAMPLE_ROWS, WEIGHT, Model

DONE, NEEDS_FEATURES, NEEDS_MODES = range(3)
GONE = -math.inf
"""The `LAST_SEEN` of a feature that is to be dropped."""
STRETCH_RECORDS = 32
"""Between two reviews."""
REFRESH_RECORDS = 256
"""Between two refreshes of a mature key, and the longest that one is put off while the key is under pressure."""
TEMPORAL_DEPENDENCE = 0.05
"""The mean squared autocorrelation at which a key's persistence is 1."""
CHANCE_DEPENDENCE = 0.01
"""And up to which it is 0."""


def warmup_for(rules: Rules, width: float, temporal: bool) -> float:
    """Enough records for a covariance, and for a tail; more if each says less."""
    return rules.warmup or max(180.0, 2 * math.floor(width + 0.5) + 80.0) + 220 * temporal


_warmup_for = inline(warmup_for)


@inline
def mark_gone(model: Model) -> bool:
    """Mark the features that have been absent far longer than they were present. Returns whether there are any."""
    last_seen = model.features[LAST_SEEN]
    found = False
    for j in range(len(last_seen)):
        weight = 0.0
        for k in range(len(model.modes)):
            weight = max(weight, model.moments[k, 0, WEIGHT, j])
        if model.head.records - last_seen[j] > 300 + 10 * weight:
            last_seen[j] = GONE
            found = True
    return found


@viewer
def change_modes(model: Model, rules: Rules) -> bool:
    """Found, split and retire modes. Returns False if the model needs room for more of them first."""
    head = model.head
    if not head.refreshes or (head.age >= head.next_split and head.pressure == 0):
        for k in range(len(model.modes) if head.refreshes else 1):
            if (model.modes[k].alive or not head.refreshes) and not modes.split(model, rules, k):
                return False
        modes.schedule_split(model, founded=False)
    modes.expire(model)
    return True


@inline
def end_stretch(model: Model) -> None:
    """Count the peaks since the last time. An excursion waits for its end, so it counts once, or if long not at all."""
    head = model.head
    length = head.records - head.stretch_start
    if length >= (REFRESH_RECORDS if head.pressure > excursion.HOLD_PRESSURE else STRETCH_RECORDS):
        onset.count_peaks(model)
        spikes.count_spikes(model)
        head.stretch_start = head.records


@viewer
def refresh_modes(model: Model, rules: Rules) -> float:
    """Returns the age of the youngest mode in use."""
    head = model.head
    youngest = math.inf
    eldest = 0.0
    head.condition = 1.0
    for k in range(len(model.modes)):
        mode = model.modes[k]
        if not mode.alive:
            continue
        held = excursion.is_long(model) and not mode.provisional and mode.changed < mode.age
        if mode.changed and not held:
            refresh(model, rules, k)
        if mode.age > eldest and not mode.provisional:
            eldest = mode.age
            head.persistence = min(max((mode.dependence - CHANCE_DEPENDENCE) / TEMPORAL_DEPENDENCE, 0.0), 1.0)
        if mode.provisional or head.clock - mode.last_used < 1:
            youngest = min(youngest, mode.learned if rules.classic else mode.age)
        head.condition = max(head.condition, mode.condition)
    return youngest


@viewer
def refresh_history(model: Model, rules: Rules) -> None:
    """Read the key's histograms, then let them fade."""
    head = model.head
    calibration.calibrate(model, rules)
    onset.refresh_peaks(model)
    kept = calibration.history_kept(model, rules)
    histogram.fade(model.histograms[calibration.EVIDENCE], kept)
    kept = math.exp((head.tail_age - head.age) / max(rules.memory, VANISHED_AFTER))
    histogram.fade(model.histograms[onset.ABRUPT], kept)
    histogram.fade(model.histograms[onset.LASTING], kept)
    spikes.fade_spikes(model, kept)
    head.tail_age = head.age


@inline
def refresh_is_due(model: Model) -> bool:
    """The records that raised the pressure may be the start of a fault, so scoring does not take them in at once."""
    head = model.head
    suspect = head.pressure > excursion.HOLD_PRESSURE and not (head.provisional or head.settling)
    return bool(head.records >= head.next_refresh + (REFRESH_RECORDS if suspect and head.next_refresh else 0))


@viewer
def refresh_key(model: Model, rules: Rules) -> None:
    head = model.head
    d = model.features.shape[1]
    youngest = refresh_modes(model, rules)
    if head.pressure == 0 and not (head.frozen or rules.frozen):
        modes.drop_overlapping(model)
    if head.age > head.tail_age:
        refresh_history(model, rules)
    # A refresh costs as much as scoring a few times d records. A young mode changes fast, and needs them sooner.
    interval = min(rules.refresh_every or max(REFRESH_RECORDS, 4 * d), max(min(youngest, 1e9) // 8, 16, d // 2))
    if not head.ready:
        head.warmup = _warmup_for(rules, head.width, head.persistence > TEMPORAL_FROM)
        head.ready = head.age >= head.warmup
        if not head.ready:
            interval = min(interval, head.warmup - head.age)
    head.refreshes += 1
    head.next_refresh = head.records + interval


@kernel
def review(model: Model, rules: Rules, block_rows: int) -> int:
    """Do what is due, and say when to look again. Returns what the model needs first, if anything."""
    head = model.head
    if not head.refreshes:  # The first half of warm-up only gathers records.
        head.warmup = _warmup_for(rules, head.width, False)
        wait = min(max(head.warmup // 2, 2.0), math.inf if rules.classic else SAMPLE_ROWS) - head.age
        if wait > 0:
            head.next_review = head.records + min(wait, block_rows)
            return DONE
        model.modes[0].alive = rules.classic

    learning = not (head.frozen or rules.frozen)
    if learning and head.refreshes and head.records >= head.next_refresh and mark_gone(model):
        return NEEDS_FEATURES
    if not rules.classic:
        had_provisional = head.provisional
        if not excursion.review_excursion(model, rules):
            return NEEDS_MODES
        if (learning or not head.refreshes) and not change_modes(model, rules):
            return NEEDS_MODES
        if head.provisional and not had_provisional:
            head.next_refresh = min(head.next_refresh, head.records + STRETCH_RECORDS)
        end_stretch(model)
    if refresh_is_due(model):
        refresh_key(model, rules)
    pause = block_rows if rules.classic else STRETCH_RECORDS
    head.next_review = head.records + pause
    if head.next_refresh > head.records:
        head.next_review = min(head.next_review, head.next_refresh)
    return DONE
