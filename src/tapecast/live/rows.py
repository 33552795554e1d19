"""Canonical rows or arrays, parsed. Whether their prices are sound is for the rules of cleaning."""

import math
import reprlib
from collections.abc import Callable, Mapping, Sequence
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from functools import lru_cache
from numbers import Real
from operator import attrgetter
from typing import Any, NamedTuple
from zlib import crc32

import numpy as np
from numpy.typing import ArrayLike

from tapecast.errors import InputError
from tapecast.features.books import LEVELS
from tapecast.io.columns import FLAG_SET
from tapecast.jit import bare_kernel, kernel
from tapecast.market.cleaning.faults import HIGHEST_PRICE
from tapecast.market.market import (
    BAR_FIELDS,
    BOOK_FIELDS,
    DAY_MS,
    LEVEL_FIELDS,
    UNKNOWN_SIZE,
    Array,
    Clock,
    Kind,
)
from tapecast.market.time.clock import on_the_minute, step_times

_LONGEST_SYMBOL = 64
EPOCH = datetime(1970, 1, 1)

# Models read no deeper than LEVELS.
BOOK_COLUMNS = (
    *(f"{field}_{level + 1}" for field in LEVEL_FIELDS for level in range(LEVELS)),
    *BOOK_FIELDS[len(LEVEL_FIELDS) :],
)
_STATEMENTS = ("prev_close", "adj_close", "adj_factor", "contract")  # of splits and dividends
COLUMNS = {"book": BOOK_COLUMNS, "bars": (*BAR_FIELDS, *_STATEMENTS)}

_DEEPER = tuple(f"{field}_{level + 1}" for level in range(LEVELS, 2 * LEVELS) for field in LEVEL_FIELDS)
_BOOK_PRICES = {name for name in (*BOOK_COLUMNS, *_DEEPER) if "size" not in name and name != "amount"}
_FLAGS = {"book": ("carried", "halted", "confirmed"), "bars": ("suspended", "confirmed")}
_NOT_NUMBERS = {kind: (*flags, "trading_day") for kind, flags in _FLAGS.items()}
_PLAIN = frozenset({float, int, type(None)})
_LARGEST = 1e30  # Sizes are summed in single precision.
_UTC_EPOCH = EPOCH.replace(tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)
_EPOCH_UNITS = ((1e11, 10**9), (1e14, 10**6), (1e17, 10**3), (1e20, 1))  # below this, so many nanoseconds
_EARLIEST_EPOCH = 1e8  # Smaller numbers are more likely dates such as 20240131.
_LAST_YEAR = 9000


class Rows(NamedTuple):
    """One row, or those of several symbols at one time."""

    symbols: tuple[str, ...]
    written: datetime  # the time as it came, perhaps with an offset
    time: int  # microseconds since 1970
    step: int  # the time of their step, in milliseconds
    day: int  # their trading day, in days since 1970
    # A row per symbol, in the order of COLUMNS, with NaN for an empty cell. Deeper levels may follow, which
    # only tell a book from a repeat.
    values: Array
    depth: int  # how many of the levels that models read they name
    flags: Mapping[str, Sequence[str]]  # the symbols that are `halted`, `confirmed` and so on, if any

    def flagged(self, flag: str) -> Array:
        named = self.flags.get(flag)
        return np.isin(self.symbols, named) if named else np.zeros(len(self.symbols), bool)


def parse_row(row: Any, kind: Kind, clock: Clock) -> Rows:
    if not isinstance(row, (dict, Mapping)):
        raise InputError(f"A row is an object of column names and values, not {reprlib.repr(row)}.")
    given = row.get("timestamp")
    stamp = (_known_stamp if type(given) in (str, int) else _stamp)(given, kind, clock)
    symbols = (parse_symbol(row.get("symbol")),)
    names, depth = COLUMNS[kind], LEVELS * (kind == "book")
    while depth and names[depth - 1] not in row and names[2 * LEVELS + depth - 1] not in row:
        depth -= 1
    if depth and _DEEPER[0] in row:
        names += _DEEPER
    values = _plain_numbers(tuple(map(row.get, names)))
    if values is None or not _in_range(values):
        values = np.array([[parse_number(name, row.get(name)) for name in names]])
    if row.keys().isdisjoint(_NOT_NUMBERS[kind]):
        return Rows(symbols, *stamp, values, depth, {})
    flags = {flag: symbols for flag in _FLAGS[kind] if str(row.get(flag)).strip().lower() in FLAG_SET}
    named = row.get("trading_day") if kind == "book" else None
    day = stamp[3] if named is None else microseconds(parse_moment(named, "trading_day")) // 1000 // DAY_MS
    return Rows(symbols, *stamp[:3], max(stamp[3], day), values, depth, flags)


def parse_step(
    timestamp: Any, given_symbols: Sequence[str], fields: Mapping[str, ArrayLike], kind: Kind, clock: Clock
) -> Rows:
    """Arrays of plain numbers, with a row per symbol, are copied whole. Any others are parsed row by row."""
    stamp = _stamp(timestamp, kind, clock)
    try:
        symbols = _distinct_symbols(*given_symbols)
    except TypeError:  # not hashable
        raise InputError(f"symbols must be a list of text, but is {_shown(given_symbols)}.") from None
    arrays = [given if type(given) is np.ndarray else np.asarray(given, object) for given in fields.values()]
    if layout := _layout(kind, len(symbols), tuple(fields), *map(attrgetter("shape", "dtype"), arrays)):
        empty, places, depth = layout
        values = empty.copy()
        for at, place, is_deeper in places:
            values[place] = arrays[at][:, :LEVELS] if is_deeper else arrays[at]
        if _in_range(values):
            return Rows(symbols, *stamp, values, depth, {})

    each = by_row(lambda row: parse_row(row | {"timestamp": timestamp}, kind, clock), symbols, fields)
    used = (flag for flag in _FLAGS[kind] if any(flag in one.flags for one in each))
    flags = {flag: [one.symbols[0] for one in each if flag in one.flags] for flag in used}
    values = np.vstack([one.values for one in each])
    return max(each, key=lambda one: one.day)._replace(symbols=symbols, values=values, flags=flags)


