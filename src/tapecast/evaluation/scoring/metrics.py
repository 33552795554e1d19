"""The metrics. Each one in `METRICS` shows in metrics.json, the leaderboard and the report."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from tapecast.evaluation.records import Comparison
from tapecast.evaluation.scoring.outcomes import Cells
from tapecast.evaluation.scoring.significance import Evidence
from tapecast.market.market import Array, Kind
from tapecast.trading.rules import BASIS_POINTS as BASIS_POINTS


def _ratio(top: Array, bottom: Array) -> Array:
    return top / np.where(bottom > 0, bottom, np.nan)


@dataclass(frozen=True, eq=False)
class Sums:
    """A metric's terms, summed over the test period."""

    by_symbol: Array  # [term, symbol]; empty for a `CrossSection`
    by_step: Array  # [term, step]; empty unless the metric `reads_steps`
    counted: Array  # [symbol], those with enough rows to enter a mean over stocks


@dataclass(frozen=True)
class Metric:
    """The ratio of two terms, each summed over all scored rows. Subclasses sum them otherwise."""

    name: str  # in metrics.json
    title: str  # of its column
    style: str  # its format there, after multiplying by `shown_times`
    terms: Callable[[Cells], Sequence[Array]]  # each [step, symbol]
    _: KW_ONLY
    kinds: tuple[Kind, ...] = ("book", "bars")
    needs_unit: bool = True  # it means nothing for a score that is not a return
    needs_classes: bool = False  # it judges the probabilities of down, flat and up
    tested: tuple[Kind, ...] = ()  # where it gets an interval and a test against zero
    shown_times: float = 1.0
    figure: Callable[..., Any] = _ratio  # of the summed terms
    per_symbol: bool = False  # each symbol gets a figure too

    @property
    def reads_steps(self) -> bool:
        return bool(self.tested)

    def value(self, sums: Sums) -> float:
        return float(self.figure(*sums.by_symbol.sum(1)))

    def evidence(self, sums: Sums) -> Evidence:
        return Evidence.of_ratio(*sums.by_step)

    def test_name(self, against: str = "zero") -> str:
        if self is R2:
            return "vs_no_change" if against == "zero" else f"vs_{against}"
        return f"{self.name}_vs_{against}"

    def of(self, score: Mapping[str, Any]) -> float | None:
        return score.get(self.name)

    def test_of(self, score: Mapping[str, Any], against: str = "zero") -> Comparison | None:
        return score.get(self.test_name(against))

    def passes(self, score: Mapping[str, Any], against: str = "zero") -> bool:
        test = self.test_of(score, against)
        return bool(test and test["significant"])


@dataclass(frozen=True)
class PerStock(Metric):
    """The mean of the stocks' own figures."""

    _: KW_ONLY
    per_symbol: bool = True

    def value(self, sums: Sums) -> float:
        return mean_of_known(self.figure(*sums.by_symbol)[sums.counted])


class CrossSection(Metric):
    """The mean over steps of a figure across stocks. Its terms are that figure and the count, each [step]."""

    reads_steps = True

    def value(self, sums: Sums) -> float:
        return self.evidence(sums).estimate

    def evidence(self, sums: Sums) -> Evidence:
        return Evidence.of_cross_sections(*sums.by_step)


class InformationRatio(CrossSection):
    """That mean over the standard deviation of the steps."""

    def value(self, sums: Sums) -> float:
        mean = self.evidence(sums)
        deviation = math.sqrt(mean.weight @ (sums.by_step[0] - mean.estimate) ** 2)
        return mean.estimate / deviation if deviation > 1e-9 else math.nan


class TimingCorrelation(Metric):
    """The correlation of outcomes with how far a forecast lies from that stock's earlier ones."""

    def value(self, sums: Sums) -> float:
        return self.evidence(sums).estimate

    def evidence(self, sums: Sums) -> Evidence:
        earned, position, actual, position_squared, actual_squared, rows = sums.by_step
        from_drift = position * actual.sum() / max(rows.sum(), 1)
        # Drift is only ever taken away. Adding it back would credit a forecast with hindsight.
        if from_drift.sum() > 0:
            earned = earned - from_drift
        scale = math.sqrt(position_squared.sum() * actual_squared.sum()) or math.inf
        return Evidence(earned / scale, (rows > 0) / max(np.count_nonzero(rows), 1))


def _explained(cells: Cells) -> tuple[Array, Array]:
    # The weights leave each stock's ratio alone, and make the sums over stocks those of the mean R².
    gain = cells.actual**2 - cells.error**2
    return 100 * gain * cells.stock_weight, cells.actual**2 * cells.stock_weight


