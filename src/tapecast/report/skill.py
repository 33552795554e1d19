"""Sections on how much skill there is: overall, by horizon, by stock, by day and by rank."""

import numpy as np
import polars as pl

from tapecast.evaluation import leaderboard as tables
from tapecast.evaluation.leaderboard import entry_price, interval
from tapecast.evaluation.records import horizon_label
from tapecast.evaluation.scoring.metrics import LONG_SHORT, METRICS, PAIRED, R2, RIVALS, Metric, lead_metric
from tapecast.presentation import Chart, Row, Section, Table, number
from tapecast.report.context import MAX_NAMED, ReportContext
from tapecast.report.style import add_dated_line, add_line, new_figure

ROLLING_DAYS = 20
_WORTH = (
    "Edge is what the strongest tenth of the forecasts earn from mid-price to mid-price, and pays only above "
    "their spread. Saving is what timing gains on an order that must be done within the horizon."
)
_TESTS = (
    "One-sided Diebold-Mariano tests with Newey-West errors and Holm's correction; a lead counts below "
    "p = 0.025, and a return on bars below 0.005. The intervals are not corrected for the number of models."
)


def leaderboard_section(context: ReportContext) -> Section:
    metrics, settings, lead = context.run.metrics, context.run.settings, lead_metric(context.best)
    parts: list[Chart | Table] = [Table("By horizon", tables.horizon_table(metrics, settings), _WORTH)]
    for horizon, scores in tables.ranked_scores(metrics).items():
        title = tables.leaderboard_title(scores, settings)
        parts.append(Table(title, tables.leaderboard(scores), folded=horizon != context.horizon))
        every = f"Every score at {horizon_label(horizon, settings)}"
        parts.append(Table(every, tables.leaderboard(scores, full=True), folded=True))
    parts.append(Table("Significance tests", _tests(context), _TESTS, folded=True))
    parts += [chart for metric in dict.fromkeys([lead, *PAIRED]) for chart in _intervals(context, metric)]
    by_horizon: dict[str, dict[str, float | None]] = {}
    for score in metrics["scores"]:
        by_horizon.setdefault(score["model"], {})[horizon_label(score["horizon"], settings)] = lead.of(score)
    parts += context.bars("Skill against horizon", by_horizon, lead.title)
    text = "R² is the share of no-change's squared error that is removed, averaged over stocks. "
    if lead is LONG_SHORT:
        text += "Long-short is what one unit long and one short earn over the horizon, spread by rank. "
    if settings["kind"] == "bars":
        text += f"Tradable figures start at {entry_price(metrics['tradable_entry'])}, and are before costs. "
    text += "A star marks a figure above zero, allowing for every model and horizon tried."
    return Section("Leaderboard", parts, text)


def breakdown_section(context: ReportContext) -> Section:
    best = context.r2_by_symbol
    by_symbol = {
        score["model"]: {symbol: R2.of(score["by_symbol"].get(symbol, {})) for symbol in best}
        for score in filter(R2.test_of, context.shown)
    }
    above = sum(r2 > 0 for r2 in best.values())
    note = f"{context.best['model']} is above no-change on {above} of {len(best)}."
    per_stock = context.bars("R² per stock, best first", by_symbol, R2.title, note, wide=True)
    parts: list[Chart | Table] = [*per_stock, *_by_day(context)]
    for score in context.run.metrics["scores"]:
        if score["model"] == context.best["model"] and len(best) > 1:
            title = f"{score['model']} by stock at {horizon_label(score['horizon'], context.run.settings)}"
            parts.append(Table(title, tables.stock_table(score), folded=True))
    text = f"Skill at {context.label} that comes from one stock or one day is unlikely to last."
    return Section("Stocks and days", parts, text if parts else "")


