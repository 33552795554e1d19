"""Intervals and tests for scores whose outcomes overlap in time and move together across stocks.

Stocks are summed within each step and never resampled apart, which respects their correlation. Steps are
taken in blocks several horizons long, which respects the overlap.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import stats
from statsmodels.stats.sandwich_covariance import S_hac_simple

from tapecast.market.market import Array

LEVEL = 0.025  # one-sided, to match the lower end of a 95% interval
HORIZONS_PER_BLOCK = 3
MIN_BLOCKS = 10
RESAMPLES = 2_000

Comparison = dict[str, Any]


class Blocks:
    """The scored steps of one horizon, cut into blocks that are nearly independent."""

    def __init__(self, steps: int, horizon: int) -> None:
        self.length = max(HORIZONS_PER_BLOCK * horizon, int(np.sqrt(steps) / 2))
        self.count = steps // self.length
        self.enough = self.count >= MIN_BLOCKS
        self._starts = np.linspace(0, steps, max(self.count, 1), endpoint=False).astype(int)
        # Blocks and the Newey-West weights both see only this share of the variance: they miss the overlap
        # across their edges, and they measure from the sample's own mean.
        overlap_missed = (horizon**2 - 1) / (3 * horizon * self.length)
        self._variance_seen = (1 - overlap_missed) * (1 - 1 / max(self.count, 2))

    def compare(self, gain: Array, scale: Array) -> Comparison:
        """Estimate and test the mean over columns of `sum(gain) / sum(scale)`; both are `[step, column]`."""
        totals = scale.sum(0)
        return self.compare_sums(gain @ (1 / totals) / len(totals), self.sums(gain), self.sums(scale))

    def sums(self, values: Array, first: int = 0) -> Array:
        """What `values[step, column]`, which begin at step `first`, add to each `[block, column]`."""
        blocks = np.searchsorted(self._starts, first + np.arange(len(values)), "right") - 1
        reached, starts = np.unique(blocks, return_index=True)
        sums = np.zeros((len(self._starts), values.shape[1]))
        sums[reached] = np.add.reduceat(values, starts)
        return sums

    def compare_sums(self, per_step: Array, gain: Array, scale: Array) -> Comparison:
        """As `compare`, from what each step adds to the estimate and from the `sums` of the blocks."""
        estimate = float(per_step.sum())
        if not self.enough:
            return {"estimate": estimate, "interval": None, "statistic": None, "p_value": None}
        # With few blocks, percentiles of the resamples are too narrow, so Student's t sets the width.
        error = self._bootstrap_error(gain, scale) / math.sqrt(self._variance_seen)
        margin = float(stats.t.isf(LEVEL, self.count - 1)) * error
        statistic = diebold_mariano(per_step, lags=self.length)
        if statistic is not None:
            statistic *= math.sqrt(self._variance_seen)
        return {
            "estimate": estimate,
            "interval": [estimate - margin, estimate + margin],
            "statistic": statistic,
            "p_value": 1.0 if statistic is None else float(stats.t.sf(statistic, self.count - 1)),
        }

    def compare_mean(self, series: Array) -> Comparison:
        """Estimate and test the mean of a series with one value per step."""
        return self.compare(series[:, None], np.ones((len(series), 1)))

    def _bootstrap_error(self, gain: Array, scale: Array) -> float:
        chance = np.full(self.count, 1 / self.count)
        draws = np.random.default_rng(0).multinomial(self.count, chance, RESAMPLES).astype(float)
        gains, scales = draws @ gain, draws @ scale
        drawn = scales > 0  # a resample can miss every row of a rarely traded stock
        ratios = np.divide(gains, scales, out=np.zeros_like(gains), where=drawn)
        return float(np.std(ratios.sum(1) / drawn.sum(1).clip(min=1), ddof=1))


def diebold_mariano(gain: Array, lags: int) -> float | None:
    """The mean fall in loss over its Newey-West standard error; None if the fall never varies."""
    variance = S_hac_simple(gain - gain.mean(), nlags=lags).item()
    return float(gain.sum() / np.sqrt(variance)) if variance > 0 else None


def holm_adjust(family: Sequence[Comparison]) -> None:
    """Add Holm's `p_adjusted` and `significant` to each comparison; None where there was too little data."""
    for comparison in family:
        comparison.update(p_adjusted=None, significant=None)
    tested = [comparison for comparison in family if comparison["p_value"] is not None]
    # statsmodels has this too, but runs a full garbage collection on every call.
    adjusted = 0.0
    for rank, comparison in enumerate(sorted(tested, key=lambda comparison: comparison["p_value"])):
        adjusted = min(max(adjusted, (len(tested) - rank) * comparison["p_value"]), 1.0)
        comparison.update(p_adjusted=adjusted, significant=adjusted < LEVEL)
