"""Each symbol's latest order book, carried forward through a short silence."""

from typing import Any, ClassVar

import numpy as np

from tapecast.features.books import LEVELS
from tapecast.io.notes import masked_return
from tapecast.jit import bare_kernel, kernel
from tapecast.live.rows import BOOK_COLUMNS, Rows, moment_of
from tapecast.live.state import NEVER, MarketState, Step, refusal
from tapecast.market.cleaning.faults import HIGHEST_PRICE, SETTLED_ROWS
from tapecast.market.cleaning.quotes import MASKED_JUMP, QUOTE_STATE, judge_quote, may_be_trade
from tapecast.market.market import (
    BOOK_FIELDS,
    DAY_MS,
    LEVEL_FIELDS,
    Array,
    Clock,
    Market,
    last_true,
    mid_price,
)

_REPEATS_KNOWN = 32  # A repeat is known among this many of a symbol's latest rows in the step.
_LADDER, _WIDTH = 4 * LEVELS, len(BOOK_COLUMNS)
_AMOUNT = BOOK_COLUMNS.index("amount")
_mid_price = kernel(mid_price)

# Of a symbol's rows: the step of the last and, in the open step, the time of the one shown, their number,
# whether the return into the step is masked, and the latest ones' hashes.
_HEARD, _TIME, _COUNT, _MASKED, _HASHES = range(5)


