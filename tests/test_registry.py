"""What every model must do. A new registry entry is covered by these with no further work."""

from functools import cache

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from tapecast import Forecaster, audit, evaluate, simulate_bars, simulate_books
from tapecast.models.registry import MODELS
from tests.small import EVERY_MODEL, EVERY_RECIPE, LEARNING_MODELS, small

KEY = ["timestamp", "symbol", "horizon"]
PRICES = pl.col("^.*price.*$", "^(open|high|low|close|last|prev_close)$")


@cache
def short_market(kind):
    return (simulate_books(stocks=2, days=3, steps=200) if kind == "book" else simulate_bars(3, 200)).market


@pytest.fixture
def _unscored(monkeypatch):
    """For tests that read only a run's forecasts."""
    monkeypatch.setattr("tapecast.evaluation.assembly.compute_metrics", lambda *_: {})


@pytest.fixture(scope="module")
def futures(tmp_path_factory):
    """Per kind: the first test day, a time after it, and files that agree only up to that time."""
    cases = {}
    for kind in ("book", "bars"):
        market, folder = short_market(kind), tmp_path_factory.mktemp(kind)
        first, cut = (800, 960) if kind == "book" else (150, 170)
        rows, later = market.steps(0, cut + 30).to_polars(), pl.col("timestamp") > market.times[cut].item()
        past, future = rows.filter(~later), rows.filter(later)
        other = pl.col("symbol") == "SIM0"
        newcomer = future.filter(other).with_columns(symbol=pl.lit("A-NEW"))
        changed = pl.concat(
            [past, future.with_columns(PRICES * pl.when(other).then(1.07).otherwise(1.0)), newcomer]
        )
        if kind == "bars":
            # A later split rescales the whole adjusted history.
            changed = changed.with_columns(
                PRICES * pl.when(pl.col("symbol") == "SIM1").then(0.5).otherwise(1.0)
            )
        for name, table in {"whole": rows, "removed": past, "changed": changed}.items():
            table.write_csv(folder / f"{name}.csv")
        cases[kind] = str(market.days[first]), market.times[cut].item(), folder
    return cases


@pytest.mark.usefixtures("_unscored")
@pytest.mark.parametrize(("name", "kind", "recipe"), EVERY_RECIPE)
def test_no_forecast_changes_with_the_future(name, kind, recipe, futures):
    first_day, cut, folder = futures[kind]

    label = "return" if kind == "bars" else "direction" if recipe == "default" else "smoothed"

    def forecasts(file):
        options = {"recipe": recipe, "label": label, "settings": small(name, kind)}
        options["explain"] = file == "whole.csv"  # which must change no forecast either
        run = evaluate(folder / file, name, horizon=[1, 5], test_from=first_day, **options)
        rows = run.forecasts.filter(pl.col("model") == name, pl.col("timestamp") <= cut)
        return rows.select(*KEY, "forecast", "lower", "upper", "^p_.*$").sort(KEY)

    whole = forecasts("whole.csv")
    assert whole["timestamp"].max() == cut
    assert ("p_up" in whole) == (kind == "book")
    assert name == "no-change" or whole["forecast"].std() > 0
    # Fewer rows make other batches, whose single precision sums differ by 1e-7 of a step's volatility.
    for file, rounding in (("removed.csv", 1e-11), ("changed.csv", 1e-12)):
        allowed = 1e-4 * whole["forecast"].std() + rounding
        assert_frame_equal(forecasts(file), whole, rel_tol=1e-5, abs_tol=allowed)


@pytest.mark.usefixtures("_unscored")
@pytest.mark.parametrize("name", ["ridge", "lightgbm", "crossflow", "agkn"])
def test_nor_does_a_walk_of_ranking_ensembles_with_gaps(name):
    market = simulate_bars(stocks=24, days=150).market
    day, symbol = pl.col("timestamp").rank("dense"), pl.col("symbol")
    rows = market.to_polars().with_columns(amount=pl.when(day % 17 != 1).then("amount"))
    rows, cut = rows.filter(~((symbol == "SIM3") & day.is_between(130, 143))), market.times[140].item()
    later = pl.col("timestamp") > cut
    changed = rows.with_columns(PRICES * pl.when(later & (symbol < "SIM2")).then(0.53).otherwise(0.5))
    options = {
        "test_from": str(market.days[120]),
        "refit_every": 15,
        "settings": small(name, "bars", members=2),
    }
    whole, *others = (
        evaluate(table, name, explain=False, **options)
        .forecasts.filter(~later, model=name)
        .select(*KEY, "forecast", "upper")
        for table in (rows, rows.filter(~later), changed)
    )
    for other in others:
        assert_frame_equal(other, whole, abs_tol=1e-4 * whole["forecast"].std())


