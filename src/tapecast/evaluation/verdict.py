"""The scores of a run, said in a few plain sentences."""

from collections.abc import Mapping, Sequence
from typing import Any

from tapecast.evaluation.records import horizon_label
from tapecast.evaluation.significance import HORIZONS_PER_BLOCK, MIN_BLOCKS, Comparison
from tapecast.market.market import DAY_MS

LEAK_RATIO = 0.8  # of no-change's price MSE; honest forecasts of daily bars stay close to 1

Score = dict[str, Any]
Finding = tuple[str, list[str]]  # a headline, and the sentences that support it


def reach_verdict(scores: Sequence[Score], settings: Mapping[str, Any]) -> dict[str, Any]:
    """`skill` is True or False, or None where the run cannot tell. `model` and `horizon` did best."""
    rivals = [score for score in scores if "vs_no_change" in score]
    tested = [score for score in rivals if score["vs_no_change"]["significant"] is not None]
    accurate = [score for score in tested if _passes(score, "vs_no_change")]
    ranking = [score for score in tested if _passes(score, "rank_ic_vs_zero")]
    daily = settings["kind"] == "bars" and settings["step_ms"] >= DAY_MS
    leaking = [score for score in tested if daily and not settings.get("simulated") and _too_good(score)]
    if leaking:
        best = min(leaking, key=lambda score: score["price_mse_vs_no_change"])
    elif accurate:
        best = max(accurate, key=lambda score: score["r2_percent"])
    elif ranking:
        best = max(ranking, key=lambda score: score["rank_ic"])
    else:
        best = max(tested or rivals, key=lambda score: score["r2_percent"], default={})

    if not best:
        headline, notes = _nothing_to_compare(scores)
    elif leaking:
        headline, notes = _leak(best, horizon_label(best["horizon"], settings))
    else:
        describe = _accurate if accurate else _ranking if ranking else _no_skill if tested else _too_little
        headline, notes = describe(best, horizon_label(best["horizon"], settings))
        if accurate or ranking:
            notes += _against_baseline(best) + _tradability(best)
        if tested and (untested := sorted({score["horizon"] for score in rivals if score not in tested})):
            labels = ", ".join(horizon_label(horizon, settings) for horizon in untested)
            notes.append(f"There is too little data for a verdict at {labels}.")
        if best["coverage"] < 0.99:
            notes.append(f"It forecast {best['coverage']:.1%} of the rows; the rest count as no change.")
    if settings.get("simulated"):
        notes.append("The data is simulated.")
    return {
        "text": " ".join([headline, *notes]),
        "skill": bool(accurate or ranking) if tested and not leaking else None,
        "headline": headline,
        "notes": notes,
        "model": best.get("model"),
        "horizon": best.get("horizon"),
    }


def _passes(score: Score, name: str) -> bool:
    return name in score and bool(score[name]["significant"])


def _too_good(score: Score) -> bool:
    return score["price_mse_vs_no_change"] is not None and score["price_mse_vs_no_change"] < LEAK_RATIO


def _leak(best: Score, label: str) -> Finding:
    return f"Likely a leak or a misread column: {best['model']} at {label} is too good to be true.", [
        f"Its price MSE is {best['price_mse_vs_no_change']:.2f} times no-change's ({_r2(best)}). On daily or "
        f"longer bars, below {LEAK_RATIO} is not to be believed, whatever the stars say.",
        "Check the columns with `tapecast inspect`, and that no input is known only after the close.",
    ]


def _nothing_to_compare(scores: Sequence[Score]) -> Finding:
    if any(score["r2_percent"] is not None for score in scores):
        return "Nothing to compare: only no-change was run.", []
    return "Too little data for a verdict: no price is known to have moved in the test period.", []


def _too_little(best: Score, label: str) -> Finding:
    return "Too little data for a verdict.", [
        f"{best['model']} has R² {best['r2_percent']:.2f}% at {label}, but that cannot be told from luck.",
        f"Test on more days: it takes at least {MIN_BLOCKS * HORIZONS_PER_BLOCK} horizons of scored steps.",
    ]


def _no_skill(best: Score, label: str) -> Finding:
    notes = [f"The closest is {best['model']} at {label}: {_r2(best)}."]
    if best["vs_no_change"]["interval"][0] > 0:
        notes.append("That does not pass the test once every model and horizon tried is counted.")
    return "No model beats no-change.", notes


def _accurate(best: Score, label: str) -> Finding:
    notes = [f"Across stocks it has {_rank_ic(best)}."] if "rank_ic_vs_zero" in best else []
    return f"{best['model']} beats no-change at {label}: {_r2(best)}.", notes


def _ranking(best: Score, label: str) -> Finding:
    return f"{best['model']} ranks stocks better than chance at {label}: {_rank_ic(best)}.", [
        f"No model beats no-change on the size of returns: this one has {_r2(best)}."
    ]


def _against_baseline(best: Score) -> list[str]:
    notes = []
    for name, measure, digits in (
        ("vs_baseline", "points of R²", 2),
        ("rank_ic_vs_baseline", "in rank IC", 3),
    ):
        if lead := best.get(name):
            standing = "beats" if lead["significant"] else "does not clearly beat"
            figure = f"{lead['estimate']:+.{digits}f} {measure}, {_interval(lead, digits)}"
            notes.append(f"It {standing} {lead['baseline']}: {figure}.")
    return notes


def _tradability(best: Score) -> list[str]:
    if best.get("edge_bp") is not None and best.get("spread_bp") is not None:
        side = "below" if best["edge_bp"] < best["spread_bp"] else "above"
        return [
            f"The edge is {side} the spread: the strongest tenth of its forecasts earn "
            f"{best['edge_bp']:.1f} bp against a spread of {best['spread_bp']:.1f} bp, before fees."
        ]
    tradable = best.get("tradable_rank_ic_vs_zero")
    if tradable and tradable["interval"]:
        return [f"From the next open, its rank IC is {tradable['estimate']:.3f}, {_interval(tradable, 3)}."]
    return []


def _r2(score: Score) -> str:
    return f"R² {score['r2_percent']:.2f}%, {_interval(score['vs_no_change'], 2)}"


def _rank_ic(score: Score) -> str:
    return f"rank IC {score['rank_ic']:.3f}, {_interval(score['rank_ic_vs_zero'], 3)}"


def _interval(comparison: Comparison, digits: int) -> str:
    low, high = comparison["interval"]
    return f"95% interval {low:.{digits}f} to {high:.{digits}f}"
