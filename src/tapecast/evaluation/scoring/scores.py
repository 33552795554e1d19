"""Scores per model and horizon, their tests, and the verdict: the content of `metrics.json`."""

from collections.abc import Mapping, Sequence
from typing import Any, cast

import numpy as np
import polars as pl

from tapecast.errors import InputError
from tapecast.evaluation.panel import NO_CHANGE, AnyFrame, collected, distinct, scored_rows
from tapecast.evaluation.records import Fading, Figures, Metrics, RunSettings, Score
from tapecast.evaluation.scoring.diagnostics import rank_diagnostics
from tapecast.evaluation.scoring.guards import Suspicion, early_stamps
from tapecast.evaluation.scoring.metrics import (
    EDGE,
    MACRO_F1,
    METRICS,
    PAIRED,
    RIVALS,
    Metric,
    mean_of_known,
    plain,
)
from tapecast.evaluation.scoring.significance import LEVEL, RETURN_LEVEL, holm_adjust
from tapecast.evaluation.scoring.tallies import Tallies
from tapecast.evaluation.scoring.tradable import TradableReturns
from tapecast.evaluation.scoring.verdict import RETURN_TESTS, Judge

FEWEST_MOVES = 30
SELDOM = 0.5  # of the share of all rows that is scored


def compute_metrics(
    forecasts: AnyFrame,
    quotes: AnyFrame,
    settings: RunSettings,
    leak: Suspicion | None = None,
    notes: Sequence[str] = (),
) -> Metrics:
    """Score the tables of a `Run`. `notes` are cautions about how they were made."""
    if NO_CHANGE not in distinct(forecasts, "model"):
        raise InputError(f"The forecasts lack the model {NO_CHANGE!r}, whose rows say what is scored.")
    broken = collected(forecasts.lazy().filter(~pl.col("forecast").is_finite()).select("model").head(1))
    if len(broken):
        raise InputError(
            f"{broken['model'][0]} has forecasts that are NaN or infinite. Leave those rows out."
        )

    tradable = TradableReturns(quotes, settings) if settings["kind"] == "bars" else None
    scores: list[Score] = []
    for horizon in distinct(forecasts, "horizon").sort():
        if len(collected(scored_rows(forecasts.lazy(), horizon).head(1))):
            tallies = Tallies(forecasts, quotes, settings, horizon, METRICS, tradable)
            scores += _scores_at(tallies, _row_counts(tallies, forecasts), tradable)
    _adjust_for_many(scores)
    clock_error = early_stamps(tradable.quoted, settings) if tradable else None
    entry = tradable.entry if tradable else settings["entry"]
    verdict = Judge(scores, settings, entry).verdict(leak, clock_error, notes)
    return Metrics(verdict=verdict, scores=scores, tradable_entry=entry)


def _scores_at(tallies: Tallies, counts: dict[str, Any], tradable: TradableReturns | None) -> list[Score]:
    scores = {model: _score(tallies, model) | counts for model in tallies.seeds}
    for metric in tallies.metrics:
        if tallies.settings["kind"] in metric.tested:
            _test(metric, scores, tallies)
    if tradable and len(scores) > 1 and len(tallies.panel.symbols) > 1:
        for model, diagnostics in rank_diagnostics(tallies, tradable):
            scores[model]["diagnostics"] = diagnostics
    return cast(list[Score], list(scores.values()))


def _row_counts(tallies: Tallies, forecasts: AnyFrame) -> dict[str, Any]:
    """How many of the targets' rows in the test period were scored, and how many of those moved."""
    times = distinct(forecasts, "timestamp")
    rows = tallies.quotes.filter(
        pl.col("timestamp").is_between(times.min(), times.max()),
        pl.col("symbol").is_in(tallies.settings["targets"]),
        *(name for name in ["in_universe"] if name in tallies.quotes.collect_schema()),
    )
    quoted = dict(collected(rows.group_by("symbol").len()).rows())
    scored = dict(zip(tallies.panel.symbols, tallies.rows, strict=True))
    shares = {symbol: scored.get(symbol, 0) / count for symbol, count in sorted(quoted.items())}
    usual = tallies.rows.sum() / max(sum(quoted.values()), 1)
    rows_scored, moved = int(tallies.rows.sum()), int(tallies.moved.sum())
    return {
        "rows": rows_scored,
        "unscored_rows": max(sum(quoted.values()) - rows_scored, 0),
        "seldom_scored": [symbol for symbol, share in shares.items() if share < SELDOM * usual],
        # One move shows in a horizon's worth of rows.
        "too_few_moves": moved < min(FEWEST_MOVES * tallies.overlap, rows_scored / 2),
    }


