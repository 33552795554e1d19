"""A backtest as tables of text, shared by the terminal and the report."""

from tapecast.evaluation.backtest.engine import BENCHMARK, BUY_AND_HOLD
from tapecast.evaluation.backtest.summary import Performance, Result, Summary
from tapecast.presentation import MISSING, Row, number

_UNITS = ((1e12, "T"), (1e9, "B"), (1e6, "M"), (1e3, "k"))


def backtest_table(summary: Summary) -> list[Row]:
    """One row per model, then the benchmark and buy-and-hold."""
    rows = [
        _returns(result["model"], result["gross"], result["net"])
        | {
            "Turnover %/day": number(result["daily_turnover_percent"], ".1f"),
            "Fills": number(result["fills"], ","),
            "Cost bp": number(result["cost_bp"], ".1f"),
            "Break-even bp": number(result["break_even_bp"], ".1f"),
        }
        for result in summary["results"]
    ]
    passive: dict[str, Performance | None] = {BENCHMARK: summary["benchmark"]}
    passive[BUY_AND_HOLD] = summary["buy_and_hold"]
    blank = dict.fromkeys(rows[0], MISSING)
    return rows + [blank | _returns(name, held, held) for name, held in passive.items() if held]


def excess_table(summary: Summary) -> list[Row]:
    return [
        {
            "Model": result["model"],
            "Excess %/year": number(excess["annual_percent"], ".1f"),
            "95% interval": span(excess["interval"], 1),
            "Info. ratio": number(excess["information_ratio"], ".2f"),
            "Tracking error %": number(excess["tracking_error_percent"], ".1f"),
            "Turnover %/day": number(result["daily_turnover_percent"], ".1f"),
            "Cost bp": number(result["cost_bp"], ".1f"),
            "Break-even bp": number(result["break_even_bp"], ".1f"),
        }
        for result in summary["results"]
        if (excess := result["excess"])
    ]


def capacity_table(summary: Summary) -> list[Row]:
    rows = []
    for result in summary["results"]:
        if result["portfolio"] and result["fills"] and not result["wiped_out"]:
            capacity, row = result["portfolio"]["capacity"], {"Model": result["model"]}
            for scale, excess in capacity["by_size"].items():
                row[f"At {money(float(scale) * summary['capital'])}"] = number(excess, ".1f")
            if capacity["by_size"]:
                gone = capacity["gone_at"]
                row["Largest size"] = MISSING if gone is None else money(gone) if gone else "none"
            for fill, excess in capacity["by_fill"].items():
                row[f"At the {fill.replace('vwap', 'VWAP')}"] = number(excess, ".1f")
            rows.append(row)
    return rows


def attribution_table(summary: Summary) -> list[Row]:
    return [
        {
            "Model": result["model"],
            "Selection": number(figures["attribution"]["selection_percent"], ".1f"),
            "Factors": number(figures["attribution"]["factors_percent"], ".1f"),
            "Costs": number(figures["attribution"]["costs_percent"], ".1f"),
            "Cash held %": number(figures["cash_percent"], ".1f"),
            "Largest active %": number(figures["largest_active_percent"], ".1f"),
            "Orders unfilled %": number(figures["unfilled_percent"], ".1f"),
            "Holdings ended": number(result["ended"], ","),
        }
        for result in summary["results"]
        if (figures := result["portfolio"]) and not result["wiped_out"]
    ]


def factor_table(result: Result) -> list[Row]:
    factors = result["portfolio"]["attribution"]["by_factor"] if result["portfolio"] else {}
    return [
        {
            "Factor or group": name,
            "Active exposure": number(factor["exposure"], "+.3f"),
            "Excess %/year": number(factor["annual_percent"], ".2f"),
        }
        for name, factor in factors.items()
    ]


def year_table(result: Result) -> list[Row]:
    return [
        {
            "Year": str(year["year"]),
            "Net %": number(year["net_percent"], ".1f"),
            "Benchmark %": number(year["benchmark_percent"], ".1f"),
            "Excess %": number(year["excess_percent"], ".1f"),
            "Information ratio": number(year["information_ratio"], ".2f"),
            "Trades": number(year["fills"], ","),
        }
        for year in result["by_year"]
    ]


def stock_table(result: Result) -> list[Row]:
    return [
        {
            "Stock": symbol,
            "Profit": number(stock["profit"], ",.0f"),
            "Costs": number(stock["costs"], ",.0f"),
            "Profit bp": number(stock["profit_bp"], ".2f"),
            "Fills": number(stock["fills"], ","),
        }
        for symbol, stock in result["by_symbol"].items()
    ]


def execution_table(summary: Summary) -> list[Row]:
    """The schedule and resting use no forecast, so they stand once."""
    timed = [(result["model"], one) for result in summary["results"] if (one := result["execution"])]
    ways = [("Cross on a schedule", one["schedule"]) for _, one in timed[:1]]
    ways += [(f"Rest ({one['filled_percent']:.0f}% fills)", one["resting"]) for _, one in timed[:1]]
    ways += [(f"Follow {model}", one["forecast"]) for model, one in timed]
    return [
        {
            "Way": way,
            "Cost bp": number(cost["cost_bp"], ".3f"),
            "Risk bp": number(cost["risk_bp"], ".2f"),
            "Saving bp": number(cost["saving_bp"] if place else None, ".3f"),
            "95% interval": span(cost["interval"] if place else None, 3),
        }
        for place, (way, cost) in enumerate(ways)
    ]


def execution_title(summary: Summary) -> str:
    order = next(filter(None, (result["execution"] for result in summary["results"])), None)
    what = f"an order of {order['size']:,.12g}" if order and order["size"] else "a small order"
    slices = f" in {order['slices']:,} slices" if order and order["slices"] > 1 else ""
    return f"Cost of {what}{slices}, against its arrival price"


def worth_without_trades(summary: Summary) -> str:
    """Empty unless the forecasts are of books, and no model made a round trip."""
    timed = [(result["model"], one) for result in summary["results"] if (one := result["execution"])]
    if not timed or any(result["fills"] for result in summary["results"]):
        return ""
    model, execution = max(timed, key=lambda pair: pair[1]["forecast"]["saving_bp"])
    cost, text = execution["forecast"], "The forecasts make no round trip across the spread"
    if not (cost["interval"] and cost["interval"][0] > 0):
        return f"{text}, and none clearly saves on an order that must be done anyway."
    return (
        f"{text}. But used to time an order that must be done anyway, {model} saves {cost['saving_bp']:.2f} "
        f"bp, which is {cost['saving_bp'] / execution['half_spread_bp']:.0%} of the half-spread."
    )


def leak_warning(summary: Summary) -> str:
    return f"Nobody could earn these figures. {summary['leak']}" if summary["leak"] else ""


def money(amount: float) -> str:
    """To three digits: `2.5M`."""
    amount = float(f"{amount:.3g}")
    size, unit = next(((size, unit) for size, unit in _UNITS if amount >= size), (1, ""))
    return f"{amount / size:g}{unit}"


def span(ends: list[float] | None, digits: int) -> str:
    return f"{ends[0]:.{digits}f} to {ends[1]:.{digits}f}" if ends else MISSING


def _returns(name: str, gross: Performance, net: Performance) -> Row:
    return {
        "Model": name,
        "Gross %": number(gross["return_percent"], ".2f"),
        "Net %": number(net["return_percent"], ".2f"),
        "Gross Sharpe": number(gross["sharpe"], ".2f"),
        "Net Sharpe": number(net["sharpe"], ".2f"),
        "Drawdown %": number(net["drawdown_percent"], ".2f"),
    }
