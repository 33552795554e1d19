"""The figures of a score as the verdict words them."""

from collections.abc import Sequence

from tapecast.evaluation.leaderboard import interval
from tapecast.evaluation.records import Comparison, Score
from tapecast.evaluation.scoring.guards import EarlyStamp
from tapecast.evaluation.scoring.metrics import (
    EDGE,
    HALF_SPREAD,
    PAIRED,
    R2,
    RANK_IC,
    SAVING,
    SPREAD,
    TIMING,
    TRADABLE_IC,
    TRADABLE_TIMING,
    Metric,
)

_WORDS = {R2: "R²", RANK_IC: "rank IC", TRADABLE_IC: "rank IC", TIMING: "timing", TRADABLE_TIMING: "timing"}
_BEYOND_DOUBT = 0.001
UNCOUNTED = "does not pass the test once every model and horizon tried is counted"


def against_the_spread(score: Score) -> list[str]:
    edge, spread, saving, half_spread = (one.of(score) for one in (EDGE, SPREAD, SAVING, HALF_SPREAD))
    notes = []
    if edge is not None and spread is not None:
        notes.append(
            f"The edge is {'below' if edge < spread else 'above'} the spread: the strongest tenth of its "
            f"forecasts earn {edge:.1f} bp against a spread of {spread:.1f} bp, before fees."
        )
    if saving is not None and half_spread and score["horizon"] > 1:
        notes.append(
            f"Used to time an order that must be done anyway, it saves {saving:.2f} bp, "
            f"where half the spread is {half_spread:.2f} bp."
        )
    return notes


def stamp_notes(stamps: Sequence[EarlyStamp]) -> list[str]:
    if not stamps:
        return []
    stamp = stamps[0]
    later = "next bar" if stamp.bars == 1 else f"bar {stamp.bars} steps later"
    return [
        f"{stamp.leader} moves with {stamp.follower}'s {later} (correlation {stamp.correlation:.2f}) far "
        f"more than with its present one ({stamp.same_bar:.2f}).",
        f"If its bars are stamped at their start, give --stamps {stamp.leader}=start; if in another zone, "
        "--timezone. If its market only closes later, give --entry next-open.",
    ]


def leads(score: Score, against: str, subject: str = "It") -> list[str]:
    """A sentence for each of the score's paired tests against this kind of rival."""
    notes = []
    for metric, test in _paired_tests(score, against):
        low, high = test["interval"] or (0, 0)
        standing = "beats" if test["significant"] else "trails" if high < 0 else "does not clearly beat"
        doubt = f", which {UNCOUNTED}" if low > 0 and not test["significant"] else ""
        notes.append(f"{subject} {standing} {test['baseline']}: {_gain(metric, test)}{doubt}.")
    return notes


def gains_over(score: Score, against: str) -> str:
    return "; ".join(_gain(metric, test) for metric, test in _paired_tests(score, against))


def figure_of(score: Score, metric: Metric) -> str:
    text = f"{_WORDS[metric]} {metric.of(score):{metric.style}}" + "%" * (metric is R2)
    if has_interval(score, metric):
        text += f", 95% interval {interval(metric.test_of(score), metric.style)}"
    return text


def has_interval(score: Score, *metrics: Metric) -> bool:
    return any(test and test["interval"] for test in (metric.test_of(score) for metric in metrics))


def beyond_doubt(score: Score, metric: Metric) -> bool:
    """One run in forty on pure noise passes a test, so a pattern that nothing confirms needs far more."""
    test = metric.test_of(score)
    return bool(test and test["p_adjusted"] is not None and test["p_adjusted"] < _BEYOND_DOUBT)


def looks_positive(score: Score, metric: Metric) -> bool:
    """Before any correction for the number of tests."""
    test = metric.test_of(score)
    return bool(test and test["interval"] and test["interval"][0] > 0)


def _paired_tests(score: Score, against: str) -> list[tuple[Metric, Comparison]]:
    return [(metric, test) for metric in PAIRED if (test := metric.test_of(score, against))]


def _gain(metric: Metric, test: Comparison) -> str:
    unit = "points of R²" if metric is R2 else f"in {_WORDS[metric]}"
    return f"{test['estimate']:+{metric.style}} {unit}, 95% interval {interval(test, metric.style)}"
