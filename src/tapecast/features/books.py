"""Scale-free inputs from order books, computed one step at a time so that batch and live use share them.

Nothing here is fitted. Each symbol's scales are running means that start afresh with each unbroken stretch.
"""

import inspect
import math
import re
from operator import itemgetter
from typing import Any

import numpy as np

from tapecast.features.inputs import Column
from tapecast.jit import bare_kernel, kernel, plain
from tapecast.market.market import LEVEL_FIELDS, UNKNOWN_SIZE, Array, Market

HALF_LIVES = (3, 12, 48)  # steps, of the smoothed inputs
SMOOTHED = ("move", "flow", "deep_flow", "trades", "pressure")
LEVELS = 5  # deeper levels are not read; in a shallower book, the deepest sum repeats

# An input's group follows from the first of these words that its name holds.
_GROUPS = {
    "flow": "order flow",
    "volatility": "volatility",
    **dict.fromkeys(("move", "return"), "recent moves"),
    **dict.fromkeys(("trades", "turnover", "last"), "trades"),
    **dict.fromkeys(("imbalance", "pressure", "micro"), "queue imbalance"),
}
_SPANS = len(HALF_LIVES)
_RATES = np.array([1 - 0.5 ** (1 / half_life) for half_life in HALF_LIVES])
_SCALE_DECAY = 0.5 ** (1 / 400)
_SMOOTHED = len(SMOOTHED)
_CLIP = 5.0
_READ = itemgetter(*LEVEL_FIELDS, "last", "amount")
_RATE_1, _RATE_6, _RATE_12, _RATE_24, _RATE_48, _RATE_192 = (
    1 - 0.5 ** (1 / half_life) for half_life in (1.5, 6, 12, 24, 48, 192)
)

# Columns of a symbol's state. For Python's own integers, Numba would compile `_mean` once for each.
_AGE, _WEIGHT, _MID, _MICRO, _LAST_SPREAD, _DRIFT = np.arange(6)
_VARIANCE, _RECENT_VARIANCE, _FLOW_SIZE, _DEEP_FLOW_SIZE, _TURNOVER, _DEPTH = np.arange(6, 12)
_QUEUE, _QUEUE_CHANGE, _USUAL_SPREAD, _MID_1, _MID_6, _MID_24 = np.arange(12, 18)
_PAID, _TRADED, _SLOW_FLOW, _SLOW_DEEP_FLOW = np.arange(18, 22)
_LAST_BOOK = 22  # bid prices, bid sizes, ask prices, ask sizes
_MEANS = _LAST_BOOK + 4 * LEVELS
_DAY = _MEANS + _SMOOTHED * _SPANS  # this and the open outlast a break
_OPEN = _DAY + 1
STATE_SIZE = _OPEN + 1


def advance(market: Market, state: Array) -> tuple[Array, Array, Array, Array]:
    """Go on from `state`, which is updated.

    Returns the inputs `[step, symbol, input]`, the volatility of one step's return, the steps in a row that
    the symbol has been present, and the day's first mid-price.
    """
    shape = market.present.shape
    values, volatility = np.empty((*shape, len(NAMES)), np.float32), np.empty(shape, np.float32)
    age, first_mid = np.empty(shape, np.int32), np.empty(shape)
    rows = plain(
        market.days.view(np.int64), market.starts, market.present, market.suspect, *_READ(market.fields)
    )
    _advance(*rows, state, values, np.ndarray(shape, _RECORD, values), volatility, age, first_mid)
    return values, volatility, age, first_mid


