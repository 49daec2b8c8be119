"""Everything between the pipeline and one receiver."""

import logging
import random
import threading
import time
from collections.abc import Iterable, Mapping
from http import HTTPStatus
from typing import Any

from mahalo.incidents.incident import Incident
from mahalo.notify.grouping import Grouper
from mahalo.notify.http import DeliveryError
from mahalo.notify.outbox import Outbox
from mahalo.notify.sender import Sender

log = logging.getLogger(__name__)

FIRST_BACKOFF = 0.5
LONGEST_BACKOFF = 60.0
SHORTEST_JITTER = 0.5
"""A wait is between this share of the backoff and all of it, so that members do not retry in step."""
REFUSAL_PATIENCE = 3600.0
"""Seconds for which a message is tried again after a refusal that somebody may mend."""
WAKE_EVERY = 0.25
"""Seconds between looks at what time alone has made due: groups and reminders."""


class Channel:
    """Decides what a receiver hears, and delivers it on a thread of its own. The lock is never held while sending."""

    def __init__(self, sender: Sender) -> None:
        self.name = sender.name
        self._sender = sender
        self._told: dict[str, Incident] = {}
        """The open incidents that the receiver knows of, or is about to. Each is owed a resolve."""
        self._grouper = Grouper(sender.settings.group_wait if sender.grouped else 0)
        self._outbox = Outbox()
        self._counts = {"delivered": 0, "retried": 0, "failed": 0}
        self._dumps: dict[str, dict[tuple[str, int], dict[str, Any]]] = {}
        """By source, id and revision: the stored form of what was pending at the last export."""
        self._backoff = 0.0
        self._resume_at = 0.0
        self._grouped_at = 0.0
        self._gone = False
        self._closing = False
        self._stopped = False
        self._lock = threading.Condition()
        self._thread = threading.Thread(target=self._run, name=f"notify-{self.name}", daemon=True)
        self._thread.start()

    def offer(self, incidents: Iterable[Incident]) -> None:
        """An `opened` that the receiver already knows of is not sent again."""
        with self._lock:
            for incident in incidents:
                known = self._told.pop(incident.id, None)
                if not known and (incident.resolution or not self._sender.wants(incident)):
                    continue
                if not incident.resolution:
                    self._told[incident.id] = incident
                if not known:
                    self._queue(self._grouper.add(incident.announced(), time.monotonic()))
                elif incident.event != "opened" or self._sender.repeats:
                    self._queue(self._grouper.add(self._sender.sequel(known, incident), time.monotonic()))
            self._lock.notify()

    def told(self, source: str) -> list[Incident]:
        with self._lock:
            return [incident for incident in self._told.values() if incident.source == source]

    def export(self, source: str) -> dict[str, Any]:
        with self._lock:
            told = {incident.id: incident.key for incident in self.told(source)}
            # A dead receiver's queue is exported with every commit, so each entry is converted only once.
            pending = {(each.id, each.revision): each for each in self._outbox if each.source == source}
            before = self._dumps.get(source, {})
            dumps = {name: before.get(name) or each.stored for name, each in pending.items()}
            self._dumps[source] = dumps
            parts = {"told": told, "pending": list(dumps.values()), **self._grouper.export(source, list(told))}
        return {name: part for name, part in parts.items() if part}

    def restore(self, saved: Mapping[str, Any], told: Iterable[Incident]) -> None:
        with self._lock:
            self._told |= {incident.id: incident for incident in told}
            self._queue(map(Incident.model_validate, saved.get("pending", [])))
            self._queue(self._grouper.restore(saved, time.monotonic()))

    def release(self, source: str) -> None:
        with self._lock:
            ids = [self._told.pop(incident.id).id for incident in self.told(source)]
            self._grouper.release(source, ids, time.monotonic())
            for incident in [incident for incident in self._outbox if incident.source == source]:
                self._outbox.remove(incident)
            self._dumps.pop(source, None)

    def counts(self) -> dict[str, int]:
        with self._lock:
            return {**self._counts, "dropped": self._outbox.dropped, "pending": len(self._outbox) + len(self._grouper)}

    def flush(self) -> None:
        """Send what is waiting, and stop when nothing is left or a delivery fails."""
        with self._lock:
            self._closing = True
            self._grouped_at = 0.0
            self._lock.notify()

    def stop(self, deadline: float) -> None:
        self._thread.join(max(deadline - time.monotonic(), 0))
        self._stopped = True

    def _queue(self, incidents: Iterable[Incident]) -> None:
        for incident in incidents:
            self._outbox.add(incident)

    def _run(self) -> None:
        while work := self._next():
            try:
                if self._gone:
                    raise DeliveryError("it is gone", HTTPStatus.GONE)
                self._sender.send(work)
            except DeliveryError as error:
                self._failed(work, error)
            except Exception as error:  # The thread must live on, and the error's text may hold the URL.
                reason = f"unexpected {type(error).__name__}"
                self._failed(work, DeliveryError(reason, HTTPStatus.INTERNAL_SERVER_ERROR))
            else:
                if self._backoff:
                    log.info("receiver %s works again", self.name)
                self._finish(work, "delivered")

    def _next(self) -> list[Incident]:
        """Wait until there is something to send. Empty at the end."""
        with self._lock:
            while not self._stopped:
                now = time.monotonic()
                if now >= self._grouped_at + WAKE_EVERY:
                    self._grouped_at = now
                    self._queue(self._grouper.due(now, self._told, flush=self._closing))
                if now >= self._resume_at:
                    work = self._sender.reminders(self._told) or self._outbox.peek(self._sender.batch)
                    if work:
                        return work
                if self._closing and (not self._outbox or self._backoff > FIRST_BACKOFF):
                    break
                self._lock.wait(min(self._resume_at - now, WAKE_EVERY) if now < self._resume_at else WAKE_EVERY)
        return []

    def _finish(self, work: list[Incident], outcome: str) -> None:
        with self._lock:
            for incident in work:
                self._outbox.remove(incident)
            self._sender.finished(work)
            self._counts[outcome] += len(work)
            self._backoff = 0.0
            self._resume_at = time.monotonic() + self._sender.pause

    def _failed(self, work: list[Incident], error: DeliveryError) -> None:
        with self._lock:
            may_be_mended = error.mendable and min(map(self._outbox.refused, work)) < REFUSAL_PATIENCE
        if error.permanent and not may_be_mended:
            if not self._gone:
                self._gone = error.status == HTTPStatus.GONE
                outlook = "nothing more is sent to it until a restart" if self._gone else "not trying again"
                log.error("receiver %s refused incident %s: %s; %s", self.name, work[0].id, error, outlook)
            self._finish(work, "failed")
            return
        with self._lock:
            self._counts["retried"] += len(work)
            self._backoff = min(max(2 * self._backoff, FIRST_BACKOFF), LONGEST_BACKOFF)
            delay = max(self._backoff * random.uniform(SHORTEST_JITTER, 1), error.retry_after, self._sender.pause)
            self._resume_at = time.monotonic() + delay
            # The message itself may be the cause.
            if error.mendable or error.status == HTTPStatus.INTERNAL_SERVER_ERROR:
                self._outbox.postpone(work[0])
        log.warning("receiver %s: %s; trying again in %.1f s", self.name, error, delay)
