"""The rule of `market.clock`, followed row by row: it says when a step is complete."""

from collections import deque
from collections.abc import Callable, Collection

from tapecast.errors import InputError
from tapecast.live.rows import Row, moment_of
from tapecast.live.state import BarState, BookState
from tapecast.market.market import DAY_MS, Clock, Kind, Market

_BAR_LEAP_MS = 14 * DAY_MS  # longer than any holiday


class LiveClock:
    """Takes rows, and leaves each step that they finish in `completed`, as a market of one step.

    One row with a wrong time far ahead would make every later row late. So a row that leaps ahead is held
    until the next: that either follows it, or shows it to be a stray, which is dropped and reported.
    """

    def __init__(
        self, kind: Kind, clock: Clock, expected: Collection[str], on_stray: Callable[[str], None]
    ) -> None:
        self.kind, self.clock, self.expected, self.on_stray = kind, clock, frozenset(expected), on_stray
        self.state = BookState(clock) if kind == "book" else BarState(clock)
        self.leap_ms = clock.break_ms if kind == "book" else max(_BAR_LEAP_MS, 3 * clock.step_ms)
        self.step: int | None = None  # of the latest row placed, in milliseconds
        self.is_open, self.starts = False, True
        self.awaited: set[str] = set()
        self.held: Row | None = None
        self.completed: deque[Market] = deque()

    def resume(self, history: Market) -> None:
        self.state.resume(history)
        self.step = int(history.times[-1].astype("int64"))

    def add(self, row: Row) -> None:
        if row.carried and row.symbol in self.state.columns:
            return  # The state carries books forward itself, and knows when to stop.
        self._admit([row])
        if self.step is not None and row.step - self.step > self.leap_ms:
            self.held = row
            return
        self._place(row)
        if self.expected and not self.awaited:
            self._close()

    def add_step(self, rows: list[Row]) -> None:
        """The rows of a whole step: all of them, or none."""
        self._admit(rows)
        for row in rows:
            self._place(row)
        self._close()

    def complete(self, until_ms: float) -> None:
        """No more rows will come for the steps up to this time."""
        if self.held and until_ms >= self.held.step:
            self._settle_held(self.held.step)
        if self.step is not None and until_ms >= self.step:
            self._close()

    def _admit(self, rows: list[Row]) -> None:
        step = rows[0].step
        if self.step is not None and (step < self.step or (step == self.step and not self.is_open)):
            raise InputError(
                f"The row of {rows[0].symbol} is late: its step, {moment_of(step)}, is complete. "
                f"The stream has reached {moment_of(self.step)}."
            )
        self._settle_held(step)
        for row in rows:
            self.state.check(row)

    def _settle_held(self, next_step: int) -> None:
        held, self.held = self.held, None
        if held and next_step >= held.step:
            self._place(held)
        elif held:
            self.on_stray(
                f"The row of {held.symbol} for {moment_of(held.step)} was dropped: it leapt ahead, "
                f"and the next row went back to {moment_of(next_step)}."
            )

    def _place(self, row: Row) -> None:
        if row.step != self.step:
            self._close()
            self._open(row.step)
        self.state.place(row)
        # After a book that is stamped before its step's time, a later one may yet come.
        if self.kind == "bars" or row.time == 1000 * row.step:
            self.awaited.discard(row.symbol)

    def _open(self, step: int) -> None:
        self.starts = self.step is None or step - self.step > self.clock.break_ms
        if self.kind == "book" and self.step is not None and not self.starts:
            for silent in range(self.step + self.clock.step_ms, step, self.clock.step_ms):
                self.completed.append(self.state.close(silent, starts=False))
        self.step, self.is_open, self.awaited = step, True, set(self.expected)

    def _close(self) -> None:
        if self.is_open and self.step is not None:
            self.completed.append(self.state.close(self.step, self.starts))
        self.is_open = False
