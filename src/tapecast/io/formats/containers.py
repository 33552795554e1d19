"""Tables that are not text: Parquet, Feather, workbooks, and frames in memory."""

import io
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import polars as pl

from tapecast.errors import InputError
from tapecast.io.formats.text import read_text
from tapecast.io.limits import MAX_VALUES
from tapecast.io.raw import Raw
from tapecast.read_options import ReadOptions

NAME = "the frame"
PARQUET = b"PAR1"
scan_parquet = partial(pl.scan_parquet, glob=False, hive_partitioning=False)


@contextmanager
def damage_explained(name: str, kind: str) -> Iterator[None]:
    try:
        yield
    except (pl.exceptions.PolarsError, OSError, EOFError, zlib.error) as error:
        raise InputError(f"{name} is damaged {kind} ({str(error).splitlines()[0]}). Save it again.") from None


def read_columns(name: str, kind: str, scan: pl.LazyFrame) -> Raw:
    """The whole of a Parquet or Feather file."""
    with damage_explained(name, kind):
        if (cells := scan.select(pl.len()).collect().item() * len(scan.collect_schema())) > MAX_VALUES:
            raise InputError(
                f"{name} has {cells:,} cells, and the limit is {MAX_VALUES:,}. Split it by date."
            )
        return Raw(name, scan.collect())


def read_workbook(name: str, data: bytes, options: ReadOptions) -> list[Raw]:
    """Sheets go the way of text, to share its handling of titles. Those of notes are passed over."""
    import fastexcel

    try:
        book = fastexcel.read_excel(data)
        sheets = {
            sheet: book.load_sheet(sheet, header_row=None, skip_rows=0, dtypes="string").to_polars()
            for sheet in book.sheet_names
        }
    except fastexcel.FastExcelError:
        raise InputError(f"{name} is not a workbook that can be read. Save it as xlsx or CSV.") from None
    sheets = {sheet: cells for sheet, cells in sheets.items() if not cells.is_empty()}
    if not sheets:
        raise InputError(f"{name} is empty. Export it again, or leave it out.")
    sheets = {sheet: cells for sheet, cells in sheets.items() if _is_table(cells)} or sheets
    tables = []
    for sheet, cells in sheets.items():
        text = io.BytesIO()
        cells.write_csv(text, include_header=False)
        raw = read_text(f"{name}, sheet {sheet!r}", text.getvalue(), options)
        is_symbol = len(sheets) > 1 and not sheet.startswith(("19", "20", "Sheet"))
        tables.append(replace(raw, symbol=sheet if is_symbol else None, separator=None))
    return tables


def _is_table(cells: pl.DataFrame) -> bool:
    """Whether a fair share of its rows have several cells that begin as numbers and dates do."""
    numbers = pl.sum_horizontal(pl.all().str.contains(r"^\W*\d"))
    return bool(cells.select((numbers > 1).mean() > 0.2).item())


def open_frame(frame: Any) -> Raw:
    if isinstance(frame, pl.DataFrame | pl.LazyFrame):
        return Raw(NAME, frame.lazy().collect(), first_row=0).without_patterns()
    if hasattr(frame, "to_frame") and hasattr(frame, "iloc") and frame.ndim == 1:
        frame = frame.to_frame("value" if frame.name is None else frame.name)
    if not hasattr(frame, "iloc") or not hasattr(frame, "columns"):
        raise InputError(f"Cannot read a {type(frame).__name__}. Pass paths, or a Polars or pandas frame.")
    columns = {str(name): values for name, values in frame.items()}
    if len(columns) < len(frame.columns):
        raise InputError("The frame has two columns of one name. Drop or rename one.")
    for level, name in enumerate(frame.index.names):
        unnamed = "index" if frame.index.nlevels == 1 else f"level_{level}"
        columns.setdefault(str(name or unnamed), frame.index.get_level_values(level).to_series())
    ordered = sorted(columns, key=lambda name: name != "index")
    return open_frame(pl.DataFrame({name: _from_pandas(columns[name]) for name in ordered}))


def _from_pandas(values: Any) -> pl.Series:
    """Polars' own conversion needs PyArrow, and refuses columns of mixed types."""
    if isinstance(values.dtype, np.dtype) and values.dtype.kind in "biuf":
        return pl.Series(values.to_numpy(), nan_to_null=True)
    if isinstance(values.dtype, np.dtype) and values.dtype.kind in "mM":
        return pl.Series(values.dt.as_unit("us").to_numpy())
    codes, distinct = values.factorize()
    texts = pl.Series([str(value) for value in distinct], dtype=pl.String)
    return texts.gather(pl.Series(codes).cast(pl.UInt32, strict=False))  # a missing value's -1 becomes null
