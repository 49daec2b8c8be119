"""Generated history, as a table, a file and chunks."""

import numpy as np
import polars as pl
from click.testing import CliRunner

from mahalo.cli import main
from mahalo.offline.replay import Chunk
from mahalo.records.batch import Batch, Names

START = 1_772_409_600  # 2026-03-02 00:00 UTC
FLAGS = ("--key", "host", "--time", "ts")


def fleet(steps=1500, hosts=3, faults=(), seed=0, width=4):
    """A record a minute from each host. A fault, (host, first step, last step), lifts x0 by 12 deviations."""
    values, labels = np.random.default_rng(seed).normal(10, 1, (steps, hosts, width)), np.zeros((steps, hosts), int)
    for host, first, last in faults:
        values[first : last + 1, host, 0] += 12
        labels[first : last + 1, host] = 1
    return pl.DataFrame(values.reshape(-1, width), [f"x{i}" for i in range(width)]).with_columns(
        host=pl.Series([f"h{host}" for host in range(hosts)] * steps),
        ts=START + 60 * np.arange(steps).repeat(hosts),
        label=labels.ravel(),
    )


def chunks(table, size):
    features = table.drop("host", "ts", "label")
    values, times = features.to_numpy(order="c"), table["ts"].to_numpy().astype(float)
    keys, labels = Names.of(table["host"].to_list()), table["label"].to_numpy() > 0
    whole = Batch(tuple(features.columns), values, keys, times, np.arange(len(table)))
    for start in range(0, len(table), size):
        rows = np.arange(start, min(start + size, len(table)))
        yield Chunk("history", whole.take(rows), True, labels[rows])


def saved(table, path):
    table.write_csv(path)
    return path


def mahalo(*arguments, code=0, **options):
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False, **options)
    assert result.exit_code == code, result.output
    return result
