"""How far ahead to forecast, and from which rows."""

from collections.abc import Sequence

import numpy as np

from tapecast.errors import InputError
from tapecast.market.durations import format_duration, parse_horizon
from tapecast.market.market import Array, Market

BOOK_HISTORY = 130  # steps that a book needs behind it before any model forecasts it
MAX_HORIZONS = 16

Horizon = int | str | Sequence[int | str] | None


def forecastable(market: Market) -> Array:
    """The rows that get a forecast. It depends on the past alone."""
    ready = market.two_sided & (market.age >= BOOK_HISTORY) if market.kind == "book" else market.present
    return ready & market.eligible


def horizon_steps(horizon: Horizon, market: Market) -> tuple[int, ...]:
    """Horizons as users give them (100, "5m", "10,1m" or a list), in steps of the market's clock."""
    step_ms = market.clock.step_ms
    if horizon is None:
        return (max(1, round(300_000 / step_ms)),) if market.kind == "book" else (1,)
    parts = [part for one in np.atleast_1d(np.array(horizon, dtype=object)) for part in str(one).split(",")]
    steps = {parse_horizon(part, step_ms) for part in parts}
    if not 0 < len(steps) <= MAX_HORIZONS:
        raise InputError(f"--horizon takes 1 to {MAX_HORIZONS} horizons, not {len(steps)}.")
    return tuple(sorted(steps))


def check_reach(market: Market, reach: int) -> None:
    """Refuse data in which no row has both its history and its outcome."""
    if not market.two_sided.any():
        raise InputError("No book has both a bid and an ask, so none can be forecast. Check the columns.")
    if market.kind == "book":
        longest, history = int(market.age.max(initial=0)), BOOK_HISTORY
    else:
        longest, history = int(np.diff(np.flatnonzero(np.append(market.starts, True))).max(initial=0)), 1
    if longest < history + reach:
        window = f"a window of {history} steps and " if history > 1 else ""
        option = "--every" if history > 1 and longest <= history else "--horizon"
        raise InputError(
            f"Too few rows: the longest unbroken stretch has {longest:,} steps of "
            f"{format_duration(market.clock.step_ms)}, and {window}a horizon of {reach:,} need "
            f"{history + reach:,}. Give longer stretches, or a shorter {option}."
        )