@lru_cache(16, typed=True)
def _distinct_symbols(*given: Any) -> tuple[str, ...]:
    symbols = tuple(map(parse_symbol, given))
    if not symbols or len(set(symbols)) < len(symbols):
        raise InputError("A step takes at least one symbol, and each only once.")
    return symbols


@lru_cache(16)
def _layout(kind: Kind, count: int, names: tuple[str, ...], *forms: Any) -> tuple[Any, ...] | None:
    """An empty table, where each array goes, and the depth. None unless they are plain numbers."""
    places, depth, is_plain = [], 0, set(names).isdisjoint(_NOT_NUMBERS[kind])
    for at, (name, (shape, dtype)) in enumerate(zip(names, forms, strict=True)):
        has_levels = name in LEVEL_FIELDS
        if len(shape) != 1 + has_levels or shape[0] != count:
            wanted = f"({count}, levels)" if has_levels else f"({count},)"
            raise InputError(f"{name} must have shape {wanted}, a row per symbol, not {shape}.")
        if (column := f"{name}_1" if has_levels else name) in COLUMNS[kind]:
            first, levels = COLUMNS[kind].index(column), min(shape[1], LEVELS) if has_levels else 0
            place = np.s_[:, first : first + levels] if has_levels else np.s_[:, first]
            places.append((at, place, has_levels and shape[1] > LEVELS))
            depth = max(depth, levels)
            is_plain &= dtype.kind in "fiu" and not name[-1].isdigit()  # as bid_price_1 is
    return (np.full((count, len(COLUMNS[kind])), np.nan), places, depth) if is_plain else None


def by_row(
    parse: Callable[[dict[str, Any]], Any], symbols: Sequence[str], fields: Mapping[str, ArrayLike]
) -> list[Any]:
    """Parse each row of a step's arrays. An error names its symbol."""
    columns: dict[str, Any] = {}
    for name, given in fields.items():
        array = np.asarray(given, object)
        if name in LEVEL_FIELDS:
            columns |= {f"{name}_{level}": column for level, column in enumerate(array.T, 1)}
        else:
            columns[name] = array
    parsed = []
    for symbol, *values in zip(symbols, *columns.values(), strict=True):
        try:
            parsed.append(parse(dict(zip(columns, values, strict=True), symbol=symbol)))
        except InputError as error:
            raise InputError(f"{symbol}: {error}") from None
    return parsed


def _stamp(given: Any, kind: Kind, clock: Clock) -> tuple[datetime, int, int, int]:
    """As `Rows` has it."""
    time = microseconds(written := parse_moment(given))
    step = step_of(time, kind, clock)
    return written, time, step, step // DAY_MS


_known_stamp = lru_cache(4)(_stamp)  # a step's rows often share one


def step_of(time: int, kind: Kind, clock: Clock) -> int:
    if kind == "book":
        return int(step_times(-(-time // 1000), clock))  # type: ignore[arg-type]
    if clock.daily:
        return time // 1000 // DAY_MS * DAY_MS
    return int(on_the_minute(np.array(time)) if clock.step_ms >= 60_000 else time) // 1000


def parse_symbol(value: Any) -> str:
    symbol = value.strip() if isinstance(value, str) else ""
    if not symbol and isinstance(value, (int, np.integer)) and not isinstance(value, bool):
        symbol = str(value)
    if not 0 < len(symbol) <= _LONGEST_SYMBOL:
        raise InputError(f"symbol must be text of 1 to {_LONGEST_SYMBOL} characters, but is {_shown(value)}.")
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


def _plain_numbers(cells: tuple[Any, ...]) -> Array | None:
    """Most rows hold plain numbers and nulls alone, which NumPy takes all at once."""
    try:
        return np.fromiter(cells, float, len(cells))[None] if _PLAIN.issuperset(map(type, cells)) else None
    except OverflowError:
        return None


@bare_kernel
def _in_range(values: Array) -> bool:
    for value in values.flat:  # noqa: SIM110, since Numba has no generator expressions
        if abs(value) >= _LARGEST:
            return False
    return True


@kernel
def mark_unknown_sizes(books: Array) -> None:
    for book in books:
        if np.isnan(book[LEVELS]) and np.isnan(book[3 * LEVELS]):
            book[LEVELS : 2 * LEVELS] = book[3 * LEVELS : 4 * LEVELS] = UNKNOWN_SIZE


def parse_number(name: str, value: Any) -> float:
    if value is None or (isinstance(value, str) and not value.strip()):
        return math.nan
    if name == "contract" and isinstance(value, str):
        return float(value) if value.isdecimal() else 1 + crc32(value.strip().encode())
    try:
        if isinstance(value, (float, str, Real, Decimal)) and not isinstance(value, bool):
            number = float(value)
            if abs(number) < _LARGEST or math.isnan(number):
                return number
            if name in _BOOK_PRICES and number > 0:  # Some feeds mark none with their largest number.
                return HIGHEST_PRICE
            if name in _STATEMENTS:
                return math.nan
    except (ValueError, OverflowError):
        pass
    raise InputError(f"{name} must be null or a number below {_LARGEST:g}, but is {_shown(value)}.")


def _shown(value: Any) -> str:
    return "missing" if value is None else reprlib.repr(value)
