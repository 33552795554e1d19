"""The section on what is left after costs."""

import polars as pl

from tapecast.evaluation.backtest.engine import BENCHMARK, BUY_AND_HOLD, Backtest
from tapecast.evaluation.backtest.summary import Result, Summary
from tapecast.evaluation.backtest.tables import (
    attribution_table,
    backtest_table,
    capacity_table,
    excess_table,
    execution_table,
    execution_title,
    factor_table,
    leak_warning,
    span,
    stock_table,
    worth_without_trades,
    year_table,
)
from tapecast.evaluation.records import RunSettings, horizon_label
from tapecast.presentation import Chart, Section, Table
from tapecast.report.context import ReportContext
from tapecast.report.style import GREY, add_line, new_figure

_RESULTS = (
    "Cost and break-even are per unit of value bought or sold: the trades pay only while the cost is below "
    "break-even. Buy-and-hold has equal stakes and no costs. A Sharpe ratio needs fills on ten steps."
)
_EXCESS = "Net returns over the benchmark's. Break-even is the cost at which the excess would be zero."
_CAPACITY = (
    "The same trades in proportion, at other sizes of the account and at other prices of the next bar. A "
    "portfolio that is built for a larger account trades less, and keeps more."
)
_ATTRIBUTION = (
    "Factors are those of the risk model, and selection is the rest. The three add up to the excess."
)
_FACTORS = (
    "The mean exposure, less the benchmark's: a beta for the market, a share of the account for a group, and "
    "standard deviations for a trait."
)
_EXECUTION = (
    "The mean over purchases and sales, with fees; risk is its standard deviation. A slice lasts one "
    "horizon. Following a model, it crosses the spread at once if the price is forecast to move against it, "
    "and otherwise at its end. A resting slice is last in the queue, and what is left of it crosses at its "
    "end. Savings are against the schedule."
)


def backtest_section(context: ReportContext, result: Backtest) -> Section:
    summary, benchmark = result.summary, result.summary["benchmark"]
    models = [one["model"] for one in summary["results"]]
    lines = [*models, BENCHMARK if benchmark else BUY_AND_HOLD]
    growth = result.curves.filter(pl.col("model").is_in(lines)).select("gross", "net").drop_nulls().to_numpy()
    low, high = 100 * (growth.min() - 1), 100 * (growth.max() - 1)
    padding = 0.05 * (high - low) or 1
    scale = [low - padding, high + padding]  # shared, so that the costs can be seen

    def chart(title: str, column: str, shown: list[str], y_range: list[float] | None) -> Chart:
        figure = new_figure(y_title="Return, %", yaxis_range=y_range)
        for model in shown:
            curve = result.curves.filter(pl.col("model") == model).drop_nulls(column)
            line = {"color": context.colour(model)} if model in models else {"color": GREY, "width": 1}
            percent = 100 * (curve[column].to_numpy() - 1)
            add_line(
                figure, curve["timestamp"].to_numpy(), percent, context.run.settings, name=model, line=line
            )
        return Chart(title, figure, wide=y_range is None)

    parts: list[Chart | Table] = []
    if benchmark:
        parts.append(chart(f"Excess over {benchmark['name']}, after costs", "excess", models, None))
        parts.append(Table(f"Against {benchmark['name']}", excess_table(summary), _EXCESS))
        parts.append(Table("Capacity: the excess in % a year", capacity_table(summary), _CAPACITY))
        parts.append(
            Table("Where the excess came from, in % a year", attribution_table(summary), _ATTRIBUTION)
        )
    if not (worth := worth_without_trades(summary)):
        parts += [chart("Before costs", "gross", lines, scale), chart("After costs", "net", lines, scale)]
        parts.append(Table("Results", backtest_table(summary), _RESULTS))
    for place, one in enumerate(summary["results"]):
        if len(one["by_year"]) > 1:
            parts.append(Table(f"{one['model']} by year", year_table(one), folded=place > 0))
        parts.append(Table(f"{one['model']} by factor and group", factor_table(one), _FACTORS, folded=True))
        if not benchmark:
            parts.append(Table(f"{one['model']} by stock, after costs", stock_table(one), folded=place > 0))
    parts.append(Table(execution_title(summary), execution_table(summary), _EXECUTION))
    label = horizon_label(summary["horizon"], context.run.settings)
    text = f"Forecasts at {label}, traded over {summary['days']} days. Rules: {summary['rules']}."
    text = " ".join(filter(None, [leak_warning(summary), text, worth, *summary["cautions"]]))
    shown = [part for part in parts if isinstance(part, Chart) or part.rows]
    return Section("Backtest", shown, text, summary["assumptions"])


def backtest_tiles(result: Result, summary: Summary, settings: RunSettings) -> list[tuple[str, str, str]]:
    """A name, a figure and a remark for the head of the page."""
    name, rules = f"Backtest at {horizon_label(summary['horizon'], settings)}", f"rules: {summary['rules']}"
    if summary["leak"]:
        tiles = [(name, "Not real", "the forecasts seem to see the future")]
    elif result["wiped_out"]:
        tiles = [(name, "Wiped out", f"on {result['wiped_out']}; {rules}")]
    elif result["few_trades"] and result["fills"]:
        tiles = [(name, "Too few trades", f"{result['fills']:,} fills; {rules}")]
    elif not result["fills"]:
        reason = "a trade must beat the spread and fees; " if result["execution"] else ""
        tiles = [(name, "No trades", reason + rules)]
    elif (excess := result["excess"]) and (benchmark := summary["benchmark"]):
        # A long-only portfolio mostly earns the market's return, which is no merit of the forecasts.
        remark = f"over {benchmark['name']}, after costs; 95% interval {span(excess['interval'], 1)}; {rules}"
        tiles = [(name, f"{excess['annual_percent']:+.1f}% a year", remark)]
    else:
        tiles = [(name, f"{result['net']['return_percent']:+.2f}%", f"after costs; {rules}")]
    if execution := result["execution"]:
        saving = execution["forecast"]
        share = saving["saving_bp"] / execution["half_spread_bp"]
        remark = f"{share:.0%} of a half-spread of {execution['half_spread_bp']:.2f} bp; 95% interval "
        tiles.append(
            ("Saved per order", f"{saving['saving_bp']:.2f} bp", remark + span(saving["interval"], 2))
        )
    return tiles
