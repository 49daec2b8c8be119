"""The cells of closed intervals into rows of features."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from mahalo.arrays import Floats, Ints
from mahalo.assembly.naming import Source, distinct
from mahalo.records import limits
from mahalo.records.batch import Names


class Entries(NamedTuple):
    """A sparse matrix, in order of row."""

    rows: Ints
    features: Names
    values: Floats

    def sorted(self) -> "Entries":
        order = np.argsort(self.rows, kind="stable")
        return Entries(self.rows[order], self.features.take(order), self.values[order])


def combine(rows: Ints, sources: Sequence[Source], codes: Ints, values: Floats, samples: Floats) -> Entries:
    """Each feature from its sources. Cell `i` is of `sources[codes[i]]`.

    A sum with an unknown part is unknown, and is left out: a counter's reset must not look like a drop.
    """
    features = Names.of([source.feature for source in sources])
    width = max(len(features.names), 1)
    pairs, entry = distinct(rows * width + features.codes[codes])
    divides = np.array([source.divides for source in sources], bool)[codes]
    totals = np.bincount(entry, np.where(divides, 0, values), len(pairs)).astype(np.float64)
    if divides.any():
        is_ratio = np.bincount(entry, divides) > 0
        has_dividend = np.bincount(entry, ~divides) > 0
        divisors = np.bincount(entry, np.where(divides, values, 0))
        totals[is_ratio] /= np.where(has_dividend & (divisors > 0), divisors, np.nan)[is_ratio]
    quantiles = np.array([source.quantile for source in sources])[codes]
    buckets = np.flatnonzero(quantiles)
    if len(buckets):
        chosen = buckets[_quantile_buckets(entry[buckets], values[buckets], samples[buckets], quantiles[buckets])]
        totals[entry[chosen]] = values[chosen]
    known = ~np.isnan(totals)
    entry_rows, columns = np.divmod(pairs[known], width)
    return Entries(entry_rows, Names(features.names, columns), totals[known])


def _quantile_buckets(groups: Ints, values: Floats, samples: Floats, quantiles: Floats) -> Ints:
    """For each group, the lowest bucket up to which there is its quantile's share of the samples (nearest rank)."""
    order = np.lexsort((values, groups))
    reached = np.cumsum(samples[order])
    starts = np.flatnonzero(np.diff(groups[order], prepend=-1))
    before = reached[starts] - samples[order[starts]]
    sizes = np.add.reduceat(samples[order], starts)
    ranks = np.maximum(np.ceil(np.round(quantiles[order[starts]] * sizes, 6)), 1)
    return order[reached.searchsorted(before + ranks)]


def matrices(entries: Entries, start: int, end: int) -> Iterator[tuple[slice, tuple[str, ...], Floats]]:
    """Those rows with their features and values, in parts where keys have so few in common that one would be huge."""
    span = slice(*entries.rows.searchsorted([start, end]))
    used, columns = distinct(entries.features.codes[span])
    if end - start > 1 and (len(used) > limits.FIELDS or (end - start) * len(used) > limits.MESSAGE_CELLS):
        middle = (start + end) // 2
        yield from matrices(entries, start, middle)
        yield from matrices(entries, middle, end)
        return
    names = [entries.features.names[code] for code in used.tolist()]
    values = np.full((end - start, len(names)), np.nan)
    places = np.argsort(np.argsort(np.array(names, object)))  # In order of name, so that batches look alike.
    values[entries.rows[span] - start, places[columns]] = entries.values[span]
    yield slice(start, end), tuple(sorted(names)), values
