"""Read a bare series of prices, which is too little for a `Market` but enough to decompose."""

from collections.abc import Sequence
from dataclasses import replace

import polars as pl

from tapecast.errors import InputError
from tapecast.market.readers.columns import Layout, is_index, series_fields
from tapecast.market.readers.files import find_files, open_file
from tapecast.market.readers.numbers import parse_numbers
from tapecast.market.readers.raw import Hints, Raw
from tapecast.market.readers.times import parse_times
from tapecast.market.zones import offset_samples, on_one_clock, zones_of

_CLOCKS = ("date", "timestamp")
_NUMBER = r"^\W*(US|HK|[A-Z]{3} )?\W*\d"
# A date with separators or a month's name, a time of day, or a compact date or an epoch.
_TIME = (
    r"\d[-/.年]\d\d?[-/.月]\d|(?i:jan|feb|ma[ry]|apr|ju[nl]|aug|sep|oct|nov|dec).*\d\d"
    r"|\d:\d\d|^((19|20)\d{6}|1\d{9})(\d{2,9})?$"
)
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
    fields, guessed = _completed(raw, fields)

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
    return _in_order(raw, fields, table, guessed=guessed)


def _completed(raw: Raw, known: dict[str, str]) -> tuple[dict[str, str], bool]:
    """The fields with the prices and any clock under other names, and whether the clock is a guess."""
    fields, names = dict(known), raw.frame.columns
    if "close" not in fields and len(names) <= 2 and not _looks_like_times(raw.frame[names[-1]]):
        # A ticker such as T or LOW may spell another field.
        fields = {ours: theirs for ours, theirs in fields.items() if theirs != names[-1]} | {
            "close": names[-1]
        }
    others = [name for name in names if name not in fields.values()]
    guess = None
    if all(is_index(fields[ours]) for ours in _CLOCKS if ours in fields):
        guess = next((name for name in others if _looks_like_times(raw.frame[name])), None)
        if guess is None and len(names) == 2 and "close" not in known and names[0] in others:
            guess = names[0]
    if guess is not None:
        fields["timestamp"] = guess
        others.remove(guess)
    if "close" not in fields:
        if len(others) != 1:
            raise InputError(
                f"{raw.name} does not say which column holds prices. Pass --column close=THEIRS."
            )
        fields["close"] = others[0]
    return fields, guess is not None


def _looks_like_times(column: pl.Series) -> bool:
    cells = column.head(200).drop_nulls()
    return not column.dtype.is_nested() and 2 * cells.cast(pl.String).str.contains(_TIME).sum() > len(cells)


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
    when = [fields[ours] for ours in _CLOCKS if ours in fields]
    if not when:
        return pl.int_range(len(price), eager=True).alias("step")
    cells = raw.frame[when[0]].cast(pl.String)
    counts = cells.cast(pl.Float64, strict=False)
    told = len(when) > 1 or hints.date or hints.date_format
    if not told and (counts < _MOST_COUNTED).fill_null(price.is_null()).all():
        return (counts.cast(pl.Int64) if (counts == counts.round()).all() else counts).alias("step")
    times = parse_times(raw, Layout("bars", fields), hints)
    if (wrong := times.wall.is_null() & price.is_not_null()).any():
        complaint = (
            "is not a date or time. Mend the cell, or give its spelling, as in --date-format %d/%m/%Y."
        )
        raise raw.fault(cells, wrong, complaint)
    table = pl.DataFrame({"timestamp": times.wall.cast(pl.Datetime("us"))})
    if times.offset is not None:
        table = table.with_columns(utc_offset=times.offset)
        table = on_one_clock(table, zones_of(offset_samples(table)))
    return table["timestamp"]


def _in_order(raw: Raw, fields: dict[str, str], table: pl.DataFrame, *, guessed: bool) -> pl.DataFrame:
    """Oldest first. Sorting by a column that is no clock would shuffle the prices, or turn time round."""
    clock, priced = table.columns[0], table.drop_nulls("price")
    column = next((fields[ours] for ours in _CLOCKS if ours in fields), "")
    change = priced.select(pl.col(clock).to_physical().diff().over("symbol")).to_series()
    rising, falling = (change >= 0).all(), (change <= 0).all()
    if clock == "step" and (guessed or is_index(column)):
        sound = table[clock].dtype.is_integer() and (change > 0).all()
    else:
        sound = rising or falling or not (guessed or clock == "step")
    if not sound:
        raise InputError(
            f"{raw.name}: column {column!r} does not run in order like dates or row numbers. Remove it, or "
            "pass --column date=THEIRS and perhaps --date-format. If the comma is a decimal one, use a point."
        )
    # Trades may share a time. So may stocks, if a column that is not read tells them apart.
    if not (rising or falling) or set(raw.frame.columns) - set(fields.values()):
        has_price = pl.col("price").is_not_null()
        repeated = table.select(has_price & ~pl.struct(clock, "symbol", has_price).is_first_distinct())
        if repeated.to_series().any():
            complaint = "has a price already. If the rows are of several stocks, pass --column symbol=THEIRS."
            raise raw.fault(raw.frame[column], repeated.to_series(), complaint)
    return (priced if rising else priced.reverse()).sort("symbol", clock, maintain_order=True)
