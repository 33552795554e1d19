"""The rule that puts rows on steps. It looks only backwards, so a live stream can follow it row by row.

Order books:
1. Steps are the multiples of `step_ms`. A row belongs to the first step at or after its time.
2. When a row's step is more than `break_ms` after that of the row before it, of any symbol, a new stretch
   starts, with no steps between. Otherwise the steps between are filled in.
3. At each step a symbol shows its last row, unless that row's step is more than `break_ms` old.
In event time, one symbol's rows are counted from the start of their stretch, and a step ends at each
millisecond in which the count passes a multiple of `events`. Rows after a stretch's last such step have none.

Bars keep their own times and are never carried forward. Within the day, any missing step is a break.
"""

import numpy as np
import polars as pl

from tapecast.errors import InputError, option
from tapecast.io.limits import check_size
from tapecast.market.market import DAY_MS, Array, Clock, Kind, Market
from tapecast.market.time.durations import format_duration

# Whatever is inferred from the data is inferred from this many of its earliest rows.
EARLIEST = 200

POLLING_MS = 10_000  # how far from the minute a script's own clock may stamp a bar

_BOOK_BREAK_MS = 120_000
_LUNCH_MS = 3_600_000
_NEVER_MS = 36_500 * DAY_MS
_EVENT_STEP_MS = 1000
_USUAL_STEPS_MS = np.array([0.1, 0.2, 0.25, 0.5, 1, 2, 3, 5, 6, 10, 15, 20, 30, 60, 300, 900, 3600]) * 1000


def clock_of(kind: Kind, step_ms: int, break_ms: int | None = None, events: int = 0) -> Clock:
    """The clock with this step. Only books can choose their break, or count events."""
    if kind == "bars":
        return Clock(step_ms, _NEVER_MS if step_ms >= DAY_MS else step_ms)
    usual = max(_BOOK_BREAK_MS, 2 * step_ms)
    if break_ms and not (step_ms <= break_ms < _LUNCH_MS or break_ms == usual):
        raise InputError(
            f"{option('--break-after')} must be at least a step, {format_duration(step_ms)}, and under an "
            "hour, so that lunch and the night stay breaks."
        )
    return Clock(step_ms, break_ms or usual, events)


def earliest(times: Array, chosen: Array) -> Array:
    """The positions of the earliest of the chosen rows, ties included."""
    rows = np.flatnonzero(chosen)
    if len(rows) <= EARLIEST:
        return rows
    return rows[times[rows] <= np.partition(times[rows], EARLIEST - 1)[EARLIEST - 1]]


def earliest_gaps(times_ms: Array, symbols: Array) -> Array:
    """The first gaps between a symbol's rows, given rows in order of symbol and time."""
    before = earliest(times_ms[1:], (times_ms[1:] > times_ms[:-1]) & (symbols[1:] == symbols[:-1]))
    return times_ms[before + 1] - times_ms[before]


def book_rhythm(gaps: Array) -> tuple[int, bool]:
    """The step, and whether it is the period of snapshots. Events get a second, or more if sparse."""
    unbroken = gaps[gaps <= clock_of("book", int(gaps.min(initial=DAY_MS))).break_ms]
    if len(unbroken) >= 3 and unbroken.min() == unbroken.max():
        return int(unbroken[0]), True
    gaps = gaps[gaps <= 1.1 * _USUAL_STEPS_MS[-1]]  # the others lie between sessions
    if not len(gaps):
        return _EVENT_STEP_MS, False
    nearest = _USUAL_STEPS_MS[np.abs(gaps[:, None] / _USUAL_STEPS_MS - 1).argmin(axis=1)]
    step, share = _commonest(np.where(np.abs(gaps / nearest - 1) <= 0.1, nearest, gaps))
    if share >= 1 / 3 and step >= _USUAL_STEPS_MS[0]:
        return step, True
    return int(_USUAL_STEPS_MS[max(np.median(gaps), _EVENT_STEP_MS) >= _USUAL_STEPS_MS][-1]), False


