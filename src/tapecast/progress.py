"""Progress bars with time left, on standard error. They show only inside `shown()`."""

import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING, TypeVar

if TYPE_CHECKING:
    from rich.progress import Progress

Item = TypeVar("Item")

_LOG_EVERY_S = 30
_bars: ContextVar["Progress | None"] = ContextVar("bars", default=None)


@contextmanager
def shown() -> Iterator[None]:
    """Show the progress of the work in this block. Where there is no terminal, print a line now and then."""
    from rich import progress

    from tapecast.terminal import styled_console

    console = styled_console(stderr=True)
    with progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TimeRemainingColumn(),
        console=console,
        transient=True,
        redirect_stdout=False,
        speed_estimate_period=3600,
        disable=not console.is_terminal,
    ) as bars:
        token = _bars.set(bars)
        try:
            yield
        finally:
            _bars.reset(token)


def note(text: str) -> None:
    """A line above the bars."""
    if (bars := _bars.get()) is not None:
        bars.console.out(text)


def track(items: Iterable[Item], description: str, total: int | None = None) -> Iterator[Item]:
    """The items, counted on a bar of their own. `total` is needed if they have no length."""
    bars = _bars.get()
    total = len(items) if isinstance(items, Sequence) else total
    if bars is None or total is None or total < 2:
        yield from items
        return
    task = bars.add_task(description, total=total)
    started = logged = time.monotonic()
    try:
        for done, item in enumerate(items, 1):
            yield item
            bars.advance(task)
            if bars.disable and done < total and (now := time.monotonic()) - logged > _LOG_EVERY_S:
                left, logged = (now - started) / done * (total - done), now
                bars.console.out(f"{description}: {done:,} of {total:,}, about {left:,.0f} s left")
    finally:
        bars.remove_task(task)
