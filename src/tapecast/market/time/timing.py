"""Give each row the time from which it could be known, on one clock for all symbols."""

from datetime import timedelta
from itertools import pairwise

import numpy as np
import polars as pl

from tapecast.errors import InputError, option
from tapecast.io.notes import Notes
from tapecast.market.by_symbol import BySymbol, PerSymbol
from tapecast.market.market import DAY_MS, MINUTE_MS, STAMP_MOVED, STAMP_ZONE, Clock, Kind, Zones, offset_name
from tapecast.market.time import clock as rule
from tapecast.market.time.bar_lengths import with_whole_periods
from tapecast.market.time.clock import POLLING_MS, on_the_minute
from tapecast.market.time.durations import format_duration
from tapecast.market.time.zones import (
    localized,
    offset_minutes,
    offset_samples,
    on_local_dates,
    on_one_clock,
    parse_zone,
    zone_of,
    zones_of,
)

_LONGEST_HOLE = timedelta(days=20 * 365)
_SAMPLE_ROWS = 50_000
_TIME, _SYMBOL = pl.col("timestamp"), pl.col("symbol")


def parse_stamps(text: str) -> str:
    if text.lower() not in ("start", "end"):
        raise InputError(
            f"{option('--stamps')} takes start or end, or SYMBOL=start for one symbol, not {text!r}."
        )
    return text.lower()


class Timing:
    """Tables of books go through `observe`, and after `settle` through `zones.on_one_clock`."""

    def __init__(self, stamps: PerSymbol = None, timezone: PerSymbol = None) -> None:
        self.stamps = BySymbol(option("--stamps"), stamps, parse_stamps)
        self.timezone = BySymbol(option("--timezone"), timezone, parse_zone)
        self.zones = Zones()
        self.moved: set[str] = set()  # the symbols whose bars were moved to their end
        self._samples: list[pl.DataFrame] = []
        self._zoned: set[str] = set()
        self._bare: set[str] = set()  # symbols with rows that name no zone
        self._days: list[pl.DataFrame] = []
        self._vendors = False  # a converted table has been through all this

    def aligned(self, table: pl.DataFrame, kind: Kind, clock: Clock | None, notes: Notes) -> pl.DataFrame:
        """All rows at once."""
        self._vendors = kind == "bars" and not table["canonical"].all()
        step_ms = 0 if kind == "book" else clock.step_ms if clock else _bar_step(table)
        if MINUTE_MS - POLLING_MS < step_ms < DAY_MS:
            times = table["timestamp"].to_physical().to_numpy()
            table = table.with_columns(timestamp=pl.Series(on_the_minute(times)).cast(pl.Datetime("us")))
            step_ms = clock.step_ms if clock else _bar_step(table)
        if step_ms < DAY_MS:
            table = self.observe(table, kind)
            self.settle(kind, notes)
            table = on_one_clock(table, self.zones)
            return self._at_end(table, step_ms, notes) if step_ms else table
        symbols = table["symbol"].unique().to_list()
        self._check_options(symbols, kind)
        _check_span(_days_of(table), notes)
        if "utc_offset" in table and table["close"].count():  # side by side, each has the others' stamps too
            notes.count("without prices", table["close"].null_count())
            table = table.drop_nulls("close")
        given = _recorded_zones(table) | self.timezone.of(symbols)
        table = table.with_columns(at_start=self._at_start(table) & (step_ms == DAY_MS))
        table, zones = on_local_dates(table, given)
        table = table.drop("at_start", STAMP_ZONE, STAMP_MOVED, strict=False)
        self.zones = Zones(symbols=zones)
        return with_whole_periods(table, step_ms, notes)

    def observe(self, table: pl.DataFrame, kind: Kind) -> pl.DataFrame:
        symbols = table["symbol"].unique().to_list()
        table = localized(_with_recorded_offsets(table), self.timezone.of(symbols), kind)
        self._days.append(_days_of(table))
        if "utc_offset" not in table:
            self._bare.update(symbols)
            return table
        self._samples.append(offset_samples(table))
        zoned = table["utc_offset"].is_not_null()
        self._zoned.update(symbols if zoned.all() else table["symbol"].filter(zoned).unique())
        self._bare.update(table["symbol"].filter(~zoned).unique())
        return table

    def settle(self, kind: Kind, notes: Notes) -> None:
        self._check_options(sorted(self._bare | self._zoned), kind)
        _check_span(pl.concat(self._days), notes)
        self.zones = zones_of(pl.concat(self._samples)) if self._samples else Zones()
        self._check_zones_known()
        if self.zones.fixed:
            offset = offset_name(self.zones.offsets[-1][1])
            notes.tell(f"The rows differ in their offset from UTC, so their times were moved to {offset}.")
        elif {offset for _, offset in self.zones.offsets} == {0}:
            notes.tell("Times are in UTC, as the file has them.")

    def check_kind(self, kind: Kind) -> None:
        if self.stamps and kind == "book":
            raise InputError(
                f"{option('--stamps')} is for bars, and this data holds order books. Leave it out."
            )

    def _check_options(self, symbols: list[str], kind: Kind) -> None:
        self.check_kind(kind)
        self.stamps.check(symbols)
        self.timezone.check(symbols)

    def _check_zones_known(self) -> None:
        """Times without a zone cannot be compared with those of another zone."""
        unknown = sorted(self._bare if self.zones.fixed else self._bare - self._zoned)
        if unknown and self._zoned:
            example = self.timezone.get(unknown[0]) or zone_of(unknown[0]) or "Europe/Berlin"
            raise InputError(
                f"Some times have a zone and those of {unknown[0]} have none, so they cannot be compared. "
                f"Give it as in {option('--timezone')} {unknown[0]}={example}, or one zone for all, as in "
                f"{option('--timezone')} UTC."
            )
        homes = {zone: symbol for symbol in unknown if self._vendors and (zone := zone_of(symbol))}
        if len(homes) > 1:
            each = " ".join(
                f"{option('--timezone')} {symbol}={zone}" for zone, symbol in list(homes.items())[:2]
            )
            raise InputError(
                "The symbols trade in different zones, and their times name none. If each has its local "
                f"time, give each its zone: {each}. If they share one clock, name it, as in "
                f"{option('--timezone')} UTC."
            )

    def _at_start(self, table: pl.DataFrame) -> pl.Expr:
        """Which bars are stamped at their start, as the user says or else as their file shows."""
        told = self.stamps.of(table["symbol"].unique().to_list())
        inferred = pl.col("at_start") & ~_SYMBOL.is_in(list(told)) if "at_start" in table else pl.lit(False)
        chosen = _SYMBOL.is_in([symbol for symbol, where in told.items() if where == "start"])
        return chosen | inferred.fill_null(False)

    def _at_end(self, table: pl.DataFrame, step_ms: int, notes: Notes) -> pl.DataFrame:
        done = pl.lit(False)
        if STAMP_MOVED in table:
            done = pl.col(STAMP_MOVED).str.to_lowercase().eq_missing("true")
            self.moved = set(table.filter(done)["symbol"].unique())
        if not self.stamps and "at_start" not in table:
            return table
        table = table.with_columns(at_start=self._at_start(table) & ~done)
        if moved := table["at_start"].sum():
            self.moved |= set(table["symbol"].filter(table["at_start"]).unique())
            notes.tell(
                f"{moved:,} bars were stamped at their start, and were moved {format_duration(step_ms)} on "
                f"to their end, when they are known. {option('--stamps')} end leaves them as written."
            )
        later = pl.duration(milliseconds=pl.col("at_start").cast(pl.Int64) * step_ms)
        return table.with_columns(timestamp=_TIME + later).drop("at_start")


