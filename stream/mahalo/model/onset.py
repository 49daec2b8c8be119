"""Which records are reason enough for an incident: those whose evidence is both rare and large.

Rare is beyond the peaks that this key usually reaches. Large is beyond what Gaussian noise gives any key.
"""

import math

from mahalo.arrays import Floats
from mahalo.model import histogram
from mahalo.model.calibration import STRANGE
from mahalo.model.distance import Work
from mahalo.model.evidence import Assessment
from mahalo.model.explanation import BLAME, FINDING
from mahalo.model.jit import inline, kernel
from mahalo.model.result import USUAL
from mahalo.model.rules import Rules
from mahalo.model.state import Model, slots
from mahalo.model.views import PLAIN_SIGMAS

ABRUPT, LASTING = slots("histograms", "abrupt lasting")
(LAST_BLAMED,) = slots("features", "last_blamed")
PEAK_SHARE = 0.1
"""A key's usual peak is the one that this share of its stretches exceed. A stretch runs from review to review."""
RARE = 2.0
"""Evidence is rare from this many times the usual peak."""
LARGE_ABRUPT = 7.0
LARGE_NARROW = 25.0
"""Abrupt evidence is large from LARGE_ABRUPT + LARGE_NARROW / features: a mean over few features swings widely."""
ONSET_WEIGHT = 0.6
"""A stretch with an onset counts this much, so that a nightly job on five-minute records stays rare."""
COMMON_SHARE = 0.3
"""Once this share of its recent stretches have had an onset, that is how the key is, and it learns them."""
LOG_UNITS = 8.0
"""Peaks are counted as this many times their logarithm, which spreads them over a histogram's bins."""


@inline
def large_abrupt(model: Model) -> float:
    return float(LARGE_ABRUPT + LARGE_NARROW / model.head.width)


@inline
def abrupt_strength(model: Model, rules: Rules, assessment: Assessment) -> float:
    """The abrupt evidence as a multiple of what an onset takes."""
    large = 0.0 if assessment.beyond_noise else large_abrupt(model)
    return float(rules.sensitivity * assessment.abrupt / max(large, RARE * model.head.usual_abrupt_peak))


@inline
def lasting_strength(model: Model, rules: Rules, assessment: Assessment) -> float:
    bar = max(PLAIN_SIGMAS**2, RARE * model.head.usual_lasting_peak)
    return float(rules.sensitivity * assessment.lasting / bar)


@inline
def score_of_strength(strength: float) -> float:
    """A strength on the scale of scores, so that an onset is just an alarm at the default rate."""
    return STRANGE * (1 + math.log(strength)) if strength > 1 / math.e else 0.0


@inline
def note_strength(model: Model, rules: Rules, strength: float) -> None:
    """Mark the excursion as a fault that is not to be learned. This goes by the default sensitivity."""
    head = model.head
    if strength > rules.sensitivity and not head.settling:
        head.stretch_onset = 1
        head.rare_fault = head.rare_fault or head.onset_rate < COMMON_SHARE


@inline
def note_peaks(model: Model, assessment: Assessment) -> None:
    head = model.head
    head.abrupt_peak = max(head.abrupt_peak, assessment.abrupt)
    head.lasting_peak = max(head.lasting_peak, assessment.lasting)


@inline
def drop_peaks(model: Model) -> None:
    model.head.abrupt_peak = 0.0
    model.head.lasting_peak = 0.0


@inline
def count_peaks(model: Model) -> None:
    """End the stretch."""
    head = model.head
    weight = ONSET_WEIGHT if head.stretch_onset else 1.0
    head.onset_rate += PEAK_SHARE * (head.stretch_onset - head.onset_rate)
    head.stretch_onset = 0
    if head.abrupt_peak > 0:
        # A constant's first move is huge by any measure, and must raise the usual peak no more than a plain fault does.
        peak = min(head.abrupt_peak, RARE**2 * max(large_abrupt(model), RARE * head.usual_abrupt_peak))
        histogram.count(model.histograms[ABRUPT], LOG_UNITS * math.log(peak), weight)
        histogram.count(model.histograms[LASTING], LOG_UNITS * math.log(max(head.lasting_peak, 1.0)), weight)
    drop_peaks(model)


@kernel
def usual_peak(peaks: Floats) -> float:
    # The highest peak may be a fault, and must not hide the second.
    weight = max(PEAK_SHARE * histogram.total(peaks), 1.5)
    return math.exp(histogram.upper_quantile(peaks, weight) / LOG_UNITS)


@kernel
def refresh_peaks(model: Model) -> None:
    model.head.usual_abrupt_peak = usual_peak(model.histograms[ABRUPT])
    model.head.usual_lasting_peak = usual_peak(model.histograms[LASTING])


@inline
def names_fault(work: Work, evidence: Floats) -> bool:
    """Whether a record's explanation finds anything wrong with any feature."""
    found = False
    for j in range(len(work.own)):
        found |= work.own[j] >= 0 and evidence[FINDING, work.own[j]] > USUAL
    return found


@inline
def blame(model: Model, work: Work, evidence: Floats) -> float:
    """Note the features that have a part in an onset. Returns the records since the chief one last had."""
    last_blamed = model.features[LAST_BLAMED]
    most = -1.0
    since = math.inf
    for j in range(len(last_blamed)):
        if work.own[j] >= 0 and evidence[BLAME, work.own[j]] > most:
            most = evidence[BLAME, work.own[j]]
            since = model.head.records - last_blamed[j]
    for j in range(len(last_blamed)):
        if work.own[j] < 0:
            continue
        # Among many features and records, some are three deviations out by chance.
        share = evidence[BLAME, work.own[j]]
        if share == most or (evidence[FINDING, work.own[j]] > USUAL and share > min(most, PLAIN_SIGMAS**2) / 2):
            last_blamed[j] = model.head.records
    return since
