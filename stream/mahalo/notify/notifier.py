"""The sink that tells receivers of incidents."""

import logging
import time
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from mahalo.config import Config
from mahalo.errors import UserError
from mahalo.incidents.incident import Incident
from mahalo.notify.channel import Channel
from mahalo.notify.receivers import senders
from mahalo.notify.sender import Publish

if TYPE_CHECKING:
    from mahalo.pipeline import Outcome

log = logging.getLogger(__name__)

VERSION = 1
CLOSE_SECONDS = 5.0


@dataclass
class _Source:
    open: dict[str, Incident]
    """By id."""
    backlog_until: float | None
    """When a new group started on this partition, for as long as it has not caught up."""
    former_ids: dict[str, str]
    """For an incident that was found again when its key was learned again, the id that receivers know it by."""
    reconciled: bool = False

    def as_known(self, incident: Incident) -> Incident:
        if incident.id not in self.former_ids:
            return incident
        former = self.former_ids.pop(incident.id) if incident.resolution else self.former_ids[incident.id]
        return incident.changed(id=former)


class Notifier:
    """Never waits for a receiver. Call it from one thread, and `deliveries` from any.

    What is undelivered belongs to a partition: `export` it before each commit, and the next owner will `restore` it.
    """

    def __init__(self, config: Config, publish: Publish | None = None) -> None:
        self._config = config
        self._channels = [Channel(sender) for sender in senders(config, publish)]
        self._sources: dict[str, _Source] = {}

    def __call__(self, outcome: "Outcome") -> None:
        self.send(outcome.incidents)

    def send(self, incidents: Iterable[Incident]) -> None:
        news = []
        for incident in incidents:
            state = self._source(incident.source)
            incident = state.as_known(incident)
            before = state.open.pop(incident.id, None)
            if not incident.resolution:
                state.open[incident.id] = incident
            if state.backlog_until is None:
                news.append(incident)
            elif before and incident.resolution and state.backlog_until <= (incident.latest or 0) <= time.time():
                news += [before, incident]  # Over before the group caught up, but not before it started.
        if news:
            for channel in self._channels:
                channel.offer(news)

    def in_backlog(self, source: str) -> bool:
        """Whether the partition's records are still history, from before its group started."""
        return self._source(source).backlog_until is not None

    def caught_up(self, source: str) -> None:
        """The partition has read all there is. The first time, bring each receiver into line with what is open."""
        state = self._source(source)
        if state.reconciled:
            return
        state.reconciled = True
        state.backlog_until = None
        for channel in self._channels:
            channel.offer(map(Incident.announced, state.open.values()))
            # Records that were read again have had their chance to reopen these.
            lost = [incident for incident in channel.told(source) if incident.id not in state.open]
            channel.offer(incident.revised(resolution="reset") for incident in lost)

    def export(self, source: str) -> dict[str, Any]:
        """What the next owner of a partition must know, as JSON data."""
        return {
            "version": VERSION,
            "backlog_until": self._source(source).backlog_until,
            "former_ids": dict(self._source(source).former_ids),
            "receivers": {channel.name: saved for channel in self._channels if (saved := channel.export(source))},
        }

    def restore(
        self, source: str, saved: Mapping[str, Any], incidents: Iterable[Incident], backlog: bool = False
    ) -> None:
        """Take over a partition with its open incidents.

        With `backlog`, what it holds so far is history: only what is still open on catching up is sent.
        """
        if saved.get("version", VERSION) > VERSION:
            raise UserError(f"the notifications stored for {source} are from a newer Mahalo; run that version")
        incidents = list(incidents)
        backlog_until = saved.get("backlog_until") or (time.time() if backlog else None)
        state = _Source({}, backlog_until, _former_ids(saved, incidents))
        open_incidents = {incident.id: incident for incident in map(state.as_known, incidents)}
        state.open = open_incidents
        self._sources[source] = state
        receivers = dict(saved.get("receivers", {}))
        for channel in self._channels:
            share = receivers.pop(channel.name, {})
            # One that the partition's state lacks gets a stand-in, so that it can still be resolved.
            told = [
                open_incidents.get(id) or Incident.bare(id, self._config.name, source, key)
                for id, key in share.get("told", {}).items()
            ]
            channel.restore(share, told)
            if backlog_until is None:
                channel.offer(map(Incident.announced, open_incidents.values()))
        for name in receivers:
            log.warning("receiver %s is no longer configured, so it hears no more of %s's incidents", name, source)

    def release(self, source: str) -> None:
        """Leave a partition's notifications to its next owner."""
        self._sources.pop(source, None)
        for channel in self._channels:
            channel.release(source)

    def deliveries(self) -> dict[str, dict[str, int]]:
        """For each receiver, the notifications pending, delivered, retried, failed for good, and dropped."""
        return {channel.name: channel.counts() for channel in self._channels}

    def close(self, timeout: float = CLOSE_SECONDS) -> None:
        """Deliver what can be delivered in `timeout` seconds. The rest can still be exported."""
        deadline = time.monotonic() + timeout
        for channel in self._channels:
            channel.flush()
        for channel in self._channels:
            channel.stop(deadline)

    def _source(self, source: str) -> _Source:
        if source not in self._sources:
            self.restore(source, {}, [])
        return self._sources[source]


def _former_ids(saved: Mapping[str, Any], incidents: list[Incident]) -> dict[str, str]:
    """An open incident that no receiver knows of carries on one of its key's that is known and has vanished."""
    told = {id: key for share in saved.get("receivers", {}).values() for id, key in share.get("told", {}).items()}
    former = {each.id: id for each in incidents if (id := saved.get("former_ids", {}).get(each.id))}
    still_open = {former.get(each.id, each.id) for each in incidents}
    vanished: defaultdict[str, list[str]] = defaultdict(list)
    for id, key in told.items():
        if id not in still_open:
            vanished[key].append(id)
    for each in incidents:
        if each.kind == "anomaly" and vanished[each.key] and former.get(each.id, each.id) not in told:
            former[each.id] = vanished[each.key].pop(0)
    return former
