import json
from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import pearsonr, spearmanr
from sklearn.metrics import mean_absolute_error, mean_squared_error

from tapecast import backtest
from tapecast.errors import InputError
from tapecast.evaluation.leaderboard import leaderboard
from tapecast.evaluation.scoring import tallies
from tapecast.evaluation.scoring.metrics import METRICS, PerStock
from tapecast.evaluation.scoring.scores import compute_metrics
from tapecast.market.simulator import simulate_bars, simulate_books
from tests.evaluation.cheap_runs import make_run, outcomes, score_of


def with_fields(market, **fields):
    return replace(market, fields={**market.fields, **fields})


@pytest.mark.filterwarnings("ignore:An input array is constant")
@given(st.integers(0, 1000), st.integers(1, 3), st.floats(0, 0.5))
def test_scores_match_the_reference_libraries_despite_gaps_and_ties(seed, horizon, missing):
    rng = np.random.default_rng(seed)
    market = simulate_bars(stocks=5, days=30, seed=seed).market
    present = rng.random(market.price.shape) > 0.15
    market = replace(with_fields(market, close=np.where(present, market.price, np.nan)), present=present)
    forecast = rng.integers(-2, 3, present.shape) / 100
    given_rows = rng.random(present.shape) >= missing
    score = score_of(make_run(market, {("m", horizon): np.where(given_rows, forecast, np.nan)}), "m")

    actual, price = outcomes(market, horizon)[:, :5], market.price[:, :5]
    forecast, scored = (forecast * given_rows)[:, :5], ~np.isnan(actual)
    expected = []
    for y, f, p, known in zip(actual.T, forecast.T, price.T, scored.T, strict=True):
        y, f, p = y[known], f[known], p[known]
        later, predicted = p * (1 + y), p * (1 + f)
        expected.append(
            {
                "r2_percent": 100 * (1 - mean_squared_error(y, f) / mean_squared_error(y, 0 * y)),
                "mse": mean_squared_error(y, f),
                "mae": mean_absolute_error(y, f),
                "price_mse": mean_squared_error(later, predicted),
                "price_mse_vs_no_change": mean_squared_error(later, predicted) / mean_squared_error(later, p),
                "rmspe_percent": 100 * np.sqrt(np.mean((predicted / later - 1) ** 2)),
                "direction_accuracy": np.mean(np.sign(f[f != 0]) == np.sign(y[f != 0])),
            }
        )
    for name in expected[0]:
        assert score[name] == pytest.approx(np.mean([stock[name] for stock in expected]))
        assert score["by_symbol"]["SIM3"][name] == pytest.approx(expected[3][name])
    days = [(f[k], y[k]) for f, y, k in zip(forecast, actual, scored, strict=True) if k.sum() > 1]
    others = np.array([len(y) - 1 for _, y in days])
    weights = np.minimum(others, np.average(others, weights=others) / 2)
    ranked, linear = (np.nan_to_num([method(*day)[0] for day in days]) for method in (spearmanr, pearsonr))
    assert score["rank_ic"] == pytest.approx(np.average(ranked, weights=weights))
    mean, deviation = np.average(linear, weights=weights), np.cov(linear, aweights=weights, ddof=0) ** 0.5
    assert (score["ic"], score["icir"]) == pytest.approx((mean, mean / deviation))
    assert score["commoner_sign_accuracy"] == pytest.approx(
        max(np.mean(actual[scored] > 0), np.mean(actual[scored] < 0))
    )
    assert score["rows"] == scored.sum()
    assert score["coverage"] == pytest.approx(given_rows[:, :5][scored].mean())


def test_figures_over_seeds_are_means_of_scores_and_not_the_score_of_a_mean():
    market = simulate_bars(days=60).market
    truth = np.nan_to_num(outcomes(market, 1))
    score = score_of(make_run(market, {("m", 1): truth, ("m#2", 1): -truth}), "m")
    assert score["seeds"] == 2
    assert [seed["r2_percent"] for seed in score["by_seed"].values()] == pytest.approx([100, -300])
    assert score["r2_percent"] == pytest.approx(-100)
    assert score["vs_no_change"]["estimate"] == pytest.approx(-100)
    assert score["r2_percent_sd"] == pytest.approx(400 / np.sqrt(2))


