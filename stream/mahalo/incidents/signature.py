"""What an incident looks like, in terms that do not depend on its key or on units."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from pydantic import BaseModel, ConfigDict

from mahalo.arrays import Ints
from mahalo.model.result import Result

ALARMS = 64


class Signature(BaseModel):
    """How each feature departed from its baseline."""

    model_config = ConfigDict(frozen=True)

    alarms: int = 0
    features: dict[str, float] = {}


class Match(BaseModel):
    """A labelled incident that another one looks like."""

    model_config = ConfigDict(frozen=True)

    label: str
    normal: bool
    incident: str
    key: str
    started: float | None
    similarity: float
    """From 0 to 1."""


class Sketch:
    """A signature in the making."""

    def __init__(self, state: dict[str, Any] | None = None) -> None:
        self._alarms: int = state["alarms"] if state else 0
        self._sums: dict[str, float] = dict(state["sums"]) if state else {}

    def add(self, result: Result, rows: Sequence[int] | Ints) -> bool:
        """Take in the next alarms of the incident. Returns whether the signature has changed enough to compare anew."""
        before, evidence = self._alarms, result.evidence
        for row in rows[: ALARMS - before]:
            self._alarms += 1
            shifts = np.arcsinh((evidence.observed[row] - evidence.expected[row]) / evidence.spread[row])
            for name, shift in zip(result.features, np.nan_to_num(shifts).tolist(), strict=True):
                self._sums[name] = self._sums.get(name, 0) + shift
        return before < ALARMS == self._alarms

    def signature(self) -> Signature:
        return Signature(alarms=self._alarms, features={name: x / self._alarms for name, x in self._sums.items()})

    def state(self) -> dict[str, Any]:
        """Plain JSON data, from which `Sketch(state)` carries on."""
        return {"alarms": self._alarms, "sums": dict(self._sums)}
