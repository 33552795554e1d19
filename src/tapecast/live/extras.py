"""The user's columns, the trades and the universe at each live step, from the rows or from joined tables."""

import heapq
import math
import reprlib
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np
import polars as pl

from tapecast.errors import InputError, option
from tapecast.forecaster.model import FittedModel
from tapecast.io.notes import Notes
from tapecast.io.numbers import EMPTY, FLAGS
from tapecast.io.trades import SIGNS
from tapecast.live.rows import Rows
from tapecast.live.state import Step
from tapecast.live.trades import LiveTrades
from tapecast.market.extras.attach import MEMBERSHIP
from tapecast.market.extras.joins import JoinedColumn, Joins
from tapecast.market.extras.known import seen_from
from tapecast.market.extras.trades import SIGNED_AMOUNT
from tapecast.market.extras.universe import Universe
from tapecast.market.formulas.compute import SavedFormulas
from tapecast.market.market import Array, Market, Zones, last_true
from tapecast.read_options import ReadOptions


class LiveExtras:
    """A row's own value for a column comes before a table's. Categories are positions among the model's."""

    # Tables are not saved: they are read anew at each start, since they may have grown.
    stream_state: ClassVar = {
        "own": "_own",
        "pending": "_pending",
        "arrivals": "_arrivals",
        "session": "_session",
        "trades": "_trades",
    }

    def __init__(
        self, fitted: FittedModel, options: ReadOptions, expected: list[str], history: Market | None
    ) -> None:
        """The tables are read now, so that a fault in them shows before the first row."""
        spec, formulas = fitted.spec, fitted.spec.formulas or SavedFormulas()
        self._trades, made = LiveTrades(spec.flows, spec.trade_wait_ms), {*formulas.texts, *spec.flows}
        inputs = {one.name: one.categories for one in fitted.state.encodings if one.name not in made}
        self._labels = inputs | formulas.columns
        self._options, self._joins = options, Joins(options)
        self._own: dict[str, dict[str, float]] = {name: {} for name in (*self._labels, MEMBERSHIP)}
        self._pending: list[tuple[int, int, int, str, dict[str, float]]] = []  # a heap, by step and time
        self._arrivals = 0
        self._symbols = dict.fromkeys([*spec.symbols, *expected], 0)  # those that the tables were read for
        self._universe: Universe | None = None
        self._members: tuple[Any, Array] | None = None  # of the latest day and symbols
        self._session = (np.datetime64("NaT", "D"), 0)  # the trading day, and when the session opened
        if history is None:
            none, zones = np.empty(0), Zones(((0, 0),))  # in UTC, until rows show their zone
            self._open(Market(spec.kind, spec.clock, (), none, none, none, none, none, {}), zones)
        else:
            self._open(history, history.zones)
            self._resume(history)

    def _open(self, market: Market, zones: Zones) -> None:
        """Read the tables for this market's symbols and zones. A stream's new symbols need it again."""
        symbols = tuple(dict.fromkeys([*self._symbols, *market.symbols]))
        self._symbols, self._offsets = {s: place for place, s in enumerate(symbols)}, zones.offsets
        market = replace(market, symbols=symbols, zones=zones)
        columns = self._joins.open(market, [*self._labels], Notes(), only=True)
        self._cursors = {name: _Cursor(one, self._labels[name], symbols) for name, one in columns.items()}
        if self._options.universe is not None:
            self._universe = Universe(self._options, symbols)

    def _resume(self, history: Market) -> None:
        self._trades.resume(history)
        last = last_true(history.present), np.arange(len(history.symbols))
        for name in self._labels.keys() - self._cursors.keys():
            labels = history.categories.get(name, ())
            values = _recoded(history.extras[name][last], labels, self._labels[name])
            self._own[name] = dict(zip(history.symbols, values.tolist(), strict=True))
        if history.members is not None:
            self._own[MEMBERSHIP] = dict(zip(history.symbols, history.members[-1].tolist(), strict=True))
        self._session = history.days[-1], int(seen_from(history, by_date=True)[-1].astype(np.int64))

    def parse(self, row: Mapping[str, Any]) -> dict[str, float]:
        values = {MEMBERSHIP: _number(MEMBERSHIP, row[MEMBERSHIP], ())} if MEMBERSHIP in row else {}
        for name, labels in self._labels.items():
            if name in row:
                values[name] = _number(name, row[name], labels)
            elif name not in self._cursors:
                raise InputError(
                    f"The model reads {name!r}, which the row lacks. Add it, as null if it is unknown, or "
                    f"{option('--join')} its table."
                )
        return values | self._flows(row)

    def parse_trade(self, row: Mapping[str, Any]) -> dict[str, float]:
        """A trade, or a row of flows alone."""
        if "size" not in row:
            return self._flows(row)
        price, size = (_number(name, row.get(name), ()) for name in ("price", "size"))
        if not (0 < price < math.inf and 0 < size < math.inf):
            raise InputError("A trade needs a price and a size above 0.")
        values = self._flows(row) | {"last": price, "amount": price * size}
        if SIGNED_AMOUNT in self._trades.flows:
            side = str(row.get("side", "missing") or "").strip().lower().removesuffix(".0")
            if side not in SIGNS:
                raise InputError(f"The model reads each trade's side: buy, sell or null, not {side[:60]}.")
            values[SIGNED_AMOUNT] = SIGNS[side] * values["amount"]
        return values

    def _flows(self, row: Mapping[str, Any]) -> dict[str, float]:
        return {name: _number(name, row[name], ()) for name in self._trades.flows if name in row}

    def reads(self, names: Collection[str]) -> bool:
        return bool(self._labels or self._trades.flows or self._trades.wait) or MEMBERSHIP in names

    def record(self, rows: Rows, extras: Sequence[dict[str, float]]) -> None:
        """They count from the rows' step on, which may lie after steps that are still to be forecast."""
        for symbol, values in zip(rows.symbols, extras, strict=True):
            self._arrivals += 1
            if values := self._trades.record(rows, self._arrivals, symbol, values):
                heapq.heappush(self._pending, (rows.step, rows.time, self._arrivals, symbol, values))

    def drop_after(self, step: int) -> list[str]:
        """Forget what waits for a later step than this, and say which trades that drops."""
        if self._pending:
            self._pending = sorted(one for one in self._pending if one[0] <= step)
        return self._trades.drop_after(step)

    def attach(self, step: Step, zones: Zones) -> Step:
        step = self._trades.attach(step)
        if not (self._labels or self._universe or self._pending or self._own[MEMBERSHIP]):
            return step
        if zones.offsets != self._offsets or not self._symbols.keys() >= set(step.symbols):
            self._open(step, zones)
        now = int(step.times[0].astype(np.int64))
        while self._pending and self._pending[0][0] <= now:
            *_, symbol, values = heapq.heappop(self._pending)
            for name in self._cursors:
                self._own[name].pop(symbol, None)
            for name, value in values.items():
                self._own[name][symbol] = value
        if step.starts[0] or step.days[0] != self._session[0]:
            self._session = step.days[0], now
        places, extras = [self._symbols[symbol] for symbol in step.symbols], {}
        for name in self._labels:
            cursor = self._cursors.get(name)
            shown = cursor.at(now, self._session[1])[places] if cursor else np.full(len(places), np.nan)
            if own := self._own[name]:
                shown = np.array([own.get(*pair) for pair in zip(step.symbols, shown, strict=True)])
            extras[name] = np.where(step.present, shown, np.nan)
        categories = {name: labels for name, labels in self._labels.items() if labels}
        return replace(
            step, extras={**step.extras, **extras}, categories=categories, members=self._members_at(step)
        )

    def _members_at(self, step: Step) -> Array | None:
        if self._universe is None:
            own = self._own[MEMBERSHIP]
            return np.array([[own.get(symbol, 1) == 1 for symbol in step.symbols]]) if own else None
        if self._members is None or self._members[0] != (step.days[0], step.symbols):
            self._members = (step.days[0], step.symbols), self._universe.members(step)
        return self._members[1]


