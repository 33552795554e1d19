"""Trade each model's forecasts under one set of rules, and sum up the result."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from tapecast.errors import InputError
from tapecast.evaluation.backtest.bars import BarTrader
from tapecast.evaluation.backtest.books import BookTrader
from tapecast.evaluation.backtest.ledger import TRADING_DAYS, Fill, Ledger, Periods, performance
from tapecast.evaluation.backtest.rules import RULES, Rules, choose_rules
from tapecast.evaluation.panel import NO_CHANGE, Panel, calendar, distinct, rows_of
from tapecast.evaluation.run import Run
from tapecast.market.market import Array

BUY_AND_HOLD = "buy-and-hold"
BOOK_STAKE = 100_000.0
BAR_CAPITAL = 1_000_000.0
MAX_DEFAULT_TOP = 30
MAX_SUSPECTS_NAMED = 10
CELLS_AT_ONCE = 200_000  # stocks' books are traded apart, so a few at a time bound the memory


@dataclass(frozen=True, eq=False)
class Backtest:
    """summary: plain JSON with `rules`, `horizon`, `capital`, `assumptions`, `results` and `buy_and_hold`.
    curves: `model, timestamp, gross, net`, the growth of 1; buy-and-hold is among the models.
    fills: `model, timestamp, symbol, shares, price, fee, spread`; a sale has negative shares.
    """

    summary: dict[str, Any]
    curves: pl.DataFrame
    fills: pl.DataFrame


def backtest(
    run: Run,
    rules: str | Rules | None = None,
    *,
    models: Sequence[str] | None = None,
    horizon: int | None = None,
    capital: float | None = None,
    top: int | None = None,
    commission_bp: float | None = None,
) -> Backtest:
    """Trade a run's forecasts.

    By default: the rules that the symbols show, the first seed of every model, the longest horizon, 100,000
    per stock for books, and for bars 1,000,000 in the top fifth of the stocks, 30 at most.
    """
    horizon, models = _choose_horizon(run, horizon), _choose_models(run, models)
    forecasts = run.forecast_source.lazy()
    forecast_grid = Panel.of(rows_of(forecasts, NO_CHANGE, horizon))
    guessed = rules is None
    if not isinstance(rules, Rules):
        rules = choose_rules(rules, forecast_grid.symbols)
    assumptions = [_origin(rules, guessed=guessed)]
    if commission_bp is not None:
        rules = replace(rules, commission=commission_bp / 1e4)

    steps = _period(run, forecast_grid, horizon)
    grid, days = Panel(steps["timestamp"].to_numpy(), forecast_grid.symbols), steps["day"].to_numpy()
    if capital is None:
        capital = BAR_CAPITAL if run.settings["kind"] == "bars" else BOOK_STAKE * len(grid.symbols)

    ledgers = {model: Ledger(len(days), capital) for model in models}
    fills: dict[str, list[pl.DataFrame]] = {model: [] for model in models}
    held, priced_out = np.zeros(len(days)), 0
    for group, trader in _traders(run, grid, steps, rules, capital, horizon, top):
        held += trader.held * (len(group.symbols) / len(grid.symbols))
        priced_out += trader.priced_out if isinstance(trader, BookTrader) else 0
        for model, ledger in ledgers.items():
            rows = rows_of(forecasts, model, horizon).filter(pl.col("symbol").is_in(group.symbols))
            made = trader.trade(*group.arrays(rows, "forecast"))
            ledger.add(made, trader.marks)
            fills[model].append(_fill_table(model, group, made))
    assumptions += [rules.describe_fees(days), *trader.assumptions()]
    if priced_out:
        assumptions.append(
            f"One lot costs more than the stake for {priced_out} of the stocks. Raise --capital."
        )
    periods = Periods.of(days, run.settings["kind"], run.settings["step_ms"])
    if periods.per_year != TRADING_DAYS:
        assumptions.append(f"Sharpe ratios count {periods.per_year} returns a year.")
    assumptions += _suspects(run, grid.symbols, days)

    results, curves = [], [_curve(BUY_AND_HOLD, grid, held, held)]
    for model, ledger in ledgers.items():
        gross, net = (ledger.growth(gross=flag, reinvested=trader.reinvested) for flag in (True, False))
        results.append(
            {
                "model": model,
                "fills": sum(map(len, fills[model])),
                "gross": performance(gross, periods, reinvested=trader.reinvested),
                "net": performance(net, periods, reinvested=trader.reinvested),
                **_trading_figures(ledger, periods.days, reinvested=trader.reinvested),
            }
        )
        curves.append(_curve(model, grid, gross, net))
    summary = {
        "rules": rules.name,
        "horizon": horizon,
        "capital": capital,
        "days": periods.days,
        "assumptions": assumptions,
        "results": results,
        "buy_and_hold": performance(held, periods, reinvested=True),
    }
    in_order = [pl.concat(tables).sort("timestamp", maintain_order=True) for tables in fills.values()]
    return Backtest(summary, pl.concat(curves), pl.concat(in_order))


def _choose_horizon(run: Run, horizon: int | None) -> int:
    known = distinct(run.forecast_source, "horizon").sort().to_list()
    if not known:
        raise InputError("The run has no forecasts to trade.")
    if horizon is not None and horizon not in known:
        raise InputError(f"The run has no horizon of {horizon} steps. It has {', '.join(map(str, known))}.")
    return horizon or known[-1]


def _choose_models(run: Run, models: Sequence[str] | None) -> list[str]:
    known = distinct(run.forecast_source, "model").to_list()
    for model in models or ():
        if model not in known:
            raise InputError(f"The run has no model {model!r}. It has {', '.join(known)}.")
    first_seeds = [model for model in known if model != NO_CHANGE and "#" not in model]
    return list(dict.fromkeys(models or first_seeds or [NO_CHANGE]))


def _period(run: Run, forecasts: Panel, horizon: int) -> pl.DataFrame:
    """The calendar from the first forecast to the last one's outcome."""
    steps = calendar(run.quote_source)
    times, days = steps["timestamp"].to_numpy(), steps["day"].to_numpy()
    first, last = np.searchsorted(times, forecasts.times[[0, -1]])
    stop = last + horizon + 1
    if run.settings["kind"] == "book":  # quotes may run on into a morning that was not tested
        stop = min(stop, np.searchsorted(days, days[last], side="right"))
    return steps[int(first) : int(stop)]


