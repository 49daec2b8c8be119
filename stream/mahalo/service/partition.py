"""One partition while this process owns it."""

import logging
import time
from collections.abc import Sequence
from copy import copy
from typing import Any, NamedTuple

import numpy as np
from kafka import ConsumerGroupMetadata, TopicPartition

from mahalo.config import Config
from mahalo.incidents.incident import Incident
from mahalo.incidents.similar import Library
from mahalo.kafka import control
from mahalo.kafka.outputs import Outputs
from mahalo.notify.notifier import Notifier
from mahalo.observe.monitor import NAMED_INCIDENTS, PartitionReport
from mahalo.pipeline import ENDINGS, Action, Outcome, Sink
from mahalo.records.batch import NO_KEY, Batch, Names
from mahalo.service.committer import Committer
from mahalo.service.key_moves import KeyMoveDetector
from mahalo.service.recovery import MARKS, OUTBOX, Recovery

log = logging.getLogger(__name__)

CAUGHT_UP = 5.0
"""A partition has caught up if it has read all that was there this many seconds ago."""
REPEATING = 10.0
"""After this many seconds a new owner has surely passed the last record that its predecessor scored."""
NO_RECORDS = Batch((), np.empty((0, 0)), Names.same(NO_KEY, 0), np.empty(0), np.empty(0, np.int64))


class Shared(NamedTuple):
    """What the partitions of one process have in common."""

    config: Config
    sinks: Sequence[Sink]
    library: Library
    notifier: Notifier
    outputs: Outputs
    lookout: control.ControlTopicReader
    replayable: bool
    """False for a compacted topic."""
    relearn: bool


class Partition:
    """Connects a recovered journal to the outputs, the receivers and the control topic."""

    def __init__(self, shared: Shared, id: TopicPartition, recovered: Recovery) -> None:
        self._shared, self._id, self._marks, self._store = shared, id, recovered.marks, recovered.store
        self.journal, pipeline = recovered.journal, recovered.journal.pipeline
        self.source, self.lag = pipeline.source, 0
        self.committer = Committer(self.journal, self._store, shared.replayable, recovered.new)
        self.committer.writes = recovered.discarded
        self._whereabouts, self._partitions = KeyMoveDetector(id.partition), shared.lookout.partitions
        self._goal: tuple[float, int] | None = None
        self._reached = -np.inf
        self._reach, self._began = recovered.reach, time.monotonic()
        backlog = recovered.new and self.journal.offset < shared.lookout.history.get(id, 0)
        shared.notifier.adopt(self.source, recovered.outbox, pipeline.tracker.open(), backlog)
        pipeline.sinks, self.journal.applied = [self._whereabouts, shared.notifier, *shared.sinks], self._applied
        log.info("%s: %d keys, reading from offset %d", self.source, len(pipeline.models), self.journal.offset)

    def process(self, messages: Sequence[Any]) -> None:
        began = time.thread_time()
        for outcome in self.journal.feed(messages):
            self._shared.outputs.send(self._id, outcome, messages, self.committer.sent)
        self.committer.work += time.thread_time() - began

    def tend(self, position: int, member: ConsumerGroupMetadata) -> None:
        """Do what is due between polls."""
        self.journal.offset = position  # Transaction markers take up offsets too.
        caught_up = self._catch_up()
        # A result that is repeated must be the same, so a command applies only to records that nobody has scored yet.
        if (position >= self._reach or time.monotonic() > self._began + REPEATING) and self._obey():
            self.committer.settle()
            self.commit(member)
            self.committer.settle()
        if caught_up:  # Only a partition that has read everything can tell that a key has left it.
            self._let_moved_keys_go()
        self._show(self._shared.notifier.tick(self.source, caught_up))
        if self.committer.due():
            self.commit(member)

    def commit(self, member: ConsumerGroupMetadata) -> None:
        self.committer.writes |= {MARKS: copy(self._marks), OUTBOX: self._shared.notifier.export(self.source)}
        self.committer.notes += self._whereabouts.announcements(self.journal.pipeline.roster)
        self.committer.commit(member)

    def report(self) -> PartitionReport:
        pipeline, silent = self.journal.pipeline, self._shared.notifier.silent(self.source)
        incidents = pipeline.tracker.open(NAMED_INCIDENTS) + silent
        return PartitionReport(
            pipeline.models.census(), incidents, len(silent), self.lag, self.committer.stored_until()
        )

    def close(self) -> None:
        self._shared.notifier.release(self.source)
        self._store.close()

    def _catch_up(self) -> bool:
        asked, ends = self._shared.lookout.ends
        if self._id in ends:
            self.lag = max(ends[self._id] - self.journal.offset, 0)
            if not (self.lag and self._goal):
                self._goal = asked, ends[self._id]
        if self._goal and self.journal.offset >= self._goal[1]:
            self._reached, self._goal = self._goal[0], None
        return time.monotonic() - self._reached < CAUGHT_UP

    def _obey(self) -> bool:
        """Carry out new commands. Returns whether any key was affected."""
        affected = False
        for offset, _, note in self._shared.lookout.since(self._marks.commands):
            if isinstance(note, control.Command):
                count = self.journal.command(note.action, None if note.key is None else [note.key])
                self.committer.notes.append(control.Receipt(note.id, self._id.partition, count))
                if count:
                    affected = True
                    log.info("%s: %s %s", self.source, note.action, "all keys" if note.key is None else repr(note.key))
            self._marks.commands = offset + 1
        return affected

    def _let_moved_keys_go(self) -> None:
        if self._shared.lookout.partitions != self._partitions:
            self._partitions = self._shared.lookout.partitions
            self._whereabouts.repartitioned()
        for offset, _, note in self._shared.lookout.since(self._marks.arrivals):
            if isinstance(note, control.Arrivals):
                self.journal.command("move", self._whereabouts.moved(note, self.journal.pipeline.roster.seen))
            self._marks.arrivals = offset + 1

    def _applied(self, action: Action, key: str, resolved: list[Incident]) -> None:
        self._shared.notifier.send(resolved)
        if action in ENDINGS:
            resolved = resolved + self._shared.notifier.forget(self.source, key, ENDINGS[action])
        if action in ("reset", "expire"):
            self._whereabouts.forget(key)
        self._show(resolved)

    def _show(self, incidents: list[Incident]) -> None:
        """Give the sinks incidents that no record caused. The notifier has them already."""
        if incidents:
            outcome = Outcome(self.source, NO_RECORDS, self.journal.pipeline.models.process(NO_RECORDS), incidents)
            for sink in self._shared.sinks:
                sink(outcome)
