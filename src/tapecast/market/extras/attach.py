"""The user's own columns, tables, trades, formulas and universe, put on a market."""

from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from tapecast.errors import InputError, option
from tapecast.io.columns import find_column
from tapecast.io.limits import check_size
from tapecast.io.notes import Notes
from tapecast.io.numbers import own_columns
from tapecast.io.raw import Raw
from tapecast.market.extras.joins import (
    MODELLED_CATEGORIES,
    JoinedColumn,
    Joins,
    as_numbers,
    is_reserved,
    labels_of,
)
from tapecast.market.extras.trades import Change as Change
from tapecast.market.extras.trades import Trades
from tapecast.market.extras.universe import Universe
from tapecast.market.formulas.compute import SavedFormulas, with_formulas
from tapecast.market.formulas.parser import Program
from tapecast.market.formulas.sources import named_formulas
from tapecast.market.market import Array, Market
from tapecast.market.time.clock import latest_rows
from tapecast.names import listed, name_list
from tapecast.read_options import ReadOptions

MAX_EXTRAS = 500
MEMBERSHIP = "in_universe"  # a converted table's column


class Extras:
    """Each table goes through `split` and `with_columns`, and each market through `prepare` and `attach`."""

    def __init__(self, options: ReadOptions) -> None:
        self._options, self.trades = options, Trades(options)
        self._features = None if options.features is None else name_list(options.features)
        self._formulas = options.formulas
        if not isinstance(self._formulas, SavedFormulas):
            self._formulas = SavedFormulas(named_formulas(options.formula, options.formulas))
        self._in_formulas = Program(self._formulas.texts).columns
        wanted = dict.fromkeys(
            [*(self._features or []), *name_list(options.carry), *self.trades.flows, *self._in_formulas]
        )
        self._wanted = [name for name in wanted if name not in self._formulas.texts or name.startswith("_")]
        if reserved := next(filter(is_reserved, self._wanted), None):
            raise InputError(f"{reserved!r} is a column that tapecast reads itself. Name only further ones.")
        self._joins = Joins(options)
        self._own: dict[str, set[str]] = {}  # the data's own columns, each with its labels if it is text
        self._numeric: set[str] = set()  # those of them that hold numbers
        self._joined: dict[str, JoinedColumn] | None = None
        self._universe: Universe | None = None
        self._has_values: set[str] = set()

    def split(self, raw: Raw) -> tuple[Raw, dict[str, str]]:
        """The table without the wanted columns, which must not pass for prices, and its names for them."""
        found = {name: find_column(raw.frame.columns, name) for name in [*self._wanted, MEMBERSHIP]}
        taken = {ours: theirs for ours, theirs in found.items() if theirs}
        return replace(raw, frame=raw.frame.drop(*taken.values(), strict=False)) if taken else raw, taken

    def with_columns(self, rows: pl.DataFrame, raw: Raw, taken: dict[str, str]) -> pl.DataFrame:
        """Canonical rows of this table, with the columns that `split` took, each as +NAME."""
        if not taken:
            return rows
        places = rows["row"] - raw.first_row
        is_data = pl.repeat(False, len(raw.frame), eager=True).scatter(places, True)
        columns = own_columns(raw, list(taken.values()), is_data)
        for ours, theirs in taken.items():
            values, labels = columns[theirs], self._own.setdefault(ours, set())
            if values.dtype == pl.String:
                labels.update(values.drop_nulls().unique())
            elif values.count():
                self._numeric.add(ours)
            if labels and ours in self._numeric:
                raise InputError(f"{raw.name}: {theirs!r} holds numbers in one file and text in another.")
            if values.count():
                rows = rows.with_columns(values.gather(places).alias(f"+{ours}"))
        return rows

    def prepare(self, market: Market, rows: pl.DataFrame, notes: Notes) -> None:
        """Read the joined tables and the universe, once the market's symbols and clock are known."""
        if self._joined is not None:
            return
        self._joined = self._joins.open(market, self._wanted, notes, only=self._features is not None)
        if twice := next((name for name in self._joined if name in self._own), None):
            raise InputError(f"Both the data and {self._joined[twice].table} have {twice!r}. Rename one.")
        if self._formulas.texts and market.kind == "book":
            raise InputError(f"Formulas are for bars. Add inputs to order books with {option('--join')}.")
        self.trades.prepare(market, rows, self._numeric, notes)
        names = {*market.extras, *self._own, *self._joined, *self.trades.flows} - {MEMBERSHIP}
        if missing := [name for name in self._wanted if name not in names]:
            unused = listed(notes.unused_columns, 24)
            others = f" Their further columns are {unused}." if unused else ""
            raise InputError(
                f"No column {', '.join(map(repr, missing))} is in the data or a table of {option('--join')}."
                f"{others} {self._in_formulas.get(missing[0], '')}".rstrip()
            )
        if len(names) > MAX_EXTRAS:
            raise InputError(
                f"The limit is {MAX_EXTRAS} columns, not {len(names):,}. Choose with {option('--features')}."
            )
        counts = {name: len(labels) for name, labels in self._own.items()}
        counts |= {name: len(column.labels) for name, column in self._joined.items()}
        for name in self._joined if self._features is None else self._features:
            if counts.get(name, 0) > MODELLED_CATEGORIES:
                notes.warnings.append(
                    f"{name!r} has {counts[name]} categories. A model tells apart the {MODELLED_CATEGORIES} "
                    "commonest, and takes the rest as one."
                )
        if self._options.universe is not None:
            self._universe = Universe(self._options, market.symbols)
            members = self._universe.spells["symbol"].n_unique()
            notes.tell(f"The universe holds {members:,} of the {len(market.symbols):,} symbols at some time.")
            if self._universe.unpriced:
                notes.tell(f"{self._universe.unpriced:,} symbols of the universe are not in the data.")

    def attach(self, market: Market, rows: pl.DataFrame, change: Change | None = None) -> Market:
        """`rows` are those that the market was made from. `change` applies to joins and the universe."""
        joined, extras, members = self._joined or {}, {}, market.members
        check_size(len(market), len(market.symbols), len(self._own) + len(joined))
        labels = {name: labels_of(name, found) for name, found in self._own.items()}
        if self._own:
            times = rows["timestamp"].dt.truncate("1d") if market.clock.daily else rows["timestamp"]
            latest = latest_rows(market, times, rows["symbol"])
            for name in (name for name in self._own if name not in self.trades.flows):
                values = rows.get_column(f"+{name}", default=pl.repeat(None, len(rows), eager=True))
                extras[name] = np.append(as_numbers(values, labels[name]), np.nan)[latest]
        places: dict[Any, Array] = {}
        for name, column in joined.items():
            changed = replace(column, rows=change(column.rows)) if change else column
            extras[name] = changed.values(market, places)
            labels[name] = column.labels
        if MEMBERSHIP in extras:
            members = extras.pop(MEMBERSHIP) == 1
        if self._universe:
            members = self._universe.members(market)
            members = _changed(members, market, change) if change else members
        if members is not None and (members & market.present).any():
            self._has_values.add(MEMBERSHIP)
        for name, array in extras.items():
            array[~market.present] = np.nan
            if not np.isnan(array).all():
                self._has_values.add(name)
        market = self.trades.attach(market, rows, change)
        features = [*market.features, *joined, *self.trades.flows]
        if self._features is not None:
            features = self._features + self.trades.flows
        return replace(
            market,
            extras={**market.extras, **extras},
            categories={name: found for name, found in {**market.categories, **labels}.items() if found},
            features=tuple(dict.fromkeys(features)),
            members=members,
        )

    def with_formulas(self, market: Market) -> Market:
        """Last of all, since they read the rest. A new table or universe changes those that it had."""
        if not (self._formulas.texts or market.notes.get("formulas")):
            return market
        found = with_formulas(market, self._formulas, anew=bool(self._joined or self._universe))
        is_picked = not self._formulas.texts.keys().isdisjoint(self._features or ())
        return replace(found, features=market.features) if is_picked else found

    def finish(self) -> None:
        """Refuse a table or a universe that has nothing to say about the data."""
        joined = self._joined or {}
        met = {column.source for name, column in joined.items() if name in self._has_values}
        if unmet := next((column for column in joined.values() if column.source not in met), None):
            dates = unmet.rows["timestamp"].dt.date()
            raise InputError(
                f"No value of {unmet.table} holds at any step of the data. They are known from "
                f"{dates.min()!s} to {dates.max()!s}. Check its dates, or pass a longer {option('--expire')}."
            )
        self.trades.finish()
        if self._universe and MEMBERSHIP not in self._has_values:
            raise InputError(
                f"The universe is empty: no member in {self._universe.name} has a row in the data while "
                "it is one. Check its symbols and dates."
            )


def _changed(members: Array, market: Market, change: Change) -> Array:
    """The universe as a table of entries and exits, through `change`."""
    steps, columns = np.nonzero(np.diff(members, axis=0, prepend=~members[:1]))
    symbols = pl.Series(market.symbols, dtype=pl.String).gather(columns)
    events = {"timestamp": market.times[steps], "symbol": symbols, "+member": members[steps, columns]}
    rows = change(pl.DataFrame(events))
    return np.append(rows["+member"], False)[latest_rows(market, rows["timestamp"], rows["symbol"])]
