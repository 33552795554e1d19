"""Clean rows of bars, and put them on the clock."""

from dataclasses import asdict

import numpy as np
import polars as pl

from tapecast.errors import InputError
from tapecast.market import clock as rule
from tapecast.market.adjustment import PRICES, adjust, adjusted_by_subtraction, suspect_returns
from tapecast.market.bar_lengths import check_one_length, check_same_length
from tapecast.market.calendars import calendar_warning
from tapecast.market.durations import format_duration
from tapecast.market.limits import check_size
from tapecast.market.market import BAR_FIELDS, Clock, Market
from tapecast.market.notes import Notes

OUTSIDE_RANGE = 0.05  # how far an open or a close may stray beyond the high and the low
_KEY = ("symbol", "timestamp")
_SUBTRACTED = "adjusted by subtracting dividends"


def bar_market(bars: pl.DataFrame, symbols: list[str], clock: Clock | None, notes: Notes) -> Market:
    """The table's symbols are positions in `symbols`."""
    bars = bars.with_columns(pl.col(pl.Float64).fill_nan(None)).sort(_KEY, maintain_order=True)
    check_one_length(bars, symbols, notes)
    clock = _clock(bars, clock, notes)
    check_same_length(bars, symbols, clock.step_ms, notes)
    bars = bars.with_columns(pl.col("timestamp").dt.truncate("1d" if clock.daily else "1ms"))
    bars = _completed(bars)
    _check_columns(bars, notes)
    bars = _set_aside(bars, pl.all_horizontal(pl.col(PRICES).is_null()), "without prices", notes)
    bars = _without_duplicates(bars, symbols, clock, notes)
    bars = _without_suspensions(bars, clock, notes)
    distorted = _distorted(bars, symbols, notes) if clock.daily else pl.repeat(False, pl.len())
    bars = _set_aside(adjust(bars, notes), distorted, _SUBTRACTED, notes)
    complete = pl.all_horizontal((pl.col(PRICES) > 0).fill_null(False))
    bars = _set_aside(bars, ~complete, "with a price missing or not above 0", notes)
    bars = _set_aside(
        bars, _outside_range(OUTSIDE_RANGE), "with the open or close far outside high and low", notes
    )
    return _dense(bars, symbols, clock, notes)


def _clock(bars: pl.DataFrame, given: Clock | None, notes: Notes) -> Clock:
    gaps = rule.earliest_gaps(bars["timestamp"].dt.epoch("ms").to_numpy(), bars["symbol"].to_numpy())
    own = rule.clock_of("bars", rule.bar_step(gaps))
    if given and given.step_ms != own.step_ms and len(gaps) >= 10:
        raise InputError(
            f"{notes.source()} holds bars of {format_duration(own.step_ms)}, but --every or the model asks "
            f"for steps of {format_duration(given.step_ms)}. Give bars of that length."
        )
    return given or own


def _completed(bars: pl.DataFrame) -> pl.DataFrame:
    """The close stands in for an unknown open, and for an unknown range."""
    bars = bars.with_columns(pl.lit(None, pl.Float64).alias(name) for name in PRICES if name not in bars)
    opened, high, low = (pl.col(name).fill_null(0) for name in PRICES[:3])
    bars = bars.with_columns(open=pl.when(opened == 0).then("close").otherwise("open"))
    return bars.with_columns(
        high=pl.when(high == 0, low == 0).then(pl.max_horizontal("open", "close")).otherwise("high"),
        low=pl.when(high == 0, low == 0).then(pl.min_horizontal("open", "close")).otherwise("low"),
    )


def _check_columns(bars: pl.DataFrame, notes: Notes) -> None:
    """If a file's earliest bars are mostly impossible, its columns are not what their names say."""
    first = bars.filter(pl.col("low") > 0, pl.col("timestamp").rank("dense").over("file") <= 20)
    wrong = first.filter(_outside_range(0.001).mean().over("file") > 0.5, _outside_range(0.001))
    if len(wrong) > 2:
        bar = wrong.row(0, named=True)
        raise InputError(
            f"{_described(bar, notes)} has its open or close outside its high and low, as most bars do. "
            "Check which column is which, and name them with --column NAME=THEIRS."
        )


def _outside_range(tolerance: float) -> pl.Expr:
    highest, lowest = pl.max_horizontal(PRICES), pl.min_horizontal(PRICES)
    return (highest > pl.col("high") * (1 + tolerance)) | (lowest < pl.col("low") * (1 - tolerance))


