"""Per-key records in one array, so that a whole batch is handled without a step for each key."""

from collections.abc import Sequence
from itertools import repeat

import numpy as np

from mahalo.arrays import Ints

_LEAST_GROWTH = 16


class Slots:
    """Gives keys rows of `table`, and uses freed rows again. A free row is all zeros."""

    def __init__(self, dtype: np.dtype[np.void]) -> None:
        self.table = np.zeros(0, dtype)
        self.of: dict[str, int] = {}
        """Each key's slot."""
        self.keys: list[str] = []
        """By slot."""
        self._free: list[int] = []

    def find(self, keys: Sequence[str]) -> Ints:
        """The keys' slots; -1 for a key that has none."""
        return np.fromiter(map(self.of.get, keys, repeat(-1)), np.int64, len(keys))

    def claim(self, key: str) -> int:
        """The key's slot, made if need be. That may replace `table`."""
        if key in self.of:
            return self.of[key]
        if not self._free:
            self._grow()
        slot = self._free.pop()
        self.of[key] = slot
        self.keys[slot] = key
        return slot

    def free(self, key: str) -> None:
        if (slot := self.of.pop(key, None)) is not None:
            self.table[slot] = 0
            self._free.append(slot)

    def _grow(self) -> None:
        """Double the table, so that claiming a slot takes constant time on average."""
        held = len(self.table)
        added = held + _LEAST_GROWTH
        self.table = np.append(self.table, np.zeros(added, self.table.dtype))
        self.keys += [""] * added
        self._free += range(held, held + added)
