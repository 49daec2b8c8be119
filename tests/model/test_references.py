"""Each mechanism of the `auto` model against a slow, obvious version of it."""

from collections import namedtuple

import numpy as np
import polars as pl
import pytest

from mahalo import Detector
from mahalo.model import calibration, histogram, learning, onset, season, views
from mahalo.model.rules import DAY, SEASONS
from mahalo.model.state import BINS
from tests.model.streams import autoregressive, gaussian

Step = namedtuple("Step", "before record result after")
MATURE = 3000


class Key:
    """One key's model, fed with columns in the order in which it stores them."""

    def __init__(self, width, **settings):
        self.detector = Detector(**settings)
        probe = Detector()
        probe.process(pl.DataFrame(np.zeros((1, width)), [f"x{column}" for column in range(width)]))
        self.names = list(probe.models.export("")[""].features)

    def process(self, records, times=None):
        return self.detector.process(pl.DataFrame(records, self.names, orient="row"), times=times, explain="all")

    def fields(self):
        return self.detector.models.export("")[""].fields()

    def steps(self, records):
        for record in records:
            before = self.fields()
            result = self.process(record[None])
            yield Step(before, record, result, self.fields())

    def just_refreshed(self, records):
        """The fields right after the next refresh."""
        steps = self.steps(records)
        return next(step.after for step in steps if step.after["head.refreshes"] > step.before["head.refreshes"])


def mature(stream, more=300, **settings):
    """A key that has learned three features, and records that go on from there."""
    records = stream(np.random.default_rng(0), MATURE + more, 3)
    key = Key(3, **settings)
    key.process(records[:MATURE])
    return key, records[MATURE:]


def own(fields, name):
    """A field of the mode that the key is in."""
    return fields[name][int(fields["head.mode"])]


def smoothed(start, inputs, rate):
    """An exponentially weighted mean, written out as a weighted sum."""
    ages = np.arange(len(inputs))[::-1]
    return (1 - rate) ** len(inputs) * start + rate * (1 - rate) ** ages @ np.array(inputs)


# The filters


@pytest.fixture(scope="module")
def steps():
    """Ordinary records, and two that are far enough out for the slow filters' bounds."""
    key, records = mature(gaussian, more=60)
    records[40, 0] = 5 * records[:, 0].std()
    records[50, 1] = -5 * records[:, 1].std()
    return list(key.steps(records))


def residual(step):
    return step.record - own(step.before, "profiles.centre")


def move(step):
    return abs(step.record - step.before["features.previous"])


def assert_filter(steps, name, inputs, rate):
    expected = smoothed(own(steps[0].before, f"filters.{name}"), inputs, rate)
    assert own(steps[-1].after, f"filters.{name}") == pytest.approx(expected, rel=1e-9)


def test_the_level_is_a_running_mean_of_residuals(steps):
    assert_filter(steps, "level", [residual(step) for step in steps], views.LEVEL_RATE)


def test_the_volatility_is_a_running_mean_of_the_size_of_steps(steps):
    assert_filter(steps, "volatility", [move(step) for step in steps], views.VOLATILITY_RATE)


def test_the_shift_is_a_slow_mean_of_bounded_residuals(steps):
    residuals = np.array([residual(step) for step in steps])
    limits = np.array([views.BOUND_SIGMAS * own(step.before, "profiles.spread") for step in steps])
    assert (abs(residuals) > limits).any()
    assert_filter(steps, "shift", residuals.clip(-limits, limits), views.SLOW_RATE)


def test_the_activity_is_a_slow_mean_of_bounded_roots_of_steps(steps):
    roots = np.sqrt([move(step) for step in steps])
    limits = np.array([own(step.before, "profiles.activity_limit") for step in steps])
    assert (roots > limits).any()
    assert_filter(steps, "activity", np.minimum(roots, limits), views.SLOW_RATE)


def level_sums(fields):
    """The weight, sum and sum of outer products of the levels that are in the moments."""
    weight = own(fields, "level_moments.weight")[0, 0]
    mean = own(fields, "level_moments.mean")[0]
    upper = np.triu(own(fields, "level_moments.scatter")[0])
    return weight, weight * mean, upper + np.triu(upper, 1).T + weight * np.outer(mean, mean)


def test_the_levels_covariance_is_that_of_a_thinned_and_fading_sample():
    key, records = mature(autoregressive, more=200)
    start = key.fields()
    levels = list(own(start, "levels.values")[: int(own(start, "modes.pending_levels"))])
    for step in key.steps(records):
        if own(step.after, "modes.learned") % learning.LEVEL_STRIDE == 0:
            levels.append(own(step.after, "filters.level"))
    end = key.fields()
    levels = levels[: len(levels) - int(own(end, "modes.pending_levels"))]
    assert len(levels) > 20

    kept = np.exp(-learning.LEVEL_STRIDE * (1 - key.detector.config.model.decay))
    weight, total, products = level_sums(start)
    for level in levels:
        weight = kept * weight + 1
        total = kept * total + level
        products = kept * products + np.outer(level, level)
    for found, expected in zip(level_sums(end), (weight, total, products), strict=True):
        assert found == pytest.approx(expected, rel=1e-8)


# Histograms, and what is read from them

ROOT_EDGES = (np.arange(BINS + 1) - histogram.BIN_OF_ZERO) / histogram.BINS_PER_ROOT


def signed_square(root):
    return root * abs(root)


def upper_quantile(counts, share):
    """By spreading each bin's weight over many points, and walking down from the top."""
    points = 1000
    roots = np.linspace(ROOT_EDGES[0], ROOT_EDGES[-1], points * BINS, endpoint=False)[::-1]
    above = np.repeat(counts / points, points)[::-1].cumsum()
    return signed_square(roots[np.argmax(above >= share * counts.sum())])


