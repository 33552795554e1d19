"""Export LSTMs and GRUs as the ONNX operators of those names.

PyTorch's exporter arrives at the same operators, but only after tracing each layer's loop for seconds.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

# Where ONNX's gates stand in PyTorch's weights.
_GATE_ORDER = {"LSTM": (0, 3, 1, 2), "GRU": (1, 0, 2)}


class RecurrentOperators(TorchFunctionMode):
    """Takes the calls that `nn.LSTM` and `nn.GRU` make, if they have biases and no projection."""

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if function in (torch.lstm, torch.gru):
            x, state, weights, has_biases, layers, _, _, bidirectional, batch_first = args
            directions = 1 + bidirectional
            if has_biases is True and len(weights) == 4 * layers * directions:
                operator, states = ("LSTM", state) if function is torch.lstm else ("GRU", [state])
                x, *states = _layers(
                    operator, x.transpose(0, 1) if batch_first else x, states, weights, directions
                )
                return x.transpose(0, 1) if batch_first else x, *states
        return function(*args, **(kwargs or {}))


def _layers(
    operator: str, x: Tensor, states: Sequence[Tensor], weights: Sequence[Tensor], directions: int
) -> list[Tensor]:
    """The outputs `(steps, batch, directions * width)`, then the last hidden state and any cell state."""
    (steps, batch, _), width = x.shape, states[0].shape[-1]
    rows = (
        torch.arange(len(weights[0]), device=x.device).view(-1, width)[list(_GATE_ORDER[operator])].flatten()
    )
    attributes: dict[str, Any] = {
        "hidden_size": width,
        "direction": ("forward", "bidirectional")[directions - 1],
    }
    if operator == "GRU":
        attributes["linear_before_reset"] = 1
    last_states = []
    for first in range(0, len(weights) // 4, directions):
        own = weights[4 * first : 4 * (first + directions)]
        input_weights, hidden_weights, *biases = (
            torch.stack(list(own[at::4])).index_select(1, rows) for at in range(4)
        )
        initial = [state[first : first + directions] for state in states]
        x, *last = torch.onnx.ops.symbolic_multi_out(
            operator,
            [x, input_weights, hidden_weights, torch.cat(biases, dim=1), None, *initial],
            attributes,
            dtypes=[x.dtype] * (1 + len(states)),
            shapes=[(steps, directions, batch, width), *(state.shape for state in initial)],
        )
        x = x.transpose(1, 2).flatten(2)
        last_states.append(last)
    return [x, *(torch.cat(parts) for parts in zip(*last_states, strict=True))]
