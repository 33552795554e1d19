"""Put the times of several zones on one clock, and daily bars on their local dates.

The clock shows the earliest row's offset from UTC. It follows a change to or from summer time that falls in
a pause of trading, so that an exchange's hours stay the same all year. Once a row has come in another offset
at any other time, the clock keeps its offset for good. The rule looks only backwards, as a stream must.
"""

import re
from dataclasses import replace
from datetime import timedelta, timezone, tzinfo
from functools import cache
from zoneinfo import ZoneInfo, available_timezones

import numpy as np
import polars as pl

from tapecast.errors import InputError, option
from tapecast.market.exchanges import instrument
from tapecast.market.market import MINUTE_MS, Kind, Zones, offset_name

_EVENING = 11  # Auckland's summer midnight, in hours of UTC
_PAUSE_MS = 12 * 60 * MINUTE_MS
_OFFSET = re.compile(r"(?:UTC|GMT)?([+-])(0?\d|1[0-4])(?::?([0-5]\d))?")
_TIME, _SYMBOL, _UTC_OFFSET = pl.col("timestamp"), pl.col("symbol"), pl.col("utc_offset")
_INSTANT = _TIME - pl.duration(minutes=_UTC_OFFSET)


@cache
def parse_zone(text: str) -> str:
    """A zone's name, or an offset as +09:00."""
    if offset := _OFFSET.fullmatch(text.upper()):
        return f"{offset[1]}{int(offset[2]):02}:{offset[3] or '00'}"
    if name := next((name for name in available_timezones() if name.lower() == text.lower()), None):
        return name
    raise InputError(
        f"{option('--timezone')} {text!r} is not a zone. Write one such as America/New_York, UTC or +09:00."
    )


@cache
def tzinfo_of(zone: str) -> tzinfo:
    return timezone(timedelta(minutes=offset_minutes(zone))) if zone[0] in "+-" else ZoneInfo(zone)


def offset_minutes(offset: str) -> int:
    return int(offset[0] + "1") * (int(offset[1:3]) * 60 + int(offset[4:]))


def shown_in(instants: pl.Expr, zone: str) -> pl.Expr:
    """Times in UTC, as a zone's clocks show them."""
    if zone[0] in "+-":
        return instants + timedelta(minutes=offset_minutes(zone))
    return instants.dt.convert_time_zone(zone).dt.replace_time_zone(None)


def _in_utc(times: pl.Expr, zone: str, ambiguous: pl.Expr) -> pl.Expr:
    """Null for a time that the zone skips."""
    if zone[0] in "+-":
        return times - timedelta(minutes=offset_minutes(zone))
    return shown_in(times.dt.replace_time_zone(zone, ambiguous=ambiguous, non_existent="null"), "UTC")


def localized(table: pl.DataFrame, zones: dict[str, str], kind: Kind) -> pl.DataFrame:
    """These symbols' rows in their zones' local time, each with its `utc_offset`."""
    if zones and "utc_offset" not in table:
        table = table.with_columns(utc_offset=pl.lit(None, pl.Int16))
    # Autumn repeats an hour. A symbol's rows are in its second pass once their times have gone back.
    before = _TIME.shift()
    back = (before >= _TIME if kind == "bars" else before > _TIME) & (before - _TIME <= timedelta(hours=1))
    second_pass = back.fill_null(False).cum_max().over(_SYMBOL, _TIME.dt.truncate("1h"))
    ambiguous = pl.when(second_pass).then(pl.lit("latest")).otherwise(pl.lit("earliest"))
    for zone in sorted(set(zones.values())):
        there = _SYMBOL.is_in([symbol for symbol, own in zones.items() if own == zone])
        table = table.with_columns(
            instant=pl.when(there).then(pl.coalesce(_INSTANT, _in_utc(_TIME, zone, ambiguous)))
        )
        if len(skipped := table.filter(there, pl.col("instant").is_null())):
            raise InputError(
                f"{skipped['symbol'][0]} has a row at {skipped['timestamp'][0]}, a time that clocks in "
                f"{zone} skipped. Check {option('--timezone')}; times that ignore summer time take an "
                "offset, as -05:00."
            )
        local = shown_in(pl.col("instant"), zone)
        table = table.with_columns(
            timestamp=pl.coalesce(local, _TIME),
            utc_offset=pl.coalesce(
                (local - pl.col("instant")).dt.total_minutes().cast(pl.Int16), _UTC_OFFSET
            ),
        ).drop("instant")
    return table