@kernel
def _advance(
    days: Array,
    starts: Array,
    present: Array,
    suspect: Array,
    bids: Array,
    bid_sizes: Array,
    asks: Array,
    ask_sizes: Array,
    last: Array,
    amount: Array,
    states: Array,
    values: Array,
    records: Array,
    volatility: Array,
    age: Array,
    first_mid: Array,
) -> None:
    book = np.empty((4, LEVELS))
    depth = min(bids.shape[2], LEVELS)
    for t in range(present.shape[0]):
        for n in range(present.shape[1]):
            if suspect[t, n]:
                states[n] = 0.0
            if starts[t] or not present[t, n]:
                states[n, :_DAY] = 0.0
            if not present[t, n]:
                values[t, n], volatility[t, n], age[t, n], first_mid[t, n] = 0, 1, 0, np.nan
                continue
            for level in range(LEVELS):
                known = level < depth
                book[0, level] = bids[t, n, level] if known else np.nan
                book[1, level] = _size(bid_sizes[t, n, level]) if known else 0.0
                book[2, level] = asks[t, n, level] if known else np.nan
                book[3, level] = _size(ask_sizes[t, n, level]) if known else 0.0
            volatility[t, n] = _step(book, last[t, n], amount[t, n], states[n], values[t, n], records[t, n])
            if states[n, _DAY] != days[t] or states[n, _OPEN] == 0:
                states[n, _DAY], states[n, _OPEN] = days[t], states[n, _MID]
            age[t, n], first_mid[t, n] = states[n, _AGE], states[n, _OPEN]


