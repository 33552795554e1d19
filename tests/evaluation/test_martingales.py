"""Markets in which every expected return is zero, but much else tempts a claim of skill."""

import numpy as np
import polars as pl
import pytest
from scipy.signal import lfilter

from tapecast import read
from tapecast.ranking import ranks
from tests.evaluation.cheap_runs import make_run, outcomes

pytestmark = pytest.mark.usefixtures("verdict_only")

DAYS, SPLIT, STOCKS = 400, 100, 16


def tempting_market(seed, drift=0.0):
    """Each flaw is in about half of the markets, and there in a random share of the stocks."""
    rng, shape = np.random.default_rng(seed), (DAYS, STOCKS)

    def flaw(most):
        return rng.integers(2) * rng.uniform(0, most) * (rng.random(STOCKS) < rng.uniform(0.2, 1))

    own, jump, bounce, copied, halted = 0.012 + flaw(0.04), flaw(0.2), flaw(0.02), flaw(0.8), flaw(0.03)
    night, day = (
        share**0.5 * (0.01 * rng.normal(size=(DAYS, 1)) + own * rng.normal(size=shape))
        for share in (0.25, 0.75)
    )
    day = (1 + drift + day) * (1 + jump * (rng.random(shape) < 0.04)) / (1 + 0.04 * jump)
    value = 50 * np.cumprod((1 + night) * day, axis=0)
    opens, close = (price * (1 + bounce * rng.choice([-1, 1], shape)) for price in (value / day, value))
    opens[1:] = np.where(rng.random(shape)[1:] < copied, close[:-1], opens[1:])
    reach = 1 + abs(rng.normal(0, 0.004, (2, *shape)))
    prices = {"open": opens, "close": close}
    prices |= {"high": np.maximum(opens, close) * reach[0], "low": np.minimum(opens, close) / reach[1]}
    idle = np.zeros(STOCKS, bool)
    for step in range(1, DAYS):
        idle = rng.random(STOCKS) < np.where(idle, 0.8, halted)
        for values in prices.values():
            values[step, idle] = close[step - 1, idle]
    keys = {"date": np.busday_offset("2015-01-05", np.arange(DAYS)).repeat(STOCKS)}
    keys["symbol"] = [f"X{chr(65 + stock)}" for stock in range(STOCKS)] * DAYS
    return read(pl.DataFrame(keys | {name: values.ravel() for name, values in prices.items()}))


def rank_regression(market):
    """It learns ranks, which reward the median, from the last return, the market's, and past moves."""
    last = np.nan_to_num(np.roll(outcomes(market, 1), 1, axis=0))
    so_far = [np.cumsum(values, 0) / np.arange(1, DAYS + 1)[:, None] for values in (abs(last), np.sign(last))]
    x = np.stack([last, (last == 0) * last.mean(1, keepdims=True), *so_far], axis=2)
    x -= x.mean(1, keepdims=True)
    y = ranks(np.roll(last, -1, axis=0), np.ones(last.shape, bool))
    weights = np.linalg.lstsq(x[: SPLIT - 1].reshape(-1, 4), y[: SPLIT - 1].ravel())[0]
    return x @ weights


def metrics(market, forecast):
    return make_run(market, {("m", 1): forecast}, SPLIT, unitless=["m"]).metrics


def planted(seed, size):
    """A slowly changing expected return of this size a day, which the forecast knows."""
    shocks = np.random.default_rng([seed, 1]).normal(size=(DAYS, STOCKS))
    drift = size * lfilter([np.sqrt(1 - 0.9**2)], [1, -0.9], shocks, axis=0)
    return metrics(tempting_market(seed, drift), drift)


def test_skill_is_claimed_in_at_most_5_percent_of_200_martingales():
    runs = [metrics(market, rank_regression(market)) for market in map(tempting_market, range(200))]
    assert np.mean([run["scores"][1]["rank_ic_vs_zero"]["significant"] for run in runs]) > 0.3  # they tempt
    assert np.mean([run["verdict"]["skill"] is None for run in runs]) <= 0.05
    assert np.mean([run["verdict"]["skill"] is True for run in runs]) <= 0.05


def test_a_planted_signal_is_still_found_among_the_flaws():
    assert np.mean([planted(seed, 0.002)["verdict"]["skill"] is True for seed in range(20)]) >= 0.7
