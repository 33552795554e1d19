"""A memory-mapped disk cache of arrays, named by a digest of everything that they depend on.

An entry is the array's bytes and then a checksum. The entries used longest ago make room for new ones.
"""

import os
import re
import shutil
import uuid
import zlib
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any
from weakref import WeakValueDictionary

import numpy as np

from tapecast.digests import code_digest, digest
from tapecast.errors import InputError
from tapecast.market.market import Array

_DEFAULT_GB = 10
_ENTRY = re.compile(r"[0-9a-f]{64}(-[0-9a-f]{32})?\.array")  # with the middle part while it is written
_CHECKSUM_BYTES = 4

_in_use: WeakValueDictionary[tuple[Path, int], Array] = WeakValueDictionary()  # the entries that are mapped


def folder() -> Path:
    if place := os.environ.get("TAPECAST_CACHE"):
        return Path(place).expanduser()
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")) / "tapecast"


def capacity() -> int:
    """The most bytes that the cache may hold."""
    text = os.environ.get("TAPECAST_CACHE_GB") or _DEFAULT_GB
    with suppress(ValueError, OverflowError):
        if float(text) >= 0:
            return int(float(text) * 1e9)
    raise InputError(f"TAPECAST_CACHE_GB is {text!r}. Give a number of gigabytes, or 0 for no cache.")


def entries() -> dict[Path, os.stat_result]:
    """The cache's files, used longest ago first. Other files in its folder are none of its business."""
    found = {}
    for path in folder().glob("*.array"):
        with suppress(FileNotFoundError):  # another process may evict it
            if _ENTRY.fullmatch(path.name):
                found[path] = path.stat()
    return dict(sorted(found.items(), key=lambda entry: entry[1].st_mtime_ns))


def clear() -> None:
    for path in entries():
        _evict(path)


def cached(causes: Iterable[Any], shape: tuple[int, ...], dtype: Any, make: Callable[[], Array]) -> Array:
    """What `make` returns, from the disk if it was made before. `causes` are all that it depends on."""
    if np.prod(shape) * np.dtype(dtype).itemsize + _CHECKSUM_BYTES > capacity():
        return make()
    key = digest([code_digest(), shape, np.dtype(dtype), *causes])
    path = folder() / f"{key}.array"
    with suppress(OSError, ValueError):
        content, checksum = _mapped(path)
        if checksum == _checksum(key, content):
            with suppress(OSError):
                os.utime(path)
            return content.view(dtype).reshape(shape)
        del content  # the damaged file is about to be replaced
    array = np.ascontiguousarray(make(), dtype)
    with suppress(OSError, ValueError):  # a full or read-only disk costs only time
        if _store(path, array.reshape(-1).view(np.uint8)):
            # Processes share mapped pages, and the system can drop them when memory is short.
            return _mapped(path)[0].view(dtype).reshape(shape)
    return array


def _mapped(path: Path) -> tuple[Array, bytes]:
    """Copy-on-write, so that no caller can change the entry."""
    pages = np.memmap(path, np.uint8, "c")
    _in_use[path, id(pages)] = pages
    stored = np.asarray(pages)
    return stored[:-_CHECKSUM_BYTES], stored[-_CHECKSUM_BYTES:].tobytes()


def _evict(path: Path) -> bool:
    """An entry that is mapped stays: deleting it frees no space, and Windows refuses to."""
    if any(path == mapped for mapped, _ in _in_use):
        return False
    with suppress(PermissionError):
        path.unlink(missing_ok=True)
    return not path.exists()


def _checksum(key: str, content: Array) -> bytes:
    return zlib.crc32(content.data, zlib.crc32(key.encode())).to_bytes(_CHECKSUM_BYTES)


def _store(path: Path, content: Array) -> bool:
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    held = entries()
    used = sum(status.st_size for status in held.values())
    # Never more than half of the space to be had, since the run's own files must still fit.
    room = min(capacity(), (used + shutil.disk_usage(path.parent).free) // 2)
    room -= len(content) + _CHECKSUM_BYTES
    if room < 0:
        return False
    for old, status in held.items():
        if used > room and _evict(old):
            used -= status.st_size
    if used > room:
        return False
    draft = path.with_stem(f"{path.stem}-{uuid.uuid4().hex}")
    try:
        with draft.open("wb") as file:
            file.write(content.data)
            file.write(_checksum(path.stem, content))
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
    return True
