"""Count the incidents that clean streams open at default settings, and how soon a 6-sigma shift opens one."""

import argparse
from collections.abc import Callable, Iterator

import numpy as np
from scipy.signal import lfilter

from mahalo.arrays import Floats
from mahalo.config import Config
from mahalo.pipeline import Outcome, Pipeline
from mahalo.records.batch import Batch, Names

WIDTH, YOUTH, LIFE = 10, 5_000, 100_000
SHIFT, DEADLINE = 6, 10

Stream = Callable[[np.random.Generator, tuple[int, int]], Floats]


def autoregressive(memory: float) -> Stream:
    return lambda rng, shape: lfilter([1], [1, -memory], rng.standard_normal(shape), axis=0)


STREAMS: dict[str, Stream] = {
    "Gaussian": lambda rng, shape: rng.standard_normal(shape),
    "AR(1), 0.5": autoregressive(0.5),
    "AR(1), 0.95": autoregressive(0.95),
    "AR(1), 0.99": autoregressive(0.99),
    "Student-t(3), each feature": lambda rng, shape: rng.standard_t(3, shape),
    "Student-t(3), jointly": lambda rng, shape: (
        rng.standard_normal(shape) / np.sqrt(rng.chisquare(3, (shape[0], 1)) / 3)
    ),
}


def run(values: Floats, config: Config | None = None) -> Outcome:
    """One key, from its first record on."""
    rows, features = np.arange(len(values)), tuple(f"f{column}" for column in range(values.shape[1]))
    batch = Batch(features, np.ascontiguousarray(values), Names.same("key", len(rows)), 10.0 * rows, rows)
    return Pipeline(config or Config(), "clean").process(batch)


def clean_keys(stream: Stream, records: int, seed: int) -> Iterator[Outcome]:
    for key in range(max(records // LIFE, 1)):
        yield run(stream(np.random.default_rng([seed, key]), (YOUTH + LIFE, WIDTH)))


def false_incidents(name: str, records: int, seed: int) -> str:
    keys = alarms = young = mature = 0
    for outcome in clean_keys(STREAMS[name], records, seed):
        opened = np.array([incident.last_offset for incident in outcome.incidents if incident.event == "opened"])
        keys, alarms = keys + 1, alarms + outcome.result.alarm[YOUTH:].sum()
        young, mature = young + (opened < YOUTH).sum(), mature + (opened >= YOUTH).sum()
    return f"| {name} | {keys * LIFE:,} | {alarms:,} | {mature} | {young} in {keys * YOUTH:,} |"


def delay(seed: int, trial: int) -> float:
    """The shifted records that it takes to open an incident."""
    values = np.random.default_rng([seed, trial, 1]).standard_normal((YOUTH + 10 * DEADLINE, WIDTH))
    values[YOUTH:, trial % WIDTH] += SHIFT
    opened = (incident.last_offset for incident in run(values).incidents if incident.event == "opened")
    return next((row - YOUTH + 1 for row in opened if row >= YOUTH), np.inf)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--records", type=int, default=50_000_000, help="mature records of each kind of stream")
    parser.add_argument("--shifts", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    print(f"| stream | mature records | alarms | incidents | incidents in keys' first {YOUTH:,} records |")
    print("|---|--:|--:|--:|--:|")
    for name in STREAMS:
        print(false_incidents(name, options.records, options.seed), flush=True)
    delays = np.array([delay(options.seed, trial) for trial in range(options.shifts)])
    print(
        f"\nA {SHIFT}-sigma shift of one feature in {WIDTH} opened an incident within {DEADLINE} records in "
        f"{(delays <= DEADLINE).sum():,} of {len(delays):,} trials: median {np.median(delays):g}, most {max(delays):g}."
    )


if __name__ == "__main__":
    main()
