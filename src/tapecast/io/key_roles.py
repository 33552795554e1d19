"""Which of a keyed table's dates says when a row was known, and which column holds the market's symbols."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Protocol

import polars as pl

from tapecast.errors import InputError
from tapecast.io.columns import Layout, find_column, is_index, is_known, key, named_keys
from tapecast.io.keys import holds_dates, is_no_date, symbols_of, with_keys
from tapecast.io.numbers import is_number
from tapecast.io.raw import Raw
from tapecast.io.times import parse_times
from tapecast.read_options import ReadOptions

# Names as `key` spells them. They cover Tushare, Wind, JoinQuant, CSMAR, Compustat, Sharadar and the SEC.
_PUBLISHED = re.compile(
    r"(f|actual)?(ann|pub|publish|publication|announce|announcement|release|filing|filling|accept(ed|ance)"
    r"|notice|declare|disclosure|known|available|availability|reported|infopubl)d?(date|dt|time|day|at|on|from)"
    r"|(date)?(published|announced|released|filed)(date|time|at|on)?|publication|known|available|rdq|datekey"
    r"|(最新|实际)?(公告|披露|发布)(日期?|时间)"
)
_PERIOD = re.compile(
    r"(fiscal|report(ing)?)?(period|quarter|year|month)(end(ing)?(date)?|date)|(fiscal|report(ing)?)date(ending)?"
    r"|(fiscal|financial|calendar|report(ing)?|for|f)?(period|year|quarter|month)|fy|yearmonth|yyyymm"
    r"|end(date)?|statdate|datadate|calendardate|accper|报告期|截止日期|年[份度]"
)
_START = re.compile(
    r"(start|begin|from|(opt)?in|entry|added|joined|list(ing)?)(date|datetime|dt|time)?|date(first)?added|纳入日期"
)
_END = re.compile(
    r"(end|ending|to|thru|until|(opt)?out|exit|removed|left|delist(ing)?)(date|datetime|dt|time)?"
    r"|dateremoved|剔除日期"
)
_ROLES = {"publication_date": _PUBLISHED, "period": _PERIOD, "start": _START, "end": _END}
_LABEL = r"(?i)^(?<year>(?:19|20)\d\d)(?:[-/ ]?(?:Q(?<quarter>[1-4])|M?(?<month>0[1-9]|1[0-2])))?$"

Fields = dict[str, str]  # the columns of `date`, `timestamp` or both


class Symbols(Protocol):
    """A market's symbols."""

    count: int

    def match(self, written: Iterable[str]) -> dict[str, str]:
        """The market's spelling of each of these that it has."""


@dataclass(frozen=True)
class Keys:
    symbol: str | None
    known: Fields  # when a row was known, or a spell starts; empty if the table has no dates
    period: Fields  # what a published row is about, or when a spell ends
    meaning: str  # of `known`: published, period, start or date
    other_dates: list[str]
    values: list[str]


def with_period_ends(raw: Raw, chosen: Mapping[str, str]) -> tuple[Raw, str | None]:
    """In a table without dates, a column of periods such as 2023, 2023Q3 and 2023-09 gets their last days."""
    for column in raw.frame:
        named = _PERIOD.fullmatch(key(column.name)) or key(column.name) == "date"
        if (named or column.name in map(chosen.get, ("period", "date"))) and not column.dtype.is_nested():
            parts = column.cast(pl.String).str.strip_chars().str.extract_groups(_LABEL).struct.unnest()
            year, quarter, month = (pl.col(name).cast(pl.Int32) for name in parts.columns)
            ends = parts.select(pl.date(year, pl.coalesce(month, 3 * quarter, 12), 1).dt.month_end())
            if 0 < 0.9 * column.count() < ends.to_series().count() and not any(map(holds_dates, raw.frame)):
                frame = raw.frame.with_columns(ends.to_series().alias(column.name))
                return replace(raw, frame=frame), column.name
    return raw, None


