"""The one reader of tables keyed by time, symbol or both, such as factors, forecasts and holdings."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import polars as pl

from tapecast.errors import InputError, option
from tapecast.io.columns import find_column, key
from tapecast.io.files import find_files, is_path, open_tables
from tapecast.io.formats.containers import NAME, open_frame
from tapecast.io.key_roles import Symbols, keys_of, symbols_in, times_in, with_period_ends
from tapecast.io.keys import symbols_of
from tapecast.io.numbers import own_columns
from tapecast.io.raw import Raw
from tapecast.names import listed
from tapecast.read_options import ReadOptions

# What `--column` can name in these tables.
KEY_FIELDS = ("symbol", "date", "timestamp", "publication_date", "period", "target_date", "start", "end")
VALUE_FIELDS = (
    "member",
    "forecast",
    "score",
    "model",
    "horizon",
    "shares",
    "side",
    "weight",
    "price",
    "size",
)
_FIELDS, _PRICE_FIELDS = KEY_FIELDS + VALUE_FIELDS, ("symbol", "date", "timestamp", "side", "price", "size")

_FEW_COLUMNS = 10
_ABOUT_THE_FUTURE = re.compile("target|next|predict|forecast|horizon|exit|expir|matur|label")


@dataclass(frozen=True)
class Keyed:
    """`rows` has `row` and, if the table has them, `symbol`, `timestamp`, `utc_offset` and `period`."""

    name: str  # for messages
    rows: pl.DataFrame  # its other columns have a + before their names
    dates: str | None  # the column that gave `timestamp`, which is null where that is empty
    meaning: str  # of those dates, as in `Keys`
    unused: tuple[str, ...]
    chosen: Collection[str]  # the fields that the user named

    @property
    def columns(self) -> list[str]:
        return [name[1:] for name in self.rows.columns if name.startswith("+")]

    def column(self, *names: str) -> pl.Series | None:
        """The first of these that the table has, in any spelling."""
        found = find_column(self.columns, *names)
        return self.rows[f"+{found}"].alias(found) if found else None


def name_of(source: Any) -> str | None:
    """What `--column`, `--lag` and `--expire` know a file by, and what a wide table's values are called."""
    if not is_path(source):
        return None
    return Path(source).absolute().name.partition(".")[0].strip("*?") or None


def named_sources(sources: Any, default: str) -> list[tuple[str, Any]]:
    """From a table, a list of them, or a mapping from names to them."""
    if isinstance(sources, Mapping):
        return [(str(name), source) for name, source in sources.items()]
    each = sources if isinstance(sources, list | tuple) else [sources]
    return [(name_of(source) or default, source) for source in each if source is not None]


def tables_in(source: Any) -> list[Raw]:
    """Of a path, folder, glob or frame, or of a list of those."""
    sources = source if isinstance(source, list | tuple) else [source]
    tables = [
        raw for path in find_files(filter(is_path, sources)) for raw in open_tables(path, ReadOptions())
    ]
    tables += [one if isinstance(one, Raw) else open_frame(one) for one in sources if not is_path(one)]
    if not tables:
        raise InputError("No table was named. Give at least one file, folder or frame.")
    return tables


def read_keyed(
    name: str,
    source: Any,
    options: ReadOptions,
    symbols: Symbols,
    *,
    wanted: Callable[[str], bool] = lambda _: True,
    all_symbols: bool = False,
    spells: bool = False,
) -> Keyed:
    """A wide table's values take the table's `name`, or with `all_symbols` are called `value`.

    Args:
        wanted: Which columns of values to read.
        all_symbols: Each row is for a symbol, and those that the market lacks stay, as they were written.
        spells: Dates named like start and end become `timestamp` and `period`.
    """
    raws = tables_in(source)
    files = {raw.symbol for raw in raws if raw.symbol}
    owners = symbols.match(files) if len(files) > 1 else {}  # with a file for each symbol
    parts = list(map(_Reader(name, options, symbols, wanted, all_symbols, spells, owners).read, raws))
    shown = listed(list(dict.fromkeys(raw.name for raw in raws)), 2).replace(NAME, f"the table {name!r}")
    shown = str(source) if is_path(source) else shown
    if len({(part.dates is None, "symbol" in part.rows) for part in parts}) > 1:
        raise InputError(f"The files of {shown} differ in their keys. Name each by itself.")
    unused = tuple(dict.fromkeys(column for part in parts for column in part.unused))
    return replace(parts[0], name=shown, rows=_stacked([part.rows for part in parts], shown), unused=unused)


