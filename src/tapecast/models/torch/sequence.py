"""Recurrent networks that forecast all stocks at every step.

They take inputs `(batch, stocks, steps, inputs)`, present `(batch, stocks, steps)`, ids `(stocks,)` and a
state `(batch, stocks, network.state_size)`, and give `(batch, stocks, steps, outputs)` and the next state.
A network may declare that it is `stateless`, or `anonymous`: that it ignores the ids. One that is not
anonymous has a method `affinity`, which shows who reads whom.
"""

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from typing import ClassVar, cast

import numpy as np
import torch
from torch import nn

from tapecast.features.inputs import Inputs, as_float32, widened
from tapecast.jit import kernel, plain
from tapecast.market.market import Array
from tapecast.models.estimator import InferenceSession, Task, has_label
from tapecast.models.torch.ensemble import Engine, Ensemble, SequenceEnsemble
from tapecast.models.torch.estimator import NetworkEstimator, noise, stock_ids, stocks_first
from tapecast.models.torch.onnx import Axes
from tapecast.models.torch.trainer import Examples

_ROWS_PER_BATCH = {"book": 5120, "bars": 12_000}
_FEWEST_CHUNKS, _FEWEST_BATCHES = 16, 100  # little data gets small batches, so that it gets enough steps
_ROWS_AT_ONCE = 4000
_STEPS, _STATE = {1: "stocks", 2: "steps"}, {2: "stocks"}


