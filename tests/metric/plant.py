"""Generated hosts with faults of known kinds."""

import numpy as np
import polars as pl

from mahalo.records.batch import Batch, Names

FEATURES = ("cpu", "disk", "load", "mem", "net", "queue")
HEALTHY, GAP = 500, 80
DISK, NET, BACKUP = {"disk": 15, "queue": 8}, {"net": -15}, {"cpu": 12, "net": 12}


def host(faults, seed=0, length=30):
    """Healthy rows, then each fault and a gap, in units of the host's own. Also each row's fault number, or -1."""
    rng = np.random.default_rng(seed)
    numbers = np.concatenate([[-1] * HEALTHY, *([n] * length + [-1] * GAP for n in range(len(faults)))])
    shifts = np.array([[fault.get(name, 0) for name in FEATURES] for fault in [*faults, {}]])
    sigmas = rng.normal(size=(len(numbers), len(FEATURES))) + shifts[numbers]
    return (sigmas + 100) * 10 ** rng.uniform(-1, 3, len(FEATURES)), numbers


def batch(rows, key="a", first=0):
    offsets = first + np.arange(len(rows))
    return Batch(FEATURES, rows, Names.same(key, len(rows)), 1.7e9 + offsets, offsets)


def table(labelled, key="a", seed=0):
    """A host's records from (label, fault) pairs, with the columns `host` and `fault`."""
    rows, numbers = host([fault for _, fault in labelled], seed)
    labels = np.array([*(label for label, _ in labelled), ""])[numbers]
    return pl.DataFrame(rows, FEATURES).with_columns(host=pl.lit(key), fault=labels)
