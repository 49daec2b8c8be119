"""The sink that tells receivers of incidents."""

import logging
import time
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from mahalo.config import Config
from mahalo.errors import UserError
from mahalo.incidents.incident import Incident, Resolution
from mahalo.incidents.silence import SilenceDetector
from mahalo.notify.channel import Channel
from mahalo.notify.receivers import senders
from mahalo.notify.sender import Publish

if TYPE_CHECKING:
    from mahalo.pipeline import Outcome

log = logging.getLogger(__name__)

VERSION = 1


@dataclass
class _Source:
    watch: SilenceDetector
    open: dict[str, Incident] = field(default_factory=dict)
    backlog_until: float | None = None
    """When a new group started on this partition, for as long as it has not caught up."""
    reconciled: bool = False


class Notifier:
    """Never waits for a receiver. Call it from one thread; `deliveries` and `silent` from any.

    What is undelivered belongs to a partition: `export` it before each commit, and the next owner will `adopt` it.
    """

    def __init__(self, config: Config, publish: Publish | None = None) -> None:
        self._config = config
        self._channels = [Channel(sender) for sender in senders(config, publish)]
        self._sources: dict[str, _Source] = {}

    def __call__(self, outcome: "Outcome") -> None:
        state = self._source(outcome.source)
        if state.backlog_until is None:
            state.watch.hear(outcome.batch, outcome.result)
        self.send(outcome.incidents)

    def send(self, incidents: Iterable[Incident]) -> None:
        news = []
        for incident in incidents:
            state = self._source(incident.source)
            before = state.open.pop(incident.id, None)
            if not incident.resolution:
                state.open[incident.id] = incident
            if state.backlog_until is None:
                news.append(incident)
            elif before and incident.resolution and state.backlog_until <= (incident.latest or 0) <= time.time():
                news += [before, incident]  # Over before the group caught up, but not before it started.
        for channel in self._channels if news else ():
            channel.offer(news)

    def tick(self, source: str, caught_up: bool) -> list[Incident]:
        """Call often, also when idle. Returns the silences that began or ended, which have been sent."""
        state = self._source(source)
        if caught_up and not state.reconciled:
            state.backlog_until, state.reconciled = None, True
            for channel in self._channels:
                channel.offer(map(Incident.announced, state.open.values()))
                # Records that were read again have had their chance to reopen these.
                lost = [incident for incident in channel.told(source) if incident.id not in state.open]
                channel.offer(incident.revised(resolution="reset") for incident in lost)
        silences = state.watch.sweep(time.monotonic(), caught_up=caught_up)
        self.send(silences)
        return silences

    def forget(self, source: str, key: str, reason: Resolution) -> list[Incident]:
        """Stop expecting records of a key. Returns the end of its silence, if any, which has been sent."""
        ended = self._source(source).watch.forget(key, reason)
        self.send(ended)
        return ended

    def export(self, source: str) -> dict[str, Any]:
        """What the next owner of a partition must know, as JSON data; empty if nothing."""
        state = self._source(source)
        parts = {
            "backlog_until": state.backlog_until,
            "watch": state.watch.export(),
            "receivers": {channel.name: saved for channel in self._channels if (saved := channel.export(source))},
        }
        return {"version": VERSION, **parts} if any(parts.values()) else {}

    def adopt(
        self, source: str, saved: Mapping[str, Any] | None, incidents: Iterable[Incident], backlog: bool = False
    ) -> None:
        """Take over a partition with its open incidents.

        With `backlog`, what it holds so far is history: only what is still open on catching up is sent.
        """
        saved = saved or {"version": VERSION}
        if saved["version"] > VERSION:
            raise UserError(f"the notifications stored for {source} are from a newer Mahalo; run that version")
        watch, receivers = (
            SilenceDetector(self._config, source, saved.get("watch", {})),
            dict(saved.get("receivers", {})),
        )
        opened = {incident.id: incident for incident in [*incidents, *watch.silent.values()]}
        until = saved.get("backlog_until") or (time.time() if backlog else None)
        self._sources[source] = _Source(watch, opened, until)
        for channel in self._channels:
            share = receivers.pop(channel.name, {})
            # One that the partition's state lacks gets a stand-in, so that it can still be resolved.
            keys = share.get("told", {}).items()
            told = [opened.get(id) or Incident.bare(id, self._config.name, source, key) for id, key in keys]
            channel.adopt(share, told)
            if until is None:
                channel.offer(map(Incident.announced, opened.values()))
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

    def silent(self, source: str) -> list[Incident]:
        """The partition's open silences."""
        state = self._sources.get(source)
        return list(state.watch.silent.values()) if state else []

    def close(self, timeout: float = 5.0) -> None:
        """Deliver what can be delivered in `timeout` seconds. The rest can still be exported."""
        deadline = time.monotonic() + timeout
        for channel in self._channels:
            channel.hurry()
        for channel in self._channels:
            channel.stop(deadline)

    def _source(self, source: str) -> _Source:
        if source not in self._sources:
            self.adopt(source, None, [])
        return self._sources[source]
