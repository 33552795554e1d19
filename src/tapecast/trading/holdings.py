"""Read what is held: a table with a symbol and a number of shares in each row."""

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from tapecast.errors import InputError, option
from tapecast.io.columns import key
from tapecast.io.keyed import Keyed, name_of, read_keyed, tables_in
from tapecast.market.by_symbol import Spellings
from tapecast.market.market import Array
from tapecast.read_options import ReadOptions

_SHARES = ("shares", "quantity", "qty", "position", "netposition", "持仓数量", "证券数量", "股票余额", "数量")
_SIDE = (
    "side",
    "direction",
    "positionside",
    "longshort",
    "ls",
    "方向",
    "买卖",
    "多空",
    "持仓方向",
    "买卖方向",
)
_SIGNS = dict.fromkeys(["long", "l", "buy", "b", "多", "多头", "买", "买入", "1.0"], 1)
_SIGNS |= dict.fromkeys(["short", "s", "sell", "空", "空头", "卖", "卖出", "-1.0"], -1)
# When a lot was bought says nothing of which rows are today's.
_PURCHASE_DATE = re.compile("(date)?(acqui(red|sition)|purchased?|bought|buy|open(ed)?|entry)(date|time|on)?")


def held_shares(holdings: Any, symbols: tuple[str, ...], columns: Mapping[str, str] | None = None) -> Array:
    """A signed number per symbol, from a file, a frame or a mapping. Symbols match in any spelling."""
    by_symbol = isinstance(holdings, Mapping) or getattr(holdings, "ndim", None) == 1  # or a pandas series
    counts = [(str(s), n) for s, n in holdings.items()] if by_symbol else _read(holdings, symbols, columns)
    matches, shares = Spellings(symbols).match(text for text, _ in counts), np.zeros(len(symbols))
    for text, count in counts:
        if text not in matches:
            raise InputError(
                f"{option('--holdings')} names {text!r}, which is not among the stocks that are forecast. "
                f"Add its prices to the data, or leave it out. Cash goes in {option('--cash')}."
            )
        if count is None or not np.isfinite(count):
            raise InputError(f"{option('--holdings')} has no number of shares for {text!r}. Give one.")
        shares[symbols.index(matches[text])] += count
    return shares


def _read(source: Any, symbols: tuple[str, ...], columns: Mapping[str, str] | None) -> list[Any]:
    raws = [
        replace(raw, frame=raw.frame.drop(n for n in raw.frame.columns if _PURCHASE_DATE.fullmatch(key(n))))
        for raw in tables_in(source)
        if len(raw.frame)
    ]
    if not raws:
        return []
    name, options = name_of(source) or "holdings", ReadOptions(columns)
    wanted = {*_SHARES, *_SIDE, "type", "positiontype"}
    table = read_keyed(
        name, raws, options, Spellings(symbols), wanted=lambda n: key(n) in wanted, all_symbols=True
    )
    table = _latest(table)
    shares = next(
        (one for one in map(table.column, _SHARES) if one is not None and one.dtype.is_float()), None
    )
    if shares is None or "symbol" not in table.rows:
        lacking = "shares" if "symbol" in table.rows else "symbol"
        raise InputError(
            f"{table.name} has no {lacking!r} column. Name it with {option('--column', lacking + '=THEIRS')}."
        )
    held = table.rows.select("symbol", shares=_signed(shares, table))
    is_total = pl.col("symbol").str.contains(r"(?i)\b(cash|total)\b|合计|现金") | pl.col("shares").is_null()
    return held.filter(pl.col("symbol").is_in(symbols) | ~(is_total | (pl.col("shares") == 0))).rows()


def _latest(table: Keyed) -> Keyed:
    """Of several days' lists, the last one."""
    if (
        table.dates is None
        or "symbol" not in table.rows
        or table.rows["timestamp"].drop_nulls().n_unique() < 2
    ):
        return table
    *_, before, last = table.rows.drop_nulls("timestamp").sort("timestamp").partition_by("timestamp")
    if 2 * before["symbol"].is_in(last["symbol"].implode()).sum() < len(before):
        raise InputError(
            f"{table.name} has several dates in {table.dates!r}, which may be those of daily lists or of "
            "purchases. Keep only today's holdings, without that column."
        )
    return replace(table, rows=last)


def _signed(shares: pl.Series, table: Keyed) -> pl.Series:
    """A column with another name, such as Position, gives the side if all that it holds is long and short."""
    words = {n: table.rows[f"+{n}"].cast(pl.String).str.to_lowercase() for n in table.columns}
    told = (n for n, cells in words.items() if cells.count() and cells.is_in(["long", "short"]).all())
    if not (name := next((n for n in words if key(n) in _SIDE), None) or next(told, None)):
        return shares
    signs = words[name].replace_strict(_SIGNS, default=None, return_dtype=pl.Float64)
    counted = shares.fill_null(0) != 0
    unclear = counted & ((signs.is_null() & words[name].is_not_null()) | ((signs > 0) & (shares < 0)))
    if unclear.any():
        row = unclear.arg_true()[0]
        raise InputError(
            f"{table.name}, row {table.rows['row'][row]}: {shares[row]:g} shares with the side "
            f"{words[name][row]!r} are neither long nor short. Write long or short, or sign the shares alone."
        )
    return (shares.abs() * signs).fill_null(shares)