def bar_step(gaps: Array) -> int:
    """The length of a bar: a day, unless the gaps show shorter bars, or weeks or months."""
    days = np.round(gaps / DAY_MS)
    if len(gaps) and np.mean(gaps < DAY_MS / 2 + 1) >= 0.5:
        return _commonest(gaps)[0]
    if len(gaps) >= 5 and np.median(days) >= 7:
        return _commonest(days)[0] * DAY_MS
    return DAY_MS


def on_the_minute(times_us: Array) -> Array:
    """The times of bars of a minute or longer, without the few seconds that it took to fetch them."""
    off = (times_us + 30_000_000) % 60_000_000 - 30_000_000
    return times_us - off * (abs(off) <= 1000 * POLLING_MS)


def step_times(times_ms: Array, clock: Clock) -> Array:
    """The time of the step that each row belongs to."""
    return (times_ms + (clock.step_ms - 1)) // clock.step_ms * clock.step_ms


def stretch_starts(times_ms: Array, clock: Clock) -> Array:
    """Which of these increasing step times follow a break."""
    return np.concatenate([[True], np.diff(times_ms) > clock.break_ms])


def event_steps(times_ms: Array, clock: Clock) -> tuple[Array, Array, Array]:
    """Which of one symbol's rows have a step, the times of those steps, and which steps follow a break."""
    row, starts = np.arange(len(times_ms)), stretch_starts(times_ms, clock)
    counted = row + 1 - np.maximum.accumulate(row * starts)
    # A step shows its whole millisecond, so rows that share one are never split.
    ends = np.unique(times_ms[counted % clock.events == 0])
    step, stretch = np.searchsorted(ends, times_ms), np.cumsum(starts)
    stretch_of_step = stretch[np.searchsorted(times_ms, ends)]
    kept = np.append(stretch_of_step, 0)[step] == stretch
    return kept, ends[step[kept]], np.diff(stretch_of_step, prepend=0) > 0


def all_steps(occupied_ms: Array, clock: Clock, symbols: int, fields: int) -> Array:
    """The steps that hold a row, and those in the silences between them, within the limits on size."""
    gaps = np.diff(occupied_ms)
    filled = np.append(np.where(gaps > clock.break_ms, 1, gaps // clock.step_ms), 1)
    check_size(int(filled.sum()), symbols, fields)
    silent_for = np.arange(filled.sum()) - np.repeat(filled.cumsum() - filled, filled)
    return np.repeat(occupied_ms, filled) + silent_for * clock.step_ms


def carry_forward(own_rows: Array, times_ms: Array, clock: Clock) -> Array:
    """The row that each `[step, symbol]` shows, given the last row that belongs to it; -1 for none."""
    shown = np.empty_like(own_rows)
    for symbol, rows in enumerate(own_rows.T):
        last_update = np.maximum.accumulate(np.where(rows >= 0, np.arange(len(rows)), 0))
        shown[:, symbol] = np.where(times_ms - times_ms[last_update] <= clock.break_ms, rows[last_update], -1)
    return shown


def latest_rows(market: Market, times: pl.Series, symbols: pl.Series | None) -> Array:
    """`[step, symbol]` positions, -1 before the first. Of rows with one time, the last counts.

    Without symbols, a row is for all of them. Rows of symbols that the market lacks are passed over.
    """
    known = times.dt.epoch("us").to_numpy()
    order = np.argsort(known, kind="stable").astype(np.int32)
    steps = np.searchsorted(market.times.astype("datetime64[us]").astype(np.int64), known[order])
    columns = np.zeros(len(order), np.int32)
    if symbols is not None:
        places = range(len(market.symbols))
        columns = symbols.replace_strict(market.symbols, places, default=-1, return_dtype=pl.Int32).to_numpy()
    # A spare last step and column take the rows that have no cell.
    ranks = np.full((len(market) + 1, len(market.symbols) + 1), -1, np.int32)
    np.maximum.at(ranks, (steps, columns[order]), np.arange(len(order), dtype=np.int32))
    ranks = np.maximum.accumulate(ranks[:-1, : 1 if symbols is None else -1], axis=0)
    return np.broadcast_to(np.append(order, -1)[ranks], market.present.shape)


def _commonest(gaps: Array) -> tuple[int, float]:
    values, counts = np.unique(gaps, return_counts=True)
    return int(values[counts.argmax()]), counts.max() / len(gaps)
