"""What a fit may see, and what its forecasts mean."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from tapecast import Forecaster, InputError, evaluate, read, simulate_bars, simulate_books
from tapecast.features import bars
from tapecast.features.inputs import Column
from tapecast.forecaster import calibration
from tapecast.models.linear import Ridge


def market_of(within, overnight=0.0):
    """Bars from each day's return `[day, stock]` and the gap before it."""
    close = 50 * np.cumprod((1 + within) * (1 + overnight), axis=0)
    opens, (days, stocks) = close / (1 + within), within.shape
    table = {
        "timestamp": np.busday_offset("2015-01-05", np.arange(days)).repeat(stocks),
        "symbol": [f"S{number:02}" for number in range(stocks)] * days,
        "open": opens.ravel(),
        "high": np.maximum(opens, close).ravel() * 1.002,
        "low": np.minimum(opens, close).ravel() / 1.002,
        "close": close.ravel(),
    }
    return read(pl.DataFrame(table))


@pytest.mark.parametrize("entry", ["close", "next-vwap", "next-close"])
def test_no_training_label_reads_a_held_out_or_test_price(entry, monkeypatch):
    """Whatever prices those days hold, the training labels are the same."""
    splits, fit = [], Ridge.fit
    monkeypatch.setattr(Ridge, "fit", lambda self, split: splits.append(split) or fit(self, split))
    market = simulate_bars(stocks=3, days=300).market
    options = {"horizon": [1, 5], "entry": entry, "test_from": str(market.days[250]), "jobs": 1}
    evaluate(market, "ridge", settings={"members": 1}, **options)
    first = splits[0].held_out.start
    factor = np.where(np.arange(300) >= first, 1.03, 1.0)[:, None]
    prices = {name: market.fields[name] * factor for name in ("open", "high", "low", "close")}
    evaluate(replace(market, fields=market.fields | prices), "ridge", settings={"members": 1}, **options)
    np.testing.assert_array_equal(splits[0].labels, splits[1].labels)
    # No more than that is dropped, and the held-out labels end before the test days.
    reach = 1 if entry == "close" else 2
    assert np.flatnonzero(~np.isnan(splits[0].labels[:, 0, 0]))[-1] + reach == first - 1
    assert first + np.flatnonzero(~np.isnan(splits[0].held_out_labels[:, 0, 0]))[-1] + reach == 249


def test_each_entry_learns_its_own_outcome(tmp_path):
    """The night undoes half of the day, and the day after next repeats a third of it."""
    within = np.random.default_rng(0).normal(0, 0.01, (900, 6))
    for day in range(2, 900):
        within[day] += 0.33 * within[day - 2]
    market, last = market_of(within, -0.5 * np.roll(within, 1, axis=0)), within[100:].ravel()
    slopes = {}
    for entry in ("close", "next-close"):
        Forecaster("ridge", entry=entry).fit(market).save(tmp_path / entry)
        table = Forecaster.load(tmp_path / entry).predict(market, all=True)[600:]
        slopes[entry] = np.polyfit(last, table["forecast"], 1)[0]
        if entry == "close":
            slopes["tradable"] = np.polyfit(last, table["tradable"], 1)[0]
    assert slopes == pytest.approx({"close": -0.5, "tradable": 0.33, "next-close": 0.33}, abs=0.1)


def test_books_take_no_other_entry():
    with pytest.raises(InputError, match="--entry next-open is for bars"):
        Forecaster("ridge", 5, entry="next-open").fit(simulate_books(stocks=1, days=2, steps=200).market)


@pytest.mark.parametrize("stocks", [19, 20])
def test_a_forecast_is_the_whole_return_however_many_stocks_there_are(stocks):
    rng = np.random.default_rng(stocks)
    drifting = market_of(0.003 + rng.normal(0, 0.01, (700, stocks)))
    model = Forecaster("ridge", 20).fit(drifting)
    assert model.fitted.state.ranked == (stocks == 20)
    assert model.predict(drifting, all=True)["forecast"].mean() == pytest.approx(1.003**20 - 1, rel=0.15)

    shared = rng.normal(0, 0.01, (701, 1))
    reverting = market_of(shared[1:] - 0.6 * shared[:-1] + rng.normal(0, 0.005, (700, stocks)))
    rows = evaluate(reverting, "ridge").forecasts.filter(model="ridge").drop_nulls()
    assert np.corrcoef(rows["forecast"], rows["actual"])[0, 1] > 0.3


def test_noise_keeps_little_of_the_slope_at_a_long_horizon():
    def overlapping(rng):
        return np.lib.stride_tricks.sliding_window_view(rng.normal(size=219), 20).sum(1) / 20**0.5

    rng = np.random.default_rng(0)
    slopes = [
        calibration.slope(overlapping(rng) / 5, overlapping(rng), np.arange(200), 20) for _ in range(400)
    ]
    assert np.mean(np.array(slopes) > 0.5) < 0.1


def test_a_user_is_told_when_forecasts_were_shrunk_for_want_of_a_signal():
    noise, planted = (simulate_books(stocks=2, days=2, signal=one, lead_lag=0).market for one in (0, 0.5))
    assert Forecaster("ridge", 10).fit(planted).cautions(planted) == []
    (note,) = Forecaster("ridge", 10).fit(noise).cautions(noise)
    assert "no clear signal 30s ahead" in note
    assert "at 30 s, so they were shrunk" in evaluate(noise, "ridge", horizon=10).metrics["verdict"]["text"]


def test_on_little_data_crossflow_keeps_most_of_ridges_skill_even_with_an_untrained_network():
    market = simulate_books(stocks=1, days=2, signal=0.5, lead_lag=0).market
    settings = {"steps": 1, "online": False}
    run = evaluate(market, "ridge,crossflow,crossflow/no-linear", horizon=10, settings=settings, jobs=1)
    r2 = {score["model"]: score["r2_percent"] for score in run.metrics["scores"]}
    assert r2["crossflow"] > 0.8 * r2["ridge"] > 2 * r2["crossflow/no-linear"]


def test_evaluate_scores_the_stocks_own_models_that_train_saves():
    market, settings = (
        simulate_bars(stocks=21, days=200, signal=0.3).market,
        {"pooling": "each", "members": 1},
    )
    run = evaluate(market, "ridge", test_from=str(market.days[190]), settings=settings, index="SIMX")
    trained = Forecaster("ridge", settings=settings, index="SIMX").fit(market.steps(0, 190))
    expected = (
        trained.predict(market, all=True).filter(pl.col("timestamp") >= market.times[190]).drop("in_sample")
    )
    assert_frame_equal(
        run.forecasts.filter(model="ridge"), expected, check_row_order=False, check_column_order=False
    )


def test_no_bound_is_below_a_total_loss():
    wild = market_of(np.random.default_rng(0).uniform(-0.3, 0.4, (400, 3)))
    assert Forecaster("no-change", 40, interval=0.99).fit(wild).predict(wild)["lower"].to_list() == [-1] * 3


def test_a_saved_model_outlives_a_new_built_in_input(tmp_path, monkeypatch):
    market, inputs = simulate_bars(stocks=3, days=200).market, bars.own_inputs
    before = Forecaster("ridge").fit(market)
    before.save(tmp_path / "model")
    expected = before.predict(market)

    def one_more(bar):
        yield Column("newcomer", "new"), bar.gap**2
        yield from inputs(bar)

    monkeypatch.setattr(bars, "own_inputs", one_more)
    assert "newcomer" in Forecaster("ridge").features(market).columns
    assert_frame_equal(Forecaster.load(tmp_path / "model").predict(market), expected)
