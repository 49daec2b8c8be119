"""The report's charts, as Plotly figures in plain data. A trace without `x` takes its figure's."""

from base64 import b64encode
from html import escape
from typing import Any

import numpy as np
import polars as pl
from scipy import special

from mahalo.arrays import Flags, Floats
from mahalo.incidents.text import local_time, printable
from mahalo.model.baseline import Mode
from mahalo.model.result import RANGE_SIGMAS
from mahalo.offline.backtest import Backtest
from mahalo.offline.closeups import Closeup
from mahalo.offline.drift import Drift
from mahalo.offline.sample import Drawn

Figure = dict[str, Any]

INK, BLUE, RED, AMBER, GREY = "#1f2937", "#2563eb", "#dc2626", "#d97706", "#9ca3af"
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
        "x": _moments(np.array([page.started for page in pages]), test),
        "y": _numbers([page.latest.peak for page in pages]),
        "text": [_text(page.first.key or page.first.id) for page in pages],
        "ids": [page.first.id for page in pages],
        "mode": "markers",
        "marker": {"size": 10, "symbol": "diamond", "color": [_SEVERITY[page.latest.severity] for page in pages]},
    }
    shades = {
        "warming": (steps["warming"] > steps["scored"], "#e5e7eb"),
        "labelled": (steps["labelled"] > 0, "#d1fae5"),
    }
    traces = [
        _line(name, np.where(where, top, _LOWEST_SCORE / 2), shade, 0, "hv", fill="tozeroy", fillcolor=shade)
        | {"hoverinfo": "skip"}
        for name, (where, shade) in shades.items()
        if where.any()
    ]
    traces += [
        _line("highest score", np.maximum(peak, _LOWEST_SCORE) + 0 * scored, BLUE, 1),
        _line("mean score", np.maximum(steps["total"] / scored, _LOWEST_SCORE), GREY, 1),
        _threshold(test, len(steps)),
        marks,
        _line("records that alarm", steps["alarms"] / scored, RED, 1, "hv", fill="tozeroy", yaxis="y2"),
    ]
    margin = (last - first) / 100
    layout = {
        "xaxis": _time_axis(test, anchor="y2", range=_moments(np.array([first - margin, last + margin]), test)),
        "yaxis": _score_axis(domain=[0.27, 1], range=np.log10([_LOWEST_SCORE, top]).tolist()),
        "yaxis2": _axis("alarms", domain=[0, 0.2], tickformat=".2~%", rangemode="nonnegative", nticks=3),
    }
    return _figure(traces, layout, 400) | {"x": _moments(steps["when"].to_numpy(), test)}


def closeup(test: Backtest, shown: Closeup) -> Figure:
    when, score, alarm, evidence = shown.series()
    panels = len(shown.features) + 1
    traces = [_line("score", np.maximum(score, _LOWEST_SCORE), INK, 1.2), _threshold(test, len(when))]
    layout: Figure = {"xaxis": _time_axis(test), "yaxis": _score_axis(domain=[0, 0.72 / panels]), "annotations": []}
    for column, cause in enumerate(shown.page.first.causes[: panels - 1]):
        observed, expected, spread, implied, implied_spread, _ = (part[:, column] for part in evidence)
        number, top = column + 2, 1 - (column + 0.2) / panels
        own: Figure = {"yaxis": f"y{number}", "showlegend": column == 0}
        # Where a record was not explained, the range is that of the nearest one that was.
        known = np.flatnonzero(np.isfinite(expected))
        if len(known):
            held = [np.interp(np.arange(len(when)), known, part[known]) for part in (expected, spread)]
            traces += _band("usual range", held[0], held[1], "rgba(37,99,235,.15)", own)
        if cause.relationship:
            related = own | {"showlegend": not any(c.relationship for c in shown.page.first.causes[:column])}
            # This range moves with every record, so where it is unknown it shrinks to the observed line.
            narrow = np.where(np.isnan(implied), observed, implied), np.nan_to_num(implied_spread)
            traces += _band("implied by the other features", *narrow, "rgba(217,119,6,.3)", related)
        traces.append(_line("observed", observed, BLUE, 1.4, connectgaps=True, **own))
        traces.append(_dots("alarm", None, np.where(alarm, observed, np.nan), RED, 4) | own)
        layout[f"yaxis{number}"] = _axis("", domain=[top - 0.72 / panels, top], nticks=4)
        title = {"text": f"<b>{_text(cause.feature)}</b>", "x": 0, "y": top, "yanchor": "bottom", "showarrow": False}
        layout["annotations"].append(title | {"xref": "paper", "yref": "paper", "xanchor": "left"})
    sent = _moments(np.array([shown.page.sent]), test)[0]
    edge = {"color": AMBER, "width": 1.5, "dash": "dot"}
    layout["shapes"] = [{"type": "line", "x0": sent, "x1": sent, "yref": "paper", "y0": 0, "y1": 1, "line": edge}]
    return _figure(traces, layout, 90 + 105 * panels) | {"x": _moments(when, test)}


