"""What `--features`, `--join` and `--universe` ask for, put on a market."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from tapecast.errors import InputError
from tapecast.market.as_of import latest_rows
from tapecast.market.by_symbol import BySymbol, PerSymbol
from tapecast.market.durations import format_duration, parse_duration
from tapecast.market.extras.joins import Change, Join
from tapecast.market.extras.tables import Keyed, is_reserved, name_of, read_keyed
from tapecast.market.extras.universe import Universe
from tapecast.market.extras.values import find_column, typed
from tapecast.market.limits import check_size
from tapecast.market.market import Market
from tapecast.market.notes import Notes
from tapecast.market.readers.columns import key
from tapecast.market.readers.raw import Hints, Raw
from tapecast.market.timing import Timing

MAX_EXTRAS = 500
MAX_CATEGORIES = 256
MEMBERSHIP = "in_universe"  # a converted table's column

Names = str | Sequence[str] | None


class Extras:
    """Each table goes through `split` and `with_columns`, and each market through `prepare` and `attach`."""

    def __init__(
        self,
        features: Names = None,
        carry: Names = None,
        join: Any = None,
        lag: PerSymbol = None,
        expire: PerSymbol = None,
        universe: Any = None,
    ) -> None:
        self._features = None if features is None else _names(features)
        self._wanted = list(dict.fromkeys([*(self._features or []), *_names(carry)]))
        if reserved := [name for name in self._wanted if is_reserved(name)]:
            raise InputError(
                f"{reserved[0]!r} is a column that tapecast reads itself. Name only further ones."
            )
        sources = [] if join is None else join if isinstance(join, list | tuple) else [join]
        self._sources = (
            list(join.items()) if isinstance(join, Mapping) else [(name_of(s), s) for s in sources]
        )
        self._lags = BySymbol("--lag", lag, _duration, key)
        self._expiries = BySymbol("--expire", expire, _duration, key)
        if (self._lags or self._expiries) and not self._sources:
            raise InputError("--lag and --expire describe the tables of --join. Give one, or leave them out.")
        self._universe_source = universe
        self._own: dict[str, set[str]] = {}  # the data's own columns, each with its labels if text
        self._kinds: dict[str, pl.DataType] = {}
        self._joins: dict[str, tuple[Join, str]] | None = None  # by our name, with the table's name for it
        self._expiry_ms: dict[str, int | None] = {}
        self._categories: dict[str, tuple[str, ...]] = {}
        self._universe: Universe | None = None
        self.unused: dict[str, None] = {}  # the names of columns that nothing reads, in order
        self._met: set[str] = set()  # the columns that have had a value

    def split(self, raw: Raw) -> tuple[Raw, dict[str, str]]:
        """The table without the wanted columns, which must not pass for prices, and its names for them."""
        found = {name: find_column(raw.frame.columns, name) for name in [*self._wanted, MEMBERSHIP]}
        taken = {ours: theirs for ours, theirs in found.items() if theirs}
        return replace(raw, frame=raw.frame.drop(*taken.values(), strict=False)) if taken else raw, taken

    def with_columns(self, rows: pl.DataFrame, raw: Raw, taken: dict[str, str]) -> pl.DataFrame:
        """Canonical rows of this table, with the columns that `split` took, each as +NAME."""
        for ours, theirs in taken.items():
            places = rows["row"] - raw.first_row
            values = typed(raw, theirs, pl.repeat(False, len(raw.frame), eager=True).scatter(places, True))
            labels = self._own.setdefault(ours, set())
            if values.count():
                if self._kinds.setdefault(ours, values.dtype) != values.dtype:
                    raise InputError(f"{raw.name}: {theirs!r} holds numbers in one file and text in another.")
                if values.dtype == pl.String:
                    labels.update(values.drop_nulls().unique())
                rows = rows.with_columns(values.gather(places).alias(f"+{ours}"))
        return rows

    def prepare(self, market: Market, hints: Hints, timing: Timing, notes: Notes) -> None:
        """Read the joined tables and the universe, once the market's symbols and clock are known."""
        if self._joins is not None:
            return
        self._joins = {}
        wanted = None if self._features is None else self._wanted
        tables = [
            (name, read_keyed(name, source, hints, market.symbols, wanted)) for name, source in self._sources
        ]
        known = [name for name, table in tables for name in (name, *_columns(table))]
        self._lags.check(known)
        self._expiries.check(known)
        any_by_period = any(table.by_period for _, table in tables)
        for name, table in tables:
            self.unused |= dict.fromkeys(table.unused)
            if _columns(table):
                lag_ms = self._lag_ms(name, table, any_by_period)
                self._add(name, Join(table, market, timing, lag_ms))
                notes.tell(_described(table, lag_ms))
        names = [*market.extras, *self._own.keys() - {MEMBERSHIP}, *self._joins]
        if missing := [name for name in self._wanted if name not in names]:
            others = f" Their further columns are {', '.join(list(self.unused)[:24])}." * bool(self.unused)
            raise InputError(
                f"No column {', '.join(map(repr, missing))} is in the data or a table of --join.{others}"
            )
        if len(names) > MAX_EXTRAS:
            raise InputError(
                f"There are {len(names):,} columns, and the limit is {MAX_EXTRAS}. Choose with --features."
            )
        for name, labels in self._own.items():
            if labels:
                self._categories[name] = _labels(name, labels)
        if self._universe_source is not None:
            self._universe = Universe(self._universe_source, hints, market.symbols)
            if self._universe.unpriced:
                notes.tell(f"{self._universe.unpriced:,} symbols of the universe are not in the data.")

    def _lag_ms(self, name: str, table: Keyed, any_by_period: bool) -> int:
        """A bare `--lag` is for the tables that need one or, if none does, for all."""
        lags = [self._lags.named(one) for one in (name, *_columns(table))]
        lag = max(filter(None, lags), key=int, default=None)
        if lag is None and (table.by_period or not any_by_period):
            lag = self._lags.named("")
        if lag is None and table.by_period:
            raise InputError(
                f"{table.name} is dated by period ({table.dates!r}), and its values were not known on those "
                "dates. Add a column publication_date, or say how much later they were, as in --lag 90d."
            )
        return int(lag or 0)

    def _add(self, table: str, join: Join) -> None:
        assert self._joins is not None
        for theirs in join.columns:
            name = find_column(self._wanted, theirs) or theirs
            if name in self._own or name in self._joins:
                raise InputError(
                    f"{join.name} has a column {theirs!r}, as has the data or another table. Rename one."
                )
            self._joins[name] = join, f"+{theirs}"
            expiry = self._expiries.named(theirs) or self._expiries.get(table)
            self._expiry_ms[name] = None if expiry is None else int(expiry)
            if (values := join.rows[f"+{theirs}"]).dtype == pl.String:
                self._categories[name] = _labels(name, values.drop_nulls().unique())

    def attach(self, market: Market, rows: pl.DataFrame, change: Change | None = None) -> Market:
        """`rows` are those that the market was made from. `change` is applied to the dated joined tables."""
        joins, extras, members = self._joins or {}, {}, market.members
        check_size(len(market), len(market.symbols), len(self._own) + len(joins))
        if self._own:
            times = rows["timestamp"].dt.truncate("1d") if market.clock.daily else rows["timestamp"]
            latest = latest_rows(market, times, rows["symbol"])
            for name in self._own:
                values = rows.get_column(f"+{name}", default=pl.repeat(None, len(rows), eager=True))
                extras[name] = np.append(self._numbers(name, values).to_numpy(), np.nan)[latest]
        changed: dict[Join, pl.DataFrame] = {}
        for name, (join, column) in joins.items():
            if join not in changed:
                changed[join] = change(join.rows) if change and "timestamp" in join.rows else join.rows
            table = changed[join].select(*join.keys, value=self._numbers(name, changed[join][column]))
            extras[name] = join.values(
                market, table, self._expiry_ms[name], expires=name not in self._categories
            )
        if MEMBERSHIP in extras:
            members = extras.pop(MEMBERSHIP) == 1
        if self._universe:
            members = self._universe.members(market)
        if members is not None and (members & market.present).any():
            self._met.add(MEMBERSHIP)
        for name, values in extras.items():
            values[~market.present] = np.nan
            if not np.isnan(values).all():
                self._met.add(name)
        features = dict.fromkeys([*market.features, *joins]) if self._features is None else self._features
        return replace(
            market,
            extras={**market.extras, **extras},
            categories={**market.categories, **self._categories},
            features=tuple(features),
            members=members,
        )

    def _numbers(self, name: str, values: pl.Series) -> pl.Series:
        if name in self._categories:
            values = values.cast(pl.String).cast(pl.Enum(self._categories[name])).to_physical()
        return values.cast(pl.Float64)

    def finish(self) -> None:
        """Refuse a table or a universe that has nothing to say about the data."""
        joins = self._joins or {}
        for join in dict.fromkeys(join for join, _ in joins.values()):
            if not any(name in self._met for name, (owner, _) in joins.items() if owner is join):
                dates = join.rows.get_column("timestamp", default=pl.Series(dtype=pl.Datetime)).dt.date()
                span = f" They are known from {dates.min()!s} to {dates.max()!s}." * bool(len(dates))
                raise InputError(
                    f"No value of {join.name} holds at any step of the data.{span} Check its dates."
                )
        if self._universe and MEMBERSHIP not in self._met:
            raise InputError(
                f"The universe is empty: no member in {self._universe.name} has a row in the data while "
                "it is one. Check its symbols and dates."
            )


