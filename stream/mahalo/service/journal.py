"""Makes a partition's pipeline recoverable: a few keys are stored with each commit, and a restart replays the rest.

Keys are stored in rounds. A round stores every key that changed before it began, then a `Base` with the offset at which
it began: the floor. Each commit stores a `Head`: the offset reached, and the edits since the floor. To recover, load
the keys, then feed the messages from the floor to the head; each key skips what its own snapshot already holds.
"""

import time
from collections import deque
from collections.abc import Iterator, Sequence
from typing import Any

import msgspec

from mahalo.config import Config
from mahalo.kafka.messages import Message, decode, index_of
from mahalo.kafka.store import BASE, HEAD, KEY, Writes
from mahalo.pipeline import FORGETTING, Action, Outcome, Pipeline
from mahalo.records.messages import Decoder
from mahalo.state.snapshot import Base, Key, Settings, settings_of, with_settings

COMMIT_KEYS = 100
COMMIT_BYTES = 4 << 20
"""A commit stores at most about this much, so that scoring never waits long for the copies."""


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
    floor_time: float = 0.0
    """When the last complete round began, in Unix seconds. Format 1 does not say."""


class Journal:
    """Feeds a pipeline with messages and edits, and keeps track of what of it is yet to be stored."""

    def __init__(self, pipeline: Pipeline) -> None:
        self.pipeline = pipeline
        self.offset = 0
        """Of the next message."""
        self.floor = 0
        self.floor_time = 0.0
        self.round: Base | None = None
        """What the round that is under way will store last."""
        self.changed: set[str] = set()
        """The keys that the next round must store."""
        self._unstored: set[str] = set()
        """The keys that the present round has yet to store."""
        self._decoder = Decoder(pipeline.config.input)
        self._round_time = 0.0
        self._serial = 0
        self._edits: list[Edit] = []
        self._edits_to_replay: deque[Edit] = deque()

    def restore(self, head: Head, base: Base) -> None:
        """Go back to the floor. Then restore each key, `feed` the messages up to the head, and call `recovered`."""
        self._configure(with_settings(self.pipeline.config, base.settings))
        self.pipeline.restore_base(base)
        self.pipeline.replay.begin(base.serial)
        self.pipeline.admission.horizon = head.clock
        self.offset = base.offset
        self.floor = base.offset
        self.floor_time = head.floor_time
        self._serial = head.serial
        self._edits = head.edits
        self._edits_to_replay = deque(head.edits)

    def restore_key(self, key: Key) -> None:
        self.pipeline.restore(key)

    def recovered(self, offset: int, config: Config) -> list[str]:
        """End the replay at `offset`, and `reconfigure`."""
        self._replay_edits(offset)
        self.offset = offset
        self.pipeline.replay.end()
        admission = self.pipeline.admission
        admission.horizon = None
        # A stored key lacks a place only if its first records were lost to retention.
        for key in self.pipeline.models:
            admission.last_seen.setdefault(key, admission.clock)
        return self.reconfigure(config)

    def reconfigure(self, config: Config) -> list[str]:
        """Use `config` from the next message on. Returns a phrase for each stored setting that this changes."""
        changed = differences(settings_of(self.pipeline.config), settings_of(config))
        if changed:
            self._record(settings=settings_of(config))
        self._configure(config)
        return changed

    def feed(self, messages: Sequence[Message]) -> Iterator[Outcome]:
        """Process messages, pausing wherever a replayed edit falls between two of them."""
        while messages:
            self._replay_edits(messages[0].offset)
            end = index_of(messages, self._edits_to_replay[0].offset) if self._edits_to_replay else len(messages)
            for batch, timestamps in decode(self._decoder, messages[:end]):
                for outcome in self.pipeline.feed(batch, timestamps):
                    self._note_changes(outcome)
                    yield outcome
            self.offset = messages[end - 1].offset + 1
            messages = messages[end:]

    def command(self, action: Action, keys: list[str] | None) -> int:
        """Apply an action to those of `keys` that are held, or to all. Returns how many they are."""
        held = self.pipeline.admission.last_seen
        if keys is not None:
            keys = [key for key in keys if key in held]
        count = len(held if keys is None else keys)
        if count:
            self._apply(self._record(action=action, keys=keys))
        return count

    def begin_round(self) -> None:
        self._serial += 1
        self.round = self.pipeline.export_base(self.offset, self._serial)
        self._round_time = time.time()
        self._unstored |= self.changed
        self.changed = set()

    def checkpoint(self) -> Writes:
        """What the next commit must store, all or none of it."""
        writes: Writes = {}
        size = 0
        while self._unstored and len(writes) < COMMIT_KEYS and size < COMMIT_BYTES:
            name = self._unstored.pop()
            key = self.pipeline.export(name, self.offset, self._serial) if self.pipeline.has_state(name) else None
            size += key.size if key else 0
            writes[KEY + name] = key
        if self.round and not self._unstored:
            self._edits = [edit for edit in self._edits if edit.serial >= self.round.serial]
            writes[BASE] = self.round
            self.floor = self.round.offset
            self.floor_time = self._round_time
            self.round = None
        clock = self.pipeline.admission.clock
        writes[HEAD] = Head(self.offset, self._serial, list(self._edits), clock, self.floor_time)
        return writes

    def _note_changes(self, outcome: Outcome) -> None:
        self.changed.update(outcome.forgotten)
        names = outcome.batch.keys.names
        if outcome.batch.rejects:  # A flood of refused keys must leave nothing behind.
            names = [name for name in names if name in self.pipeline.admission.last_seen]
        self.changed.update(names)

    def _record(self, **fields: Any) -> Edit:
        edit = Edit(self.offset, self._serial, **fields)
        self._edits.append(edit)
        self._serial += 1
        return edit

    def _replay_edits(self, offset: int) -> None:
        while self._edits_to_replay and self._edits_to_replay[0].offset <= offset:
            self._apply(self._edits_to_replay.popleft())

    def _apply(self, edit: Edit) -> None:
        pipeline = self.pipeline
        if edit.settings:
            self._configure(with_settings(pipeline.config, edit.settings))
        if edit.action:
            affected = []
            for key in list(pipeline.admission.last_seen) if edit.keys is None else edit.keys:
                if not pipeline.replay.holds_edit(key, edit.serial):
                    affected.append(key)
                    continue
                pipeline.stop_assembling(edit.action, [key])  # Assembly is replayed for every key.
                if edit.action in FORGETTING:
                    pipeline.admission.remove(key)  # The snapshot is of the key's next life.
            self.changed.update(affected)
            pipeline.apply(edit.action, affected)

    def _configure(self, config: Config) -> None:
        self.pipeline.configure(config)
        self._decoder = Decoder(config.input)


def differences(old: Settings, new: Settings) -> list[str]:
    """
    >>> differences({"model": {"window": 5, "ridge": 1}}, {"model": {"window": None, "ridge": 1}})
    ['model.window was 5, is None']
    """
    return [
        f"{section}.{name} was {old[section].get(name)!r}, is {value!r}"
        for section, values in new.items()
        for name, value in values.items()
        if old[section].get(name) != value
    ]
