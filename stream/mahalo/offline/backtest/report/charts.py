"""The report's charts."""

from typing import Any

import numpy as np
from scipy import special

from mahalo.arrays import Flags, Floats
from mahalo.model.baseline import Mode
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
    band,
    figure,
    lines,
    markers,
    moments,
    numbers,
    plain,
    score_axis,
    threshold,
    time_axis,
)
from mahalo.offline.backtest.run import Backtest
from mahalo.offline.sample import Drawn

_SEVERITY = {"info": GREY, "warning": AMBER, "critical": RED}
_LOWEST_SCORE, _MAX_DOTS, _MAX_ROWS = 0.1, 3000, 30


def timeline(test: Backtest) -> Figure:
    steps, pages = test.timeline.steps(), test.gravest
    first, last = test.timeline.bounds()
    peak, scored = steps["peak"].to_numpy(), steps["scored"].to_numpy()
    scored = np.where(scored > 0, scored, np.nan)
    top = max(peak.max(), test.threshold * 3) * 1.6
    marks = {
        "name": "incident",
        "x": moments(np.array([page.started for page in pages]), test),
        "y": numbers([page.latest.peak for page in pages]),
        "text": [plain(page.first.key or page.first.id) for page in pages],
        "ids": [page.first.id for page in pages],
        "mode": "markers",
        "marker": {"size": 10, "symbol": "diamond", "color": [_SEVERITY[page.latest.severity] for page in pages]},
    }
    shades = {
        "warming": (steps["warming"] > steps["scored"], "#e5e7eb"),
        "labelled": (steps["labelled"] > 0, "#d1fae5"),
    }
    traces = [
        lines(name, np.where(where, top, _LOWEST_SCORE / 2), shade, 0, "hv", fill="tozeroy", fillcolor=shade)
        | {"hoverinfo": "skip"}
        for name, (where, shade) in shades.items()
        if where.any()
    ]
    traces += [
        lines("highest score", np.maximum(peak, _LOWEST_SCORE) + 0 * scored, BLUE, 1),
        lines("mean score", np.maximum(steps["total"] / scored, _LOWEST_SCORE), GREY, 1),
        threshold(test, len(steps)),
        marks,
        lines("records that alarm", steps["alarms"] / scored, RED, 1, "hv", fill="tozeroy", yaxis="y2"),
    ]
    margin = (last - first) / 100
    layout = {
        "xaxis": time_axis(test, anchor="y2", range=moments(np.array([first - margin, last + margin]), test)),
        "yaxis": score_axis(domain=[0.27, 1], range=np.log10([_LOWEST_SCORE, top]).tolist()),
        "yaxis2": axis("alarms", domain=[0, 0.2], tickformat=".2~%", rangemode="nonnegative", nticks=3, ticksuffix=" "),
    }
    return figure(traces, layout, 400) | {"x": moments(steps["when"].to_numpy(), test)}


def closeup(test: Backtest, shown: Closeup) -> Figure:
    when, score, alarm, evidence = shown.series()
    panels = len(shown.features) + 1
    traces = [lines("score", np.maximum(score, _LOWEST_SCORE), INK, 1.2), threshold(test, len(when))]
    layout: Figure = {"xaxis": time_axis(test), "yaxis": score_axis(domain=[0, 0.72 / panels]), "annotations": []}
    for column, cause in enumerate(shown.page.first.causes[: panels - 1]):
        observed, expected, spread, implied, implied_spread, _ = (part[:, column] for part in evidence)
        number, top = column + 2, 1 - (column + 0.2) / panels
        own: Figure = {"yaxis": f"y{number}", "showlegend": column == 0}
        # Where a record was not explained, the range is that of the nearest one that was.
        known = np.flatnonzero(np.isfinite(expected))
        if len(known):
            held = [np.interp(np.arange(len(when)), known, part[known]) for part in (expected, spread)]
            traces += band("usual range", held[0], held[1], "rgba(37,99,235,.15)", own)
        if cause.relationship:
            related = own | {"showlegend": not any(c.relationship for c in shown.page.first.causes[:column])}
            # This range moves with every record, so where it is unknown it shrinks to the observed line.
            narrow = np.where(np.isnan(implied), observed, implied), np.nan_to_num(implied_spread)
            traces += band("implied by the other features", *narrow, "rgba(217,119,6,.3)", related)
        traces.append(lines("observed", observed, BLUE, 1.4, connectgaps=True, **own))
        traces.append(markers("alarm", None, np.where(alarm, observed, np.nan), RED, 4) | own)
        layout[f"yaxis{number}"] = axis("", domain=[top - 0.72 / panels, top], nticks=4)
        title = {"text": f"<b>{plain(cause.feature)}</b>", "x": 0, "y": top, "yanchor": "bottom", "showarrow": False}
        layout["annotations"].append(title | {"xref": "paper", "yref": "paper", "xanchor": "left"})
    sent = moments(np.array([shown.page.sent]), test)[0]
    edge = {"color": AMBER, "width": 1.5, "dash": "dot"}
    layout["shapes"] = [{"type": "line", "x0": sent, "x1": sent, "yref": "paper", "y0": 0, "y1": 1, "line": edge}]
    return figure(traces, layout, 90 + 105 * panels) | {"x": moments(when, test)}


