"""What is gathered about one episode besides its counts: what it looks like, and what people were told."""

from collections.abc import Collection
from math import isfinite
from typing import Any, Self

import msgspec
import numpy as np

from mahalo.arrays import Ints
from mahalo.incidents.incident import Incident
from mahalo.incidents.routine import Trace
from mahalo.incidents.signature import Sketch
from mahalo.model.result import FINDINGS, Cause, Finding, Result

MAX_CAUSES = 5
_RANKED_FEATURES = 32
"""The causes are chosen among this many."""
_NOTED_FEATURES = 8
"""Of each record that is looked at: the most to blame."""
_WAYS: dict[Finding, str] = {"high": "up", "shifted up": "up", "low": "down", "shifted down": "down"}
_OF_MOTION = ("noisier", "steadier", "frozen", "missing")
"""These have no size in a feature's units."""

Departure = tuple[str, Finding, float, float]
"""A feature, what is wrong with it, its blame, and how far it is above its expected value."""


def chief_departures(result: Result, rows: Ints) -> list[list[Departure]]:
    """For each explained row, its features that are most to blame, in order."""
    evidence = result.evidence
    columns = result.ranking(rows, _NOTED_FEATURES)
    cells = (rows[:, None], columns)
    findings = np.nan_to_num(evidence.finding[cells]).astype(int)
    excess = evidence.observed[cells] - evidence.expected[cells]
    tables = (table.tolist() for table in (columns, findings, evidence.blame[cells], excess))
    return [
        [
            (result.features[column], FINDINGS[finding], blame, above)
            for column, finding, blame, above in zip(*row, strict=True)
            if column >= 0 and isfinite(blame + above)
        ]
        for row in zip(*tables, strict=True)
    ]


class Dossier:
    __slots__ = ("incident", "is_news", "sketch", "trace")

    def __init__(self) -> None:
        self.sketch = Sketch()
        self.trace = Trace()
        self.incident: Incident | None = None
        """Its latest revision, once it has opened."""
        self.is_news = False
        """It has failed to pass as routine, which is for good."""

    @property
    def features(self) -> set[str]:
        """Those that its incident names as being at fault."""
        causes = self.incident.causes if self.incident else []
        return {cause.feature for cause in causes if cause.finding != "usual"}

    def note(self, departures: list[Departure], foreign: Collection[str]) -> None:
        """Add one record to the trace, but for the features of the key's other incidents."""
        for feature, finding, blame, above in departures:
            # A jump lingers in the filters when its size and direction are gone, so only a first one counts.
            if feature in foreign or (finding in ("usual", "jumped") and self.trace.terms):
                continue
            if finding in _OF_MOTION:
                self.trace.note(f"{finding}:{feature}", blame, 0.0)
            else:
                way = _WAYS.get(finding, "up" if above > 0 else "down")
                self.trace.note(f"{way}:{feature}", blame, abs(above))

    def export(self) -> dict[str, Any]:
        return {
            "sketch": self.sketch.state(),
            "trace": msgspec.to_builtins(self.trace),
            "incident": self.incident and self.incident.stored,
            "is_news": self.is_news,
        }

    @classmethod
    def restore(cls, state: dict[str, Any]) -> Self:
        dossier = cls()
        dossier.sketch = Sketch(state["sketch"])
        dossier.trace = msgspec.convert(state["trace"], Trace)
        dossier.incident = state["incident"] and Incident.model_validate(state["incident"])
        dossier.is_news = bool(state["is_news"])
        return dossier


def causes(result: Result, row: int, foreign: Collection[str]) -> list[Cause]:
    """The features to name for a row, but for those of the key's other incidents.

    Each metric at fault is named once before any is named again, so that the series of many cores crowd out no other.
    """
    found = result.explain(row, _RANKED_FEATURES)
    known = [cause for cause in found if isfinite(cause.observed + cause.low + cause.high)]
    own = [cause for cause in known if cause.feature not in foreign] or known
    first_of_metric: dict[str, Cause] = {}
    for cause in own:
        if cause.finding != "usual":
            first_of_metric.setdefault(cause.feature.partition("{")[0], cause)
    return list(dict.fromkeys([*first_of_metric.values(), *own]))[:MAX_CAUSES]
