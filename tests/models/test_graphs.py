"""The models that read other stocks find who leads whom, and cope with any set of stocks."""

import numpy as np
import polars as pl
import pytest

from tapecast import Forecaster, evaluate, read, simulate_bars, simulate_books
from tests.small import small


def r2(run, name):
    return next(score["r2_percent"] for score in run.metrics["scores"] if score["model"] == name)


def test_agkn_captures_lead_lag_that_one_stock_cannot_show():
    simulation = simulate_bars(days=1200, lead_lag=1.0)
    settings = {"agkn.members": 1, "a-bilstm.steps": 150, "window": 8}
    run = evaluate(simulation.market, "agkn,a-bilstm", index="SIMX", settings=settings, explain=False)
    planted = 100 * simulation.planted_r2(1, run.forecasts["timestamp"])
    assert r2(run, "agkn") > planted / 2
    assert r2(run, "a-bilstm") < planted / 10


@pytest.mark.parametrize("kind", ["book", "bars"])
def test_crossflow_recovers_the_leaders(kind):
    if kind == "book":
        simulation, options = simulate_books(stocks=8, days=4, lead_lag=1.0, signal=0.3), {"horizon": 10}
    else:
        simulation, options = simulate_bars(stocks=8, days=1500, lead_lag=1.0, signal=0.3), {"index": "SIMX"}
    settings = {"members": 1, "steps": 200, "pretrained": False}
    model = Forecaster("crossflow", settings=settings, **options).fit(simulation.market)
    graph, symbols = model.graph(simulation.market.steps(0, 1))[0], model.fitted.spec.symbols
    np.testing.assert_allclose(graph.sum(1), 1, atol=1e-4)
    found = {reader: symbols[graph[symbols.index(reader)].argmax()] for reader in simulation.leaders}
    assert found == simulation.leaders
    even = 1 / (len(symbols) - 1)
    assert min(graph[symbols.index(one), symbols.index(found[one])] for one in found) > 2 * even


@pytest.fixture(scope="module")
def books():
    simulation = simulate_books(stocks=4, days=4, signal=0.5, lead_lag=0)
    training = simulation.market.steps(0, 3600).select(["SIM0", "SIM1", "SIM2"])
    model = Forecaster("crossflow", 10, settings={"members": 1, "steps": 80}).fit(training)
    return model, simulation.market.steps(3600, 4800)


def skill(forecasts):
    return 1 - ((forecasts["actual"] - forecasts["forecast"]) ** 2).sum() / (forecasts["actual"] ** 2).sum()


def test_crossflow_forecasts_an_unseen_stock_even_alone(books):
    model, later = books
    for market in (later, later.select(["SIM3"])):
        assert skill(model.predict(market, all=True).filter(symbol="SIM3")) > 0.1


def test_crossflow_serves_stocks_that_come_and_go(books):
    model, later = books
    away = (pl.col("symbol") == "SIM1") & pl.col("timestamp").is_between(
        later.times[200].item(), later.times[300].item()
    )
    forecasts = model.predict(later.to_polars().filter(~away), all=True)
    back = forecasts.filter(pl.col("symbol") == "SIM1", pl.col("timestamp") > later.times[260].item())
    assert back["timestamp"].min() == later.times[301 + 31].item()
    assert skill(forecasts) > 0.15


@pytest.mark.parametrize("depth", [1, 3, 10])
def test_crossflow_learns_from_one_stock_of_any_depth(depth):
    market = simulate_books(stocks=1, days=8, signal=0.5, lead_lag=0, depth=depth).market
    run = evaluate(market, "crossflow", horizon=10, settings={"members": 1, "steps": 80})
    assert r2(run, "crossflow") > 15


@pytest.mark.parametrize("name", ["ridge", "lightgbm", "crossflow", "fdg-trans", "deeplob"])
def test_a_mirrored_book_gets_the_opposite_forecast(name):
    market = simulate_books(stocks=2, days=2, steps=200).market
    rows = market.to_polars()
    # Reflected about a price far above the moves, so that returns are the same but for their sign.
    rows = rows.with_columns(pl.col("^.*price.*$", "last", "prev_close") + 1e4)
    swapped = rows.rename(lambda column: column.replace("bid", "?").replace("ask", "bid").replace("?", "ask"))
    centre = pl.col("last").first().over("symbol")
    prices = [column for column in rows.columns if "price" in column or column in ("last", "prev_close")]
    swapped = swapped.with_columns((2 * centre - pl.col(column)).alias(column) for column in prices)
    model = Forecaster(name, 5, settings=small(name, "book")).fit(read(rows))
    straight, mirrored = (model.predict(table, all=True)["forecast"].to_numpy() for table in (rows, swapped))
    assert np.corrcoef(straight, mirrored)[0, 1] < -0.999


def test_levels_beyond_those_of_training_are_not_read():
    market = simulate_books(stocks=1, days=2, steps=200).market
    model = Forecaster("ridge", 5).fit(market.best_levels(2))
    assert model.predict(market).equals(model.predict(market.best_levels(2)))
