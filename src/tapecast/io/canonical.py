"""Give a raw table's columns our names and types, and leave out the rows that are not data."""

import re
from collections.abc import Mapping, Sequence

import polars as pl

from tapecast.errors import InputError, option
from tapecast.io.columns import (
    FLAG_SET,
    FLAGS,
    LABELS,
    Layout,
    is_headerless,
    is_index,
    lacking,
    named_layout,
)
from tapecast.io.dates import DAY
from tapecast.io.keys import holds_dates, symbols_of, with_keys
from tapecast.io.layouts import check_not_orders, with_prices
from tapecast.io.notes import Notes
from tapecast.io.numbers import is_number, parse_numbers
from tapecast.io.raw import Raw
from tapecast.io.times import Times, offsets_of, parse_column, parse_times
from tapecast.io.updates import update_flags
from tapecast.io.vendors.stamps import time_columns
from tapecast.read_options import ReadOptions

_SHARE_SERIES = ["EQ", "BE", "BZ", "SM", "ST"]  # an Indian stock moves between these


def canonical_rows(raw: Raw, options: ReadOptions, notes: Notes) -> tuple[Layout, pl.DataFrame]:
    """Beside its fields, each row has its `row` number in the file, for messages."""
    layout, times = _settled(raw, options, notes)
    fields = layout.fields
    prices = [
        fields[ours] for ours in ("open", "close", "bid_price_1", "ask_price_1", "price") if ours in fields
    ]
    is_data = _data_rows(raw, layout, [*prices, *layout.wide], times, options)
    notes.count("that are not JSON objects", raw.broken_lines)
    if "series" in fields:
        is_data &= ~_other_securities(raw.frame[fields["series"]], is_data, notes)
    # A bar without a close is set aside later, whatever else it holds, such as Yahoo's "0.24 Dividend".
    priced = is_data & raw.frame[fields["close"]].is_not_null() if "close" in fields else is_data
    numbers = parse_numbers(raw, layout.number_types, priced)
    symbols = _symbols(raw, layout, options, is_data, times)
    table = {
        "row": pl.int_range(raw.first_row, raw.first_row + len(is_data), dtype=pl.UInt32, eager=True),
        "symbol": symbols,
        **time_columns(raw, layout, times, options),
        **{ours: numbers[theirs] for ours, theirs in fields.items() if theirs in numbers},
    }
    for flag in fields.keys() & FLAGS:
        words = raw.frame[fields[flag]].cast(pl.String).str.strip_chars().str.to_lowercase()
        if flag == "traded":
            table["suspended"] = words.str.contains(r"^(0|0\.0|false)$|^停牌")
        else:
            table[flag] = words.is_in(FLAG_SET)
    if "side" in fields:
        table |= update_flags(raw, fields, numbers, is_data)
    for label in fields.keys() & LABELS:
        labels = raw.frame[fields[label]].cast(pl.String).replace("", None)
        table[label] = labels.cast(pl.Categorical) if label in ("venue", "contract") else labels
    if layout.kind == "bars":
        table["canonical"] = pl.repeat(layout.canonical, len(is_data), eager=True)

    notes.columns |= {ours: theirs for ours, theirs in fields.items() if ours not in notes.columns}
    used = {*fields.values(), *layout.wide}
    notes.leave_unused(name for name in raw.frame.columns if name not in used and not is_index(name))
    rows, closes = pl.DataFrame(table), {name: numbers[name] for name in layout.wide}
    if not is_data.all():
        rows, closes = rows.filter(is_data), {name: cells.filter(is_data) for name, cells in closes.items()}
    if layout.wide:
        notes.tell("Each column was read as the closes of the symbol that it is named for.")
        rows = _to_long(raw.name, rows, closes)
    notes.rows_read += len(rows) + raw.broken_lines
    # Rows of one time keep their order, so a file with its newest row first is turned round.
    change = (rows["timestamp"].to_physical() - offsets_of(rows)).diff()
    return layout, rows.reverse() if (change < 0).sum() > 2 * (change > 0).sum() else rows


def _settled(raw: Raw, options: ReadOptions, notes: Notes) -> tuple[Layout, Times]:
    """Names settle what they can. Values settle the keys, and then, in the order of time, the prices."""
    named = named_layout(raw.name, raw.frame.columns, options.chosen_columns)
    raw.check_has_rows()
    check_not_orders(raw, named)
    layout = with_keys(raw, named, options)
    _check_has_times(raw, layout)
    times = parse_times(raw, layout, options)
    if options.day and times.dated:
        raise InputError(
            f"{raw.name} has dates of its own, and {option('--date')} is for files without. Leave it out."
        )
    if not times.wall.count():
        _data_rows(raw, layout, list(layout.fields.values()), times, options)
    layout = with_prices(raw, layout, times.wall, notes.columns)
    said = set(named.fields.values())
    if inferred := [f"{ours}={theirs}" for ours, theirs in layout.fields.items() if theirs not in said]:
        notes.tell(f"Inferred from the values: {', '.join(inferred)}.")
    return layout, times


