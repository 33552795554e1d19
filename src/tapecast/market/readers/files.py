"""Find the files that the user means, and open each by what it holds."""

import glob
import gzip
import io
import mmap
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cache
from pathlib import Path

import polars as pl
import zstandard

from tapecast.errors import InputError
from tapecast.market.readers import databento, lobster
from tapecast.market.readers.columns import find_layout
from tapecast.market.readers.names import SUFFIXES, date_in, symbol_in, year_in
from tapecast.market.readers.raw import Hints, Raw
from tapecast.market.readers.text import Contents, NoHeader, read_text
from tapecast.outputs import is_result, protect

_GZIP, _ZSTD, _PARQUET = b"\x1f\x8b", b"\x28\xb5\x2f\xfd", b"PAR1"
_WORKBOOKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")


def find_files(sources: Iterable[str | Path]) -> list[Path]:
    """Each file once. A LOBSTER pair is listed as its book file."""
    files: dict[Path, Path] = {}
    for source in sources:
        path = Path(source).expanduser()
        matches = [path] if path.exists() else _matches(path)
        if not matches or not str(source):
            raise InputError(f"No file or folder matches {str(source)!r}. Check the path.")
        for match in matches:
            for file in _data_files_in(match) if match.is_dir() else [match]:
                file = (lobster.pair_of(file) or [file])[0]
                files.setdefault(file.resolve(), file)
    protect(half for file in files.values() for half in lobster.pair_of(file) or [file])
    return list(files.values())


def open_file(path: Path, hints: Hints, most_rows: int | None = None) -> Iterable[Raw]:
    """The file's table, one for each sheet of a workbook, or slices of `most_rows` if Parquet allows."""
    if pair := lobster.pair_of(path):
        return [lobster.read_pair(path, *(_contents(half)[:] for half in pair))]
    name, data = str(path), _contents(path)
    tables: Iterable[Raw]
    if data[:4] == _PARQUET:
        tables = _read_parquet(name, data, hints, most_rows)
    elif data[:4] in _WORKBOOKS:
        tables = _read_workbook(name, data[:], hints)
    elif data[:3] == databento.MAGIC:
        tables = [read_text(name, databento.as_csv(name, data[:]), hints)]
    else:
        tables = [read_text(name, data, hints)]
    symbol, year, date = symbol_in(path), year_in(path), date_in(path)
    return (
        replace(raw, date=date) if raw.symbol else replace(raw, symbol=symbol, year=year, date=date)
        for raw in tables
    )


def _matches(pattern: Path) -> list[Path]:
    fixed = next((folder for folder in pattern.parents if glob.escape(str(folder)) == str(folder)), pattern)
    return _outside_results(map(Path, glob.glob(str(pattern), recursive=True)), fixed)


def _outside_results(paths: Iterable[Path], top: Path) -> list[Path]:
    """In order, without the runs and models that were saved below `top`, or anything in them."""
    saved = cache(is_result)
    return [
        path
        for path in sorted(paths)
        if not any(saved(place) for place in (path, *path.parents) if len(place.parts) > len(top.parts))
    ]


def _data_files_in(folder: Path) -> list[Path]:
    if is_result(folder):
        raise InputError(f"{folder} is a saved run or model, not data. Name the data's files or folder.")
    files = [
        file
        for file in _outside_results(folder.rglob("*"), folder)
        if file.suffix.lower() in SUFFIXES
        and file.is_file()
        and not any(part.startswith((".", "~$", "__MACOSX")) for part in file.relative_to(folder).parts)
        and "readme" not in file.name.lower()
    ]
    if not files:
        raise InputError(f"{folder} holds no data files ({', '.join(SUFFIXES)}). Check the path.")
    return files


def _contents(path: Path) -> Contents:
    """Decompressed. A plain file is only mapped, as Polars reads it faster by its name."""
    try:
        with path.open("rb") as file:
            data = (
                mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) if path.stat().st_size else file.read()
            )
        if data[:2] == _GZIP:
            return gzip.decompress(data)
        if data[:4] == _ZSTD:
            return _unzstd(data[:])
        return data
    except (OSError, EOFError, zlib.error, zstandard.ZstdError) as error:
        raise InputError(f"{path} cannot be read ({error}). Check the file, or fetch it again.") from None


