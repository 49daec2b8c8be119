"""Labelled incidents from a file of records in which one column names the faults."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from mahalo.arrays import Ints
from mahalo.assembly.assembler import assembled
from mahalo.config import Config
from mahalo.incidents.incident import incident_id
from mahalo.incidents.signature import SAMPLED, Sketch, departures
from mahalo.incidents.similar import Case
from mahalo.model.result import OK, REJECTED, Result
from mahalo.pipeline import Pipeline
from mahalo.records import files
from mahalo.records.batch import Batch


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
        key = batch.keys.at(row)
        time = float(batch.times[row])
        # From the content, so that a second import replaces the first and another file's row of this number does not.
        values = sorted(value for value in batch.values[row].tolist() if np.isfinite(value))
        span_id = incident_id(key, int(batch.offsets[row]), time, values)
        return cls(span_id, key, text, started=None if np.isnan(time) else time)

    def extend(self, result: Result, rows: Ints) -> None:
        alarms = rows[result.alarm[rows]]
        sampled = alarms[np.isin(self.alarms + 1 + np.arange(len(alarms)), SAMPLED)]
        for departure in departures(result, sampled):
            self.sketch.note(result.features, departure)
        self.scored += int(np.count_nonzero(result.status_code[rows] == OK))
        self.alarms += len(alarms)
        self.peak = float(result.score[alarms].max(initial=self.peak))

    def case(self) -> Case:
        return Case(
            id=self.id,
            key=self.key,
            started=self.started,
            alarms=self.alarms,
            peak=self.peak,
            signature=self.sketch.signature(),
        )


def spans(config: Config, path: Path, column: str, baseline: Path | None = None) -> Iterator[Span]:
    """Stream `baseline`, then the file. Baselines learn only from records that are not labelled."""
    pipeline = Pipeline(config, path.name)
    if baseline:
        for batch in assembled(config, files.read(baseline, config.input)):
            is_label = [name.lower() == column.lower() for name in batch.features]
            pipeline.process(replace(batch, values=np.where(is_label, np.nan, batch.values)))
    ongoing: dict[str, Span] = {}
    for batch in assembled(config, files.read_labelled(path, config.input, column)):
        assert batch.labels
        labels, codes = batch.labels
        texts = [_text(label, column) for label in labels]
        is_normal = np.array([not text for text in texts], bool)
        result = pipeline.process(batch, learn=is_normal[codes]).result
        for rows in _runs(batch.keys.codes, codes, np.flatnonzero(result.status_code != REJECTED)):
            key = batch.keys.at(rows[0])
            text = texts[codes[rows[0]]]
            if key in ongoing and ongoing[key].text != text:
                yield ongoing.pop(key)
            if text:
                ongoing[key] = ongoing.get(key) or Span.at(batch, rows[0], text)
                ongoing[key].extend(result, rows)
    yield from ongoing.values()


def _text(label: str, column: str) -> str:
    """A bare number says little in an alert, so it takes the column's name."""
    return f"{column} {label}" if label.isdigit() else label


def _runs(keys: Ints, labels: Ints, rows: Ints) -> list[Ints]:
    """The rows by key, cut wherever the label changes."""
    if not len(rows):
        return []
    rows = rows[np.argsort(keys[rows], kind="stable")]
    changes = (np.diff(keys[rows]) != 0) | (np.diff(labels[rows]) != 0)
    return np.split(rows, 1 + np.flatnonzero(changes))
