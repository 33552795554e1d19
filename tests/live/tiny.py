"""Simulated markets, and a barely trained model for each entry of the registry."""

from functools import cache

import numpy as np
import polars as pl

from tapecast import Forecaster, read, simulate_bars, simulate_books
from tapecast.models.registry import settings_class

KEY = ["timestamp", "symbol", "horizon"]

_SMALL = {"steps": 3, "rounds": 3, "width": 8, "window": 20, "trials": 4, "batch": 16, "calibrate": False}


@cache
def tables(kind):
    """Training rows, and later rows in which one symbol is new, one falls silent, and some rows are lost."""
    if kind == "book":
        rows = simulate_books(stocks=3, days=3, steps=190).market.to_polars()
        rows = rows.with_columns(place=pl.col("timestamp").rank("dense").cast(int) - 2 * 2 * 190).filter(
            pl.col("place") <= 330
        )
    else:
        rows = simulate_bars(stocks=3, days=260).market.to_polars()
        rows = rows.with_columns(place=pl.col("timestamp").rank("dense").cast(int) - 200)
    new, silent = rows["symbol"].unique().sort()[:2]
    symbol, place = pl.col("symbol"), pl.col("place")
    unborn, quiet = (symbol == new) & (place < 12), (symbol == silent) & place.is_between(25, 34)
    lost = pl.Series(np.random.default_rng(0).random(len(rows)) < 0.05) & (place > 0)
    rows = rows.filter(~unborn & ~quiet & ~lost & (place != 50))
    return rows.filter(place <= 0).drop("place"), rows.filter(place > 0).drop("place")


def short_feed(kind):
    """Of books, a minute or so beyond the warm-up on each side of lunch."""
    step = pl.col("timestamp").rank("dense")
    return tables(kind)[1].filter((step <= 70) | step.is_between(190, 245))


@cache
def fitted_model(name, kind, recipe="default"):
    """Uncalibrated, since calibration would shrink so poor a model's forecasts to nothing."""
    small = _SMALL | {"members": 2 if name == "crossflow" else 1}
    if name == "mhf":  # its graph, which is slow to export, grows with each horizon
        small["extra_horizons"] = ()
    settings = {key: value for key, value in small.items() if key in settings_class(name, kind).model_fields}
    return Forecaster(name, [1, 5], recipe=recipe, settings=settings).fit(read(tables(kind)[0]))


def replay(stream, rows):
    rows = rows.to_dicts() if isinstance(rows, pl.DataFrame) else rows
    return [forecast for row in rows for forecast in stream.push(row)] + stream.complete()


def assert_same_forecasts(streamed, expected):
    assert len(expected) > 0
    streamed, expected = pl.DataFrame(streamed).sort(KEY), expected.sort(KEY)
    assert streamed.select("model", *KEY).rows() == expected.select("model", *KEY).rows()
    # A barely trained network's forecasts can be so small that any would be within 1e-6.
    tolerance = np.clip(expected["forecast"].std() / 20, 1e-12, 1e-6)
    for column in {"forecast", "lower", "upper", "tradable"} & set(expected.columns):
        np.testing.assert_allclose(streamed[column], expected[column], rtol=0, atol=tolerance)
    np.testing.assert_allclose(streamed["price"], expected["price"], rtol=1e-6)
