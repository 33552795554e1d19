"""Whether a run shows skill, and which of its scores show it.

Skill takes two tests. The first finds a pattern. The second asks whether acting on it earns a mean return,
which drift, skew, unequal volatility and a price that nobody can trade would all fail.
"""

from collections.abc import Sequence
from typing import NamedTuple

from tapecast.evaluation.leaderboard import entry_price, interval
from tapecast.evaluation.records import RunSettings, Score, Verdict, horizon_label
from tapecast.evaluation.scoring.guards import Suspicion, too_good
from tapecast.evaluation.scoring.metrics import (
    COVERAGE,
    EDGE,
    HALF_SPREAD,
    LONG_SHORT,
    PAIRED,
    R2,
    RANK_IC,
    SAVING,
    SPREAD,
    TIMING,
    TRADABLE_IC,
    TRADABLE_TIMING,
    Metric,
    lead_metric,
)
from tapecast.evaluation.scoring.significance import HORIZONS_PER_BLOCK, MIN_BLOCKS, is_positive
from tapecast.names import listed
from tapecast.presentation import number

# A metric that can show a pattern, and what the verdict then says of the model.
PATTERNS = {
    R2: "beats no-change",
    RANK_IC: "ranks stocks better than chance",
    TIMING: "times its stocks better than chance",
}
RETURN_TESTS = {"bars": (LONG_SHORT, TRADABLE_TIMING), "book": (TIMING,)}
_CLEAR_T = 2
_UNCOUNTED = "That may be luck, once every model and horizon tried is counted."

_WORDS = {R2: "R²", RANK_IC: "rank IC", TRADABLE_IC: "rank IC", LONG_SHORT: "long-short return"}
_UNITS = {R2: "%", LONG_SHORT: " bp"}


class Finding(NamedTuple):
    skill: bool | None
    headline: str
    notes: Sequence[str] = ()  # on what can be traded
    details: Sequence[str] = ()


