"""Networks on a window of all stocks.

They take inputs `(batch, stocks, steps, inputs)`, returns `(batch, stocks, steps)`, present `(batch, stocks)`
and ids `(stocks,)`, and give `(batch, stocks, outputs)`. One that `has_graph` has a method `graph`.
"""

from collections.abc import Sequence
from typing import ClassVar

import numpy as np
import torch

from tapecast.features.inputs import Inputs
from tapecast.market.market import Array
from tapecast.models.estimator import has_label
from tapecast.models.torch.batching import panel_windows, stock_ids
from tapecast.models.torch.ensemble import Engine, window_scaling
from tapecast.models.torch.estimator import noise
from tapecast.models.torch.onnx import Axes
from tapecast.models.torch.trainer import Examples
from tapecast.models.torch.window import WINDOWS_AT_ONCE, WindowEstimator

_PANEL = {0: "batch", 1: "stocks"}


class PanelEstimator(WindowEstimator):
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
        return bool(getattr(self.specimen, "has_graph", False))

    def graph(self, inputs: Inputs, steps: Array) -> Array:
        ids = np.arange(len(self.task.symbols))
        x, *others = self.tensors(*panel_windows(inputs, steps, self.settings.window), ids)
        with torch.inference_mode():
            x = window_scaling(self.task.schema).to(self.device)(x)
            graphs = [member.graph(x, *others) for member in self.members]
        return torch.stack(graphs).mean(0).cpu().numpy()

    def _outputs(self, engine: Engine, inputs: Inputs, symbols: Sequence[str], wanted: Array) -> Array:
        outputs = np.full((*wanted.shape, self.shape.outputs), np.nan, np.float32)
        ids, steps = stock_ids(symbols, self.task.symbols), np.flatnonzero(wanted.any(1))
        size = max(1, 8 * WINDOWS_AT_ONCE // len(symbols))
        for first in range(0, len(steps), size):
            part = steps[first : first + size]
            windows = panel_windows(inputs, len(inputs) - len(wanted) + part, self.settings.window)
            outputs[part] = engine(*windows, ids)[0]
        return outputs
