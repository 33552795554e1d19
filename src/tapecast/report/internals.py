"""The section on what the models saw and learned."""

from typing import Any

import numpy as np
import plotly.graph_objects as go
import polars as pl

from tapecast.evaluation.leaderboard import importance_table
from tapecast.evaluation.panel import collected
from tapecast.evaluation.records import Fit, Graph, RunSettings
from tapecast.market.market import Array
from tapecast.report.context import ReportContext
from tapecast.report.parts import Chart, Section, Table
from tapecast.report.style import GREY, PALETTE, add_rows, evenly, new_figure

WINDOW = 130
SHORTEST_WINDOW = 20
STEPS_SEARCHED = 2 * WINDOW  # at the end of the test period, for a window to decompose
MAX_GRAPH_SYMBOLS = 30
SQUARE_HEIGHT = 400


def internals_section(context: ReportContext) -> Section:
    last_fits = {fit["model"]: fit for fit in context.run.details["fits"]}
    fits = [last_fits[score["model"]] for score in context.shown if score["model"] in last_fits]
    methods = [str(model.get("decomposition")) for model in context.run.settings["models"].values()]
    charts = _decomposition(context) if any(method.startswith("ceemdan") for method in methods) else []
    graphs = {fit["model"]: fit["graph"] for fit in fits if "graph" in fit}
    charts += [_graph(model, graph) for model, graph in graphs.items() if len(graph["symbols"]) > 1]
    charts += [_training_curve(fit, context.colour(fit["model"])) for fit in fits if len(fit["curve"]) > 1]
    return Section("Inside the models", charts)


def importance_section(context: ReportContext) -> Section:
    if not (rows := importance_table(context.run.metrics.get("importance", {}))):
        return Section("What matters")
    text = "How much a model's loss on its held-out training days rises when one group of inputs is shuffled."
    return Section("What matters", [Table("Rise in loss, %", rows)], text)


def modes_figure(times: Array, prices: Array, settings: RunSettings) -> go.Figure:
    from tapecast.decompose import ceemdan  # loads Numba, which most reports do not need

    *modes, trend = ceemdan(prices)
    rows = {"Price": prices, **{f"Mode {n}": mode for n, mode in enumerate(modes, 1)}, "Trend": trend}
    figure = new_figure(height=SQUARE_HEIGHT)
    add_rows(figure, times, rows, settings)
    return figure


def _decomposition(context: ReportContext) -> list[Chart]:
    settings = context.run.settings
    is_bars = settings["kind"] == "bars"
    price = pl.col("close") if is_bars else pl.mean_horizontal("bid_price_1", "ask_price_1")
    last = collected(context.run.forecast_source.select(pl.col("timestamp").max())).item()
    recent = context.calendar.filter(pl.col("timestamp") <= last).tail(STEPS_SEARCHED)["timestamp"]
    quotes = context.run.quote_source.filter(pl.col("timestamp").is_between(recent[0], last))
    windows = (
        collected(quotes.select("symbol", "timestamp", "stretch", price=price))
        .drop_nulls()
        .filter(pl.col("symbol").is_in(list(context.best["by_symbol"])))
        .filter(pl.len().over("symbol", "stretch") >= SHORTEST_WINDOW)
        .filter(pl.col("stretch") == pl.col("stretch").max())
        .sort("timestamp", "symbol")
        .filter(pl.col("timestamp").rank(descending=True).over("symbol") <= WINDOW)
    )
    if windows.is_empty():
        return []
    # The liveliest stock, since a price that stands still has no modes to show.
    symbol = windows.select(pl.col("symbol").get(pl.col("price").n_unique().over("symbol").arg_max())).item()
    window = windows.filter(pl.col("symbol") == symbol)
    times, prices = window["timestamp"].to_numpy(), window["price"].to_numpy()
    figure = modes_figure(times, prices, settings)
    note = f"The last {len(prices)} steps, decomposed alone. The modes and the trend add up to the price."
    return [Chart(f"{symbol}: a sample CEEMDAN decomposition", figure, note)]


def _graph(model: str, graph: Graph) -> Chart:
    symbols, weights = graph["symbols"], np.array(graph["weights"], np.float32)
    note = "Each row shows where a stock looks. It is what the last fit learned, not proof of cause."
    if len(symbols) > MAX_GRAPH_SYMBOLS:
        links = np.abs(weights - np.diag(weights.diagonal()))
        kept = np.sort(np.argsort(-np.maximum(links.max(0), links.max(1)))[:MAX_GRAPH_SYMBOLS])
        note += f" These are the {len(kept)} of {len(symbols)} stocks with the strongest links."
        symbols, weights = [symbols[column] for column in kept], weights[np.ix_(kept, kept)]
    colours: dict[str, Any] = {
        "colorscale": ["#f5f8fd", PALETTE[0], "#0b2550"],
        "zmin": 0,
        "zmax": weights.max(),
    }
    if weights.min() < 0:
        colours = {"colorscale": "RdBu", "zmid": 0}
    figure = new_figure("Source", "Reader", height=SQUARE_HEIGHT)
    figure.add_heatmap(
        x=symbols,
        y=symbols,
        z=weights,
        xgap=1,
        ygap=1,
        colorbar={"thickness": 10, "outlinewidth": 0},
        hovertemplate="%{y} reads %{x}: %{z:.3f}<extra></extra>",
        **colours,
    )
    axis = {
        "type": "category",
        "showgrid": False,
        "dtick": 1,
        "tickfont_size": 11 if len(symbols) < 16 else 8,
    }
    figure.update_xaxes(axis).update_yaxes(axis, autorange="reversed")
    return Chart(f"{model}: the learned stock graph", figure, note)


def _training_curve(fit: Fit, colour: str) -> Chart:
    curve = [fit["curve"][place] for place in evenly(len(fit["curve"]))]
    figure = new_figure("Training step", "Loss", height=240)
    for key, name, shade in (("train_loss", "Training", GREY), ("validation_loss", "Validation", colour)):
        if points := [(point["step"], point.get(key)) for point in curve if point.get(key) is not None]:
            steps, losses = zip(*points, strict=True)
            figure.add_scatter(x=steps, y=losses, name=name, mode="lines", line_color=shade)
    if checked := [point for point in curve if point.get("validation_loss") is not None]:
        best = min(checked, key=lambda point: point["validation_loss"])
        marker = {"color": colour, "size": 9}
        figure.add_scatter(
            x=[best["step"]], y=[best["validation_loss"]], name="Lowest", mode="markers", marker=marker
        )
    note = f"The last fit, on {fit['train_from']} to {fit['train_to']}."
    return Chart(f"{fit['model']}: training curve", figure, note)
