"""The memory that keys are charged for.

A charge follows from a key's records, and not from its model. A replay sees every record again, but its models may be
ahead of it, so only such charges refuse the same records a second time.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from functools import lru_cache
from itertools import compress
from typing import NamedTuple

import numpy as np

from mahalo.arrays import Flags, Ints
from mahalo.config import Config
from mahalo.model.fleet import MAX_NAMED_MODES, key_bytes
from mahalo.records.batch import NO_KEY, Batch, Names, Reject
from mahalo.records.limits import FEATURES as MAX_FEATURES
from mahalo.state.archive import load_reference
from mahalo.state.snapshot import Charge

CHARGED_MODES = 2
"""Any key may come to need a second mode, during a long excursion. Few learn more."""
NO_MEMORY = Reject("too_many_keys", "there is no memory for another key, feature or mode (state.max_memory)")
TOO_LARGE = Reject("too_many_features", "the key alone would need more than its partition's state.max_memory")

NameSet = frozenset[str]
_NONE: NameSet = frozenset()


class Claim(NamedTuple):
    """What a record has, and so what its key must have room for."""

    key: str
    features: NameSet
    modes: NameSet


def charge(config: Config, width: int) -> int:
    """The bytes set aside for one model of `width` features."""
    return key_bytes(config, width, modes=1 if config.model.preset == "classic" else CHARGED_MODES)


class MemoryBudget:
    """A key is charged for the most features that it has had between two sweeps, once for each named mode."""

    def __init__(self, config: Config) -> None:
        self.used = 0
        self._features: dict[str, NameSet] = {}
        """Those that each key has had since the last sweep."""
        self._modes: dict[str, NameSet] = {}
        self._widths: dict[str, int] = {}
        self._charges: dict[int, int] = {}
        """By width."""
        self.configure(config)

    def configure(self, config: Config) -> None:
        self._config = config
        self._limit = config.state.max_memory
        self._inherited = {
            key: _NONE.union(*(model.features for model in models.values()))
            for key, models in load_reference(config).items()
        }

    def claims(self, batch: Batch, rows: Ints | slice, keys: Collection[str]) -> tuple[list[Claim], Ints, Ints]:
        """What those `rows` ask for that have something new to their key. `keys` are the keys of all `rows`.

        Returns the distinct claims in the order of their first rows, the rows that make one, and which one each makes.
        """
        known = set(map(self._features.get, keys))
        if not batch.modes and all(each is not None and each.issuperset(batch.features) for each in known):
            return [], np.empty(0, np.int64), np.empty(0, np.int64)
        present = ~np.isnan(batch.values)
        rows = np.arange(len(batch))[rows]
        rows = rows[self._has_news(batch, present)[rows]]
        patterns = _pattern_codes(present[rows])
        kinds = _pair_codes(batch.keys.codes[rows], patterns)
        if batch.modes:
            kinds = _pair_codes(kinds, batch.modes.codes[rows])
        firsts, claim_of_row = _first_appearances(kinds)
        features: dict[int, NameSet] = {}
        claims = []
        for row, pattern in zip(rows[firsts].tolist(), patterns[firsts].tolist(), strict=True):
            if pattern not in features:
                features[pattern] = frozenset(compress(batch.features, present[row].tolist()))
            modes = frozenset([batch.modes.at(row)]) if batch.modes else _NONE
            claims.append(Claim(batch.keys.at(row), features[pattern], modes))
        return claims, rows, claim_of_row

    def grant(self, claim: Claim) -> Reject | None:
        """Charge the key for the claim, or say why that cannot be done. What costs nothing more is always granted."""
        features, modes, width = self._after(claim)
        needed = self._bytes(width, modes)
        more = needed - self._charged(claim.key)
        if more and self.used + more > self._limit:
            return TOO_LARGE if needed > self._limit else NO_MEMORY
        self._hold(claim.key, features, modes, width)
        return None

    def surely_fits(self, batch: Batch) -> bool:
        """Whether all would be granted even if each key had every feature and mode of the batch."""
        features = frozenset(batch.features)
        modes = frozenset(batch.modes.names) if batch.modes else _NONE
        more = 0
        for key in batch.keys.names:
            _, all_modes, width = self._after(Claim(key, features, modes))
            more += self._bytes(width, all_modes) - self._charged(key)
        return not more or self.used + more <= self._limit

    def adopt(self, claim: Claim) -> None:
        """Charge for a model that exists already, whatever the limit."""
        self._hold(claim.key, *self._after(claim))

    def sweep(self) -> None:
        """Models drop the features that have stopped coming, so names that change over time must not add up."""
        self._features.clear()

    def remove(self, key: str) -> None:
        self.used -= self._charged(key)
        self._features.pop(key, None)
        self._modes.pop(key, None)
        self._widths.pop(key, None)

    def export(self) -> list[Charge]:
        alike = defaultdict(list)
        for key, width in self._widths.items():
            alike[self._features.get(key, _NONE), self._modes.get(key, _NONE), width].append(key)
        return [
            Charge(keys, sorted(features), sorted(modes), width) for (features, modes, width), keys in alike.items()
        ]

    def restore(self, charges: Iterable[Charge]) -> None:
        for each in charges:
            features = frozenset(each.features)
            modes = frozenset(each.modes)
            for key in each.keys:
                self._hold(key, features, modes, each.width)

    def _has_news(self, batch: Batch, present: Flags) -> Flags:
        """For each row, whether its key is new, or has not had one of its features or its mode."""
        keys, codes = batch.keys
        news: Flags = np.array([key not in self._widths for key in keys])[codes]
        news |= (present & _lacking(self._features, keys, batch.features)[codes]).any(axis=1)
        if batch.modes:
            pairs = codes * len(batch.modes.names) + batch.modes.codes
            _, firsts, pair_of_row = np.unique(pairs, return_index=True, return_inverse=True)
            unknown = [batch.modes.at(row) not in self._modes.get(batch.keys.at(row), _NONE) for row in firsts]
            news |= np.array(unknown)[pair_of_row]
        return news

    def _after(self, claim: Claim) -> tuple[NameSet, NameSet, int]:
        """The key's features, modes and width if the claim is granted. Past its own limits, a model takes no more."""
        key = claim.key
        if key in self._widths:
            known = self._features.get(key, _NONE)
        else:
            known = self._inherited.get(key) or self._inherited.get(NO_KEY, _NONE)
        features = _union(known, claim.features)
        width = max(self._widths.get(key, 0), min(len(features), MAX_FEATURES))
        modes = self._modes.get(key, _NONE)
        if len(modes) < MAX_NAMED_MODES:
            modes = _union(modes, claim.modes)
        return (features if len(features) <= MAX_FEATURES else known), modes, width

    def _hold(self, key: str, features: NameSet, modes: NameSet, width: int) -> None:
        self.used += self._bytes(width, modes) - self._charged(key)
        self._features[key] = features
        self._widths[key] = width
        if modes:
            self._modes[key] = modes

    def _charged(self, key: str) -> int:
        return self._bytes(self._widths[key], self._modes.get(key, _NONE)) if key in self._widths else 0

    def _bytes(self, width: int, modes: NameSet) -> int:
        if width not in self._charges:
            self._charges[width] = charge(self._config, width)
        return self._charges[width] * min(max(len(modes), 1), MAX_NAMED_MODES)


