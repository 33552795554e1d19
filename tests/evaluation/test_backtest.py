"""Worked cases, each reckoned in the comments, and rules that hold for any forecast."""

import json
from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tapecast.errors import InputError
from tapecast.evaluation.backtest import RULES, Rules, backtest
from tapecast.evaluation.backtest.tables import worth_without_trades
from tapecast.market.simulator import simulate_bars, simulate_books
from tapecast.trading.rules import choose_rules
from tests.evaluation.cheap_runs import make_run, outcomes, regression_run
from tests.evaluation.worked_runs import (
    AsForecast,
    bar_run,
    book_run,
    figures,
    trades,
    with_quotes,
    with_settings,
)

pytestmark = pytest.mark.usefixtures("verdict_only")

RISE = [
    (0.01, 10.00, 10.01),
    (0, 10.01, 10.02, 1e6, 3050),
    (0, 10.05, 10.06),
    (0, 10.10, 10.11),
    (0, 11, 11.01),
]


def test_a_book_trade_acts_a_step_late_crosses_the_spread_and_pays_fees():
    result = backtest(book_run(RISE))
    # Buy 3,000 of the 3,050 shown at 10.02 = 30,060, fee 7.515. Sell at 10.10 = 30,300, fee 7.575 + 30.30.
    assert trades(result, "shares", "price", "fee") == [(3000, 10.02, 7.52), (-3000, 10.10, 37.88)]
    assert result.summary["rules"] == "a-share"
    assert figures(result)["profit"] == 194.60
    assert figures(result)["costs"] == 75.40  # and half a tick, twice, on 3,000 shares
    assert figures(result)["gross"]["return_percent"] == pytest.approx(0.27)  # 3,000 × 0.09 of 100,000
    assert figures(result)["net"]["return_percent"] == pytest.approx(0.1946)
    assert figures(result)["break_even_bp"] == pytest.approx(1e4 * 270 / 60_360)
    assert figures(result)["daily_turnover_percent"] == pytest.approx(30.18)
    assert result.summary["buy_and_hold"]["return_percent"] == pytest.approx(100 * (11.005 / 10.005 - 1))


@pytest.mark.parametrize(("forecast", "fills"), [(0, 0), (0.00249, 0), (0.00251, 2), (-0.00251, 2)])
def test_a_forecast_must_exceed_the_round_trip_cost(forecast, fills):
    # 10 bp of spread, 5 of commission and 10 of stamp duty.
    assert len(backtest(book_run([(forecast, 10.00, 10.01), *RISE[1:]])).fills) == fills


def test_the_minimum_commission_counts_in_the_cost():
    # 5 twice on 100 shares is 100 bp more.
    assert backtest(book_run([(0.01, 10.00, 10.01, 100, 100), *RISE[1:]])).fills.is_empty()
    result = backtest(book_run([(0.02, 10.00, 10.01, 100, 100), *RISE[1:]]))
    assert figures(result)["profit"] == -3.01  # 100 × 0.08 − 5 − 5 − 1.01


def test_a_short_sale_needs_rules_that_allow_it():
    run = book_run([(-0.01, 49.99, 50.01), (0, 50, 50.02), (0, 50, 50.02), (0, 49.48, 49.5)])
    # Sell 2,000 at 50, fee 10 + 2.78. Buy at 49.50, fee 9.90.
    assert figures(backtest(run, "us"))["profit"] == 977.32
    assert backtest(run, Rules("cash", long_only=True)).fills.is_empty()


def test_a_trade_closes_before_a_break_and_none_opens_across_it():
    result = backtest(book_run([*RISE[:2], (0.05, 10.05, 10.06)], [(0, 12, 12.01)] * 4, horizon=5), "none")
    assert trades(result, "shares", "price") == [(3050, 10.02), (-3050, 10.05)]


def test_quotes_from_the_morning_after_the_test_do_not_count():
    run = book_run(RISE, [(0, 20, 20.01)] * 3)
    summary = backtest(
        replace(run, forecast_source=run.forecasts.filter(pl.col("timestamp").dt.day() == 1))
    ).summary
    assert summary == backtest(book_run(RISE)).summary


def test_a_thin_or_empty_bid_delays_the_close():
    thin, limit_down = (0, 9.50, 9.51, 1000, 1e6), (0, None, 9.00, 0, 1e6)
    result = backtest(book_run([*RISE[:3], thin, limit_down], [(0, 8.80, 8.81)]), "none")
    assert trades(result, "shares", "price") == [(3050, 10.02), (-1000, 9.50), (-2050, 8.80)]
    assert figures(result)["profit"] == -3021.00
    stuck = backtest(book_run([*RISE[:3], limit_down]), "none")
    assert figures(stuck)["profit"] == -3111.00  # valued at the only quote left


