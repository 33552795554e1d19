"""Order books or bars of several symbols, on one clock."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import timedelta
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
import polars as pl

from tapecast.errors import InputError
from tapecast.io.raw import LEVEL_FIELDS as LEVEL_FIELDS
from tapecast.io.raw import Array as Array
from tapecast.io.raw import Kind as Kind
from tapecast.market.vwap import true_vwap
from tapecast.names import listed

MINUTE_MS, HOUR_MS, DAY_MS = 60_000, 3_600_000, 86_400_000
UNKNOWN_SIZE = float("inf")  # a level is there, and nothing is known to limit it
BOOK_FIELDS = (*LEVEL_FIELDS, "last", "amount", "prev_close", "open")
BAR_FIELDS = ("open", "high", "low", "close", "volume", "amount")
# Fields that bars have only where some cell needs them. `Market` has a property for each.
RARE_FIELDS = ("doubtful_split", "delisting_return")
# A converted table's record of its clock, by which other tables are joined to it.
STAMP_ZONE, STAMP_MOVED = "stamp_zone", "stamp_moved"
_FINE_TICKS = 100  # if the usual move spans more ticks, a close repeats by chance on under 0.3% of days
_CHANGES = {"bars": ("set_aside", "adjusted_days", "jumps"), "book": ("jumps",)}  # notes on what cleaning did


@dataclass(frozen=True)
class Clock:
    """The time between steps, and the longest silence that is not yet a break. Daily bars never break."""

    step_ms: int
    break_ms: int
    events: int = 0  # in event time, the rows per step; a step may then end at any millisecond

    @property
    def daily(self) -> bool:
        return self.step_ms >= DAY_MS


@dataclass(frozen=True)
class Zones:
    """How a market's times relate to instants, as far as its rows or `--timezone` say."""

    # Within the day: from each instant on, in milliseconds, times are so many minutes east of UTC.
    offsets: tuple[tuple[int, int], ...] = ()
    fixed: bool = False  # rows have come in another offset, so the last one holds for good
    symbols: Mapping[str, str] = field(default_factory=dict)  # daily bars: a zone, or an offset as +09:00

    stream_state: ClassVar = {"offsets": "offsets", "fixed": "fixed", "symbols": "symbols"}


def offset_name(minutes: int) -> str:
    return f"{'-' if minutes < 0 else '+'}{abs(minutes) // 60:02}:{abs(minutes) % 60:02}"


