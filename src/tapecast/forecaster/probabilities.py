"""From a model's outputs to calibrated probabilities of down, flat and up.

A model learns the class as -1, 0 or 1, so its output is about `p_up - p_down`. A multinomial logit on
held-out rows adds what the book's activity says of the chance of any move. Against flat, up has the log
odds `move + lean` and down `move - lean`. The first is even and the second odd, so the mirror image of a
market swaps up and down.
"""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from tapecast.features.activity import Activity
from tapecast.forecaster.ranges.books import TERMS, design_of, further_terms, weighted
from tapecast.forecaster.regressions import conditional_logit
from tapecast.jit import kernel
from tapecast.market.market import Array

_SIZE = 2 + TERMS  # the two of `_own_terms`, then those of the intervals


@dataclass(frozen=True)
class ClassModel:
    move: tuple[float, ...]  # coefficients of the output's size, the threshold and the intervals' terms
    lean: tuple[float, ...]  # of the forecast return, and of the output times each of the others
    drift: float = 0.0  # a constant lean

    @classmethod
    def fit(
        cls,
        activity: Activity,
        forecasts: Array,
        outputs: Array,
        thresholds: Array,
        classes: Array,
        horizon: int,
        count: int,
    ) -> Self:
        """From held-out rows, among whose outcomes `count` do not overlap. Thresholds are returns."""
        volatility = activity.volatility * math.sqrt(horizon)
        output, forecast, threshold = _own_terms(outputs, forecasts, thresholds, volatility)
        unsigned = np.column_stack([threshold, design_of(activity, forecasts, horizon)])
        move = np.column_stack([np.abs(output), unsigned])
        # Centred, so that the penalty does not spread the output's weight over terms that hardly vary.
        centre = np.append(unsigned[:, :-1].mean(0), 0)
        lean = np.column_stack([forecast, output[:, None] * (unsigned - centre)])
        up, down = np.hstack([lean, move]), np.hstack([-lean, move])
        found = conditional_logit(np.stack([down, 0 * up, up]), classes.astype(int) + 1, count)
        found[_SIZE - 1] -= found[1:_SIZE] @ centre
        return cls(tuple(found[_SIZE:].tolist()), tuple(found[:_SIZE].tolist()))

    @classmethod
    def constant(cls, shares: Array) -> Self:
        down, flat, up = np.log(shares).tolist()
        return cls((0.0,) * (_SIZE - 1) + ((up + down) / 2 - flat,), (0.0,) * _SIZE, (up - down) / 2)

    @property
    def flat(self) -> tuple[float, ...]:
        return *self.move, *self.lean, self.drift


@kernel
def probabilities(
    models: Array,
    horizons: Array,
    forecasts: Array,
    outputs: Array,
    thresholds: Array,
    values: Array,
    usual_spread: Array,
    volatility: Array,
) -> Array:
    """`[class, step, symbol, horizon]`, from `flat` models `[symbol, horizon]` and an `Activity`."""
    found = np.full((3, *forecasts.shape), np.nan)
    for t, n, h in np.ndindex(forecasts.shape):
        cell = t, n, h
        if math.isnan(forecasts[cell]):
            continue
        model, row, scale = models[n, h], values[t, n], volatility[t, n] * math.sqrt(horizons[h])
        further = further_terms(forecasts[cell], usual_spread[t, n], scale)
        output, forecast, threshold = _own_terms(outputs[cell], forecasts[cell], thresholds[cell], scale)
        of_move, of_lean = model[:_SIZE], model[_SIZE:]
        move = of_move[0] * abs(output) + of_move[1] * threshold + weighted(of_move[2:], row, further)
        lean = of_lean[0] * forecast + output * (of_lean[1] * threshold + weighted(of_lean[2:], row, further))
        lean += model[2 * _SIZE]
        highest = max(move + abs(lean), 0.0)
        down, flat, up = math.exp(move - lean - highest), math.exp(-highest), math.exp(move + lean - highest)
        total = down + flat + up
        found[0, t, n, h], found[1, t, n, h], found[2, t, n, h] = down / total, flat / total, up / total
    return found


@kernel
def _own_terms(
    output: Array, forecast: Array, threshold: Array, volatility: Array
) -> tuple[Array, Array, Array]:
    """Of arrays, or of one row's numbers."""
    return (
        np.minimum(np.maximum(output, -1.0), 1.0),
        np.minimum(np.maximum(forecast / volatility, -2.0), 2.0),
        np.log(threshold / volatility + 0.5),
    )
