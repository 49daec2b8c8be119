"""Outcomes and incidents with chosen values, so that the tests here do not depend on the model."""

from urllib.request import urlopen

import numpy as np
from prometheus_client.parser import text_string_to_metric_families

from mahalo.config import Config
from mahalo.incidents.incident import Incident
from mahalo.model.baseline import Census
from mahalo.model.result import OK, REJECTED, WARMING, Cause, Result
from mahalo.observe.monitor import Monitor, PartitionReport
from mahalo.pipeline import Outcome
from mahalo.records.batch import Batch, Names, Reject

CAUSES = [Cause("disk.await_ms", 48, 4, 9, False), Cause("disk.iops", 300, 700, 900, True)]


def monitor(name="hosts", **http):
    return Monitor(Config(name=name, http={"port": 0, **http}))


def outcome(keys, scores, rejected=(), incidents=(), source="t[0]"):
    """A score of NaN is a warming record. Distances are twice the scores, and the threshold is 3."""
    score, rows = np.array(scores, float), len(scores)
    status = np.where(np.isnan(score), WARMING, OK).astype(np.uint8)
    status[list(rejected)] = REJECTED
    rejects = {row: Reject("not_json", "") for row in rejected}
    batch = Batch(("x",), np.zeros((rows, 1)), Names.of(keys), np.zeros(rows), np.arange(rows))
    never = np.zeros(rows, bool)
    result = Result(status, 2 * score, score, score > 3, never, 3.0, rejects, batch.features, never, None, score)
    return Outcome(source, batch, result, list(incidents))


def incident(key="web-1", **changes):
    fields = {"id": f"id-{key}", "revision": 1, "event": "opened", "detector": "hosts", "severity": "warning"}
    fields |= {"source": "t[0]", "offset": 7, "last_offset": 30, "started": 1.7e9, "latest": 1.7e9 + 240}
    return Incident(**fields | {"key": key, "records": 24, "alarms": 22, "peak": 40, "causes": CAUSES} | changes)


def report(incidents=(), keys=10, warming=0, progress=1.0, refreshes=0, condition=1.0, **rest):
    return PartitionReport(Census(keys, warming, progress, refreshes, condition), incidents, **rest)


def storm(keys):
    """A monitor of a fleet in which every key has an incident, with as many pinned keys as are allowed."""
    names = [f"host-{n}" for n in range(keys)]
    causes = [Cause(f"feature.{n}", 9, 0, 1, False) for n in range(5)]
    watched = monitor(pinned_keys=names[:100])
    watched(outcome(names, np.arange(keys) + 4))
    incidents = [incident(name, peak=n + 4, causes=causes) for n, name in enumerate(names)]
    watched.report({"t[0]": report(incidents, keys, snapshot_time=1.7e9)})
    return watched


def get(url):
    with urlopen(url, timeout=60) as reply:
        return reply.read().decode()


def scrape(url):
    """The values by (name without `mahalo_`, then the labels' values in the order of their names)."""
    samples = [sample for family in text_string_to_metric_families(get(f"{url}metrics")) for sample in family.samples]
    samples = [sample for sample in samples if not sample.name.startswith("process_")]
    values = {}
    for name, labels, value, *_ in samples:
        assert name.startswith("mahalo_")
        assert labels.pop("detector")
        values[name.removeprefix("mahalo_"), *(labels[label] for label in sorted(labels))] = value
    assert len(values) == len(samples)
    return values
