"""The look that all charts share, and their kinds: lines, heat maps and fans."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import plotly.graph_objects as go

from tapecast.evaluation.records import RunSettings
from tapecast.market.market import DAY_MS, Array

PALETTE = ("#1f5fbf", "#e07b1a", "#15907a", "#a347ba", "#c9a208", "#cc3d55")
INK, GREY, RULE = "#1c2430", "#8792a2", "#e6e9ee"
MAX_POINTS = 1_200  # per line, which bounds the size of the page
CHART_HEIGHT, SQUARE_HEIGHT = 300, 400

_AXIS = {
    "automargin": True,
    "gridcolor": RULE,
    "zerolinecolor": GREY,
    "zerolinewidth": 1,
    "title": {"standoff": 8, "font": {"size": 12}},
}
TEMPLATE = {
    "layout": {
        "colorway": PALETTE,
        "font": {"family": "system-ui, 'Segoe UI', Helvetica, Arial, sans-serif", "size": 12, "color": INK},
        "paper_bgcolor": "white",
        "plot_bgcolor": "white",
        "margin": {"l": 8, "r": 12, "t": 8, "b": 8},
        "showlegend": True,
        "legend": {"orientation": "h", "x": 0, "y": 1.01, "yanchor": "bottom", "traceorder": "normal"},
        "hoverlabel": {"namelength": -1},
        "xaxis": _AXIS | {"showgrid": False},
        "yaxis": _AXIS,
    }
}

_BANDS = {"98%": "#dfe9f8", "80%": "#b3cbee", "50%": "#82a9e1"}


def new_figure(x_title: str = "", y_title: str = "", **layout: Any) -> go.Figure:
    axes = {"xaxis_title_text": x_title, "yaxis_title_text": y_title}
    return go.Figure(layout={"template": "none", **axes, **layout})


def evenly(count: int) -> Array:
    """At most `MAX_POINTS` positions out of `count`, with the first and the last."""
    return np.linspace(0, count - 1, min(count, MAX_POINTS)).round().astype(int)


def labels(times: Array, settings: RunSettings) -> list[str]:
    """Times as text: dates for daily bars, otherwise to the second."""
    unit: Any = "D" if settings["step_ms"] >= DAY_MS else "s"
    return np.char.replace(np.datetime_as_string(times, unit), "T", " ").tolist()


def add_line(figure: go.Figure, times: Array, values: Array, settings: RunSettings, **style: Any) -> None:
    """Draw a line over time. Intraday steps are evenly spaced, so that nights and breaks take no room."""
    if settings["step_ms"] >= DAY_MS:
        add_dated_line(figure, times, values, **style)
        return
    kept = evenly(len(times))
    text = labels(times[kept], settings)
    figure.add_scatter(x=kept, text=text, hoverinfo="text+y+name", **_line(values[kept]), **style)
    day_starts = np.unique([label[:10] for label in text], return_index=True)[1]
    if len(day_starts) > 1:
        ticks = day_starts[:: -(-len(day_starts) // 5)]
        names = [text[tick][5:10] for tick in ticks]
    else:
        ticks = np.linspace(0, len(kept), 5, endpoint=False).astype(int)
        names = [text[tick][11:16] for tick in ticks]
    figure.update_xaxes(tickvals=kept[ticks], ticktext=names, zeroline=False, ticks="outside", tickcolor=GREY)


def add_dated_line(figure: go.Figure, days: Array, values: Array, **style: Any) -> None:
    kept = evenly(len(days))
    figure.add_scatter(x=np.datetime_as_string(days[kept], "D").tolist(), **_line(values[kept]), **style)


def heatmap(x: Sequence[str], y: Sequence[str], weights: Array, hover: str, **layout: Any) -> go.Figure:
    colours: dict[str, Any] = {"colorscale": ["#f5f8fd", PALETTE[0], "#0b2550"], "zmin": 0}
    if weights.min() < 0:
        colours = {"colorscale": "RdBu", "zmid": 0}
    figure = new_figure(height=SQUARE_HEIGHT, yaxis_type="category", yaxis_showgrid=False, **layout)
    bar, hover = {"thickness": 10, "outlinewidth": 0}, hover + ": %{z:.3f}<extra></extra>"
    return figure.add_heatmap(
        x=x, y=y, z=weights.astype(np.float32), colorbar=bar, hovertemplate=hover, **colours
    )


def _line(values: Array) -> dict[str, Any]:
    return {"mode": "lines", "y": values.astype(np.float32), "yhoverformat": ".4~r"}


def fan_chart(days: Array, closes: Array, dates: Array, prices: Array) -> go.Figure:
    """`prices` is `[date, level]`, with the bands' ends from the lowest up and the median between them."""
    figure = new_figure("", "Price", hovermode="x unified", height=360, template=TEMPLATE)
    add_dated_line(figure, days, closes, name="Close", line={"color": INK, "width": 1.6})
    for at, (share, colour) in enumerate(_BANDS.items()):
        style = {"name": f"{share} range", "legendgroup": share, "line": {"width": 0, "color": colour}}
        add_dated_line(figure, dates, prices[:, at], showlegend=False, **style)
        add_dated_line(figure, dates, prices[:, -1 - at], fill="tonexty", fillcolor=colour, **style)
    dotted = {"color": PALETTE[0], "dash": "dot"}
    add_dated_line(figure, dates, prices[:, len(_BANDS)], name="Median", showlegend=False, line=dotted)
    # Days of the week without trading take no room, so that the fan opens smoothly.
    closed = set(range(7)) - set((days.astype(int) + 4) % 7) - set((dates.astype(int) + 4) % 7)
    breaks = [{"pattern": "day of week", "bounds": [day, (day + 1) % 7]} for day in closed]
    return figure.update_xaxes(rangebreaks=breaks)
