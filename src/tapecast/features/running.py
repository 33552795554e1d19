"""Running statistics per symbol. They go on from one piece of a market to the next, as a stream needs."""

from typing import ClassVar

import numpy as np

from tapecast.features.inputs import widened
from tapecast.jit import kernel
from tapecast.market.market import Array

Values = Array | float


def rate_of(half_life: float) -> float:
    return 1 - 0.5 ** (1 / half_life)


class Running:
    """Each call has a state of its own, so every piece must make the same calls in the same order.

    Arrays are `[step, symbol]`, and a step on which a symbol is absent leaves its state alone.
    """

    stream_state: ClassVar = {"states": "_states"}

    def __init__(self) -> None:
        self._states: list[Array] = []

    def start(self, present: Array) -> None:
        """Begin a piece."""
        self._present, self._calls = np.array(present, order="C"), 0

    def recurrence(self, keep: Values, add: Values, floor: Values = -np.inf) -> Array:
        """`s = max(keep * s + add, floor)`, from 0. Where `add` is NaN, `s` stays."""
        arrays = [np.full(self._present.shape, values, np.float64) for values in (keep, add, floor)]
        return _recur(self._present, *arrays, self._next())

    def previous(self, values: Array) -> Array:
        """The value on the symbol's step before; 0 on its first."""
        first = self._state(self._calls).copy()
        return np.vstack([first, self.recurrence(0, values)])[:-1]

    def count(self, values: Values = 1.0, restart: Array | bool = False) -> Array:
        """How many values were not NaN."""
        return self.recurrence(np.logical_not(restart), 0 * values + 1)

    def mean(self, values: Array, half_life: float, count: Array | None = None) -> Array:
        """Exponentially weighted. It starts from 0 or, given the `count` so far, as a plain mean."""
        count = np.full(self._present.shape, np.inf) if count is None else count
        values = np.ascontiguousarray(values, np.float64)
        return _mean(self._present, values, count, rate_of(half_life), self._next())

    def _next(self) -> Array:
        self._calls += 1
        return self._state(self._calls - 1)

    def _state(self, call: int) -> Array:
        if call == len(self._states):
            self._states.append(np.zeros(self._present.shape[1]))
        self._states[call] = widened(self._states[call], self._present.shape[1], 0)
        return self._states[call]


@kernel
def _mean(present: Array, values: Array, count: Array, rate: float, state: Array) -> Array:
    results = np.empty(present.shape)
    for t in range(present.shape[0]):
        for n in range(present.shape[1]):
            if present[t, n] and not np.isnan(values[t, n]):
                state[n] += max(rate, 1 / count[t, n]) * (values[t, n] - state[n])
            results[t, n] = state[n]
    return results


@kernel
def _recur(present: Array, keep: Array, add: Array, floor: Array, state: Array) -> Array:
    results = np.empty(present.shape)
    for t in range(present.shape[0]):
        for n in range(present.shape[1]):
            if present[t, n] and not np.isnan(add[t, n]):
                state[n] = max(keep[t, n] * state[n] + add[t, n], floor[t, n])
            results[t, n] = state[n]
    return results
