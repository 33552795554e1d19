"""The tables of `--join`: which value of each column holds at each step."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from typing_extensions import TypedDict

from tapecast.errors import InputError, option
from tapecast.io.columns import find_column, key
from tapecast.io.keyed import Keyed, named_sources, read_keyed
from tapecast.io.notes import Notes
from tapecast.market.by_symbol import Spellings
from tapecast.market.extras.known import (
    FOREVER_MS,
    by_date,
    by_period,
    durations,
    known_rows,
    refuse_minutes,
    seen_from,
)
from tapecast.market.market import BAR_FIELDS, BOOK_FIELDS, DAY_MS, Array, Market
from tapecast.market.time.clock import latest_rows
from tapecast.market.time.durations import format_duration
from tapecast.names import listed
from tapecast.read_options import ReadOptions

MAX_CATEGORIES = 256
MODELLED_CATEGORIES = 32  # the commonest become an input each; more would fill the memory
_TIME = pl.col("timestamp")
_DAILY_LIFE_MS = 10 * DAY_MS  # outlasts a week's holiday
_LONGEST_DELAY_MS = 200 * DAY_MS
_FIRST_LIFE_MS = 400 * DAY_MS
_FEW_ROWS = 0.02  # of a table; so many that conflict are set aside, and more refuse it
_REVISION = "+update_flag"  # Tushare's mark on a row that replaces another
_OTHER_FIELDS = ("timestamp", "symbol", "trading_day", "carried", "halted", "in_universe")
_RESERVED = set(map(key, (*BAR_FIELDS, *BOOK_FIELDS, *_OTHER_FIELDS)))


class JoinRule(TypedDict):
    """How a column was joined. A model saves it, so that later data is joined alike."""

    lag_ms: int | None  # None: `--lag` said nothing of it
    expiry_ms: int | None  # likewise for `--expire`
    published: bool  # the lag counts from a publication date


JoinRules = Mapping[str, JoinRule] | None  # by column


def lag_under(rule: JoinRule | None, *, published: bool) -> int | None:
    """A lag from a period's end does not apply to a publication date, nor the other way round."""
    return rule["lag_ms"] if rule and rule["published"] == published else None


@dataclass(frozen=True)
class JoinedColumn:
    source: int  # its table's place among those joined
    table: str  # for messages
    rows: pl.DataFrame  # `timestamp`, perhaps `symbol`, and `+value`, by symbol and time
    labels: tuple[str, ...]  # if it holds categories
    by_date: bool
    expiry_ms: int | None

    def spans(self) -> pl.DataFrame:
        """The rows that have a `value`, each with the last millisecond at which it holds, `until`."""
        rows = self.rows.drop_nulls("+value")
        lifetimes = _lifetimes(rows) if self.expiry_ms is None else self.expiry_ms
        until = rows["timestamp"].dt.epoch("ms").to_numpy() + lifetimes
        return rows.with_columns(value=as_numbers(rows["+value"], self.labels), until=until).drop("+value")

    def values(self, market: Market, places: dict[Any, Array]) -> Array:
        """`[step, symbol]`. A table's columns with the same gaps share `places`, which are slow to find."""
        filled = self.rows["+value"].is_not_null()
        kind = (self.source, self.expiry_ms, np.packbits(filled.to_numpy()).tobytes())
        if kind not in places:
            rows = self.spans()
            seen = replace(market, times=seen_from(market, by_date=self.by_date))
            latest = latest_rows(seen, rows["timestamp"], rows.get_column("symbol", default=None))
            holds = np.append(rows["until"], 0)[latest] >= market.times.astype(np.int64)[:, None]
            places[kind] = np.where(holds, latest, -1).astype(np.int32)
        return np.append(as_numbers(self.rows["+value"].filter(filled), self.labels), np.nan)[places[kind]]