def _origin(rules: Rules, *, guessed: bool) -> str:
    if guessed and rules is RULES["none"]:
        return "Unrestricted: the symbols name no exchange. For real fees, run the backtest with --rules."
    return f"Market rules: {rules.name}" + (", taken from the symbols." if guessed else ".")


def _suspects(run: Run, symbols: Sequence[str], days: Array) -> list[str]:
    """Outcomes are never filtered, so a split that the data does not adjust is booked like any other move."""
    found = [
        f"{suspect['symbol']} on {suspect['date']} ({suspect['return']:+.0%})"
        for suspect in run.details.get("reading", {}).get("suspects", [])
        if suspect["symbol"] in symbols and days[0] < np.datetime64(suspect["date"]) <= days[-1]
    ]
    if not found:
        return []
    more = f" and {len(found) - MAX_SUSPECTS_NAMED:,} more" if len(found) > MAX_SUSPECTS_NAMED else ""
    return [
        "Suspected unadjusted splits count as real losses or gains, for any holder and for buy-and-hold: "
        f"{', '.join(found[:MAX_SUSPECTS_NAMED])}{more}. If they are splits, evaluate adjusted prices."
    ]


def _traders(
    run: Run, grid: Panel, steps: pl.DataFrame, rules: Rules, capital: float, horizon: int, top: int | None
) -> Iterator[tuple[Panel, BookTrader | BarTrader]]:
    """Groups of stocks, each with its trader."""
    stocks, days, stretch = len(grid.symbols), steps["day"].to_numpy(), steps["stretch"].to_numpy()
    if not 0 < capital < math.inf:
        raise InputError(f"--capital must be a positive amount, not {capital:g}.")
    if run.settings["kind"] == "book":
        if top is not None:
            raise InputError("--top is for bars. On books, each stock is traded on its own.")
        size = max(1, CELLS_AT_ONCE // len(days))
        for first in range(0, stocks, size):
            group = Panel(grid.times, grid.symbols[first : first + size])
            quotes = run.quote_source.lazy().filter(pl.col("symbol").is_in(group.symbols))
            yield group, BookTrader(group, quotes, days, stretch, rules, capital / stocks, horizon)
        return
    if top is None:
        top = min(max(stocks // 5, 1), MAX_DEFAULT_TOP)
    if not 1 <= top <= stocks:
        raise InputError(f"--top must be from 1 to {stocks}, the number of stocks, not {top}.")
    yield grid, BarTrader(grid, run.quote_source, days, rules, capital, horizon, top)


def _trading_figures(ledger: Ledger, days: int, *, reinvested: bool) -> dict[str, float | None]:
    profit, costs, traded = ledger.value[-1] - ledger.capital, ledger.costs.sum(), ledger.traded.sum()
    # Purchases and sales are halved, so that replacing the whole account once counts as 100%.
    turnover = (ledger.traded / (ledger.before if reinvested else ledger.capital)).sum() / 2
    return {
        "profit": round(float(profit), 2),
        "costs": round(float(costs), 2),
        "daily_turnover_percent": float(100 * turnover / days),
        "cost_bp": float(1e4 * costs / traded) if traded else None,
        "break_even_bp": float(1e4 * (profit + costs) / traded) if traded else None,
    }


def _curve(model: str, grid: Panel, gross: Array, net: Array) -> pl.DataFrame:
    return pl.DataFrame({"model": model, "timestamp": grid.times, "gross": gross, "net": net})


def _fill_table(model: str, grid: Panel, fills: Sequence[Fill]) -> pl.DataFrame:
    values = np.array(fills, float).reshape(-1, len(Fill._fields)).T
    step, column = values[:2].astype(int)
    table = {
        "model": pl.repeat(model, len(fills), dtype=pl.String, eager=True),
        "timestamp": pl.Series(grid.times[step]),
        "symbol": pl.Series(grid.symbols).gather(column),
    }
    return pl.DataFrame(table | dict(zip(Fill._fields[2:], values[2:], strict=True)))
