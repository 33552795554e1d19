"""Read a series that makes no `Market` but can be decomposed: one without times, of ticks, or below 0."""

from collections.abc import Sequence
from dataclasses import replace

import polars as pl

from tapecast.errors import InputError
from tapecast.io.columns import is_headerless, is_index, named_layout
from tapecast.io.files import find_files, open_tables
from tapecast.io.keyed import read_keyed
from tapecast.market.by_symbol import Spellings
from tapecast.market.time.zones import offset_samples, on_one_clock, zones_of
from tapecast.read_options import ReadOptions

_MOST_COUNTED = 10_000_000  # numbers below this count rows; 20240315 is a date


def read_series(sources: Sequence[str], options: ReadOptions) -> pl.DataFrame | None:
    """`timestamp` (or `step`), `symbol` and `price`, oldest first; None if the data is no such series."""
    tables = [raw for file in find_files(sources)[:2] for raw in open_tables(file, options)]
    if len(tables) != 1:
        return None
    raw = tables[0]
    layout = named_layout(raw.name, raw.frame.columns, options.chosen_columns)
    if layout.kind == "book" or "high" in layout.fields:
        return None
    # A first column that only counts the rows is left out, unless it shows them out of order.
    first = raw.frame.to_series()
    is_clock = first.name in map(layout.fields.get, ("timestamp", "date")) and not options.day
    steps = first.cast(pl.String).cast(pl.Float64, strict=False)
    counts = (is_clock or is_index(first.name)) and (steps < _MOST_COUNTED).fill_null(False).all()
    if counts and not steps.is_sorted():
        raise InputError(f"{raw.name}: its first column does not run in order. Sort the rows, or remove it.")
    table = read_keyed(
        "", replace(raw, frame=raw.frame[:, int(counts) :]), options, Spellings(()), all_symbols=True
    )
    if table.dates and len(
        undated := table.rows.filter(
            pl.col("timestamp").is_null(), pl.any_horizontal(pl.col(r"^\+.*$").is_not_null())
        )
    ):
        raise InputError(
            f"{raw.name}, row {undated['row'][0]}, column {table.dates!r}: that is not a date. Mend it."
        )
    rows = table.rows.drop("row", "period", strict=False).rename(lambda name: name.removeprefix("+"))
    if "utc_offset" in rows:
        rows = on_one_clock(rows, zones_of(offset_samples(rows)))
    numbers = [name for name, kind in rows.schema.items() if kind == pl.Float64]
    is_alone = len(table.columns if is_headerless(raw.frame.columns) else numbers) == 1
    price = layout.fields.get("close", numbers[0] if numbers and is_alone else None)
    if price not in numbers:
        return None
    if raw.frame.columns == ["1"]:
        _check_first_is_a_price(raw.name, rows[price].drop_nulls())
    clock = pl.col("timestamp") if "timestamp" in rows else pl.int_range(pl.len()).alias("step")
    symbol = pl.col("symbol") if "symbol" in rows else pl.lit(options.symbol or raw.symbol).alias("symbol")
    series = rows.select(clock, symbol, pl.col(price).fill_nan(None).alias("price")).drop_nulls()
    # Ticks may share a time. So may stocks, if a column that is not read tells them apart.
    times = series.to_series()
    falling = times.is_sorted(descending=True)
    is_plain = (falling or times.is_sorted()) and set(rows.columns) <= {"timestamp", "symbol", price}
    if not is_plain and series[:, :2].is_duplicated().any():
        return None
    return (series.reverse() if falling else series).sort("symbol", times.name, maintain_order=True)


def _check_first_is_a_price(source: str, price: pl.Series) -> None:
    """A lone column may be headed by a stock's code, or by the 0 that pandas writes."""
    moves = price.diff().drop_nulls().abs().to_numpy()
    if price[0].is_integer() and len(moves) > 1 and moves[0] > 3 * moves[1:].max() > 0:
        raise InputError(
            f"{source} opens with {price[0]:.0f}, which is no price like the rest. Put close above them."
        )
