"""Settings that models share. Each model's own class adds to one of these, and may change the defaults."""

from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from tapecast.features.inputs import InputSet
from tapecast.features.modes import Decomposition


def _listed(value: Any) -> Any:
    if isinstance(value, str):
        return [part for part in value.split(",") if part.strip()]
    return [value] if isinstance(value, int) else value


Count = Annotated[int, Field(ge=1, le=10_000_000)]
Width = Annotated[int, Field(ge=1, le=1024)]
Window = Annotated[int, Field(ge=4, le=2048)]
Members = Annotated[int, Field(ge=1, le=32)]
Share = Annotated[float, Field(gt=0, le=0.5)]
Rate = Annotated[float, Field(gt=0)]
Penalty = Annotated[float, Field(ge=0)]
Horizons = Annotated[tuple[Count, ...], BeforeValidator(_listed), Field(max_length=16)]
WIDE_FROM = 50  # stocks on a typical training day
Loss = Literal["mse", "mae", "rmse", "huber"]
Method = Literal["adamw", "adam", "muon"]
SearchSpace = Mapping[str, tuple[float, float] | list[Any]]  # each setting's `(low, high)`, or its choices


class Settings(BaseModel):
    model_config = ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, use_attribute_docstrings=True, defer_build=True
    )
    search_space: ClassVar[SearchSpace] = {}  # what `tune` varies
    wide: ClassVar[Mapping[str, Any]] = {}  # the defaults on bars of `WIDE_FROM` stocks or more

    @property
    def shared(self) -> "FitSettings":
        """The settings that the pipeline reads. A model that does not learn has none of its own."""
        return self if isinstance(self, FitSettings) else _NOTHING_TO_LEARN


class FitSettings(Settings):
    """What every model that learns has."""

    wide: ClassVar[Mapping[str, Any]] = {"inputs": "wide", "blend": (5, 20)}

    inputs: InputSet = "market"
    """market: own and others' features; wide: more; own; fields: the bare book or bar; levels, windows."""
    features: bool = True
    """Read your own columns, from --features and --join."""
    pooling: Literal["all", "targets", "each"] = "all"
    """One model that learns from all stocks, one that learns from the targets, or a model for each target."""
    members: Members = 1
    """Models to average. Each holds out a different block of the training days, the first the latest."""
    validation: Share = 0.15
    """The share of the training days in such a block. It grows, up to a quarter, if outcomes are few."""
    recent_days: Count | None = None
    """The last member learns from only so many of the latest days, the first from all, the others between."""
    extra_horizons: Horizons = (5, 10, 20, 40, 100)
    """Books: further horizons to learn, in steps. Short ones have far more signal."""
    mirror: bool = True
    """Swapping up and down negates the forecast, so that no drift is learned. Bars: with inputs=fields."""
    smooth_labels: bool = True
    """Books: average a long label with its first fifth plus a linear forecast of the rest."""
    online: bool = False
    """Books: correct the forecasts during each day, from that day's errors at 5 and 40 steps."""
    rank: bool = True
    """Bars: with 20 stocks or more, learn each step's ranks rather than its returns."""
    blend: Horizons = ()
    """Bars, with ranks: longer horizons, in steps, whose returns enter a label that can be traded."""
    hold: Horizons = ()
    """Bars with entry=close or next-vwap: longer horizons for a portfolio, as in tradable_5."""
    tradable: bool = True
    """Bars with entry=close: also forecast the return from the first price that can be traded."""
    pretrained: bool = True
    """Daily bars: start from weights learned on other markets up to 2016, if it is tested after that."""
    calibrate: bool = True
    """Scale the forecasts by their slope against outcomes on the held-out days."""
    threads: Annotated[int, Field(ge=1, le=256)] = 1
    """Threads in one fit. The last digits of the forecasts depend on it."""

    @property
    def reads_constants(self) -> bool:
        """Whether the inputs end with the day's open and the previous close."""
        return False

    @property
    def steps_read(self) -> int:
        """How many steps the model reads at once."""
        return 1


_NOTHING_TO_LEARN = FitSettings(
    inputs="own",
    features=False,
    extra_horizons=(),
    rank=False,
    tradable=False,
    pretrained=False,
    calibrate=False,
)


class LibrarySettings(FitSettings):
    """Any further setting is a parameter of the underlying library."""

    model_config = ConfigDict(extra="allow")

    @property
    def parameters(self) -> dict[str, Any]:
        return dict(self.model_extra or {})


class NetworkSettings(FitSettings):
    """What every network has."""

    search_space: ClassVar[SearchSpace] = {
        "learning_rate": (5e-4, 0.03),
        "weight_decay": (0.01, 1.0),
        "epochs": (1.0, 20.0),
        "steps": (200, 2000),
    }

    window: Window = 130
    """Steps that the network reads at once."""
    stride: Count = 5
    """Books: train on every n-th window, or fewer if the steps could not use them all."""
    batch: Count = 128
    """Windows per optimiser step, counted over stocks."""
    steps: Count | None = 1000
    """Optimiser steps. Training ends at these or at `epochs`, whichever comes first."""
    epochs: Rate | None = 20
    """Passes over the training windows."""
    learning_rate: Rate = 0.005
    """The peak or the first rate."""
    schedule: Literal["one-cycle", "decay", "constant", "averaged"] = "one-cycle"
    """decay: times 0.9 per epoch; averaged: level after a warm-up, and checks take the mean weights."""
    optimiser: Method = "adamw"
    """adam: decay in the gradient; adamw: apart, with clipping; muon: as adamw, with orthogonal steps."""
    weight_decay: Penalty = 0.2
    """The pull of the weights towards zero."""
    loss: Loss = "mse"
    """For huber, the threshold is one standard deviation of the training labels."""
    keep_best: bool = True
    """Keep the weights that did best on the held-out days, of ten checks."""
    patience: Count | None = 5
    """Stop early after this many checks in a row with no gain."""

    @model_validator(mode="after")
    def _ends(self) -> Self:
        if self.steps is None and self.epochs is None:
            raise ValueError("steps and epochs cannot both be none")
        return self

    @property
    def steps_read(self) -> int:
        return self.window

    @property
    def decomposer(self) -> Decomposition | None:
        """How each window's mid-prices become input channels, if they do."""
        return None


class BarNetworkSettings(NetworkSettings):
    """The defaults of the published networks for bars."""

    wide: ClassVar[Mapping[str, Any]] = {}

    inputs: InputSet = "fields"
    window: Window = 20
    batch: Count = 256
    steps: Count | None = 600


_AS_PUBLISHED = {
    "inputs": "levels",
    "members": 1,
    "validation": 0.1,
    "extra_horizons": (),
    "mirror": False,
    "smooth_labels": False,
    "rank": False,
    "tradable": False,
    "pretrained": False,
    "calibrate": False,
    "steps": None,
    "optimiser": "adam",
    "keep_best": False,
    "patience": None,
}
FDG_TRANS_RECIPE = _AS_PUBLISHED | {
    "pooling": "each",
    "stride": 10,
    "epochs": 75,
    "learning_rate": 0.001,
    "schedule": "decay",
    "weight_decay": 0.0,
}
AGKN_RECIPE = _AS_PUBLISHED | {
    "inputs": "windows",
    "pooling": "targets",
    "epochs": 500,
    "batch": 2048,
    "learning_rate": 0.01,
    "schedule": "constant",
    "weight_decay": 0.01,
}
