"""Trading on bars: an account follows each model's forecasts, and is set against a benchmark."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import polars as pl

from tapecast.errors import option
from tapecast.evaluation.backtest.attribution import attribution, capacity, factor_gains, positions
from tapecast.evaluation.backtest.ledger import Backtest, Ledger, summed_up
from tapecast.evaluation.backtest.periods import Periods
from tapecast.evaluation.backtest.scope import Scope
from tapecast.evaluation.backtest.summary import BENCHMARK, BUY_AND_HOLD, BarFigures, Result
from tapecast.evaluation.quotes import quoted_bars, with_own_columns
from tapecast.io.columns import key
from tapecast.market.market import Array, Market
from tapecast.market.reading import joined
from tapecast.names import name_list
from tapecast.trading.account import Account, Settlement
from tapecast.trading.options import PERIODS, BacktestOptions
from tapecast.trading.portfolios import Infeasible
from tapecast.trading.risk import HISTORY
from tapecast.trading.rules import BASIS_POINTS
from tapecast.trading.signals import ASSUMED_IC
from tapecast.trading.strategy import Strategy
from tapecast.trading.tape import MOST_TRAITS, Tape

PATIENCE = 20  # decisions. Limits that most of so many cannot meet are a mistake


class Benchmark(NamedTuple):
    name: str
    growth: Array  # NaN where it has no price
    weights: Array  # [step, symbol]
    equal: Array | None = None  # for an index, the growth of the equal weights that stand in for its own


def trade_bars(scope: Scope) -> Backtest:
    options, settings = scope.options, scope.run.settings
    if options.group_limit or "groups" in name_list(options.neutral):
        options = replace(options, groups=options.groups or settings["groups"])
    tape = Tape(_market(scope, options), options, scope.panel.symbols, settings["entry"])
    strategies = {
        Ledger(model, scope): Strategy(tape, rows.collect(), scope.horizon, unitless=model in scope.unitless)
        for model, rows in scope.forecasts.items()
    }
    portfolio = next(iter(strategies.values())).portfolio(-1)
    steps = np.searchsorted(tape.market.times, scope.panel.times)
    base = benchmark_of(tape, steps, settings["market"], shorts=portfolio.shorts)
    periods = scope.periods.priced_in(base.growth)
    traded = {one: _trade(one, strategy, steps, periods, base) for one, strategy in strategies.items()}

    member = np.logical_or.accumulate(tape.members[steps])
    stakes = np.where(member[:-1], _held_growth(tape, steps)[1:], 1).cumprod(axis=0)[:, member[-1]]
    passive = {BUY_AND_HOLD: np.append(1, stakes.mean(axis=1)), BENCHMARK: base.growth}
    notes = [portfolio.describe(), *_assumptions(tape, steps, scope.capital, shorts=portfolio.shorts)]
    if scope.unitless and not options.replace:
        notes.append(f"Scores with no unit are set against costs as if their IC were {ASSUMED_IC}.")
    found = summed_up(scope, {ledger: result for ledger, (result, _) in traded.items()}, passive, notes)
    chosen = options.portfolio or "long"
    found.summary["portfolio"] = chosen if isinstance(chosen, str) else type(chosen).__name__
    found.summary["benchmark"] = {"name": base.name, **periods.performance(base.growth)}
    found.summary["cautions"] += _cautions(tape, steps, periods, base)
    excess = (found.curves["net"] / np.tile(base.growth, found.curves["model"].n_unique())).fill_nan(None)
    positions = pl.concat(held for _, held in traded.values())
    return replace(found, curves=found.curves.with_columns(excess=excess), positions=positions)


def _market(scope: Scope, options: BacktestOptions) -> Market:
    """The run's bars, with the columns that were joined to it and those that are joined now."""
    quotes = scope.run.quote_source
    bare = replace(quoted_bars(quotes, scope.run.settings["step_ms"]), notes={"exchange": scope.exchange})
    market = with_own_columns(bare, quotes, options.named_columns, MOST_TRAITS)
    if options.join is not None:
        known = {key(name) for name in (*market.extras, *market.fields)}
        joining = {name: getattr(options, name) for name in ("join", "lag", "expire", "columns")}
        more = joined(bare, carry=[one for one in options.named_columns if key(one) not in known], **joining)
        extras, categories = {**market.extras, **more.extras}, {**market.categories, **more.categories}
        market = replace(market, extras=extras, categories=categories)
    first, last = np.searchsorted(market.times, scope.panel.times[[0, -1]])
    return market.steps(max(int(first) - HISTORY, 0), int(last) + 1)


def _held_growth(tape: Tape, steps: Array) -> Array:
    """What is only held starts at the price of the first fills too."""
    growth, from_fill = tape.growth[steps], (tape.market.price / tape.price)[steps[1:2]]
    growth[0], growth[1:2] = 1, np.where(np.isnan(from_fill), growth[1:2], from_fill)
    return growth


def benchmark_of(tape: Tape, steps: Array, indexes: list[str], *, shorts: bool) -> Benchmark:
    weights, growth = tape.benchmark[steps], _held_growth(tape, steps)
    if shorts:
        return Benchmark("cash", np.ones(len(steps)), 0 * weights)
    weighted = np.append(1, 1 + (weights[:-1] * (growth[1:] - 1)).sum(axis=1)).cumprod()
    if tape.options.weights is not None:
        return Benchmark("the benchmark's weights", weighted, weights)
    priced, days = tape.market.present[steps], tape.days[steps]
    for column in np.flatnonzero(np.isin(tape.market.symbols, indexes)):
        if len(np.unique(days[priced[:, column]])) > 2:
            level = growth[:, column].cumprod()
            level = np.where(priced[:, column], level / level[priced[:, column].argmax()], np.nan)
            return Benchmark(tape.market.symbols[column], level, weights, weighted)
    return Benchmark("equal weights", weighted, weights)


