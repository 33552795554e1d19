"""Run a fitted network over consecutive pieces of a market: long ones in batch use, single steps live."""

from collections.abc import Sequence
from itertools import pairwise
from typing import TYPE_CHECKING

import numpy as np

from tapecast.features.inputs import Inputs, widened
from tapecast.market.market import Array
from tapecast.models.torch.batching import RecentInputs, panel_windows, stock_ids, stock_windows, stocks_first
from tapecast.models.torch.ensemble import Engine, SequenceEnsemble

if TYPE_CHECKING:
    from tapecast.models.torch.estimator import NetworkLearner

_WINDOWS_AT_ONCE = 64  # so that a batch's activations stay in the processor's cache
_ROWS_AT_ONCE = 4000


class WindowRunner:
    """For the window and panel layouts. Keeps the last window of inputs."""

    def __init__(self, learner: "NetworkLearner", engine: Engine) -> None:
        self.learner, self.engine = learner, engine
        self.recent = RecentInputs(learner.settings.window)

    def advance(self, inputs: Inputs, symbols: Sequence[str], wanted: Array) -> Array:
        window = self.learner.settings.window
        outputs = np.full((*wanted.shape, len(self.learner.task.horizons)), np.nan, np.float32)
        inputs = self.recent.extended(inputs)
        first = len(inputs) - len(wanted)
        if self.learner.layout == "panel":
            ids, steps = stock_ids(symbols, self.learner.task.symbols), np.flatnonzero(wanted.any(1))
            for part in _parts(len(steps), max(1, 8 * _WINDOWS_AT_ONCE // len(symbols))):
                windows = panel_windows(inputs, first + steps[part], window)
                outputs[steps[part]] = self.engine(*windows, ids)[0]
        else:
            steps, columns = np.nonzero(wanted)
            modes = self.learner.modes(inputs, first + steps, columns)
            for part in _parts(len(steps), _WINDOWS_AT_ONCE):
                x = stock_windows(inputs, first + steps[part], columns[part], window, modes[part])
                outputs[steps[part], columns[part]] = self.engine(x)[0]
        return outputs[..., self.learner.task.asked]


class SequenceRunner:
    """For the sequence layout. Keeps each stock's recurrent state, cleared when the stock starts afresh."""

    def __init__(self, learner: "NetworkLearner", engine: Engine, ensemble: SequenceEnsemble) -> None:
        self.learner, self.engine = learner, engine
        self.state = np.zeros(ensemble.state_shape(1, 0), np.float32)
        self.ids = np.zeros(0, np.int64)

    def advance(self, inputs: Inputs, symbols: Sequence[str], wanted: Array) -> Array:
        if len(symbols) > len(self.ids):
            self.ids = stock_ids(symbols, self.learner.task.symbols)
            self.state = widened(self.state, len(symbols), 2)
        fresh = inputs.age == 1
        if len(inputs) == 1:
            return self._run(inputs.values, inputs.present, fresh[0])
        cuts, present = fresh.any(1), inputs.present
        cuts[:: max(1, _ROWS_AT_ONCE // len(symbols))] = True
        parts = pairwise([*np.flatnonzero(cuts), len(inputs)])
        return np.concatenate(
            [self._run(inputs.values[first:stop], present[first:stop], fresh[first]) for first, stop in parts]
        )

    def _run(self, values: Array, present: Array, fresh: Array) -> Array:
        """Steps of which only the first can be a stock's first."""
        if np.count_nonzero(fresh):
            self.state[:, :, fresh] = 0
        outputs, self.state = self.engine(
            stocks_first(values[None]), stocks_first(present[None]), self.ids, self.state
        )
        return outputs[0].swapaxes(0, 1).take(self.learner.task.asked, axis=-1)


def _parts(count: int, size: int) -> list[slice]:
    return [slice(first, first + size) for first in range(0, count, size)]
