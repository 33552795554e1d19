"""What a table's column names say: the names that vendors use, and their ways of numbering levels."""

import re
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache

import polars as pl

from tapecast.errors import InputError, option
from tapecast.io.limits import MAX_COLUMNS, MAX_DEPTH
from tapecast.io.raw import LEVEL_FIELDS, Kind
from tapecast.io.updates import UPDATE_FIELDS, update_fields

# Names are compared as `key` spells them. Where a table has two for one field, the earlier here wins.
_SHARED = {
    "timestamp": "localtimestamp candledatetimeutc timestamp tsrecv tsevent datetime tradetime mdtime "
    "updatetime ticktime time opentime 日期时间 时间 交易时间 成交时间 最后修改时间 unix t",
    "date": "date dates tradedate mddate tradingday tradingdate dlycaldt mthcaldt trddt traddt day "
    "日期 交易日期 交易日",
    "symbol": "symbol permno ticker tscode windcode securityid stockcode stkcd tckrsymb code instrumentid "
    "instrument orderbookid sym ric 股票代码 证券代码 合约代码 代码 stock name",
    "open": "open openprice openingprice openpx openprc dlyopen opnpric opnprc mopnprc 开盘 开盘价 "
    "今开 今开盘 開盤價 始値 시가 apertura abertura otwarcie eröffn ouv o",
    "prev_close": "prevclose preclose previousclose precloseprice preclosepx prevcloseprice lastclose "
    "前收盘 前收盘价 昨收 昨收盘 昨收价",
    "confirmed": "confirmed",
    "stamp_zone": "stampzone",
    "stamp_moved": "stampmoved",
}
_CLOSES = (
    "close closeprice closingprice closepx closelast prc dlyprc mthprc dlyclose clspric clsprc mclsprc "
    "收盘 收盘价 收盤價 終値 종가"
)
_OWN = {
    "bars": {
        "high": "high highprice highpx highestprice askhi dlyhigh 最高 最高价 h",
        "low": "low lowprice lowpx lowestprice bidlo dlylow 最低 最低价 l",
        "close": f"{_CLOSES} last lastprice pxlast price c",
        "volume": "volume vol totalvolume realvolume dlyvol mthvol tottrdqty ttltrdqnty ttltradgvol "
        "noofshares dnshrtrd 成交量 出来高 거래량 v",
        "tick_volume": "tickvol tickvolume",
        "amount": "amount money amt 成交额 成交金额 totalturnover turnovervalue tottrdval ttltrfval "
        "quotevolume turnover",
        "change": "涨跌额",
        "adj_close": "adjclose adjustedclose closeadj adjusted adjprcwd adjustmentclose adjc",
        "adj_factor": "adjfactor 复权因子",
        "total_return": "returnsincelastrow",
        "delisting_return": "delistingreturn dlret",
        "doubtful_split": "doubtfulsplit",
        "suspect": "suspect",
        "contract": "contract contractcode contractmonth deliverymonth maincontract dominant dominantid "
        "mappingtscode 合约 主力合约",
        "traded": "tradestatus",
        "suspended": "paused suspended issuspended suspendflag",
        "series": "series sctysrs",
    },
    "book": {
        "last": "last lastpx lastprice current 最新价 最新 成交价",
        "total_amount": "totalamount totalvaluetrade totalturnover accturnover cumamount 累计成交额 总成交额",
        "amount": "amount turnover money 成交额 成交金额",
        "millisecond": "updatemillisec 最后修改毫秒",
        "trading_day": "tradingday 交易日",
        "venue": "exchange publisherid",
        "carried": "carried",
        "halted": "halted",
    },
}
_ALIASES = {
    kind: {field: names.split() for field, names in (_SHARED | own).items()} for kind, own in _OWN.items()
}
_KNOWN = {name for fields in _ALIASES.values() for names in fields.values() for name in names}
_FEW = 20  # among more columns, H and LOW may well be tickers
_INDEX_NAMES = ("", "index", "unnamed0", "indexlevel0")
_KEYS = ("timestamp", "date", "symbol")
FLAGS = ("carried", "confirmed", "suspect", "halted", "traded", "suspended")
FLAG_SET = ("1", "1.0", "true")  # in lower case, in files and live rows alike
LABELS = ("venue", "contract", "stamp_zone", "stamp_moved")
_TEXT_FIELDS = (*_KEYS, *FLAGS, *LABELS, "trading_day", "series", "side", "snapshot")

_LEVEL = re.compile(
    r"(?:best|(?:l|level)(?P<before>\d+))?"
    r"(?:(?P<bid>bids?|buy|b|[申委]?买入?)|asks?|offer|sell|a|s|[申委]?卖出?)(?P<middle>\d+)?"
    r"(?:price|prc|px|p|价格?|(?P<size>size|sz|orderqty|qty|quantity|volume|vol|amount|[svq]|数?量))?"
    r"(?:l|level)?(?P<after>\d+)?"
)
_CANONICAL_LEVEL = re.compile(r"(bid|ask)_(price|size)_[1-9]\d{0,5}")
_NUMERALS = str.maketrans({numeral: str(n) for n, numeral in enumerate("一二三四五六七八九十", start=1)})


