"""What a table that is no order book holds: bars, one series of closes, or a column of closes per ticker."""

import re
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from tapecast.errors import InputError, option
from tapecast.io.columns import Layout, is_headerless, is_index, is_known, key, lacking, listed
from tapecast.io.dates import MINUTE
from tapecast.io.numbers import number_columns
from tapecast.io.ohlc import (
    MOST_COLUMNS,
    PRICES,
    Reading,
    Sample,
    find_adjusted,
    find_open_and_close,
    find_prices,
    find_turnover,
)
from tapecast.io.raw import Raw

_SAMPLE_ROWS, _SAMPLE_CELLS = 20_000, 200_000
_ORDERS = re.compile(r"ord(er)?(id|no|num|number|ref|type|kind|qty)|applseqnum|委托.*")
_TRADES = re.compile(r"side|bsflag|buysell|isbuyermaker|trade(id|no|index)|买卖.*|性质")
_NO_TICKER = re.compile(r"[Yy]ear|[Qq]uarter|[Mm]onth|[Ww]eek(day)?|[Dd]ay|.+[ ._][Vv]ol(ume|\.)?")


def with_prices(raw: Raw, layout: Layout, times: pl.Series, earlier: Mapping[str, str]) -> Layout:
    """The layout with the prices and volume that its names left open. `earlier` is how other files read."""
    if layout.kind == "book":
        return layout
    fields = _with_one_volume(raw, layout.fields)
    used = set(layout.fields.values())
    unused = [
        name
        for place, name in enumerate(raw.frame.columns)
        if name not in used and (not is_index(name) or (place and key(name) == "index"))  # a stock index
    ]
    named = {ours: fields[ours] for ours in PRICES if ours in fields}
    complete = len(named) == len(PRICES)
    if complete and (fields.keys() >= {"volume", "amount"} or not unused):
        return Layout("bars", fields)

    _check_one_side(raw, fields)
    sample = _sample(raw, fields, times, [*Layout("bars", fields).number_types, *unused])
    others = [name for name in unused if name in sample.logs]
    prices = named if complete else find_prices(raw.name, sample, named, others, earlier)
    if not prices and "close" not in fields and "adj_close" in fields:
        fields["close"] = fields.pop("adj_close")
        prices = find_prices(raw.name, sample, named | {"close": fields["close"]}, others, earlier)
        if named and not prices:
            raise lacking(raw.name, raw.frame.columns, ["close"])
    if prices and prices["close"] in sample.logs:
        others = [name for name in others[:MOST_COLUMNS] if name not in prices.values()]
        if not complete and "adj_close" not in fields:
            fields |= find_adjusted(sample, prices["close"], others)
        fields |= _volume(raw, sample, prices, others, fields, foreign=not complete)
    if prices:
        return Layout("bars", prices | fields)

    if not fields.keys() & {"high", "low"}:
        _check_not_ticks(raw, sample)
    if "close" in fields:
        return Layout("bars", fields)
    closes = _closes(raw, fields, sample)
    # A stock that lists late has no price in the sample.
    closes += number_columns(raw, [name for name in unused if name not in sample.logs], times.is_not_null())
    if pair := find_open_and_close(sample, closes):
        return Layout("bars", fields | pair)
    if len(closes) == 1 or "symbol" in fields:
        fields = {ours: theirs for ours, theirs in fields.items() if theirs != closes[0]}
        return Layout("bars", fields | {"close": closes[0]})
    when = {ours: theirs for ours, theirs in fields.items() if ours in ("date", "timestamp")}
    return Layout("bars", when, wide=tuple(closes))


def _with_one_volume(raw: Raw, named: Mapping[str, str]) -> dict[str, str]:
    """Where no exchange reports volume, MetaTrader fills its column with zeros and counts ticks instead."""
    fields = dict(named)
    if ticks := fields.pop("tick_volume", None):
        volume = raw.frame[fields.get("volume", ticks)].head(_SAMPLE_ROWS).cast(pl.Float64, strict=False)
        if "volume" not in fields or 2 * (volume == 0).sum() > len(volume):
            fields["volume"] = ticks
    return fields


