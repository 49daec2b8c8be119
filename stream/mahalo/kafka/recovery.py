"""Brings a partition back to where its last owner committed, and deals with state or offsets that cannot be used."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import msgspec
from kafka import TopicPartition
from msgspec.structs import replace

from mahalo.config import Config
from mahalo.errors import UserError
from mahalo.kafka import client, control, store
from mahalo.state.journal import BASE, HEAD, KEY, Head, Journal, Writes
from mahalo.state.snapshot import Base, Key, UnusableState, loads

log = logging.getLogger(__name__)

MARKS, OUTBOX = "marks", "outbox"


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
    """`run` fills the journal and the public attributes. With `relearn`, unusable state is discarded, not refused.

    `heard` is how far this process has read the control topic.
    """

    def __init__(
        self, journal: Journal, partition: TopicPartition, relearn: bool, heard: int, progress: Callable[[], None]
    ) -> None:
        self._journal, self._partition, self._relearn, self._progress = journal, partition, relearn, progress
        self._heard = heard
        self._config: Config = journal.pipeline.config
        self._source = journal.pipeline.source
        self.outbox: dict[str, Any] = {}
        self.discarded: Writes = {}
        self.new = True

    def run(self, state: store.Store) -> None:
        config, partition, journal = self._config, self._partition, self._journal
        names = [partition.topic, control.topic(config), store.topic(config)]
        with client.admin(config.kafka) as cluster, client.explained(f"describe topic {partition.topic}"):
            found = {description["name"]: description for description in cluster.describe_topics(names)}
        if len(found[names[2]]["partitions"]) <= partition.partition:
            store.prepare(config, len(found[partition.topic]["partitions"]))
        topic_id, control_id = (found[name].get("topic_id") for name in names[:2])
        self.marks = Marks(client.group(config), partition.topic, topic_id, control_id)
        head = self._load(state.take(self._progress))
        if self.marks.control_id != control_id:
            self.marks = replace(self.marks, control_id=control_id, commands=0, arrivals=0)
        reader = client.consumer(config.kafka, group_id=self.marks.group, fetch_max_wait_ms=50)
        with reader, client.explained(f"read {self._source} in group {self.marks.group}"):
            reader.assign([partition])
            start, end = (offsets[partition] for offsets in client.bounds(reader, [partition]))
            wanted = reader.committed(partition, timeout_ms=30_000)
            if head and (self.marks.topic_id != topic_id or head.offset > end):
                log.error("%s was recreated or cut short; its baselines carry on from its first message", self._source)
                self.marks.topic_id, wanted = topic_id, start
            elif head:
                if journal.floor < start:
                    lost = f"{self._source} lost offsets {journal.floor} to {start - 1} to retention"
                    log.error("%s before they were all learned or scored; its baselines carry on without them", lost)
                reader.seek(partition, max(journal.floor, start))
                for _, messages in client.read_until(reader, {partition: head.offset}):
                    for _ in journal.feed(messages):
                        self._progress()
        if head:
            journal.recovered(head.offset, config)
        elif wanted is not None:
            log.warning("%s has no stored baselines; they are learned from offset %d on", self._source, wanted)
        wanted = min(max(start, journal.offset if wanted is None else wanted), end)
        if head and wanted != head.offset:
            log.warning("%s moves from offset %d to %d", self._source, head.offset, wanted)
            journal.begin_round()  # A replay cannot cross the jump, so everything before it must be stored.
            while journal.round:
                state.commit(journal.checkpoint())
                self._progress()
        if not head or wanted != head.offset:
            journal.offset = wanted
            journal.begin_round()

    def _load(self, snapshots: dict[str, bytes]) -> Head | None:
        if not snapshots:
            return None
        self.new, head = False, None
        self.marks.commands = self.marks.arrivals = self._heard  # If the marks are lost, old commands must not recur.
        with self._guard([MARKS]):
            marks = loads(snapshots.get(MARKS, b""), Marks)
            if (marks.group, marks.topic) != (self.marks.group, self.marks.topic):
                owner = f"group {marks.group} reading {marks.topic}"
                raise UserError(
                    f"topic {store.topic(self._config)} holds the state of {owner}; set another state.topic"
                )
            self.marks = marks
        with self._guard([OUTBOX]):
            self.outbox = loads(snapshots[OUTBOX], dict[str, Any]) if OUTBOX in snapshots else {}
        with self._guard([name for name in snapshots if name.startswith(KEY)]):
            base = loads(snapshots.get(BASE, b""), Base)
            base.check(self._config)
            stored = loads(snapshots.get(HEAD, b""), Head)
            self._journal.restore(stored, base)
            head = stored
        if head:
            for name in [name for name in snapshots if name.startswith(KEY)]:
                with self._guard([name]):
                    self._journal.restore_key(loads(snapshots.pop(name), Key))
                self._progress()
        return head

    @contextmanager
    def _guard(self, names: list[str]) -> Iterator[None]:
        """If the block meets unusable state, refuse to go on, or discard the snapshots with these names."""
        try:
            yield
        except UnusableState as error:
            what = f"{names[0]!r} in " if len(names) == 1 else ""
            problem = f"cannot use {what}the state of {self._source}: {error}"
            if not self._relearn:
                advice = "Nothing was changed. To discard what cannot be used and learn it again: mahalo run --relearn"
                raise UserError(f"{problem}. {advice}") from None
            log.warning("%s; discarding it", problem)
            self.discarded |= dict.fromkeys(names)
