"""The way of a record. This is the one place that knows the order of the stages:

assemble -> number rows -> expire -> admit -> skip what is stored -> model -> incidents -> silence -> sinks
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Literal, NamedTuple

from mahalo.admission import Admission
from mahalo.arrays import Flags, Floats
from mahalo.assembly.assembler import Assembler, for_vectors
from mahalo.config import Config
from mahalo.incidents.incident import Incident, Resolution
from mahalo.incidents.silence import SilenceDetector
from mahalo.incidents.similar import Library
from mahalo.incidents.tracker import Tracker
from mahalo.model.fleet import Fleet
from mahalo.model.result import Explain, Result
from mahalo.position import ReplayFilter, RowNumbers
from mahalo.records.batch import Batch
from mahalo.routing import AlertLabels
from mahalo.segments import NO_RECORDS, Segment, concatenate
from mahalo.state.archive import load_reference
from mahalo.state.snapshot import MISFITS, Base, Key, UnusableState

Action = Literal["accept", "freeze", "resume", "reset", "expire", "move"]
RESOLUTIONS: dict[Action, Resolution] = {"accept": "accepted", "reset": "reset", "expire": "expired", "move": "expired"}
FORGETTING = ("reset", "expire")


class Outcome(NamedTuple):
    """What came of some records, or of a command, which has none."""

    source: str
    batch: Batch
    result: Result
    incidents: list[Incident]
    forgotten: Sequence[str] = ()
    """The keys that were reset, or that expired on the way."""


Sink = Callable[[Outcome], None]


class Pipeline:
    """Everything that is known about the keys of one partition or file."""

    def __init__(
        self,
        config: Config,
        source: str,
        sinks: Sequence[Sink] = (),
        *,
        library: Library | None = None,
        track_incidents: bool = True,
    ) -> None:
        self.config = config
        self.source = source
        self.sinks = sinks
        self._track_incidents = track_incidents
        self.assembler = Assembler(config)
        self.row_numbers = RowNumbers()
        self.admission = Admission(config)
        self.replay = ReplayFilter()
        self.models = Fleet(for_vectors(config), load_reference(config))
        self.tracker = Tracker(config, source, library)
        self.silence = SilenceDetector(config, source)
        self.alert_labels = AlertLabels()

    def feed(self, batch: Batch, timestamps: Floats | None = None, *, explain: Explain = "alarms") -> Iterator[Outcome]:
        """Take records as they were read. If they are samples, the vectors that they complete are scored."""
        for vectors in self.assembler.process(batch, timestamps):
            yield self.process(*vectors, explain=explain)

    def finish(self, *, explain: Explain = "alarms") -> Iterator[Outcome]:
        """Score the intervals that are still open, when no more samples will come."""
        for vectors in self.assembler.finish():
            yield self.process(*vectors, explain=explain)

    def process(
        self, batch: Batch, timestamps: Floats | None = None, *, learn: Flags | None = None, explain: Explain = "alarms"
    ) -> Outcome:
        """Score each vector, then learn it.

        `timestamps` has the broker's time of each row, in Unix seconds; files and frames have none. `learn` is False
        for the rows that are only to be scored.
        """
        if timestamps is None:
            batch = self.row_numbers.process(batch)
        batch = self.models.widened(batch)
        whole = Segment(batch, self.admission.clock_by_row(batch, timestamps), learn, explain)
        return _joined([self._process_segment(segment) for segment in self.admission.split(whole)])

    def _process_segment(self, segment: Segment) -> Outcome:
        expired, resolved = self._expire(segment)
        segment = self.admission.process(segment)
        segment = self.replay.process(segment)
        batch = segment.batch
        learn = _both(segment.learn, self.tracker.learnable(batch))
        result = self.models.process(batch, segment.explain, learn)
        result, incidents = self.tracker.process(batch, result) if self._track_incidents else (result, [])
        incidents = self.alert_labels.process(batch, result.rejects, incidents)
        self.silence.process(batch, result)
        return self._emit(Outcome(self.source, batch, result, resolved + incidents, expired))

    def tick(self, now: float, *, caught_up: bool) -> None:
        """Look for keys that have gone silent. A live source calls this often, with the monotonic time."""
        if incidents := self.silence.sweep(now, caught_up=caught_up):
            self._emit_without_records(self.alert_labels.attach(incidents))

    def apply(self, action: Action, keys: Sequence[str]) -> Outcome:
        """Carry out a command on these keys."""
        self.stop_assembling(action, keys)
        resolved = [incident for key in keys for incident in self._apply(action, key)]
        return self._emit_without_records(resolved, keys if action in FORGETTING else ())

    def stop_assembling(self, action: Action, keys: Sequence[str]) -> None:
        """Assembly's part in a command. A key that has left must not be counted as having no events."""
        if action in ("move", "reset"):
            self.assembler.forget(keys)

    def configure(self, config: Config) -> None:
        """Use these settings from the next record on."""
        self.config = config
        self.models.configure(for_vectors(config))
        for stage in self.assembler, self.admission, self.tracker, self.silence:
            stage.configure(config)

    def export_base(self, offset: int, serial: int = 0) -> Base:
        """What is known of the source as a whole, just before `offset`."""
        assembly = self.assembler.export()
        return Base.of(self.config, offset=offset, serial=serial, assembly=assembly, **self.admission.export())

    def restore_base(self, base: Base) -> None:
        self.row_numbers.restore(base.offset)
        self.admission.restore(base)
        try:
            self.assembler.restore(base.assembly)
        except MISFITS as error:
            raise UnusableState(f"its open intervals do not fit together ({error})") from None

    def stored_keys(self) -> Iterator[str]:
        """The keys of which any stage has something to store."""
        return iter(self.models)

    def has_state(self, key: str) -> bool:
        """Whether the key is among `stored_keys`. Whoever stores state asks this, and never a stage."""
        return key in self.models

    def export(self, key: str, offset: int = 0, serial: int = 0) -> Key:
        """What all stages know of one of the `stored_keys`."""
        return Key(
            key, self.models.export(key), self.tracker.export(key), offset, serial, self.alert_labels.export(key)
        )

    def restore(self, key: Key) -> None:
        self.replay.restore(key)
        self.alert_labels.restore(key.name, key.labels)
        try:
            self.models.restore(key.name, key.models)
            self.tracker.restore(key.name, key.incident)
            self.admission.restore_key(key)
        except MISFITS as error:
            raise UnusableState(f"the snapshot of key {key.name!r} does not fit together ({error})") from None

    def _expire(self, segment: Segment) -> tuple[list[str], list[Incident]]:
        """Forget the keys that must go before the segment. Returns them, and the incidents that this resolves."""
        expired = []
        resolved = []
        for key in self.admission.expiring(segment):
            if self.replay.holds_record(key, segment.batch.offsets[0]):
                self.admission.remove(key)  # The snapshot is of the key's next life.
            else:
                expired.append(key)
                resolved += self._apply("expire", key)
        return expired, resolved

    def _apply(self, action: Action, key: str) -> list[Incident]:
        if action in FORGETTING:
            self.admission.remove(key)
            self.models.reset(key)
        elif action != "move" and key in self.models:
            getattr(self.models, action)(key)
        resolved = []
        if resolution := RESOLUTIONS.get(action):
            resolved = self.alert_labels.attach(
                self.tracker.close(key, resolution) + self.silence.forget(key, resolution)
            )
        if action in FORGETTING:
            self.alert_labels.forget(key)
        return resolved

    def _emit(self, outcome: Outcome) -> Outcome:
        for sink in self.sinks:
            sink(outcome)
        return outcome

    def _emit_without_records(self, incidents: list[Incident], forgotten: Sequence[str] = ()) -> Outcome:
        return self._emit(Outcome(self.source, NO_RECORDS, self.models.process(NO_RECORDS), incidents, forgotten))


def _both(first: Flags | None, second: Flags | None) -> Flags | None:
    """The rows that both allow, where None allows all."""
    if first is None:
        return second
    return first if second is None else first & second


def _joined(outcomes: list[Outcome]) -> Outcome:
    if len(outcomes) == 1:
        return outcomes[0]
    return Outcome(
        source=outcomes[0].source,
        batch=concatenate([outcome.batch for outcome in outcomes]),
        result=concatenate([outcome.result for outcome in outcomes]),
        incidents=[incident for outcome in outcomes for incident in outcome.incidents],
        forgotten=[key for outcome in outcomes for key in outcome.forgotten],
    )
