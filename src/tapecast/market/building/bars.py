"""Have rows of bars cleaned, and put them on the clock."""

import numpy as np
import polars as pl

from tapecast.errors import InputError, option
from tapecast.io.limits import check_size
from tapecast.io.notes import Notes
from tapecast.market.cleaning.bar_table import PRICES, clean_bars
from tapecast.market.market import BAR_FIELDS, RARE_FIELDS, Array, Clock, Market
from tapecast.market.time import clock as rule
from tapecast.market.time.bar_lengths import check_one_length, check_same_length
from tapecast.market.time.calendars import calendar_warning
from tapecast.market.time.durations import format_duration, format_step


def bar_market(
    bars: pl.DataFrame, symbols: list[str], clock: Clock | None, notes: Notes, *, unadjusted: bool
) -> Market:
    """The table's symbols are positions in `symbols`."""
    bars = bars.with_columns(pl.col(pl.Float64).fill_nan(None)).sort(
        "symbol", "timestamp", maintain_order=True
    )
    check_one_length(bars, symbols, notes)
    clock = _clock(bars, clock, notes)
    check_same_length(bars, symbols, clock.step_ms, notes)
    bars = bars.with_columns(pl.col("timestamp").dt.truncate("1d" if clock.daily else "1ms"))
    bars = clean_bars(bars, symbols, clock, notes, unadjusted=unadjusted)
    return _dense(bars, symbols, clock, notes)


def _clock(bars: pl.DataFrame, given: Clock | None, notes: Notes) -> Clock:
    gaps = rule.earliest_gaps(bars["timestamp"].dt.epoch("ms").to_numpy(), bars["symbol"].to_numpy())
    own = rule.clock_of("bars", rule.bar_step(gaps))
    if given and given.step_ms != own.step_ms and len(gaps) >= 10:
        raise InputError(
            f"{notes.source()} holds bars of {format_duration(own.step_ms)}, but {option('--every')} or the "
            f"model asks for steps of {format_step(given)}. Give bars of that length."
        )
    return given or own


def _dense(bars: pl.DataFrame, symbols: list[str], clock: Clock, notes: Notes) -> Market:
    stamps, symbol_ids = bars["timestamp"].dt.epoch("ms"), bars["symbol"].to_numpy()
    steps, used = stamps.unique().sort().to_numpy(), np.flatnonzero(np.bincount(symbol_ids))
    check_size(len(steps), len(used), len(BAR_FIELDS))
    rows = np.full((len(steps), len(used)), -1)
    rows[np.searchsorted(steps, stamps.to_numpy()), np.searchsorted(used, symbol_ids)] = np.arange(len(bars))
    absent = rows < 0

    def spread(column: pl.Series, empty: float) -> Array:
        cells = column.to_numpy().take(rows)
        cells[absent] = empty
        return cells

    fields = {}
    for name in BAR_FIELDS:
        kind = np.float32 if name == "volume" else np.float64
        if name in PRICES:
            fields[name] = spread(bars[name], np.nan)
        elif name in bars and bars[name].count():
            fields[name] = spread(bars[name].fill_null(0), 0).astype(kind, copy=False)
        else:
            fields[name] = np.full(rows.shape, np.nan, dtype=kind)
    fields |= {name: spread(bars[name], np.nan) for name in RARE_FIELDS if bars[name].count()}

    times = steps.astype("datetime64[ms]")
    days, present = times.astype("datetime64[D]"), ~np.isnan(fields["close"])
    names = tuple(symbols[symbol] for symbol in used)
    if clock.daily and (warning := calendar_warning(names, days, present)):
        notes.warnings.insert(0, warning)  # commands print only the first few
    return Market(
        kind="bars",
        clock=clock,
        symbols=names,
        times=times,
        days=days,
        starts=rule.stretch_starts(steps, clock),
        present=present,
        suspect=spread(bars["suspect"], False),
        fields=fields,
    )
