"""Each layer against its formula, written out in loops or with PyTorch's own general layers."""

import math
from itertools import product

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.nn import functional
from torch.testing import assert_close

from tapecast.features.bar_inputs import BarInputs
from tapecast.features.levels import LEVELS
from tapecast.models.registry import find, resolve
from tapecast.models.torch.estimator import Shape
from tapecast.models.torch.networks.deeplob import LadderConvolutions
from tapecast.models.torch.networks.fdg_trans import LastStepEncoder
from tapecast.models.torch.networks.layers import AttentiveBiLSTM, KernelLayer
from tapecast.models.torch.networks.tlob import AxisAttention, BilinearNorm

SIZES = st.integers(1, 5)


@pytest.fixture(autouse=True, scope="module")
def _no_gradients():
    with torch.no_grad():
        yield


def shaken(module):
    """In float64, with every weight and running statistic moved off its start, which may hide a term."""
    torch.manual_seed(0)
    for name, values in module.double().eval().state_dict().items():
        if name.endswith("running_var"):
            values.uniform_(0.5, 2)
        elif values.is_floating_point():
            values.copy_(0.5 * torch.randn_like(values) + ("norm" in name))
    return module


def network(name, inputs, /, outputs=2, **changes):
    model, _ = find(name)
    settings = resolve(name, next(iter(model.settings)), "default", changes)
    names = (LEVELS if settings.inputs == "levels" else BarInputs("fields").schema).names
    return shaken(model.prototype(settings, Shape(inputs, 0, 0, outputs, 4, names)))


def noise(*shape):
    return torch.randn(shape, dtype=torch.float64)


def lstm_step(x, hidden, cell, weights):
    weight_ih, weight_hh, bias_ih, bias_hh = weights
    enter, forget, candidate, show = (weight_ih @ x + bias_ih + weight_hh @ hidden + bias_hh).chunk(4)
    cell = forget.sigmoid() * cell + enter.sigmoid() * candidate.tanh()
    return show.sigmoid() * cell.tanh(), cell


def lstm_by_hand(steps, weights):
    """Every step's output, and the last cell."""
    hidden = cell = torch.zeros(weights[1].shape[1], dtype=torch.float64)
    outputs = []
    for x in steps:
        hidden, cell = lstm_step(x, hidden, cell, weights)
        outputs.append(hidden)
    return torch.stack(outputs), cell


def gru_by_hand(steps, gru):
    hidden = torch.zeros(gru.hidden_size, dtype=torch.float64)
    for x in steps:
        new = (gru.weight_ih_l0 @ x + gru.bias_ih_l0).chunk(3)
        old = (gru.weight_hh_l0 @ hidden + gru.bias_hh_l0).chunk(3)
        reset, keep = (new[0] + old[0]).sigmoid(), (new[1] + old[1]).sigmoid()
        hidden = (1 - keep) * (new[2] + reset * old[2]).tanh() + keep * hidden
    return hidden