def test_interval_coverage_is_the_share_of_outcomes_inside():
    run = make_run(simulate_bars(signal=0).market, {("m", 1): np.zeros((600, 13))})
    assert score_of(run, "m")["interval_coverage"] == pytest.approx(0.8, abs=0.02)  # normal returns
    bare = compute_metrics(run.forecasts.drop("lower", "upper"), run.quotes, run.settings)
    assert bare["scores"][1]["interval_coverage"] is None


def test_tradable_rank_ic_starts_at_the_next_open_and_leaves_out_locked_stocks():
    market = simulate_bars(stocks=4, days=3).market
    open_ = np.array([[10.0] * 5, [10.1, 10.2, 10.3, 11, 10], [10.4, 10.3, 10.2, 12.1, 10]])
    high = open_ + 0.1
    high[1, 3] = 11  # no range after a 10% jump
    market = with_fields(market, open=open_, high=high, low=open_, close=open_)
    forecast = np.full((3, 5), np.nan)
    forecast[0] = [0.01, 0.02, 0.03, 0.04, 0]
    score = score_of(make_run(market, {("m", 1): forecast}), "m")
    assert score["rank_ic"] == pytest.approx(1 / 2)  # right on the first of two scored days
    assert score["tradable_rank_ic"] == pytest.approx(-1)


def test_the_edge_is_what_the_strongest_forecasts_earn():
    market = simulate_books(days=1).market
    actual = outcomes(market, 5)
    score = score_of(make_run(market, {("m", 5): np.nan_to_num(actual)}), "m")
    strongest = np.abs(actual) >= np.nanquantile(np.abs(actual), 0.9, axis=0, method="higher")
    assert score["edge_bp"] == pytest.approx(1e4 * np.abs(actual[strongest]).mean())
    spread = (market.fields["ask_price"] - market.fields["bid_price"])[..., 0] / market.price
    assert score["spread_bp"] == pytest.approx(1e4 * spread[strongest].mean())
    found = score["by_symbol"][market.symbols[1]]
    assert (found["edge_bp"], found["spread_bp"]) == pytest.approx(
        [1e4 * values[strongest[:, 1], 1].mean() for values in (np.abs(actual), spread)]
    )


def test_a_models_figures_do_not_depend_on_which_others_are_scored(monkeypatch):
    """More models make smaller parts, from which a long run's strongest forecasts are sampled."""
    for name, value in {"ROWS_AT_ONCE": 2_000, "_FEWEST_CELLS": 1, "_SAMPLE_ROWS": 400}.items():
        monkeypatch.setattr(tallies, name, value)
    simulation = simulate_books(days=1)
    alone, among = (
        score_of(make_run(simulation.market, {(name, 5): simulation.expected(5) for name in names}), "m")
        for names in ("m", "mabcd")
    )
    assert among["by_seed"]["m"] == pytest.approx(alone["by_seed"]["m"])


def test_the_verdict_names_the_stocks_whose_edge_is_above_their_spread():
    simulation = simulate_books(stocks=3, days=2)
    market = simulation.market
    half = market.price[..., None] * np.array([1e-6, 0.01, 1e-6])[:, None]
    market = with_fields(
        market, bid_price=market.price[..., None] - half, ask_price=market.price[..., None] + half
    )
    run = make_run(market, {("m", 10): simulation.expected(10)})
    assert score_of(run, "m")["edge_bp"] < score_of(run, "m")["spread_bp"]
    assert "above the spread in 2 of 3 stocks" in run.metrics["verdict"]["headline"]
    assert run.metrics["verdict"]["notes"][0].endswith(f"{market.symbols[0]}, {market.symbols[2]}.")


