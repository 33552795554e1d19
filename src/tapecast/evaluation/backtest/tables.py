"""A backtest as tables and sentences, for the terminal and the report."""

from collections.abc import Iterator
from typing import Any

from tapecast.evaluation.backtest.summary import BENCHMARK, BUY_AND_HOLD, Execution, Result, Summary
from tapecast.presentation import MISSING, Row, Table, filled, number

_UNITS = ((1e12, "T"), (1e9, "B"), (1e6, "M"), (1e3, "k"))

_TRADING = {
    "Turnover %/day": "{daily_turnover_percent:.1f}",
    "Cost bp": "{cost_bp:.1f}",
    "Break-even bp": "{break_even_bp:.1f}",
}
_EXCESS = {
    "Model": "{model}",
    "Excess %/year": "{excess[annual_percent]:.1f}",
    "95% interval": "{excess[interval]:.1f}",
    "Info. ratio": "{excess[information_ratio]:.2f}",
    "Tracking error %": "{excess[tracking_error_percent]:.1f}",
}
_ATTRIBUTION = {
    "Model": "{model}",
    "Selection": "{portfolio[attribution][selection_percent]:.1f}",
    "Factors": "{portfolio[attribution][factors_percent]:.1f}",
    "Costs": "{portfolio[attribution][costs_percent]:.1f}",
    "Cash held %": "{portfolio[cash_percent]:.1f}",
    "Largest active %": "{portfolio[largest_active_percent]:.1f}",
    "Orders unfilled %": "{portfolio[unfilled_percent]:.1f}",
    "Holdings ended": "{ended:,}",
}
_RETURNS = {
    "Model": "{model}",
    "Gross %": "{gross[return_percent]:.2f}",
    "Net %": "{net[return_percent]:.2f}",
    "Gross Sharpe": "{gross[sharpe]:.2f}",
    "Net Sharpe": "{net[sharpe]:.2f}",
    "Drawdown %": "{net[drawdown_percent]:.2f}",
    "Fills": "{fills:,}",
}
_DETAILS = ("Gross Sharpe", "Fills")  # only in the full form
_YEARS = {
    "Year": "{year}",
    "Net %": "{net_percent:.1f}",
    "Benchmark %": "{benchmark_percent:.1f}",
    "Excess %": "{excess_percent:.1f}",
    "Information ratio": "{information_ratio:.2f}",
    "Trades": "{fills:,}",
}
_FACTORS = {
    "Factor or group": "{name}",
    "Active exposure": "{exposure:+.3f}",
    "Excess %/year": "{annual_percent:.2f}",
}
_STOCKS = {
    "Stock": "{name}",
    "Profit": "{profit:,.0f}",
    "Costs": "{costs:,.0f}",
    "Profit bp": "{profit_bp:.2f}",
    "Fills": "{fills:,}",
}
_WAYS = {
    "Way": "{name}",
    "Cost bp": "{cost_bp:.3f}",
    "Risk bp": "{risk_bp:.2f}",
    "Saving bp": "{saving_bp:.3f}",
    "95% interval": "{interval:.3f}",
}


def backtest_tables(summary: Summary, *, full: bool) -> Iterator[Table]:
    """What matters most for bars or for books, or all. A table may have no rows."""
    results, benchmark = summary["results"], summary["benchmark"]
    if benchmark:
        note = "Net returns over the benchmark's. Break-even is the cost at which the excess would be zero."
        yield Table(f"Against {benchmark['name']}, after costs", filled(results, _EXCESS | _TRADING), note)
        solvent = [result for result in results if not result["wiped_out"]]
        rows = [_capacity(result, summary["capital"]) for result in solvent if result["fills"]]
        note = (
            "In % a year, for the same trades in proportion. A portfolio that is built for a larger account "
            "trades less, and keeps more."
        )
        yield Table("The excess of the same trades at other sizes and prices", rows, note)
        note = (
            "Factors are those of the risk model, and selection is the rest. The three add up to the excess."
        )
        yield Table("Where the excess came from, in % a year", filled(solvent, _ATTRIBUTION), note)
    if full or not benchmark:
        columns = {name: cell for name, cell in _RETURNS.items() if full or name not in _DETAILS}
        yield _totals(summary, columns | _TRADING)
    for place, result in enumerate(results if full else results[:1]):
        model, figures = result["model"], result["portfolio"]
        if len(result["by_year"]) > 1:
            yield Table(f"{model} by year", filled(result["by_year"], _YEARS), folded=place > 0)
        if not figures:
            rows = filled(_named(result["by_symbol"]), _STOCKS)
            yield Table(f"{model} by stock, after costs", rows, folded=place > 0)
        elif full:
            rows = filled(_named(figures["attribution"]["by_factor"]), _FACTORS)
            note = (
                "The mean exposure, less the benchmark's: a beta for the market, a share of the account for "
                "a group, and standard deviations for a trait."
            )
            yield Table(f"{model} by factor and group", rows, note, folded=True)
    if timed := _executions(summary):
        yield _execution(timed)


