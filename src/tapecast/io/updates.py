"""Tables of level updates: each row gives the new size at one price, on one side of a book."""

import re
from collections.abc import Mapping

import polars as pl

from tapecast.io.raw import Raw

# Our name for each column, and vendors' names as `columns.key` spells them. The earlier wins.
UPDATE_FIELDS = {
    "side": ["side"],
    "price": ["price", "px"],
    "size": ["size", "amount", "qty", "quantity", "volume", "sz"],
    "snapshot": ["issnapshot", "snapshot", "updatetype"],
    "update_id": ["lastupdateid"],
    "previous_id": ["pu"],
}

# Trades and order-by-order feeds have a side, a price and a size too.
_OF_ORDERS = re.compile(r"(t|trade|order|match)?id|action|operation|(event|order)?type|event")
_IS_BID = dict.fromkeys(("bid", "bids", "b"), True) | dict.fromkeys(("ask", "asks", "a", "offer"), False)
_IS_BUY = {"buy": True, "sell": False, "s": False}
_IS_SNAPSHOT = dict.fromkeys(("true", "1", "snap", "snapshot"), True)
_IS_SNAPSHOT |= dict.fromkeys(("false", "0", "set", "update"), False)


def update_fields(names: Mapping[str, str], chosen: Mapping[str, str]) -> dict[str, str]:
    """Their name for each update field, or nothing if the table is of another kind. `names` go by key."""
    fields = {
        ours: theirs
        for ours, keys in UPDATE_FIELDS.items()
        if (theirs := chosen.get(ours) or next((names[key] for key in keys if key in names), None))
    }
    unmistakable = "snapshot" in fields or "side" in chosen
    if {"side", "price", "size"} <= fields.keys() and (
        unmistakable or not any(map(_OF_ORDERS.fullmatch, names))
    ):
        return fields
    return {}


def update_flags(
    raw: Raw, fields: Mapping[str, str], numbers: Mapping[str, pl.Series], is_data: pl.Series
) -> dict[str, pl.Series]:
    """`is_bid` and, if the table says, `snapshot`. A cell that no update can hold is an error."""

    def refuse(field: str, wrong: pl.Series, complaint: str) -> None:
        raw.refuse(raw.frame[fields[field]], wrong.fill_null(True) & is_data, complaint)

    def flag(field: str, meanings: Mapping[str, bool], complaint: str) -> pl.Series:
        cells = raw.frame[fields[field]].cast(pl.String)
        spelled = {word: meanings.get(word.strip().lower()) for word in cells.unique().drop_nulls()}
        flags = cells.replace_strict(spelled, default=None, return_dtype=pl.Boolean)
        refuse(field, flags.is_null(), complaint)
        return flags.fill_null(False)

    price, size = (numbers[fields[name]].fill_nan(None) for name in ("price", "size"))
    refuse("size", size < 0, "is not a size. An update gives a level's new size, or 0 to remove it.")
    refuse("price", (price <= 0) & (size > 0) | price.is_null(), "is not a price. Mend or remove the row.")
    if "snapshot" not in fields:
        complaint = (
            "is neither bid nor ask, as the side of a level update is. Trades cannot be read as books."
        )
        return {"is_bid": flag("side", _IS_BID, complaint)}
    return {
        "is_bid": flag("side", _IS_BID | _IS_BUY, "is neither bid nor ask. Mend or remove the row."),
        "snapshot": flag(
            "snapshot", _IS_SNAPSHOT, "marks neither a snapshot (true, snap) nor a new size (false, set)."
        ),
    }
