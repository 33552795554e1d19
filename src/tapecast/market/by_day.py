"""Read more order books than fit in memory: sort the rows into days on disk, then clean a few at a time.

They are split only at breaks, which no rule of cleaning reaches across, so the market is that of `read`.
"""

import shutil
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from tapecast import progress
from tapecast.market.building.books import BookCleaner
from tapecast.market.loader import MarketLoader, with_symbol_ids
from tapecast.market.market import Market
from tapecast.market.store import Source, StoredMarket, pieces, store
from tapecast.market.time.trading_days import last_step
from tapecast.market.time.zones import on_one_clock
from tapecast.outputs import disk_errors

ROWS_AT_ONCE = 200_000
_CHUNKS_IN_MEMORY = 6  # of that many rows, before the days go to disk


def read_to_disk(source: Any, folder: str | Path, **options: Any) -> Source:
    """As `read`, with its options. Many order books are stored in the folder; bars and few books are not."""
    loader, folder = MarketLoader(source, **options), Path(folder)
    tables, held, rows = loader.tables(ROWS_AT_ONCE), [], 0
    for table in tables:
        held.append(table)
        if (rows := rows + len(table)) > ROWS_AT_ONCE and loader.kind == "book":
            break
    else:
        return loader.market(loader.rows(held))
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="days-", dir=folder) as scratch:
        days = _Days(Path(scratch))
        for table in chain((held.pop(0) for _ in range(len(held))), tables):
            days.add(loader.timing.observe(table, "book"))
        loader.timing.settle("book", loader.notes)
        return _stored(days, loader, Path(tempfile.mkdtemp(prefix="books-", dir=folder)))


class _Days:
    """A part for each table and trading day, on disk if they are many. Parts are numbered as they came."""

    def __init__(self, folder: Path) -> None:
        self.symbols: set[str] = set()
        self._folder, self._columns = folder, pl.DataFrame()  # every column of any table, and no rows
        self._spans: list[dict[str, Any]] = []  # of each part
        self._in_memory: dict[int, pl.DataFrame] = {}
        self._room = _CHUNKS_IN_MEMORY * ROWS_AT_ONCE

    def add(self, table: pl.DataFrame) -> None:
        self.symbols.update(table["symbol"].unique())
        self._columns = pl.concat([self._columns, table.clear()], how="diagonal")
        instant = pl.col("timestamp")
        if "utc_offset" in table:
            instant -= pl.duration(minutes=pl.col("utc_offset").fill_null(0))
        for (day,), rows in table.group_by(day=pl.max_horizontal(instant.dt.date(), pl.col("^trading_day$"))):
            part, times = len(self._spans), rows.select(instant).to_series()
            self._spans.append({"day": day, "rows": len(rows), "first": times.min(), "last": times.max()})
            self._room -= len(rows)
            if self._room >= 0:
                self._in_memory[part] = rows
                continue
            with disk_errors(file := self._folder / str(part)):
                rows.write_ipc(file, compression="lz4")

    def tables(self, cleaner: BookCleaner) -> Iterator[pl.DataFrame]:
        """Whole days in order, as many together as it takes to reach a break and a fair number of rows."""
        by_day = pl.DataFrame(self._spans).with_row_index("parts").group_by("day")
        days = by_day.agg("parts", pl.sum("rows"), pl.min("first"), pl.max("last")).sort("day")
        silence = pl.col("first").cum_min(reverse=True).shift(-1) - pl.col("last").cum_max()
        plan = days.select("parts", "rows", silence.dt.total_microseconds() / 1000).rows()
        parts, rows = list[int](), 0
        for more_parts, more_rows, silence_ms in progress.track(plan, "Reading days"):
            parts, rows = parts + more_parts, rows + more_rows
            if silence_ms is None or (rows >= ROWS_AT_ONCE and cleaner.is_break(silence_ms)):
                yield pl.concat([self._columns, *map(self._taken, sorted(parts))], how="diagonal")
                parts, rows = [], 0

    def _taken(self, part: int) -> pl.DataFrame:
        if part in self._in_memory:
            return self._in_memory.pop(part)
        rows = pl.read_ipc((file := self._folder / str(part)).read_bytes())
        file.unlink()
        return rows


def _stored(days: _Days, loader: MarketLoader, folder: Path) -> StoredMarket:
    symbols = sorted(days.symbols)
    cleaner = BookCleaner(symbols, loader.clock, loader.notes, loader.break_ms)
    has_rows = np.zeros(len(symbols), bool)

    def markets() -> Iterator[Market]:
        last = None
        for rows in days.tables(cleaner):
            table = on_one_clock(rows, loader.timing.zones)
            if (market := cleaner.clean(with_symbol_ids(table, symbols))) is not None:
                has_rows[market.present.any(0)] = True
                last = loader.completed(market, table, last_step(last) if last else None)
                yield last
        cleaner.finish()
        loader.extras.finish()
        assert last is not None
        yield replace(last.steps(0, 0), notes=loader.market_notes())  # which are complete only now

    stored = store(markets(), folder / "all")
    if has_rows.all():
        return stored
    kept = np.array(symbols)[has_rows].tolist()
    fewer = store((piece.select(kept) for piece in pieces(stored)), folder / "fewer")
    shutil.rmtree(stored.folder)
    return fewer
