"""Gathers what the page shows, and fills its template."""

from importlib.resources import files
from typing import Any

import numpy as np
from jinja2 import Environment, StrictUndefined
from plotly.offline import get_plotlyjs  # type: ignore[import-untyped]

from mahalo.arrays import Floats
from mahalo.incidents.text import number, printable, render
from mahalo.model.baseline import Baseline
from mahalo.offline.backtest import findings
from mahalo.offline.backtest.report import charts
from mahalo.offline.backtest.report.drift import find_drift
from mahalo.offline.backtest.report.plotting import Figure
from mahalo.offline.backtest.run import Backtest
from mahalo.offline.replay import Stream
from mahalo.offline.sample import SampledRecords
from mahalo.offline.settings import as_toml

_LISTED_SHIFTS = 12
_DRIFT_SERIES = 200  # Keys times features that are searched one by one; each takes a run of ADWIN.
_DRIFT_RECORDS = 100  # A key with fewer sampled records shows no shift.
_LEAST_WEIGHT = 1e-9  # Keeps the average over modes defined when none has any weight yet.


def report(test: Backtest, subject: str) -> str:
    closeups = test.closeups.by_id
    sample = test.sampler.sample()
    incidents = [
        {
            "row": findings.listing(page, test),
            "peak": number(page.latest.peak),
            "alert": render(page.first, test.config),
            "chart": charts.closeup(test, closeups[page.first.id]) if page.first.id in closeups else None,
        }
        for page in test.worst
    ]
    source = (files("mahalo.offline.backtest.report") / "page.html").read_text(encoding="utf-8")
    template = Environment(autoescape=True, undefined=StrictUndefined).from_string(source)
    return template.render(
        name=printable(test.config.name),
        subject=printable(subject),
        period=" to ".join(findings.moment(when, test) for when in test.timeline.bounds()),
        timezone=test.config.model.timezone if test.timed else "",
        facts=findings.facts(test),
        timeline=charts.timeline(test) if len(test.timeline.steps()) else None,
        incidents=incidents,
        unlisted=test.counts["listed"] - len(incidents),
        model=sample and _model(test, sample),
        settings=as_toml(test.config, {"input", "model", "alarm", "incident"}),
        plotly=get_plotlyjs(),
    )


def _model(test: Backtest, sample: SampledRecords) -> dict[str, Any] | None:
    """The sections that rest on the sample."""
    busiest = sample.records.group_by("source", "key").len().sort("len", "source", "key", descending=True)
    in_incidents = [page.stream for page in test.worst]
    streams: list[Stream] = list(dict.fromkeys([*in_incidents, *busiest.drop("len").iter_rows()]))
    streams = [(source, key) for source, key in streams if key in test.replay.pipelines[source].models]
    if not streams:  # All have expired.
        return None
    source, key = streams[0]
    baseline = test.replay.pipelines[source].models.baseline(key)
    main = baseline.modes[0]
    # The mean squared distance of the model's own Gaussian: regularising and constant features lower it.
    degrees_of_freedom = max(1, round(float(((main.whitening @ main.covariance) * main.whitening).sum())))
    return {
        "sampled": len(sample.records),
        "distances": charts.distances(sample, degrees_of_freedom),
        "key": findings.name(streams[0], test),
        "modes": len(baseline.modes),
        "projections": _projections(test, sample, streams[0], baseline),
        **_drift(test, sample, streams),
    }


def _drift(test: Backtest, sample: SampledRecords, streams: list[Stream]) -> dict[str, Any]:
    """Of all keys together, and of the first few on their own."""
    seasonal = test.config.model.season is not None
    whole = find_drift(sample, seasonal)
    if len(streams) == 1:
        shifts = [(findings.name(streams[0], test), shift) for shift in whole.shifts]
    else:
        shifts = [("all", shift) for shift in whole.shifts]
        for stream in streams[: _DRIFT_SERIES // len(sample.features)]:
            own = sample.of(stream)
            if len(own.records) >= _DRIFT_RECORDS:
                shifts += [(findings.name(stream, test), shift) for shift in find_drift(own, seasonal).shifts]
    rows = [
        (
            findings.moment(shift.when, test),
            key,
            printable(shift.feature),
            {"level": "median", "spread": "interquartile range"}[shift.kind],
            *(number(value, abs(shift.after - shift.before)) for value in (shift.before, shift.after)),
        )
        for key, shift in sorted(shifts[:_LISTED_SHIFTS], key=lambda found: found[1].when)
    ]
    return {"drift": charts.drift(test, whole, sample.features), "shifts": rows}


def _projections(test: Backtest, sample: SampledRecords, stream: Stream, baseline: Baseline) -> list[Figure]:
    if len(baseline.features) < 2:
        return []
    weights = np.array([mode.weight for mode in baseline.modes]) + _LEAST_WEIGHT
    centre = np.average([mode.mean for mode in baseline.modes], axis=0, weights=weights)
    samples = [sample.of(stream)]
    if test.focus and (focused := test.focus.sample()):
        samples.append(focused.of(stream))
    points = np.vstack([_points(part, baseline, centre, test.config.model.season is not None) for part in samples])
    alarm = np.concatenate([part.records["alarm"].to_numpy() for part in samples])

    spreads = [mode.covariance + np.outer(mode.mean - centre, mode.mean - centre) for mode in baseline.modes]
    covariance = np.average(spreads, axis=0, weights=weights)
    scale = np.sqrt(np.diag(covariance))
    scale[scale == 0] = 1
    variances, axes = np.linalg.eigh(covariance / np.outer(scale, scale))
    largest_two = [-1, -2]
    shares = variances[largest_two] / max(variances.sum(), 1)
    titles = [f"principal component {rank} ({share:.0%} of variance)" for rank, share in enumerate(shares, 1)]
    filled = np.where(np.isnan(points), centre, points)
    figures = [charts.projection(filled, alarm, baseline.modes, axes.T[largest_two] / scale, titles, centre)]

    causes = [cause.feature for cause in test.worst[0].first.causes] if test.worst else []
    known_causes = [name for name in causes if name in baseline.features]
    pair = list(dict.fromkeys([*known_causes, *baseline.features]))[:2]
    plane = np.array([[name == chosen for name in baseline.features] for chosen in pair], float)
    return [*figures, charts.projection(points, alarm, baseline.modes, plane, pair, np.zeros(len(centre)))]


def _points(sample: SampledRecords, baseline: Baseline, centre: Floats, seasonal: bool) -> Floats:
    """The sampled records in the baseline's own terms: its features, and no season."""
    places = {name: column for column, name in enumerate(sample.features)}
    columns = np.array([places.get(name, -1) for name in baseline.features])
    points = sample.evidence.observed[:, columns]
    if seasonal:
        points = points - sample.evidence.expected[:, columns] + centre
    return np.where(columns < 0, np.nan, points)
