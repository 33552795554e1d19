"""Corrections of a book model's outputs, learned from the day's own errors as they arrive.

Books drift, and short horizons have enough outcomes to show it within hours. Those of `SHORT` steps teach
which inputs matter more today, and those of `MEDIUM` steps how large the longer forecasts should be.
"""

from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from tapecast.features.inputs import Inputs, Schema, widened
from tapecast.jit import bare_kernel, plain
from tapecast.labels import Label
from tapecast.labels.transforms import LABEL_LIMIT, label_limit
from tapecast.market.market import Array

HORIZONS = MEDIUM, SHORT = 40, 5  # steps. An estimator outputs them last, in this order
_SLOTS, _SHORT_LIMIT = MEDIUM // SHORT, label_limit("book", SHORT)
_RATE, _HALVED_AFTER = 0.06, 300  # outcomes
_BORROWED, _MOST_LENDERS = 0.5, 10
_LASTING = 1.5  # a return that is due within `SHORT` steps grows to this many times as much
# The penalties, in variances of an outcome, that pull the correction's slope to 0 and the scale to 1.
_SLOPE_PENALTY, _SCALE_PENALTY = 15.0, 50.0 * _SLOTS

# A row that awaits its outcome is its price, volatility and output. For the linear correction a symbol also
# keeps that row's correction, a count of outcomes, its weights, and then that row's inputs.
_PRICE, _VOLATILITY, _OUTPUT, _CORRECTION, _OUTCOMES, _WEIGHTS = range(6)
_DAY, _PRODUCTS, _SQUARES = range(3)  # of a regression over all symbols


class OnlineCorrection:
    """Takes consecutive pieces of a market. Each day starts afresh."""

    stream_state: ClassVar = {"learners": "learners", "waiting": "waiting", "sums": "sums"}

    def __init__(self, schema: Schema, labels: Sequence[Label]) -> None:
        """`labels` are those of the outputs."""
        self.columns = np.flatnonzero(schema.mirror()[1] < 0)
        horizons = np.array([label.horizon * label.is_return for label in labels])
        self.gains = _LASTING * np.sqrt(horizons / SHORT) / (horizons / SHORT + _LASTING - 1)
        self.long = np.flatnonzero(horizons > MEDIUM / 2)
        self.learners = np.zeros((0, _WEIGHTS + 2 * len(self.columns)))
        self.waiting, self.sums = np.zeros((0, _SLOTS, 3)), np.zeros((2, 3))
        self.room = np.empty(len(self.columns))

    @staticmethod
    def checked(ages: Array) -> Array:
        """The rows that it learns from."""
        return ages % SHORT == 0

    def advance(self, outputs: Array, inputs: Inputs, days: Array, ready: Array) -> Array:
        """The outputs, corrected in place, without those of `HORIZONS`."""
        self.learners = widened(self.learners, ready.shape[1], 0)
        self.waiting = widened(self.waiting, ready.shape[1], 0)
        values, *rows = plain(
            inputs.values, inputs.series, inputs.unit, inputs.age, days.view(np.int64), ready
        )
        _add_linear(outputs, *rows, values, self.columns, self.gains, self.learners, self.sums[0], self.room)
        _rescale(outputs, *rows, self.long, self.waiting, self.sums[1])
        return outputs[..., : -len(HORIZONS)]


@bare_kernel
def _add_linear(
    outputs: Array,
    prices: Array,
    volatility: Array,
    ages: Array,
    days: Array,
    ready: Array,
    values: Array,
    columns: Array,
    gains: Array,
    learners: Array,
    sums: Array,
    summed_weights: Array,
) -> None:
    """Each symbol has its own weights and borrows the others'. They count as far as they worked today."""
    for t in range(len(ages)):
        if sums[_DAY] != days[t]:
            learners[:], sums[:], sums[_DAY] = 0, 0, days[t]
        summed_weights[:], lenders = 0, 0
        for n in range(len(learners)):
            state = learners[n]
            if ages[t, n] % SHORT == 0:
                if ages[t, n] > SHORT and state[_PRICE]:
                    _learn(state, sums, _error(state, prices[t, n], SHORT, _SHORT_LIMIT))
                state[_PRICE] = 0
            if ready[t, n]:
                lenders += 1
                for at in range(len(columns)):
                    summed_weights[at] += state[_WEIGHTS + at]
        borrowed = _BORROWED * _MOST_LENDERS / max(lenders, _MOST_LENDERS)
        slope = min(max(sums[_PRODUCTS] / (sums[_SQUARES] + _SLOPE_PENALTY), 0.0), 1.0)
        for n in range(len(learners)):
            if not ready[t, n]:
                continue
            state, correction = learners[n], 0.0
            for at, column in enumerate(columns):
                correction += (state[_WEIGHTS + at] + borrowed * summed_weights[at]) * values[t, n, column]
            if ages[t, n] % SHORT == 0:
                state[_PRICE], state[_VOLATILITY] = prices[t, n], volatility[t, n]
                state[_OUTPUT], state[_CORRECTION] = outputs[t, n, -1], correction
                for at, column in enumerate(columns, _WEIGHTS + len(columns)):
                    state[at] = values[t, n, column]
            for at, gain in enumerate(gains):
                outputs[t, n, at] += gain * slope * correction


@bare_kernel
def _learn(state: Array, sums: Array, error: float) -> None:
    """Normalised least mean squares: large inputs take smaller steps, so that the weights cannot diverge."""
    sums[_PRODUCTS] += error * state[_CORRECTION]
    sums[_SQUARES] += state[_CORRECTION] ** 2
    state[_OUTCOMES] += 1
    weights, inputs = state[_WEIGHTS:].reshape(2, -1)
    energy = float(len(inputs))
    for value in inputs:
        energy += value * value
    step = _RATE / (1 + state[_OUTCOMES] / _HALVED_AFTER) * (error - state[_CORRECTION]) / energy
    for at, value in enumerate(inputs):
        weights[at] += step * value


@bare_kernel
def _rescale(
    outputs: Array,
    prices: Array,
    volatility: Array,
    ages: Array,
    days: Array,
    ready: Array,
    long: Array,
    waiting: Array,
    sums: Array,
) -> None:
    """Multiply the long horizons' outputs by the slope of today's outcomes against the medium one's."""
    for t in range(len(ages)):
        if sums[_DAY] != days[t]:
            waiting[:], sums[:], sums[_DAY] = 0, 0, days[t]
        for n, age in enumerate(ages[t]):
            if age % SHORT:
                continue
            row = waiting[n, age // SHORT % _SLOTS]
            if age > MEDIUM and row[_PRICE]:
                sums[_PRODUCTS] += row[_OUTPUT] * _error(row, prices[t, n], MEDIUM, LABEL_LIMIT)
                sums[_SQUARES] += row[_OUTPUT] ** 2
            row[_PRICE] = prices[t, n] if ready[t, n] else 0.0
            row[_VOLATILITY], row[_OUTPUT] = volatility[t, n], outputs[t, n, -2]
        scale = max(1 + sums[_PRODUCTS] / (sums[_SQUARES] + _SCALE_PENALTY), 0.0)
        for n in range(ages.shape[1]):
            for column in long:
                outputs[t, n, column] *= scale


@bare_kernel
def _error(row: Array, price: float, horizon: int, limit: float) -> float:
    """Of a waiting row's output, in volatilities over the horizon."""
    outcome = (price / row[_PRICE] - 1) / row[_VOLATILITY] / horizon**0.5
    return min(max(outcome, -limit), limit) - row[_OUTPUT]
