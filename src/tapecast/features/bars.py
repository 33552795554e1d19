"""Scale-free inputs from bars, computed one step at a time so that batch and live use share them.

Every input is a ratio of prices or of turnovers, so rescaling a symbol's whole history changes nothing.
"""

import math

import numpy as np

from tapecast.jit import kernel
from tapecast.market.market import BAR_FIELDS, Array, Market

HALF_LIVES = (1.5, 4, 12, 40)  # bars
SMOOTHED = ("move", "gap", "range", "close_offset", "upper_shadow", "lower_shadow", "move_turnover")
# The bar's own six fields come first, as the papers' networks read them.
FIELDS = ("move", "gap", "high", "low", "volume", "turnover")
NAMES = (
    *FIELDS,
    "body",
    "range",
    "close_offset",
    "upper_shadow",
    "lower_shadow",
    "close_position",
    "raw_move",
    "raw_gap",
    "closed_at_high",
    "closed_at_low",
    "volatility",
    "below_peak",
    "above_trough",
    "youth",
    *(f"{name}_{half_life:g}" for name in SMOOTHED for half_life in HALF_LIVES),
    *(f"turnover_trend_{half_life:g}" for half_life in HALF_LIVES[:-1]),
)

_SPANS = len(HALF_LIVES)
_RATES = np.array([1 - 0.5 ** (1 / half_life) for half_life in HALF_LIVES])
_FIRST_SMOOTHED = NAMES.index("move_1.5")
_FIRST_TREND = NAMES.index("turnover_trend_1.5")
_SMOOTHED = len(SMOOTHED)
_CLIP = 5.0

# Columns of a symbol's state.
_AGE, _CLOSE, _VARIANCE, _VOLUME, _BELOW_PEAK, _ABOVE_TROUGH = range(6)
_VOLUMES_SEEN, _TURNOVERS_SEEN, _HAS_AMOUNT, _TURNOVERS = range(6, 10)
_MEANS = _TURNOVERS + _SPANS
STATE_SIZE = _MEANS + _SMOOTHED * _SPANS


def advance(market: Market, state: Array) -> tuple[Array, Array, Array]:
    """Go on from `state`, which is updated.

    Returns the inputs `[step, symbol, input]`, the volatility of one bar's return, and the bars seen so far.
    """
    shape = market.present.shape
    values, volatility = np.zeros((*shape, len(NAMES)), np.float32), np.ones(shape, np.float32)
    age = np.zeros(shape, np.int32)
    bars = np.stack([market.fields[name] for name in BAR_FIELDS], axis=-1)
    # One layout and no read-only arrays, so that the kernel compiles once.
    present, suspect = (
        np.require(mask, requirements=["C", "W"]) for mask in (market.present, market.suspect)
    )
    _advance(present, suspect, bars, state, values, volatility, age)
    return values, volatility, age


@kernel
def _advance(
    present: Array, suspect: Array, bars: Array, states: Array, values: Array, volatility: Array, age: Array
) -> None:
    for t in range(present.shape[0]):
        for n in range(present.shape[1]):
            if present[t, n]:
                volatility[t, n] = _step(bars[t, n], suspect[t, n], states[n], values[t, n])
                age[t, n] = states[n, _AGE]


@kernel
def _step(bar: Array, suspect: bool, state: Array, out: Array) -> float:
    opened, high, low, close = math.log(bar[0]), math.log(bar[1]), math.log(bar[2]), math.log(bar[3])
    volume = math.log(bar[4]) if bar[4] > 0 else np.nan
    # Volume times the adjusted close stands in for turnover, but in other units, so the two are never mixed.
    if bar[5] > 0 and not state[_HAS_AMOUNT]:
        state[_HAS_AMOUNT], state[_TURNOVERS_SEEN] = 1, 0
    turnover = math.log(bar[5]) if bar[5] > 0 else np.nan if state[_HAS_AMOUNT] else volume + close
    # A first bar has no gap, and the gap of a suspected split is not real.
    before = opened if state[_AGE] == 0 or suspect else state[_CLOSE]
    move, gap, width = close - before, opened - before, high - low
    state[_AGE] += 1
    first_rate = 1 / state[_AGE]  # plain means, until there is enough history to weigh

    squared = (move**2 + gap**2 + width**2 / (4 * math.log(2))) / 2
    state[_VARIANCE] += max(_RATES[2], first_rate) * (squared - state[_VARIANCE])
    # A first bar with no range says nothing, so a short history gets a floor.
    sigma = math.sqrt(state[_VARIANCE] + (0.01 * first_rate**2) ** 2) + 1e-5
    if not math.isnan(turnover):
        state[_TURNOVERS_SEEN] += 1
        for span in range(_SPANS):
            rate = max(_RATES[span], 1 / state[_TURNOVERS_SEEN])
            state[_TURNOVERS + span] += rate * (turnover - state[_TURNOVERS + span])
    if not math.isnan(volume):
        state[_VOLUMES_SEEN] += 1
        state[_VOLUME] += max(_RATES[1], 1 / state[_VOLUMES_SEEN]) * (volume - state[_VOLUME])
    state[_BELOW_PEAK] = max(0.97 * state[_BELOW_PEAK] - move, high - close)
    state[_ABOVE_TROUGH] = max(0.97 * state[_ABOVE_TROUGH] + move, close - low)

    out[0] = move / sigma
    out[1] = 2 * gap / sigma
    out[2] = (high - before) / sigma - 0.7
    out[3] = (low - before) / sigma + 0.7
    out[4] = _clip(3 * (volume - state[_VOLUME]))
    out[5] = _clip(2 * (turnover - state[_TURNOVERS + 2]))
    out[6] = (close - opened) / sigma
    out[7] = 1.5 * (width / sigma - 1.5)
    out[8] = 2 * (close - (high + low + opened + close) / 4) / sigma
    out[9] = 3 * (high - max(opened, close)) / sigma - 1
    out[10] = 3 * (min(opened, close) - low) / sigma - 1
    out[11] = 3 * ((close - low) / width - 0.5) if width > 0 else 0.0
    out[12] = 40 * move
    out[13] = 80 * gap
    out[14] = 2.0 if close == high and move > 0 else 0.0
    out[15] = 2.0 if close == low and move < 0 else 0.0
    out[16] = 2 * math.log(sigma / 0.022)
    out[17] = state[_BELOW_PEAK] / sigma / 1.5 - 1.5
    out[18] = state[_ABOVE_TROUGH] / sigma / 1.5 - 1.5
    out[19] = 3 * math.exp(-state[_AGE] / 10)
    latest = (out[0], out[1], out[7], out[8], out[9], out[10], out[0] * out[5])
    for series in range(_SMOOTHED):
        for span in range(_SPANS):
            at = series * _SPANS + span
            state[_MEANS + at] += _RATES[span] * (_clip(latest[series]) - state[_MEANS + at])
            out[_FIRST_SMOOTHED + at] = state[_MEANS + at] * math.sqrt(2 / _RATES[span])
    for span in range(_SPANS - 1):
        out[_FIRST_TREND + span] = 5 * (state[_TURNOVERS + span] - state[_TURNOVERS + span + 1])
    for column in range(len(out)):
        out[column] = _clip(out[column])
    state[_CLOSE] = close
    return sigma


@kernel
def _clip(value: float) -> float:
    """A field that the source lacks is NaN, and gives a neutral input."""
    return 0.0 if math.isnan(value) else min(max(value, -_CLIP), _CLIP)
