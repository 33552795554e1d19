"""Plain simulated bars and quotes, and a way to plant accidents in them."""

import numpy as np
import polars as pl

PRICES = ["open", "high", "low", "close"]


def walk(days, seed=0, drift=0.0):
    """Simulated bars of one stock, with the turnover that goes with them."""
    rng = np.random.default_rng(seed)
    close = 20 * np.exp(rng.normal(drift, 0.02, days).cumsum())
    opening = np.append(20, close[:-1]) * np.exp(rng.normal(0, 0.004, days))
    volume = rng.integers(1000, 9000, days).astype(float)
    return pl.DataFrame(
        {
            "date": np.busday_offset("2020-01-02", np.arange(days)),
            "code": "A",
            "open": opening,
            "high": np.maximum(opening, close) * 1.005,
            "low": np.minimum(opening, close) * 0.995,
            "close": close,
            "volume": volume,
            "amount": volume * (opening + close) / 2 * np.exp(rng.normal(0, 0.002, days)),
        }
    )


def quotes(rows):
    """Simulated best quotes of one stock, every three seconds."""
    bid = 20 + 0.01 * np.random.default_rng(0).integers(-1, 2, rows).cumsum()
    times = np.datetime64("2024-03-04T10:00", "us") + np.arange(rows) * np.timedelta64(3, "s")
    book = {"bid_price_1": bid, "bid_size_1": 3.0, "ask_price_1": bid + 0.01, "ask_size_1": 2.0}
    return pl.DataFrame({"timestamp": times, "symbol": "A", **book})


def scaled(table, rows, factor, *names):
    """With these columns multiplied in these rows, which are numbers or a condition."""
    chosen = rows if isinstance(rows, pl.Expr) else pl.int_range(pl.len()).is_in(list(rows))
    return table.with_columns(pl.col(*names) * pl.when(chosen).then(factor).otherwise(1.0))
