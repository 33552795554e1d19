"""A market on disk. Only the steps asked for are mapped, and other processes can map them too."""

import json
import math
import mmap
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from dataclasses import asdict, replace
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from tapecast.digests import digest
from tapecast.market.market import Array, Clock, Kind, Market, Zones

_HEADER = "market.json"
_PIECE_ROWS = 100_000
_FRAME = ("times", "days", "starts", "present", "suspect", "carried")


class StoredMarket:
    """A folder with one flat file per array of a `Market`, step after step."""

    def __init__(self, folder: Path) -> None:
        header = json.loads((folder / _HEADER).read_bytes())
        self.folder = folder.resolve()
        self.kind: Kind = header["kind"]
        self.clock = Clock(**header["clock"])
        self.symbols: tuple[str, ...] = tuple(header["symbols"])
        self.notes: dict[str, Any] = header["notes"]
        self.categories = {name: tuple(labels) for name, labels in header["categories"].items()}
        self.features: tuple[str, ...] = tuple(header["features"])
        self.zones = Zones(tuple(map(tuple, header["offsets"])), header["fixed_offset"])
        self._extras: list[str] = header["extras"]
        self._length: int = header["steps"]
        self._layouts: dict[str, tuple[str, list[int]]] = header["layouts"]

    def __len__(self) -> int:
        return self._length

    def __reduce__(self) -> tuple[Any, ...]:
        return StoredMarket, (self.folder,)

    @cached_property
    def days(self) -> Array:
        return self._mapped("days", 0, len(self)).copy()  # a mapped file could not be deleted on Windows

    @cached_property
    def starts(self) -> Array:
        return self._mapped("starts", 0, len(self)).copy()

    def steps(self, first: int, stop: int) -> Market:
        """As `Market.steps`. The memory is given back when the result is dropped."""
        arrays = {name: self._mapped(name, first, min(stop, len(self))) for name in self._layouts}
        frame = {name: arrays.pop(name) for name in _FRAME}
        market = Market(
            self.kind,
            self.clock,
            self.symbols,
            extras={name: arrays.pop(f"extra_{place}") for place, name in enumerate(self._extras)},
            categories=self.categories,
            features=self.features,
            members=arrays.pop("members", None),
            zones=self.zones,
            fields=arrays,
            notes=self.notes,
            **frame,
        )
        return market.steps(0, len(market))

    def _mapped(self, name: str, first: int, stop: int) -> Array:
        dtype, shape = self._layouts[name]
        size = math.prod(shape)
        with (self.folder / name).open("rb") as file:
            pages = _Pages(file.fileno(), 0, access=mmap.ACCESS_READ)
        values = np.frombuffer(pages, dtype, (stop - first) * size, first * size * np.dtype(dtype).itemsize)
        return values.reshape(stop - first, *shape)


class _Pages(mmap.mmap):
    """A file of a stored market. Its pages take memory only once they are read."""


Source = Market | StoredMarket


def store(pieces: Iterable[Market], folder: Path, notes: Callable[[], dict[str, Any]] = dict) -> StoredMarket:
    """Write consecutive pieces, of the same symbols and depth, as one market. `notes` is called last."""
    folder.mkdir(parents=True, exist_ok=True)
    steps = 0
    with ExitStack() as stack:
        files = {}
        for piece in pieces:
            arrays = _arrays(piece)
            for name, array in arrays.items():
                if name not in files:
                    files[name] = stack.enter_context((folder / name).open("wb"))
                files[name].write(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
            steps += len(piece)
    header = {
        "kind": piece.kind,
        "clock": asdict(piece.clock),
        "symbols": piece.symbols,
        "extras": list(piece.extras),
        "categories": dict(piece.categories),
        "features": piece.features,
        "offsets": piece.zones.offsets,
        "fixed_offset": piece.zones.fixed,
        "notes": notes(),
        "steps": steps,
        "layouts": {name: (array.dtype.str, array.shape[1:]) for name, array in arrays.items()},
    }
    (folder / _HEADER).write_text(json.dumps(header), encoding="utf-8")
    return StoredMarket(folder)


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


def _arrays(market: Market) -> dict[str, Array]:
    arrays = {name: getattr(market, name) for name in _FRAME} | dict(market.fields)
    if market.carried is None:
        arrays["carried"] = np.zeros_like(market.present)
    if market.members is not None:
        arrays["members"] = market.members
    # By position, since a user's name for a column may be no name for a file.
    return arrays | {f"extra_{place}": values for place, values in enumerate(market.extras.values())}


def part_bounds(market: Source, first: int, stop: int) -> list[tuple[int, int]]:
    """These steps in parts. Books are cut where a day opens after a break, which nothing reaches across."""
    cuts = [first]
    if market.kind == "book":
        days, after = market.days[first:stop], first + 1
        for step in after + np.flatnonzero((days[1:] != days[:-1]) & market.starts[after:stop]):
            if (step - cuts[-1]) * len(market.symbols) >= _PIECE_ROWS:
                cuts.append(int(step))
    return list(pairwise([*cuts, stop]))