@bare_kernel
def _step(book: Array, last: float, amount: float, state: Array, out: Array, record: Any) -> float:
    """`out` and `record` are two views of one row. A line `signed.NAME = ...` defines an input."""
    signed = unsigned = record  # a signed input changes sign when bids and asks swap places
    bid, ask = book[0, 0], book[2, 0]
    two_sided = not math.isnan(bid + ask)
    mid = (bid + ask) / 2 if two_sided else (ask if math.isnan(bid) else bid)
    spread = max((ask - bid) / mid, 1e-7) if two_sided else max(state[_LAST_SPREAD], 1e-4)

    bid_depth = ask_depth = bid_reach = ask_reach = 0.0
    for level in range(LEVELS):
        bid_depth += book[1, level]
        ask_depth += book[3, level]
        out[_FIRST_IMBALANCE + level] = 2 * _ratio(bid_depth - ask_depth, bid_depth + ask_depth)
        if not math.isnan(book[0, level]):
            bid_reach = mid - book[0, level]
        if not math.isnan(book[2, level]):
            ask_reach = book[2, level] - mid
    imbalance = _ratio(book[1, 0] - book[3, 0], book[1, 0] + book[3, 0])
    micro_offset = imbalance * spread / 2
    micro = math.log(mid) + micro_offset

    flow = deep_flow = 0.0
    before = state[_LAST_BOOK:_MEANS].reshape(4, LEVELS)
    if state[_AGE] == 0:
        state[_MID], state[_MICRO] = mid, micro
    else:
        flow = _queue_change(book, before, 0, 1) - _queue_change(book, before, 2, 1)
        deep_flow = _queue_change(book, before, 0, LEVELS) - _queue_change(book, before, 2, LEVELS)
    move = micro - state[_MICRO]
    turnover = amount if amount > 0 else 0.0
    side = _clip((last / state[_MID] - 1) / (spread / 2), 1.0)

    # A smoothed move carries less bounce than a single one, so it scales better to long horizons.
    state[_DRIFT] = 0.8 * state[_DRIFT] + move
    squared = state[_DRIFT] ** 2 * (1 - 0.8**2)
    state[_WEIGHT] = _SCALE_DECAY * state[_WEIGHT] + 1
    rate = 1 / state[_WEIGHT]
    _mean(state, _VARIANCE, squared, rate)
    _mean(state, _RECENT_VARIANCE, squared, max(rate, 0.03))
    _mean(state, _FLOW_SIZE, abs(flow), rate)
    _mean(state, _DEEP_FLOW_SIZE, abs(deep_flow), rate)
    _mean(state, _TURNOVER, turnover, rate)
    _mean(state, _DEPTH, bid_depth + ask_depth, rate)
    # The spread bounds the volatility from below, most of all while the history is short.
    floor = spread**2 * (0.04**2 + 0.1 * rate)
    sigma = math.sqrt(state[_VARIANCE] + floor)
    relative_turnover = _ratio(turnover, state[_TURNOVER])

    signed.mid_return = math.asinh(math.log(mid / state[_MID]) / sigma)
    signed.move = math.asinh(move / sigma)
    signed.flow = math.asinh(_ratio(flow, state[_FLOW_SIZE]))
    signed.deep_flow = math.asinh(_ratio(deep_flow, state[_DEEP_FLOW_SIZE]))
    signed.trades = side * math.asinh(relative_turnover)
    signed.pressure = out[_FIRST_IMBALANCE + LEVELS - 1]
    signed.micro_offset = micro_offset / sigma / 2
    signed.last_offset = _clip((last / mid - 1) / (spread / 2), 2.0)
    signed.depth_slope = 4 * _ratio(ask_reach - bid_reach, ask_reach + bid_reach)
    # Moves are smoothed raw, which gives the price's distance from its moving average.
    latest = (
        move,
        np.float64(signed.flow),
        np.float64(signed.deep_flow),
        np.float64(signed.trades),
        np.float64(signed.pressure),
    )
    for series in range(_SMOOTHED):
        for span in range(_SPANS):
            at = series * _SPANS + span
            smoothed = _mean(state, _MEANS + at, latest[series], _RATES[span])
            gain = 1.0 if series == _SMOOTHED - 1 else math.sqrt(2 / _RATES[span])
            out[_FIRST_SMOOTHED + at] = smoothed * gain / (sigma if series == 0 else 1.5)
    shift = mid / state[_MID] - 1
    signed.mid_return_1 = math.asinh(_standardised_mean(state, _MID_1, shift, _RATE_1) / sigma)
    signed.mid_return_6 = math.asinh(_standardised_mean(state, _MID_6, shift, _RATE_6) / sigma)
    signed.mid_return_24 = math.asinh(_standardised_mean(state, _MID_24, shift, _RATE_24) / sigma)
    signed.flow_192 = _standardised_mean(state, _SLOW_FLOW, latest[1], _RATE_192) / 1.5
    signed.deep_flow_192 = _standardised_mean(state, _SLOW_DEEP_FLOW, latest[2], _RATE_192) / 1.5
    traded = turnover if last > 0 else 0.0
    fading = _RATE_12 if traded or state[_TRADED] > 1e-100 else 0.0  # with no trades, both would underflow
    paid = _mean(state, _PAID, traded * last if traded else 0.0, fading)
    signed.last_offset_12 = math.asinh((paid / _mean(state, _TRADED, traded, fading) / mid - 1) / sigma * 0.6)

    # Levels count by their distance in volatilities, since the next one is far only on a large tick.
    bid_near, bid_middle = _depth_within(book, 0, 8 * sigma * mid)
    ask_near, ask_middle = _depth_within(book, 2, 8 * sigma * mid)
    signed.near_imbalance = 3 * _ratio(bid_near - ask_near, bid_near + ask_near)
    signed.middle_imbalance = 3 * _ratio(bid_middle - ask_middle, bid_middle + ask_middle)
    # Logarithms tell a queue that is nearly gone from one that is merely the shorter.
    usual = _mean(state, _QUEUE, (book[1, 0] + book[3, 0]) / 2, rate)
    bid_queue, ask_queue = math.log(book[1, 0] / usual + 0.01), math.log(book[3, 0] / usual + 0.01)
    signed.log_imbalance = (bid_queue - ask_queue) / 1.5
    unsigned.queues = (bid_queue + ask_queue) / 2 + 0.5
    unsigned.shorter_queue = min(bid_queue, ask_queue) + 1
    growth = changed = 0.0
    for row in (0, 2):
        if state[_AGE] and book[row, 0] == before[row, 0]:
            size, earlier = book[row + 1, 0], before[row + 1, 0]
            growth += (1 - row) * math.log((size + 0.01 * usual) / (earlier + 0.01 * usual))
            changed += abs(size - earlier)
    signed.relative_flow = math.asinh(3 * growth)
    unsigned.queue_flow = (
        math.log(_mean(state, _QUEUE_CHANGE, changed, max(rate, _RATE_48)) / usual + 1e-3) + 1.5
    )
    unsigned.relative_spread = 2 * math.log(spread / _mean(state, _USUAL_SPREAD, spread, max(rate, _RATE_48)))

    unsigned.spread = math.log(spread / sigma) - 1
    unsigned.abs_move = abs(signed.move) - 0.5
    unsigned.turnover = math.asinh(relative_turnover) - 0.5
    unsigned.two_sided = 0.0 if two_sided else -2.0
    unsigned.volatility = math.log(sigma / 4e-4)
    unsigned.recent_volatility = math.log((state[_RECENT_VARIANCE] + floor) / sigma**2)
    unsigned.depth = 2 * math.log(_ratio(bid_depth + ask_depth, state[_DEPTH]) + 0.05)
    for column in range(len(out)):
        out[column] = _clip(out[column], _CLIP)

    for row in range(4):
        for level in range(LEVELS):
            before[row, level] = book[row, level]
    state[_AGE] += 1
    state[_MID], state[_MICRO], state[_LAST_SPREAD] = mid, micro, spread
    return sigma


