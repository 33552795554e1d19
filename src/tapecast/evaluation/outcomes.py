"""What happened at one horizon, and how well a set of forecasts matches it."""

from dataclasses import dataclass

import numpy as np
import polars as pl
from scipy.stats import rankdata

from tapecast.evaluation.panel import Panel, Table, limit_locks, shifted
from tapecast.market.market import Array

BASIS_POINTS = 1e4
STRONGEST_SHARE = 0.1


@dataclass(frozen=True, eq=False)
class Marks:
    """How one set of forecasts did."""

    sums: dict[str, Array]  # per symbol; those of separate steps add up
    gain: Array  # (steps, symbols), the fall in squared error from no-change
    series: dict[str, Array]  # rank ICs, one per step


class RankCorrelation:
    """Spearman's correlation with an outcome across stocks, per step; 0 where either side is constant."""

    def __init__(self, outcome: Array) -> None:
        self._known = ~np.isnan(outcome)
        self._outcome = self._unit_ranks(outcome)

    def __call__(self, forecast: Array) -> Array:
        return (self._unit_ranks(forecast) * self._outcome).sum(1)[self._known.any(1)]

    def _unit_ranks(self, values: Array) -> Array:
        # Unknown cells rank last, so they leave the other ranks alone.
        ranks = rankdata(np.where(self._known, values, np.inf), axis=1)
        ranks = (ranks - (self._known.sum(1, keepdims=True) + 1) / 2) * self._known
        length = np.linalg.norm(ranks, axis=1, keepdims=True)
        return ranks / np.where(length > 0, length, 1)


class Outcomes:
    """The scored rows of one horizon. Arrays are `[step, symbol]`, and 0 where a cell is not scored."""

    def __init__(
        self, rows: pl.DataFrame, quotes: Table, kind: str, horizon: int, grid: Panel | None = None
    ) -> None:
        self.grid = grid or Panel.of(rows)
        actual, price = self.grid.arrays(rows, "actual", "price")
        self.scored = ~np.isnan(actual)
        self.actual, self.price = np.nan_to_num(actual), np.nan_to_num(price)
        self._correlations = {"rank_ic": RankCorrelation(actual)}
        self._spread: Array | None = None
        if kind == "bars":
            tradable = np.where(self.scored, _tradable_returns(self.grid, quotes, horizon), np.nan)
            self._correlations["tradable_rank_ic"] = RankCorrelation(tradable)
        else:
            bid, ask = self.grid.arrays(quotes, "bid_price_1", "ask_price_1")
            self._spread = (ask - bid) / price

    def mark(self, rows: pl.DataFrame, strong_from: float = 0.0) -> Marks:
        """Score one model's rows. A scored row that it lacks counts as a forecast of no change."""
        (forecast,) = self.grid.arrays(rows, "forecast")
        covered = self.scored & ~np.isnan(forecast)
        forecast = np.where(covered, forecast, 0.0)
        error = forecast - self.actual
        gain = self.actual**2 - error**2
        agreement = forecast * self.actual
        cells = {
            "rows": self.scored,
            "covered": covered,
            "gain": gain,
            "squared_outcome": self.actual**2,
            "squared_error": error**2,
            "absolute_error": np.abs(error),
            "price_error": (error * self.price) ** 2,
            "price_outcome": (self.actual * self.price) ** 2,
            "relative_error": (error / (1 + self.actual)) ** 2,
            "right": agreement > 0,
            "sided": agreement != 0,
            **self._intervals(rows),
            **self._edge(forecast, strong_from),
        }
        series = {name: correlation(forecast) for name, correlation in self._correlations.items()}
        return Marks({name: values.sum(0) for name, values in cells.items()}, gain, series)

    def _intervals(self, rows: pl.DataFrame) -> dict[str, Array]:
        lower = upper = np.full_like(self.actual, np.nan)
        if {"lower", "upper"} <= set(rows.columns):
            lower, upper = self.grid.arrays(rows, "lower", "upper")
        bounded = self.scored & ~np.isnan(lower + upper)
        return {"bounded": bounded, "inside": bounded & (lower <= self.actual) & (self.actual <= upper)}

    def _edge(self, forecast: Array, strong_from: float) -> dict[str, Array]:
        """For books: what the strongest forecasts earn from mid to mid, and the spread they face."""
        if self._spread is None:
            return {}
        strong = (forecast != 0) & (np.abs(forecast) >= strong_from)
        quoted = strong & ~np.isnan(self._spread)
        earned, spread = strong * np.sign(forecast) * self.actual, np.where(quoted, self._spread, 0)
        return {"strong": strong, "earned": earned, "quoted": quoted, "spread": spread}


def figures(sums: dict[str, Array], series: dict[str, Array]) -> tuple[dict[str, float], dict[str, Array]]:
    """A model's scores overall and per symbol, from its marks. A figure that is undefined is NaN."""

    def pooled(top: str, bottom: str) -> float:
        return float(_ratio(sums[top].sum(), sums[bottom].sum()))

    count = sums["rows"]
    by_symbol = {
        "r2_percent": 100 * _ratio(sums["gain"], sums["squared_outcome"]),
        "mse": sums["squared_error"] / count,
        "mae": sums["absolute_error"] / count,
        "price_mse": sums["price_error"] / count,
        "price_mse_vs_no_change": _ratio(sums["price_error"], sums["price_outcome"]),
        "rmspe_percent": 100 * np.sqrt(sums["relative_error"] / count),
        "direction_accuracy": _ratio(sums["right"], sums["sided"]),
    }
    overall = {
        "coverage": pooled("covered", "rows"),
        **{name: mean_of_known(values) for name, values in (by_symbol | series).items()},
        "interval_coverage": pooled("inside", "bounded"),
    }
    if "strong" in sums:
        overall["edge_bp"] = BASIS_POINTS * pooled("earned", "strong")
        overall["spread_bp"] = BASIS_POINTS * pooled("spread", "quoted")
    return overall, by_symbol


def mean_of_known(values: Array) -> float:
    known = values[~np.isnan(values)]
    return float(known.mean()) if len(known) else np.nan


def _ratio(top: Array, bottom: Array) -> Array:
    return top / np.where(bottom > 0, bottom, np.nan)


def _tradable_returns(scored: Panel, quotes: Table, horizon: int) -> Array:
    """From the next open to the open `horizon` steps after it; NaN if the next bar is locked or missing."""
    grid = Panel(np.union1d(Panel.of(quotes).times, scored.times), scored.symbols)
    open_, high, low, close = grid.arrays(quotes, "open", "high", "low", "close")
    entry = np.where(limit_locks(high, low, close) == 0, open_, np.nan)
    returns = shifted(open_, 1 + horizon) / shifted(entry, 1) - 1
    return returns[np.searchsorted(grid.times, scored.times)]
