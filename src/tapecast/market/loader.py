"""The stages of one reading: open the tables, make their rows canonical, and clean them into a market."""

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, replace
from functools import partial
from itertools import compress
from typing import Any

import polars as pl

from tapecast import progress
from tapecast.errors import InputError, option
from tapecast.io.canonical import canonical_rows
from tapecast.io.columns import find_column, is_index
from tapecast.io.files import find_files, open_file
from tapecast.io.formats.containers import NAME, open_frame
from tapecast.io.keyed import columns_for, name_of, named_sources
from tapecast.io.notes import Notes
from tapecast.io.raw import Raw
from tapecast.io.trades import as_quotes, has_one_price, holds_trades
from tapecast.io.vendors import crsp, databento, lobster, qlib, yfinance
from tapecast.market.building.bars import bar_market
from tapecast.market.building.books import book_market, has_sizes, with_sizes, without_halts
from tapecast.market.building.updates import rebuilt
from tapecast.market.exchanges import exchange_named, instrument
from tapecast.market.extras.attach import Change, Extras
from tapecast.market.market import Clock, Kind, Market
from tapecast.market.time.calendars import with_closed_hours
from tapecast.market.time.clock import clock_of
from tapecast.market.time.durations import parse_duration, parse_events
from tapecast.market.time.timing import Timing
from tapecast.market.time.trading_days import Before, with_trading_days
from tapecast.names import listed
from tapecast.read_options import ReadOptions


