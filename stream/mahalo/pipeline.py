"""Records -> model -> incidents -> sinks: the one place that knows the order."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from mahalo.config import Config
from mahalo.incidents.incident import Incident
from mahalo.model.fleet import Fleet
from mahalo.model.result import Explain, Result
from mahalo.records.batch import Batch


class Outcome(NamedTuple):
    """What came of one batch."""

    source: str
    batch: Batch
    result: Result
    incidents: list[Incident]


Sink = Callable[[Outcome], None]


class Pipeline:
    """Everything that is known about the keys of one partition or file."""

    def __init__(self, config: Config, source: str, sinks: Sequence[Sink] = (), explain: Explain = "alarms") -> None:
        self.source, self.sinks, self.explain = source, sinks, explain
        self.models = Fleet(config)

    def process(self, batch: Batch) -> Outcome:
        outcome = Outcome(self.source, batch, self.models.process(batch, self.explain), [])
        for sink in self.sinks:
            sink(outcome)
        return outcome
