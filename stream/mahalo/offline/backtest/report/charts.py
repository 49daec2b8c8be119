"""The report's charts."""

from typing import Any

import numpy as np
from scipy import special

from mahalo.arrays import Flags, Floats
from mahalo.model.baseline import Mode
from mahalo.model.result import RANGE_SIGMAS, RELATIONSHIP, Evidence
from mahalo.offline.backtest.closeups import Closeup
from mahalo.offline.backtest.report.drift import Drift
from mahalo.offline.backtest.report.plotting import (
    AMBER,
    BLUE,
    GREY,
    INK,
    RED,
    Figure,
    axis,
    axis_times,
    band,
    figure,
    lines,
    markers,
    numbers,
    plain,
    score_axis,
    threshold,
    time_axis,
)
from mahalo.offline.backtest.run import Backtest
from mahalo.offline.sample import SampledRecords

_SEVERITY = {"info": GREY, "warning": AMBER, "critical": RED}
_LOWEST_SCORE = 0.1  # Where the logarithmic axis of scores begins.
_PANEL_FILL = 0.72  # The share of a panel's height that its plot takes; the rest holds its title.
_GAUSSIAN_TAIL = 1e-5  # The histogram shows all of the Gaussian but this share.
# What a reader can tell apart, and a browser can draw at once.
_MAX_DOTS = 3000
_MAX_ROWS = 30
_MAX_SHIFTS = 200
_HISTOGRAM_BINS = 80
_TAIL_POINTS = 300
_ELLIPSE_SIDES = 60


def timeline(test: Backtest) -> Figure:
    steps = test.timeline.steps()
    pages = test.worst
    first, last = test.timeline.bounds()
    peak = steps["peak"].to_numpy()
    scored = steps["scored"].to_numpy()
    scored = np.where(scored > 0, scored, np.nan)
    top = max(peak.max(), test.threshold * 3) * 1.6
    marks = {
        "name": "incident",
        "x": axis_times(np.array([page.started for page in pages]), test),
        "y": numbers([page.latest.peak for page in pages]),
        "text": [plain(page.first.key or page.first.id) for page in pages],
        "ids": [page.first.id for page in pages],
        "mode": "markers",
        "marker": {"size": 10, "symbol": "diamond", "color": [_SEVERITY[page.severity] for page in pages]},
    }
    shades = {
        "warming": (steps["warming"] > steps["scored"], "#e5e7eb"),
        "labelled": (steps["labelled"] > 0, "#d1fae5"),
    }
    traces = []
    for name, (where, shade) in shades.items():
        if where.any():
            heights = np.where(where, top, _LOWEST_SCORE / 2)
            traces.append(lines(name, heights, shade, 0, "hv", fill="tozeroy", fillcolor=shade, hoverinfo="skip"))
    traces += [
        lines("highest score", np.where(np.isnan(scored), np.nan, np.maximum(peak, _LOWEST_SCORE)), BLUE, 1),
        lines("mean score", np.maximum(steps["total"] / scored, _LOWEST_SCORE), GREY, 1),
        threshold(test, len(steps)),
        marks,
        lines("records that alarm", steps["alarms"] / scored, RED, 1, "hv", fill="tozeroy", yaxis="y2"),
    ]
    margin = (last - first) / 100
    layout = {
        "xaxis": time_axis(test, anchor="y2", range=axis_times(np.array([first - margin, last + margin]), test)),
        "yaxis": score_axis(domain=[0.27, 1], range=np.log10([_LOWEST_SCORE, top]).tolist()),
        "yaxis2": axis("alarms", domain=[0, 0.2], tickformat=".2~%", rangemode="nonnegative", nticks=3, ticksuffix=" "),
    }
    return figure(traces, layout, 400) | {"x": axis_times(steps["when"].to_numpy(), test)}


