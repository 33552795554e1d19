"""The section on what is left after costs."""

import polars as pl

from tapecast.evaluation.backtest import Backtest
from tapecast.evaluation.backtest.summary import BENCHMARK, BUY_AND_HOLD, Result, Summary
from tapecast.evaluation.backtest.tables import backtest_tables, leak_warning, worth_without_trades
from tapecast.evaluation.records import RunSettings, horizon_label
from tapecast.presentation import Chart, Section, Table, number
from tapecast.report.context import ReportContext
from tapecast.report.style import GREY, add_line, new_figure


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
            times, percent = curve["timestamp"].to_numpy(), 100 * (curve[column].to_numpy() - 1)
            add_line(figure, times, percent, context.run.settings, name=model, line=line)
        return Chart(title, figure, wide=y_range is None)

    parts: list[Chart | Table] = []
    if benchmark:
        parts.append(chart(f"Excess over {benchmark['name']}, after costs", "excess", models, None))
    if not (worth := worth_without_trades(summary)):
        parts += [chart("Before costs", "gross", lines, scale), chart("After costs", "net", lines, scale)]
    parts += backtest_tables(summary, full=True)
    label = horizon_label(summary["horizon"], context.run.settings)
    text = f"Forecasts at {label}, traded over {summary['days']} days. Rules: {summary['rules']}."
    text = " ".join(filter(None, [leak_warning(summary), text, worth, *summary["cautions"]]))
    return Section("Backtest", parts, text, summary["assumptions"])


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
        ends = number(excess["interval"], ".1f")
        remark = f"over {benchmark['name']}, after costs; 95% interval {ends}; {rules}"
        tiles = [(name, f"{excess['annual_percent']:+.1f}% a year", remark)]
    else:
        tiles = [(name, f"{result['net']['return_percent']:+.2f}%", f"after costs; {rules}")]
    if execution := result["execution"]:
        saving = execution["forecast"]
        share = saving["saving_bp"] / execution["half_spread_bp"]
        remark = f"{share:.0%} of a half-spread of {execution['half_spread_bp']:.2f} bp; 95% interval "
        tiles.append(
            ("Saved per order", f"{saving['saving_bp']:.2f} bp", remark + number(saving["interval"], ".2f"))
        )
    return tiles
