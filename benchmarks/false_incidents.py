"""Count the incidents that clean streams open at default settings, and how soon a 6-sigma shift opens one."""

import argparse
from collections.abc import Callable, Iterator

import numpy as np
from scipy.signal import lfilter

from mahalo.arrays import Floats
from mahalo.config import Config
from mahalo.pipeline import Outcome, Pipeline
from mahalo.records.batch import Batch, Names

WIDTH = 10
YOUNG_RECORDS = 5_000
MATURE_RECORDS = 100_000
SHIFT = 6
DEADLINE = 10

Distribution = Callable[[np.random.Generator, tuple[int, int]], Floats]


def autoregressive(memory: float) -> Distribution:
    return lambda rng, shape: lfilter([1], [1, -memory], rng.standard_normal(shape), axis=0)


STREAMS: dict[str, Distribution] = {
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
    rows = np.arange(len(values))
    features = tuple(f"f{column}" for column in range(values.shape[1]))
    batch = Batch(features, np.ascontiguousarray(values), Names.same("key", len(rows)), 10.0 * rows, rows)
    return Pipeline(config or Config(), "clean").process(batch)


def clean_keys(stream: Distribution, records: int, seed: int) -> Iterator[Outcome]:
    for key in range(max(records // MATURE_RECORDS, 1)):
        yield run(stream(np.random.default_rng([seed, key]), (YOUNG_RECORDS + MATURE_RECORDS, WIDTH)))


def false_incidents(name: str, records: int, seed: int) -> str:
    keys = 0
    alarms = 0
    young = 0
    mature = 0
    for outcome in clean_keys(STREAMS[name], records, seed):
        opened = np.array([incident.last_offset for incident in outcome.incidents if incident.event == "opened"])
        keys += 1
        alarms += outcome.result.alarm[YOUNG_RECORDS:].sum()
        young += (opened < YOUNG_RECORDS).sum()
        mature += (opened >= YOUNG_RECORDS).sum()
    return f"| {name} | {keys * MATURE_RECORDS:,} | {alarms:,} | {mature} | {young} in {keys * YOUNG_RECORDS:,} |"


def delay(seed: int, trial: int) -> float:
    """The shifted records that it takes to open an incident."""
    values = np.random.default_rng([seed, trial, 1]).standard_normal((YOUNG_RECORDS + 10 * DEADLINE, WIDTH))
    values[YOUNG_RECORDS:, trial % WIDTH] += SHIFT
    opened = (incident.last_offset for incident in run(values).incidents if incident.event == "opened")
    return next((row - YOUNG_RECORDS + 1 for row in opened if row >= YOUNG_RECORDS), np.inf)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--records", type=int, default=50_000_000, help="mature records of each kind of stream")
    parser.add_argument("--shifts", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    print(f"| stream | mature records | alarms | incidents | incidents in keys' first {YOUNG_RECORDS:,} records |")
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
