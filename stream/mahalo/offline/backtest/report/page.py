"""Gathers what the page shows, and fills its template."""

from importlib.resources import files
from typing import Any

import numpy as np
from jinja2 import Environment, StrictUndefined
from plotly.offline import get_plotlyjs  # type: ignore[import-untyped]

from mahalo.arrays import Floats
from mahalo.incidents.text import number, printable, render
from mahalo.model.baseline import Baseline
from mahalo.offline import wording
from mahalo.offline.backtest.report import charts
from mahalo.offline.backtest.report.drift import find_drift
from mahalo.offline.backtest.report.plotting import Figure
from mahalo.offline.backtest.run import Backtest
from mahalo.offline.replay import Stream
from mahalo.offline.sample import Drawn
from mahalo.offline.settings import as_toml

_LISTED_SHIFTS, _DRIFT_SERIES, _DRIFT_RECORDS = 12, 200, 100


def report(test: Backtest, subject: str) -> str:
    closeups, sample = test.closeups.of, test.sample.drawn()
    incidents = [
        {
            "row": wording.listing(page, test),
            "peak": number(page.latest.peak),
            "alert": render(page.first, test.config),
            "chart": charts.closeup(test, closeups[page.first.id]) if page.first.id in closeups else None,
        }
        for page in test.gravest
    ]
    source = (files("mahalo.offline.backtest.report") / "page.html").read_text(encoding="utf-8")
    template = Environment(autoescape=True, undefined=StrictUndefined).from_string(source)
    return template.render(
        name=printable(test.config.name),
        subject=printable(subject),
        period=" to ".join(wording.moment(when, test) for when in test.timeline.bounds()),
        timezone=test.config.model.timezone if test.timed else "",
        facts=wording.facts(test),
        timeline=charts.timeline(test) if len(test.timeline.steps()) else None,
        incidents=incidents,
        unlisted=test.counts["incidents"] - len(incidents),
        model=sample and _model(test, sample),
        settings=as_toml(test.config, {"input", "model", "alarm", "incident"}),
        plotly=get_plotlyjs(),
    )


def _model(test: Backtest, sample: Drawn) -> dict[str, Any]:
    """The sections that rest on the sample."""
    busiest = sample.records.group_by("source", "key").len().sort("len", "source", "key", descending=True)
    streams: list[Stream] = list(dict.fromkeys([*(p.stream for p in test.gravest), *busiest.drop("len").iter_rows()]))
    source, key = streams[0]
    baseline = test.replay.pipelines[source].models.baseline(key)
    main = baseline.modes[0]
    # The mean squared distance of the model's own Gaussian: regularising and constant features lower it.
    freedom = max(1, round(float(((main.whitening @ main.covariance) * main.whitening).sum())))
    return {
        "sampled": len(sample.records),
        "distances": charts.distances(sample, freedom),
        "key": wording.name(streams[0], test),
        "modes": len(baseline.modes),
        "projections": _projections(test, sample, streams[0], baseline),
        **_drift(test, sample, streams),
    }


def _drift(test: Backtest, sample: Drawn, streams: list[Stream]) -> dict[str, Any]:
    """Of all keys together, and of the first few on their own."""
    seasonal = test.config.model.season is not None
    whole = find_drift(sample, seasonal)
    shifts = [("all" if len(streams) > 1 else wording.name(streams[0], test), shift) for shift in whole.shifts]
    for stream in streams[: _DRIFT_SERIES // len(sample.features)] if len(streams) > 1 else []:
        if len((own := sample.of(stream)).records) >= _DRIFT_RECORDS:
            shifts += [(wording.name(stream, test), shift) for shift in find_drift(own, seasonal).shifts]
    rows = [
        (
            wording.moment(shift.when, test),
            key,
            printable(shift.feature),
            {"level": "median", "spread": "interquartile range"}[shift.kind],
            *(number(value, abs(shift.after - shift.before)) for value in (shift.before, shift.after)),
        )
        for key, shift in sorted(shifts[:_LISTED_SHIFTS], key=lambda found: found[1].when)
    ]
    return {"drift": charts.drift(test, whole, sample.features), "shifts": rows}


def _projections(test: Backtest, sample: Drawn, stream: Stream, baseline: Baseline) -> list[Figure]:
    if len(baseline.features) < 2:
        return []
    weights = np.array([mode.weight for mode in baseline.modes]) + 1e-9
    centre = np.average([mode.mean for mode in baseline.modes], axis=0, weights=weights)
    samples = [drawn.of(stream) for drawn in (sample, test.focus and test.focus.drawn()) if drawn]
    points = np.vstack([_points(drawn, baseline, centre, test.config.model.season is not None) for drawn in samples])
    alarm = np.concatenate([drawn.records["alarm"].to_numpy() for drawn in samples])

    spreads = [mode.covariance + np.outer(mode.mean - centre, mode.mean - centre) for mode in baseline.modes]
    covariance = np.average(spreads, axis=0, weights=weights)
    scale = np.sqrt(np.diag(covariance))
    scale[scale == 0] = 1
    variances, axes = np.linalg.eigh(covariance / np.outer(scale, scale))
    shares = variances[:-3:-1] / max(variances.sum(), 1)
    titles = [f"principal component {rank} ({share:.0%} of variance)" for rank, share in enumerate(shares, 1)]
    filled = np.where(np.isnan(points), centre, points)
    figures = [charts.projection(filled, alarm, baseline.modes, axes.T[:-3:-1] / scale, titles, centre)]

    causes = [cause.feature for page in test.gravest[:1] for cause in page.first.causes]
    pair = list(dict.fromkeys(name for name in [*causes, *baseline.features] if name in baseline.features))[:2]
    plane = np.array([[name == chosen for name in baseline.features] for chosen in pair], float)
    return [*figures, charts.projection(points, alarm, baseline.modes, plane, pair, np.zeros(len(centre)))]


def _points(sample: Drawn, baseline: Baseline, centre: Floats, seasonal: bool) -> Floats:
    """The sampled records in the baseline's own terms: its features, and no season."""
    places = {name: column for column, name in enumerate(sample.features)}
    columns = np.array([places.get(name, -1) for name in baseline.features])
    observed, expected = (part[:, columns] for part in sample.evidence[:2])
    return np.where(columns < 0, np.nan, observed - expected + centre if seasonal else observed)
