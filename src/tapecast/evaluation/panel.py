"""A run's long tables as dense `[step, symbol]` arrays."""

from dataclasses import dataclass
from typing import TypeVar

import numpy as np
import polars as pl

from tapecast.market.market import Array

NO_CHANGE = "no-change"
ROW, CELL = ["symbol", "timestamp"], ["symbol", "timestamp", "horizon"]

AnyFrame = pl.DataFrame | pl.LazyFrame
SameFrame = TypeVar("SameFrame", pl.DataFrame, pl.LazyFrame)


@dataclass(frozen=True, eq=False)
class Panel:
    """The steps and symbols that arrays are laid out on."""

    times: Array  # datetime64[ms], increasing
    symbols: tuple[str, ...]

    @classmethod
    def of(cls, table: AnyFrame) -> "Panel":
        times = distinct(table, "timestamp").sort().to_numpy().astype("datetime64[ms]")
        return cls(times, tuple(sorted(distinct(table, "symbol"))))

    def covers(self) -> pl.Expr:
        """Whether a row lies within the grid's span of time."""
        return pl.col("timestamp").is_between(self.times[0].item(), self.times[-1].item())

    def arrays(self, source: AnyFrame, *columns: str | pl.Expr) -> list[Array]:
        """One float array per column, NaN where the table has no value. Rows off the grid are left out."""
        schema, empty = source.collect_schema(), pl.lit(None, pl.Float64)
        chosen = (empty.alias(one) if isinstance(one, str) and one not in schema else one for one in columns)
        table = collected(source.select("timestamp", "symbol", *chosen))
        times = table["timestamp"].to_numpy().astype("datetime64[ms]", copy=False)
        step = np.searchsorted(self.times, times).clip(max=len(self.times) - 1)
        symbols = table["symbol"].cast(pl.String).cast(pl.Enum(self.symbols), strict=False)
        column = symbols.to_physical().cast(pl.Int32).fill_null(-1).to_numpy()
        on_grid = (self.times[step] == times) & (column >= 0)
        cell = (step * len(self.symbols) + column)[on_grid]
        arrays = [np.full((len(self.times), len(self.symbols)), np.nan) for _ in columns]
        for values, array in zip(table.get_columns()[2:], arrays, strict=True):
            array.ravel()[cell] = values.cast(pl.Float64).to_numpy()[on_grid]
        return arrays


def collected(table: AnyFrame) -> pl.DataFrame:
    """The streaming engine holds the result, and little of what it was made from."""
    return table if isinstance(table, pl.DataFrame) else table.collect(engine="streaming")


def distinct(table: AnyFrame, column: str | pl.Expr) -> pl.Series:
    """In the order of first appearance."""
    return collected(table.select(column).unique(maintain_order=True)).to_series()


def calendar(quotes: AnyFrame) -> pl.DataFrame:
    """Each step's `timestamp`, `day` and `stretch`, in order."""
    steps = collected(quotes.lazy().group_by("timestamp").agg(pl.col("day", "stretch").min()))
    return steps.cast({"timestamp": pl.Datetime("ms"), "day": pl.Date}).sort("timestamp")


def rows_of(forecasts: SameFrame, model: str, horizon: int) -> SameFrame:
    return forecasts.filter(pl.col("model") == model, pl.col("horizon") == horizon)


def scored_rows(forecasts: SameFrame, horizon: int) -> SameFrame:
    """The rows that every model is scored on. Their `price` is the price at the time."""
    return rows_of(forecasts, NO_CHANGE, horizon).drop_nulls("actual")


def shifted(values: Array, steps: int) -> Array:
    """The values `steps` later, or earlier if negative; NaN past either end."""
    source = np.arange(len(values)) + steps
    inside = (source >= 0) & (source < len(values))
    return np.where(inside[:, None], values[source.clip(0, len(values) - 1)], np.nan)