def _trade(
    ledger: Ledger, strategy: Strategy, steps: Array, periods: Periods, base: Benchmark
) -> tuple[Result, pl.DataFrame]:
    """One model's result, and its positions."""
    tape = strategy.tape
    account = Account(ledger.capital, np.zeros(len(tape.rules)))
    history, decided, failures = [Settlement([], 0, 0, 0, 0)], 0, []
    for step in steps[1:].tolist():
        try:
            account.pending = strategy.orders(step - 1, account)
            decided += account.pending is not None
        except Infeasible as error:
            failures.append(error)
        if len(failures) > decided and (len(failures) >= PATIENCE or step == steps[-1]):
            raise failures[-1]
        history.append(account.settle(tape, step))

    fills = [fill for one in history for fill in one.fills]
    borrow, ordered, unfilled, doubt = np.array([one[1:] for one in history]).T
    shares = ledger.add(fills, tape.marks[steps], tape.market.symbols, int(steps[0]))
    ledger.charge(borrow)
    held, table = positions(shares, tape, steps, ledger, base.weights)

    result, net = ledger.result(), ledger.growth()
    rated = not (result["few_trades"] or result["wiped_out"])
    # The mean return of an account that lost everything would mislead.
    excess = -100.0 if result["wiped_out"] else periods.annual_lead(net, base.growth)
    filled = ledger.fills.filter(reason="order")["timestamp"]
    result["excess"] = periods.excess(excess, net, base.growth, rated=rated)
    result["by_year"] += periods.by_year(net, base.growth, filled, rated=rated)
    turnover, cost = periods.annual_percent(ledger.traded / ledger.size), result["cost_bp"] or 0
    result["break_even_bp"] = cost + BASIS_POINTS * excess / turnover if turnover else None

    factors = factor_gains(held - base.weights, tape, steps, periods)
    if base.equal is not None:  # positions are active against equal weights, whose own lead is no selection
        lead = periods.annual_lead(base.equal, base.growth)
        factors["equal weights over the index"] = {"exposure": None, "annual_percent": lead}
    result["portfolio"] = BarFigures(
        cash_percent=float(100 * (1 - held[min(1, len(held) - 1) :].sum(axis=1).mean())),
        largest_active_percent=float(100 * np.abs(held - base.weights)[1:].max(initial=0)),
        unfilled_percent=float(100 * unfilled.sum() / max(ordered.sum(), 1e-9)),
        days_without_solution=len(failures),
        doubtful_profit=round(float(doubt.sum()), 2),
        capacity=capacity(ledger, tape, steps, periods, excess),
        attribution=attribution(factors, ledger, periods, excess),
    )
    return result, table


def _cautions(tape: Tape, steps: Array, periods: Periods, base: Benchmark) -> Iterator[str]:
    options, index = tape.options, base.name
    if base.equal is not None:
        yield (
            f"With no forecast, equal weights earn {periods.annual_lead(base.equal, base.growth):+.1f}% a "
            f"year over {index}, which is part of the excess. If {index} is a price index, so are the "
            f"dividends that it omits. {option('--weights')} compares like with like."
        )
        if (missing := np.isnan(base.growth).sum()) > 1:
            yield f"{index} has no price on {missing:,} of the steps. The excess is over its own days."
        if options.limits:
            yield f"The limits hold against equal weights, since those of {index} are not known."
    if options.weights is not None and not tape.lists[: steps[0] + 1].any():
        yield f"The benchmark has equal weights until the first list of {option('--weights')}."
    yield from tape.weights_missing()
    if np.isnan(tape.costs.turnover[steps][tape.members[steps]]).any():
        yield "The bars have no volume, so the effect of the account's size cannot be judged."
    if options.fill not in (None, tape.fill):
        yield f"The opens are missing or copy a close, so orders fill at the {tape.fill}."


def _assumptions(tape: Tape, steps: Array, capital: float, *, shorts: bool) -> list[str]:
    costs, options = tape.costs, tape.options
    spread = BASIS_POINTS * np.median(costs.half_spread[steps][tape.members[steps]])
    notes = [
        f"It starts with {capital:,.0f}. Orders are sized in whole lots at the close, and fill at the next "
        f"bar's {tape.fill.replace('vwap', 'mean price')}, but not in a halt or against a price limit.",
        f"A fill pays half the spread, typically {spread:.1f} bp, and an impact of {costs.coefficient:g} "
        f"times the volatility times the root of its share of the turnover at that price.",
        "Gross is the same trades without their costs. Final holdings are valued at the last close.",
    ]
    if costs.in_thousands:
        notes.append("Turnover is taken to be in thousands, as Tushare gives it.")
    if costs.participation < np.inf:
        notes.append(f"A fill is at most {100 * costs.participation:g}% of its bar's turnover.")
    if every := options.rebalance:
        notes.append(f"It trades only {every if every in PERIODS else f'every {every} steps'}.")
    if tape.neutral:
        notes.append(f"Each step's forecasts are first made neutral to {', '.join(tape.neutral)}.")
    if shorts:
        rates = ", ".join(f"{BASIS_POINTS * rate:g}" for rate in np.unique(costs.borrow[tape.targets]))
        notes.append(f"Every stock can be borrowed, at {rates} bp a year.")
    if tape.market.members is None and tape.targets.sum() > 1:
        notes.append("If the data holds only stocks that survived, every return here looks too good.")
    return notes
