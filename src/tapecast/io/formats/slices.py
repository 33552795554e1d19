"""Read a file of books or level updates a slice at a time, since it can outgrow the memory."""

import gzip
import io
import re
import zlib
from collections.abc import Iterator
from pathlib import Path

import polars as pl

from tapecast.io.columns import Layout, named_layout
from tapecast.io.formats.containers import PARQUET, damage_explained, scan_parquet
from tapecast.io.formats.text import read_text
from tapecast.io.names import year_in
from tapecast.io.raw import Raw
from tapecast.read_options import ReadOptions

SLICE_BYTES, SLICE_ROWS = 16_000_000, 500_000

_LONGEST_HEADER = 1000


def slices_of(path: Path, options: ReadOptions, most_books: int | None) -> Iterator[Raw] | None:
    """Of updates, as Parquet or as plain or gzipped text, and of more than `most_books` books as Parquet."""
    try:
        with _open(path) as file:
            header = file.readline(_LONGEST_HEADER)
        if not header.startswith(PARQUET):
            layout = named_layout(str(path), re.split("[,;\t|]", header.decode()), options.chosen_columns)
            return (
                _text_slices(path, options)
                if "side" in layout.fields and b"\r" not in header.rstrip()
                else None
            )
        scan = scan_parquet(path)
        layout = named_layout(str(path), scan.collect_schema().names(), options.chosen_columns)
        rows = scan.select(pl.len()).collect().item()
        size = SLICE_ROWS if "side" in layout.fields else most_books or rows
        if rows > size and ("side" in layout.fields or _rows_stand_alone(path, scan, layout)):
            return _parquet_slices(str(path), scan, rows, size)
    except (OSError, EOFError, ValueError, zlib.error, pl.exceptions.PolarsError):
        pass  # The ordinary reader knows more kinds of file, and explains a damaged one.
    return None


def _open(path: Path) -> io.BufferedIOBase:
    return gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb")


def _rows_stand_alone(path: Path, scan: pl.LazyFrame, layout: Layout) -> bool:
    """Whether this is a typed table of books, oldest first, so that nothing is inferred from all its rows."""
    schema, fields = scan.collect_schema(), layout.fields
    time = schema.get(fields.get("timestamp", ""))
    if layout.kind != "book" or not isinstance(time, pl.Datetime) or time.time_zone not in (None, "UTC"):
        return False
    # It takes the rows to tell a year from a code, or to find symbols under an unknown name.
    words = [one for one, kind in schema.items() if not kind.is_numeric() and one not in fields.values()]
    if "rtype" in schema or "date" in fields or ("symbol" not in fields and (year_in(path) or words)):
        return False
    change = pl.col(fields["timestamp"]).to_physical().diff()
    keys = [fields[ours] for ours in ("timestamp", "symbol") if ours in fields]
    doubts = scan.select(
        backwards=(change < 0).sum() > (change > 0).sum(),
        gaps=pl.any_horizontal(pl.col(keys).is_null()).any(),
    )
    is_typed = all(schema[column].is_numeric() for column in layout.number_types)
    return is_typed and not any(doubts.collect(engine="streaming").row(0))


def _parquet_slices(name: str, scan: pl.LazyFrame, rows: int, size: int) -> Iterator[Raw]:
    with damage_explained(name, "Parquet"):
        for first in range(0, rows, size):
            yield Raw(name, scan.slice(first, size).collect(), first + 1)


def _text_slices(path: Path, options: ReadOptions) -> Iterator[Raw]:
    with damage_explained(str(path), "text"), _open(path) as file:
        header, rows_above = file.readline(), 0
        while (lines := file.read(SLICE_BYTES) + file.readline()).strip() or not rows_above:
            yield (raw := read_text(str(path), header + lines, options, rows_above))
            rows_above += len(raw.frame) or 1
