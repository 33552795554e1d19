"""From parsed rows to forecasts: the clock, the user's columns and the model, with all their state."""

import math
from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime
from typing import Any, NamedTuple

import numpy as np

from tapecast.errors import InputError
from tapecast.features.books import LEVELS
from tapecast.forecaster.model import FittedModel
from tapecast.forecaster.predictor import Predictor, first_step_needed
from tapecast.live.clock import LiveClock
from tapecast.live.extras import LiveExtras
from tapecast.live.rows import Rows
from tapecast.live.snapshots import restored, snapshot
from tapecast.live.state import Step
from tapecast.market.market import Market
from tapecast.market.time.timing import Timing
from tapecast.read_options import ReadOptions

Forecast = dict[str, Any]  # a row of the forecasts table, without the outcome


class Message(NamedTuple):
    """Rows or, without any, word that the steps up to a time are complete; by default all so far."""

    rows: Rows | None = None
    extras: Sequence[dict[str, float]] = ()  # the user's own columns, for each row or for none
    is_step: bool = False  # the rows are all of their step
    until: datetime | None = None
    is_end: bool = False  # the feed has ended, perhaps in mid-step, and may go on after a restart


class LivePipeline:
    """The same messages always give the same forecasts. What the user should hear waits in two lists."""

    def __init__(
        self, fitted: FittedModel, options: ReadOptions, expect: list[str], past: Market | None, engine: str
    ) -> None:
        self.fitted, self._expected, self._unadjusted = fitted, frozenset(expect), options.unadjusted
        self._timing = Timing(options.stamps, options.timezone)
        self.extras = LiveExtras(fitted, options, expect, past)
        self.strays: list[str] = []  # of rows that were taken and then dropped
        self.notes: list[str] = []
        self.clock = self._new_clock()
        self.engine: str | None = None  # stays so for a model that is not a network
        self._predictor, self._fixed = Predictor(fitted), set[int]()
        for symbol, estimator in fitted.estimators.items():
            self._predictor.sessions[symbol], self.engine = estimator.live_session(self.engine or engine)
            self._fixed |= {id(estimator), id(estimator.members), id(estimator.task)}
        self._before_jump: Any = None
        self._reached_ms = -math.inf
        self._given: set[tuple[str, datetime]] = set()  # forecast at a feed's end, though their step is open
        if past is not None:
            self._replay(past)

    def _new_clock(self) -> LiveClock:
        spec = self.fitted.spec
        clock = LiveClock(spec.kind, spec.clock, self._expected, self.strays.append, self._timing)
        clock.state.depth, clock.state.unadjusted = min(spec.depth, LEVELS), self._unadjusted
        clock.state.notes = self.notes
        return clock

    def _replay(self, history: Market) -> None:
        self._predictor.featurizer = self.fitted.input_maker(history)
        with self.fitted.spec.fixed_threads():
            for _, piece in history.steps(first_step_needed(history, -1), len(history)).pieces(20_000):
                self._predictor.advance(piece, wanted=False)
        if self._predictor.formulas:
            self._predictor.formulas.advance(history)
        if history.notes.get("trades"):  # or a silent book would pass their last price off as its own
            history = replace(history, fields={**history.fields, "last": history.fields["last"] * np.nan})
        self.clock.resume(history)

    def snapshot(self) -> Any:
        parts = [self.clock, self.extras, self._predictor, self._given]
        return snapshot(parts, self._fixed), self._before_jump, self._reached_ms

    def restore(self, saved: Any) -> None:
        """With the options of that time, which hold until `take_options`."""
        parts, self._before_jump, self._reached_ms = saved
        # A used clock would lend arrays that are laid out for its own symbols.
        like = [self._new_clock(), self.extras, self._predictor, self._given]
        self.clock, self.extras, self._predictor, self._given = restored(parts, like)

    def take_options(self) -> None:
        self.clock.expected, self.clock.state.unadjusted = self._expected, self._unadjusted
        self.clock.times.set_timing(self._timing)

    def timed(self, message: Message) -> Message:
        """With its rows on the stream's clock, as `take` needs them. It changes nothing."""
        if message.rows and (rows := self.clock.times.moved(message.rows)) is not message.rows:
            return message._replace(rows=rows)
        return message

    def take(self, message: Message) -> list[Forecast]:
        """The forecasts of the steps that it completes."""
        clock, (rows, extras, is_step, until, is_end) = self.clock, message
        if is_end:
            return self._forecast_open_step()
        if rows is None:
            clock.complete(math.inf if until is None else clock.times.time_of(until) // 1000)
        elif "trade" in rows.flags:
            if clock.is_past(rows.step):
                raise InputError(f"The trade in {rows.symbols[0]} is late: its step is complete.")
            self.extras.record(rows, extras)
        else:
            (clock.add_step if is_step else clock.add)(rows)
            if extras:
                self.extras.record(rows, extras)
            if clock.completed:  # what lies a jump ahead of these rows has a wrong date
                self.strays += self.extras.drop_after(rows.step + clock.jump_ms)
        records: list[Forecast] = []
        while clock.completed:
            records += self._forecasts(self.extras.attach(clock.completed.popleft(), clock.times.zones))
        if self._given and records:
            given, reached = self._given, records[-1]["timestamp"]
            self._given = {one for one in given if one[1] > reached}
            return [one for one in records if (one["symbol"], one["timestamp"]) not in given]
        return records

    def _forecast_open_step(self) -> list[Forecast]:
        """It stays open, so that the rest of its rows can still count towards later forecasts."""
        saved = self.snapshot()
        try:
            records = self.take(Message())
        finally:
            self.restore(saved)
        self._given |= {(one["symbol"], one["timestamp"]) for one in records}
        return records

    def _follow_jumps(self, step: Step) -> None:
        """Keep the model's memory from before a jump in time, to return to if the clock goes back."""
        time = int(step.times[0].astype(np.int64))
        if time < self._reached_ms:
            self._predictor = restored(self._before_jump, self._predictor)
        elif time - self._reached_ms > self.clock.jump_ms:
            self._before_jump = snapshot(self._predictor, self._fixed)
        self._reached_ms = time

    def _forecasts(self, step: Step) -> list[Forecast]:
        spec, prices = self.fitted.spec, step.price
        if spec.kind == "bars":  # books start afresh after a jump anyway
            self._follow_jumps(step)
            prices = prices / step.price_scale
            step = self._predictor.formulas.advance(step) if self._predictor.formulas else step
        found, name, moment, records = self._predictor.advance(step), spec.name, step.times.item(0), []
        columns = {column: values.ravel().tolist() for column, values in found.items()}
        forecasts, lowers, uppers = columns.pop("forecast"), columns.pop("lower"), columns.pop("upper")
        horizons, at = spec.horizons, 0
        for symbol, price in zip(step.symbols, prices.tolist()[0], strict=True):
            for horizon in horizons:
                if (forecast := forecasts[at]) == forecast:  # not NaN
                    record = {
                        "model": name,
                        "symbol": symbol,
                        "timestamp": moment,
                        "horizon": horizon,
                        "forecast": forecast,
                        "lower": lowers[at],
                        "upper": uppers[at],
                        "price": price * (1 + forecast),
                    }
                    for column in columns:
                        record[column] = columns[column][at]
                    records.append(record)
                at += 1
        return records
