"""Brings a partition back to where its last owner committed, and deals with state or offsets that cannot be used."""

import logging
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import msgspec
import numpy as np

from mahalo.errors import ServiceError, UserError
from mahalo.kafka import control, names, store
from mahalo.kafka.cluster import Cluster, PartitionReader
from mahalo.kafka.messages import decode
from mahalo.kafka.store import BASE, HEAD, KEY, MARKS, OUTBOX, StateStore, Writes
from mahalo.pipeline import Pipeline
from mahalo.records.messages import Decoder
from mahalo.service.committer import in_background
from mahalo.service.journal import Head, Journal
from mahalo.state.snapshot import Base, Key, UnusableState, loads

log = logging.getLogger(__name__)

RELEARN_ADVICE = "To discard what cannot be used and learn it again: mahalo run --relearn"
CONCURRENT_RECOVERIES = 4
"""Each holds a partition's snapshots in memory beside its models."""
_TURNS = threading.Semaphore(CONCURRENT_RECOVERIES)


class Marks(msgspec.Struct):
    """Whose state this is, and how far it has read the control topic for commands and for arrivals."""

    group: str
    topic: str
    topic_id: str | None
    control_id: str | None
    """A topic's id changes when it is created again, and its offsets then mean something else."""
    commands: int = 0
    arrivals: int = 0


def load_base(journal: Journal, snapshots: dict[str, bytes]) -> tuple[Marks, Head]:
    """Take a new journal back to its floor, unless the snapshots cannot be used with its config."""
    config = journal.pipeline.config
    marks = loads(snapshots.get(MARKS, b""), Marks)
    if (marks.group, marks.topic) != (names.group(config), names.input_topic(config)):
        owner = f"group {marks.group} reading {marks.topic}"
        raise UserError(f"topic {store.topic(config)} has the state of {owner}; set another state.topic")
    base = loads(snapshots.get(BASE, b""), Base)
    head = loads(snapshots.get(HEAD, b""), Head)
    base.check(config)
    journal.restore(head, base)
    return marks, head


