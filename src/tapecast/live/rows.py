"""One row of a canonical table, checked. A row that the readers would set aside is refused."""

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
from tapecast.market.bars import OUTSIDE_RANGE
from tapecast.market.books import HIGHEST_PRICE
from tapecast.market.clock import step_times
from tapecast.market.market import BAR_FIELDS, BOOK_FIELDS, DAY_MS, LEVEL_FIELDS, Clock, Kind

MAX_SYMBOL_LENGTH = 64
EPOCH = datetime(1970, 1, 1)

# Models read no deeper than LEVELS.
BOOK_COLUMNS = (
    *(f"{field}_{level + 1}" for field in LEVEL_FIELDS for level in range(LEVELS)),
    *(field for field in BOOK_FIELDS if field not in LEVEL_FIELDS),
)
COLUMNS = {"book": BOOK_COLUMNS, "bars": BAR_FIELDS}

_BOOK_PRICES = {name for name in BOOK_COLUMNS if "size" not in name and name != "amount"}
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
    carried: bool  # a converted table's copy of an earlier row
    halted: bool
    written: datetime  # the time as it came, perhaps with an offset


def parse_row(row: Any, kind: Kind, clock: Clock) -> Row:
    if not isinstance(row, (dict, Mapping)):
        raise InputError(f"A row is an object of column names and values, not {reprlib.repr(row)}.")
    written, symbol = parse_moment(row.get("timestamp")), parse_symbol(row.get("symbol"))
    time = microseconds(written)
    step = step_of(time, kind, clock)
    day = step // DAY_MS
    if kind == "book" and row.get("trading_day") is not None:
        day = max(day, microseconds(parse_moment(row["trading_day"], "trading_day")) // 1000 // DAY_MS)
    values = _numbers(row, COLUMNS[kind])
    if kind == "book":
        _check_book(row, values)
    else:
        _check_bar(values)
    carried = kind == "book" and row.get("carried") in (True, "true")
    halted = kind == "book" and row.get("halted") in (True, "true")
    return Row(symbol, time, step, day, values, carried, halted, written)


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


def parse_time(value: Any) -> int:
    return microseconds(parse_moment(value))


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
    except (ValueError, OverflowError):
        pass
    raise InputError(f"{name} must be null or a number below {_LARGEST:g}, but is {_shown(value)}.")


def _check_book(row: Mapping[str, Any], values: tuple[float, ...]) -> None:
    bid, bid_size, ask, ask_size = values[: 4 * LEVELS : LEVELS]
    has_bid, has_ask = 0 < bid < HIGHEST_PRICE and bid_size > 0, 0 < ask < HIGHEST_PRICE and ask_size > 0
    if has_bid and has_ask:
        if bid >= ask:
            raise InputError(
                f"The book is crossed or locked: bid_price_1 is {bid:g} and ask_price_1 {ask:g}."
            )
        return
    for side, price, size in (("bid", bid, bid_size), ("ask", ask, ask_size)):
        no_price, no_size = (_is_missing(row.get(f"{side}_{field}_1")) for field in ("price", "size"))
        if (no_price and size > 0) or (no_size and 0 < price < HIGHEST_PRICE):
            raise InputError(
                f"Half of the best {side} is missing. Give both {side}_price_1 and {side}_size_1."
            )
    if not (has_bid or has_ask):
        raise InputError(
            "The book is empty. This model takes order books, with bid_price_1 and bid_size_1, "
            "ask_price_1 and ask_size_1, or all four."
        )


def _check_bar(values: tuple[float, ...]) -> None:
    prices = values[:4]
    for name, price in zip(BAR_FIELDS, prices, strict=False):
        if not 0 < price < HIGHEST_PRICE:
            raise InputError(f"This model takes bars, with prices above 0, and {name} is missing or not one.")
    _, high, low, _ = prices
    if max(prices) > high * (1 + OUTSIDE_RANGE) or min(prices) < low * (1 - OUTSIDE_RANGE):
        raise InputError(f"The open or close lies far outside the high ({high:g}) and low ({low:g}).")


def _shown(value: Any) -> str:
    return "missing" if value is None else reprlib.repr(value)
