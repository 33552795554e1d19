import importlib.util
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl
import pytest
import torch
from polars.testing import assert_frame_equal

from tapecast import Forecaster, audit, evaluate, pretrained, simulate_bars
from tapecast.features import pretrained_network as network
from tapecast.forecaster.calibration import joint_slopes

SHORT = {"steps": 5, "members": 1}
MARKET = simulate_bars(stocks=3, days=160).market


def dated(first_test_day, step=1):
    """The market, with its step 120 on this day."""
    days = np.busday_offset(first_test_day, step * (np.arange(len(MARKET)) - 120))
    clock = replace(MARKET.clock, step_ms=MARKET.clock.step_ms * (7 if step == 5 else 1))
    return replace(MARKET, days=days, times=days.astype("datetime64[ms]"), clock=clock)


def test_the_weights_are_small_and_numpy_runs_them_as_pytorch_trained_them():
    assert sum(file.stat().st_size for file in Path(pretrained.__file__).parent.glob("*.safetensors")) < 2e6
    spec = importlib.util.spec_from_file_location(
        "pretrain", Path(__file__).parents[2] / "scripts/pretrain.py"
    )
    spec.loader.exec_module(script := importlib.util.module_from_spec(spec))
    weights, model = pretrained.weights("crossflow"), script.Network()
    model.load_state_dict({name: torch.tensor(weights[name]) for name in model.state_dict()})
    table = Forecaster(settings={"inputs": "wide"}).features(MARKET)
    inputs = table.select(*script.INPUTS, narrowness=2 / np.sqrt(4)).to_numpy().astype(np.float32)
    expected = model(torch.from_numpy(inputs)).detach().numpy() * network.OUTPUT_SCALE
    found = table.select(column.name for column in network.COLUMNS)
    np.testing.assert_allclose(found, expected.clip(-5, 5), atol=1e-4)
    narrow = Forecaster().features(MARKET).select(found.columns)
    assert_frame_equal(narrow, found)


@pytest.mark.parametrize(
    ("market", "settings", "used"),
    [
        (dated("2017-01-02"), {}, True),
        (dated("2016-12-30"), {}, False),
        (dated("2017-01-02"), {"pretrained": False}, False),
        (dated("2020-01-03", step=5), {}, False),
    ],
)
def test_they_are_used_only_on_daily_bars_after_the_cut_off(market, settings, used):
    model = Forecaster(settings=SHORT | settings).fit(market.steps(0, 120))
    assert model.fitted.has_pretrained_weights == used


def test_ample_data_starts_from_nothing(monkeypatch):
    assert Forecaster().check(MARKET).starts_from == "crossflow"
    monkeypatch.setattr("tapecast.forecaster.specify._AMPLE_ROWS", MARKET.present.sum())
    assert Forecaster().check(MARKET).starts_from is None


def test_a_walk_takes_them_up_after_the_cut_off_and_says_so():
    market, options = dated("2016-12-19"), {"test_from": "2016-12-19", "refit_every": 20, "jobs": 1}
    runs = [evaluate(market, "crossflow", settings=SHORT | {"pretrained": on}, **options) for on in (1, 0)]
    with_them, without = (run.forecasts.filter(model="crossflow") for run in runs)
    early = pl.col("timestamp") < market.times[140]
    assert_frame_equal(with_them.filter(early), without.filter(early))
    assert (with_them.filter(~early)["forecast"] != without.filter(~early)["forecast"]).all()
    assert ["started from nothing" in run.metrics["verdict"]["text"] for run in runs] == [True, False]


def test_audit_finds_weights_that_have_seen_the_test_days(monkeypatch):
    market, options = dated("2016-12-19"), {"test_from": "2016-12-19", "cuts": 1, "settings": SHORT}
    assert audit(market, **options).passed
    monkeypatch.setattr(pretrained, "CUT_OFF", np.datetime64("2010-01-01"))  # a fit that is mistaken about it
    assert "weights that have seen 2016-12-31" in str(audit(market, **options))


def test_a_saved_model_needs_no_shipped_weights(tmp_path, monkeypatch):
    model = Forecaster(settings=SHORT).fit(MARKET)
    model.save(tmp_path / "model")
    expected = model.predict(MARKET, all=True)
    monkeypatch.delattr(pretrained, "weights")
    assert_frame_equal(Forecaster.load(tmp_path / "model").predict(MARKET, all=True), expected)


@pytest.mark.parametrize(("own_slope", "pretrained_slope"), [(0, 1), (1, 0), (0.5, 0.7)])
def test_ample_outcomes_settle_the_share_of_each_forecast(own_slope, pretrained_slope):
    start, new, noise = np.random.default_rng(0).normal(size=(3, 20_000))
    own = new + 0.6 * start
    outcomes = own_slope * own + pretrained_slope * start + noise
    found = joint_slopes(own, start, outcomes, np.arange(len(own)), 1, 0.25)
    assert found == pytest.approx((own_slope, pretrained_slope), abs=0.03)


def test_they_rank_a_real_watchlist_that_is_too_small_to_learn_from(real_data):
    bars = pl.read_parquet(real_data / "daily" / "csi300.parquet")
    bars = bars.filter(pl.col("symbol").is_in(bars["symbol"].unique().sort()[::20].implode()))
    run = evaluate(
        bars, "crossflow", entry="next-close", test_from="2017-07-01", settings=SHORT, explain=False
    )
    assert run.leaderboard.filter(model="crossflow")["rank_ic"].item() > 0.02


def test_a_clear_signal_that_the_pretrained_network_shares_is_not_called_shrunk():
    market = simulate_bars(days=700, signal=0.3).market
    model = Forecaster(index="SIMX", settings={"members": 1, "steps": 100}).fit(market)
    own = model.fitted.state.calibrations[""][0]
    assert own.slope > 0.7 > 0 > own.pretrained + 0.3  # the forecasts overstate only their pretrained part
    assert not own.is_shrunk
    assert model.cautions(market) == []


@pytest.mark.parametrize(("weekmask", "used"), [("1111100", True), ("1111111", False)])
def test_the_day_after_the_last_friday_of_2016_is_one_that_the_market_trades(weekmask, used):
    days = np.busday_offset("2016-12-30", np.arange(1 - len(MARKET), 1), weekmask=weekmask)
    market = replace(MARKET, days=days, times=days.astype("datetime64[ms]"))
    assert Forecaster().check(market).pretrained == used
