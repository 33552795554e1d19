"""Live trades and flows, kept until their step is complete and then summed as a file's are."""

import math
from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from tapecast.live.rows import Rows, moment_of
from tapecast.live.state import Step
from tapecast.market.extras.trades import with_trades
from tapecast.market.market import Market

_Trade = tuple[int, int, str, list[float]]  # time, arrival, symbol and values


class LiveTrades:
    stream_state: ClassVar = {"pending": "_pending", "last": "_last", "snapshots": "_snapshots"}

    def __init__(self, flows: Sequence[str], wait_ms: int) -> None:
        self.flows, self._names, self.wait = flows, ("last", "amount", *flows), 1000 * wait_ms
        self._snapshots: list[tuple[int, str]] = []  # of steps to come, if trades wait for them
        self._pending: list[_Trade] = []
        self._last: dict[str, float] = {}  # each symbol's latest price; empty until the feed has trades

    def resume(self, history: Market) -> None:
        if history.notes.get("trades"):
            self._last = dict(zip(history.symbols, history.fields["last"][-1].tolist(), strict=True))

    def record(self, rows: Rows, arrival: int, symbol: str, values: dict[str, float]) -> dict[str, float]:
        """Keep a row's trade and flows, and give back its other values."""
        if self.wait and rows.depth:
            self._snapshots.append((rows.time, symbol))
        if not values.keys().isdisjoint(self._names):
            kept = [values.get(name, math.nan) for name in self._names]
            self._pending.append((rows.time, arrival, symbol, kept))
        if "last" in values:
            self._last.setdefault(symbol, math.nan)
        return {name: value for name, value in values.items() if name not in self._names}

    def drop_after(self, step: int) -> list[str]:
        if not (self._pending or self._snapshots):
            return []
        dropped = [
            f"The trade in {symbol} for {moment_of(time // 1000)} was dropped: it jumped ahead of the quotes."
            for time, _, symbol, _ in self._pending
            if time > 1000 * step
        ]
        self._pending = [one for one in self._pending if one[0] <= 1000 * step]
        self._snapshots = [one for one in self._snapshots if one[0] <= 1000 * step]
        return dropped

    def attach(self, step: Step) -> Step:
        if not (self.flows or self._last or self.wait):
            return step
        now = 1000 * int(step.times[0].astype(np.int64))
        shown = {symbol: time for time, symbol in sorted(self._snapshots) if time <= now}
        self._snapshots = [one for one in self._snapshots if one[0] > now]
        due: list[_Trade] = []
        pending, self._pending = sorted(self._pending), []
        for trade in pending:
            time, _, symbol, _ = trade
            is_due = time <= max(shown.get(symbol, 0), now - self.wait)
            (due if is_due else self._pending).append(trade)
        places = {symbol: place for place, symbol in enumerate(step.symbols)}
        times = np.array([min(time + self.wait, now) for time, *_ in due], np.int64)
        columns = np.array([places.get(symbol, -1) for _, _, symbol, _ in due], np.int64)
        table = np.reshape([values for *_, values in due], (len(due), len(self._names)))
        values = dict(zip(self._names, table.T, strict=True))
        if not self._last:
            return with_trades(step, times, columns, {name: values[name] for name in self.flows}, self.flows)
        before = np.array([self._last.get(symbol, math.nan) for symbol in step.symbols])
        step = with_trades(step, times, columns, values, self.flows, before)
        self._last |= zip(step.symbols, step.fields["last"][0].tolist(), strict=True)
        return step
