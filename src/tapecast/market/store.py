"""A market on disk. Only the steps asked for are mapped, and other processes can map them too."""

import mmap
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from tapecast.digests import digest
from tapecast.market.market import Array, Market

_PIECE_ROWS = 100_000
_ARRAYS = ("times", "days", "starts", "present", "suspect", "carried", "members")


class StoredMarket:
    """A folder with one flat file per array of a `Market`, step after step."""

    def __init__(self, folder: Path, length: int, empty: Market) -> None:
        """`empty` is the market without its steps."""
        self.folder, self._length, self._empty = folder.resolve(), length, empty
        self.kind, self.clock, self.symbols, self.notes = empty.kind, empty.clock, empty.symbols, empty.notes
        self.categories, self.features, self.zones = empty.categories, empty.features, empty.zones

    def __len__(self) -> int:
        return self._length

    def __reduce__(self) -> tuple[Any, ...]:
        return StoredMarket, (self.folder, self._length, self._empty)

    @cached_property
    def days(self) -> Array:
        return self._mapped("days", self._empty.days).copy()  # a mapped file could not be deleted on Windows

    @cached_property
    def starts(self) -> Array:
        return self._mapped("starts", self._empty.starts).copy()

    def steps(self, first: int, stop: int) -> Market:
        """As `Market.steps`. The memory is given back when the result is dropped."""
        return _with_each_array(self._empty, self._mapped).steps(first, stop)

    def _mapped(self, name: str, empty: Array) -> Array:
        with (self.folder / name).open("rb") as file:
            pages = _Pages(file.fileno(), 0, access=mmap.ACCESS_READ)
        return np.frombuffer(pages, empty.dtype).reshape(len(self), *empty.shape[1:])


class _Pages(mmap.mmap):
    """A file of a stored market. Its pages take memory only once they are read."""


Source = Market | StoredMarket


def store(pieces: Iterable[Market], folder: Path) -> StoredMarket:
    """Write consecutive pieces, of the same symbols and depth, as one market with the last one's notes."""

    def append(name: str, array: Array) -> Array:
        with (folder / name).open("ab") as file:
            file.write(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
        return array[:0].copy()

    folder.mkdir(parents=True)
    length = 0
    for piece in pieces:
        length, empty = length + len(piece), _with_each_array(piece, append)
    return StoredMarket(folder, length, empty)


def release(market: Market) -> None:
    """Give back the memory of a stored market's fields. Whatever is used again is read again."""
    for values in (*market.fields.values(), *market.extras.values()):
        owner: Any = values
        while isinstance(owner, np.ndarray | memoryview):
            owner = owner.base if isinstance(owner, np.ndarray) else owner.obj
        if isinstance(owner, _Pages) and hasattr(mmap, "MADV_DONTNEED"):
            owner.madvise(mmap.MADV_DONTNEED)


def pieces(market: Source) -> Iterator[Market]:
    """As `Market.pieces`, each mapped alone."""
    size = max(1, _PIECE_ROWS // len(market.symbols))
    for first in range(0, len(market), size):
        yield replace(market.steps(first, first + size), starts=market.starts[first : first + size])


def fingerprint(market: Source) -> str:
    """A digest of the market as read, whatever files it came from."""
    contents = []
    for piece in pieces(market):
        parts: list[Any] = [piece.times, piece.present, piece.suspect]
        parts += map(piece.fields.get, sorted(piece.fields))
        for name, values in sorted(piece.extras.items()):
            parts += [name, name in piece.features, piece.categories.get(name), values]
        contents.append(digest(parts if piece.members is None else [*parts, piece.members]))
    return digest([market.kind, market.clock, market.symbols, market.days, market.starts, *contents])


def _with_each_array(market: Market, change: Callable[[str, Array], Array]) -> Market:
    """`change` takes an array's file name too. An extra goes by position, since its name may be no file's."""
    arrays: dict[str, Any] = {
        name: change(name, values) for name in _ARRAYS if (values := getattr(market, name)) is not None
    }
    fields = {name: change(name, values) for name, values in market.fields.items()}
    extras = {name: change(f"extra_{at}", market.extras[name]) for at, name in enumerate(market.extras)}
    return replace(market, fields=fields, extras=extras, **arrays)


def part_bounds(market: Source, first: int, stop: int) -> list[tuple[int, int]]:
    """These steps in parts. Books are cut where a day opens after a break, which nothing reaches across."""
    cuts = [first]
    if market.kind == "book":
        days, after = market.days[first:stop], first + 1
        for step in after + np.flatnonzero((days[1:] != days[:-1]) & market.starts[after:stop]):
            if (step - cuts[-1]) * len(market.symbols) >= _PIECE_ROWS:
                cuts.append(int(step))
    return list(pairwise([*cuts, stop]))