class MarketLoader:
    """One reading: what was asked for, and the notes on what was found."""

    def __init__(self, source: Any, **reading: Any) -> None:
        self._sources = source if isinstance(source, list | tuple) else [source]
        if reading.get("universe") is None:
            reading["universe"] = qlib.members_named(self._sources)
        self.options = options = ReadOptions.of(**reading)
        clock, every, break_after = options.clock, options.every, options.break_after
        self._clock, self._events = clock, parse_events(every or "")
        self._step_ms = 1 if self._events else parse_duration(every, option("--every")) if every else None
        self.break_ms = parse_duration(break_after, option("--break-after")) if break_after else None
        if clock and every and (self._step_ms, self._events) != (clock.step_ms, clock.events):
            raise InputError(
                f"{option('--every')} {every} is not the step that the model was trained on. Leave it out."
            )
        if clock and self.break_ms not in (None, clock.break_ms):
            raise InputError(f"{option('--break-after')} {break_after} is not the model's own. Leave it out.")
        tables = [*named_sources(options.join, "joined"), *named_sources(options.other_tables, "outside")]
        tables += [("trades", source) for _, source in named_sources(options.trades, "")]
        if options.universe is not None:
            tables.append((name_of(options.universe) or "universe", options.universe))
        chosen = options.columns or {}
        self._shared_columns = columns_for(tables, chosen)
        columns = {ours: theirs for ours, theirs in chosen.items() if ours not in self._shared_columns}
        self._for_prices = replace(options, columns=columns)
        self._exchange = exchange_named(options.exchange).name if options.exchange else None
        self._kinds: dict[Kind, str] = {}
        self.timing = Timing(options.stamps, options.timezone)
        self.extras = Extras(options)
        self.notes = Notes()

    @property
    def kind(self) -> Kind:
        """Known from the first table on."""
        return next(iter(self._kinds))

    @property
    def clock(self) -> Clock | None:
        """The clock that the user chose, if any."""
        if self.kind == "bars" and (self._events or self.break_ms):
            flag = option("--break-after") if self.break_ms else f"{option('--every')} {self._events}events"
            raise InputError(f"{flag} is for order books, and {self.notes.source()} holds bars.")
        if self._clock or not self._step_ms:
            return self._clock
        return clock_of(self.kind, self._step_ms, self.break_ms, self._events)

    def tables(self, most_rows: int | None = None) -> Iterator[pl.DataFrame]:
        """Each file's rows, with the position of their `file` in `notes.files`."""
        return rebuilt(
            self._tables(most_rows), self._clock.step_ms if self._clock else self._step_ms, self.notes
        )

    def _tables(self, most_rows: int | None) -> Iterator[pl.DataFrame]:
        kinds, notes, depths, sized = self._kinds, self.notes, set(), {}
        beside: list[tuple[int, Raw]] = []
        books: set[str] = set()
        for file, whole in self._opened(most_rows, beside):
            for raw in yfinance.unstack(databento.interpret(crsp.interpret(whole))):
                kind, rows = self._canonical(raw, self._for_prices)
                kinds.setdefault(kind, raw.name)
                if len(kinds) > 1:
                    raise InputError(
                        f"{kinds['book']} holds order books and {kinds['bars']} bars. Read one kind."
                    )
                sized[has_sizes(rows)] = raw.name
                if len(sized) > 1:
                    raise InputError(f"{sized[True]} has sizes and {sized[False]} has none. Read one kind.")
                depths.add(sum(name.startswith("bid_price_") for name in rows.columns))
                notes.rows_read += len(rows)
                books.update(rows["symbol"].unique() if kind == "book" else ())
                yield with_sizes(rows).with_columns(file=pl.lit(file, dtype=pl.UInt32))
        for file, raw in beside:
            if holds_trades(raw):
                self.extras.trade_sources.append(raw)
            else:
                rows = self._plain_prices(raw, books, sized=True in sized)
                yield rows.with_columns(file=pl.lit(file, dtype=pl.UInt32))
        if not kinds:
            raise InputError("No data was named. Give at least one file, folder or frame.")
        if len(depths) > 1:
            notes.warnings.append("The files differ in depth. Levels that a file lacks count as empty.")

    def _opened(self, most_rows: int | None, beside: list[tuple[int, Raw]]) -> Iterator[tuple[int, Raw]]:
        """Tables with one price a row wait until the rest show their kind. Beside books, they stay behind."""
        for file, raw in _open(self._sources, self._for_prices, self.notes, most_rows):
            if "bars" not in self._kinds and has_one_price(raw, self._for_prices):
                beside.append((file, raw))
            else:
                yield file, raw
        while beside and "book" not in self._kinds:
            yield beside.pop(0)

    def _plain_prices(self, raw: Raw, books: set[str], *, sized: bool) -> pl.DataFrame:
        options = replace(self._for_prices, columns={}, symbol=None)
        rows = self._canonical(as_quotes(raw, 1.0 if sized else None), options)[1]
        symbols = rows["symbol"].unique().sort().to_list()
        if books.intersection(symbols) or (rows["timestamp"].dt.truncate("1d") == rows["timestamp"]).all():
            raise InputError(
                f"{raw.name} is read beside order books, so it must hold trades with their sizes, or another "
                "symbol's prices with their times of day."
            )
        self.notes.rows_read += len(rows)
        self.notes.tell(f"Plain prices, which models read and do not forecast: {listed(symbols)}.")
        return with_sizes(rows)

    def _canonical(self, raw: Raw, options: ReadOptions) -> tuple[Kind, pl.DataFrame]:
        prices, taken = self.extras.split(raw)
        keys = {
            ours: theirs
            for ours, theirs in self._shared_columns.items()
            if ours in ("symbol", "date", "timestamp") and find_column(prices.frame.columns, theirs)
        }
        options = replace(options, columns={**options.chosen_columns, **keys})
        layout, rows = canonical_rows(prices, options, self.notes)
        used = {*layout.fields.values(), *layout.wide}
        unused = (name for name in prices.frame.columns if name not in used and not is_index(name))
        self.extras.unused |= dict.fromkeys(unused)
        return layout.kind, self.extras.with_columns(with_closed_hours(rows, layout), raw, taken)

    def rows(self, tables: Iterable[pl.DataFrame]) -> pl.DataFrame:
        """The tables as one, not yet cleaned. Each row's `timestamp` is when it was known."""
        table = pl.concat(list(tables), how="diagonal")
        if table["timestamp"].to_physical().ne(0).any():
            table = without_unset_times(table, self.notes)
        return self.timing.aligned(table, self.kind, self.clock, self.notes)

    def market(self, rows: pl.DataFrame, change: Change | None = None) -> Market:
        """An audit can `change` the joined tables, as it does the rows."""
        symbols = rows["symbol"].unique().sort().to_list()
        if "contract" in rows and not (self._exchange or rows["contract"].has_nulls()):
            venue = instrument(rows["contract"][0]).exchange  # RB alone would pass for a stock
            self._exchange = venue.name if venue and venue.kind == "future" else None
        bars = partial(bar_market, unadjusted=self.options.unadjusted)
        clean = partial(book_market, break_ms=self.break_ms) if self.kind == "book" else bars
        market = clean(numbered(rows, symbols), symbols, self.clock, self.notes)
        market = self.completed(market, rows, change=change)
        self.extras.finish()
        if not (heard := market.present.any(0)).all():  # halted throughout
            market = market.select(list(compress(market.symbols, heard.flat)))
        return self.extras.with_formulas(replace(market, notes=self.account()))

    def completed(
        self, market: Market, rows: pl.DataFrame, before: Before | None = None, change: Change | None = None
    ) -> Market:
        """A market cleaned from these rows, with all that is not prices."""
        market = with_trading_days(without_halts(market, rows), named="trading_day" in rows, before=before)
        market = replace(
            market,
            zones=self.timing.zones,
            notes={"exchange": self._exchange, "stamped_at_start": self.timing.moved},
        )
        self.extras.prepare(market, self.notes)
        return self.extras.attach(market, rows, change)

    def account(self) -> dict[str, Any]:
        """`Market.notes`."""
        return asdict(self.notes) | {
            "exchange": self._exchange,
            "unused_columns": list(self.extras.unused),
            "stamped_at_start": sorted(self.timing.moved),
        }


def without_unset_times(table: pl.DataFrame, notes: Notes) -> pl.DataFrame:
    """A missing time is often saved as 0, which is the first instant of 1970."""
    unset = table["timestamp"].to_physical() == 0
    notes.count("with a time of 0", int(unset.sum()))
    return table.filter(~unset) if unset.any() else table


def numbered(table: pl.DataFrame, symbols: list[str]) -> pl.DataFrame:
    """With each symbol as its position in `symbols`, and without the user's own columns."""
    return table.drop(r"^\+.*$").with_columns(table["symbol"].cast(pl.Enum(symbols)).to_physical())


def _open(
    sources: Sequence[Any], options: ReadOptions, notes: Notes, most_rows: int | None
) -> Iterator[tuple[int, Raw]]:
    paths = find_files(os.fspath(source) for source in sources if isinstance(source, str | os.PathLike))
    for path in progress.track(paths, "Reading files"):
        file = len(notes.files)
        notes.files.extend(map(str, lobster.pair_of(path) or [path]))
        for raw in open_file(path, options, most_rows):
            yield file, raw
    for source in sources:
        if not isinstance(source, str | os.PathLike):
            notes.files.append(NAME)
            yield len(notes.files) - 1, open_frame(source)
