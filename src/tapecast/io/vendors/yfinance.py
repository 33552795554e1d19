"""yfinance's and Bloomberg's two rows of column names, fields and tickers, in either order.

Such a column is named `('Close', 'AAPL')`, as pandas itself names it in Parquet. Users also join the two.
"""

import re
from collections.abc import Sequence
from dataclasses import replace

import polars as pl

from tapecast.io.columns import has_close, is_known, key
from tapecast.io.raw import Raw

_PAIR = re.compile(r"\('(.*)', '(.+)'\)")
_FIELD = r"(?P<field>open|high|low|(adj[ ._]*)?close|adjusted|volume)"


def header(rows: Sequence[list[str]], line: int) -> tuple[list[str], int]:
    """The column names and the header's last line, given the line that names the fields."""
    first, *fields = rows[line]
    if not fields or key(first) not in ("", "price", "attributes", "date", "dates", "datetime"):
        return rows[line], line
    lead = ["timestamp"]
    if key(first) in ("", "price") and key(fields[0]) in ("date", "datetime"):  # after a row number
        lead, fields = ["", "timestamp"], fields[1:]
    repeats = len(set(fields)) < len(fields)
    for other in (line + 1, line - 1, line - 2):  # Bloomberg has the fields twice
        row = rows[other] if 0 <= other < len(rows) else []
        if len(row) != len(rows[line]) or key(row[0]) not in ("", "ticker", "symbols") or not fields:
            continue
        tickers = row[len(lead) :]
        if other < line and repeats and all(fields):
            tickers = _unmerged(tickers)
        # A row of units has the same shape, but is neither one word throughout nor under repeated fields.
        if all(tickers) and _is_ticker(tickers[0]) and (repeats or len(set(tickers)) == 1):
            return [*lead, *map(str, zip(_unmerged(fields), tickers, strict=True))], max(line, other)
    return rows[line], line


def unstack(raw: Raw) -> list[Raw]:
    """One table per ticker. Any other table is left as it is."""
    pairs = {name: pair.groups() for name in raw.frame.columns if (pair := _PAIR.fullmatch(name))}
    if pairs:
        raw = replace(raw, at_start=True)
    else:
        pairs = _joined_pairs(raw.frame.columns)
        if len({ticker for _, ticker in pairs.values()}) <= 1:
            return [replace(raw, frame=raw.frame.rename({name: field for name, (field, _) in pairs.items()}))]
    firsts, seconds = (sum(map(is_known, names)) for names in zip(*pairs.values(), strict=True))
    tickers: dict[str, dict[str, pl.Series]] = {}
    for name, labels in pairs.items():
        field, ticker = labels if firsts >= seconds else reversed(labels)
        tickers.setdefault(ticker, {})[field] = raw.frame[name]
    shared = {name.removeprefix("('"): raw.frame[name] for name in raw.frame.columns if name not in pairs}
    return [
        replace(raw, frame=pl.DataFrame(shared | columns).with_columns(Ticker=pl.lit(ticker)))
        for ticker, columns in tickers.items()
    ]


def _joined_pairs(names: Sequence[str]) -> dict[str, tuple[str, ...]]:
    """The field and the ticker of names such as `Close_AAPL`, `AAPL.Close` and `VIX Close`."""
    if has_close(names):
        return {}
    for pattern in (rf"(?i)(?P<ticker>.+?)[ ._]{_FIELD}", rf"(?i){_FIELD}[ ._](?P<ticker>.+)"):
        found = {name: match for name in names if (match := re.fullmatch(pattern, name))}
        tickers = {match["ticker"] for match in found.values() if has_close([match["field"]])}
        pairs = {
            name: match.group("field", "ticker")
            for name, match in found.items()
            if match["ticker"] in tickers
        }
        fields = {field for field, _ in pairs.values()}
        if pairs and fields.isdisjoint(names) and not {"bid", "ask"} <= set(map(key, tickers)):
            return pairs
    return {}


def _unmerged(cells: list[str]) -> list[str]:
    """In a workbook, the upper row has each name once, in a merged cell."""
    return pl.Series([cell or None for cell in cells], dtype=pl.String).forward_fill().fill_null("").to_list()


def _is_ticker(cell: str) -> bool:
    if is_known(cell) and not cell.isupper():  # a field, such as Last Price
        return False
    return not re.fullmatch(r"(?i)\d+[.,]\d+|\W+|\(.*\)|\[.*\]|usd|eur|gbp|cny|rmb|hkd|jpy|元", cell)
