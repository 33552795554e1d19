"""From a market to a model's inputs: a built-in set and the user's columns, in the order of a schema."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, partial

import numpy as np

from tapecast.features.bar_inputs import BarInputs, BarWindows
from tapecast.features.book_inputs import BookInputs
from tapecast.features.cache import cached
from tapecast.features.inputs import BuiltInInputs, Inputs, InputSet
from tapecast.features.levels import BarLevels, BookLevels, Scaler
from tapecast.features.schema import Column, Schema
from tapecast.features.user_columns import Encoding
from tapecast.market.market import Array, Kind, Market
from tapecast.market.store import fingerprint

_CACHED_FROM = 1_000_000  # rows


@dataclass(frozen=True, eq=False)
class Featurizer:
    """Turns consecutive pieces of a market into inputs. Symbols may be appended between pieces."""

    kind: Kind
    input_set: InputSet
    constants: bool = False  # books: end with the day's open and the previous close
    window: int = 1
    indices: tuple[str, ...] = ()  # read by all, though they are in no universe
    encodings: tuple[Encoding, ...] = ()
    scaler: Scaler | None = None
    price_factors: Mapping[str, float] = field(default_factory=dict)
    saved: Schema | None = None  # a fitted model's, which lacks the inputs that were added since

    @cached_property
    def built_in(self) -> BuiltInInputs:
        if self.kind == "book":
            if self.scaler:
                return BookLevels(self.scaler, constants=self.constants)
            return BookInputs(self.input_set, constants=self.constants)
        if self.scaler:
            return BarLevels(self.scaler, self.price_factors)
        return BarWindows(self.window) if self.input_set == "windows" else BarInputs(self.input_set)

    @cached_property
    def schema(self) -> Schema:
        if self.saved:
            return self.saved
        columns, symmetric = list(self.built_in.schema.columns), self.built_in.schema.symmetric
        for encoding in self.encodings:
            for name, _ in encoding.inputs(None):
                columns.append(Column(name, encoding.name, "feature"))
                # Nobody knows a user's column's mirror image. With a copy for either case, none is cancelled.
                if symmetric:
                    columns.append(Column(f"{name}:signed", encoding.name, "feature", sign=-1))
        return Schema(tuple(columns), symmetric)

    def advance(self, market: Market) -> Inputs:
        if market.members is not None and self.indices:
            market = replace(market, members=market.members | np.isin(market.symbols, self.indices))
        inputs = self.built_in.advance(market)
        if self._places is None:
            return inputs
        own = [found * market.present for encoding in self.encodings for _, found in encoding.inputs(market)]
        values = np.concatenate([inputs.values, *(one[..., None] for one in own)], axis=-1, dtype=np.float32)
        return replace(inputs, values=values.take(self._places, axis=-1))

    def run(self, market: Market) -> Inputs:
        """A whole market at once, from a fresh state. Large results go through the cache."""
        first_step = replace(self).advance(market.steps(0, 1))
        layout = np.dtype([("", part.dtype, part.shape[1:]) for part in first_step.arrays()], align=True)
        make = partial(replace(self)._fill, market, layout)
        if market.present.size < _CACHED_FROM:
            table = make()
        else:
            table = cached(
                [replace(self, saved=self.schema), fingerprint(market)], (len(market),), layout, make
            )
        return Inputs(*(table[name] for name in layout.names or ()))

    @cached_property
    def _places(self) -> list[int] | None:
        """Where the schema's columns stand among those that are made; None if the two are the same."""
        made = [
            *self.built_in.schema.names,
            *(name for one in self.encodings for name, _ in one.inputs(None)),
        ]
        if self.schema.names == self.built_in.schema.names:
            return None
        return [
            made.index(name if name in made else name.removesuffix(":signed")) for name in self.schema.names
        ]

    def _fill(self, market: Market, layout: np.dtype[np.void]) -> Array:
        """One record per step, a piece at a time, so that the working arrays stay small."""
        table = np.zeros(len(market), layout)
        for first, piece in market.pieces(15_000):
            for name, part in zip(layout.names or (), self.advance(piece).arrays(), strict=True):
                table[name][first : first + len(piece)] = part
        return table
