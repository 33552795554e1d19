"""The price at which a forecast made at a bar's close can be traded."""

from dataclasses import replace

import numpy as np

from tapecast.market.exchanges import instruments
from tapecast.market.market import Array, Market
from tapecast.market.vwap import true_vwap

# Real opens often equal the last close by chance, but not this many times in a row while the price moves.
STALE_STREAK = 20
STALE_SHARE = 0.02  # of a symbol's bars
# Nor, where the other opens gap, on more bars than this share plus so many times the share of flat closes.
_BY_CHANCE, _PER_FLAT_CLOSE = 0.15, 10
# Shares of a usual move: a real gap, and what rounding leaves between a daily close and its copy.
_REAL_GAP, _ROUNDING = 0.2, 0.01
# A bounce between bid and ask matters if the gap undoes this share of the last bar's move, or beside copies.
_WIDE_BOUNCE, _SOME_COPIES = 0.08, 0.1
_MOSTLY = 0.9


def as_traded(entry: str, market: Market) -> tuple[str, Market]:
    """The entry at which forecasts made for this one can be traded, and the bars to take its prices from.

    A symbol with stale opens has its bars cut down to their closes. If most have, all trade at the close.
    """
    entry = "next-vwap" if entry == "close" else entry
    if not (stale := stale_opens(market, entry)).any():
        return entry, market
    if 2 * stale.sum() > market.present.any(0).sum():
        return "next-close", market
    cut = {name: np.where(stale, market.price, market.fields[name]) for name in ("open", "high", "low")}
    return entry, replace(market, fields={**market.fields, **cut})


def for_training(market: Market) -> Market:
    """The same bars, with VWAPs that a later split leaves alone, though it makes their prices adjusted."""
    return replace(market, fields={**market.fields, "vwap": true_vwap(market.fields, exact=False)})


def stale_opens(market: Market, entry: str = "next-vwap") -> Array:
    """For each symbol, whether its price at this entry rests on opens that nobody could trade at."""
    exposed = np.asarray(market.present.any(0) & (entry != "next-close"))
    if entry == "next-vwap" and not market.closes_only:
        exposed &= (~np.isnan(market.vwap)).sum(0) <= _MOSTLY * market.present.sum(0)
    for column, instrument in enumerate(instruments(market.symbols, market.notes.get("exchange"))):
        if exposed[column]:
            opens, closes = (
                market.fields[name][market.present[:, column], column] for name in ("open", "close")
            )
            exposed[column] = _is_stale(opens, closes, market.clock.daily and instrument.kind != "crypto")
    return exposed


def _is_stale(opens: Array, closes: Array, pauses: bool) -> bool:
    """Whether opens are missing, copy the last close, or may share its bounce between bid and ask.

    Without pauses between bars, a tick is all that a real open gaps by.
    """
    moves, gaps, days = np.log([closes[1:] / closes[:-1], opens[1:] / closes[:-1], closes[:-1] / opens[:-1]])
    if not (moved := np.abs(moves) > 0).any():
        return False
    usual = np.median(np.abs(moves[moved]))
    rounding = _ROUNDING * usual if pauses else 1e-9
    if np.mean(np.abs(moves - gaps)[moved] > rounding) < 1 - _MOSTLY:  # a missing open repeats its own close
        return True
    real = np.abs(gaps[moved]) > rounding
    copies, streaks = 1 - real.mean(), np.diff(np.flatnonzero(np.concatenate([[True], real, [True]]))) - 1
    if streaks[streaks >= min(STALE_STREAK, len(real))].sum() > STALE_SHARE * len(real):
        return True
    chance = _BY_CHANCE + _PER_FLAT_CLOSE * np.mean(np.abs(moves) <= rounding) + 1 / np.sqrt(len(real))
    if copies > chance and np.median(np.abs(gaps[moved][real])) > _REAL_GAP * usual:
        return True
    gaps, days = (np.nan_to_num(values).clip(-4 * usual, 4 * usual) for values in (gaps, days))
    undone = -gaps * days
    bounces = undone.sum() > 3 * np.linalg.norm(undone)  # standard errors
    return bool(bounces and (undone.sum() > _WIDE_BOUNCE * days @ days or copies > _SOME_COPIES))
