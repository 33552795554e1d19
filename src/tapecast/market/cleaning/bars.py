"""Judge each bar: set it aside, or keep it and say what brings it to the scale of the earlier ones."""

import math
from typing import Any

import numpy as np
from numba.np.unsafe.ndarray import to_fixed_tuple
from numpy.typing import ArrayLike

from tapecast.jit import kernel
from tapecast.market.cleaning import splits
from tapecast.market.cleaning.faults import FEWEST_ROWS, HIGHEST_PRICE, LARGEST_MOVE, SETTLED_ROWS, Fault
from tapecast.market.cleaning.records import BAR_VERDICT, Bar, Evidence
from tapecast.market.market import DAY_MS, HOUR_MS, Array

OUTSIDE_RANGE = 0.05  # how far an open or a close may stray beyond the high and the low
_OPEN, _HIGH, _LOW, _CLOSE = range(4)
_FIELD_COUNT = len(Bar._fields)

# The plausible moves from one bar to the next. Heavy volume doubles them.
_MOVE, _MOVE_WITHIN_AN_HOUR, _LARGEST_MOVE = math.log(3), math.log(1.5), math.log(LARGEST_MOVE)
_HEAVY_VOLUME = math.log(3)
_QUIET_MOVE, _QUIET_MOVE_WITHIN_AN_HOUR, _QUIET_VOLUME = math.log(1.75), math.log(1.15), math.log(1.75)
# A move is real on this much turnover, unless it is as large as a change of unit, such as pounds to pence.
_HUGE_TURNOVER, _OTHER_PRICE_UNIT = math.log(10), math.log(60)
# It is also real if this share of the symbols, and at least so many, moved this far in the same direction.
_CROWD_SHARE, _SMALLEST_CROWD, _NOTABLE_MOVE = 0.25, 3, 0.15
_LONGEST_HOLIDAY_MS = 14 * DAY_MS
# A ticker may have passed to another company in a hole this long, if the price moved this far over it.
_HOLE_MS, _LONG_HOLE_MS, _MOVE_OVER_LONG_HOLE = 45 * DAY_MS, 370 * DAY_MS, math.log(1.2)
_SMALLEST_LIMIT = 0.04
_RATE = 0.08  # of the running means: a half-life of 8 days


def judge_bars(
    states: Array, symbols: ArrayLike, times: ArrayLike, bars: Array, *, daily: bool, unadjusted: bool = False
) -> Array:
    """The verdict on each column of `bars`, which holds a `Bar`. Those of one time are judged together.

    A symbol is a position in `states`, which are updated. Unknown opens, highs and lows are filled in.
    """
    verdicts, times = np.zeros(bars.shape[1], BAR_VERDICT), np.array(times, np.int64)
    order = np.argsort(times, kind="stable")
    _judge_all(states, np.array(symbols, np.int64), times, order, bars, daily, unadjusted, verdicts)
    return verdicts


def supersedes(bar: Bar, other: Bar) -> Array:
    """Whether a bar is the full one of two for one time, and the other an earlier version or an odd lot."""
    covers = (bar.high >= other.high) & (bar.low <= other.low)
    revises = (bar.open == other.open) & covers & (bar.volume > other.volume)
    near = (other.high <= bar.high * (1 + OUTSIDE_RANGE)) & (other.low >= bar.low * (1 - OUTSIDE_RANGE))
    return np.asarray(revises | (near & (other.low > 0) & (bar.volume > 50 * other.volume)))


@kernel
def _judge_all(
    states: Array,
    symbols: Array,
    times: Array,
    order: Array,
    bars: Array,
    daily: bool,
    unadjusted: bool,
    verdicts: Array,
) -> None:
    first = 0
    for stop in range(1, len(order) + 1):
        if stop < len(order) and times[order[stop]] == times[order[first]]:
            continue
        rows, first = order[first:stop], stop
        crowd = _crowd_move(states, symbols, rows, bars)
        for row in rows:
            bar, state, verdict = _filled_in(bars[:, row]), states[symbols[row]], verdicts[row]
            verdict.fault = _own_fault(bar, state, daily) or _judge_move(
                bar, times[row], state, crowd, daily, unadjusted, verdict
            )
            if verdict.fault and verdict.fault != Fault.SUSPENDED.value:
                state.lost_day = True


