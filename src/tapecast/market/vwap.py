"""A bar's mean price: what an order gets if it is worked through the bar."""

from collections.abc import Mapping

import numpy as np
import polars as pl

from tapecast.io.raw import Array

_SCALE_BARS = 9  # more would average out more noise, but follow a dividend later
_UNADJUSTED_BARS = 60
_ROUNDING = 1e-3  # vendors round turnover and volume


def true_vwap(fields: Mapping[str, Array], *, exact: bool = True) -> Array:
    """Turnover may be in thousands and volume in lots, and vendors adjust prices but never turnover.

    So the scale is the recent median. Just after a split, that puts the VWAP out of range and it is unknown.
    The `exact` scale of unadjusted prices is the power of ten that has put every recent VWAP within range.
    """
    low, high, volume, turnover = (fields[name] for name in ("low", "high", "volume", "amount"))
    paid = np.where((turnover > 0) & (volume > 0), turnover, np.nan) / volume
    if np.isnan(paid).all():
        return np.asarray(paid)

    def out_of_range(price: Array) -> Array:
        return np.asarray((price < low * (1 - _ROUNDING)) | (price > high * (1 + _ROUNDING)))

    scales, recent = mean_of_four(fields) / paid, pl.all().rolling_median(_SCALE_BARS, min_samples=1)
    vwap = paid * pl.DataFrame(scales, orient="row").fill_nan(None).select(recent).to_numpy()
    if exact:
        unadjusted = paid * 10 ** np.round(np.log10(scales))
        misfits = np.cumsum(out_of_range(unadjusted), axis=0)
        misfits[_UNADJUSTED_BARS:] -= misfits[:-_UNADJUSTED_BARS].copy()
        vwap = np.where(misfits == 0, unadjusted, vwap)
    return np.where(out_of_range(vwap), np.nan, vwap.clip(low, high))


def mean_of_four(fields: Mapping[str, Array]) -> Array:
    return np.asarray((fields["open"] + fields["high"] + fields["low"] + fields["close"]) / 4)
