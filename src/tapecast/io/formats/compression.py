"""A file's bytes, out of gzip, Zstandard or zip, and no more of them than the limit."""

import io
import mmap
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import zstandard

from tapecast.errors import InputError
from tapecast.io import limits
from tapecast.io.names import is_data_file, without_metadata

Contents = bytes | mmap.mmap

_GZIP, _ZSTD = b"\x1f\x8b", b"\x28\xb5\x2f\xfd"
_CHUNK_BYTES = 4096  # Zstandard can make 128 MB of this many bytes
_DAMAGE = (OSError, EOFError, RuntimeError, ValueError, zlib.error, zstandard.ZstdError, zipfile.BadZipFile)


def contents(path: Path) -> Contents:
    """Decompressed. A plain file is only mapped, so that Parquet need not be read whole."""
    try:
        with path.open("rb") as file:
            is_mapped = path.stat().st_size > 0
            data = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) if is_mapped else file.read()
    except OSError as error:
        raise _unreadable(path, error) from None
    return _decompressed(path, data)


def is_workbook(path: Path, data: Contents) -> bool:
    """Whether this zip is a spreadsheet. Either kind is held to the limit."""
    return not {"[Content_Types].xml", "mimetype"}.isdisjoint(_archive(path, data).namelist())


def members(path: Path, data: Contents) -> Iterator[tuple[Path, Contents]]:
    """The data files in a zip, each with its path there."""
    archive = _archive(path, data)
    names = {Path(name.lstrip("/")): name for name in sorted(archive.namelist())}
    files = without_metadata([file for file in names if is_data_file(file)])
    if not files:
        raise InputError(f"{path} holds no data files. Check the archive.")
    if any(file.suffix.lower() == ".zip" or file.parent.name == "calendars" for file in files):
        raise InputError(f"{path} holds further archives or Qlib's folder. Unzip it first.")
    left = limits.MAX_UNPACKED
    for file in files:
        try:
            packed = archive.read(names[file])
        except _DAMAGE as error:
            raise _unreadable(path, error) from None
        member = _decompressed(path / file, packed)
        if (left := left - len(member)) < 0:
            raise _too_large(path)
        yield file, member


def _archive(path: Path, data: Contents) -> zipfile.ZipFile:
    try:
        archive = zipfile.ZipFile(io.BytesIO(data))
    except _DAMAGE as error:
        raise _unreadable(path, error) from None
    if sum(member.file_size for member in archive.infolist()) > limits.MAX_UNPACKED:
        raise _too_large(path)
    return archive


def _decompressed(path: Path, data: Contents) -> Contents:
    """Frame by frame, since Zstandard's stream reader passes over a file that was cut short."""
    is_gzip = data[:2] == _GZIP
    if not is_gzip and data[:4] != _ZSTD:
        return data
    unpacked, place = io.BytesIO(), 0
    try:
        while data[place : place + 2].strip(b"\0"):
            frame: Any = zlib.decompressobj(31) if is_gzip else zstandard.ZstdDecompressor().decompressobj()
            while not frame.eof:
                if not (chunk := data[place : place + _CHUNK_BYTES]):
                    raise EOFError("it ends before its compressed data does")
                unpacked.write(frame.decompress(chunk))
                place += len(chunk)
                # Once a fair part is unpacked, it shows how large the whole will be.
                size = unpacked.tell()
                if size > limits.MAX_UNPACKED / 32 and size * len(data) / place > limits.MAX_UNPACKED:
                    raise _too_large(path)
            place -= len(frame.unused_data)
    except (EOFError, zlib.error, zstandard.ZstdError) as error:
        raise _unreadable(path, error) from None
    return unpacked.getvalue()


def _unreadable(path: Path, error: Exception) -> InputError:
    return InputError(f"{path} cannot be read ({error}). Check the file, or fetch it again.")


def _too_large(path: Path) -> InputError:
    return InputError(
        f"{path} unpacks to more than the limit of {limits.MAX_UNPACKED / 1e9:g} GB. "
        "Unpack it yourself, or split it into smaller files."
    )
