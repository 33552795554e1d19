"""LSTNet (Lai and others, 2018): a convolution, a GRU, a GRU that skips, and a linear autoregression."""

from typing import Annotated, Self

import torch
from pydantic import Field, model_validator
from torch import Tensor, nn

from tapecast.models.estimator import Model
from tapecast.models.settings import AGKN_RECIPE, BarNetworkSettings, Count, Width
from tapecast.models.torch.estimator import Shape
from tapecast.models.torch.networks.recurrent import GRU
from tapecast.models.torch.window import WindowEstimator


class LSTNetSettings(BarNetworkSettings):
    width: Width = 50
    """Channels of the convolution, and units of the GRU."""
    kernel_size: Count = 6
    """Bars under the convolution."""
    skip: Count = 5
    """The period of the skipping GRU, in bars."""
    skip_width: Width = 5
    """Its units."""
    lags: Count = 5
    """Bars in the autoregression."""
    dropout: Annotated[float, Field(ge=0, lt=1)] = 0.2
    """The share of units dropped in training, after the convolution and after the GRUs."""

    @model_validator(mode="after")
    def _fits_the_window(self) -> Self:
        if self.window < (needed := max(self.kernel_size + self.skip - 1, self.lags)):
            raise ValueError(f"kernel_size, skip and lags need a window of {needed}, not {self.window}")
        return self


class LSTNet(nn.Module):
    def __init__(self, settings: LSTNetSettings, shape: Shape) -> None:
        super().__init__()
        self.skip, self.lags = settings.skip, settings.lags
        self.skipped_steps = (settings.window - settings.kernel_size + 1) // self.skip * self.skip
        # The autoregression reads the past of what is forecast: the close, or its return.
        self.own_past = shape.names.index("close" if "close" in shape.names else "move")
        self.convolution = nn.Conv1d(shape.inputs, settings.width, settings.kernel_size)
        self.gru = GRU(settings.width, settings.width)
        self.skip_gru = GRU(settings.width, settings.skip_width)
        self.dropout = nn.Dropout(settings.dropout)
        self.output = nn.Linear(settings.width + self.skip * settings.skip_width, shape.outputs)
        self.autoregression = nn.Linear(self.lags, shape.outputs)

    def forward(self, x: Tensor) -> Tensor:
        features = self.dropout(self.convolution(x.mT).relu().mT)  # (batch, steps, width)
        recent = self.gru(features)[:, -1]
        # One sequence for each phase of the period: (batch, skip, periods, width).
        phases = features[:, -self.skipped_steps :].unflatten(1, (-1, self.skip)).transpose(1, 2)
        periodic = self.skip_gru(phases.flatten(0, 1))[:, -1].unflatten(0, (-1, self.skip)).flatten(1)
        joined = self.dropout(torch.cat([recent, periodic], dim=-1))
        return self.output(joined) + self.autoregression(x[:, -self.lags :, self.own_past])


MODEL = Model(
    "lstnet",
    {"bars": LSTNetSettings},
    WindowEstimator,
    LSTNet,
    paper=AGKN_RECIPE,
)
