"""The bars of the open step, adjusted for the splits and dividends since the stream began."""

from datetime import datetime
from typing import NamedTuple

import numpy as np

from tapecast.errors import InputError
from tapecast.live.rows import Row, moment_of
from tapecast.live.state import MarketState, Step, refusal
from tapecast.market.cleaning import records
from tapecast.market.cleaning.bars import judge_bars, supersedes
from tapecast.market.cleaning.faults import HIGHEST_PRICE, Fault
from tapecast.market.market import BAR_FIELDS, Array, Clock, Market
from tapecast.market.notes import masked_return, other_volume_unit, split_found

_NO_BARS = np.zeros(1, records.BAR_STATE)


class _Bar(NamedTuple):
    step: int
    sent: Array  # its column of `BAR_INPUTS`
    completed: Array
    verdict: np.void
    before: Array  # its symbol's state
    after: Array


class BarState(MarketState):
    kind = "bars"

    def __init__(self, clock: Clock) -> None:
        super().__init__(clock)
        self.bars: dict[str, _Bar] = {}  # of the open step
        self.states: dict[str, Array] = {}  # each symbol's, as an array of one
        self.marked: dict[str, Array] = {}

    def check(self, row: Row) -> None:
        super().check(row)
        bar, placed = self._judged(row), self.bars.get(row.symbol)
        if fault := bar.verdict["fault"]:
            if row.symbol in self.states and not (placed and placed.step == row.step):
                self.states[row.symbol] = bar.after
            prices = dict(zip(("close", "low", "high", "open"), bar.completed[3::-1].tolist(), strict=True))
            lacking = next((name for name, price in prices.items() if not 0 < price < HIGHEST_PRICE), "low")
            fault = fault if prices["close"] else Fault.BAD_PRICE
            raise refusal(fault, row.symbol, prices["low"], prices["high"], bar.before["close"][0], lacking)
        if placed and placed.step == row.step:
            same = (bar.sent == placed.sent)[: len(BAR_FIELDS)].all()
            if not (same or supersedes(bar.sent, placed.sent)):
                raise InputError(f"{row.symbol} has a different bar for {moment_of(row.step)} already.")

    def place(self, row: Row) -> None:
        self.columns.setdefault(row.symbol, len(self.columns))
        bar, placed = self._judged(row), self.bars.get(row.symbol)
        if not placed or supersedes(bar.sent, placed.sent):
            self.bars[row.symbol], self.states[row.symbol] = bar, bar.after

    def _judged(self, row: Row) -> _Bar:
        """A second bar for the open step is judged in place of the first."""
        placed = self.bars.get(row.symbol)
        before = (
            placed.before if placed and placed.step == row.step else self.states.get(row.symbol, _NO_BARS)
        )
        sent = np.array([*row.values, row.suspended, row.confirmed], np.float64)
        completed, after = sent.copy(), before.copy()
        verdicts = judge_bars(after, [0], [row.step], completed.reshape(-1, 1), daily=self.clock.daily)
        return _Bar(row.step, sent, completed, verdicts[0], before, after)

    def close(self, step: int, starts: bool) -> Step:
        values = np.full((len(BAR_FIELDS), 1, len(self.columns)), np.nan)
        verdicts = np.zeros(len(self.columns), records.BAR_VERDICT)
        for symbol, bar in self.bars.items():
            column = self.columns[symbol]
            values[:, 0, column], verdicts[column] = bar.completed[: len(BAR_FIELDS)], bar.verdict
        self.bars.clear()
        self._note(verdicts, moment_of(step))
        values[: records.VOLUME] *= verdicts["price_scale"]
        fields = dict(zip(BAR_FIELDS, values, strict=True))
        fields["volume"] = (fields["volume"] * verdicts["volume_scale"]).astype(np.float32)
        present = ~np.isnan(fields["close"])
        return self._market(step, starts, present, verdicts["masked"][None], fields, verdicts["price_scale"])

    def _note(self, verdicts: Array, moment: datetime) -> None:
        is_split = verdicts["evidence"] == records.Evidence.GAP
        for column in np.flatnonzero(is_split | verdicts["masked"] | verdicts["new_volume_unit"]):
            symbol, date = list(self.columns)[column], str(moment.date() if self.clock.daily else moment)
            if is_split[column]:
                self.notes.append(split_found(symbol, date, verdicts["split"][column]))
            if verdicts["masked"][column]:
                self.notes.append(masked_return(symbol, date))
            if verdicts["new_volume_unit"][column]:
                self.notes.append(other_volume_unit(symbol, date))

    def mark(self) -> None:
        self.marked = dict(self.states)

    def rewind(self) -> None:
        super().rewind()
        self.states = dict(self.marked)

    def resume(self, history: Market) -> None:
        super().resume(history)
        steps, columns = np.nonzero(history.present)
        bars = np.zeros((len(records.BAR_INPUTS), len(steps)))
        states = np.zeros(len(self.columns), records.BAR_STATE)
        for place, name in enumerate(BAR_FIELDS):
            bars[place] = np.nan_to_num(history.fields[name][steps, columns])
        bars[records.CONFIRMED] = True  # The history has been cleaned.
        judge_bars(states, columns, history.times[steps].astype(np.int64), bars, daily=self.clock.daily)
        self.states = {symbol: states[column : column + 1] for symbol, column in self.columns.items()}
