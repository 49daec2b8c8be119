"""Count the warnings and criticals of clean streams at default settings, and how soon a 6-sigma shift opens one."""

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
MILLION = 1_000_000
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


def young_keys(stream: Distribution, records: int, seed: int) -> Iterator[Outcome]:
    for key in range(max(records // YOUNG_RECORDS, 1)):
        yield run(stream(np.random.default_rng([seed, key, 2]), (YOUNG_RECORDS, WIDTH)))


def rates(outcomes: Iterator[Outcome], first_row: int) -> list[float]:
    """Alarms, warnings and criticals in a million scored records. An incident counts once, at its highest severity."""
    scored = 0
    alarms = 0
    warnings = 0
    criticals = 0
    for outcome in outcomes:
        scored += np.isfinite(outcome.result.score[first_row:]).sum()
        alarms += outcome.result.alarm[first_row:].sum()
        incidents = [incident for incident in outcome.incidents if incident.offset >= first_row]
        critical = {incident.id for incident in incidents if incident.severity == "critical"}
        warnings += len({incident.id for incident in incidents if incident.severity == "warning"} - critical)
        criticals += len(critical)
    return [MILLION * count / scored for count in (alarms, warnings, criticals)]


def false_incidents(name: str, records: int, seed: int) -> str:
    mature = rates(clean_keys(STREAMS[name], records, seed), YOUNG_RECORDS)
    young = rates(young_keys(STREAMS[name], records, seed), 0)
    cells = [f"{alarms:,.0f} | {warnings:.2f} | {criticals:.2f}" for alarms, warnings, criticals in (mature, young)]
    return f"| {name} | {' | '.join(cells)} |"


def delay(seed: int, trial: int) -> float:
    """The shifted records that it takes to open an incident."""
    values = np.random.default_rng([seed, trial, 1]).standard_normal((YOUNG_RECORDS + 10 * DEADLINE, WIDTH))
    values[YOUNG_RECORDS:, trial % WIDTH] += SHIFT
    opened = (incident.last_offset for incident in run(values).incidents if incident.event == "opened")
    return next((row - YOUNG_RECORDS + 1 for row in opened if row >= YOUNG_RECORDS), np.inf)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--records", type=int, default=10_000_000, help="of each kind of stream, mature and young alike"
    )
    parser.add_argument("--shifts", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    print(f"In a million scored records. A key is young for its first {YOUNG_RECORDS:,}.\n")
    print("| stream | alarms | warnings | criticals | young: alarms | warnings | criticals |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    for name in STREAMS:
        print(false_incidents(name, options.records, options.seed), flush=True)
    delays = np.array([delay(options.seed, trial) for trial in range(options.shifts)])
    print(
        f"\nA {SHIFT}-sigma shift of one feature in {WIDTH} opened an incident within {DEADLINE} records in "
        f"{(delays <= DEADLINE).sum():,} of {len(delays):,} trials: median {np.median(delays):g}, most {max(delays):g}."
    )


if __name__ == "__main__":
    main()
