"""Which trading day a step belongs to, and which days count when data is split."""

from dataclasses import replace

import numpy as np

from tapecast.market.exchanges import instrument
from tapecast.market.market import DAY_MS, HOUR_MS, MINUTE_MS, Array, Market

_EVENING_MS = 17 * HOUR_MS
# The hours and weekdays at which futures' nights open: Chicago's, also in New York's time, and China's.
_NIGHTS = ((17, "1111001"), (18, "1111001"), (21, "1111100"))
# Shares of a usual day's steps, below which a day does not count. Data often begins or ends in mid-day.
_STUB, _STUB_AT_EDGE = 0.1, 0.4

Before = tuple[int, int]  # the step before, in milliseconds, and its trading day, in days since 1970


def with_trading_days(market: Market, *, named: bool = False, before: Before | None = None) -> Market:
    """A step at midnight closes the day before, unless it follows a break.

    A session that opens in the evening belongs to the next weekday. If the source has `named` its trading
    days, they are in `market.days` already.
    """
    if market.clock.daily:
        return market
    times = market.times.astype(np.int64)
    days = (times - ~market.starts) // DAY_MS
    if named:
        given = market.days.astype(np.int64)
        days = np.where(given > times // DAY_MS, given, days)
    elif market.starts.any():
        pause = np.diff(times, prepend=before[0] if before else times[0])
        # Futures that trade round the clock pause for an hour, and open again on the hour.
        on_the_hour = times % HOUR_MS <= max(market.clock.step_ms, MINUTE_MS)
        after_pause = pause >= np.where(on_the_hour, 55 * MINUTE_MS + market.clock.step_ms, 4 * HOUR_MS)
        if not before:
            after_pause[0] = _opens_a_night(market)
        evening = market.starts & after_pause & (times % DAY_MS >= _EVENING_MS)
        tomorrow = (days[evening] + 1).astype("datetime64[D]")
        days[evening] = np.busday_offset(tomorrow, 0, "forward").astype(int)
    if before:
        days = np.maximum(days, before[1])
    return replace(market, days=np.maximum.accumulate(days).astype("datetime64[D]"))


def _opens_a_night(market: Market) -> bool:
    """Whether the data begins at a night session's usual opening hour."""
    day, time = np.divmod(int(market.times[0].astype(np.int64)), DAY_MS)
    return any(
        -MINUTE_MS <= time - hour * HOUR_MS <= min(max(market.clock.step_ms, MINUTE_MS), HOUR_MS)
        and np.is_busday(np.datetime64(int(day), "D"), weekdays)
        for hour, weekdays in _NIGHTS
    ) and all(instrument(symbol).kind != "crypto" for symbol in market.symbols)


def last_step(market: Market) -> Before:
    return market.times.view(np.int64).item(-1), market.days.view(np.int64).item(-1)


def day_edges(days: Array, starts: Array) -> Array:
    """The first step of each trading day, and then the number of steps. A few stray steps are no day."""
    opens = np.unique(days, return_index=True)[1]
    sizes = np.diff(opens, append=len(days))
    share = sizes / np.quantile(sizes, 0.5, weights=sizes, method="inverted_cdf")
    stub = share < _STUB
    stub[[0, -1]] = share[[0, -1]] < _STUB_AT_EDGE
    # A stub joins the day before it, unless it runs on into the next.
    leads_in = stub[:-1] & ~starts[opens[1:]] & starts[opens[:-1]]
    keep = ~stub | np.append(leads_in, False)
    keep[1:] &= ~leads_in
    keep[: np.argmin(stub) + 1] = False
    return np.concatenate([[0], opens[keep], [len(days)]])
