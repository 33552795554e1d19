"""Layers that several networks share."""

import math

import torch
from torch import Tensor, nn

from tapecast.models.torch.networks.recurrent import LSTM


class KernelLayer(nn.Module):
    """Gaussian and polynomial kervolutions along time, side by side."""

    def __init__(self, inputs: int, channels: int, size: int = 4, degree: int = 3) -> None:
        super().__init__()
        self.size, self.degree = size, degree
        patch = inputs * size
        self.centres = nn.Parameter(torch.randn(channels, patch) / 2)
        self.log_gamma = nn.Parameter(torch.zeros(channels))
        self.filters = nn.Parameter(torch.randn(channels, patch) / (10 * math.sqrt(patch)))
        self.offset = nn.Parameter(torch.full((channels,), 0.7))

    def forward(self, x: Tensor) -> Tensor:
        """`(..., steps, inputs)` to `(..., steps - size + 1, 2 * channels)`."""
        steps = x.shape[-2] - self.size + 1
        patches = torch.cat([x[..., lag : lag + steps, :] for lag in range(self.size)], dim=-1)
        distance = patches.square().sum(-1, keepdim=True) - 2 * patches @ self.centres.T
        distance = distance + self.centres.square().sum(-1)
        gaussian = torch.exp(-self.log_gamma.exp() / patches.shape[-1] * distance)
        polynomial = (patches @ self.filters.T + self.offset) ** self.degree
        return torch.cat([gaussian, polynomial], dim=-1)


class AttentiveBiLSTM(nn.Module):
    """A two-layer BiLSTM over one window, pooled by `softmax(wᵀ tanh H)`."""

    def __init__(self, inputs: int, units: int) -> None:
        super().__init__()
        self.lstm = LSTM(inputs, units, layers=2, bidirectional=True)
        self.score = nn.Linear(2 * units, 1, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        """`(batch, steps, inputs)` to `(batch, 2 * units)`."""
        states = self.lstm(x)
        return (self.score(states.tanh()).softmax(dim=1) * states).sum(1)


def masked_softmax(logits: Tensor, present: Tensor) -> Tensor:
    """A softmax over the last axis that gives absent stocks no weight."""
    return (logits + (present - 1) * 1e9).softmax(-1)


def sinusoidal_positions(steps: int, width: int) -> Tensor:
    """The transformer's position code, `(steps, width)`."""
    channel = torch.arange(width)
    angles = torch.arange(steps)[:, None] * 10_000 ** (-(channel // 2 * 2) / width)
    return torch.where(channel % 2 == 0, angles.sin(), angles.cos())
