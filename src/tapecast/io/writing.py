"""Write a table as Parquet, or as CSV that a spreadsheet opens without harm."""

from pathlib import Path

import polars as pl

from tapecast.io.numbers import TEXTS
from tapecast.outputs import TABLES, check_file, new_file

_FORMULA = r"^[=+\-@'\s]"
# Text that a spreadsheet would run as a formula, or turn into a number, a date or a truth value.
_NOT_KEPT_AS_TEXT = (
    rf"(?i){_FORMULA}|^[\d.,:/ e%+-]+$|^(true|false)$"
    r"|^\d*[ -]?(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[ -]?\d+$"
)


def write_table(frame: pl.DataFrame, path: str | Path, *, overwrite: bool) -> None:
    """In CSV, a symbol such as 000001 gets a leading apostrophe, which `read` takes off again."""
    path = Path(path)
    check_file(path, *TABLES, overwrite=overwrite)
    with new_file(path, overwrite=overwrite) as draft:
        if path.suffix.lower() == ".parquet":
            frame.write_parquet(draft)
            return
        columns = [_as_text(cells) if cells.dtype in TEXTS else cells for cells in frame]
        header = _as_text(pl.Series(frame.columns), _FORMULA)
        pl.DataFrame(dict(zip(header, columns, strict=True))).write_csv(draft)


def _as_text(cells: pl.Series, harmed: str = _NOT_KEPT_AS_TEXT) -> pl.Series:
    text = cells.cast(pl.String)
    return ("'" + text).zip_with(text.str.contains(harmed).fill_null(False), text)
