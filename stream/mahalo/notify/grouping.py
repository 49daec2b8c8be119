"""Incidents that open together become one message for people."""

from collections.abc import Mapping
from typing import Any

from mahalo.incidents.incident import RANK, Incident, incident_id

MIN_MEMBERS = 5
"""Fewer incidents are easier to read one by one."""
LONGEST_WAITS = 4
"""A steady trickle of incidents holds a message up for at most this many waits."""
EXAMPLES = 10
"""The keys that a group names."""


class Grouper:
    """Holds new incidents until none has come for `wait` seconds, then releases them singly or as a group.

    A group is stored with the partition of its worst incident. When partitions move, that one's owner keeps the group,
    and other owners announce their share afresh. So each group has one owner to resolve it, and a restart is quiet.
    """

    def __init__(self, wait: float) -> None:
        self._wait = wait
        self._waiting: dict[str, list[Incident]] = {}
        self._groups: dict[str, Incident] = {}
        self._group_of: dict[str, str] = {}
        self._first_added = 0.0
        self._last_added = 0.0
        self._rebalance_ends = 0.0

    def __len__(self) -> int:
        return len(self._waiting)

    def add(self, incident: Incident, now: float) -> list[Incident]:
        """Returns what is to be sent at once."""
        if incident.id in self._waiting:
            revisions = self._waiting[incident.id]
            revisions[:] = [revisions[0], incident] if incident.resolution else [incident.announced()]
        elif incident.id in self._group_of:
            return self._update_group(incident)
        elif incident.event == "opened" and self._wait:
            if not self._waiting:
                self._first_added = now
            self._last_added = now
            self._waiting[incident.id] = [incident]
        else:
            return [incident]
        return []

    def due(self, now: float, open_incidents: Mapping[str, Incident], *, flush: bool = False) -> list[Incident]:
        """What the passing of time has made ready to send."""
        ready = []
        deadline = min(self._last_added + self._wait, self._first_added + LONGEST_WAITS * self._wait)
        if self._waiting and (flush or now >= deadline):
            waiting = self._waiting.values()
            self._waiting = {}
            for kind in ("anomaly", "silence"):
                ready += self._group([queue for queue in waiting if queue[0].kind == kind])
        if now >= self._rebalance_ends:
            in_use = set(self._group_of.values())
            over = self._groups.keys() - in_use
            ready += [self._groups.pop(group).revised(resolution="recovered") for group in over]
            if elsewhere := in_use - self._groups.keys():
                for member in [member for member, group in self._group_of.items() if group in elsewhere]:
                    del self._group_of[member]
                    ready += self.add(open_incidents[member].announced(), now)
        return ready

    def export(self, source: str, ids: list[str]) -> dict[str, Any]:
        """The share of a partition, whose open incidents are `ids`."""
        return {
            "waiting": [each.stored for queue in self._waiting.values() for each in queue if each.source == source],
            "groups": [group.stored for group in self._groups.values() if group.source == source],
            "members": {id: self._group_of[id] for id in ids if id in self._group_of},
        }

    def restore(self, saved: Mapping[str, Any], now: float) -> list[Incident]:
        self._groups |= {group["id"]: Incident.model_validate(group) for group in saved.get("groups", [])}
        self._group_of |= saved.get("members", {})
        self._note_rebalance(now)
        return [ready for each in saved.get("waiting", []) for ready in self.add(Incident.model_validate(each), now)]

    def release(self, source: str, ids: list[str], now: float) -> None:
        self._note_rebalance(now)
        self._waiting = {id: queue for id, queue in self._waiting.items() if queue[0].source != source}
        self._groups = {id: group for id, group in self._groups.items() if group.source != source}
        for id in ids:
            self._group_of.pop(id, None)

    def _note_rebalance(self, now: float) -> None:
        if self._groups or self._group_of:  # A group's other partitions may be on their way here.
            self._rebalance_ends = now + LONGEST_WAITS * self._wait

    def _group(self, queues: list[list[Incident]]) -> list[Incident]:
        if len(queues) < MIN_MEMBERS:
            return [incident for queue in queues for incident in queue]
        members = sorted((queue[-1] for queue in queues), key=lambda each: (-RANK[each.severity], -each.peak, each.id))
        keys = list(dict.fromkeys(member.key for member in members))
        group = members[0].changed(
            id=incident_id("group", members[0].id),
            kind="group",
            event="opened",
            revision=1,
            resolution=None,
            labels={name: value for name, value in members[0].labels.items() if _all_have(members, name, value)},
            members=len(keys),
            examples=keys[:EXAMPLES],
            started=min((member.started for member in members if member.started is not None), default=None),
            latest=max((member.latest for member in members if member.latest is not None), default=None),
        )
        self._groups[group.id] = group
        self._group_of |= {member.id: group.id for member in members if not member.resolution}
        return [group]

    def _update_group(self, member: Incident) -> list[Incident]:
        """Only a rise of the group's severity is news."""
        group = self._groups.get(self._group_of[member.id])
        if member.resolution:
            del self._group_of[member.id]
        if group is None:
            return []
        latest = max(filter(None, [group.latest, member.latest]), default=None)
        group = group.changed(latest=latest, peak=max(group.peak, member.peak))
        if RANK[member.severity] <= RANK[group.severity]:
            self._groups[group.id] = group
            return []
        self._groups[group.id] = group.revised(severity=member.severity)
        return [self._groups[group.id]]


def _all_have(members: list[Incident], label: str, value: str) -> bool:
    return all(member.labels.get(label) == value for member in members)
