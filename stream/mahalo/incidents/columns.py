"""The `incident` and `severity` columns of a result."""

from dataclasses import replace

import numpy as np

from mahalo.arrays import Ints
from mahalo.incidents.incident import Incident
from mahalo.model.jit import entry
from mahalo.model.result import Result

_UNCHANGED = -1


class IncidentColumns:
    """Works out each row's open incident, from those at the start of a batch and the changes on the way.

    Rows and slots hold marks, which are places in the lists of ids and severities. Mark 0 is no incident.
    """

    def __init__(self, rows: int, slots: int) -> None:
        self._ids: list[str | None] = [None]
        self._severities: list[str | None] = [None]
        self._by_slot = np.zeros(slots, np.int64)
        self._by_row = np.full(rows, _UNCHANGED)

    def start(self, slot: int, incident: Incident | None) -> None:
        """The key in this slot enters the batch with this incident."""
        self._by_slot[slot] = self._mark(incident)

    def change(self, row: int, incident: Incident | None) -> None:
        """From this row on, its key has this incident."""
        self._by_row[row] = self._mark(incident)

    def added_to(self, result: Result, slots: Ints) -> Result:
        """`slots` has each row's slot, or -1."""
        if len(self._ids) == 1:
            return result
        _fill_forward(slots, self._by_row, self._by_slot)
        ids = np.array(self._ids, object)
        severities = np.array(self._severities, object)
        return replace(result, incident=ids[self._by_row], severity=severities[self._by_row])

    def _mark(self, incident: Incident | None) -> int:
        if incident is None:
            return 0
        self._ids.append(incident.id)
        self._severities.append(incident.severity)
        return len(self._ids) - 1


@entry
def _fill_forward(slots: Ints, marks: Ints, latest: Ints) -> None:
    """Give each unchanged row the `latest` mark of its slot."""
    for row, slot in enumerate(slots):
        if slot < 0:
            marks[row] = 0
        elif marks[row] == _UNCHANGED:
            marks[row] = latest[slot]
        else:
            latest[slot] = marks[row]