def keys_of(raw: Raw, symbols: Symbols, chosen: Mapping[str, str], *, spells: bool) -> Keys:
    """Rows count from a spell's start, or else a publication date, a plain date, or last a period's end."""
    names = raw.frame.columns
    dates = [name for name in names if holds_dates(raw.frame[name])]

    def named(role: str, among: list[str]) -> list[str]:
        return [chosen[role]] if role in chosen else [n for n in among if _ROLES[role].fullmatch(key(n))]

    def named_dates(role: str) -> list[str]:
        """Beside such a name, serials and epochs are dates too. Spells may all be open."""
        columns = map(raw.frame.get_column, named(role, names))
        dated = [
            one for one in columns if holds_dates(one, likely=True) or (spells and is_no_date(one).all())
        ]
        return named(role, [one.name for one in dated])

    published, periods, starts, ends = named("publication_date", names), [], [], []
    published.sort(key=lambda name: (name != chosen.get("date"), key(name) != "fanndate"))
    if spells:
        starts, ends = named_dates("start"), named_dates("end")
        unnamed = [name for name in dates if name not in starts + ends + published and not is_known(name)]
        if not starts and len(unnamed + ends) == 2:  # of two dates, the first is the start
            starts, ends = unnamed[:1], ends or unnamed[1:]
    else:
        periods = named("period", dates) if dates else named_dates("period")

    free = [n for n in names if n not in published + periods + starts + ends and len(n) != 1]
    told = {ours: theirs for ours, theirs in chosen.items() if theirs not in published + periods}
    plain = named_keys(raw.name, [*dict.fromkeys([*free, *told.values()])], told)
    time = plain.get("timestamp") if "timestamp" not in told else None
    if time is not None and ("date" in told if time in dates else is_index(time)):
        del plain["timestamp"]  # it only counts the rows, or the user chose another
    symbol = plain.pop("symbol", None)
    symbol = told.get("symbol") or find_column(names, "con_code") or symbol  # Tushare's index members

    clocks = {
        "start": _first(starts),
        "published": _first(published),
        "date": plain,
        "period": _first(periods),
    }
    meaning = next((meaning for meaning, fields in clocks.items() if fields), "date")
    known = clocks[meaning]
    if not (symbol and known):
        symbol, found = _by_values(raw, symbols, symbol, known)
        known = known or ({} if ends else found)
    period = (clocks["period"] or plain) if meaning == "published" else {}
    if ends:
        meaning, period = "start", _first(ends)
    taken = {symbol, *published, *periods, *starts[:1], *ends, *plain.values(), *known.values()}
    values = [name for name in names if name not in taken and name not in dates and not _counts_rows(name)]
    return Keys(symbol, known, period, meaning, [name for name in dates if name not in taken], values)


def _first(names: list[str]) -> Fields:
    return {"date": names[0]} if names else {}


def _by_values(raw: Raw, symbols: Symbols, symbol: str | None, known: Fields) -> tuple[str | None, Fields]:
    """The symbols and the times, where names left either open."""
    named = Layout("bars", known | ({"symbol": symbol} if symbol else {}))
    found = with_keys(raw, named, ReadOptions()).fields
    guesses = filter(None, [found.pop("symbol", None), *(one.name for one in raw.frame if _holds_words(one))])
    symbol = symbol or next((name for name in guesses if symbols_in(raw, name, symbols).count()), None)
    # In a plain list, numbers that could be serials or epochs are shares or market values.
    is_list = symbol and "date" in found and raw.frame[symbol].is_unique().all()
    if is_list and is_number(cells := raw.frame[found["date"]]).all() and not holds_dates(cells):
        return symbol, {}
    return symbol, found


def _counts_rows(name: str) -> bool:
    """A name such as `*` has no letters either, but is no unnamed index."""
    return is_index(name) and bool(key(name) or not name.strip())


def _holds_words(column: pl.Series) -> bool:
    return column.dtype == pl.String and 2 * column.str.contains("[A-Za-z]").sum() > column.count()


def symbols_in(raw: Raw, column: str, symbols: Symbols) -> pl.Series:
    """In the market's spelling, or null where it lacks the symbol."""
    written = symbols_of(raw, column)
    matches = symbols.match(written.drop_nulls().unique())
    return written.replace_strict(matches, default=None, return_dtype=pl.String)


def times_in(raw: Raw, fields: Fields, options: ReadOptions, needed: pl.Series) -> pl.DataFrame:
    """`timestamp`, null where the cell holds no number, and perhaps `utc_offset`."""
    cells = raw.frame[fields.get("date", fields.get("timestamp", ""))]
    dated = cells.is_not_null() if cells.dtype.is_temporal() else cells.cast(pl.String).str.contains(r"\d")
    if not dated.any():
        return pl.DataFrame({"timestamp": pl.repeat(None, len(cells), dtype=pl.Datetime("us"), eager=True)})
    try:
        times = parse_times(raw, Layout("bars", fields), options)
        missed = times.wall.is_null() & dated.fill_null(False) & needed
        if missed.any():
            raw.refuse(cells, missed & ~is_no_date(cells), "is not a date. Mend the cell.")
    except InputError:
        if not options.date_format:
            raise
        # The format may be meant for the prices alone.
        return times_in(raw, fields, replace(options, date_format=None), needed)
    table = times.wall.cast(pl.Datetime("us")).to_frame("timestamp")
    return table if times.offset is None else table.with_columns(utc_offset=times.offset)
