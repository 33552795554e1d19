"""Rebuild order books from tables of level updates, holding no more than one table and the books."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator

import numpy as np
import polars as pl

from tapecast.errors import InputError
from tapecast.io.notes import Notes
from tapecast.io.times import offsets_of
from tapecast.market.building.ladder import DEPTH, NEVER, STATE, apply_updates, show
from tapecast.market.market import LEVEL_FIELDS, Array
from tapecast.market.time.clock import EARLIEST

_SECOND_MS = 1000
_IDS = ("update_id", "previous_id")
_UPDATE_COLUMNS = ("is_bid", "price", "size", "snapshot", *_IDS)


def rebuilt(tables: Iterable[pl.DataFrame], step_ms: int | None, notes: Notes) -> Iterator[pl.DataFrame]:
    """Tables of updates become a row for each symbol and step in which any came. Others pass as they are.

    Without a step there is a book per second, which serves any step that is inferred from those books.
    """
    step_us = 1000 * math.gcd(step_ms or _SECOND_MS, _SECOND_MS)
    books: defaultdict[object, _Book] = defaultdict(lambda: _Book(step_us, notes))
    for table in tables:
        if "is_bid" not in table:
            yield table
            continue
        keys = table.select(pl.selectors.by_name("symbol", "venue", require_all=False))
        is_one = all(column.eq_missing(column[0]).all() for column in keys)
        parts = {keys.row(0): table} if is_one else table.partition_by(keys.columns, as_dict=True)
        yield from _together([books[key].take(rows) for key, rows in parts.items()])
    if books:
        yield from _together([part for book in books.values() for part in book.finish()])
        _note_counts(np.concatenate([book.state for book in books.values()]), notes)


def _together(parts: list[pl.DataFrame]) -> Iterator[pl.DataFrame]:
    if parts := [part for part in parts if len(part)]:
        yield pl.concat(parts, how="diagonal")


def _note_counts(states: Array, notes: Notes) -> None:
    if states["unknown"].any() and not states["applied"].any():
        raise InputError(
            f"{notes.source()} holds level updates, but no snapshot that they follow on from, so the book is "
            "never known. Add the snapshots. If they are in a file of their own, name it before the updates."
        )
    notes.count("before a snapshot, or after lost updates", int(states["unknown"].sum()))
    notes.count("with an update id that the book had passed", int(states["outdated"].sum()))
    notes.tell(f"Books of up to {DEPTH} levels were rebuilt from level updates.")


class _Book:
    """One symbol's book, from table to table."""

    def __init__(self, step_us: int, notes: Notes) -> None:
        self.state = np.zeros(1, STATE)
        self.state[["time", "snapshot_time", "update_id"]] = NEVER, NEVER, np.nan
        self._step_us, self._notes = step_us, notes
        self._ladder, self._counts = np.empty((2, 2, 0)), np.zeros(2, np.int64)
        self._last_row = self._waiting = pl.DataFrame()
        self._file, self._only_snapshots = -1, False

    def take(self, rows: pl.DataFrame) -> pl.DataFrame:
        """The books of the steps that these rows complete."""
        if "snapshot" not in rows:
            rows = rows.with_columns(snapshot=self._snapshots(rows))
        elif "update_id" in rows:
            rows = self._spliced(rows)
        return self._apply(rows)

    def finish(self) -> Iterator[pl.DataFrame]:
        yield self._apply(self._waiting)
        if self.state["changed"]:
            book = np.empty((1, 2, 2, DEPTH))
            show(self._ladder, self._counts, book[0])
            yield _as_rows(self._last_row, -(-self.state["time"] // self._step_us) * self._step_us, book)

    def _snapshots(self, rows: pl.DataFrame) -> pl.Expr:
        """Which rows list a whole book, in a file that does not say: all, its first time's, or none."""
        if rows["file"][0] == self._file:
            return pl.lit(self._only_snapshots)
        self._file, self.state["known"] = rows["file"][0], True
        times = rows.group_by("timestamp", maintain_order=True).agg(
            levels=pl.len(),
            two_sided=pl.col("is_bid").n_unique() == 2,
            removes=((pl.col("size") == 0) & (pl.col("price") > 0)).any(),
        )
        levels, two_sided, removes = (times[name].to_numpy()[:EARLIEST] for name in times.columns[1:])
        self._only_snapshots = bool(not removes.any() and np.median(levels * two_sided) > levels[0] / 2)
        opens_whole = bool(two_sided[0] and not removes[0])
        return (pl.col("timestamp") == pl.col("timestamp").first()) & opens_whole | self._only_snapshots

    def _spliced(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Binance keeps snapshots in a file of their own. Each waits for the first update that follows it."""
        if rows["snapshot"].all():
            self._waiting = pl.concat([self._waiting, rows], how="diagonal")
            return rows.clear()
        if self._waiting.is_empty():
            return rows
        due = pl.col("update_id") <= rows["update_id"].max()
        snapshots, self._waiting = self._waiting.filter(due), self._waiting.filter(~due)
        return pl.concat([snapshots, rows], how="diagonal").sort("update_id", maintain_order=True)

    def _apply(self, rows: pl.DataFrame) -> pl.DataFrame:
        if rows.is_empty():
            return rows
        rows = rows.with_columns(pl.lit(np.nan).alias(name) for name in _IDS if name not in rows)
        instants = rows["timestamp"].to_physical() - offsets_of(rows)  # local times can run backwards
        updates = [column.to_numpy(writable=True) for column in (instants, *rows[_UPDATE_COLUMNS])]
        held = self._counts.max()
        ladder = np.empty((2, 2, held + len(rows)))
        ladder[..., :held] = self._ladder
        books, (times, before) = np.empty((len(rows), 2, 2, DEPTH)), np.empty((2, len(rows)), np.int64)
        shown, applied = apply_updates(
            *[*updates, self._step_us, ladder, self._counts, self.state, books, times, before]
        )
        if applied < len(rows):
            raise InputError(
                f"{self._notes.files[rows['file'][applied]]}, row {rows['row'][applied]}: this update of "
                f"{rows['symbol'][0]} is {(self.state['time'][0] - updates[0][applied]) / 1e6:,.1f} seconds "
                "older than the one before it. Put rows and files in the order in which they were sent."
            )
        self._ladder = ladder[..., : self._counts.max()].copy()
        # A book takes its other columns from the last row before it was shown, perhaps of an earlier table.
        others = rows.drop(_UPDATE_COLUMNS)
        others = pl.concat([self._last_row if len(self._last_row) else others[:1], others], how="diagonal")
        self._last_row = others[[len(rows)]]
        return _as_rows(others[before[:shown]], times[:shown], books[:shown])


def _as_rows(others: pl.DataFrame, times_us: Array, books: Array) -> pl.DataFrame:
    """Books `[row, side, price or size, level]` as canonical columns, down to the deepest level in use."""
    depth = max(1, int((~np.isnan(books[:, :, 0])).any(axis=(0, 1)).sum()))
    fields = books.reshape(len(books), len(LEVEL_FIELDS), DEPTH)
    levels = [
        pl.Series(
            f"{name}_{level + 1}",
            fields[:, field, level].astype(np.float32 if "size" in name else np.float64),
            nan_to_null=True,
        )
        for level in range(depth)
        for field, name in enumerate(LEVEL_FIELDS)
    ]
    times = pl.Series("timestamp", times_us) + offsets_of(others)
    return others.with_columns(times.cast(others["timestamp"].dtype), *levels)
