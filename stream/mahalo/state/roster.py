"""Which keys a partition or file holds. The first to come keep their places."""

from dataclasses import replace
from itertools import compress

import numpy as np

from mahalo.arrays import Floats, Ints
from mahalo.records.batch import Batch, Names, Reject


class Roster:
    """Times are on the partition's clock: the latest broker timestamp so far, in seconds. A file's stays at 0."""

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self.clock = 0.0
        self.seen: dict[str, float] = {}
        """When each key last had a record."""
        self.changed: set[str] = set()
        """Keys with a record or an edit since the store last emptied this."""

    def admit(self, batch: Batch, clock: Floats | None = None) -> Batch:
        """Note the batch's keys, and reject the records of those that find no place. `clock` has a time per row."""
        names, codes = batch.keys
        rows = np.delete(np.arange(len(batch)), list(batch.rejects)) if batch.rejects else np.arange(len(batch))
        seen = last_by_key(batch.keys, rows, np.zeros(len(batch)) if clock is None else clock)
        room = max(self.capacity - len(self.seen), 0)
        if len(seen) > room and not seen.keys() <= self.seen.keys():
            arrivals = codes[rows[np.sort(np.unique(codes[rows], return_index=True)[1])]]
            refused = [code for code in arrivals.tolist() if names[code] not in self.seen][room:]
            for code in refused:
                del seen[names[code]]
            full = Reject("too_many_keys", f"{self.capacity} keys are held already (state.max_keys)")
            unplaced = rows[np.isin(codes[rows], refused)].tolist()
            batch = replace(batch, rejects=batch.rejects | dict.fromkeys(unplaced, full))
        self.seen.update(seen)
        self.changed.update(seen)
        return batch


def last_by_key(keys: Names, rows: Ints, values: Floats) -> dict[str, float]:
    """For each key among `rows`, the value at the last of its rows."""
    last = np.full(len(keys.names), -1)
    np.maximum.at(last, keys.codes[rows], np.arange(len(rows)))
    present = last >= 0
    return dict(zip(compress(keys.names, present.tolist()), values[rows[last[present]]].tolist(), strict=True))
