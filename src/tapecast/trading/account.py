"""An account of cash and positions, which carries out a portfolio's orders."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tapecast.market.market import Array
from tapecast.trading.portfolios import Orders, State
from tapecast.trading.rules import Rules

# A holding with no price for longer than this is taken to have ended. Only hindsight could tell sooner.
ENDED_AFTER = np.timedelta64(7, "D")


class Fill(NamedTuple):
    step: int
    column: int
    shares: float  # negative for a sale
    price: float
    fee: float
    spread: float  # what the fill cost beyond the mid-price or the quote
    reason: str = "order"  # or `ended`, or `resumed` where that is undone


class Quotes(NamedTuple):
    """What can be traded at one step. Arrays have a value per symbol."""

    step: int
    price: Array  # the last known, for a symbol that does not trade
    to_buy: Array  # the most value that can be bought
    to_sell: Array


class Fees:
    """Each symbol's rules over some days."""

    def __init__(self, rules: Sequence[Rules], days: Array) -> None:
        self.rules = rules
        self._columns = {own: np.array([one == own for one in rules]) for own in dict.fromkeys(rules)}
        self._tax = {own: own.tax_rates(days) for own in self._columns}

    def of(self, step: int, column: int, shares: float, price: float) -> float:
        """The fee for a fill, which never exceeds its value."""
        own, value = self.rules[column], abs(shares) * price
        return float(min(own.fee(value, self._tax[own][step] * (shares < 0), abs(shares)), value))

    def round_trip(self, step: int, value: float, price: Array) -> Array:
        """What it costs to buy and sell this value of each symbol, as a return."""
        cost = np.zeros(len(self.rules))
        for own, columns in self._columns.items():
            units = value / price[columns]
            fees = own.fee(value, 0.0, units) + own.fee(value, self._tax[own][step], units)
            cost[columns] = fees / value + 2 * own.slippage
        return cost


class Account:
    """`lots` has each symbol's smallest order; without it, or where it is 0, shares are fractional."""

    def __init__(self, cash: float, shares: Array, fees: Fees, lots: Array | None = None) -> None:
        self.cash, self.shares, self.fees = cash, shares, fees
        self._lots = np.zeros(len(shares)) if lots is None else lots

    def worth(self, price: Array) -> float:
        return self.cash + float(np.nansum(self.shares * price))

    def state(self, step: int, forecast: Array, price: Array, quoted: Array, stake: float) -> State:
        """What a portfolio rule sees. `stake` is the size of an order, as a share of the account."""
        worth = self.worth(price)
        cost = self.fees.round_trip(step, stake * worth, price)
        return State(forecast, np.nan_to_num(self.shares * price) / worth, quoted, cost)

    def execute(self, sides: Sequence[Orders], quotes: Quotes) -> list[Fill]:
        """Exits come first, and pay for the entries. A part that cannot leave keeps its place."""
        fills: list[Fill] = []
        stuck = [self._exit(orders, quotes, fills) for orders in sides]
        for orders, kept in zip(sides, stuck, strict=True):
            self._enter(orders, orders.entries[: max(len(orders.entries) - kept, 0)], quotes, fills)
        return fills

    def book(self, fill: Fill) -> Fill:
        self.cash -= fill.shares * fill.price + fill.fee
        self.shares[fill.column] += fill.shares
        return fill

    def _exit(self, orders: Orders, quotes: Quotes, fills: list[Fill]) -> int:
        """Returns how many parts could not leave."""
        wanted: defaultdict[int, list[float]] = defaultdict(list)
        for column, share in orders.exits:
            wanted[column].append(share)
        stuck, depth = 0, quotes.to_sell if orders.side > 0 else quotes.to_buy
        for column, parts in wanted.items():
            held = orders.side * self.shares[column]
            asked = min(max(held * round(sum(parts), 12), self._lots[column]), held)
            units = min(asked, depth[column] / quotes.price[column])
            if units < held:  # an odd lot can be sold only with the whole position
                units = self._whole_lots(units, column)
            if units > 0:
                fills.append(self._fill(quotes, column, -orders.side * units))
            stuck += round(len(parts) * (1 - units / asked)) if asked > 0 else 0
        return stuck

    def _enter(self, orders: Orders, entries: list[int], quotes: Quotes, fills: list[Fill]) -> None:
        if not entries:
            return
        side, worth = orders.side, self.worth(quotes.price)
        room = worth - np.nansum(np.maximum(side * self.shares, 0) * quotes.price)
        stake = min(orders.stake * worth, room / len(entries))
        depth = quotes.to_buy if side > 0 else quotes.to_sell
        for column, parts in Counter(entries).items():
            own = self.fees.rules[column]
            price = quotes.price[column] * (1 + side * own.slippage)
            wanted, most = (
                (budget - own.fee(budget / (1 + own.commission), 0.0, budget / price)) / price
                for budget in (parts * stake, room)
            )
            units = self._whole_lots(
                min(max(wanted, self._lots[column]), most, depth[column] / price), column
            )
            if units > 0 and side * self.shares[column] >= 0:
                fills.append(self._fill(quotes, column, side * units))
                room -= units * price + fills[-1].fee

    def _fill(self, quotes: Quotes, column: int, shares: float) -> Fill:
        slip = np.sign(shares) * self.fees.rules[column].slippage * quotes.price[column]
        price = quotes.price[column] + slip
        fee = self.fees.of(quotes.step, column, shares, price)
        return self.book(Fill(quotes.step, column, shares, price, fee, shares * slip))

    def _whole_lots(self, units: float, column: int) -> float:
        lot = self._lots[column]
        return float((units + 1e-9) // lot * lot) if lot else units
