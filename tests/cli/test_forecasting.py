import json
import re
from datetime import datetime
from pathlib import Path

import polars as pl
import pytest

from tapecast import Forecaster
from tapecast.experiments import audit as audit_module
from tapecast.models.registry import MODELS


def test_predict_forecasts_from_the_very_last_row(tapecast, simulated):
    tapecast(
        "train", simulated.bars, "--model", "ridge", "--market", "SIMX", "--horizon", "1,5d", "--out", "model"
    )
    forecasts = json.loads(tapecast("predict", "model", simulated.bars, "--json", "--device", "cpu").out)
    last = pl.read_csv(simulated.bars, try_parse_dates=True).group_by("symbol").last()
    assert sorted((row["symbol"], row["horizon"]) for row in forecasts) == [
        (f"SIM{n}", h) for n in range(3) for h in (1, 5)
    ]
    for row in forecasts:
        bar = last.filter(symbol=row["symbol"]).row(0, named=True)
        assert (datetime.fromisoformat(row["timestamp"]), row["actual"]) == (bar["timestamp"], None)
        assert row["price"] == pytest.approx(bar["close"] * (1 + row["forecast"]))
        assert row["lower"] < row["forecast"] < row["upper"]
    assert f"{forecasts[0]['forecast']:+.3%}" in tapecast("predict", "model", simulated.bars).out


def test_predict_all_marks_the_training_rows(tapecast, simulated):
    pl.read_parquet(simulated.book).filter(pl.col("timestamp").dt.day() < 9).write_parquet("early.parquet")
    tapecast("train", "early.parquet", "--model", "ridge", "--horizon", "1m", "--out", "model")
    tapecast("predict", "model", simulated.book, "--all", "--out", "all.parquet")
    table = pl.read_parquet("all.parquet")
    assert len(table) == 2 * 8 * (250 - 31)
    last_trained = table["timestamp"].filter(table["timestamp"].dt.day() < 9).max()
    assert table["in_sample"].equals(table["timestamp"] < last_trained)
    assert "last 20 of 3,504" in tapecast("predict", "model", simulated.book, "--all").err

    assert "--overwrite" in tapecast("predict", "model", simulated.book, "--out", "all.parquet", status=2).err
    tapecast("predict", "model", simulated.book, "--out", "all.parquet", "--overwrite")
    assert (
        json.loads(tapecast("predict", "model", simulated.book, "--out", "last.csv", "--json").out)["rows"]
        == 2
    )
    assert pl.read_csv("last.csv")["forecast"].equals(pl.read_parquet("all.parquet")["forecast"])


def test_train_takes_every_option(tapecast, simulated):
    Path("my.toml").write_text("epochs = 2\n")
    options = ["--model", "AGKN", "--recipe", "paper", "--config", "my.toml", "--set", "width=2", "--seed", 4]
    options += [
        "--train-days",
        100,
        "--target",
        "SIM1",
        "--interval",
        0.5,
        "--device",
        "cpu",
        "--out",
        "model",
    ]
    summary = json.loads(tapecast("train", simulated.bars, *options, "--json").out)
    assert summary["trained_from"].startswith("2020-10-12")
    assert [summary["settings"][key] for key in ("inputs", "epochs", "width")] == ["windows", 2, 2]
    model = Forecaster.load("model")
    assert (
        model.options.seed,
        model.options.interval,
        model.predict(simulated.bars)["symbol"].to_list(),
    ) == (
        4,
        0.5,
        ["SIM1"],
    )
    tapecast("train", simulated.bars, *options, status=2)
    tapecast("train", simulated.bars, *options, "--overwrite")


def test_predict_reads_with_the_reading_options(tapecast, simulated):
    tapecast("train", simulated.book, "--model", "ridge", "--horizon", 5, "--out", "model")
    book = (
        pl.read_parquet(simulated.book)
        .filter(pl.col("timestamp").dt.day() == 9, symbol="SIM0")
        .drop("symbol")
    )
    book.with_columns(pl.col("timestamp").dt.strftime("%H:%M:%S")).rename({"bid_price_1": "top"}).write_csv(
        "a.csv"
    )
    book.with_columns(pl.col("timestamp").dt.strftime("%Y~%d~%m %H:%M:%S")).write_csv("b.csv")
    first = tapecast(
        "predict", "model", "a.csv", "--symbol", "X", "--date", "2020-01-09", "--column", "bid_price_1=top"
    )
    second = tapecast("predict", "model", "b.csv", "--symbol", "X", "--date-format", "%Y~%d~%m %H:%M:%S")
    assert first.out == second.out
    assert "X       2020-01-09 13:12" in first.out


