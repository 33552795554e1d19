"""Sifting: the fastest oscillation of LANES signals at once, laid out as [time, lane].

Lanes have their extrema in different places, so the spline's tridiagonal solve walks over time, not over
knots, and a lane without a knot keeps its state through `where`. Two facts shorten the work:

- The lower envelope of x is minus the upper envelope of -x, so one sweep over `[x, -x]` finds both.
- Neighbouring samples cannot both be maxima, so the sweeps take two samples a step. Pair j is samples
  2j and 2j + 1. It lies within one spline segment, and at most one knot separates it from the pair before.

Between knots i and i + 1, `width` apart and joined by a chord of `slope`, with `bend` a sixth of the second
derivative, the spline is `height[i] + linear * u + 3 * bend[i] * u**2 + cubic * u**3`.
"""

from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numba import njit
from numpy.typing import NDArray

from tapecast.decompose.lanes import (
    LANES,
    Vector,
    any_lane,
    filled,
    halves,
    load,
    load_wide,
    mirrored,
    store,
    where,
)

Floats: TypeAlias = NDArray[np.float32]

# A fixed count keeps lanes in step and the cost constant. Four agrees best with PyEMD's stopping rule.
SIFTS = 4
FEWEST_EXTREMA = 3  # A signal with fewer is a trend.

# The rows of `knots` for each pair: the latest knot, the chord that leads to it, and the equation of the
# knot before it, bend[i] = OFFSET - COUPLING * bend[i + 1].
POSITION, HEIGHT, SLOPE, COUPLING, OFFSET, FIELDS = range(6)

# For functions that only compiled code calls: without Python wrappers they compile much sooner.
_INTERNAL: dict[str, Any] = {"error_model": "numpy", "no_cpython_wrapper": True, "no_cfunc_wrapper": True}
internal = njit(**_INTERNAL)
inlined = njit(**_INTERNAL, forceinline=True)


class Workspace(NamedTuple):
    """Scratch memory for signals of one length, which must be at least 3."""

    length: int
    signal: Floats  # (length + 1, LANES); the spare row completes the last pair of an odd length
    moves: Floats  # (length, LANES); the sign of row t is the direction from sample t to t + 1
    knots: Floats  # (FIELDS * (pairs + 1), 2 * LANES)