def _set_aside(bars: pl.DataFrame, fault: pl.Expr | pl.Series, reason: str, notes: Notes) -> pl.DataFrame:
    kept = bars.filter(~fault.fill_null(False))
    notes.count(reason, len(bars) - len(kept))
    if kept.is_empty():
        advice = notes.warnings[-1] if notes.warnings else "Check the price columns, or export it again."
        raise InputError(f"{notes.source()}: every row was set aside ({notes.reasons()}). {advice}")
    return kept


def _without_duplicates(bars: pl.DataFrame, symbols: list[str], clock: Clock, notes: Notes) -> pl.DataFrame:
    again = pl.all_horizontal(pl.col(_KEY) == pl.col(_KEY).shift())
    fields = pl.col(name for name in BAR_FIELDS if name in bars)
    clashes = bars.select(again & pl.any_horizontal(fields != fields.shift())).to_series().arg_true()
    if len(clashes):
        first, second = bars.slice(clashes[0] - 1, 2).rows(named=True)
        when = first["timestamp"].date() if clock.daily else first["timestamp"]
        mend = "pass --column symbol=THEIRS"
        if first["file"] != second["file"]:
            mend = f"name each file for its stock, as in 0005.HK.csv, or {mend}"
        raise InputError(
            f"Two different bars for {symbols[first['symbol']]} on {when}: {_described(first, notes)} and "
            f"{_described(second, notes)}. Remove one or, for two stocks, {mend}."
        )
    return _set_aside(bars, again, "exact duplicates", notes)


def _described(bar: dict[str, float], notes: Notes) -> str:
    values = ", ".join(f"{name} {bar[name]:.10g}" for name in BAR_FIELDS if bar.get(name) is not None)
    return f"{notes.files[int(bar['file'])]}, row {bar['row']} ({values})"


def _without_suspensions(bars: pl.DataFrame, clock: Clock, notes: Notes) -> pl.DataFrame:
    """Vendors fill a day without trading with a flag, with zeros, or with the last close and no volume."""
    close = pl.col("close")
    suspended = close == 0
    if "suspended" in bars:
        suspended |= pl.col("suspended")
    if "volume" in bars and clock.daily:
        stale = (close == close.shift().over("symbol")) & (pl.col("high") == pl.col("low"))
        volume = pl.col("volume").fill_null(0)
        suspended |= stale & (volume == 0) & (volume.cum_sum().over("symbol") > 0)
    return _set_aside(bars, suspended, "on suspended days", notes)


def _distorted(bars: pl.DataFrame, symbols: list[str], notes: Notes) -> pl.Series:
    """A canonical table has been through this already, or is its owner's work, so it is only warned of."""
    noticed, unusable = map(pl.Series, adjusted_by_subtraction(bars))
    unusable &= ~bars["canonical"]
    lost = pl.col("timestamp").dt.date().filter(pl.col("unusable"))
    spans = (
        bars.with_columns(unusable=unusable)
        .filter(noticed | unusable)
        .group_by("symbol", maintain_order=True)
        .agg(first=lost.min(), last=lost.max())
    )
    for symbol, first, last in spans.iter_rows():
        notes.warnings.append(
            f"{symbols[symbol]} was {_SUBTRACTED}, which inflates its returns. "
            + (f"Bars from {first} to {last} were set aside. " if first else "")
            + "Export prices adjusted by ratio instead, or unadjusted with a previous close or a factor."
        )
    return unusable


def _dense(bars: pl.DataFrame, symbols: list[str], clock: Clock, notes: Notes) -> Market:
    stamps, owners = bars["timestamp"].dt.epoch("ms"), bars["symbol"].to_numpy()
    steps, used = stamps.unique().sort().to_numpy(), np.flatnonzero(np.bincount(owners))
    check_size(len(steps), len(used), len(BAR_FIELDS))
    cells = np.searchsorted(steps, stamps.to_numpy()), np.searchsorted(used, owners)
    fields = {}
    for name in BAR_FIELDS:
        kind = np.float32 if name == "volume" else np.float64
        fields[name] = np.full((len(steps), len(used)), np.nan, dtype=kind)
        if name in PRICES:
            fields[name][cells] = bars[name].to_numpy()
        elif name in bars and bars[name].is_not_null().any():
            fields[name][:] = 0
            fields[name][cells] = bars[name].fill_null(0).to_numpy()

    returns = suspect_returns(bars)
    suspect = np.zeros((len(steps), len(used)), dtype=bool)
    suspect[cells] = returns.is_not_null().to_numpy()
    for symbol, time, change in bars.select(*_KEY, returns).drop_nulls().iter_rows():
        notes.suspects.append({"symbol": symbols[symbol], "date": str(time.date()), "return": change})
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
        suspect=suspect,
        fields=fields,
        notes=asdict(notes),
    )
