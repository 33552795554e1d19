"""Find the files that the user means, and open each by what it holds."""

import glob
import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

import polars as pl

from tapecast.errors import InputError
from tapecast.io.formats.compression import Contents, contents, is_workbook, members
from tapecast.io.formats.containers import PARQUET, read_columns, read_workbook, scan_parquet
from tapecast.io.formats.json_tables import read_json
from tapecast.io.formats.slices import slices_of
from tapecast.io.formats.text import read_text
from tapecast.io.names import SUFFIXES, date_in, is_data_file, symbol_in, without_metadata, year_in
from tapecast.io.raw import Raw
from tapecast.io.vendors import databento, lobster, qlib
from tapecast.outputs import is_result, protect
from tapecast.read_options import ReadOptions

_FEATHER, _ZIP, _OLD_WORKBOOK = b"ARROW1", b"PK\x03\x04", b"\xd0\xcf\x11\xe0"
_JSON = re.compile(rb'(\xef\xbb\xbf)?\s*(\{\s*["}]|\[\s*[\[\]{"]|\[\s*[\d.]+\s*,)')
_UNREAD = {
    rb"\x80[\x02-\x05]": "a pickle, which can run code when it is loaded",
    rb"\x89HDF": "HDF5",
    rb"SQLite format": "an SQLite database",
    rb"\x93NUMPY": "a NumPy array",
    rb"%PDF": "a PDF",
    rb"7z\xbc\xaf|Rar!|BZh\d|\xfd7zXZ|(?s:.{257})ustar": "an archive other than zip, gzip or Zstandard",
    rb"(?i)\s*<(!doctype|html|\?xml|table)": "a web page or XML, as a failed download often is",
    rb"version https://git-lfs": "a Git LFS pointer, which `git lfs pull` replaces with the file",
}


def is_path(source: object) -> bool:
    return isinstance(source, str | os.PathLike)


def find_files(sources: Iterable[Any]) -> list[Path]:
    """Each file once. A LOBSTER pair is listed as its book file, and Qlib's folder as its instruments."""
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


def open_file(path: Path, options: ReadOptions, most_rows: int | None = None) -> Iterable[Raw]:
    """The file's tables of prices. Parquet that allows it comes in slices of `most_rows`."""
    if pair := lobster.pair_of(path):
        return [lobster.read_pair(path, *(contents(half)[:] for half in pair))]
    if qlib.is_instruments_file(path):
        return [qlib.read_folder(path)]
    if slices := slices_of(path, options, most_rows):
        return _named(path, slices)
    return open_tables(path, options)


def open_tables(path: Path, options: ReadOptions, data: Contents | None = None) -> Iterator[Raw]:
    """The tables as they were saved, whatever they hold: one, or one for each sheet or member of the file."""
    name, data = str(path), contents(path) if data is None else data
    if data[:4] == _ZIP and not is_workbook(path, data):
        return _tables_in_zip(path, data, options)
    if data[:4] == PARQUET:
        tables = [read_columns(name, "Parquet", scan_parquet(data if isinstance(data, bytes) else name))]
    elif data[:6] == _FEATHER:
        tables = [read_columns(name, "Feather", pl.scan_ipc(data[:]))]
    elif data[:4] in (_ZIP, _OLD_WORKBOOK):
        tables = read_workbook(name, data[:], options)
    elif data[:3] == databento.MAGIC:
        tables = [read_text(name, databento.as_csv(name, data[:]), options)]
    elif _JSON.match(data[:1000]):
        tables = read_json(name, data[:])
    else:
        _check_is_text(name, data[:300])
        tables = [read_text(name, data[:], options)]
    return _named(path, tables)


def _named(path: Path, tables: Iterable[Raw]) -> Iterator[Raw]:
    """With what the file's name says."""
    symbol, year, date = symbol_in(path), year_in(path), date_in(path)
    for raw in map(Raw.without_patterns, tables):
        yield replace(raw, date=date) if raw.symbol else replace(raw, symbol=symbol, year=year, date=date)


def _tables_in_zip(path: Path, data: Contents, options: ReadOptions) -> Iterator[Raw]:
    messages: dict[str, Contents] = {}  # LOBSTER's, which sort before their books
    for member, unpacked in members(path, data):
        if not lobster.is_half(member):
            yield from open_tables(path / member, options, unpacked)
        elif (other := member.name.replace("_orderbook_", "_message_")) == member.name:
            messages[other] = unpacked
        else:
            yield lobster.read_pair(path / member, unpacked[:], messages.pop(other, b"")[:])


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
    if instruments := qlib.instruments_in(folder):
        return [instruments]
    found = _outside_results(folder.rglob("*"), folder)
    files = [file for file in found if is_data_file(file.relative_to(folder)) and file.is_file()]
    if not files:
        raise InputError(f"{folder} holds no data files ({', '.join(SUFFIXES)}). Check the path.")
    return without_metadata(files)


def _check_is_text(name: str, start: bytes) -> None:
    if name.endswith(".bin"):
        raise InputError(
            f"{name} seems to be one field of Qlib's data. Name the folder that holds calendars."
        )
    for mark, kind in _UNREAD.items():
        if re.match(mark, start):
            raise InputError(f"{name} seems to be {kind}. Give the table itself, as CSV or Parquet.")