def closeup(test: Backtest, shown: Closeup) -> Figure:
    when, score, alarm, evidence = shown.series()
    panels = len(shown.features) + 1
    traces = [lines("score", np.maximum(score, _LOWEST_SCORE), INK, 1.2), threshold(test, len(when))]
    layout: Figure = {
        "xaxis": time_axis(test),
        "yaxis": score_axis(domain=[0, _PANEL_FILL / panels]),
        "annotations": [],
    }
    for column, cause in enumerate(shown.causes):
        own = Evidence(*(part[:, column] for part in evidence))
        observed = own.observed
        number = column + 2
        top = 1 - (column + 0.2) / panels
        panel: Figure = {"yaxis": f"y{number}", "showlegend": column == 0}
        # A record that was not explained, or whose range is an implied one, takes that of its neighbours.
        known = np.flatnonzero(np.isfinite(own.low) & (own.finding != RELATIONSHIP))
        if len(known):
            held = [np.interp(np.arange(len(when)), known, part[known]) for part in (own.low, own.high)]
            traces += band("usual range", held[0], held[1], "rgba(37,99,235,.15)", panel)
        if cause.relationship:
            related = panel | {"showlegend": not any(c.relationship for c in shown.causes[:column])}
            # This range moves with every record, so where it is unknown it shrinks to the observed line.
            middle = np.where(np.isnan(own.implied), observed, own.implied)
            reach = RANGE_SIGMAS * np.nan_to_num(own.implied_spread)
            traces += band(
                "implied by the other features", middle - reach, middle + reach, "rgba(217,119,6,.3)", related
            )
        traces.append(lines("observed", observed, BLUE, 1.4, connectgaps=True, **panel))
        traces.append(markers("alarm", None, np.where(alarm, observed, np.nan), RED, 4) | panel)
        layout[f"yaxis{number}"] = axis("", domain=[top - _PANEL_FILL / panels, top], nticks=4)
        title = {"text": f"<b>{plain(cause.feature)}</b>", "x": 0, "y": top, "yanchor": "bottom", "showarrow": False}
        layout["annotations"].append(title | {"xref": "paper", "yref": "paper", "xanchor": "left"})
    sent = axis_times(np.array([shown.page.sent]), test)[0]
    edge = {"color": AMBER, "width": 1.5, "dash": "dot"}
    layout["shapes"] = [{"type": "line", "x0": sent, "x1": sent, "yref": "paper", "y0": 0, "y1": 1, "line": edge}]
    return figure(traces, layout, 90 + 105 * panels) | {"x": axis_times(when, test)}


def distances(sample: SampledRecords, degrees_of_freedom: int) -> list[Figure]:
    """The body of the distribution, and its tail. The distance of a Gaussian record is the root of a chi-square."""
    seen = np.sort(sample.records["distance"].to_numpy())
    name = f"Gaussian: √χ²({degrees_of_freedom})"
    gaussian_end = _radius(degrees_of_freedom, _GAUSSIAN_TAIL)
    # Widened to hold most records, but never so far that the Gaussian shrinks to a spike.
    end = np.clip(np.quantile(seen, 0.95), gaussian_end, 3 * gaussian_end)
    edges = np.linspace(0, end, _HISTOGRAM_BINS + 1)
    middles = numbers((edges[1:] + edges[:-1]) / 2)
    bars = {"type": "bar", "name": "records", "marker": {"color": "#93c5fd"}}
    body = [
        bars | {"x": middles, "y": numbers(np.histogram(seen, edges)[0] / len(seen))},
        lines(name, np.diff(special.chdtr(degrees_of_freedom, edges**2)), INK, 1.5, x=middles),
    ]
    beyond = np.unique(np.geomspace(1, max(0.9 * len(seen), 1), _TAIL_POINTS).astype(int))
    shares = beyond / len(seen)
    tail = [
        lines("records", shares, BLUE, 2, x=numbers(seen[-beyond])),
        lines(name, shares, INK, 1.5, x=numbers(_radius(degrees_of_freedom, shares))),
    ]
    digits = (1, 2, 5) if seen[-1] < 1000 else (1,)  # Over more decades, their labels would overlap.
    ticks = [digit * 10**power for power in range(13) for digit in digits]
    share = axis("share of records", tickformat=".2~%")
    farther = axis("share of records farther out", type="log", dtick=1, tickformat=".3~%")
    return [
        figure(body, {"xaxis": axis("distance"), "yaxis": share, "bargap": 0.05}, 320),
        figure(tail, {"xaxis": axis("distance", type="log", tickvals=ticks, tickformat="~s"), "yaxis": farther}, 320),
    ]