def columns_for_other_tables(options: ReadOptions) -> dict[str, str]:
    """The pairs of `--column` that fit a table beside the prices. One that can fit no prices is a mistake."""
    tables = [*named_sources(options.join, "joined"), *named_sources(options.other_tables, "outside")]
    tables += [("trades", source) for _, source in named_sources(options.trades, "")]
    tables += named_sources([options.universe], "universe")
    pairs = {ours: one for ours, one in options.chosen_columns.items() if ours.rpartition(".")[2] in _FIELDS}
    fitting: dict[str, str] = {}
    for name, source in tables if pairs else []:
        with suppress(InputError):  # it is no table, or its own reading will say what is wrong
            for raw in tables_in(source):
                fitting |= {ours: pairs[ours] for ours in _chosen_in(name, raw, pairs)}
    if lost := next((ours for ours in pairs if ours not in (*fitting, *_PRICE_FIELDS)), None):
        raise InputError(
            f"{option('--column', f'{lost}={pairs[lost]}')} fits no table beside the prices. Check the "
            "column's name." + f" The tables are {listed([name for name, _ in tables])}." * bool(tables)
        )
    return fitting


def _chosen_in(name: str, raw: Raw, columns: Mapping[str, str]) -> dict[str, str]:
    """The pairs that fit this table. Its own, `NAME.FIELD`, come last and so prevail."""
    chosen = {}
    for ours in sorted(columns, key=lambda ours: "." in ours):
        scope, _, field = ours.rpartition(".")
        theirs = find_column(raw.frame.columns, columns[ours])
        if theirs and field in _FIELDS and key(scope) in ("", key(name)):
            chosen[ours] = theirs
    return chosen


