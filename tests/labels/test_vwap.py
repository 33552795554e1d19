from dataclasses import replace

import numpy as np
import polars as pl
import pytest

import tapecast
from tapecast.labels import ENTRIES, ReturnLabel, as_traded
from tapecast.market.simulator import simulate_bars

mean_price = ENTRIES["next-vwap"].price


def with_turnover(factor=1.0, unit=1.0):
    """Bars whose prices were adjusted by `factor`, and their true VWAP on that scale."""
    market = simulate_bars(stocks=4, days=300, seed=1).market
    low, high = market.fields["low"], market.fields["high"]
    vwap = low + (high - low) * np.random.default_rng(0).uniform(0.1, 0.9, low.shape)
    amount = vwap / factor * market.fields["volume"] * unit
    return replace(market, fields={**market.fields, "amount": amount}), vwap


def four_prices(market):
    return np.mean([market.fields[name] for name in ("open", "high", "low", "close")], axis=0)


@pytest.mark.parametrize("unit", [1, 0.1, 100])
def test_unadjusted_bars_give_the_exact_vwap_in_any_unit(unit):
    market, vwap = with_turnover(unit=unit)
    np.testing.assert_allclose(mean_price(market), vwap, rtol=1e-6)
    returns = ReturnLabel(5, "next-vwap").outcomes(market)
    np.testing.assert_allclose(returns[:-6], vwap[6:] / vwap[1:-5] - 1, atol=1e-6)


def test_adjusted_bars_follow_a_split_and_a_dividend_from_past_bars_alone():
    market, vwap = with_turnover(np.repeat([0.4, 0.8, 0.81], 100)[:, None])
    found = mean_price(market)
    assert np.nanmean(np.abs(found / vwap - 1)) < 0.7 * np.nanmean(np.abs(four_prices(market) / vwap - 1))
    assert not ((found < market.fields["low"]) | (found > market.fields["high"])).any()
    for stop in (1, 50, 102, 203):
        np.testing.assert_array_equal(mean_price(market.steps(0, stop)), found[:stop])


def test_bars_without_turnover_get_the_mean_of_their_four_prices():
    market, _ = with_turnover(unit=np.nan)
    np.testing.assert_allclose(mean_price(market), four_prices(market))
    assert as_traded("close", market)[0] == "next-vwap"


@pytest.mark.parametrize(("unit", "entry"), [(1, "next-vwap"), (np.nan, "next-close")])
def test_opens_that_copy_the_last_close_never_enter_a_traded_price(unit, entry):
    market, _ = with_turnover(unit=unit)
    market = replace(market, fields={**market.fields, "open": np.roll(market.price, 1, axis=0)})
    assert as_traded("close", market)[0] == as_traded("next-vwap", market)[0] == entry
    assert as_traded("next-open", market)[0] == "next-close"


def test_holding_forecasts_find_a_gain_that_lasts():
    market = simulate_bars(stocks=20, days=400, seed=0).market
    drift = np.random.default_rng(0).normal(0, 0.004, len(market.symbols))
    growth = np.exp(np.arange(len(market))[:, None] * drift)
    prices = {name: market.fields[name] * growth for name in ("open", "high", "low", "close", "amount")}
    market = replace(market, fields={**market.fields, **prices})
    table = tapecast.Forecaster("ridge", settings={"hold": "5,20"}).fit(market).predict(market, all=True)
    assert table["tradable"].std() < table["tradable_5"].std() < table["tradable_20"].std()
    means = table.group_by("symbol").agg(pl.mean("tradable_20")).sort("symbol")["tradable_20"]
    assert np.corrcoef(means, drift[market.columns(sorted(table["symbol"].unique()))])[0, 1] > 0.8