def _names(given: Names) -> list[str]:
    texts = [given] if isinstance(given, str) else given or []
    return list(dict.fromkeys(name.strip() for text in texts for name in text.split(",") if name.strip()))


def _duration(text: str) -> str:
    """In milliseconds."""
    if text.lower() == "never":
        return str(10**15)
    return "0" if text.rstrip("dhms") == "0" else str(parse_duration(text))


def _columns(table: Keyed) -> list[str]:
    return [name[1:] for name in table.rows.columns if name.startswith("+")]


def _labels(name: str, labels: Iterable[str]) -> tuple[str, ...]:
    if len(found := tuple(sorted(labels))) > MAX_CATEGORIES:
        raise InputError(
            f"{name!r} holds text with {len(found):,} different values, such as {found[0][:40]!r}, and the "
            f"limit is {MAX_CATEGORIES} categories. Group them, or choose other columns with --features."
        )
    return found


def _described(table: Keyed, lag_ms: int) -> str:
    names = _columns(table)
    listed = ", ".join(names[:6]) + (f" and {len(names) - 6} more" if len(names) > 6 else "")
    if table.dates is None:
        return f"Joined {listed} from {table.name}, which has no dates, as if known all along."
    lag = f" plus {format_duration(lag_ms)}" if lag_ms else ""
    return f"Joined {listed} from {table.name}, as known at its {table.dates!r}{lag}."
