"""From forecasts or scores to expected gains that can be set against costs. Arrays are `[step, symbol]`."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from tapecast.market.market import Array
from tapecast.ranking import ranks

ASSUMED_IC = 0.03  # of a score with no unit: that of a useful factor
VOLATILITY_STEPS = 20
USUAL_VOLATILITY = 0.02  # until any is seen
FEWEST_FOR_PERSISTENCE = 20  # symbols
MOST_PERSISTENCE = 0.98


def traded_forecast(forecasts: pl.DataFrame | pl.LazyFrame) -> pl.Expr:
    """The forecast from the first price that can be traded, where a model gave one."""
    return pl.coalesce(name for name in ("tradable", "forecast") if name in forecasts.collect_schema())


def normal_scores(values: Array) -> Array:
    """Each step's ranks as quantiles of the standard normal distribution."""
    from scipy.special import ndtri  # slow to import

    known = ~np.isnan(values)
    levels = (ranks(values, known) - 0.5) / known.sum(1, keepdims=True).clip(min=1)
    return ndtri(np.where(known, levels, np.nan))


def trailing_sum(values: Array, steps: int) -> Array:
    """Over the last `steps`, this one included, leaving out NaN."""
    sums = np.nancumsum(values, axis=0, dtype=float)
    return np.vstack([sums[:steps], sums[steps:] - sums[:-steps]])


def trailing_mean(values: Array, steps: int) -> Array:
    counts = trailing_sum(~np.isnan(values), steps)
    return trailing_sum(values, steps) / np.where(counts, counts, np.nan)


def recent_volatility(returns: Array) -> Array:
    """Of one step. A symbol with no recent returns gets the mean of the others."""
    variance = np.ma.masked_invalid(trailing_mean(returns**2, VOLATILITY_STEPS).clip(0))
    usual = variance.mean(axis=1, keepdims=True).filled(USUAL_VOLATILITY**2)
    return np.sqrt(np.where(np.ma.getmaskarray(variance), usual, variance.data))


def expected_returns(scores: Array, returns: Array, horizon: int) -> Array:
    """Grinold's rule for scores with no unit: IC times volatility times the standard score.

    The volatility is that of the last steps' `returns` across symbols.
    """
    spread = np.ma.masked_invalid(returns).std(axis=1, ddof=1).filled(np.nan)
    recent = pl.Series(spread, nan_to_null=True).rolling_median(VOLATILITY_STEPS, min_samples=1)
    volatility = recent.forward_fill().fill_null(USUAL_VOLATILITY).to_numpy() * np.sqrt(horizon)
    return ASSUMED_IC * volatility[:, None] * normal_scores(scores)


def neutralised(forecast: Array, exposures: Sequence[Array]) -> Array:
    """What is left of one step's forecasts after regressing them on a constant and the exposures."""
    known, left = ~np.isnan(forecast), forecast.copy()
    design, values = np.column_stack([known, *exposures])[known], forecast[known]
    residual = values - design @ np.linalg.lstsq(design, values)[0]
    # Rounding errors are no reason to prefer one symbol to another.
    left[known] = np.where(np.abs(residual) > 1e-9 * np.abs(values).max(), residual, 0.0)
    return left


def persistence_scaled_alpha(forecast: Array, horizon: int) -> Array:
    """Forecasts scaled up where their ranking persists, since a switch then goes on paying after the horizon.

    With a correlation `r` from one horizon to the next, it is expected to pay `1 / (1 - r)` times. The scale
    is the smaller `1 / sqrt(1 - r²)`, because a switch put off can still be made later.
    """
    ranks = np.ma.masked_invalid(normal_scores(forecast))
    both = ranks[1:] * ranks[:-1]
    lengths = np.ma.sqrt((ranks[1:] ** 2).sum(axis=1) * (ranks[:-1] ** 2).sum(axis=1))
    correlation = (both.sum(axis=1) / lengths).filled(0) * (both.count(axis=1) >= FEWEST_FOR_PERSISTENCE)
    persistence = np.append(0, correlation.clip(0, MOST_PERSISTENCE) ** horizon)
    return forecast / np.sqrt(1 - persistence**2)[:, None]
