"""Who is a member of the universe on each trading day, and with what weight in the benchmark."""

import re
from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from tapecast.errors import InputError, option
from tapecast.io.columns import key
from tapecast.io.keyed import Keyed, name_of, read_keyed, tables_in
from tapecast.io.raw import Raw
from tapecast.market.by_symbol import Spellings
from tapecast.market.extras.known import by_date, first_steps, known_rows
from tapecast.market.market import Array, Market
from tapecast.read_options import ReadOptions

_EARLIEST, _LATEST = -(10**6), 10**6  # in days since 1970
_CHANGE = re.compile(r"(?i)^(add|remov|delet|drop|includ|exclud)(e|ed|al|ition|ion|ped)?s?(ticker|symbol)?$")


class Universe:
    """Spells of membership, each with its first and last day."""

    def __init__(self, options: ReadOptions, symbols: Collection[str]) -> None:
        source = options.universe
        if _is_list(source):
            source = pl.DataFrame({"symbol": [str(symbol) for symbol in source]})
        raws = list(map(_with_header, tables_in(source)))
        table = read_keyed(
            name_of(source) or "universe", raws, options, Spellings(symbols), all_symbols=True, spells=True
        )
        self.name = table.name
        spells, priced = _spells(table), pl.col("symbol").is_in(list(symbols))
        self.spells, self.unpriced = spells.filter(priced), spells.filter(~priced)["symbol"].n_unique()
        if len(wrong := self.spells.filter(pl.col("end") < pl.col("start"))):
            raise InputError(
                f"{self.name}, row {wrong['row'][0]}: a spell of {wrong['symbol'][0]} ends before it starts. "
                "Mend its dates."
            )

    def members(self, market: Market) -> Array:
        spells = self.spells.filter(pl.col("symbol").is_in(market.symbols))
        days, columns = (
            market.days.astype(np.int64),
            np.array(market.columns(spells["symbol"].to_list()), int),
        )
        changes = np.zeros((len(market) + 1, len(market.symbols)), np.int32)
        np.add.at(changes, (np.searchsorted(days, spells["start"].to_numpy()), columns), 1)
        np.add.at(changes, (np.searchsorted(days, spells["end"].to_numpy(), "right"), columns), -1)
        return changes[:-1].cumsum(0, dtype=np.int32) > 0


def benchmark_weights(
    source: Any, market: Market, columns: Mapping[str, str] | None = None
) -> tuple[Array, Array]:
    """`[step, symbol]`: each list at the first step that knows it, and NaN rows between lists.

    A list is scaled to sum to 1 over the market's symbols, so it may be in per cent or in money. The second
    array has, for each list in turn, the share of its weight that lay in other symbols.
    """
    options, symbols = ReadOptions(columns), Spellings(market.symbols)
    table = read_keyed(name_of(source) or "weights", source, options, symbols, all_symbols=True)
    values = table.column("weight", "weights", "权重", "value", *table.columns * (len(table.columns) == 1))
    if values is None or values.dtype != pl.Float64 or table.dates is None or "symbol" not in table.rows:
        raise InputError(
            f"{table.name} needs dates, symbols of the data, and numbers in a column named weight. Name "
            f"that column with {option('--column', 'weight=THEIRS')}."
        )
    rows = known_rows(table, market, options, 0)
    rows = rows.select("row", "symbol", "timestamp", weight=rows[f"+{values.name}"]).drop_nulls()
    priced = pl.col("symbol").is_in(market.symbols)
    rows = rows.with_columns(whole=pl.col("weight").sum().over("timestamp")).filter(priced)
    if len(wrong := rows.filter((pl.col("weight") < 0) | ~pl.struct("symbol", "timestamp").is_unique())):
        raise InputError(
            f"{table.name}, row {wrong['row'][0]}: {wrong['symbol'][0]} has a negative weight, or two on one "
            "date. Give one benchmark's weights."
        )
    rows = rows.with_columns(step=first_steps(rows["timestamp"], market, by_date=by_date(table)))
    rows = rows.filter(
        pl.col("timestamp") == pl.col("timestamp").max().over("step"), pl.col("step") < len(market)
    )
    weights = np.zeros(market.present.shape)
    weights[rows["step"].to_numpy(), market.columns(rows["symbol"].to_list())] = rows["weight"].to_numpy()
    if not (totals := weights.sum(1, keepdims=True)).any():
        raise InputError(f"{table.name} has no weight for the data's symbols and days. Check both.")
    found = (
        rows.filter(pl.col("weight") > 0)
        .group_by("step")
        .agg(share=pl.sum("weight") / pl.first("whole"))
        .sort("step")
    )
    return weights / np.where(totals > 0, totals, np.nan), 1 - found["share"].to_numpy()