def _price_errors(cells: Cells) -> tuple[Array, Array]:
    return (cells.error * cells.price) ** 2, (cells.actual * cells.price) ** 2


def _right_signs(cells: Cells) -> tuple[Array, Array]:
    agreement = cells.forecast * cells.actual
    return agreement > 0, agreement != 0


def _long_short(cells: Cells) -> tuple[Array, Array]:
    outcome = cells.tradable.outcome
    return BASIS_POINTS * outcome.long_short(cells.tradable.ranked), outcome.counts


def _mean_bp(returns: Array, among: Array) -> tuple[Array, Array]:
    """The terms of the mean of these cells, leaving out NaN."""
    known = among & ~np.isnan(returns)
    return BASIS_POINTS * np.where(known, returns, 0), known


def _edge(cells: Cells) -> tuple[Array, Array]:
    return _mean_bp(np.sign(cells.forecast) * cells.actual, cells.strong)


def _saving(cells: Cells) -> tuple[Array, Array]:
    """Against a coin that picks whether to cross the spread now or later, a forecast gains half the move."""
    later = cells.tradable.outcome
    return _mean_bp(np.sign(cells.forecast) * later.values / 2, later.known & cells.covered)


def _pinball(cells: Cells) -> tuple[Array, Array]:
    errors, levels = cells.actual - cells.quantiles, cells.levels[:, None, None]
    return _mean_bp(np.maximum(levels * errors, (levels - 1) * errors).mean(0), cells.scored)


def _in_quantiles(cells: Cells) -> tuple[Array, Array]:
    low, high = cells.quantiles.min(0), cells.quantiles.max(0)
    return cells.scored & (low <= cells.actual) & (cells.actual <= high), cells.scored & ~np.isnan(low)


def _log_loss(cells: Cells) -> tuple[Array, Array]:
    given = np.where(cells.classes, cells.probabilities, 1).prod(0)
    return -np.log(given.clip(np.finfo(float).eps)), cells.classes.sum(0)  # clipped as in scikit-learn


def _of_confusion(name: str, title: str, style: str, of_matrix: Callable[[Array], float]) -> Metric:
    def figure(*counts: float) -> float:
        return of_matrix(np.reshape(counts, (3, 3)))

    return Metric(name, title, style, lambda c: c.confusion, figure=figure, **_CLASSES)


def _macro_f1(confusion: Array) -> float:
    """The mean over the classes that occur or are chosen."""
    either = confusion.sum(0) + confusion.sum(1)
    return float(np.mean(2 * confusion.diagonal()[either > 0] / either[either > 0]))


def _matthews(confusion: Array) -> float:
    """Matthews' correlation for several classes; 0 if only one occurs, or only one is chosen."""
    shares = confusion / confusion.sum()
    chosen, actual = shares.sum(0), shares.sum(1)
    if min(np.count_nonzero(chosen), np.count_nonzero(actual)) < 2:
        return 0.0
    return float(shares.trace() - chosen @ actual) / math.sqrt((1 - chosen @ chosen) * (1 - actual @ actual))


def _in_fifth(fifth: int, title: str) -> Metric:
    def terms(cells: Cells) -> tuple[Array, Array]:
        among = cells.width_fifth == fifth
        return cells.inside & among, among

    return Metric(f"interval_coverage_{fifth}", title, ".1%", terms)


_ANY_SCORE: dict[str, Any] = {"needs_unit": False}
_CLASSES: dict[str, Any] = {"needs_unit": False, "needs_classes": True}
_BOOKS: dict[str, Any] = {"kinds": ("book",), "per_symbol": True}
_TRADABLE: dict[str, Any] = {"needs_unit": False, "kinds": ("bars",), "tested": ("bars",)}

