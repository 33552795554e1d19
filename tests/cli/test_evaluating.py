import json
from datetime import datetime
from pathlib import Path

import polars as pl
import pytest
import torch

from tapecast import Run, simulate_bars, simulate_books
from tapecast.market import simulator

QUICK = ["--set", "steps=3", "--set", "members=1"]


def test_a_run_holds_forecasts_metrics_a_report_and_its_settings(tapecast, simulated):
    printed = tapecast("evaluate", simulated.bars, *QUICK, "--out", "run").out
    run = Run.load("run")
    assert all(name in printed for name in ("no-change", "ridge", "crossflow", "report.html"))
    assert {"model", "symbol", "timestamp", "horizon", "forecast", "price", "actual"} < set(
        run.forecasts.columns
    )
    assert run.forecasts["timestamp"].n_unique() == 90
    assert run.settings["models"]["crossflow"]["steps"] == 3
    assert run.settings["versions"]["torch"] == torch.__version__
    assert Path("run/report.html").stat().st_size > 0

    assert "--overwrite" in tapecast("evaluate", simulated.bars, "--out", "run", status=2).err
    tapecast("evaluate", simulated.bars, "--model", "no-change", "--out", "run", "--overwrite")
    assert list(Run.load("run").settings["models"]) == ["no-change"]
    assert Run.load("run").settings["fingerprint"] == run.settings["fingerprint"]


def test_split_options(tapecast, simulated):
    split = ["--test-from", "2020-11-02", "--test-to", "2020-11-13", "--train-days", 150, "--refit-every", 4]
    tapecast("evaluate", simulated.bars, "--model", "ridge", *split, "--out", "run")
    run = Run.load("run")
    fits = [fit for fit in run.details["fits"] if fit["model"] == "ridge"]
    assert [(fit["train_from"], fit["train_to"], fit["test_to"]) for fit in fits] == [
        ("2020-04-06", "2020-10-30", "2020-11-05"),
        ("2020-04-10", "2020-11-05", "2020-11-11"),
        ("2020-04-16", "2020-11-11", "2020-11-13"),
    ]
    assert run.forecasts["timestamp"].min() == datetime(2020, 11, 2)
    # The last test day's outcome lies past --test-to.
    assert run.forecasts.filter(run.forecasts["actual"].is_null())["timestamp"].unique().to_list() == [
        datetime(2020, 11, 13)
    ]


def test_several_horizons_as_json(tapecast, simulated):
    scores = json.loads(
        tapecast("evaluate", simulated.book, "--model", "ridge", "--horizon", "10,1m", "--json").out
    )["scores"]
    rows = {(score["model"], score["horizon"]): score["rows"] for score in scores}
    assert rows == {(name, h): 2 * 2 * (250 - 31 - h) for name in ("no-change", "ridge") for h in (10, 20)}


@pytest.mark.parametrize(
    ("options", "symbols"),
    [
        (["--market", "SIMX"], ["SIM0", "SIM1", "SIM2"]),
        (["--target", "SIM1,SIM2"], ["SIM1", "SIM2"]),
        (["--target", "SIM0", "--target", "SIMX"], ["SIM0", "SIMX"]),
    ],
)
def test_targets_and_the_index(tapecast, simulated, options, symbols):
    scores = json.loads(tapecast("evaluate", simulated.bars, "--model", "ridge", *options, "--json").out)[
        "scores"
    ]
    assert all(sorted(score["by_symbol"]) == symbols for score in scores)


def test_repeated_options_add_up(tapecast, simulated):
    options = ["--model", "ridge", "--model", "lightgbm", "--horizon", "1", "--horizon", "2,3", "--json"]
    scores = json.loads(tapecast("evaluate", simulated.bars, *options).out)["scores"]
    assert len({(score["model"], score["horizon"]) for score in scores}) == 3 * 3


def test_seeds(tapecast, simulated):
    command = ["evaluate", simulated.bars, "--model", "agkn/no-kernel", *QUICK, "--device", "cpu"]
    tapecast(*command, "--seeds", 2, "--out", "both")
    tapecast(*command, "--seed", 1, "--out", "second")
    both, second = Run.load("both").forecasts, Run.load("second").forecasts.filter(model="agkn/no-kernel")
    assert both.filter(model="agkn/no-kernel#2")["forecast"].equals(second["forecast"])
    assert not both.filter(model="agkn/no-kernel")["forecast"].equals(second["forecast"])


def test_set_overrides_the_config_which_overrides_the_recipe(tapecast, simulated):
    Path("my.toml").write_text(
        'epochs = 1\nmembers = 2\n[agkn]\nloss = "mae"\nwidth = 2\n[ridge]\npenalty = 3\n'
    )
    options = ["--recipe", "paper", "--config", "my.toml", "--set", "width=4", "--set", "agkn.members=1"]
    tapecast("evaluate", simulated.bars, "--model", "ridge,agkn", *options, "--out", "run")
    ridge, agkn = (Run.load("run").settings["models"][name] for name in ("ridge", "agkn"))
    assert (ridge["penalty"], ridge["members"]) == (3, 2)
    assert [agkn[key] for key in ("inputs", "epochs", "loss", "width", "members")] == [
        "windows",
        1,
        "mae",
        4,
        1,
    ]


