"""A baseline in plain words."""

from collections.abc import Iterator
from textwrap import wrap

import numpy as np

from mahalo.arrays import Floats
from mahalo.incidents.text import number, printable
from mahalo.model.baseline import Baseline, Mode
from mahalo.offline.wording import columns, counted

_SHOWN = 8  # Names in one finding.
_SHOWN_FEATURES = 40
_LINE_WIDTH = 110
_TOPIC_WIDTH = 13
# Records for each feature. A covariance's error falls with the root of this ratio.
_PLENTY_RECORDS = 30
_ENOUGH_RECORDS = 10
# Condition numbers. Whitening loses about as many of a float's 16 digits as they have zeros.
_WELL_CONDITIONED = 1e4
_UNSTABLE = 1e8
_ROUNDING = 1e-14  # A spread below this share of the mean is rounding error.
_RIDGE = 1e-9  # Lets an exactly singular correlation be inverted.
_GROUP_COEFFICIENT = 0.1  # A feature with a smaller standardised coefficient adds little to predicting another.
_NEAR_ONE = 2  # A whitened variance within this factor of 1 is not worth a remark.
_COLLINEAR = 1e-3
"""The share of a feature's variance that the others leave unexplained."""


def status(baseline: Baseline) -> str:
    if baseline.records < baseline.warmup:
        return "warming"
    return "frozen" if baseline.frozen else "ready"


def diagnose(baseline: Baseline) -> Iterator[str]:
    for topic, finding in _findings(baseline):
        first = "  " + topic.ljust(_TOPIC_WIDTH)
        hanging = " " * len(first)
        yield from wrap(finding, _LINE_WIDTH, initial_indent=first, subsequent_indent=hanging, break_on_hyphens=False)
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
    per_feature = mode.weight / width
    if per_feature >= _PLENTY_RECORDS:
        verdict = "plenty"
    elif per_feature >= _ENOUGH_RECORDS:
        verdict = "enough"
    else:
        verdict = "few, so distances run high and vary"
    yield "Records", f"{baseline.records:,} learned. The main mode rests on {per_feature:,.1f} per feature: {verdict}."
    follows = "Each record resembles the one before, so" if baseline.temporal else "Records count as independent, so no"
    yield "Time", f"{follows} temporal evidence is in use."
    total = sum(each.weight for each in baseline.modes)
    shares = []
    for each in baseline.modes:
        remark = ", adopted, not accepted" if each.adopted else ""
        shares.append(f"{printable(each.name)} ({each.weight / total:.0%}{remark})")
    yield "Modes", "One." if len(shares) == 1 else f"{len(shares)}: {', '.join(shares)}. Below is the first."
    yield from _shape(mode, baseline.features, whitened=status(baseline) != "warming")


def _shape(mode: Mode, features: tuple[str, ...], whitened: bool) -> Iterator[tuple[str, str]]:
    scale = np.sqrt(np.diag(mode.covariance))
    varies = scale > _ROUNDING * abs(mode.mean)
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
        if mode.condition < _WELL_CONDITIONED:
            verdict = "well conditioned"
        elif mode.condition > _UNSTABLE:
            verdict = 'unstable; use regularizer = "auto"'
        else:
            verdict = "some features move almost as one"
        yield "Condition", f"{number(mode.condition)}, after standardising and regularising: {verdict}."
        yield "Whitened", _whitened(mode, len(correlation))


def _collinear(correlation: Floats, names: np.ndarray) -> str:
    precision = np.linalg.inv(correlation + _RIDGE * np.eye(len(correlation)))
    groups = []
    for column in np.flatnonzero(1 / np.diag(precision) < _COLLINEAR):
        members = abs(precision[column]) > _GROUP_COEFFICIENT * precision[column, column]
        groups.append(f"[{_some(names[members])}]")
    if not groups:
        return "None."
    return f"{_some(list(dict.fromkeys(groups)))}: the others predict each of these to 99.9% of its variance."


def _whitened(mode: Mode, directions: int) -> str:
    variances = np.maximum(np.linalg.eigvalsh(mode.whitening @ mode.covariance @ mode.whitening.T)[-directions:], 0)
    low = int((variances < 1 / _NEAR_ONE).sum())
    high = int((variances > _NEAR_ONE).sum())
    findings = [f"Variances run from {variances[0]:.2f} to {variances[-1]:.2f}{'' if low or high else ': all near 1'}."]
    if low:
        findings.append(f"Regularising damps {counted(low, 'direction')}, where small changes go unnoticed.")
    if high:
        findings.append(f"In {counted(high, 'direction')}, ordinary changes count for too much.")
    return " ".join(findings)


def _some(names: np.ndarray | list[str]) -> str:
    shown = ", ".join(names[:_SHOWN])
    if len(names) > _SHOWN:
        return f"{shown} and {len(names) - _SHOWN:,} more"
    return shown
