"""Labelled incidents from a file of records in which one column names the faults."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from mahalo.arrays import Ints
from mahalo.config import Config
from mahalo.incidents.incident import incident_id
from mahalo.incidents.signature import SAMPLED, Sketch, departures
from mahalo.incidents.similar import Case
from mahalo.model.result import OK, REJECTED, Result
from mahalo.pipeline import Pipeline
from mahalo.records import files
from mahalo.records.batch import Batch

HEALTHY = {"", "0", "-", "false", "no", "none", "normal", "ok"}


@dataclass
class Span:
    """Consecutive records of a key that bear one label."""

    id: str
    key: str
    text: str
    started: float | None
    scored: int = 0
    alarms: int = 0
    peak: float = 0
    sketch: Sketch = field(default_factory=Sketch)

    @classmethod
    def at(cls, batch: Batch, row: int, text: str) -> "Span":
        key, time = batch.keys.at(row), float(batch.times[row])
        # From the content, so that a second import replaces the first and another file's row of this number does not.
        values = sorted(value for value in batch.values[row].tolist() if np.isfinite(value))
        return cls(incident_id(key, int(batch.offsets[row]), time, values), key, text, None if np.isnan(time) else time)

    def extend(self, result: Result, rows: Ints) -> None:
        alarms = rows[result.alarm[rows]]
        sampled = alarms[np.isin(self.alarms + 1 + np.arange(len(alarms)), SAMPLED)]
        for departure in departures(result, sampled):
            self.sketch.note(result.features, departure)
        self.scored += int(np.count_nonzero(result.status_code[rows] == OK))
        self.alarms += len(alarms)
        self.peak = float(result.score[alarms].max(initial=self.peak))

    def case(self) -> Case:
        facts = {name: getattr(self, name) for name in ("id", "key", "started", "alarms", "peak")}
        return Case(signature=self.sketch.signature(), **facts)


def spans(config: Config, path: Path, column: str, baseline: Path | None = None) -> Iterator[Span]:
    """Stream `baseline`, then the file. Baselines learn only from records that are not labelled."""
    pipeline = Pipeline(config, path.name)
    if baseline:
        for batch in files.read(baseline, config.input):
            is_label = [name.lower() == column.lower() for name in batch.features]
            pipeline.process(replace(batch, values=np.where(is_label, np.nan, batch.values)))
    ongoing: dict[str, Span] = {}
    for batch, (cells, codes) in files.read_with(path, config.input, column):
        texts = [_text(cell, column) for cell in cells]
        result = pipeline.process(batch, learn=np.array([not text for text in texts], bool)[codes]).result
        for rows in _runs(batch.keys.codes, codes, np.flatnonzero(result.status_code != REJECTED)):
            key, text = batch.keys.at(rows[0]), texts[codes[rows[0]]]
            if key in ongoing and ongoing[key].text != text:
                yield ongoing.pop(key)
            if text:
                ongoing[key] = ongoing.get(key) or Span.at(batch, rows[0], text)
                ongoing[key].extend(result, rows)
    yield from ongoing.values()


def _text(cell: str, column: str) -> str:
    text = " ".join(cell.split())
    return "" if text.lower() in HEALTHY else f"{column} {text}" if text.isdigit() else text


def _runs(keys: Ints, labels: Ints, rows: Ints) -> list[Ints]:
    """The rows by key, cut wherever the label changes."""
    rows = rows[np.argsort(keys[rows], kind="stable")]
    return np.split(rows, 1 + np.flatnonzero(np.diff(keys[rows]) | np.diff(labels[rows]))) if len(rows) else []