def ranking_section(context: ReportContext) -> Section:
    found = {score["model"]: score["diagnostics"] for score in context.scores if "diagnostics" in score}
    if not found:
        return Section("Ranking")
    settings = context.run.settings
    fifths = {
        model: dict(zip("12345", one["quantile_returns_bp"], strict=True)) for model, one in found.items()
    }
    decay = {
        model: {horizon_label(int(held), settings): ic for held, ic in one["decay"].items()}
        for model, one in found.items()
    }
    years = {model: one["by_year"] for model, one in found.items()}
    groups = {model: one["by_group"] for model, one in found.items()}
    turnover = [
        {
            "Model": model,
            "Rank autocorrelation": number(one["rank_autocorrelation"], ".3f"),
            "Top fifth replaced": number(one["quantile_turnover"][-1], ".1%"),
            "Bottom fifth replaced": number(one["quantile_turnover"][0], ".1%"),
        }
        for model, one in found.items()
    ]
    in_fifths = f"Each step's stocks in fifths, lowest forecast first, over {context.label}, less their mean."
    parts: list[Chart | Table] = [
        *context.bars("Return by quantile", fifths, "Return, bp", in_fifths),
        *context.bars(
            "Rank IC by holding period", decay, "Rank IC", "A signal that lasts needs less trading."
        ),
        *context.bars("Rank IC by year", years, "Rank IC"),
        *context.bars(f"Rank IC within each {settings['groups']}", groups, "Rank IC"),
        Table(f"Turnover after {context.label}", turnover),
        Table("Rank IC by group", tables.by_model_table("Group", groups), folded=True),
    ]
    entry = entry_price(context.run.metrics["tradable_entry"])
    return Section("Ranking", parts, f"Returns start at {entry}, and are before costs.")


def _intervals(context: ReportContext, metric: Metric) -> list[Chart]:
    """Where there are models to set side by side."""
    tests = {
        one["model"]: test for one in context.scores if (test := metric.test_of(one)) and test["interval"]
    }
    figure = new_figure(metric.title, height=max(90 + 28 * len(tests), 210), showlegend=False)
    for model, test in tests.items():
        figure.add_scatter(
            x=[test["estimate"]],
            y=[model],
            mode="markers",
            marker={"size": 11, "color": context.colour(model)},
            error_x={"array": np.diff(test["interval"] or []) / 2, "width": 0, "thickness": 2.5},
            hoverinfo="text",
            text=f"{test['estimate']:{metric.style}} ({interval(test, metric.style)})",
        )
    figure.update_xaxes(rangemode="tozero", showgrid=True)
    figure.update_yaxes(type="category", range=[len(tests) - 0.5, -0.5], showgrid=False, ticksuffix=" ")
    return [Chart(f"{_name(metric)} at {context.label}, with 95% intervals", figure)] * (len(tests) > 1)


def _tests(context: ReportContext) -> list[Row]:
    return [
        {
            "Model": score["model"],
            "Horizon": horizon_label(score["horizon"], context.run.settings),
            "Measure": metric.title,
            "Against": test.get("baseline", "no-change"),
            "Lead": number(test["estimate"], f"+{metric.style}"),
            "95% interval": interval(test, metric.style),
            "Statistic": number(test.get("statistic"), ".2f"),
            "Corrected p": number(test["p_adjusted"], ".4f"),
        }
        for score in context.run.metrics["scores"]
        for metric in METRICS
        for against in ("zero", *RIVALS)
        if (test := metric.test_of(score, against))
    ]


def _by_day(context: ReportContext) -> list[Chart]:
    """Each day's score, and the running sum that ends at the leaderboard's figure."""
    metric, times = context.daily_metric, context.tallies.panel.times
    steps = pl.DataFrame({"timestamp": times}).join(context.calendar, "timestamp", maintain_order="left")
    days, starts = np.unique(steps["day"].to_numpy(), return_index=True)
    smoothed, running = new_figure(y_title=metric.title), new_figure(y_title=metric.title)
    daily: dict[str, dict[str, float | None]] = {}
    found = context.tallies.evidence(metric)
    for model in (score["model"] for score in context.shown if score["model"] in found):
        evidence = found[model]
        style = {"name": model, "line": {"color": context.colour(model), "width": 1.5}}
        added, weight = (pl.Series(np.add.reduceat(one, starts)) for one in (evidence.added, evidence.weight))
        daily[model] = dict(zip(map(str, days), (added / weight).fill_nan(0), strict=True))
        mean = added.rolling_sum(ROLLING_DAYS) / weight.rolling_sum(ROLLING_DAYS)
        add_dated_line(smoothed, days, mean.to_numpy(), **style)
        add_line(running, times, evidence.added.cumsum(), context.run.settings, **style)
    title, note = f"{_name(metric)} per day", "A steady climb is skill; one jump is one event."
    charts = [Chart(f"{title}, mean of {ROLLING_DAYS}", smoothed)]
    if len(days) <= MAX_NAMED:
        charts = context.bars(title, daily, metric.title)
    return charts + [Chart(f"{_name(metric)} as it built up", running, note)] * (len(times) > 1)


def _name(metric: Metric) -> str:
    return metric.title.removesuffix(" %").removesuffix(" bp")
