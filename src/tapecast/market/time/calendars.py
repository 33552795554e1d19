"""When markets are open: their hours, their closes and their weekdays."""

import calendar
import re
from collections.abc import Sequence
from datetime import UTC, datetime, time, timedelta
from typing import Any

import numpy as np
import polars as pl

from tapecast.io.columns import Layout, key
from tapecast.market.exchanges import MAINLAND, Instrument, instrument, instruments
from tapecast.market.market import Array, Market
from tapecast.market.time.zones import tzinfo_of

USUAL_CLOSE = timedelta(hours=16)
_SHANGHAI_CLOSING_AUCTION = datetime(2018, 8, 20)
_RARELY = 0.2  # of a symbol's attendance on its best weekday
_FEWEST_MISSED = 3  # fewer may be holidays
_RECENT_DAYS = 60


def next_trading_day(days: Array, ahead: int | Array = 1) -> Any:
    """The date so many trading days after the last of these. Holidays are unknown."""
    return np.busday_offset(days[-1], ahead, "backward", weekmask=trading_weekdays(days))


def trading_days_a_year(days: Array) -> int:
    return {7: 365, 6: 312}.get(int(trading_weekdays(days).sum()), 252)


def trading_weekdays(days: Array) -> Array:
    """NumPy's `weekmask` of the latest days. Monday to Friday count until three weeks show otherwise."""
    counts = np.bincount(_weekday(np.unique(days)[-_RECENT_DAYS:]), minlength=7)
    return (4 * counts > counts.max()) | ((np.arange(7) < 5) & (counts.max() < _FEWEST_MISSED))


def _weekday(days: Array) -> Array:
    return (days.astype(int) + 3) % 7  # Monday is 0, and 1970 began on a Thursday


def closings(market: Market) -> list[tuple[str, timedelta] | None]:
    """Each daily bar's zone, and how long after its date's local midnight it ends, if anything says."""
    found = instruments(market.symbols, market.notes.get("exchange"))
    return list(map(_closing, found, map(market.zones.symbols.get, market.symbols)))


def _closing(found: Instrument, zone: str | None) -> tuple[str, timedelta] | None:
    exchange = found.exchange
    if exchange is None or (zone and found.guessed and zone != exchange.zone):
        return (zone, USUAL_CLOSE) if zone else None
    if exchange.close is None:
        return zone or exchange.zone, timedelta(days=1)
    return exchange.zone, timedelta(hours=exchange.close.hour, minutes=exchange.close.minute)


def early_closers(market: Market) -> tuple[str, ...]:
    """Symbols whose daily bar ends before that of another on the same date.

    A step is known once its last bar has ended. By then their close is past, so it cannot be traded.
    """
    if not market.clock.daily:
        return ()
    midnight, ends = datetime.combine(market.days[-1].item(), time()), {}
    for symbol, found in zip(market.symbols, closings(market), strict=True):
        if found:
            ends[symbol] = (midnight + found[1]).replace(tzinfo=tzinfo_of(found[0])).astimezone(UTC)
    last = max(ends.values(), default=None)
    return tuple(symbol for symbol, end in ends.items() if last and end < last)


def calendar_warning(symbols: Sequence[str], days: Array, present: Array) -> str | None:
    """Which rows go unscored, if the symbols trade on different weekdays."""
    weekday = _weekday(days)
    listed = np.logical_or.accumulate(present) & np.logical_or.accumulate(present[::-1])[::-1]
    kept, offered = (
        np.stack([mask[weekday == day].sum(0) for day in range(7)]) for mask in (present, listed)
    )
    attendance = kept / np.maximum(offered, 1)
    best = attendance.max(0)
    skips = (attendance < _RARELY * best) & (offered >= _FEWEST_MISSED) & (best > 0.5)
    columns = np.flatnonzero(skips.any(0))
    if not len(columns):
        return None
    first = columns[0]
    lost = present[:-1, first] & skips[weekday[1:], first]
    eve = calendar.day_name[int(np.bincount(weekday[:-1][lost], minlength=7).argmax())]
    skipped = " or ".join(f"{calendar.day_name[int(day)]}s" for day in np.flatnonzero(skips[:, first]))
    others = f", and likewise for {len(columns) - 1:,} more of the symbols" if len(columns) > 1 else ""
    return (
        f"The symbols keep different weekdays. {symbols[first]} does not trade on {skipped}, so its rows "
        f"whose outcome falls then go unscored (one step ahead, its {eve}s){others}."
    )


def with_closed_hours(rows: pl.DataFrame, layout: Layout) -> pl.DataFrame:
    """Mainland Chinese feeds repeat a stale book through auctions, lunch and after the close: `closed`."""
    in_utc = "utc_offset" in rows and not (rows["utc_offset"] != 0).any()
    if layout.kind == "bars" or layout.canonical or in_utc:
        return rows
    chinese = (
        not "".join(layout.fields.values()).isascii() or key(layout.fields.get("symbol", "")) == "securityid"
    )
    found = {code: instrument(code) for code in rows["symbol"].unique()}
    codes = [
        code
        for code, one in found.items()
        if (one.exchange is MAINLAND and not one.guessed) or (chinese and re.fullmatch(r"\d{6}", code))
    ]
    if not codes:
        return rows
    symbol, stamp = pl.col("symbol"), pl.col("timestamp")
    shanghai = symbol.is_in([code for code in codes if found[code].symbol.endswith(".SH")])
    close = pl.when(shanghai & (stamp < _SHANGHAI_CLOSING_AUCTION)).then(time(15)).otherwise(time(14, 57))
    hour = stamp.dt.time()
    trading = hour.is_between(time(9, 30), time(11, 30)) | hour.is_between(time(13), close)
    return rows.with_columns(closed=symbol.is_in(codes) & ~trading)