def test_under_t_plus_one_each_share_turns_over_once_a_day():
    day = [(0.01, 9.99, 10.01, 6000, 6000)] * 10
    purchases = backtest(book_run(day, day)).fills.filter(pl.col("shares") > 0)
    assert purchases["shares"].to_list() == [6000, 4000, 6000, 4000]
    assert len(backtest(book_run(day, day), "none").fills) == 12


def test_sizes_in_lots_give_the_fills_of_sizes_in_shares():
    rows = [(0.01, 10.00, 10.01, 37, 42), *((*row[:3], 55, 30) for row in RISE[1:])]
    in_shares = [(*row[:3], 100 * row[3], 100 * row[4]) for row in rows]
    assert trades(backtest(book_run(rows)), "shares") == [(3000,), (-3000,)]
    assert backtest(book_run(rows)).fills.equals(backtest(book_run(in_shares)).fills)


def test_fractions_of_a_coin_and_quotes_without_sizes_get_fills():
    run = book_run([(*row[:3], 0.4, 0.25) for row in RISE], symbol="BTCUSDT")
    assert trades(backtest(run), "shares") == [(0.25,), (-0.25,)]
    sizeless = replace(run, quote_source=run.quotes.drop("bid_size_1", "ask_size_1"))
    assert backtest(sizeless, capital=10_005).fills["shares"].to_list() == pytest.approx([1000, -1000])


def test_contracts_have_a_multiplier_and_a_fee_each():
    run = book_run([(*row[:3], 3, 3) for row in RISE], symbol="rb2410")
    result = backtest(run, "none", multiplier=300, contract_fee=2)
    assert figures(result)["profit"] == 60  # 3 × 300 × 0.08, less 2 on each of 6


def test_latency_is_rounded_up_to_whole_steps():
    assert trades(backtest(book_run(RISE), latency="4s"), "price") == [(10.06,), (10.10,)]


def test_a_book_trade_closes_before_a_masked_return():
    run = with_quotes(book_run(RISE), suspect=pl.col("bid_price_1") == 10.10)
    assert trades(backtest(run), "price") == [(10.02,), (10.05,)]


def test_scores_with_no_unit_make_no_round_trips():
    assert backtest(with_settings(book_run(RISE), unitless=["m"])).fills.is_empty()


def test_each_stock_has_its_own_profit_and_can_be_traded_alone():
    rise = book_run(RISE)
    fall = book_run([*RISE[:3], (0, 9.90, 9.91), (0, 9, 9.01)], symbol="600001.SH")
    run = replace(
        rise,
        forecast_source=pl.concat([rise.forecasts, fall.forecasts]),
        quote_source=pl.concat([rise.quotes, fall.quotes]),
    )
    # Both buy 3,050 at 10.02. One sells at 10.10, and the other at 9.90.
    stocks = figures(backtest(run, "none"))["by_symbol"]
    assert {symbol: one["profit"] for symbol, one in stocks.items()} == {"600000.SH": 244, "600001.SH": -366}
    assert figures(backtest(run, "none", target="sh600001", model="m"))["profit"] == -366
    with pytest.raises(InputError, match="no forecasts of 'X'"):
        backtest(run, targets="X")


def costs_by_way(rows, rules="none", **order):
    found = figures(backtest(book_run(rows), rules, **order))["execution"]
    return found, [found[way]["cost_bp"] for way in ("schedule", "resting", "forecast")]


CLIMB = [(0.001, 99.9, 100.1), (None, 99.9, 100.1), (None, 100.1, 100.3), (None, 100.3, 100.5)]


def test_each_way_of_working_an_order_is_costed_against_the_arrival_price():
    found, costs = costs_by_way(CLIMB, Rules("venue", commission=5e-4, maker_commission=1e-4))
    # From 100, a buyer pays 10 bp at once or 50 at the end, and a seller 10 or -30. Fees add 5.
    # A resting bid is never reached, and pays 55. The offer fills at 100.1, for -10 and 1 of fees.
    assert costs == pytest.approx([(35 - 5) / 2, (55 - 9) / 2, (15 - 25) / 2])
    assert [found[way]["saving_bp"] for way in ("resting", "forecast")] == pytest.approx([-8, 20])
    assert [found[way]["risk_bp"] for way in ("schedule", "resting")] == pytest.approx([20, 32])
    assert (found["orders"], found["filled_percent"]) == (2, 50)


