"""Numbers as people save them: $1,234.50, 1.234,5, 51.86M. The user's own columns may hold text too."""

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

import polars as pl

from tapecast.errors import InputError
from tapecast.io.raw import Raw

_NOTHING = r"|\.|-+|—|#?n/?a|#n/a ?n/a|nan|null|none|<na>|\\n|[+-]?inf(inity)?"
EMPTY = re.compile(rf"(?i)^({_NOTHING}|#div/0!)$")  # in the user's own columns
NO_NUMBER = re.compile(rf"(?i)^({_NOTHING}|nd)$")  # among numbers, where ND is not North Dakota
FLAGS = {"true": 1.0, "false": 0.0, "yes": 1.0, "no": 0.0, "y": 1.0, "n": 0.0, "是": 1.0, "否": 0.0}
_SAMPLE_ROWS = 1000
TEXTS = (pl.String, pl.Categorical, pl.Enum)
_DECORATION = r"[\s'’]|(US|HK)?\$|[€£¥₹₩元]|USD|EUR|GBP|CNY|RMB|HKD|JPY"
_MULTIPLES = {"K": 1e3, "M": 1e6, "B": 1e9, "T": 1e12, "万": 1e4, "亿": 1e8, "億": 1e8}
_MULTIPLE = f"[{''.join(_MULTIPLES)}]$"

# D stands for the decimal mark and G for the one that groups digits.
_GROUPED = r"^[+-]?\d{1,3}([G]\d{2,3})*[G]\d{3}([D]\d*)?$"
_PROVING = r"^[+-]?(\d*[D](\d{1,2}|\d{4,}|\d+E.*)|(0|\d{4,}|.*[G]\d+)[D]\d+|\d+([G]\d{2,3}){2,})$"
_DIGITS = r"([0-9]{1,3}([.,][0-9]{2,3})*[.,][0-9]{3}([.,][0-9]*)?|[0-9]+[.,]?[0-9]*|[.,][0-9]+)"
_NUMBER = rf"^[+-]?{_DIGITS}(E[+-]?[0-9]+|{_MULTIPLE})?$"
_MAY_BE_THOUSANDS = r"^-?[1-9]\d{0,2}(\.\d{3})?$"


def parse_numbers(
    raw: Raw, types: Mapping[str, type[pl.DataType]], is_data: pl.Series, marks: set[str] | None = None
) -> dict[str, pl.Series]:
    """The columns as floats. Infinite cells are empty, and anything else in a row of data is an error.

    `marks` are the decimal marks of other columns; by default, of percentages such as the day's change.
    """
    numbers, texts = {}, {}
    for name in types:
        values = raw.frame[name]
        if (kind := values.dtype).is_numeric() or kind == pl.Null:
            numbers[name] = values
        elif kind in TEXTS:
            texts[name] = values.cast(pl.String).set(~is_data, None)
            numbers[name] = texts[name].cast(pl.Float64, strict=False)
        else:
            raise InputError(f"{raw.name}: column {name!r} holds {values.dtype}. It must hold numbers.")
    unread = any(numbers[name].null_count() > text.null_count() for name, text in texts.items())
    marks = marks or (_marks_in(raw.frame, "%$") if texts else set())
    if unread or marks == {","}:  # where 1.234 is a whole number
        numbers |= _parse_spelled(raw, texts, marks)
    for name, values in numbers.items():
        numbers[name] = values = values if values.dtype == types[name] else values.cast(types[name])
        if not math.isfinite(values.sum()):
            numbers[name] = values.set(values.is_infinite(), None)
    return numbers


def number_columns(raw: Raw, names: Iterable[str], is_data: pl.Series) -> dict[str, pl.Series]:
    """Those of the columns that hold mostly numbers, as floats. Their other cells are null."""
    found = {}
    for name in names:
        values = raw.frame[name]
        if values.dtype == pl.String and values.cast(pl.Float64, strict=False).count() < values.count():
            numeric = is_number(spelled := values.filter(is_data).drop_nulls().unique())
            if 2 * numeric.sum() > numeric.count():
                found[name] = values.set(
                    ~values.is_in(spelled.filter(numeric).implode()).fill_null(False), None
                )
        elif (values.dtype.is_numeric() or values.dtype == pl.String) and values.count():
            found[name] = values
    raw = replace(raw, frame=raw.frame.with_columns(found.values()))
    return parse_numbers(raw, dict.fromkeys(found, pl.Float64), is_data)


