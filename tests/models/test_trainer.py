import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from tapecast import Forecaster, InputError, simulate_bars
from tapecast.models.settings import NetworkSettings
from tapecast.models.torch.trainer import Examples, loss_of, train

FORMULAS = {
    "mse": lambda errors, delta: np.mean(errors**2),
    "mae": lambda errors, delta: np.mean(abs(errors)),
    "rmse": lambda errors, delta: np.sqrt(np.mean(errors**2)),
    "huber": lambda errors, delta: np.mean(
        np.where(abs(errors) <= delta, errors**2, 2 * delta * abs(errors) - delta**2)
    ),
}


@given(kind=st.sampled_from(list(FORMULAS)), seed=st.integers(0, 100), delta=st.floats(0.2, 3))
def test_losses_follow_their_formulas_and_skip_missing_labels(kind, seed, delta):
    outputs, labels = np.random.default_rng(seed).normal(size=(2, 30, 1))
    labels[::3] = np.nan
    loss = loss_of(
        kind, torch.tensor(outputs), torch.tensor(labels), torch.ones(30), torch.tensor([delta]).double()
    )
    assert loss.item() == pytest.approx(FORMULAS[kind]((outputs - labels)[~np.isnan(labels)], delta))


def constant_labels(value):
    return Examples(
        40, 10, lambda at: ((torch.ones(len(at), 1),), torch.full((len(at), 1), value), torch.ones(len(at)))
    )


def trained_weight(held_out_label, network=None, forward=None, **settings):
    """One weight, pulled from 0 towards 100. Adam moves it by the learning rate at each step."""
    network = network or nn.Linear(1, 1, bias=False)
    nn.init.zeros_(network.weight)
    chosen = NetworkSettings(**{"learning_rate": 0.01, "schedule": "constant", "weight_decay": 0} | settings)
    curve = train(
        "test",
        network,
        forward or network,
        constant_labels(100.0),
        constant_labels(held_out_label),
        torch.ones(1),
        chosen,
        0,
    )
    return network.weight.item(), [check["step"] for check in curve]


def test_early_stopping_keeps_the_weights_that_did_best_on_held_out_rows():
    weight, checks = trained_weight(0.3, steps=100, epochs=None, patience=2)
    assert weight == pytest.approx(0.3, abs=0.005)
    assert checks == [10, 20, 30, 40, 50]


def test_without_early_stopping_training_ends_at_steps_or_epochs():
    plain = {"keep_best": False, "patience": None}
    assert trained_weight(0.0, steps=50, epochs=100, **plain)[0] == pytest.approx(0.5, abs=0.005)
    assert trained_weight(0.0, steps=50, epochs=5, **plain)[0] == pytest.approx(0.2, abs=0.005)


def test_the_papers_rate_falls_by_a_tenth_each_epoch():
    weight, _ = trained_weight(100.0, steps=None, epochs=3, schedule="decay", optimiser="adam")
    assert weight == pytest.approx(4 * 0.01 * (1 + 0.9 + 0.81), abs=1e-4)


@pytest.mark.parametrize(("keep_best", "steps"), [(True, 45.5), (False, 95.5)])
def test_averaged_weights_are_the_mean_since_the_last_check_and_do_not_hold_training_back(keep_best, steps):
    settings = {
        "schedule": "averaged",
        "steps": 100,
        "epochs": None,
        "patience": None,
        "keep_best": keep_best,
    }
    # The rate rises over the first ten steps, which costs five.
    assert trained_weight(0.4, **settings)[0] == pytest.approx(0.01 * (steps - 5), abs=1e-3)


def test_batch_normalisation_is_measured_afresh_for_averaged_weights():
    class Watched(nn.Linear):
        def __init__(self):
            super().__init__(1, 1, bias=False)
            self.norm = nn.BatchNorm1d(1)

        def forward(self, x):
            self.norm(outputs := super().forward(x))
            return outputs

    network = Watched()
    weight, _ = trained_weight(
        100.0, network, lambda x: -network(-x), schedule="averaged", steps=100, epochs=None
    )
    assert network.norm.running_mean.item() == pytest.approx(-weight)  # it only ever saw mirrored inputs


@pytest.mark.parametrize("name", ["agkn", "crossflow"])
def test_diverged_training_is_an_error(name):
    with pytest.raises(InputError, match=r"diverged.*learning_rate"):
        Forecaster(name, settings={"learning_rate": 1e6, "steps": 20}).fit(simulate_bars(3, 200).market)
