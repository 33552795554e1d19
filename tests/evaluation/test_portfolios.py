"""Portfolios of bars: worked cases, each reckoned in the comments, and rules that hold for any forecast."""

from dataclasses import replace
from datetime import datetime

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tapecast.evaluation.backtest import Rules, backtest
from tapecast.market.simulator import INDEX, simulate_bars
from tapecast.trading.signals import lasting_gain
from tests.evaluation.cheap_runs import make_run
from tests.evaluation.worked_runs import bar_run, figures, trades, with_quotes, with_settings

DAY, SYMBOL = pl.col("timestamp").dt.day(), pl.col("symbol")


def still(*forecasts, price=10):
    """Bars whose price ends where it was."""
    return [(forecast, price - 0.1, price) for forecast in forecasts]


@pytest.mark.parametrize(("lead", "slippage_bp", "fills"), [(0.0014, 0, 1), (0.0016, 0, 3), (0.0016, 1, 1)])
def test_a_switch_must_gain_more_than_it_costs(lead, slippage_bp, fills):
    # 5 bp of commission and 10 of stamp duty.
    run = bar_run(A=still(1, 0, 0), B=still(0, lead, lead))
    assert len(backtest(run, "a-share", slippage_bp=slippage_bp).fills) == fills


def test_a_long_short_portfolio_pays_to_borrow():
    run = bar_run(
        A=[(1, 9, 10), (1, 10, 10.5), (1, 10, 11)],
        B=still(0, 0, 0),
        C=[(-1, 21, 20), (-1, 20, 20), (-1, 19, 18)],
    )
    result = backtest(
        run, Rules("mine", commission=1e-3), portfolio="long-short", capital=100_100, borrow_bp=365
    )
    # Buy 10,000 A at 10, fee 100. Of the 100,000 left, 99.90 is the fee for selling 4,995.005 C at 20.
    assert trades(result, "symbol", "fee") == [("A", 100), ("C", 99.9)]
    # A gains 10,000 and C 9,990.01. One night's borrowing is 1 bp of 99,900.10.
    assert figures(result)["profit"] == 19_780.12
    assert figures(result)["costs"] == 209.89
    assert result.summary["benchmark"]["name"] == "cash"


def test_a_horizon_of_two_is_held_in_two_parts():
    run = bar_run(
        horizon=2,
        A=[(1, 9, 10), (1, 10, 10.5), (0, 12, 11), (0, 12, 11), (0, 9, 10)],
        B=[(0, 19, 20), (0, 19, 20), (1, 19, 20), (1, 20, 21), (1, 25, 26)],
    )
    result = backtest(run, "none", capital=100_000)
    # 50,000 buys 5,000 A at 10, and the rest 4,166.67 at 12. Half go at 12 for 2,750 B at 20, and half at 9
    # for 1,650 B at 25. The 4,400 B end at 26.
    assert result.fills["shares"].round(2).to_list() == [5000, 4166.67, -4583.33, 2750, -4583.33, 1650]
    assert figures(result)["profit"] == 14_400


def test_the_day_that_a_long_horizon_starts_hardly_matters():
    simulation = simulate_bars(stocks=40, days=800)
    noise = np.random.default_rng(0).normal(0, 0.003, simulation.market.price.shape)
    run = make_run(simulation.market, {("m", 20): np.nan_to_num(simulation.expected(20)) + noise})
    later = [run.forecasts.filter(pl.col("timestamp") >= day) for day in simulation.market.times[:3]]
    results = [figures(backtest(replace(run, forecast_source=rows)))["net"] for rows in later]
    assert np.abs(np.diff([result["annual_return_percent"] for result in results])).max() < 1


def test_replace_drops_only_so_many_of_the_worst():
    forecasts = {"A": (4, 2, 2, 0), "B": (3, 1, 1, 0), "C": (2, 4, 4, 0), "D": (1, 3, 3, 0)}
    run = bar_run(**{symbol: still(*(1e-9 * np.array(own))) for symbol, own in forecasts.items()})
    fills = backtest(run, top=2, replace=1).fills
    assert fills.select(DAY, SYMBOL, pl.col("shares") > 0).rows()[2:] == [
        (3, "B", False), (3, "C", True), (4, "A", False), (4, "D", True)
    ]  # fmt: skip


