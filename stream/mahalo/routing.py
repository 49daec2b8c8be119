"""Passes each key's `input.labels` on with its incidents, so that receivers can route them."""

import json
from collections.abc import Iterable

import numpy as np

from mahalo.incidents.incident import Incident
from mahalo.records.batch import Batch


class AlertLabels:
    """An incident has the labels of its key's latest record that had any."""

    def __init__(self) -> None:
        self._of_key: dict[str, str] = {}
        """As JSON."""

    def process(self, batch: Batch, rejected: Iterable[int], incidents: list[Incident]) -> list[Incident]:
        """The incidents that came of these records, each with the labels that its key had at that record."""
        if batch.alert_labels is None:
            if self._of_key:  # The setting is gone.
                for key in batch.keys.names:
                    self.forget(key)
            return incidents
        names, codes = batch.alert_labels
        has_labels = np.array(list(map(bool, names)), bool)[codes]
        has_labels[list(rejected)] = False
        rows = np.flatnonzero(has_labels)
        keys = batch.keys.take(rows)
        code_of = {key: code for code, key in enumerate(keys.names)} if incidents else {}
        labelled = []
        for incident in incidents:
            own = keys.codes == code_of.get(incident.key)
            earlier = rows[own & (batch.offsets[rows] <= incident.last_offset)]
            labels = names[codes[earlier[-1]]] if len(earlier) else self.export(incident.key)
            labelled.append(_with_labels(incident, labels))
        latest = dict(zip(keys.codes.tolist(), codes[rows].tolist(), strict=True))
        self._of_key.update((keys.names[key], names[code]) for key, code in latest.items())
        return labelled

    def attach(self, incidents: list[Incident]) -> list[Incident]:
        """The incidents with their keys' present labels."""
        return [_with_labels(incident, self.export(incident.key)) for incident in incidents]

    def forget(self, key: str) -> None:
        self._of_key.pop(key, None)

    def export(self, key: str) -> str:
        return self._of_key.get(key, "")

    def restore(self, key: str, labels: str) -> None:
        if labels:
            self._of_key[key] = labels


def _with_labels(incident: Incident, labels: str) -> Incident:
    return incident.changed(labels=json.loads(labels)) if labels else incident
