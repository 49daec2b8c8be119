"""Reference baselines from clean history: one for each key, and one of all keys together for those yet to come."""

from collections.abc import Iterable
from typing import NamedTuple

from mahalo.assembly.assembler import for_vectors
from mahalo.config import Config
from mahalo.errors import UserError
from mahalo.model.baseline import KeyState
from mahalo.model.fleet import Fleet
from mahalo.offline.fit.pool import Pool
from mahalo.offline.replay import Chunk, Replay
from mahalo.offline.settings import varied
from mahalo.records.batch import NO_KEY


class Fitted(NamedTuple):
    states: dict[str, KeyState]
    """The one under `NO_KEY` serves every key that has none of its own."""
    records: int
    incidents: int


def fit_reference(config: Config, history: Iterable[Chunk]) -> Fitted:
    config = varied(config, "model", reference=None, frozen=False)  # It may name the very file being made.
    has_counters = bool(for_vectors(config).input.counters)
    replay = Replay(config)
    pool = Pool()
    records = 0
    for chunk in history:
        outcome, _ = replay.process(chunk, "all" if has_counters else "alarms")
        pool.add(outcome, rates=has_counters)
        records += len(outcome.result) - len(outcome.result.rejects)
    if not records:
        raise UserError("there are no usable records to fit on")
    _accept_modes(replay)
    return Fitted(_warm_states(_models(config, replay, pool)), records, len(replay.calls))


def _accept_modes(replay: Replay) -> None:
    """The modes of clean history are normal for good, unless their key ends in an incident."""
    in_incident = {page.stream for page in replay.open()}
    for source, pipeline in replay.pipelines.items():
        pipeline.apply("accept", [key for key in pipeline.models if (source, key) not in in_incident])


def _models(config: Config, replay: Replay, pool: Pool) -> list[tuple[Fleet, str]]:
    """Each key with the fleet that holds it. Where there are several, `NO_KEY` is learned from the pool."""
    models: list[tuple[Fleet, str]] = []
    for pipeline in replay.pipelines.values():
        models += [(pipeline.models, key) for key in pipeline.models]
    if len(models) <= 1:
        return models
    batch = pool.shuffled()
    if not len(batch):
        return models
    pooled = Fleet(varied(config, "input", counters=[]))  # The pool holds rates already.
    pooled.process(batch)
    named = [(fleet, key) for fleet, key in models if key != NO_KEY]
    return [*named, (pooled, NO_KEY)]


def _warm_states(models: list[tuple[Fleet, str]]) -> dict[str, KeyState]:
    states = {}
    shortfall = ""
    for fleet, key in models:
        baseline = fleet.baseline(key)
        if baseline.records >= baseline.warmup:
            name = key if len(models) > 1 else NO_KEY  # A lone model serves any key.
            states[name] = fleet.export(key)
        shortfall = f"{len(baseline.features):,} features need {baseline.warmup:,} records, not {baseline.records:,}"
    if not states:
        raise UserError(f"too little history to fit on: {shortfall}")
    return states
