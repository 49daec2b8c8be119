"""Decides when a partition's journal is stored, and stores it while scoring goes on."""

import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import Any, TypeVar

from kafka import ConsumerGroupMetadata

from mahalo.errors import ServiceError
from mahalo.kafka import control, outputs
from mahalo.kafka.store import Store
from mahalo.service.journal import BASE, KEY, Journal, Writes

COMMIT_EVERY = 1.0
COMMIT_LIMIT = 20.0
"""The client's transactions have no timeout. After this many seconds a new producer carries on."""
FIRST_ROUND = 5.0
REPLAY_SECONDS, REPLAY_SECONDS_PER_KEY = 1.0, 0.004
"""A round begins early once a restart would have to redo this much work. Storing a key costs far less."""

T = TypeVar("T")


class Committer:
    """One commit is under way at a time. What is put in `writes`, `notes` and `sent` goes with the next."""

    def __init__(self, journal: Journal, store: Store, replayable: bool, new: bool) -> None:
        self._journal, self._store, self._replayable = journal, store, replayable
        self.writes: Writes = {}
        self.notes: list[control.Note] = []
        self.sent: list[Any] = []
        """Outputs, which the broker must acknowledge before their input is committed."""
        self.work = 0.0
        """Seconds of processing since the last round began."""
        self.failing = True
        """Whether no commit has succeeded yet, or the latest to end did not."""
        self._stored: Writes = {}
        self._under_way: tuple[Future[bool], Writes, list[control.Note]] | None = None
        self._began = 0.0
        self._round_began = self._stored_until = time.time()
        # A new group's rounds start early and grow apart, so that `mahalo inspect` soon has something to show.
        self._born = self._round_began if new else 0.0

    def due(self) -> bool:
        """Whether to commit now. Raises `ServiceError` if the last commit failed, as it does for a former owner."""
        if not self.finish(deadline=0):
            if time.monotonic() > self._began + COMMIT_LIMIT:
                raise ServiceError(f"a commit has not ended in {COMMIT_LIMIT:.0f} s")
            return False
        pipeline = self._journal.pipeline
        interval = min(pipeline.config.state.snapshot_every, max(self._round_began - self._born, FIRST_ROUND))
        costly = self.work > REPLAY_SECONDS + REPLAY_SECONDS_PER_KEY * len(pipeline.roster.changed)
        if not self._journal.round and (costly or time.time() > self._round_began + interval):
            self.begin_round()
        return bool(self._journal.round or self.notes) or time.monotonic() > self._began + COMMIT_EVERY

    def begin_round(self) -> None:
        """Unless there is nothing to store."""
        if self._journal.pipeline.roster.changed or self._journal.offset != self._journal.floor:
            self._round_began, self.work = time.time(), 0.0
            self._journal.begin_round()

    def commit(self, member: ConsumerGroupMetadata) -> None:
        if not self._replayable:  # Then no key may lag behind the offset.
            self.begin_round()
        self.writes |= self._journal.checkpoint()
        while not self._replayable and self._journal.round:
            self.writes |= self._journal.checkpoint()
        writes = {name: value for name, value in self.writes.items() if self._stored.get(name, ...) != value}
        notes, sent, offset = self.notes, self.sent, self._journal.offset
        self.writes, self.notes, self.sent, self._began = {}, [], [], time.monotonic()

        def store() -> bool:
            outputs.acknowledged(sent)
            return self._store.commit(writes, notes, (offset, member))

        if writes or notes:
            self._under_way = in_background(store), writes, notes

    def finish(self, deadline: float) -> bool:
        """Wait for the commit under way until the monotonic clock reaches `deadline`. Returns whether it has ended."""
        if self._under_way:
            task, writes, notes = self._under_way
            if not wait([task], max(deadline - time.monotonic(), 0)).done:
                return False
            self._under_way = None
            self.failing = not task.result()
            if self.failing:
                self.writes, self.notes = writes | self.writes, notes + self.notes
            else:
                self._stored |= {name: value for name, value in writes.items() if not name.startswith(KEY)}
                self._stored_until = self._round_began if BASE in writes else self._stored_until
        return True

    def settle(self) -> None:
        """Wait for the commit under way. Raises `ServiceError` unless it succeeds."""
        if self._under_way and (not self.finish(self._began + COMMIT_LIMIT) or self.failing):
            raise ServiceError("the commit of a command did not succeed")

    def stored_until(self) -> float:
        """When every key was last known to be stored, in Unix seconds."""
        if not (self._journal.pipeline.roster.changed or self._journal.round or self._under_way or self.failing):
            self._stored_until = time.time()
        return self._stored_until


def in_background(work: Callable[[], T]) -> Future[T]:
    """Unlike an executor's, this thread cannot keep the process alive when the client hangs."""
    future: Future[T] = Future()

    def run() -> None:
        try:
            future.set_result(work())
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future
