"""CPU time and peak memory of reading and writing files alone, at two sizes. `mahalo score` adds the model to these.

python benchmarks/files.py [--rows 1000000] [--times 10]
"""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import polars as pl

from mahalo.config.input import InputSettings
from mahalo.model.result import Evidence, Result
from mahalo.records import files, results, writers

WIDTH, BLOCK = 32, 50_000
CASES = [("csv", "csv"), ("jsonl", "jsonl"), ("parquet", "parquet"), ("npy", "parquet")]


def generate(path, rows):
    X = np.random.default_rng(0).normal(50, 10, (BLOCK, WIDTH)).round(3)
    if path.suffix == ".npy":
        np.lib.format.open_memmap(path, "w+", X.dtype, (rows // BLOCK, BLOCK * WIDTH))[:] = X.ravel()
        with path.open("rb+") as file:
            np.lib.format.write_array_header_1_0(file, {"descr": "<f8", "fortran_order": False, "shape": (rows, WIDTH)})
        return
    block = pl.DataFrame(X).with_columns(host=pl.format("web-{}", pl.int_range(BLOCK) % 5000)).lazy()
    start = pl.datetime(2026, 1, 1)
    parts = [
        block.with_columns(ts=start + pl.duration(seconds=pl.int_range(i, i + BLOCK))) for i in range(0, rows, BLOCK)
    ]
    getattr(pl.concat(parts), f"sink_{path.suffix[1:].replace('jsonl', 'ndjson')}")(path)


def pass_through(source, target):
    def table(batch):
        first, no = batch.values[:, 0], np.zeros(len(batch), bool)
        evidence = Evidence(*[batch.values] * len(Evidence._fields))
        return results.table(
            batch, Result(no.view(np.uint8), first, first, no, no, 3, {}, batch.features, no, evidence)
        )

    settings = InputSettings() if source.suffix == ".npy" else InputSettings(key="host", time="ts")
    start = time.process_time()
    writers.write(map(table, files.read(source, settings)), target)
    status = dict(line.split(":") for line in Path("/proc/self/status").read_text().splitlines())
    print(f"{time.process_time() - start:8.2f} s{int(status['VmHWM'].split()[0]) >> 10:8} MB")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000, help=f"a multiple of {BLOCK}")
    parser.add_argument("--times", type=int, default=10, help="how much larger the second size is")
    parser.add_argument("--child", nargs=2, type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.child:
        pass_through(*options.child)
        return
    for given, wanted in CASES:
        for rows in (options.rows, options.rows * options.times):
            with tempfile.TemporaryDirectory() as folder:
                generate(source := Path(folder, f"in.{given}"), rows)
                print(f"{given:8}to {wanted:8}{rows:12,} rows", end="", flush=True)
                subprocess.run([sys.executable, __file__, "--child", source, f"{folder}/out.{wanted}"], check=True)


if __name__ == "__main__":
    main()
