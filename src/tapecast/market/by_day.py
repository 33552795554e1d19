"""Read more order books than fit in memory: sort the rows into days on disk, then clean a few at a time.

Days part only at a break, which no rule of cleaning reaches across, so the market is the one `read` gives.
"""

import shutil
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from tapecast import progress
from tapecast.market.building.books import BookCleaner
from tapecast.market.loader import MarketLoader, numbered, without_unset_times
from tapecast.market.market import Market
from tapecast.market.store import Source, StoredMarket, pieces, store
from tapecast.market.time.trading_days import last_step
from tapecast.market.time.zones import on_one_clock
from tapecast.outputs import disk_errors

ROWS_AT_ONCE = 200_000
_LOTS_IN_MEMORY = 6  # of that many rows, before the days go to disk


def read_to_disk(source: Any, folder: str | Path, **options: Any) -> Source:
    """As `read`, with its options. Many order books are stored in the folder; bars and few books are not."""
    loader, folder = MarketLoader(source, **options), Path(folder)
    tables, held, rows = loader.tables(ROWS_AT_ONCE), [], 0
    for table in tables:
        held.append(table)
        rows += int(table["timestamp"].to_physical().ne(0).sum())
        if loader.kind == "book" and rows > ROWS_AT_ONCE:
            break
    else:
        return loader.market(loader.rows(held))
    folder.mkdir(parents=True, exist_ok=True)
    scratch = Path(tempfile.mkdtemp(prefix="days-", dir=folder))
    try:
        days = _Days(scratch)
        for table in chain((held.pop(0) for _ in range(len(held))), tables):
            days.add(loader.timing.observe(without_unset_times(table, loader.notes), "book"))
        loader.timing.settle("book", loader.notes)
        return _stored(days, loader, Path(tempfile.mkdtemp(prefix="books-", dir=folder)))
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


class _Part(NamedTuple):
    number: int  # in the order of arrival
    rows: pl.DataFrame | Path


@dataclass
class _Day:
    parts: list[_Part] = field(default_factory=list)
    rows: int = 0
    first_us: float = np.inf
    last_us: float = -np.inf


class _Days:
    """Rows by trading day, on disk if they are many. Within a day they keep the order in which they came."""

    def __init__(self, folder: Path) -> None:
        self.symbols: set[str] = set()
        self.columns = pl.DataFrame()  # every column of any table, and no rows
        self._folder, self._count, self._rows = folder, 0, 0
        self._days: defaultdict[Any, _Day] = defaultdict(_Day)

    def add(self, table: pl.DataFrame) -> None:
        self.symbols.update(table["symbol"].unique())
        self.columns = pl.concat([self.columns, table.clear()], how="diagonal")
        instant = pl.col("timestamp")
        if "utc_offset" in table:
            instant -= pl.duration(minutes=pl.col("utc_offset").fill_null(0))
        date = pl.max_horizontal(instant.dt.date(), pl.col("^trading_day$"))
        for key, rows in table.group_by(date.alias("date")):
            day, times = self._days[key], rows.select(instant).to_series().to_physical().to_numpy()
            day.rows, self._count, self._rows = day.rows + len(rows), self._count + 1, self._rows + len(rows)
            day.parts.append(_Part(self._count, self._put_away(rows)))
            day.first_us, day.last_us = min(day.first_us, times.min()), max(day.last_us, times.max())

    def _put_away(self, rows: pl.DataFrame) -> pl.DataFrame | Path:
        if self._rows <= _LOTS_IN_MEMORY * ROWS_AT_ONCE:
            return rows
        file = self._folder / f"{self._count}.arrow"
        with disk_errors(file):
            rows.write_ipc(file, compression="lz4")
        return file

    def tables(self, cleaner: BookCleaner) -> Iterator[pl.DataFrame]:
        """Whole days in order, as many together as it takes to reach a break and a fair number of rows."""
        days = [self._days[key] for key in sorted(self._days)]
        next_rows_us = np.minimum.accumulate([np.inf, *(day.first_us for day in days[:0:-1])])[::-1]
        parts: list[_Part] = []
        rows, last_us = 0, -np.inf
        for day, next_us in progress.track(list(zip(days, next_rows_us, strict=True)), "Reading days"):
            parts, rows, last_us = parts + day.parts, rows + day.rows, max(last_us, day.last_us)
            day.parts.clear()
            if next_us == np.inf or (rows >= ROWS_AT_ONCE and cleaner.is_break((next_us - last_us) / 1000)):
                table = pl.concat([self.columns, *map(_taken, sorted(parts))], how="diagonal")
                parts, rows = [], 0
                yield table


def _taken(part: _Part) -> pl.DataFrame:
    if isinstance(part.rows, pl.DataFrame):
        return part.rows
    rows = pl.read_ipc(part.rows.read_bytes())
    part.rows.unlink()
    return rows


def _stored(days: _Days, loader: MarketLoader, folder: Path) -> StoredMarket:
    symbols = sorted(days.symbols)
    cleaner = BookCleaner(symbols, loader.clock, loader.notes, loader.break_ms)
    heard = np.zeros(len(symbols), bool)

    def markets() -> Iterator[Market]:
        last = None
        for rows in days.tables(cleaner):
            table = on_one_clock(rows, loader.timing.zones)
            if (market := cleaner.clean(numbered(table, symbols), every_symbol=True)) is not None:
                heard[market.present.any(0)] = True
                last = loader.completed(market, table, last_step(last) if last else None)
                yield last
        cleaner.finish()
        loader.extras.finish()
        assert last is not None
        yield replace(last.steps(0, 0), notes=loader.account())  # which are complete only now

    stored = store(markets(), folder / "all")
    if heard.all():
        return stored
    kept = np.array(symbols)[heard].tolist()
    fewer = store((piece.select(kept) for piece in pieces(stored)), folder / "heard")
    shutil.rmtree(stored.folder)
    return fewer