class Joins:
    """A model's `saved` rules hold wherever `lag` and `expire` say nothing."""

    def __init__(self, options: ReadOptions) -> None:
        self.sources = named_sources(options.join, "joined")
        self._options = options
        self._lags, self._expiries = durations("--lag", options.lag), durations("--expire", options.expire)
        self._others = [name for name, _ in named_sources(options.other_tables, "outside")]
        if not self.sources and (self._expiries or (self._lags and not self._others)):
            raise InputError(
                f"{option('--lag')} and {option('--expire')} describe the tables of {option('--join')}. Give "
                "one, or leave them out."
            )
        self._saved = {key(name): rule for name, rule in (options.join_rules or {}).items()}

    def open(self, market: Market, wanted: list[str], notes: Notes, *, only: bool) -> dict[str, JoinedColumn]:
        """The columns for the market's symbols, or `only` the wanted ones, under those names."""
        tables = [
            (name, self._read(name, one, market, wanted if only else None)) for name, one in self.sources
        ]
        names = [one for name, table in tables for one in (name, *table.columns, *table.unused)]
        self._lags.check(names + self._others)
        self._expiries.check(names)
        any_by_period = any(by_period(table) for _, table in tables)
        notes.leave_unused(name for _, table in tables for name in table.unused)
        columns = {}
        for source, (name, table) in enumerate(tables):
            if not table.columns:
                continue
            lag_ms, published = self._lag_ms(name, table, any_by_period), table.meaning == "published"
            usable, left_out = _usable(table)
            rows = known_rows(usable, market, self._options, lag_ms)
            notes.tell(_described(usable, lag_ms) + left_out)
            for theirs in usable.columns:
                if (ours := find_column(wanted, theirs) or theirs) in columns:
                    raise InputError(f"{table.name} and another table both have {theirs!r}. Rename one.")
                expiry_ms = self._expiry_ms(name, theirs)
                refuse_minutes("--expire", expiry_ms, table, market)
                notes.joined[ours] = JoinRule(lag_ms=lag_ms, expiry_ms=expiry_ms, published=published)
                columns[ours] = _column(source, table, rows, theirs, expiry_ms)
        return columns

    def _read(self, name: str, source: Any, market: Market, wanted: list[str] | None) -> Keyed:
        def ours(column: str) -> str:
            return f"{name}_{column}" if is_reserved(column) else column

        def is_wanted(column: str) -> bool:
            return wanted is None or f"+{column}" == _REVISION or bool(find_column(wanted, ours(column)))

        table = read_keyed(name, source, self._options, Spellings(market.symbols), wanted=is_wanted)
        if not (table.dates or "symbol" in table.rows) or not (table.columns or table.unused):
            raise InputError(
                f"{table.name} needs a header with date or symbol, or both, and a column of values. Name a "
                f"column with {option('--column', f'{name}.date=THEIRS')}."
            )
        if table.columns and not table.rows.get_column("timestamp", default=table.rows["row"]).count():
            raise InputError(
                f"{table.name} has no dated row for any symbol of the data, which has "
                f"{listed(market.symbols, 3)}. Check how it spells its symbols."
            )
        rows = table.rows.rename({f"+{column}": f"+{ours(column)}" for column in table.columns})
        return replace(table, rows=rows, unused=tuple(map(ours, table.unused)))

    def _lag_ms(self, name: str, table: Keyed, any_by_period: bool) -> int | None:
        """A bare `--lag` is for the tables that need one or, if none does, for all."""
        lag = max(filter(None, map(self._lags.named, (name, *table.columns))), key=int, default=None)
        if lag is None and (by_period(table) or not any_by_period):
            lag = self._lags.named("")
        if lag is not None:
            return int(lag)
        rules = (self._saved.get(key(column)) for column in table.columns)
        saved = [lag_under(rule, published=table.meaning == "published") for rule in rules]
        return max((one for one in saved if one is not None), default=None)

    def _expiry_ms(self, name: str, column: str) -> int | None:
        told, rule = self._expiries.named(column) or self._expiries.get(name), self._saved.get(key(column))
        return int(told) if told else rule["expiry_ms"] if rule else None


def labels_of(name: str, labels: Iterable[str]) -> tuple[str, ...]:
    if len(found := tuple(sorted(labels))) > MAX_CATEGORIES:
        raise InputError(
            f"{name!r} holds text with {len(found):,} different values, such as {found[0][:40]!r}, and the "
            f"limit is {MAX_CATEGORIES} categories. Group them, or choose other columns with "
            f"{option('--features')}."
        )
    return found


def as_numbers(values: pl.Series, labels: tuple[str, ...]) -> pl.Series:
    """With each category as its position among the labels."""
    return (values.cast(pl.String).cast(pl.Enum(labels)).to_physical() if labels else values).cast(pl.Float64)


def is_reserved(name: str) -> bool:
    """Whether a canonical table has a column of this name."""
    return key(name) in _RESERVED or bool(re.fullmatch(r"(bid|ask)(price|size)\d+", key(name)))


