"""The models of all keys of one partition or file."""

from collections.abc import Iterator

import numpy as np
from scipy.stats import chi2

from mahalo.config import Config
from mahalo.model.baseline import Baseline, Census, KeyState, Mode
from mahalo.model.result import OK, REJECTED, WARMING, Evidence, Explain, Result
from mahalo.records.batch import Batch, Reject


def lasting_settings(config: Config) -> dict[str, object]:
    """The settings that stored models depend on. After any other change they can carry on."""
    model = config.model
    return {
        "model.preset": model.preset,
        "model.window": model.window,
        "model.normalize": model.normalize,
        "model.season": model.season,
        "input.counters": sorted(config.input.counters),
        "input.mode": config.input.mode,
    }


def key_bytes(config: Config, width: int) -> int:
    """The memory that a key of `width` features and one mode takes."""
    return 16 * width * width


def warmup_records(config: Config, width: int) -> int:
    """The records that a key of `width` features learns before it is scored."""
    return config.model.warmup or 50 + 4 * width


class Fleet:
    """Scores each record against its key's model, then lets the model learn it."""

    def __init__(self, config: Config, reference: KeyState | None = None) -> None:
        self._states: dict[str, KeyState] = {}
        self._reference = reference
        self.configure(config)

    def configure(self, config: Config) -> None:
        """Use these settings from the next record on. Their `lasting_settings` must be unchanged."""
        self._config = config
        self.threshold = float(-np.log10(config.alarm.false_alarm_rate))

    def __len__(self) -> int:
        return len(self._states)

    def __iter__(self) -> Iterator[str]:
        return iter(self._states)

    def __contains__(self, key: str) -> bool:
        return key in self._states

    def process(self, batch: Batch, explain: Explain = "alarms", learn: np.ndarray | None = None) -> Result:
        """Score, then learn. `learn`, if given, is False for records that are only to be scored."""
        n, width = batch.values.shape
        status, distance, rejects = np.full(n, REJECTED, np.uint8), np.full(n, np.nan), dict(batch.rejects)
        evidence = Evidence(*np.full((6, n, width), np.nan))
        dof = np.ones(n)
        for row, values in enumerate(batch.values):
            if row in rejects:
                continue
            if not np.isfinite(values).any():
                rejects[row] = Reject("no_features", "the record has no usable feature")
                continue
            key = batch.keys.at(row)
            if key not in self._states:
                names = tuple(sorted(name for name, x in zip(batch.features, values, strict=True) if np.isfinite(x)))
                d = len(names)
                fresh = {"count": np.zeros(2), "mean": np.zeros(d), "scatter": np.zeros((d, d)), "white": np.eye(d)}
                self.restore(key, self._reference or KeyState(names, (), fresh))
            names, _, state = self._states[key]
            own = [i for i, name in enumerate(names) if name in batch.features]
            columns = [batch.features.index(names[i]) for i in own]
            delta = np.zeros(len(names))
            delta[own] = np.nan_to_num(values[columns] - state["mean"][own], posinf=0, neginf=0)
            count, frozen = state["count"]
            status[row], dof[row] = OK if count >= warmup_records(self._config, len(names)) else WARMING, len(names)
            if status[row] == OK:
                distance[row] = np.linalg.norm(state["white"] @ delta)
                spread = np.sqrt(np.diag(state["scatter"]) / count) + 1e-12
                parts = (state["mean"] + delta, *(state["mean"], spread) * 2, np.abs(delta) / spread)
                for target, part in zip(evidence, parts, strict=True):
                    target[row, columns] = part[own]
            if not frozen and (learn is None or learn[row]) and not distance[row] ** 2 > 30 + 3 * len(names):
                state["count"][0] += 1
                state["mean"] += delta / (count + 1)
                state["scatter"] += np.outer(delta, delta) * count / (count + 1)
                if count % 16 == 15:
                    covariance = state["scatter"] / count + 1e-9 * np.eye(len(names))
                    state["white"] = np.linalg.inv(np.linalg.cholesky(covariance))
        score = -np.log10(np.maximum(chi2.sf(distance**2, dof), 1e-300))
        alarm = score > self.threshold
        explained = status == OK if explain == "all" else alarm
        adopted = np.zeros(n, bool)
        return Result(
            status, distance, score, alarm, adopted, self.threshold, rejects, batch.features, explained, evidence
        )

    def export(self, key: str) -> KeyState:
        """A copy of the key's state."""
        state = self._states[key]
        return state._replace(arrays={name: array.copy() for name, array in state.arrays.items()})

    def restore(self, key: str, state: KeyState) -> None:
        """Carry on from an exported state. Raises `ValueError` if its arrays do not fit together."""
        self._states[key] = state._replace(arrays={name: array.copy() for name, array in state.arrays.items()})

    def reset(self, key: str) -> None:
        """Forget the key."""
        self._states.pop(key, None)

    def freeze(self, key: str) -> None:
        """Keep scoring the key, but stop learning."""
        self._states[key].arrays["count"][1] = 1

    def resume(self, key: str) -> None:
        self._states[key].arrays["count"][1] = 0

    def accept(self, key: str) -> None:
        """Take the key's present behaviour as normal, for good."""
        self._states[key].arrays["count"][0] = 0

    def baseline(self, key: str) -> Baseline:
        names, _, state = self._states[key]
        count, frozen = state["count"]
        mode = Mode("1", count, False, state["mean"], state["scatter"] / count, state["white"], 1.0)
        return Baseline(names, int(count), warmup_records(self._config, len(names)), bool(frozen), False, [mode])

    def census(self) -> Census:
        done = [s.arrays["count"][0] / warmup_records(self._config, len(s.features)) for s in self._states.values()]
        warming = [share for share in done if share < 1]
        return Census(len(done), len(warming), float(np.mean(warming or [1])), len(done), 1.0)
