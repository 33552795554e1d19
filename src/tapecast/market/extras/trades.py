"""Trades and the user's own flows, summed over each step of order books. Batch and live use share this."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from datetime import timedelta
from itertools import compress
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import polars as pl

from tapecast.errors import InputError, option
from tapecast.io.files import find_files, is_path
from tapecast.io.keyed import Keyed, named_sources, read_keyed, tables_in
from tapecast.io.notes import Notes
from tapecast.io.raw import Raw
from tapecast.io.trades import PRICE, SIDE, SIGNS, SIZE, is_plain
from tapecast.io.vendors import databento
from tapecast.market.by_symbol import Spellings
from tapecast.market.extras.known import known_rows
from tapecast.market.market import Array, Clock, Market
from tapecast.market.time.clock import book_rhythm, earliest, earliest_gaps
from tapecast.names import listed, name_list
from tapecast.read_options import ReadOptions

SIGNED_AMOUNT = "signed_amount"  # the value bought by crossing the spread, less the value sold so
_FAR = 1.5  # a usual trade so many times from the mid-price is in another unit, or of another symbol
_FEWEST_GAPS = 30  # to show that quotes are snapshots
_TIME = pl.col("timestamp")

Piece = TypeVar("Piece", bound=Market)
# Returns rows changed, given each one's `timestamp`, the time from which it is known.
Change = Callable[[pl.DataFrame], pl.DataFrame]


class Trades:
    """The tables of `--trades`, or found beside the books, and the columns of `--flows`."""

    def __init__(self, options: ReadOptions) -> None:
        self.sources = [source for _, source in named_sources(options.trades, "trades")]
        self.flows, self._options = name_list(options.flows), options
        self._rows, self._overlaps, self._wait_ms = pl.DataFrame(), False, 0

    def prepare(self, market: Market, quotes: pl.DataFrame, numeric: Collection[str], notes: Notes) -> None:
        """`numeric` names the quotes' own columns of numbers."""
        if market.kind == "bars" and (self.sources or self.flows):
            raise InputError(f"{option('--trades')} and {option('--flows')} are for order books, not bars.")
        if self.sources:
            self._rows = _read(self.sources, self.flows, self._options, market, notes)
            traded = quotes.select("symbol", "timestamp").join(self._rows, "symbol", "semi")
            if wait_ms := _longest_wait(traded, market.clock):
                self._wait_ms = notes.trade_wait_ms = wait_ms
                notes.tell("The quotes are snapshots between steps, so each trade counts with the next one.")
        if f"+{SIGNED_AMOUNT}" in self._rows and SIGNED_AMOUNT not in self.flows:
            self.flows.append(SIGNED_AMOUNT)
        for name in self.flows:
            if not (name in numeric or f"+{name}" in self._rows or name in market.extras):
                what = "trades with their side" if name == SIGNED_AMOUNT else f"numbers for {name!r}"
                raise InputError(f"Neither the quotes nor a table of {option('--trades')} has {what}.")
        notes.flows = self.flows

    def attach(self, market: Market, quotes: pl.DataFrame, change: Change | None) -> Market:
        tables = [change(self._rows) if change else self._rows] if len(self._rows) else []
        first, last = market.times[[0, -1]].tolist()
        self._overlaps |= any(table["timestamp"].is_between(first, last).any() for table in tables)
        start = first - timedelta(milliseconds=market.clock.step_ms + self._wait_ms)
        tables = [table.filter(_TIME.is_between(start, last)) for table in tables]
        if self._wait_ms:
            tables = [_at_next_snapshots(tables[0], quotes, self._wait_ms)]
        if own := [f"+{name}" for name in self.flows if f"+{name}" in quotes]:
            crossed = (pl.col("bid_price_1") >= pl.col("ask_price_1")).fill_null(False)
            tables.append(quotes.filter(~crossed).select("timestamp", "symbol", *own))
        if not tables:
            return market
        rows = pl.concat(tables, how="diagonal_relaxed")
        columns = rows["symbol"].cast(pl.Enum(market.symbols), strict=False).to_physical().cast(pl.Int64)
        values = {name[1:]: rows[name].to_numpy() for name in rows.columns if name.startswith("+")}
        times = rows["timestamp"].dt.epoch("us").to_numpy()
        market = with_trades(market, times, columns.fill_null(-1).to_numpy(), values, self.flows)
        ratios = np.abs(np.log(market.fields["last"] / market.price))
        if "last" in values and 2 * (ratios > np.log(_FAR)).sum() > (ratios >= 0).sum():
            raise InputError(
                "The trades' prices are far from the quotes. Give both for one symbol, in one unit."
            )
        return market

    def finish(self) -> None:
        if len(self._rows) and not self._overlaps:
            first, last = self._rows["timestamp"][[0, -1]]
            raise InputError(
                f"The trades run from {first} to {last}, when there are no quotes. Check their times."
            )