def own_columns(raw: Raw, names: Sequence[str], is_data: pl.Series) -> dict[str, pl.Series]:
    """Float64 with flags as 0 and 1, or String if most cells are words or codes. Infinities are unknown."""
    columns, spelled = {}, {}
    for name in names:
        values = raw.frame[name]
        if values.dtype.is_numeric() or values.dtype in (pl.Boolean, pl.Null):
            numbers = values.cast(pl.Float64)
            columns[name] = numbers.set(~numbers.is_finite().fill_null(True), None)
            continue
        if values.dtype not in TEXTS:
            raise InputError(
                f"{raw.name}: column {name!r} holds {values.dtype}. Give numbers, flags or text."
            )
        text = values.cast(pl.String).str.strip_chars().str.strip_prefix("'")
        columns[name] = text = text.set(text.str.contains(EMPTY.pattern).fill_null(False) | ~is_data, None)
        are_codes = text.str.contains(r"^0\d+$").any() and text.str.contains(r"^\d+$").all()
        sample = text.drop_nulls().sample(min(text.count(), _SAMPLE_ROWS), seed=0).str.strip_suffix("%")
        if (numeric := is_number(sample)).any():  # beside numbers, <5 is a bound and no category
            numeric = is_number(sample.str.strip_chars_start("<>=≤≥~"))
        if (flags := text.str.to_lowercase()).drop_nulls().is_in(list(FLAGS)).all():
            columns[name] = flags.replace_strict(FLAGS, default=None, return_dtype=pl.Float64)
        elif 2 * numeric.sum() > numeric.count() and not are_codes:
            spelled[name] = text.str.strip_suffix("%")

    marks = _marks_in(raw.frame, ",|%$") if spelled else set()  # 50,25 shows that 1.000 is a thousand
    doubtful = not marks and all(one.str.contains(_MAY_BE_THOUSANDS).all() for one in spelled.values())
    raw = replace(raw, frame=raw.frame.with_columns(spelled.values()))
    for name, numbers in parse_numbers(raw, dict.fromkeys(spelled, pl.Float64), is_data, marks).items():
        text = columns[name]
        if doubtful and raw.separator == ";":
            complaint = "has either a decimal or a thousands point. Save it without one."
            raw.refuse(text, text.str.contains(".", literal=True), complaint)
        columns[name] = (numbers / 100).zip_with(text.str.ends_with("%").fill_null(False), numbers)
    return columns


def is_number(cells: pl.Series) -> pl.Series:
    """Null for an empty cell."""
    return _undecorated(cells.cast(pl.String)).str.contains(_NUMBER)


def _undecorated(text: pl.Series) -> pl.Series:
    """Without currencies and spaces, with a plain minus, and null where the text stands for an empty cell."""
    text = text.str.normalize("NFKC").str.to_uppercase().str.replace_all(_DECORATION, "")
    text = text.set(text.str.contains(NO_NUMBER.pattern), None)
    return text.str.replace(r"^−(.+)|^\((.+)\)$|^(.*[0-9])-$", "-$1$2$3")


def _parse_spelled(raw: Raw, texts: dict[str, pl.Series], elsewhere: set[str]) -> dict[str, pl.Series]:
    """Each distinct spelling is parsed once."""
    spellings = {name: text.drop_nulls().unique() for name, text in texts.items()}
    undecorated = {name: _undecorated(spelled) for name, spelled in spellings.items()}
    digits = {name: text.str.replace(_MULTIPLE, "") for name, text in undecorated.items()}

    def refuse(name: str, wrong: pl.Series, complaint: str) -> None:
        if wrong.any():
            raw.refuse(texts[name], texts[name].is_in(spellings[name].filter(wrong).implode()), complaint)

    # 1,234 can be read two ways. Other cells of the column settle it, or else those of other columns.
    marks = {name: _decimal_marks(text) for name, text in digits.items()}
    in_table = set().union(*marks.values()) or elsewhere
    in_table = in_table or _mark_by_habit(raw.separator, pl.concat(digits.values()))
    numbers = {}
    for name, text in digits.items():
        if not marks[name] and len(in_table) != 1:
            complaint = "has either a decimal comma or a thousands comma. Save numbers like 1234.5."
            refuse(name, text.str.contains(r"^[+-]?\d{1,3},\d{3}$"), complaint)
        decimal, grouping = (",", ".") if (marks[name] or in_table) == {","} else (".", ",")
        grouped = text.str.contains(_GROUPED.replace("D", decimal).replace("G", grouping)).fill_null(False)
        plain = text.str.replace_all(grouping, "", literal=True).zip_with(grouped, text)
        values = plain.str.replace(decimal, ".", literal=True).cast(pl.Float64, strict=False)
        refuse(
            name, values.is_null() & text.is_not_null(), "is not a number like the others. Mend or empty it."
        )
        values *= undecorated[name].str.extract(_MULTIPLE, 0).replace_strict(_MULTIPLES, default=1.0)
        numbers[name] = texts[name].replace_strict(
            spellings[name], values, default=None, return_dtype=pl.Float64
        )
    return numbers


def _mark_by_habit(separator: str | None, cells: pl.Series) -> set[str]:
    """Commas between cells go with a decimal point, and semicolons with a decimal comma.

    Long numbers must agree: only a file that groups no digits has the comma free for decimals.
    """
    if cells.str.contains(r"^\d{4}").any():
        return {","} if separator == ";" and cells.str.contains(",").any() else set()
    return {"."} if separator == "," else set()


def _marks_in(frame: pl.DataFrame, pattern: str) -> set[str]:
    """The decimal marks of the first cells that match, in any column."""
    texts = frame.head(_SAMPLE_ROWS).select(pl.col(pl.String))
    cells = pl.concat([pl.Series(dtype=pl.String), *texts.get_columns()]).drop_nulls()
    return _decimal_marks(cells.filter(cells.str.contains(pattern)).str.strip_suffix("%"))


def _decimal_marks(text: pl.Series) -> set[str]:
    """The marks that some cell proves to be the decimal one."""
    return {
        decimal
        for decimal, grouping in (".,", ",.")
        if text.str.contains(_PROVING.replace("D", decimal).replace("G", grouping)).any()
    }
