"""A model: what was asked for, and what was learned."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Annotated, Any

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, InstanceOf, SerializeAsAny

from tapecast.errors import InputError, option
from tapecast.features.featurizer import Featurizer
from tapecast.features.inputs import Inputs, InputSet, Schema
from tapecast.features.levels import Scaler
from tapecast.features.pretrained_network import Weights
from tapecast.features.user_columns import Encoding
from tapecast.fit_options import FitOptions, quantile_levels
from tapecast.forecaster import online
from tapecast.forecaster.calibration import Calibration
from tapecast.labels import LABELS, Label, ReturnLabel
from tapecast.labels.direction import DirectionLabel, Threshold, direction_labels
from tapecast.labels.returns import BlendedLabel, HoldingLabel
from tapecast.labels.transforms import Transform, transform_for
from tapecast.market.exchanges import indexes_among
from tapecast.market.extras.joins import JoinRule, lag_under
from tapecast.market.formulas.compute import SavedFormulas
from tapecast.market.market import Array, Clock, Kind, Market
from tapecast.market.time.durations import format_duration, format_step
from tapecast.models.estimator import Checkpoint, Estimator, Model, Task
from tapecast.models.registry import KIND_NAMES
from tapecast.models.settings import Settings

POOLED = ""  # in place of a symbol, the key of an estimator that serves all stocks
# A model that learns nothing needs only the volatility. These inputs cost least.
_FOR_VOLATILITY: dict[Kind, InputSet] = {"bars": "fields", "book": "own"}


class ModelSpec(BaseModel):
    """All that is settled before any learning. A new field needs a default, so that saved models load."""

    model_config = ConfigDict(frozen=True)

    name: str
    model: Annotated[InstanceOf[Model], Field(exclude=True)]
    settings: SerializeAsAny[InstanceOf[Settings]]
    kind: Kind
    clock: Clock
    depth: int
    horizons: tuple[int, ...]  # forecast
    learned_horizons: tuple[int, ...]
    symbols: tuple[str, ...]  # seen in training
    targets: tuple[str, ...] | None  # None: every symbol but the indices, seen or not
    indices: tuple[str, ...]
    trained_to: str  # the time of the last training step
    fields: tuple[str, ...]  # the optional ones that the training data had
    recipe: str
    interval: float
    seed: int
    entry: str = "close"
    tradable_entry: str | None = None  # of a second forecast, where `entry` is a price that is already past
    label: str = "return"  # any other is forecast beside the returns
    thresholds: tuple[Threshold, ...] = ()  # of that label, one per horizon
    blended_horizons: tuple[int, ...] = ()
    holding_horizons: tuple[int, ...] = ()  # longer ones, from the entry that can be traded
    online: bool = False  # books: it is corrected from each day's errors
    features: tuple[str, ...] = ()  # the user's own columns
    formulas: SavedFormulas | None = None  # that make some of them
    flows: tuple[str, ...] = ()  # those of them that are sums over a step
    trade_wait_ms: int = 0  # the longest that a live trade waits for its symbol's next snapshot
    universe: bool = False  # it was trained within one
    warm_up: int  # unbroken steps before the first forecast; for bars, 1
    sized: bool = True  # False: it was trained on quotes without sizes
    join_rules: dict[str, JoinRule] = {}  # for those of the user's columns that were joined
    quantiles: tuple[float, ...] = ()
    pretrained: bool = False  # it may use the weights in `tapecast.pretrained`
    starts_from: str | None = None  # those among them that its forecasts of the return start from, if it may

    @property
    def options(self) -> dict[str, Any]:
        """The keywords of `FitOptions` that fit this model again."""
        return FitOptions.take(dict(self)) | {
            "horizon": self.horizons,
            "warm_up": self.warm_up if self.kind == "book" else None,
            "threshold": self.thresholds or None,
            "market": self.indices,
            "settings": self.settings.model_dump(),
        }

    @property
    def labels(self) -> tuple[ReturnLabel, ...]:
        """The returns that are forecast: one per horizon, then any tradable ones, then any holdings."""
        return (*self._labels(self.horizons), *self.holdings)

    @property
    def holdings(self) -> tuple[HoldingLabel, ...]:
        entry = self.tradable_entry or self.entry
        return tuple(HoldingLabel(horizon, entry) for horizon in self.holding_horizons)

    @property
    def directions(self) -> tuple[DirectionLabel, ...]:
        """One per horizon, or none."""
        return direction_labels(self.label, self.horizons, self.thresholds)

    @property
    def further_labels(self) -> tuple[Label, ...]:
        """Those of `label`, one per horizon, if it is no return."""
        if self.directions or LABELS[self.label].is_return:
            return self.directions
        return tuple(LABELS[self.label](horizon, self.entry) for horizon in self.horizons)

    @property
    def asked_labels(self) -> tuple[Label, ...]:
        """An estimator's outputs."""
        return (*self.labels, *self.further_labels, *map(ReturnLabel, online.HORIZONS * self.online))

    @property
    def learned_labels(self) -> tuple[Label, ...]:
        """The close's own return is never blended, since nobody trades on it."""
        returns = (
            BlendedLabel(label.horizon, label.entry, self.blended_horizons)
            if label.entry != "close"
            else label
            for label in self._labels(self.learned_horizons)
        )
        return (*returns, *self.holdings, *self.further_labels)

    @property
    def longest(self) -> ReturnLabel:
        return ReturnLabel(self.horizons[-1], self.entry)

    @property
    def history(self) -> int:
        """The unbroken steps that a forecast needs behind it."""
        return max(self.model.estimator.history(self.settings, self.kind), self.warm_up)

    @property
    def reading(self) -> dict[str, Any]:
        """Keywords of `read`. Books are put on the model's clock; bars bring their own, which must match."""
        clock = self.clock if self.kind == "book" else None
        inputs = {"features": self.features, "formulas": self.formulas, "join_rules": self.join_rules}
        return {"clock": clock, "flows": self.flows or None, **inputs}

    @property
    def reads_others(self) -> bool:
        inputs = self.settings.shared.inputs
        return inputs in ("market", "wide") or self.model.estimator.cross_sectional or self.online

    def is_target(self, symbols: Sequence[str]) -> Array:
        if self.targets is None:
            only_indexes = indexes_among(self.symbols).all()
            return ~np.isin(symbols, self.indices) & (only_indexes | ~indexes_among(symbols))
        return np.isin(symbols, self.targets)

    def check_data(self, market: Market) -> None:
        """Refuse data that this model cannot forecast."""
        if market.kind != self.kind:
            raise InputError(
                f"This model takes {KIND_NAMES[self.kind]}, and the data holds {KIND_NAMES[market.kind]}."
            )
        if format_step(market.clock) != format_step(self.clock):
            raise InputError(
                f"This model takes steps of {format_step(self.clock)}, and the data has "
                f"steps of {format_step(market.clock)}. Read it with the model's step."
            )
        if market.clock != self.clock:
            raise InputError(
                f"Read the data with the model's {option('--break-after')}, "
                f"{format_duration(self.clock.break_ms)}."
            )
        if self.sized and not market.sized:
            raise InputError(
                "This model reads the sizes of bids and asks, and these quotes have none. "
                "Add them, or train a model on quotes without sizes."
            )
        if missing := [name for name in self.features if name not in market.extras]:
            flag = option("--trades" if missing[0] in self.flows else "--join")
            raise InputError(
                f"The model reads {missing[0]!r}, which this data lacks. Add the column, or {flag} its table."
            )
        for name, rule in market.notes.get("joined", {}).items():
            lag_ms = lag_under(self.join_rules.get(name), published=rule["published"])
            if lag_ms and rule["lag_ms"] is None:
                raise InputError(
                    f"The model learned {name!r} with a {option('--lag')} of {format_duration(lag_ms)}, and "
                    "this Market has it with none. Read it with that lag, or give the model the files."
                )

    def visible(self, market: Market) -> Market:
        """As much of a book as the training data showed."""
        market = market.best_levels(self.depth)
        return market if self.sized else market.without_sizes()

    def fixed_threads(self) -> AbstractContextManager[Any]:
        return self.model.estimator.fixed_threads(self.settings.shared.threads)

    def featurizer(
        self, encodings: tuple[Encoding, ...], scaler: Scaler | None, pretrained: Weights | None = None
    ) -> Featurizer:
        shared = self.settings.shared
        return Featurizer(
            self.kind,
            shared.inputs if self.model.estimator.learns else _FOR_VOLATILITY[self.kind],
            shared.reads_constants,
            shared.steps_read,
            self.indices,
            encodings,
            scaler,
            pretrained,
        )

    def estimator(self, schema: Schema, device: str) -> Estimator:
        """One with no members yet."""
        learned = (*self._labels(self.learned_horizons), *self.holdings, *self.further_labels)
        asked = tuple(map(learned.index, self.asked_labels))
        task = Task(self.name, self.kind, schema, self.symbols, self.learned_labels, asked)
        return self.model.estimator(task, self.settings, self.model.prototype, device)

    def _labels(self, horizons: tuple[int, ...]) -> tuple[ReturnLabel, ...]:
        tradable = [ReturnLabel(h, self.tradable_entry) for h in self.horizons if self.tradable_entry]
        return (*(ReturnLabel(horizon, self.entry) for horizon in horizons), *tradable)