def _read(
    sources: Sequence[Any], flows: Sequence[str], options: ReadOptions, market: Market, notes: Notes
) -> pl.DataFrame:
    """`timestamp` and `symbol`, with those of `+last`, `+amount` and the flows that the tables give."""
    # A file may be both named and found in the data's folder.
    named = {path.resolve() for path in find_files(filter(is_path, sources))}
    once = [one for one in sources if not (isinstance(one, Raw) and Path(one.name).resolve() in named)]
    raws = [databento.interpret(raw) for raw in tables_in(once)]
    table = read_keyed("trades", raws, options, Spellings(market.symbols))
    books = sorted({*market.symbols} - {*plain_symbols(market)})
    if table.dates is None or ("symbol" not in table.rows and len(books) != 1):
        raise InputError(f"{table.name} needs a column of times and, beside several books, one of symbols.")
    own = {f"+{name}": found for name in flows if (found := table.column(name)) is not None}
    price, size = table.column(*PRICE), table.column(*SIZE)
    if price is not None and size is not None:
        own |= {"+last": price, "+amount": size}
    if not own or any(values.dtype == pl.String for values in own.values()):
        raise InputError(
            f"{table.name} needs numbers for each trade's price and size, or for a column of "
            f"{option('--flows')}. It has {listed(table.columns)}. Name a column with "
            f"{option('--column', 'trades.size=THEIRS')}."
        )
    rows = table.rows.select("^(timestamp|utc_offset|symbol)$", **own)
    if "symbol" not in rows:
        rows = rows.with_columns(symbol=pl.lit(books[0]))
    if "+last" in rows:
        if (rows["+amount"] < 0).sum() > len(rows) / 10:  # too many for corrections
            raise InputError(f"{table.name} has sizes below 0. Move their sign to a column named side.")
        is_trade = (pl.col("+last") > 0) & (pl.col("+amount") > 0)
        rows = rows.with_columns(pl.when(is_trade).then(pl.col("+last", "+amount")))
        rows = rows.with_columns(pl.col("+amount") * pl.col("+last"))
        if void := rows["+last"].null_count():
            notes.tell(f"{void:,} trades were left out, for lack of a price or a size above 0.")
        if (signs := _signs(table)) is not None:
            rows = rows.with_columns((pl.col("+amount") * signs).alias(f"+{SIGNED_AMOUNT}"))
    rows = known_rows(replace(table, rows=rows), market, options, 0)
    if rows.is_empty():
        raise InputError(
            f"{table.name} has no trade in {listed(market.symbols, 3)}. Check how it spells its symbols. To "
            "read it as the plain prices of another instrument, remove its sizes."
        )
    notes.trades = rows["+last"].count() if "+last" in rows else 0
    notes.tell(f"{len(rows):,} rows of trades or flows were summed over their steps.")
    return rows.sort("timestamp", maintain_order=True)


def _longest_wait(quotes: pl.DataFrame, clock: Clock) -> int:
    """Two periods, if steps show snapshots that are older than themselves, and otherwise 0.

    A trade that is newer than the book beside it would "forecast" a move that has happened already.
    """
    quotes = quotes.sort("symbol", "timestamp")
    times = (quotes["timestamp"].dt.epoch("us").to_numpy() + 999) // 1000
    gaps = earliest_gaps(times, quotes["symbol"].rle_id().to_numpy())
    period, is_periodic = book_rhythm(gaps)
    is_stale = clock.step_ms % period or (times[earliest(times, times > 0)] % period).any()
    return 2 * period if is_periodic and is_stale and len(gaps) >= _FEWEST_GAPS and not clock.events else 0


