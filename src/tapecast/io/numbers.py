"""Numbers as people save them: $1,234.50, 1.234,5, 51.86M."""

import math
import re
from collections.abc import Iterable, Mapping
from dataclasses import replace

import polars as pl

from tapecast.errors import InputError
from tapecast.io.raw import Raw

EMPTY = re.compile(r"(?i)^(|\.|-+|—|#?n/?a|nan|null|none|<na>|\\n|[+-]?inf(inity)?|#div/0!)$")
FLAGS = {"true": 1.0, "false": 0.0, "yes": 1.0, "no": 0.0, "y": 1.0, "n": 0.0, "是": 1.0, "否": 0.0}
_MISSING = [
    *("", ".", "-", "--", "---", "—", "NA", "N/A", "#N/A", "#N/AN/A"),
    *("ND", "NAN", "NULL", "NONE", "<NA>", "\\N"),
]
_DECORATION = r"[\s'’]|(US|HK)?\$|[€£¥₹₩元]|USD|EUR|GBP|CNY|RMB|HKD|JPY"
_MULTIPLES = {"K": 1e3, "M": 1e6, "B": 1e9, "T": 1e12, "万": 1e4, "亿": 1e8, "億": 1e8}
_MULTIPLE = f"[{''.join(_MULTIPLES)}]$"

# D stands for the decimal mark and G for the one that groups digits.
_GROUPED = r"^[+-]?\d{1,3}([G]\d{2,3})*[G]\d{3}([D]\d*)?$"
_PROVING = r"^[+-]?(\d*[D](\d{1,2}|\d{4,}|\d+E.*)|(0|\d{4,}|.*[G]\d+)[D]\d+|\d+([G]\d{2,3}){2,})$"
_DIGITS = r"([0-9]{1,3}([.,][0-9]{2,3})*[.,][0-9]{3}([.,][0-9]*)?|[0-9]+[.,]?[0-9]*|[.,][0-9]+)"
_NUMBER = rf"^[+-]?{_DIGITS}(E[+-]?[0-9]+|{_MULTIPLE})?$"


def parse_numbers(
    raw: Raw, types: Mapping[str, type[pl.DataType]], is_data: pl.Series
) -> dict[str, pl.Series]:
    """The columns as floats. Infinite cells are empty, and anything else in a row of data is an error."""
    numbers, texts = {}, {}
    for name in types:
        values = raw.frame[name]
        if (kind := values.dtype).is_numeric() or kind == pl.Null:
            numbers[name] = values
        elif kind in (pl.String, pl.Categorical, pl.Enum):
            texts[name] = values.cast(pl.String).set(~is_data, None)
            numbers[name] = texts[name].cast(pl.Float64, strict=False)
        else:
            raise InputError(f"{raw.name}: column {name!r} holds {values.dtype}. It must hold numbers.")
    unread = any(numbers[name].null_count() > text.null_count() for name, text in texts.items())
    if unread or (texts and _marks_of_percentages(raw.frame) == {","}):  # where 1.234 is a whole number
        numbers |= _parse_spelled(raw, texts)
    for name, values in numbers.items():
        numbers[name] = values = values if values.dtype == types[name] else values.cast(types[name])
        if not math.isfinite(values.sum()):
            numbers[name] = values.set(values.is_infinite(), None)
    return numbers


def number_columns(raw: Raw, names: Iterable[str], is_data: pl.Series) -> dict[str, pl.Series]:
    """Those of the columns that hold mostly numbers, as floats. Their other cells are null."""
    types, texts = {}, []
    for name in names:
        values = raw.frame[name]
        kind = values.dtype
        if kind == pl.String and values.cast(pl.Float64, strict=False).count() < values.count():
            spelled = values.filter(is_data).drop_nulls().unique()
            numeric = is_number(spelled)
            if 2 * numeric.sum() > numeric.count():
                types[name] = pl.Float64
                texts.append(
                    values.set(~values.is_in(spelled.filter(numeric).implode()).fill_null(False), None)
                )
        elif (kind.is_numeric() or kind == pl.String) and values.count():
            types[name] = pl.Float64
    return parse_numbers(replace(raw, frame=raw.frame.with_columns(texts)), types, is_data)


def is_number(cells: pl.Series) -> pl.Series:
    """Null for an empty cell."""
    return _undecorated(cells.cast(pl.String)).str.contains(_NUMBER)


def is_missing(cell: str) -> bool:
    return cell.upper().replace(" ", "") in _MISSING


def _undecorated(text: pl.Series) -> pl.Series:
    """Without currencies and spaces, with a plain minus, and null where the text stands for an empty cell."""
    text = text.str.normalize("NFKC").str.to_uppercase().str.replace_all(_DECORATION, "")
    return text.set(text.is_in(_MISSING), None).str.replace(r"^−(.+)|^\((.+)\)$|^(.*[0-9])-$", "-$1$2$3")


def _parse_spelled(raw: Raw, texts: dict[str, pl.Series]) -> dict[str, pl.Series]:
    """Each distinct spelling is parsed once."""
    spellings = {name: text.drop_nulls().unique() for name, text in texts.items()}
    digits, multiples = {}, {}
    for name, spelled in spellings.items():
        text = _undecorated(spelled)
        multiples[name] = text.str.extract(_MULTIPLE, 0).replace_strict(_MULTIPLES, default=1.0)
        digits[name] = text.str.replace(_MULTIPLE, "")

    def refuse(name: str, wrong: pl.Series, complaint: str) -> None:
        if wrong.any():
            raise raw.fault(
                texts[name], texts[name].is_in(spellings[name].filter(wrong).implode()), complaint
            )

    # 1,234 can be read two ways. Other cells of the column settle it, or else those of other columns.
    marks = {name: _decimal_marks(text) for name, text in digits.items()}
    in_table = set().union(*marks.values()) or _marks_of_percentages(raw.frame)
    in_table = in_table or _mark_by_habit(raw.separator, pl.concat(digits.values()))
    numbers = {}
    for name, text in digits.items():
        if not marks[name] and len(in_table) != 1:
            unsettled = text.str.contains(r"^[+-]?\d{1,3},\d{3}$")
            refuse(
                name, unsettled, "has either a decimal comma or a thousands comma. Save numbers like 1234.5."
            )
        decimal, grouping = (",", ".") if (marks[name] or in_table) == {","} else (".", ",")
        grouped = text.str.contains(_GROUPED.replace("D", decimal).replace("G", grouping)).fill_null(False)
        plain = text.str.replace_all(grouping, "", literal=True).zip_with(grouped, text)
        values = (
            plain.str.replace(decimal, ".", literal=True).cast(pl.Float64, strict=False) * multiples[name]
        )
        refuse(
            name, values.is_null() & text.is_not_null(), "is not a number like the others. Mend or empty it."
        )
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


def _marks_of_percentages(frame: pl.DataFrame) -> set[str]:
    """A column that is not read, such as the day's change, may show the decimal mark too."""
    texts = frame.head(100).select(pl.col(pl.String))
    cells = pl.concat([pl.Series(dtype=pl.String), *texts.get_columns()]).drop_nulls()
    return _decimal_marks(cells.filter(cells.str.ends_with("%")).str.strip_suffix("%"))


def _decimal_marks(text: pl.Series) -> set[str]:
    """The marks that some cell proves to be the decimal one."""
    return {
        decimal
        for decimal, grouping in (".,", ",.")
        if text.str.contains(_PROVING.replace("D", decimal).replace("G", grouping)).any()
    }
