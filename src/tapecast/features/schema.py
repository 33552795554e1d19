"""The names and roles of a model's inputs. A model saves its schema, and finds its inputs by name."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

import numpy as np

from tapecast.market.market import Array

# signed: a book's input that says up or down; constant: fixed for the day; feature: from a user's column;
# close, price and size: levels, which a network scales by their own window.
Role = Literal["plain", "signed", "constant", "feature", "close", "price", "size"]


@dataclass(frozen=True)
class Column:
    name: str
    group: str  # inputs that are shuffled together to measure their importance
    role: Role = "plain"
    # In the mirror image of the market, where up is down and bids are asks, this is `sign` times `twin`.
    sign: int = 1
    twin: str | None = None  # by default the column itself


@dataclass(frozen=True)
class Schema:
    """Signed inputs come first and constants last, which is how networks are told of them."""

    columns: tuple[Column, ...]
    symmetric: bool = False  # the mirror image of these inputs is known

    def __post_init__(self) -> None:
        order = {"signed": -1, "constant": 1}
        ordered = sorted(self.columns, key=lambda column: order.get(column.role, 0))
        object.__setattr__(self, "columns", tuple(ordered))

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(column.name for column in self.columns)

    def places(self, *roles: Role) -> list[int]:
        return [place for place, column in enumerate(self.columns) if column.role in roles]

    def groups(self, renamed: Mapping[str, str] | None = None) -> dict[str, list[int]]:
        groups: dict[str, list[int]] = {}
        for place, column in enumerate(self.columns):
            groups.setdefault((renamed or {}).get(column.group, column.group), []).append(place)
        return groups

    def mirror(self) -> tuple[Array, Array]:
        """`values[..., sources] * signs` is the mirror image of `values`."""
        sources = [self.names.index(column.twin or column.name) for column in self.columns]
        return np.array(sources), np.array([column.sign for column in self.columns], np.float32)
