import numpy as np
import polars as pl
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from tapecast import evaluate, simulate_books
from tapecast.forecaster import splits
from tapecast.models.settings import NetworkSettings
from tapecast.models.torch.drift import Drift
from tapecast.models.torch.trainer import Examples, train

STEPS = np.arange(4000)


def examples_of(x, y):
    x, y = (torch.tensor(one, dtype=torch.float32) for one in (x, y))
    return Examples(STEPS, 200, lambda at: ((x[at],), y[at, None], torch.ones(len(at))))


@given(st.floats(100, 1e9))
def test_examples_are_drawn_in_proportion_to_their_recency(half_life):
    recency = 0.5 ** (STEPS[::-1] / half_life)
    drawn = Drift(1).examples(examples_of(STEPS[:, None], STEPS), recency).gather(STEPS)[1]
    counts = np.bincount(drawn[:, 0].int(), minlength=4000)
    assert np.abs(counts - 4000 * recency / recency.sum()).max() < 1


def test_a_network_learns_todays_slope_and_not_the_mean_of_the_past():
    recency, x = 0.5 ** (STEPS[::-1] / 1000), np.random.default_rng(0).normal(size=(4000, 2)) * [1, 0.05]
    examples, drift = examples_of(x, recency * x[:, 0]), Drift(2)
    torch.manual_seed(0)
    network = nn.Sequential(nn.Linear(2, 16), nn.GLU(), nn.Linear(8, 1))
    settings = NetworkSettings(
        learning_rate=0.03, weight_decay=0, steps=300, epochs=None, keep_best=False, patience=None
    )
    both, weighted = nn.ModuleList([network, drift]), drift.examples(examples, recency)
    train("test", both, network, weighted, examples, torch.ones(1), settings, 0)
    up, down = network(torch.tensor([[1.0, 0], [-1, 0]]))[:, 0].tolist()
    assert np.average(recency, weights=recency) < 0.6  # the slope that weights alone would give
    assert (up - down) / 2 == pytest.approx(1, abs=0.15)


@pytest.mark.parametrize(
    ("model", "settings"), [("ridge", {}), ("crossflow", {"steps": 60, "online": False})]
)
def test_an_effect_that_changed_sign_is_forecast_as_it_is_now(model, settings, monkeypatch):
    monkeypatch.setattr(splits, "_RECENT_ROWS", 0)
    rows = simulate_books(stocks=2, days=13, steps=300, signal=0).market.to_polars()
    day, mid = pl.col("timestamp").dt.date().rank("dense"), pl.col("bid_price_1") + pl.col("ask_price_1")
    move = (mid.shift(-5) / mid - 1).over("symbol").fill_null(0).sign()
    noise = pl.Series(np.random.default_rng(0).normal(size=len(rows)))
    rows = rows.with_columns(planted=move * pl.when(day > 7).then(1).otherwise(-1) + noise)

    def r2(recent_days):
        chosen = settings | {"recent_days": recent_days, "members": 2, "validation": 0.1, "calibrate": False}
        options = {"features": "planted", "test_from": rows["timestamp"].max().date(), "settings": chosen}
        board = evaluate(rows, model, horizon=5, explain=False, jobs=1, **options).leaderboard
        return board.filter(model=model)["r2_percent"].item()

    assert r2(None) < 0
    assert r2(1) > 10
