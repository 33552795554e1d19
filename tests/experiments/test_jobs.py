"""However an evaluation is cut into jobs and parts, its results are those of the whole."""

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from tapecast import Forecaster, Run, backtest, evaluate, simulate_bars, simulate_books
from tapecast.evaluation.backtest import books
from tapecast.evaluation.scoring import tallies
from tapecast.market.simulator import INDEX
from tapecast.market.store import store
from tapecast.report import write_report

BOOKS = simulate_books(stocks=3, days=6, steps=220, signal=0.5).market
BARS = simulate_bars(stocks=4, days=300).market
ONE_MEMBER = {"members": 1}


def leaves(document, path=()):
    if not isinstance(document, dict | list):
        return {path: document}
    items = document.items() if isinstance(document, dict) else enumerate(document)
    return {place: leaf for key, item in items for place, leaf in leaves(item, (*path, key)).items()}


def test_a_run_in_small_parts_on_disk_is_the_run_in_memory(tmp_path, monkeypatch):
    options = {
        "horizon": "5,20",
        "test_from": str(BOOKS.days[1000]),
        "refit_every": 3,
        "settings": ONE_MEMBER | {"calibrate": False},  # so that forecasts are large enough to trade
    }
    whole = evaluate(BOOKS, "ridge", **options)
    traded = backtest(whole, "none", horizon=20)
    monkeypatch.setattr("tapecast.market.store._PIECE_ROWS", 1)
    monkeypatch.setattr(tallies, "ROWS_AT_ONCE", 1)
    monkeypatch.setattr(tallies, "_FEWEST_CELLS", 200)
    monkeypatch.setattr(books, "CELLS_AT_ONCE", 1)
    stored = store([BOOKS], tmp_path / "market")
    parts = evaluate(stored, "ridge", resume=tmp_path / "work", **options)
    parts.write(tmp_path)
    write_report(parts, tmp_path / "report.html")
    in_groups = backtest(parts, "none", horizon=20)

    assert len(list(tmp_path.glob("work/jobs/*/*.parquet"))) == 4  # one per test day
    assert not {"forecasts", "quotes"} & set(vars(parts))  # neither table was ever loaded whole
    assert_frame_equal(Run.load(tmp_path).forecasts, whole.forecasts, abs_tol=1e-15)
    assert_frame_equal(Run.load(tmp_path).quotes, whole.quotes)
    assert leaves(parts.metrics) == pytest.approx(leaves(whole.metrics))
    assert leaves(in_groups.summary) == pytest.approx(leaves(traded.summary))
    assert len(traded.fills) > 10
    assert_frame_equal(in_groups.fills, traded.fills)


@pytest.mark.parametrize("inputs", ["own", "market"])
def test_each_stock_with_a_model_of_its_own_is_a_job(inputs):
    settings = {"pooling": "each", "inputs": inputs} | ONE_MEMBER
    table = BARS.to_polars().filter((pl.col("symbol") != "SIM3") | (pl.col("timestamp") > BARS.times[250]))
    run = evaluate(table, "ridge", index=INDEX, settings=settings)
    assert [fit.get("symbol") for fit in run.details["fits"]] == [None, "SIM0", "SIM1", "SIM2"]
    assert not run.failures

    alone = Forecaster("ridge", targets="SIM1", index=INDEX, settings=settings)
    expected = alone.fit(table.filter(pl.col("timestamp") < BARS.times[210])).predict(table, all=True)
    found = run.forecasts.filter(model="ridge", symbol="SIM1")
    assert_frame_equal(found, expected.filter(~pl.col("in_sample")).drop("in_sample")[1:])


def test_attention_is_the_graph_at_each_test_step():
    options = {"targets": ["SIM0", "SIM2"], "recipe": "paper", "settings": {"epochs": 1}}
    # One stock's last training bar lies far back, which a model of price levels is tied to.
    table = BARS.to_polars().filter((pl.col("symbol") != "SIM3") | (pl.col("timestamp") < BARS.times[50]))
    fit = evaluate(table, "agkn", **options).details["fits"][1]
    graph = (
        Forecaster("agkn", **options).fit(table.filter(pl.col("timestamp") < BARS.times[210])).graph(table)
    )

    attention = fit["attention"]
    assert attention["symbols"] == list(BARS.symbols)
    np.testing.assert_array_equal(np.array(attention["times"], "datetime64[ms]"), BARS.times[210:])
    assert list(attention["rows"]) == options["targets"]
    np.testing.assert_allclose(attention["rows"]["SIM2"], graph[210:, 2], atol=1e-4)
    np.testing.assert_allclose(fit["graph"]["weights"], graph[150:210].mean(0), atol=1e-4)
    assert "attention" not in evaluate(BARS, "agkn", settings={"steps": 1}).details["fits"][1]