class Recovery:
    """Runs on its own thread after `delay`. The public attributes are ready once `task` has succeeded.

    With `relearn`, unusable state is learned again, not refused. `on_progress` is called whenever it gets further.
    """

    def __init__(
        self,
        cluster: Cluster,
        pipeline: Pipeline,
        partition: int,
        *,
        relearn: bool,
        delay: float,
        on_progress: Callable[[], None],
    ) -> None:
        self.journal = Journal(pipeline)
        self.store: StateStore
        self.marks: Marks
        self.new = True
        """Whether there is nothing to carry on from."""
        self.outbox: dict[str, Any] = {}
        self.first_writes: Writes = {}
        """What must go with the first commit, in place of the snapshots that could not be used."""
        self.unscored_from = 0
        """No former owner has scored anything from this offset on."""
        self._cluster = cluster
        self._config = pipeline.config
        self._source = pipeline.source
        self._partition = partition
        self._relearn = relearn
        self._on_progress = on_progress
        self._cancelled = threading.Event()
        self.task = in_background(lambda: self._run(delay))

    def cancel(self) -> None:
        self._cancelled.set()
        self.task.add_done_callback(lambda task: None if task.exception() else self.store.close())

    def _run(self, delay: float) -> None:
        self._cancelled.wait(delay)
        with self._turn():
            self.store = StateStore(self._cluster, self._config, self._partition)
            try:
                self._recover()
            except BaseException:
                self.store.close()
                raise

    @contextmanager
    def _turn(self) -> Iterator[None]:
        while not _TURNS.acquire(timeout=1):
            self._progress()
        try:
            yield
        finally:
            _TURNS.release()

    def _progress(self) -> None:
        if self._cancelled.is_set():
            raise ServiceError(f"{self._source} has gone to another member")
        self._on_progress()

    def _recover(self) -> None:
        current = self._current_marks()
        head = self._load(self.store.take(self._progress), current)
        with self._cluster.reader(current.topic, self._partition, group=current.group) as reader:
            start, end = reader.bounds()
            wanted = reader.committed()
            if head and (self.marks.topic_id != current.topic_id or head.offset > end):
                log.error("%s was recreated or cut short; its baselines carry on from its first message", self._source)
                wanted = start
            elif head:
                self._relearn_keys(reader, start, head)
                self._replay(reader, start, head.offset)
            elif wanted is None:
                self.new = True
            elif not self.new:
                self._relearn_all(reader, start, min(wanted, end))
        if head:
            if changed := self.journal.recovered(head.offset, self._config):
                log.warning("%s: settings change at offset %d: %s", self._source, head.offset, "; ".join(changed))
            self.unscored_from = end
        elif self.new and wanted is not None:
            log.warning("%s has no stored baselines; they are learned from offset %d on", self._source, wanted)

        offset = self.journal.offset if wanted is None else wanted
        offset = min(max(offset, start), end)
        if head is None:
            self._start_at(offset)
        elif offset != head.offset:
            log.warning("%s moves from offset %d to %d", self._source, head.offset, offset)
            self._store_every_key()  # A replay cannot cross the jump.
            self._start_at(offset)

        if self.marks.control_id == current.control_id:
            current.commands = self.marks.commands
            current.arrivals = self.marks.arrivals
        self.marks = current

    def _current_marks(self) -> Marks:
        """The marks of a partition that has read nothing. If the input has grown, the state topic follows first."""
        config = self._config
        input_topic = names.input_topic(config)
        topics = self._cluster.describe([input_topic, control.topic(config), store.topic(config)])
        if topics[store.topic(config)].partitions <= self._partition:
            store.prepare(self._cluster, config, topics[input_topic].partitions)
        return Marks(names.group(config), input_topic, topics[input_topic].id, topics[control.topic(config)].id)

    def _load(self, snapshots: dict[str, bytes], current: Marks) -> Head | None:
        """Restore the journal to its floor. Returns the head, unless there is no state to carry on from."""
        self.marks = current
        self.new = not snapshots
        if self.new:
            return None
        with suppress(UnusableState):  # Even if all else is discarded, no command must be carried out twice.
            self.marks = loads(snapshots.get(MARKS, b""), Marks)
        if OUTBOX in snapshots:
            with self._if_unusable_discard([OUTBOX]):
                self.outbox = loads(snapshots[OUTBOX], dict[str, Any])
        keys = [name for name in snapshots if name.startswith(KEY)]
        head = None
        with self._if_unusable_discard(keys):
            self.marks, head = load_base(self.journal, snapshots)
        if head is None:
            return None
        for name in keys:
            with self._if_unusable_discard([name], f"the snapshot of key {name.removeprefix(KEY)!r} in"):
                self.journal.restore_key(loads(snapshots.pop(name), Key))
            self._progress()
        return head

    def _replay(self, reader: PartitionReader, start: int, end: int) -> None:
        floor = self.journal.floor
        if floor < start:
            lost = f"{self._source} lost offsets {floor} to {start - 1} to retention"
            log.error("%s before they were all learned or scored; its baselines carry on without them", lost)
        for messages in reader.read(max(floor, start), end):
            for _ in self.journal.feed(messages):
                self._progress()

    def _relearn_all(self, reader: PartitionReader, start: int, end: int) -> None:
        """Like a replay, this writes no result and tells no receiver."""
        log.info("%s: learning again from offsets %d to %d", self._source, start, end)
        self._start_at(start)
        self.first_writes |= self.journal.checkpoint()  # After a crash, the next owner replays from here too.
        self._replay(reader, start, end)

    def _relearn_keys(self, reader: PartitionReader, start: int, head: Head) -> None:
        """Make the discarded keys' snapshots anew, as of the head, from their own records."""
        keys = {name.removeprefix(KEY) for name in self.first_writes if name.startswith(KEY)}
        if not keys:
            return
        pipeline = Pipeline(self._config, self._source)
        decoder = Decoder(self._config.input)
        for messages in reader.read(start, head.offset):
            for records in decode(decoder, messages):
                for batch, timestamps in pipeline.assembler.process(*records):
                    rows = np.flatnonzero(np.array([name in keys for name in batch.keys.names])[batch.keys.codes])
                    pipeline.process(batch.take(rows), None if timestamps is None else timestamps[rows])
            self._progress()
        for name in filter(pipeline.has_state, keys):
            key = pipeline.export(name, head.offset, head.serial)
            self.first_writes[KEY + name] = key
            self.journal.restore_key(key)

    def _store_every_key(self) -> None:
        self.journal.begin_round()
        while self.journal.round:
            self.store.commit(self.first_writes | self.journal.checkpoint())
            self.first_writes = {}
            self._progress()

    def _start_at(self, offset: int) -> None:
        """The round makes this offset the floor with the first commit."""
        self.journal.offset = offset
        self.journal.begin_round()

    @contextmanager
    def _if_unusable_discard(self, snapshots: list[str], what: str = "the state of") -> Iterator[None]:
        """If the block meets unusable state, discard these snapshots. Without `relearn`, refuse to go on instead."""
        try:
            yield
        except UnusableState as error:
            problem = f"cannot use {what} {self._source}: {error}"
            if not self._relearn:
                raise UserError(f"{problem}. Nothing was changed. {RELEARN_ADVICE}") from None
            log.warning("%s; discarding it", problem)
            self.first_writes |= dict.fromkeys(snapshots)
