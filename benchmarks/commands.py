"""Groups that time whole processes: from their start to their exit, on one core."""

import os
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import NamedTuple

import polars as pl
import psutil

from benchmarks import peers
from benchmarks.streams import names, stream
from benchmarks.timing import CORES, Contender, Effort, Row, amount, on_cores, race, versus

MAHALO = [sys.executable, "-m", "mahalo"]
OUTPUTS = {"score": "scores.csv", "backtest": "report.html"}


class Cost(NamedTuple):
    seconds: float
    megabytes: float


def files(effort: Effort) -> Iterator[Row]:
    rows = effort.size(1_000_000, 2000)
    with TemporaryDirectory() as folder:
        path = _csv(folder, rows, 32)
        (river,) = race(effort, _river_over(path), seconds=1)
        for command, output in OUTPUTS.items():
            _run(folder, command, _csv(folder, 2000, 32), "-o", output)  # Compiles, if that was never done.
            seconds = median(_run(folder, command, path, "-o", output).seconds for _ in range(effort.size(3, 1)))
            yield versus(f"`{command}`, {rows:,} rows of 32 features", rows / seconds, "River", river, 15)


def flat(effort: Effort) -> Iterator[Row]:
    few = effort.size(2_000_000, 1000)
    many = effort.size(10_000_000, 5000)
    with TemporaryDirectory() as folder:
        paths = _csv(folder, few, 8), _csv(folder, many, 8)
        for command, output in OUTPUTS.items():
            small, large = (_run(folder, command, path, "-o", output).megabytes for path in paths)
            work = f"`{command}`, {many:,} rows of 8 features"
            yield Row(work, f"{large:,.0f} MB", f"{few:,} rows", f"{small:,.0f} MB", f"{large / small:.2f}x")


def startup(effort: Effort) -> Iterator[Row]:
    with TemporaryDirectory() as folder:
        small = ["score", _csv(folder, 1000, 8)]
        cache = {"NUMBA_CACHE_DIR": f"{folder}/compiled"}
        if effort.smoke:
            cache = {}
        yield amount("a small file, with the first-ever compilation", _run(folder, *small, **cache).seconds, "s", 20)
        for work, arguments, limit in ("a small file", small, 1.5), ("`--help`", ["--help"], 0.3):
            seconds = median(_run(folder, *arguments, **cache).seconds for _ in range(effort.size(5, 1)))
            yield amount(work, seconds, "s", limit)


def _csv(folder: str, rows: int, width: int) -> Path:
    path = Path(folder, f"{rows}x{width}.csv")
    block = min(rows, 250_000)
    header, lines = pl.DataFrame(stream(block, width), names(width)).write_csv(float_precision=3).split("\n", 1)
    with path.open("w") as file:
        file.writelines([header, "\n", *[lines] * (rows // block)])
    return path


def _run(folder: str, *arguments: str | Path, **environment: str) -> Cost:
    with on_cores(CORES[-1:]), Path(folder, "log").open("w") as log:
        began = time.perf_counter()
        process = psutil.Popen(
            [*MAHALO, *arguments], cwd=folder, env=os.environ | environment, stdout=subprocess.DEVNULL, stderr=log
        )
    peak = 0
    while process.poll() is None:
        with suppress(psutil.Error):
            memory = process.memory_info()
            peak = max(peak, memory.rss - getattr(memory, "shared", 0))  # Pages of mapped files are only a cache.
        time.sleep(0.005)
    assert process.returncode == 0, Path(folder, "log").read_text()
    return Cost(time.perf_counter() - began, peak / 2**20)


def _river_over(path: Path) -> Contender:
    """Its steady rate, without start-up or output: the whole file would take minutes."""
    from river.stream import iter_csv

    model = peers.half_space_trees()
    done = 0
    while True:
        for record, _ in iter_csv(path, converters=dict.fromkeys(names(32), float)):
            model(record)
            done += 1
            if done > peers.WARMUP_RECORDS:
                yield 1
