"""Judge each bar: set it aside, or keep it and say what brings it to the scale of the earlier ones."""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from tapecast.jit import kernel
from tapecast.market.cleaning import splits
from tapecast.market.cleaning.faults import FEWEST_ROWS, HIGHEST_PRICE, LARGEST_MOVE, SETTLED_ROWS, Fault
from tapecast.market.cleaning.records import (
    BAR_VERDICT,
    CLOSE,
    CONFIRMED,
    HIGH,
    LOW,
    OPEN,
    SUSPENDED,
    VOLUME,
    Bar,
    Evidence,
)
from tapecast.market.market import DAY_MS, Array

OUTSIDE_RANGE = 0.05  # how far an open or a close may stray beyond the high and the low

# The plausible moves from one bar to the next. Heavy volume doubles them.
_MOVE, _MOVE_WITHIN_AN_HOUR, _LARGEST_MOVE = math.log(3), math.log(1.5), math.log(LARGEST_MOVE)
_HEAVY_VOLUME = math.log(3)
_QUIET_MOVE, _QUIET_MOVE_WITHIN_AN_HOUR, _QUIET_VOLUME = math.log(1.75), math.log(1.15), math.log(1.75)
_LONGEST_HOLIDAY_MS = 14 * DAY_MS
_HOUR_MS = 3_600_000
# A ticker may have passed to another company in a hole this long, if the price moved this far over it.
_HOLE_MS, _LONG_HOLE_MS, _MOVE_OVER_LONG_HOLE = 45 * DAY_MS, 370 * DAY_MS, math.log(1.2)
_OTHER_UNIT, _DAYS_IN_OTHER_UNIT = math.log(25), 5
_SMALLEST_LIMIT, _NEWS_DAY = 0.04, 0.09  # moves that explain a small volume, and a large one
_RATE = 0.08  # of the running means: a half-life of 8 days


def judge_bars(states: Array, symbols: ArrayLike, times: ArrayLike, bars: Array, *, daily: bool) -> Array:
    """The verdict on each column of `bars`, which are in time order for each symbol.

    A symbol is a position in `states`, which are updated. Unknown opens, highs and lows are filled in.
    """
    verdicts = np.zeros(bars.shape[1], BAR_VERDICT)
    _judge_all(states, np.array(symbols, np.int64), np.array(times, np.int64), bars, daily, verdicts)
    return verdicts


def supersedes(bar: Array, other: Array) -> Array:
    """Whether a bar is the full one of two for one time, and the other an earlier version or an odd lot."""
    covers = (bar[HIGH] >= other[HIGH]) & (bar[LOW] <= other[LOW])
    revises = (bar[OPEN] == other[OPEN]) & covers & (bar[VOLUME] > other[VOLUME])
    near = (other[HIGH] <= bar[HIGH] * (1 + OUTSIDE_RANGE)) & (other[LOW] >= bar[LOW] * (1 - OUTSIDE_RANGE))
    return np.asarray(revises | (near & (other[LOW] > 0) & (bar[VOLUME] > 50 * other[VOLUME])))


@kernel
def _judge_all(
    states: Array, symbols: Array, times: Array, bars: Array, daily: bool, verdicts: Array
) -> None:
    for row in range(len(times)):
        bar, state, verdict = _filled_in(bars[:, row]), states[symbols[row]], verdicts[row]
        verdict.fault = _own_fault(bar, state, daily) or _judge_move(bar, times[row], state, daily, verdict)
        if verdict.fault and verdict.fault != Fault.SUSPENDED.value:
            state.lost_day = True


@kernel
def _filled_in(bar: Array) -> Bar:
    # The close stands in for an unknown open: unlike the last close, it can still be traded.
    bar[OPEN] = bar[OPEN] or bar[CLOSE]
    if not (bar[HIGH] or bar[LOW]):
        bar[HIGH], bar[LOW] = max(bar[OPEN], bar[CLOSE]), min(bar[OPEN], bar[CLOSE])
    return bar[0], bar[1], bar[2], bar[3], bar[4], bar[5], bar[6], bar[7], bar[8], bar[9], bar[10]


