"""The models of all keys of one partition or file."""

import math
from collections.abc import Iterator, Mapping
from datetime import datetime
from functools import lru_cache
from itertools import repeat
from zoneinfo import ZoneInfo

import numpy as np

from mahalo.arrays import Flags, Floats, Ints
from mahalo.config import Config
from mahalo.model import intake, kernel, review, state
from mahalo.model.baseline import Baseline, Census, KeyState, Mode
from mahalo.model.calibration import MAX_SCORE
from mahalo.model.features import identify, natural
from mahalo.model.keys import Store, checked, mark_counters, with_features
from mahalo.model.result import REJECTED, WARMING, Evidence, Explain, Result
from mahalo.model.rules import Rules
from mahalo.records.batch import NO_KEY, Batch, Reject

MAX_FEATURES = 4096
MAX_NAMED_MODES = 16
NO_TIME, GIVEN = 3, 4
REJECTS = {
    intake.EMPTY: Reject("no_features", "the record has no numeric feature"),
    intake.OUT_OF_RANGE: Reject("out_of_range", f"a value is infinite or beyond {intake.MAX_VALUE:g}"),
    NO_TIME: Reject("no_time", "model.season needs each record's time"),
}
TOO_WIDE = Reject("too_many_features", f"the key would have more than {MAX_FEATURES} features")
TOO_MANY_MODES = Reject("too_many_modes", f"the key has {MAX_NAMED_MODES} named modes already")


def lasting_settings(config: Config) -> dict[str, object]:
    """The settings that stored models depend on. After any other change they can carry on."""
    model = config.model
    return {
        "model.preset": model.preset,
        "model.window": model.window,
        "model.normalize": model.normalize,
        "model.season": model.season,
        "model.timezone": model.timezone if model.season else None,
        "input.counters": sorted(config.input.counters),
        "input.mode": config.input.mode,
    }


def key_bytes(config: Config, width: int) -> int:
    """The memory that a key of `width` features and one mode takes."""
    return sum(8 * math.prod(shape) + 200 for shape in state.shapes(Rules.of(config), width, 1).values())


def warmup_records(config: Config, width: int) -> int:
    """The records that a key of `width` features learns before it is scored, if they are independent."""
    return int(review.warmup_records(Rules.of(config), width))


@lru_cache(maxsize=4096)
def _utc_offset(quarter_hour: float, zone: str) -> float:
    moment = datetime.fromtimestamp(min(max(quarter_hour * 900, 0), 2e11), ZoneInfo(zone))
    return (moment.utcoffset() or moment - moment).total_seconds()


