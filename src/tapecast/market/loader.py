"""The stages of one reading: open the tables, make their rows canonical, and clean them into a market."""

from collections.abc import Iterable, Iterator
from dataclasses import asdict, replace
from itertools import compress, filterfalse
from typing import Any, cast

import polars as pl

from tapecast import progress
from tapecast.errors import InputError, option
from tapecast.io.canonical import canonical_rows
from tapecast.io.columns import find_column
from tapecast.io.files import find_files, is_path, open_file
from tapecast.io.formats.containers import NAME, open_frame
from tapecast.io.keyed import columns_for_other_tables
from tapecast.io.notes import Notes
from tapecast.io.raw import Raw
from tapecast.io.trades import as_quotes, has_one_price, holds_trades
from tapecast.io.vendors import crsp, databento, lobster, qlib, yfinance
from tapecast.market.building.bars import bar_market
from tapecast.market.building.books import BookCleaner, depth_of, has_sizes, with_sizes
from tapecast.market.building.updates import rebuilt
from tapecast.market.exchanges import exchange_named, instrument
from tapecast.market.extras.attach import Change, Extras
from tapecast.market.market import UNKNOWN_SIZE, Clock, Kind, Market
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
        self._events = parse_events(every or "")
        step_ms = 1 if self._events else parse_duration(every, option("--every")) if every else None
        self._step_ms = clock.step_ms if clock else step_ms
        self.break_ms = parse_duration(break_after, option("--break-after")) if break_after else None
        if clock and every and (step_ms, self._events) != (clock.step_ms, clock.events):
            raise InputError(
                f"{option('--every')} {every} is not the step that the model was trained on. Leave it out."
            )
        if clock and self.break_ms not in (None, clock.break_ms):
            raise InputError(f"{option('--break-after')} {break_after} is not the model's own. Leave it out.")
        self._shared_columns = columns_for_other_tables(options)
        own = {
            ours: theirs
            for ours, theirs in options.chosen_columns.items()
            if ours not in self._shared_columns
        }
        self._for_prices = replace(options, columns=own)
        self._exchange = exchange_named(options.exchange).name if options.exchange else None
        self._kinds: dict[Kind, str] = {}  # each with a table of that kind, for messages
        self._sized: dict[bool, str] = {}  # likewise
        self._depths: set[int] = set()
        self._books: set[str] = set()  # their symbols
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
        if self.options.clock or not self._step_ms:
            return self.options.clock
        return clock_of(self.kind, self._step_ms, self.break_ms, self._events)

    def tables(self, most_rows: int | None = None) -> Iterator[pl.DataFrame]:
        """Each file's rows, with the position of their `file` in `notes.files`."""
        for table in rebuilt(self._tables(most_rows), self._step_ms, self.notes):
            unset = table["timestamp"].to_physical() == 0  # as a missing time is often saved
            self.notes.count("with a time of 0", int(unset.sum()))
            yield table.filter(~unset) if unset.any() else table
        if not self._kinds:
            raise InputError("No data was named. Give at least one file, folder or frame.")
        if len(self._depths) > 1:
            self.notes.warnings.append("The files differ in depth. Levels that a file lacks count as empty.")

    def _tables(self, most_rows: int | None) -> Iterator[pl.DataFrame]:
        """Tables with one price a row wait until the rest show whether they are closes, or beside books."""
        waiting = []
        for file, raw in self._opened(most_rows):
            if "bars" not in self._kinds and has_one_price(raw, self._for_prices):
                waiting.append((file, raw))
            else:
                yield from self._prices(file, raw)
        while waiting:
            file, raw = waiting.pop(0)
            if "book" not in self._kinds:
                yield from self._prices(file, raw)
            elif holds_trades(raw):
                self.extras.trades.sources.append(raw)
            else:
                yield self._plain_prices(file, raw)

    def _opened(self, most_rows: int | None) -> Iterator[tuple[int, Raw]]:
        files = self.notes.files
        for path in progress.track(find_files(filter(is_path, self._sources)), "Reading files"):
            file = len(files)
            files.extend(map(str, lobster.pair_of(path) or [path]))
            yield from ((file, raw) for raw in open_file(path, self._for_prices, most_rows))
        for frame in filterfalse(is_path, self._sources):
            files.append(NAME)
            yield len(files) - 1, open_frame(frame)

    def _prices(self, file: int, whole: Raw) -> Iterator[pl.DataFrame]:
        kinds, sized = self._kinds, self._sized
        for raw in yfinance.unstack(databento.interpret(crsp.interpret(whole))):
            kind, rows = self._canonical(file, raw, self._for_prices)
            kinds.setdefault(kind, raw.name)
            if len(kinds) > 1:
                raise InputError(
                    f"{kinds['book']} holds order books and {kinds['bars']} bars. Read one kind."
                )
            sized[has_sizes(rows)] = raw.name
            if len(sized) > 1:
                raise InputError(f"{sized[True]} has sizes and {sized[False]} has none. Read one kind.")
            self._depths.add(depth_of(rows))
            self._books.update(rows["symbol"].unique() if kind == "book" else ())
            yield rows if True in sized else with_sizes(rows, UNKNOWN_SIZE)

    def _plain_prices(self, file: int, raw: Raw) -> pl.DataFrame:
        rows = self._canonical(file, as_quotes(raw), replace(self._for_prices, columns={}, symbol=None))[1]
        symbols, times = rows["symbol"].unique().sort().to_list(), rows["timestamp"]
        if self._books.intersection(symbols) or (times.dt.truncate("1d") == times).all():
            raise InputError(
                f"{raw.name} is read beside order books, so it must hold trades with their sizes, or another "
                "symbol's prices with their times of day."
            )
        self.notes.tell(f"Plain prices, which models read and do not forecast: {listed(symbols)}.")
        return with_sizes(rows, 1 if True in self._sized else UNKNOWN_SIZE)

    def _canonical(self, file: int, raw: Raw, options: ReadOptions) -> tuple[Kind, pl.DataFrame]:
        prices, taken = self.extras.split(raw)
        keys = {
            ours: theirs
            for ours, theirs in self._shared_columns.items()
            if ours in ("symbol", "date", "timestamp") and find_column(prices.frame.columns, theirs)
        }
        options = replace(options, columns={**options.chosen_columns, **keys})
        layout, rows = canonical_rows(prices, options, self.notes)
        rows = self.extras.with_columns(with_closed_hours(rows, layout), raw, taken)
        return layout.kind, rows.with_columns(file=pl.lit(file, dtype=pl.UInt32))

    def rows(self, tables: Iterable[pl.DataFrame]) -> pl.DataFrame:
        """The tables as one, not yet cleaned. Each row's `timestamp` is when it was known."""
        table = pl.concat(list(tables), how="diagonal")
        if table.is_empty():
            raise self.notes.nothing_left("Check its times.")
        return self.timing.aligned(table, self.kind, self.clock, self.notes)

    def market(self, rows: pl.DataFrame, change: Change | None = None) -> Market:
        """An audit can `change` the joined tables, as it does the rows."""
        symbols = rows["symbol"].unique().sort().to_list()
        if "contract" in rows and not (self._exchange or rows["contract"].has_nulls()):
            venue = instrument(rows["contract"][0]).exchange  # RB alone would pass for a stock
            self._exchange = venue.name if venue and venue.kind == "future" else None
        table = with_symbol_ids(rows, symbols)
        if self.kind == "bars":
            market = bar_market(table, symbols, self.clock, self.notes, unadjusted=self.options.unadjusted)
        else:
            cleaner = BookCleaner(symbols, self.clock, self.notes, self.break_ms)
            cleaned = cleaner.clean(table)
            cleaner.finish()
            market = cast(Market, cleaned)  # or `finish` would have refused
        market = self.completed(market, rows, change=change)
        self.extras.finish()
        if not (has_rows := market.present.any(0)).all():  # halted or unusable throughout
            market = market.select(list(compress(market.symbols, has_rows.flat)))
        return self.extras.with_formulas(replace(market, notes=self.market_notes()))

    def completed(
        self, market: Market, rows: pl.DataFrame, before: Before | None = None, change: Change | None = None
    ) -> Market:
        """A market cleaned from these rows, with all that is not prices."""
        market = with_trading_days(market, named="trading_day" in rows, before=before)
        market = replace(market, zones=self.timing.zones, notes=self.market_notes())
        self.extras.prepare(market, rows, self.notes)
        return self.extras.attach(market, rows, change)

    def market_notes(self) -> dict[str, Any]:
        return asdict(self.notes) | {
            "exchange": self._exchange,
            "stamped_at_start": sorted(self.timing.moved),
        }


def with_symbol_ids(table: pl.DataFrame, symbols: list[str]) -> pl.DataFrame:
    """With each symbol as its position in `symbols`, and without the user's own columns."""
    return table.drop(r"^\+.*$").with_columns(table["symbol"].cast(pl.Enum(symbols)).to_physical())
