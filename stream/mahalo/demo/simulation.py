"""Hosts whose metrics rise and fall together with their load, and the faults that befall them."""

from typing import NamedTuple

import numpy as np

from mahalo.arrays import Floats
from mahalo.records.batch import Batch, Names

HOSTS = [f"web-{number:02}" for number in range(1, 19)] + [f"api-{number:02}" for number in range(1, 15)]
LATECOMERS = 2
"""The last hosts join late, so that there is a warm-up to watch."""

# name: (typical value, its relative change per standard deviation of load, its own relative noise)
FEATURES = {
    "cpu.percent": (38, 0.15, 0.02),
    "cpu.iowait": (2.1, 0.12, 0.08),
    "mem.used_gb": (18, 0.015, 0.01),
    "disk.iops": (850, 0.15, 0.04),
    "disk.await_ms": (6, 0.06, 0.07),
    "net.mbps": (120, 0.17, 0.03),
    "http.requests": (900, 0.17, 0.015),
    "http.latency_ms": (45, 0.07, 0.05),
}
LOAD_MEMORY = 0.8
"""The correlation of a host's load from one step to the next."""
HOST_FACTORS = (0.8, 1.2)
"""Hosts differ: each typical value is scaled by a factor from this range."""


class Fault(NamedTuple):
    name: str
    steps: int
    factors: dict[str, float]
    ramp: int = 1
    """The steps it takes to reach those factors."""
    load: tuple[float, float] = (-np.inf, np.inf)


DISK = Fault("disk degraded", 25, {"disk.await_ms": 2.6, "cpu.iowait": 2.2, "http.latency_ms": 1.4}, ramp=4)
LEAK = Fault("memory leak", 40, {"mem.used_gb": 1.3}, ramp=40)
# A busy processor and little traffic are both ordinary. Together they are not.
SPIN = Fault("runaway worker", 25, {"cpu.percent": 1.35}, load=(-1.2, -0.6))
RELEASE = Fault("new release", 600, {"net.mbps": 0.5, "http.latency_ms": 0.6})

CYCLE = 300
SCRIPT = {10: SPIN, 70: LEAK, 130: DISK, 180: SPIN, 240: RELEASE, 292: DISK}
"""The faults by their step in each cycle."""
CALM = 6 * CYCLE
"""The first steps have none."""
HISTORY = CALM + CYCLE
LATECOMERS_JOIN = HISTORY - 20
"""Just before the history ends and the live part begins."""


class Simulation:
    """Every host reports once a step. The same steps always give the same values."""

    def __init__(self, start: float, interval: float = 1) -> None:
        self.faults: list[str] = []
        """For each record of the latest `advance`, the name of the fault it suffers from, or ""."""
        self._start = start
        self._interval = interval
        self._steps = 0
        self._records = 0
        self._faults_begun = 0
        self._random = np.random.default_rng(0)
        typical, coupling, noise = np.array(list(FEATURES.values())).T
        self._coupling = coupling
        self._noise = noise
        self._typical = typical * self._random.uniform(*HOST_FACTORS, (len(HOSTS), len(FEATURES)))
        self._load = self._random.standard_normal(len(HOSTS))
        self._fault_order = self._random.permutation(len(HOSTS) - LATECOMERS).tolist()
        self._latest: dict[int, tuple[int, Fault]] = {}

    @property
    def time(self) -> float:
        """Of the next step."""
        return self._start + self._steps * self._interval

    def advance(self, steps: int = 1) -> Batch:
        """The records of the next steps."""
        self.faults = []
        times = []
        rows = []
        for _ in range(steps):
            times.append(self.time)
            rows.append(self._step())
        sizes = [len(values) for values in rows]
        first = self._records
        self._records += sum(sizes)
        keys = Names(HOSTS, np.concatenate([np.arange(size) for size in sizes]))
        return Batch(tuple(FEATURES), np.vstack(rows), keys, np.repeat(times, sizes), np.arange(first, self._records))

    def fault_of(self, host: str, time: float) -> Fault | None:
        """The host's latest fault, if it had it at that time."""
        onset, fault = self._latest.get(HOSTS.index(host), (0, None))
        step = round((time - self._start) / self._interval)
        if fault and onset <= step < onset + fault.steps:
            return fault
        return None

    def _step(self) -> Floats:
        step = self._steps
        self._steps += 1
        if step >= CALM and step % CYCLE in SCRIPT:
            host = self._fault_order[self._faults_begun % len(self._fault_order)]
            self._latest[host] = (step, SCRIPT[step % CYCLE])
            self._faults_begun += 1
        innovation = np.sqrt(1 - LOAD_MEMORY**2) * self._random.standard_normal(len(HOSTS))  # Keeps the variance at 1.
        self._load = LOAD_MEMORY * self._load + innovation
        change = self._noise * self._random.standard_normal(self._typical.shape)
        faults = [""] * len(HOSTS)
        for host, (onset, fault) in self._latest.items():
            if step < onset + fault.steps:
                factors = [fault.factors.get(name, 1) for name in FEATURES]
                change[host] += np.log(factors) * min((step - onset + 1) / fault.ramp, 1)
                self._load[host] = np.clip(self._load[host], *fault.load)
                faults[host] = fault.name
        values: Floats = (self._typical * np.exp(np.outer(self._load, self._coupling) + change)).round(3)
        if step % CYCLE == CYCLE - 1:
            values[0] = np.nan  # An agent now and then sends an empty record.
        present = len(HOSTS)
        if step < LATECOMERS_JOIN:
            present -= LATECOMERS
        self.faults += faults[:present]
        return values[:present]
