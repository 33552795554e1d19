"""Whether the data's last day is fit to place orders on."""

import os
from datetime import UTC, date, datetime, time, timedelta
from pathlib import Path
from typing import Any

import numpy as np

from tapecast.errors import InputError, option
from tapecast.experiments.daily.folder import Setup, State
from tapecast.market.market import Market
from tapecast.market.time.calendars import USUAL_CLOSE, closings, next_trading_day
from tapecast.market.time.zones import tzinfo_of
from tapecast.names import listed

_REPLAY = timedelta(days=30)  # data that ends further from today is history or a simulation, and no feed
_SAME_EVENING = timedelta(hours=20)
_LEAST_SHARE = 0.9  # of the symbols of the day before
_VOLUME_DAYS = 10


class FeedError(InputError):
    """The data is stale, incomplete or unfinished."""


def now() -> datetime:
    return datetime.now(UTC)


def symbols_quoted(market: Market, step: int) -> int:
    return int((market.eligible & ~market.filled)[step].sum())


def is_current(market: Market) -> bool:
    return abs(now() - _close(market, market.days[-1].item())) < _REPLAY


def fault_of(market: Market, setup: Setup, state: State | None, issued: Path, holdings: Any) -> str | None:
    """`issued` holds the orders after the data's last day, if they have been written."""
    day, recent = market.days[-1].item(), market.steps(max(len(market) - _VOLUME_DAYS - 1, 0), len(market))
    files = filter(os.path.exists, market.notes.get("files", ()))
    saved, close = max(map(os.path.getmtime, files), default=now().timestamp()), _close(market, day)
    if saved < close.timestamp() and close - now() < _REPLAY:
        return f"The bar of {day} is unfinished, unless its market needs another {option('--timezone')}."
    following = next_trading_day(market.days)
    missed = _close(market, following.item())
    if missed < now() and (_is_old(issued) or now() - missed < _REPLAY or (state and state.live)):
        holiday = f" If {following} was a holiday, {issued} still stands." * issued.exists()
        return f"The data is stale: it ends on {day}.{holiday}"
    count, usual = symbols_quoted(recent, -1), max(symbols_quoted(recent, -2), state.symbols if state else 0)
    if count < _LEAST_SHARE * usual and usual - count >= min(2, usual / 2):
        return f"Only {count:,} of {usual:,} symbols have a new bar on {day}."
    volume = np.ma.masked_invalid(recent.fields["volume"])
    shares = (volume[-1] / volume[:-1].min(axis=0)).compressed()
    if len(shares) and np.median(shares) < min(0.8, len(shares) ** 0.5 / 4):  # few symbols vary more
        return f"The bar of {day} looks unfinished: its volume is far below that of any recent day."
    if state and len(market) < state.steps / 2:
        return f"The data has {len(market):,} days, and had {state.steps:,}. Give all of its history."
    lacking = set(state.account.positions if state else ()) - set(market.symbols)
    lacking |= {name for name in setup.fitting.market or () if not market.select([name]).present[-1].any()}
    if lacking:
        return f"The data lacks {listed(sorted(lacking))}, which the account or the model needs."
    ordered = state and any(own.order for own in state.account.positions.values())
    if ordered and not issued.exists() and _is_old(holdings):
        return f"{holdings} is stale: it was saved before the last orders could fill."
    return None


def _is_old(file: Any) -> bool:
    saved = isinstance(file, str | Path) and os.path.exists(file)
    return saved and os.path.getmtime(file) < (now() - _SAME_EVENING).timestamp()


def _close(market: Market, day: date) -> datetime:
    """When the last of the day's bars ends. A market that nothing names keeps this machine's time."""
    known = set(filter(None, closings(market)))
    ends = ((datetime.combine(day, time()) + hour).replace(tzinfo=tzinfo_of(zone)) for zone, hour in known)
    return max(ends, default=(datetime.combine(day, time()) + USUAL_CLOSE).astimezone())