@pytest.mark.parametrize(
    ("symbol", "year", "opening", "filled"),
    [
        ("600000", 2021, 11, False),
        ("600000", 2021, 10.9, True),
        ("300001", 2019, 11, False),
        ("300001", 2021, 11, True),
    ],
)
def test_no_purchase_fills_at_an_open_at_its_limit(symbol, year, opening, filled):
    run = bar_run(datetime(year, 3, 1), **{symbol: [(1, 9.9, 10), (1, opening, 10.5)], "600001": still(0, 0)})
    assert len(backtest(run).fills) == filled


def test_each_symbol_pays_its_own_fees():
    for symbol, fees in (("600000", [25, 125]), ("510300.SH", [25, 25]), ("113050", [25, 25])):
        run = bar_run(**{symbol: still(1, 0, 0), "other": still(0, 1, 1)})
        assert backtest(run, capital=100_025).fills.filter(symbol=symbol)["fee"].to_list() == fees


def test_slippage_and_the_share_of_turnover_limit_fills():
    run = with_quotes(bar_run(A=[(1, 10, 10.1)] * 4, B=still(0, 0, 0, 0)), amount=303_000.0)
    result = backtest(run, "none", capital=100_000, slippage_bp=100, participation=0.1)
    assert trades(result, "shares", "price", "spread") == [pytest.approx((3000, 10.1, 300))] * 2


def test_an_open_that_copies_the_last_close_is_not_traded_at():
    closes = 10 * np.cumprod([1, *[1.02, 0.97] * 15])
    bars = [(1, before, close) for before, close in zip([9, *closes], closes, strict=False)]
    assert trades(backtest(bar_run(A=bars)), "price") == [(10.2,)]


def test_a_run_of_the_next_close_trades_there_and_on_the_tradable_forecast():
    run = with_settings(bar_run(A=still(1, 1), B=still(0, 0, price=20)), entry="next-close")
    assert trades(backtest(run), "symbol", "price") == [("A", 10)]
    run = replace(run, forecast_source=run.forecasts.with_columns(tradable=-pl.col("forecast")))
    assert trades(backtest(run), "symbol", "price") == [("B", 20)]


def test_a_holding_whose_prices_end_is_closed_and_one_that_resumes_books_its_gap():
    def traded(*last):
        bars = {"A": [*still(2, 2), *[None] * 17, *last], "B": still(*[1] * 20)}
        return backtest(bar_run(**bars), "none", capital=99_000)

    ended, resumed = traded(), traded((0, 5, 5.5))
    assert ended.fills.select(DAY, "symbol", "price", "reason").rows() == [
        (2, "A", 9.9, "order"), (10, "A", 10, "ended"), (11, "B", 9.9, "order")
    ]  # fmt: skip
    assert resumed.fills.head(3).equals(ended.fills)
    assert (figures(ended)["ended"], figures(resumed)["ended"]) == (1, 0)
    assert figures(resumed)["profit"] == pytest.approx(figures(ended)["profit"] - 10_000 * 4.5)


def test_a_masked_return_is_booked_by_nobody():
    run = bar_run(A=[*still(1, 1), *still(1, 1, price=50)], B=still(0, 0, 0, 0))
    result = backtest(with_quotes(run, suspect=(SYMBOL == "A") & (DAY == 3)), "none")
    assert figures(result)["ended"] == 1
    assert result.curves["net"].max() < 1.02


def test_a_holding_that_leaves_the_universe_is_sold():
    run = bar_run(A=still(1, 1, 1, 1), B=still(0, 0, 0, 0), C=still(2, 2, 2, 2))
    result = backtest(with_quotes(run, in_universe=(SYMBOL == "B") | (SYMBOL == "A") & (DAY < 3)))
    assert result.fills.select(DAY, "symbol").rows() == [(2, "A"), (4, "A"), (4, "B")]


