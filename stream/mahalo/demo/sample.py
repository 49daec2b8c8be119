"""The simulated fleet as a file, for trying the commands that read one."""

from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import polars as pl

from mahalo.demo.simulation import Simulation
from mahalo.records.output import replacing

MINUTES = 2 * 24 * 60


def write_sample(path: Path) -> int:
    """Write two days as CSV, at a record a minute for each host. Returns the number of rows."""
    simulation = Simulation(datetime(2026, 3, 2, tzinfo=UTC).timestamp(), interval=60)
    batch = simulation.advance(MINUTES)
    columns = {
        "ts": pl.from_epoch(pl.Series(batch.times.astype(np.int64))),
        "host": np.array(batch.keys.names)[batch.keys.codes],
        **dict(zip(batch.features, batch.values.T, strict=True)),
        "fault": [name or None for name in simulation.faults],
    }
    table = pl.DataFrame(columns).drop_nans()
    with replacing(path) as draft:
        table.write_csv(draft, datetime_format="%Y-%m-%dT%H:%M:%SZ")
    return len(table)
