"""Brings a partition back to where its last owner committed, and deals with state or offsets that cannot be used."""

import logging
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import msgspec
from kafka import TopicPartition

from mahalo.errors import ServiceError, UserError
from mahalo.kafka import client, control, store
from mahalo.pipeline import Pipeline
from mahalo.service.committer import in_background
from mahalo.service.journal import BASE, HEAD, KEY, Head, Journal, Writes
from mahalo.state.snapshot import Base, Key, UnusableState, loads

log = logging.getLogger(__name__)

MARKS, OUTBOX = "marks", "outbox"
_TURNS = threading.Semaphore(4)  # Each recovery holds a partition's snapshots in memory beside its models.


class Marks(msgspec.Struct):
    """Whose state this is, and how far it has read the control topic for commands and for arrivals."""

    group: str
    topic: str
    topic_id: str | None
    control_id: str | None
    """A topic's id changes when it is created again, and its offsets then mean something else."""
    commands: int = 0
    arrivals: int = 0


class Recovery:
    """Runs on its own thread after `delay`. The public attributes are ready once `task` has succeeded.

    With `relearn`, unusable state is discarded, not refused.
    """

    def __init__(
        self, pipeline: Pipeline, id: TopicPartition, relearn: bool, delay: float, alive: Callable[[], None]
    ) -> None:
        self._config, self._source = pipeline.config, pipeline.source
        self._id, self._relearn, self._alive, self._cancelled = id, relearn, alive, threading.Event()
        self.journal, self.new = Journal(pipeline), True
        self.marks: Marks
        self.outbox: dict[str, Any] = {}
        self.discarded: Writes = {}
        self.reach = 0
        """No former owner has scored anything from this offset on."""
        self.task = in_background(lambda: self._take_turn(delay))

    def cancel(self) -> None:
        self._cancelled.set()
        self.task.add_done_callback(lambda task: None if task.exception() else self.store.close())

    def _take_turn(self, delay: float) -> None:
        self._cancelled.wait(delay)
        while not _TURNS.acquire(timeout=1):
            self._progress()
        try:
            self.store = store.Store(self._config, self._id)
            try:
                self._recover()
            except BaseException:
                self.store.close()
                raise
        finally:
            _TURNS.release()

    def _progress(self) -> None:
        if self._cancelled.is_set():
            raise ServiceError(f"{self._source} has gone to another member")
        self._alive()

    def _recover(self) -> None:
        now, journal = self._describe(), self.journal
        head = self._load(self.store.take(self._progress), now)
        reader = client.consumer(self._config.kafka, group_id=now.group, fetch_max_wait_ms=50)
        with reader, client.explained(f"read {self._source} in group {now.group}"):
            reader.assign([self._id])
            start, end = (offsets[self._id] for offsets in client.bounds(reader, [self._id]))
            wanted = reader.committed(self._id, timeout_ms=30_000)
            if head and (self.marks.topic_id != now.topic_id or head.offset > end):
                log.error("%s was recreated or cut short; its baselines carry on from its first message", self._source)
                wanted = start
            elif head:
                self._replay(reader, start, head.offset)
        if head:
            journal.recovered(head.offset, self._config)
            self.reach = end
        elif wanted is not None:
            log.warning("%s has no stored baselines; they are learned from offset %d on", self._source, wanted)
        wanted = min(max(start, journal.offset if wanted is None else wanted), end)
        if head and wanted != head.offset:
            log.warning("%s moves from offset %d to %d", self._source, head.offset, wanted)
            journal.begin_round()  # A replay cannot cross the jump, so everything before it must be stored.
            while journal.round:
                self.store.commit(journal.checkpoint())
                self._progress()
        if not head or wanted != head.offset:
            journal.offset = wanted
            journal.begin_round()
        if self.marks.control_id == now.control_id:
            now.commands, now.arrivals = self.marks.commands, self.marks.arrivals
        self.marks = now

    def _describe(self) -> Marks:
        config = self._config
        names = [self._id.topic, control.topic(config), store.topic(config)]
        with client.admin(config.kafka) as cluster, client.explained(f"describe topic {self._id.topic}"):
            found = {description["name"]: description for description in cluster.describe_topics(names)}
        records, notes, state = (found[name] for name in names)
        if len(state["partitions"]) <= self._id.partition:
            store.prepare(config, len(records["partitions"]))
        return Marks(client.group(config), self._id.topic, records.get("topic_id"), notes.get("topic_id"))

    def _load(self, snapshots: dict[str, bytes], now: Marks) -> Head | None:
        self.marks, self.new, head = now, not snapshots, None
        if self.new:
            return None
        keys = [name for name in snapshots if name.startswith(KEY)]
        with self._guard([OUTBOX]):
            self.outbox = loads(snapshots[OUTBOX], dict[str, Any]) if OUTBOX in snapshots else {}
        with self._guard(keys):
            self.marks = loads(snapshots.get(MARKS, b""), Marks)
            if (self.marks.group, self.marks.topic) != (now.group, now.topic):
                owner = f"group {self.marks.group} reading {self.marks.topic}"
                raise UserError(f"topic {store.topic(self._config)} has the state of {owner}; set another state.topic")
            base, stored = loads(snapshots.get(BASE, b""), Base), loads(snapshots.get(HEAD, b""), Head)
            base.check(self._config)
            self.journal.restore(stored, base)
            head = stored
        for name in keys if head else ():
            with self._guard([name], f"the snapshot of key {name.removeprefix(KEY)!r} in"):
                self.journal.restore_key(loads(snapshots.pop(name), Key))
            self._progress()
        return head

    def _replay(self, reader: Any, start: int, end: int) -> None:
        if self.journal.floor < start:
            lost = f"{self._source} lost offsets {self.journal.floor} to {start - 1} to retention"
            log.error("%s before they were all learned or scored; its baselines carry on without them", lost)
        reader.seek(self._id, max(self.journal.floor, start))
        for _, messages in client.read_until(reader, {self._id: end}):
            for _ in self.journal.feed(messages):
                self._progress()

    @contextmanager
    def _guard(self, names: list[str], what: str = "the state of") -> Iterator[None]:
        """If the block meets unusable state, refuse to go on, or discard the snapshots with these names."""
        try:
            yield
        except UnusableState as error:
            problem = f"cannot use {what} {self._source}: {error}"
            if not self._relearn:
                advice = "Nothing was changed. To discard what cannot be used and learn it again: mahalo run --relearn"
                raise UserError(f"{problem}. {advice}") from None
            log.warning("%s; discarding it", problem)
            self.discarded |= dict.fromkeys(names)
