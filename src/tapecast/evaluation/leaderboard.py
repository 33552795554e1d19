"""Scores as text, shared by the verdict, the terminal and the report."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, cast

import polars as pl

from tapecast.evaluation.panel import NO_CHANGE
from tapecast.evaluation.records import Comparison, Metrics, RunSettings, Score, Verdict, horizon_label
from tapecast.evaluation.scoring.metrics import (
    EDGE,
    IN_INTERVAL,
    IN_QUANTILES,
    LOG_LOSS,
    LONG_SHORT,
    METRICS,
    PINBALL,
    R2,
    RANK_IC,
    SAVING,
    SPREAD,
    TIMING,
    CrossSection,
    Metric,
    lead_metric,
)
from tapecast.labels.direction import CLASSES
from tapecast.presentation import MISSING, Row, number

MOST_COLUMNS = 8
MOST_VERDICT_NOTES = 4
MOST_STOCKS, MOST_INPUTS = 15, 10


def interval(comparison: Comparison | None, style: str) -> str:
    return number(comparison and comparison["interval"], style)


def entry_price(entry: str) -> str:
    """`next-open` as `the next open`."""
    return f"the {entry.replace('-', ' ').replace('vwap', 'VWAP')}"


def ranked_scores(metrics: Metrics) -> dict[int, list[Score]]:
    """The scores of each horizon, by long-short return or else R². Any without it follow, by rank IC."""

    def order(score: Score) -> tuple[int, int, float]:
        figure = lead.of(score)
        tier = 1 if figure is None else 2 if score["model"] == NO_CHANGE and unitless_only else 0
        return score["horizon"], tier, -((RANK_IC.of(score) or 0) if figure is None else figure)

    lead = LONG_SHORT if any(map(LONG_SHORT.test_of, metrics["scores"])) else R2
    unitless_only = not any(map(R2.test_of, metrics["scores"]))
    horizons: dict[int, list[Score]] = {}
    for score in sorted(metrics["scores"], key=order):
        horizons.setdefault(score["horizon"], []).append(score)
    return horizons


def verdict_lines(verdict: Verdict, *, full: bool = False) -> list[str]:
    """The headline and the findings, without the cautions."""
    findings = [note for note in verdict["notes"] if note not in verdict["cautions"]]
    return [verdict["headline"], *findings[: None if full else MOST_VERDICT_NOTES]]


def score_tables(
    metrics: Metrics, settings: RunSettings, *, full: bool = False
) -> Iterator[tuple[str, list[Row]]]:
    """The tables that a person needs for this kind of run, each with its title; or all of them."""
    verdict, ladder = metrics["verdict"], horizon_table(metrics, settings)
    for horizon, scores in ranked_scores(metrics).items():
        if full or not ladder or horizon == verdict["horizon"]:
            yield leaderboard_title(scores, settings), leaderboard(scores, full=full)
            further = {"Up, flat or down": class_table(scores), "The range of outcomes": range_table(scores)}
            for score in (score for score in scores if full and "confusion" in score):
                further[f"Confusion matrix of {score['model']}"] = confusion_table(score)
            yield from ((title, rows) for title, rows in further.items() if rows)
    if ladder:
        yield "By horizon", ladder
    if (best := _headline_score(metrics, settings)) and len(rows := stock_table(best)) > 1:
        title = f"{best['model']} by stock at {horizon_label(best['horizon'], settings)}"
        if full or (settings["kind"] == "book" and verdict["skill"] and len(rows) <= MOST_STOCKS):
            yield title, rows
    if (rows := by_model_table("Inputs", metrics.get("importance", {}))) and (full or settings["features"]):
        yield "What matters: % rise in held-out loss when shuffled", rows if full else rows[:MOST_INPUTS]


def leaderboard_title(scores: Sequence[Score], settings: RunSettings) -> str:
    score = scores[0]
    title = f"Horizon {horizon_label(score['horizon'], settings)}, {score['rows']:,} scored rows"
    unscored = f" and {score['unscored_rows']:,} unscored" if score.get("unscored_rows") else ""
    return title + unscored + ": too few moves" * score.get("too_few_moves", False)


def leaderboard(scores: Sequence[Score], *, full: bool = False) -> list[Row]:
    """One row per score. The columns open with what can be traded, and leave out what no model has."""
    if scores[0].get("too_few_moves") and not full:
        return []
    rivals = [score for score in scores if lead_metric(score).test_of(score)] or scores
    lead = lead_metric(rivals[0])
    columns = {"Model": [score["model"] for score in scores]}
    # Where stocks are not ranked against each other, figures across stocks matter least.
    ranked = RANK_IC.test_of(rivals[0])
    for metric in sorted(
        METRICS, key=lambda one: (one is not lead, isinstance(one, CrossSection) and not ranked)
    ):
        if not metric.needs_classes and any(metric.of(score) is not None for score in rivals):
            columns[metric.title] = [_cell(metric, score) for score in scores]
        if metric is lead:
            columns["95% interval"] = [interval(lead.test_of(score), lead.style) for score in scores]
        if full:
            spreads = [cast(float | None, score.get(f"{metric.name}_sd")) for score in scores]
            columns[f"Seed sd of {metric.title}"] = [number(spread, metric.style) for spread in spreads]
    titles = [title for title, cells in columns.items() if set(cells) != {MISSING}]
    shown = titles if full else titles[:MOST_COLUMNS]
    return [{title: columns[title][place] for title in shown} for place in range(len(scores))]


def horizon_table(metrics: Metrics, settings: RunSettings) -> list[Row]:
    """Books at several horizons: the best model of each, and what it is worth there."""
    rows = []
    for horizon, scores in ranked_scores(metrics).items():
        for best in [score for score in scores if lead_metric(score).test_of(score)][:1]:
            lead = lead_metric(best)
            figures = {
                lead.title: _cell(lead, best),
                "95% interval": interval(lead.test_of(best), lead.style),
            }
            figures |= {metric.title: _cell(metric, best) for metric in (EDGE, SPREAD, SAVING)}
            row = {"Horizon": horizon_label(horizon, settings), "Best model": best["model"]} | figures
            if best.get("too_few_moves"):
                row |= dict.fromkeys(figures, MISSING) | {"Best model": "too few moves"}
            rows.append(row)
    return rows if settings["kind"] == "book" and len(rows) > 1 else []


def _headline_score(metrics: Metrics, settings: RunSettings) -> Score | None:
    """The score that the headline is about. On books with skill, that is the best where the skill ends."""
    verdict = metrics["verdict"]
    if settings["kind"] == "book" and verdict["lasts_to"]:
        return next(filter(TIMING.passes, ranked_scores(metrics)[verdict["lasts_to"]]), None)
    named = verdict["model"], verdict["horizon"]
    return next((score for score in metrics["scores"] if (score["model"], score["horizon"]) == named), None)


def stock_table(score: Score) -> list[Row]:
    """One model's figures for each stock."""
    metrics = [metric for metric in (R2, EDGE, SPREAD, SAVING) if metric.of(score) is not None]
    return [
        {"Stock": symbol, "Rows": number(own.get("rows"), ",")}
        | {metric.title: number(metric.of(own), metric.style) for metric in metrics}
        for symbol, own in score["by_symbol"].items()
    ]


