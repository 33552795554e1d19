"""The rule of `market.clock`, followed row by row: it says when a step is complete."""

from collections import deque
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from typing import cast

import numpy as np

from tapecast.errors import InputError
from tapecast.live.bar_state import BarState
from tapecast.live.book_state import BookState
from tapecast.live.rows import Row, moment_of
from tapecast.live.state import Step
from tapecast.live.times import LiveTimes
from tapecast.market.bar_lengths import WINDOW, first_change, length_error
from tapecast.market.halts import without
from tapecast.market.market import DAY_MS, Clock, Kind, Market
from tapecast.market.timing import Timing
from tapecast.market.trading_days import Before, last_step, with_trading_days

_LONGEST_HOLIDAY_MS = 14 * DAY_MS
_SHORTEST_BAR_LEAP_MS = DAY_MS // 4
_DOUBTED_STEPS = 3  # for so many steps after a leap, a row that goes back is more likely right than late
_MOST_WITNESSES = 1000


@dataclass
class _Leap:
    """The latest leap in time. The stream's first row is one, from nowhere."""

    origin: int | None
    before: Before | None
    landing: int
    steps: int = 0  # since the leap
    rows: int = 0
    witnesses: list[Row] = field(default_factory=list)  # the latest rows, if all fell in the time leapt over