def _usable(table: Keyed) -> tuple[Keyed, str]:
    """By symbol and time, without the rows that cannot be placed, and a sentence on those.

    Of several periods published together or out of turn, only the latest counts.
    """
    keys = [name for name in ("symbol", "timestamp", "utc_offset", "period") if name in table.rows]
    rows, left_out = table.rows.sort(keys, maintain_order=True), []
    if _REVISION in rows:
        latest = pl.col(_REVISION).eq_missing(pl.col(_REVISION).max().over(keys))
        rows = rows.filter(latest).drop(_REVISION)
    faults = {"with no date": rows["timestamp"].is_null()} if table.dates else {}
    if "period" in rows:
        early = (rows["timestamp"] < rows["period"].dt.truncate("1d")).fill_null(False)
        if 2 * early.sum() < len(rows):  # otherwise they are estimates
            faults["published before their period's end"] = early
    repeated = rows.select(pl.struct(keys).is_duplicated()).to_series()
    clashes = rows.filter(repeated).drop_nulls(pl.selectors.matches("^timestamp$"))
    clashes = clashes.filter(pl.struct(pl.exclude("row")).n_unique().over(keys) > 1)
    if len(clashes) > _FEW_ROWS * len(rows):
        raise _clash(table, clashes.unique(pl.exclude("row"), keep="first", maintain_order=True))
    faults["that conflict"] = rows["row"].is_in(clashes["row"].implode()) & repeated
    for reason, wrong in faults.items():
        if len(lost := rows["row"].filter(wrong).unique()):
            left_out.append(f"{len(lost):,} {reason} (rows {listed(lost.sort().to_list())})")
    rows = rows.filter(~pl.any_horizontal(*(one.alias(reason) for reason, one in faults.items())))
    if "period" in rows:
        latest = pl.col("period").cum_max()
        current = pl.col("period") == (latest.over("symbol") if "symbol" in rows else latest)
        rows = rows.filter(current.fill_null(True))
    return replace(table, rows=rows), f" Left out: {'; '.join(left_out)}." * bool(left_out)


def _clash(table: Keyed, clashes: pl.DataFrame) -> InputError:
    first, second = clashes.head(2).rows(named=True)
    which = " on ".join(str(first[name]) for name in ("symbol", "timestamp") if name in first)
    items = [name[1:] for name, cell in first.items() if isinstance(cell, str) and cell != second[name]]
    remedy = (
        f"If {items[0]!r} names what a row holds, pivot the table so that each item has a column."
        if items
        else "Keep one, or name the column that tells them apart, such as symbol, period or "
        f"publication_date, with {option('--column', 'period=THEIRS')}."
    )
    return InputError(
        f"{table.name}, rows {first['row']} and {second['row']}: two different values for "
        f"{which.removesuffix(' 00:00:00')}. {remedy}"
    )


def _column(
    source: int, table: Keyed, rows: pl.DataFrame, column: str, expiry_ms: int | None
) -> JoinedColumn:
    values = rows[f"+{column}"].alias("+value")
    labels = labels_of(column, values.drop_nulls().unique()) if values.dtype == pl.String else ()
    rows = rows.select("^(symbol|timestamp)$", values)
    if table.dates is None:
        rows = rows.with_columns(timestamp=pl.lit(-FOREVER_MS // 10).cast(pl.Datetime("ms")))
    if table.dates is None or (labels and expiry_ms is None):
        expiry_ms = FOREVER_MS
    return JoinedColumn(source, table.name, rows, labels, by_date(table), expiry_ms)


def _lifetimes(rows: pl.DataFrame) -> Array:
    """Three times the usual gap between the rows up to each, so that later rows cannot change it."""
    gap = _TIME.dt.epoch("ms").diff().replace(0, None).rolling_median(5, min_samples=1)
    usual = rows.select(_TIME, gap=gap.over("symbol") if "symbol" in rows else gap)
    # A symbol's first row goes by the other symbols' latest gap.
    filled = pl.col("gap").forward_fill().over(pl.lit(0), order_by=[_TIME, pl.col("gap").is_null()])
    gaps = usual.select(filled).to_series().to_numpy()
    lifetimes = np.minimum(3 * gaps, gaps + _LONGEST_DELAY_MS)
    lifetimes = np.where(gaps > DAY_MS / 2, np.maximum(lifetimes, _DAILY_LIFE_MS), lifetimes)
    return np.nan_to_num(lifetimes, nan=_FIRST_LIFE_MS).astype(np.int64)


def _described(table: Keyed, lag_ms: int | None) -> str:
    names = listed(table.columns, 6)
    file = Path(table.name).name  # notes go into the report, which gets passed on
    if table.dates is None:
        return f"Joined {names} from {file}, which has no dates, as if known all along."
    lag = f" plus {format_duration(lag_ms)}" if lag_ms else ""
    return f"Joined {names} from {file}, as known at its {table.dates!r}{lag}."
