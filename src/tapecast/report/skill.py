"""Sections on how much skill there is: overall, by horizon, by stock and by day."""

import numpy as np
import polars as pl

from tapecast.evaluation.leaderboard import interval, leaderboard, number, ranked_scores
from tapecast.evaluation.records import horizon_label
from tapecast.market.market import DAY_MS
from tapecast.report.context import ReportContext
from tapecast.report.parts import Chart, Section, Table
from tapecast.report.style import add_line, new_figure

MAX_NAMED = 30  # stocks or days along one axis
ROLLING_DAYS = 20
ROW_HEIGHT = 210
TESTS = {
    "vs_no_change": ("R² %", 2),
    "vs_baseline": ("R² %", 2),
    "rank_ic_vs_zero": ("Rank IC", 3),
    "rank_ic_vs_baseline": ("Rank IC", 3),
    "tradable_rank_ic_vs_zero": ("Tradable IC", 3),
}


def leaderboard_section(context: ReportContext) -> Section:
    horizons = ranked_scores(context.run.metrics)
    charts = [_intervals(context, "vs_no_change")]
    if "rank_ic_vs_zero" in context.best:
        charts.append(_intervals(context, "rank_ic_vs_zero"))
    if len(horizons) > 1:
        charts.append(_by_horizon(context))
    tables = [
        Table(
            f"Horizon {horizon_label(horizon, context.run.settings)}, {scores[0]['rows']:,} scored rows",
            leaderboard(scores),
            folded=horizon != context.horizon,
        )
        for horizon, scores in sorted(horizons.items(), key=lambda item: item[0] != context.horizon)
    ]
    return Section(
        "Leaderboard",
        [*charts, *tables, _tests(context)],
        "R² is the share of squared error removed from a forecast of no change, averaged over stocks. "
        "A star marks a figure above no-change, allowing for every model and horizon tried.",
    )


def breakdown_section(context: ReportContext) -> Section:
    by_symbol = [
        {"Stock": symbol, "Rows": f"{own['rows']:,}"}
        | {
            score["model"]: number(score["by_symbol"][symbol]["r2_percent"], ".2f")
            for score in context.scores
        }
        for symbol, own in context.best["by_symbol"].items()
    ]
    return Section(
        "Stocks and days",
        [_by_stock(context), *_by_day(context), Table("R² % per stock", by_symbol, folded=True)],
        f"Skill at {context.label} that comes from one stock or one day is unlikely to last.",
    )


def _intervals(context: ReportContext, test: str) -> Chart:
    measure, digits = TESTS[test]
    figure = new_figure(measure, height=max(90 + 28 * len(context.scores), ROW_HEIGHT), showlegend=False)
    for score in context.scores:
        estimate, ends = score[test]["estimate"], score[test]["interval"]
        figure.add_scatter(
            x=[estimate],
            y=[score["model"]],
            mode="markers",
            marker={"size": 11, "color": context.colour(score["model"])},
            error_x={"array": [ends[1] - estimate], "width": 0, "thickness": 2.5} if ends else None,
            hoverinfo="text",
            text=f"{estimate:.{digits}f} ({interval(score[test], digits)})",
        )
    figure.update_xaxes(rangemode="tozero", showgrid=True)
    figure.update_yaxes(
        type="category", range=[len(context.scores) - 0.5, -0.5], showgrid=False, ticksuffix=" "
    )
    ending = ", with 95% intervals" if context.best[test]["interval"] else ""
    return Chart(f"{measure.removesuffix(' %')} at {context.label}{ending}", figure)


def _by_horizon(context: ReportContext) -> Chart:
    figure = new_figure("Horizon", "R² %", xaxis_type="category", yaxis_rangemode="tozero", height=ROW_HEIGHT)
    for model in (score["model"] for score in context.shown):
        scores = [score for score in context.run.metrics["scores"] if score["model"] == model]
        figure.add_scatter(
            x=[horizon_label(score["horizon"], context.run.settings) for score in scores],
            y=[score["r2_percent"] for score in scores],
            name=model,
            line_color=context.colour(model),
            yhoverformat=".2f",
        )
    return Chart("Skill against horizon", figure)


