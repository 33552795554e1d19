"""Clean rows of order books, and put them on the clock.

The table is wide and long, so it is never sorted or filtered. Row numbers are, and then each value is
copied once.
"""

from dataclasses import replace

import numpy as np
import polars as pl

from tapecast.errors import InputError, option
from tapecast.io.notes import Notes
from tapecast.io.trades import is_plain
from tapecast.market.cleaning.book_table import QuoteJudge, duplicates
from tapecast.market.cleaning.faults import HIGHEST_PRICE
from tapecast.market.market import BOOK_FIELDS, DAY_MS, HOUR_MS, Array, Clock, Market
from tapecast.market.time import clock as rule
from tapecast.market.time.durations import format_duration, format_step
from tapecast.names import listed

_PRICES, _SIZES = (pl.selectors.matches(rf"^(bid|ask)_{field}_\d+$") for field in ("price", "size"))


class BookCleaner:
    """Cleans chunks that are split at session breaks, in time order. The earliest rows settle the clock."""

    def __init__(self, symbols: list[str], clock: Clock | None, notes: Notes, break_ms: int | None) -> None:
        """Without a clock, the step is inferred, and `break_ms` may name the break."""
        if clock and clock.daily:
            raise InputError(
                f"{notes.source()} holds order books, which need a step within the day, but "
                f"{option('--every')} or a model made for daily bars asks for "
                f"{format_duration(clock.step_ms)}."
            )
        if clock and clock.events and len(symbols) > 1:
            raise InputError(
                f"Steps of {format_step(clock)} follow one symbol, and {notes.source()} holds "
                f"{listed(symbols)}. Give one symbol's rows, or {option('--every')} a duration."
            )
        self._symbols, self._clock, self._notes, self._break_ms = symbols, clock, notes, break_ms
        self._judge = QuoteJudge(symbols, notes)
        self._running_totals: bool | None = None  # whether a plain `amount` is one
        self._anything_kept, self._only_halts, self._replaced, self._carried = False, True, 0, 0

    def is_break(self, silence_ms: float) -> bool:
        """Whether a silence surely is one. Before the clock is known, it must be for any inferred step."""
        clock = self._clock or rule.clock_of("book", HOUR_MS)
        return silence_ms > clock.break_ms + clock.step_ms

    def clean(self, table: pl.DataFrame) -> Market | None:
        """The table's symbols are positions in `symbols`. None if no row is usable."""
        symbols, notes = self._symbols, self._notes
        rows = self._judge.usable(table)
        times, symbol_ids = (table[name].to_physical().to_numpy()[rows] for name in ("timestamp", "symbol"))
        plain = is_plain(table["bid_price_1"].to_numpy(), table["ask_price_1"].to_numpy())[rows]
        if not (self._clock or plain.all()):
            gaps = rule.earliest_gaps((times[~plain] + 999) // 1000, symbol_ids[~plain])
            self._clock = rule.clock_of("book", rule.book_rhythm(gaps)[0], self._break_ms)
        clock = self._clock or rule.clock_of("book", HOUR_MS)
        # An index's file often runs for longer than the books, and must not set the test days.
        if plain.any():
            books = np.append(np.sort(times[~plain]), np.iinfo(np.int64).max)
            near = books[np.searchsorted(books, times - 1000 * clock.break_ms)] <= times + 1000 * HOUR_MS
            notes.count("plain prices far from any book's hours", int((~near).sum()))
            rows, times, symbol_ids = rows[near], times[near], symbol_ids[near]
        if not len(rows):
            return None
        if len(copies := duplicates(table, rows, times, symbol_ids, clock)):
            notes.count("exact duplicates", len(copies))
            rows, times, symbol_ids = (np.delete(values, copies) for values in (rows, times, symbol_ids))
        times += 999  # to milliseconds, never earlier
        times //= 1000
        if "carried" in table:  # a converted table: its carried rows show the step, and are then made again
            own = ~table["carried"].fill_null(False).to_numpy()[rows]
            own |= np.diff(symbol_ids, prepend=-1) != 0  # a first row has nothing to be made from
            rows, times, symbol_ids = rows[own], times[own], symbol_ids[own]
        amounts = self._turnover(table, rows, times, symbol_ids)

        if clock.events:
            kept, times, starts = rule.event_steps(times, clock)
            notes.count(f"after the last whole step of {format_step(clock)}", int((~kept).sum()))
            if not kept.any():
                return None
            rows, symbol_ids = rows[kept], symbol_ids[kept]
            amounts = None if amounts is None else amounts[kept]
        self._anything_kept = True
        times = rule.step_times(times, clock)
        superseded = (times[1:] == times[:-1]) & (symbol_ids[1:] == symbol_ids[:-1])
        if replaced := np.count_nonzero(superseded):
            last = np.flatnonzero(np.append(~superseded, True))
            rows, times, symbol_ids = rows[last], times[last], symbol_ids[last]
            amounts = None if amounts is None else np.add.reduceat(amounts, np.append(0, last[:-1] + 1))
        depth = depth_of(table)

        steps = times
        if not clock.events:
            steps = rule.all_steps(
                pl.Series(times).unique().sort().to_numpy(), clock, len(symbols), 4 * depth + 4
            )
            starts = rule.stretch_starts(steps, clock)
        step = np.searchsorted(steps, times).astype(np.int32)
        cells = step * len(symbols) + symbol_ids
        own_rows = np.full((len(steps), len(symbols)), -1, dtype=np.int32)
        own_rows.ravel()[cells] = rows
        shown = rule.carry_forward(own_rows, steps, clock)
        present = shown >= 0
        carried = present & (own_rows < 0)
        self._replaced, self._carried = self._replaced + int(replaced), self._carried + int(carried.sum())

        fields = _fields(table, shown, depth)
        if amounts is not None:
            fields["amount"].fill(0)
            fields["amount"].ravel()[cells] = amounts
        market = Market(
            kind="book",
            clock=clock,
            symbols=tuple(symbols),
            times=steps.astype("datetime64[ms]"),
            days=_trading_days(table, rows, step, steps),
            starts=starts,
            present=present,
            suspect=self._judge.masked(steps, np.arange(len(symbols)), clock),
            fields=fields,
            carried=carried,
        )
        market = _without_halts(market, table)
        self._only_halts &= not len(market)
        return market if len(market) else None

    def finish(self) -> None:
        """Complete the notes, or refuse data of which nothing is left."""
        notes = self._notes
        if not (self._anything_kept and self._clock):
            remedy = (
                f"Check that bids and asks are in the right columns; {option('--column', 'NAME=THEIRS')} "
                "names them."
            )
            if self._clock and self._clock.events:
                remedy = f"Give {option('--every')} fewer events. {remedy}"
            raise notes.nothing_left(remedy)
        if self._only_halts:
            raise InputError("Trading was halted throughout the data. Give rows from outside the halt.")
        if self._replaced or self._carried:
            notes.tell(
                f"Each step of {format_step(self._clock)} shows the last row at or before it: "
                f"{self._replaced:,} rows gave way to a later one, "
                f"and {self._carried:,} were carried forward."
            )

    def _turnover(self, table: pl.DataFrame, rows: Array, times: Array, symbol_ids: Array) -> Array | None:
        """Each row's turnover since the symbol's previous row."""
        names = [name for name in ("total_amount", "amount") if name in table and table[name].count()]
        if not names:
            return None
        values = table.select(pl.coalesce(names).fill_nan(None)).to_series().to_numpy()[rows]
        same_symbol = symbol_ids[1:] == symbol_ids[:-1]

        if self._running_totals is None:
            self._running_totals = _are_running_totals(values, times, same_symbol)
        running = np.full(len(rows), bool(self._running_totals))
        if "total_amount" in table:
            running |= table["total_amount"].is_not_null().to_numpy()[rows]
        if running.any():
            self._notes.tell("Cumulative turnover became turnover per step, from 0 at each day's first row.")
            days = (times // DAY_MS).astype("datetime64[D]")
            if "trading_day" in table:
                days = np.fmax(days, table["trading_day"].to_numpy()[rows])
            same_day = np.append(False, same_symbol & (days[1:] == days[:-1]))
            growth = np.diff(pl.Series(values, nan_to_null=True).forward_fill().to_numpy(), prepend=np.nan)
            values = np.where(running, np.where(same_day & (growth > 0), growth, 0), values)
        values[np.isnan(values)] = 0
        return values


def _trading_days(table: pl.DataFrame, rows: Array, step: Array, steps: Array) -> Array:
    """The calendar date, unless a row up to this step has named a later trading day."""
    days = steps.astype("datetime64[ms]").astype("datetime64[D]")
    if "trading_day" not in table:
        return days
    named = np.full(len(steps), np.datetime64("NaT", "D"))
    named[step] = table["trading_day"].to_numpy()[rows]
    return np.fmax.accumulate(np.fmax(days, named))


def _are_running_totals(values: Array, times: Array, same_symbol: Array) -> bool | None:
    """A plain `amount` is either kind. Only a running total grows ten times without falling within a day."""
    rises = values[1:] > values[:-1]
    first = rule.earliest(times[1:], same_symbol & (rises | (values[1:] < values[:-1])))
    first = first[times[first] // DAY_MS == times[first + 1] // DAY_MS]
    return bool(np.mean(rises[first]) > 0.98) if len(first) >= 10 else None


def _fields(table: pl.DataFrame, shown: Array, depth: int) -> dict[str, Array]:
    """Each field as `[step, symbol]`, from the row that each cell shows."""
    fields = {}
    for side in ("bid", "ask"):
        fields[f"{side}_price"], fields[f"{side}_size"] = _levels(table, side, depth, shown)
    for name in ("last", "prev_close", "open"):
        if name in table:
            price = table[name].to_numpy()[shown]
            price[~((shown >= 0) & (price > 0) & (price < HIGHEST_PRICE))] = np.nan
            fields[name] = price
    return {name: fields[name] if name in fields else np.full(shown.shape, np.nan) for name in BOOK_FIELDS}


def _levels(table: pl.DataFrame, side: str, depth: int, shown: Array) -> tuple[Array, Array]:
    """Prices and sizes as `[step, symbol, level]`."""
    prices, sizes = (np.empty((*shown.shape, depth), kind) for kind in (np.float64, np.float32))
    for level in range(depth):
        price, size = (table[f"{side}_{field}_{level + 1}"].to_numpy()[shown] for field in ("price", "size"))
        empty = ~((shown >= 0) & (price > 0) & (price < HIGHEST_PRICE) & (size > 0))
        price[empty], size[empty] = np.nan, 0
        prices[..., level], sizes[..., level] = price, size
    return prices, sizes


def depth_of(rows: pl.DataFrame) -> int:
    return sum(name.startswith("bid_price_") for name in rows.columns)


def has_sizes(rows: pl.DataFrame) -> bool:
    """False for quotes of which no size is given. Among given sizes, an empty cell stays a fault."""
    sized, priced = (any(map(pl.Series.count, rows.select(levels))) for levels in (_SIZES, _PRICES))
    return sized or not priced


def with_sizes(rows: pl.DataFrame, size: float) -> pl.DataFrame:
    names = [name.replace("price", "size") for name in rows.select(_PRICES).columns]
    return rows.with_columns(pl.lit(size, pl.Float32).alias(name) for name in names)


def _without_halts(market: Market, rows: pl.DataFrame) -> Market:
    """Rows in a halt are marked `halted`. Steps at which every symbol is halted become a break."""
    if "halted" not in rows or not rows["halted"].any():
        return market
    latest = rule.latest_rows(market, rows["timestamp"], pl.Series(market.symbols).gather(rows["symbol"]))
    market = without(market, (latest >= 0) & rows["halted"].fill_null(False).to_numpy()[latest])
    kept = np.asarray(market.present.any(1))
    starts = market.starts | np.append(False, ~kept[:-1])
    return replace(
        market.indexed(kept), times=market.times[kept], days=market.days[kept], starts=starts[kept]
    )


def without(market: Market, absent: Array) -> Market:
    """With these `[step, symbol]` cells absent."""
    fields = {}
    for name, values in market.fields.items():
        is_size = "size" in name or (name == "amount" and not np.isnan(values).all())
        fields[name] = values.copy()
        fields[name][absent] = 0 if is_size else np.nan
    carried = None if market.carried is None else market.carried & ~absent
    return replace(market, present=market.present & ~absent, fields=fields, carried=carried)
