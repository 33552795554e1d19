"""The papers' inputs: prices and sizes as levels, min-max scaled per symbol on the training days."""

from dataclasses import dataclass

import numpy as np

from tapecast.errors import InputError
from tapecast.features import bars, books
from tapecast.features.inputs import Columns, InputMaker, Inputs, widened
from tapecast.features.scale_free import CONSTANTS, LADDER, day_constants, ladder
from tapecast.market.market import BAR_FIELDS, Array, Market, last_true

_CLOSE = BAR_FIELDS.index("close")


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
            _, volatility, _ = bars.advance(market, np.zeros((symbols, bars.STATE_SIZE)))
            raw = _bar_levels(market)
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


class BookLevels(InputMaker):
    def __init__(self, scaler: Scaler, *, constants: bool) -> None:
        self.scaler = scaler
        self.state = np.zeros((0, books.STATE_SIZE))
        self.columns = Columns(LADDER + CONSTANTS * constants, constants=len(CONSTANTS) * constants)

    def advance(self, market: Market) -> Inputs:
        self.state = widened(self.state, len(market.symbols), 0)
        _, volatility, age, first_mid = books.advance(market, self.state)
        rows, known = self.scaler.rows(market.symbols)
        scaled = (_book_levels(market, first_mid) - self.scaler.low[rows]) / self.scaler.width[rows]
        values = (scaled * (market.present & known)[..., None])[..., : len(self.columns.names)]
        unit = np.broadcast_to(self.scaler.volatility[rows], age.shape)
        return Inputs(values.astype(np.float32), volatility, age * known, scaled[..., -1], unit, 0 * unit)


class BarLevels(InputMaker):
    """Here a network's output is the scaled future close. A suspended stock rests at its last close."""

    columns = Columns(BAR_FIELDS)

    def __init__(self, scaler: Scaler, price_factors: dict[str, float]) -> None:
        self.scaler, self.price_factors = scaler, price_factors
        self.state = np.zeros((0, bars.STATE_SIZE))
        self.last_close = np.zeros(0)  # 0 before a symbol's first bar

    def advance(self, market: Market) -> Inputs:
        self.state = widened(self.state, len(market.symbols), 0)
        own, volatility, age = bars.advance(market, self.state)
        rows, known = self.scaler.rows(market.symbols)
        raw, low, width = _bar_levels(market), self.scaler.low[rows], self.scaler.width[rows]
        closes = self._carried_closes(market)
        raw[~market.present, : _CLOSE + 1] = closes[~market.present, None]
        raw[..., : _CLOSE + 1] *= np.array([self.price_factors.get(name, 1.0) for name in market.symbols])[
            :, None
        ]
        values = ((raw - low) / width * ((closes > 0) & known)[..., None]).astype(np.float32)
        close = np.where(market.present, raw[..., _CLOSE], 1.0)
        returns = own[..., bars.NAMES.index("raw_move")] * known
        return Inputs(
            values, volatility, age * known, returns, width[:, _CLOSE] / close, low[:, _CLOSE] / close - 1
        )

    def _carried_closes(self, market: Market) -> Array:
        closes = np.vstack([widened(self.last_close, len(market.symbols), 0), market.price])
        latest = np.maximum.accumulate(np.arange(len(closes))[:, None] * ~np.isnan(closes))
        closes = np.take_along_axis(closes, latest, axis=0)
        self.last_close = closes[-1]
        return closes[1:]


def _book_levels(market: Market, first_mid: Array) -> Array:
    """The ladder, the day's constants and the mid-price. An empty level stands at the mid-price."""
    mid = market.price[..., None]
    levels = ladder(market).reshape(*market.present.shape, -1)
    parts = [np.where(np.isnan(levels), mid, levels), day_constants(market, first_mid), mid]
    return np.nan_to_num(np.concatenate(parts, axis=-1))


def _bar_levels(market: Market) -> Array:
    return np.nan_to_num(np.stack([market.fields[name] for name in BAR_FIELDS], axis=-1))
