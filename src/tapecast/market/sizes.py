"""Quotes without sizes. Their sizes stand as infinite: a level is there, and nothing is known to limit it."""

import math

import polars as pl

UNKNOWN_SIZE = math.inf

_SIZES = pl.selectors.matches(r"^(bid|ask)_size_\d+$")


def with_sizes(rows: pl.DataFrame) -> pl.DataFrame:
    """A table in which no size is given gets unknown ones. Among given sizes, an empty cell stays a fault."""
    if any(sizes.count() for sizes in rows.select(_SIZES)):
        return rows
    prices = rows.select(pl.selectors.matches(r"^(bid|ask)_price_\d+$")).columns
    return rows.with_columns(
        pl.lit(UNKNOWN_SIZE, pl.Float32).alias(name.replace("price", "size")) for name in prices
    )
