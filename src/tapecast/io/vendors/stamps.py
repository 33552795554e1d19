"""What a vendor's times mean: where in a bar they stand, and which trading day they belong to."""

import re

import polars as pl

from tapecast.io.columns import Layout, is_headerless, key
from tapecast.io.dates import DAY
from tapecast.io.raw import Raw
from tapecast.io.times import Times, parse_column
from tapecast.read_options import ReadOptions

# The name of a time that opens its bar: Binance, CoinAPI, Polygon and Alpaca, CryptoDataDownload, Databento,
# Dukascopy and Upbit.
_OPENING_TIME = re.compile(r".*(open|start|begin|candle).*|t|unix|tsevent|gmttime|localtime")
# Columns that only such vendors have: Binance, MetaTrader, Alpaca, Polygon, Interactive Brokers and OKX.
_VENDOR_COLUMNS = {"closetime", "tickvol", "tickvolume", "tradecount", "transactions", "barcount", "volccy"}
_TRADINGVIEW = ["time", "open", "high", "low", "close"]  # and then Volume, with a capital
_YAHOO = {"Adj Close", "Stock Splits"}
_YFINANCE = {"Datetime", "Open", "High", "Low", "Close", "Volume"}


def time_columns(raw: Raw, layout: Layout, times: Times, options: ReadOptions) -> dict[str, pl.Series]:
    """`timestamp` as written, and perhaps `utc_offset`, `at_start` and `trading_day`."""
    table = {"timestamp": times.wall.cast(pl.Datetime("us"))}
    if times.offset is not None:
        table["utc_offset"] = times.offset
    days = times.trading_days
    if days is None and "trading_day" in layout.fields:
        days = parse_column(raw, layout.fields["trading_day"], options).wall // DAY
    if days is not None:
        table["trading_day"] = days.cast(pl.Int32).cast(pl.Date)
    if layout.kind == "bars" and _stamped_at_start(raw, layout, times):
        table["at_start"] = pl.repeat(True, len(times.wall), eager=True)
    return table


def _stamped_at_start(raw: Raw, layout: Layout, times: Times) -> bool:
    if raw.at_start or (is_headerless(raw.frame.columns) and _is_binance_or_metatrader(raw, layout, times)):
        return True
    time = key(layout.fields.get("timestamp") or layout.fields.get("date", ""))
    if re.search("close|end", time) or (layout.canonical and times.offset is None):
        return False
    return bool(
        _OPENING_TIME.fullmatch(time)
        or _VENDOR_COLUMNS.intersection(map(key, raw.frame.columns))
        or (times.offset is not None and raw.frame.columns[:5] == _TRADINGVIEW and "volume" not in raw.frame)
        or _YAHOO.intersection(raw.frame.columns)
        or (times.offset is not None and _YFINANCE.issubset(raw.frame.columns))
    )


def _is_binance_or_metatrader(raw: Raw, layout: Layout, times: Times) -> bool:
    """Without a header, bare epochs are a crypto exchange's, and dates such as 2024.03.04 MetaTrader's."""
    cells = raw.frame[layout.fields.get("date", layout.fields.get("timestamp", "1"))]
    first = str(cells.filter(times.wall.is_not_null())[0])
    return bool(re.match(r"\d{4}\.\d\d\.\d\d", first) or (times.offset is not None and first[:9].isdigit()))
