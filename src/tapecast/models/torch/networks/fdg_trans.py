"""FDG-Trans: the modes of the mid-price and the book, through an LSTM, a GRU and a transformer layer."""

import math
from typing import Annotated, Self

import torch
from pydantic import Field, model_validator
from torch import Tensor, nn

from tapecast.features.modes import Decomposition, Method
from tapecast.models.estimator import Model
from tapecast.models.settings import FDG_TRANS_RECIPE, Count, NetworkSettings, Rate, Width
from tapecast.models.torch.estimator import Shape
from tapecast.models.torch.networks.layers import sinusoidal_positions
from tapecast.models.torch.networks.recurrent import GRU, LSTM
from tapecast.models.torch.window import WindowEstimator


class FDGTransSettings(NetworkSettings):
    steps: Count | None = 1200
    width: Width = 32
    """Units in each layer."""
    heads: Width = 4
    """Attention heads."""
    decomposition: Method = "ceemdan"
    """How each window's mid-prices are split. With none, they enter whole."""
    modes: Annotated[int, Field(ge=1, le=8)] = 3
    """Modes beside the trend."""
    trials: Annotated[int, Field(ge=2, le=10_000, multiple_of=2)] = 100
    """Noisy copies in CEEMDAN and EEMD."""
    noise: Rate = 0.2
    """Their noise, as a share of the window's standard deviation."""
    lstm: bool = True
    """Use the LSTM."""
    gru: bool = True
    """Use the GRU."""
    transformer: bool = True
    """Use the transformer layer."""
    concatenation: bool = True
    """The day's constants bypass the recurrent part. Otherwise they are ordinary inputs."""

    @model_validator(mode="after")
    def _heads_divide_width(self) -> Self:
        if self.width % self.heads:
            raise ValueError(f"width ({self.width}) must be a multiple of heads ({self.heads})")
        return self

    @property
    def reads_constants(self) -> bool:
        return True

    @property
    def decomposer(self) -> Decomposition:
        return Decomposition(self.decomposition, self.modes, self.trials, self.noise)


class LastStepEncoder(nn.Module):
    """A transformer encoder layer, computed for the last step alone, since no other is read."""

    positions: Tensor

    def __init__(self, steps: int, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.register_buffer("positions", sinusoidal_positions(steps, width), persistent=False)
        self.query, self.value, self.out = (nn.Linear(width, width) for _ in range(3))
        self.key = nn.Linear(width, width, bias=False)  # a bias would cancel in the softmax
        self.feed_forward = nn.Sequential(nn.Linear(width, 2 * width), nn.ReLU(), nn.Linear(2 * width, width))
        self.attention_norm, self.feed_forward_norm = nn.LayerNorm(width), nn.LayerNorm(width)

    def forward(self, x: Tensor) -> Tensor:
        x = x.contiguous() + self.positions  # (batch, steps, width)
        last, by_head = x[:, -1], (self.heads, -1)
        query = self.query(last).unflatten(-1, by_head)  # (batch, heads, head width)
        # With one query, projecting it back is cheaper than projecting every step to a key and a value.
        probe = torch.einsum("bhd,hdw->bhw", query, self.key.weight.unflatten(0, by_head))
        weights = (probe @ x.mT / math.sqrt(query.shape[-1])).softmax(-1)  # (batch, heads, steps)
        mixed = torch.einsum("bhw,hdw->bhd", weights @ x, self.value.weight.unflatten(0, by_head))
        last = self.attention_norm(last + self.out(mixed.flatten(1) + self.value.bias))
        return self.feed_forward_norm(last + self.feed_forward(last))  # (batch, width)


class FDGTrans(nn.Module):
    def __init__(self, settings: FDGTransSettings, shape: Shape) -> None:
        super().__init__()
        bypass = shape.constants if settings.concatenation else 0
        self.recurrent_inputs = width = shape.inputs - bypass
        self.recurrent = nn.ModuleList()
        for used, layer in ((settings.lstm, LSTM), (settings.gru, GRU)):
            if used:
                self.recurrent.append(layer(width, settings.width))
                width = settings.width
        self.resize = nn.Identity() if width == settings.width else nn.Linear(width, settings.width)
        self.encoder = (
            LastStepEncoder(settings.window, settings.width, settings.heads) if settings.transformer else None
        )
        self.output = nn.Linear(settings.width + bypass, shape.outputs)

    def forward(self, x: Tensor) -> Tensor:
        x, constants = x[..., : self.recurrent_inputs], x[:, -1, self.recurrent_inputs :]
        for layer in self.recurrent:
            x = layer(x)  # (batch, steps, width)
        x = self.resize(x)
        last = x[:, -1] if self.encoder is None else self.encoder(x)  # (batch, width)
        return self.output(torch.cat([last, constants], dim=-1))


MODEL = Model(
    "fdg-trans",
    {"book": FDGTransSettings},
    WindowEstimator,
    FDGTrans,
    paper=FDG_TRANS_RECIPE | {"decomposition": "ceemdan-original"},
    variants={
        "wavelet": {"decomposition": "wavelet-denoised"},
        "fourier": {"decomposition": "fourier"},
        "no-decomposition": {"decomposition": "none"},
        "no-lstm": {"lstm": False},
        "no-gru": {"gru": False},
        "no-transformer": {"transformer": False},
        "no-concatenation": {"concatenation": False},
        "mae": {"loss": "mae"},
        "rmse": {"loss": "rmse"},
        "huber": {"loss": "huber"},
    },
)
