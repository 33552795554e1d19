"""One row of a canonical table, parsed. Whether its prices are sound is for the rules of cleaning."""

import math
import reprlib
from collections.abc import Mapping
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from itertools import repeat
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from tapecast.errors import InputError
from tapecast.features.books import LEVELS
from tapecast.market.cleaning.faults import HIGHEST_PRICE
from tapecast.market.cleaning.records import BAR_INPUTS, SUSPENDED
from tapecast.market.clock import step_times
from tapecast.market.market import BAR_FIELDS, BOOK_FIELDS, DAY_MS, LEVEL_FIELDS, Clock, Kind
from tapecast.market.sizes import UNKNOWN_SIZE

MAX_SYMBOL_LENGTH = 64
EPOCH = datetime(1970, 1, 1)

# Models read no deeper than LEVELS.
BOOK_COLUMNS = (
    *(f"{field}_{level + 1}" for field in LEVEL_FIELDS for level in range(LEVELS)),
    *(field for field in BOOK_FIELDS if field not in LEVEL_FIELDS),
)
COLUMNS = {"book": BOOK_COLUMNS, "bars": BAR_INPUTS[:SUSPENDED]}

_BOOK_PRICES = {name for name in BOOK_COLUMNS if "size" not in name and name != "amount"}
_BEST_QUOTE = BOOK_COLUMNS[: 4 * LEVELS : LEVELS]
_UNKNOWN_SIZES = {name: UNKNOWN_SIZE for name in BOOK_COLUMNS if "size" in name}
_DEEPER = tuple(f"{field}_{level + 1}" for level in range(LEVELS, 2 * LEVELS) for field in LEVEL_FIELDS)
_STATEMENTS = set(COLUMNS["bars"]) - set(BAR_FIELDS)  # of splits and dividends
_FLAGS = {"book": ("carried", "halted", "confirmed"), "bars": ("suspended", "confirmed")}
_PLAIN = frozenset({float, int})
_LARGEST = 1e30  # Sizes are summed in single precision.
_UTC_EPOCH = EPOCH.replace(tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)
_EPOCH_UNITS = ((1e11, 10**9), (1e14, 10**6), (1e17, 10**3), (1e20, 1))  # below this, so many nanoseconds
_EARLIEST_EPOCH = 1e8  # Smaller numbers are more likely dates such as 20240131.
_LAST_YEAR = 9000


class Row(NamedTuple):
    symbol: str
    time: int  # microseconds since 1970
    step: int  # the time of its step, in milliseconds
    day: int  # its trading day, in days since 1970
    values: tuple[float, ...]  # in the order of COLUMNS; a missing one is 0
    written: datetime  # the time as it came, perhaps with an offset
    carried: bool = False  # a converted table's copy of an earlier book
    halted: bool = False
    suspended: bool = False
    confirmed: bool = False  # its price is real, however implausible
    quote: tuple[float, ...] = ()  # a book's best bid and ask with their sizes; a missing one is NaN
    depth: int = 0  # how many of the levels that models read it names
    deeper: tuple[Any, ...] = ()  # its further levels as they came, which only tell it from a repeat


