"""Markets in which the right verdict is known."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest

import tapecast
from tapecast.evaluation.leaderboard import leaderboard
from tapecast.evaluation.scoring.scores import compute_metrics
from tapecast.labels.tradable import as_traded, stale_opens
from tapecast.market.simulator import simulate_bars, simulate_books
from tests.evaluation.cheap_runs import make_run, outcomes, score_of

DAYS = 600


def bars(close, open_=None, **changes):
    """These prices as a market that does not say it is simulated."""
    market = simulate_bars(stocks=close.shape[1], days=len(close)).market
    market = market.select(market.symbols[:-1])
    open_ = close if open_ is None else open_
    fields = {
        "open": open_,
        "close": close,
        "high": 1.01 * np.fmax(open_, close),
        "low": 0.99 * np.fmin(open_, close),
    }
    return replace(market, fields=market.fields | fields, **{"notes": {}} | changes)


def walk(day, night=0.0):
    """Closes and opens, from returns within and between bars."""
    close = 50 * np.cumprod((1 + day) * (1 + night), axis=0)
    return close, close / (1 + day)


def noise(seed, stocks, size=0.01):
    return np.random.default_rng(seed).normal(0, size, (DAYS, stocks))


def last_return(market):
    return np.nan_to_num(np.roll(outcomes(market, 1), 1, axis=0))


def verdict(market, forecast, horizon=1, **settings):
    return make_run(market, {("m", horizon): forecast}, **settings).metrics["verdict"]


@pytest.mark.parametrize("stocks", [1, 8])
@pytest.mark.parametrize("opens", ["own", "stale", "missing"])
def test_the_bounce_between_bid_and_ask_is_not_skill(stocks, opens):
    close, open_ = (
        price * (1 + 0.01 * np.sign(noise(seed, stocks)))
        for seed, price in enumerate(walk(noise(7, stocks), noise(8, stocks)))
    )
    market = bars(close, {"own": open_, "stale": np.roll(close, 1, axis=0), "missing": close}[opens])
    run = make_run(market, {("m", 1): -0.25 * last_return(market)})
    assert score_of(run, "m")["rank_ic_vs_zero" if stocks > 1 else "timing_vs_zero"]["significant"]
    assert run.metrics["verdict"]["skill"] is False
    assert "no clear return from the next close" in run.metrics["verdict"]["headline"]


@pytest.mark.parametrize("stocks", [1, 8])
def test_a_reversal_within_the_next_day_is_skill(stocks):
    day = noise(0, stocks)
    day[1:] -= 0.35 * day[:-1]
    market = bars(*walk(day, noise(1, stocks, 0.002)))
    assert verdict(market, -0.3 * last_return(market))["skill"] is True


def test_opens_are_stale_if_part_of_the_data_copies_a_close_but_not_if_they_often_equal_one():
    close, open_ = walk(noise(0, 10), noise(1, 10))
    copied = np.roll(close, 1, axis=0)
    assert (
        as_traded("close", bars((close / 20).round(2), (open_ / 20).round(2)))[0] == "next-vwap"
    )  # coarse ticks
    nearly = bars(close, copied * (1 + 2e-7))  # one tick of Bitcoin, or a vendor's rounded adjustment
    assert as_traded("close", replace(nearly, symbols=tuple(f"{n}USDT" for n in range(10))))[0] == "next-vwap"
    assert as_traded("close", nearly)[0] == "next-close"
    for part in (np.arange(10) > 3, np.arange(DAYS)[:, None] < 60, noise(2, 10) > 0.005):
        assert as_traded("close", bars(close, np.where(part, copied, open_)))[0] == "next-close"


@pytest.mark.parametrize("stocks", [1, 8])
def test_a_constant_drift_is_not_skill(stocks):
    market = bars(*walk(0.004 + noise(0, stocks), noise(1, stocks, 0.002)))
    learned = 0.004 + 1e-4 * (np.arange(DAYS)[:, None] // 100) * np.ones(stocks)  # as refits would give
    for forecast in (np.full((DAYS, stocks), 0.004), learned):
        found = verdict(market, forecast)
        assert found["skill"] is False
        assert found["headline"].startswith("No skill beyond drift")


def test_betting_on_a_return_to_the_mean_does_not_time_random_walks():
    market = bars(*walk(noise(0, 100), noise(1, 100, 0.002)))
    run = make_run(market, {("m", 1): -np.log(market.price)}, unitless=["m"])
    assert abs(score_of(run, "m")["tradable_timing_vs_zero"]["statistic"]) < 2.5


def test_the_tradable_figures_use_the_tradable_forecast_and_cross_no_break():
    market = bars(*walk(noise(0, 4), noise(1, 4)), starts=np.arange(DAYS) % 10 == 0)
    opens = market.fields["open"]
    truth = np.roll(opens, -2, axis=0) / np.roll(opens, -1, axis=0) - 1
    truth[8::10] *= -1  # the second open lies beyond a break
    run = make_run(market, {("m", 1): truth}, entry="next-open")
    assert score_of(run, "m")["tradable_rank_ic"] == pytest.approx(1)
    table = run.forecasts.with_columns(tradable=-run.forecasts["forecast"])
    flipped = compute_metrics(table, run.quotes, run.settings)["scores"][1]
    assert (flipped["tradable_rank_ic"], flipped["rank_ic"]) == pytest.approx(
        (-1, score_of(run, "m")["rank_ic"])
    )


@pytest.mark.parametrize("stocks", [1, 5])
@pytest.mark.parametrize(
    ("share", "changes"), [(0.001, {}), (0.1, {"simulated": True}), (1, {"step_ms": 60_000})]
)
def test_any_share_of_the_true_outcome_is_called_a_leak(stocks, share, changes):
    market = bars(*walk(noise(0, stocks)[:100], noise(1, stocks)[:100]))
    found = verdict(market, share * outcomes(market, 1), **changes)
    assert found["headline"].startswith("Likely a leak or a misread column: m at 1")
    assert (found["skill"], found["leak"], found["model"]) == (None, True, "m")


def test_a_leak_in_a_book_is_called_one():
    market = simulate_books(days=2).market
    assert verdict(market, 0.1 * outcomes(market, 5), 5)["headline"].startswith("Likely a leak")


def test_a_symbol_that_is_stamped_early_blocks_the_claim_and_is_named():
    day = noise(0, 1) + noise(1, 3, 0.008)
    day[:, 1] = np.roll(day[:, 1], -1)
    market = bars(*walk(day))
    found = verdict(market, 0.3 * last_return(market)[:, [1]] * [1, 0, 1])
    assert found["skill"] is None
    assert "the bars of SIM1 seem to be stamped before" in found["headline"]
    assert "--stamps SIM1=start" in found["text"]


def test_a_clock_that_is_an_hour_ahead_is_found_among_bars_of_a_minute():
    day = noise(0, 1) + noise(1, 2, 0.008)
    day[:, 1] = np.roll(day[:, 1], -60)
    market = bars(*walk(day), notes={"simulated": True})
    found = verdict(market, 0.3 * np.roll(day[:, [1]], 59, axis=0) * [1, 0], step_ms=60_000)
    assert (found["skill"], "bar 60 steps later" in found["text"]) == (None, True)


def test_stale_opens_are_judged_per_symbol_and_the_others_keep_their_skill():
    day = noise(0, 10)
    day[1:, 2:] -= 0.35 * day[:-1, 2:]
    bounce = 0.02 * (np.arange(10) < 2)
    close, open_ = (
        price * (1 + bounce * np.sign(noise(seed, 10)))
        for seed, price in enumerate(walk(day, noise(1, 10, 0.003)), 2)
    )
    copies = np.random.default_rng(4).random(close.shape) < [0.7, 0.12, *[0] * 8]
    market = bars(close, np.where(copies, np.roll(close, 1, axis=0), open_))
    assert (stale_opens(market).tolist(), as_traded("close", market)[0]) == (
        [True] * 2 + [False] * 8,
        "next-vwap",
    )
    forecast = -0.3 * last_return(market)
    assert verdict(market, forecast)["skill"] is True
    assert verdict(market, forecast * (bounce > 0))["skill"] is False


def test_ranks_that_reward_the_median_are_not_skill():
    """Half of the stocks have rare gains that they pay for on all other days."""
    lottery = np.arange(40) % 2
    jumps = (1 + 0.1 * lottery * (noise(2, 40) > 0.0175)) / (1 + 0.004 * lottery)
    market = bars(*walk((1 + noise(0, 40)) * jumps - 1, noise(1, 40, 0.003)))
    run = make_run(market, {("m", 1): np.ones((DAYS, 1)) - lottery}, unitless=["m"])
    assert score_of(run, "m")["tradable_rank_ic_vs_zero"]["statistic"] > 5
    assert run.metrics["verdict"]["headline"].startswith("No skill that can be traded")


@pytest.mark.parametrize("lasts", [DAYS, 2 * DAYS // 3])
def test_the_verdict_says_when_a_signal_has_faded(lasts):
    day = noise(0, 12)
    day[1:lasts] -= 0.35 * day[: lasts - 1]
    market = bars(*walk(day, noise(1, 12, 0.002)))
    found = verdict(market, -0.3 * last_return(market))
    assert found["skill"] is True
    assert ("It has faded" in found["notes"][1]) == (lasts < DAYS)


def test_monthly_forecasts_of_a_month_get_a_verdict():
    market = bars(*walk(noise(0, 30), noise(1, 30, 0.002)))
    forecast = 0.3 * np.nan_to_num(outcomes(market, 16)) + noise(2, 30, 0.04)
    table = pl.DataFrame(forecast[::15], market.symbols).with_columns(date=market.times[::15])
    assert tapecast.score(table, market, horizon=16).metrics["verdict"]["skill"] is True


def test_a_few_moves_give_no_verdict_and_no_leaderboard():
    close = 50 + 0.01 * (np.arange(DAYS)[:, None] // 100)
    run = make_run(bars(close), {("m", 1): np.full(close.shape, 1e-4)})
    assert (run.metrics["verdict"]["skill"], leaderboard(run.metrics["scores"])) == (None, [])
    assert "too few moves" in run.metrics["verdict"]["headline"]


def test_unscored_rows_and_symbols_that_are_seldom_scored_are_counted():
    market = bars(*walk(noise(0, 3), noise(1, 3)))
    present = (np.arange(DAYS)[:, None] % 2 == 0) | [True, True, False]
    fields = {name: np.where(present, values, np.nan) for name, values in market.fields.items()}
    run = make_run(replace(market, present=present, fields=fields), {("m", 1): noise(2, 3)})
    assert (score_of(run, "m")["rows"], score_of(run, "m")["unscored_rows"]) == (2 * 599, 2 + 300)
    assert "1 of the symbols: SIM2" in run.metrics["verdict"]["cautions"][0]


def test_a_lead_of_a_believable_size_is_skill():
    simulation = simulate_bars(lead_lag=1)
    assert verdict(replace(simulation.market, notes={}), simulation.expected(1))["skill"] is True


@pytest.mark.parametrize(
    "simulation", [simulate_bars(days=300), simulate_books(days=2)], ids=["bars", "book"]
)
def test_an_input_that_knows_the_outcome_is_named(simulation):
    market, truth = simulation.market, np.nan_to_num(simulation.expected(5))
    extras = {"factor": truth, "oops": -outcomes(market, 1), "later": np.roll(market.price, -5, axis=0)}
    found = verdict(replace(market, extras=extras, features=tuple(extras)), truth, 5)
    assert (found["skill"], found["headline"]) == (
        None,
        "Likely a leak: the inputs oops, later know the outcome.",
    )


@pytest.mark.parametrize(
    ("signal", "without", "helps"), [(0.1, 0.0, True), (0.1, 1.0, False), (0, 9.0, False)]
)
def test_own_inputs_help_only_if_they_add_skill(signal, without, helps):
    """The last case has no signal, and the model without the inputs merely errs more."""
    simulation = simulate_bars(signal=signal)
    forecast = simulation.expected(1) + noise(0, 13, 0.001)
    models = {("m", 1): forecast, ("m/no-features", 1): without * forecast}
    run = make_run(simulation.market, models, twins={"m": "m/no-features"})
    gain = score_of(run, "m")["r2_percent"] - score_of(run, "m/no-features")["r2_percent"]
    assert score_of(run, "m")["vs_no_features"]["estimate"] == pytest.approx(gain)
    assert run.metrics["verdict"]["features_help"] is helps
    assert f"{gain:+.2f} points of R²" in run.metrics["verdict"]["text"]


@pytest.mark.parametrize("before", [np.nan, 30])
def test_a_new_listing_or_a_pegged_price_cannot_swing_the_mean_over_stocks(before):
    close, open_ = walk(noise(0, 4), noise(1, 4))
    close[:-2, 3], close[-2:, 3] = before, [30, 30.001]
    market, forecast = bars(close, open_, present=~np.isnan(close)), noise(2, 4, 0.002)
    score = score_of(make_run(market, {("m", 1): forecast}), "m")
    others = score_of(make_run(market.select(market.symbols[:3]), {("m", 1): forecast[:, :3]}), "m")
    assert score["by_symbol"]["SIM3"]["r2_percent"] < -500
    for name in ("r2_percent", "mse", "price_mse_vs_no_change", "direction_accuracy"):
        assert score[name] == pytest.approx(others[name])
    assert score["vs_no_change"]["interval"] == pytest.approx(others["vs_no_change"]["interval"])