def test_the_histogram_counts_each_records_strangeness():
    key, records = mature(gaussian, more=400)
    start = key.just_refreshed(records[:300])
    strangeness = [step.after["head.strangeness"] for step in key.steps(records[300:])]
    expected, _ = np.histogram(strangeness, signed_square(ROOT_EDGES))
    assert key.fields()["histograms.evidence"] - start["histograms.evidence"] == pytest.approx(expected, abs=1e-9)


def test_the_tail_is_fitted_to_the_histograms_quantiles():
    key, records = mature(gaussian)
    fields = key.just_refreshed(records)
    counts = fields["histograms.evidence"]
    share = calibration.DECADE * key.detector.config.alarm.false_alarm_rate
    knot = upper_quantile(counts, share)
    last_decade = knot - upper_quantile(counts, calibration.DECADE * share)
    assert fields["head.tail_depth"] == pytest.approx(-np.log10(share))
    assert fields["head.tail_median"] == pytest.approx(upper_quantile(counts, 0.5), abs=1e-3)
    assert fields["head.tail_knot"] == pytest.approx(knot, abs=1e-3)
    assert fields["head.tail_slope"] == pytest.approx(calibration.FLATTENING * last_decade, abs=1e-3)


def test_the_score_beyond_the_knot_is_that_of_an_exponential_tail():
    key, records = mature(gaussian)
    records[::30] = [4.5, 0, 0]
    scores = []
    expected = []
    for step in key.steps(records):
        beyond = step.after["head.strangeness"] - step.before["head.tail_knot"]
        if beyond <= 0:
            continue
        decades = beyond / step.before["head.tail_slope"]
        bounded = 1 / (1 / decades + 1 / calibration.MAX_SCORE)
        chance = 10 ** -step.before["head.tail_depth"] * 10**-bounded
        scores.append(step.result.score[0])
        expected.append(-np.log10(chance))
    assert len(scores) >= 10
    assert scores == pytest.approx(expected, rel=1e-9)


@pytest.mark.parametrize("kind", ["abrupt", "lasting"])
def test_the_usual_peak_is_a_high_quantile_of_the_peaks(kind):
    key, records = mature(autoregressive)
    fields = key.just_refreshed(records)
    logarithm = upper_quantile(fields[f"histograms.{kind}"], onset.PEAK_SHARE) / onset.LOG_UNITS
    assert fields[f"head.usual_{kind}_peak"] == pytest.approx(np.exp(logarithm), rel=1e-3)


# Spikes


def test_the_known_spike_is_the_second_largest():
    key, records = mature(gaussian, more=700, forgetting=1.0)
    records[[100, 300, 500], 0] = [30, -14, 20]
    sizes = [np.minimum(abs(residual(step)), move(step))[0] for step in key.steps(records)]
    second, largest = np.sort(sizes)[-2:]
    fields = key.fields()
    assert fields["features.largest_spike"][0] == pytest.approx(largest)
    assert fields["features.second_spike"][0] == pytest.approx(second)


# The season


@pytest.fixture
def noisy_days():
    """A key that has seen twenty days, with five times the noise from 08:00 to 20:00, and one more such day."""
    times = 1_772_409_600 + np.arange(0, 21 * DAY, 300)
    hours = times % DAY / 3600
    records = np.random.default_rng(0).normal(50, np.where((hours >= 8) & (hours < 20), 5.0, 1.0))[:, None]
    key = Key(1, season="1d")
    key.process(records[:-288], times[:-288])
    return key, records[-288:], times[-288:]


def test_a_knot_keeps_a_fading_sum_of_bounded_squares(noisy_days):
    key, records, times = noisy_days
    _, knots = SEASONS["1d"]
    before = key.fields()["season_squares.sums"][:, 0]
    evidence = key.process(records, times).evidence
    bounded = np.minimum(abs(evidence.observed - evidence.expected), views.BOUND_SIGMAS * evidence.spread)
    expected = (1 - 1 / season.CYCLES) * before + (bounded**2).reshape(knots, -1).sum(axis=1)
    # The last knot of a day is learned only once the next day begins. The reported spread has a little slack in time,
    # which the bound has not.
    assert key.fields()["season_squares.sums"][:-1, 0] == pytest.approx(expected[:-1], rel=5e-3)


def test_the_spread_follows_the_time_of_day(noisy_days):
    key, records, times = noisy_days
    spread = key.process(records, times).evidence.spread[:, 0]
    hours = times % DAY / 3600
    assert np.median(spread[(hours > 9) & (hours < 19)]) == pytest.approx(5, rel=0.2)
    assert np.median(spread[hours < 7]) == pytest.approx(1, rel=0.5)


# Excursions


def test_a_long_excursion_leaves_the_baselines_moments_untouched():
    records = gaussian(np.random.default_rng(0), MATURE + 600, 3)
    key = Key(3, forgetting=1.0)
    key.process(records[:MATURE])
    baseline = int(key.fields()["head.mode"])
    assert key.process(records[MATURE:] + np.array([25, 0, 0])).alarm.all()

    fields = key.fields()
    weight = fields["moments.weight"][baseline, 0, 0]
    assert 0.95 * MATURE < weight <= MATURE
    clean = records[: int(weight)]
    assert fields["moments.mean"][baseline, 0] == pytest.approx(clean.mean(axis=0), abs=1e-9)
    covariance = np.triu(fields["moments.scatter"][baseline, 0]) / (weight - 1)
    assert covariance == pytest.approx(np.triu(np.cov(clean.T)), abs=1e-9)
