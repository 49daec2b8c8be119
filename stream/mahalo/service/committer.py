"""Decides when a partition's journal is stored, and stores it while scoring goes on."""

import math
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import Any, NamedTuple, TypeVar, cast

from mahalo.errors import ServiceError
from mahalo.kafka import control, outputs
from mahalo.kafka.group import Membership
from mahalo.kafka.store import BASE, HEAD, KEY, StateStore, Writes
from mahalo.service.journal import Head, Journal

COMMIT_EVERY = 1.0
"""In seconds, and so about how much output a crash repeats."""
COMMIT_LIMIT = 20.0
"""The client's transactions have no timeout. After this many seconds a new producer carries on."""
FIRST_ROUND = 5.0
"""A new group's rounds start this many seconds in and grow apart, so that `mahalo inspect` soon has something."""
REPLAY_SECONDS = 1.0
REPLAY_SECONDS_PER_KEY = 0.004
"""A round begins early once a restart would have to redo this much work. Storing a key costs far less."""

T = TypeVar("T")


class _Commit(NamedTuple):
    task: Future[bool]
    writes: Writes
    notes: list[control.Note]


class Committer:
    """One commit is under way at a time. What is put in `writes`, `notes` and `sent` goes with the next."""

    def __init__(self, journal: Journal, store: StateStore, *, replayable: bool, new: bool) -> None:
        self.writes: Writes = {}
        self.notes: list[control.Note] = []
        self.sent: list[Any] = []
        """Outputs, which the broker must acknowledge before their input is committed."""
        self.work = 0.0
        """Seconds of processing since the last round began."""
        self.failing = True
        """Whether no commit has succeeded yet, or the latest to end did not."""
        self.has_stored_all = False
        """Whether every key has been stored, or has had nothing to store, at some time since the recovery."""
        self._journal = journal
        self._store = store
        self._replayable = replayable
        self._stored: Writes = {}
        """The latest of each snapshot that is not a key's, so that it is written only when it changes."""
        self._under_way: _Commit | None = None
        self._commit_began = 0.0
        self._round_began = min(journal.floor_time or math.inf, time.time())
        self._stored_until = self._round_began
        self._group_began = self._round_began if new else 0.0

    def due(self) -> bool:
        """Whether to commit now. Raises `ServiceError` if the last commit failed, as it does for a former owner."""
        if not self.finish(deadline=0):
            if time.monotonic() > self._commit_began + COMMIT_LIMIT:
                raise ServiceError(f"a commit has not ended in {COMMIT_LIMIT:.0f} s")
            return False
        if not self._journal.round and self._round_is_due():
            self.begin_round()
        return self.busy() or time.monotonic() > self._commit_began + COMMIT_EVERY

    def busy(self) -> bool:
        """Whether the next commit should follow the last one at once."""
        return bool(self._journal.round or self.notes)

    def begin_round(self) -> None:
        """Unless there is nothing to store."""
        if self._journal.changed or self._journal.offset != self._journal.floor:
            self._round_began = time.time()
            self.work = 0.0
            self._journal.begin_round()

    def commit(self, membership: Membership) -> None:
        """Start a commit in the background. The one before must have ended."""
        self._checkpoint()
        writes = {name: value for name, value in self.writes.items() if not self._is_stored(name, value)}
        notes = self.notes
        sent = self.sent
        offset = self._journal.offset
        self.writes = {}
        self.notes = []
        self.sent = []
        self._commit_began = time.monotonic()

        def store() -> bool:
            outputs.wait_for_acknowledgements(sent)
            return self._store.commit(writes, notes, (offset, membership))

        if writes or notes:
            self._under_way = _Commit(in_background(store), writes, notes)

    def finish(self, deadline: float) -> bool:
        """Wait for the commit under way until the monotonic clock reaches `deadline`. Returns whether it has ended."""
        commit = self._under_way
        if commit is None:
            return True
        if not wait([commit.task], max(deadline - time.monotonic(), 0)).done:
            return False
        self._under_way = None
        self.failing = not commit.task.result()
        if self.failing:  # A rebalance came in between, so the next commit carries it all.
            self.writes = commit.writes | self.writes
            self.notes = commit.notes + self.notes
        else:
            self._stored |= {name: value for name, value in commit.writes.items() if not name.startswith(KEY)}
            if BASE in commit.writes:
                self._stored_until = cast(Head, commit.writes[HEAD]).floor_time
            self.has_stored_all |= BASE in commit.writes or not (self._journal.changed or self._journal.round)
        return True

    def require_success(self) -> None:
        """Wait for the commit under way. Raises `ServiceError` unless it succeeds."""
        if self._under_way and (not self.finish(self._commit_began + COMMIT_LIMIT) or self.failing):
            raise ServiceError("the commit of a command did not succeed")

    def stored_until(self) -> float:
        """When every key was last known to be stored, in Unix seconds."""
        if not (self._journal.changed or self._journal.round or self._under_way or self.failing):
            self._stored_until = time.time()
        return self._stored_until

    def _round_is_due(self) -> bool:
        group_age = self._round_began - self._group_began
        interval = min(self._journal.pipeline.config.state.snapshot_every, max(group_age, FIRST_ROUND))
        replay_is_costly = self.work > REPLAY_SECONDS + REPLAY_SECONDS_PER_KEY * len(self._journal.changed)
        return replay_is_costly or time.time() > self._round_began + interval

    def _checkpoint(self) -> None:
        if self._replayable:
            self.writes |= self._journal.checkpoint()
            return
        # Without a replay no key may lag behind the offset, so one commit holds a whole round.
        self.begin_round()
        self.writes |= self._journal.checkpoint()
        while self._journal.round:
            self.writes |= self._journal.checkpoint()

    def _is_stored(self, name: str, value: object) -> bool:
        return name in self._stored and self._stored[name] == value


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
