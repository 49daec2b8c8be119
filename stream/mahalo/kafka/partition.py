"""One partition while this process owns it. Recovery and commits run on other threads, one at a time."""

import logging
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future, wait
from copy import copy
from typing import Any, NamedTuple

import numpy as np
from kafka import ConsumerGroupMetadata, TopicPartition

from mahalo.config import Config
from mahalo.errors import ServiceError
from mahalo.incidents.incident import Incident
from mahalo.incidents.similar import Library
from mahalo.kafka import client, control, outputs, store
from mahalo.kafka.recovery import MARKS, OUTBOX, Recovery
from mahalo.kafka.watchdog import Watchdog
from mahalo.kafka.whereabouts import Whereabouts
from mahalo.notify.notifier import Notifier
from mahalo.observe.monitor import Report
from mahalo.pipeline import ENDINGS, Action, Outcome, Pipeline, Sink
from mahalo.records.batch import NO_KEY, Batch, Names
from mahalo.state.journal import BASE, HEAD, Journal, Writes

log = logging.getLogger(__name__)

COMMIT_EVERY = 1.0
COMMIT_LIMIT = 20.0
"""A broker's restart can leave the client waiting in a transaction for ever. A new producer carries on."""
CAUGHT_UP = 5.0
"""A partition has caught up if it has read all that was there this many seconds ago."""
REPLAY_SECONDS, REPLAY_SECONDS_PER_KEY = 1.0, 0.004
"""A round of snapshots begins early once a restart would have to redo this much work. Storing a key costs far less."""
RECOVERIES = threading.Semaphore(4)
"""Each holds a partition's snapshots in memory beside its models."""
NO_RECORDS = Batch((), np.empty((0, 0)), Names.same(NO_KEY, 0), np.empty(0), np.empty(0, np.int64))


class Shared(NamedTuple):
    """What the partitions of one process have in common."""

    config: Config
    sinks: Sequence[Sink]
    library: Library
    notifier: Notifier
    outputs: outputs.Outputs
    lookout: control.Lookout
    watchdog: Watchdog
    compacted: bool
    relearn: bool