@pytest.mark.parametrize("share", [0.5, 0.9])
def test_intervals_cover_their_share(tapecast, simulated, share):
    scores = json.loads(
        tapecast("evaluate", simulated.bars, "--model", "ridge", "--interval", share, "--json").out
    )
    assert all(score["interval_coverage"] == pytest.approx(share, abs=0.07) for score in scores["scores"])


@pytest.mark.parametrize("command", ["evaluate", "train", "audit"])
def test_reading_options_reach_the_reader(tapecast, simulated, command):
    bars = pl.read_csv(simulated.bars, try_parse_dates=True).filter(symbol="SIM0").drop("symbol")
    bars.with_columns(pl.col("timestamp").dt.strftime("%Y~%d~%m")).rename({"close": "final"}).write_csv(
        "odd.csv"
    )
    book = pl.read_parquet(simulated.book).filter(pl.col("timestamp").dt.day() == 6)
    book.with_columns(pl.col("timestamp").dt.strftime("%H:%M:%S")).write_csv("clock.csv")
    for file, options in {
        "odd.csv": ["--column", "close=final", "--symbol", "ODD", "--date-format", "%Y~%d~%m"],
        "clock.csv": ["--date", "2020-01-06", "--every", "1s"],
    }.items():
        common = [command, file, "--model", "no-change", "--horizon", 1, "--json"]
        common += ["--out", f"model-{file}"] if command == "train" else []
        tapecast(*common, status=2)
        printed = tapecast(*common, *options).out
        assert command == "audit" or ("ODD" if file == "odd.csv" else "SIM1") in printed


MISTAKES = [
    ("bars", ["--model", "fdg-trans"], "takes order books"),
    ("book", ["--model", "agkn"], "takes bars"),
    ("bars", ["--model", "oracle"], "no model 'oracle'"),
    ("bars", ["--model", "agkn/no-such"], "no variant"),
    ("bars", ["--set", "speed=1"], "no setting 'speed'"),
    ("bars", ["--set", "steps=many"], "steps=many"),
    ("bars", ["--set", "agkn.steps=1"], "not among the models"),
    ("bars", ["--set", "steps"], "KEY=VALUE"),
    ("bars", ["--config", "absent.toml"], "absent.toml"),
    ("bars", ["--recipe", "mine"], "no recipe"),
    ("bars", ["--target", "AAPL"], "no symbol 'AAPL'"),
    ("bars", ["--market", "SPX"], "no symbol 'SPX'"),
    ("bars", ["--market", "SIMX", "--target", "SIMX"], "both"),
    ("bars", ["--interval", "80"], "between 0 and 1"),
    ("bars", ["--device", "tpu"], "no --device"),
    ("bars", ["--seed", "-1"], "negative"),
    ("bars", ["--train-days", "5"], "Too few rows"),
    ("bars", ["--model", "agkn", "--set", "learning_rate=1e6"], "diverged"),
    ("book", ["--horizon", "1h"], "longest unbroken stretch has 250"),
    ("book", ["--horizon", "219"], "Too few rows"),
    ("empty", [], "empty"),
    ("no-close", [], "close"),
    ("text", [], "soon"),
]


@pytest.mark.parametrize("command", ["evaluate", "train"])
@pytest.mark.parametrize(("data", "options", "cause"), MISTAKES)
def test_a_mistake_exits_2_with_one_message_and_no_output(tapecast, simulated, command, data, options, cause):
    bars = pl.read_csv(simulated.bars, infer_schema=False)
    broken = {
        "empty": "",
        "no-close": bars.drop("close").write_csv(),
        "text": bars.with_columns(bars["close"].scatter(7, "soon")).write_csv(),
    }
    Path("data.csv").write_text(broken.get(data, ""))
    result = tapecast(command, getattr(simulated, data, "data.csv"), *options, "--out", "result", status=2)
    assert cause in result.err
    assert (result.out, len(result.err.splitlines())) == ("", 1)
    assert [path.name for path in Path().iterdir()] == ["data.csv"]


def test_an_unrelated_folder_is_never_replaced(tapecast, simulated):
    Path("thesis").mkdir()
    Path("thesis/draft.tex").write_text("mine")
    for command in ("evaluate", "train"):
        assert (
            "other files" in tapecast(command, simulated.bars, "--out", "thesis", "--overwrite", status=2).err
        )
    assert [path.name for path in Path("thesis").iterdir()] == ["draft.tex"]


def test_the_demo_says_that_it_is_simulated(tapecast, monkeypatch):
    monkeypatch.setattr(simulator, "simulate_books", lambda seed, **_: simulate_books(2, 3, 300, seed=seed))
    monkeypatch.setattr(simulator, "simulate_bars", lambda seed, **_: simulate_bars(4, 300, seed=seed))
    printed = tapecast("demo", *QUICK, "--set", "window=8", "--seed", 3, "--out", "demo").out
    assert all(
        words in printed for words in ("Simulated order books", "Simulated daily bars", "fdg-trans", "agkn")
    )
    assert all(Run.load(folder).settings["simulated"] for folder in ("demo", "demo/bars"))
    assert "--overwrite" in tapecast("demo", "--out", "demo", "--json", status=2).err
