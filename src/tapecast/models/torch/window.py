"""Networks that read a window of steps at once, of one stock or of all."""

from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import numpy as np
import torch
from torch import nn

from tapecast.features.inputs import Inputs, as_float32, widened
from tapecast.features.modes import window_modes
from tapecast.market.market import Array, Kind
from tapecast.models.estimator import InferenceSession, Model, has_label
from tapecast.models.settings import BarNetworkSettings, NetworkSettings
from tapecast.models.torch.ensemble import Engine, Ensemble, WindowEnsemble, window_scaling
from tapecast.models.torch.estimator import NetworkEstimator, Shape, noise, stock_ids, stocks_first
from tapecast.models.torch.onnx import Axes
from tapecast.models.torch.trainer import Examples

_WINDOWS_AT_ONCE = 64  # so that a batch's activations stay in the processor's cache
_PANEL = {0: "batch", 1: "stocks"}


class WindowEstimator(NetworkEstimator):
    """For networks on one stock's window, from `(batch, steps, inputs)` to `(batch, outputs)`."""

    windowed = True
    layout = "window"
    input_axes: ClassVar[Axes] = {"x": {0: "batch"}}
    output_axes: ClassVar[Axes] = {"outputs": {0: "batch"}}

    @classmethod
    def history(cls, settings: Any, kind: Kind) -> int:
        """A book's window must be whole, whereas bars before the first count as absent."""
        return settings.window if kind == "book" else 1

    def examples(self, inputs: Inputs, labels: Array, weights: Array) -> Examples:
        rows = has_label(labels) & (inputs.age >= self.history(self.settings, self.task.kind))
        if self.task.kind == "book":
            usable = self.settings.batch * (self.settings.steps or np.inf)
            stride = max(self.settings.stride, int(rows.sum() / usable))
            strided = rows & (inputs.age % stride == 0)
            if not strided.any():  # the stride is longer than any stretch
                strided[tuple(index[::stride] for index in np.nonzero(rows))] = True
            rows = strided
        steps, columns = np.nonzero(rows)
        modes = self.modes(inputs, steps, columns)

        def gather(at: Array) -> tuple[Array, ...]:
            x = stock_windows(inputs, steps[at], columns[at], self.settings.window, modes[at])
            return x, labels[steps[at], columns[at]], weights[steps[at], columns[at]]

        return self.batches(len(steps), self.settings.batch, gather)

    def ensemble_of(self, members: Sequence[nn.Module]) -> Ensemble:
        return WindowEnsemble(members, self.mirror, window_scaling(self.task.schema).to(self.device))

    def session_on(self, engine: Engine, ensemble: Ensemble) -> InferenceSession:
        return WindowSession(self, engine)

    def example_arguments(self, stocks: int, count: int) -> tuple[Array, ...]:
        return (noise(count * stocks, self.settings.window, self.shape.inputs),)

    def modes(self, inputs: Inputs, steps: Array, columns: Array) -> Array:
        """The mode channels of these windows; none for a network that reads none."""
        window, decomposer = self.settings.window, self.settings.decomposer
        if decomposer is None:
            return np.empty((len(steps), window, 0), np.float32)
        relative = self.settings.inputs != "levels"
        return window_modes(inputs, steps, columns, window, decomposer, relative=relative)

    def outputs(self, engine: Engine, inputs: Inputs, symbols: Sequence[str], wanted: Array) -> Array:
        """For the last steps of the inputs, which are those of `wanted`."""
        outputs = np.full((*wanted.shape, self.shape.outputs), np.nan, np.float32)
        steps, columns = np.nonzero(wanted)
        ends = len(inputs) - len(wanted) + steps
        modes = self.modes(inputs, ends, columns)
        for first in range(0, len(steps), _WINDOWS_AT_ONCE):
            part = slice(first, first + _WINDOWS_AT_ONCE)
            x = stock_windows(inputs, ends[part], columns[part], self.settings.window, modes[part])
            outputs[steps[part], columns[part]] = engine(x)[0]
        return outputs


