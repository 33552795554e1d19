"""The compiled layers against PyTorch's own, in double precision."""

from functools import partial

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

from tapecast.models.torch.devices import fixed_threads
from tapecast.models.torch.networks import recurrences
from tapecast.models.torch.networks.recurrent import GRU, LSTM

BOTH_WAYS = [partial(LSTM, layers=2, bidirectional=True), partial(nn.LSTM, num_layers=2, bidirectional=True)]
LAYERS = [(LSTM, nn.LSTM), (GRU, nn.GRU), BOTH_WAYS]


def results_and_gradients(layer, x, *, inputs_learn):
    x = x.to(layer.weight_ih_l0.dtype, copy=True)
    leaves = [*layer.parameters(), *([x.requires_grad_()] if inputs_learn else [])]
    outputs = layer(x) if isinstance(layer, LSTM | GRU) else layer(x)[0]
    loss = (outputs * torch.arange(outputs.numel()).cos().view(outputs.shape)).sum()
    return [outputs, *torch.autograd.grad(loss, leaves)]


@pytest.mark.parametrize(("ours", "theirs"), LAYERS)
@settings(max_examples=30, deadline=None, derandomize=True)
@given(
    sizes=st.tuples(*[st.integers(1, 20)] * 4), scale=st.sampled_from([0.0, 1.0, 30.0]), learn=st.booleans()
)
def test_values_and_gradients_are_pytorchs(ours, theirs, sizes, scale, learn):
    batch, steps, inputs, width = sizes
    torch.manual_seed(0)
    layer, reference = ours(inputs, width), theirs(inputs, width, batch_first=True).double()
    reference.load_state_dict(layer.state_dict())
    x = scale * torch.randn(batch, steps, inputs)
    with fixed_threads(1):
        found = results_and_gradients(layer, x, inputs_learn=learn)
    for one, expected in zip(found, results_and_gradients(reference, x, inputs_learn=learn), strict=True):
        tolerance = 2e-5 * max(1, expected.abs().max().item())
        torch.testing.assert_close(one.double(), expected, rtol=0, atol=tolerance)


@pytest.mark.parametrize("layer", [LSTM, GRU])
def test_huge_inputs_saturate_and_nan_is_not_hidden(layer):
    with fixed_threads(1):
        outputs = layer(1, 9)(torch.tensor([1e30, -1e30, torch.nan]).view(3, 1, 1))
    assert outputs[:2].abs().max() <= 1
    assert outputs[2].isnan().all()


@pytest.mark.parametrize(("layer", "kernel"), [(LSTM, "lstm_forward"), (GRU, "gru_forward")])
def test_only_one_thread_in_single_precision_runs_the_compiled_loops(layer, kernel, monkeypatch):
    calls = []
    monkeypatch.setattr(recurrences, kernel, lambda *arrays: calls.append(1))
    for threads, dtype, expected in [(2, torch.float32, 0), (1, torch.float64, 0), (1, torch.float32, 1)]:
        with fixed_threads(threads):
            layer(2, 3).to(dtype)(torch.ones(1, 4, 2, dtype=dtype))
        assert len(calls) == expected
