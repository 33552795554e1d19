"""Each symbol's latest order book, carried forward through a short silence."""

from collections import deque

import numpy as np

from tapecast.features.books import LEVELS
from tapecast.jit import kernel
from tapecast.live.rows import BOOK_COLUMNS, Row, moment_of
from tapecast.live.state import MAX_SYMBOLS, NEVER, MarketState, Step, refusal
from tapecast.market.cleaning.faults import HIGHEST_PRICE, SETTLED_ROWS
from tapecast.market.cleaning.quotes import MASKED_JUMP, QUOTE_STATE, judge_quote, may_be_trade
from tapecast.market.market import BOOK_FIELDS, LEVEL_FIELDS, Array, Clock, Market, last_true
from tapecast.market.notes import masked_return

_REPEATS_KNOWN = 32  # A repeat is known among this many of a symbol's latest rows in the step.
_LADDER = 4 * LEVELS
_AMOUNT = BOOK_COLUMNS.index("amount")


class BookState(MarketState):
    kind = "book"

    def __init__(self, clock: Clock) -> None:
        super().__init__(clock)
        self.books = np.empty((0, len(BOOK_COLUMNS)))
        self.heard = np.empty(0, np.int64)  # the step of each symbol's last row
        self.shown: dict[int, Row] = {}  # by column, for the symbols with a row in the open step
        self.recent: dict[int, deque[Row]] = {}
        self.latest: Row | None = None  # of any symbol
        self.quotes = np.zeros(MAX_SYMBOLS + 1, QUOTE_STATE)  # the last serves symbols not yet seen
        self.masked: set[int] = set()  # the columns with a masked return into the open step

    def check(self, row: Row) -> None:
        super().check(row)
        column = self.columns.get(row.symbol, MAX_SYMBOLS)
        fault = judge_quote(self.quotes, column, row.time, row.quote, False, row.confirmed, False)
        if fault > 0:
            bid, bid_size, ask, _ = row.quote
            side = "bid" if np.isnan(bid) != np.isnan(bid_size) else "ask"
            raise refusal(fault, row.symbol, bid, ask, self.quotes[column]["mid"], side)

    def place(self, row: Row) -> None:
        column = self.columns.setdefault(row.symbol, len(self.columns))
        if column == len(self.books):
            self.books = np.vstack([self.books, row.values])
            self.heard = np.append(self.heard, NEVER)
        if judge_quote(self.quotes, column, row.time, row.quote, False, row.confirmed, True) == MASKED_JUMP:
            self.masked.add(column)
            self.notes.append(masked_return(row.symbol, str(moment_of(row.step))))
        if row.depth < self.trained_depth:
            self.notes.append(
                f"The model learned from {self.trained_depth} levels, and {row.symbol} has {row.depth}."
            )
            self.trained_depth = 0  # once is enough
        self.day, latest, self.latest = max(self.day, row.day), self.latest, row
        if column not in self.shown:
            self.shown[column], self.books[column], self.heard[column] = row, row.values, row.step
            return
        recent = self.recent.setdefault(column, deque([self.shown[column]], _REPEATS_KNOWN))
        amount = row.values[_AMOUNT]
        counts = row not in recent or (row == latest and may_be_trade(row.time, amount, self.clock))
        turnover = self.books[column, _AMOUNT] + (amount if counts else 0.0)
        recent.append(row)
        if row.time >= self.shown[column].time:
            self.shown[column], self.books[column] = row, row.values
        self.books[column, _AMOUNT] = turnover

    def close(self, step: int, starts: bool) -> Step:
        present = self.heard >= step - self.clock.break_ms
        prices, sizes, others = _cleaned(self.books, present)
        fields = dict(zip(BOOK_FIELDS, (prices[0], sizes[0], prices[1], sizes[1], *others), strict=True))
        self.books[:, _AMOUNT] = 0
        self.shown.clear()
        self.recent.clear()
        suspect = np.zeros((1, len(present)), bool)
        while self.masked:
            suspect[0, self.masked.pop()] = True
        return self._market(step, starts, present[None], suspect, fields)

    def rewind(self) -> None:
        super().rewind()
        self.heard[:] = NEVER

    def resume(self, history: Market) -> None:
        super().resume(history)
        self.books = np.full((len(self.columns), len(BOOK_COLUMNS)), np.nan)
        for name, values in history.fields.items():
            last = values[-1, :, :LEVELS] if name in LEVEL_FIELDS else values[-1, :, None]
            first = BOOK_COLUMNS.index(f"{name}_1" if name in LEVEL_FIELDS else name)
            self.books[:, first : first + last.shape[1]] = last
        self.books[:, _AMOUNT] = 0
        own = history.present if history.carried is None else history.present & ~history.carried
        self.heard = np.where(history.present[-1], history.times[last_true(own)].astype(np.int64), NEVER)
        for column in range(len(self.columns)):
            for step in np.flatnonzero(own[:, column])[-SETTLED_ROWS:]:
                quote = tuple(float(history.fields[name][step, column, 0]) for name in LEVEL_FIELDS)
                time = 1000 * int(history.times[step].astype(np.int64))
                judge_quote(self.quotes, column, time, quote, False, True, True)  # confirmed, and kept


@kernel
def _cleaned(books: Array, present: Array) -> tuple[Array, Array, Array]:
    """Prices and sizes `[side, step, symbol, level]`, and the other fields `[field, step, symbol]`."""
    prices = np.full((2, 1, len(books), LEVELS), np.nan)
    sizes = np.zeros(prices.shape, np.float32)
    others = np.full((books.shape[1] - _LADDER, 1, len(books)), np.nan)
    for symbol in np.flatnonzero(present):
        for side in range(2):
            for level in range(LEVELS):
                at = 2 * LEVELS * side + level
                price, size = books[symbol, at], np.float32(books[symbol, at + LEVELS])
                if 0 < price < HIGHEST_PRICE and size > 0:
                    prices[side, 0, symbol, level], sizes[side, 0, symbol, level] = price, size
        for at in range(_LADDER, books.shape[1]):
            if at == _AMOUNT or 0 < books[symbol, at] < HIGHEST_PRICE:
                others[at - _LADDER, 0, symbol] = books[symbol, at]
    return prices, sizes, others