@kernel
def _crowd_move(states: Array, symbols: Array, rows: Array, bars: Array) -> float:
    """The notable fall or rise that many of one time's bars reach; 0 if there is none."""
    changes, count, notable = np.empty(len(rows)), 0, 0
    for row in rows:
        if bars[_CLOSE, row] > 0 and states[symbols[row]].rows:
            changes[count] = bars[_CLOSE, row] / states[symbols[row]].close
            notable += abs(changes[count] - 1) > _NOTABLE_MOVE
            count += 1
    crowd = max(_SMALLEST_CROWD, math.ceil(_CROWD_SHARE * count))
    if notable < crowd:
        return 0.0
    changes = np.sort(changes[:count])
    change = changes[crowd - 1] if changes[crowd - 1] < 1 - _NOTABLE_MOVE else changes[-crowd]
    return math.log(change) if abs(change - 1) > _NOTABLE_MOVE else 0.0


@kernel
def _filled_in(values: Array) -> Bar:
    # The close stands in for an unknown open: unlike the last close, it can still be traded.
    values[_OPEN] = values[_OPEN] or values[_CLOSE]
    if not (values[_HIGH] or values[_LOW]):
        values[_HIGH], values[_LOW] = max(values[_OPEN], values[_CLOSE]), min(values[_OPEN], values[_CLOSE])
    return Bar(*to_fixed_tuple(values, _FIELD_COUNT))  # type: ignore[call-arg]


@kernel
def _own_fault(bar: Bar, state: Any, daily: bool) -> int:
    highest, lowest = max(bar.open, bar.close), min(bar.open, bar.close)
    # Vendors fill a day without trading with a flag, with zeros, or with the last close and no volume.
    stale = bar.close == state.close and bar.high == bar.low and state.has_traded and not bar.volume
    if bar.suspended or not bar.close or (daily and stale and not (bar.confirmed or bar.growth)):
        return Fault.SUSPENDED.value
    if min(lowest, bar.high, bar.low) < 1 / HIGHEST_PRICE or max(highest, bar.high) >= HIGHEST_PRICE:
        return Fault.BAD_PRICE.value
    above, below = max(highest, bar.low) / bar.high, min(lowest, bar.high) / bar.low
    return Fault.OUTSIDE_RANGE.value if max(above - 1, 1 - below) > OUTSIDE_RANGE else Fault.NONE.value


