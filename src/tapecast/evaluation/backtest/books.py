"""Trading on an order book: round trips that cross the spread, one at a time per stock."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import polars as pl

from tapecast.errors import InputError, option
from tapecast.evaluation.backtest.best_quotes import BUY, COLUMNS, SELL, Book
from tapecast.evaluation.backtest.execution import ExecutionCosts, ParentOrder
from tapecast.evaluation.backtest.ledger import Backtest, Ledger, summed_up
from tapecast.evaluation.backtest.scope import Scope
from tapecast.evaluation.backtest.summary import BUY_AND_HOLD
from tapecast.evaluation.panel import Panel
from tapecast.evaluation.records import run_clock
from tapecast.market.market import Array, Clock
from tapecast.market.time.durations import format_step, parse_steps
from tapecast.trading.account import Fill
from tapecast.trading.rules import RULES, Rules
from tapecast.trading.signals import traded_forecast

CELLS_AT_ONCE = 200_000  # stocks' books are traded apart, so a few at a time bound the memory


def trade_books(scope: Scope) -> Backtest:
    symbols, steps, clock = scope.panel.symbols, len(scope.days), run_clock(scope.run.settings)
    delay = 1 if scope.options.latency is None else _latency_steps(str(scope.options.latency), clock)
    order = _parent_order(scope, delay, clock)
    stake, at_once = scope.capital / len(symbols), max(1, CELLS_AT_ONCE // steps)
    accounts = {Ledger(model, scope): ExecutionCosts(steps, order) for model in scope.models}
    notes = _assumptions(scope.rules, stake, format_step(clock, delay) if delay else "0s")
    held = np.zeros(steps)
    for first in range(0, len(symbols), at_once):
        group = Panel(scope.panel.times, symbols[first : first + at_once])
        in_group = pl.col("symbol").is_in(group.symbols)
        quotes = np.array(group.arrays(scope.run.quote_source.lazy().filter(in_group), *COLUMNS))
        rules = scope.rules[first : first + at_once]
        books = [Book(quotes[..., at], scope.days, scope.stretch, own) for at, own in enumerate(rules)]
        for book in books:
            held += book.held / len(symbols)
            notes += _size_notes(book, stake)
        for ledger, execution in accounts.items():
            rows, fills = scope.forecasts[ledger.model].filter(in_group), list[Fill]()
            (forecast,) = group.arrays(rows, traded_forecast(rows))
            for column, book in enumerate(books):
                execution.add(book, forecast[:, column])
                if ledger.model not in scope.unitless:
                    fills += BookTrader(book, column, stake, scope.horizon, delay).trade(forecast[:, column])
            ledger.add(fills, np.column_stack([book.marks for book in books]), group.symbols)
    if scope.unitless:
        notes.append("Scores with no unit cannot be set against the spread, so they make no round trips.")
    results = {ledger: ledger.result() | {"execution": costs.summary()} for ledger, costs in accounts.items()}
    return summed_up(scope, results, {BUY_AND_HOLD: held}, list(dict.fromkeys(notes)))


def _parent_order(scope: Scope, latency: int, clock: Clock) -> ParentOrder:
    stride, duration = max(scope.horizon, latency + 1), scope.options.order_duration
    steps = stride if duration is None else parse_steps(duration, clock, option("--order-duration"))
    if steps % stride:
        raise InputError(
            f"An order is worked in slices of {format_step(clock, stride)}, so {option('--order-duration')} "
            f"must be a multiple of that. For shorter slices, choose another {option('--horizon')}."
        )
    if duration is not None and steps >= (longest := int(np.bincount(scope.stretch).max())):
        raise InputError(
            f"An order ends before a break, so {option('--order-duration')} must be under the longest "
            f"unbroken session, {format_step(clock, longest)}."
        )
    return ParentOrder(scope.options.order_size, steps // stride, latency, stride - latency)


def _latency_steps(latency: str, clock: Clock) -> int:
    if re.fullmatch(r"0(\.0*)? ?(m?s|events?)?", latency.strip()):
        return 0
    with suppress(InputError):
        if not latency.strip().isdigit():  # milliseconds, or steps?
            return parse_steps(latency, clock, round_up=True)
    raise InputError(
        f"{option('--latency')} {latency!r} is no length on this run's clock, as {format_step(clock, 2)} is."
    )


def _assumptions(rules: Sequence[Rules], stake: float, latency: str) -> list[str]:
    notes = [
        f"A trade opens {latency} after a forecast that exceeds the round-trip cost: the spread and fees.",
        "It crosses the spread, takes at most the size shown at the best price, and closes at the "
        "horizon or on the last step before a break. What the book cannot take then waits until it can.",
        f"Each stock has a fixed stake of {stake:,.0f} and one trade open at a time. "
        "Orders do not move later quotes.",
        "Gross is the same trades from mid-price to mid-price, without fees.",
    ]
    for own in rules:
        if own.name == RULES["futures"].name and own.multiplier == 1:
            notes.append(
                f"A contract counts as one unit of its price. Give its size with {option('--multiplier')}."
            )
        if own.t_plus_one:
            notes.append(
                "Under T+1, trades turn over a standing inventory worth the stake, each share once a day, in "
                "whole lots. The inventory's own gain or loss is left out: that is buy-and-hold."
            )
        else:
            notes.append("No short sales." if own.long_only else "Short sales cost nothing to borrow.")
    return notes


def _size_notes(book: Book, stake: float) -> Iterator[str]:
    if not book.sized:
        yield "Where quotes have no sizes, only the stake limits an order."
    if book.in_lots:
        yield "Sizes are taken to be in lots, since bids show less than a lot of shares."
    if np.fmin.reduce(book.marks) * book.lot > stake:
        yield f"One lot of some stocks costs more than the stake. Raise {option('--capital')}."


class BookTrader:
    """Trades one symbol with a fixed stake. Orders arrive `latency` steps after the forecast."""

    def __init__(self, book: Book, column: int, stake: float, horizon: int, latency: int) -> None:
        self._book, self._column, self._stake = book, column, stake
        self._horizon, self._latency = horizon, latency
        self._tax = {side: book.rules.tax_rates(book.days, side) for side in (BUY, SELL)}

    def trade(self, forecast: Array) -> Iterator[Fill]:
        book, rules, steps = self._book, self._book.rules, np.arange(len(forecast))
        shown = np.where(forecast > 0, book.size[BUY], book.size[SELL])
        wanted = book.whole_lots(np.minimum(shown, self._stake / book.marks))
        worthwhile = np.abs(forecast) > self._round_trip_cost(steps, wanted)
        worthwhile &= steps + self._latency < book.last_before_break  # room to get in and out
        if rules.long_only and not rules.t_plus_one:
            worthwhile &= forecast > 0
        first_price = book.marks[np.isnan(book.marks).argmin()]
        inventory = book.whole_lots(self._stake / first_price) if rules.t_plus_one else np.inf
        turned_over: defaultdict[np.datetime64, float] = defaultdict(float)

        free_from = 0
        for step in np.flatnonzero(worthwhile).tolist():
            if step < free_from:
                continue
            side, day, arrival = BUY if forecast[step] > 0 else SELL, book.days[step], step + self._latency
            order = min(wanted[step], inventory - turned_over[day])
            if order <= 0 or (
                order < wanted[step] and abs(forecast[step]) <= self._round_trip_cost(step, order)
            ):
                continue
            shares = book.whole_lots(min(order, book.size[side][arrival]))
            if shares <= 0:
                continue
            turned_over[day] += shares
            yield self._fill(arrival, side, shares)
            due = min(max(step + self._horizon, arrival + 1), book.last_before_break[step])
            for fill in self._close(due, -side, shares):
                yield fill
                shares -= abs(fill.shares)
                free_from = fill.step
                if side == SELL and book.days[fill.step] != day:  # bought back today, so not for sale today
                    turned_over[book.days[fill.step]] += fill.shares
            if shares > 0:  # still open when the data ends
                return

    def _close(self, due: int, side: int, shares: float) -> Iterator[Fill]:
        book = self._book
        for step in range(due, len(book.days)):
            if taken := book.whole_lots(min(shares, book.size[side][step])):
                yield self._fill(step, side, taken)
                shares -= taken
                if not shares:
                    return

    def _fill(self, step: int, side: int, shares: float) -> Fill:
        book = self._book
        price = book.price[side][step] * (1 + side * book.rules.slippage)
        fee = book.rules.fee(shares * price, self._tax[side][step], shares)
        return Fill(step, self._column, side * shares, price, fee, side * shares * (price - book.marks[step]))

    def _round_trip_cost(self, step: Any, shares: Any) -> Any:
        """As a return, from the quotes at the time of the forecast; NaN if there is nothing to trade."""
        book, rules = self._book, self._book.rules
        bid, ask = book.price[SELL][step], book.price[BUY][step]
        shares = np.where(shares > 0, shares, np.nan)
        fees = sum(
            rules.fee(shares * book.price[side][step], tax[step], shares) for side, tax in self._tax.items()
        )
        return (np.maximum(ask - bid, 0) + fees / shares) / book.mid[step] + 2 * rules.slippage