class PanelEstimator(WindowEstimator):
    """For networks on a window of all stocks, which give `(batch, stocks, outputs)`.

    They take inputs `(batch, stocks, steps, inputs)`, returns `(batch, stocks, steps)`, present
    `(batch, stocks)` and ids `(stocks,)`. One that `has_graph` has a method `graph`.
    """

    cross_sectional = True
    layout = "panel"
    input_axes: ClassVar[Axes] = {"x": _PANEL, "returns": _PANEL, "present": _PANEL, "ids": {0: "stocks"}}
    output_axes: ClassVar[Axes] = {"outputs": _PANEL}

    def examples(self, inputs: Inputs, labels: Array, weights: Array) -> Examples:
        steps, ids = np.flatnonzero(has_label(labels).any(1)), np.arange(labels.shape[1])

        def gather(at: Array) -> tuple[Array, ...]:
            windows = panel_windows(inputs, steps[at], self.settings.window)
            return *windows, ids, labels[steps[at]], weights[steps[at]]

        return self.batches(len(steps), self.settings.batch // len(ids), gather)

    def example_arguments(self, stocks: int, count: int) -> tuple[Array, ...]:
        window, ids = self.settings.window, np.arange(stocks, dtype=np.int64) % (self.shape.stocks + 1)
        present = np.ones((count, stocks), np.float32)
        return noise(count, stocks, window, self.shape.inputs), noise(count, stocks, window), present, ids

    @property
    def learns_graph(self) -> bool:
        return bool(getattr(self.untrained_network, "has_graph", False))

    def graph(self, inputs: Inputs, steps: Array) -> Array:
        ids = np.arange(len(self.task.symbols))
        x, *others = self.tensors(*panel_windows(inputs, steps, self.settings.window), ids)
        with torch.inference_mode():
            x = window_scaling(self.task.schema).to(self.device)(x)
            graphs = [member.graph(x, *others) for member in self.members]
        return torch.stack(graphs).mean(0).cpu().numpy()

    def outputs(self, engine: Engine, inputs: Inputs, symbols: Sequence[str], wanted: Array) -> Array:
        outputs = np.full((*wanted.shape, self.shape.outputs), np.nan, np.float32)
        ids, steps = stock_ids(symbols, self.task.symbols), np.flatnonzero(wanted.any(1))
        size = max(1, 8 * _WINDOWS_AT_ONCE // len(symbols))
        for first in range(0, len(steps), size):
            part = steps[first : first + size]
            windows = panel_windows(inputs, len(inputs) - len(wanted) + part, self.settings.window)
            outputs[part] = engine(*windows, ids)[0]
        return outputs


class WindowSession:
    stream_state: ClassVar = {"recent": "recent"}

    def __init__(self, estimator: WindowEstimator, engine: Engine) -> None:
        self.estimator, self.engine, self.recent = estimator, engine, RecentInputs(estimator.settings.window)

    def advance(self, inputs: Inputs, symbols: Sequence[str], wanted: Array) -> Array:
        outputs = self.estimator.outputs(self.engine, self.recent.extended(inputs), symbols, wanted)
        return outputs[..., self.estimator.task.asked]


class RecentInputs:
    """The last window of inputs. A saved state may have unused steps from `stop` on."""

    stream_state: ClassVar = {"stop": "stop", "arrays": "arrays"}

    def __init__(self, window: int) -> None:
        self.window, self.stop, self.arrays = window, 0, list[Array]()

    def extended(self, inputs: Inputs) -> Inputs:
        """The new steps, after those that were kept."""
        kept = self.arrays or inputs.arrays()
        earlier = (widened(array[: self.stop], inputs.age.shape[1], 1) for array in kept)
        joined = Inputs(*map(np.concatenate, zip(earlier, inputs.arrays(), strict=True)))
        self.arrays = [array[-self.window :].copy() for array in joined.arrays()]
        self.stop = len(self.arrays[0])
        return joined


def stock_windows(inputs: Inputs, steps: Array, columns: Array, window: int, modes: Array) -> Array:
    """`(windows, window, channels)`, each of one stock and ending at its step; modes come first."""
    values = _trailing(inputs.values, steps, window, columns[:, None])
    return np.concatenate([modes, as_float32(values)], axis=-1)


def panel_windows(inputs: Inputs, steps: Array, window: int) -> tuple[Array, Array, Array]:
    """The inputs, returns and presence of all stocks, for windows that end at these steps."""
    values, returns = (
        stocks_first(_trailing(array, steps, window)) for array in (inputs.values, inputs.series)
    )
    return values, returns, inputs.present[steps].astype(np.float32)


def _trailing(array: Array, steps: Array, window: int, columns: Array | slice = slice(None)) -> Array:
    """Steps before the data's first are zeros, like those on which a stock is absent."""
    rows = steps[:, None] + np.arange(1 - window, 1)
    gathered = array[np.maximum(rows, 0), columns]
    gathered[rows < 0] = 0
    return gathered


def network_model(
    name: str, network: Callable[[Any, Shape], nn.Module], settings: type[NetworkSettings] | None
) -> Model:
    kinds: dict[Kind, Any] = {"book": settings or NetworkSettings, "bars": settings or BarNetworkSettings}
    return Model(name, kinds, WindowEstimator, network)
