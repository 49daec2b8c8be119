"""One partition while this process owns it."""

import logging
import math
import time
from collections.abc import Sequence
from copy import copy
from typing import NamedTuple

from mahalo.config import Config
from mahalo.incidents.similar import Library
from mahalo.kafka import control
from mahalo.kafka.cluster import Cluster
from mahalo.kafka.group import Membership
from mahalo.kafka.messages import Message
from mahalo.kafka.outputs import Outputs
from mahalo.kafka.store import MARKS, OUTBOX
from mahalo.notify.notifier import Notifier
from mahalo.observe.monitor import NAMED_INCIDENTS, PartitionReport
from mahalo.pipeline import Sink
from mahalo.service.committer import Committer
from mahalo.service.key_moves import KeyMoveDetector
from mahalo.service.recovery import Recovery

log = logging.getLogger(__name__)

CAUGHT_UP_SECONDS = 5.0
"""A partition has caught up if it has read all that was there this long ago."""
MAX_REPEAT_SECONDS = 10.0
"""After this long a new owner has surely passed the last record that its predecessor scored."""
SILENCE = "watch"
"""Where in the outbox the silence detector is stored."""


class Shared(NamedTuple):
    """What the partitions of one process have in common."""

    config: Config
    cluster: Cluster
    brokers: int
    sinks: Sequence[Sink]
    library: Library
    notifier: Notifier
    outputs: Outputs
    control: control.ControlTopicReader
    replayable: bool
    """False for a compacted topic."""
    relearn: bool


class _Lag:
    """How far a partition is behind. A busy one never reaches its end, so it is held to an end that it had earlier."""

    def __init__(self) -> None:
        self.messages = 0
        self._goal: int | None = None
        self._goal_set_at = 0.0
        self._current_as_of = -math.inf

    def update(self, offset: int, end: int | None, asked_at: float) -> None:
        if end is not None:
            self.messages = max(end - offset, 0)
            if self._goal is None or not self.messages:
                self._goal = end
                self._goal_set_at = asked_at
        if self._goal is not None and offset >= self._goal:
            self._current_as_of = self._goal_set_at
            self._goal = None

    def caught_up(self) -> bool:
        return time.monotonic() - self._current_as_of < CAUGHT_UP_SECONDS


class Partition:
    """Connects a recovered journal to the outputs, the receivers and the control topic."""

    def __init__(self, shared: Shared, number: int, recovered: Recovery) -> None:
        self.journal = recovered.journal
        self.pipeline = recovered.journal.pipeline
        self.source = self.pipeline.source
        self.lag = _Lag()
        self.committer = Committer(self.journal, recovered.store, replayable=shared.replayable, new=recovered.new)
        self.committer.writes = recovered.first_writes
        self._shared = shared
        self._number = number
        self._marks = recovered.marks
        self._store = recovered.store
        self._key_moves = KeyMoveDetector(number)
        self._partition_count = shared.control.partition_count
        self._sharers = 0
        self._unscored_from = recovered.unscored_from
        self._began = time.monotonic()
        self._go_live(recovered)
        log.info("%s: %d keys, reading from offset %d", self.source, len(self.pipeline.models), self.journal.offset)

    def process(self, messages: Sequence[Message]) -> None:
        began = time.thread_time()
        for outcome in self.journal.feed(messages):
            self._shared.outputs.send(self._number, outcome, messages, self.committer.sent)
        self.committer.work += time.thread_time() - began

    def maintain(self, position: int, membership: Membership) -> None:
        """Do what is due between polls."""
        self.journal.offset = position  # Transaction markers take up offsets too.
        asked_at, ends = self._shared.control.ends
        self.lag.update(position, ends.get(self._number), asked_at)
        caught_up = self.lag.caught_up()
        # A result that is repeated must be the same, so a command applies only to records that nobody has scored yet.
        if not self._may_be_repeating() and self._apply_commands() | self._share_memory():
            self.committer.require_success()
            self.commit(membership)
            self.committer.require_success()
        if caught_up:  # Only a partition that has read everything can tell that a key has left it.
            self._release_moved_keys()
            self._shared.notifier.caught_up(self.source)
            self.pipeline.silence.live = True
        self.pipeline.tick(time.monotonic(), caught_up=caught_up)
        if self.committer.due():
            self.commit(membership)

    def commit(self, membership: Membership) -> None:
        outbox = self._shared.notifier.export(self.source)
        outbox[SILENCE] = self.pipeline.silence.export()
        self.committer.writes |= {MARKS: copy(self._marks), OUTBOX: outbox}
        self.committer.notes += self._key_moves.announcements(self.pipeline.admission)
        self.committer.commit(membership)

    def report(self) -> PartitionReport:
        silences = list(self.pipeline.silence.silent.values())
        return PartitionReport(
            census=self.pipeline.models.census(),
            incidents=self.pipeline.alert_labels.attach(self.pipeline.tracker.open(NAMED_INCIDENTS) + silences),
            silent=len(silences),
            lag=self.lag.messages,
            snapshot_time=self.committer.stored_until(),
            samples=self.pipeline.assembler.tally.copy(),
        )

    def close(self) -> None:
        self._shared.notifier.release(self.source)
        self._store.close()

    def _go_live(self, recovered: Recovery) -> None:
        """Attach what must not see a replay: the receivers, the silence detector and the other sinks."""
        pipeline = self.pipeline
        notifier = self._shared.notifier
        pipeline.assembler.tally.clear()
        pipeline.silence.restore(recovered.outbox.get(SILENCE, {}))
        incidents = pipeline.alert_labels.attach([*pipeline.tracker.open(), *pipeline.silence.silent.values()])
        backlog = recovered.new and self.journal.offset < self._shared.control.ends_at_start.get(self._number, 0)
        notifier.restore(self.source, recovered.outbox, incidents, backlog)
        pipeline.silence.live = not notifier.in_backlog(self.source)
        pipeline.sinks = [self._key_moves, notifier, *self._shared.sinks]

    def _may_be_repeating(self) -> bool:
        return self.journal.offset < self._unscored_from and time.monotonic() <= self._began + MAX_REPEAT_SECONDS

    def _apply_commands(self) -> bool:
        """Carry out new commands. Returns whether any key was affected."""
        affected = False
        for offset, _, note in self._shared.control.since(self._marks.commands):
            if isinstance(note, control.Command):
                count = self.journal.command(note.action, None if note.key is None else [note.key])
                self.committer.notes.append(control.Receipt(note.id, self._number, count))
                if count:
                    affected = True
                    log.info("%s: %s %s", self.source, note.action, "all keys" if note.key is None else repr(note.key))
            self._marks.commands = offset + 1
        return affected

    def _share_memory(self) -> bool:
        """Give up some memory if the topic has gained partitions. Returns whether it has."""
        if self._shared.control.partition_count <= self._sharers:
            return False
        self._sharers = self._shared.control.partition_count
        changed = self.journal.reconfigure(self._shared.config.for_partition(self._sharers))
        if changed:
            log.info("%s now shares its memory with %d others: %s", self.source, self._sharers - 1, changed[0])
        return bool(changed)

    def _release_moved_keys(self) -> None:
        if self._shared.control.partition_count != self._partition_count:
            self._partition_count = self._shared.control.partition_count
            self._key_moves.repartitioned()
        for offset, _, note in self._shared.control.since(self._marks.arrivals):
            if isinstance(note, control.Arrivals):
                self.journal.command("move", self._key_moves.moved(note, self.pipeline.admission.last_seen))
            self._marks.arrivals = offset + 1
