"""Intervals and tests for scores whose outcomes overlap in time and move together across stocks.

Stocks are summed within each step, which respects their correlation. Newey-West errors over several horizons
respect the overlap. The interval and the test share one standard error, so they always agree.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import stdtr, stdtrit

from tapecast.evaluation.records import Comparison
from tapecast.market.market import Array

LEVEL = 0.025  # one-sided, to match the lower end of a 95% interval
# A bounce or a skew passes the test for a pattern every time, so that the test of returns stands alone.
RETURN_LEVEL = 0.005
HORIZONS_PER_BLOCK = 3
MIN_BLOCKS = 10


@dataclass(frozen=True, eq=False)
class Evidence:
    """A figure, step by step: what each step adds to it, and each step's weight. The weights add up to 1."""

    added: Array
    weight: Array

    @classmethod
    def of_ratio(cls, top: Array, bottom: Array) -> "Evidence":
        """For the figure `sum(top) / sum(bottom)`."""
        total = bottom.sum() or math.inf
        return cls(top / total, bottom / total)

    @classmethod
    def of_cross_sections(cls, figures: Array, counts: Array) -> "Evidence":
        """For the mean over steps of a figure across `counts` stocks, such as the rank IC.

        Steps weigh alike down to half the usual number of stocks, and below that by their precision.
        """
        others = (counts - 1.0).clip(min=0)
        usual = others @ others / (others.sum() or math.inf)
        weight = np.minimum(others, usual / 2)
        return cls.of_ratio(figures * weight, weight)

    def __sub__(self, other: "Evidence") -> "Evidence":
        return Evidence(self.added - other.added, self.weight)

    def __getitem__(self, steps: Array | slice) -> "Evidence":
        """The same figure over some of the steps."""
        return Evidence.of_ratio(self.added[steps], self.weight[steps])

    @property
    def estimate(self) -> float:
        return float(self.added.sum()) if self.weight.any() else math.nan

    def standard_error(self, horizon: int) -> tuple[float, int] | None:
        """With its degrees of freedom; None if the steps make too few nearly independent blocks."""
        steps = int(np.count_nonzero(self.weight))
        lags = max(HORIZONS_PER_BLOCK * horizon, int(math.sqrt(steps) / 2))
        blocks = steps // lags
        if blocks < MIN_BLOCKS:
            return None
        # Newey-West's weights miss part of the overlap, and measure from the sample's own mean.
        share_seen = (1 - (horizon**2 - 1) / (3 * horizon * lags)) * (1 - 1 / blocks)
        # Their sum of autocovariances is the mean square of all moving sums.
        moving = np.convolve(self.added - self.estimate * self.weight, np.ones(lags + 1))
        return math.sqrt(moving @ moving / (lags + 1) / share_seen), blocks - 1

    def test(self, horizon: int) -> Comparison:
        """Diebold and Mariano's test of whether the figure is above zero."""
        return t_test(self.estimate, self.standard_error(horizon))

    def fades_at(self, horizon: int) -> int | None:
        """The step that begins the last third, if the figure is clearly lower there and under half."""
        step = int(np.searchsorted(self.weight.cumsum(), 2 / 3))
        early, late = self[:step], self[step:]
        before, after = early.standard_error(horizon), late.standard_error(horizon)
        if not (before and after and is_positive(early.test(horizon))):
            return None
        fall = t_test(early.estimate - late.estimate, (math.hypot(before[0], after[0]), after[1]))
        return step if is_positive(fall) and late.estimate < early.estimate / 2 else None


def t_test(estimate: float, uncertainty: tuple[float, float] | None) -> Comparison:
    """From a standard error and its degrees of freedom. `holm_adjust` then says what is significant."""
    result = Comparison(
        estimate=estimate, interval=None, statistic=None, p_value=None, p_adjusted=None, significant=None
    )
    if uncertainty:
        error, freedom = uncertainty
        margin = float(-stdtrit(freedom, LEVEL)) * error
        result["interval"] = [estimate - margin, estimate + margin]
        result["statistic"] = estimate / error if error else None
        result["p_value"] = float(stdtr(freedom, -estimate / error)) if error else float(estimate <= 0)
    return result


def is_positive(comparison: Comparison | None) -> bool:
    """Whether the interval lies above zero, before any correction for the number of tests."""
    return bool(comparison and comparison["interval"] and comparison["interval"][0] > 0)


def either_sign(comparison: Comparison) -> Comparison:
    """The same test, passed by a figure far from zero on either side. Each side keeps `LEVEL`."""
    if comparison["p_value"] is not None and comparison["estimate"] < 0:
        comparison["p_value"] = 1 - comparison["p_value"]
    return comparison


def holm_adjust(family: Sequence[Comparison], level: float = LEVEL) -> None:
    """Fill in `p_adjusted` and `significant` for each comparison that had enough data."""
    tested = [(p_value, one) for one in family if (p_value := one["p_value"]) is not None]
    adjusted = 0.0
    for rank, (p_value, comparison) in enumerate(sorted(tested, key=lambda pair: pair[0])):
        adjusted = min(max(adjusted, (len(tested) - rank) * p_value), 1.0)
        comparison["p_adjusted"], comparison["significant"] = adjusted, adjusted < level
