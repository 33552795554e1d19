"""Saved runs: those of earlier releases open whole, and damaged ones are named."""

import json
import shutil
from pathlib import Path

import polars as pl
import pytest

from tapecast import InputError, Run, backtest, write_report
from tapecast.evaluation.scoring.scores import compute_metrics

STORED = Path(__file__).parents[1] / "stored" / "format-1" / "run"


def test_a_format_1_run_opens_whole_and_is_traded_and_reported(tmp_path):
    run, saved = Run.load(STORED), json.loads((STORED / "metrics.json").read_bytes())
    assert run.metrics["scores"] == saved["scores"]
    assert run.details == json.loads((STORED / "details.json").read_bytes())
    assert (run.settings["entry"], run.settings["models"]["ridge"]["penalty"]) == ("close", 0.05)

    again = compute_metrics(run.forecasts, run.quotes, run.settings)["scores"][1]
    figures = saved["scores"][1]["by_seed"]["ridge"]
    assert {name: again[name] for name in figures} == pytest.approx(figures)

    summary = backtest(run, "none").summary  # as the release traded it
    assert summary["results"][0]["fills"] == 47
    assert summary["results"][0]["net"]["return_percent"] == pytest.approx(14.548672)
    assert summary["buy_and_hold"]["return_percent"] == pytest.approx(-14.595329)
    write_report(run, tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text("utf-8")
    assert f"<h1>{saved['verdict']['headline']}" in page
    assert "4.87%" in page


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
        ("metrics.json", edited(lambda metrics: metrics["verdict"].update(horizon=7))),
        ("metrics.json", edited(lambda metrics: metrics["scores"][1].update(r2_percent="high"))),
        ("metrics.json", edited(lambda metrics: metrics["scores"][1]["vs_no_change"].update(interval=[1]))),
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


def test_a_run_of_a_newer_format_asks_for_an_upgrade(tmp_path):
    folder = shutil.copytree(STORED, tmp_path / "run")
    edited(lambda settings: settings.update(format=99, kind="new"))(folder / "run.json")
    with pytest.raises(InputError, match="newer tapecast"):
        Run.load(folder)