class Judge:
    """Sorts a run's scores by how far they get, and words the result."""

    def __init__(self, scores: Sequence[Score], settings: RunSettings, tradable_entry: str) -> None:
        self._scores, self._settings, self._entry = scores, settings, entry_price(tradable_entry)
        self._return_tests = RETURN_TESTS[settings["kind"]]
        self._rivals = [score for score in scores if lead_metric(score).test_of(score)]
        self._tested = [score for score in self._rivals if self._can_be_judged(score)]
        self._patterns = [score for score in self._tested if _pattern(score)]
        self._skilled = [s for s in self._patterns if any(metric.passes(s) for metric in self._return_tests)]

    def verdict(
        self, leak: Suspicion | None, clock_error: Suspicion | None, cautions: Sequence[str]
    ) -> Verdict:
        # A wrong clock matters only if a model seems to gain from it.
        suspicion = (leak if self._rivals else None) or (clock_error if self._patterns else None)
        suspicion = suspicion or too_good(self._rivals, self._settings)
        best = self._best(self._tested or self._rivals)
        finding, helped = self._finding(best), None
        comparisons: list[str] = []
        if suspicion:
            finding, best = Finding(None, suspicion.headline, suspicion.notes), suspicion.score or best
        elif best and best in self._tested:
            cautions = [*(clock_error.notes if clock_error else ()), *cautions]
            helped, comparisons = self._features()
            comparisons = self._fading(best) + comparisons + self._outside(best)
            comparisons += _leads(best, "baseline") * (best in self._skilled)
        cautions = [*(_row_cautions(best) if best else ()), *cautions]
        notes = [*finding.notes, *comparisons, *finding.details, *self._untested(), *cautions]
        return Verdict(
            text=" ".join([finding.headline, *notes]),
            skill=finding.skill,
            leak=bool(suspicion),
            headline=finding.headline,
            notes=notes,
            cautions=cautions,
            model=best["model"] if best else None,
            horizon=best["horizon"] if best else None,
            lasts_to=max(score["horizon"] for score in self._skilled) if finding.skill else None,
            features_help=helped,
        )

    def _finding(self, best: Score | None) -> Finding:
        if not (best and best in self._tested):
            return self._no_verdict(best)
        model, at, pattern = best["model"], self._at(best), _pattern(best)
        if not pattern:
            metric = _first_pattern_metric(best)
            notes = [f"The closest is {model} at {at}: {_figure_of(best, metric)}."]
            test = metric.test_of(best)
            notes += [_UNCOUNTED] * is_positive(test)
            if metric is not R2 and test and test["interval"] and test["interval"][1] < 0:
                notes.append("It points the other way. If low scores are meant to be best, negate them.")
            headline = "No model beats no-change." if metric is R2 else "No forecast is better than chance."
            return Finding(False, headline, notes)
        is_book = self._settings["kind"] == "book"
        start = f"At {at}" if is_book else f"From {entry_price(self._settings['entry'])}"
        details = [f"{start}, {model} {PATTERNS[pattern]}: {_figure_of(best, pattern, ends=False)}."]
        if pattern is not R2 and R2.test_of(best):
            details.append(f"It does not clearly beat no-change on size: {_figure_of(best, R2)}.")
        if best in self._skilled and is_book:
            return self._book_skill(best, details)
        earning = self._best_return_test(best)
        ranked = f", rank IC {TRADABLE_IC.of(best):.3f}" if TRADABLE_IC.test_of(best) else ""
        notes = [f"{_figure_of(best, earning).capitalize()}{ranked}."]
        if best in self._skilled:
            headline = f"{model} has skill at {at} from {self._entry}, before costs."
            return Finding(True, headline, notes, details)
        if not (RANK_IC.passes(best) or TIMING.passes(best)):
            headline = f"No skill beyond drift: {model} only leans the way prices went."
            return Finding(False, headline, notes, details)
        notes += [_UNCOUNTED] * is_positive(earning.test_of(best))
        headline = f"No skill that can be traded: {model} earns no clear return from {self._entry}."
        return Finding(False, headline, notes, details)

    def _no_verdict(self, best: Score | None) -> Finding:
        if not self._scores or all(score.get("too_few_moves") for score in self._scores):
            note = "Test on more days, or take a longer horizon."
            return Finding(None, "Too little data for a verdict: too few moves in the prices.", [note])
        if not best:
            return Finding(None, "Nothing to compare: only no-change was run.")
        note = f"The test period must be at least {MIN_BLOCKS * HORIZONS_PER_BLOCK} times the horizon."
        return Finding(None, "Too little data for a verdict.", [note])

    def _book_skill(self, best: Score, details: list[str]) -> Finding:
        """Its worth is given at the longest horizon with skill, where moves are largest beside the spread."""
        horizons = sorted({score["horizon"] for score in self._tested})
        ladder = [max((s for s in self._tested if s["horizon"] == one), key=self._merit) for one in horizons]
        longest = [score for score in ladder if score in self._skilled][-1]
        headline, *notes = _against_the_spread(longest, self._at(longest))
        if len(ladder) > 1:
            notes.append(decay(ladder, best, longest, lead_metric(best), self._settings))
        return Finding(True, headline, notes, details)

    def _can_be_judged(self, score: Score) -> bool:
        tests = [metric.test_of(score) for metric in self._return_tests]
        return any(test and test["interval"] for test in tests) and not score.get("too_few_moves")

    def _best_return_test(self, score: Score) -> Metric:
        """The test of returns that the score does best on."""
        tested = [metric for metric in self._return_tests if metric.test_of(score)]
        return min(tested, key=lambda one: (not one.passes(score), not is_positive(one.test_of(score))))

    def _fading(self, best: Score) -> list[str]:
        for metric in (self._best_return_test(best), TRADABLE_IC):
            if (test := metric.test_of(best)) and (faded := test.get("faded")):
                before, after = _amount(faded["before"], metric), _amount(faded["after"], metric)
                return [f"It has faded: {_name(metric)} {before} before {faded['since']}, {after} since."]
        return []

    def _features(self) -> tuple[bool | None, list[str]]:
        """Whether the user's inputs add skill. To err less than a model with none is no gain."""
        paired = [score for score in self._tested if R2.test_of(score, "no_features")]
        gains = [s for s in paired if s in self._skilled and any(m.passes(s, "no_features") for m in PAIRED)]
        if not (best := self._best(gains or paired)):
            return None, []
        outcome = "add to" if gains else "add no clear skill to"
        figures = _gains_over(best, "no_features")
        return bool(gains), [f"Your inputs {outcome} {best['model']} at {self._at(best)}: {figures}."]

    def _outside(self, best: Score) -> list[str]:
        """How the best of the run's own models stands against the best forecast from elsewhere."""
        same_horizon = [score for score in self._tested if score["horizon"] == best["horizon"]]
        own = self._best([score for score in same_horizon if _gains_over(score, "outside")])
        return _leads(own, "outside") if own else []

    def _untested(self) -> list[str]:
        horizons = {score["horizon"] for score in self._rivals} - {score["horizon"] for score in self._tested}
        labels = ", ".join(horizon_label(horizon, self._settings) for horizon in sorted(horizons))
        return [f"There is too little data for a verdict at {labels}."] * bool(horizons and self._tested)

    def _best(self, scores: Sequence[Score]) -> Score | None:
        return max(scores, key=self._merit, default=None)

    def _merit(self, score: Score) -> tuple[bool, bool, int, float]:
        if (skilled := score in self._skilled) and LONG_SHORT.passes(score):
            return True, True, 1, (LONG_SHORT.of(score) or 0) / score["horizon"]
        metric = _pattern(score) or _first_pattern_metric(score)
        return skilled, score in self._patterns, -list(PATTERNS).index(metric), metric.of(score) or 0

    def _at(self, score: Score) -> str:
        return horizon_label(score["horizon"], self._settings)


def _first_pattern_metric(score: Score) -> Metric:
    """R² or, for a score with no unit, what stands in for it."""
    return next((metric for metric in PATTERNS if metric.test_of(score)), R2)


