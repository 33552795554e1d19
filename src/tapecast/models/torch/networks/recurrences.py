"""The compiled loops of an LSTM and a GRU, forwards and backwards through time.

All arrays are float32 and `(steps, rows, batch)`, so one step stays in the processor's cache and each gate
is a flat run of numbers that the compiler vectorises. A step of `stacked` holds the inputs, a row of ones
that carries the biases, and the hidden state before that step; the forward loops fill in the states.
"""

from functools import partial
from typing import TypeAlias

import numpy as np
import scipy.linalg  # noqa: F401  Numba's `dot` uses this BLAS, whose threads can be limited only once loaded.
from numpy.typing import NDArray

from tapecast.jit import kernel

Floats: TypeAlias = NDArray[np.float32]

_compiled = partial(kernel, fastmath={"contract"})

_ONE, _TWO = np.float32(1), np.float32(2)
_SATURATED = np.float32(30)
_LOG2_E, _LN_2 = np.float32(np.log2(np.e)), np.float32(np.log(2))
_ROUNDER = np.float32(1.5 * 2**23 + 127)  # Adding it leaves a whole number, as an exponent, in the low bits.
_TAYLOR = tuple(np.float32(1 / factorial) for factorial in (720, 120, 24, 6, 2, 1, 1))


@_compiled
def lstm_forward(weights: Floats, stacked: Floats, gates: Floats, cells: Floats) -> None:
    """`weights` is `[W_ih, b, W_hh]`. Fills `gates` and `cells`."""
    width, cells[0] = cells.shape[1], 0
    for t in range(len(gates)):
        np.dot(weights, stacked[t], gates[t])
        input_gate, forget_gate, candidate, output_gate = _quarters(gates[t])
        for gate in (input_gate, forget_gate, output_gate):
            for at in range(len(gate)):
                gate[at] = _sigmoid(gate[at])
        for at in range(len(candidate)):
            candidate[at] = _tanh(candidate[at])
        before, cell, hidden = cells[t].ravel(), cells[t + 1].ravel(), stacked[t + 1, -width:].ravel()
        for at in range(len(cell)):
            cell[at] = forget_gate[at] * before[at] + input_gate[at] * candidate[at]
        for at in range(len(cell)):
            hidden[at] = output_gate[at] * _tanh(cell[at])


@_compiled
def lstm_backward(
    weights: Floats, stacked: Floats, gates: Floats, cells: Floats, d_outputs: Floats, d_inputs: Floats
) -> tuple[Floats]:
    """Returns the weights' gradient, and fills `d_inputs`, which has no rows if it is not needed."""
    d_hidden, d_cell = np.zeros_like(cells[0]), np.zeros_like(cells[0])
    to_inputs, to_hidden = weights[:, : d_inputs.shape[1]].T.copy(), weights[:, -len(d_hidden) :].T.copy()
    d_weights, share, d_gates = np.zeros_like(weights), np.empty_like(weights), np.empty_like(gates[0])
    d_input_gate, d_forget_gate, d_candidate, d_output_gate = _quarters(d_gates)
    d_h, d_c = d_hidden.ravel(), d_cell.ravel()
    for t in range(len(gates) - 1, -1, -1):
        input_gate, forget_gate, candidate, output_gate = _quarters(gates[t])
        before, cell = cells[t].ravel(), cells[t + 1].ravel()
        _add(d_outputs[t], d_hidden)
        for at in range(len(cell)):
            squashed, gate, d_squashed = _tanh(cell[at]), output_gate[at], d_h[at] * output_gate[at]
            d_c[at] += d_squashed * (_ONE - squashed * squashed)
            d_output_gate[at] = d_squashed * squashed * (_ONE - gate)
        for at in range(len(cell)):
            gate, value, d_value = input_gate[at], candidate[at], d_c[at] * input_gate[at]
            d_input_gate[at] = d_value * value * (_ONE - gate)
            d_candidate[at] = d_value * (_ONE - value * value)
        for at in range(len(cell)):
            gate, d_before = forget_gate[at], d_c[at] * forget_gate[at]
            d_forget_gate[at] = d_before * before[at] * (_ONE - gate)
            d_c[at] = d_before
        _add(np.dot(d_gates, stacked[t].T, share), d_weights)
        np.dot(to_hidden, d_gates, d_hidden)
        if len(to_inputs):
            np.dot(to_inputs, d_gates, d_inputs[t])
    return (d_weights,)