@dataclass(frozen=True)
class _Reader:
    name: str
    options: ReadOptions
    symbols: Symbols
    wanted: Callable[[str], bool]
    all_symbols: bool
    spells: bool
    owners: dict[str, str]

    def read(self, raw: Raw) -> Keyed:
        raw.check_has_rows()
        pairs = _chosen_in(self.name, raw, self.options.chosen_columns)
        chosen = {ours.rpartition(".")[2]: theirs for ours, theirs in pairs.items()}
        told = {ours: theirs for ours, theirs in chosen.items() if ours in KEY_FIELDS}
        told |= {"date": told.pop("target_date")} if "target_date" in told else {}
        raw, period = with_period_ends(raw, told)
        keys = keys_of(raw, self.symbols, told | ({"period": period} if period else {}), spells=self.spells)
        rows = raw.frame.select(row=pl.int_range(raw.first_row, raw.first_row + pl.len()))
        tickers = {} if keys.symbol else self._tickers(keys.values)
        if keys.symbol:
            symbols = symbols_in(raw, keys.symbol, self.symbols)
            symbols = symbols.fill_null(symbols_of(raw, keys.symbol)) if self.all_symbols else symbols
            rows = rows.with_columns(symbol=symbols)
        elif self.owners and not tickers:
            owner = self.owners.get(raw.symbol or "", raw.symbol if self.all_symbols else None)
            rows = rows.with_columns(symbol=pl.lit(owner, pl.String))
        is_data = rows.get_column("symbol", default=rows["row"]).is_not_null()
        if keys.known:
            rows = rows.hstack(times_in(raw, keys.known, self.options, is_data))
            is_data &= rows["timestamp"].is_not_null() | bool(keys.symbol) | _between_times(rows["timestamp"])
        if keys.period:
            rows = rows.with_columns(period=times_in(raw, keys.period, self.options, is_data)["timestamp"])
        dates = keys.known.get("date", keys.known.get("timestamp"))
        if dates and keys.meaning in ("date", "period") and not told.keys() & {"date", "timestamp"}:
            self._refuse_later_dates(raw, rows, dates, keys.other_dates)

        fields = {theirs: ours for ours, theirs in chosen.items() if ours in VALUE_FIELDS}
        names = {n: n.strip() for n in keys.values if key(n) not in fields.values()} | fields
        if twice := [ours for ours, count in Counter(names.values()).items() if count > 1]:
            raise InputError(f"{raw.name} has two columns named {twice[0]!r}. Rename one.")
        if tickers:  # of its other columns, only these can be keys
            names = {theirs: ours for theirs, ours in names.items() if key(ours) in ("model", "horizon")}
        unreadable = {one.name for one in raw.frame if one.dtype.is_nested() or one.dtype.is_temporal()}
        unused = [ours for theirs, ours in names.items() if not self.wanted(ours) or theirs in unreadable]
        values = own_columns(raw, [theirs for theirs, ours in names.items() if ours not in unused], is_data)
        rows = rows.with_columns(cells.alias(f"+{names[theirs]}") for theirs, cells in values.items())
        wide = "value" if self.all_symbols else self.name
        if tickers and self.wanted(wide):
            each = [
                rows.with_columns(cells.alias(f"+{wide}"), symbol=pl.lit(tickers[column])).filter(is_data)
                for column, cells in own_columns(raw, list(tickers), is_data).items()
            ]
            rows = _stacked(each, raw.name)
        else:
            rows, unused = rows.filter(is_data), [wide] if tickers else unused
        return Keyed(raw.name, rows, dates, keys.meaning, (*unused, *keys.other_dates), chosen.keys())

    def _tickers(self, names: list[str]) -> dict[str, str]:
        """The columns of a wide table. Among a few series for the whole market, one may have such a name."""
        tickers = self.symbols.match(names)
        many = 2 * len(tickers) >= min(len(names), self.symbols.count)
        wide = many and (len(tickers) > 1 or not 1 < len(names) < _FEW_COLUMNS)
        return tickers if wide or self.all_symbols else {}

    def _refuse_later_dates(self, raw: Raw, rows: pl.DataFrame, dates: str, others: list[str]) -> None:
        for other in (name for name in others if not _ABOUT_THE_FUTURE.search(key(name))):
            nowhere = pl.repeat(False, len(rows), eager=True)
            later = times_in(raw, {"date": other}, self.options, nowhere)["timestamp"] > rows["timestamp"]
            if 2 * later.sum() > later.count():
                raise InputError(
                    f"{raw.name}: {other!r} holds later dates than {dates!r}. If the rows were known only "
                    f"then, pass {option('--column', f'publication_date={other}')}. If not, pass "
                    f"{option('--column', f'{self.name}.date={dates}')}."
                )


def _between_times(times: pl.Series) -> pl.Series:
    """Rows before the first time or after the last hold only headings, totals and footnotes."""
    return (times.is_not_null().cum_sum(reverse=True) > 0) & (times.is_not_null().cum_sum() > 0)


def _stacked(tables: list[pl.DataFrame], source: str) -> pl.DataFrame:
    """Several files' rows as one table. A column must be of one kind wherever it has values."""
    kinds: dict[str, pl.DataType] = {}
    for column in (column for table in tables for column in table if column.count()):
        if kinds.setdefault(column.name, column.dtype) != column.dtype:
            raise InputError(
                f"{source}: {column.name.removeprefix('+')!r} holds numbers in one file and text in another."
            )
    return pl.concat(tables, how="diagonal_relaxed")
