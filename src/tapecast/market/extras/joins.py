"""Give each step the rows of a joined table that were known by then."""

from collections.abc import Callable
from dataclasses import replace
from datetime import timedelta

import numpy as np
import polars as pl

from tapecast.errors import InputError
from tapecast.market.as_of import latest_rows
from tapecast.market.calendars import USUAL_CLOSE, closing
from tapecast.market.extras.tables import Keyed
from tapecast.market.market import DAY_MS, Array, Market
from tapecast.market.timing import Timing
from tapecast.market.zones import localized, on_one_clock, shown_in

# Given rows and their `timestamp`, the time from which they are known, returns them changed.
Change = Callable[[pl.DataFrame], pl.DataFrame]

_TIME = pl.col("timestamp")
_DAY = timedelta(days=1)
_DAILY_LIFE_MS = 10 * DAY_MS  # outlasts a week's holiday
_LONGEST_DELAY_MS = 200 * DAY_MS
_FIRST_LIFE_MS = 400 * DAY_MS


class Join:
    """A keyed table with each row's `timestamp` moved to when it was known, on the market's clock."""

    def __init__(self, table: Keyed, market: Market, timing: Timing, lag_ms: int) -> None:
        self.name, self.keys = table.name, [name for name in ("symbol", "timestamp") if name in table.rows]
        self.columns = [name[1:] for name in table.rows.columns if name.startswith("+")]
        rows = table.rows
        self.by_date = "timestamp" in rows and bool(
            rows.select(_TIME.dt.truncate("1d").eq(_TIME).all()).item()
        )
        if "timestamp" in rows:
            rows = rows.with_columns(_TIME + timedelta(milliseconds=lag_ms))
        rows = self._distinct(rows)
        if self.by_date:
            # A date's values are complete at its end. Only that day's own bar ends with it.
            rows = rows if market.clock.daily else rows.with_columns(_TIME + _DAY)
        elif "timestamp" in rows:
            rows = (
                _on_dates(rows, market) if market.clock.daily else self._on_clock(rows, market, timing, table)
            )
        self.rows = rows.drop("row", "period", "utc_offset", strict=False)

    def _distinct(self, rows: pl.DataFrame) -> pl.DataFrame:
        """In order. Of several periods published together or out of turn, only the latest counts."""
        keys = self.keys + [name for name in ("utc_offset", "period") if name in rows]
        rows = rows.sort(keys, maintain_order=True)
        again = pl.all_horizontal(pl.col(keys).eq_missing(pl.col(keys).shift()))
        values = pl.col(f"+{name}" for name in self.columns)
        clashes = rows.select(again & pl.any_horizontal(values != values.shift())).to_series().arg_true()
        if len(clashes):
            first, second = rows.slice(clashes[0] - 1, 2).rows(named=True)
            which = " on ".join(str(first[name]).removesuffix(" 00:00:00") for name in self.keys)
            raise InputError(
                f"{self.name}, rows {first['row']} and {second['row']}: two different values for {which}. "
                "Keep one, or add the column that tells them apart, such as symbol or publication_date."
            )
        if "period" in rows:
            latest = pl.col("period").cum_max()
            current = pl.col("period") == (latest.over("symbol") if "symbol" in rows else latest)
            rows = rows.filter(current.fill_null(True))
        return rows

    def _on_clock(self, rows: pl.DataFrame, market: Market, timing: Timing, table: Keyed) -> pl.DataFrame:
        owned = rows if "symbol" in rows else rows.with_columns(symbol=pl.lit(""))
        owned = localized(owned, timing.timezone.of(owned["symbol"].unique().to_list()), "book")
        zoned = "utc_offset" in owned
        if (zoned and not market.zones.offsets) or (not zoned and market.zones.fixed):
            raise InputError(
                f"The times of {self.name} {'have a' if zoned else 'have no'} zone, unlike the data's, so "
                "they cannot be compared. Name the missing zone with --timezone."
            )
        owned = on_one_clock(owned, market.zones)
        if timing.moved and not table.published:  # values made from those bars are stamped like them
            moved = pl.col("symbol").is_in([*timing.moved, ""])
            owned = owned.with_columns(
                _TIME + pl.duration(milliseconds=moved.cast(pl.Int64) * market.clock.step_ms)
            )
        return owned if "symbol" in rows else owned.drop("symbol")

    def values(self, market: Market, rows: pl.DataFrame, expiry_ms: int | None, *, expires: bool) -> Array:
        """`[step, symbol]`, from rows with the keys and a `value`. An empty cell says nothing."""
        rows = rows.drop_nulls("value")
        if "timestamp" not in rows:
            rows, expires = rows.with_columns(timestamp=market.times[0]), False
        times = _openings(market) if self.by_date and not market.clock.daily else market.times
        latest = latest_rows(
            replace(market, times=times), rows["timestamp"], rows.get_column("symbol", default=None)
        )
        values = np.append(rows["value"].to_numpy(), np.nan)[latest]
        if expires or expiry_ms is not None:
            known = rows["timestamp"].dt.epoch("ms").to_numpy()
            ends = np.append(known + (_lives(rows) if expiry_ms is None else expiry_ms), 0)
            values[ends[latest] < market.times.astype(np.int64)[:, None]] = np.nan
        return values


def _on_dates(rows: pl.DataFrame, market: Market) -> pl.DataFrame:
    """The date of the first daily bar that ends at or after each row's time."""
    closings = {closing(market, symbol) for symbol in market.symbols}
    shared = closings.pop() if len(closings) == 1 else ("UTC", timedelta(0))
    time, close = _TIME, shared[1] if shared else USUAL_CLOSE
    if "utc_offset" in rows:
        zone, close = shared or ("UTC", timedelta(0))
        instant = _TIME - pl.duration(minutes=pl.col("utc_offset"))
        time = pl.coalesce(shown_in(instant, zone), _TIME)
    return rows.with_columns(timestamp=(time - close - timedelta(microseconds=1) + _DAY).dt.truncate("1d"))


def _openings(market: Market) -> Array:
    """When each step's session opened. One that runs past midnight has not seen the end of its date."""
    opens = market.starts | np.append(True, market.days[1:] != market.days[:-1])
    return market.times[np.maximum.accumulate(np.where(opens, np.arange(len(market)), 0))]


def _lives(rows: pl.DataFrame) -> Array:
    """Three times the usual gap between the rows up to each, so that later rows cannot change it."""
    gap = _TIME.dt.epoch("ms").diff().replace(0, None).rolling_median(5, min_samples=1)
    usual = rows.select(_TIME, gap=gap.over("symbol") if "symbol" in rows else gap)
    # A symbol's first row goes by the other symbols' latest gap.
    usual = usual.select(
        pl.col("gap").forward_fill().over(pl.lit(0), order_by=[_TIME, pl.col("gap").is_null()])
    )
    gaps = usual.to_series().to_numpy()
    lives = np.minimum(3 * gaps, gaps + _LONGEST_DELAY_MS)
    lives = np.where(gaps > DAY_MS / 2, np.maximum(lives, _DAILY_LIFE_MS), lives)
    return np.nan_to_num(lives, nan=_FIRST_LIFE_MS).astype(np.int64)
