"""Closed intervals and rejected samples into the rows of batches."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from mahalo.arrays import Flags, Floats, Ints
from mahalo.assembly import vectors
from mahalo.assembly.naming import distinct
from mahalo.assembly.tables import TEXTS, Tables
from mahalo.records.batch import Batch, Names, Reject


class Closings(NamedTuple):
    """The intervals that a batch of samples has closed."""

    closers: Ints
    """The row of the sample that closed each."""
    keys: Ints
    starts: Floats
    texts: Ints
    unprompted: Flags
    """Whether that sample was another key's."""


class ClosedCells(NamedTuple):
    closings: Ints
    series: Ints
    values: Floats
    samples: Floats


def batches(
    tables: Tables, closings: Closings, cells: ClosedCells, samples: Batch, rejects: dict[int, Reject], texts: set[str]
) -> Iterator[tuple[Batch, Ints]]:
    """Each batch with the row of `samples` that each of its own came of. `texts` names those of `TEXTS` to fill."""
    source_ids, codes = distinct(tables.sources_of(cells.series))
    sources = list(map(tables.sources.by_id.__getitem__, source_ids.tolist()))
    entries = vectors.combine(cells.closings, sources, codes, cells.values, cells.samples)
    filled, entry_rows = distinct(entries.rows)  # An interval with nothing but counters' first values has no vector.

    # The vectors, and then the rejected samples.
    rejected = np.fromiter(rejects, np.int64, len(rejects))
    closers = np.concatenate([closings.closers[filled], rejected])
    times = np.concatenate([closings.starts[filled], samples.times[rejected]])
    vector_keys = map(tables.keys.by_id.__getitem__, closings.keys[filled].tolist())
    keys = np.array([*vector_keys, *map(samples.keys.at, rejects)], object)
    text_ids = np.concatenate([closings.texts[filled], np.zeros((len(rejects), len(TEXTS)), np.int64)])
    unprompted = np.concatenate([closings.unprompted[filled], np.zeros(len(rejects), bool)])
    reasons = np.fromiter([*[None] * len(filled), *rejects.values()], object, len(closers))
    if not len(closers):
        return

    # The order within one message must not depend on the ids that the keys happen to have.
    order = np.lexsort((np.unique(keys, return_inverse=True)[1], times, closers))
    entries = entries._replace(rows=np.argsort(order)[entry_rows]).sorted()
    for span, features, values in vectors.matrices(entries, 0, len(order)):
        rows = order[span]
        batch = Batch(
            features=features,
            values=values,
            keys=Names.of(keys[rows].tolist()),
            times=times[rows],
            offsets=np.arange(len(rows)),
            rejects={row: reasons[rows[row]] for row in np.flatnonzero(rows >= len(filled)).tolist()},
            unprompted=unprompted[rows],
        )
        columns = {name: _words(tables, text_ids[rows, TEXTS.index(name)]) for name in texts}
        yield replace(batch, **columns), closers[rows]  # type: ignore[arg-type]


def _words(tables: Tables, ids: Ints) -> Names:
    used, codes = distinct(ids)
    return Names([tables.texts.by_id[text] for text in used.tolist()], codes)
