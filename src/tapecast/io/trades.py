"""Tables that stand beside order books: single trades, and the plain prices of an index or a future."""

from dataclasses import replace
from typing import Any

import polars as pl

from tapecast.errors import InputError
from tapecast.io.columns import find_column, named_layout
from tapecast.io.numbers import own_columns
from tapecast.io.raw import Raw
from tapecast.read_options import ReadOptions

# Vendors' names for a trade's columns. The earlier wins.
PRICE = ("price", "px", "trade_price", "trd_price", "last", "last_price", "成交价", "成交价格")
SIZE = ("size", "qty", "quantity", "trade_qty", "trade_size", "shares", "volume", "amount", "成交量")
SIDE = ("side", "aggressor", "aggressor_side", "taker_side", "bs_flag", "trade_bs_flag", "direction", "性质")
# The side that crossed the spread. Databento writes B and A, and FIX 1 and 2.
SIGNS = dict.fromkeys(("buy", "b", "bid", "1", "买", "买盘"), 1.0)
SIGNS |= dict.fromkeys(("sell", "s", "ask", "a", "-1", "2", "卖", "卖盘"), -1.0)
SIGNS |= dict.fromkeys(("", "0", "n", "u", "none", "unknown", "中性盘"), 0.0)
# A plain price is quoted this close on both sides, as no real book is.
PLAIN_SPREAD = 1e-9


def is_plain(bid: Any, ask: Any) -> Any:
    return (bid < ask) & (ask < bid * (1 + 2 * PLAIN_SPREAD))


def has_one_price(raw: Raw, options: ReadOptions) -> bool:
    """Whether each row has one price, and is no quote, level update or bar with a range."""
    names = raw.frame.columns
    if not find_column(names, *PRICE, "close") or find_column(names, "high", "low"):
        return False
    chosen = {ours: theirs for ours, theirs in options.chosen_columns.items() if find_column(names, theirs)}
    try:
        layout = named_layout(raw.name, names, chosen)
    except InputError:  # a vendor's reader may make sense of it, or else will say what is wrong
        return False
    if "side" not in layout.fields or "snapshot" in layout.fields:
        return layout.kind == "bars"
    sides = raw.frame[layout.fields["side"]].head(1000).cast(pl.String).str.strip_chars().str.to_lowercase()
    return not sides.str.contains("^(b|bids?|a|asks?|offer)$").any() or bool(sides.eq("s").any())


def holds_trades(raw: Raw) -> bool:
    return bool(find_column(raw.frame.columns, *PRICE) and find_column(raw.frame.columns, *SIZE))


def as_quotes(raw: Raw) -> Raw:
    """A table of plain prices as one of quotes without sizes."""
    name = find_column(raw.frame.columns, *PRICE, "close") or ""
    cells = own_columns(raw, [name], pl.repeat(True, len(raw.frame), eager=True))[name]
    price = cells.cast(pl.Float64, strict=False)
    quotes = raw.frame.drop(name).with_columns(bid_price_1=price, ask_price_1=price * (1 + PLAIN_SPREAD))
    return replace(raw, frame=quotes)
