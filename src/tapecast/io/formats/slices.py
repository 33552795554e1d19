"""Read a file of level updates a slice at a time, since one day of them can outgrow the memory."""

import gzip
import io
import re
import zlib
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import polars as pl

from tapecast.errors import InputError
from tapecast.io.columns import named_layout
from tapecast.io.formats.containers import damage_explained
from tapecast.io.formats.text import read_text
from tapecast.io.raw import Raw
from tapecast.read_options import ReadOptions

SLICE_BYTES, SLICE_ROWS = 16_000_000, 500_000

_LONGEST_HEADER = 1000


def update_slices(path: Path, options: ReadOptions) -> Iterator[Raw] | None:
    """None unless the file holds updates, as Parquet or as plain or gzipped text under a header."""
    try:
        with _open(path) as file:
            header = file.readline(_LONGEST_HEADER)
        parquet = header.startswith(b"PAR1")
        names = list(pl.read_parquet_schema(path)) if parquet else re.split("[,;\t|]", header.decode())
        fields = named_layout(str(path), names, options.chosen_columns).fields
    except (OSError, EOFError, ValueError, zlib.error, pl.exceptions.PolarsError):
        return None  # The ordinary reader knows more kinds of file, and explains a damaged one.
    if "side" not in fields or b"\r" in header.rstrip():
        return None
    return _parquet_slices(path) if parquet else _text_slices(path, options)


def _open(path: Path) -> io.BufferedIOBase:
    return gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb")


def _parquet_slices(path: Path) -> Iterator[Raw]:
    scan = pl.scan_parquet(path, glob=False, hive_partitioning=False)
    with damage_explained(str(path), "Parquet"):
        for first in range(0, scan.select(pl.len()).collect().item() or 1, SLICE_ROWS):
            yield Raw(str(path), scan.slice(first, SLICE_ROWS).collect(), first + 1)


def _text_slices(path: Path, options: ReadOptions) -> Iterator[Raw]:
    with damage_explained(str(path), "text"), _open(path) as file:
        header, lines_before = file.readline(), 0
        while True:
            lines = file.read(SLICE_BYTES) + file.readline()
            if lines_before and not lines.strip():
                return
            try:
                raw = read_text(str(path), header + lines, options)
            except InputError as error:
                raise _renumbered(error, lines_before) from None
            yield replace(raw, first_row=raw.first_row + lines_before)
            lines_before += len(raw.frame) or 1


def _renumbered(error: InputError, lines_before: int) -> InputError:
    """With the row counted from the top of the file, not of the slice."""
    return InputError(re.sub(r"(?<=, row )\d+", lambda row: str(int(row[0]) + lines_before), str(error)))
