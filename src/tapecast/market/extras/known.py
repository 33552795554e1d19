"""The one rule for when a table's row was known, on a market's clock: for joins, forecasts and weights."""

from collections.abc import Mapping
from datetime import timedelta
from numbers import Real
from typing import Any

import numpy as np
import polars as pl

from tapecast.errors import InputError, option
from tapecast.io.columns import key
from tapecast.io.keyed import Keyed
from tapecast.market.by_symbol import BySymbol
from tapecast.market.market import DAY_MS, Array, Market
from tapecast.market.time.calendars import USUAL_CLOSE, closings
from tapecast.market.time.durations import format_duration, parse_duration
from tapecast.market.time.timing import Timing
from tapecast.market.time.zones import localized, on_one_clock, shown_in
from tapecast.read_options import Durations, ReadOptions

FOREVER_MS = 10**14
_TIME = pl.col("timestamp")
_DAY = timedelta(days=1)
_QUARTER_DAYS = 80


def by_date(table: Keyed) -> bool:
    times = table.rows.get_column("timestamp", default=None)
    return times is not None and bool((times.dt.truncate("1d") == times).all())


def by_period(table: Keyed) -> bool:
    """Whether its dates only label periods, whose values come out some time later.

    So do first days of months, and quarters' ends, which in a year of 52 weeks lie up to a week off.
    """
    if table.dates is None or table.meaning != "date":
        return table.meaning == "period"
    days = table.rows["timestamp"].dt.date().drop_nulls().unique()
    if len(days) < 2 or (days.dt.day() == 1).all():
        return len(days) > 1
    near_ends = ((days.dt.month_end() - days).dt.total_days() < 7) | (days.dt.day() <= 4)
    if near_ends.sum() < 0.9 * len(days):
        return False
    keys, gaps = table.rows.select("^(symbol|timestamp)$").unique(), _TIME.sort().diff().dt.total_days()
    return (
        keys.select((gaps.over("symbol") if "symbol" in keys else gaps).median()).item() or 0
    ) > _QUARTER_DAYS


def known_rows(table: Keyed, market: Market, options: ReadOptions, lag_ms: int | None) -> pl.DataFrame:
    """The dated rows, with `timestamp` moved to when each was known. A table of periods needs a lag."""
    if table.dates is None:
        return table.rows
    if lag_ms is None and by_period(table):
        raise InputError(
            f"{table.name} is dated by period ({table.dates!r}), so it does not say when its values were "
            f"known. Say how much later, as in {option('--lag')} 90d (0d if on those very dates), or name "
            f"the column that says so with {option('--column', 'publication_date=THEIRS')}."
        )
    refuse_minutes("--lag", lag_ms, table, market)
    rows = table.rows.drop_nulls("timestamp").with_columns(_TIME + timedelta(milliseconds=lag_ms or 0))
    if not by_date(table):
        rows = _on_dates(rows, market) if market.clock.daily else _on_clock(rows, market, options, table)
    elif not market.clock.daily:  # a date's values are complete at its end, as is only its daily bar
        rows = rows.with_columns(_TIME + _DAY)
    return rows.drop("utc_offset", strict=False)


def seen_from(market: Market, *, by_date: bool) -> Array:
    """A step sees what was known by this time. A session that runs past midnight has not ended its date."""
    if not by_date:
        return market.times
    opens = market.starts | np.append(True, market.days[1:] != market.days[:-1])
    return market.times[np.maximum.accumulate(np.where(opens, np.arange(len(market)), 0))]


def first_steps(times: pl.Series, market: Market, *, by_date: bool) -> Array:
    """The first step that sees each of `known_rows`' times, or the number of steps if none does."""
    seen = seen_from(market, by_date=by_date).astype("datetime64[us]")
    return np.searchsorted(seen, times.cast(pl.Datetime("us")).to_numpy())


def durations(flag: str, given: Durations) -> BySymbol:
    """`--lag` or `--expire`, in milliseconds, by the name of a table or a column."""
    return BySymbol(option(flag), _as_text(given), _milliseconds, key)


def refuse_minutes(flag: str, duration_ms: int | None, table: Keyed, market: Market) -> None:
    """`3m` is easily meant as three months, and as a lag it would then leak."""
    if (
        duration_ms
        and duration_ms < DAY_MS // 24
        and by_date(table)
        and (market.clock.daily or by_period(table))
    ):
        raise InputError(
            f"{option(flag)} {format_duration(duration_ms)} is too short: m means minutes. For months, give "
            "days."
        )


def _as_text(given: Any) -> Any:
    if isinstance(given, Mapping):
        return {name: _as_text(one) for name, one in given.items()}
    if isinstance(given, timedelta):
        return f"{given // timedelta(milliseconds=1)}ms"
    return str(given) if isinstance(given, Real) else given


def _milliseconds(text: str) -> str:
    if text.lower() == "never":
        return str(FOREVER_MS)
    return "0" if text.rstrip("dhms") == "0" else str(min(parse_duration(text), FOREVER_MS))


def _on_dates(rows: pl.DataFrame, market: Market) -> pl.DataFrame:
    """The date of the first daily bar that ends at or after each row's time. In doubt, the next date."""
    ends = set(closings(market))
    shared = ends.pop() if len(ends) == 1 else ("UTC", timedelta(0))
    time, close = _TIME, shared[1] if shared else USUAL_CLOSE
    if "utc_offset" in rows:
        zone, close = shared or ("UTC", timedelta(0))
        time = pl.coalesce(shown_in(_TIME - pl.duration(minutes=pl.col("utc_offset")), zone), _TIME)
    return rows.with_columns(timestamp=(time - close - timedelta(microseconds=1) + _DAY).dt.truncate("1d"))


def _on_clock(rows: pl.DataFrame, market: Market, options: ReadOptions, table: Keyed) -> pl.DataFrame:
    timing = Timing(options.stamps, options.timezone)
    owned = rows if "symbol" in rows else rows.with_columns(symbol=pl.lit(""))
    owned = localized(owned, timing.timezone.of(owned["symbol"].unique().to_list()), "book")
    zoned = "utc_offset" in owned
    if (zoned and not market.zones.offsets) or (not zoned and market.zones.fixed):
        raise InputError(
            f"The times of {table.name} {'have a' if zoned else 'have no'} zone, unlike the data's, so they "
            f"cannot be compared. Name the missing zone with {option('--timezone')}."
        )
    moved = [symbol for symbol, where in timing.stamps.of(market.symbols).items() if where == "start"]
    moved += market.notes.get("stamped_at_start", [])
    if moved and table.meaning != "published":  # values made from those bars are stamped like them
        steps = pl.col("symbol").is_in([*moved, ""]).cast(pl.Int64)
        owned = owned.with_columns(_TIME + pl.duration(milliseconds=steps * market.clock.step_ms))
    owned = on_one_clock(owned, market.zones)
    return owned if "symbol" in rows else owned.drop("symbol")
