"""The bars of the open step, adjusted for the splits and dividends since the stream began."""

from datetime import datetime
from typing import ClassVar, NamedTuple

import numpy as np

from tapecast.errors import InputError
from tapecast.io.notes import doubtful_gap, masked_return, split_found
from tapecast.live.rows import Rows, moment_of
from tapecast.live.state import MarketState, Step, refusal
from tapecast.market.cleaning.bars import judge_bars, supersedes
from tapecast.market.cleaning.faults import HIGHEST_PRICE, Fault
from tapecast.market.cleaning.records import BAR_STATE, BAR_VERDICT, Bar, Evidence
from tapecast.market.market import BAR_FIELDS, DAY_MS, Array, Clock, Market

_NO_BARS = np.zeros(1, BAR_STATE)


class JudgedBar(NamedTuple):
    """A stream's state holds these fields by position."""

    step: int
    sent: Array  # as a `Bar`
    completed: Array
    verdict: np.void
    before: Array  # its symbol's state
    after: Array


class BarState(MarketState):
    stream_state: ClassVar = {
        "columns": "columns",
        "day": "day",
        "bars": "bars",
        "refused": "refused",
        "unadjusted": "unadjusted",
        "states": "states",
        "marked": "marked",
    }

    def __init__(self, clock: Clock) -> None:
        super().__init__(clock)
        self.bars: dict[str, JudgedBar] = {}  # of the open step
        self.refused: dict[str, JudgedBar] = {}  # as implausible, which the step's other bars may overturn
        self.states: dict[str, Array] = {}  # each symbol's, as an array of one
        self.marked: dict[str, Array] = {}

    def check(self, rows: Rows) -> None:
        self.check_room(rows)
        judged = self._judged(rows.step, sent := self._sent(rows))
        if any(bar.verdict["fault"] == Fault.IMPLAUSIBLE for bar in judged.values()):
            judged = self._judged(rows.step, self._sent_earlier(rows.step) | sent)
        for symbol in rows.symbols:
            bar, placed = judged[symbol], self._placed(symbol, rows.step)
            if fault := bar.verdict["fault"]:
                if symbol in self.states and not placed:
                    self.states[symbol], self.refused[symbol] = bar.after, bar
                raise _refusal(fault, symbol, Bar(*bar.completed), bar.before["close"][0])
            repeats = placed and (bar.sent[: len(BAR_FIELDS)] == placed.sent[: len(BAR_FIELDS)]).all()
            if placed and not (repeats or supersedes(Bar(*bar.sent), Bar(*placed.sent))):
                raise InputError(f"{symbol} has a different bar for {moment_of(rows.step)} already.")

    def place(self, rows: Rows) -> None:
        for symbol, bar in self._judged(rows.step, self._sent(rows)).items():
            self.columns.setdefault(symbol, len(self.columns))
            placed = self._placed(symbol, rows.step)
            if not placed or supersedes(Bar(*bar.sent), Bar(*placed.sent)):
                self.bars[symbol], self.states[symbol] = bar, bar.after

    def _placed(self, symbol: str, step: int) -> JudgedBar | None:
        bar = self.bars.get(symbol)
        return bar if bar and bar.step == step else None

    def _sent(self, rows: Rows) -> dict[str, Array]:
        values = np.where(np.isnan(rows.values), 0, rows.values)
        columns = values[:, :-1], rows.flagged("suspended"), rows.flagged("confirmed"), values[:, -1]
        return dict(zip(rows.symbols, np.column_stack(columns), strict=True))

    def _sent_earlier(self, step: int) -> dict[str, Array]:
        bars = (*self.refused.items(), *self.bars.items())
        return {symbol: bar.sent for symbol, bar in bars if bar.step == step}

    def _judged(self, step: int, sent: dict[str, Array]) -> dict[str, JudgedBar]:
        """Bars of one step, judged together, each in place of any earlier one of its symbol."""
        befores = []
        for symbol in sent:
            earlier = self._placed(symbol, step) or self.refused.get(symbol)
            latest = self.states.get(symbol, _NO_BARS)
            befores.append(earlier.before if earlier and earlier.step == step else latest)
        after = np.array([before[0] for before in befores], BAR_STATE)
        completed = np.zeros((len(Bar._fields), count := len(sent)))
        for n, values in enumerate(sent.values()):
            completed[: len(values), n] = values
        verdicts = judge_bars(
            after, range(count), [step] * count, completed, daily=self.clock.daily, unadjusted=self.unadjusted
        )
        return {
            symbol: JudgedBar(step, values, completed[:, n], verdicts[n], befores[n], after[n : n + 1])
            for n, (symbol, values) in enumerate(sent.items())
        }

    def close(self, step: int, starts: bool, reuse: bool = False) -> Step:
        """The verdicts are final only now, since a move that many symbols share is real."""
        values = np.full((len(BAR_FIELDS), 1, len(self.columns)), np.nan)
        verdicts = np.zeros(len(self.columns), BAR_VERDICT)
        sent = self._sent_earlier(step)
        for symbol, bar in self._judged(step, sent).items() if sent else ():
            if bar.after.tobytes() != (self.bars.get(symbol) or self.refused[symbol]).after.tobytes():
                self.states[symbol] = bar.after
            if not bar.verdict["fault"]:
                column = self.columns[symbol]
                values[:, 0, column], verdicts[column] = bar.completed[: len(BAR_FIELDS)], bar.verdict
        self.bars.clear()
        self.refused = {symbol: bar for symbol, bar in self.refused.items() if bar.step > step}
        self._note(verdicts, moment_of(step))
        values[: BAR_FIELDS.index("volume")] *= verdicts["price_scale"]
        fields = dict(zip(BAR_FIELDS, values, strict=True))
        fields["volume"] = (fields["volume"] * verdicts["volume_scale"]).astype(np.float32)
        self.day = max(self.day, step // DAY_MS)
        moment = np.array([step], "datetime64[ms]"), np.array([self.day], "datetime64[D]"), np.array([starts])
        present, masked = ~np.isnan(fields["close"]), verdicts["masked"][None]
        symbols, scale = tuple(self.columns), verdicts["price_scale"]
        return Step("bars", self.clock, symbols, *moment, present, masked, fields, price_scale=scale)

    def _note(self, verdicts: Array, moment: datetime) -> None:
        is_split = verdicts["evidence"] == Evidence.GAP
        doubtful = verdicts["doubtful"] & (verdicts["split"] != 1)
        for column in np.flatnonzero(is_split | verdicts["masked"] | doubtful):
            symbol, date = list(self.columns)[column], str(moment.date() if self.clock.daily else moment)
            change, ratio = verdicts["change"][column], verdicts["split"][column]
            if is_split[column]:
                self.notes.append(split_found(symbol, date, ratio))
            elif verdicts["masked"][column]:
                self.notes.append(masked_return(symbol, date))
            else:
                self.notes.append(doubtful_gap(symbol, date, change, ratio))

    def mark(self) -> None:
        self.marked = dict(self.states)

    def rewind(self) -> None:
        super().rewind()
        self.states, self.refused = dict(self.marked), {}

    def resume(self, history: Market) -> None:
        super().resume(history)
        steps, columns = np.nonzero(history.present)
        bars = np.zeros((len(Bar._fields), len(steps)))
        states = np.zeros(len(self.columns), BAR_STATE)
        for place, name in enumerate(BAR_FIELDS):
            bars[place] = np.nan_to_num(history.fields[name][steps, columns])
        Bar(*bars).confirmed[:] = True  # The history has been cleaned.
        judge_bars(states, columns, history.times[steps].astype(np.int64), bars, daily=self.clock.daily)
        self.states = {symbol: states[column : column + 1] for symbol, column in self.columns.items()}


def _refusal(fault: int, symbol: str, bar: Bar, last: float) -> InputError:
    names = ("close", "low", "high", "open")
    lacking = next((name for name in names if not 0 < getattr(bar, name) < HIGHEST_PRICE), "low")
    return refusal(fault if bar.close else Fault.BAD_PRICE, symbol, bar.low, bar.high, last, lacking)
