"""What a receiver has yet to be told."""

import math
import time
from collections import OrderedDict
from collections.abc import Iterator
from itertools import chain, islice

from mahalo.incidents.incident import Incident

CAPACITY = 10_000
KEPT_SHARE = 0.9
"""A full outbox is cut down to this, so that a storm does not pay for that with every incident."""


class Outbox:
    """A bounded queue of incidents, each with its undelivered revisions in order."""

    def __init__(self) -> None:
        self._queues: OrderedDict[str, list[Incident]] = OrderedDict()
        self._size = 0
        self._first_refused: dict[str, float] = {}
        self.dropped = 0

    def __len__(self) -> int:
        return self._size

    def __iter__(self) -> Iterator[Incident]:
        return chain.from_iterable(self._queues.values())

    def add(self, incident: Incident) -> None:
        if self._size >= CAPACITY:
            self._collapse()
        self._queues.setdefault(incident.id, []).append(incident)
        self._size += 1

    def peek(self, most: int) -> list[Incident]:
        """The next revision of each of the first incidents."""
        return [queue[0] for queue in islice(self._queues.values(), most)]

    def remove(self, incident: Incident) -> None:
        """Take a revision out, unless it has been dropped in the meantime."""
        queue = self._queues.get(incident.id)
        if queue and queue[0] is incident:
            del queue[0]
            self._first_refused.pop(incident.id, None)
            self._size -= 1
            if not queue:
                del self._queues[incident.id]

    def refused(self, incident: Incident) -> float:
        """Note a refusal. Returns the seconds since the revision's first, or infinity if it is not waiting here."""
        if incident.id not in self._queues:
            return math.inf
        now = time.monotonic()
        return now - self._first_refused.setdefault(incident.id, now)

    def postpone(self, incident: Incident) -> None:
        """Let the other incidents go first."""
        if incident.id in self._queues:
            self._queues.move_to_end(incident.id)

    def _collapse(self) -> None:
        """Keep each incident's latest revision. If that is still too much, what is over goes first, oldest first."""
        latest = [queue[-1] for queue in self._queues.values()]
        excess = max(len(latest) - int(KEPT_SHARE * CAPACITY), 0)
        resolved_first = sorted(latest, key=lambda incident: not incident.resolution)
        lost = {incident.id for incident in resolved_first[:excess]}
        self._queues = OrderedDict((incident.id, [incident]) for incident in latest if incident.id not in lost)
        self._first_refused = {id: since for id, since in self._first_refused.items() if id not in lost}
        self.dropped += self._size - len(self._queues)
        self._size = len(self._queues)
