"""Prices and sizes as levels: as they are, or min-max scaled per symbol on the training days."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from tapecast.errors import InputError
from tapecast.features import bars, books
from tapecast.features.bar_inputs import BarInputs
from tapecast.features.book_inputs import BookInputs, day_constants, ladder
from tapecast.features.inputs import Column, Inputs, Schema, widened
from tapecast.features.running import Running
from tapecast.market.market import Array, Market, last_true

LEVELS = Schema(
    (
        *(Column(name, "price levels", "price") for name in ("open", "high", "low")),
        Column("close", "price levels", "close"),
        *(Column(name, bars.ACTIVITY, "size") for name in ("volume", "amount")),
    )
)
_CLOSE = LEVELS.names.index("close")


@dataclass(frozen=True, eq=False)
class Scaler:
    """What the training days showed of each symbol."""

    symbols: tuple[str, ...]
    low: Array  # (symbols, columns)
    width: Array
    volatility: Array  # (symbols,) the mean over training
    anchor_time: Array  # (symbols,) the last training step, in milliseconds
    anchor_price: Array  # (symbols,) the price then

    @classmethod
    def fit(cls, market: Market) -> "Scaler":
        symbols = len(market.symbols)
        if market.kind == "book":
            _, volatility, _, first_mid = books.advance(market, np.zeros((symbols, books.STATE_SIZE)))
            raw = _book_levels(market, first_mid)
        else:
            volatility, raw = BarInputs("fields").advance(market).volatility, _bar_levels(market, Running())
        present = market.present[..., None]
        low, high = raw.min(0, where=present, initial=np.inf), raw.max(0, where=present, initial=-np.inf)
        last = last_true(market.present)
        return cls(
            market.symbols,
            low,
            np.where(high > low, high - low, np.maximum(np.abs(high), 1e-9)),
            volatility.mean(0, where=market.present, dtype=np.float64),
            market.times[last].astype(np.int64),
            market.price[last, np.arange(symbols)],
        )

    def rows(self, symbols: tuple[str, ...]) -> tuple[Array, Array]:
        """Each symbol's row here, and whether it has one."""
        known = {symbol: row for row, symbol in enumerate(self.symbols)}
        rows = np.array([known.get(symbol, -1) for symbol in symbols])
        return rows, rows >= 0

    def price_factors(self, market: Market) -> dict[str, float]:
        """What brings each symbol's prices back to the scale of training, which a later split changes."""
        factors = {}
        for symbol, time, price in zip(self.symbols, self.anchor_time, self.anchor_price, strict=True):
            if symbol in market.symbols:
                when = np.datetime64(int(time), "ms")
                now = market.price[market.times == when, market.symbols.index(symbol)]
                if not np.isfinite(now).any():
                    raise InputError(
                        f"This model reads price levels, which it ties to the close of {symbol} on "
                        f"{when.astype('datetime64[D]')}. Include that bar in the data."
                    )
                factors[symbol] = float(price / now[0])
        return factors


class BookLevels(BookInputs):
    target = "return"

    def __init__(self, scaler: Scaler, *, constants: bool) -> None:
        super().__init__("fields", constants=constants)
        self.scaler, self.schema = scaler, replace(self.schema, symmetric=False)

    def advance(self, market: Market) -> Inputs:
        self.state = widened(self.state, len(market.symbols), 0)
        _, volatility, age, first_mid = books.advance(market, self.state)
        rows, known = self.scaler.rows(market.symbols)
        scaled = (_book_levels(market, first_mid) - self.scaler.low[rows]) / self.scaler.width[rows]
        values = (scaled * (market.present & known)[..., None])[..., : len(self.schema.columns)]
        unit, mid = np.broadcast_to(self.scaler.volatility[rows], age.shape), scaled[..., -1]
        present = market.eligible & known
        return Inputs(values.astype(np.float32), volatility, age * known, mid, unit, 0 * unit, present)


class BarWindows(BarInputs):
    """The bar's fields as they are, for a network that scales each window by its own values.

    A suspended stock rests at its last close, with no volume.
    """

    target = "return"

    stream_state: ClassVar = {"running": "running", "resting": "resting"}

    def __init__(self, window: int) -> None:
        super().__init__("fields")
        self.window, self.resting, self.schema = window, Running(), LEVELS

    def advance(self, market: Market) -> Inputs:
        inputs = super().advance(market)
        # A window's prices wander about this far, so the label is on the scale of the scaled inputs.
        unit = inputs.volatility * np.float32(np.sqrt(self.window))
        return replace(inputs, values=_bar_levels(market, self.resting).astype(np.float32), unit=unit)


class BarLevels(BarInputs):
    """Here a network's output is the scaled future close. A suspended stock rests at its last close."""

    target = "price"

    stream_state: ClassVar = {"running": "running", "resting": "resting", "price_factors": "price_factors"}

    def __init__(self, scaler: Scaler, price_factors: Mapping[str, float]) -> None:
        super().__init__("fields")
        self.scaler, self.price_factors, self.resting = scaler, price_factors, Running()
        self.schema = Schema(tuple(Column(column.name, column.group) for column in LEVELS.columns))

    def advance(self, market: Market) -> Inputs:
        own, raw = super().advance(market), _bar_levels(market, self.resting)
        rows, known = self.scaler.rows(market.symbols)
        low, width = self.scaler.low[rows], self.scaler.width[rows]
        factors = np.array([self.price_factors.get(name, 1.0) for name in market.symbols])
        raw[..., LEVELS.places("price", "close")] *= factors[:, None]
        values = ((raw - low) / width * ((raw[..., _CLOSE] > 0) & known)[..., None]).astype(np.float32)
        close = np.where(market.present, raw[..., _CLOSE], 1.0)
        unit, origin = width[:, _CLOSE] / close, low[:, _CLOSE] / close - 1
        age, returns, present = own.age * known, own.series * known, own.present & known
        return Inputs(values, own.volatility, age, returns, unit, origin, present)


def _bar_levels(market: Market, running: Running) -> Array:
    """The columns of `LEVELS`; zeros before a symbol's first bar."""
    running.start(market.present)
    last_close = running.recurrence(0, market.price)
    levels = np.nan_to_num(np.stack([market.fields[name] for name in LEVELS.names], axis=-1))
    for place in LEVELS.places("price", "close"):
        levels[..., place] = np.where(market.present, levels[..., place], last_close)
    return levels


def _book_levels(market: Market, first_mid: Array) -> Array:
    """The ladder, the day's constants and the mid-price. An empty level stands at the mid-price."""
    mid = market.price[..., None]
    levels = ladder(market).reshape(*market.present.shape, -1)
    parts = [np.where(np.isnan(levels), mid, levels), day_constants(market, first_mid), mid]
    return np.nan_to_num(np.concatenate(parts, axis=-1))
