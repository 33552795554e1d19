import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tapecast import Forecaster, evaluate, simulate_books
from tapecast.features.inputs import Column, Inputs, Schema
from tapecast.forecaster.online import HORIZONS, SHORT, OnlineCorrection
from tapecast.labels import ReturnLabel

SCHEMA = Schema((*(Column(f"x{at}", "x", "signed", -1) for at in range(20)), Column("unsigned", "x")))
VOLATILITY = 1e-4


def planted(effect, steps=4000, stocks=6, seed=0):
    """Inputs that hold for `SHORT` steps, over which the price drifts by `effect` times the first."""
    rng = np.random.default_rng(seed)
    values = rng.normal(size=(steps // SHORT, stocks, 21)).astype(np.float32).repeat(SHORT, 0)
    moves = VOLATILITY * (rng.normal(size=(steps, stocks)) + effect * values[..., 0] / SHORT**0.5)
    prices = 10 * np.exp(moves.cumsum(0) - moves)
    unit = np.full((steps, stocks), VOLATILITY, np.float32)
    age = np.arange(SHORT, steps + SHORT, dtype=np.int32)[:, None].repeat(stocks, 1)
    return Inputs(values, unit, age, prices, unit, 0 * unit, age > 0)


def added(inputs, output=0.0, days=0, cuts=(), horizons=(SHORT,)):
    correction, parts = OnlineCorrection(SCHEMA, [*map(ReturnLabel, (*horizons, *HORIZONS))]), []
    days = np.broadcast_to(days, len(inputs)).astype("datetime64[D]")
    given = (np.zeros(inputs.age.shape) + output)[..., None].repeat(len(horizons) + 2, -1)
    for first, stop in zip((0, *cuts), (*cuts, len(inputs)), strict=True):
        piece = inputs.steps(first, stop)
        parts.append(correction.advance(given[first:stop].copy(), piece, days[first:stop], piece.present))
    return np.concatenate(parts) - given[..., :-2]


@pytest.mark.parametrize(("effect", "known"), [(0.5, 0.0), (0.5, 0.5), (0.0, 0.5), (-0.3, 0.2)])
def test_it_learns_most_of_what_the_model_gets_wrong(effect, known):
    inputs = planted(effect)
    late = added(inputs, known * inputs.values[..., 0])[-1000:, :, 0]
    assert np.mean(late * inputs.values[-1000:, :, 0]) == pytest.approx(effect - known, rel=0.2, abs=0.01)


def test_noise_teaches_it_next_to_nothing():
    assert np.mean([added(planted(0, seed=seed)) ** 2 for seed in range(10)]) < 2e-4


def test_a_longer_horizon_gets_a_somewhat_larger_return():
    horizons = np.array([1, 5, 20])
    returns = added(planted(0.5), horizons=horizons)[-1, 0] * horizons**0.5
    assert returns / returns[1] == pytest.approx([3 / 7, 1, 4 / 3])


@pytest.mark.parametrize("size", [0.6, 1.0, 1.5])
def test_long_forecasts_are_scaled_to_the_size_that_works(size):
    inputs = planted(0, stocks=20)
    pace = np.random.default_rng(1).choice([-0.1, 0.1], 20)  # in volatilities a step, and in no input
    inputs.series[:] *= np.exp(size * VOLATILITY * pace * np.arange(4000)[:, None])
    horizons = np.array([10, 100, *HORIZONS])
    given = np.tile(pace[:, None] * horizons**0.5, (4000, 1, 1))
    correction = OnlineCorrection(SCHEMA, [*map(ReturnLabel, horizons)])
    found = correction.advance(given.copy(), inputs, np.zeros(4000, "datetime64[D]"), inputs.present)
    assert (found[-1] / given[-1, :, :2]).mean(0) == pytest.approx([1, size], abs=0.1)


def test_each_day_starts_afresh():
    inputs = planted(0.5)
    both = added(inputs, days=np.arange(4000) // 2000)
    assert both[1999].all()
    np.testing.assert_array_equal(both[2000:], added(inputs.steps(2000, 4000)))


@settings(max_examples=15)
@given(st.lists(st.integers(1, 599), max_size=6, unique=True), st.integers(1, 599))
def test_neither_the_pieces_nor_later_rows_matter(cuts, stop):
    inputs = planted(1, steps=600)
    np.testing.assert_array_equal(added(inputs, cuts=sorted(cuts))[:stop], added(inputs.steps(0, stop)))


def test_a_run_of_extreme_inputs_leaves_it_bounded():
    inputs = planted(0.5, stocks=40)
    inputs.values[2000:] = 5
    assert np.abs(added(inputs)[2500:]).max() < 1


def test_a_model_follows_a_market_that_has_changed():
    before = simulate_books(stocks=6, days=2, signal=0.4, lead_lag=0).market
    after = simulate_books(stocks=6, days=1, steps=2000, signal=0.4, lead_lag=1, seed=1).market

    def r2(online):
        model = Forecaster("ridge", 10, settings={"online": online}).fit(before)
        rows = model.predict(after, all=True)
        latest = rows.filter(pl.col("timestamp") == pl.col("timestamp").max())
        np.testing.assert_allclose(
            model.predict(after).sort("symbol")["forecast"], latest["forecast"], rtol=1e-4
        )
        rows = rows.drop_nulls("actual")
        return 1 - ((rows["actual"] - rows["forecast"]) ** 2).sum() / (rows["actual"] ** 2).sum()

    assert r2(online=True) > r2(online=False) + 0.02


@pytest.mark.parametrize("pooling", ["all", "each"])
def test_every_path_agrees_when_a_stock_comes_late(pooling):
    table = simulate_books(stocks=3, days=2, steps=400, signal=0.6).market.to_polars()
    times, time = table["timestamp"].unique().sort(), pl.col("timestamp")
    table = table.filter((pl.col("symbol") != "SIM1") | ~time.is_between(times[800], times[811]))
    options = {"horizon": 10, "settings": {"online": True, "pooling": pooling}}
    model = Forecaster("ridge", **options).fit(table.filter(time < times[800]))
    stream = model.stream(table.filter(time < times[-1]))
    live = [one for row in table.filter(time == times[-1]).to_dicts() for one in stream.push(row)]
    run = evaluate(table, "ridge", jobs=1, **options)

    expected = model.predict(table, all=True).filter(time == times[-1])["forecast"]
    for found in (model.predict(table), pl.DataFrame(live + stream.complete()), run.forecasts):
        latest = found.filter(time == times[-1], model="ridge").sort("symbol")
        np.testing.assert_allclose(latest["forecast"], expected, rtol=1e-4)


def test_crossflow_starts_from_the_same_forecasts_with_it_and_without():
    market = simulate_books(stocks=2, days=2, steps=300, signal=0.4).market
    small = {"steps": 4, "members": 1, "width": 8}
    first, second = (
        Forecaster(name, [SHORT, 20], settings=small).fit(market).predict(market.steps(0, 34))["forecast"]
        for name in ("crossflow", "crossflow/no-online")
    )
    np.testing.assert_allclose(first, second, rtol=1e-5)


def test_sessions_too_short_for_its_horizons_do_without_it():
    market = simulate_books(stocks=2, days=4, steps=60).market
    assert not Forecaster("ridge", 2, settings={"online": True}).fit(market).fitted.spec.online
