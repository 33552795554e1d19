"""Open a table that is keyed by time, by symbol or by both, and tell which of its dates counts."""

import os
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import polars as pl

from tapecast.errors import InputError
from tapecast.market.by_symbol import match_symbols
from tapecast.market.extras.values import stacked, typed
from tapecast.market.market import BAR_FIELDS, BOOK_FIELDS
from tapecast.market.readers.columns import Layout, is_index, key, named_keys
from tapecast.market.readers.keyed import tables_in
from tapecast.market.readers.keys import with_keys
from tapecast.market.readers.raw import Hints, Raw
from tapecast.market.readers.times import parse_times

# Names as `key` spells them. They cover Tushare, Wind, JoinQuant, CSMAR, Compustat, Sharadar and the SEC.
_PUBLISHED = re.compile(
    r"(f|actual)?(ann|pub|publish|publication|announce|announcement|release|filing|filling|accept(ed|ance)"
    r"|notice|declare|disclosure|known|available|availability|reported|infopubl)d?(date|dt|time|day|at|on|from)"
    r"|(date)?(published|announced|released|filed)(date|time|at|on)?|publication|known|available|rdq|datekey"
    r"|(最新|实际)?(公告|披露|发布)(日期?|时间)"
)
_PERIOD = re.compile(
    r"(fiscal|report(ing)?)?(period|quarter|year|month)(end(ing)?(date)?|date)|(fiscal|report(ing)?)(period|date(ending)?)"
    r"|period|enddate|statdate|datadate|calendardate|accper|报告期|截止日期"
)
_FEW_COLUMNS = 10


@dataclass(frozen=True)
class Keyed:
    """`rows` has `symbol` and `timestamp` (perhaps with `utc_offset` and `period`) if the table has them."""

    name: str
    rows: pl.DataFrame  # its other columns have a + before their names
    dates: str | None  # the name of the column that gave `timestamp`
    unused: tuple[str, ...]

    @property
    def published(self) -> bool:
        return bool(_PUBLISHED.fullmatch(key(self.dates or "")))

    @property
    def by_period(self) -> bool:
        """Whether its dates are those of accounts or statistics, which come out some time later."""
        if self.dates is None or self.published:
            return False
        days = self.rows["timestamp"].dt.date().unique().sort()
        gaps = days.diff().drop_nulls().dt.total_days()
        firsts, lasts = (days.dt.day() == 1).all(), (days == days.dt.month_end()).all()
        regular = len(gaps) > 0 and (firsts or (lasts and self._usual_gap() > 80))
        return bool(regular or _PERIOD.fullmatch(key(self.dates)))

    def _usual_gap(self) -> int:
        gaps = pl.col("timestamp").sort().diff().dt.total_days()
        usual = self.rows.select((gaps.over("symbol") if "symbol" in self.rows else gaps).median()).item()
        return int(usual or 0)


def open_tables(source: Any, hints: Hints) -> Iterator[Raw]:
    return iter(tables_in(source, Hints()))


def name_of(source: Any) -> str:
    """What a wide table's values are called, and what `--lag` and `--expire` know a table by."""
    return Path(source).name.partition(".")[0] if isinstance(source, str | os.PathLike) else "joined"


def key_columns(raw: Raw) -> dict[str, str]:
    """Those of `symbol`, `timestamp` and `date` that it has, other than dates of publication and periods."""
    names = [n for n in raw.frame.columns if not (_PUBLISHED.fullmatch(key(n)) or _PERIOD.fullmatch(key(n)))]
    named = Layout("bars", named_keys(raw.name, names, {}))
    if "symbol" in named.fields and len(names) < raw.frame.width:
        return named.fields
    return with_keys(replace(raw, frame=raw.frame[names]), named, Hints()).fields


def _holds_dates(column: pl.Series) -> bool:
    return column.dtype.is_temporal() or bool(
        column.head(9).cast(pl.String).str.contains(r"\d\D\d|\d{8}").any()
    )


def symbols_in(raw: Raw, column: str, symbols: Collection[str]) -> pl.Series:
    """In the market's spelling, or null where it lacks the symbol."""
    values = raw.frame[column]
    written = (values.cast(pl.Int64, strict=False) if values.dtype.is_float() else values).cast(pl.String)
    matches = match_symbols(written.drop_nulls().unique(), symbols)
    return written.replace_strict(matches, default=None, return_dtype=pl.String).alias("symbol")


def times_in(raw: Raw, fields: dict[str, str], hints: Hints, needed: pl.Series) -> pl.DataFrame:
    """`timestamp`, null where the cell is empty, and perhaps `utc_offset`."""
    cells = raw.frame[fields.get("date", fields.get("timestamp", ""))]
    blank = ~cells.cast(pl.String).str.contains(r"\d").fill_null(False)
    if blank.all():
        return pl.DataFrame({"timestamp": pl.repeat(None, len(cells), dtype=pl.Datetime("us"), eager=True)})
    try:
        times = parse_times(raw, Layout("bars", fields), Hints())
    except InputError:
        if not hints.date_format:
            raise
        times = parse_times(raw, Layout("bars", fields), Hints(date_format=hints.date_format))
    if (wrong := times.wall.is_null() & ~blank & needed).any():
        raise raw.fault(cells, wrong, "is not a date. Mend the cell.")
    table = times.wall.cast(pl.Datetime("us")).to_frame("timestamp")
    return table if times.offset is None else table.with_columns(utc_offset=times.offset)