def test_groups_and_sizes_are_taken_out_of_the_forecasts():
    run = bar_run(A=still(0.9, 0), B=still(0.8, 0), C=still(0.3, 0), D=still(0, 0))
    run = with_quotes(run, Sector=pl.when(SYMBOL < "C").then(pl.lit("banks")), size=SYMBOL.rank("dense"))
    assert trades(backtest(run), "symbol") == [("A",)]
    assert trades(backtest(run, groups="sector"), "symbol") == [("C",)]
    assert trades(backtest(with_settings(run, groups="Sector"), neutral="groups"), "symbol") == [("C",)]
    assert trades(backtest(run, neutral="size"), "symbol") == [("B",)]
    table = pl.DataFrame({"symbol": list("abcd"), "industry": ["banks", "banks", "oil", "oil"]})
    assert trades(backtest(run, groups="industry", join=table), "symbol") == [("C",)]


def test_scores_trade_alike_in_any_unit():
    simulation = simulate_bars(days=100)
    scores = np.nan_to_num(simulation.expected(1))
    run = make_run(simulation.market, {("a", 1): scores, ("b", 1): np.exp(900 * scores)})
    first, second = backtest(with_settings(run, unitless=["a", "b"])).summary["results"]
    assert first["fills"] > 10
    assert first == second | {"model": "a"}


def test_a_forecast_counts_for_more_only_if_it_lasts():
    fleeting = np.random.default_rng(0).normal(size=(2, 2000))
    lasting = np.stack([fleeting[0], 0.8 * fleeting[0] + 0.6 * fleeting[1]])
    assert lasting_gain(fleeting, 1) == pytest.approx(fleeting, rel=0.01)
    assert lasting_gain(lasting, 1)[1] == pytest.approx(lasting[1] / 0.6, rel=0.05)


def test_the_excess_is_over_the_index_or_else_the_mean():
    simulation = simulate_bars(days=300)
    market, run = simulation.market, make_run(simulation.market, {("m", 1): simulation.expected(1)})
    returns = market.price[1:] / np.vstack([market.fields["open"][1], market.price[1:-1]]) - 1
    index = np.array(market.symbols) == INDEX
    for named, columns in (([INDEX], index), ([], ~index)):
        result = backtest(with_settings(run, market=named))
        net = result.curves.filter(model="m")["net"].to_numpy()
        lead = np.append(0, net[1:] / net[:-1] - 1 - returns[:, columns].mean(1))
        excess, years = figures(result)["excess"], figures(result)["by_year"]
        assert excess["annual_percent"] == pytest.approx(100 * 262 * lead.mean())  # weekdays a year
        assert excess["information_ratio"] == pytest.approx(262**0.5 * lead.mean() / lead.std(ddof=1))
        assert np.ptp(excess["interval"]) == pytest.approx(2 * 197 * 262 * lead.std() / 300**0.5, rel=0.01)
        assert np.prod([1 + year["net_percent"] / 100 for year in years]) == pytest.approx(net[-1])
        assert sum(year["fills"] for year in years) == len(result.fills)


@settings(max_examples=10)
@given(st.integers(0, 1000), st.sampled_from([1, 5]), st.sampled_from(["long", "long-short"]))
def test_cutting_off_the_future_changes_no_fill(seed, horizon, portfolio):
    rng, market = np.random.default_rng(seed), simulate_bars(days=80).market
    run = make_run(market, {("m", horizon): rng.normal(0, 0.004, market.price.shape)})
    gone = SYMBOL.is_in(market.symbols[::2]) & pl.col("timestamp").is_between(
        *market.times[[20, 20 + seed % 70 // 2]]
    )
    cut = market.times[30 + seed % 40]

    def fills(kept):
        part = replace(run, forecast_source=run.forecasts.filter(kept), quote_source=run.quotes.filter(kept))
        return backtest(part, portfolio=portfolio).fills.filter(pl.col("timestamp") <= cut)

    whole, early = fills(~gone), fills(~gone & (pl.col("timestamp") <= cut))
    assert len(whole) > 10
    assert whole.equals(early)