@dataclass(frozen=True)
class Layout:
    kind: Kind
    fields: dict[str, str]  # our name for each of theirs that is used
    wide: tuple[str, ...] = ()  # their columns that each hold the closes of the symbol they are named for

    @property
    def number_types(self) -> dict[str, type[pl.DataType]]:
        """Their columns of numbers, each with the type that a market keeps it in."""
        return dict.fromkeys(self.wide, pl.Float64) | {
            theirs: pl.Float32 if "_size_" in ours else pl.Float64
            for ours, theirs in self.fields.items()
            if ours not in _TEXT_FIELDS
        }

    @property
    def canonical(self) -> bool:
        return "symbol" in self.fields and all(ours == theirs for ours, theirs in self.fields.items())


@lru_cache(maxsize=4096)
def key(name: str) -> str:
    """The name without case, spaces, punctuation, a number as in "1. open", or a unit in brackets."""
    name = re.sub(r"^\d[a-z]?\. |(?<=.)\([^()\d]*\)", "", unicodedata.normalize("NFKC", name))
    return re.sub(r"[\W_]", "", name.lower()).translate(_NUMERALS)


def find_column(names: Sequence[str], *wanted: str) -> str | None:
    """The first of the wanted names that is there, in its exact spelling or else in any other."""
    for one in wanted:
        exact = [name for name in names if name.strip() == one.strip()]
        if found := exact or [name for name in names if key(name) == key(one) != ""]:
            return found[0]
    return None


def is_known(name: str) -> bool:
    """Whether this is a usual column name. One letter is not enough to tell, as it may be a ticker."""
    return len(key(name)) > 1 and (key(name) in _KNOWN or _level(name) is not None)


def is_index(name: str) -> bool:
    """Whether this is what pandas calls an index that had no name."""
    return key(name) in _INDEX_NAMES


def is_headerless(names: Sequence[str]) -> bool:
    """Whether the columns go by their positions."""
    return all(name == str(place) for place, name in enumerate(names, 1) if name.strip())


def has_close(names: Sequence[str]) -> bool:
    """Whether a name says that its column holds closes. C does so only in a table of o, h, l and c."""
    keys, usual = set(map(key, names)), _ALIASES["bars"]
    letters = keys >= set("ohlc") and len(names) <= _FEW
    return letters or not keys.isdisjoint({*usual["close"], *usual["adj_close"]} - {"c"})


def named_layout(source: str, names: Sequence[str], chosen: Mapping[str, str]) -> Layout:
    """As much of the layout as the names settle. `chosen` holds the user's own choices, which come first."""
    fields, free = _chosen(source, names, chosen)
    levels = _level_columns(source, free, fields)
    if not levels and (updates := update_fields({key(name): name for name in free}, fields)):
        usual = {ours: _ALIASES["book"][ours] for ours in (*_KEYS, "venue")}
        fields = {ours: theirs for ours, theirs in fields.items() if ours in usual}
        return Layout("book", _with_usual_names(source, free, fields, usual) | updates)
    closed = "close" in fields or any(key(name) in _CLOSES.split() for name in free)
    quoted = sum(f"{field}_1" in levels for field in LEVEL_FIELDS)
    kind: Kind = "book" if quoted == len(LEVEL_FIELDS) or (quoted > 1 and not closed) else "bars"
    fields = {ours: theirs for ours, theirs in fields.items() if ours in _ALIASES[kind]}
    if kind == "bars" and not has_close(names):
        free = _without_tickers(free)
    fields = _with_usual_names(source, free, fields, _ALIASES[kind])
    if "timestamp" in fields and fields.get("date") == fields.get("trading_day") == "trading_day":
        del fields["date"]
    if kind == "book":
        depth = max((int(field.rpartition("_")[2]) for field in levels if "price" in field), default=1)
        if depth > MAX_DEPTH:
            raise InputError(f"{source} has {depth} levels, and the limit is {MAX_DEPTH}. Keep fewer.")
        sized = any("size" in field for field in levels)
        parts = [field for field in LEVEL_FIELDS if sized or "price" in field]
        needed = [f"{field}_{level + 1}" for level in range(depth) for field in parts]
        if missing := [field for field in needed if field not in levels]:
            raise lacking(source, names, missing)
        fields |= {field: levels[field] for field in needed}
    return Layout(kind, fields)


