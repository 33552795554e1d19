"""From fills to the value of each model's account, and from those to a `Backtest`."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from tapecast.errors import option
from tapecast.evaluation.backtest.periods import TRADING_DAYS
from tapecast.evaluation.backtest.scope import Scope
from tapecast.evaluation.backtest.summary import BUY_AND_HOLD, Result, Stock, Summary
from tapecast.market.market import Array
from tapecast.names import listed
from tapecast.trading.account import Fill
from tapecast.trading.rules import BASIS_POINTS, RULES

MIN_TRADES = 10  # steps with a fill, for a ratio or an interval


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


class Ledger:
    """One model's account, step by step. Bars reinvest their profits, and books trade a fixed stake."""

    def __init__(self, model: str, scope: Scope) -> None:
        self.model, self.capital, self._scope = model, scope.capital, scope
        self._reinvested = scope.run.settings["kind"] == "bars"
        self.costs, self.traded = np.zeros((2, len(scope.days)))
        self.value = np.full(len(scope.days), scope.capital, float)
        self.fills = pl.DataFrame()
        self._stocks: dict[str, Stock] = {}

    def add(self, fills: Sequence[Fill], marks: Array, symbols: Sequence[str], first: int = 0) -> Array:
        """Enter all the trades in some stocks, and return the shares held. These are valued at `marks`.

        The ledger starts at the step that the fills call `first`.
        """
        table = pl.DataFrame(fills, Fill.__annotations__, orient="row").with_columns(pl.col("step") - first)
        step, column, shares, price, fee, spread, impact, reason = (one.to_numpy() for one in table)
        ordered, costs, value = reason == "order", fee + spread + impact, np.abs(shares) * price
        bought = np.zeros(marks.shape)
        np.add.at(bought, (step, column), shares)
        self.value -= np.bincount(step, shares * price + fee, len(marks)).cumsum()
        self.value += np.nansum((held := bought.cumsum(0)) * marks, axis=1)
        self.costs += np.bincount(step, costs, len(marks))
        self.traded += np.bincount(step, ordered * value, len(marks))

        terms = ordered, shares * (marks[-1, column] - price) - fee, ordered * costs, ordered * value
        totals = (np.bincount(column, term, len(symbols)).tolist() for term in terms)
        for symbol, count, profit, paid, traded in zip(symbols, *totals, strict=True):
            if count:
                self._stocks[symbol] = Stock(
                    fills=int(count),
                    profit=round(profit, 2),
                    costs=round(paid, 2),
                    profit_bp=BASIS_POINTS * profit / traded,
                )
        named = table.select(
            pl.repeat(self.model, len(table)).alias("model"),
            pl.Series("timestamp", self._scope.panel.times[step]),
            pl.Series("symbol", symbols).gather(column),
            pl.all(),
        )
        self.fills = pl.concat([self.fills, named])
        return held

    def charge(self, costs: Array) -> None:
        self.value -= costs.cumsum()
        self.costs += costs

    @property
    def size(self) -> Array:
        """What each step's profit is a return on. It is infinite once the account is wiped out."""
        if not self._reinvested:
            return np.full(len(self.value), self.capital)
        before = np.append(self.capital, self.value[:-1])
        return np.where(np.logical_and.accumulate(before > 0), before, np.inf)

    def growth(self, *, gross: bool = False) -> Array:
        """What 1 has become at each step. Gross is the same trades with their costs put back."""
        returns = (np.diff(self.value, prepend=self.capital) + gross * self.costs) / self.size
        return np.cumprod(np.maximum(1 + returns, 0)) if self._reinvested else 1 + returns.cumsum()

    def result(self) -> Result:
        """The figures that bars and books share. Each adds its own."""
        orders, periods = self.fills.filter(reason="order"), self._scope.periods
        few_trades = orders["step"].n_unique() < MIN_TRADES
        wiped_out = self._scope.days[self._reinvested & (self.value <= 0)]  # by short sales
        how = {"reinvested": self._reinvested, "rated": not (few_trades or len(wiped_out))}
        profit, costs, value = self.value.item(-1) - self.capital, self.costs.sum(), self.traded.sum()
        return Result(
            model=self.model,
            fills=len(orders),
            ended=len(self.fills) - len(orders) - 2 * len(self.fills.filter(reason="resumed")),
            few_trades=few_trades,
            wiped_out=str(wiped_out[0]) if len(wiped_out) else None,
            gross=periods.performance(self.growth(gross=True), **how),
            net=periods.performance(self.growth(), **how),
            profit=round(profit, 2),
            costs=round(float(costs), 2),
            # Purchases and sales are halved, so that replacing the whole account once counts as 100%.
            daily_turnover_percent=float(100 * (self.traded / self.size).sum() / 2 / periods.days),
            cost_bp=float(BASIS_POINTS * costs / value) if value else None,
            break_even_bp=float(BASIS_POINTS * (costs + profit) / value) if value else None,
            excess=None,
            by_year=[],
            by_symbol=dict(sorted(self._stocks.items(), key=lambda stock: -stock[1]["profit"])),
            execution=None,
            portfolio=None,
        )


def summed_up(
    scope: Scope, results: Mapping[Ledger, Result], passive: Mapping[str, Array], assumptions: Sequence[str]
) -> Backtest:
    """`passive` has the growth of buy-and-hold, and of any benchmark."""
    periods = scope.periods
    if periods.per_year != TRADING_DAYS:
        assumptions = [*assumptions, f"Annual figures count {periods.per_year} returns a year."]
    summary = Summary(
        rules=", ".join(sorted({own.name for own in scope.rules})),
        portfolio=None,
        horizon=scope.horizon,
        capital=scope.capital,
        days=periods.days,
        leak=scope.run.leak,
        cautions=[caution for result in results.values() for caution in _cautions(result)],
        assumptions=[*_describe_rules(scope), *assumptions],
        results=list(results.values()),
        buy_and_hold=periods.performance(passive[BUY_AND_HOLD]),
        benchmark=None,
    )
    growth = {name: (held, held) for name, held in passive.items()}
    growth |= {ledger.model: (ledger.growth(gross=True), ledger.growth()) for ledger in results}
    curves = pl.concat(
        pl.DataFrame({"model": name, "timestamp": scope.panel.times, "gross": gross, "net": net})
        for name, (gross, net) in growth.items()
    )
    fills = pl.concat(ledger.fills.sort("step", maintain_order=True) for ledger in results)
    return Backtest(summary, curves.fill_nan(None), fills.drop("step", "column"))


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


def _describe_rules(scope: Scope) -> Iterator[str]:
    rules, guessed = scope.rules, scope.options.rules is None
    unknown = f", since the symbols name no exchange with known fees; choose others with {option('--rules')}"
    for name in sorted({own.name for own in rules}):
        same = [own for own in rules if own.name == name]
        taxed = max(same, key=lambda own: len(own.sale_tax))
        share = f" for {len(same):,} of the symbols" * (len(same) < len(rules))
        why = (unknown if name == RULES["generic"].name else ", taken from the symbols") * guessed
        exempt = " Funds and convertibles pay no tax." * any(own.sale_tax != taxed.sale_tax for own in same)
        yield f"Market rules: {name}{share}{why}. {taxed.describe_fees(scope.days).capitalize()}.{exempt}"