@kernel
def _own_fault(bar: Bar, state: Any, daily: bool) -> int:
    highest, lowest = max(bar[OPEN], bar[CLOSE]), min(bar[OPEN], bar[CLOSE])
    # Vendors fill a day without trading with a flag, with zeros, or with the last close and no volume.
    stale = bar[CLOSE] == state.close and bar[HIGH] == bar[LOW] and state.has_traded and not bar[VOLUME]
    if bar[SUSPENDED] or not bar[CLOSE] or (daily and stale):
        return Fault.SUSPENDED.value
    if min(lowest, bar[HIGH], bar[LOW]) < 1 / HIGHEST_PRICE or max(highest, bar[HIGH]) >= HIGHEST_PRICE:
        return Fault.BAD_PRICE.value
    above, below = max(highest, bar[LOW]) / bar[HIGH], min(lowest, bar[HIGH]) / bar[LOW]
    return Fault.OUTSIDE_RANGE.value if max(above - 1, 1 - below) > OUTSIDE_RANGE else Fault.NONE.value


@kernel
def _judge_move(bar: Bar, time: int, state: Any, daily: bool, verdict: Any) -> int:
    """Compare a sound bar with those before it, and fill in the verdict if it is kept."""
    overnight = daily or time // DAY_MS != state.time // DAY_MS
    ratio, evidence, before, split, hole = 0.0, 0, bar[OPEN], 0.0, 0
    if state.rows:
        ratio, evidence = splits.stated_split(bar, state, overnight)
        before, hole = state.close * math.exp(-ratio), time - state.time
    if state.rows and overnight and not bar[CONFIRMED] and hole < _HOLE_MS:
        split = splits.apparent_split(bar, before, state)
    volume, after_pause = splits.relative_volume(bar, state), overnight or hole > _HOUR_MS
    doubtful = 0 < split < splits.SMALL_SPLIT or (split != 0 and not splits.signs_shown(bar, state))
    denied = evidence != Evidence.NONE.value and doubtful
    split = 0.0 if denied else split

    plausible = _plausible_move(state, after_pause, volume > _HEAVY_VOLUME)
    unbacked = hole < _LONGEST_HOLIDAY_MS and _lacks_volume(bar, before, state, after_pause)
    fits = _move(bar, before, state) <= plausible and not unbacked
    change, steady = abs(math.log(bar[CLOSE] / before)), math.log(bar[HIGH] / bar[LOW]) <= plausible
    confirmed, masked = denied, False
    # A large ratio may be a slipped decimal point, unless the volume has changed by it too.
    is_split = split != 0 and (abs(split) <= plausible or abs(volume - split) < abs(split) / 3)
    if is_split or fits:
        split = split if is_split else 0.0
        masked = hole > _LONG_HOLE_MS and change > _MOVE_OVER_LONG_HOLE
    elif hole > _HOLE_MS and steady:
        split, masked = 0.0, True
    elif bar[CONFIRMED] or (_outliers_before(bar, time, state, split) >= _to_confirm(change) and steady):
        split = 0.0 if bar[CONFIRMED] else state.outlier_split
        confirmed = not split
        unexplained = change > _LARGEST_MOVE and not volume > _HEAVY_VOLUME
        masked = confirmed and (unexplained or 0 < state.rows < FEWEST_ROWS)
    else:
        return Fault.IMPLAUSIBLE.value

    before *= math.exp(-split)
    if abs(split) <= plausible or abs(volume - split) < abs(volume):  # else only the unit changed
        state.usual_log_volume += split
        state.volume_scale *= math.exp(-split)
    if not state.rows:
        state.price_scale, state.volume_scale = 1, 1
    state.price_scale *= math.exp(ratio + split)
    verdict.evidence = Evidence.GAP.value if split else evidence if abs(ratio) > splits.ROUNDING else 0
    verdict.confirmed, verdict.masked = confirmed, masked
    verdict.change, verdict.split = bar[CLOSE] / before - 1, math.exp(split)
    verdict.price_scale, verdict.volume_scale = state.price_scale, state.volume_scale
    splits.remember_statements(bar, state, overnight)
    _remember_prices(bar, time, bar[OPEN] if masked else before, state, overnight)
    verdict.new_volume_unit = overnight and _remember_volume(bar, state)
    return Fault.NONE.value


@kernel
def _plausible_move(state: Any, after_pause: bool, heavy: bool) -> float:
    if state.rows < SETTLED_ROWS:
        return _LARGEST_MOVE
    usual = (_MOVE if after_pause else _MOVE_WITHIN_AN_HOUR) * (2 if heavy else 1)
    return float(min(max(usual, 2 * state.largest_move), _LARGEST_MOVE))