def class_table(scores: Sequence[Score]) -> list[Row]:
    """One horizon's scores of classes, lowest log loss first. No-change chooses the commonest class."""
    rows = []
    for score in sorted((one for one in scores if "confusion" in one), key=lambda one: LOG_LOSS.of(one) or 0):
        name = score["model"]
        if name == NO_CHANGE:
            chosen = [CLASSES[place] for place in range(3) if any(row[place] for row in score["confusion"])]
            name = f"always {chosen[0]}" if len(chosen) == 1 else "commonest class"
        rows.append({"Model": name} | {one.title: _cell(one, score) for one in METRICS if one.needs_classes})
    return rows


def range_table(scores: Sequence[Score]) -> list[Row]:
    """Where a run has quantiles, their scores. No-change's are a fixed multiple of the running volatility."""
    return [
        {"Model": "running volatility" if score["model"] == NO_CHANGE else score["model"]}
        | {metric.title: _cell(metric, score) for metric in (PINBALL, IN_INTERVAL, IN_QUANTILES)}
        for score in scores
        if IN_QUANTILES.of(score) is not None
    ]


def confusion_table(score: Score) -> list[Row]:
    return [
        {"Outcome": actual}
        | {f"Chose {name}": f"{count:,}" for name, count in zip(CLASSES, counts, strict=True)}
        for actual, counts in zip(CLASSES, score["confusion"], strict=True)
    ]


def leaderboard_frame(metrics: Metrics) -> pl.DataFrame:
    scores = [score for ranked in ranked_scores(metrics).values() for score in ranked]
    columns: dict[str, list[object]] = {
        key: [one.get(key) for one in scores] for key in ("model", "horizon", "rows")
    }
    for metric in METRICS:
        columns[metric.name] = [metric.of(score) for score in scores]
        intervals = [test["interval"] if (test := metric.test_of(score)) else None for score in scores]
        for place, end in enumerate(("low", "high")):
            columns[f"{metric.name}_{end}"] = [ends[place] if ends else None for ends in intervals]
    return pl.DataFrame({name: cells for name, cells in columns.items() if set(cells) != {None}})


def by_model_table(name: str, figures: Mapping[str, Mapping[str, float | None]]) -> list[Row]:
    """A column per model and a row per key, such as a group of inputs. The highest figure comes first."""
    keys = dict.fromkeys(key for own in figures.values() for key in own)
    order = sorted(keys, key=lambda key: -max(own.get(key) or 0 for own in figures.values()))
    return [
        {name: key} | {model: number(own.get(key), ".3f") for model, own in figures.items()} for key in order
    ]


def comparison_row(test: Mapping[str, Any]) -> Row:
    """A row of `tapecast.compare`."""
    metric = next(metric for metric in METRICS if metric.name == test["metric"])
    value, other, low, high = (number(test[name], metric.style) for name in ("value", "other", "low", "high"))
    return {
        "Measure": metric.title,
        "Value": value,
        "Against": f"{test['against']} {other}",
        "Difference": number(test["difference"], f"+{metric.style}"),
        "95% interval": MISSING if test["low"] is None else f"{low} to {high}",
        "Finding": test["finding"],
    }


def _cell(metric: Metric, score: Score) -> str:
    value = metric.of(score)
    text = number(None if value is None else value * metric.shown_times, metric.style)
    # The space keeps the digits of starred and plain figures in line.
    return text + ("*" if metric.passes(score) else " ") if metric.tested else text
