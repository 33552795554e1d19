"""Python takes what the commands take, and its results print briefly."""

import inspect
import re

import pandas as pd
import polars as pl
import pytest

import tapecast
from tapecast import Forecaster, backtest, evaluate, score, simulate_bars

MARKET = simulate_bars(stocks=4, days=200).market


def test_a_run_may_be_a_folder_and_options_may_be_text(tmp_path):
    run = evaluate(MARKET, "ridge", horizon="1d,2d", targets="SIM0,SIM1,SIM2", jobs=1)
    assert run.settings["targets"] == ["SIM0", "SIM1", "SIM2"]
    run.save(tmp_path / "run")
    typed = backtest(str(tmp_path / "run"), horizon="2d", models="ridge, no-change", neutral="volume,amount")
    listed = backtest(run, horizon=2, models=["ridge", "no-change"], neutral=["volume", "amount"])
    assert typed.summary == listed.summary
    assert re.fullmatch(r"Backtest\(\d+ days, generic, net: ridge \S+%, no-change \S+%\)", repr(typed))


def test_settings_come_from_a_file_and_may_name_their_model(tmp_path):
    (config := tmp_path / "tuned.toml").write_text("members = 2\n[ridge]\npenalty = 7.0\nmirror = false\n")
    chosen = {"config": config, "settings": {"mirror": True}}
    settings = Forecaster("Ridge", **chosen).check(MARKET).settings
    assert (settings.members, settings.penalty, settings.mirror) == (2, 7, True)
    assert evaluate(MARKET, "ridge", jobs=1, **chosen).settings["models"]["ridge"]["penalty"] == 7


def test_a_date_format_serves_whichever_file_needs_it(tmp_path):
    rows = MARKET.to_polars()
    scores = rows.select("timestamp", "symbol", score="volume").filter(pl.col("timestamp").dt.day() <= 12)
    spelled = pl.col("timestamp").dt.strftime("%d/%m/%Y")
    rows.write_csv(tmp_path / "bars.csv")
    scores.with_columns(spelled).write_csv(tmp_path / "outside.csv")
    expected = score(scores, MARKET).leaderboard
    assert expected["model"].to_list() == ["outside", "no-change"]
    for data in (tmp_path / "bars.csv", MARKET):
        found = score(tmp_path / "outside.csv", data, date_format="%d/%m/%Y").leaderboard
        assert found["rank_ic"].to_list() == pytest.approx(expected["rank_ic"].to_list())


def test_a_forecaster_prints_what_it_is():
    model = Forecaster("ridge", "1d,5d")
    assert repr(model) == "Forecaster(model: ridge, fitted: not yet)"
    model.fit(MARKET.to_polars().with_columns(pl.col("volume").alias("<b>")), features="<b>", train_days=150)
    assert f"horizons: 1, 5, entry: close, own inputs: <b>, trained to: {MARKET.days[-1]})" in repr(model)
    assert "<td>&lt;b&gt;</td>" in model._repr_html_()


@pytest.mark.parametrize(
    "function",
    [getattr(tapecast, name) for name in ("read", "evaluate", "score", "tune", "study", "audit", "backtest")]
    + [tapecast.write_report, Forecaster, Forecaster.fit, Forecaster.predict, Forecaster.stream],
)
def test_a_docstring_lists_every_argument(function):
    described = re.findall(r"^    (\w[\w, ]*):", inspect.getdoc(function), re.MULTILINE)
    arguments = set(inspect.signature(function).parameters) - {"self", "source"}
    assert set(", ".join(described).split(", ")) == arguments


def test_predict_names_a_stock_whose_data_has_ended_and_takes_holdings_as_a_series():
    rows, model = MARKET.to_polars(), Forecaster("ridge").fit(MARKET)
    ended = rows.filter((pl.col("symbol") != "SIM1") | (pl.col("timestamp") < MARKET.times[-3].item()))
    with pytest.warns(UserWarning, match="Left out, with no usable data on the last day, .*: SIM1"):
        assert "SIM1" not in model.predict(tapecast.read(ended))["symbol"]
    orders = [
        model.predict(MARKET, top=2, holdings=kind({"SIM0": 100}), cash=1e4) for kind in (dict, pd.Series)
    ]
    assert len(orders[0]) > 0
    assert orders[0].equals(orders[1])
