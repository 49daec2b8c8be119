import numpy as np
import prometheus_client
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mahalo.observe.summaries import Histogram, Leaders, Second, Timeline


def test_a_histogram_counts_as_the_client_library_does():
    bounds, values = (0.5, 1, 3, 10), np.random.default_rng(0).integers(0, 20, 500) / 2
    ours, theirs = Histogram(bounds), prometheus_client.Histogram("h", "", buckets=bounds, registry=None)
    for part in np.array_split(values, 7):
        ours.add(np.append(part, np.nan))
    for value in values:
        theirs.observe(value)
    samples = theirs.collect()[0].samples
    assert ours.counts.tolist() == [sample.value for sample in samples if sample.name == "h_bucket"]
    assert ours.total == pytest.approx(values.sum())


def test_a_huge_value_leaves_the_sum_of_a_histogram_usable():
    histogram = Histogram([1, 10])
    histogram.add(np.array([1e300, np.inf]))
    histogram.add(np.array([0.5]))
    assert (histogram.counts.tolist(), histogram.total) == ([1, 1, 3], 20.5)


@settings(derandomize=True, deadline=None, max_examples=50)
@given(st.integers(0, 2**32), st.integers(1, 6))
def test_leaders_are_the_highest_keys_of_this_period_and_the_last(seed, size):
    random, leaders, seen, now = np.random.default_rng(seed), Leaders(size), [], 0
    for _ in range(30):
        now += random.choice([1, 10, 70], p=[0.6, 0.35, 0.05])
        keys = [f"k{n}" for n in random.permutation(12)[: random.integers(1, 12)]]
        peaks = random.random(len(keys))
        leaders.add(now, "s", keys, peaks)
        seen += [(now // Leaders.PERIOD, key, peak) for key, peak in zip(keys, peaks, strict=True)]

        best = {}
        for period, key, peak in sorted(seen, key=lambda entry: -entry[2]):
            if period >= now // Leaders.PERIOD - 1:
                best.setdefault(("s", key), peak)
        assert list(leaders.at(now).items()) == list(best.items())[:size]
    assert leaders.at(now + 2 * Leaders.PERIOD) == {}


def test_a_timeline_merges_batches_of_one_second_and_forgets_old_ones():
    timeline = Timeline(2)
    for second in [(1, 5, 0, 1.0, "a"), (2, 5, 1, 9.0, "b"), (2, 3, 1, 4.0, "c"), (3, 1, 0, 0.5, "d")]:
        timeline.add(Second(*second))
    assert list(timeline.seconds) == [(2, 8, 2, 9.0, "b"), (3, 1, 0, 0.5, "d")]