@kernel
def _judge_move(
    bar: Bar, time: int, state: Any, crowd: float, daily: bool, unadjusted: bool, verdict: Any
) -> int:
    """Compare a sound bar with those before it, and fill in the verdict if it is kept."""
    overnight = daily or time // DAY_MS != state.time // DAY_MS
    stated, evidence, before, hole = 0.0, 0, bar.open, 0
    if state.rows:
        stated, evidence = splits.stated_split(bar, state, overnight)
        before, hole = state.close * math.exp(-stated), time - state.time
    # The logarithm of the volume over the usual one; NaN if either is unknown.
    volume = math.log(bar.volume) - state.usual_log_volume if bar.volume > 0 and state.volume_days else np.nan
    after_pause = overnight or hole > HOUR_MS
    change, real = math.log(bar.close / before), _is_real(bar, before, volume, crowd)

    ratio, return_stated = 0.0, evidence == Evidence.STATED_RETURN.value  # the ratio that the gap suggests
    if state.rows and overnight and hole < _HOLE_MS and not (bar.confirmed or return_stated):
        ratio = splits.apparent_split(bar, before, state)
    # On the day of a crash, a gap far beyond the crowd's may still be a split. Funds also split together.
    crashed = real and (-ratio / crowd < 2 or _is_real(bar, before, volume, 0.0))
    clear = ratio != 0 and splits.is_clear_split(bar, ratio, volume, state)
    confirmed = ratio != 0 and ((crashed and not clear) or splits.is_denied(bar, ratio, evidence))
    ratio = 0.0 if confirmed else ratio
    is_split = ratio != 0 and (unadjusted or (clear and not crashed))

    plausible = _plausible_move(state, after_pause, volume > _HEAVY_VOLUME)
    lacks_volume = hole < _LONGEST_HOLIDAY_MS and _lacks_volume(bar, before, volume, state, after_pause)
    fits = real or (_move(bar, before, state) <= plausible and not lacks_volume)
    steady, masked = math.log(bar.high / bar.low) <= plausible, False
    if return_stated:
        confirmed = not fits
    # A large ratio may be a slipped decimal point, unless the volume has changed by it too.
    elif fits or (is_split and (abs(ratio) <= plausible or abs(volume - ratio) < abs(ratio) / 3)):
        masked = hole > _LONG_HOLE_MS and abs(change) > _MOVE_OVER_LONG_HOLE
    elif hole > _HOLE_MS and steady:
        masked = True
    else:
        if not bar.confirmed:
            if not (_has_lasted(bar, time, change, state, ratio, is_split) and steady):
                return Fault.IMPLAUSIBLE.value
            ratio, is_split = state.outlier_split, state.outlier_is_split
        confirmed, unexplained = not is_split, not volume > _HEAVY_VOLUME
        masked = confirmed and ((unexplained and abs(change) > _LARGEST_MOVE) or 0 < state.rows < FEWEST_ROWS)
        if unexplained and overnight and not (ratio or bar.confirmed):  # it may be a split at any ratio
            ratio = -change * (abs(change) > _NOTABLE_MOVE)

    if masked:  # its other reading is no move at all
        ratio = -change if state.rows >= FEWEST_ROWS and abs(ratio) < _OTHER_PRICE_UNIT else 0.0
    unconfirmed = not (real or confirmed or return_stated or bar.confirmed)
    unconfirmed = unconfirmed and _is_unconfirmed(change, volume, state)
    verdict.doubtful, verdict.split = not is_split and (ratio != 0 or unconfirmed), math.exp(ratio)
    verdict.confirmed, verdict.masked = confirmed, masked
    verdict.evidence = Evidence.GAP.value if is_split else evidence if abs(stated) > splits.ROUNDING else 0
    split = ratio if is_split else 0.0
    in_shares = abs(split) <= plausible or abs(volume - split) < abs(volume)  # else only the unit changed
    # Beside a stated return the volume is raw. It follows the price, so their product stays the turnover.
    _rescale(state, stated + split, stated if return_stated else split if in_shares else 0.0, verdict)
    before *= math.exp(-split)
    verdict.change = bar.close / before - 1
    splits.remember_statements(bar, state, overnight)
    filled = daily and not (change or bar.volume) and bar.high == bar.low and state.rows >= SETTLED_ROWS
    _remember_prices(bar, time, bar.open if masked else before, state, overnight and not filled)
    if overnight:
        _remember_volume(bar, state)
    return Fault.NONE.value


@kernel
def _is_real(bar: Bar, before: float, volume: float, crowd: float) -> bool:
    """Whether the move came on huge turnover, or went at least half as far as the crowd's."""
    if volume > _HUGE_TURNOVER and volume + math.log(max(bar.open, bar.close) / before) > _HUGE_TURNOVER:
        return bool(_body(bar, before) < _OTHER_PRICE_UNIT)
    shared = crowd != 0 and math.log((bar.low if crowd < 0 else bar.high) / before) / crowd > 0.5
    return bool(shared and _body(bar, before) < _LARGEST_MOVE)


@kernel
def _rescale(state: Any, prices: float, shares: float, verdict: Any) -> None:
    if not state.rows:
        state.price_scale, state.volume_scale = 1, 1
    state.usual_log_volume += shares
    verdict.price_scale = state.price_scale = state.price_scale * math.exp(prices)
    verdict.volume_scale = state.volume_scale = state.volume_scale * math.exp(-shares)