class _Cursor:
    """Walks through a joined column in time order, at a cost per step that does not grow with the table."""

    def __init__(self, column: JoinedColumn, labels: tuple[str, ...], symbols: tuple[str, ...]) -> None:
        rows = column.spans().sort("timestamp", maintain_order=True)
        self._by_date, self._times = column.by_date, rows["timestamp"].dt.epoch("us").to_numpy()
        self._values = np.append(_recoded(rows["value"].to_numpy(), column.labels, labels), np.nan)
        self._until = np.append(rows["until"], 0)
        self._owners = (
            rows["symbol"].cast(pl.Enum(symbols)).to_physical().to_numpy() if "symbol" in rows else None
        )
        self._latest, self._passed = np.full(len(symbols), -1), 0

    def at(self, now_ms: int, opening_ms: int) -> Array:
        stop = int(np.searchsorted(self._times, 1000 * (opening_ms if self._by_date else now_ms), "right"))
        if stop < self._passed:  # the clock went back
            self._latest[:], self._passed = -1, 0
        if self._owners is None:
            self._latest[:] = stop - 1
        else:
            np.maximum.at(self._latest, self._owners[self._passed : stop], np.arange(self._passed, stop))
        self._passed = stop
        return np.where(self._until[self._latest] >= now_ms, self._values[self._latest], np.nan)


def _recoded(values: Array, labels: tuple[str, ...], wanted: tuple[str, ...]) -> Array:
    if bool(labels) != bool(wanted) and not np.isnan(values).all():
        raise InputError("A joined column holds numbers where the model learned categories, or the reverse.")
    if not labels:
        return values
    places = [wanted.index(label) if label in wanted else math.nan for label in labels]
    return np.append(places, np.nan)[np.nan_to_num(values, nan=-1).astype(int)]


def _number(name: str, value: Any, labels: tuple[str, ...]) -> float:
    if labels:
        label = str(value).strip()
        return labels.index(label) if label in labels else math.nan
    if value is None or (isinstance(value, str) and EMPTY.fullmatch(value.strip())):
        return math.nan
    try:
        return float(FLAGS.get(value.strip().lower(), value) if isinstance(value, str) else value)
    except (ValueError, TypeError, OverflowError):
        raise InputError(
            f"{name!r} must be a number, a flag or null, but is {reprlib.repr(value)}."
        ) from None
