"""An account on bars, step by step: a rule decides at each close, and orders fill at the next price."""

from collections.abc import Callable

import numpy as np

from tapecast.evaluation.backtest.tape import Tape
from tapecast.market.market import Array
from tapecast.trading.account import ENDED_AFTER, Account, Fees, Fill
from tapecast.trading.portfolios import LONG, SHORT, Orders, Portfolio


class BarTrader:
    """One model's account. `portfolio_for` gives the rule, from the most symbols ranked at once so far."""

    def __init__(
        self, tape: Tape, fees: Fees, capital: float, portfolio_for: Callable[[int], Portfolio]
    ) -> None:
        self._tape, self._portfolio_for = tape, portfolio_for
        self._account = Account(capital, np.zeros(len(fees.rules)), fees)
        self._ended: dict[int, Fill] = {}
        self.fills: list[Fill] = []
        self.borrow_costs = np.zeros(len(tape.days))

    def trade(self, forecast: Array) -> None:
        tape, account = self._tape, self._account
        ranked = np.count_nonzero(~np.isnan(forecast), axis=1)
        most_ranked, elapsed = np.maximum.accumulate(ranked), _steps_between(ranked > 0)
        t_plus_one = np.array([own.t_plus_one for own in account.fees.rules])
        borrow = np.array([own.borrow for own in account.fees.rules])
        bought_on = np.full(len(borrow), np.datetime64("NaT", "D"))
        last_seen = np.full(len(borrow), tape.days[0])
        for step in range(1, len(forecast)):
            day, marks = tape.days[step], tape.marks[step - 1]
            last_seen[tape.present[step - 1]] = tape.days[step - 1]
            if account.worth(marks) <= 0:
                return
            orders = []
            if ranked[step - 1]:
                portfolio = self._portfolio_for(int(most_ranked[step - 1]))
                state = account.state(
                    step, forecast[step - 1], marks, tape.present[step - 1], portfolio.stake
                )
                orders = portfolio.orders(state._replace(elapsed=int(elapsed[step - 1])))
            else:
                orders = _outside_universe(account.shares, tape.present[step - 1] & ~tape.members[step - 1])

            years = (day - tape.days[step - 1]) / np.timedelta64(365, "D")
            self.borrow_costs[step] = years * np.nansum(borrow * np.maximum(-account.shares, 0) * marks)
            account.cash -= self.borrow_costs[step]
            self._settle(step, ~tape.present[step] & (day - last_seen > ENDED_AFTER))
            quotes = tape.quotes(step, account.shares, t_plus_one & (bought_on == day))
            for fill in account.execute(orders, quotes):
                self.fills.append(fill)
                if fill.shares > 0:
                    bought_on[fill.column] = day

    def _settle(self, step: int, ended: Array) -> None:
        """Close at its last price a holding whose prices have ended, or break off in a masked return.

        One that trades again was only suspended. It is taken back, so that the gap is not escaped.
        """
        tape, account = self._tape, self._account
        for column in [column for column in self._ended if tape.present[step, column]]:
            sale = self._ended.pop(column)
            if not tape.masked[step, column]:
                undone = sale._replace(step=step, shares=-sale.shares, fee=-sale.fee, reason="resumed")
                self.fills.append(account.book(undone))
        for column in np.flatnonzero((account.shares != 0) & (ended | tape.masked[step])).tolist():
            shares, price = -account.shares[column], tape.marks[step - 1, column]
            sale = Fill(
                step, column, shares, price, account.fees.of(step, column, shares, price), 0.0, "ended"
            )
            self.fills.append(account.book(sale))
            if ended[column]:
                self._ended[column] = sale


def _outside_universe(shares: Array, outside: Array) -> list[Orders]:
    """Between forecasts, the only orders are those that leave symbols outside the universe."""
    leaving = {side: np.flatnonzero(outside & (side * shares > 0)).tolist() for side in (LONG, SHORT)}
    return [Orders(side, [(column, 1.0) for column in leaving[side]], [], 0.0) for side in leaving]


def _steps_between(has_forecasts: Array) -> Array:
    """How many steps after the last ones each step's forecasts come. The first count like the second."""
    steps = np.flatnonzero(has_forecasts)
    gaps, elapsed = np.diff(steps), np.ones(len(has_forecasts), int)
    if len(gaps):
        elapsed[steps] = np.append(gaps[0], gaps)
    return elapsed
