"""The quotes of the test period, which scores and backtests need."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from tapecast.evaluation.panel import AnyFrame, Panel, calendar, distinct
from tapecast.io.columns import key
from tapecast.market.market import BAR_FIELDS, RARE_FIELDS, STAMP_MOVED, STAMP_ZONE, Market
from tapecast.market.store import Source, part_bounds
from tapecast.market.time.clock import clock_of
from tapecast.trading.risk import HISTORY

_MARKS = ("suspect", "in_universe")
_NOT_OWN = ("timestamp", "symbol", "day", "stretch", "confirmed", *_MARKS, *BAR_FIELDS, *RARE_FIELDS)


def quote_parts(market: Source, first: int, stop: int) -> Iterator[pl.DataFrame]:
    """`Run.quotes` for these steps, in parts. A field that is empty throughout a part is not in it.

    Bars start earlier, by the history from which risk and trading costs are estimated.
    """
    stretches, first = 0, max(first - HISTORY, 0) if market.kind == "bars" else first
    for bounds in part_bounds(market, first, min(stop, len(market))):
        part = replace(market.steps(*bounds).best_levels(1), carried=None)
        if part.kind == "book":  # only portfolios of bars read the user's columns
            part = replace(part, extras={})
        steps = np.nonzero(part.present)[0]
        table = part.to_polars().drop("trading_day", STAMP_MOVED, STAMP_ZONE, strict=False)
        if part.suspect.any():
            table = table.with_columns(suspect=part.suspect[part.present])
        yield table.with_columns(day=part.days[steps], stretch=stretches + np.cumsum(part.starts)[steps])
        stretches += int(part.starts.sum())


def quoted_bars(quotes: AnyFrame, step_ms: int) -> Market:
    """A run's quotes of bars as a `Market` again, so that labels can be asked about them."""
    panel, steps, schema = Panel.of(quotes), calendar(quotes), quotes.collect_schema()
    names = [*BAR_FIELDS, *(name for name in RARE_FIELDS if name in schema)]
    suspect, members, *values = panel.arrays(quotes, *_MARKS, *names)
    fields = dict(zip(names, values, strict=True))
    return Market(
        kind="bars",
        clock=clock_of("bars", step_ms),
        symbols=panel.symbols,
        times=panel.times,
        days=steps["day"].to_numpy(),
        starts=(steps["stretch"].diff() != 0).fill_null(True).to_numpy(),
        present=~np.isnan(fields["close"]),
        suspect=suspect == 1,
        fields=fields,
        members=members == 1 if "in_universe" in schema else None,
    )


def with_own_columns(market: Market, quotes: AnyFrame, wanted: Sequence[str], most: int) -> Market:
    """The quoted bars with the user's own columns: all of them, or beyond `most` those that are wanted."""
    schema, columns, categories = quotes.collect_schema(), {}, {}
    names = [name for name in schema if name not in _NOT_OWN]
    for name in (name for name in names if len(names) <= most or key(name) in map(key, wanted)):
        if schema[name].is_numeric():
            columns[name] = _column(quotes, name)
        else:
            categories[name], columns[name] = coded(quotes, name)
    arrays = Panel(market.times, market.symbols).arrays(quotes, *columns.values())
    return replace(market, extras=dict(zip(columns, arrays, strict=True)), categories=categories)


def coded(quotes: AnyFrame, name: str) -> tuple[tuple[str, ...], pl.Expr]:
    """The labels of one of the user's columns, and each row's place among them."""
    column = _column(quotes, name).cast(pl.String)
    labels = tuple(distinct(quotes, column).drop_nulls().sort())
    return labels, column.cast(pl.Enum(labels)).to_physical()


def _column(quotes: AnyFrame, name: str) -> pl.Expr:
    place = quotes.collect_schema().names().index(name)  # a name could be taken for a pattern
    return pl.nth(place).alias(str(place))