def _sample(raw: Raw, fields: Mapping[str, str], times: pl.Series, names: Sequence[str]) -> Sample:
    """Of the first rows of data."""
    count = min(_SAMPLE_ROWS, max(200, _SAMPLE_CELLS // raw.frame.width))
    head, times = replace(raw, frame=raw.frame.head(count)), times.head(count)
    symbol = head.frame[fields["symbol"]] if "symbol" in fields else 0
    order = times.to_frame("time").with_row_index("row").with_columns(symbol=symbol).drop_nulls("time")
    rows, in_order, symbols = order.sort("symbol", "time", maintain_order=True)
    numbers = number_columns(head, names, times.is_not_null())
    values = {name: column.to_numpy()[rows.to_numpy()] for name, column in numbers.items()}
    logs = {name: np.log(np.where(column > 0, column, np.nan)) for name, column in values.items()}
    return Sample(in_order.to_numpy(), values, logs, symbols.eq_missing(symbols.shift()).to_numpy()[1:])


def _volume(
    raw: Raw, sample: Sample, prices: Reading, others: Sequence[str], fields: Reading, *, foreign: bool
) -> dict[str, str]:
    """Volume is never negative, and jumps about. Beside prices with usual names, it must also be whole."""
    volatile = [
        name for name in others if sample.usual_move(name) > 0.05 and not sample.share_below_zero(name)
    ]
    volatile = [name for name in volatile if not sample.is_change(name, prices["close"])]
    volumes, amounts = ([fields[ours]] if ours in fields else volatile for ours in ("volume", "amount"))
    pair = find_turnover(sample, prices["close"], volumes, amounts)
    if pair or "volume" in fields:
        return pair
    if not foreign:
        shares = [
            name for name in volatile if sample.is_whole(name) and np.nanmedian(sample.values[name]) > 100
        ]
        return {"volume": shares[0]} if len(shares) == 1 else {}
    # Exports put the volume first after the prices, and then counts such as trades or open interest.
    place = raw.frame.columns.index
    if len(volatile) > 1 and place(volatile[0]) < max(map(place, prices.values())):
        raise InputError(
            f"{raw.name}: both {volatile[0]!r} and {volatile[1]!r} could be volume. Choose with "
            f"{option('--column', 'volume=THEIRS')}."
        )
    return {"volume": volatile[0]} if volatile else {}


def _closes(raw: Raw, fields: Mapping[str, str], sample: Sample) -> list[str]:
    """The columns of closes in a table that names none: one, or one for each ticker."""
    names = raw.frame.columns
    columns = [
        name
        for name in names
        if name in sample.logs and not _NO_TICKER.fullmatch(name) and not sample.counts_rows(name)
    ]
    usual = [name for name in columns if is_known(name)]
    if 2 * len(usual) >= len(columns) and not (len(usual) == 1 and usual[0].isupper()):
        raise lacking(raw.name, names, ["close"])
    signed = [name for name in columns if sample.share_below_zero(name) > 0.1]
    if 2 * len(signed) > len(columns):
        raise InputError(
            f"{raw.name} seems to hold returns or scores, not prices: values of {listed(signed)} are often "
            f"below 0. Give prices as the data. Factors go to {option('--join')}, and forecasts to `tapecast "
            "score`."
        )
    volatile = [
        name for name in columns if sample.usual_move(name) > (0.1 if sample.is_whole(name) else 0.25)
    ]
    odd = {*signed, *volatile}
    steady = [name for name in columns if name not in odd]
    if len(steady) == 1 and len(columns) <= 3:
        return steady
    # Among hundreds of stocks, a few move wildly.
    is_wide = "symbol" not in fields and not is_headerless(names) and len(steady) >= 0.9 * len(columns)
    if not is_wide or sample.are_one_price(steady):
        raise InputError(
            f"{raw.name} has no four columns that behave as open, high, low and close, and is no table with "
            f"a column of prices per ticker. Its columns are {listed(names)}. Name the prices with "
            f"{option('--column', 'close=THEIRS')} or, without a header, by position: "
            f"{option('--column', 'close=5')}."
        )
    return columns


def check_not_orders(raw: Raw, named: Layout) -> None:
    """Orders and trades have one price a row, as closes do. Their other columns give them away."""
    if named.kind == "book" or named.fields.keys() & {"high", "low"}:
        return
    keys = [key(name) for name in raw.frame.columns]
    if any(map(_ORDERS.fullmatch, keys)):
        raise InputError(
            f"{raw.name} seems to be an order-by-order feed. Rebuild the book from it, or export snapshots "
            "or level updates (such as Databento's MBP-10)."
        )
    if any(map(_TRADES.fullmatch, keys)):
        raise _ticks(raw)


def _check_not_ticks(raw: Raw, sample: Sample) -> None:
    """Closes come at a steady pace, or far apart."""
    times, gaps = sample.times, np.diff(sample.times)[sample.follows]
    steady = (gaps[1:] == gaps[:-1]) & (gaps[1:] > 0)
    if len(gaps) >= 10 and (times % MINUTE).any() and steady.mean() < 0.25 and np.median(gaps) < 10 * MINUTE:
        raise _ticks(raw)


def _check_one_side(raw: Raw, fields: Mapping[str, str]) -> None:
    names = {key(name): name for name in raw.frame.columns}
    sides = [f"{side}{price}" for side in ("bid", "ask") for price in PRICES]
    if "close" not in fields and names.keys() >= set(sides):
        bids = " ".join(
            option("--column", f"{price}={shlex.quote(names[f'bid{price}'])}") for price in PRICES
        )
        raise InputError(f"{raw.name} holds bars of bids and bars of asks. Choose a side, as in {bids}.")


def _ticks(raw: Raw) -> InputError:
    return InputError(
        f"{raw.name} seems to hold single trades or ticks. Resample them into bars, or give them as "
        f"{option('--trades')} beside quotes. If they are quotes, name the sides with "
        f"{option('--column', 'bid_price_1=THEIRS')} and {option('--column', 'ask_price_1=THEIRS')}."
    )