def _pattern(score: Score) -> Metric | None:
    """The first of `PATTERNS` that the score passes. Timing counts if it can be traded, or there is no R²."""
    timing_counts = TRADABLE_TIMING.passes(score) or not R2.test_of(score)
    return next((one for one in PATTERNS if one.passes(score) and (one is not TIMING or timing_counts)), None)


def _figure_of(score: Score, metric: Metric, *, ends: bool = True) -> str:
    text, test = f"{_name(metric)} {_amount(metric.of(score), metric)}", metric.test_of(score)
    return f"{text} (95% interval {interval(test, metric.style)})" if ends else text


def decay(scores: Sequence[Score], best: Score, longest: Score, metric: Metric, settings: RunSettings) -> str:
    """Where the signal lives. `scores` has the best model of each horizon, in order."""

    def at(score: Score) -> str:
        return horizon_label(score["horizon"], settings)

    figure, later = metric.of(best) or 0, [score for score in scores if score["horizon"] > best["horizon"]]
    # A higher figure may have failed its test.
    peak = "strongest" if all((metric.of(score) or 0) <= figure for score in scores) else "clearest"
    course = [f"is {peak} at {at(best)}"]
    course += [f"has halved by {at(score)}" for score in later if (metric.of(score) or 0) <= figure / 2][:1]
    if later:
        course.append(f"{'still shows' if longest is scores[-1] else 'is last clear'} at {at(longest)}")
    return f"The signal {' and '.join(', '.join(course).rsplit(', ', 1))}."


def _against_the_spread(score: Score, at: str) -> list[str]:
    """A headline for skill on books, and its notes."""
    opening, edge, spread = f"{score['model']} has skill at {at}", EDGE.of(score), SPREAD.of(score)
    if edge is None or spread is None:
        return [f"{opening}."]
    stocks = {symbol: own for symbol, own in score["by_symbol"].items() if SPREAD.of(own) is not None}
    paying = [symbol for symbol, own in stocks.items() if (EDGE.of(own) or 0) > (SPREAD.of(own) or 0)]
    notes = [f"The strongest tenth of forecasts earn {edge:.1f} bp against a spread of {spread:.1f} bp."]
    if not paying:
        headline = f"{opening}, but its edge is below the spread."
    elif len(paying) == len(stocks):
        headline = f"{opening}, with an edge above the spread before fees."
    else:
        headline = f"{opening}, with an edge above the spread in {len(paying)} of {len(stocks)} stocks."
    clear = [symbol for symbol in paying if (stocks[symbol].get("taking_t") or 0) >= _CLEAR_T]
    if doubtful := [symbol for symbol in paying if symbol not in clear]:
        notes.insert(0, f"In {listed(doubtful, 10)}, the edge may be above the spread by luck.")
    if 0 < len(clear) < len(stocks):
        notes.insert(0, f"Before fees, taking pays in {listed(clear, 10)}.")
    # The first seed is the one that a backtest trades.
    saving, half_spread = SAVING.of(next(iter(score["by_seed"].values()))), HALF_SPREAD.of(score)
    if saving and half_spread and SAVING.passes(score):
        share = f"{saving / half_spread:.0%} of the half-spread"
        notes.append(f"Timing an order due within {at} saves {saving:.2f} bp, {share}.")
    return [headline, *notes]


def _leads(score: Score, against: str) -> list[str]:
    """A sentence on the score's paired tests against this kind of rival, if it has any."""
    tests = [test for metric in PAIRED if (test := metric.test_of(score, against))]
    ahead = any(test["significant"] for test in tests)
    behind = any(test["interval"] and test["interval"][1] < 0 for test in tests)
    standing = "does not clearly beat" if ahead == behind else "beats" if ahead else "trails"
    return [
        f"{score['model']} {standing} {one['baseline']}: {_gains_over(score, against)}." for one in tests[:1]
    ]


def _gains_over(score: Score, against: str) -> str:
    tests = {metric: test for metric in PAIRED if (test := metric.test_of(score, against))}
    rival = next((test["baseline"] for test in tests.values()), None)
    return ", ".join(
        f"{test['estimate']:+{metric.style}} {'points of' if metric is R2 else 'in'} {_name(metric)}"
        + f" over {test['baseline']}" * (test["baseline"] != rival)
        for metric, test in tests.items()
    )


def _row_cautions(score: Score) -> list[str]:
    notes = []
    if (covered := COVERAGE.of(score) or 0) < 0.99:
        notes.append(f"{score['model']} forecast {covered:.1%} of the rows; the rest count as no change.")
    if seldom := score.get("seldom_scored"):
        notes.append(f"Few or no rows are scored for {len(seldom):,} of the symbols: {listed(seldom)}.")
    return notes


def _name(metric: Metric) -> str:
    return _WORDS.get(metric, "timing")


def _amount(value: float | None, metric: Metric) -> str:
    return number(value, metric.style) + _UNITS.get(metric, "")
