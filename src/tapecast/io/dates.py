"""Dates in their usual spellings. The order of day and month is settled over a whole column."""

import datetime
from dataclasses import dataclass

import polars as pl

SECOND = 1_000_000  # times are in microseconds
MINUTE, HOUR, DAY = 60 * SECOND, 3600 * SECOND, 86_400 * SECOND

_WEEKDAY = r"(?i)^(mon|tue|wed|thu|fri|sat|sun)[a-z]*\W+"
# For each shape of date, once its separators are hyphens, the ways to read it.
_READINGS = {
    r"^\d{4}-\d\d?-\d\d?$": ["%Y-%m-%d"],
    r"^\d{8}$": ["%Y%m%d"],
    r"^\d{6}$": ["%y%m%d", "%d%m%y", "%m%d%y", "%Y%m"],
    r"^\d\d?-\d\d?-\d{4}$": ["%m-%d-%Y", "%d-%m-%Y"],
    r"^\d\d?-\d\d?-\d\d?$": ["%m-%d-%y", "%d-%m-%y", "%y-%m-%d"],
    r"^\d\d?-[A-Za-z]{3}-\d{4}$": ["%d-%b-%Y"],
    r"^\d\d?-[A-Za-z]{3}-\d\d$": ["%d-%b-%y"],
    r"^[A-Za-z]{3}-\d\d?-\d{4}$": ["%b-%d-%Y"],
    r"^\d{4}-[A-Za-z]{3}-\d\d?$": ["%Y-%b-%d"],
    r"^\d{4}-\d\d?$": ["%Y-%m"],
    r"^\d\d?-\d{4}$": ["%m-%Y"],
    r"^[A-Za-z]{3}-\d{4}$": ["%b-%Y"],
    r"^[A-Za-z]{3}-\d\d$": ["%b-%y"],
}


@dataclass
class AmbiguousDate(Exception):
    """Every date of a column can be read in two ways."""

    example: str  # one whose readings differ
    readings: dict[str, datetime.date]  # by format


def parse_dates(text: pl.Series) -> pl.Series:
    """Null where the text is not a date."""
    spelled = text.drop_nulls().unique(maintain_order=True)
    plain = (
        spelled.str.replace(_WEEKDAY, "")
        .str.replace(r"(\d)(st|nd|rd|th)\b", "${1}")
        .str.replace(r"^(\d{4})[Mm](\d)", "$1-$2")
        .str.replace(r"([A-Za-z]{3})[A-Za-z]*", "-${1}-")
        .str.replace_all(r"([-/.,\s]|[^[:ascii:]])+", "-")  # 年 and 년 too
        .str.strip_chars("-")
    )
    plain = _from_taiwanese(plain)
    dates = pl.Series([None] * len(spelled), dtype=pl.Date)
    for shape, formats in _READINGS.items():
        fits = plain.str.contains(shape)
        if fits.any():
            dates = dates.fill_null(_best_reading(spelled, plain.set(~fits, None), formats))
    return dates.gather(
        text.replace_strict(spelled, range(len(spelled)), default=None, return_dtype=pl.UInt32)
    )


def _from_taiwanese(plain: pl.Series) -> pl.Series:
    """Taiwan counts years from 1912. Only a year of three digits shows that a column does."""
    dashed = plain.str.replace(r"^(1\d\d)(\d\d)(\d\d)$", "$1-$2-$3")
    if not dashed.str.contains(r"^1[0-4]\d-\d\d?-\d\d?$").any():
        return plain
    parts = dashed.str.extract_groups(r"^(\d{2,3})(-\d\d?-\d\d?)$").struct
    return ((parts[0].cast(pl.Int32) + 1911).cast(pl.String) + parts[1]).fill_null(plain)


def _best_reading(spelled: pl.Series, plain: pl.Series, formats: list[str]) -> pl.Series:
    readings = {
        form: plain.str.to_date(form, strict=False) if "%d" in form else _month_ends(spelled, plain, form)
        for form in formats
    }
    readings |= {form: in_their_century(dates) for form, dates in readings.items() if "%y" in form}
    # Taking the day for a two-digit year gives valid dates, but years apart.
    short_year = any(form.startswith("%y") for form in formats)
    faults = {
        form: (
            dates.null_count(),
            short_year and bool((dates.drop_nulls().sort().to_physical().diff() > 360).mean() == 1),
            "-" not in form and not _runs_one_way(dates),  # six bare digits fit too many ways otherwise
        )
        for form, dates in readings.items()
    }
    best, *alternatives = [form for form in formats if faults[form] == min(faults.values())]
    for alternative in alternatives:
        if len(differ := (readings[best] != readings[alternative]).arg_true()):
            example = spelled[differ[0]]
            separator = next((letter for letter in example if not letter.isalnum()), "")
            raise AmbiguousDate(
                example,
                {form.replace("-", separator): readings[form][differ[0]] for form in (best, alternative)},
            )
    return readings[best]


def in_their_century(dates: pl.Series) -> pl.Series:
    """Two-digit years lie in the last 100. A history that goes back further ends at its longest gap."""
    latest = datetime.date(datetime.date.today().year + 1, 12, 31)
    dates = dates.dt.offset_by("-100y").zip_with((dates > latest).fill_null(False), dates)
    known = dates.drop_nulls().unique().sort()
    if len(known) > 1 and (known[-1] - known[0]).days > 99 * 365:
        latest = known[int(known.to_physical().diff().arg_max() or 1) - 1]
    return dates.dt.offset_by("-100y").zip_with((dates > latest).fill_null(False), dates)


def _month_ends(spelled: pl.Series, plain: pl.Series, form: str) -> pl.Series:
    """A month is known on its last day. A few among dates are slips, and Jan 15 out of order is a day."""
    ends = (plain + "-01").str.to_date(f"{form}-%d", strict=False).dt.month_end()
    ends = ends.set(~ends.dt.year().is_between(1800, 2200).fill_null(True), None)
    gaps = ends.drop_nulls().sort().to_physical().diff().drop_nulls()
    monthly = 2 * ends.count() > len(spelled) and 2 * (gaps <= 92).sum() > len(gaps) > 1
    return ends if monthly and ("%Y" in form or _runs_one_way(ends)) else ends.clear(len(ends))


def _runs_one_way(dates: pl.Series) -> bool:
    known = dates.drop_nulls()
    return known.is_sorted() or known.is_sorted(descending=True)
