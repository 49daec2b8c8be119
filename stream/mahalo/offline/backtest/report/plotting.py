"""Parts of Plotly figures, as plain data. A trace without `x` takes its figure's."""

from base64 import b64encode
from html import escape
from typing import Any

import numpy as np
import polars as pl

from mahalo.arrays import Floats
from mahalo.incidents.text import local_time, printable
from mahalo.offline.backtest.run import Backtest

Figure = dict[str, Any]

INK = "#1f2937"
BLUE = "#2563eb"
RED = "#dc2626"
AMBER = "#d97706"
GREY = "#9ca3af"


_MAX_NAME_LENGTH = 60  # A longer name would squeeze the plot beside it.


def figure(traces: list[Figure], layout: Figure, height: int) -> Figure:
    common = {
        "height": height,
        "margin": {"l": 70, "r": 16, "t": 36, "b": 44},
        "font": {"family": "system-ui, sans-serif", "size": 12, "color": INK},
        "legend": {"orientation": "h", "x": 0, "y": 1, "yref": "container", "yanchor": "top", "traceorder": "normal"},
    }
    return {"data": traces, "layout": common | layout}


def lines(name: str, y: Any, colour: str, width: float, shape: str = "linear", **more: Any) -> Figure:
    line = {"color": colour, "width": width, "shape": shape}
    return {"name": name, "y": numbers(y), "mode": "lines", "line": line, **more}


def markers(name: str, x: Floats | None, y: Floats, colour: str, size: int) -> Figure:
    dots = {"name": name, "y": numbers(y), "mode": "markers", "marker": {"color": colour, "size": size}}
    return dots if x is None else dots | {"x": numbers(x)}


def band(name: str, low: Floats, high: Floats, colour: str, options: Figure) -> list[Figure]:
    edge: Figure = options | {"connectgaps": True, "legendgroup": name}
    return [
        lines(name, low, colour, 1.5, **edge) | {"showlegend": False},
        lines(name, high, colour, 1.5, fill="tonexty", fillcolor=colour, **edge),
    ]


def threshold(test: Backtest, points: int) -> Figure:
    line = {"color": RED, "width": 1, "dash": "dash"}
    return lines("threshold", np.full(points, test.threshold), RED, 1) | {"line": line}


def axis(title: str, **more: Any) -> Figure:
    return {"title": {"text": title}, "gridcolor": "#eef0f3", "zeroline": False, "automargin": True, **more}


def score_axis(**more: Any) -> Figure:
    return axis("score", type="log", tickvals=[0.1, 0.3, 1, 3, 10, 30, 100, 300, 1e3, 1e4, 1e5, 1e6], **more)


def time_axis(test: Backtest, **more: Any) -> Figure:
    return axis("" if test.timed else "row", type="date" if test.timed else "linear", **more)


def axis_times(when: Floats, test: Backtest) -> list[Any]:
    """Times go as text: Plotly would show a number on the reader's clock."""
    if not test.timed:
        return list(when.tolist())
    times = (local_time(moment, test.config) for moment in when.tolist())
    return [time and time.replace(tzinfo=None).isoformat(" ", "milliseconds") for time in times]


def numbers(values: Floats | pl.Series | list[float]) -> dict[str, str]:
    return {"dtype": "f8", "bdata": b64encode(np.asarray(values, "<f8").tobytes()).decode()}


def plain(name: str) -> str:
    """Plotly reads tags in any text."""
    if len(name) > _MAX_NAME_LENGTH:
        name = name[: _MAX_NAME_LENGTH - 1] + "…"
    return escape(printable(name), quote=False)