def distances(sample: Drawn, freedom: int) -> list[Figure]:
    """The body of the distribution, and its tail. The distance of a Gaussian record is the root of a chi-square."""
    seen = np.sort(sample.records["distance"].to_numpy())
    name = f"Gaussian: √χ²({freedom})"
    edges = np.linspace(0, max(_radius(freedom, 1e-5), min(np.quantile(seen, 0.95), 3 * _radius(freedom, 1e-5))), 81)
    middles = _numbers((edges[1:] + edges[:-1]) / 2)
    bars = {"type": "bar", "name": "records", "marker": {"color": "#93c5fd"}}
    body = [
        bars | {"x": middles, "y": _numbers(np.histogram(seen, edges)[0] / len(seen))},
        _line(name, np.diff(special.chdtr(freedom, edges**2)), INK, 1.5, x=middles),
    ]
    beyond = np.unique(np.geomspace(1, max(0.9 * len(seen), 1), 300).astype(int))
    shares = beyond / len(seen)
    tail = [
        _line("records", shares, BLUE, 2, x=_numbers(seen[-beyond])),
        _line(name, shares, INK, 1.5, x=_numbers(_radius(freedom, shares))),
    ]
    ticks = [digit * 10**power for power in range(13) for digit in ((1, 2, 5) if seen[-1] < 1000 else (1,))]
    share = _axis("share of records", tickformat=".2~%")
    farther = _axis("share of records farther out", type="log", dtick=1, tickformat=".3~%")
    return [
        _figure(body, {"xaxis": _axis("distance"), "yaxis": share, "bargap": 0.05}, 320),
        _figure(tail, {"xaxis": _axis("distance", type="log", tickvals=ticks, tickformat="~s"), "yaxis": farther}, 320),
    ]


def projection(
    points: Floats, alarm: Flags, modes: list[Mode], plane: Floats, titles: list[str], origin: Floats
) -> Figure:
    """Records and each mode's ellipses, seen through the (2, d) matrix `plane`."""
    used = plane.any(axis=0)
    every = len(points) // _MAX_DOTS + 1
    flat, alarm = (points[::every] - origin)[:, used] @ plane[:, used].T, alarm[::every]
    kinds = ("normal", ~alarm, "rgba(37,99,235,.3)"), ("alarm", alarm, "rgba(220,38,38,.6)")
    traces = [_dots(name, flat[rows, 0], flat[rows, 1], colour, 4) for name, rows, colour in kinds]
    turn = np.append(np.linspace(0, 2 * np.pi, 61), np.nan)
    radii, reach = ((1, 2, 3), "distance 1, 2 and 3") if len(modes) == 1 else ((3,), "distance 3")
    circles = np.hstack([radius * np.array([np.cos(turn), np.sin(turn)]) for radius in radii])
    for index, mode in enumerate(modes):
        variances, axes = np.linalg.eigh(plane @ mode.covariance @ plane.T)
        x, y = (plane @ (mode.mean - origin))[:, None] + (axes * np.sqrt(abs(variances))) @ circles
        label = {"text": f"mode {_text(mode.name)}", "hoverinfo": "text", "legendgroup": reach}
        traces.append(_line(reach, y, INK, 1, x=_numbers(x), showlegend=index == 0) | label)
    return _figure(traces, {"xaxis": _axis(_text(titles[0])), "yaxis": _axis(_text(titles[1]))}, 400)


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
    marks = _dots("shift", None, np.array([names.index(shift.feature) for shift in shifts]), INK, 9)
    marks |= {"x": _moments(np.array([shift.when for shift in shifts]), test), "hoverinfo": "x"}
    rows = _axis("", tickvals=list(range(len(names))), ticktext=[_text(name) for name in names], showgrid=False)
    layout = {"xaxis": _time_axis(test), "yaxis": rows | {"range": [len(names) - 0.5, -0.5]}, "showlegend": False}
    return _figure([heat, marks], layout, 110 + 20 * len(names)) | {"x": _moments(found.when, test)}


