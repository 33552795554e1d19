"""Scores as tables of text, shared by the terminal and the report."""

from collections.abc import Mapping, Sequence
from typing import Any

from tapecast.evaluation.verdict import Score

MISSING = "–"
Row = dict[str, str]


def number(value: float | None, style: str) -> str:
    return MISSING if value is None else format(value, style)


def interval(comparison: Mapping[str, Any] | None, digits: int) -> str:
    ends = comparison and comparison["interval"]
    return f"{ends[0]:.{digits}f} to {ends[1]:.{digits}f}" if ends else MISSING


def ranked_scores(metrics: Mapping[str, Any]) -> dict[int, list[Score]]:
    """The scores of each horizon, highest R² first."""
    horizons: dict[int, list[Score]] = {}
    for score in sorted(metrics["scores"], key=lambda score: (score["horizon"], -(score["r2_percent"] or 0))):
        horizons.setdefault(score["horizon"], []).append(score)
    return horizons


def leaderboard(scores: Sequence[Score]) -> list[Row]:
    """One row per score. A column that is empty for every model is left out."""
    rows = [
        {
            "Model": score["model"],
            "R² %": _starred(score, "r2_percent", "vs_no_change", ".2f"),
            "95% interval": interval(score.get("vs_no_change"), 2),
            "Seed sd": number(score["r2_percent_sd"], ".2f"),
            "Rank IC": _starred(score, "rank_ic", "rank_ic_vs_zero", ".3f"),
            "Tradable IC": _starred(score, "tradable_rank_ic", "tradable_rank_ic_vs_zero", ".3f"),
            "Direction": number(score["direction_accuracy"], ".1%"),
            "MSE ratio": number(score["price_mse_vs_no_change"], ".4f"),
            "Price MSE": number(score["price_mse"], ".4g"),
            "RMSPE %": number(score["rmspe_percent"], ".3f"),
            "MAE bp": number(score["mae"] * 1e4, ".2f"),
            "In interval": number(score["interval_coverage"], ".1%"),
            "Coverage": number(score["coverage"], ".1%"),
        }
        for score in scores
    ]
    used = [name for name in rows[0] if any(row[name].strip() != MISSING for row in rows)]
    if len(scores[0]["by_symbol"]) == 1:  # one stock has no ranks
        used = [name for name in used if not name.endswith(" IC")]
    return [{name: row[name] for name in used} for row in rows]


def _starred(score: Score, figure: str, test: str, style: str) -> str:
    # The space keeps the digits of starred and plain figures in line.
    return number(score.get(figure), style) + ("*" if score.get(test, {}).get("significant") else " ")