class Partition:
    def __init__(self, shared: Shared, id: TopicPartition, delay: float = 0) -> None:
        self._shared, self._id, self.source = shared, id, client.source(id)
        self.journal = Journal(Pipeline(shared.config, self.source, library=shared.library))
        self.live = False
        self.lag, self._work = 0, 0.0
        self._whereabouts, self._partitions = Whereabouts(id.partition), shared.lookout.partitions
        self._store: store.Store | None = None
        self._closed = threading.Event()
        self._writes: Writes = {}
        self._notes: list[control.Note] = []
        self._sent: list[Any] = []
        self._stored: Writes = {}
        self._committed = self._reached = -np.inf
        self._goal: tuple[float, int] | None = None
        self._round_began = self._stored_until = self._born = time.time()
        self._recovery = Recovery(self.journal, id, shared.relearn, shared.lookout.end, self._progress)
        shared.watchdog.expect(f"recovering {self.source}")
        self._task: Future[Any] | None = _in_background(lambda: self._recover(delay))

    def process(self, messages: Sequence[Any]) -> None:
        began = time.thread_time()
        for outcome in self.journal.feed(messages):
            self._shared.outputs.send(self._id, outcome, messages, self._sent)
        self._work += time.thread_time() - began
        self._shared.watchdog.expect(f"reading {self.source}", pending=False)

    def start(self) -> bool:
        """Go live if recovery has finished. Raises whatever made it fail."""
        if not self._settled():
            return False
        shared, recovery, pipeline = self._shared, self._recovery, self.journal.pipeline
        shared.watchdog.expect(f"recovering {self.source}", pending=False)
        shared.notifier.adopt(self.source, recovery.outbox, pipeline.tracker.open(), backlog=recovery.new)
        pipeline.sinks = [self._whereabouts, shared.notifier, *shared.sinks]
        self.journal.applied, self._marks, self._writes = self._applied, recovery.marks, recovery.discarded
        self._born, self.live = self._born if recovery.new else 0, True
        log.info("%s: %d keys, reading from offset %d", self.source, len(pipeline.models), self.journal.offset)
        return True

    def tend(self, position: int, member: ConsumerGroupMetadata) -> None:
        """Do what is due between polls. Raises `ServiceError` if a commit failed, as it does for a former owner."""
        self.journal.offset = position
        caught_up = self._catch_up()
        self._listen(caught_up)
        self._tell(self._shared.notifier.tick(self.source, caught_up))
        if not self._settled():
            if time.monotonic() > self._committed + COMMIT_LIMIT:
                raise ServiceError(f"a commit has not ended in {COMMIT_LIMIT:.0f} s")
            return
        if self._round_is_due():
            self.begin_round()
        if self.journal.round or self._notes or time.monotonic() > self._committed + COMMIT_EVERY:
            self.commit(member)

    def begin_round(self) -> None:
        self._round_began, self._work = time.time(), 0.0
        self.journal.begin_round()

    def commit(self, member: ConsumerGroupMetadata) -> None:
        """Start to store all that has happened, once the outputs that came of it are safe. See `finish`."""
        if self._shared.compacted and self.journal.pipeline.roster.changed:
            self.begin_round()  # A compacted topic cannot be replayed, so no key may lag behind the offset.
        self._writes |= self.journal.checkpoint()
        while self._shared.compacted and self.journal.round:
            self._writes |= self.journal.checkpoint()
        self._writes |= {MARKS: copy(self._marks), OUTBOX: self._shared.notifier.export(self.source)}
        self._notes += self._whereabouts.announcements(self.journal.pipeline.roster.clock)
        self._committed = time.monotonic()
        writes = {name: value for name, value in self._writes.items() if self._stored.get(name, ...) != value}
        notes, sent, offset, began = self._notes, self._sent, self.journal.offset, self._round_began
        self._writes, self._notes, self._sent = {}, [], []

        def commit() -> tuple[Writes, list[control.Note]] | None:
            outputs.acknowledged(sent)
            assert self._store
            if not self._store.commit(writes, notes, (offset, member)):
                return writes, notes
            self._stored |= {name: writes[name] for name in (HEAD, MARKS, OUTBOX) if name in writes}
            self._stored_until = began if BASE in writes else self._stored_until
            self._shared.watchdog.expect(f"committing {self.source}", pending=False)
            return None

        if writes or notes:
            self._shared.watchdog.expect(f"committing {self.source}")
            self._task = _in_background(commit)

    def finish(self, deadline: float) -> bool:
        """Wait until the commit under way has ended, or the monotonic clock reaches `deadline`."""
        if self._task:
            wait([self._task], max(deadline - time.monotonic(), 0))
        return self._settled()

    def report(self) -> Report:
        pipeline, silent = self.journal.pipeline, self._shared.notifier.silent(self.source)
        if not (pipeline.roster.changed or self.journal.round or self._task):
            self._stored_until = time.time()
        return Report(
            pipeline.models.census(), pipeline.tracker.open() + silent, len(silent), self.lag, self._stored_until
        )

    def close(self) -> None:
        self._closed.set()
        self._shared.notifier.release(self.source)
        self._shared.watchdog.expect(f"reading {self.source}", pending=False)
        _in_background(self._let_go)

    def _let_go(self) -> None:
        wait([self._task] if self._task else [], client.PATIENCE)
        if self._store:
            self._store.close()

    def _recover(self, delay: float) -> None:
        self._closed.wait(delay)
        while not RECOVERIES.acquire(timeout=1):
            self._progress()
        try:
            self._store = store.Store(self._shared.config, self._id)
            self._recovery.run(self._store)
        finally:
            RECOVERIES.release()

    def _progress(self) -> None:
        if self._closed.is_set():
            raise ServiceError(f"{self.source} has gone to another member")
        self._shared.watchdog.progress(f"recovering {self.source}")

    def _settled(self) -> bool:
        """Whether no task is running. What a commit could not store is kept for the next."""
        if self._task and self._task.done():
            task, self._task = self._task, None
            if unstored := task.result():
                self._writes, self._notes = unstored[0] | self._writes, unstored[1] + self._notes
        return self._task is None

    def _catch_up(self) -> bool:
        asked, ends = self._shared.lookout.ends
        if self._id in ends:
            self.lag = max(ends[self._id] - self.journal.offset, 0)
            self._goal = (asked, ends[self._id]) if not self.lag or not self._goal else self._goal
        if self._goal and self.journal.offset >= self._goal[1]:
            self._reached, self._goal = self._goal[0], None
        self._shared.watchdog.expect(f"reading {self.source}", pending=self.lag > 0)
        return time.monotonic() - self._reached < CAUGHT_UP

    def _listen(self, caught_up: bool) -> None:
        lookout, marks = self._shared.lookout, self._marks
        if lookout.partitions != self._partitions:
            self._partitions = lookout.partitions
            self._whereabouts.repartitioned()
        for offset, _, note in lookout.since(marks.commands):
            if isinstance(note, control.Command):
                count = self.journal.command(note.action, None if note.key is None else [note.key])
                self._notes.append(control.Receipt(note.id, self._id.partition, count))
                if count:
                    log.info("%s: %s %s", self.source, note.action, "all keys" if note.key is None else repr(note.key))
            marks.commands = offset + 1
        # Only a partition that has read everything can tell that a key has left it.
        for offset, _, note in lookout.since(marks.arrivals) if caught_up else ():
            if isinstance(note, control.Arrivals):
                self.journal.command("move", self._whereabouts.moved(note, self.journal.pipeline.roster.seen))
            marks.arrivals = offset + 1

    def _round_is_due(self) -> bool:
        journal, changed = self.journal, len(self.journal.pipeline.roster.changed)
        if journal.round or not (changed or journal.offset != journal.floor):
            return False
        # A new group stores sooner at first, so that `mahalo inspect` has something to show.
        interval = min(self._shared.config.state.snapshot_every, max(self._round_began - self._born, 5))
        long = self._work > REPLAY_SECONDS + REPLAY_SECONDS_PER_KEY * changed
        return long or time.time() > self._round_began + interval

    def _applied(self, action: Action, key: str, resolved: list[Incident]) -> None:
        self._shared.notifier.send(resolved)
        if action in ENDINGS:
            resolved = resolved + self._shared.notifier.forget(self.source, key, ENDINGS[action])
        if action in ("reset", "expire"):
            self._whereabouts.forget(key)
        self._tell(resolved)

    def _tell(self, incidents: list[Incident]) -> None:
        """Show the sinks incidents that no record caused. The notifier has them already."""
        if incidents:
            outcome = Outcome(self.source, NO_RECORDS, self.journal.pipeline.models.process(NO_RECORDS), incidents)
            for sink in self._shared.sinks:
                sink(outcome)


def _in_background(work: Callable[[], Any]) -> Future[Any]:
    """Unlike an executor's, this thread cannot keep the process alive when the client hangs."""
    future: Future[Any] = Future()

    def run() -> None:
        try:
            future.set_result(work())
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future
