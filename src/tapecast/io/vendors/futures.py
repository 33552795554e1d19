"""Futures feeds, which date a night session by its trading day, and Zhengzhou's, which does not."""

import polars as pl

from tapecast.io.columns import Layout, key
from tapecast.io.dates import DAY, HOUR, SECOND
from tapecast.io.raw import Raw

_EVENING, _MORNING = 18 * HOUR, 6 * HOUR
# No other exchange has one digit for the year.
_ZHENGZHOU = r"^[A-Z]{2}\d{3}([CP]\d+)?$|(?i:CZCE|XZCE|\.ZCE$)"


def is_ctp(layout: Layout) -> bool:
    fields = layout.fields
    updated = key(fields["timestamp"]) in ("updatetime", "最后修改时间")
    return updated and fields.get("trading_day") == fields["date"]


def evening_comes_first(symbols: pl.Series | None, days: pl.Series, time_of_day: pl.Series) -> bool:
    """Whether, in a file that runs forwards, a date's evening rows stand before its morning rows."""
    if not (time_of_day >= _EVENING).any():
        return False
    time, before = pl.col("time"), pl.col("time").shift().over("symbol", "day")
    rows = pl.DataFrame({"day": days, "time": time_of_day}).with_columns(symbol=symbols)
    back = rows.select(time, before=before).filter(time < pl.col("before"))
    rises = rows.select((time > before).sum()).item()
    return 0 < len(back) < rises / 2 and (back["before"] >= _EVENING).all() and (back["time"] < DAY / 2).all()


def session_times(
    raw: Raw, symbols: pl.Series | None, days: pl.Series, time_of_day: pl.Series
) -> tuple[pl.Series, pl.Series]:
    """Each row's time and trading day. A night session opens on the weekday before its trading day."""
    evening = (time_of_day >= _EVENING).fill_null(False)
    small_hours = (time_of_day < _MORNING).fill_null(False)
    if symbols is None:
        symbols = pl.repeat(raw.symbol or "", len(days), eager=True)
    zhengzhou = symbols.cast(pl.String).str.contains(_ZHENGZHOU).fill_null(False)
    if zhengzhou.any():
        own = (values.filter(zhengzhou) for values in (symbols, days, time_of_day))
        if not evening_comes_first(*own) and not _has_earlier_action_day(raw, zhengzhou):
            next_weekday = days + 1 + 2 * ((days + 3) % 7 == 4).cast(pl.Int64)
            days = next_weekday.zip_with(zhengzhou & evening, days)
        time_of_day = _with_half_seconds(symbols, time_of_day, zhengzhou)
    eve = days - 1 - 2 * ((days + 3) % 7 == 0).cast(pl.Int64)
    dates = (eve + small_hours.cast(pl.Int64)).zip_with(evening | small_hours, days)
    return dates * DAY + time_of_day, days


def _has_earlier_action_day(raw: Raw, rows: pl.Series) -> bool:
    """Some vendors mend Zhengzhou's trading day, and it then differs from the calendar's."""
    names = {key(name): name for name in raw.frame.columns}
    if not {"actionday", "tradingday"} <= names.keys():
        return False
    action, trading = (raw.frame[names[name]].cast(pl.String) for name in ("actionday", "tradingday"))
    return bool((rows & (action < trading)).any())


def _with_half_seconds(symbols: pl.Series, time_of_day: pl.Series, zhengzhou: pl.Series) -> pl.Series:
    """Zhengzhou stamps both ticks of a second alike. One that follows another came in its second half."""
    time = pl.col("time")
    second = (time // SECOND).rle_id()
    follows = ~pl.struct("symbol", second).is_first_distinct() | (time.cum_max().over(second) > time)
    moved = follows & zhengzhou & (time % SECOND == 0)
    rows = pl.DataFrame({"symbol": symbols, "time": time_of_day})
    return rows.select(time + SECOND // 2 * moved.cast(pl.Int64)).to_series()