def _recorded_zones(table: pl.DataFrame) -> dict[str, str]:
    """Each symbol's zone, as a converted table of daily bars has it."""
    if STAMP_ZONE not in table:
        return {}
    pairs = table.select("symbol", STAMP_ZONE).drop_nulls().unique().sort(pl.all())
    return {symbol: parse_zone(zone) for symbol, zone in pairs.iter_rows()}


def _with_recorded_offsets(table: pl.DataFrame) -> pl.DataFrame:
    """Within the day, a converted table has each row's offset from UTC."""
    if STAMP_ZONE not in table:
        return table
    zones = {text: parse_zone(text) for text in table[STAMP_ZONE].drop_nulls().unique()}
    if named := [zone for zone in zones.values() if zone[0] not in "+-"]:
        raise InputError(
            f"{STAMP_ZONE} holds offsets, as UTC+09:00. Give {named[0]} with {option('--timezone')}."
        )
    minutes = {text: offset_minutes(zone) for text, zone in zones.items()}
    recorded = pl.col(STAMP_ZONE).replace_strict(minutes, default=None, return_dtype=pl.Int16)
    return table.with_columns(utc_offset=pl.coalesce(pl.col("^utc_offset$"), recorded)).drop(STAMP_ZONE)


def _bar_step(table: pl.DataFrame) -> int:
    rows = table.select(_SYMBOL, _TIME.dt.epoch("ms")).filter(table["close"].is_not_null())
    if len(rows) > _SAMPLE_ROWS:
        times = rows["timestamp"].to_numpy()
        rows = rows.filter(times <= np.partition(times, _SAMPLE_ROWS)[_SAMPLE_ROWS])
    rows = rows.with_columns(_SYMBOL.hash()).sort("symbol", "timestamp")
    return rule.bar_step(rule.earliest_gaps(rows["timestamp"].to_numpy(), rows["symbol"].rle_id().to_numpy()))


def _days_of(table: pl.DataFrame) -> pl.DataFrame:
    """One row of each date."""
    days = table.select("file", "row", day=_TIME.dt.date())
    return days.filter(pl.col("day").is_first_distinct())


def _check_span(days: pl.DataFrame, notes: Notes) -> None:
    rows = days.sort("day").rows(named=True)
    for place, (before, after) in enumerate(pairwise(rows), 1):
        if after["day"] - before["day"] > _LONGEST_HOLE:
            odd = before if 2 * place < len(rows) else after
            raise InputError(
                f"{notes.files[odd['file']]}, row {odd['row']} is dated {odd['day']}, and no row lies "
                f"between {before['day']} and {after['day']}. Its date is probably mistyped, or in another "
                f"unit or spelling. Mend or remove it, or pass {option('--date-format')}."
            )