def test_an_order_beyond_the_size_shown_pays_for_deeper_levels():
    rows = [(*row, 200, 200) for row in CLIMB]
    # 500 takes 200 at the best price, 200 a spread further and 100 two spreads further: 16 bp more.
    # The resting offer fills 200 at 100.1. Of the other 300, 200 get 100.3 and 100 get 100.1: -18 bp in all.
    assert costs_by_way(rows, order_size=500)[1] == pytest.approx([10 + 16, (66 - 18) / 2, -10 + 16])
    assert costs_by_way(rows, order_size=200)[1] == pytest.approx(costs_by_way(rows)[1])


def test_each_slice_follows_its_own_forecast_and_all_share_one_arrival_price():
    rows = [*CLIMB[:3], (-0.001, 100.3, 100.5), (None, 100.3, 100.5), (None, 100, 100.2), (None, 99.7, 99.9)]
    found, costs = costs_by_way(rows, order_duration=6)
    # The buyer pays 100.1 and then waits for 99.9. The seller waits for 100.3, and then takes 100.3.
    assert (found["orders"], found["slices"]) == (2, 2)
    assert (costs[0], costs[2]) == pytest.approx((10, (0 - 30) / 2))
    with pytest.raises(InputError, match="multiple"):
        costs_by_way(rows, order_duration=4)
    with pytest.raises(InputError, match="longest unbroken session"):
        costs_by_way(rows, order_duration=9)


@pytest.mark.parametrize("latency", [0, "0", "0ms"])
def test_with_no_latency_an_order_meets_the_quotes_of_its_forecast(latency):
    assert trades(backtest(book_run(RISE), latency=latency), "price") == [(10.01,), (10.10,)]
    rows = [CLIMB[0], *[CLIMB[-1]] * 3]  # the whole move comes in the first step
    assert costs_by_way(rows, latency=latency)[0]["forecast"]["saving_bp"] == pytest.approx(20)
    assert costs_by_way(rows)[0]["forecast"]["saving_bp"] == pytest.approx(0)


@pytest.mark.parametrize(("signal", "told"), [(0.05, "% of the half-spread"), (0, "none clearly saves")])
def test_with_no_trades_the_worth_is_put_in_words(signal, told):
    run = regression_run(simulate_books(days=2, signal=signal).market, [10])
    assert told in worth_without_trades(backtest(run, commission_bp=100).summary)
    assert not worth_without_trades(backtest(book_run(RISE)).summary)


@pytest.mark.parametrize("signal", [True, False])
def test_execution_saves_something_only_where_there_is_a_signal(signal):
    market = simulate_books(days=2, **({} if signal else {"signal": 0})).market
    run = regression_run(market, [10])
    for order in ({}, {"order_size": 300, "order_duration": 30, "latency": 0}):
        low, high = figures(backtest(run, **order))["execution"]["forecast"]["interval"]
        assert low > 0 if signal else low < 0 < high


SWITCH = {
    "A": [(2, 10, 10.1), (1, 10, 10.5), (1, 11, 10.8), (1, 10.4, 10.6)],
    "B": [(1, 20, 20.1), (2, 20, 20.2), (2, 20, 21), (2, 21.5, 22)],
}


@pytest.mark.parametrize(
    ("times", "per_year", "days"),
    [
        (np.busday_offset("2021-03-01", np.arange(13)), 252, 13),
        (np.datetime64("2021-03-01") + np.arange(3, 16), 365, 13),
        (np.datetime64("2021-03-01") + 7 * np.arange(13), 52, 63),
        (np.datetime64("2021-03") + np.arange(13), 12, 273),
    ],
    ids=["weekdays", "every day", "weekly", "monthly"],
)
def test_sharpe_drawdown_and_turnover_follow_their_formulas(times, per_year, days):
    close = 10 * np.cumprod([1, *[1.02, 0.97, 1.03] * 4])
    times = times.astype("datetime64[ms]").tolist()
    run = bar_run(times=times, A=[(0.5, 10, price) for price in close])
    result = backtest(run, Rules("unrestricted", fractional=True), portfolio=AsForecast(), fill="close")
    assert result.summary["days"] == days
    worth, shares = 1e6 * result.curves.filter(model="m")["net"].to_numpy(), result.fills["shares"].to_numpy()
    traded = np.abs(shares) * close[1:] / worth[:-1]
    assert figures(result)["daily_turnover_percent"] == pytest.approx(50 * traded.sum() / days)
    daily = np.append([0, 0], shares.cumsum()[:-1] * np.diff(close)[1:] / worth[1:-1])
    net = figures(result)["net"]
    assert net["sharpe"] == pytest.approx(daily.mean() / daily.std(ddof=1) * per_year**0.5)
    assert net["drawdown_percent"] == pytest.approx(-100 * daily.min())