def workspace(length: int) -> Workspace:
    knot_rows = 2 * FIELDS * ((length + 1) // 2 + 1)
    size = LANES * (knot_rows + 2 * length + 1)
    memory = np.zeros(size + 16, np.float32)
    start = -memory.ctypes.data % 64 // memory.itemsize  # A vector that straddles two cache lines is slow.
    rows = memory[start : start + size].reshape(-1, LANES)
    return Workspace(length, rows[knot_rows:-length], rows[-length:], rows[:knot_rows].reshape(-1, 2 * LANES))


@internal
def sift(work: Workspace) -> None:
    """Replace each lane of `work.signal` by its first mode, or by zeros if it is a trend."""
    length, signal, moves, knots = work
    _find_moves(signal, moves, length)
    is_trend = _too_few_extrema(moves, length)
    for done in range(SIFTS):
        if done:
            _find_moves(signal, moves, length)
        _place_knots(signal, moves, knots, length)
        last_bend = _eliminate_forward(knots, length)
        _subtract_mean_envelope(signal, knots, length, last_bend)
    if any_lane(is_trend):
        for t in range(length):
            store(signal, t, where(is_trend, 0, load(signal, t)))


@internal
def _find_moves(signal: Floats, moves: Floats, length: int) -> None:
    stalls = filled(0, load(signal, 0))
    for t in range(length - 1):
        move = load(signal, t + 1) - load(signal, t)
        store(moves, t, move)
        stalls = where(move == 0, 1, stalls)
    if any_lane(stalls > 0):
        _bridge_plateaus(moves, length)
    store(moves, length - 1, load(moves, length - 2))  # The last sample is never a turn.


@internal
def _bridge_plateaus(moves: Floats, length: int) -> None:
    """Give each half of a plateau its neighbour's direction, so that it turns at most once, in the middle."""
    for start in range(length - 1):
        if not any_lane(load(moves, start) == 0):
            continue
        for lane in range(LANES):
            if moves[start, lane] != 0 or (start > 0 and moves[start - 1, lane] == 0):
                continue
            end = start
            while end < length - 1 and moves[end, lane] == 0:
                end += 1
            # A plateau at either end of the signal has one neighbour, and a flat signal has none.
            after = moves[end if end < length - 1 else max(start - 1, 0), lane]
            before = moves[start - 1, lane] if start > 0 else after
            for t in range(start, end):
                moves[t, lane] = before if t < (start + end) // 2 else after


@inlined
def _too_few_extrema(moves: Floats, length: int) -> Vector:
    extrema = filled(0, load(moves, 0))
    for t in range(1, length - 1):
        before, after = load(moves, t - 1), load(moves, t)
        turns = where(before > 0, -after, after) > 0
        extrema = extrema + where(turns, 1, 0)
        if not any_lane(extrema < FEWEST_EXTREMA):
            break
    return extrema < FEWEST_EXTREMA


@internal
def _place_knots(signal: Floats, moves: Floats, knots: Floats, length: int) -> None:
    """Record the envelope's latest knot at each pair, and after the pairs its knot at the last sample.

    At each end the envelope is level with the nearest maximum, unless the end sample itself is higher.
    """
    height = _maximum(_first_peak(signal, moves, length), mirrored(load(signal, 0)))
    position = filled(0, height)
    store(knots, POSITION, position)
    store(knots, HEIGHT, height)
    pairs = (length + 1) // 2
    for pair in range(1, pairs):
        is_peak, peak_position, peak_height = _peak_near(signal, moves, 2 * pair - 1)
        position, height = where(is_peak, peak_position, position), where(is_peak, peak_height, height)
        store(knots, FIELDS * pair + POSITION, position)
        store(knots, FIELDS * pair + HEIGHT, height)
    store(knots, FIELDS * pairs + POSITION, filled(length - 1, position))
    store(knots, FIELDS * pairs + HEIGHT, _maximum(height, mirrored(load(signal, length - 1))))


@inlined
def _first_peak(signal: Floats, moves: Floats, length: int) -> Vector:
    """The height of the first maximum, or minus infinity where there is none."""
    first = filled(-np.inf, mirrored(load(signal, 0)))
    for t in range(1, length - 1, 2):
        is_peak, _, height = _peak_near(signal, moves, t)
        first = where(first > -np.inf, first, where(is_peak, height, first))
        if not any_lane(first == -np.inf):
            break
    return first


@inlined
def _peak_near(signal: Floats, moves: Floats, t: int) -> tuple[Vector, Vector, Vector]:
    """Whether the higher of samples t and t + 1 is a maximum, and its position and height."""
    rising = mirrored(load(moves, t)) > 0
    is_peak = where(rising, mirrored(-load(moves, t + 1)), mirrored(load(moves, t - 1))) > 0
    height = _maximum(mirrored(load(signal, t)), mirrored(load(signal, t + 1)))
    return is_peak, t + where(rising, 1, 0), height


@inlined
def _maximum(a: Vector, b: Vector) -> Vector:
    return where(a > b, a, b)


@internal
def _eliminate_forward(knots: Floats, length: int) -> Vector:
    """The forward half of the Thomas algorithm, for zero slope at both ends. Returns the last knot's bend.

    A lane that meets no knot has a width of 0. It stores NaN, which the backward sweep never selects.
    """
    # What the knots so far contribute to the two sides of the next equation.
    known = filled(0, load_wide(knots, 0))
    diagonal = known + 1e-20  # Zero, but with a finite inverse.
    for pair in range((length + 1) // 2):
        row, next_row = FIELDS * pair, FIELDS * (pair + 1)
        width = load_wide(knots, next_row + POSITION) - load_wide(knots, row + POSITION)
        slope = (load_wide(knots, next_row + HEIGHT) - load_wide(knots, row + HEIGHT)) / width
        pivot = 1 / (diagonal + 2 * width)
        offset = (slope - known) * pivot
        # Every step waits on this line, so nothing but one multiply-add follows the division.
        diagonal = where(width > 0, 2 * width, diagonal) - width * width * pivot
        known = where(width > 0, slope + width * offset, known)
        store(knots, next_row + SLOPE, slope)
        store(knots, next_row + COUPLING, width * pivot)
        store(knots, next_row + OFFSET, offset)
    return -known / diagonal


@internal
def _subtract_mean_envelope(signal: Floats, knots: Floats, length: int, bend: Vector) -> None:
    """Substitute backwards for each knot's bend, and evaluate the spline on the way."""
    linear = cubic = filled(0, bend)
    for pair in range((length - 1) // 2, -1, -1):
        row, next_row = FIELDS * pair, FIELDS * (pair + 1)
        position, height = load_wide(knots, row + POSITION), load_wide(knots, row + HEIGHT)
        width = load_wide(knots, next_row + POSITION) - position
        slope = load_wide(knots, next_row + SLOPE)
        left_bend = load_wide(knots, next_row + OFFSET) - load_wide(knots, next_row + COUPLING) * bend
        linear = where(width > 0, slope - width * (2 * left_bend + bend), linear)
        cubic = where(width > 0, (bend - left_bend) / width, cubic)
        bend = where(width > 0, left_bend, bend)
        u = 2 * pair - position
        for t in range(2 * pair, 2 * pair + 2):
            upper, minus_lower = halves(height + u * (linear + u * (3 * bend + u * cubic)))
            store(signal, t, load(signal, t) - 0.5 * (upper - minus_lower))
            u = u + 1
