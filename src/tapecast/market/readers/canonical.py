"""Give a raw table's columns our names and types, and leave out the rows that are not data."""

import polars as pl

from tapecast.errors import InputError
from tapecast.market.market import Kind
from tapecast.market.notes import Notes
from tapecast.market.readers.columns import FLAGS, Layout, find_layout
from tapecast.market.readers.numbers import parse_numbers
from tapecast.market.readers.raw import Hints, Raw
from tapecast.market.readers.stamps import time_columns
from tapecast.market.readers.times import DAY, Times, parse_column, parse_times


def canonical_rows(raw: Raw, hints: Hints, notes: Notes) -> tuple[Kind, pl.DataFrame]:
    """Beside its fields, each row has its `row` number in the file, for messages."""
    layout = find_layout(raw.name, raw.frame.columns, hints.columns)
    if raw.frame.is_empty():
        raise InputError(f"{raw.name} has column names but no rows. Export it again, or leave it out.")
    fields = layout.fields
    times = parse_times(raw, layout, hints)
    is_data = _data_rows(raw, layout, times, hints)
    numbers = parse_numbers(raw, layout.number_types, is_data)
    symbols = _symbols(raw, layout, hints, is_data, times)
    table = {
        "row": pl.int_range(raw.first_row, raw.first_row + len(is_data), dtype=pl.UInt32, eager=True),
        "symbol": symbols,
        **time_columns(raw, layout, times, symbols, hints),
        **{ours: numbers[theirs] for ours, theirs in fields.items() if theirs in numbers},
    }
    for flag in fields.keys() & FLAGS:
        words = raw.frame[fields[flag]].cast(pl.String).str.strip_chars().str.to_lowercase()
        if flag == "traded":
            table["suspended"] = words.str.contains(r"^(0|0\.0|false)$|^停牌")
        else:
            table[flag] = words.is_in(["1", "1.0", "true"])
    if "venue" in fields:
        table["venue"] = raw.frame[fields["venue"]].cast(pl.String).cast(pl.Categorical)
    if layout.kind == "bars":
        table["canonical"] = pl.repeat(layout.canonical, len(is_data), eager=True)

    notes.columns |= {ours: theirs for ours, theirs in fields.items() if ours not in notes.columns}
    rows = pl.DataFrame(table)
    if not is_data.all():
        rows = rows.filter(is_data)
    # Rows of one time keep their order, so a file with its newest row first is turned round.
    change = times.wall.diff()
    return layout.kind, rows.reverse() if (change < 0).sum() > 2 * (change > 0).sum() else rows


def _data_rows(raw: Raw, layout: Layout, times: Times, hints: Hints) -> pl.Series:
    """Rows with a time. The others must be empty rows, words without prices, or totals below the table."""
    timed = times.wall.is_not_null()
    if timed.all():
        return timed
    fields = layout.fields
    prices = [fields[name] for name in ("open", "close", "bid_price_1", "ask_price_1") if name in fields]
    when = [fields[name] for name in ("date", "timestamp") if name in fields]
    priced, dated = (
        raw.frame.select(
            pl.any_horizontal(raw.frame[name].cast(pl.String).str.contains(shape) for name in names)
        )
        .to_series()
        .fill_null(False)
        for names, shape in ((prices, r"^\W*\d"), (when, r"\d"))
    )
    below = timed.cum_sum(reverse=True) == 0
    wrong = ~timed & priced & (dated | ~below | (not timed.any()))
    if wrong.any():
        row = wrong.arg_true()[0]
        name = next(
            (name for name in when[:-1] if parse_column(raw, name, hints).wall[row] is None), when[-1]
        )
        mend = f"does not fit --date-format {hints.date_format}. Mend the cell or the format."
        usual = "is not a date or time. Mend the cell, or give its spelling, as in --date-format %d/%m/%Y."
        raise raw.fault(raw.frame[name], wrong, mend if hints.date_format else usual)
    if not timed.any():
        raise InputError(f"{raw.name} has no row with a time and prices. Export it again, or leave it out.")
    return timed


def _symbols(raw: Raw, layout: Layout, hints: Hints, is_data: pl.Series, times: Times) -> pl.Series:
    column = raw.frame[layout.fields["symbol"]] if "symbol" in layout.fields else None
    if column is None or column.is_null().all():
        return pl.repeat(hints.symbol or _named_symbol(raw, times), len(is_data), eager=True)
    if column.dtype.is_nested() or column.dtype in (pl.Binary, pl.Object):
        raise InputError(f"{raw.name}: column {column.name!r} holds {column.dtype}. It must hold symbols.")
    symbols = (column.cast(pl.Int64, strict=False) if column.dtype.is_float() else column).cast(pl.String)
    # Spreadsheets keep a code as text with '600276 or ="600276".
    written = symbols.drop_nulls().unique()
    plain = written.str.strip_chars().str.replace(r"""^'(.*)|^="(.*)"$""", "${1}${2}")
    if not plain.equals(written):
        symbols = symbols.replace(written, plain)
    nameless = (symbols == "").fill_null(True) & is_data
    if nameless.any():
        raise raw.fault(column, nameless, "names no symbol. Fill it in, or remove the row.")
    if hints.symbol and (symbols.filter(is_data) != hints.symbol).any():
        raise InputError(
            f"{raw.name} names its symbols in column {column.name!r}, and --symbol is for files that do not. "
            "Leave it out. To forecast only some symbols, use --target."
        )
    return symbols


def _named_symbol(raw: Raw, times: Times) -> str:
    if raw.year is not None:
        # In another time zone, or by the week, a year starts on the last days of the one before.
        start = times.wall.sort(nulls_last=True)[0]
        if raw.year not in pl.Series([start, start + 7 * DAY]).cast(pl.Datetime("us")).dt.year():
            return str(raw.year)
    return raw.symbol or "stock"
