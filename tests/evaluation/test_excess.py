"""A backtest of bars against its benchmark."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest

from tapecast.evaluation.backtest import Rules, backtest
from tapecast.evaluation.backtest.tables import leak_warning
from tapecast.market.simulator import INDEX, simulate_bars
from tests.evaluation.cheap_runs import make_run, outcomes
from tests.evaluation.worked_runs import figures, with_settings

SIMULATION = simulate_bars(days=300)
MARKET = SIMULATION.market
RUN = make_run(MARKET, {("m", 1): SIMULATION.expected(1)})
SHORT_RUN = make_run(MARKET.steps(0, 120), {("m", 1): SIMULATION.expected(1)[:120]})
IS_INDEX = np.array(MARKET.symbols) == INDEX


def net_returns(result):
    net = result.curves.filter(model="m")["net"].to_numpy()
    return net[1:] / net[:-1] - 1


@pytest.mark.parametrize(("named", "columns"), [([INDEX], IS_INDEX), ([], ~IS_INDEX)])
def test_the_excess_is_over_the_index_or_else_the_mean(named, columns):
    returns = MARKET.price[1:] / np.vstack([MARKET.fields["open"][1], MARKET.price[1:-1]]) - 1
    result = backtest(with_settings(RUN, market=named), fill="open", impact=0, top=4, replace=1)
    lead = np.append(0, net_returns(result) - returns[:, columns].mean(1))
    excess, years = figures(result)["excess"], figures(result)["by_year"]
    assert excess["annual_percent"] == pytest.approx(100 * 262 * lead.mean())  # weekdays a year
    assert excess["information_ratio"] == pytest.approx(262**0.5 * lead.mean() / lead.std(ddof=1))
    assert excess["tracking_error_percent"] == pytest.approx(100 * 262**0.5 * lead.std(ddof=1))
    assert np.ptp(excess["interval"]) == pytest.approx(2 * 197 * 262 * lead.std() / 300**0.5, rel=0.01)
    assert np.prod([1 + year["net_percent"] / 100 for year in years]) == pytest.approx(
        np.prod(1 + net_returns(result))
    )
    assert sum(year["fills"] for year in years) == len(result.fills)
    assert any("dividends" in caution for caution in result.summary["cautions"]) == bool(named)


def test_days_before_the_index_begins_are_left_out():
    late = RUN.quotes.filter((pl.col("symbol") != INDEX) | (pl.col("timestamp") >= MARKET.times[200]))
    result = backtest(replace(RUN, quote_source=late), top=4, replace=1)
    index = MARKET.price[200:, IS_INDEX][:, 0]
    lead = net_returns(result)[200:] - (index[1:] / index[:-1] - 1)
    assert figures(result)["excess"]["annual_percent"] == pytest.approx(100 * 262 * lead.mean())


def test_at_the_break_even_cost_the_excess_is_gone():
    def traded(commission_bp):
        return figures(backtest(SHORT_RUN, "none", top=4, replace=2, commission_bp=commission_bp))

    free = traded(0)
    assert (
        abs(traded(free["break_even_bp"])["excess"]["annual_percent"]) < free["excess"]["annual_percent"] / 20
    )


def test_capacity_is_what_the_same_rule_earns_at_another_size_or_price():
    def traded(capital, fill=None):
        return figures(backtest(SHORT_RUN, Rules("mine"), top=4, replace=1, capital=capital, fill=fill))

    capacity = traded(1e5)["portfolio"]["capacity"]
    assert capacity["by_size"]["10"] < capacity["by_size"]["1"] - 2
    for given, options in (
        (capacity["by_size"]["10"], (1e6,)),
        (capacity["by_fill"]["close"], (1e5, "close")),
    ):
        assert given == pytest.approx(traded(*options)["excess"]["annual_percent"], abs=1.5)
    assert abs(traded(capacity["gone_at"])["excess"]["annual_percent"]) < 3


def test_the_largest_size_is_one_at_which_the_trades_can_be_done():
    def portfolio(capital):
        options = {"top": 4, "replace": 1, "impact": 0.01}
        return figures(backtest(SHORT_RUN, Rules("mine"), capital=capital, **options))["portfolio"]

    size = portfolio(1e5)["capacity"]["gone_at"]
    assert portfolio(size)["unfilled_percent"] < 5 < portfolio(4 * size)["unfilled_percent"]


def test_weight_in_stocks_without_prices_is_stated():
    def cautions(*symbols):
        weights = pl.DataFrame({"date": MARKET.days[0].item(), "symbol": symbols, "weight": 1.0})
        return " ".join(backtest(SHORT_RUN, top=2, rebalance=100, weights=weights).summary["cautions"])

    assert "no prices for up to 25.0%" in cautions("SIM1", "SIM2", "SIM3", "OTHER")
    assert "no prices" not in cautions("SIM1", "SIM2", "SIM3")


def test_a_handful_of_trades_gets_no_ratio():
    result = figures(backtest(SHORT_RUN, rebalance=100))
    assert result["fills"] > 0
    assert (
        result["net"]["sharpe"]
        is result["excess"]["information_ratio"]
        is result["excess"]["interval"]
        is None
    )


def test_a_leak_is_said_to_be_one():
    run = make_run(MARKET, {("m", 1): np.nan_to_num(outcomes(MARKET, 1))}, 200)
    assert run.metrics["verdict"]["headline"] in leak_warning(backtest(run, top=2).summary)
    assert not leak_warning(backtest(SHORT_RUN, rebalance=100).summary)
