"""What watching a large fleet costs: a scrape, and the monitor's share of each batch."""

import time
from collections.abc import Callable, Iterator
from statistics import median
from urllib.request import urlopen

import numpy as np

from benchmarks.timing import Effort, Row, amount
from mahalo.config import Config
from mahalo.observe.monitor import Monitor, PartitionReport
from mahalo.observe.server import serve
from mahalo.pipeline import Outcome, Pipeline
from mahalo.records.batch import Batch, Names

BATCH = 500
FEATURES = ("a", "b", "c", "d")


def scrape(effort: Effort) -> Iterator[Row]:
    keys = [f"host-{n}" for n in range(effort.size(50_000, BATCH))]
    random = np.random.default_rng(0)
    config = Config(model={"warmup": 40}, http={"port": 0, "pinned_keys": keys[:100]})
    monitor = Monitor(config)
    pipeline = Pipeline(config, "hosts[0]")

    def poll(first: int, shift: float) -> Outcome:
        values = random.standard_normal((BATCH, len(FEATURES))) + shift
        names = Names(keys[first : first + BATCH], np.arange(BATCH))
        return pipeline.process(Batch(FEATURES, values, names, np.full(BATCH, np.nan), np.arange(BATCH)))

    def report() -> None:
        monitor.report({pipeline.source: PartitionReport(pipeline.models.census(), pipeline.tracker.open())})

    with serve(monitor) as url:
        for state, rounds, shift in (("calm", 60, 0), ("all with an incident", 10, 30)):
            for first in [*range(0, len(keys), BATCH)] * rounds:
                outcome = poll(first, shift)
                monitor(outcome)
            work = f"{len(keys):,} keys, {state}"
            yield amount(f"{work}: the report made each second", _milliseconds(report), "ms")
            series = sum(line.startswith(b"mahalo_") for line in urlopen(f"{url}metrics"))
            yield amount(f"{work}: a scrape", series, "series", 1000)
            yield amount(f"{work}: a scrape", _milliseconds(lambda: urlopen(f"{url}metrics").read()), "ms", 50)
            yield amount(f"{work}: counting {BATCH} records", 1000 * _milliseconds(monitor, outcome), "µs")


def _milliseconds(work: Callable[..., object], *arguments: object) -> float:
    times = []
    for _ in range(21):
        began = time.perf_counter()
        work(*arguments)
        times.append(time.perf_counter() - began)
    return 1000 * median(times)
