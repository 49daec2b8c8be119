"""Which keys a partition or file holds. The first to come keep their places."""

from collections.abc import Iterable
from dataclasses import replace
from itertools import compress

import numpy as np

from mahalo.arrays import Floats
from mahalo.records.batch import Batch, Reject
from mahalo.state.snapshot import Base


class Roster:
    """Times are on the partition's clock: the latest broker timestamp so far, in seconds. A file's stays at 0."""

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self.clock = 0.0
        self.first: dict[str, float] = {}
        self.last: dict[str, float] = {}
        self.changed: set[str] = set()
        """Keys with a record or an edit since the store last emptied this."""

    def admit(self, batch: Batch, clock: Floats | None = None) -> Batch:
        """Note the batch's keys, and reject the records of those that find no place. `clock` has a time per row."""
        names, codes = batch.keys
        rows = np.delete(np.arange(len(batch)), list(batch.rejects)) if batch.rejects else np.arange(len(batch))
        clock = np.zeros(len(batch)) if clock is None else clock
        latest = np.full(len(names), -1)
        np.maximum.at(latest, codes[rows], rows)
        present = latest >= 0
        seen = dict(zip(compress(names, present.tolist()), clock[latest[present]].tolist(), strict=True))
        if not seen.keys() <= self.first.keys():
            firsts = np.sort(rows[np.unique(codes[rows], return_index=True)[1]])
            refused = []
            for code, time in zip(codes[firsts].tolist(), clock[firsts].tolist(), strict=True):
                if len(self.first) < self.capacity or names[code] in self.first:
                    self.first.setdefault(names[code], time)
                else:
                    refused.append(code)
                    del seen[names[code]]
            if refused:
                full = Reject("too_many_keys", f"{self.capacity} keys are held already (state.max_keys)")
                unplaced = rows[np.isin(codes[rows], refused)].tolist()
                batch = replace(batch, rejects=batch.rejects | dict.fromkeys(unplaced, full))
        self.last.update(seen)
        self.changed.update(seen)
        return batch

    def idle(self, since: float) -> list[str]:
        return [key for key, time in self.last.items() if time < since]

    def remove(self, keys: Iterable[str]) -> None:
        for key in keys:
            if self.first.pop(key, None) is not None:
                del self.last[key]
            self.changed.add(key)

    def export(self) -> dict[str, tuple[float, float]]:
        return {key: (first, self.last[key]) for key, first in self.first.items()}

    def restore(self, base: Base) -> None:
        self.clock = base.clock
        self.first = {key: first for key, (first, _) in base.roster.items()}
        self.last = {key: last for key, (_, last) in base.roster.items()}