@pytest.mark.parametrize(("name", "kind"), EVERY_MODEL)
def test_the_audit_passes(name, kind):
    result = audit(short_market(kind), name, cuts=1, horizon=5, settings=small(name, kind))
    assert result.passed
    assert result.compared > 0


@pytest.mark.parametrize(("name", "kind", "recipe"), EVERY_RECIPE)
def test_a_seed_and_a_saved_model_repeat_the_forecasts(name, kind, recipe, tmp_path):
    market = short_market(kind).steps(0, 800)

    def fitted(seed):
        return Forecaster(name, [1, 5], recipe=recipe, settings=small(name, kind), seed=seed).fit(market)

    recent = market.steps(len(market) - 80, len(market))
    model = fitted(1)
    forecasts = model.predict(recent, all=True)
    assert forecasts.select(pl.col("forecast", "lower", "upper").is_finite().all()).row(0) == (True,) * 3
    assert_frame_equal(fitted(1).predict(recent, all=True), forecasts, check_exact=True)
    model.save(tmp_path / "model")
    assert_frame_equal(
        Forecaster.load(tmp_path / "model").predict(recent, all=True), forecasts, check_exact=True
    )
    latest = forecasts.filter(pl.col("timestamp") == market.times[-1].item())
    assert_frame_equal(model.predict(recent), latest, check_row_order=False, abs_tol=1e-6)
    if MODELS[name].seeded:
        assert not np.array_equal(
            fitted(2).predict(recent).sort("symbol", "horizon")["forecast"], latest["forecast"]
        )


@cache
def simulation(kind, signal):
    if kind == "book":
        return simulate_books(stocks=3, days=7, steps=400, signal=signal, lead_lag=0)
    return simulate_bars(stocks=6, days=900, signal=signal, lead_lag=0)


# Attention over a whole window takes longer to find the last step.
SLOW_STARTERS = {
    "a-bilstm": {"steps": 250},
    "tlob": {"steps": 120, "width": 16, "window": 16, "learning_rate": 0.005},
}


def scored(name, kind, signal):
    settings = small(name, kind, steps=60, rounds=80, patience=None, window=10)
    settings |= {"learning_rate": 0.01} if "steps" in settings else {}
    settings |= SLOW_STARTERS.get(name, {}) if signal else {}
    options = {"horizon": 10} if kind == "book" else {"horizon": 1, "index": "SIMX"}
    run = evaluate(simulation(kind, signal).market, name, settings=settings, explain=False, **options)
    return next(score for score in run.metrics["scores"] if score["model"] == name), run


@pytest.mark.parametrize(("name", "kind"), LEARNING_MODELS)
def test_a_planted_signal_is_learned(name, kind):
    score, run = scored(name, kind, 0.5)
    planted = 100 * simulation(kind, 0.5).planted_r2(score["horizon"], run.forecasts["timestamp"])
    assert 0.4 * planted < score["r2_percent"] < planted + 2


@pytest.mark.parametrize(("name", "kind"), LEARNING_MODELS)
def test_no_skill_appears_without_a_signal(name, kind):
    score, run = scored(name, kind, 0.0)
    assert -3 < score["r2_percent"] < 1
    # Each verdict errs once in 40, so over all the models it takes Bonferroni's level.
    tests = [score[test] for test in ("vs_no_change", "rank_ic_vs_zero") if test in score]
    assert not run.metrics["verdict"]["skill"] or min(test["p_adjusted"] for test in tests) > 0.025 / len(
        LEARNING_MODELS
    )
