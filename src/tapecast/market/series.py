"""Read a series that makes no `Market` but can be decomposed: one without times, of ticks, or below 0."""

from collections.abc import Sequence
from dataclasses import replace

import polars as pl

from tapecast.errors import InputError
from tapecast.market.readers.columns import KEYS, named_layout
from tapecast.market.readers.files import find_files, open_tables
from tapecast.market.readers.keyed import keyed_rows
from tapecast.market.readers.raw import Hints
from tapecast.market.zones import offset_samples, on_one_clock, zones_of


def read_series(sources: Sequence[str], hints: Hints) -> pl.DataFrame | None:
    """`timestamp` (or `step`), `symbol` and `price`, oldest first; None if the data is no such series."""
    tables = [raw for file in find_files(sources)[:2] for raw in open_tables(file, hints)]
    if len(tables) != 1:
        return None
    raw = tables[0]
    layout = named_layout(raw.name, raw.frame.columns, hints.columns)
    if layout.kind == "book" or "high" in layout.fields:
        return None
    # A column of times that only counts, as in 0, 1, 2, is left out.
    counting = [
        name
        for ours, name in layout.fields.items()
        if ours in KEYS[:2] and not hints.date and _counts(raw.frame[name])
    ]
    rows = keyed_rows(replace(raw, frame=raw.frame.drop(counting)), hints)
    if "utc_offset" in rows:
        rows = on_one_clock(rows, zones_of(offset_samples(rows)))
    numbers = [name for name, kind in rows.schema.items() if kind == pl.Float64]
    price = layout.fields.get("close", numbers[0] if len(numbers) == 1 else None)
    if price not in numbers:
        return None
    if raw.frame.columns == ["1"]:
        _check_first_is_a_price(raw.name, rows[price].drop_nulls())
    clock = pl.col("timestamp") if "timestamp" in rows else pl.int_range(pl.len()).alias("step")
    symbol = pl.col("symbol") if "symbol" in rows else pl.lit(hints.symbol or raw.symbol).alias("symbol")
    series = rows.select(clock, symbol, pl.col(price).fill_nan(None).alias("price")).drop_nulls()
    # Ticks may share a time, so a file with its newest row first is turned round. Days may not.
    times = series.to_series()
    if times.dtype.is_temporal() and (
        times.dt.time().n_unique() == 1 and series[:, :2].is_duplicated().any()
    ):
        return None
    series = series.reverse() if times.is_sorted(descending=True) else series
    return series.sort("symbol", times.name, maintain_order=True)


def _counts(values: pl.Series) -> bool:
    numbers = values.cast(pl.String).cast(pl.Float64, strict=False)
    return not numbers.has_nulls() and numbers.is_sorted() and bool((numbers < 10_000_000).all())


def _check_first_is_a_price(source: str, price: pl.Series) -> None:
    """A lone column may be headed by a stock's code, or by the 0 that pandas writes."""
    moves = price.diff().drop_nulls().abs().to_numpy()
    if price[0].is_integer() and len(moves) > 1 and moves[0] > 3 * moves[1:].max() > 0:
        raise InputError(
            f"{source} opens with {price[0]:.0f}, which is no price like the rest. Put close above them."
        )
