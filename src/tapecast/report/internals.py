"""The sections on what the models saw and learned, and on which symbols move first."""

from collections.abc import Mapping, Sequence

import numpy as np
import polars as pl

from tapecast.evaluation.leaderboard import by_model_table
from tapecast.evaluation.panel import Panel, collected
from tapecast.evaluation.records import Check, Fit, Graph, horizon_label
from tapecast.evaluation.run import Run
from tapecast.market.market import Array
from tapecast.presentation import Chart, Section, Table, number
from tapecast.report.context import MAX_NAMED, ReportContext
from tapecast.report.style import INK, PALETTE, SQUARE_HEIGHT, add_line, evenly, heatmap, new_figure

WINDOW, SHORTEST_WINDOW = 130, 20

LAGS = (0, 1, 2, 3, 5, 10, 20)
_MOST_STEPS, _MOST_PAIRS = 50_000, 10


def internals_section(context: ReportContext) -> Section:
    last_fits = {fit["model"]: fit for fit in context.run.details["fits"]}
    fits = [last_fits[score["model"]] for score in context.shown if score["model"] in last_fits]
    methods = [str(model.get("decomposition")) for model in context.run.settings["models"].values()]
    charts = []
    if any(method.startswith("ceemdan") for method in methods):
        charts += decompositions(context.run, [WINDOW], "A sample CEEMDAN decomposition")
    charts += [
        _graph(fit["model"], fit["graph"]) for fit in fits if "graph" in fit and fit["graph"]["symbols"][1:]
    ]
    charts += [
        training_curve(f"{fit['model']}: training curve", fit) for fit in fits if len(fit["curve"]) > 1
    ]
    return Section("Inside the models", charts)


def importance_section(context: ReportContext) -> Section:
    if not (rows := by_model_table("Inputs", context.run.metrics.get("importance", {}))):
        return Section("What matters")
    text = "How much a model's loss on its held-out training days rises when one group of inputs is shuffled."
    return Section("What matters", [Table("Rise in loss, %", rows)], text)


def decompositions(run: Run, lengths: Sequence[int], title: str) -> list[Chart]:
    """For each length, one stock's prices and their modes, from the stretch in which it moves most."""
    from tapecast.decompose import ceemdan  # loads Numba, which most reports do not need

    is_book = run.settings["kind"] == "book"
    price = pl.mean_horizontal("^(bid|ask)_price_1$" if is_book else "close")
    prices = run.quote_source.lazy().select("symbol", "stretch", "timestamp", price=price).drop_nulls()
    stretches = prices.group_by("symbol", "stretch").agg(pl.len(), range=pl.max("price") / pl.min("price"))
    usable = pl.col("symbol").is_in(run.settings["targets"]) & (pl.col("len") >= SHORTEST_WINDOW)
    widest = collected(stretches.filter(usable)).sort("range", "symbol", "stretch", descending=True)
    chosen = widest.unique("symbol", keep="first", maintain_order=True).head(len(lengths)).sort("symbol")
    charts, noun = [], "mid-prices" if is_book else "closes"
    for (symbol, stretch, *_), length in zip(chosen.rows(), lengths, strict=False):
        window = collected(prices.filter(symbol=symbol, stretch=stretch)).sort("timestamp").tail(length)
        times, values = window["timestamp"].to_numpy(), window["price"].to_numpy()
        *modes, trend = ceemdan(values)
        rows = {"Price": values, **{f"Mode {n}": mode for n, mode in enumerate(modes, 1)}, "Trend": trend}
        figure = new_figure(height=SQUARE_HEIGHT, showlegend=False, xaxis_anchor=f"y{len(rows)}")
        for place, (name, row) in enumerate(rows.items(), 1):
            line = {"color": INK if place == 1 else PALETTE[0], "width": 1.3}
            add_line(figure, times, row, run.settings, name=name, line=line, yaxis=f"y{place}")
            bottom = (len(rows) - place) / len(rows)
            axis = {"domain": [bottom, bottom + 0.85 / len(rows)], "title_text": name, "nticks": 3}
            figure.update_layout({f"yaxis{place}": axis | {"zeroline": False, "tickfont_size": 10}})
        note = "The modes and the trend add up to the price. A model decomposes each trailing window alone."
        charts.append(Chart(f"{title}: {len(values):,} {noun} of {symbol}", figure, note))
    return charts


