from unittest.mock import patch

import numpy as np
import pytest
import statsmodels.api as sm
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.signal import lfilter

from tapecast.evaluation.scoring.significance import Evidence, holm_adjust
from tapecast.market.simulator import simulate_bars, simulate_books
from tests.evaluation.cheap_runs import make_run, regression_run, score_of

pytestmark = pytest.mark.usefixtures("verdict_only")


def test_diebold_mariano_is_the_hac_t_statistic_of_the_mean():
    gain = lfilter(np.ones(10), 1, np.random.default_rng(0).normal(0.05, size=500))
    reference = sm.OLS(gain, np.ones(500)).fit(cov_type="HAC", cov_kwds={"maxlags": 30})
    share_seen = (1 - 99 / 900) * (1 - 1 / 16)  # of the variance, by 30 lags and 16 blocks
    test = Evidence.of_ratio(gain, np.ones(500)).test(horizon=10)
    assert test["statistic"] == pytest.approx(reference.tvalues[0] * np.sqrt(share_seen))
    assert Evidence.of_ratio(np.zeros(500), np.ones(500)).test(10)["p_value"] == 1


@given(st.integers(0, 10_000), st.integers(1, 5))
def test_a_test_never_contradicts_its_interval(seed, horizon):
    rng = np.random.default_rng(seed)
    test = Evidence.of_ratio(rng.standard_t(2, 200) + 0.4, rng.lognormal(size=200)).test(horizon)
    assert (test["interval"][0] > 0) == (test["p_value"] < 0.025)


def test_intervals_and_tests_hold_with_overlapping_horizons_and_correlated_stocks():
    rng, horizon, steps = np.random.default_rng(0), 20, 1200
    covered = rejected = 0
    for _ in range(400):
        shocks = rng.normal(size=(steps + horizon, 1)) + rng.normal(size=(steps + horizon, 5))
        gain = lfilter(np.ones(horizon), 1, shocks, axis=0)[horizon:]
        comparison = Evidence.of_ratio(gain.mean(1), np.ones(steps)).test(horizon)
        covered += comparison["interval"][0] < 0 < comparison["interval"][1]
        rejected += comparison["p_value"] < 0.025
    assert 0.92 <= covered / 400 <= 0.98
    assert rejected / 400 <= 0.05


@settings(max_examples=8)
@given(st.lists(st.floats(0, 1), min_size=1, max_size=8))
def test_holms_correction_matches_statsmodels_and_skips_what_was_not_tested(p_values):
    family = [{"p_value": p, "p_adjusted": None, "significant": None} for p in [None, *p_values]]
    holm_adjust(family)
    with patch("gc.collect"):  # statsmodels calls it each time, which is slow in a large process
        adjusted = sm.stats.multipletests(p_values, method="holm")[1]
    assert [test["p_adjusted"] for test in family] == pytest.approx([None, *adjusted])
    assert [test["significant"] for test in family] == [None, *(adjusted < 0.025)]


def test_a_thin_day_weighs_by_its_precision_and_an_ordinary_one_fully():
    counts = np.array([500, 480, 300, 3, 1])
    weight = Evidence.of_cross_sections(np.ones(5), counts).weight
    assert weight[0] == weight[1] == weight[2]
    assert (weight[3] / weight[0], weight[4]) == pytest.approx((0.009, 0), abs=0.001)


def book_skill(signal, seed):
    market = simulate_books(days=8, steps=200, signal=signal, seed=seed).market
    return regression_run(market, [10]).metrics["verdict"]["skill"]


def test_skill_on_books_is_rarely_claimed_without_a_signal():
    claims = [book_skill(0, seed) for seed in range(40)]
    assert None not in claims
    assert np.mean(claims) <= 0.05


def test_a_planted_signal_on_books_is_found():
    assert np.mean([book_skill(0.2, seed) for seed in range(20)]) >= 0.7


def test_the_luckiest_of_many_random_models_is_not_called_skilled():
    market, rng = simulate_bars(days=120, signal=0).market, np.random.default_rng(0)
    run = make_run(market, {(f"m{n}", 1): rng.normal(0, 1e-6, (120, 13)) for n in range(80)})
    assert min(score["rank_ic_vs_zero"]["p_value"] for score in run.metrics["scores"][1:]) < 0.025
    assert run.metrics["verdict"]["skill"] is False
    assert run.metrics["verdict"]["text"].startswith("No model beats no-change")


def test_a_model_is_compared_with_the_better_baseline():
    simulation = simulate_bars()
    truth, noise = simulation.expected(1), np.random.default_rng(0).normal(0, 0.005, (600, 13))
    models = {"ridge": truth + 2 * noise, "lightgbm": truth + noise, "best": truth, "copy": truth + noise}
    run = make_run(
        simulation.market,
        {(name, 1): forecast for name, forecast in models.items()},
        baselines=["ridge", "lightgbm"],
    )
    best, baseline, copy = (score_of(run, name) for name in ("best", "lightgbm", "copy"))
    for test, figure in (("vs_baseline", "r2_percent"), ("rank_ic_vs_baseline", "rank_ic")):
        assert best[test]["baseline"] == "lightgbm"
        assert best[test]["estimate"] == pytest.approx(best[figure] - baseline[figure])
        assert best[test]["significant"]
        assert not copy[test]["significant"]
    assert run.metrics["verdict"]["text"].startswith("best has skill at 1 day from the next VWAP")
    assert "best beats lightgbm" in run.metrics["verdict"]["text"]


def test_good_ranks_with_bad_sizes_are_told_apart():
    simulation = simulate_bars()
    verdict = make_run(simulation.market, {("m", 1): 5 * simulation.expected(1)}).metrics["verdict"]
    assert verdict["skill"]
    assert "ranks stocks better than chance" in verdict["text"]
    assert "It does not clearly beat no-change on size" in verdict["text"]


def test_too_little_data_is_said_for_the_horizons_that_lack_it():
    market = simulate_books(days=4).market
    verdict = regression_run(market, [100]).metrics["verdict"]
    assert verdict["skill"] is None
    assert verdict["text"].startswith("Too little data")
    verdict = regression_run(market, [5, 100]).metrics["verdict"]
    assert verdict["skill"]
    assert "too little data for a verdict at 5 min" in verdict["text"]
