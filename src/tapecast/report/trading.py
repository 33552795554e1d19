"""The section on what is left after costs."""

import polars as pl

from tapecast.evaluation.backtest.engine import BUY_AND_HOLD, Backtest
from tapecast.evaluation.backtest.tables import backtest_table
from tapecast.evaluation.records import horizon_label
from tapecast.report.context import ReportContext
from tapecast.report.parts import Chart, Section, Table
from tapecast.report.style import GREY, add_line, new_figure


def backtest_section(context: ReportContext, result: Backtest) -> Section:
    summary, settings = result.summary, context.run.settings
    charts = []
    extremes = 100 * (result.curves.select("gross", "net").to_numpy() - 1)
    padding = 0.05 * (extremes.max() - extremes.min()) or 1
    scale = [extremes.min() - padding, extremes.max() + padding]  # shared, so that the costs can be seen
    for column, title in (("gross", "Before costs"), ("net", "After costs")):
        figure = new_figure(y_title="Return, %", yaxis_range=scale)
        for model in [*(one["model"] for one in summary["results"]), BUY_AND_HOLD]:
            curve = result.curves.filter(pl.col("model") == model)
            line = {"color": GREY, "width": 1} if model == BUY_AND_HOLD else {"color": context.colour(model)}
            growth = 100 * (curve[column].to_numpy() - 1)
            add_line(figure, curve["timestamp"].to_numpy(), growth, settings, name=model, line=line)
        charts.append(Chart(title, figure))
    note = (
        "Cost and break-even are per unit of value bought or sold: the trades pay only while the cost is "
        "below break-even. Buy-and-hold has equal stakes and no costs. A Sharpe ratio needs ten returns."
    )
    if settings["kind"] == "bars":
        note += " Break-even includes the market's own return, so judge the model against buy-and-hold."
    return Section(
        "Backtest",
        [*charts, Table("Results", backtest_table(summary), note)],
        f"Forecasts at {horizon_label(summary['horizon'], settings)}, traded over {summary['days']} days. "
        f"Rules: {summary['rules']}.",
        summary["assumptions"],
    )