class SequenceEstimator(NetworkEstimator):
    cross_sectional = True
    layout = "sequence"
    input_axes: ClassVar[Axes] = {"x": _STEPS, "present": _STEPS, "ids": {0: "stocks"}, "state": _STATE}
    output_axes: ClassVar[Axes] = {"outputs": _STEPS, "next_state": _STATE}
    per_member = ("state", "next_state")

    def examples(self, inputs: Inputs, labels: Array, weights: Array) -> Examples:
        length, ids = self.settings.window, np.arange(labels.shape[1])
        # Overlapping by three quarters. A chunk holds a label, and no step but its first opens a stretch.
        steps = np.arange(0, len(inputs) - length + 1, max(1, length // 4))[:, None] + np.arange(length)
        labelled, goes_on = np.asarray(has_label(labels).any(1)), inputs.age.max(1) > 1
        steps = steps[labelled[steps].any(1) & goes_on[steps[:, 1:]].all(1)]

        def gather(at: Array) -> tuple[Array, ...]:
            rows, stocks = steps[at][:, None], ids[None]  # (chunks, 1, length), (chunks, stocks)
            if self._declares("anonymous"):  # absent stocks can then be left out, chunk by chunk
                there = inputs.present[steps[at]].any(1)
                stocks = np.argsort(~there, axis=1, kind="stable")[:, : there.sum(1).max()]
            x, present, *known = (
                as_float32(array[rows, stocks[..., None]])
                for array in (inputs.values, inputs.present, labels, weights)
            )
            return x, present, ids[: x.shape[1]], *known

        fitting = _ROWS_PER_BATCH[self.task.kind] // (len(ids) * length)
        per_batch = min(self.settings.batch, fitting, max(len(steps) // _FEWEST_BATCHES, _FEWEST_CHUNKS))
        return replace(self.batches(len(steps), per_batch, gather), rows_each=len(ids) * length)

    def ensemble_of(self, members: Sequence[nn.Module]) -> Ensemble:
        return SequenceEnsemble(members, self.mirror)

    def session_on(self, engine: Engine, ensemble: Ensemble) -> InferenceSession:
        session = StatelessSession if self.stateless else SequenceSession
        return session(self.task, engine, cast(SequenceEnsemble, ensemble).state_shape(1, 0))

    def example_arguments(self, stocks: int, count: int) -> tuple[Array, ...]:
        ids = np.arange(stocks, dtype=np.int64) % (self.shape.stocks + 1)
        whole = SequenceEnsemble([self.untrained_network] * self.settings.members, self.mirror)
        state = noise(*whole.state_shape(1, stocks))
        return noise(1, stocks, count, self.shape.inputs), np.ones((1, stocks, count), np.float32), ids, state

    @property
    def stateless(self) -> bool:
        return self._declares("stateless")

    @property
    def learns_graph(self) -> bool:
        return not self._declares("anonymous")

    def graph(self, inputs: Inputs, steps: Array) -> Array:
        ids = torch.arange(len(self.task.symbols), device=self.device)
        with torch.inference_mode():
            affinities = torch.stack([member.affinity(ids) for member in self.members])
            graph = (affinities / (affinities.sum(2, keepdim=True) + 1e-6)).mean(0).cpu().numpy()
        return np.broadcast_to(graph, (len(steps), *graph.shape))

    def _declares(self, quality: str) -> bool:
        return bool(getattr(self.untrained_network, quality, False))


class SequenceSession:
    """Keeps each stock's recurrent state, cleared when the stock starts afresh."""

    stream_state: ClassVar = {"state": "state", "ids": "ids"}

    def __init__(self, task: Task, engine: Engine, state_shape: tuple[int, ...]) -> None:
        self.task, self.engine, self.asked = task, engine, np.array(task.asked)
        self.state, self.ids = np.zeros(state_shape, np.float32), np.zeros(0, np.int64)

    def advance(self, inputs: Inputs, symbols: Sequence[str], wanted: Array) -> Array:
        self._admit(symbols)
        if len(inputs) == 1 and hasattr(self.engine, "in_place"):
            return self._step(inputs)
        fresh = inputs.age == 1
        cuts, present = fresh.any(1), inputs.present
        cuts[:: max(1, _ROWS_AT_ONCE // len(symbols))] = True
        parts = pairwise([*np.flatnonzero(cuts), len(inputs)])
        return np.concatenate(
            [self._run(inputs.values[first:stop], present[first:stop], fresh[first]) for first, stop in parts]
        )

    def _admit(self, symbols: Sequence[str]) -> None:
        if len(symbols) > len(self.ids):
            self.ids = stock_ids(symbols, self.task.symbols)
            self.state = widened(self.state, len(symbols), 2)

    def _step(self, inputs: Inputs) -> Array:
        present = np.empty((1, len(self.ids), 1), np.float32)
        _begin_step(*plain(inputs.age, inputs.present), self.state, present)
        outputs = self.engine.in_place(stocks_first(inputs.values[None]), present, self.ids, self.state)  # type: ignore[attr-defined]
        return outputs[:, :, 0].take(self.asked, -1)

    def _run(self, values: Array, present: Array, fresh: Array) -> Array:
        """Steps of which only the first can be a stock's first."""
        self.state[:, :, fresh] = 0
        outputs, self.state = self.engine(
            stocks_first(values[None]), stocks_first(present[None]), self.ids, self.state
        )
        return outputs[0].swapaxes(0, 1).take(self.asked, axis=-1)


@kernel
def _begin_step(age: Array, present: Array, state: Array, as_numbers: Array) -> None:
    for stock in range(age.shape[1]):
        as_numbers[0, stock, 0] = present[0, stock]
        if age[0, stock] == 1:
            state[:, :, stock] = 0


class StatelessSession(SequenceSession):
    """Skips the steps and stocks that no wanted row depends on."""

    def advance(self, inputs: Inputs, symbols: Sequence[str], wanted: Array) -> Array:
        self._admit(symbols)
        outputs = np.full((*wanted.shape, len(self.asked)), np.nan, np.float32)
        steps, size = np.flatnonzero(wanted.any(1)), max(1, _ROWS_AT_ONCE // len(symbols))
        for first in range(0, len(steps), size):
            part = steps[first : first + size]
            stocks = np.flatnonzero(inputs.present[part].any(0))
            cells = np.ix_(part, stocks)
            x, present = (stocks_first(array[cells][None]) for array in (inputs.values, inputs.present))
            found = self.engine(x, present, self.ids[stocks], self.state[:, :, stocks])[0]
            outputs[cells] = found[0].swapaxes(0, 1).take(self.asked, axis=-1)
        return outputs
