"""How contenders are timed, and how their figures are shown."""

import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from statistics import median
from typing import NamedTuple

import psutil

Contender = Iterator[int]
"""Endless work that yields the number of records done by each step. Its first step is set-up, and is not timed."""

CORES = psutil.Process().cpu_affinity() if hasattr(psutil.Process, "cpu_affinity") else []


class Effort(NamedTuple):
    smoke: bool

    def size(self, full: int, smoke: int) -> int:
        return smoke if self.smoke else full


@contextmanager
def on_cores(cores: list[int]) -> Iterator[None]:
    """Confine this thread and the processes it starts, where the system allows it."""
    if not cores:
        yield
        return
    before = psutil.Process().cpu_affinity()
    psutil.Process().cpu_affinity(cores)
    try:
        yield
    finally:
        psutil.Process().cpu_affinity(before)


def race(effort: Effort, *contenders: Contender, seconds: float = 0.3) -> list[float]:
    """Each contender's median rate in records a second. They take turns, so that noise falls on all alike."""
    with on_cores(CORES[-1:]):
        for contender in contenders:
            next(contender)
        if effort.smoke:
            seconds = 0.01
        rounds = []
        for _ in range(effort.size(5, 1)):
            rounds.append([_rate(contender, seconds) for contender in contenders])
    return [median(rates) for rates in zip(*rounds, strict=True)]


def _rate(contender: Contender, seconds: float) -> float:
    began = time.perf_counter()
    records = 0
    while (elapsed := time.perf_counter() - began) < seconds:
        records += next(contender)
    return records / elapsed


class Row(NamedTuple):
    work: str
    figure: str
    against: str = ""
    other: str = ""
    ratio: str = ""
    target: str = ""


def versus(work: str, rate: float, against: str, other: float, at_least: float | None = None) -> Row:
    ratio = rate / other
    target = "" if at_least is None else _verdict(f"{at_least:g}x", ratio >= at_least)
    return Row(work, f"{rate:,.0f}/s", against, f"{other:,.0f}/s", f"{_rounded(ratio)}x", target)


def amount(work: str, value: float, unit: str, at_most: float | None = None) -> Row:
    target = "" if at_most is None else _verdict(f"{at_most:g} {unit}", value <= at_most)
    return Row(work, f"{_rounded(value)} {unit}", target=target)


def _rounded(value: float) -> str:
    return f"{value:,.2f}" if value < 10 else f"{value:,.0f}"


def _verdict(target: str, met: bool) -> str:
    return f"{target}, {'met' if met else '**missed**'}"


def table(rows: Iterable[Row]) -> Iterator[str]:
    yield "| work | Mahalo | against | its figure | ratio | target |"
    yield "|---|--:|---|--:|--:|---|"
    for row in rows:
        yield f"| {' | '.join(row)} |"
