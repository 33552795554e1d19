import json
import re
from statistics import geometric_mean

import numpy as np
import polars as pl
import pytest
import typer
from typer.testing import CliRunner

import tapecast
from tapecast.cli.evaluating import study
from tapecast.cli.options import expanded
from tapecast.errors import InputError
from tapecast.evaluation.papers import AGKN, FDG_TRANS, REFERENCES
from tapecast.evaluation.run import Run
from tapecast.market.simulator import INDEX, simulate_bars, simulate_books

BARS = simulate_bars(stocks=3, days=160).market
BOOKS = simulate_books(stocks=2, days=3, steps=180).market
TARGET = BARS.symbols[1]
SMALL = "--set width=4 --set crossflow.steps=2 --set crossflow.members=1"


def command(paper, data, words):
    app = typer.Typer()
    app.command()(expanded(study))
    runner = CliRunner(env={"COLUMNS": "80"})
    return runner.invoke(app, [paper, str(data), *f"{SMALL} {words}".split()], catch_exceptions=False).stdout


def charts(folder):
    page = (folder / "report.html").read_text("utf-8")
    found = re.findall(r'<h3>([^<]*)</h3>\s*<div class="chart".*?json">(.*?)</script>', page, re.DOTALL)
    return {title: json.loads(figure) for title, figure in found}


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("study")
    BARS.to_polars().write_parquet(folder / "bars.parquet")
    BOOKS.to_polars().write_parquet(folder / "books.parquet")
    return folder


@pytest.fixture(scope="module")
def books(files):
    words = (
        f"--out {files / 'books'} --horizon 30s --set steps=4 --set batch=8 --set window=16 --set trials=2"
    )
    return command("fdg-trans", files / "books.parquet", f"{words} --model tlob --model mhf"), Run.load(
        files / "books"
    )


@pytest.fixture(scope="module")
def bars(files):
    (files / "short.toml").write_text("epochs = 2\nbatch = 100\n")
    words = (
        f"--out {files / 'bars'} --recipe paper --config {files / 'short.toml'} --seeds 2 --seed 7 --json "
        f"--market {INDEX} --target {TARGET} --test-from {BARS.days[110]} --test-to {BARS.days[150]} "
        "--train-days 100 --device cpu --jobs 1 --interval 0.5"
    )
    return json.loads(command("agkn", files / "bars.parquet", words)), Run.load(files / "bars")


def test_every_network_of_a_study_has_the_same_budget_and_inputs(books):
    _, run = books
    rows, networks = run.metrics["study"]["rows"], [*FDG_TRANS.networks, "tlob"]
    assert set(rows) == {*networks, *REFERENCES}
    assert {rows[name]["steps"] for name in networks} == {4}
    settings = run.settings["models"]
    assert {(settings[name]["batch"], settings[name]["inputs"]) for name in networks} == {(8, "fields")}
    assert (rows["crossflow"]["steps"], settings["crossflow"]["inputs"]) == (2, "market")


def test_tables_hold_figures_that_follow_from_the_forecasts_beside_the_papers(books):
    printed, run = books
    error = 100 * (pl.col("forecast") - pl.col("actual"))
    r2 = 100 * (1 - (error**2).sum() / ((100 * pl.col("actual")) ** 2).sum())
    stocks = (
        run.forecasts.filter(model="mhf")
        .drop_nulls("actual")
        .group_by("symbol")
        .agg(r2=r2, mse=(error**2).mean(), mae=error.abs().mean())
    )
    (line,) = [" ".join(line.split()) for line in printed.splitlines() if line.startswith("mhf")]
    mean = stocks.mean().row(0, named=True)
    assert f"{mean['r2']:.2f} ± {stocks['r2'].std():.2f} 1.29 {mean['mse']:.4f} {mean['mae']:.4f}" in line
    assert all(title in printed for title in (*FDG_TRANS.tables, *(claim.text for claim in FDG_TRANS.claims)))
    assert "…" not in printed


def test_the_report_on_books_has_the_papers_figures(books, files):
    titles = [title for title in charts(files / "books") if title.startswith("Figure")]
    assert titles == [
        "Figure 6: training on all stocks",
        *(f"Figure 7: 180 mid-prices of {symbol}" for symbol in BOOKS.symbols),
    ]
    assert "2.88 ± 0.17" in (files / "books" / "report.html").read_text("utf-8")


def test_the_paper_recipe_gives_panels_and_single_stocks_the_same_steps(bars):
    metrics, run = bars
    # 90 training days, in batches of 100 windows over 4 symbols, twice.
    assert {metrics["study"]["rows"][name]["steps"] for name in AGKN.networks} == {8}
    assert {run.settings["models"][name]["inputs"] for name in AGKN.networks} == {"windows"}


@pytest.mark.parametrize("recipe", ["default", "paper"])
def test_equal_epochs_are_equal_steps_with_late_listings_and_an_index(recipe):
    late = pl.col("symbol").is_in(BARS.symbols[1:3]) & (pl.col("timestamp").dt.date() < BARS.days[70].item())
    settings = {"width": 2, "epochs": 1, "batch": 24, "crossflow.steps": 1, "crossflow.members": 1}
    run = tapecast.study(
        "agkn", BARS.to_polars().filter(~late), index=INDEX, recipe=recipe, explain=False, settings=settings
    )
    steps = [run.metrics["study"]["rows"][name]["steps"] for name in AGKN.networks]
    assert 15 <= min(steps) <= max(steps) <= min(steps) + 1  # about 100 days, six at a time


