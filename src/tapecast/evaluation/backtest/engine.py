"""Trade each model's forecasts under a market's rules, and sum up the result."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, cast

import polars as pl

from tapecast.errors import InputError, option
from tapecast.evaluation.backtest.bars import trade_bars
from tapecast.evaluation.backtest.books import trade_books
from tapecast.evaluation.backtest.ledger import TRADING_DAYS
from tapecast.evaluation.backtest.scope import Outcome, Scope
from tapecast.evaluation.backtest.summary import (
    MIN_TRADES,
    Benchmark,
    Result,
    Summary,
    performance,
    result_of,
)
from tapecast.evaluation.run import Run, Saved
from tapecast.market.market import Array
from tapecast.names import Names, listed, name_list
from tapecast.trading.options import BAR_CAPITAL, BARS, BOOK_STAKE, TradingOptions, flag_name
from tapecast.trading.rules import RULES, Rules

BUY_AND_HOLD = "buy-and-hold"
BENCHMARK = "benchmark"


@dataclass(frozen=True, eq=False, repr=False)
class Backtest:
    """curves: `model, timestamp, gross, net`, the growth of 1. `buy-and-hold` is among the models. On bars so
        is `benchmark`, and `excess` is the net growth over the benchmark's.
    fills: `model, timestamp, symbol, shares, price, fee, spread, impact, reason`; a sale has negative shares.
    positions: bars: `model, timestamp, symbol, shares, price, weight, benchmark_weight` at each close.
    """

    summary: Summary
    curves: pl.DataFrame
    fills: pl.DataFrame
    positions: pl.DataFrame | None = None

    def __repr__(self) -> str:
        nets = [f"{one['model']} {one['net']['return_percent']:+.2f}%" for one in self.summary["results"]]
        return f"Backtest({self.summary['days']} days, {self.summary['rules']}, net: {listed(nets)})"


def backtest(
    run: Saved,
    rules: str | Rules | None = None,
    *,
    model: Names = None,
    models: Names = None,
    target: Names = None,
    horizon: int | str | None = None,
    capital: float | None = None,
    maker_bp: float | None = None,
    latency: str | None = None,
    order_size: float | None = None,
    order_duration: int | str | None = None,
    join: Any = None,
    lag: Any = None,
    expire: Any = None,
    columns: Mapping[str, str] | None = None,
    exchange: str | None = None,
    **options: Any,
) -> Backtest:
    """Trade a run's forecasts, and sum up what is left after costs.

    Args:
        run: A `Run`, or its folder.
        rules: Whose fees and lots: a name such as `a-share`, or a `Rules`. By default the symbols tell.
        model, models: Which to trade, under either name. By default the first seed of each.
        target: Trade only these symbols.
        horizon: One of the run's, in steps or as a duration such as `5s`. By default the verdict's
            on bars, and on books the longest with skill, or else the longest.
        capital: The account's size. By default 1,000,000 for bars, and 100,000 a stock for books.
        maker_bp: Books: the commission on a resting order.
        latency: Books: how long an order takes to arrive. By default one step, and it may be 0.
        order_size, order_duration: Books: a parent order's shares or contracts, and the time to work it.
            By default it is too small to matter, and lasts one horizon.
        join, lag, expire, columns, exchange: As for `tapecast.read`. Joined columns are traits of the stocks.
    """
    run = Run.of(run)
    scope = Scope.of(run, [*name_list(model), *name_list(models)], horizon, name_list(target))
    exchange = exchange or cast(str | None, run.details.get("reading", {}).get("exchange"))
    joining = {"join": join, "lag": lag, "expire": expire, "columns": columns}
    trading, bars = (
        TradingOptions.of(rules=rules, columns=columns, **options),
        run.settings["kind"] == "bars",
    )
    own_rules = trading.rules_of(scope.panel.symbols, exchange, maker_bp)
    if capital is None:
        capital = BAR_CAPITAL if bars else BOOK_STAKE * len(own_rules)
    if not 0 < capital < math.inf:
        raise InputError(f"{option('--capital')} must be a positive amount, not {capital:g}.")
    if bars:
        parent = {"order_size": order_size, "order_duration": order_duration}
        _refuse({"latency": latency, "maker_bp": maker_bp} | parent, "order books, and this run is of bars")
        outcome = trade_bars(scope, trading, capital, exchange, joining)
    else:
        given = {name: getattr(trading, name) for name in TradingOptions.marked(BARS)}
        _refuse(given | joining, "bars. On books, each stock is traded alone")
        outcome = trade_books(scope, own_rules, capital, latency, order_size, order_duration)

    periods, chosen = scope.periods, trading.portfolio or "long"
    assumptions = [*_describe_rules(own_rules, scope.days, guessed=rules is None), *outcome.assumptions]
    if periods.per_year != TRADING_DAYS:
        assumptions.append(f"Annual figures count {periods.per_year} returns a year.")
    name, benchmark = outcome.benchmark or ("", None)
    results = [result_of(model, one, scope.days, periods, benchmark) for model, one in outcome.models.items()]
    passive = None
    if benchmark is not None:
        passive = Benchmark(name=name, **performance(benchmark, periods.priced_in(benchmark)))
    summary = Summary(
        rules=", ".join(sorted({own.name for own in own_rules})),
        portfolio=(chosen if isinstance(chosen, str) else type(chosen).__name__) if bars else None,
        horizon=scope.horizon,
        capital=capital,
        days=periods.days,
        leak=run.leak,
        cautions=[*(caution for result in results for caution in _cautions(result)), *outcome.cautions],
        assumptions=assumptions,
        results=results,
        buy_and_hold=performance(outcome.buy_and_hold, periods),
        benchmark=passive,
    )
    fills = pl.concat(traded.fills for traded in outcome.models.values())
    held = [traded.positions for traded in outcome.models.values() if traded.positions is not None]
    return Backtest(summary, _curves(scope, outcome), fills, pl.concat(held) if held else None)


TradingOptions.document(backtest)


def _refuse(options: dict[str, Any], purpose: str) -> None:
    for name, value in options.items():
        if value is not None:
            raise InputError(f"{flag_name(name)} is for {purpose}.")


def _cautions(result: Result) -> Iterator[str]:
    model, figures = result["model"], result["portfolio"]
    if result["wiped_out"]:
        yield f"The account of {model} was wiped out on {result['wiped_out']}."
    elif result["few_trades"] and (figures or result["fills"]):
        yield (
            f"{model} trades on fewer than {MIN_TRADES} steps, too few to judge. Either its forecasts do not "
            f"cover the costs of trading at this {option('--capital')}, or the test is short."
        )
    if figures and (days := figures["days_without_solution"]):
        yield f"On {days:,} steps no portfolio of {model} met the limits, and the holdings were kept."
    if figures and (more := figures["doubtful_profit"]):
        yield (
            f"{model} held stocks through moves that may be splits, and each counts as what is worse for it. "
            f"On the other reading, its profit of {result['profit']:,.0f} is {result['profit'] + more:,.0f}."
        )


def _describe_rules(rules: Sequence[Rules], days: Array, *, guessed: bool) -> Iterator[str]:
    unknown = f", since the symbols name no exchange with known fees; choose others with {option('--rules')}"
    for name in sorted({own.name for own in rules}):
        same = [own for own in rules if own.name == name]
        taxed = max(same, key=lambda own: len(own.sale_tax))
        share = f" for {len(same):,} of the symbols" * (len(same) < len(rules))
        why = (unknown if name == RULES["generic"].name else ", taken from the symbols") * guessed
        exempt = " Funds and convertibles pay no tax." * any(own.sale_tax != taxed.sale_tax for own in same)
        yield f"Market rules: {name}{share}{why}. {taxed.describe_fees(days).capitalize()}.{exempt}"


def _curves(scope: Scope, outcome: Outcome) -> pl.DataFrame:
    growth = {BUY_AND_HOLD: (outcome.buy_and_hold, outcome.buy_and_hold)}
    benchmark = outcome.benchmark[1] if outcome.benchmark else None
    if benchmark is not None:
        growth[BENCHMARK] = benchmark, benchmark
    for model, traded in outcome.models.items():
        gross, net = (traded.ledger.growth(gross=flag) for flag in (True, False))
        growth[model] = gross, net
    return pl.concat(
        pl.DataFrame(
            {"model": model, "timestamp": scope.panel.times, "gross": gross, "net": net}
            | ({} if benchmark is None else {"excess": net / benchmark})
        ).fill_nan(None)
        for model, (gross, net) in growth.items()
    )