def offset_samples(table: pl.DataFrame) -> pl.DataFrame:
    """The first and last instant of each hour and offset, which is all that `zones_of` needs."""
    instant = pl.col("instant")
    return (
        table.select(_UTC_OFFSET, instant=_INSTANT.dt.epoch("ms"))
        .drop_nulls()
        .group_by(_UTC_OFFSET, hour=instant // (60 * MINUTE_MS), maintain_order=True)
        .agg(first=instant.min(), last=instant.max())
        .unpivot(["first", "last"], index="utc_offset", value_name="instant")
    )


def zones_of(samples: pl.DataFrame) -> Zones:
    rows = samples.sort("instant", maintain_order=True).with_columns(before=pl.col("instant").shift())
    zones = Zones()
    changes = rows.filter(_UTC_OFFSET.ne_missing(_UTC_OFFSET.shift()))
    for instant, offset, before in changes.select("instant", "utc_offset", "before").iter_rows():
        if (zones := followed(zones, instant, offset, before)).fixed:
            break
    return zones


def followed(zones: Zones, instant_ms: int, offset: int, before_ms: int | None) -> Zones:
    """The clock after a row in this offset, given the instant of the row before it."""
    if zones.offsets:
        change = abs(offset - zones.offsets[-1][1])
        if zones.fixed or not change:
            return zones
        if change > 60 or before_ms is None or instant_ms - before_ms < _PAUSE_MS:
            return replace(zones, fixed=True)
    return replace(zones, offsets=(*zones.offsets, (instant_ms, offset)))


def on_one_clock(table: pl.DataFrame, zones: Zones) -> pl.DataFrame:
    """Without `utc_offset`. Rows that have none stay as written."""
    if "utc_offset" not in table:
        return table
    if zones.offsets:
        instants = table.select(_INSTANT.dt.epoch("ms").fill_null(0)).to_series().to_numpy()
        firsts, offsets = np.array(zones.offsets).T
        shown = offsets[(np.searchsorted(firsts, instants, "right") - 1).clip(0)]
        shift = pl.duration(minutes=pl.Series(shown) - _UTC_OFFSET)
        table = table.with_columns(timestamp=pl.coalesce(_TIME + shift, _TIME))
    return table.drop("utc_offset")


def zone_of(symbol: str) -> str | None:
    """The zone of the exchange that a symbol names outright."""
    found = instrument(symbol)
    return found.exchange.zone if found.exchange and found.exchange.close and not found.guessed else None


def on_local_dates(table: pl.DataFrame, given: dict[str, str]) -> tuple[pl.DataFrame, dict[str, str]]:
    """Without `utc_offset`, and with the zones that the rows or the user give.

    East of Greenwich a day begins on UTC's day before. In the west it begins later than UTC's, where a stamp
    at midnight is a plain date. So a bar stamped in UTC has the later of the two dates.
    """
    if "utc_offset" not in table:
        return table, given
    rows = table.filter(_UTC_OFFSET.is_not_null())
    written = rows.group_by("symbol").agg(_UTC_OFFSET.max(), utc=(_UTC_OFFSET == 0).all())
    in_utc = written.filter("utc")["symbol"]
    rows = rows.filter(_SYMBOL.is_in(in_utc.implode()))
    zones = _eastern(rows) | _round_the_clock(rows)
    zones |= {symbol: zone for symbol in in_utc if (zone := zone_of(symbol))}
    zones |= {symbol: offset_name(offset) for symbol, offset, utc in written.iter_rows() if not utc} | given
    for zone in {zones[symbol] for symbol in in_utc if symbol in zones}:
        there = _SYMBOL.is_in([symbol for symbol in in_utc if zones.get(symbol) == zone]) & (_UTC_OFFSET == 0)
        date = pl.max_horizontal(_TIME, shown_in(_TIME, zone)).dt.truncate("1d")
        table = table.with_columns(timestamp=pl.when(there).then(date).otherwise(_TIME))
    return table.drop("utc_offset"), dict(sorted(zones.items()))


def _round_the_clock(rows: pl.DataFrame) -> dict[str, str]:
    """The offsets in which candles that open on every day of the week run from midnight to midnight.

    OKX's open at 16:00 UTC, and so are dated on the next day, on which they end.
    """
    minutes = (_TIME - _TIME.dt.truncate("1d")).dt.total_minutes()
    found = rows.filter("at_start").group_by("symbol").agg(minutes.max(), days=_TIME.dt.weekday().n_unique())
    return {
        symbol: offset_name(24 * 60 * (opening >= 60 * _EVENING) - opening)
        for symbol, opening, days in found.iter_rows()
        if opening and days == 7
    }


def _eastern(rows: pl.DataFrame) -> dict[str, str]:
    """The offsets of symbols whose stamps fall on the evenings of Sunday to Thursday."""
    weekday, until_midnight = _TIME.dt.weekday(), _TIME.dt.truncate("1d") + timedelta(days=1) - _TIME
    evenings = rows.filter(_TIME.dt.hour() >= _EVENING, _TIME.dt.truncate("15m") == _TIME)
    found = evenings.group_by("symbol").agg(
        offset=until_midnight.dt.total_minutes().max(),
        eastern=(weekday == 7).any() & ~weekday.is_in([5, 6]).any(),
    )
    return {symbol: offset_name(offset) for symbol, offset, _ in found.filter("eastern").iter_rows()}
