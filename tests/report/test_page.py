"""Open reports in headless Chromium, with no network."""

import shutil
from dataclasses import replace

import numpy as np
import plotly.graph_objects as go
import pytest

from tapecast.errors import InputError
from tapecast.market.simulator import simulate_bars, simulate_books
from tapecast.report import Chart, Section, Table, write_report
from tests.evaluation.cheap_runs import make_run, regression_run

HOSTILE = "</script><b>x"
QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]


@pytest.fixture(scope="module")
def open_page():
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if not chromium:
        pytest.skip("chromium is not on PATH")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=QUIET)

        def open_page(path, width):
            page, trouble = browser.new_page(offline=True, viewport={"width": width, "height": 900}), []
            page.on("console", lambda message: message.type == "error" and trouble.append(message.text))
            page.on("pageerror", lambda error: trouble.append(error))
            page.on("request", lambda request: request.url == path.as_uri() or trouble.append(request.url))
            page.goto(path.as_uri())
            page.wait_for_function("() => !document.querySelector('.chart:empty')")
            return page, trouble

        yield open_page
        browser.close()


def hostile_run(market, horizons):
    """A run with a fit, a graph and reading notes, in which one stock has a name that is markup."""
    market = replace(market, symbols=(HOSTILE, *market.symbols[1:]))
    run = regression_run(market, horizons)
    count = len(market.symbols)
    fit = {
        "model": "ridge",
        **dict.fromkeys(("train_from", "train_to", "test_from", "test_to"), "2020-01-06"),
        "curve": [{"step": step, "train_loss": 1 / step, "validation_loss": 2 / step} for step in (1, 2, 3)],
        "graph": {"symbols": list(market.symbols), "weights": np.eye(count)[::-1].tolist()},
    }
    reading = {
        "files": [f"/home/someone/{HOSTILE[-4:]}.csv"],
        "rows_read": 12_345,
        "set_aside": {"with a crossed book": 67},
        "adjustments": [f"{HOSTILE} was adjusted."],
        "suspects": [{"symbol": HOSTILE, "date": "2020-01-07", "return": -0.5}],
    }
    run.settings["models"]["ridge"]["decomposition"] = "ceemdan"
    return replace(run, details={"reading": reading, "fits": [fit]})


@pytest.mark.parametrize(
    ("simulate", "size", "horizons", "width"),
    [(simulate_books, (3, 4, 200), [5, 20], 1280), (simulate_bars, (6, 160), [1, 2], 390)],
)
def test_the_page_draws_offline_and_names_stay_text(open_page, tmp_path, simulate, size, horizons, width):
    run = hostile_run(simulate(*size).market, horizons)
    figure = go.Figure(go.Bar(x=[HOSTILE, "a"], y=[1, 2]))
    study = Section(
        "Study", [Table("Ablations", [{"Variant": HOSTILE, "MSE": 1 / 3}]), Chart("Extra", figure)]
    )
    write_report(run, tmp_path / "report.html", sections=[study])
    page, trouble = open_page(tmp_path / "report.html", width)

    assert trouble == []
    assert page.inner_text("h1") == run.metrics["verdict"]["headline"]
    text = page.inner_text("body")
    for expected in ("Simulated data", "12,345", "67 with a crossed book", "0.3333", "Market rules: generic"):
        assert expected in text
    assert "/home/someone" not in (tmp_path / "report.html").read_text("utf-8")
    titles = " ".join(page.locator("figure h3").all_inner_texts())
    for topic in (
        "horizon",
        "per stock",
        "per day",
        "deciles" if simulate is simulate_books else "quantile",
        "returns",
        "prices",
        *["After costs"] * (simulate is not simulate_books),  # these books make no trades
    ):
        assert topic in titles
    for topic in ("decomposition", "graph", "training curve", "Extra"):
        assert topic in titles
    marks = "path.js-line, path.point, .point path, .hm image"
    assert page.locator("figure", has=page.locator(marks)).count() == page.locator("figure").count()
    assert page.evaluate("document.documentElement.scrollWidth") <= width

    assert page.locator("b").count() == 0
    for title in ("R² per stock", "learned stock graph", "Extra"):
        assert HOSTILE in page.locator("figure", has_text=title).locator(".xtick text").all_text_contents()
    assert f"{HOSTILE} was adjusted." in text

    built_up = page.locator("figure", has_text="built up").locator(".chart")
    figure = "r2_percent" if simulate is simulate_books else "rank_ic"
    best = next(
        one for one in run.metrics["scores"][1::2] if one["horizon"] == run.metrics["verdict"]["horizon"]
    )
    assert built_up.evaluate("chart => chart._fullData[0].y.at(-1)") == pytest.approx(best[figure], rel=1e-5)


def test_a_million_forecasts_stay_under_10_mb(tmp_path):
    simulation = simulate_books(stocks=20, days=2, steps=2500)
    truth = np.nan_to_num(simulation.expected(100))
    run = make_run(simulation.market, {(f"m{n}", 100): truth / n for n in range(1, 5)})
    assert len(run.forecasts) >= 1_000_000
    write_report(run, tmp_path / "report.html")
    assert (tmp_path / "report.html").stat().st_size < 10_000_000


@pytest.mark.parametrize(
    ("market", "model", "verdict"),
    [
        (simulate_books(1, 1, 15).market, "m", "Too little data"),
        (simulate_bars(1, 3).market, "m", "Too little data"),
        (simulate_bars(40, 60).market, "m", "No model beats no-change"),
        (simulate_bars(2, 60).market, "no-change", "Nothing to compare"),
    ],
)
def test_thin_runs_still_get_a_page(tmp_path, market, model, verdict):
    write_report(make_run(market, {(model, 1): np.zeros(market.price.shape)}), tmp_path / "report.html")
    assert f"<h1>{verdict}" in (tmp_path / "report.html").read_text("utf-8")


def test_a_file_is_replaced_only_on_request(tmp_path):
    run, path = (
        make_run(simulate_bars(2, 60).market, {("no-change", 1): np.zeros((60, 3))}),
        tmp_path / "a.html",
    )
    path.write_text("mine")
    with pytest.raises(InputError, match="exists"):
        write_report(run, path)
    assert path.read_text() == "mine"
    write_report(run, path, overwrite=True)
    assert "<h1>" in path.read_text("utf-8")