class LiveClock:
    """Takes rows, and leaves each step that they finish in `completed`, as a market of one step.

    A wrong date must not make every later row late. So a row that leaps ahead is held until the next, which
    either follows it or shows it to be a stray. And if the rows that fall in the time leapt over come to
    outnumber those since the leap, the clock goes back to them.
    """

    def __init__(
        self,
        kind: Kind,
        clock: Clock,
        expected: Collection[str],
        on_stray: Callable[[str], None],
        told: Timing | None = None,
    ) -> None:
        self.kind, self.clock, self.expected, self.on_stray = kind, clock, frozenset(expected), on_stray
        self.state = BookState(clock) if kind == "book" else BarState(clock)
        self.times = LiveTimes(kind, clock, told or Timing())
        self.leap_ms = clock.break_ms if kind == "book" else max(_SHORTEST_BAR_LEAP_MS, 3 * clock.step_ms)
        self.step: int | None = None  # of the latest row placed, in milliseconds
        self.before: Before | None = None
        self.is_open, self.starts, self.breaks = False, True, False
        self.awaited: set[str] = set()
        self.halted: set[str] = set()
        self.held: Row | None = None
        self.leap: _Leap | None = None
        self.bar_times: dict[str, deque[int]] = {}
        self.completed: deque[Step] = deque()

    def resume(self, history: Market) -> None:
        self.state.resume(history)
        self.times.resume(history)
        self.before = last_step(history)
        self.step = self.before[0]

    def add(self, row: Row) -> None:
        """The row has been `moved` by `times`."""
        if row.carried and row.symbol in self.state.columns:
            return  # The state carries books forward itself, and knows when to stop.
        if not self._admit([row]):
            return
        # Held after every holiday, a lone symbol's bar would get its forecast a day late.
        alone = self.kind == "bars" and self.expected == {row.symbol}
        furthest = max(self.leap_ms, _LONGEST_HOLIDAY_MS) if alone else self.leap_ms
        if self.step is not None and row.step - self.step > furthest:
            self.held = row
            return
        self._place(row)
        self._close_if_all_heard()

    def add_step(self, rows: list[Row]) -> None:
        """The rows of a whole step: all of them, or none."""
        if len({row.step for row in rows}) > 1:
            raise InputError("--stamps or --timezone puts these symbols on different steps. Push them apart.")
        if self._admit(rows):
            for row in rows:
                self._place(row)
        if not (self.leap and self.leap.witnesses):
            self._close()

    def complete(self, until_ms: float) -> None:
        """No more rows will come for the steps up to this time."""
        if self.held and until_ms >= self.held.step:
            self._settle_held(self.held.step)
        if self.step is not None and until_ms >= self.step:
            self._close()

    def _admit(self, rows: list[Row]) -> bool:
        """Whether the rows are still to be placed."""
        step, leap = rows[0].step, self.leap
        if self.step is not None and (step < self.step or (step == self.step and not self.is_open)):
            if leap and (leap.origin is None or leap.origin < step) and step < leap.landing - self.leap_ms:
                leap.witnesses += rows
                if len(leap.witnesses) > min(leap.rows, _MOST_WITNESSES):
                    self._go_back(leap)
                    return False
                if leap.steps <= _DOUBTED_STEPS:
                    return False
            raise InputError(
                f"The row of {rows[0].symbol} is late: its step, {moment_of(step)}, is complete. "
                f"The stream has reached {moment_of(self.step)}."
            )
        if leap and leap.witnesses:
            for row in leap.witnesses if leap.steps <= _DOUBTED_STEPS else []:
                self.on_stray(f"The row of {row.symbol} for {moment_of(row.step)} was dropped: it was late.")
            leap.witnesses = []
        self._settle_held(step)
        for row in rows:
            self.state.check(row)
            if self.kind == "bars":
                self._check_length(row)
        self.times.accept()
        return True

    def _check_length(self, row: Row) -> None:
        """A refused bar is remembered too, or the next would pass for one after a gap."""
        times, step_ms = self.bar_times.setdefault(row.symbol, deque(maxlen=WINDOW + 1)), self.clock.step_ms
        if times and times[-1] == row.step:
            return
        times.append(row.step)
        unusual = len(times) > 2 and step_ms not in (times[-1] - times[-2], times[-2] - times[-3])
        if unusual and (change := first_change(np.array(times), np.zeros(len(times)), step_ms)):
            raise length_error(row.symbol, times[change[0]], change[1], step_ms)

    def _settle_held(self, next_step: int) -> None:
        held, self.held = self.held, None
        if held and next_step >= held.step:
            self._place(held)
        elif held:
            self.on_stray(
                f"The row of {held.symbol} for {moment_of(held.step)} was dropped: it leapt ahead, "
                f"and the next row went back to {moment_of(next_step)}."
            )

    def _go_back(self, leap: _Leap) -> None:
        rows = sorted(leap.witnesses, key=lambda row: row.step)
        self.on_stray(
            f"The rows from {moment_of(leap.landing)} on had a wrong date: more rows came for "
            f"{moment_of(rows[0].step)} and after, so the stream has gone back there."
        )
        if self.is_open and self.step is not None:
            self.state.close(self.step, self.starts)
        self.state.rewind()
        self.bar_times.clear()
        self.step, self.before, self.is_open, self.held, self.leap = (
            leap.origin,
            leap.before,
            False,
            None,
            None,
        )
        self.breaks = not self.clock.daily
        for row in rows:
            try:
                self.state.check(row)
            except InputError as error:
                self.on_stray(str(error))
            else:
                self._place(row)
        self._close_if_all_heard()

    def _place(self, row: Row) -> None:
        if row.step != self.step:
            self._close()
            self._open(row.step)
        self.state.place(row)
        if self.leap:
            self.leap.rows += 1
        if row.halted or self.halted:
            self.halted = self.halted | {row.symbol} if row.halted else self.halted - {row.symbol}
        # After a book that is stamped before its step's time, a later one may yet come.
        if self.kind == "bars" or row.time == 1000 * row.step:
            self.awaited.discard(row.symbol)

    def _open(self, step: int) -> None:
        self.starts = self.step is None or step - self.step > self.clock.break_ms
        if self.kind == "book" and self.step is not None and not self.starts:
            for silent in range(self.step + self.clock.step_ms, step, self.clock.step_ms):
                self._finish(self.state.close(silent, starts=self.breaks))
        if self.leap is None or self.step is None or step - self.step > self.leap_ms:
            self.leap = _Leap(self.step, self.before, step)
            self.state.mark()
        self.leap.steps += 1
        self.step, self.is_open, self.awaited = step, True, set(self.expected)

    def _close_if_all_heard(self) -> None:
        if self.expected and not self.awaited:
            self._close()

    def _close(self) -> None:
        if self.is_open and self.step is not None:
            self._finish(self.state.close(self.step, self.starts or self.breaks))
        self.is_open = False

    def _finish(self, step: Step) -> None:
        if self.halted:
            step = cast(Step, without(step, np.isin(step.symbols, list(self.halted))[None]))
        self.breaks = bool(self.halted) and not step.present.any()
        if self.breaks:
            return
        time, day = last_step(step)
        if self.before is None or day != self.before[1] or step.starts[0]:
            step = cast(Step, with_trading_days(step, named=day > time // DAY_MS, before=self.before))
        self.before = last_step(step)
        self.completed.append(step)
