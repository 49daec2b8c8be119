"""The models of many keys: finding, storing and describing them, and operators' commands."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from copy import deepcopy
from functools import lru_cache
from typing import Any, Self

import numpy as np

from mahalo.model import blocks
from mahalo.model.baseline import Baseline, Census, KeyState, describe
from mahalo.model.blocks import Block
from mahalo.model.kernel import scratch_size
from mahalo.model.rules import Rules
from mahalo.model.state import ADDRESSES, CONDITION, LOCATION, PROGRESS, READY, REFRESHES, locate

UNNAMED = ""


@lru_cache(maxsize=256)
def _besides(names: tuple[str, ...], features: tuple[str, ...]) -> frozenset[str]:
    return frozenset(names).difference(features)


class ModelStore:
    """A key has one model, or one for each name where a field names the mode. Each model has a numbered place."""

    def __init__(self, rules: Rules) -> None:
        self.rules = rules
        self.places: dict[str, dict[str, int]] = {}
        """By key and mode name, the latest last."""
        self.unnamed: dict[str, int] = {}
        self.blocks: dict[int, Block] = {}
        self.locations = np.zeros((4, LOCATION), np.int64)
        """By place: all that compiled code knows of the blocks."""
        self.scratch = np.empty(0)
        self.name_sets: Counter[tuple[str, ...]] = Counter()
        """How many models have each set of features."""
        self._free: list[int] = []
        self._other_refreshes = 0

    def __len__(self) -> int:
        return len(self.places)

    def __iter__(self) -> Iterator[str]:
        return iter(self.places)

    def __contains__(self, key: str) -> bool:
        return key in self.places

    def __setstate__(self, attributes: dict[str, Any]) -> None:
        """Compiled code writes by address, so a copy takes memory of its own: a loader's may be shared or mapped."""
        vars(self).update(attributes)
        self.locations = np.array(self.locations)
        self.scratch = np.empty(0)
        for place, block in self.blocks.items():
            self.put(place, block._replace(memory=np.array(block.memory)))

    def __copy__(self) -> Self:
        return deepcopy(self)

    def put(self, place: int, block: Block) -> None:
        self._uncount(place)
        self.name_sets[block.names] += 1
        self.blocks[place] = block
        self.locations[place, ADDRESSES:] = locate(block.layout, block.memory)
        if len(self.scratch) < scratch_size(len(block.names)):
            self.scratch = np.empty(scratch_size(len(block.names)))

    def add(self, key: str, mode: str, block: Block) -> int:
        place = self._free.pop() if self._free else len(self.blocks)
        if place == len(self.locations):
            self.locations = np.concatenate([self.locations, np.zeros_like(self.locations)])
        self.put(place, block)
        self.places.setdefault(key, {})[mode] = place
        if mode == UNNAMED:
            self.unnamed[key] = place
        return place

    def _uncount(self, place: int) -> None:
        if block := self.blocks.get(place):
            self.name_sets[block.names] -= 1
            if not self.name_sets[block.names]:
                del self.name_sets[block.names]

    def features_besides(self, features: tuple[str, ...], keys: Sequence[str]) -> tuple[str, ...]:
        """The other features that the models of these keys have."""
        name_sets = self.name_sets.keys()
        if len(name_sets) > len(keys) or any(_besides(names, features) for names in name_sets):
            name_sets = {block.names: 0 for key in keys for block in self.of(key).values()}.keys()
        return tuple(sorted({name for names in name_sets for name in _besides(names, features)}))

    def of(self, key: str) -> dict[str, Block]:
        return {mode: self.blocks[place] for mode, place in self.places.get(key, {}).items()}

    def export(self, key: str) -> KeyState:
        """A copy of the key's state."""
        return {mode: blocks.export(block) for mode, block in self.of(key).items()}

    def restore(self, key: str, stored: KeyState) -> None:
        """Carry on from an exported state. Raises `ValueError` if its fields do not fit together."""
        own = {mode: blocks.restore(self.rules, model) for mode, model in stored.items()}
        self.reset(key)
        for mode, block in own.items():
            head, place = block.head, self.add(key, mode, block)
            signs = head["ready"], 1000 * head["age"] / max(head["warmup"], 1), head["refreshes"], head["condition"]
            self.locations[place, :ADDRESSES] = [
                min(sign, 1e15) if math.isfinite(sign) and sign > 0 else 0 for sign in signs
            ]
            self._other_refreshes -= int(self.locations[place, REFRESHES])

    def reset(self, key: str) -> None:
        """Forget the key."""
        self.unnamed.pop(key, None)
        for place in self.places.pop(key, {}).values():
            self._other_refreshes += int(self.locations[place, REFRESHES])
            self.locations[place] = 0
            self._free.append(place)
            self._uncount(place)
            del self.blocks[place]

    def freeze(self, key: str) -> None:
        """Keep scoring the key, but stop learning."""
        for block in self.of(key).values():
            block.head["frozen"] = 1

    def resume(self, key: str) -> None:
        for block in self.of(key).values():
            block.head["frozen"] = 0

    def accept(self, key: str) -> None:
        """Take the key's present behaviour as normal, for good."""
        for block in self.of(key).values():
            block.model.modes["adopted"] = 0
            block.model.modes["trusted"] = 1
            block.head["accepting"] = 1
            block.head["next_review"] = block.head["records"]

    def baseline(self, key: str) -> Baseline:
        return describe(self.of(key), self.rules)

    def census(self) -> Census:
        signs = self.locations
        progress = signs[(signs[:, ADDRESSES] != 0) & (signs[:, READY] == 0), PROGRESS] / 1000
        return Census(
            keys=len(self),
            warming=min(len(progress), len(self)),
            warmup_progress=float(progress.mean()) if len(progress) else 1.0,
            refreshes=self._other_refreshes + int(signs[:, REFRESHES].sum()),
            worst_condition=float(max(signs[:, CONDITION].max(), 1)),
        )