class BookState(MarketState):
    stream_state: ClassVar = {
        "columns": "columns",
        "day": "day",
        "books": "books",
        "arrivals": "arrivals",
        "quotes": "quotes",
        "told_of_depth": "told_of_depth",
        "latest": "latest",
    }

    def __init__(self, clock: Clock) -> None:
        super().__init__(clock)
        self.books: Array = np.zeros((0, _WIDTH))
        self.arrivals: Array = np.zeros((0, _HASHES + _REPEATS_KNOWN), np.int64)
        self.quotes = np.zeros(1, QUOTE_STATE)  # the last serves symbols not yet seen
        self.closed: tuple[Step, tuple[Array, ...]] | None = None  # the last step, and the arrays behind it
        self.told_of_depth = False
        self.latest = 0  # the hash of the latest row of any symbol
        self.located: dict[tuple[str, ...], Array] = {}  # the columns of the symbols that rows have named

    def check(self, rows: Rows) -> None:
        if (columns := self.located.get(rows.symbols)) is None:
            self.check_room(rows)
            columns = np.array([self.columns.get(symbol, -1) for symbol in rows.symbols])
        place, fault = _first_refused(self.quotes, columns, rows.time, rows.values, rows.flagged("confirmed"))
        if fault:
            bid, bid_size, ask, _ = _quote(rows.values[place])
            side = "bid" if np.isnan(bid) != np.isnan(bid_size) else "ask"
            raise refusal(fault, rows.symbols[place], bid, ask, self.quotes[columns[place]]["mid"], side)

    def place(self, rows: Rows) -> None:
        if (columns := self.located.get(rows.symbols)) is None:
            columns = self._admit(rows.symbols)
        sent = columns, rows.time, rows.step, rows.values, rows.flagged("confirmed")
        may_trade = may_be_trade(rows.time, 1, self.clock)
        self.latest, masked = _place(self.books, self.arrivals, self.quotes, *sent, may_trade, self.latest)
        if masked:
            for place in np.flatnonzero(self.arrivals[columns, _MASKED]):
                self.notes.append(masked_return(rows.symbols[place], str(moment_of(rows.step))))
        if rows.depth < self.depth and not self.told_of_depth:
            self.notes.append(
                f"The model learned from {self.depth} levels, and {rows.symbols[0]} has {rows.depth}."
            )
            self.told_of_depth = True
        self.day = max(self.day, rows.day)

    def _admit(self, symbols: tuple[str, ...]) -> Array:
        """Their columns, after making room for any that are new."""
        if len(self.located) > len(self.columns):
            self.located.clear()
        self.located[symbols] = np.array([self.columns.setdefault(one, len(self.columns)) for one in symbols])
        if new := len(self.columns) - len(self.books):
            self.books = np.pad(self.books, ((0, new), (0, 0)))
            self.arrivals = np.pad(self.arrivals, ((0, new), (0, 0)))
            self.quotes, self.closed = np.append(self.quotes[:-1], np.zeros(new + 1, QUOTE_STATE)), None
        return self.located[symbols]

    def close(self, step: int, starts: bool, reuse: bool = False) -> Step:
        """With `reuse`, the step that was given last is overwritten."""
        self.day = max(self.day, step // DAY_MS)
        market, arrays = self.closed = self.closed if reuse and self.closed else self._empty_step()
        _close(self.books, self.arrivals, step, self.day, starts, self.clock.break_ms, *arrays)
        return market

    def _empty_step(self) -> tuple[Step, tuple[Array, ...]]:
        shape = 1, len(self.books)
        moment, flags = np.empty((2, 1), np.int64), np.empty((4, *shape), bool)
        prices, sizes = np.empty((2, *shape, self.depth)), np.empty((2, *shape, self.depth), np.float32)
        others = np.empty((_WIDTH - _LADDER + 1, *shape))
        fields = dict(zip(BOOK_FIELDS, (prices[0], sizes[0], prices[1], sizes[1], *others[:-1]), strict=True))
        times = moment[0].view("datetime64[ms]"), moment[1].view("datetime64[D]"), flags[3, 0, :1]
        market = Step("book", self.clock, tuple(self.columns), *times, flags[0], flags[1], fields)
        vars(market).update(price=others[-1], two_sided=flags[2])  # or they would be kept from the first use
        return market, (moment, flags, prices, sizes, others)

    def rewind(self) -> None:
        super().rewind()
        self.arrivals[:, _HEARD] = NEVER

    def resume(self, history: Market) -> None:
        super().resume(history)
        self._admit(history.symbols)
        self.books[:] = np.nan
        for name, values in history.fields.items():
            last = values[-1, :, :LEVELS] if name in LEVEL_FIELDS else values[-1, :, None]
            first = BOOK_COLUMNS.index(f"{name}_1" if name in LEVEL_FIELDS else name)
            self.books[:, first : first + last.shape[1]] = last
        self.books[:, _AMOUNT] = 0
        own = history.present if history.carried is None else history.present & ~history.carried
        heard = history.times[last_true(own)].astype(np.int64)
        self.arrivals[:, _HEARD] = np.where(history.present[-1], heard, NEVER)
        for column in range(len(self.columns)):
            for step in np.flatnonzero(own[:, column])[-SETTLED_ROWS:]:
                quote = tuple(float(history.fields[name][step, column, 0]) for name in LEVEL_FIELDS)
                time = 1000 * int(history.times[step].astype(np.int64))
                judge_quote(self.quotes, column, time, quote, False, True, True)  # confirmed, and kept


@bare_kernel
def _quote(book: Array) -> tuple[float, float, float, float]:
    return book[0], book[LEVELS], book[2 * LEVELS], book[3 * LEVELS]


@bare_kernel
def _first_refused(
    quotes: Array, columns: Array, time: int, rows: Array, confirmed: Array
) -> tuple[int, int]:
    """Its place among the rows, and its fault, which is 0 if there is none."""
    for place, column in enumerate(columns):
        fault = judge_quote(quotes, column, time, _quote(rows[place]), False, confirmed[place], False)
        if fault > 0:
            return place, fault
    return 0, 0


@bare_kernel
def _place(
    books: Array,
    arrivals: Array,
    quotes: Array,
    columns: Array,
    time: int,
    step: int,
    rows: Array,
    confirmed: Array,
    may_trade: bool,
    latest: int,
) -> tuple[int, bool]:
    """The latest stamp is shown, and turnover is summed. Gives the last row's hash, and if any was masked."""
    any_masked = False
    for place, column in enumerate(columns):
        row, book, arrived = rows[place], books[column], arrivals[column]
        if judge_quote(quotes, column, time, _quote(row), False, confirmed[place], True) == MASKED_JUMP:
            arrived[_MASKED] = any_masked = True
        own, count, is_repeat = _hash(row, time + (column << 50)), arrived[_COUNT], False
        for earlier in range(min(count, _REPEATS_KNOWN)):
            is_repeat |= arrived[_HASHES + earlier] == own
        amount, turnover = row[_AMOUNT], book[_AMOUNT]
        if not np.isnan(amount) and (not is_repeat or (own == latest and may_trade and amount > 0)):
            turnover += amount
        if not count or time >= arrived[_TIME]:
            for at in range(_WIDTH):
                book[at] = row[at]
            arrived[_TIME] = time
        book[_AMOUNT], arrived[_HEARD], arrived[_COUNT] = turnover, step, count + 1
        arrived[_HASHES + count % _REPEATS_KNOWN] = latest = own
    return latest, any_masked


@bare_kernel
def _hash(values: Array, seed: int) -> int:
    """An empty cell counts as 0."""
    mixed: Any = seed
    for value in values:
        mixed = (mixed ^ np.float64(value if abs(value) > 0 else 0).view(np.int64)) * 0x2545F4914F6CDD1D
        mixed ^= (mixed >> 32) & 0xFFFFFFFF
    return mixed


@bare_kernel
def _close(
    books: Array,
    arrivals: Array,
    step: int,
    day: int,
    starts: bool,
    break_ms: int,
    moment: Array,
    flags: Array,
    prices: Array,
    sizes: Array,
    others: Array,
) -> None:
    """Fill in the arrays of `_empty_step`."""
    moment[0, 0], moment[1, 0], flags[3, 0, 0] = step, day, starts
    for symbol in range(len(books)):
        present = arrivals[symbol, _HEARD] >= step - break_ms
        for side in range(2):
            for level in range(prices.shape[3]):
                at = 2 * LEVELS * side + level
                price, size = books[symbol, at], np.float32(books[symbol, at + LEVELS])
                is_quoted = present and 0 < price < HIGHEST_PRICE and size > 0
                prices[side, 0, symbol, level] = price if is_quoted else np.nan
                sizes[side, 0, symbol, level] = size if is_quoted else 0
        for at in range(_LADDER, _WIDTH):
            is_known = present and (at == _AMOUNT or 0 < books[symbol, at] < HIGHEST_PRICE)
            others[at - _LADDER, 0, symbol] = books[symbol, at] if is_known else np.nan
        bid, ask = prices[0, 0, symbol, 0], prices[1, 0, symbol, 0]
        others[-1, 0, symbol], flags[2, 0, symbol] = _mid_price(bid, ask), not np.isnan(bid + ask)
        flags[0, 0, symbol], flags[1, 0, symbol] = present, arrivals[symbol, _MASKED]
        books[symbol, _AMOUNT] = arrivals[symbol, _COUNT] = arrivals[symbol, _MASKED] = 0
