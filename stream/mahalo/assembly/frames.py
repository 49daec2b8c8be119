"""A data frame of samples or events into vectors."""

from dataclasses import replace

import numpy as np

from mahalo.assembly.assembler import Assembler
from mahalo.errors import UserError
from mahalo.records import ordering
from mahalo.records.batch import Batch


def whole(assembler: Assembler, samples: Batch) -> Batch:
    """The vectors of samples in any order, as one batch. No interval stays open."""
    if len(samples) and np.isnan(samples.times).all():
        raise UserError("interval needs each row's time: give times, or name their column in time")
    in_order = samples.take(np.argsort(samples.times, kind="stable"))
    parts = [vectors.batch for vectors in (*assembler.process(in_order), *assembler.finish())]
    if not parts:
        return replace(samples.take(np.arange(0)), series=None)
    joined = ordering.joined(parts)
    return replace(joined, offsets=np.arange(len(joined)))