def _is_list(source: Any) -> bool:
    """Of symbols. A pandas series is not one, since its index holds keys."""
    return isinstance(source, list | tuple | set | pl.Series) or (
        getattr(source, "ndim", None) == 1 and not hasattr(source, "index")
    )


def _with_header(raw: Raw) -> Raw:
    """Qlib's instruments file has none."""
    names = dict(zip(raw.frame.columns, ("symbol", "start", "end"), strict=False))
    return replace(raw, frame=raw.frame.rename(names)) if raw.frame.columns in (["1"], [*"123"]) else raw


def _spells(table: Keyed) -> pl.DataFrame:
    """From spells, from the whole list on each of some dates, or from a bare list."""
    rows, texts = table.rows, [one for one in table.rows.select(r"^\+.*$") if one.dtype == pl.String]
    if any(_CHANGE.match(key(one.name)) or one.str.contains(_CHANGE.pattern).mean() == 1 for one in texts):
        raise InputError(
            f"{table.name} lists changes, which do not say who was a member before the first. Convert it to "
            "the columns symbol, start and end, with an empty start for those who were."
        )
    if "symbol" not in rows:
        raise InputError(
            f"{table.name} names none of the data's symbols. {option('--universe')} takes symbol, start and "
            f"end; date and symbol; or symbol alone. {option('--column', 'symbol=THEIRS')} names a column."
        )
    start, end = (
        pl.col(name).dt.epoch("d").fill_null(otherwise) if name in rows else pl.lit(otherwise, pl.Int32)
        for name, otherwise in (("timestamp", _EARLIEST), ("period", _LATEST))
    )
    listed = table.dates is not None and table.meaning != "start"
    spells = rows.select("row", "symbol", start=start, end=end, member=_flagged(table, listed=listed))
    if listed and spells["symbol"].is_duplicated().any():  # each list holds until the next
        dates = spells["start"].unique().sort()
        ends = pl.col("start").replace_strict(dates, dates.shift(-1, fill_value=_LATEST) - 1)
        spells = spells.with_columns(end=ends)
    return spells.filter("member")


def _flagged(table: Keyed, *, listed: bool) -> pl.Series | bool:
    """A table may have a row for every stock, and a column that says which are members."""
    if (named := table.column("member", "in_universe", "is_member")) is not None and named.dtype.is_float():
        return (named == 1).fill_null(False)
    if table.columns == ["value"] and table.rows["+value"].dtype.is_float():  # as a wide table has
        return (table.rows["+value"] > 0).fill_null(False)
    columns = table.rows.select(r"^\+.*$").get_columns() if listed else []
    flags = [one for one in columns if one.dtype.is_float() and set(one.drop_nulls().unique()) == {0, 1}]
    if len(flags) > 1:
        raise InputError(
            f"{table.name}: both {flags[0].name[1:]!r} and {flags[1].name[1:]!r} could say who is a member. "
            f"Choose with {option('--column', 'member=THEIRS')}."
        )
    return (flags[0] == 1).fill_null(False) if flags else True