@kernel
def _lacks_volume(bar: Bar, before: float, state: Any, after_pause: bool) -> bool:
    """Real moves of some size bring volume, unless the symbol is turbulent anyway."""
    volume, top = splits.relative_volume(bar, state), max(bar[OPEN], bar[CLOSE])
    if 0 < math.log(before / top) < 2 * volume:  # more shares at a lower price, as after a spin-off
        before = top
    largest = max(_QUIET_MOVE if after_pause else _QUIET_MOVE_WITHIN_AN_HOUR, 6 * state.largest_move)
    return bool(state.rows >= SETTLED_ROWS and volume < _QUIET_VOLUME and _body(bar, before) > largest)


@kernel
def _move(bar: Bar, before: float, state: Any) -> float:
    """As `_body`, but the high and low count too if their range is unusual."""
    if not (state.rows and math.log(bar[HIGH] / bar[LOW]) > 1.1 * state.usual_range):
        return float(_body(bar, before))
    high, low = max(bar[OPEN], bar[CLOSE], bar[HIGH], before), min(bar[OPEN], bar[CLOSE], bar[LOW], before)
    return float(max(math.log(high / low), _body(bar, before)))


@kernel
def _body(bar: Bar, before: float) -> float:
    """How far the open, the close and the close before spread."""
    high, low = max(bar[OPEN], bar[CLOSE], before), min(bar[OPEN], bar[CLOSE], before)
    # An open that is far from the closes on both sides counts double: a trade at it would be pure profit.
    spike = max(bar[OPEN] / max(before, bar[CLOSE]), min(before, bar[CLOSE]) / bar[OPEN])
    return math.log(max(high / low, spike**2))


@kernel
def _to_confirm(change: float) -> int:
    """How many bars at a new price are set aside before it is believed."""
    return 3 if change > _LARGEST_MOVE else 1


@kernel
def _outliers_before(bar: Bar, time: int, state: Any, split: float) -> int:
    """Count an implausible bar, and give how many came just before it at about its price."""
    if state.outliers and time == state.outlier_time:
        return int(state.outliers - 1)
    apart = abs(math.log(bar[CLOSE] / state.outlier_close)) if state.outliers and state.rows else np.inf
    if not apart < abs(math.log(bar[CLOSE] / state.close)) / 2:
        state.outliers, state.outlier_split = 0, split
    state.outliers, state.outlier_time, state.outlier_close = state.outliers + 1, time, bar[CLOSE]
    return int(state.outliers - 1)


@kernel
def _remember_prices(bar: Bar, time: int, before: float, state: Any, overnight: bool) -> None:
    state.move = _move(bar, before, state)
    state.rows, state.time, state.close, state.outliers = state.rows + 1, time, bar[CLOSE], 0
    state.has_traded |= bar[VOLUME] > 0
    state.largest_move = max(0.98 * state.largest_move, state.move)
    if overnight:
        state.days += 1
        rate = max(_RATE, 1 / state.days)
        state.usual_gap += rate * (abs(math.log(bar[OPEN] / before)) - state.usual_gap)
        state.usual_range += rate * (math.log(bar[HIGH] / bar[LOW]) - state.usual_range)


@kernel
def _remember_volume(bar: Bar, state: Any) -> bool:
    """Whether volume has now been in another unit for long enough to say so."""
    locked = bar[HIGH] == bar[LOW] and state.move > _SMALLEST_LIMIT  # so that hardly anything trades
    if locked or not bar[VOLUME] > 0:
        return False
    surprise = math.log(bar[VOLUME]) - state.usual_log_volume
    if state.volume_days < SETTLED_ROWS or abs(surprise) < _OTHER_UNIT or state.move > _NEWS_DAY:
        state.volume_days, state.odd_volumes = state.volume_days + 1, 0
        state.usual_log_volume += max(_RATE, 1 / state.volume_days) * surprise
        return False
    sign = 1 if surprise > 0 else -1
    state.odd_volumes = state.odd_volumes + sign if state.odd_volumes * sign > 0 else sign
    if abs(state.odd_volumes) < _DAYS_IN_OTHER_UNIT:
        return False
    state.volume_days, state.odd_volumes, state.usual_log_volume = 1, 0, math.log(bar[VOLUME])
    return True
