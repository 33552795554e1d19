"""A linear correction of a book model's outputs, learned from the day's own errors as they arrive.

Which inputs matter changes from day to day, and a horizon of a few steps has enough outcomes to show it
within hours. Each symbol learns by normalised least mean squares, and borrows from the others' weights.
The correction counts only as far as it has explained the day's errors so far.
"""

from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from tapecast.features.inputs import Inputs, Schema, widened
from tapecast.jit import bare_kernel, plain
from tapecast.labels.transforms import label_limit
from tapecast.market.market import Array

_RATE, _HALVED_AFTER = 0.06, 300  # outcomes
_BORROWED, _MOST_LENDERS = 0.5, 10
_DOUBT = 15.0  # the penalty on the correction's slope, in variances of an outcome
_LASTING = 1.5  # a return that is due within the short horizon grows to this many times as much

# A symbol's state is these numbers, then its weights, then the inputs of the row that awaits its outcome.
_OUTCOMES, _PRICE, _UNIT, _OUTPUT, _CORRECTION, _WEIGHTS = range(6)
_DAY, _PRODUCTS, _SQUARES = range(3)  # of the totals over all symbols


class OnlineCorrection:
    """Takes consecutive pieces of a market. Each day starts afresh."""

    stream_state: ClassVar = {"states": "states", "totals": "totals"}

    def __init__(self, schema: Schema, horizons: Sequence[int], short: int) -> None:
        columns, ratios = np.flatnonzero(schema.mirror()[1] < 0), np.array(horizons) / short
        gains = _LASTING * np.sqrt(ratios) / (ratios + _LASTING - 1)  # for outputs in volatilities
        self.short = short
        self.fixed = columns, gains, short, label_limit("book", short), np.empty(len(columns))
        self.states, self.totals = np.zeros((0, _WEIGHTS + 2 * len(columns))), np.zeros(3)

    def checked(self, ages: Array) -> Array:
        """The rows that it learns from, whose outcomes do not overlap."""
        return ages % self.short == 0

    def advance(self, outputs: Array, inputs: Inputs, days: Array, ready: Array) -> Array:
        """Corrects the first outputs, one per horizon, and drops the last, which is the short horizon's."""
        self.states = widened(self.states, ready.shape[1], 0)
        rows = plain(inputs.values, inputs.series, inputs.unit, inputs.age, days.view(np.int64), ready)
        _correct(outputs, *rows, self.states, self.totals, *self.fixed)
        return outputs[..., :-1]


@bare_kernel
def _correct(
    outputs: Array,
    values: Array,
    prices: Array,
    units: Array,
    ages: Array,
    days: Array,
    ready: Array,
    states: Array,
    totals: Array,
    columns: Array,
    gains: Array,
    short: int,
    limit: float,
    summed_weights: Array,
) -> None:
    waiting = _WEIGHTS + len(columns)
    for t in range(len(ages)):
        if totals[_DAY] != days[t]:
            states[:], totals[:], totals[_DAY] = 0, 0, days[t]
        summed_weights[:], lenders = 0, 0
        for n, state in enumerate(states):
            if ages[t, n] % short == 0:
                if ages[t, n] > short and state[_PRICE]:
                    outcome = min(max((prices[t, n] / state[_PRICE] - 1) / state[_UNIT], -limit), limit)
                    _learn(state, state[_WEIGHTS:waiting], state[waiting:], totals, outcome - state[_OUTPUT])
                state[_PRICE] = 0
            if ready[t, n]:
                lenders += 1
                for at in range(len(columns)):
                    summed_weights[at] += state[_WEIGHTS + at]
        borrowed = _BORROWED * _MOST_LENDERS / max(lenders, _MOST_LENDERS)
        slope = min(max(totals[_PRODUCTS] / (totals[_SQUARES] + _DOUBT), 0.0), 1.0)
        for n, state in enumerate(states):
            if not ready[t, n]:
                continue
            correction = 0.0
            for at, column in enumerate(columns):
                correction += (state[_WEIGHTS + at] + borrowed * summed_weights[at]) * values[t, n, column]
            if ages[t, n] % short == 0:
                state[_PRICE], state[_UNIT] = prices[t, n], units[t, n] * short**0.5
                state[_OUTPUT], state[_CORRECTION] = outputs[t, n, -1], correction
                for at, column in enumerate(columns):
                    state[waiting + at] = values[t, n, column]
            for at, gain in enumerate(gains):
                outputs[t, n, at] += gain * slope * correction


@bare_kernel
def _learn(state: Array, weights: Array, inputs: Array, totals: Array, error: float) -> None:
    """`error` is the uncorrected output's. Large inputs take smaller steps, so that nothing diverges."""
    totals[_PRODUCTS] += error * state[_CORRECTION]
    totals[_SQUARES] += state[_CORRECTION] ** 2
    state[_OUTCOMES] += 1
    energy = float(len(inputs))
    for value in inputs:
        energy += value * value
    step = _RATE / (1 + state[_OUTCOMES] / _HALVED_AFTER) * (error - state[_CORRECTION]) / energy
    for at, value in enumerate(inputs):
        weights[at] += step * value