def _score(tallies: Tallies, model: str) -> dict[str, Any]:
    """Each figure is the mean of the seeds' own."""
    symbols, seeds = tallies.panel.symbols, tallies.seeds[model]
    figures: Figures = {}
    by_seed: dict[str, Figures] = {seed: {} for seed in seeds}
    by_symbol: dict[str, Figures] = {
        symbol: {"rows": int(rows)} for symbol, rows in zip(symbols, tallies.rows, strict=True)
    }
    for metric in tallies.metrics:
        sums = [tallies.sums(seed, metric) for seed in seeds]
        values = np.array([metric.value(one) if one else np.nan for one in sums])
        figures[metric.name] = plain(mean_of_known(values))
        if metric in PAIRED:
            figures[f"{metric.name}_sd"] = plain(values.std(ddof=1)) if len(seeds) > 1 else None
        for seed, value in zip(seeds, values, strict=True):
            by_seed[seed][metric.name] = plain(value)
        if metric.per_symbol:
            each = [metric.figure(*one.by_symbol) if one else np.full(len(symbols), np.nan) for one in sums]
            for symbol, value in zip(symbols, mean_of_known(np.array(each)), strict=True):
                by_symbol[symbol][metric.name] = plain(value)
    if tallies.takings and figures[EDGE.name] is not None:
        blocks = np.mean([tallies.takings[seed] for seed in seeds], axis=0)
        errors = blocks.std(0) * np.sqrt(len(blocks))
        for symbol, total, error in zip(symbols, blocks.sum(0), errors, strict=True):
            by_symbol[symbol]["taking_t"] = plain(total / error) if error else None
    score: dict[str, Any] = {"model": model, "horizon": tallies.horizon, "seeds": len(seeds), **figures}
    if counts := tallies.sums(seeds[0], MACRO_F1):
        score["confusion"] = counts.by_symbol.sum(1).reshape(3, 3).astype(int).tolist()
    return score | {"by_seed": by_seed, "by_symbol": by_symbol}


def _test(metric: Metric, scores: Mapping[str, Any], tallies: Tallies) -> None:
    """Add to each score its tests: against zero, and against each of its `RIVALS`."""
    evidence, settings = tallies.evidence(metric), tallies.settings

    def best(group: Sequence[str], challenger: str) -> str | None:
        known = [model for model in group if model in evidence and challenger not in group]
        return max(known, key=lambda model: evidence[model].estimate, default=None)

    for model, own in evidence.items():
        score = scores[model]
        score[metric.test_name()] = test = own.test(tallies.overlap)
        if step := own.fades_at(tallies.overlap):
            since = str(tallies.panel.times[step].astype("datetime64[D]"))
            test["faded"] = Fading(since=since, before=own[:step].estimate, after=own[step:].estimate)
        others = (
            best(settings["baselines"], model),
            best(settings["outside"], model),
            settings["twins"].get(model),
        )
        for against, other in zip(RIVALS, others, strict=True):
            if metric in PAIRED and other in evidence:
                lead = (own - evidence[other]).test(tallies.overlap)
                score[metric.test_name(against)] = {"baseline": other, **lead}


def _adjust_for_many(scores: Sequence[Score]) -> None:
    """Tests that could each lead to the same claim share one correction."""
    returns = RETURN_TESTS["bars"]
    families = [PAIRED, returns, *((metric,) for metric in METRICS if metric not in (*PAIRED, *returns))]
    for family, against in [*((one, "zero") for one in families), *((PAIRED, rival) for rival in RIVALS)]:
        tests = [test for score in scores for metric in family if (test := metric.test_of(score, against))]
        holm_adjust(tests, RETURN_LEVEL if family is returns else LEVEL)
