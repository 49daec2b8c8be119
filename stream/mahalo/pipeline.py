"""Records -> model -> incidents -> sinks: the one place that knows the order."""

from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple

from mahalo.admission import Roster
from mahalo.arrays import Flags, Floats
from mahalo.config import Config
from mahalo.incidents.incident import Incident, Resolution
from mahalo.incidents.similar import Library
from mahalo.incidents.tracker import Tracker
from mahalo.model.fleet import Fleet
from mahalo.model.result import Explain, Result
from mahalo.records.batch import Batch
from mahalo.state.archive import load_reference
from mahalo.state.snapshot import Base, Key, UnusableState

Action = Literal["accept", "freeze", "resume", "reset", "expire", "move"]
ENDINGS: dict[Action, Resolution] = {"accept": "accepted", "reset": "reset", "expire": "expired", "move": "expired"}


class Outcome(NamedTuple):
    """What came of one batch."""

    source: str
    batch: Batch
    result: Result
    incidents: list[Incident]


Sink = Callable[[Outcome], None]


class Pipeline:
    """Everything that is known about the keys of one partition or file."""

    def __init__(
        self,
        config: Config,
        source: str,
        sinks: Sequence[Sink] = (),
        explain: Explain = "alarms",
        library: Library | None = None,
    ) -> None:
        self.config, self.source, self.sinks, self.explain = config, source, sinks, explain
        self.roster = Roster(config)
        self.models = Fleet(config, load_reference(config))
        self.tracker = Tracker(config, source, library)

    def process(self, batch: Batch, clock: Floats | None = None, learn: Flags | None = None) -> Outcome:
        """Score each record, then learn it. By row, `clock` is the broker's time and `learn` can forbid learning."""
        return self.score(self.roster.admit(batch, clock), learn)

    def score(self, batch: Batch, learn: Flags | None = None) -> Outcome:
        """The same for a batch that the roster has seen."""
        if (allowed := self.tracker.learnable(batch)) is not None:
            learn = allowed if learn is None else allowed & learn
        result = self.models.process(batch, self.explain, learn)
        outcome = Outcome(self.source, batch, result, self.tracker.update(batch, result))
        for sink in self.sinks:
            sink(outcome)
        return outcome

    def apply(self, action: Action, key: str) -> list[Incident]:
        """Carry out an operator's command, or end a key's stay. Returns the incident that this resolves, if any."""
        self.roster.changed.add(key)
        if action in ("reset", "expire"):
            self.roster.remove(key)
            self.models.reset(key)
        elif action != "move" and key in self.models:
            getattr(self.models, action)(key)
        return self.tracker.close(key, ENDINGS[action]) if action in ENDINGS else []

    def configure(self, config: Config) -> None:
        """Use these settings from the next record on."""
        self.config = self.roster.config = config
        self.models.configure(config)
        self.tracker.configure(config)

    def base(self, offset: int, serial: int = 0) -> Base:
        roster = self.roster
        held = {"roster": dict(roster.seen), "newcomers": dict(roster.newcomers), "crowded": roster.crowded}
        return Base.of(self.config, **held, clock=roster.clock, offset=offset, serial=serial)

    def restore_base(self, base: Base) -> None:
        roster = self.roster
        roster.seen, roster.newcomers, roster.crowded, roster.clock = (
            base.roster,
            base.newcomers,
            base.crowded,
            base.clock,
        )

    def export(self, key: str, offset: int = 0, serial: int = 0) -> Key:
        return Key(key, self.models.export(key), self.tracker.export(key), offset, serial)

    def restore(self, key: Key) -> None:
        try:
            self.models.restore(key.name, key.models)
            self.tracker.restore(key.name, key.incident)
        except (ValueError, LookupError, TypeError, AttributeError, OverflowError) as error:
            raise UnusableState(f"the snapshot of key {key.name!r} does not fit together ({error})") from None