def _tests(context: ReportContext) -> Table:
    rows = [
        {
            "Model": score["model"],
            "Horizon": horizon_label(score["horizon"], context.run.settings),
            "Measure": measure,
            "Against": test.get("baseline", "no-change"),
            "Lead": number(test["estimate"], f"+.{digits}f"),
            "95% interval": interval(test, digits),
            "Statistic": number(test["statistic"], ".2f"),
            "Corrected p": number(test["p_adjusted"], ".2g"),
        }
        for score in context.run.metrics["scores"]
        for name, (measure, digits) in TESTS.items()
        if (test := score.get(name))
    ]
    note = (
        "One-sided Diebold-Mariano tests with Newey-West errors and Holm's correction; a lead counts below "
        "p = 0.025. Intervals come from a block bootstrap and are not corrected."
    )
    return Table("Significance tests", rows, note, folded=True)


def _by_stock(context: ReportContext) -> Chart:
    best = context.best["by_symbol"]
    symbols = sorted(best, key=lambda symbol: -(best[symbol]["r2_percent"] or 0))
    named = len(symbols) <= MAX_NAMED
    figure = new_figure(y_title="R² %", xaxis_type="category", xaxis_showticklabels=named)
    for score in context.shown:
        r2 = [score["by_symbol"][symbol]["r2_percent"] for symbol in symbols]
        style = {
            "x": symbols,
            "y": r2,
            "name": score["model"],
            "marker_color": context.colour(score["model"]),
        }
        if named:
            figure.add_bar(**style)
        else:
            figure.add_scatter(**style, mode="markers", marker_size=4)
    figure.update_yaxes(hoverformat=".2f")
    positive = sum((own["r2_percent"] or 0) > 0 for own in best.values())
    note = f"{context.best['model']} is above no-change on {positive} of {len(best)}."
    return Chart("R² per stock, best first", figure, note, wide=True)


def _by_day(context: ReportContext) -> list[Chart]:
    """Each day's score, and the running sum that ends at the leaderboard's figure."""
    run, scoring = context.run, context.scoring
    ranked = "rank_ic_vs_zero" in context.best
    measure = "Rank IC" if ranked else "R² %"
    steps = pl.DataFrame({"timestamp": scoring.grid.times}).join(
        context.calendar, "timestamp", maintain_order="left"
    )
    days, starts = np.unique(steps["day"].to_numpy(), return_index=True)
    share = np.ones(len(steps)) / len(steps) if ranked else scoring.scale.per_step / 100

    daily, running = new_figure(y_title=measure), new_figure(y_title=measure)
    for score in context.shown:
        tallies = [scoring.tallies[seed] for seed in score["by_seed"]]
        added = np.mean(
            [one.series["rank_ic"] * share if ranked else one.gain.per_step for one in tallies], axis=0
        )
        per_day = pl.Series(np.add.reduceat(added, starts)) / pl.Series(np.add.reduceat(share, starts))
        style = {"name": score["model"], "marker_color": context.colour(score["model"])}
        if len(days) <= MAX_NAMED:
            daily.add_bar(
                x=[str(day)[5:] for day in days], y=per_day.to_numpy(), yhoverformat=".3~g", **style
            )
            daily.update_xaxes(type="category")
        else:
            smooth = per_day.fill_nan(0).rolling_mean(ROLLING_DAYS).to_numpy()
            add_line(daily, days, smooth, {"step_ms": DAY_MS}, line_width=1.5, **style)
        add_line(running, scoring.grid.times, added.cumsum(), run.settings, line_width=1.5, **style)
    name = measure.removesuffix(" %")
    return [
        Chart(f"{name} per day" + (f", mean of {ROLLING_DAYS}" if len(days) > MAX_NAMED else ""), daily),
        Chart(
            f"How the {name.replace('Rank', 'rank')} built up",
            running,
            "A steady climb is skill; one jump is one event.",
        ),
    ]