@lru_cache(maxsize=256)
def _union(first: NameSet, second: NameSet) -> NameSet:
    """With the cache, keys that have the same names share one set."""
    return first | second


def _lacking(known: dict[str, NameSet], keys: Sequence[str], names: Sequence[str]) -> Flags:
    """(keys, names): whether the name is not among those known for the key."""
    distinct: dict[NameSet, int] = {}
    codes = [distinct.setdefault(known.get(key, _NONE), len(distinct)) for key in keys]
    has = np.array([list(map(each.__contains__, names)) for each in distinct], bool)
    return ~has[codes]


def _pattern_codes(present: Flags) -> Ints:
    """A number for each row, the same for rows that are alike."""
    if (present == present[:1]).all():
        return np.zeros(len(present), np.int64)
    packed = np.ascontiguousarray(np.packbits(present, axis=1))
    return Names.of(packed.view(f"V{packed.shape[1]}").ravel().tolist()).codes


def _pair_codes(first: Ints, second: Ints) -> Ints:
    if not second.any():
        return first
    return np.unique(first * (second.max() + 1) + second, return_inverse=True)[1]


def _first_appearances(codes: Ints) -> tuple[Ints, Ints]:
    """Where each distinct code first appears, in order, and for each entry the rank of its code in that order."""
    first_of_code = np.full(codes.max(initial=0) + 1, len(codes))
    np.minimum.at(first_of_code, codes, np.arange(len(codes)))
    firsts = np.sort(first_of_code[first_of_code < len(codes)])
    return firsts, firsts.searchsorted(first_of_code)[codes]