def worth_without_trades(summary: Summary) -> str:
    """Empty unless the forecasts are of books, and no model made a round trip."""
    if not (timed := _executions(summary)) or any(result["fills"] for result in summary["results"]):
        return ""
    model, execution = max(timed.items(), key=lambda pair: pair[1]["forecast"]["saving_bp"])
    cost, text = execution["forecast"], "The forecasts make no round trip across the spread"
    if not (cost["interval"] and cost["interval"][0] > 0):
        return f"{text}, and none clearly saves on an order that must be done anyway."
    return (
        f"{text}. But used to time an order that must be done anyway, {model} saves {cost['saving_bp']:.2f} "
        f"bp, which is {cost['saving_bp'] / execution['half_spread_bp']:.0%} of the half-spread."
    )


def leak_warning(summary: Summary) -> str:
    return f"Nobody could earn these figures. {summary['leak']}" if summary["leak"] else ""


def _totals(summary: Summary, columns: Row) -> Table:
    rows = filled(summary["results"], columns)
    for name, held in ((BENCHMARK, summary["benchmark"]), (BUY_AND_HOLD, summary["buy_and_hold"])):
        if held:
            untraded = dict.fromkeys(summary["results"][0]) | {"model": name, "gross": held, "net": held}
            rows += filled([untraded], columns)
    note = (
        "Cost and break-even are per unit of value bought or sold: the trades pay only while the cost is "
        "below break-even. Buy-and-hold has equal stakes and no costs. A Sharpe ratio needs fills on "
        "ten steps."
    )
    return Table("Over the whole test", rows, note)


def _capacity(result: Result, capital: float) -> Row:
    assert result["portfolio"]
    capacity, row = result["portfolio"]["capacity"], {"Model": result["model"]}
    for scale, excess in capacity["by_size"].items():
        row[f"At {_money(float(scale) * capital)}"] = number(excess, ".1f")
    if capacity["by_size"]:
        gone = capacity["gone_at"]
        row["Largest size"] = MISSING if gone is None else _money(gone) if gone else "none"
    for fill, excess in capacity["by_fill"].items():
        row[f"At the {fill.replace('vwap', 'VWAP')}"] = number(excess, ".1f")
    return row


def _execution(timed: dict[str, Execution]) -> Table:
    order = next(iter(timed.values()))  # the schedule and resting use no forecast, so they stand once
    ways = {
        "Cross on a schedule": {**order["schedule"], "saving_bp": None, "interval": None},
        f"Rest ({order['filled_percent']:.0f}% fills)": order["resting"],
        **{f"Follow {model}": one["forecast"] for model, one in timed.items()},
    }
    what = f"an order of {order['size']:,.12g}" if order["size"] else "a small order"
    slices = f" in {order['slices']:,} slices" if order["slices"] > 1 else ""
    note = (
        "The mean over purchases and sales, with fees; risk is its standard deviation. A slice lasts one "
        "horizon. Following a model, it crosses the spread at once if the price is forecast to move against "
        "it, and otherwise at its end. A resting slice is last in the queue, and what is left of it crosses "
        "at its end. Savings are against the schedule."
    )
    return Table(f"Cost of {what}{slices}, against its arrival price", filled(_named(ways), _WAYS), note)


def _executions(summary: Summary) -> dict[str, Execution]:
    return {result["model"]: one for result in summary["results"] if (one := result["execution"])}


def _named(records: dict[str, Any]) -> list[dict[str, Any]]:
    return [{"name": name, **record} for name, record in records.items()]


def _money(amount: float) -> str:
    """To three digits: `2.5M`."""
    amount = float(f"{amount:.3g}")
    size, unit = next(((size, unit) for size, unit in _UNITS if amount >= size), (1, ""))
    return f"{amount / size:g}{unit}"