def test_an_edge_above_the_spread_by_chance_is_called_so():
    simulation = simulate_books(stocks=9, days=2, signal=0.3)
    market, forecast = simulation.market, simulation.expected(10)
    market = with_fields(
        market, bid_price=market.price[..., None] - 1e-6, ask_price=market.price[..., None] + 1e-6
    )
    forecast[:, 4:] = np.roll(forecast[:, 4:], 700, axis=0) / 10  # these stocks' forecasts know nothing
    notes = make_run(market, {("m", 10): forecast}).metrics["verdict"]["notes"]
    assert notes[0].endswith(f"taking pays in {', '.join(market.symbols[:4])}.")
    assert "by luck" in notes[1]


def test_long_short_holds_shares_that_were_chosen_at_the_forecast():
    close = np.array([[10.0, 20, 40, 50, 1], [11, 20, 38, 50, 1], [12, 21, 38, 45, 1]])
    market = simulate_bars(stocks=4, days=3).market
    market = with_fields(market, open=close, high=close * 1.01, low=close * 0.99, close=close)
    forecast = np.full((3, 5), np.nan)
    forecast[0] = [0.04, 0.03, 0.02, 0.01, 0]
    run = make_run(market, {("m", 1): forecast}, entry="next-close")
    first_day = 0.75 * 1 / 10 + 0.25 * 1 / 20 - 0.25 * 0 / 40 - 0.75 * -5 / 50
    assert score_of(run, "m")["long_short_bp"] == pytest.approx(1e4 * first_day)


def test_the_saving_on_an_order_is_the_backtests():
    """Despite silent steps, rows without a forecast, and a second seed."""
    simulation, rng = simulate_books(days=2), np.random.default_rng(0)
    market = simulation.market
    present = rng.random(market.present.shape) > 0.01
    prices = {
        name: np.where(present[..., None], market.fields[name], np.nan) for name in ("bid_price", "ask_price")
    }
    market = replace(with_fields(market, **prices), present=present)
    forecast = np.where(rng.random(present.shape) > 0.1, simulation.expected(10), np.nan)
    run = make_run(market, {("m", 10): forecast, ("m#2", 10): forecast + rng.normal(0, 1e-4, present.shape)})
    saving = backtest(run).summary["results"][0]["execution"]["forecast"]["saving_bp"]
    assert score_of(run, "m")["by_seed"]["m"]["saving_bp"] == pytest.approx(saving)
    assert f"saves {saving:.2f} bp" in run.metrics["verdict"]["text"]


def test_a_new_metric_is_one_record():
    bias = PerStock("bias", "Bias", ".4f", lambda cells: (cells.error, cells.scored))
    METRICS.append(bias)
    try:
        market = simulate_bars(stocks=1, days=50).market
        run = make_run(market, {("m", 1): np.full((50, 2), 0.01)})
        expected = 0.01 - np.nanmean(outcomes(market, 1)[:, 0])
        assert score_of(run, "m")["bias"] == pytest.approx(expected)
        assert leaderboard(run.metrics["scores"], full=True)[1]["Bias"] == f"{expected:.4f}"
    finally:
        METRICS.remove(bias)


def test_prices_that_never_move_and_outcomes_that_are_all_unknown_give_plain_json():
    market = simulate_bars(stocks=2, days=50).market
    flat = make_run(with_fields(market, close=np.ones((50, 3))), {("m", 1): np.full((50, 3), 0.01)})
    unknown = flat.forecasts.with_columns(actual=pl.lit(None, pl.Float64))
    for metrics in (flat.metrics, compute_metrics(unknown, flat.quotes, flat.settings)):
        assert json.loads(json.dumps(metrics, allow_nan=False)) == metrics
        assert metrics["verdict"]["skill"] is None


def test_broken_forecasts_are_refused():
    market = simulate_bars(days=20).market
    with pytest.raises(InputError, match="m has forecasts that are NaN or infinite"):
        make_run(market, {("m", 1): np.full((20, 13), np.inf)})
    run = make_run(market, {("m", 1): np.zeros((20, 13))})
    with pytest.raises(InputError, match="no-change"):
        compute_metrics(run.forecasts.filter(model="m"), run.quotes, run.settings)