LONG_SHORT = CrossSection("long_short_bp", "Long-short bp", ".1f", _long_short, **_TRADABLE)
R2 = PerStock("r2_percent", "R² %", ".2f", _explained, tested=("book", "bars"))
RANK_IC = CrossSection(
    "rank_ic", "Rank IC", ".3f", lambda c: c.signal.rank_ic, tested=("bars",), **_ANY_SCORE
)
TRADABLE_IC = CrossSection(
    "tradable_rank_ic", "Tradable IC", ".3f", lambda c: c.tradable.rank_ic, **_TRADABLE
)
IC = CrossSection("ic", "IC", ".3f", lambda c: c.signal.ic, **_ANY_SCORE)
TIMING = TimingCorrelation(
    "timing", "Timing", ".3f", lambda c: c.signal.timing, tested=("book", "bars"), **_ANY_SCORE
)
TRADABLE_TIMING = TimingCorrelation(
    "tradable_timing", "Tradable timing", ".3f", lambda c: c.tradable.timing, **_TRADABLE
)
DIRECTION = PerStock("direction_accuracy", "Direction", ".1%", _right_signs)
COMMONER_SIGN = Metric(
    "commoner_sign_accuracy",
    "Commoner sign",
    ".1%",
    lambda c: (c.actual > 0, c.actual != 0),
    figure=lambda rises, moves: _ratio(max(rises, moves - rises), moves),
)
EDGE = Metric("edge_bp", "Edge bp", ".1f", _edge, **_BOOKS)
SPREAD = Metric("spread_bp", "Spread bp", ".1f", lambda c: _mean_bp(c.spread, c.strong), **_BOOKS)
SAVING = Metric("saving_bp", "Saving bp", ".2f", _saving, tested=("book",), **_BOOKS)
HALF_SPREAD = Metric(
    "half_spread_bp", "Half-spread bp", ".2f", lambda c: _mean_bp(c.spread / 2, c.scored), kinds=("book",)
)
PINBALL = Metric("pinball_bp", "Pinball bp", ".4g", _pinball)
IN_INTERVAL = Metric("interval_coverage", "In interval", ".1%", lambda c: (c.inside, c.bounded))
IN_QUANTILES = Metric("quantile_coverage", "In outer quantiles", ".1%", _in_quantiles)
IN_FIFTHS = [
    _in_fifth(fifth, title)
    for fifth, title in enumerate(("In narrowest", "In second", "In third", "In fourth", "In widest"), 1)
]
MACRO_F1 = _of_confusion("macro_f1", "Macro F1", ".3f", _macro_f1)
LOG_LOSS = Metric("log_loss", "Log loss", ".4f", _log_loss, **_CLASSES)
COVERAGE = Metric("coverage", "Rows forecast", ".1%", lambda c: (c.covered, c.scored), **_ANY_SCORE)

# In the order of the leaderboard, whose short form has the first few that apply.
METRICS: list[Metric] = [
    LONG_SHORT,
    TRADABLE_IC,
    RANK_IC,
    R2,
    DIRECTION,
    COMMONER_SIGN,
    EDGE,
    SPREAD,
    SAVING,
    IC,
    InformationRatio("rank_icir", "Rank ICIR", ".2f", RANK_IC.terms, **_ANY_SCORE),
    InformationRatio("icir", "ICIR", ".2f", IC.terms, **_ANY_SCORE),
    TRADABLE_TIMING,
    TIMING,
    IN_INTERVAL,
    PINBALL,
    IN_QUANTILES,
    *IN_FIFTHS,
    Metric(
        "interval_coverage_moved",
        "In, if moved",
        ".1%",
        lambda c: (c.inside & (c.actual != 0), c.bounded & (c.actual != 0)),
        kinds=("book",),
    ),
    HALF_SPREAD,
    PerStock("unmoved_share", "Unmoved", ".1%", lambda c: (c.scored & (c.actual == 0), c.scored)),
    PerStock("price_mse_vs_no_change", "MSE ratio", ".4f", _price_errors),
    PerStock("mse", "MSE bp²", ".4g", lambda c: (c.error**2, c.scored), shown_times=BASIS_POINTS**2),
    PerStock("mae", "MAE bp", ".2f", lambda c: (np.abs(c.error), c.scored), shown_times=BASIS_POINTS),
    PerStock("price_mse", "Price MSE", ".4g", lambda c: ((c.error * c.price) ** 2, c.scored)),
    PerStock(
        "rmspe_percent",
        "RMSPE %",
        ".3f",
        lambda c: ((c.error / (1 + c.actual)) ** 2, c.scored),
        figure=lambda errors, rows: 100 * np.sqrt(_ratio(errors, rows)),
    ),
    COVERAGE,
    MACRO_F1,
    _of_confusion("mcc", "MCC", ".3f", _matthews),
    LOG_LOSS,
    _of_confusion("class_accuracy", "Accuracy", ".1%", lambda counts: counts.trace() / counts.sum()),
]
PAIRED: tuple[Metric, ...] = (R2, RANK_IC)  # on these, one model is tested against another
RIVALS = ("baseline", "outside", "no_features")  # the models that a score may be paired with


def lead_metric(score: Mapping[str, Any]) -> Metric:
    """The figure that says most about what can be traded."""
    return next((metric for metric in (LONG_SHORT, TRADABLE_TIMING, R2, TIMING) if metric.test_of(score)), R2)


def mean_of_known(values: Array) -> Any:
    """Along the first axis, leaving out NaN."""
    return _ratio(np.nansum(values, 0), (~np.isnan(values)).sum(0))


def plain(value: Any) -> float | None:
    """As JSON holds it."""
    return float(value) if math.isfinite(value) else None
