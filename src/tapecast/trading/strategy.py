"""One model's forecasts, turned into orders at each close."""

from collections.abc import Callable
from functools import partial

import numpy as np
import polars as pl

from tapecast.errors import InputError, option
from tapecast.labels import holding_columns
from tapecast.market.market import Array
from tapecast.market.time.calendars import next_trading_day
from tapecast.trading.account import Account
from tapecast.trading.optimiser import Optimiser
from tapecast.trading.options import PERIODS, flag_name
from tapecast.trading.portfolios import Outlook, Portfolio, SingleStock, TopDropout, TopStocks
from tapecast.trading.signals import expected_returns, neutralised, persistence_scaled_alpha, traded_forecast
from tapecast.trading.tape import WIDE, Tape

MAX_DEFAULT_TOP = 50


def _default_portfolio(tape: Tape, stocks: int, *, shorts: bool) -> Portfolio:
    # A few stocks cannot well be neutral in beta, and their intraday bars are too many to optimise each.
    options, suited = tape.options, stocks >= WIDE or (tape.market.clock.daily and not shorts)
    if (options.limits or (suited and stocks > 1)) and not (options.top or options.replace):
        return Optimiser(**options.limits, shorts=shorts)
    if stocks == 1:
        return SingleStock(shorts=shorts)
    top = options.top or max(min(stocks // 5, MAX_DEFAULT_TOP), options.replace or 1)
    if options.replace is None:
        return TopStocks(top, shorts=shorts)
    if not 1 <= options.replace <= top:
        raise InputError(
            f"{option('--replace')} must be from 1 to the {top} stocks held, not {options.replace}."
        )
    return TopDropout(top, options.replace, shorts=shorts)


# What `--portfolio` takes. Each makes a portfolio from the tape and the number of stocks.
PORTFOLIOS: dict[str, Callable[[Tape, int], Portfolio]] = {
    "long": partial(_default_portfolio, shorts=False),
    "long-short": partial(_default_portfolio, shorts=True),
}


class Strategy:
    """`forecasts` are the rows of one model and horizon. `unitless` ones are scores rather than returns."""

    def __init__(self, tape: Tape, forecasts: pl.DataFrame, horizon: int, *, unitless: bool = False) -> None:
        self.tape, self._horizon = tape, horizon
        self._check(self.portfolio(-1))
        longer = {
            steps: name for steps, name in holding_columns(forecasts.columns).items() if steps > horizon
        }
        self.forecast, *held_longer = self._on_grid(forecasts, traded_forecast(forecasts), *longer.values())
        if unitless:
            self.forecast = expected_returns(self.forecast, tape.returns, horizon)
        self._alpha = persistence_scaled_alpha(self.forecast, horizon)
        if held_longer:  # each horizon counts by how near it is to the time between decisions
            every = PERIODS.get(str(tape.options.rebalance), 0) * tape.steps_a_year or tape.options.rebalance
            ratios = np.array([horizon, *longer]) / max(float(every or 1), horizon)
            learned = np.tensordot(np.minimum(ratios, 1 / ratios), [self.forecast, *held_longer], 1)
            self._alpha = np.where(np.isnan(learned), self._alpha, learned)

    def portfolio(self, step: int) -> Portfolio:
        chosen = self.tape.options.portfolio or "long"
        if isinstance(chosen, Portfolio):
            return chosen
        if chosen not in PORTFOLIOS:
            raise InputError(
                f"There is no {option('--portfolio')} {chosen!r}. Choose from {', '.join(PORTFOLIOS)}."
            )
        return PORTFOLIOS[chosen](self.tape, int(self.tape.breadth[step]))

    def orders(self, step: int, account: Account) -> Array | None:
        """The shares to trade on the next bar, or None if no decision is due. It may raise `Infeasible`."""
        tape, price = self.tape, self.tape.marks[step]
        if (worth := account.worth(price)) <= 0 or np.isnan(self.forecast[step]).all():
            return None
        last = step if account.rebalanced is None else int(tape.market.times.searchsorted(account.rebalanced))
        if account.rebalanced is not None and not self._due(step, last):
            return None
        portfolio, forecast, alpha = self.portfolio(step), self.forecast[step], self._alpha[step]
        groups = tape.exposures(tape.group_column, step) if tape.group_column else {}
        neutral = [values for column in tape.neutral for values in tape.exposures(column, step).values()]
        if not isinstance(portfolio, Optimiser):  # which weighs a group's risk instead
            neutral += groups.values()
        if neutral:
            forecast, alpha = neutralised(forecast, neutral), neutralised(alpha, neutral)
        outlook = Outlook(
            forecast,
            alpha,
            held=account.weights(price),
            quoted=tape.quoted[step],
            members=tape.members[step],
            benchmark=tape.benchmark[step],
            lot=tape.least_order * price / worth,
            groups=np.column_stack([*groups.values()]) if groups else np.zeros((len(price), 0)),
            cost=partial(tape.costs.expected, step, price, worth, tape.fill, 1 / tape.steps_a_year),
            risk=partial(tape.risk, step),
            steps_a_year=tape.steps_a_year,
            due=min((step + 1 - last) / self._horizon, 1),
        )
        weights = np.asarray(portfolio.weights(outlook), float)
        if not np.isfinite(weights).all() or (not portfolio.shorts and (weights < 0).any()):
            raise InputError(
                f"{type(portfolio).__name__} gave a weight that is NaN, or negative without `shorts`."
            )
        return account.orders_for(weights * (tape.members[step] | (outlook.held != 0)), tape, step)

    def _due(self, step: int, last: int) -> bool:
        """A new week or month is traded on its first bar, so it is decided at the close before."""
        tape, every = self.tape, self.tape.options.rebalance
        if every not in PERIODS:
            return step + 1 - last >= int(every or 1)
        ahead = next_trading_day(tape.days[: step + 1]) if tape.market.clock.daily else tape.days[step]
        # NumPy's weeks begin on a Thursday.
        days = np.array([ahead, tape.days[last]])
        periods = (days + 3).astype("datetime64[W]") if every == "weekly" else days.astype("datetime64[M]")
        return bool(periods[0] > periods[1])

    def _on_grid(self, forecasts: pl.DataFrame, *columns: pl.Expr | str) -> list[Array]:
        market = self.tape.market
        rows = forecasts.filter(pl.col("symbol").cast(pl.String).is_in(market.symbols))
        steps = np.searchsorted(market.times, rows["timestamp"].to_numpy())
        symbols = rows["symbol"].cast(pl.String).cast(pl.Enum(market.symbols)).to_physical().to_numpy()
        grid = np.full((len(columns), *market.present.shape), np.nan)
        grid[:, steps, symbols] = rows.select(*columns).cast(pl.Float64).to_numpy().T
        return list(np.where(self.tape.members & self.tape.quoted, grid, np.nan))

    def _check(self, portfolio: Portfolio) -> None:
        tape, stocks = self.tape, int(self.tape.targets.sum())
        most = max(stocks // 2, 1) if portfolio.shorts else stocks
        if (top := tape.options.top) and top > most:
            raise InputError(
                f"{option('--top')} must be from 1 to {most} with these {stocks} stocks, not {top}."
            )
        if tape.options.limits and portfolio != Optimiser(**tape.options.limits, shorts=portfolio.shorts):
            raise InputError(
                f"{flag_name(min(tape.options.limits))} is a limit for the optimiser, so it does not go with "
                f"{option('--top')}, {option('--replace')} or a portfolio of your own."
            )
        strict = [
            own.name for own, target in zip(tape.rules, tape.targets, strict=True) if target and own.long_only
        ]
        if portfolio.shorts and strict:
            raise InputError(
                f"This {option('--portfolio')} sells short, which the {strict[0]} rules forbid. To see the "
                f"spread between high and low forecasts all the same, pass {option('--rules')} generic."
            )