def distances(sample: Drawn, freedom: int) -> list[Figure]:
    """The body of the distribution, and its tail. The distance of a Gaussian record is the root of a chi-square."""
    seen = np.sort(sample.records["distance"].to_numpy())
    name = f"Gaussian: √χ²({freedom})"
    edges = np.linspace(0, max(_radius(freedom, 1e-5), min(np.quantile(seen, 0.95), 3 * _radius(freedom, 1e-5))), 81)
    middles = numbers((edges[1:] + edges[:-1]) / 2)
    bars = {"type": "bar", "name": "records", "marker": {"color": "#93c5fd"}}
    body = [
        bars | {"x": middles, "y": numbers(np.histogram(seen, edges)[0] / len(seen))},
        lines(name, np.diff(special.chdtr(freedom, edges**2)), INK, 1.5, x=middles),
    ]
    beyond = np.unique(np.geomspace(1, max(0.9 * len(seen), 1), 300).astype(int))
    shares = beyond / len(seen)
    tail = [
        lines("records", shares, BLUE, 2, x=numbers(seen[-beyond])),
        lines(name, shares, INK, 1.5, x=numbers(_radius(freedom, shares))),
    ]
    ticks = [digit * 10**power for power in range(13) for digit in ((1, 2, 5) if seen[-1] < 1000 else (1,))]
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
    flat, alarm = (points[::every] - origin)[:, used] @ plane[:, used].T, alarm[::every]
    kinds = ("normal", ~alarm, "rgba(37,99,235,.3)"), ("alarm", alarm, "rgba(220,38,38,.6)")
    traces = [markers(name, flat[rows, 0], flat[rows, 1], colour, 4) for name, rows, colour in kinds]
    turn = np.append(np.linspace(0, 2 * np.pi, 61), np.nan)
    radii, reach = ((1, 2, 3), "distance 1, 2 and 3") if len(modes) == 1 else ((3,), "distance 3")
    circles = np.hstack([radius * np.array([np.cos(turn), np.sin(turn)]) for radius in radii])
    for index, mode in enumerate(modes):
        variances, axes = np.linalg.eigh(plane @ mode.covariance @ plane.T)
        x, y = (plane @ (mode.mean - origin))[:, None] + (axes * np.sqrt(abs(variances))) @ circles
        label = {"text": f"mode {plain(mode.name)}", "hoverinfo": "text", "legendgroup": reach}
        traces.append(lines(reach, y, INK, 1, x=numbers(x), showlegend=index == 0) | label)
    return figure(traces, {"xaxis": axis(plain(titles[0])), "yaxis": axis(plain(titles[1]))}, 400)


def drift(test: Backtest, found: Drift, features: list[str]) -> Figure:
    """The features that shift or wander most, with a mark at each shift."""
    shifted = {shift.feature for shift in found.shifts}
    interest = found.levels.std(axis=0) + np.array([name in shifted for name in features])
    columns = sorted(np.argsort(-interest, kind="stable")[:_MAX_ROWS].tolist())
    names = [features[column] for column in columns]
    shifts = [shift for shift in found.shifts if shift.feature in names][:200]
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
    marks |= {"x": moments(np.array([shift.when for shift in shifts]), test), "hoverinfo": "x"}
    rows = axis("", tickvals=list(range(len(names))), ticktext=[plain(name) for name in names], showgrid=False)
    layout = {"xaxis": time_axis(test), "yaxis": rows | {"range": [len(names) - 0.5, -0.5]}, "showlegend": False}
    return figure([heat, marks], layout, 110 + 20 * len(names)) | {"x": moments(found.when, test)}


def _radius(freedom: int, share_beyond: Any) -> Any:
    return np.sqrt(special.chdtri(freedom, share_beyond))
