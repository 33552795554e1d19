"""Sections that set forecasts beside outcomes: returns, intervals and the classes down, flat and up."""

import numpy as np
import plotly.graph_objects as go
import polars as pl

from tapecast.evaluation.leaderboard import class_table, confusion_table
from tapecast.evaluation.panel import collected, rows_of, scored_rows
from tapecast.evaluation.records import RunSettings, Score, thresholds_of
from tapecast.evaluation.scoring.metrics import BASIS_POINTS, IN_FIFTHS, RANK_IC
from tapecast.labels.direction import ACTUAL_CLASS, CLASSES, PROBABILITIES
from tapecast.presentation import Chart, Section, Table
from tapecast.report.context import ReportContext
from tapecast.report.style import GREY, INK, MAX_POINTS, PALETTE, add_line, labels, new_figure

DECILES = 10
BARS_SHOWN = 120
SCATTER_POINTS = 3_000
MOST_ROWS = 200_000  # of more, the deciles take evenly spaced steps
BAND = "rgba(31, 95, 191, 0.13)"
FEWEST_ROWS = 30  # in a bin of probabilities that is drawn
_OUTCOME, _FORECAST = {"color": GREY, "width": 1.2}, {"color": PALETTE[0], "width": 1.6}
_DIAGONAL = {"mode": "lines", "line": {"color": INK, "width": 1}, "name": "Exactly right"}