@bare_kernel
def _mean(state: Array, place: int, latest: float, rate: float) -> float:
    state[place] += rate * (latest - state[place])
    return state[place]


@bare_kernel
def _standardised_mean(state: Array, place: int, latest: float, rate: float) -> float:
    """Scaled so that it varies as much as independent values do."""
    return _mean(state, place, latest, rate) * math.sqrt(2 / rate)


@bare_kernel
def _depth_within(book: Array, side: int, reach: float) -> tuple[float, float]:
    """Roots of one side's sizes, fading with their distance from its best price: fast, and over `reach`."""
    near = middle = 0.0
    for level in range(LEVELS):
        if book[side + 1, level] > 0:
            weight = math.exp(-abs(book[side, level] - book[side, 0]) / reach)
            near += math.sqrt(book[side + 1, level]) * weight**4
            middle += math.sqrt(book[side + 1, level]) * weight
    return near, middle


@bare_kernel
def _queue_change(now: Array, before: Array, side: int, levels: int) -> float:
    """Net size added to one side (0 bids, 2 asks), over the prices that both snapshots show."""
    towards_mid = 1.0 if side == 0 else -1.0
    edge = -np.inf
    for book in (now, before):
        if not math.isnan(book[side, 0]):
            deepest = levels - 1
            while math.isnan(book[side, deepest]):
                deepest -= 1
            edge = max(edge, towards_mid * book[side, deepest])
    change = 0.0
    for level in range(levels):
        if towards_mid * now[side, level] >= edge:
            change += now[side + 1, level]
        if towards_mid * before[side, level] >= edge:
            change -= before[side + 1, level]
    return change


@bare_kernel
def _size(size: float) -> float:
    """Unknown sizes all count as 1. The imbalance is then neutral, and the flow tells which quote moved."""
    return 1.0 if size == UNKNOWN_SIZE else size


@bare_kernel
def _ratio(part: float, whole: float) -> float:
    return part / whole if whole > 0 else 0.0


@bare_kernel
def _clip(value: float, limit: float) -> float:
    """A field that the source lacks is NaN, and gives a neutral input."""
    return 0.0 if math.isnan(value) else min(max(value, -limit), limit)


def _named(record: str) -> list[str]:
    """The inputs that `_step` assigns to one of its records."""
    return re.findall(rf"^ +{record}\.(\w+) =", inspect.getsource(_step), re.MULTILINE)


def _column(name: str, *, signed: bool) -> Column:
    group = next((group for word, group in _GROUPS.items() if word in name), "depth and spread")
    return Column(name, group, "signed", -1) if signed else Column(name, group)


_SIGNED = (
    *_named("signed"),
    *(f"imbalance_{level + 1}" for level in range(LEVELS)),
    *(f"{name}_{half_life}" for name in SMOOTHED for half_life in HALF_LIVES),
)
NAMES = (*_SIGNED, *_named("unsigned"))
COLUMNS = tuple(_column(name, signed=name in _SIGNED) for name in NAMES)
_RECORD = np.dtype([(name, np.float32) for name in NAMES])
_FIRST_IMBALANCE, _FIRST_SMOOTHED = NAMES.index("imbalance_1"), NAMES.index("move_3")
