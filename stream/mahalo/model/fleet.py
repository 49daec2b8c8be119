"""A batch in, a result out: the models of all keys of one partition or file."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import compress, repeat

import numpy as np
from scipy.special import chdtrc, chdtri

from mahalo.arrays import Flags, Floats, Ints
from mahalo.config import Config
from mahalo.model import blocks, intake, kernel, review, state
from mahalo.model.baseline import KeyState
from mahalo.model.calibration import MAX_SCORE
from mahalo.model.features import identify
from mahalo.model.intake import Input, Output
from mahalo.model.kernel import NEED, START
from mahalo.model.named import Pairs
from mahalo.model.result import REJECTED, Evidence, Explain, Result
from mahalo.model.rules import Rules
from mahalo.model.season import local_times
from mahalo.model.state import LAST_SEEN
from mahalo.model.store import UNNAMED, ModelStore
from mahalo.records.batch import NO_KEY, Batch, Reject
from mahalo.records.limits import FEATURES as MAX_FEATURES

MAX_NAMED_MODES = 16
REJECTS = {
    intake.EMPTY: Reject("no_features", "the record has no numeric feature"),
    intake.OUT_OF_RANGE: Reject("out_of_range", f"a value is infinite or beyond {intake.MAX_VALUE:g}"),
    intake.NO_TIME: Reject("no_time", "model.season needs each record's time"),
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


def key_bytes(config: Config, width: int, modes: int = 1) -> int:
    """The memory that a key of `width` features takes, with room for this many modes."""
    return 8 * (state.layout(Rules.of(config), width, modes).length + state.LOCATION) + 600


def warmup_records(config: Config, width: int) -> int:
    """The records that a key of `width` features learns before it is scored, if they are independent."""
    return int(review.warmup_for(Rules.of(config), width, temporal=False))


class Fleet(ModelStore):
    """Scores each record against its key's model, then lets the model learn it.

    A new key starts from its own `reference`, or else from the keyless one, or else from nothing.
    """

    def __init__(self, config: Config, reference: Mapping[str, KeyState] | None = None) -> None:
        super().__init__(Rules.of(config))
        self._reference = reference or {}
        self.configure(config)

    def configure(self, config: Config) -> None:
        """Use these settings from the next record on. Their `lasting_settings` must be unchanged."""
        self._config, self.rules = config, Rules.of(config)
        threshold, rate = config.alarm.threshold, config.alarm.false_alarm_rate
        self.threshold = threshold if isinstance(threshold, float) else -math.log10(rate)
        self.limits = np.array([self.threshold])
        if isinstance(threshold, float):
            self.limits = np.full(2, threshold**2)
        elif threshold == "chi2":
            self.limits = chdtri(np.arange(MAX_FEATURES + 1), rate)

    def widened(self, batch: Batch) -> Batch:
        """The batch with an empty column for each feature that its keys have and it lacks, so that can be named."""
        lacking = self.features_besides(batch.features, batch.keys.names)
        if not lacking or self.rules.classic:
            return batch
        values = np.hstack([batch.values, np.full((len(batch), len(lacking)), np.nan)])
        return replace(batch, features=batch.features + lacking, values=values)

    def process(self, batch: Batch, explain: Explain = "alarms", learn: Flags | None = None) -> Result:
        """Score, then learn. `learn`, if given, is False for records that are only to be scored."""
        given, out = self._input(batch, explain, learn), Output.blank(*batch.values.shape)
        rejects, verdicts = dict(batch.rejects), np.zeros(len(batch), np.int64)
        if self.rules.period:
            verdicts[~np.isfinite(batch.times)] = intake.NO_TIME
        if rejects:
            verdicts[list(rejects)] = intake.REFUSED

        keys, codes = batch.keys.names, np.require(batch.keys.codes, np.int64, ["C", "W"])
        spans, order = np.zeros((len(keys), 3), np.int64), np.empty(len(batch), np.int64)
        usable = kernel.group(given.values, codes, verdicts, spans, order)
        if batch.modes:
            pairs = Pairs.of(batch.keys, batch.modes)
            given.marks[pairs.switches(self, codes, order[:usable])] |= intake.RESUMED
            spans = np.zeros((len(pairs.keys), 3), np.int64)
            kernel.group(given.values, pairs.codes, verdicts, spans, order)
            rejects |= self._advance(batch, pairs.keys, pairs.modes, pairs.places(self), spans, order, given, out)
            pairs.note_latest(self, spans, order)
        else:
            places = np.fromiter(map(self.unnamed.get, keys, repeat(-1)), np.int64, len(keys))
            rejects |= self._advance(batch, keys, None, places, spans, order, given, out)

        if usable < len(batch):
            rows = np.flatnonzero((verdicts != intake.USABLE) & (verdicts != intake.REFUSED))
            rejects |= {
                row: REJECTS[verdict] for row, verdict in zip(rows.tolist(), verdicts[rows].tolist(), strict=True)
            }
        if rejects:
            out.status[list(rejects)] = REJECTED
        return Result(
            status_code=out.status,
            distance=out.distance,
            score=self._scores(out),
            alarm=out.alarm,
            adopted=out.adopted,
            threshold=self.threshold,
            rejects=dict(sorted(rejects.items())),
            features=batch.features,
            explained=out.explained,
            evidence=Evidence(*out.evidence.swapaxes(0, 1)),
            number=out.number,
            temporal=out.temporal,
            onset=out.onset if self.rules.finds_onsets else None,
        )

    def _input(self, batch: Batch, explain: Explain, learn: Flags | None) -> Input:
        # Numba compiles anew for each kind of array, so all are brought to one.
        values, times = (
            np.require(batch.values, np.float64, ["C", "A"]).view(),
            np.require(batch.times, np.float64, ["C", "A", "W"]),
        )
        values.flags.writeable = False
        marks = np.full(len(batch), intake.LEARN, np.uint8) if learn is None else learn.astype(np.uint8)
        if not isinstance(explain, str):
            marks[explain] |= intake.EXPLAIN
        elif explain == "all":
            marks |= intake.EXPLAIN
        features = identify(batch.features)
        local = local_times(times, self._config.model.timezone) if self.rules.period else times
        return Input(values, features.ids, features.columns, times, local, marks, self.limits)

    def _scores(self, out: Output) -> Floats:
        threshold = self._config.alarm.threshold
        if threshold == "chi2":
            scores: Floats = -np.log10(np.maximum(chdtrc(out.freedom, out.distance**2), 10**-MAX_SCORE))
            return scores
        return out.distance if isinstance(threshold, float) else out.score

    def _advance(
        self,
        batch: Batch,
        keys: Sequence[str],
        modes: Sequence[str] | None,
        places: Ints,
        spans: Ints,
        order: Ints,
        given: Input,
        out: Output,
    ) -> dict[int, Reject]:
        """Run the kernel, giving memory to the models that ask for it. Returns the rows that cannot have it."""
        refused = {}
        while kernel.advance(self.locations, places, spans, order, self.rules, given, out, self.scratch, True):
            waiting = np.flatnonzero(spans[:, NEED])
            for code in waiting[np.argsort(order[spans[waiting, START]])].tolist():
                key, mode, row = keys[code], modes[code] if modes else UNNAMED, int(order[spans[code, START]])
                seen = tuple(compress(batch.features, (~np.isnan(batch.values[row])).tolist()))
                if refusal := self._make_room(key, mode, seen, int(spans[code, NEED]), known=places[code] >= 0):
                    refused[row] = refusal
                    spans[code, START] += 1
                places[code] = self.places.get(key, {}).get(mode, -1)
        return refused

    def _make_room(self, key: str, mode: str, seen: tuple[str, ...], need: int, known: bool) -> Reject | None:
        """Give a model what it needs to take a record with the features `seen`, or say why it cannot."""
        counters = tuple(self._config.input.counters)
        if key not in self and (reference := self._reference.get(key) or self._reference.get(NO_KEY)):
            self.restore(key, reference)
            for block in self.of(key).values():
                block.forget_recent()
                block.mark_counters(counters)
        own = self.of(key)
        if mode not in own:
            if len(own) >= MAX_NAMED_MODES or len(seen) > MAX_FEATURES:
                return TOO_WIDE if len(seen) > MAX_FEATURES else TOO_MANY_MODES
            self.add(key, mode, blocks.blank(self.rules, seen, counters=counters))
            if any(block.head["frozen"] for block in own.values()):
                self.freeze(key)
        elif known:
            old, room = own[mode], len(own[mode].model.modes) + (need == review.NEEDS_MODES)
            names = set(compress(old.names, old.features[LAST_SEEN] != review.GONE))
            names |= set(seen) if need == review.NEEDS_FEATURES else set()
            if len(names) > MAX_FEATURES:
                return TOO_WIDE
            new = blocks.blank(self.rules, tuple(sorted(names)), room, counters)
            blocks.carry_over(old, new)
            self.put(self.places[key][mode], new)
        return None
