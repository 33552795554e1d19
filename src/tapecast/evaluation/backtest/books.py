"""Trading on an order book: round trips that cross the spread, one at a time per stock."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np

from tapecast.evaluation.backtest.ledger import Fill, buy_and_hold
from tapecast.evaluation.backtest.rules import Rules
from tapecast.evaluation.panel import Panel, Table, carried_forward
from tapecast.market.market import Array

BUY, SELL = 1, -1


class BookTrader:
    """Gives each stock an equal, fixed stake."""

    reinvested = False

    def __init__(
        self,
        grid: Panel,
        quotes: Table,
        days: Array,
        stretch: Array,
        rules: Rules,
        stake: float,
        horizon: int,
    ) -> None:
        names = ("bid_price_1", "ask_price_1", "bid_size_1", "ask_size_1")
        bid, ask, bid_size, ask_size = grid.arrays(quotes, *names)
        self._price = {BUY: ask, SELL: bid}
        self._size = {BUY: np.where(ask > 0, ask_size, 0), SELL: np.where(bid > 0, bid_size, 0)}
        self._mid = (bid + ask) / 2
        self._last_before_break = np.searchsorted(stretch, stretch, side="right") - 1
        self._days, self._tax = days, rules.tax_rates(days)
        self._rules, self._horizon = rules, horizon
        self._stake = stake
        self.marks = carried_forward(np.where(np.isnan(self._mid), np.fmax(bid, ask), self._mid))
        self.held = buy_and_hold(self.marks, self.marks)
        self.priced_out = int((np.fmin.reduce(self.marks) * rules.lot > stake).sum())

    def assumptions(self) -> list[str]:
        rules = self._rules
        notes = [
            "A trade opens one step after a forecast that exceeds the round-trip cost: the spread and fees.",
            "It crosses the spread, takes at most the size shown at the best price, and closes at the "
            "horizon or on the last step before a break. What the book cannot take then waits until it can.",
            f"Each stock has a fixed stake of {self._stake:,.0f} and one trade open at a time. "
            "Orders do not move later quotes.",
            "Gross is the same trades from mid-price to mid-price, without fees.",
        ]
        if rules.t_plus_one:
            notes.append(
                "Under T+1, trades turn over a standing inventory worth the stake, each share once a day, in "
                f"lots of {rules.lot}. The inventory's own gain or loss is left out: that is buy-and-hold."
            )
        else:
            notes.append("No short sales." if rules.long_only else "Short sales cost nothing to borrow.")
        return notes

    def trade(self, forecast: Array) -> list[Fill]:
        return [fill for column, own in enumerate(forecast.T) for fill in self._trade_stock(column, own)]

    def _trade_stock(self, column: int, forecast: Array) -> Iterator[Fill]:
        rules, marks = self._rules, self.marks[:, column]
        steps = np.arange(len(forecast))
        shown = np.where(forecast > 0, self._size[BUY][:, column], self._size[SELL][:, column])
        wanted = self._whole_lots(np.minimum(shown, self._stake / marks))
        worthwhile = np.abs(forecast) > self._round_trip_cost(steps, column, wanted)
        worthwhile &= steps + 2 <= self._last_before_break  # room to get in and out
        if rules.long_only and not rules.t_plus_one:
            worthwhile &= forecast > 0
        first_price = marks[np.isnan(marks).argmin()]
        inventory = self._whole_lots(self._stake / first_price) if rules.t_plus_one else np.inf
        turned_over: defaultdict[np.datetime64, float] = defaultdict(float)

        free_from = 0
        for step in np.flatnonzero(worthwhile).tolist():
            if step < free_from:
                continue
            side, day = BUY if forecast[step] > 0 else SELL, self._days[step]
            order = min(wanted[step], inventory - turned_over[day])
            if order <= 0 or (
                order < wanted[step] and abs(forecast[step]) <= self._round_trip_cost(step, column, order)
            ):
                continue
            shares = min(order, self._whole_lots(self._size[side][step + 1, column]))
            if shares <= 0:
                continue
            turned_over[day] += shares
            yield self._fill(step + 1, column, side, shares)
            due = min(max(step + self._horizon, step + 2), self._last_before_break[step])
            for fill in self._close(due, column, -side, shares):
                yield fill
                shares -= abs(fill.shares)
                free_from = fill.step
                if side == SELL and self._days[fill.step] != day:  # bought back today, so not for sale today
                    turned_over[self._days[fill.step]] += fill.shares
            if shares > 0:  # still open when the data ends
                return

    def _close(self, due: int, column: int, side: int, shares: float) -> Iterator[Fill]:
        for step in range(due, len(self._days)):
            if taken := min(shares, self._whole_lots(self._size[side][step, column])):
                yield self._fill(step, column, side, taken)
                shares -= taken
                if not shares:
                    return

    def _fill(self, step: int, column: int, side: int, shares: float) -> Fill:
        price = self._price[side][step, column]
        fee = self._rules.fee(shares * price, self._tax[step] * (side == SELL))
        return Fill(
            step, column, side * shares, price, fee, side * shares * (price - self.marks[step, column])
        )

    def _round_trip_cost(self, step: Any, column: int, shares: Any) -> Any:
        """As a return, from the quotes at the time of the forecast; NaN if there is nothing to trade."""
        bid, ask = self._price[SELL][step, column], self._price[BUY][step, column]
        shares = np.where(shares > 0, shares, np.nan)
        fees = self._rules.fee(shares * ask) + self._rules.fee(shares * bid, self._tax[step])
        return (np.maximum(ask - bid, 0) + fees / shares) / self._mid[step, column]

    def _whole_lots(self, shares: Any) -> Any:
        return shares // self._rules.lot * self._rules.lot
