"""The one way from files or frames to a `Market`."""

from dataclasses import replace
from typing import Any

import polars as pl

from tapecast.errors import InputError
from tapecast.io.notes import Notes
from tapecast.market.extras.attach import Extras
from tapecast.market.loader import MarketLoader
from tapecast.market.market import Market
from tapecast.market.store import Source, StoredMarket
from tapecast.read_options import ANY_TABLE, LATE, ReadOptions


def read(source: Any, **options: Any) -> Market:
    """Read order books or bars from a path, folder or glob, a Polars or pandas frame, or a list of those.

    Where a command takes `NAME=VALUE`, give a mapping. A table to join may be a frame, and several may be a
    list or a mapping from names to them. A universe may be a frame or a list of symbols.

    Args:
    """
    loader = MarketLoader(source, **options)
    return loader.market(loader.rows(loader.tables()))


ReadOptions.document(read)


def as_market(data: Any, **reading: Any) -> Market:
    """As `read`, but a `Market` is taken as it is, with any joined tables, universe and formulas added."""
    if not isinstance(data, Market):
        return read(data, **reading)
    options = ReadOptions.of(**reading | {"clock": None}).keywords()
    if late := sorted(options.keys() - ReadOptions.marked(LATE)):
        raise InputError(f"The data is a Market already, so {late[0]!r} comes too late. Give it to read.")
    return joined(data, **options) if "lag" in options or _for_prices(options) else data


def as_source(data: Any, **reading: Any) -> Source:
    """As `as_market`, but a market on disk stays there."""
    if not isinstance(data, StoredMarket):
        return as_market(data, **reading)
    if late := _for_prices(ReadOptions.of(**reading).keywords()):
        raise InputError(f"The data is read already, so {late[0]!r} comes too late. Give it to read_to_disk.")
    return data


def _for_prices(options: dict[str, Any]) -> list[str]:
    """The keywords that are not there for `other_tables` alone."""
    return sorted(options.keys() - {"other_tables", *ReadOptions.marked(ANY_TABLE)})


def joined(market: Market, **reading: Any) -> Market:
    """A market that was read already, with the joined tables and the universe of `read`'s options added."""
    options = ReadOptions.of(**reading)
    extras, notes = Extras(options), Notes()
    extras.prepare(market, pl.DataFrame(), notes)
    market = extras.attach(market, pl.DataFrame())
    extras.finish()
    added = {
        "adjustments": [*market.notes.get("adjustments", []), *notes.adjustments],
        "warnings": [*market.notes.get("warnings", []), *notes.warnings],
        "joined": {**market.notes.get("joined", {}), **notes.joined},
    }
    return extras.with_formulas(replace(market, notes={**market.notes, **added}))
