"""Makes a partition's pipeline recoverable: a few keys are stored with each commit, and a restart replays the rest.

Keys are stored in rounds. A round stores every key that changed before it began, then a `Base` with the offset at which
it began: the floor. Each commit stores a `Head`: the offset reached, and the edits since the floor. To recover, load
the keys, then feed the messages from the floor to the head; each key skips what its own snapshot already holds.
"""

import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise
from operator import attrgetter
from typing import Any

import msgspec
import numpy as np

from mahalo.arrays import Floats
from mahalo.config import Config
from mahalo.incidents.incident import Incident
from mahalo.pipeline import Action, Outcome, Pipeline
from mahalo.records.batch import Batch
from mahalo.records.messages import Decoder
from mahalo.state.snapshot import Base, Key, Settings, settings_of, with_settings

HEAD, BASE, KEY = "head", "base", "key/"
FUTURE = 3600
"""A timestamp more seconds ahead than this does not move the clock, or one bad producer would expire every key."""
COMMIT_KEYS, COMMIT_BYTES = 100, 4 << 20
"""A commit stores at most about this much, so that scoring never waits long for the copies."""

Writes = dict[str, object]
"""Snapshots by name. None deletes one."""


class Edit(msgspec.Struct):
    """A command, or new settings, that took effect just before the message at `offset`."""

    offset: int
    serial: int
    action: Action | None = None
    keys: list[str] | None = None
    """None is every key."""
    settings: Settings | None = None


class Head(msgspec.Struct):
    offset: int
    serial: int
    edits: list[Edit]
    clock: float


class Journal:
    """`applied` hears of each key that is edited or expires, with the incident that this resolves."""

    def __init__(self, pipeline: Pipeline) -> None:
        self.pipeline, self._decoder = pipeline, Decoder(pipeline.config.input)
        self.applied: Callable[[Action, str, list[Incident]], None] = lambda *_: None
        self.offset = self.floor = 0
        self.round: Base | None = None
        self._unstored: set[str] = set()
        self._serial = self._floor_serial = 0
        self._edits: list[Edit] = []
        self._to_replay: deque[Edit] = deque()
        self._ahead: dict[str, tuple[int, int]] = {}
        self._horizon: float | None = None
        """The clock at the head: what was too far in the future then must not count in the replay."""

    def restore(self, head: Head, base: Base) -> None:
        """Go back to the floor. Then restore each key, `feed` the messages up to the head, and call `recovered`."""
        self._configure(with_settings(self.pipeline.config, base.settings))
        self.pipeline.restore_base(base)
        self._horizon = head.clock
        self.offset, self.floor, self._floor_serial = base.offset, base.offset, base.serial
        self._serial, self._edits, self._to_replay = head.serial, head.edits, deque(head.edits)

    def restore_key(self, key: Key) -> None:
        self.pipeline.restore(key)
        if key.serial >= self._floor_serial:  # An older snapshot holds nothing from after the floor.
            self._ahead[key.name] = key.offset, key.serial

    def recovered(self, offset: int, config: Config) -> None:
        """End the replay at `offset`, and use `config` from here on."""
        self._replay_edits(offset)
        self.offset, self._ahead, self._horizon = offset, {}, None
        roster = self.pipeline.roster
        # Only if their first records were lost to retention can stored keys be missing from the roster.
        roster.seen.update({key: roster.clock for key in self.pipeline.models if key not in roster.seen})
        if settings_of(config) != settings_of(self.pipeline.config):
            self._record(settings=settings_of(config))
        self._configure(config)

    def feed(self, messages: Sequence[Any]) -> Iterator[Outcome]:
        """Process messages, pausing wherever an edit or an expiry falls between two of them."""
        offsets = np.fromiter(map(attrgetter("offset"), messages), np.int64, len(messages))
        stamps = np.fromiter(map(attrgetter("timestamp"), messages), np.float64, len(messages)) / 1000
        stamps[stamps > (time.time() + FUTURE if self._horizon is None else self._horizon)] = 0
        clock, start = np.maximum(np.maximum.accumulate(stamps), self.pipeline.roster.clock), 0
        while start < len(messages):
            self._replay_edits(int(offsets[start]))
            end = int(offsets.searchsorted(self._to_replay[0].offset)) if self._to_replay else len(messages)
            for batch in self._decoder.batches(messages[start:end]):
                yield from self._process(batch, clock[offsets.searchsorted(batch.offsets)])
            self.offset, start = int(offsets[end - 1]) + 1, end

    def command(self, action: Action, keys: list[str] | None) -> int:
        """Apply an action to those of `keys` that are held, or to all. Returns how many they are."""
        held = self.pipeline.roster.seen
        keys = keys and [key for key in keys if key in held]
        count = len(held if keys is None else keys)
        if count:
            self._apply(self._record(action=action, keys=keys))
        return count

    def begin_round(self) -> None:
        self._serial += 1
        self.round = self.pipeline.base(self.offset, self._serial)
        self._unstored |= self.pipeline.roster.changed
        self.pipeline.roster.changed = set()

    def checkpoint(self) -> Writes:
        """What the next commit must store, all or none of it."""
        writes: Writes = {}
        size = 0
        while self._unstored and len(writes) < COMMIT_KEYS and size < COMMIT_BYTES:
            name = self._unstored.pop()
            key = self.pipeline.export(name, self.offset, self._serial) if name in self.pipeline.models else None
            size += key.size if key else 0
            writes[KEY + name] = key
        if self.round and not self._unstored:
            self._edits = [edit for edit in self._edits if edit.serial >= self.round.serial]
            writes[BASE], self.floor, self.round = self.round, self.round.offset, None
        return writes | {HEAD: Head(self.offset, self._serial, list(self._edits), self.pipeline.roster.clock)}

    def _process(self, batch: Batch, clock: Floats) -> Iterator[Outcome]:
        roster = self.pipeline.roster
        for start, end in pairwise([0, *roster.pauses(batch, clock), len(batch)]):
            for key in roster.leaving(clock[start]):
                self._act("expire", key, stored=self._ahead.get(key, (0, 0))[0] > batch.offsets[start])
            part = roster.admit(
                batch if end - start == len(batch) else batch.take(np.arange(start, end)), clock[start:end]
            )
            if self._ahead:
                reached = np.array([self._ahead.get(key, (0, 0))[0] for key in part.keys.names])
                part = part.take(np.flatnonzero(part.offsets >= reached[part.keys.codes]))
            yield self.pipeline.score(part)

    def _record(self, **fields: Any) -> Edit:
        self._edits.append(Edit(self.offset, self._serial, **fields))
        self._serial += 1
        return self._edits[-1]

    def _replay_edits(self, offset: int) -> None:
        while self._to_replay and self._to_replay[0].offset <= offset:
            self._apply(self._to_replay.popleft())

    def _apply(self, edit: Edit) -> None:
        if edit.settings:
            self._configure(with_settings(self.pipeline.config, edit.settings))
        if edit.action:
            for key in list(self.pipeline.roster.seen) if edit.keys is None else edit.keys:
                self._act(edit.action, key, stored=self._ahead.get(key, (0, 0))[1] > edit.serial)

    def _act(self, action: Action, key: str, stored: bool) -> None:
        if not stored:
            self.applied(action, key, self.pipeline.apply(action, key))
        elif action in ("reset", "expire"):
            self.pipeline.roster.remove(key)

    def _configure(self, config: Config) -> None:
        self.pipeline.configure(config)
        self._decoder = Decoder(config.input)