def _at_next_snapshots(trades: pl.DataFrame, quotes: pl.DataFrame, wait_ms: int) -> pl.DataFrame:
    snapshots = quotes.select("symbol", _TIME, shown=_TIME).sort("timestamp")
    found = trades.join_asof(
        snapshots, on="timestamp", by="symbol", strategy="forward", check_sortedness=False
    )
    return found.with_columns(pl.min_horizontal(_TIME + timedelta(milliseconds=wait_ms), "shown"))


def _signs(table: Keyed) -> pl.Series | None:
    if (maker := table.column("is_buyer_maker")) is not None and maker.dtype != pl.String:
        return 1 - 2 * maker
    if (side := table.column(*SIDE)) is None:
        return None
    words = side.cast(pl.String).fill_null("").str.to_lowercase().str.strip_suffix(".0")
    signs = words.replace_strict(SIGNS, default=None, return_dtype=pl.Float64)
    if signs.has_nulls():
        row = signs.is_null().arg_true()[0]
        where = f"{table.name}, row {table.rows['row'][row]}, column {side.name!r}"
        raise InputError(f"{where}: {words[row][:60]!r} is neither buy nor sell. Mend or empty it.")
    return signs


def with_trades(
    market: Piece,
    times_us: Array,
    columns: Array,
    values: Mapping[str, Array],
    flows: Sequence[str],
    last_before: Array | float = np.nan,
) -> Piece:
    """With each flow's sum per step and, where the books show no trades themselves, `last` and `amount`.

    A trade counts at the first step at or after it. In a break, or where its symbol is absent, it does not.
    """
    present, ends = market.present, 1000 * market.times.astype(np.int64)
    begins = ends - 1000 * market.clock.step_ms
    if market.clock.events:
        begins = np.where(market.starts, begins, np.roll(ends, 1))
    steps = np.searchsorted(ends, times_us).clip(max=len(ends) - 1)
    counts = (begins[steps] < times_us) & (times_us <= ends[steps]) & (columns >= 0) & present[steps, columns]
    cells = (steps * present.shape[1] + columns)[counts]

    def summed(name: str) -> Array:
        weights = np.nan_to_num(values[name][counts]) if name in values else np.zeros(len(cells))
        return np.bincount(cells, weights, present.size).reshape(present.shape).astype(float)

    extras = {name: np.where(present, summed(name), np.nan) for name in flows}
    fields, carried = dict(market.fields), market.carried
    if "last" in values:
        prices, latest = values["last"][counts], np.full(present.size, -1)
        np.maximum.at(latest, cells[prices > 0], np.flatnonzero(prices > 0))
        lacking = np.isnan(fields["last"])
        last = np.where(lacking, np.append(prices, np.nan)[latest].reshape(present.shape), fields["last"])
        ends_carry = ~np.isnan(last) | ~present | market.starts[:, None]
        shown = np.maximum.accumulate(ends_carry * np.arange(1, len(last) + 1)[:, None])
        fields["last"] = np.where(shown, np.take_along_axis(last, shown - 1, 0), last_before)
        fields["amount"] = np.where(lacking, summed("amount"), fields["amount"])
    if carried is not None:  # or a converted table would lose the trades of silent steps
        carried = carried & (np.bincount(cells, minlength=present.size).reshape(present.shape) == 0)
    return replace(market, fields=fields, extras={**market.extras, **extras}, carried=carried)


def plain_symbols(market: Market) -> list[str]:
    """Those that have only plain prices beside real books. Models read them, and never forecast them."""
    if market.kind == "bars":
        return []
    first = market.present.argmax(0), np.arange(len(market.symbols)), 0
    plain = is_plain(market.fields["bid_price"][first], market.fields["ask_price"][first])
    return list(compress(market.symbols, plain))