def _radius(freedom: int, share_beyond: Any) -> Any:
    return np.sqrt(special.chdtri(freedom, share_beyond))


def _figure(traces: list[Figure], layout: Figure, height: int) -> Figure:
    common = {
        "height": height,
        "margin": {"l": 70, "r": 16, "t": 36, "b": 44},
        "font": {"family": "system-ui, sans-serif", "size": 12, "color": INK},
        "legend": {"orientation": "h", "x": 0, "y": 1, "yref": "container", "yanchor": "top", "traceorder": "normal"},
    }
    return {"data": traces, "layout": common | layout}


def _line(name: str, y: Any, colour: str, width: float, shape: str = "linear", **more: Any) -> Figure:
    line = {"color": colour, "width": width, "shape": shape}
    return {"name": name, "y": _numbers(y), "mode": "lines", "line": line, **more}


def _dots(name: str, x: Floats | None, y: Floats, colour: str, size: int) -> Figure:
    dots = {"name": name, "y": _numbers(y), "mode": "markers", "marker": {"color": colour, "size": size}}
    return dots if x is None else dots | {"x": _numbers(x)}


def _band(name: str, middle: Floats, spread: Floats, colour: str, own: Figure) -> list[Figure]:
    reach = RANGE_SIGMAS * spread
    edge: Figure = own | {"connectgaps": True, "legendgroup": name}
    return [
        _line(name, middle - reach, colour, 1.5, **edge) | {"showlegend": False},
        _line(name, middle + reach, colour, 1.5, fill="tonexty", fillcolor=colour, **edge),
    ]


def _threshold(test: Backtest, points: int) -> Figure:
    line = {"color": RED, "width": 1, "dash": "dash"}
    return _line("threshold", np.full(points, test.threshold), RED, 1) | {"line": line}


def _axis(title: str, **more: Any) -> Figure:
    return {"title": {"text": title}, "gridcolor": "#eef0f3", "zeroline": False, "automargin": True, **more}


def _score_axis(**more: Any) -> Figure:
    return _axis("score", type="log", tickvals=[0.1, 0.3, 1, 3, 10, 30, 100, 300, 1e3, 1e4, 1e5, 1e6], **more)


def _time_axis(test: Backtest, **more: Any) -> Figure:
    return _axis("" if test.timed else "row", type="date" if test.timed else "linear", **more)


def _moments(when: Floats, test: Backtest) -> list[Any]:
    """Times go as text: Plotly would show a number on the reader's clock."""
    if not test.timed:
        return list(when.tolist())
    times = (local_time(moment, test.config) for moment in when.tolist())
    return [time and time.replace(tzinfo=None).isoformat(" ", "milliseconds") for time in times]


def _numbers(values: Floats | pl.Series | list[float]) -> dict[str, str]:
    return {"dtype": "f8", "bdata": b64encode(np.asarray(values, "<f8").tobytes()).decode()}


def _text(name: str) -> str:
    """Plotly reads tags in any text."""
    return escape(printable(name if len(name) <= 60 else name[:59] + "…"), quote=False)