def test_predict_refuses_data_that_the_model_cannot_serve(tapecast, simulated):
    tapecast(
        "train", simulated.book, "--model", "ridge", "--horizon", 5, "--target", "SIM0", "--out", "model"
    )
    book = pl.read_parquet(simulated.book)
    book.head(60).write_parquet("short.parquet")
    book.filter(symbol="SIM1").write_parquet("other.parquet")
    for data, cause in (
        (simulated.bars, "bars"),
        ("short.parquet", "32 unbroken"),
        ("other.parquet", "forecasts SIM0"),
    ):
        assert cause in tapecast("predict", "model", data, "--out", "out.csv", status=2).err
    assert "not a model" in tapecast("predict", "nowhere", simulated.book, status=2).err
    assert not Path("out.csv").exists()


def test_a_stock_that_stopped_early_is_pointed_out(tapecast, simulated):
    tapecast("train", simulated.bars, "--model", "ridge", "--out", "model")
    pl.read_csv(simulated.bars).head(-1).write_csv("ragged.csv")
    assert "SIMX" in tapecast("predict", "model", "ragged.csv").err


def test_models_lists_each_model_and_describes_each_setting(tapecast):
    assert all(name in tapecast("models").out for name in MODELS)
    listed = json.loads(tapecast("models", "--json").out)
    assert (listed["fdg-trans"]["data"], listed["fdg-trans"]["paper"]["epochs"]) == (["book"], 75)
    for name in MODELS:
        printed = tapecast("models", name).out
        assert all(key in printed for settings in listed[name]["settings"].values() for key in settings)
    assert "no model" in tapecast("models", "oracle", status=2).err


def test_audit_exits_1_only_on_a_leak(tapecast, simulated, monkeypatch):
    options = [
        "--cuts",
        2,
        "--test-from",
        "2021-01-04",
        "--target",
        "SIM1",
        "--market",
        "SIMX",
        "--horizon",
        "1,2",
    ]
    results = json.loads(
        tapecast("audit", simulated.bars, "--model", "ridge,no-change", *options, "--json").out
    )
    assert [(result["passed"], len(result["cuts"])) for result in results.values()] == [(True, 2)] * 2
    assert results["ridge"]["cuts"][0].startswith("2021-01-04")
    Path("my.toml").write_text("steps = 2\n")
    options = ["--recipe", "paper", "--config", "my.toml", "--set", "width=2", "--seed", 1, "--device", "cpu"]
    assert "No look-ahead" in tapecast("audit", simulated.bars, "--model", "agkn", "--cuts", 1, *options).out

    class Peeking(Forecaster):
        def forecast_rows(self, market, wanted):
            return super().forecast_rows(market, wanted).with_columns(forecast=pl.col("actual").fill_null(0))

    monkeypatch.setattr(audit_module, "Forecaster", Peeking)
    assert (
        "Look-ahead: the forecast for SIM0"
        in tapecast("audit", simulated.bars, "--model", "ridge", status=1).out
    )


@pytest.mark.parametrize("scale", [1e-7, 1e6])
def test_no_price_or_order_is_printed_with_an_exponent(tapecast, simulated, scale):
    bars = pl.read_csv(simulated.bars).with_columns(pl.col("open", "high", "low", "close", "amount") * scale)
    bars.write_parquet("bars.parquet")
    pl.DataFrame({"symbol": ["SIM1"], "shares": [0]}).write_csv("held.csv")
    tapecast("train", "bars.parquet", "--model", "ridge", "--set", "members=1", "--out", "model")
    orders = "--holdings", "held.csv", "--cash", 1e5 * scale, "--top", 1, "--rules", "none"
    for words in (["inspect"], ["predict", "model"], ["predict", "model", *orders]):
        printed = tapecast(*words, "bars.parquet").out
        assert "SIM" in printed
        assert not re.search(r"\de[+-]\d", printed)
