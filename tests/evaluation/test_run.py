"""Saved runs: those of earlier releases open whole, and damaged ones are named."""

import json
import shutil
from pathlib import Path

import numpy as np
import polars as pl
import pytest

from tapecast import InputError, Run, backtest, simulate_bars, write_report
from tapecast.cli.printing import print_scores
from tapecast.evaluation import assembly
from tapecast.evaluation.scoring.scores import compute_metrics
from tapecast.report import figures
from tests.evaluation.cheap_runs import make_run

STORED = Path(__file__).parents[1] / "stored" / "format-1" / "run"


def test_a_format_1_run_opens_whole_and_is_traded_and_reported(tmp_path):
    run, saved = Run.load(STORED), json.loads((STORED / "metrics.json").read_bytes())
    assert run.metrics["scores"] == saved["scores"]
    assert run.details == json.loads((STORED / "details.json").read_bytes())
    assert (run.settings["entry"], run.settings["models"]["ridge"]["penalty"]) == ("close", 0.05)

    again = compute_metrics(run.forecasts, run.quotes, run.settings)["scores"][1]
    figures = saved["scores"][1]["by_seed"]["ridge"]
    del figures["tradable_rank_ic"]  # it was from the next open
    assert {name: again[name] for name in figures} == pytest.approx(figures)

    summary = backtest(
        run, "none", top=1, fill="open"
    ).summary  # as the release traded it, but for a cash buffer
    assert summary["results"][0]["fills"] == 47
    assert summary["results"][0]["net"]["return_percent"] == pytest.approx(14.5, abs=0.5)
    assert summary["buy_and_hold"]["return_percent"] == pytest.approx(-14.595329)
    write_report(run, tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text("utf-8")
    assert f"<h1>{saved['verdict']['headline']}" in page
    assert "4.87%" in page


def test_a_format_2_run_opens_whole_and_is_traded():
    folder = STORED.parents[1] / "format-4" / "run"
    run, saved = Run.load(folder), json.loads((folder / "metrics.json").read_bytes())
    assert run.metrics == saved
    assert run.forecasts.equals(pl.read_parquet(folder / "forecasts.parquet"))
    assert backtest(run, "none", top=1).summary["results"][0]["fills"] > 0


def edited(change):
    def damage(file):
        document = json.loads(file.read_bytes())
        change(document)
        file.write_text(json.dumps(document))

    return damage


def rewritten(change):
    return lambda file: change(pl.read_parquet(file.read_bytes())).write_parquet(file)


@pytest.mark.parametrize(
    ("name", "damage"),
    [
        *((file.name, Path.unlink) for file in sorted(STORED.iterdir()) if file.name != "run.json"),
        *(
            (file.name, lambda file: file.write_bytes(file.read_bytes()[:90]))
            for file in sorted(STORED.iterdir())
        ),
        *((file.name, lambda file: file.write_text("[]")) for file in sorted(STORED.glob("*.json"))),
        ("run.json", edited(lambda settings: settings.pop("kind"))),
        ("run.json", edited(lambda settings: settings.update(step_ms=0))),
        ("run.json", edited(lambda settings: settings.update(format="1"))),
        ("run.json", edited(lambda settings: settings.update(entry="noon"))),
        ("metrics.json", edited(lambda metrics: metrics["verdict"].update(horizon="7"))),
        ("details.json", edited(lambda details: details["fits"][1].pop("curve"))),
        ("details.json", edited(lambda details: details["reading"].update(suspects=[{}]))),
        ("forecasts.parquet", rewritten(lambda table: table.drop("actual"))),
        ("forecasts.parquet", rewritten(lambda table: table.clear())),
        ("quotes.parquet", rewritten(lambda table: table.cast({"close": pl.String}))),
    ],
)
def test_damage_to_any_file_is_named(tmp_path, name, damage):
    folder = shutil.copytree(STORED, tmp_path / "run")
    damage(folder / name)
    with pytest.raises(InputError, match=f"damaged .{name}"):
        Run.load(folder)


def test_a_flipped_bit_in_any_file_is_refused(tmp_path):
    run, folder = Run.load(STORED), tmp_path / "run"
    run.save(folder)
    rng, refused = np.random.default_rng(0), 0
    for file in sorted(folder.iterdir()):
        saved = file.read_bytes()
        for place in rng.integers(0, len(saved), 60 if file.name == "run.json" else 4):
            file.write_bytes(saved[:place] + bytes([saved[place] ^ 1 << place % 8]) + saved[place + 1 :])
            with pytest.raises(InputError, match=r"damaged|newer"):
                Run.load(folder)
            refused += 1
        file.write_bytes(saved)
    again = Run.load(folder)
    assert (refused, again.metrics, again.settings) == (76, run.metrics, run.settings)
    assert again.quotes.equals(run.quotes)


def test_a_format_1_run_that_was_called_a_leak_still_says_so(tmp_path):
    folder, headline = (
        shutil.copytree(STORED, tmp_path / "run"),
        "Likely a leak: the input x knows the outcome.",
    )
    assert Run.load(folder).leak is None
    edited(lambda metrics: metrics["verdict"].update(headline=headline, skill=None))(folder / "metrics.json")
    assert Run.load(folder).leak == headline


def test_a_run_of_a_newer_format_asks_for_an_upgrade(tmp_path):
    folder = shutil.copytree(STORED, tmp_path / "run")
    edited(lambda settings: settings.update(format=99, kind="new"))(folder / "run.json")
    with pytest.raises(InputError, match="newer tapecast"):
        Run.load(folder)


def test_a_run_is_short_to_print_and_gives_its_leaderboard_and_charts():
    run = Run.load(STORED)
    assert repr(run) == "Run(bars, 2020-06-10 to 2020-08-14, no-change, ridge: No model beats no-change.)"
    run.metrics["scores"][1]["model"] = "<b>"
    assert "<td>&lt;b&gt;</td><td>4.87 </td>" in run._repr_html_()
    best = run.leaderboard.row(0, named=True)
    assert (best["r2_percent"], best["r2_percent_low"]) == pytest.approx((4.865443, -16.949467))
    charts = figures(Run.load(STORED))
    assert charts["Rank IC as it built up"].data[0].y[-1] == pytest.approx(best["rank_ic"])
    assert not [
        title for title in charts if "CEEMDAN" in title or "95%" in title
    ]  # one model, and it is ridge


def test_stocks_models_are_listed_by_what_they_earn_and_not_by_r2_from_the_close():
    simulation = simulate_bars(stocks=12, days=300, signal=0.15)
    truth = np.nan_to_num(simulation.expected(1))
    blurred = (truth + np.random.default_rng(0).normal(0, 2 * truth.std(), truth.shape)) / 5
    board = make_run(simulation.market, {("blurred", 1): blurred, ("overstated", 1): 4 * truth}).leaderboard
    assert board["model"].to_list() == ["overstated", "blurred", "no-change"]
    assert board["long_short_bp"].is_sorted(descending=True)
    assert board["r2_percent"][0] < 0 < board["r2_percent"][1]


def test_importance_is_the_mean_over_fits_in_the_metrics_the_terminal_and_the_report(tmp_path, capsys):
    market = simulate_bars(stocks=2, days=40).market
    plain = make_run(market, {("m", 1): np.zeros((40, 3))})
    fit = Run.load(STORED).details["fits"][1]
    fits = [
        fit | {"model": name, "importance": {"a": 1.0, "mine": rise}}
        for name, rise in (("m", 2.0), ("m#2", 5.0))
    ]
    run = assembly.make_run(plain.forecasts, market, 0, 40, plain.settings, fits=fits)
    assert list(run.metrics["importance"]["m"].items()) == [("mine", 3.5), ("a", 1.0)]
    print_scores(run.metrics, run.settings, verbose=True)
    write_report(run, tmp_path / "report.html")
    assert "3.500" in capsys.readouterr().out
    assert "<td>mine</td><td>3.500</td>" in (tmp_path / "report.html").read_text("utf-8")
