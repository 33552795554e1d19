"""Read a bare series of prices, which is too little for a `Market` but enough to decompose."""

from collections.abc import Sequence
from dataclasses import replace

import polars as pl

from tapecast.errors import InputError
from tapecast.market.readers.columns import Layout, series_fields
from tapecast.market.readers.files import find_files, open_file
from tapecast.market.readers.numbers import parse_numbers
from tapecast.market.readers.raw import Hints, Raw
from tapecast.market.readers.times import parse_times

_NUMBER = r"^\W*\d[\d.,\s]*([eE][-+]?\d+)?\W*$"
_MOST_COUNTED = 10_000_000  # whole numbers below this count rows; 20240315 is a date


def read_series(sources: Sequence[str], hints: Hints) -> pl.DataFrame | None:
    """`timestamp` (or `step`), `symbol` and `price`, oldest first; None if the data is no such series.

    That is one table of prices, perhaps with times and symbols. Rows without a price are left out.
    """
    files = find_files(sources)
    tables = list(open_file(files[0], replace(hints, series=True))) if len(files) == 1 else []
    if len(tables) != 1:
        return None
    raw = _with_header(tables[0])
    if (fields := series_fields(raw.name, raw.frame.columns, hints.columns)) is None:
        return None
    others = [name for name in raw.frame.columns if name not in fields.values()]
    untimed = not fields.keys() & {"timestamp", "date"}
    if guessed := untimed and len(others) + ("close" in fields) >= 2:
        fields["timestamp"] = others.pop(0)
    if "close" not in fields:
        if len(others) != 1:
            raise InputError(
                f"{raw.name} does not say which column holds prices. Pass --column close=THEIRS."
            )
        fields["close"] = others[0]

    everywhere, name = pl.repeat(True, len(raw.frame), eager=True), fields["close"]
    price = parse_numbers(raw, {name: pl.Float64}, everywhere)[name].fill_nan(None)
    if price.is_null().all():
        raise InputError(
            f"{raw.name} has no prices in column {name!r}. Name them with --column close=THEIRS."
        )
    if raw.frame.columns == ["1"]:
        _check_first_is_a_price(raw, price.drop_nulls())
    symbol = pl.lit(hints.symbol or raw.symbol or "series")
    if "symbol" in fields:
        symbol = pl.lit(raw.frame[fields["symbol"]].cast(pl.String)).fill_null(symbol)
    clock = _clock(raw, fields, price, hints)
    table = price.to_frame("price").select(clock, symbol.alias("symbol"), "price")
    _check_order(raw, fields, table, guessed=guessed)
    return table.drop_nulls("price").sort("symbol", clock.name)


def _with_header(raw: Raw) -> Raw:
    """A table whose columns go by position may still open with names that the reader does not know."""
    if raw.frame.columns[:1] != ["1"] or len(raw.frame) < 2:
        return raw
    first, second = (pl.Series(raw.frame.row(row), dtype=pl.String).fill_null("") for row in (0, 1))
    words_over_digits = ~first.str.contains(r"\d") & second.str.contains(r"\d")
    if not (words_over_digits[:-1].any() or (first[-1] and not first.str.contains(_NUMBER)[-1])):
        return raw
    names = first.str.strip_chars("\ufeff ")
    if names.is_duplicated().any():
        raise raw.fault(names, names.is_duplicated(), "names two columns. Rename one.")
    frame = raw.frame[1:].rename(dict(zip(raw.frame.columns, names, strict=True)))
    return replace(raw, frame=frame, first_row=raw.first_row + 1)


def _check_first_is_a_price(raw: Raw, price: pl.Series) -> None:
    """A lone column may be headed by a stock's code, or by the 0 that pandas writes."""
    moves, cell = price.diff().drop_nulls().abs().to_numpy(), raw.frame["1"].drop_nulls()[0].strip()
    if cell.isdigit() and len(moves) > 1 and moves[0] > 3 * moves[1:].max() > 0:
        raise InputError(
            f"{raw.name} opens with {cell}, which is no price like the rest. Put close above them."
        )


def _clock(raw: Raw, fields: dict[str, str], price: pl.Series, hints: Hints) -> pl.Series:
    when = [fields[ours] for ours in ("date", "timestamp") if ours in fields]
    if not when:
        return pl.int_range(len(price), eager=True).alias("step")
    cells = raw.frame[when[0]].cast(pl.String)
    counts = cells.cast(pl.Int64, strict=False)
    if len(when) == 1 and not (hints.date or hints.date_format):
        if (counts < _MOST_COUNTED).fill_null(price.is_null()).all():
            return counts.alias("step")
        if cells.drop_nulls().str.contains(r"^-?\d{1,4}[.,]\d+$").all():  # too small for any date
            raise _which_is_which(raw, when[0])
    times = parse_times(raw, Layout("bars", fields), hints).wall
    if (wrong := times.is_null() & price.is_not_null()).any():
        complaint = (
            "is not a date or time. Mend the cell, or give its spelling, as in --date-format %d/%m/%Y."
        )
        raise raw.fault(cells, wrong, complaint)
    return times.cast(pl.Datetime("us")).alias("timestamp")


def _check_order(raw: Raw, fields: dict[str, str], table: pl.DataFrame, *, guessed: bool) -> None:
    """Sorting by a column that is no clock, or by equal times, would shuffle the prices."""
    clock, priced = pl.col(table.columns[0]), pl.col("price").is_not_null()
    column = fields.get("date", fields.get("timestamp", ""))
    if guessed:
        change = table.filter(priced).select(clock.to_physical().diff().over("symbol")).to_series()
        if not ((change > 0).all() or (change < 0).all()):
            raise _which_is_which(raw, column)
    repeated = table.select(priced & ~pl.struct(clock, "symbol", priced).is_first_distinct()).to_series()
    if repeated.any():
        complaint = "has a price already. If the rows are of several stocks, pass --column symbol=THEIRS."
        raise raw.fault(raw.frame[column], repeated, complaint)


def _which_is_which(raw: Raw, column: str) -> InputError:
    return InputError(
        f"{raw.name}: column {column!r} does not run in order like dates or row numbers. Name the columns "
        "with --column date=THEIRS --column close=THEIRS. If the comma is a decimal one, use a point."
    )
