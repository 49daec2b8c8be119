"""A baseline in plain words."""

from collections.abc import Iterator
from textwrap import wrap

import numpy as np

from mahalo.arrays import Floats
from mahalo.incidents.text import number, printable
from mahalo.model.baseline import Baseline, Mode
from mahalo.offline.wording import columns, counted

_SHOWN = 8
_SHOWN_FEATURES = 40
_COLLINEAR = 1e-3
"""The share of a feature's variance that the others leave unexplained."""


def status(baseline: Baseline) -> str:
    return "warming" if baseline.records < baseline.warmup else "frozen" if baseline.frozen else "ready"


def diagnose(baseline: Baseline) -> Iterator[str]:
    for topic, finding in _findings(baseline):
        yield from wrap(
            finding, 110, initial_indent=f"  {topic:13}", subsequent_indent=" " * 15, break_on_hyphens=False
        )
    if baseline.modes and baseline.records > 1:
        rows = [["feature", *(f"mode {printable(mode.name)}: mean ± sd" for mode in baseline.modes)]]
        for column, name in enumerate(baseline.features[:_SHOWN_FEATURES]):
            moments = ((mode.mean[column], mode.covariance[column, column] ** 0.5) for mode in baseline.modes)
            rows.append([printable(name), *(f"{number(mean, sd)} ± {number(sd)}" for mean, sd in moments)])
        yield ""
        yield from (f"  {line}" for line in columns(rows))
        if len(baseline.features) > _SHOWN_FEATURES:
            yield f"  and {len(baseline.features) - _SHOWN_FEATURES:,} more"


def _findings(baseline: Baseline) -> Iterator[tuple[str, str]]:
    width = len(baseline.features)
    if status(baseline) == "warming":
        have = f"it has {baseline.records:,} of the {baseline.warmup:,} records that it needs so far"
        why = f"That follows from its {counted(width, 'feature')}, and grows for autocorrelated records or a season"
        yield "Status", f"Still warming: {have}. {why}. A reference from `mahalo fit` spares the wait."
    else:
        yield "Status", "Frozen: it scores, and does not learn." if baseline.frozen else "Ready: it scores and learns."
    if not baseline.modes or baseline.records < 2:
        return
    mode = baseline.modes[0]
    depth = mode.weight / width
    verdict = "plenty" if depth >= 30 else "enough" if depth >= 10 else "few, so distances run high and vary"
    yield "Records", f"{baseline.records:,} learned. The main mode rests on {depth:,.1f} per feature: {verdict}."
    follows = "Each record resembles the one before, so" if baseline.temporal else "Records count as independent, so no"
    yield "Time", f"{follows} temporal evidence is in use."
    total = sum(each.weight for each in baseline.modes)
    shares = [
        f"{printable(m.name)} ({m.weight / total:.0%}{', adopted, not accepted' * m.adopted})" for m in baseline.modes
    ]
    yield "Modes", "One." if len(shares) == 1 else f"{len(shares)}: {', '.join(shares)}. Below is the first."
    yield from _shape(mode, baseline.features, whitened=status(baseline) != "warming")


def _shape(mode: Mode, features: tuple[str, ...], whitened: bool) -> Iterator[tuple[str, str]]:
    scale = np.sqrt(np.diag(mode.covariance))
    varies = scale > 1e-14 * abs(mode.mean)
    names = np.array([printable(name) for name in features])
    yield "Constant", f"{_some(names[~varies])}: a first real change alarms." if not varies.all() else "None."
    if not varies.any():
        return
    correlation = (mode.covariance[np.ix_(varies, varies)] / scale[varies]) / scale[varies, None]
    if mode.weight > len(correlation) + 1:
        yield "Collinear", _collinear(correlation, names[varies])
    spectrum = np.maximum(np.linalg.eigvalsh(correlation)[::-1], 0) / len(correlation)
    most, nearly_all = np.searchsorted(spectrum.cumsum(), [0.9, 0.99]) + 1
    largest = " ".join(f"{share:.0%}" for share in spectrum[:_SHOWN])
    held = f"{most:,} of {counted(len(spectrum), 'direction')} hold 90% of the variance, and {nearly_all:,} hold 99%"
    yield "Spectrum", f"{held}. The largest: {largest}."
    if whitened:
        verdict = "well conditioned" if mode.condition < 1e4 else "some features move almost as one"
        verdict = 'unstable; use regularizer = "auto"' if mode.condition > 1e8 else verdict
        yield "Condition", f"{number(mode.condition)}, after standardising and regularising: {verdict}."
        yield "Whitened", _whitened(mode, len(correlation))


def _collinear(correlation: Floats, names: np.ndarray) -> str:
    precision = np.linalg.inv(correlation + 1e-9 * np.eye(len(correlation)))
    groups = []
    for column in np.flatnonzero(1 / np.diag(precision) < _COLLINEAR):
        members = abs(precision[column]) > 0.1 * precision[column, column]
        groups.append(f"[{_some(names[members])}]")
    if not groups:
        return "None."
    return f"{_some(list(dict.fromkeys(groups)))}: the others predict each of these to 99.9% of its variance."


def _whitened(mode: Mode, directions: int) -> str:
    variances = np.maximum(np.linalg.eigvalsh(mode.whitening @ mode.covariance @ mode.whitening.T)[-directions:], 0)
    low, high = int((variances < 0.5).sum()), int((variances > 2).sum())
    findings = [f"Variances run from {variances[0]:.2f} to {variances[-1]:.2f}{'' if low or high else ': all near 1'}."]
    if low:
        findings.append(f"Regularising damps {counted(low, 'direction')}, where small changes go unnoticed.")
    if high:
        findings.append(f"In {counted(high, 'direction')}, ordinary changes count for too much.")
    return " ".join(findings)


def _some(names: np.ndarray | list[str]) -> str:
    return ", ".join(names[:_SHOWN]) + (f" and {len(names) - _SHOWN:,} more" if len(names) > _SHOWN else "")