def named_keys(source: str, names: Sequence[str], chosen: Mapping[str, str]) -> dict[str, str]:
    """The columns of times and symbols that the names settle, in a table that need hold no prices."""
    fields, free = _chosen(source, names, {ours: chosen[ours] for ours in _KEYS if ours in chosen})
    return _with_usual_names(
        source, _without_tickers(free), fields, {ours: _SHARED[ours].split() for ours in _KEYS}
    )


def check_width(source: str, columns: int) -> None:
    if columns > MAX_COLUMNS:
        raise InputError(
            f"{source} has {columns:,} columns, and the limit is {MAX_COLUMNS:,}. "
            "Save it with one row per symbol and time."
        )


def lacking(source: str, names: Sequence[str], missing: Sequence[str]) -> InputError:
    return InputError(
        f"{source} has no column for {listed(missing)}. Its columns are {listed(names)}. If one of them "
        f"holds it, pass {option('--column', missing[0] + '=THEIRS')}."
    )


def _chosen(source: str, names: Sequence[str], chosen: Mapping[str, str]) -> tuple[dict[str, str], list[str]]:
    """The fields that the user chose, and the names that are left."""
    check_width(source, len(names))
    fields = {ours: _chosen_column(source, names, ours, theirs) for ours, theirs in chosen.items()}
    return fields, [name for name in names if name not in fields.values()]


def _without_tickers(names: list[str]) -> list[str]:
    """In a table with a column per ticker, T is no time and LOW no low."""
    if has_close(names) or (len(names) <= _FEW and {"high", "low"} <= set(map(key, names))):
        return names
    return [name for name in names if not re.fullmatch(r"(?!DATE|TIME|CODE)[A-Z]{1,4}|[a-z]", name)]


def _with_usual_names(
    source: str, free: Sequence[str], chosen: Mapping[str, str], usual: Mapping[str, Sequence[str]]
) -> dict[str, str]:
    fields = dict(chosen)
    spelled: dict[str, list[str]] = {}
    for name in free:
        spelled.setdefault(key(name), []).append(name)
    for field, aliases in usual.items():
        found = next((spelled[alias] for alias in aliases if alias in spelled), None)
        # Values tell Volume (BTC) from Volume (USD).
        if found and field not in fields and (field != "volume" or len(found) == 1 or "(" not in found[-1]):
            fields[field] = _only(source, field, found)
    return fields


def _chosen_column(source: str, names: Sequence[str], ours: str, theirs: str) -> str:
    fields = _ALIASES["bars"] | _ALIASES["book"] | UPDATE_FIELDS
    if ours not in fields and not _CANONICAL_LEVEL.fullmatch(ours):
        raise InputError(
            f"{option('--column', f'{ours}={theirs}')}: {ours!r} is not a name that tapecast uses. "
            "The names are "
            f"{', '.join(fields)}, and levels such as bid_price_1 and ask_size_1."
        )
    found = [name for name in names if name == theirs] or [name for name in names if key(name) == key(theirs)]
    if not found:
        raise InputError(
            f"{option('--column', f'{ours}={theirs}')}: {source} has no such column. It has {listed(names)}."
        )
    return _only(source, ours, found)


def _level(name: str) -> tuple[str, int | None] | None:
    """The level field that the name spells, with the vendor's number for the level."""
    match = _LEVEL.fullmatch(key(name))
    if not match or "&" in name:  # S&P 500 is not the 500th sell price
        return None
    number = match["before"] or match["middle"] or match["after"]
    if not number and not re.search("bid|ask|offer|[买卖]", key(name)):
        return None
    field = f"{'bid' if match['bid'] else 'ask'}_{'size' if match['size'] else 'price'}"
    return field, int(number) if number else None


def _level_columns(source: str, names: Sequence[str], chosen: Mapping[str, str]) -> dict[str, str]:
    spelled = {name: found for name in (*names, *chosen.values()) if (found := _level(name))}
    numbers = {number for _, number in spelled.values() if number is not None}
    candidates: dict[str, list[str]] = {}
    for name, (field, number) in spelled.items():
        if name in names and (number is not None or not numbers):
            level = 1 if number is None else number + (0 in numbers)
            candidates.setdefault(f"{field}_{level}", []).append(name)
    levels = {ours: theirs for ours, theirs in chosen.items() if _CANONICAL_LEVEL.fullmatch(ours)}
    return {
        field: _only(source, field, alternatives)
        for field, alternatives in candidates.items()
        if field not in levels
    } | levels


def _only(source: str, field: str, found: Sequence[str]) -> str:
    if len(found) > 1:
        raise InputError(
            f"{source}: both {found[0]!r} and {found[1].strip()!r} could be {field}. Remove one, or choose "
            f"with {option('--column', field + '=THEIRS')}."
        )
    return found[0]


def listed(names: Sequence[str]) -> str:
    return ", ".join(name[:40] for name in names[:24]) + (", …" if len(names) > 24 else "")
