"""Results with chosen scores, so that incidents are tested apart from the model."""

import json
from dataclasses import replace

import numpy as np

from mahalo.config import Config
from mahalo.incidents.incident import Incident
from mahalo.incidents.tracker import Tracker
from mahalo.model.result import HIGH, LOW, OK, REJECTED, USUAL, Cause, Evidence, Result
from mahalo.records.batch import Batch, Names

NOON = 1_700_049_600.0  # 2023-11-15 12:00 UTC
QUIET, WEAK, STRONG, EXTREME = 0.5, 3.5, 7.0, 100.0


def scripted(scores, keys=None, times=None, values=None, adopted=(), offsets=None, threshold=3.0, **told):
    """A batch and its result. Both features are expected at 100 +- 1, and a NaN score is a rejected record.

    `told` may hold the result's `onset`, `temporal` and `number`. Without onsets, any alarm is one.
    """
    scores, n = np.array(scores, float), len(scores)
    values = np.tile([110.0, 100.0], (n, 1)) if values is None else np.array(values, float)
    times = NOON + 10.0 * np.arange(n) if times is None else np.array(times, float)
    offsets = np.arange(n) if offsets is None else np.array(offsets)
    batch = Batch(("latency", "errors"), values, Names.of(list(keys or ["web"] * n)), times, offsets)
    one, alarm = np.ones_like(values), scores > threshold
    finding = np.select([values > 103, values < 97], [HIGH, LOW], USUAL).astype(float)
    evidence = Evidence(values, 100 * one, one, 100 * one, one, abs(values - 100), finding, 97 * one, 103 * one)
    status = np.where(np.isnan(scores), REJECTED, OK).astype(np.uint8)
    flags = np.isin(np.arange(n), adopted)
    result = Result(status, scores, scores, alarm, flags, threshold, {}, batch.features, alarm, evidence, offsets + 1.0)
    return batch, replace(result, **{name: np.array(column) for name, column in told.items()})


def feed(tracker, scores, **columns):
    _, incidents = tracker.process(*scripted(scores, **columns))
    return incidents


def track(scores, settings=None, config=None, **columns):
    tracker = Tracker(Config.model_validate({"incident": settings or {}, **(config or {})}), "hosts[0]")
    return feed(tracker, scores, **columns)


def restarted(tracker, config, keys):
    """Another tracker, which carries on from what this one stores."""
    saved = json.dumps({key: tracker.export(key) for key in keys}, allow_nan=False)
    successor = Tracker(config, "s")
    for key, state in json.loads(saved).items():
        successor.restore(key, state)
    return successor


def story(incidents):
    return [(incident.resolution or incident.event, incident.last_offset) for incident in incidents]


def incident(key="web-0412", source="host-metrics[7]", **changes):
    causes = [Cause("disk.await_ms", 48, 4, 9, False, "high"), Cause("cpu.iowait", 0.19, 0.01, 0.04, False, "high")]
    usual = {"offset": 88213, "started": NOON, "latest": NOON + 240, "records": 24, "alarms": 22, "peak": 41.0}
    return Incident.bare(f"id-{key}", "hosts", source, key).changed(**{**usual, "causes": causes, **changes})