def training_curve(title: str, fit: Fit) -> Chart:
    lines = {"Training": (fit["curve"], "train_loss"), "Validation": (fit["curve"], "validation_loss")}
    return loss_curves(title, lines, f"Fitted on {fit['train_from']} to {fit['train_to']}, first seed.")


def loss_curves(title: str, lines: Mapping[str, tuple[Sequence[Check], str]], note: str) -> Chart:
    """`lines` gives each one's curve, and which of its losses to draw."""
    figure = new_figure("Training step", "Loss")
    for name, (curve, key) in lines.items():
        checks = [curve[place] for place in evenly(len(curve))]
        steps, losses = [check["step"] for check in checks], [check.get(key) for check in checks]
        figure.add_scatter(x=steps, y=losses, name=name, mode="lines", connectgaps=True)
    return Chart(title, figure, note)


def _graph(model: str, graph: Graph) -> Chart:
    symbols, weights = graph["symbols"], np.array(graph["weights"])
    note = "Each row shows where a stock looks. It is what the last fit learned, not proof of cause."
    if len(symbols) > MAX_NAMED:
        links = np.abs(weights - np.diag(weights.diagonal()))
        kept = np.sort(np.argsort(-np.maximum(links.max(0), links.max(1)))[:MAX_NAMED])
        note += f" These are the {len(kept)} of {len(symbols)} stocks with the strongest links."
        symbols, weights = [symbols[column] for column in kept], weights[np.ix_(kept, kept)]
    figure = heatmap(symbols, symbols, weights, "%{y} reads %{x}", x_title="Source", y_title="Reader")
    axis = {"type": "category", "dtick": 1, "tickfont_size": 11 if len(symbols) < 16 else 8}
    figure.update_xaxes(axis).update_yaxes(axis, autorange="reversed")
    return Chart(f"{model}: the learned stock graph", figure, note)


def lead_lag_section(context: ReportContext) -> Section:
    settings = context.run.settings
    symbols = (*settings["market"], *settings["targets"])[:MAX_NAMED]
    if settings["kind"] != "book" or len(symbols) < 2:
        return Section("Who leads whom")
    steps = context.calendar.head(_MOST_STEPS)
    panel, mid = Panel(steps["timestamp"].to_numpy(), symbols), pl.col("bid_price_1") + pl.col("ask_price_1")
    quotes = collected(context.run.quote_source.filter(panel.covers()).with_columns(mid=mid / 2))
    if "suspect" in quotes:
        quotes = quotes.filter(pl.col("suspect").ne_missing(True))
    found = lagged_correlations(panel.arrays(quotes, "mid")[0], steps["stretch"].to_numpy())
    lead = np.abs(found[1:]).sum(0)
    pairs = sorted(np.argwhere(lead > lead.T), key=lambda pair: (lead.T - lead)[*pair])
    rows = [
        {"Leader": symbols[first], "Follower": symbols[second]}
        | {
            horizon_label(lag, settings) if lag else "At once": number(one[first, second], ".3f")
            for lag, one in zip(LAGS, found, strict=True)
        }
        | {f"Reverse, {horizon_label(1, settings)}": number(found[1, second, first], ".3f")}
        for first, second in pairs[:_MOST_PAIRS]
    ]
    note = (
        f"The leader's return over one step against the follower's so much later, on the first "
        f"{len(steps):,} test steps. Chance alone gives about ±{2 / len(steps) ** 0.5:.3f}, and more to the "
        "best of many pairs. A feed with late timestamps also seems to follow."
    )
    return Section("Who leads whom", [Table("Correlation by lag", rows, note)] * bool(rows))


def lagged_correlations(prices: Array, stretch: Array) -> Array:
    """`[lag, leader, follower]`, of returns over one step. No pair reaches across a break."""
    returns = np.nan_to_num(np.diff(np.log(prices), axis=0)) * (np.diff(stretch) == 0)[:, None]
    returns /= np.linalg.norm(returns, axis=0).clip(min=1e-300)
    found = []
    for lag in LAGS:
        early = np.flatnonzero(stretch[1 + lag :] == stretch[1 : max(len(stretch) - lag, 1)])
        found.append(returns[early].T @ returns[early + lag])
    return np.array(found)