def local_times(times: Floats, zone: str) -> Floats:
    quarters, index = np.unique(np.nan_to_num(times) // 900, return_inverse=True)
    return times + np.array([_utc_offset(quarter, zone) for quarter in quarters.tolist()])[index]


class Fleet:
    """Scores each record against its key's model, then lets the model learn it.

    Where a field names the mode, a key has a model for each name.
    """

    def __init__(self, config: Config, reference: Mapping[str, KeyState] | None = None) -> None:
        self._store, self._reference = Store(), reference or {}
        self._places: dict[str, dict[str, int]] = {}
        """By key and mode name, the latest last."""
        self._unnamed: dict[str, int] = {}
        self.configure(config)

    def configure(self, config: Config) -> None:
        """Use these settings from the next record on. Their `lasting_settings` must be unchanged."""
        self._config, self._rules = config, Rules.of(config)
        threshold, rate = config.alarm.threshold, config.alarm.false_alarm_rate
        self.threshold = threshold if isinstance(threshold, float) else -math.log10(rate)
        self._limits = np.array([self.threshold])
        if isinstance(threshold, float):
            self._limits = np.full(MAX_FEATURES + 1, threshold**2)
        elif threshold == "chi2":
            from scipy.special import chdtri

            self._limits = chdtri(np.arange(MAX_FEATURES + 1), rate)

    def __len__(self) -> int:
        return len(self._places)

    def __iter__(self) -> Iterator[str]:
        return iter(self._places)

    def __contains__(self, key: str) -> bool:
        return key in self._places

    def process(self, batch: Batch, explain: Explain = "alarms", learn: Flags | None = None) -> Result:
        """Score, then learn. `learn`, if given, is False for records that are only to be scored."""
        (n, width), rules, store = batch.values.shape, self._rules, self._store
        values, times = np.require(batch.values, np.float64, "C"), np.require(batch.times, np.float64, "CW")
        values = values.view()
        values.flags.writeable = False
        marks = np.full(n, intake.LEARN, np.uint8) if learn is None else learn.astype(np.uint8)
        if not isinstance(explain, str) or explain == "all":
            marks |= np.uint8(intake.EXPLAIN) * (True if isinstance(explain, str) else explain)
        rejects, verdicts = dict(batch.rejects), np.zeros(n, np.int64)
        if rules.period:
            verdicts[~np.isfinite(times)] = NO_TIME
        if rejects:
            verdicts[list(rejects)] = GIVEN

        keys, modes, codes = batch.keys.names, None, np.require(batch.keys.codes, np.int64, "CW")
        spans, order = np.zeros((len(keys), 3), np.int64), np.empty(n, np.int64)
        kernel.group(values, codes, verdicts, spans, order)
        if batch.modes:
            keys, modes, codes = self._by_mode(batch, order[: spans[:, 1].max(initial=0)], marks)
            spans = np.zeros((len(keys), 3), np.int64)
            kernel.group(values, codes, verdicts, spans, order)
            places = np.array([self._places.get(k, {}).get(m, -1) for k, m in zip(keys, modes, strict=True)], np.int64)
        else:
            places = np.fromiter(map(self._unnamed.get, keys, repeat(-1)), np.int64, len(keys))

        features = identify(batch.features)
        local = local_times(times, self._config.model.timezone) if rules.period else times
        given = intake.Input(values, features.ids, features.columns, times, local, marks, self._limits)
        out = intake.Output(
            np.full(n, WARMING, np.uint8), *np.full((3, n), np.nan), *np.zeros((4, n), bool), np.empty((6, n, width))
        )
        while kernel.advance(store.locations, places, spans, order, rules, given, out, store.scratch):
            codes_waiting = np.flatnonzero(spans[:, 2])
            for code in codes_waiting[np.argsort(order[spans[codes_waiting, 0]])].tolist():
                row = int(order[spans[code, 0]])
                key, mode = keys[code], modes[code] if modes else ""
                refusal = self._make_room(key, mode, batch, row, spans[code, 2])
                places[code] = self._places.get(key, {}).get(mode, -1)
                if refusal:
                    rejects[row] = refusal
                    spans[code, 0] += 1
        if modes:
            self._note_latest_modes(keys, modes, spans, order)

        if verdicts.any():
            rejects = {
                row: REJECTS[verdicts[row]] for row in np.flatnonzero(verdicts).tolist() if row not in rejects
            } | rejects
        if rejects:
            out.status[list(rejects)] = REJECTED
        return Result(
            out.status,
            out.distance,
            self._scores(out),
            out.alarm,
            out.adopted,
            self.threshold,
            dict(sorted(rejects.items())),
            batch.features,
            out.explained,
            Evidence(*out.evidence),
            out.temporal,
        )

    def _scores(self, out: intake.Output) -> Floats:
        threshold = self._config.alarm.threshold
        if threshold == "chi2":
            from scipy.special import chdtrc

            scores: Floats = -np.log10(np.maximum(chdtrc(out.freedom, out.distance**2), 10**-MAX_SCORE))
            return scores
        return out.distance if isinstance(threshold, float) else out.score

    def _by_mode(self, batch: Batch, by_key: Ints, marks: np.ndarray) -> tuple[list[str], list[str], Ints]:
        """A code for each pair of key and mode. Marks the rows at which a key's mode changes."""
        assert batch.modes
        count = len(batch.modes.names)
        pairs, codes = np.unique(batch.keys.codes * count + batch.modes.codes, return_inverse=True)
        keys = [batch.keys.names[pair // count] for pair in pairs.tolist()]
        modes = [batch.modes.names[pair % count] for pair in pairs.tolist()]
        latest = np.array(
            [next(reversed(self._places.get(k, [m]))) == m for k, m in zip(keys, modes, strict=True)], bool
        )
        first = np.diff(batch.keys.codes[by_key], prepend=-1) != 0
        changed = np.where(first, ~latest[codes[by_key]], np.diff(codes[by_key], prepend=-1) != 0)
        marks[by_key[changed]] |= intake.RESUMED
        return keys, modes, codes

    def _note_latest_modes(self, keys: list[str], modes: list[str], spans: Ints, order: Ints) -> None:
        used = np.flatnonzero(np.diff(spans[:, 1], prepend=0))
        for code in used[np.argsort(order[spans[used, 1] - 1])].tolist():
            places = self._places.get(keys[code], {})
            if modes[code] in places:
                places[modes[code]] = places.pop(modes[code])

    def _make_room(self, key: str, mode: str, batch: Batch, row: int, need: int) -> Reject | None:
        """Give a model what it needs to take this row, or say why it cannot."""
        store, rules = self._store, self._rules
        reference = self._reference.get(key) or self._reference.get(NO_KEY)
        if reference and key not in self:
            self.restore(key, reference)
            for place in self._places[key].values():
                state.forget_recent(store.models[place])
                mark_counters(store.models[place], store.names[place], tuple(self._config.input.counters))
            if mode in self._places[key]:
                return None
        places = self._places.get(key, {})
        if mode not in places and len(places) == MAX_NAMED_MODES:
            return TOO_MANY_MODES
        place = places.get(mode, -1)
        model, names = (store.models[place], store.names[place]) if place >= 0 else (state.blank(rules, 0, 1), ())
        if need == kernel.NEEDS_MODES:
            store.put(state.resized(model, rules, model.features[state.ID], len(model.modes) + 1), names, place)
            return None
        seen = [batch.features[column] for column in np.flatnonzero(~np.isnan(batch.values[row])).tolist()]
        if len({*names, *seen}) > MAX_FEATURES:
            return TOO_WIDE
        model, names = with_features(model, names, seen, rules, tuple(self._config.input.counters))
        if place >= 0:
            store.put(model, names, place)
        else:
            Store.head_of(model)["frozen"] = any(head["frozen"] for head in self._heads(key))
            self._add(key, mode, store.put(model, names))
        return None

    def _add(self, key: str, mode: str, place: int) -> None:
        self._places.setdefault(key, {})[mode] = place
        if not mode:
            self._unnamed[key] = place

    def _heads(self, key: str) -> list[np.void]:
        return [Store.head_of(self._store.models[place]) for place in self._places.get(key, {}).values()]

    def export(self, key: str) -> KeyState:
        """A copy of the key's state."""
        places, store = self._places.get(key, {}), self._store
        features = tuple(dict.fromkeys(name for place in places.values() for name in store.names[place]))
        arrays = {
            f"{number}.{name}": array.copy()
            for number, place in enumerate(places.values())
            for name, array in store.models[place]._asdict().items()
        }
        return KeyState(features, tuple(places), arrays)

    def restore(self, key: str, stored: KeyState) -> None:
        """Carry on from an exported state. Raises `ValueError` if its arrays do not fit together."""
        features, models = identify(stored.features), []
        name_of = dict(zip(features.ids.tolist(), features.names, strict=True))
        for number in range(len(stored.mode_names)):
            try:
                arrays = {name: stored.arrays[f"{number}.{name}"] for name in state.Model._fields}
                names = identify(tuple(map(name_of.__getitem__, arrays["features"][state.ID].tolist()))).names
            except (LookupError, TypeError):
                raise ValueError("a part of it is missing") from None
            models.append((checked(arrays, names, self._rules), names))
        self.reset(key)
        for mode, (model, names) in zip(stored.mode_names, models, strict=True):
            self._add(key, mode, self._store.put(model, names))

    def reset(self, key: str) -> None:
        """Forget the key."""
        self._unnamed.pop(key, None)
        for place in self._places.pop(key, {}).values():
            self._store.remove(place)

    def freeze(self, key: str) -> None:
        """Keep scoring the key, but stop learning."""
        for head in self._heads(key):
            head["frozen"] = 1

    def resume(self, key: str) -> None:
        for head in self._heads(key):
            head["frozen"] = 0

    def accept(self, key: str) -> None:
        """Take the key's present behaviour as normal, for good."""
        for place in self._places[key].values():
            model = self._store.models[place]
            model.modes.view(state.MODE)["adopted"] = 0
            head = Store.head_of(model)
            head["accepting"], head["next_review"] = head["strange"] > 0, head["records"]

    def baseline(self, key: str) -> Baseline:
        places, store = self._places[key], self._store
        features = tuple(sorted({name for place in places.values() for name in store.names[place]}, key=natural))
        column_of, d = {name: column for column, name in enumerate(features)}, len(features)
        modes = []
        for name, place in places.items():
            model, columns = store.models[place], [column_of[feature] for feature in store.names[place]]
            block = np.ix_(columns, columns)
            for k, mode in enumerate(model.modes.view(state.MODE).ravel()):
                if mode["alive"]:
                    moments, mean, covariance, whitening = (
                        model.moments[k, 0],
                        np.zeros(d),
                        np.zeros((d, d)),
                        np.zeros((d, d)),
                    )
                    root = np.sqrt(np.maximum(moments[state.WEIGHT] - 1, 1))
                    upper = np.triu(moments[state.SCATTER :]) / np.outer(root, root)
                    mean[columns], whitening[block] = model.profiles[k, state.CENTRE], model.whitening[k].T
                    covariance[block] = upper + np.triu(upper, 1).T
                    precision = model.profiles[k, state.PRECISION]
                    singular = np.linalg.svd(
                        model.whitening[k][precision > 0] / np.sqrt(precision[precision > 0, None]), compute_uv=False
                    )
                    singular = singular[singular > 1e-9 * singular.max(initial=0)]
                    condition = float(singular[0] / singular[-1]) ** 2 if len(singular) else 1.0
                    weight = float(moments[state.WEIGHT].max())
                    modes.append(
                        Mode(name or str(k + 1), weight, bool(mode["adopted"]), mean, covariance, whitening, condition)
                    )
        heads = self._heads(key)
        eldest = max(heads, key=lambda head: float(head["age"]))
        return Baseline(
            features,
            records=int(sum(head["age"] for head in heads)),
            warmup=int(
                eldest["warmup"] + (0 if eldest["ready"] else sum(head["age"] for head in heads) - eldest["age"])
            ),
            frozen=bool(eldest["frozen"] or self._rules.frozen),
            temporal=bool(eldest["temporal"]),
            modes=sorted(modes, key=lambda mode: -mode.weight),
        )

    def census(self) -> Census:
        return self._store.census(len(self))
