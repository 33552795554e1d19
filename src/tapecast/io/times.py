"""Each row's time as written, from text, epochs, spreadsheet serials, or a date and a time kept apart."""

import re
from dataclasses import dataclass, replace
from zoneinfo import available_timezones

import numpy as np
import polars as pl

from tapecast.errors import InputError, option
from tapecast.io.columns import Layout, key
from tapecast.io.dates import DAY, MINUTE, SECOND, AmbiguousDate, in_their_century, parse_dates
from tapecast.io.raw import Raw
from tapecast.io.vendors import futures
from tapecast.read_options import ReadOptions

_ISO = re.compile(r"\d{4}([-./])\d\d[-./]\d\d(?:([T ])\d\d:\d\d:\d\d(?:\.\d+)?(Z?))?")
_PARTS = (
    r"(?i)^(?<date>.*?)[T\s,_-]*(?:(?<hour>[01]?\d|2[0-4]):(?<minute>[0-5]\d)"
    r"(?::(?<second>[0-5]\d)(?:[.,:](?<fraction>\d+))?)?\s*(?<half>[AP]M)?"
    r"\s*(?<utc>Z|UTC|GMT)?\s*(?:(?<sign>[+-])(?<hours>\d\d?):?(?<minutes>\d\d)?)?(?:\s*[A-Z]{1,2}[SD]?T)?)?$"
)
_ZONE = r"(Z|[+-]\d\d:?\d\d)$"
_ZONE_NAME = r" ([A-Z][A-Za-z_]+(?:/[A-Za-z_-]+)+|Japan|Hongkong|Israel|Singapore)$"
_COMPACT = {8: "%Y%m%d", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S", 17: "%Y%m%d%H%M%S%3f"}
_PER_SECOND = (1, 10**3, 10**6, 10**9)  # the units of epochs
_SERIAL_OF_1970 = 25_569
# Spreadsheets and pandas put a bare time of day on 30 December 1899 or one of the two days after.
_AFTER_DUMMY_DATES = (3 - _SERIAL_OF_1970) * DAY
_FIRST, _LAST = -170 * 365 * DAY, 230 * 365 * DAY  # about 1800 and 2200


@dataclass(frozen=True)
class Times:
    """Microseconds on the wall clock, null where a cell holds no time."""

    wall: pl.Series
    dated: bool = True  # if not, they count from midnight
    offset: pl.Series | None = None  # minutes east of UTC, where the cells say
    trading_days: pl.Series | None = None  # where the date column turned out to hold them


def parse_times(raw: Raw, layout: Layout, options: ReadOptions) -> Times:
    """Rows without dates take that of the option or the file's name, and are not `dated`."""
    fields = layout.fields
    if "timestamp" in fields:
        dated_elsewhere = "date" in fields or options.day is not None
        times = parse_column(raw, fields["timestamp"], options, dated_elsewhere=dated_elsewhere)
    elif "date" in fields:
        times = _parse_dates(raw, fields["date"], options)
    else:
        times = Times(pl.zeros(len(raw.frame), pl.Int64, eager=True), dated=False)
    if times.dated and times.wall.count() and (times.wall < _AFTER_DUMMY_DATES).all():
        times = Times(times.wall % DAY, dated=False)
    if "millisecond" in fields:
        milliseconds = (
            raw.frame[fields["millisecond"]].cast(pl.Float64, strict=False).cast(pl.Int16, strict=False)
        )
        times = replace(times, wall=times.wall // SECOND * SECOND + milliseconds.cast(pl.Int64) * 1000)
    if times.dated:
        return times
    if not fields.keys() >= {"date", "timestamp"}:
        return replace(times, wall=times.wall + _given_date(raw, options))
    days = _parse_dates(raw, fields["date"], options).wall // DAY
    symbols = raw.frame[fields["symbol"]] if "symbol" in fields else None
    if futures.is_ctp(layout) or futures.evening_comes_first(symbols, days, times.wall):
        wall, days = futures.session_times(raw, symbols, days, times.wall)
        return Times(wall, trading_days=days)
    return replace(times, wall=days * DAY + times.wall, dated=True)


def offsets_of(rows: pl.DataFrame) -> pl.Series | int:
    """How many microseconds each canonical row's time is ahead of UTC, or 0 if it does not say."""
    return rows["utc_offset"].fill_null(0).cast(pl.Int64) * MINUTE if "utc_offset" in rows else 0


def _parse_dates(raw: Raw, name: str, options: ReadOptions) -> Times:
    """Small numbers in a column of dates are no times of day."""
    times = parse_column(raw, name, options)
    if times.dated or raw.frame[name].cast(pl.String).str.contains(":").any():
        return times
    return Times(pl.repeat(None, len(times.wall), dtype=pl.Int64, eager=True))


def _given_date(raw: Raw, options: ReadOptions) -> int:
    date = options.day or raw.date
    if date is None:
        raise InputError(
            f"{raw.name} has no dates that tapecast recognises, and none in its name. Pass "
            f"{option('--column', 'date=THEIRS')} or, if all its rows are of one day, {option('--date')} "
            "YYYY-MM-DD."
        )
    return int(np.datetime64(date, "us").astype(np.int64))


def parse_column(raw: Raw, name: str, options: ReadOptions, *, dated_elsewhere: bool = False) -> Times:
    values = raw.frame[name]
    if values.dtype == pl.Time:
        return Times(values.to_physical() // 1000, dated=False)
    if isinstance(values.dtype, pl.Duration):
        return Times(values.dt.total_microseconds(), dated=False)
    if isinstance(values.dtype, pl.Datetime) and values.dtype.time_zone:
        wall = values.dt.replace_time_zone(None).dt.epoch("us")
        return Times(wall, offset=((wall - values.dt.epoch("us")) // MINUTE).cast(pl.Int16))
    if values.dtype.is_temporal():
        return Times(values.dt.epoch("us"))
    if values.dtype.is_nested() or values.dtype in (pl.Binary, pl.Object):
        raise InputError(f"{raw.name}: column {name!r} holds {values.dtype}. It must hold dates or times.")

    text = values.cast(pl.String)
    may_be_time_of_day = dated_elsewhere or key(name) in ("time", "seconds")
    may_be_short_date = not dated_elsewhere and not re.search("(?<!date)time|时间|seconds", key(name))
    try:
        times = _parse_text(text, options.date_format, may_be_time_of_day, may_be_short_date)
    except AmbiguousDate as doubt:
        cells = pl.concat([text, *raw.frame.select(pl.col(pl.String))])  # other columns may settle it
        fits = {
            form: cells.str.to_date(form, strict=False).count() for form in doubt.readings if "%Y" in form
        }
        if len(set(fits.values())) > 1:
            return parse_column(raw, name, replace(options, date_format=max(fits, key=fits.__getitem__)))
        readings = " or ".join(f"{date.day} {date:%B %Y}" for date in doubt.readings.values())
        remedy = f"Pass {option('--date-format')} {' or '.join(doubt.readings)}."
        wrong = text.str.normalize("NFKC").str.contains(doubt.example, literal=True)
        raw.refuse(text, wrong, f"is {readings}, and no other date settles it. {remedy}")
    return replace(times, wall=times.wall.set(~times.wall.is_between(_FIRST, _LAST).fill_null(True), None))


def _parse_text(
    text: pl.Series, date_format: str | None, may_be_time_of_day: bool, may_be_short_date: bool
) -> Times:
    sample = text.head(200).drop_nulls().str.strip_chars()
    if may_be_time_of_day and sample.str.contains(r"^\d{1,6}$").all() and "%H" not in (date_format or "%H"):
        date_format = None  # 100101 is a time here, though it would fit %y%m%d
    iso = _ISO.fullmatch(sample[0] if len(sample) else "")
    if iso and not (date_format or "").startswith("%Y"):
        date_format = None  # it is meant for another of the files
    if date_format and (times := _parse_as_told(text.str.strip_chars(), date_format)):
        return times
    if iso:
        form = f"%Y{iso[1]}%m{iso[1]}%d" + (f"{iso[2]}%H:%M:%S%.f{iso[3]}" if iso[2] else "")
        wall = text.str.to_datetime(form, time_unit="us", strict=False).dt.replace_time_zone(None)
        if wall.null_count() == text.null_count():
            return _in_utc(wall.to_physical()) if iso[3] else Times(wall.to_physical())
    if sample.str.contains(r"^\d{10,}$").all():  # plain epochs need no tidying, which would take longer
        whole = text.cast(pl.Int64, strict=False)
        if len(sample) and whole.null_count() == text.null_count():
            return _parse_numbers(whole, may_be_time_of_day)
    text = text.str.strip_chars()
    if (zones := sample.str.extract(_ZONE_NAME)).count() and zones.drop_nulls()[0] in available_timezones():
        return _in_named_zones(text)
    if sample.str.contains(r"^\d{8}[ T_-]\d{6}").any():  # NinjaTrader
        text = text.str.replace(r"^(\d{8})[ T_-](\d\d)(\d\d)(\d\d)", "$1 $2:$3:$4").str.replace(
            r"(:\d\d) ?(\d+)$", "$1.$2"
        )
    short = may_be_short_date and sample.str.contains(r"^1?\d{6}$").sum() > len(sample) / 2
    if short and (dates := parse_dates(text)).count() > text.count() / 2:
        return Times(dates.dt.epoch("us"))
    if sample.str.contains(r"^-?\d+([.,]\d+)?([eE]\+?\d+)?$").sum() > len(sample) / 2:
        return _parse_numbers(text.str.replace(",", ".", literal=True), may_be_time_of_day)
    return _parse_spelled(text, None)


def _in_named_zones(text: pl.Series) -> Times:
    """Times such as Interactive Brokers' `20240304 09:30:00 US/Eastern`."""
    times, zones = _parse_spelled(text.str.replace(_ZONE_NAME, ""), None), text.str.extract(_ZONE_NAME)
    instants = times.wall.clear(len(text))
    for zone in available_timezones().intersection(zones.unique()):
        there = times.wall.cast(pl.Datetime("us")).dt.replace_time_zone(
            zone, ambiguous="latest", non_existent="null"
        )
        instants = there.dt.epoch("us").zip_with(zones.eq_missing(zone), instants)
    return replace(times, offset=((times.wall - instants) // MINUTE).cast(pl.Int16))


def _parse_as_told(text: pl.Series, date_format: str) -> Times | None:
    """The format covers the whole cell, or only its date. None for a column of bare times of day."""
    if text.head(200).str.contains(r"^\d\d?:\d\d").any() and not date_format.startswith("%H"):
        return None
    try:
        if not re.search("%[HIT]", date_format):
            times = _parse_spelled(text, date_format)
            return None if times.wall.is_null().all() and text.str.contains(r"^\d+$").all() else times
        offset = None
        if date_format.endswith("%z"):
            zone = text.str.extract(_ZONE, 0).replace("Z", "+0000").str.replace(":", "").cast(pl.Int16)
            offset = zone.sign() * (zone.abs() // 100 * 60 + zone.abs() % 100)
            text, date_format = text.str.replace(_ZONE, ""), date_format[:-2]
        date_format = date_format.replace(".%f", "%.f")  # Python's spelling of a fraction
        if not re.search("%[YyFD]", date_format):
            return Times(text.str.to_time(date_format, strict=False).to_physical() // 1000, dated=False)
        wall = text.str.to_datetime(date_format, time_unit="us", strict=False).to_physical()
        return Times(wall, offset=offset)
    except pl.exceptions.PolarsError:
        raise InputError(
            f"{option('--date-format')} {date_format} is not a format. Write one such as %d/%m/%Y."
        ) from None


def _parse_spelled(text: pl.Series, date_format: str | None) -> Times:
    spelled = text.drop_nulls().unique(maintain_order=True)
    parts = spelled.str.normalize("NFKC").str.extract_groups(_PARTS).struct.unnest()
    hour, minute, second, hours, minutes = (
        pl.col(name).cast(pl.Int64, strict=False).fill_null(0)
        for name in ("hour", "minute", "second", "hours", "minutes")
    )
    half = pl.col("half").str.to_uppercase()
    hour = pl.when(half.is_null()).then(hour).otherwise(hour % 12 + 12 * (half == "PM"))
    fraction = pl.col("fraction").str.pad_end(6, "0").str.head(6).cast(pl.Int64, strict=False).fill_null(0)
    offset = (hours * 60 + minutes) * pl.when(pl.col("sign") == "-").then(-1).otherwise(1)
    parts = parts.with_columns(
        wall=((hour * 60 + minute) * 60 + second) * SECOND + fraction,
        offset=pl.when(pl.col("sign").is_not_null() | pl.col("utc").is_not_null()).then(offset),
    )
    bare = parts["hour"].is_not_null() & (parts["date"] == "")
    dated = bool(bare.sum() <= len(parts) / 2)
    if dated:
        written = parts["date"]
        dates = written.str.to_date(date_format, strict=False) if date_format else parse_dates(written)
        dates = in_their_century(dates) if "%y" in (date_format or "") else dates
        wall = dates.dt.epoch("us") + parts["wall"]
    else:
        wall = parts["wall"].set(~bare.fill_null(False), None)
    rows = text.replace_strict(spelled, range(len(spelled)), default=None, return_dtype=pl.UInt32)
    offsets = parts["offset"].cast(pl.Int16).gather(rows) if parts["offset"].count() else None
    return Times(wall.gather(rows), dated, offsets)


def _parse_numbers(text: pl.Series, may_be_time_of_day: bool) -> Times:
    numbers = text.cast(pl.Float64, strict=False)
    numbers = numbers.set(~(numbers.abs() < 9e18).fill_null(True), None)
    whole = text.cast(pl.Int64, strict=False).fill_null(numbers.cast(pl.Int64))
    usual = float(numbers.abs().median() or 0)  # type: ignore[arg-type]
    digits = str(int(usual))
    if len(digits) in _COMPACT and digits.startswith(("19", "20")):
        wall = whole.cast(pl.String).str.to_datetime(_COMPACT[len(digits)], time_unit="us", strict=False)
        return Times(wall.to_physical())
    if usual >= 3e8:
        return _in_utc(_epochs(numbers, whole, usual))
    if may_be_time_of_day or not 10_000 <= usual <= 80_000:
        return Times(_time_of_day(numbers, whole), dated=False)
    return Times(((numbers - _SERIAL_OF_1970) * (DAY / 1000)).round().cast(pl.Int64, strict=False) * 1000)


def _time_of_day(numbers: pl.Series, whole: pl.Series) -> pl.Series:
    """HHMM, HHMMSS or HHMMSSmmm if every value can be one; else a part of a day, seconds or milliseconds."""
    largest = whole.drop_nulls().to_numpy().max(initial=0)
    if (numbers == whole).all():
        clock = whole * (100_000 if largest <= 2400 else 1000 if largest <= 240_000 else 1)
        hour, minute, ms = clock // 10_000_000, clock // 100_000 % 100, clock % 100_000
        if (hour <= 24).all() and (minute < 60).all() and (ms < 60_000).all():
            return (hour * 60 + minute) * 60 * SECOND + ms * 1000
    if largest == 0:
        return (numbers * (DAY / 1000)).round().cast(pl.Int64) * 1000
    wall = (numbers * (SECOND if largest <= 86_400 else 1000)).round().cast(pl.Int64, strict=False)
    return wall.set(~wall.is_between(0, DAY).fill_null(True), None)


def _epochs(numbers: pl.Series, whole: pl.Series, usual: float) -> pl.Series:
    """Vendors change the unit within a column. Each value takes its own if that puts all in 1980 to 2065."""
    own = (pl.when(numbers.is_between(3.2e8 * unit, 3e9 * unit)).then(unit) for unit in _PER_SECOND)
    units = pl.select(pl.coalesce(own).cast(pl.Int64)).to_series()
    if units.count() < (numbers != 0).sum():
        units = units.clear(len(units))
    units = units.fill_null(next(unit for unit in _PER_SECOND if usual < 1e11 * unit))
    scaled = (numbers * (SECOND // units)).round().cast(pl.Int64, strict=False)
    return (-(-whole // 1000)).zip_with(units > SECOND, scaled)  # floats cannot hold nanoseconds


def _in_utc(wall: pl.Series) -> Times:
    return Times(wall, offset=pl.repeat(0, len(wall), dtype=pl.Int16, eager=True))
