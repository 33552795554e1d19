"""The compiled order book that level updates are applied to."""

import numpy as np

from tapecast.jit import kernel
from tapecast.market.market import Array

DEPTH = 10  # levels shown of each side
LATE_US = 1_000_000  # a row stamped at most this much before an earlier one counts from that one's time
NEVER = -(2**62)

STATE = np.dtype(
    [
        ("time", np.int64),  # of the latest row, in microseconds
        ("snapshot_time", np.int64),  # while a snapshot's rows are coming; otherwise NEVER
        ("update_id", np.float64),
        ("known", np.bool_),  # a snapshot has come, and no update has been lost since
        ("changed", np.bool_),  # since it was last shown
        ("applied", np.int64),  # updates, apart from snapshots
        ("unknown", np.int64),  # updates that came while the book was not known
        ("outdated", np.int64),  # rows with an id that the book had passed
    ]
)


@kernel
def apply_updates(
    times: Array,
    is_bid: Array,
    prices: Array,
    sizes: Array,
    is_snapshot: Array,
    ids: Array,
    previous_ids: Array,
    step_us: int,
    ladder: Array,
    counts: Array,
    states: Array,
    shown: Array,
    shown_times: Array,
    shown_before: Array,
) -> tuple[int, int]:
    """Apply one symbol's rows, and show the book at the end of each step that they complete.

    `ladder` is `[side, price or size, level]`, with `counts[side]` levels in use. Bids come first, and asks
    have their prices negated, so each side ascends to its best level, where most changes are cheap.
    Ids are NaN in a feed that has none. Returns the number of books shown, and the number of rows applied,
    which stops short at a row that goes back in time.
    """
    state, books = states[0], 0
    for row in range(len(times)):
        # A snapshot that came late has an id a little behind the book's. A far smaller one restarts the ids.
        restarts = is_snapshot[row] and times[row] > state.time and ids[row] < state.update_id / 2
        if ids[row] < state.update_id and not restarts:
            state.outdated += 1
            continue
        time = times[row]
        resets = is_snapshot[row] and time != state.snapshot_time
        if time >= state.time - LATE_US:
            time = max(time, state.time)
        elif not resets:
            return books, row
        step = -(-state.time // step_us) * step_us
        if state.changed and not step - step_us < time <= step:
            show(ladder, counts, shown[books])
            shown_times[books], shown_before[books] = step, row
            books, state.changed = books + 1, False

        if resets:
            counts[:], state.known = 0, True
        elif previous_ids[row] > state.update_id:
            state.known = state.changed = False
        state.time, state.update_id = time, ids[row]
        state.snapshot_time = times[row] if is_snapshot[row] else NEVER
        if not state.known:
            state.unknown += 1
            continue
        side, price = (0, prices[row]) if is_bid[row] else (1, -prices[row])
        counts[side] = _set_level(ladder, side, counts[side], price, sizes[row])
        state.changed = True
        if not is_snapshot[row]:
            state.applied += 1
            # Some exchanges never announce the end of a level that the other side has traded through.
            other = 1 - side
            while sizes[row] > 0 and counts[other] and ladder[other, 0, counts[other] - 1] >= -price:
                counts[other] -= 1
    return books, len(times)


@kernel
def show(ladder: Array, counts: Array, book: Array) -> None:
    """Fill `book[side, price or size, level]` with the best levels, and NaN beyond the last."""
    for side in range(2):
        for level in range(DEPTH):
            at = counts[side] - 1 - level
            book[side, 0, level] = abs(ladder[side, 0, at]) if at >= 0 else np.nan
            book[side, 1, level] = ladder[side, 1, at] if at >= 0 else np.nan


@kernel
def _set_level(ladder: Array, side: int, count: int, price: float, size: float) -> int:
    """Returns the side's new number of levels."""
    prices, sizes = ladder[side, 0], ladder[side, 1]
    at = np.searchsorted(prices[:count], price)
    held = at < count and prices[at] == price
    if held and size == 0:
        for level in range(at, count - 1):
            prices[level], sizes[level] = prices[level + 1], sizes[level + 1]
        return count - 1
    if size == 0:
        return count
    if not held:
        for level in range(count, at, -1):
            prices[level], sizes[level] = prices[level - 1], sizes[level - 1]
        count += 1
    prices[at], sizes[at] = price, size
    return count