def projection(
    points: Floats, alarm: Flags, modes: list[Mode], plane: Floats, titles: list[str], origin: Floats
) -> Figure:
    """Records and each mode's ellipses, seen through the (2, d) matrix `plane`."""
    used = plane.any(axis=0)
    every = len(points) // _MAX_DOTS + 1
    flat = (points[::every] - origin)[:, used] @ plane[:, used].T
    alarm = alarm[::every]
    traces = [
        markers("normal", flat[~alarm, 0], flat[~alarm, 1], "rgba(37,99,235,.3)", 4),
        markers("alarm", flat[alarm, 0], flat[alarm, 1], "rgba(220,38,38,.6)", 4),
    ]
    angles = np.append(np.linspace(0, 2 * np.pi, _ELLIPSE_SIDES + 1), np.nan)
    if len(modes) == 1:
        radii = [1, 2, 3]
        legend = "distance 1, 2 and 3"
    else:
        radii = [3]
        legend = "distance 3"
    circles = np.hstack([radius * np.array([np.cos(angles), np.sin(angles)]) for radius in radii])
    for index, mode in enumerate(modes):
        variances, axes = np.linalg.eigh(plane @ mode.covariance @ plane.T)
        x, y = (plane @ (mode.mean - origin))[:, None] + (axes * np.sqrt(abs(variances))) @ circles
        label = {"text": f"mode {plain(mode.name)}", "hoverinfo": "text", "legendgroup": legend}
        traces.append(lines(legend, y, INK, 1, x=numbers(x), showlegend=index == 0) | label)
    return figure(traces, {"xaxis": axis(plain(titles[0])), "yaxis": axis(plain(titles[1]))}, 400)


def drift(test: Backtest, found: Drift, features: list[str]) -> Figure:
    """The features that shift or wander most, with a mark at each shift."""
    shifted = {shift.feature for shift in found.shifts}
    interest = found.levels.std(axis=0) + np.array([name in shifted for name in features])
    columns = sorted(np.argsort(-interest, kind="stable")[:_MAX_ROWS].tolist())
    names = [features[column] for column in columns]
    shifts = [shift for shift in found.shifts if shift.feature in names][:_MAX_SHIFTS]
    heat = {
        "type": "heatmap",
        "z": found.levels[:, columns].T.round(1).tolist(),
        "colorscale": [[0, "#1d4ed8"], [0.4, "#f3f6fc"], [0.6, "#fcf5f0"], [1, "#c2410c"]],
        "zmin": -1.7,
        "zmax": 1.7,
        "colorbar": {"tickvals": [-1.5, 0, 1.5], "ticktext": ["low", "usual", "high"], "thickness": 10},
        "hoverinfo": "x",
    }
    marks = markers("shift", None, np.array([names.index(shift.feature) for shift in shifts]), INK, 9)
    marks |= {"x": axis_times(np.array([shift.when for shift in shifts]), test), "hoverinfo": "x"}
    rows = axis("", tickvals=list(range(len(names))), ticktext=[plain(name) for name in names], showgrid=False)
    layout = {"xaxis": time_axis(test), "yaxis": rows | {"range": [len(names) - 0.5, -0.5]}, "showlegend": False}
    return figure([heat, marks], layout, 110 + 20 * len(names)) | {"x": axis_times(found.when, test)}


def _radius(degrees_of_freedom: int, share_beyond: Any) -> Any:
    return np.sqrt(special.chdtri(degrees_of_freedom, share_beyond))