def convolved(x, layer, before=0, after=0):
    """Convolution, LeakyReLU and BatchNorm on `(steps, columns, channels)`, a patch at a time."""
    convolution, _, norm = layer
    steps, span = convolution.kernel_size
    x = functional.pad(x, (0, 0, 0, 0, before, after))
    out = torch.empty(len(x) - steps + 1, x.shape[1] // span, convolution.out_channels, dtype=x.dtype)
    for step, column in product(range(out.shape[0]), range(out.shape[1])):
        patch = x[step : step + steps, column * span : (column + 1) * span]
        out[step, column] = torch.einsum("tcf,oftc->o", patch, convolution.weight) + convolution.bias
    out = torch.maximum(out, 0.01 * out)
    return (out - norm.running_mean) / (norm.running_var + norm.eps).sqrt() * norm.weight + norm.bias


def standardised(x, axis):
    return (x - x.mean(axis, keepdim=True)) / (x.var(axis, correction=0, keepdim=True) + 1e-5).sqrt()


def sinusoids(steps, width):
    return torch.tensor(
        [
            [
                (math.cos if at % 2 else math.sin)(step / 10_000 ** (2 * (at // 2) / width))
                for at in range(width)
            ]
            for step in range(steps)
        ],
        dtype=torch.float64,
    )


@given(SIZES, SIZES, SIZES, st.integers(1, 4))
def test_kervolutions_equal_their_kernels_patch_by_patch(inputs, channels, size, degree):
    layer, x = shaken(KernelLayer(inputs, channels, size, degree)), noise(2, 3, 7, inputs)
    found = layer(x)
    assert found.shape == (2, 3, 8 - size, 2 * channels)
    for step, channel in product(range(8 - size), range(channels)):
        patch = x[1, 2, step : step + size].flatten()
        gamma = layer.log_gamma[channel].exp() / len(patch)
        gaussian = torch.exp(-gamma * torch.dist(patch, layer.centres[channel]) ** 2)
        polynomial = (patch @ layer.filters[channel] + layer.offset[channel]) ** degree
        assert_close(found[1, 2, step, channel::channels], torch.stack([gaussian, polynomial]))


@given(SIZES, SIZES, SIZES)
def test_the_attentive_bilstm_pools_two_layers_of_both_directions(inputs, units, steps):
    layer, x = shaken(AttentiveBiLSTM(inputs, units)), noise(3, steps, inputs)
    states, weights = x[1], layer.lstm.all_weights
    for onward, back in (weights[:2], weights[2:]):
        states = torch.cat(
            [lstm_by_hand(states, onward)[0], lstm_by_hand(states.flip(0), back)[0].flip(0)], 1
        )
    expected = (states.tanh() @ layer.score.weight[0]).softmax(0) @ states
    assert_close(layer(x)[1], expected)
    assert_close(layer.float()(x.float())[1], expected.float())  # the precision of the compiled kernels


@given(SIZES, st.integers(1, 3), st.integers(2, 4))
def test_the_last_step_encoder_equals_the_last_step_of_a_whole_transformer_layer(steps, heads, head_width):
    width = heads * head_width
    ours = shaken(LastStepEncoder(steps, width, heads))
    theirs = nn.TransformerEncoderLayer(width, heads, 2 * width, dropout=0, batch_first=True).double()
    theirs.self_attn.in_proj_weight.copy_(torch.cat([ours.query.weight, ours.key.weight, ours.value.weight]))
    theirs.self_attn.in_proj_bias.copy_(torch.cat([ours.query.bias, noise(width), ours.value.bias]))
    theirs.self_attn.out_proj = ours.out
    theirs.linear1, _, theirs.linear2 = ours.feed_forward
    theirs.norm1, theirs.norm2 = ours.attention_norm, ours.feed_forward_norm
    x = noise(3, steps, width)
    assert_close(ours(x), theirs(x + sinusoids(steps, width))[:, -1], atol=1e-5, rtol=1e-5)


def panel(stocks=4, steps=6):
    returns = noise(2, stocks, steps)
    returns[:, 0] = 0.5  # a flat series
    present = torch.ones(2, stocks, dtype=torch.float64)
    present[:, 2] = 0
    return noise(2, stocks, steps, 3), returns, present, torch.tensor([3, 0, 4, 1])


@pytest.mark.parametrize("recency", [1, 0.5])
def test_the_stock_axis_follows_its_equations(recency):
    axis = network("agkn", 3, window=6, channels=2, width=2, recency=recency).stock_axis
    x, returns, present, ids = panel()
    fading = torch.tensor([recency**2, recency, 1])[:, None]
    features = {i: axis.kernel(x[1, i]) * fading + axis.identity[ids[i]] for i in (0, 1, 3)}  # those present
    correlation = torch.zeros(4, 4, dtype=torch.float64)
    correlation[1:, 1:] = torch.from_numpy(np.corrcoef(returns[1, 1:]))
    graph, outputs = axis.graph(x, returns, present, ids)[0][1], axis(x, returns, present, ids)[1]
    for reader in features:
        mixed = sum(axis.edges[ids[reader], ids[j]] * correlation[reader, j] * features[j] for j in features)
        logits = torch.stack([(mixed @ axis.bilinear.weight.T @ own.T).trace() for own in features.values()])
        weights = (logits / math.sqrt(mixed.numel())).softmax(0)
        assert_close(graph[reader, list(features)], weights, atol=1e-6, rtol=1e-6)
        read = sum(weight * own for weight, own in zip(weights, features.values(), strict=True))
        assert_close(outputs[reader], axis.values((read * fading).flatten()), atol=1e-6, rtol=1e-6)
    assert not graph[:, 2].any()


def test_agkn_joins_its_axes_by_attention_with_the_heads_averaged():
    agkn = network("agkn", 3, window=6, channels=2, width=2, heads=3)
    x, returns, present, ids = arguments = panel()
    joined = torch.cat([agkn.stock_axis(*arguments)[1], agkn.time_axis(x[1])], dim=1)
    queries, keys, values = agkn.attention(joined).view(4, 3, 3, 8).permute(1, 2, 0, 3)
    heads = functional.scaled_dot_product_attention(queries, keys, values, present[1:].bool())
    assert_close(agkn(x, returns, present, ids)[1], agkn.dense(joined + heads.mean(0)))


def test_ladder_convolutions_equal_their_patches():
    layer, x = shaken(LadderConvolutions(20, 4)), noise(2, 7, 20)
    features = x[1, :, :, None]
    for block, columns in enumerate((10, 5, 1)):
        across, first, second = layer.blocks[3 * block : 3 * block + 3]
        features = convolved(convolved(convolved(features, across), first, 2, 2), second, 1, 1)
        assert features.shape == (7, columns, 2)
    three, five, pooling = layer.branches
    pooled = torch.stack([features[max(step - 1, 0) : step + 2].amax(0) for step in range(7)])
    branches = [
        convolved(convolved(features, three[0]), three[1], 1, 1),
        convolved(convolved(features, five[0]), five[1], 2, 2),
        convolved(pooled, pooling[1]),
    ]
    assert_close(layer(x)[1], torch.cat(branches, dim=-1)[:, 0])


def test_deeplob_reads_the_last_state_of_an_lstm():
    deeplob, x = network("deeplob", 20, width=4), noise(2, 7, 20)
    states, _ = lstm_by_hand(deeplob.convolutions(x)[1], deeplob.lstm.all_weights[0])
    assert_close(deeplob(x)[1], deeplob.output(states[-1]))


def test_mhf_decodes_a_horizon_at_a_time_from_its_previous_forecast():
    mhf, x = network("mhf", 20, outputs=3, width=4), noise(2, 7, 20)
    states, cell = lstm_by_hand(mhf.convolutions(x)[1], mhf.encoder.all_weights[0])
    hidden, context, forecast = states[-1], states[-1], torch.zeros(1)
    for found in mhf(x)[1]:
        hidden, cell = lstm_step(torch.cat([forecast, context]), hidden, cell, mhf.decoder.parameters())
        context = functional.scaled_dot_product_attention(hidden[None], states, states, scale=1)[0]
        forecast = mhf.output(torch.cat([context, hidden]))
        assert_close(found, forecast[0])


def test_deepatt_is_five_convolutions_and_an_lstm():
    deepatt, x = network("deepatt", 3, width=4), noise(2, 7, 3)
    features = functional.pad(x[1, :, None], (0, 0, 0, 0, 33, 0))
    for layer, (steps, channels) in zip(
        deepatt.convolutions[1:], [(31, 2), (22, 2), (15, 4), (10, 4), (7, 4)], strict=True
    ):
        features = convolved(features, layer)
        assert features.shape == (steps, 1, channels)
    states, _ = lstm_by_hand(features[:, 0], deepatt.lstm.all_weights[0])
    assert_close(deepatt(x)[1], deepatt.output(states[-1]))


@given(st.integers(2, 6), st.integers(2, 6))
def test_the_bilinear_norm_mixes_two_standardisations(steps, features):
    layer, x = shaken(BilinearNorm(steps, features)), noise(2, steps, features)
    by_step = standardised(x, 2) * layer.over_features.weight + layer.over_features.bias
    by_feature = standardised(x, 1) * layer.over_time.weight[:, None] + layer.over_time.bias[:, None]
    assert_close(layer(x), layer.mix[0] * by_step + layer.mix[1] * by_feature)


@given(SIZES, st.integers(2, 6))
def test_axis_attention_equals_a_one_head_transformer_layer_transposed(tokens, size):
    ours, x = shaken(AxisAttention(size, size)), noise(2, tokens, size)
    theirs = nn.TransformerEncoderLayer(size, 1, 4 * size, 0, "gelu", batch_first=True).double()
    theirs.self_attn.in_proj_weight, theirs.self_attn.in_proj_bias = ours.project.weight, ours.project.bias
    theirs.self_attn.out_proj.weight.copy_(torch.eye(size))
    theirs.linear1, _, theirs.linear2 = ours.mlp
    theirs.norm1, theirs.norm2 = ours.attention_norm, ours.mlp_norm
    assert_close(ours(x), theirs(x).mT)


def test_tlob_alternates_time_and_features_and_shrinks_both_to_a_quarter():
    tlob, x = network("tlob", 20, window=16, width=12), noise(2, 16, 20)
    features, shapes = tlob.embed(tlob.normalise(x)) + sinusoids(16, 12), []
    for layer in tlob.layers:
        features = layer(features)
        shapes.append(features.shape[1:])
    assert shapes == [(12, 16), (16, 12)] * 3 + [(3, 16), (4, 3)]
    assert_close(tlob(x), tlob.head(features.flatten(1)), atol=1e-5, rtol=1e-5)


@pytest.mark.parametrize(("inputs", "close"), [("fields", 0), ("levels", 3)])
def test_lstnet_adds_recent_periodic_and_linear_parts(inputs, close):
    lstnet = network("lstnet", 6, window=12, width=3, kernel_size=2, skip=3, lags=4, inputs=inputs)
    x, convolution = noise(2, 12, 6), lstnet.convolution
    features = [
        (torch.einsum("tf,oft->o", x[1, step : step + 2], convolution.weight) + convolution.bias).relu()
        for step in range(11)
    ]
    periodic = [gru_by_hand(features[first::3], lstnet.skip_gru) for first in (2, 3, 4)]
    neural = lstnet.output(torch.cat([gru_by_hand(features, lstnet.gru), *periodic]))
    assert_close(lstnet(x)[1], neural + lstnet.autoregression(x[1, 8:, close]))


@pytest.mark.parametrize("name", ["deeplob", "mhf", "deepatt", "tlob", "kervolution", "a-bilstm", "lstnet"])
def test_a_forecast_depends_on_its_newest_step_and_on_no_other_window(name):
    model, x = network(name, 20, width=4, window=12), noise(3, 12, 20) / 3
    assert_close(model(x)[1], model(x[1:2])[0])
    with torch.enable_grad():
        (gradient,) = torch.autograd.grad(model(x.requires_grad_())[1].sum(), x)
    assert gradient[1, -1].any()