def _check_has_times(raw: Raw, layout: Layout) -> None:
    if layout.fields.keys() & {"timestamp", "date"}:
        return
    names = raw.frame.columns
    top = list(map(str, raw.frame.row(0))) if is_headerless(names) else names
    if len(names) > 3 and holds_dates(pl.Series(top)):
        raise InputError(
            f"{raw.name} seems to have a column per date. Transpose it, to give each date a row."
        )
    # One day's bars of many symbols may have their date in the file's name.
    if layout.kind == "book" or "symbol" not in layout.fields:
        raise lacking(raw.name, names, ["timestamp"])


def _data_rows(
    raw: Raw, layout: Layout, values: Sequence[str], times: Times, options: ReadOptions
) -> pl.Series:
    """Rows with a time. The others must be empty, have no number among `values`, or be totals at the end."""
    timed = times.wall.is_not_null()
    if timed.all():
        return timed
    fields = layout.fields
    when = [fields[name] for name in ("date", "timestamp") if name in fields]
    cells = [raw.frame[name].cast(pl.String).set(timed, None) for name in (*when, *values[:20])]
    dated = pl.any_horizontal(text.str.contains(r"\d") for text in cells[: len(when)]).fill_null(False)
    priced = pl.any_horizontal(False, *map(is_number, cells[len(when) :])).fill_null(False)
    below = timed.cum_sum(reverse=True) == 0
    wrong = pl.select(priced & (dated | ~below | (not timed.any()))).to_series()
    if wrong.any():
        row = wrong.arg_true()[0]
        name = next(
            (name for name in when[:-1] if parse_column(raw, name, options).wall[row] is None), when[-1]
        )
        told = option("--date-format")
        complaint = f"is not a date or time. Mend the cell, or give its spelling, as in {told} %d/%m/%Y."
        if options.date_format:
            complaint = f"does not fit {told} {options.date_format}. Mend the cell or the format."
        raw.refuse(raw.frame[name], wrong, complaint)
    if not timed.any():
        raise InputError(f"{raw.name} has no row with a time and prices. Export it again, or leave it out.")
    return timed


def _to_long(source: str, rows: pl.DataFrame, columns: Mapping[str, pl.Series]) -> pl.DataFrame:
    """A row for each close of a wide table, with its column's name as `symbol`."""
    symbols = symbols_of(Raw(source, pl.DataFrame({"name": list(columns)})), "name")
    if repeated := symbols.filter(symbols.is_duplicated()).to_list():
        raise InputError(f"{source} has two columns for {repeated[0]!r}. Remove one.")
    cells = pl.concat(columns.values(), rechunk=True).fill_nan(None)
    filled = cells.is_not_null().arg_true()
    return rows[filled % len(rows)].with_columns(close=cells[filled], symbol=symbols[filled // len(rows)])


def _other_securities(series: pl.Series, is_data: pl.Series, notes: Notes) -> pl.Series:
    """India lists a company's bonds, warrants and block deals under its symbol, each as another series."""
    is_share = series.cast(pl.String).str.strip_chars().str.to_uppercase().is_in(_SHARE_SERIES)
    others = ~is_share.fill_null(True) & is_data & is_share.any()
    notes.rows_read += int(others.sum())
    notes.count("of another series than the ordinary shares", int(others.sum()))
    return others


def _symbols(raw: Raw, layout: Layout, options: ReadOptions, is_data: pl.Series, times: Times) -> pl.Series:
    column = raw.frame[layout.fields["symbol"]] if "symbol" in layout.fields else None
    if options.symbol and layout.wide:
        raise InputError(
            f"{raw.name} has a column per symbol, and {option('--symbol')} is for files that name none. "
            f"Leave it out, or choose one column with {option('--column', 'close=THEIRS')}."
        )
    if column is None or column.is_null().all():
        symbol = options.symbol or _ticker_above(layout) or _named_symbol(raw, times)
        return pl.repeat(symbol, len(is_data), eager=True)
    symbols = symbols_of(raw, column.name)
    raw.refuse(column, symbols.is_null() & is_data, "names no symbol. Fill it in, or remove the row.")
    if options.symbol and (symbols.filter(is_data) != options.symbol).any():
        raise InputError(
            f"{raw.name} names its symbols in column {column.name!r}, and {option('--symbol')} is for files "
            f"that do not. Leave it out. To forecast only some symbols, use {option('--target')}."
        )
    return symbols


def _ticker_above(layout: Layout) -> str | None:
    """A lone series may be headed by its ticker, as FRED's are."""
    name = layout.fields.get("close", "")
    is_ticker = re.fullmatch(r"(?!VALUE|NAV|PRICE|CLOSE|LAST|PRC|ADJ|\d\d?$)[A-Z\d^][A-Z\d.=-]*", name)
    return name if is_ticker and len(layout.number_types) == 1 else None


def _named_symbol(raw: Raw, times: Times) -> str:
    if raw.year is not None:
        # In another time zone, or by the week, a year starts on the last days of the one before.
        start = times.wall.sort(nulls_last=True)[0]
        if raw.year not in pl.Series([start, start + 7 * DAY]).cast(pl.Datetime("us")).dt.year():
            return str(raw.year)
    return raw.symbol or "stock"
