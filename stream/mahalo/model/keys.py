"""Where the models live: allocating, growing, storing and describing them."""

from collections.abc import Iterable

import numpy as np

from mahalo.arrays import Floats
from mahalo.model import state
from mahalo.model.baseline import Census
from mahalo.model.features import identify, matching
from mahalo.model.kernel import scratch_size
from mahalo.model.rules import Rules
from mahalo.model.state import COUNT_TIME, HEAD, IS_COUNTER, LAST_SEEN, LOCATION, MODE, WEIGHT, Model

READY, PROGRESS, REFRESHES, CONDITION = range(LOCATION, LOCATION + 4)


class Store:
    """Models by place. `locations` is what compiled code sees of them, and where it leaves each one's vital signs."""

    def __init__(self) -> None:
        self.models: dict[int, Model] = {}
        self.names: dict[int, tuple[str, ...]] = {}
        self.locations = np.zeros((4, CONDITION + 1), np.int64)
        self.scratch = np.empty(0)
        self._free: list[int] = []
        self._past_refreshes = 0

    def put(self, model: Model, names: tuple[str, ...], place: int | None = None) -> int:
        if place is None:
            place = self._free.pop() if self._free else len(self.models)
            if place == len(self.locations):
                self.locations = np.concatenate([self.locations, np.zeros_like(self.locations)])
            head = self.head_of(model)
            progress = 1000 * head["age"] // max(head["warmup"], 1)
            self.locations[place, READY:] = head["ready"], progress, head["refreshes"], head["condition"]
            self._past_refreshes -= int(head["refreshes"])
        self.models[place], self.names[place] = model, names
        self.locations[place, :LOCATION] = state.locate(model)
        if len(self.scratch) < scratch_size(len(names)):
            self.scratch = np.empty(scratch_size(len(names)))
        return place

    def remove(self, place: int) -> None:
        del self.models[place], self.names[place]
        self._past_refreshes += int(self.locations[place, REFRESHES])
        self.locations[place] = 0
        self._free.append(place)

    @staticmethod
    def head_of(model: Model) -> np.void:
        head: np.void = model.head.view(HEAD)[0]
        return head

    def census(self, keys: int) -> Census:
        signs = self.locations
        progress = signs[(signs[:, 0] != 0) & (signs[:, READY] == 0), PROGRESS] / 1000
        return Census(
            keys=keys,
            warming=min(len(progress), keys),
            warmup_progress=float(progress.mean()) if len(progress) else 1.0,
            refreshes=self._past_refreshes + int(signs[:, REFRESHES].sum()),
            worst_condition=float(max(signs[:, CONDITION].max(), 1)),
        )


def with_features(
    model: Model, names: tuple[str, ...], seen: Iterable[str], rules: Rules, counters: tuple[str, ...]
) -> tuple[Model, tuple[str, ...]]:
    """The model with room for the features just seen, and without those that have long been gone."""
    absence = Store.head_of(model)["records"] - model.features[LAST_SEEN]
    gone = absence > 1000 + 10 * model.moments[:, 0, WEIGHT].max(axis=0)
    wanted = identify(tuple(sorted({name for name, lost in zip(names, gone, strict=True) if not lost} | set(seen))))
    grown = state.resized(model, rules, wanted.ids, len(model.modes))
    if counters:
        mark_counters(grown, wanted.names, counters)
        grown.features[COUNT_TIME, [name not in names for name in wanted.names]] = np.nan
    return grown, wanted.names


def mark_counters(model: Model, names: tuple[str, ...], counters: tuple[str, ...]) -> None:
    model.features[IS_COUNTER] = matching(names, counters)
    Store.head_of(model)["counters"] = model.features[IS_COUNTER].any()


def checked(arrays: dict[str, Floats], names: tuple[str, ...], rules: Rules) -> Model:
    """A model from stored arrays. Compiled code trusts shapes and indices, so they are verified here."""
    shapes = {name: array.shape for name, array in arrays.items()}
    k = len(arrays.get("modes", ()))
    if not names or not 1 <= k <= state.MAX_MODES or shapes != state.shapes(rules, len(names), k):
        raise ValueError("its arrays have the wrong shapes")
    model = Model(**{name: np.array(array, np.float64, order="C") for name, array in arrays.items()})
    head, modes = Store.head_of(model), model.modes.view(MODE)
    counts = np.r_[
        [head[name] for name in ("records", "sampled", "excursion", "next_review")], modes["learned"].ravel()
    ]
    sound = (
        np.array_equal(model.features[state.ID], identify(names).ids)
        and identify(names).names == names
        and np.all((counts >= 0) & (counts < 2**53) & (counts % 1 == 0))
        and 0 <= head["mode"] < k
        and 0 <= head["visit_knot"] < max(rules.knots, 1)
        and head["next_review"] - head["records"] <= 128 + max(0, min(len(names), 256) - 128)
        and np.all((modes["pending"] >= 0) & (modes["pending"] <= (np.inf if rules.window else model.rows.shape[1])))
    )
    if not sound:
        raise ValueError("its counters are out of range")
    return model
