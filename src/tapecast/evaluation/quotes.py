"""The quotes of the test period, which scores and backtests need."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import polars as pl

from tapecast.market.store import Source, part_bounds


def quote_parts(market: Source, first: int, stop: int) -> Iterator[pl.DataFrame]:
    """`Run.quotes` for these steps, in parts. A field that is empty throughout a part is not in it."""
    stretches = 0
    for bounds in part_bounds(market, first, min(stop, len(market))):
        part = market.steps(*bounds)
        table = replace(part.best_levels(1), carried=None).to_polars().drop("trading_day", strict=False)
        steps = np.nonzero(part.present)[0]
        yield table.with_columns(day=part.days[steps], stretch=stretches + np.cumsum(part.starts)[steps])
        stretches += int(part.starts.sum())
