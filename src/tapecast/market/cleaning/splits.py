"""How many shares one share has become overnight: as the data states it, or as a gap shows it.

A dividend counts as a small split. Ratios here are logarithms, so that 0 means none.
"""

import math
from typing import Any

import numpy as np

from tapecast.jit import kernel
from tapecast.market.cleaning.records import Bar, Evidence

# In data that is adjusted already, a previous close differs from the close before it by rounding.
ROUNDING = 0.0005
_RETURN_ROUNDING = 1e-6
# Real gaps are often as large as a split below this ratio, so the data's word that there was none holds.
_SMALL_SPLIT = math.log(1.45)
_LARGE_SPLIT = math.log(1.9)  # a gap alone makes a split only beyond this
_WHOLE = [2, 3, 4, 5, 6, 7, 8, 10, 12, 15, 20, 25, 30, 40, 50, 100, 1000]
_USUAL_RATIOS = np.log([1.2, 1.25, 1.3, 4 / 3, 1.4, 1.5, 1.6, 1.8, 2.5, *_WHOLE, *(1 / n for n in _WHOLE)])
_PRICE_LIMITS = (0.8, 0.7)  # those that lie near a usual ratio
_CALM_RANGE, _CALM_TURNOVER = 3.5, math.log(3)  # against the usual
_PENNIES = 0.25  # below this, a price of one digit moves by a usual ratio with each tick
_LARGE = 0.15  # a ratio that no ordinary gap hides
_DAYS_OF_DOUBT = 3


@kernel
def stated_split(bar: Bar, state: Any, overnight: bool) -> tuple[float, int]:
    """The first stated ratio that the bar's prices do not contradict, and its `Evidence`."""
    gap = math.log(bar.open / state.close)
    if bar.growth > 0 and not state.lost_day:
        ratio = math.log(bar.growth * state.close / bar.close)
        return ratio if abs(ratio) > _RETURN_ROUNDING else 0.0, Evidence.STATED_RETURN.value
    if bar.adj_close > 0 and state.adj_ratio:
        ratio = math.log(bar.adj_close / bar.close / state.adj_ratio)
        if not _opens_gap(ratio, gap):
            return ratio, Evidence.ADJUSTED_CLOSE.value
    if bar.contract and state.contract and bar.contract != state.contract:
        return -gap, Evidence.CHANGE_OF_CONTRACT.value
    if not overnight:
        return 0.0, Evidence.NONE.value

    by_close, by_factor = _by_previous_close(bar, state), _by_factor(bar, state)
    # A dividend cannot fall on every day. Such a column is on another scale than the prices, or is no factor.
    believed = abs(gap + by_close) < abs(gap) if state.rows == 1 else not state.doubt
    if abs(by_close) > ROUNDING and _holds(by_close, gap, believed):
        return by_close, Evidence.PREVIOUS_CLOSE.value
    agrees = abs(by_close) <= ROUNDING
    if abs(by_factor) > 0:
        # Some vendors have applied the factor already. The gaps show that, as does the previous close.
        support = state.factor_support + gap**2 - (gap + by_factor) ** 2
        believed = support > (state.usual_range / 2) ** 2 * (1 if agrees else -1) and not state.factor_doubt
        if _holds(by_factor, gap, believed and abs(by_factor) < _LARGE):
            return by_factor, Evidence.ADJUSTMENT_FACTOR.value
    if agrees:
        return 0.0, Evidence.PREVIOUS_CLOSE.value
    return 0.0, Evidence.ADJUSTMENT_FACTOR.value if by_factor == 0 else Evidence.NONE.value


@kernel
def remember_statements(bar: Bar, state: Any, overnight: bool) -> None:
    """Call this for a bar that is kept, while the state still holds the close before it."""
    if overnight and state.rows:
        by_close, by_factor = _by_previous_close(bar, state), _by_factor(bar, state)
        state.doubt = _DAYS_OF_DOUBT if abs(by_close) > ROUNDING else max(state.doubt - 1, 0)
        state.factor_doubt = _DAYS_OF_DOUBT if abs(by_factor) > ROUNDING else max(state.factor_doubt - 1, 0)
        if abs(by_factor) > 0:
            gap = math.log(bar.open / state.close)
            state.factor_support += gap**2 - (gap + by_factor) ** 2
    if bar.adj_close > 0:
        state.adj_ratio = bar.adj_close / bar.close
    if bar.adj_factor > 0 and (overnight or not state.rows):
        state.adj_factor = bar.adj_factor
    state.contract, state.lost_day = bar.contract or state.contract, False


@kernel
def apparent_split(bar: Bar, before: float, state: Any) -> float:
    """The usual ratio that an extraordinary gap from `before` matches; 0 if there is none."""
    gap = math.log(bar.open / before)
    if abs(gap) < max(_LARGE, 4 * state.usual_range, 8 * state.usual_gap, 2 * state.move, state.largest_move):
        return 0.0
    digits = before / 10.0 ** math.floor(math.log10(before) + 1e-9)
    if max(bar.open, before) < _PENNIES and abs(digits - round(digits)) < 1e-6:
        return 0.0
    if math.log(bar.high / bar.low) > abs(gap) / 2 or _at_limit(bar, before):
        return 0.0
    ratio = float(_USUAL_RATIOS[np.argmin(np.abs(_USUAL_RATIOS + gap))])
    return ratio if abs(gap + ratio) <= 0.01 + 2.5 * state.usual_gap + 0.02 * abs(gap) else 0.0


@kernel
def is_clear_split(bar: Bar, ratio: float, volume: float, state: Any) -> bool:
    """Whether a gap at this ratio leaves little doubt: it is large, and the range and turnover are calm."""
    span = math.log(bar.high / bar.low)
    calm = span > 0 and span <= _CALM_RANGE * max(state.usual_range, state.usual_gap)
    # Some vendors adjust the volume and not the prices, so after a reverse split it need not have fallen.
    fitting = volume - max(ratio, 0) <= _CALM_TURNOVER
    return bool(abs(ratio) > _LARGE_SPLIT and calm and fitting)


@kernel
def is_denied(bar: Bar, ratio: float, evidence: int) -> bool:
    """Whether to believe data that states no split. Vendors do miss some, which a large gap then shows."""
    closes_alone = bar.high == bar.low and not bar.volume
    return bool(evidence != Evidence.NONE.value and (0 < ratio < _SMALL_SPLIT or closes_alone))


@kernel
def _at_limit(bar: Bar, before: float) -> bool:
    """Whether the day opened or closed at its low, and that is a daily price limit."""
    distance = min(abs(bar.low / before - _PRICE_LIMITS[0]), abs(bar.low / before - _PRICE_LIMITS[1]))
    return bool(min(bar.open, bar.close) == bar.low and distance < 0.004)


@kernel
def _by_previous_close(bar: Bar, state: Any) -> float:
    return math.log(state.close / bar.prev_close) if bar.prev_close > 0 and not state.lost_day else np.nan


@kernel
def _by_factor(bar: Bar, state: Any) -> float:
    return math.log(bar.adj_factor / state.adj_factor) if bar.adj_factor > 0 and state.adj_factor else np.nan


@kernel
def _holds(ratio: float, gap: float, believed: bool) -> bool:
    """A ratio that is believed must not open a gap. Any other must be large, and close most of one."""
    return (
        not _opens_gap(ratio, gap) if believed else abs(ratio) >= _LARGE and abs(gap + ratio) < abs(gap) / 2
    )


@kernel
def _opens_gap(ratio: float, gap: float) -> bool:
    return abs(gap + ratio) > abs(gap) + _LARGE