@kernel
def _is_unconfirmed(change: float, volume: float, state: Any) -> bool:
    """A move far beyond the usual that brings no volume may be a wrong price."""
    largest = max(_NOTABLE_MOVE, 6 * (state.usual_range + state.usual_gap))
    return bool(state.rows >= SETTLED_ROWS and abs(change) > largest and not volume > _QUIET_VOLUME)


@kernel
def _plausible_move(state: Any, after_pause: bool, heavy: bool) -> float:
    if state.rows < SETTLED_ROWS:
        return _LARGEST_MOVE
    usual = (_MOVE if after_pause else _MOVE_WITHIN_AN_HOUR) * (2 if heavy else 1)
    return float(min(max(usual, 2 * state.largest_move), _LARGEST_MOVE))


@kernel
def _lacks_volume(bar: Bar, before: float, volume: float, state: Any, after_pause: bool) -> bool:
    """Real moves of some size bring volume, unless the symbol is turbulent anyway."""
    top = max(bar.open, bar.close)
    if 0 < math.log(before / top) < 2 * volume:  # more shares at a lower price, as after a spin-off
        before = top
    largest = max(_QUIET_MOVE if after_pause else _QUIET_MOVE_WITHIN_AN_HOUR, 6 * state.largest_move)
    return bool(state.rows >= SETTLED_ROWS and volume < _QUIET_VOLUME and _body(bar, before) > largest)


@kernel
def _move(bar: Bar, before: float, state: Any) -> float:
    """As `_body`, but the high and low count too if their range is unusual."""
    if not (state.rows and math.log(bar.high / bar.low) > 1.1 * state.usual_range):
        return float(_body(bar, before))
    high, low = max(bar.open, bar.close, bar.high, before), min(bar.open, bar.close, bar.low, before)
    return float(max(math.log(high / low), _body(bar, before)))


@kernel
def _body(bar: Bar, before: float) -> float:
    """How far the open, the close and the close before spread."""
    high, low = max(bar.open, bar.close, before), min(bar.open, bar.close, before)
    # An open that is far from the closes on both sides counts double: a trade at it would be pure profit.
    spike = max(bar.open / max(before, bar.close), min(before, bar.close) / bar.open)
    return math.log(max(high / low, spike**2))


@kernel
def _has_lasted(bar: Bar, time: int, change: float, state: Any, ratio: float, is_split: bool) -> bool:
    """Count an implausible bar, and say whether enough came just before it at about its price."""
    if not (state.outliers and time == state.outlier_time):
        apart = abs(math.log(bar.close / state.outlier_close)) if state.outliers and state.rows else np.inf
        if not apart < abs(math.log(bar.close / state.close)) / 2:
            state.outliers, state.outlier_split, state.outlier_is_split = 0, ratio, is_split
        state.outliers, state.outlier_time, state.outlier_close = state.outliers + 1, time, bar.close
    return bool(state.outliers > (3 if abs(change) > _LARGEST_MOVE else 1))


@kernel
def _remember_prices(bar: Bar, time: int, before: float, state: Any, overnight: bool) -> None:
    state.move = _move(bar, before, state)
    state.rows, state.time, state.close, state.outliers = state.rows + 1, time, bar.close, 0
    state.has_traded |= bar.volume > 0
    state.largest_move = max(0.98 * state.largest_move, state.move)
    if overnight:
        state.days += 1
        rate = max(_RATE, 1 / state.days)
        state.usual_gap += rate * (abs(math.log(bar.open / before)) - state.usual_gap)
        state.usual_range += rate * (math.log(bar.high / bar.low) - state.usual_range)


@kernel
def _remember_volume(bar: Bar, state: Any) -> None:
    locked = bar.high == bar.low and state.move > _SMALLEST_LIMIT  # so that hardly anything trades
    if bar.volume > 0 and not locked:
        state.volume_days += 1
        rate = max(_RATE, 1 / state.volume_days)
        state.usual_log_volume += rate * (math.log(bar.volume) - state.usual_log_volume)
