"""Scores per model and horizon, their significance, and the verdict: the content of `metrics.json`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from tapecast.errors import InputError
from tapecast.evaluation.outcomes import figures, mean_of_known
from tapecast.evaluation.panel import NO_CHANGE, Table, collected, distinct, scored_rows
from tapecast.evaluation.scoring import Scoring, Share
from tapecast.evaluation.significance import Blocks, Comparison, holm_adjust
from tapecast.evaluation.verdict import Score, reach_verdict
from tapecast.market.market import Array

BASELINES = ("ridge", "lightgbm")


@dataclass(frozen=True, eq=False)
class _Entry:
    """One model's score, and the evidence behind it averaged over seeds."""

    score: Score
    gain: Share
    series: dict[str, Array]


def compute_metrics(forecasts: Table, quotes: Table, settings: Mapping[str, Any]) -> dict[str, Any]:
    """Score the tables of a `Run`. The result is plain JSON, with None for what is undefined."""
    names = distinct(forecasts, "model").to_list()
    if NO_CHANGE not in names:
        raise InputError(f"The forecasts lack the model {NO_CHANGE!r}, whose rows say what is scored.")
    broken = collected(forecasts.lazy().filter(~pl.col("forecast").is_finite()).select("model").head(1))
    if len(broken):
        raise InputError(
            f"{broken['model'][0]} has forecasts that are NaN or infinite. Leave those rows out."
        )
    seeds: dict[str, list[str]] = {}
    for name in names:
        seeds.setdefault(name.partition("#")[0], []).append(name)

    scores = []
    for horizon in distinct(forecasts, "horizon").sort():
        if len(collected(scored_rows(forecasts.lazy(), horizon).head(1))):
            scoring = Scoring(forecasts, quotes, settings["kind"], horizon, names)
            entries = [_score(scoring, model, horizon, seeds[model]) for model in seeds]
            _compare(entries, scoring, horizon, ranked=settings["kind"] == "bars")
            scores += [entry.score for entry in entries]
    # A verdict of skill can rest on either measure, so the two share one correction.
    holm_adjust(_comparisons(scores, "vs_no_change", "rank_ic_vs_zero"))
    holm_adjust(_comparisons(scores, "vs_baseline", "rank_ic_vs_baseline"))
    holm_adjust(_comparisons(scores, "tradable_rank_ic_vs_zero"))
    return {"verdict": reach_verdict(scores, settings), "scores": scores}


def _score(scoring: Scoring, model: str, horizon: int, seeds: Sequence[str]) -> _Entry:
    tallies = [scoring.tallies[seed] for seed in seeds]
    overall, by_symbol = zip(*(figures(tally.sums, tally.series) for tally in tallies), strict=True)
    gain, series = Share.mean([tally.gain for tally in tallies]), [tally.series for tally in tallies]

    counts = tallies[0].sums["rows"]
    score: Score = {"model": model, "horizon": horizon, "seeds": len(seeds), "rows": int(counts.sum())}
    score |= {name: _mean_over(overall, name) for name in overall[0]}
    for name in ("r2_percent", "rank_ic"):
        spread = np.std([one[name] for one in overall], ddof=1) if len(seeds) > 1 else np.nan
        score[f"{name}_sd"] = _plain(spread)
    score["by_seed"] = {
        seed: {name: _plain(value) for name, value in one.items()}
        for seed, one in zip(seeds, overall, strict=True)
    }
    score["by_symbol"] = {}
    for column, symbol in enumerate(scoring.grid.symbols):
        own = [{name: values[column] for name, values in one.items()} for one in by_symbol]
        score["by_symbol"][symbol] = {"rows": int(counts[column])} | {n: _mean_over(own, n) for n in own[0]}
    return _Entry(score, gain, {name: np.mean([one[name] for one in series], axis=0) for name in series[0]})


def _compare(entries: Sequence[_Entry], scoring: Scoring, horizon: int, *, ranked: bool) -> None:
    """Add to each score its comparisons with no-change and with the best baseline."""
    rivals = [entry for entry in entries if entry.score["model"] != NO_CHANGE]
    baselines = [entry for entry in rivals if entry.score["model"] in BASELINES]
    challengers = [entry for entry in rivals if entry not in baselines] if baselines else []

    if scoring.moved.any():
        for entry in rivals:
            entry.score["vs_no_change"] = scoring.compare(entry.gain)
        for entry in challengers:
            best = max(baselines, key=lambda baseline: baseline.score["r2_percent"])
            lead = scoring.compare(entry.gain - best.gain)
            entry.score["vs_baseline"] = {"baseline": best.score["model"], **lead}

    if ranked and len(scoring.grid.symbols) > 1:
        for entry in rivals:
            for name, series in entry.series.items():
                if len(series):
                    entry.score[f"{name}_vs_zero"] = Blocks(len(series), horizon).compare_mean(series)
        for entry in challengers:
            best = max(baselines, key=lambda baseline: baseline.score["rank_ic"])
            difference = entry.series["rank_ic"] - best.series["rank_ic"]
            lead = Blocks(len(difference), horizon).compare_mean(difference)
            entry.score["rank_ic_vs_baseline"] = {"baseline": best.score["model"], **lead}


def _comparisons(scores: Sequence[Score], *names: str) -> list[Comparison]:
    return [score[name] for score in scores for name in names if name in score]


def _mean_over(seeds: Sequence[Mapping[str, float]], name: str) -> float | None:
    return _plain(mean_of_known(np.array([seed[name] for seed in seeds])))


def _plain(value: Any) -> float | None:
    return float(value) if np.isfinite(value) else None
