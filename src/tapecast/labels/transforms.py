"""From returns to what a model learns to output, and back."""

from collections.abc import Sequence

import numpy as np

from tapecast.features.cross_section import mean_over_stocks, ranks_over_stocks
from tapecast.features.inputs import Inputs, Target
from tapecast.market.market import Array

LABEL_LIMIT = 5.0  # in volatilities; test outcomes are never clipped
_HEAVIEST = 3.0


class Transform:
    """An output `o` stands for the return `origin + unit * o`, where the unit grows as a random walk does."""

    def units(self, inputs: Inputs, horizons: Sequence[int]) -> Array:
        """The return that an output of 1 stands for, `[step, symbol, horizon]`."""
        return inputs.unit[..., None] * np.sqrt(horizons)

    def encode(self, returns: Array, inputs: Inputs, horizon: int) -> Array:
        return (returns - inputs.origin) / self.units(inputs, [horizon])[..., 0]

    def decode(self, outputs: Array, inputs: Inputs, horizons: Sequence[int]) -> Array:
        return inputs.origin[..., None] + outputs * self.units(inputs, horizons)

    def weights(self, inputs: Inputs) -> Array:
        """Of each `[step, symbol]` row in training."""
        return np.ones_like(inputs.volatility)


class PriceLevel(Transform):
    """The future price, on the scale of the inputs."""

    def units(self, inputs: Inputs, horizons: Sequence[int]) -> Array:
        return inputs.unit[..., None] * np.ones(len(horizons))


class Volatilities(Transform):
    def encode(self, returns: Array, inputs: Inputs, horizon: int) -> Array:
        return super().encode(returns, inputs, horizon).clip(-LABEL_LIMIT, LABEL_LIMIT)

    def weights(self, inputs: Inputs) -> Array:
        """Relative volatility, capped. Scores count returns and labels volatilities, and this is between."""
        total = inputs.volatility.sum(0, where=inputs.present, dtype=np.float64)
        usual = np.where(total > 0, total / inputs.present.sum(0).clip(1), 1)
        return np.minimum(inputs.volatility / usual, _HEAVIEST).astype(np.float32)


class Ranks(Transform):
    """Each step's ranks over stocks. Decoded, they are returns relative to the market's."""

    def units(self, inputs: Inputs, horizons: Sequence[int]) -> Array:
        # One unit for all stocks, so that returns keep the order of the outputs.
        return mean_over_stocks(inputs.unit, inputs.present)[..., None] * np.sqrt(horizons)

    def encode(self, returns: Array, inputs: Inputs, horizon: int) -> Array:
        return ranks_over_stocks(returns)


TRANSFORMS: dict[Target, Transform] = {
    "volatilities": Volatilities(),
    "return": Transform(),
    "price": PriceLevel(),
}
