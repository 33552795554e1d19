"""Quotes without sizes. Their sizes stand as infinite: a level is there, and nothing is known to limit it."""

import math

import polars as pl

UNKNOWN_SIZE = math.inf

_PRICES, _SIZES = (pl.selectors.matches(rf"^(bid|ask)_{field}_\d+$") for field in ("price", "size"))


def has_sizes(rows: pl.DataFrame) -> bool:
    """False for quotes of which no size is given. Among given sizes, an empty cell stays a fault."""
    return any(sizes.count() for sizes in rows.select(_SIZES)) or not any(
        map(pl.Series.count, rows.select(_PRICES))
    )


def with_sizes(rows: pl.DataFrame) -> pl.DataFrame:
    if has_sizes(rows):
        return rows
    names = [name.replace("price", "size") for name in rows.select(_PRICES).columns]
    return rows.with_columns(pl.lit(UNKNOWN_SIZE, pl.Float32).alias(name) for name in names)
