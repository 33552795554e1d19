"""Which of a keyed table's dates says when a row was known, and which column holds the market's symbols."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Protocol

import polars as pl

from tapecast.errors import InputError
from tapecast.io.columns import Layout, is_index, is_known, key, named_keys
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
            are_periods = 0 < 0.9 * column.count() < ends.to_series().count()
            if are_periods and not any(holds_dates(one) for one in raw.frame if one.name != column.name):
                frame = raw.frame.with_columns(ends.to_series().alias(column.name))
                return replace(raw, frame=frame), column.name
    return raw, None


def keys_of(raw: Raw, symbols: Symbols, chosen: Mapping[str, str], *, spells: bool) -> Keys:
    """A publication date comes before a plain one, and that before a period's end."""
    names = raw.frame.columns
    dates = [name for name in names if holds_dates(raw.frame[name])]

    def named(ours: str, pattern: re.Pattern[str], among: list[str]) -> list[str]:
        return [chosen[ours]] if ours in chosen else [name for name in among if pattern.fullmatch(key(name))]

    timed = [name for name in names if name in dates or is_no_date(raw.frame[name]).all()] if spells else []
    starts, ends = named("start", _START, timed) * spells, named("end", _END, timed) * spells
    unnamed = [n for n in dates if not (n in starts + ends or is_known(n) or _PUBLISHED.fullmatch(key(n)))]
    if spells and not starts and len(unnamed + ends) == 2:  # of two dates, the first is the start
        starts, ends = unnamed[:1], ends or unnamed[1:]
    published = named("publication_date", _PUBLISHED, names)
    published.sort(key=lambda name: (name != chosen.get("date"), key(name) != "fanndate"))
    periods = named("period", _PERIOD, dates) * (not spells)
    free = [n for n in names if n not in published + periods + starts + ends and len(n) != 1]
    told = {ours: theirs for ours, theirs in chosen.items() if theirs not in published + periods}
    plain = named_keys(raw.name, [*dict.fromkeys([*free, *told.values()])], told)
    time = plain.get("timestamp") if "timestamp" not in told else None
    if time is not None and ("date" in told if time in dates else is_index(time)):
        del plain["timestamp"]  # it only counts the rows, or the user chose another
    symbol = plain.pop("symbol", None)
    symbol = told.get("symbol") or next((name for name in names if key(name) == "concode"), symbol)
    clocks = [("start", {"date": name}) for name in starts[:1]]
    clocks += [("published", {"date": name}) for name in published[:1]] + [("date", plain)] * bool(plain)
    clocks += [("period", {"date": name}) for name in periods[:1]]
    if not (symbol and clocks):  # then the values must tell
        fields = (clocks[0][1] if clocks else {}) | ({"symbol": symbol} if symbol else {})
        found = with_keys(raw, Layout("bars", fields), ReadOptions()).fields
        words = [column.name for column in raw.frame if _holds_words(column)]
        guesses = filter(None, [found.pop("symbol", None), *words])
        symbol = symbol or next((n for n in guesses if symbols_in(raw, n, symbols).count()), None)
        guess = found.get("date")
        if symbol and guess and guess not in dates and raw.frame[symbol].is_unique().all():
            # In a plain list, numbers that could be serials or epochs are shares or market values.
            found = {} if is_number(raw.frame[guess]).all() else found
        clocks = clocks or [("date", found)] * bool(found and not ends)
    meaning, known = clocks[0] if clocks else ("date", {})
    period = clocks[-1][1] if meaning == "published" and len(clocks) > 1 else {}
    if ends:
        meaning, period = "start", {"date": ends[0]}
    taken = {symbol, *published, *periods, *ends, *(name for _, clock in clocks for name in clock.values())}
    return Keys(
        symbol,
        known,
        period,
        meaning,
        [name for name in dates if name not in taken],
        [name for name in names if name not in taken and name not in dates and not _counts_rows(name)],
    )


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
        if missed.any() and (wrong := missed & ~is_no_date(cells)).any():
            raise raw.fault(cells, wrong, "is not a date. Mend the cell.")
    except InputError:
        if not options.date_format:
            raise
        # The format may be meant for the prices alone.
        return times_in(raw, fields, replace(options, date_format=None), needed)
    table = times.wall.cast(pl.Datetime("us")).to_frame("timestamp")
    return table if times.offset is None else table.with_columns(utc_offset=times.offset)
