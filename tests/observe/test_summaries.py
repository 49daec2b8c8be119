import numpy as np
import prometheus_client
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mahalo.observe.summaries import Histogram, with_batch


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
def test_the_highest_keys_are_those_of_a_full_sort(seed, size):
    random, best, peak_of = np.random.default_rng(seed), {}, {}
    for source in random.choice(["a", "b"], 20):
        keys = [f"k{n}" for n in random.permutation(12)[: random.integers(1, 12)]]
        peaks = random.random(len(keys))
        best = with_batch(best, size, source, keys, peaks)
        for key, peak in zip(keys, peaks, strict=True):
            peak_of[source, key] = max(peak, peak_of.get((source, key), 0))
        assert list(best.items()) == sorted(peak_of.items(), key=lambda item: -item[1])[:size]
