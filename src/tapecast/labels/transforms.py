"""From returns to what a model learns to output, and back."""

from collections.abc import Sequence

import numpy as np

from tapecast.features.cross_section import mean_over_stocks, ranks_over_stocks, z_scores_over_stocks
from tapecast.features.featurizer import Featurizer
from tapecast.features.inputs import Inputs
from tapecast.jit import bare_kernel, plain
from tapecast.market.market import Array, Kind

LABEL_LIMIT = 5.0  # in volatilities; test outcomes are never clipped
_BOOK_LIMIT = 20.0  # in volatilities over one step
_HEAVIEST = 3.0
_MANY_ROWS = 250_000
_BLEND_WEIGHT = 0.25


def label_limit(kind: Kind, horizon: int) -> float:
    """In volatilities over the horizon. Over a few steps of a book, one tick can be ten of them."""
    return max(LABEL_LIMIT, _BOOK_LIMIT / horizon**0.5) if kind == "book" else LABEL_LIMIT


class Transform:
    """An output `o` stands for the return `origin + unit * o`, where the unit grows as a random walk does."""

    growth = 0.5  # the power of the horizon

    def unit(self, inputs: Inputs) -> Array:
        """Over one step, `[step, symbol]`."""
        return inputs.unit

    def units(self, inputs: Inputs, horizons: Sequence[int]) -> Array:
        """The return that an output of 1 stands for, `[step, symbol, horizon]`."""
        return np.multiply.outer(self.unit(inputs), np.power(horizons, self.growth))

    def encode(self, returns: Array, inputs: Inputs, horizon: int) -> Array:
        return (returns - inputs.origin) / self.units(inputs, [horizon])[..., 0]

    def encode_linearly(self, returns: Array, inputs: Inputs, horizon: int) -> Array:
        """For a label whose mean matters, and not only its order."""
        return self.encode(returns, inputs, horizon)

    def blend(self, encoded: Array, later_returns: Sequence[Array]) -> Array:
        """Only an order can take in other horizons, so an output that stands for an amount stays as it is."""
        return encoded

    def decode(self, outputs: Array, inputs: Inputs, horizons: Sequence[int]) -> Array:
        returns = np.empty((*outputs.shape[:2], len(horizons)))
        growth = np.array([horizon**self.growth for horizon in horizons])
        _decode(*plain(outputs, inputs.origin, self.unit(inputs)), growth, returns)
        return returns

    def weights(self, inputs: Inputs) -> Array:
        """Of each `[step, symbol]` row in training."""
        return np.ones_like(inputs.volatility)


class PriceLevel(Transform):
    """The future price, on the scale of the inputs."""

    growth = 0.0


class Volatilities(Transform):
    def __init__(self, kind: Kind) -> None:
        self.kind = kind

    def encode(self, returns: Array, inputs: Inputs, horizon: int) -> Array:
        limit = label_limit(self.kind, horizon)
        return super().encode(returns, inputs, horizon).clip(-limit, limit)

    def weights(self, inputs: Inputs) -> Array:
        """Relative volatility, capped. Squared it counts errors as scores do, but wastes many rows."""
        total = inputs.volatility.sum(0, where=inputs.present, dtype=np.float64)
        usual = np.where(total > 0, total / inputs.present.sum(0).clip(1), 1)
        relative = np.minimum(inputs.volatility / usual, _HEAVIEST).astype(np.float32)
        return relative**2 if self.kind == "book" and inputs.present.sum() >= _MANY_ROWS else relative


class Ranks(Transform):
    """Each step's ranks over stocks. Decoded, they are returns relative to the market's."""

    def unit(self, inputs: Inputs) -> Array:
        """One for all stocks, so that returns keep the order of the outputs."""
        return np.broadcast_to(mean_over_stocks(inputs.unit, inputs.present), inputs.unit.shape)

    def encode(self, returns: Array, inputs: Inputs, horizon: int) -> Array:
        return ranks_over_stocks(returns)

    def encode_linearly(self, returns: Array, inputs: Inputs, horizon: int) -> Array:
        return z_scores_over_stocks(returns)

    def blend(self, encoded: Array, later_returns: Sequence[Array]) -> Array:
        """They enter as z-scores, since a portfolio earns the mean return and ranks follow the median."""
        later = sum(np.nan_to_num(z_scores_over_stocks(returns)) for returns in later_returns)
        return encoded + _BLEND_WEIGHT * later


# The same in NumPy would add a twentieth to a live tick.
@bare_kernel
def _decode(outputs: Array, origin: Array, unit: Array, growth: Array, returns: Array) -> None:
    for t, n, h in np.ndindex(returns.shape):
        returns[t, n, h] = origin[t, n] + outputs[t, n, h] * (unit[t, n] * growth[h])


def transform_for(featurizer: Featurizer, *, ranked: bool) -> Transform:
    by_target = {"volatilities": Volatilities(featurizer.kind), "return": Transform(), "price": PriceLevel()}
    return Ranks() if ranked else by_target[featurizer.built_in.target]
