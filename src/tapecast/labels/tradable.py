"""The first price at which a forecast made at a bar's close can be traded."""

import numpy as np

from tapecast.labels.returns import ENTRIES
from tapecast.market.market import Market

# Real opens often equal a close by chance, but not this many times in a row while the price moves.
STALE_STREAK = 20
STALE_SHARE = 0.02  # of all bars


def tradable_entry(market: Market) -> str:
    """`next-open`, or `next-close` if opens are missing or merely copy a close, even for part of the bars."""
    stale = moving = 0
    for opens, closes, present in zip(market.fields["open"].T, market.price.T, market.present.T, strict=True):
        opens, closes = opens[present][1:], closes[present]
        moved = closes[1:] != closes[:-1]
        # Either close, but the same one throughout: a bar that moves by one tick opens at one of the two.
        for copied in (closes[:-1], closes[1:]):
            own = np.abs(opens / copied - 1)[moved] > 1e-9  # false for a missing open too
            streaks = np.diff(np.flatnonzero(np.concatenate([[True], own, [True]]))) - 1
            stale += streaks[streaks >= min(STALE_STREAK, len(own))].sum() if len(own) else 0
        moving += moved.sum()
    return "next-close" if stale > STALE_SHARE * moving else "next-open"


def traded_entry(entry: str, market: Market) -> str:
    """The entry that forecasts were made for if it can be traded, or else the first one that can."""
    if ENTRIES[entry].delay and ENTRIES[entry].field == "close":
        return entry
    first = tradable_entry(market)
    return entry if ENTRIES[entry].delay and first == "next-open" else first
