"""An LSTM and a GRU with PyTorch's parameters and results, compiled for narrow layers on one CPU thread.

Both take `(batch, steps, inputs)`, start from a state of zeros, and return their outputs alone.
PyTorch's own code takes over on a GPU, on several threads, in other precisions and during export.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from tapecast.models.torch.networks import recurrences
from tapecast.models.torch.networks.recurrences import Floats


class LSTM(nn.LSTM):
    def __init__(self, inputs: int, width: int, layers: int = 1, *, bidirectional: bool = False) -> None:
        super().__init__(inputs, width, layers, batch_first=True, bidirectional=bidirectional)

    def forward(self, x: Tensor) -> Tensor:  # type: ignore[override]
        if not runs_compiled(x):
            return super().forward(x)[0]

        def sweep(steps: Tensor, weight_ih: Any, weight_hh: Any, bias_ih: Any, bias_hh: Any) -> Tensor:
            return _LSTMFunction.apply(steps, torch.column_stack([weight_ih, bias_ih + bias_hh, weight_hh]))

        x, weights = x.permute(1, 2, 0), iter(self.all_weights)
        for _ in range(self.num_layers):
            if self.bidirectional:
                x = x.contiguous()
                x = torch.cat([sweep(x, *next(weights)), sweep(x.flip(0), *next(weights)).flip(0)], dim=1)
            else:
                x = sweep(x, *next(weights))
        return x.permute(2, 0, 1)  # a view, so that the next such layer need not transpose it


class GRU(nn.GRU):
    def __init__(self, inputs: int, width: int) -> None:
        super().__init__(inputs, width, batch_first=True)

    def forward(self, x: Tensor) -> Tensor:  # type: ignore[override]
        if not runs_compiled(x):
            return super().forward(x)[0]
        weight_ih, weight_hh, bias_ih, bias_hh = self.parameters()
        weights = torch.column_stack([weight_ih, bias_ih]), torch.column_stack([bias_hh, weight_hh])
        return _GRUFunction.apply(x.permute(1, 2, 0), *weights).permute(2, 0, 1)


class _LSTMFunction(torch.autograd.Function):
    """Like the GRU's, it has the batch last, as the compiled loops do."""

    @staticmethod
    def forward(context: Any, x: Tensor, weights: Tensor) -> Tensor:
        stacked, gates = _stacked_and_gates(x, width := len(weights) // 4)
        cells = np.empty_like(stacked[:, -width:])
        context.inputs, context.arrays = x.shape[1], (weights.detach().numpy(), stacked, gates, cells)
        recurrences.lstm_forward(*context.arrays)
        return torch.from_numpy(stacked[1:, -width:])

    @staticmethod
    def backward(context: Any, *d_outputs: Tensor) -> tuple[Tensor | None, ...]:
        return _gradients(recurrences.lstm_backward, context, *d_outputs)


class _GRUFunction(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: Tensor, *weights: Tensor) -> Tensor:
        stacked, gates = _stacked_and_gates(x, width := len(weights[0]) // 3)
        context.inputs = x.shape[1]
        context.arrays = *(one.detach().numpy() for one in weights), stacked, gates
        recurrences.gru_forward(*context.arrays)
        return torch.from_numpy(stacked[1:, -width:])

    @staticmethod
    def backward(context: Any, *d_outputs: Tensor) -> tuple[Tensor | None, ...]:
        return _gradients(recurrences.gru_backward, context, *d_outputs)


def runs_compiled(x: Tensor) -> bool:
    if torch.compiler.is_compiling():
        return False
    return x.is_cpu and x.dtype == torch.float32 and torch.get_num_threads() == 1


def _stacked_and_gates(x: Tensor, width: int) -> tuple[Floats, Floats]:
    steps, inputs, batch = x.shape
    stacked = np.empty((steps + 1, inputs + 1 + width, batch), np.float32)
    stacked[:-1, :inputs], stacked[:, inputs], stacked[0, -width:] = x.detach().numpy(), 1, 0
    return stacked, np.empty((steps, 4 * width, batch), np.float32)


def _gradients(backward: Any, context: Any, d_outputs: Tensor) -> tuple[Tensor | None, ...]:
    """Of the inputs, if that is needed, and of the weights."""
    steps, _, batch = d_outputs.shape
    d_inputs = np.empty((steps, context.inputs if context.needs_input_grad[0] else 0, batch), np.float32)
    d_weights = backward(*context.arrays, d_outputs.numpy().copy(), d_inputs)
    return tuple(torch.from_numpy(one) if one.size else None for one in (d_inputs, *d_weights))