def parse_row(row: Any, kind: Kind, clock: Clock, *, needs_sizes: bool = True) -> Row:
    if not isinstance(row, (dict, Mapping)):
        raise InputError(f"A row is an object of column names and values, not {reprlib.repr(row)}.")
    written, symbol = parse_moment(row.get("timestamp")), parse_symbol(row.get("symbol"))
    time = microseconds(written)
    step = step_of(time, kind, clock)
    day = step // DAY_MS
    if kind == "book" and row.get("trading_day") is not None:
        day = max(day, microseconds(parse_moment(row["trading_day"], "trading_day")) // 1000 // DAY_MS)
    values = _numbers(row, COLUMNS[kind])
    if not needs_sizes and all(_is_missing(row.get(name)) for name in ("bid_size_1", "ask_size_1")):
        row = {**row, **_UNKNOWN_SIZES}
        values = tuple(map(_UNKNOWN_SIZES.get, BOOK_COLUMNS, values))
    parts = _book_parts(row, values) if kind == "book" else {}
    for flag in _FLAGS[kind]:
        if flag in row:
            parts[flag] = isinstance(row[flag], (str, Real, np.bool_)) and row[flag] in (True, "true")
    return Row(symbol, time, step, day, values, written, **parts)


def step_of(time: int, kind: Kind, clock: Clock) -> int:
    if kind == "book":
        return int(step_times(-(-time // 1000), clock))  # type: ignore[arg-type]
    return time // 1000 // DAY_MS * DAY_MS if clock.daily else time // 1000


def parse_symbol(value: Any) -> str:
    is_name = isinstance(value, (str, int, np.integer)) and not isinstance(value, bool)
    symbol = str(value).strip() if is_name else ""
    if not 0 < len(symbol) <= MAX_SYMBOL_LENGTH:
        raise InputError(
            f"symbol must be text of 1 to {MAX_SYMBOL_LENGTH} characters, but is {_shown(value)}."
        )
    return symbol


def parse_moment(value: Any, name: str = "timestamp") -> datetime:
    """An epoch is in UTC."""
    try:
        moment = _moment(value)
        if 1 < moment.year <= _LAST_YEAR and moment not in (EPOCH, _UTC_EPOCH):
            return moment
    except (ValueError, TypeError, OverflowError):
        pass
    raise InputError(
        f"{name} must be a time such as 2024-01-31T09:30:03, or an epoch in seconds to nanoseconds, "
        f"but is {_shown(value)}."
    )


def microseconds(moment: datetime) -> int:
    """Since 1970, as written."""
    return ((moment.replace(tzinfo=None) if moment.tzinfo else moment) - EPOCH) // _MICROSECOND


def moment_of(time_ms: int) -> datetime:
    return EPOCH + timedelta(milliseconds=time_ms)


def _moment(value: Any) -> datetime:
    if isinstance(value, (str, date, np.datetime64)):
        return value if type(value) is datetime else datetime.fromisoformat(str(value).strip())
    for limit, nanoseconds in _EPOCH_UNITS:
        if _EARLIEST_EPOCH <= value < limit:
            whole, part = divmod(value, 1)
            since = int(whole) * nanoseconds // 1000 + round(part * nanoseconds / 1000)
            return _UTC_EPOCH + since * _MICROSECOND
    raise ValueError(value)


def _numbers(row: Mapping[str, Any], names: tuple[str, ...]) -> tuple[float, ...]:
    """Most rows hold plain numbers alone, which can be checked all at once."""
    values = tuple(map(row.get, names, repeat(0.0)))
    try:
        if _PLAIN.issuperset(map(type, values)) and math.hypot(*values) < _LARGEST:
            return values
    except OverflowError:
        pass
    return tuple(
        0.0 if _is_missing(value) else _number(name, value) for name, value in zip(names, values, strict=True)
    )


def _is_missing(value: Any) -> bool:
    if isinstance(value, str):
        return value.strip().lower() in ("", "nan")
    return value is None or (isinstance(value, (float, np.floating)) and math.isnan(value))


def _number(name: str, value: Any) -> float:
    try:
        if isinstance(value, (float, str, Real, Decimal)) and not isinstance(value, bool):
            number = float(value)
            if abs(number) < _LARGEST:
                return number
            if name in _BOOK_PRICES and number > 0:  # Some feeds mark none with their largest number.
                return HIGHEST_PRICE
            if name in _STATEMENTS:
                return 0.0
    except (ValueError, OverflowError):
        pass
    raise InputError(f"{name} must be null or a number below {_LARGEST:g}, but is {_shown(value)}.")


def _book_parts(row: Mapping[str, Any], values: tuple[float, ...]) -> dict[str, Any]:
    bid, bid_size, ask, ask_size = values[: 4 * LEVELS : LEVELS]
    quote: tuple[float, ...] = float(bid), float(bid_size), float(ask), float(ask_size)
    if not all(quote):
        named = zip(_BEST_QUOTE, quote, strict=True)
        quote = tuple(math.nan if _is_missing(row.get(name)) else value for name, value in named)
    depth = LEVELS
    while depth and BOOK_COLUMNS[depth - 1] not in row and BOOK_COLUMNS[2 * LEVELS + depth - 1] not in row:
        depth -= 1
    deeper = tuple(map(row.get, _DEEPER)) if _DEEPER[0] in row else ()
    return {"quote": quote, "depth": depth, "deeper": deeper}


def _shown(value: Any) -> str:
    return "missing" if value is None else reprlib.repr(value)
