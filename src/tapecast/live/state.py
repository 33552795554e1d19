"""What each symbol shows at the open step: the readers' rules for a whole table, applied a row at a time."""

from collections import deque

import numpy as np
import polars as pl

from tapecast.errors import InputError
from tapecast.features.books import LEVELS
from tapecast.jit import kernel
from tapecast.live.rows import BOOK_COLUMNS, Row, moment_of
from tapecast.market.adjustment import suspect_returns
from tapecast.market.books import HIGHEST_PRICE
from tapecast.market.market import (
    BAR_FIELDS,
    BOOK_FIELDS,
    DAY_MS,
    LEVEL_FIELDS,
    Array,
    Clock,
    Kind,
    Market,
    last_true,
)

MAX_SYMBOLS = 10_000

_REPEATS_KNOWN = 32  # A repeat is known among this many of a symbol's latest rows in the step.
_NEVER = -(2**62)
_LADDER = 4 * LEVELS
_AMOUNT = BOOK_COLUMNS.index("amount")
_PAIRS = pl.Schema(
    {"symbol": pl.String(), "timestamp": pl.Datetime("ms"), "close": pl.Float64(), "open": pl.Float64()}
)


class MarketState:
    """Symbols keep the order in which they first came."""

    kind: Kind

    def __init__(self, clock: Clock) -> None:
        self.clock = clock
        self.columns: dict[str, int] = {}
        self.day = _NEVER

    def check(self, row: Row) -> None:
        """Refuse a row that cannot be placed, before anything has changed."""
        if len(self.columns) >= MAX_SYMBOLS and row.symbol not in self.columns:
            raise InputError(f"A stream holds at most {MAX_SYMBOLS:,} symbols, and {row.symbol} is one more.")

    def place(self, row: Row) -> None:
        raise NotImplementedError

    def close(self, step: int, starts: bool) -> Market:
        """The open step as a market of one step. The next rows belong to a later one."""
        raise NotImplementedError

    def resume(self, history: Market) -> None:
        """Stand as after the history's last step."""
        self.columns = {symbol: column for column, symbol in enumerate(history.symbols)}
        self.day = int(history.days[-1].astype(np.int64))

    def rewind(self) -> None:
        """The next rows come before those already placed, which had a wrong date."""
        self.day = _NEVER

    def _market(
        self, step: int, starts: bool, present: Array, suspect: Array, fields: dict[str, Array]
    ) -> Market:
        times = np.array([step], "datetime64[ms]")
        self.day = max(self.day, step // DAY_MS)
        days = np.array([self.day], "datetime64[D]")
        return Market(
            self.kind,
            self.clock,
            tuple(self.columns),
            times,
            days,
            np.array([starts]),
            present,
            suspect,
            fields,
        )


class BookState(MarketState):
    kind = "book"

    def __init__(self, clock: Clock) -> None:
        super().__init__(clock)
        self.books = np.empty((0, len(BOOK_COLUMNS)))
        self.heard = np.empty(0, np.int64)  # the step of each symbol's last row
        self.shown: dict[int, Row] = {}  # by column, for the symbols with a row in the open step
        self.recent: dict[int, deque[Row]] = {}

    def place(self, row: Row) -> None:
        column = self.columns.setdefault(row.symbol, len(self.columns))
        if column == len(self.books):
            self.books = np.vstack([self.books, row.values])
            self.heard = np.append(self.heard, _NEVER)
        self.day = max(self.day, row.day)
        if column not in self.shown:
            self.shown[column], self.books[column], self.heard[column] = row, row.values, row.step
            return
        recent = self.recent.setdefault(column, deque([self.shown[column]], _REPEATS_KNOWN))
        turnover = self.books[column, _AMOUNT] + (0.0 if row in recent else row.values[_AMOUNT])
        recent.append(row)
        if row.time >= self.shown[column].time:
            self.shown[column], self.books[column] = row, row.values
        self.books[column, _AMOUNT] = turnover

    def close(self, step: int, starts: bool) -> Market:
        present = self.heard >= step - self.clock.break_ms
        prices, sizes, others = _cleaned(self.books, present)
        fields = dict(zip(BOOK_FIELDS, (prices[0], sizes[0], prices[1], sizes[1], *others), strict=True))
        self.books[:, _AMOUNT] = 0
        self.shown.clear()
        self.recent.clear()
        return self._market(step, starts, present[None], np.zeros((1, len(present)), bool), fields)

    def rewind(self) -> None:
        super().rewind()
        self.heard[:] = _NEVER

    def resume(self, history: Market) -> None:
        super().resume(history)
        self.books = np.full((len(self.columns), len(BOOK_COLUMNS)), np.nan)
        for name, values in history.fields.items():
            last = values[-1, :, :LEVELS] if name in LEVEL_FIELDS else values[-1, :, None]
            first = BOOK_COLUMNS.index(f"{name}_1" if name in LEVEL_FIELDS else name)
            self.books[:, first : first + last.shape[1]] = last
        self.books[:, _AMOUNT] = 0
        own = history.present if history.carried is None else history.present & ~history.carried
        self.heard = np.where(history.present[-1], history.times[last_true(own)].astype(np.int64), _NEVER)


class BarState(MarketState):
    kind = "bars"

    def __init__(self, clock: Clock) -> None:
        super().__init__(clock)
        self.bars: dict[str, Row] = {}  # of the open step
        self.pairs: list[tuple[str, int, float, float]] = []  # each of those bars after the one before it
        self.closes: dict[str, tuple[int, float]] = {}  # each symbol's last step and close
        self.traded: set[str] = set()  # the symbols that have had volume

    def check(self, row: Row) -> None:
        super().check(row)
        placed = self.bars.get(row.symbol)
        if placed and placed.step == row.step:
            if placed.values != row.values:
                raise InputError(f"{row.symbol} has a different bar for {moment_of(row.step)} already.")
            return
        _, high, low, close, volume, _ = row.values
        stale = row.symbol in self.traded and high == low and close == self.closes[row.symbol][1]
        if self.clock.daily and stale and volume == 0:
            raise InputError(f"{row.symbol} repeats its last close without volume, so it is suspended.")

    def place(self, row: Row) -> None:
        self.columns.setdefault(row.symbol, len(self.columns))
        if row.symbol in self.bars:
            return
        opened, _, _, close, volume, _ = row.values
        self.bars[row.symbol] = row
        self.pairs += [
            (row.symbol, *self.closes.get(row.symbol, (row.step, close)), opened),
            (row.symbol, row.step, close, opened),
        ]
        self.closes[row.symbol] = row.step, close
        if volume > 0:
            self.traded.add(row.symbol)

    def close(self, step: int, starts: bool) -> Market:
        columns = [self.columns[symbol] for symbol in self.bars]
        bars, suspect = (
            np.full((1, len(self.columns), len(BAR_FIELDS)), np.nan),
            np.zeros((1, len(self.columns)), bool),
        )
        bars[0, columns] = [row.values for row in self.bars.values()]
        suspect[0, columns] = suspect_returns(pl.DataFrame(self.pairs, _PAIRS, orient="row")).is_not_null()[
            1::2
        ]
        self.bars.clear()
        self.pairs.clear()
        fields = {name: bars[..., place] for place, name in enumerate(BAR_FIELDS)}
        fields["volume"] = fields["volume"].astype(np.float32)
        return self._market(step, starts, ~np.isnan(fields["close"]), suspect, fields)

    def resume(self, history: Market) -> None:
        super().resume(history)
        for (symbol, column), last in zip(self.columns.items(), last_true(history.present), strict=True):
            if history.present[last, column]:
                self.closes[symbol] = int(history.times[last].astype(np.int64)), history.price[last, column]
        self.traded = {
            symbol for symbol in self.closes if (history.fields["volume"][:, self.columns[symbol]] > 0).any()
        }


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