def read_keyed(
    name: str, source: Any, hints: Hints, symbols: Collection[str], wanted: Collection[str] | None
) -> Keyed:
    """The wanted columns, or all, for the market's symbols. A wide table's values take the table's name."""
    raws = list(open_tables(source, hints))
    parts = [_keyed(name, raw, hints, symbols, wanted, several=len(raws) > 1) for raw in raws]
    shown = os.fspath(source) if isinstance(source, str | os.PathLike) else f"the frame {name!r}"
    if len({(part.dates is None, "symbol" in part.rows) for part in parts}) > 1:
        raise InputError(f"The files of {shown} differ in their keys. Give each its own --join.")
    unused = tuple(dict.fromkeys(column for part in parts for column in part.unused))
    rows = stacked([part.rows for part in parts], shown)
    if rows.is_empty() and any(column.startswith("+") for column in rows.columns):
        raise InputError(
            f"{shown} has no dated row for any symbol of the data, which has {', '.join(list(symbols)[:3])}. "
            "Check how it spells its symbols."
        )
    return Keyed(shown, rows, parts[0].dates, unused)


def _keyed(
    name: str, raw: Raw, hints: Hints, symbols: Collection[str], wanted: Collection[str] | None, several: bool
) -> Keyed:
    usual, names = key_columns(raw), raw.frame.columns
    published = sorted((n for n in names if _PUBLISHED.fullmatch(key(n))), key=lambda n: key(n) != "fanndate")
    periods = [n for n in names if _PERIOD.fullmatch(key(n)) and _holds_dates(raw.frame[n])]
    plain = {ours: theirs for ours, theirs in usual.items() if ours != "symbol"}
    clocks = [{"date": n} for n in published[:1]] + [plain] * bool(plain) + [{"date": n} for n in periods[:1]]
    keys = {*usual.values(), *published, *periods}
    others = [n for n in names if n not in keys and not is_index(n) and not raw.frame[n].dtype.is_temporal()]
    if not (clocks or "symbol" in usual) or not others:
        raise InputError(
            f"{raw.name} has the columns {', '.join(names[:12])}. A table to join needs a column named date "
            "or symbol, or both, and one of values."
        )

    table = {"row": pl.int_range(raw.first_row, raw.first_row + len(raw.frame), eager=True)}
    tickers = {} if "symbol" in usual else match_symbols(others, symbols)
    wide = 2 * len(tickers) >= min(len(others), len(symbols)) and (
        len(tickers) > 1 or not 1 < len(others) < _FEW_COLUMNS
    )
    if "symbol" in usual:
        table["symbol"] = symbols_in(raw, usual["symbol"], symbols)
    elif several and not wide and raw.symbol and _has_a_file_each(raw):
        own = match_symbols([raw.symbol], symbols).get(raw.symbol)
        table["symbol"] = pl.repeat(own, len(raw.frame), dtype=pl.String, eager=True)
    rows = pl.DataFrame(table)
    is_data = rows["symbol"].is_not_null() if "symbol" in rows else rows["row"] >= 0
    if clocks:
        rows = rows.hstack(times_in(raw, clocks[0], hints, is_data))
        is_data &= rows["timestamp"].is_not_null()
        if published and len(clocks) > 1:
            rows = rows.with_columns(period=times_in(raw, clocks[-1], hints, is_data)["timestamp"])

    def is_wanted(column: str) -> bool:
        return wanted is None or key(column) in map(key, wanted)

    if wide and is_wanted(name):
        each = [
            rows.with_columns(typed(raw, column, is_data).alias(f"+{name}"), symbol=pl.lit(symbol)).filter(
                is_data
            )
            for column, symbol in tickers.items()
        ]
        rows, unused = stacked(each, raw.name), []
    else:
        renamed = {} if wide else {n: f"{name}_{n}" if is_reserved(n) else n.strip() for n in others}
        columns = [typed(raw, n, is_data).alias(f"+{new}") for n, new in renamed.items() if is_wanted(new)]
        rows = rows.with_columns(columns).filter(is_data)
        unused = [name] if wide else [new for new in renamed.values() if not is_wanted(new)]
    dates = clocks[0].get("date", clocks[0].get("timestamp")) if clocks else None
    return Keyed(raw.name, rows, dates, tuple(unused))


def _has_a_file_each(raw: Raw) -> bool:
    """Whether files are named for symbols. Those named for periods take their folder's name."""
    return bool(raw.symbol) and str(raw.symbol).lower() in Path(raw.name).name.lower()


def is_reserved(name: str) -> bool:
    """Whether a canonical table has a column of this name."""
    return key(name) in _RESERVED or bool(re.fullmatch(r"(bid|ask)(price|size)\d+", key(name)))


_RESERVED = set(
    map(
        key,
        (*BAR_FIELDS, *BOOK_FIELDS, "timestamp", "symbol", "trading_day", "carried", "halted", "in_universe"),
    )
)