def forecast_section(context: ReportContext) -> Section:
    rows = context.first_seed()
    count = collected(rows.select(pl.len())).item()
    if not count:
        return Section("Forecasts")
    times = pl.Series(context.tallies.panel.times[:: -(-count // MOST_ROWS)])
    sampled = pl.col("timestamp").cast(times.dtype).is_in(times.implode())
    sample = collected(rows.filter(sampled).select("forecast", "actual"))
    seed = ", first seed" if context.best["seeds"] > 1 else ""
    # Where stocks are ranked, quantiles of each step say more than deciles of all steps together.
    charts = [] if RANK_IC.test_of(context.best) else _deciles(sample, has_unit=context.has_unit)
    if context.has_unit:
        charts += [_scatter(sample, count), *_coverage(context), *_example(context, rows)]
    text = f"{context.best['model']} at {context.label}{seed}. One basis point (bp) is 0.01%."
    return Section("Forecasts", charts, text if charts else "")


def classes_section(context: ReportContext) -> Section:
    settings = context.run.settings
    scores = [one for one in context.run.metrics["scores"] if one["horizon"] == context.horizon]
    scored = [one for one in context.scores if "confusion" in one]
    if not scored:
        return Section("Up, flat or down")
    threshold = thresholds_of(settings)[context.horizon]
    thresholds = [
        {"Symbol": symbol, "Least move": f"{amount:g}" if amount else "any"}
        for symbol, amount in threshold["amounts"].items()
    ]
    others = {"Symbol": "Any other" if thresholds else "All", "Least move": f"{threshold['bp']:g} bp"}
    parts: list[Chart | Table] = [
        Table(f"Classes at {context.label}", class_table(scores)),
        _reliability(context, scored[0]),
        *(
            Table(f"Confusion matrix of {one['model']}", confusion_table(one), folded=one is not scored[0])
            for one in scored
        ),
        Table("The least move that is not flat", [*thresholds, others], folded=True),
    ]
    text = (
        f"The label is {settings['label']}. A model chooses its likeliest class. Knowing when prices stand "
        "still raises these scores too, so the verdict rests on returns."
    )
    return Section("Up, flat or down", parts, text)


def price_figure(rows: pl.DataFrame, settings: RunSettings) -> go.Figure:
    """One stock's forecast prices beside those that came about."""
    times, price, forecast, actual = (
        rows[name].to_numpy() for name in ("timestamp", "price", "forecast", "actual")
    )
    figure = new_figure(y_title="Price")
    add_line(figure, times, price / (1 + forecast) * (1 + actual), settings, name="Outcome", line=_OUTCOME)
    add_line(figure, times, price, settings, name="Forecast", line=_FORECAST)
    return figure


def _deciles(rows: pl.DataFrame, *, has_unit: bool) -> list[Chart]:
    # Equal forecasts share a decile; splitting them by row order would show the date or the stock.
    decile = ((pl.col("forecast").rank() - 0.5) * DECILES / pl.len()).floor() + 1
    means = (
        rows.group_by(decile=decile).agg(pl.col("forecast", "actual").mean() * BASIS_POINTS).sort("decile")
    )
    figure = new_figure("Forecast decile", "Mean return, bp", xaxis_dtick=1, yaxis_hoverformat=".2f")
    x = means["decile"].to_list()
    figure.add_bar(x=x, y=means["actual"].to_list(), name="Outcome", marker_color="#b9c2cf")
    note = "Rising bars mean the order is right."
    if has_unit:
        figure.add_scatter(x=x, y=means["forecast"].to_list(), name="Forecast", line_color=PALETTE[0])
        note += " Bars that meet the line mean the size is right too."
    return [Chart("Forecast deciles against outcomes", figure, note)] * (len(x) > 1)


def _scatter(rows: pl.DataFrame, count: int) -> Chart:
    sample = rows.sample(min(len(rows), SCATTER_POINTS), seed=0)
    x, y = ((BASIS_POINTS * sample[name].to_numpy()).astype(np.float32) for name in ("forecast", "actual"))
    figure = new_figure("Forecast, bp", "Outcome, bp", xaxis_hoverformat=".1f", yaxis_hoverformat=".1f")
    marker = {"size": 3.5, "opacity": 0.35, "color": PALETTE[0]}
    figure.add_scatter(x=x, y=y, mode="markers", marker=marker, name="Forecasts")
    ends = [float(x.min()), float(x.max())]
    figure.add_scatter(x=ends, y=ends, **_DIAGONAL)
    return Chart("Forecast against outcome", figure, f"{len(sample):,} of {count:,} rows, drawn at random.")


def _coverage(context: ReportContext) -> list[Chart]:
    shares = {one["model"]: {fifth.title[3:]: fifth.of(one) for fifth in IN_FIFTHS} for one in context.shown}
    note = "By the interval's width. Level bars mean that calm and volatile rows are covered alike."
    charts = context.bars("Outcomes inside the interval", shares, "In interval", note)
    for chart in charts:
        chart.figure.update_yaxes(range=[0, 1.02], tickformat=".0%", hoverformat=".1%")
        if aim := context.run.settings.get("interval"):
            chart.figure.add_hline(aim, line={"color": INK, "width": 1})
    return charts


def _example(context: ReportContext, rows: pl.LazyFrame) -> list[Chart]:
    """The stock with the median R², so that the example flatters nobody."""
    settings, symbols = context.run.settings, list(context.r2_by_symbol)
    symbol = symbols[len(symbols) // 2] if symbols else ""
    latest = MAX_POINTS if settings["kind"] == "book" else BARS_SHOWN
    own = collected(rows.filter(symbol=symbol).top_k(latest, by="timestamp")).sort("timestamp")
    if own.is_empty():
        return []
    times, returns = own["timestamp"].to_numpy(), new_figure(y_title="Return, bp")
    lines: dict[str, dict[str, object]] = {
        "actual": {"name": "Outcome", "line": _OUTCOME},
        "forecast": {"name": "Forecast", "line": _FORECAST},
    }
    if "lower" in own.columns and not own["lower"].has_nulls():
        name = f"{settings['interval']:.0%} interval" if "interval" in settings else "Interval"
        band = {"name": name, "line_width": 0, "legendgroup": "band"}
        lines |= {
            "lower": band | {"showlegend": False},
            "upper": band | {"fill": "tonexty", "fillcolor": BAND},
        }
    for column, style in lines.items():
        add_line(returns, times, BASIS_POINTS * own[column].to_numpy(), settings, **style)
    first, last = labels(times[[0, -1]], settings)
    warning = (
        "Judge by the returns. A price plot flatters any forecast, even one that repeats the last price."
    )
    return [
        Chart(f"{symbol}: returns", returns, f"The stock with the median R², from {first} to {last}."),
        Chart(f"{symbol}: the same as prices", price_figure(own, settings), warning),
    ]


def _reliability(context: ReportContext, score: Score) -> Chart:
    forecasts, keys = context.run.forecast_source.lazy(), ["symbol", "timestamp"]
    rows = rows_of(forecasts, next(iter(score["by_seed"])), context.horizon).select(*keys, *PROBABILITIES)
    rows = rows.join(scored_rows(forecasts, context.horizon).select(*keys, ACTUAL_CLASS), keys).drop_nulls()
    figure = new_figure(
        "Probability given", "Share that came about", xaxis_tickformat=".0%", yaxis_tickformat=".0%"
    )
    figure.add_scatter(x=[0, 1], y=[0, 1], **_DIAGONAL)
    colours = PALETTE[5], GREY, PALETTE[2]
    for outcome, name, column, colour in zip((-1, 0, 1), CLASSES, PROBABILITIES, colours, strict=True):
        bins = rows.group_by(bin=(pl.col(column) * DECILES).floor().clip(0, DECILES - 1)).agg(
            given=pl.col(column).mean(), seen=(pl.col(ACTUAL_CLASS) == outcome).mean(), rows=pl.len()
        )
        found = collected(bins).filter(pl.col("rows") >= FEWEST_ROWS).sort("bin")
        figure.add_scatter(
            x=found["given"].to_list(),
            y=found["seen"].to_list(),
            text=[f"{count:,} rows" for count in found["rows"]],
            mode="lines+markers",
            name=name.title(),
            line_color=colour,
        )
    return Chart(f"Reliability of {score['model']}", figure, "Calibrated probabilities lie on the diagonal.")
