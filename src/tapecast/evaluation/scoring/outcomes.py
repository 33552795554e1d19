"""Forecasts beside outcomes, as `[step, symbol]` arrays. Metrics are sums over their cells."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tapecast.market.market import Array
from tapecast.ranking import ranks


class Outcome:
    """Returns to forecast, against which any number of forecasts can be set. `values` is 0 where unknown.

    `ic(forecast)`, and `rank_ic` and `long_short` of `ranked(forecast)`, give a figure per step, which is 0
    for a constant. `Evidence.of_cross_sections(figure, outcome.counts)` gives its mean and its test.
    """

    def __init__(self, returns: Array, stakes: Array | float = 1.0) -> None:
        """`stakes` is the price at entry over the price at the forecast, where the two differ."""
        self.known = ~np.isnan(returns)
        self.counts = self.known.sum(1)
        self.values = np.where(self.known, returns, 0.0)
        # Shares are chosen before their price is known. A fixed sum at that price would buy more of them
        # when it is low, which turns noise in the price into a profit that nobody can get.
        self.gains = np.where(self.known, returns * stakes, 0.0)

    def ic(self, forecast: Array) -> Array:
        return (self._standardised(forecast) * self._standard_values).sum(1)

    def ranked(self, values: Array) -> Array:
        """Ranks among the known cells, with mean 0 and length 1 on each step. This is the costly part."""
        return self._standardised(ranks(values, self.known))

    def rank_ic(self, ranked: Array) -> Array:
        return (ranked * self._standard_ranks).sum(1)

    def long_short(self, ranked: Array) -> Array:
        """What one unit long and one unit short earn, each spread over its stocks by rank."""
        return 2 * (ranked * self.gains).sum(1) / np.abs(ranked).sum(1).clip(min=1)

    def demeaned(self, values: Array) -> Array:
        mean = (values * self.known).sum(1) / self.counts.clip(min=1)
        return _deviation(values, mean[:, None]) * self.known

    @cached_property
    def _standard_values(self) -> Array:
        return self._standardised(self.values)

    @cached_property
    def _standard_ranks(self) -> Array:
        return self.ranked(self.values)

    def _standardised(self, values: Array) -> Array:
        centred = self.demeaned(values)
        length = np.linalg.norm(centred, axis=1, keepdims=True)
        return centred / np.where(length > 0, length, 1)


class PastMean:
    """Takes from each forecast the mean of that stock's so far, over consecutive runs of steps.

    The mean of the whole period would look ahead, and make "prices come back" true of random walks.
    """

    def __init__(self, symbols: int) -> None:
        self._sum, self._count = np.zeros(symbols), np.zeros(symbols)

    def __call__(self, forecast: Array, known: Array) -> Array:
        sums, counts = self._sum + (forecast * known).cumsum(0), self._count + known.cumsum(0)
        self._sum, self._count = sums[-1], counts[-1]
        return _deviation(forecast, sums / counts.clip(min=1)) * known


@dataclass(frozen=True, eq=False)
class Signal:
    """A forecast and the outcome that it is judged on."""

    forecast: Array
    outcome: Outcome
    past_mean: Callable[[Array, Array], Array]

    @cached_property
    def ranked(self) -> Array:
        return self.outcome.ranked(self.forecast)

    @cached_property
    def rank_ic(self) -> tuple[Array, Array]:
        return self.outcome.rank_ic(self.ranked), self.outcome.counts

    @cached_property
    def ic(self) -> tuple[Array, Array]:
        return self.outcome.ic(self.forecast), self.outcome.counts

    @cached_property
    def timing(self) -> tuple[Array, ...]:
        position, gain = self.past_mean(self.forecast, self.outcome.known), self.outcome.gains
        return position * gain, position, gain, position**2, gain**2, self.outcome.known


@dataclass(eq=False)
class Cells:
    """One model on the scored rows. Every array is 0, or false, in the other cells."""

    signal: Signal
    tradable: Signal  # from the first price that can be traded; for books, the next step's mid-price
    price: Array  # at the time of the forecast
    covered: Array  # the model gave a forecast; elsewhere no change stands in
    bounded: Array  # it gave an interval
    inside: Array  # and the outcome fell in it
    width_fifth: Array  # of that interval among the model's, from 1 for the narrowest to 5
    quantiles: Array  # [level, step, symbol]: columns such as `q0.01`, or else the interval's ends; or NaN
    levels: Array
    strong: Array  # among the tenth of its forecasts for that stock that are largest in size
    spread: Array  # books: over the price; NaN if unknown
    stock_weight: Array  # [symbol], one over the sum of its squared outcomes in the whole period
    # [class, step, symbol], or empty unless the run's label has classes, and the model probabilities.
    classes: Array  # true for the one that came about
    probabilities: Array

    def __post_init__(self) -> None:
        self.scored, self.actual = self.signal.outcome.known, self.signal.outcome.values
        self.forecast, self.error = self.signal.forecast, self.signal.forecast - self.actual

    @cached_property
    def confusion(self) -> list[Array]:
        """Nine terms: for each actual class, where each class was the likeliest."""
        chosen = self.probabilities.argmax(0)
        return [actual & (chosen == other) for actual in self.classes for other in range(3)]


def _deviation(values: Array, mean: Array) -> Array:
    """Exactly 0 for a constant, whose mean differs from it by rounding."""
    deviation = values - mean
    return np.where(np.abs(deviation) > 1e-10 * np.abs(mean), deviation, 0.0)