@dataclass(frozen=True)
class ModelState:
    """What was learned, but for the weights. A new field needs a default, so that saved models load."""

    schema: Schema
    calibrations: dict[str, tuple[Calibration, ...]]  # for each estimator, one per label that is forecast
    ranked: bool = False
    encodings: tuple[Encoding, ...] = ()
    curve: tuple[Checkpoint, ...] = ()  # the first member's


@dataclass(frozen=True, eq=False)
class FittedModel:
    spec: ModelSpec
    state: ModelState
    estimators: dict[str, Estimator]  # by symbol, or one under `POOLED`
    scaler: Scaler | None = None
    range_weights: dict[str, Array] = field(default_factory=dict)  # its own copy of the pretrained ones
    starting_weights: Weights = field(default_factory=dict)  # likewise, of `features.pretrained_network`

    @property
    def has_pretrained_weights(self) -> bool:
        return bool(self.range_weights or self.starting_weights)

    def with_quantiles(self, quantiles: str | Sequence[float]) -> "FittedModel":
        """A model gives any quantiles, whichever it was fitted with."""
        levels = quantile_levels(quantiles)
        return replace(self, spec=self.spec.model_copy(update={"quantiles": levels})) if levels else self

    def input_maker(self, history: Market | None = None) -> Featurizer:
        """A new one. Price levels are tied to `history`, and without it taken as quoted."""
        tied_to = history if self.spec.kind == "bars" else None
        return replace(
            self.spec.featurizer(self.state.encodings, self.scaler, self.starting_weights),
            price_factors=self.scaler.price_factors(tied_to) if self.scaler and tied_to else {},
            saved=self.state.schema if self.spec.model.estimator.learns else None,
        )

    @cached_property
    def transform(self) -> Transform:
        return transform_for(self.input_maker(), ranked=self.state.ranked)

    def units(self, inputs: Inputs, horizons: Sequence[int]) -> Array:
        """The return that an exported network's output of 1 stands for, `[step, symbol, horizon]`."""
        return self.transform.units(inputs, horizons)