def _unzstd(data: bytes) -> bytes:
    """Frame by frame, since the library's stream reader passes over a file that was cut short."""
    parts = []
    while data:
        frame = zstandard.ZstdDecompressor().decompressobj()
        parts.append(frame.decompress(data))
        if not frame.eof:
            raise EOFError("it ends before its compressed data does")
        data = frame.unused_data
    return b"".join(parts)


def _read_parquet(name: str, data: Contents, hints: Hints, most_rows: int | None) -> Iterator[Raw]:
    source = data if isinstance(data, bytes) else name
    try:
        scan = pl.scan_parquet(source, glob=False, hive_partitioning=False)
        rows = scan.select(pl.len()).collect().item() if most_rows else 0
        if most_rows and rows > most_rows and _rows_stand_alone(name, scan, hints):
            for first in range(0, rows, most_rows):
                yield Raw(name, scan.slice(first, most_rows).collect(), first + 1)
        else:
            yield Raw(name, pl.read_parquet(source, glob=False))
    except (pl.exceptions.PolarsError, OSError) as error:
        raise InputError(
            f"{name} is damaged Parquet ({str(error).splitlines()[0]}). Save it again."
        ) from None


def _rows_stand_alone(name: str, scan: pl.LazyFrame, hints: Hints) -> bool:
    """Whether this is a typed table of books, oldest first, so that nothing is inferred from all its rows."""
    schema = scan.collect_schema()
    if "rtype" in schema or not any(isinstance(kind, pl.Datetime) for kind in schema.values()):
        return False
    try:
        layout = find_layout(name, schema.names(), hints.columns)
    except InputError:
        return False
    fields = layout.fields
    time = schema.get(fields.get("timestamp", ""))
    if layout.kind != "book" or not isinstance(time, pl.Datetime) or time.time_zone not in (None, "UTC"):
        return False
    if "symbol" not in fields and year_in(Path(name)):  # the first row tells a year from a code
        return False
    if "date" in fields or not all(schema[column].is_numeric() for column in layout.number_types):
        return False
    change = pl.col(fields["timestamp"]).to_physical().diff()
    keys = [fields[ours] for ours in ("timestamp", "symbol") if ours in fields]
    doubts = {
        "backwards": (change < 0).sum() > (change > 0).sum(),
        "gaps": pl.any_horizontal(pl.col(keys).is_null()).any(),
    }
    return not any(scan.select(**doubts).collect(engine="streaming").row(0))


def _read_workbook(name: str, data: bytes, hints: Hints) -> list[Raw]:
    """Sheets go the way of text, to share its handling of titles. Those without a header are passed over."""
    import fastexcel

    try:
        book = fastexcel.read_excel(data)
        sheets = {
            sheet: book.load_sheet(sheet, header_row=None, skip_rows=0, dtypes="string").to_polars()
            for sheet in book.sheet_names
        }
    except fastexcel.FastExcelError:
        raise InputError(
            f"{name} is not a workbook that can be read. Unzip it, or save it as xlsx or CSV."
        ) from None
    tables, refusals = {}, []
    for sheet, cells in sheets.items():
        if not cells.is_empty():
            text = io.BytesIO()
            cells.write_csv(text, include_header=False)
            try:
                tables[sheet] = read_text(f"{name}, sheet {sheet!r}", text.getvalue(), hints)
            except NoHeader as refusal:
                refusals.append(refusal)
    if not tables:
        raise refusals[0] if refusals else InputError(f"{name} is empty. Export it again, or leave it out.")
    return [
        replace(
            raw, symbol=sheet if len(tables) > 1 and not sheet.startswith(("19", "20", "Sheet")) else None
        )
        for sheet, raw in tables.items()
    ]
