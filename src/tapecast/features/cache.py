"""A disk cache of arrays, named by a digest of everything that they depend on.

An entry is in NumPy's zip format, whose checksum shows damage. Those used longest ago make room for new ones.
"""

import os
import re
import shutil
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from tapecast.digests import code_digest, digest
from tapecast.errors import InputError
from tapecast.market.market import Array

_DEFAULT_GB = 10
_ENTRY = re.compile(r"[0-9a-f]{64}\.array")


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
        path.unlink(missing_ok=True)


def cached(causes: Iterable[Any], make: Callable[[], Array]) -> Array:
    """What `make` returns, from the disk if it was made before. `causes` are all that it depends on."""
    if not capacity():
        return make()
    path = folder() / f"{digest([code_digest(), *causes])}.array"
    with suppress(Exception), path.open("rb") as file:  # missing, half written, or damaged in any way
        array = np.load(file)[path.stem]
        with suppress(OSError):  # a read-only cache is still of use
            os.utime(path)
        return array
    array = make()
    try:
        if _made_room(array.nbytes):
            path.unlink(missing_ok=True)
            with path.open("xb") as entry:
                np.savez(entry, **{path.stem: array})  # type: ignore[arg-type]
    except OSError:  # a full or read-only disk costs only time
        with suppress(OSError):
            path.unlink()  # the run needs the space that half an entry took
    return array


def _made_room(size: int) -> bool:
    folder().mkdir(mode=0o700, parents=True, exist_ok=True)
    held = entries()
    used = sum(status.st_size for status in held.values())
    # Never more than half of the space to be had, since the run's own files must still fit.
    room = min(capacity(), (used + shutil.disk_usage(folder()).free) // 2) - size
    for old, status in held.items():
        if used > room >= 0:
            old.unlink(missing_ok=True)
            used -= status.st_size
    return room >= 0
