"""A fitted model: everything that prediction needs."""

from dataclasses import dataclass, field
from typing import Any, cast

import numpy as np
import torch

from tapecast.features.inputs import InputMaker, Inputs
from tapecast.features.levels import BarLevels, BookLevels, Scaler
from tapecast.features.scale_free import BarInputs, BookInputs
from tapecast.labels import BOOK_HISTORY
from tapecast.market.market import Array, Clock, Kind, Market
from tapecast.models.estimator import Learner, Task
from tapecast.models.registry import find
from tapecast.models.settings import FitSettings, Settings
from tapecast.models.tabular import LightGBMLearner, RidgeLearner
from tapecast.models.torch.estimator import NetworkLearner


@dataclass(eq=False)
class Fitted:
    name: str
    settings: Settings
    kind: Kind
    clock: Clock
    depth: int
    horizons: tuple[int, ...]  # forecast
    learned_horizons: tuple[int, ...]
    symbols: tuple[str, ...]  # seen in training
    targets: tuple[str, ...] | None  # None: every symbol but the indices, seen or not
    indices: tuple[str, ...]
    trained_to: str  # the time of the last training step
    fields: tuple[str, ...]  # that the training data had
    ranked: bool = False
    slopes: tuple[float, ...] = ()  # per horizon
    half_widths: tuple[float, ...] = ()  # per horizon, in volatilities
    scaler: Scaler | None = None
    learners: dict[str, Learner] = field(default_factory=dict)  # by symbol, or one for all under ""
    curve: list[dict[str, Any]] = field(default_factory=list)

    @property
    def threads(self) -> int:
        return self.settings.threads if isinstance(self.settings, FitSettings) else 1

    @property
    def history(self) -> int:
        """The unbroken steps that a forecast needs behind it."""
        if self.kind == "bars":
            return 1
        windowed = find(self.name)[0].layout == "window"
        return max(BOOK_HISTORY, getattr(self.settings, "window", 0) if windowed else 0)

    @property
    def reading_clock(self) -> Clock | None:
        """Books are put on the model's clock. Bars bring their own, which must match."""
        return self.clock if self.kind == "book" else None

    def input_maker(self, history: Market | None = None) -> InputMaker:
        """A new one. Price levels are tied to `history`, and without it taken as quoted."""
        settings = self.settings if isinstance(self.settings, FitSettings) else FitSettings(inputs="own")
        if self.scaler and self.kind == "book":
            return BookLevels(self.scaler, constants=settings.reads_constants)
        if self.scaler:
            return BarLevels(self.scaler, self.scaler.price_factors(history) if history else {})
        if self.kind == "book":
            return BookInputs(settings.inputs, constants=settings.reads_constants)
        return BarInputs(settings.inputs)

    def new_learner(self, device: torch.device) -> Learner:
        asked = tuple(self.learned_horizons.index(horizon) for horizon in self.horizons)
        task = Task(
            self.name, self.kind, self.input_maker().columns, self.symbols, self.learned_horizons, asked
        )
        model, settings = find(self.name)[0], cast(Any, self.settings)
        if model.layout == "ridge":
            return RidgeLearner(task, settings)
        if model.layout == "lightgbm":
            return LightGBMLearner(task, settings)
        return NetworkLearner(task, settings, model, device)

    def is_target(self, symbols: tuple[str, ...]) -> Array:
        if self.targets is None:
            return np.array([symbol not in self.indices for symbol in symbols])
        return np.array([symbol in self.targets for symbol in symbols])

    def units(self, inputs: Inputs, horizons: tuple[int, ...]) -> Array:
        """The return that an output of 1 stands for, `[step, symbol, horizon]`."""
        unit = inputs.unit
        if self.ranked:
            # One unit for all stocks, so that returns keep the order of the outputs.
            present = inputs.present
            unit = (unit * present).sum(1, keepdims=True, dtype=np.float64) / present.sum(
                1, keepdims=True
            ).clip(1)
        prices = self.scaler is not None and self.kind == "bars"
        return unit[..., None] * (np.ones(len(horizons)) if prices else np.sqrt(horizons))
