"""Keys whose mode is named by a field. Each name has a model of its own."""

from typing import NamedTuple

import numpy as np

from mahalo.arrays import Ints
from mahalo.model.kernel import END
from mahalo.model.store import ModelStore
from mahalo.records.batch import Names


class Pairs(NamedTuple):
    """The pairs of key and mode in a batch: row `i` belongs to `keys[codes[i]]` and `modes[codes[i]]`."""

    keys: list[str]
    modes: list[str]
    codes: Ints

    @classmethod
    def of(cls, keys: Names, modes: Names) -> "Pairs":
        count = len(modes.names)
        pairs, codes = np.unique(keys.codes * count + modes.codes, return_inverse=True)
        return cls(
            [keys.names[p // count] for p in pairs.tolist()], [modes.names[p % count] for p in pairs.tolist()], codes
        )

    def places(self, store: ModelStore) -> Ints:
        pairs = zip(self.keys, self.modes, strict=True)
        return np.array([store.places.get(key, {}).get(mode, -1) for key, mode in pairs], np.int64)

    def switches(self, store: ModelStore, key_codes: Ints, by_key: Ints) -> Ints:
        """Of the rows `by_key`, those whose key was in another mode just before."""
        pairs = zip(self.keys, self.modes, strict=True)
        latest = np.array([next(reversed(store.places.get(key, [mode]))) == mode for key, mode in pairs], bool)
        first, codes = np.diff(key_codes[by_key], prepend=-1) != 0, self.codes[by_key]
        rows: Ints = by_key[np.where(first, ~latest[codes], np.diff(codes, prepend=-1) != 0)]
        return rows

    def note_latest(self, store: ModelStore, spans: Ints, order: Ints) -> None:
        """Keep each key's modes in the order of their last use, for the next batch's `switches`."""
        used = np.flatnonzero(np.diff(spans[:, END], prepend=0))
        for code in used[np.argsort(order[spans[used, END] - 1])].tolist():
            places, mode = store.places.get(self.keys[code], {}), self.modes[code]
            if mode in places:
                places[mode] = places.pop(mode)