def test_options_reach_the_run(bars):
    metrics, run = bars
    assert metrics == run.metrics
    expected = {"targets": [TARGET], "market": [INDEX], "seed": 7, "seeds": 2, "train_days": 100}
    assert {name: run.settings[name] for name in expected} == expected
    assert run.settings["interval"] == 0.5
    assert (run.settings["test_from"], run.settings["test_to"]) == (str(BARS.days[110]), str(BARS.days[150]))


def test_price_errors_and_leads_follow_from_the_forecasts(bars):
    metrics, run = bars
    outcome = BARS.price[111:151, 1]  # no outcome reaches past --test-to

    def errors(*labels):
        return [
            np.mean((run.forecasts.filter(model=label)["price"].to_numpy()[:-1] - outcome) ** 2)
            for label in labels
        ]

    own, rival = errors("agkn", *(f"agkn#{n}" for n in range(2, 6))), errors("lstnet", "lstnet#2")
    row = metrics["study"]["rows"]["lstnet"]
    assert row["price_mse"]["mean"] == pytest.approx(np.mean(rival))
    assert row["price_mse"]["sd_over_seeds"] == pytest.approx(np.std(rival, ddof=1))
    lead = 100 * (geometric_mean(rival) - geometric_mean(own)) / errors("no-change")[0]
    assert row["lead"]["estimate"] == pytest.approx(lead)


def test_the_report_on_bars_has_prices_and_attention(bars, files):
    drawn = charts(files / "bars")
    assert all(f"Figure 4: {name} on {TARGET}" in drawn for name in AGKN.networks)
    actual = drawn[f"Figure 4: agkn on {TARGET}"]["data"][0]
    assert actual["x"] == BARS.days[111:151].astype(str).tolist()
    (attention,) = drawn[f"Figure 5: whom {TARGET} attends to"]["data"]
    assert (attention["y"], len(attention["x"])) == (list(BARS.symbols), 41)


def test_a_report_written_later_keeps_the_study(bars, files, tmp_path):
    tapecast.write_report(bars[1], tmp_path / "report.html")
    assert charts(tmp_path) == charts(files / "bars")


def test_python_gives_the_study_that_the_command_does_from_a_file_with_its_own_dates(tmp_path):
    table = BARS.to_polars().with_columns(pl.col("timestamp").dt.strftime("%d|%m|%Y"))
    table.write_csv(tmp_path / "bars.csv")
    printed = command("agkn", tmp_path / "bars.csv", "--date-format %d|%m|%Y --set steps=2 --json")
    settings = {"width": 4, "steps": 2, "crossflow.steps": 2, "crossflow.members": 1}
    assert json.loads(printed)["study"] == tapecast.study("agkn", BARS, settings=settings).metrics["study"]


def test_an_interrupted_study_goes_on_from_its_finished_fits(files, tmp_path, monkeypatch):
    from tapecast.models.torch import estimator as networks

    trained, train = [], networks.train

    def interrupted_once(name, *arguments):
        trained.append(name)
        if trained.count("lstnet") == 1:
            raise KeyboardInterrupt
        return train(name, *arguments)

    monkeypatch.setattr(networks, "train", interrupted_once)
    words = f"--out {tmp_path / 'run'} --set steps=2 --refit-every 30"
    command("agkn", files / "bars.parquet", words)
    assert not (tmp_path / "run").exists()
    command("agkn", files / "bars.parquet", words)
    assert (trained.count("agkn"), trained.count("lstnet")) == (10, 3)  # two folds; agkn has five seeds
    with pytest.raises(InputError, match="--overwrite"):
        command("agkn", files / "bars.parquet", words)


@pytest.mark.parametrize(
    ("paper", "words", "message"),
    [
        ("deeplob", "", "fdg-trans or agkn"),
        ("fdg-trans", "", "study agkn"),
        ("agkn", "--horizon 1,2", "one --horizon"),
        ("agkn", "--model tlob", "order books"),
        ("agkn", "--set penalty=1", "penalty"),
        ("agkn", "--set kernel=false", "rows vary kernel"),
        ("agkn", "--set agkn/no-kernel.graph=false", "rows vary graph"),
        ("agkn", "--recipe fast", "recipe"),
        ("agkn", "--target NONE", "NONE"),
        ("agkn", "--jobs 0", "--jobs"),
        ("agkn", "--column close=Settle", "Settle"),
        ("agkn", "--symbol ACME", "--symbol"),
        ("agkn", "--date soon", "--date"),
        ("agkn", "--jobs 2 --cluster inproc://unused", "--cluster"),
        ("agkn", "--every 1m", "--every"),
    ],
)
def test_a_mistake_is_named_and_leaves_nothing(files, tmp_path, paper, words, message):
    with pytest.raises(InputError, match=message):
        command(paper, files / "bars.parquet", f"--out {tmp_path / 'run'} {words}")
    assert not list(tmp_path.iterdir())
