"""The input sets that need no fitting, and so serve any symbol, seen in training or not.

`own` is what the kernels make. `market` adds what the other symbols are doing. `fields` is the bare book or
bar, as the published networks read it.
"""

import numpy as np

from tapecast.features import bars, books
from tapecast.features.inputs import Columns, InputMaker, Inputs, InputSet, widened
from tapecast.jit import kernel
from tapecast.market.market import Array, Market

BOOK_PEERS = ("move_3", "move_12", "move_48", "flow_12", "deep_flow_12", "trades_12", "imbalance_1", "flow_3")
BAR_PEERS = (
    "move",
    "gap",
    "turnover",
    "close_offset",
    "raw_move",
    "move_1.5",
    "move_4",
    "move_12",
    "move_40",
)
CONSTANTS = ("day_open", "prev_close")
# The order that DeepLOB's convolutions expect.
LADDER = tuple(
    f"{field}_{level + 1}"
    for level in range(books.LEVELS)
    for field in ("ask_price", "ask_size", "bid_price", "bid_size")
)

_BOOK_PEERS = np.array([books.NAMES.index(name) for name in BOOK_PEERS])
_BAR_PEERS = [bars.NAMES.index(name) for name in BAR_PEERS]
_BAR_MIRROR = ((0, -1), (1, -1), (3, -1), (2, -1), (4, 1), (5, 1))  # the high becomes the low
_CORRELATION_DECAY = np.float32(0.5 ** (1 / 60))


class BookInputs(InputMaker):
    def __init__(self, input_set: InputSet, *, constants: bool) -> None:
        self.input_set = input_set
        self.state = np.zeros((0, books.STATE_SIZE))
        if input_set == "fields":
            names, signed = LADDER, 0
            mirror = [(column ^ 2, 1 if column % 2 else -1) for column in range(len(names))]
        else:
            peers = tuple(f"peers_{name}" for name in BOOK_PEERS) if input_set == "market" else ()
            names, signed = peers + books.NAMES, len(peers) + len(books.SIGNED)
            mirror = [(column, -1 if column < signed else 1) for column in range(len(names))]
        extra = CONSTANTS if constants else ()
        mirror += [(len(names) + column, -1) for column in range(len(extra))]
        self.columns = Columns(names + extra, signed, len(extra), tuple(mirror))

    def advance(self, market: Market) -> Inputs:
        self.state = widened(self.state, len(market.symbols), 0)
        own, volatility, age, first_mid = books.advance(market, self.state)
        parts = [own]
        if self.input_set == "market":
            parts.insert(0, _others_mean(own, _BOOK_PEERS, age))
        elif self.input_set == "fields":
            parts = [_relative_ladder(market, own, volatility)]
        if self.columns.constants:
            distance = np.log(day_constants(market, first_mid) / market.price[..., None])
            parts.append(np.nan_to_num(np.arcsinh(20 * distance)))
        values = np.concatenate(parts, axis=-1, dtype=np.float32)
        return Inputs(values, volatility, age, market.price, volatility, np.zeros(age.shape, np.float32))


class BarInputs(InputMaker):
    def __init__(self, input_set: InputSet) -> None:
        self.input_set = input_set
        self.state = np.zeros((0, bars.STATE_SIZE))
        self.covariance = np.zeros((0, 0), np.float32)
        names = bars.FIELDS if input_set == "fields" else bars.NAMES
        if input_set == "market":
            names += (*(f"relative_{name}" for name in names), *(f"peers_{name}" for name in BAR_PEERS))
        self.columns = Columns(names, mirror=_BAR_MIRROR if input_set == "fields" else None)

    def advance(self, market: Market) -> Inputs:
        self.state = widened(self.state, len(market.symbols), 0)
        own, volatility, age = bars.advance(market, self.state)
        values = own[..., : len(self.columns.names)]
        if self.input_set == "market":
            present = market.present[..., None]
            mean = own.sum(1, keepdims=True, dtype=np.float64) / np.maximum(present.sum(1, keepdims=True), 1)
            relative = ((own - mean) * present).astype(np.float32)
            values = np.concatenate([own, relative, self._peers(relative, market.present)], axis=-1)
        returns = own[..., bars.NAMES.index("raw_move")]
        return Inputs(values, volatility, age, returns, volatility, np.zeros_like(volatility))

    def _peers(self, relative: Array, present: Array) -> Array:
        """A mean over the symbols whose recent moves, net of the market's, resemble this one's."""
        self.covariance = widened(self.covariance, present.shape[1], 0, 1)
        moves, shared = np.clip(relative[..., 0], -3, 3), relative[..., _BAR_PEERS]
        peers = np.empty_like(shared)
        for step, move in enumerate(moves):
            self.covariance *= _CORRELATION_DECAY
            self.covariance += np.outer(move, move)
            inverse = present[step] / (np.sqrt(self.covariance.diagonal()) + np.float32(0.1))
            weights = np.square(np.square(np.maximum(self.covariance * inverse * inverse[:, None], 0)))
            np.fill_diagonal(weights, 0)
            peers[step] = 2 * weights @ shared[step] / (weights.sum(1, keepdims=True) + 1e-4)
        return peers


def day_constants(market: Market, first_mid: Array) -> Array:
    """The day's open and the previous close. The day's first mid-price stands in for either."""
    quoted = np.stack([market.fields["open"], market.fields["prev_close"]], axis=-1)
    return np.where(quoted > 0, quoted, first_mid[..., None])


def ladder(market: Market) -> Array:
    """The book as `[step, symbol, level, field]`, in the order of `LADDER`. An empty level has price NaN."""
    levels = np.full((*market.present.shape, books.LEVELS, 4), [np.nan, 0, np.nan, 0])
    for column, field in enumerate(("ask_price", "ask_size", "bid_price", "bid_size")):
        levels[..., : market.depth, column] = market.fields[field][..., : books.LEVELS]
    return levels


@kernel
def _others_mean(values: Array, columns: Array, age: Array) -> Array:
    """Twice the mean of these columns over the other present symbols."""
    steps, symbols = age.shape
    means = np.empty((steps, symbols, len(columns)), np.float32)
    for t in range(steps):
        scale = 2 / max(int(np.count_nonzero(age[t])) - 1, 1)
        for place, column in enumerate(columns):
            total = 0.0
            for n in range(symbols):
                total += values[t, n, column]
            for n in range(symbols):
                means[t, n, place] = (total - values[t, n, column]) * scale if age[t, n] else 0.0
    return means


def _relative_ladder(market: Market, own: Array, volatility: Array) -> Array:
    """Prices from the mid-price's moving average, in volatilities; sizes against the usual depth."""
    levels = ladder(market)
    prices, sizes = levels[..., 0::2], levels[..., 1::2]
    move, depth = (own[..., books.NAMES.index(name), None, None] for name in ("move_12", "depth"))
    offsets = np.log(prices / market.price[..., None, None]) / volatility[..., None, None]
    prices[:] = np.arcsinh(np.nan_to_num(offsets) / 6 + move)
    usual = sizes.sum((-1, -2), keepdims=True) / np.exp(depth / 2) / (2 * books.LEVELS)
    sizes[:] = 2 * np.log1p(sizes / (usual + 1e-12)) - 1
    return levels.reshape(*market.present.shape, -1) * market.present[..., None]
