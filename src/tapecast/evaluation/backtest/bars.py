"""Trading on bars: hold the stocks with the highest forecasts, bought and sold at the next open."""

import numpy as np

from tapecast.evaluation.backtest.ledger import Fill, buy_and_hold
from tapecast.evaluation.backtest.rules import Rules
from tapecast.evaluation.panel import LIMIT_JUMP, Panel, Table, carried_forward, limit_locks
from tapecast.market.market import Array


class BarTrader:
    """Ranks the stocks once per horizon. Step 0 is the first forecast, so trading starts at step 1."""

    reinvested = True

    def __init__(
        self,
        grid: Panel,
        quotes: Table,
        days: Array,
        rules: Rules,
        capital: float,
        horizon: int,
        top: int,
    ) -> None:
        self._open, high, low, close = grid.arrays(quotes, "open", "high", "low", "close")
        locks, traded = limit_locks(high, low, close), self._open > 0
        self._can_buy, self._can_sell = traded & (locks <= 0), traded & (locks >= 0)
        self._days, self._tax = days, rules.tax_rates(days)
        self._rules, self._capital, self._horizon, self._top = rules, capital, horizon, top
        self.marks = carried_forward(close)
        entries = np.where(self._can_buy, self._open, np.nan)
        entries[0] = np.nan
        self.held = buy_and_hold(entries, self.marks)

    def assumptions(self) -> list[str]:
        stocks = self.marks.shape[1]
        notes = [
            "There is one stock, so nothing to rank. Once per horizon, at the next open, the account holds "
            "it if its forecast exceeds the fees of buying and selling, and otherwise cash."
            if stocks == 1
            else f"Once per horizon, the portfolio moves to the {self._top} highest of {stocks} "
            "forecasts, at the next open. It is long only, and holdings that stay are not resized.",
            f"It starts with {self._capital:,.0f}. A purchase gets an equal share of the account, cash "
            "allowing. Shares are fractional, and there is no slippage.",
            "Nothing trades while suspended, is bought limit-up or is sold limit-down. A bar with no range "
            f"after a jump of {LIMIT_JUMP:.0%} or more counts as locked. A blocked order is tried again at "
            "each open.",
            "Gross is the same trades without fees. Final holdings are valued at the last close.",
            "If the data holds only stocks that survived, this and buy-and-hold both look too good.",
        ]
        if self._rules.t_plus_one:
            notes.append("Under T+1, nothing is sold on the day it was bought.")
        return notes

    def trade(self, forecast: Array) -> list[Fill]:
        fills: list[Fill] = []
        cash, shares = self._capital, np.zeros(forecast.shape[1])
        wanted: list[int] = []
        bought_on = np.full(len(shares), np.datetime64("NaT", "D"))
        for step in range(1, len(forecast)):
            if (step - 1) % self._horizon == 0:
                worth = cash + np.nansum(shares * self.marks[step - 1])
                wanted = self._choose(forecast[step - 1], wanted, worth, self._tax[step])
            price, day = self._open[step], self._days[step]
            sellable = self._can_sell[step] & ~(self._rules.t_plus_one & (bought_on == day))
            for column in np.setdiff1d(np.flatnonzero((shares > 0) & sellable), wanted).tolist():
                value = shares[column] * price[column]
                fee = min(self._rules.fee(value, self._tax[step]), value)
                fills.append(Fill(step, column, -shares[column], price[column], fee, 0.0))
                cash, shares[column] = cash + value - fee, 0.0

            buys = [column for column in wanted if not shares[column] and self._can_buy[step, column]]
            # A holding that cannot be sold keeps its place, so the portfolio never outgrows `top`.
            buys = buys[: self._top - np.count_nonzero(shares)]
            if not buys:
                continue
            worth = cash + np.nansum(shares * np.where(price > 0, price, self.marks[step - 1]))
            budget = min(worth / self._top, cash / len(buys))
            fee = self._rules.fee(budget / (1 + self._rules.commission))
            for column in buys if budget > fee else []:
                shares[column], bought_on[column] = (budget - fee) / price[column], day
                fills.append(Fill(step, column, shares[column], price[column], fee, 0.0))
                cash -= budget
        return fills

    def _choose(self, forecast: Array, standing: list[int], worth: float, tax: float) -> list[int]:
        """The columns to hold, best first. Forecasts that are all alike give no reason to change."""
        known = np.flatnonzero(~np.isnan(forecast))
        if len(known) == len(forecast) == 1:
            round_trip = self._rules.fee(worth) + self._rules.fee(worth, tax)
            return [0] if forecast[0] * worth > round_trip else []
        if len(known) == 0 or np.ptp(forecast[known]) == 0:
            return standing
        return known[np.argsort(-forecast[known], kind="stable")[: self._top]].tolist()
