"""Find daily bars whose vendor subtracted dividends from prices, which inflates their returns."""

import numpy as np
import polars as pl

from tapecast.market.market import Array

_BLOCK = 60
_BATCH = 128  # blocks, few enough to stay in the cache
_LAGS = (2, 4, 6, 8, 10)
_CLEAN, _DISTORTED, _SEVERE = 1.03, 1.08, 1.25


def adjusted_by_subtraction(bars: pl.DataFrame) -> tuple[Array, Array]:
    """Which daily bars show that dividends were subtracted from prices, and which are unusable for it.

    A symbol's bars are judged in blocks. A verdict holds from the next block on, until another overturns it;
    only the first block is judged by itself. It takes more to open a hole than to start late.
    """
    typical: Array = ((bars["open"] + bars["high"] + bars["low"] + bars["close"]) / 4).to_numpy()
    has_turnover = "amount" in bars and "volume" in bars
    if bars.is_empty() or not (has_turnover or (typical < 0).any()):
        return np.zeros(len(bars), bool), np.zeros(len(bars), bool)
    paid = (bars["amount"] / bars["volume"]).to_numpy() if has_turnover else np.full(len(bars), np.nan)
    counts = bars["symbol"].rle().struct["len"].to_numpy().astype(int)
    starts = counts.cumsum() - counts
    spans = zip(starts + _BLOCK - 1, starts + counts, strict=True)
    ends = np.concatenate([np.arange(first, stop, _BLOCK) for first, stop in spans])
    batches = np.array_split(ends[:, None] + np.arange(1 - _BLOCK, 1), len(ends) // _BATCH + 1)
    inflation = np.concatenate([_inflation(typical[rows], paid[rows]) for rows in batches])

    noticed = np.zeros(len(bars), bool)
    noticed[ends] = inflation > _DISTORTED
    verdicts: Array = np.full(len(bars) + 1, np.nan)
    verdicts[ends + 1] = np.where(inflation > _SEVERE, 1, np.where(inflation <= _CLEAN, 0, np.nan))
    verdicts[starts] = (counts >= _BLOCK) & noticed.take(starts + _BLOCK - 1, mode="clip")
    return noticed, pl.Series(verdicts[:-1], nan_to_null=True).forward_fill().to_numpy() == 1


def _inflation(typical: Array, paid: Array) -> Array:
    """For each block, how many times the true returns its returns are; NaN where it cannot tell.

    Turnover over volume is the average price paid, which no vendor adjusts. Prices adjusted by ratio move in
    proportion to it, and those adjusted by subtraction move more. Quantiles pass over ex-dividend days.
    """
    with np.errstate(all="ignore"):
        moves, true_moves = (
            np.concatenate([logs[:, lag:] - logs[:, :-lag] for lag in _LAGS], axis=1)
            for logs in (np.log(typical), np.log(paid))
        )
        size = _finite(np.abs(moves) + np.abs(true_moves))
        larger = np.argpartition(size, size.shape[1] // 2, axis=1)[:, size.shape[1] // 2 :]
        ratios = np.take_along_axis(moves / true_moves, larger, axis=1)
    ratios = np.sort(_finite(ratios), axis=1)
    low, median = ratios[:, ratios.shape[1] // 4], ratios[:, ratios.shape[1] // 2]
    related = low > median / 2  # an index's turnover says nothing of its level
    # Subtraction takes prices through zero. Prices that leap across it are merely wrong on one side.
    smallest = np.where(typical > 0, typical, np.inf).min(axis=1)
    through_zero = ((typical < 0).mean(axis=1) > 0.1) & (
        np.isinf(smallest) | (smallest < -typical.min(axis=1))
    )
    return np.where(through_zero, np.inf, np.where(related, median, np.nan))


def _finite(values: Array) -> Array:
    values[~np.isfinite(values)] = 0
    return values