@pytest.mark.parametrize(("simulate", "days", "horizon"), [(simulate_books, 3, 20), (simulate_bars, 150, 1)])
def test_a_zero_forecast_makes_no_trades_and_the_true_one_makes_money(simulate, days, horizon):
    simulation = simulate(days=days)
    run = make_run(simulation.market, {("truth", horizon): np.nan_to_num(simulation.expected(horizon))})
    summary = backtest(run, "none", models=["no-change", "truth"]).summary
    still, truth = json.loads(json.dumps(summary, allow_nan=False))["results"]
    assert (still["fills"], still["profit"]) == (0, 0)
    assert truth["profit"] > 0
    assert summary["rules"] == "unrestricted"


@settings(max_examples=10)
@given(st.integers(0, 1000), st.sampled_from(list(RULES)), st.booleans())
def test_fills_never_depend_on_later_prices_or_forecasts(seed, rules, books):
    market = (simulate_books(days=1, steps=25) if books else simulate_bars(days=50)).market
    rng, cut = np.random.default_rng(seed), 10 + seed % 30
    forecast = rng.normal(0, 0.004, market.price.shape)
    fields = {name: values.copy() for name, values in market.fields.items()}
    for values in fields.values():
        values[cut + 1 :] *= 2
    changed = np.where(np.arange(50)[:, None] >= cut, -forecast, forecast)
    first, second = (
        backtest(make_run(world, {("m", 4): values}), rules).fills.filter(
            pl.col("timestamp") <= market.times[cut]
        )
        for world, values in ((market, forecast), (replace(market, fields=fields), changed))
    )
    assert len(first)
    assert first.equals(second)


def test_knowing_only_the_move_before_the_fill_earns_nothing_from_it():
    market = simulate_bars(days=300, signal=0).market
    overnight = np.roll(market.fields["open"], -1, axis=0) / market.price - 1
    run = make_run(market, {("night", 1): overnight, ("all", 1): np.nan_to_num(outcomes(market, 1))})
    results = backtest(run, "none", fill="open", top=2).summary["results"]
    night, everything = (result["net"]["sharpe"] for result in results)
    assert abs(night) < 2 < 10 < everything


@pytest.mark.parametrize(
    ("symbols", "name"),
    [
        (["600276.SH", "000538.SZ", "sh600000"], "a-share"),
        (["AAPL.US", "NASDAQ:MSFT"], "us"),
        (["600276", "000538"], "a-share"),
        (["AAPL"], "us"),
        (["BTCUSDT"], "crypto"),
        (["S0", "SAP.DE"], "generic"),
    ],
)
def test_rules_are_taken_from_the_symbols(symbols, name):
    assert {rules.name for rules in choose_rules(None, symbols)} == {name}


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        ({"rules": "mars"}, "a-share, us, "),
        ({"models": ["x"]}, "no model 'x'"),
        ({"horizon": 7}, "no horizon of 7"),
        ({"capital": 0}, "--capital"),
        ({"top": 3}, "from 1 to 2"),
        ({"commission_bp": -1}, "commission"),
        ({"slippage_bp": float("nan")}, "--slippage-bp"),
        ({"portfolio": "short"}, "long, long-short"),
        ({"portfolio": "long-short", "rules": "a-share"}, "a-share rules forbid"),
        ({"top": 1, "replace": 2}, "--replace"),
        ({"participation": 5}, "is a share"),
        ({"participation": 0.1}, "turnover or volume"),
        ({"neutral": "size"}, "no column 'size'"),
        ({"neutral": "groups"}, "needs --groups"),
        ({"fill": "noon"}, "vwap, open, close"),
        ({"impact": -1}, "--impact"),
        ({"rebalance": 0}, "weekly, monthly"),
        ({"tracking_error": 5}, "such as 5%"),
        ({"max_active": "1"}, "such as 5%"),
        ({"max_active": "1%", "top": 1}, "does not go with --top"),
        ({"max_active": "1%", "portfolio": AsForecast()}, "a portfolio of your own"),
        ({"group_limit": "2%"}, "needs --groups"),
        ({"topp": 1}, "no keyword 'topp'"),
        ({"latency": "1s"}, "order books"),
    ],
)
def test_mistakes_are_named(mistake, message):
    with pytest.raises(InputError, match=message):
        backtest(bar_run(**SWITCH), **mistake)