@_compiled
def gru_forward(input_weights: Floats, hidden_weights: Floats, stacked: Floats, gates: Floats) -> None:
    """The weights are `[W_ih, b_ih]` and `[b_hh, W_hh]`.

    Fills `gates` with the reset gate, the update gate, the state's term in the candidate, and the candidate.
    """
    ones, width = input_weights.shape[1] - 1, gates.shape[1] // 4
    from_inputs = np.empty_like(gates[0, : 3 * width])
    reset_input, update_input, candidate_input = _thirds(from_inputs)
    for t in range(len(gates)):
        np.dot(input_weights, stacked[t, : ones + 1], from_inputs)
        np.dot(hidden_weights, stacked[t, ones:], gates[t, : 3 * width])
        reset, update, from_state, candidate = _quarters(gates[t])
        for gate, term in ((reset, reset_input), (update, update_input)):
            for at in range(len(gate)):
                gate[at] = _sigmoid(gate[at] + term[at])
        for at in range(len(candidate)):
            candidate[at] = _tanh(candidate_input[at] + reset[at] * from_state[at])
        before, hidden = stacked[t, -width:].ravel(), stacked[t + 1, -width:].ravel()
        for at in range(len(candidate)):
            hidden[at] = candidate[at] + update[at] * (before[at] - candidate[at])


@_compiled
def gru_backward(
    input_weights: Floats,
    hidden_weights: Floats,
    stacked: Floats,
    gates: Floats,
    d_outputs: Floats,
    d_inputs: Floats,
) -> tuple[Floats, Floats]:
    """Returns the gradients of both weights. `d_inputs` is as for the LSTM."""
    ones, width, d_hidden = input_weights.shape[1] - 1, d_outputs.shape[1], np.zeros_like(d_outputs[0])
    to_inputs, to_hidden = input_weights[:, : d_inputs.shape[1]].T.copy(), hidden_weights[:, 1:].T.copy()
    d_input_weights, input_share = np.zeros_like(input_weights), np.empty_like(input_weights)
    d_hidden_weights, hidden_share = np.zeros_like(hidden_weights), np.empty_like(hidden_weights)
    d_gates, through_gates = np.empty_like(gates[0, : 3 * width]), np.empty_like(d_hidden)
    d_reset, d_update, d_candidate = _thirds(d_gates)
    d_h = d_hidden.ravel()
    for t in range(len(gates) - 1, -1, -1):
        reset, update, from_state, candidate = _quarters(gates[t])
        before = stacked[t, -width:].ravel()
        _add(d_outputs[t], d_hidden)
        for at in range(len(candidate)):
            gate, value, d_value = update[at], candidate[at], d_h[at] * (_ONE - update[at])
            d_update[at] = d_value * (before[at] - value) * gate
            d_candidate[at] = d_value * (_ONE - value * value)
        for at in range(len(candidate)):
            d_h[at] *= update[at]
        for at in range(len(candidate)):
            d_reset[at] = d_candidate[at] * from_state[at] * reset[at] * (_ONE - reset[at])
        _add(np.dot(d_gates, stacked[t, : ones + 1].T, input_share), d_input_weights)
        if len(to_inputs):
            np.dot(to_inputs, d_gates, d_inputs[t])
        for at in range(len(candidate)):
            d_candidate[at] *= reset[at]  # The state reaches the candidate through the reset gate.
        _add(np.dot(d_gates, stacked[t, ones:].T, hidden_share), d_hidden_weights)
        _add(np.dot(to_hidden, d_gates, through_gates), d_hidden)
    return d_input_weights, d_hidden_weights


@_compiled
def _sigmoid(x: np.float32) -> np.float32:
    """Within 2e-7. A call to the system's `exp` would keep the loop around it from being vectorised."""
    power = _SATURATED if x < -_SATURATED else -_SATURATED if x > _SATURATED else -x
    rounded = np.float32(power * _LOG2_E + _ROUNDER)
    rest, series = power - (rounded - _ROUNDER) * _LN_2, _TAYLOR[0]
    for coefficient in _TAYLOR[1:]:
        series = series * rest + coefficient
    return _ONE / (_ONE + series * np.int32(rounded.view(np.int32) << 23).view(np.float32))


@_compiled
def _tanh(x: np.float32) -> np.float32:
    return _TWO * _sigmoid(_TWO * x) - _ONE


@_compiled
def _add(term: Floats, total: Floats) -> None:
    terms, totals = term.ravel(), total.ravel()
    for at in range(len(totals)):
        totals[at] += terms[at]


@_compiled
def _thirds(gates: Floats) -> tuple[Floats, Floats, Floats]:
    rows = gates.reshape(3, -1)
    return rows[0], rows[1], rows[2]


@_compiled
def _quarters(gates: Floats) -> tuple[Floats, Floats, Floats, Floats]:
    rows = gates.reshape(4, -1)
    return rows[0], rows[1], rows[2], rows[3]