@dataclass(frozen=True, eq=False)
class Market:
    """Dense arrays indexed `[step, symbol]`. Where a symbol is absent, its prices are NaN and its sizes 0.

    `fields` holds every name of `BOOK_FIELDS` or `BAR_FIELDS`; one that the source lacks is all NaN. Level
    fields have a third axis, best level first. Sizes are float32, and `UNKNOWN_SIZE` if the source has none.
    Everything else is float64.
    """

    kind: Kind
    clock: Clock
    symbols: tuple[str, ...]  # sorted
    times: Array  # (steps,) datetime64[ms], local, increasing
    days: Array  # (steps,) datetime64[D], the trading day, never decreasing
    starts: Array  # (steps,) bool, the first step of an unbroken stretch
    present: Array  # (steps, symbols) bool
    suspect: Array  # (steps, symbols) bool, the return into this step is unknown, and masked
    fields: Mapping[str, Array]
    notes: Mapping[str, Any] = field(default_factory=dict)  # what was read and set aside, as plain JSON
    carried: Array | None = None  # (steps, symbols) bool, a silent symbol's earlier book is shown again
    # The user's own columns, each (steps, symbols) float64, as known at that step; NaN if unknown or expired.
    extras: Mapping[str, Array] = field(default_factory=dict)
    categories: Mapping[str, tuple[str, ...]] = field(default_factory=dict)  # such an extra holds positions
    features: tuple[str, ...] = ()  # the extras that are model inputs; the others are only carried
    members: Array | None = None  # (steps, symbols) bool, in the universe; without one, every symbol is
    zones: Zones = field(default_factory=Zones)

    def __len__(self) -> int:
        return len(self.times)

    def __repr__(self) -> str:
        span = f"{self.days[0]} to {self.days[-1]}" if len(self) else "empty"
        return f"Market({self.kind}, {len(self.symbols)} symbols, {len(self)} steps, {span})"

    @property
    def depth(self) -> int:
        return int(self.fields["bid_price"].shape[2]) if self.kind == "book" else 0

    @cached_property
    def sized(self) -> bool:
        """False for quotes without sizes."""
        return self.kind == "bars" or not any(
            (self.fields[name][..., 0] == UNKNOWN_SIZE).any() for name in ("bid_size", "ask_size")
        )

    @cached_property
    def price(self) -> Array:
        """The close, or the mid-price; with one side of a book empty, the other side's best price."""
        if self.kind == "bars":
            return self.fields["close"]
        return mid_price(self.fields["bid_price"][..., 0], self.fields["ask_price"][..., 0])

    @cached_property
    def two_sided(self) -> Array:
        """Where a book has both a bid and an ask. For bars, where the symbol traded."""
        if self.kind == "bars":
            return self.present
        return ~np.isnan(self.fields["bid_price"][..., 0] + self.fields["ask_price"][..., 0])

    @cached_property
    def eligible(self) -> Array:
        """Where a symbol is present and in the universe, so that it may be trained on, ranked and traded."""
        return self.present if self.members is None else self.present & self.members

    @cached_property
    def closes_only(self) -> bool:
        """Whether the bars show nothing but closes, which their open, high and low then repeat."""
        return self.kind == "bars" and not (self.fields["high"] > self.fields["low"]).any()

    @cached_property
    def filled(self) -> Array:
        """Where a bar only repeats the one before, as when a gap was filled forward. Nothing trades there."""
        filled = np.zeros_like(self.present)
        if self.kind == "book":
            return filled
        high, low, close, volume = (self.fields[name] for name in ("high", "low", "close", "volume"))
        idle = (high == low)[1:] & ~(volume[1:] > 0)
        copied = (high[1:] == high[:-1]) & (low[1:] == low[:-1]) & ~(np.abs(np.diff(volume, axis=0)) > 0)
        filled[1:] = (close[1:] == close[:-1]) & (idle | copied)
        closes_alone = ~np.logical_or.accumulate((high > low) | (volume > 0))
        if (filled & closes_alone).any():
            # With coarse ticks a close often repeats by chance, so it takes a second repeat.
            moves = np.nan_to_num(np.abs(np.diff(self.price, axis=0)))
            tick = np.minimum.accumulate(np.where(moves > 0, moves, np.inf), axis=0)
            usual = moves.cumsum(axis=0) / np.maximum((moves > 0).cumsum(axis=0), 1)
            filled[1:] &= filled[:-1] | (usual > _FINE_TICKS * tick) | ~closes_alone[1:]
        return filled

    @cached_property
    def vwap(self) -> Array:
        """Turnover over volume on the scale of the bar's prices, or NaN. It reads no later bar."""
        return self.fields["vwap"] if "vwap" in self.fields else true_vwap(self.fields)

    @property
    def doubtful_split(self) -> Array:
        """Where a move fits two readings, how many shares one has become in the other; elsewhere NaN.

        The prices are as quoted. It is 1 where the other reading is that the bar is wrong.
        """
        return self._rare_field("doubtful_split")

    @property
    def unconfirmed(self) -> Array:
        """Where a bar's price is in doubt, so that no order may rest on it."""
        return np.asarray(~np.isnan(self.doubtful_split))

    @property
    def delisting_return(self) -> Array:
        """At a symbol's last bar, the stated return from its close to what holders got; elsewhere NaN.

        It is an outcome, and not known at that bar.
        """
        return self._rare_field("delisting_return")

    def _rare_field(self, name: str) -> Array:
        return self.fields.get(name, np.broadcast_to(np.nan, self.present.shape))

    @cached_property
    def age(self) -> Array:
        """Steps in a row, this one included, that a symbol has been present; 0 if absent.

        A break or a masked return starts the count again.
        """
        afresh = self.starts[:, None] | self.suspect
        step = np.arange(len(self), dtype=np.int32)[:, None]
        last_gap = np.where(self.present, np.where(afresh, step - 1, np.int32(-1)), step)
        return step - np.maximum.accumulate(last_gap, axis=0)

    def steps(self, first: int, stop: int) -> "Market":
        """The steps from `first` up to, but not including, `stop`."""
        part = slice(first, stop)
        starts = self.starts[part].copy()
        starts[:1] = True
        market = self.indexed(part)
        carried = None
        if market.carried is not None:
            carried = market.carried.copy()
            carried[:1] = False
        return replace(market, times=self.times[part], days=self.days[part], starts=starts, carried=carried)

    def pieces(self, rows: int = 100_000) -> Iterator[tuple[int, "Market"]]:
        """Consecutive pieces of about this many rows, each with its first step. A cut is not a break."""
        size = max(1, rows // len(self.symbols))
        for first in range(0, len(self), size):
            yield first, replace(self.steps(first, first + size), starts=self.starts[first : first + size])

    def best_levels(self, depth: int) -> "Market":
        """A book with no more than this many levels."""
        if self.depth <= depth:
            return self
        return replace(
            self, fields={**self.fields, **{name: self.fields[name][..., :depth] for name in LEVEL_FIELDS}}
        )

    def without_sizes(self) -> "Market":
        unknown = np.float32(UNKNOWN_SIZE)
        sizes = {name: np.where(self.fields[name] > 0, unknown, 0) for name in ("bid_size", "ask_size")}
        return replace(self, fields={**self.fields, **sizes})

    def columns(self, symbols: Sequence[str]) -> list[int]:
        """The symbols' indices along the second axis."""
        return places_of(symbols, self.symbols)

    def select(self, symbols: Sequence[str]) -> "Market":
        """Only these symbols, on the same clock."""
        columns = sorted(set(self.columns(symbols)))
        return replace(self.indexed(np.s_[:, columns]), symbols=tuple(self.symbols[c] for c in columns))

    def indexed(self, index: Any) -> "Market":
        """With every `[step, symbol]` array indexed alike."""
        return replace(
            self,
            present=self.present[index],
            suspect=self.suspect[index],
            fields={name: values[index] for name, values in self.fields.items()},
            carried=None if self.carried is None else self.carried[index],
            extras={name: values[index] for name, values in self.extras.items()},
            members=None if self.members is None else self.members[index],
        )

    def to_polars(self) -> pl.DataFrame:
        """The canonical table: one row per present symbol and step, in time order."""
        step, column = np.nonzero(self.present)
        table = {
            "timestamp": pl.Series(self.times[step]),
            "symbol": pl.Series(self.symbols, dtype=pl.String).gather(column),
        }
        for level in range(self.depth):
            for name in LEVEL_FIELDS:
                values = self.fields[name][step, column, level]
                if "size" in name and not self.sized:
                    values.fill(np.nan)
                table[f"{name}_{level + 1}"] = pl.Series(values, nan_to_null=True)
        for name, values in self.fields.items():
            if name not in LEVEL_FIELDS and not np.isnan(values).all():
                table[name] = pl.Series(values[step, column], nan_to_null=True)
        for name, values in self.extras.items():
            table[name] = pl.Series(values[step, column], nan_to_null=True)
            if name in self.categories:
                labels = pl.Series(self.categories[name], dtype=pl.String)
                table[name] = labels.gather(table[name].cast(pl.UInt32))
        # Without these, the table would not read back as the same market.
        if self.kind == "book" and (self.days > self.times.astype("datetime64[D]")).any():
            table["trading_day"] = pl.Series(self.days[step])
        if self.carried is not None and self.carried.any():
            table["carried"] = pl.Series(self.carried[step, column])
        if any(map(self.notes.get, _CHANGES[self.kind])):  # or the rows would be judged anew
            table["confirmed"] = pl.repeat(True, len(step), eager=True)
            if self.kind == "bars":
                table["suspect"] = pl.Series(self.suspect[step, column])
        if self.members is not None:
            table["in_universe"] = pl.Series(self.members[step, column])
        rows = pl.DataFrame(table | self._stamps(step, column))
        return self._with_halts(rows, self.carried) if self.carried is not None else rows

    def _stamps(self, step: Array, column: Array) -> dict[str, pl.Series]:
        stamps = {}
        if self.zones.offsets:
            firsts = [first + 60_000 * minutes for first, minutes in self.zones.offsets[1:]]
            names = pl.Series([f"UTC{offset_name(minutes)}" for _, minutes in self.zones.offsets])
            stamps[STAMP_ZONE] = names[np.searchsorted(firsts, self.times.astype(np.int64), "right")[step]]
        elif self.zones.symbols:
            names = pl.Series(map(self.zones.symbols.get, self.symbols), dtype=pl.String)
            stamps[STAMP_ZONE] = names.str.replace("^([+-])", "UTC$1")[column]
        if moved := self.notes.get("stamped_at_start"):
            stamps[STAMP_MOVED] = pl.Series(np.isin(self.symbols, moved)[column])
        return stamps

    def _with_halts(self, rows: pl.DataFrame, carried: Array) -> pl.DataFrame:
        """A book that ends before it would have stopped being carried gets one more row, marked `halted`."""
        times, step_ms = self.times.astype(np.int64)[:, None], self.clock.step_ms
        ends = self.present[:-1] & (~self.present[1:] | self.starts[1:, None])
        ends &= np.diff(times, axis=0) <= self.clock.break_ms
        if ends.any():
            last_update = np.maximum.accumulate(np.where(self.present & ~carried, times, times[0]), axis=0)
            ends &= times[:-1] + step_ms - last_update[:-1] <= self.clock.break_ms
        if not ends.any():
            return rows
        halts = rows[np.flatnonzero(ends[self.present[:-1]])].drop("carried", "amount", strict=False)
        halts = halts.with_columns(pl.col("timestamp") + timedelta(milliseconds=step_ms), halted=True)
        return pl.concat([rows, halts], how="diagonal").sort("timestamp", "symbol")


def mid_price(bid: Array, ask: Array) -> Array:
    return (np.fmin(bid, ask) + np.fmax(bid, ask)) / 2


def places_of(wanted: Sequence[str], symbols: Sequence[str]) -> list[int]:
    """The indices of the wanted symbols among the data's."""
    known = {symbol: place for place, symbol in enumerate(symbols)}
    for symbol in wanted:
        if symbol not in known:
            raise InputError(f"The data has no symbol {symbol!r}. It has {listed(symbols, 12)}.")
    return [known[symbol] for symbol in wanted]


def last_true(mask: Array) -> Array:
    """Each symbol's last marked step, or the very last step if it has none."""
    return len(mask) - 1 - mask[::-1].argmax(0)


def carried_forward(values: Array) -> Array:
    """Each NaN replaced by the last number above it, if there is one."""
    latest = np.where(np.isnan(values), 0, np.arange(len(values))[:, None])
    return np.take_along_axis(values, np.maximum.accumulate(latest, axis=0), axis=0)
