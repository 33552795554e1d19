"""From a market to a model's inputs: a built-in set and the user's columns, in the order of a schema."""

import gc
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import ClassVar

import numpy as np

from tapecast import parallel
from tapecast.features.bar_inputs import BarInputs
from tapecast.features.book_inputs import BookInputs
from tapecast.features.inputs import BuiltInInputs, Column, Inputs, InputSet, Schema
from tapecast.features.levels import BarLevels, BarWindows, BookLevels, Scaler
from tapecast.features.pretrained_network import Weights
from tapecast.features.user_columns import Encoding
from tapecast.market.market import Array, Kind, Market
from tapecast.market.store import part_bounds

_ROWS_AT_ONCE = 15_000  # so that the working arrays stay in the processor's cache
_HALVED_FROM_BYTES = 1.5e9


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
    pretrained: Weights | None = None
    price_factors: Mapping[str, float] = field(default_factory=dict)
    saved: Schema | None = None  # a fitted model's, which lacks the inputs that were added since

    stream_state: ClassVar = {"built_in": "built_in"}

    @cached_property
    def built_in(self) -> BuiltInInputs:
        if self.kind == "book":
            if self.scaler:
                return BookLevels(self.scaler, constants=self.constants)
            return BookInputs(self.input_set, constants=self.constants)
        if self.scaler:
            return BarLevels(self.scaler, self.price_factors)
        if self.input_set == "windows":
            return BarWindows(self.window)
        return BarInputs(self.input_set, self.pretrained)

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
        values = np.dstack([inputs.values, *np.array(own, np.float32)]) if own else inputs.values
        return replace(inputs, values=values.take(self._places, axis=-1))

    def run(self, market: Market, *, training: bool = False) -> Inputs:
        """A whole market at once, from a fresh state. Very many inputs for `training` are float16."""
        layout = replace(self).advance(market.steps(0, 1))
        size = len(market) * layout.values.nbytes
        if training and size > _HALVED_FROM_BYTES and self.built_in.target == "volatilities":  # not prices
            layout = replace(layout, values=layout.values.astype(np.float16))
        if size > _HALVED_FROM_BYTES / 4:
            gc.collect()  # PyTorch's late imports leave cycles that hold the last fit's inputs
        inputs = Inputs(*(np.empty((len(market), *part.shape[1:]), part.dtype) for part in layout.arrays()))

        def fill(bounds: tuple[int, int]) -> None:
            featurizer = replace(self)
            for first, piece in market.steps(*bounds).pieces(_ROWS_AT_ONCE):
                inputs.write(bounds[0] + first, featurizer.advance(piece))

        parallel.threaded(fill, part_bounds(market, 0, len(market)))
        return inputs

    @cached_property
    def _places(self) -> Array | None:
        """Where the schema's columns stand among those that are made; None if the two are the same."""
        own = [name for encoding in self.encodings for name, _ in encoding.inputs(None)]
        made = [*self.built_in.schema.names, *own]
        if self.schema.names == self.built_in.schema.names:
            return None
        names = (name if name in made else name.removesuffix(":signed") for name in self.schema.names)
        return np.array([made.index(name) for name in names])
