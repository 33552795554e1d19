"""The user's own columns, as numbers or as text."""

import re
from collections.abc import Sequence
from dataclasses import replace

import polars as pl

from tapecast.errors import InputError
from tapecast.io.columns import key
from tapecast.io.numbers import EMPTY, FLAGS, number_columns
from tapecast.io.raw import Raw

_NUMBER = r"^\W{0,3}\d[\d.,\s'’]*([eE][+-]?\d+|[KMBT万亿])?\W?$"
_THOUSANDS = r"^-?[1-9]\d{0,2}(\.\d{3})?$"


def without_patterns(raw: Raw) -> Raw:
    """Polars takes the names `*` and `^...$` for patterns, unless a space follows."""
    names = {name: f"{name} " for name in raw.frame.columns if re.fullmatch(r"(?s)\*|\^.*\$", name)}
    return replace(raw, frame=raw.frame.rename(names)) if names else raw


def find_column(names: Sequence[str], wanted: str) -> str | None:
    """In its exact spelling, or else in any other."""
    exact = (name for name in names if name.strip() == wanted.strip())
    return next(exact, None) or next((name for name in names if key(name) == key(wanted) != ""), None)


def typed(raw: Raw, names: Sequence[str], is_data: pl.Series) -> dict[str, pl.Series]:
    """Float64 with flags as 0 and 1, or String if most cells are words or codes. Infinities are unknown."""
    columns, spelled = {}, {}
    for name in names:
        values = raw.frame[name]
        if values.dtype.is_numeric() or values.dtype in (pl.Boolean, pl.Null):
            numbers = values.cast(pl.Float64)
            columns[name] = numbers.set(~numbers.is_finite().fill_null(True), None)
            continue
        if values.dtype not in (pl.String, pl.Categorical, pl.Enum):
            raise InputError(
                f"{raw.name}: column {name!r} holds {values.dtype}. Give numbers, flags or text."
            )
        text = values.cast(pl.String).str.strip_chars().str.strip_prefix("'")
        columns[name] = text = text.set(text.str.contains(EMPTY.pattern).fill_null(False) | ~is_data, None)
        if (flags := text.str.to_lowercase()).drop_nulls().is_in(list(FLAGS)).all():
            columns[name] = flags.replace_strict(FLAGS, default=None, return_dtype=pl.Float64)
        elif 2 * text.str.contains(_NUMBER).sum() > text.count() and not _are_codes(text.drop_nulls()):
            spelled[name] = text
    return columns | _numbers(raw, spelled, is_data) if spelled else columns


def _are_codes(text: pl.Series) -> bool:
    return bool(text.str.contains(r"^0\d+$").any() and text.str.contains(r"^\d+$").all())


def _numbers(raw: Raw, spelled: dict[str, pl.Series], is_data: pl.Series) -> dict[str, pl.Series]:
    """Read together with the table's other columns, whose 50,25 shows that 1.000 is a thousand."""
    with_commas = [one for one in raw.frame if one.dtype == pl.String and one.str.contains(",").any()]
    cells = {one.name: one for one in with_commas} | spelled
    frame = pl.DataFrame({name: text.str.strip_suffix("%") for name, text in cells.items()})
    numbers = number_columns(replace(raw, frame=frame), cells, is_data)
    doubtful = raw.separator == ";" and all(one.str.contains(_THOUSANDS).all() for one in frame)
    for name, text in spelled.items():
        if (wrong := text.is_not_null() & numbers.get(name, text.clear(len(text))).is_null()).any():
            raise raw.fault(text, wrong, "is not a number like the others. Mend or empty it.")
        if doubtful and (wrong := text.str.contains(".", literal=True)).any():
            raise raw.fault(text, wrong, "has either a decimal or a thousands point. Save it without one.")
        numbers[name] = numbers[name].zip_with(~text.str.ends_with("%").fill_null(False), numbers[name] / 100)
    return {name: numbers[name] for name in spelled}
