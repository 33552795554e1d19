"""Rows in, forecasts out, at a constant cost per step."""

import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

from numpy.typing import ArrayLike

from tapecast.errors import InputError, option
from tapecast.forecaster.model import FittedModel
from tapecast.io.trades import PLAIN_SPREAD
from tapecast.live.journal import Journal, holds_state
from tapecast.live.pipeline import Forecast, LivePipeline, Message
from tapecast.live.rows import (
    by_row,
    mark_unknown_sizes,
    parse_moment,
    parse_number,
    parse_row,
    parse_step,
    parse_symbol,
)
from tapecast.market.market import Market
from tapecast.names import name_list
from tapecast.read_options import LIVE, ReadOptions

ROW_OPTIONS = ReadOptions.marked(LIVE)


class Stream:
    """Forecasts canonical rows as they arrive, with the results of `Forecaster.predict`.

    history: earlier data, so that forecasts begin with the first live step.
    expect: all the symbols of the feed. A step is then complete once each has a row stamped at its time.
    engine: `onnx`, `torch`, or `auto`, which is the fastest that the network has.
    state: a file that is saved as the stream runs. If it exists, the stream goes on from it, not `history`.
    The others are as for `tapecast.read`, and apply to the live rows.

    `on_stray` is called with a message when a row that was taken is dropped because its time proved wrong,
    and `on_note` with what else the user should know, such as a split that was found. `on_forecasts` gets
    each call's forecasts. If a kill cuts it short, it gets them again after the restart.
    """

    def __init__(
        self,
        fitted: FittedModel,
        history: Market | None = None,
        *,
        expect: Iterable[str] = (),
        engine: str = "auto",
        state: str | Path | None = None,
        **reading: Any,
    ) -> None:
        if fitted.spec.clock.events:
            raise InputError(
                f"A stream runs on a clock of time. Train the model with {option('--every')} a duration."
            )
        if engine not in ("auto", "onnx", "torch"):
            raise InputError(f"There is no engine {engine!r}. Choose auto, onnx or torch.")
        if history is not None:
            fitted.spec.check_data(history)
            if not len(history):
                raise InputError("The history is empty. Leave it out.")
        expected = list(map(parse_symbol, name_list(expect) if isinstance(expect, str) else expect))
        self.fitted = fitted
        self.on_stray: Callable[[str], None] = warnings.warn
        self.on_note: Callable[[str], None] = warnings.warn
        self.on_forecasts: Callable[[list[Forecast]], None] | None = None
        options = ReadOptions.of(**reading, join_rules=fitted.spec.join_rules)
        if unfit := sorted(reading.keys() - ROW_OPTIONS):
            raise InputError(f"{unfit[0]!r} does not apply to live rows. Give it to read, for the history.")
        history = None if holds_state(state) else history
        self._pipeline = LivePipeline(fitted, options, expected, history, engine)
        self.engine, self._journal = self._pipeline.engine, None
        self._undelivered: list[Forecast] = []
        if state is not None:
            self._journal = Journal(Path(state), self._pipeline)
            self._undelivered = self._journal.open()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Let go of the `state` file, which is always up to date."""
        if self._journal:
            self._journal.close()

    @property
    def is_skipping(self) -> bool:
        """Whether the feed is repeating rows from before a restart."""
        return bool(self._journal and self._journal.is_skipping)

    def push(self, row: Mapping[str, Any]) -> list[Forecast]:
        """Take a row, and return the forecasts of the steps that it completes.

        Beside books, a row may be a trade, with `price`, `size` and `side`, or an index's `price` alone.
        A bad or late row raises `InputError` and changes nothing.
        """
        spec, extras = self.fitted.spec, self._pipeline.extras
        rows = parse_row(row, spec.kind, spec.clock)
        if spec.kind == "book" and not rows.depth:
            if "price" in row and rows.symbols[0] in spec.indices and "size" not in row:
                price = parse_number("price", row["price"])
                quote = {"bid_price_1": price, "ask_price_1": price * (1 + PLAIN_SPREAD)}
                sizes = {"bid_size_1": 1, "ask_size_1": 1}
                return self.push({**dict.fromkeys(spec.features), **row, **quote, **sizes})
            if trade := extras.parse_trade(row):
                return self._take(Message(rows._replace(flags={"trade": rows.symbols}), [trade]))
        return self._take(Message(rows, [extras.parse(row)] if extras.reads(row) else ()))

    def push_step(self, timestamp: Any, symbols: Sequence[str], **fields: ArrayLike) -> list[Forecast]:
        """Take all of one step as arrays with a row per symbol, and return its forecasts at once.

        A book's `bid_price`, `bid_size`, `ask_price` and `ask_size` have a column per level. If any row is
        bad, none is taken.
        """
        spec, extras = self.fitted.spec, self._pipeline.extras
        rows = parse_step(timestamp, symbols, fields, spec.kind, spec.clock)
        own = by_row(extras.parse, rows.symbols, fields) if extras.reads(fields) else ()
        return self._take(Message(rows, own, True))

    def complete(self, until: Any = None) -> list[Forecast]:
        """Declare that every row up to this time, or by default of every step so far, has been sent."""
        return self._take(Message(until=None if until is None else parse_moment(until)))

    def end(self) -> list[Forecast]:
        """As `complete`, but with a `state` the rest of the open step may still come after a restart."""
        return self._take(Message(is_end=self._journal is not None))

    def flush(self) -> list[Forecast]:
        """The forecasts that a kill kept from going out. Any other call gives them too, before its own."""
        forecasts = self._undelivered
        if forecasts and self.on_forecasts:
            self.on_forecasts(forecasts)
        self._undelivered = []
        if self._journal:
            self._journal.delivered(bool(forecasts))
        return forecasts

    def _take(self, message: Message) -> list[Forecast]:
        pipeline = self._pipeline
        if message.rows and not self.fitted.spec.sized:
            mark_unknown_sizes(message.rows.values)
        try:
            self._undelivered += (
                self._journal.take(message) if self._journal else pipeline.take(pipeline.timed(message))
            )
        finally:
            while pipeline.strays:
                self.on_stray(pipeline.strays.pop(0))
            while pipeline.notes:
                self.on_note(pipeline.notes.pop(0))
        return self.flush() if self._undelivered or self._journal else []
