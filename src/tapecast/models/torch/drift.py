"""Learning from old days without taking on their ways."""

from dataclasses import replace

import numpy as np
import torch
from torch import nn

from tapecast.market.market import Array
from tapecast.models.torch.trainer import Batch, Examples

_SHIFT_SCALE = 3  # lets the shift keep up with the network's weights


class Drift(nn.Module):
    """A learned shift of the training inputs, which grows with their age and is zero today.

    By it a network tells old days from recent ones. It learns from both what they share, and in use, with no
    shift, it forecasts as the recent ones taught.
    """

    def __init__(self, inputs: int) -> None:
        super().__init__()
        self.shift = nn.Parameter(torch.zeros(inputs))

    def examples(self, examples: Examples, recency: Array) -> Examples:
        """As many examples, drawn in proportion to the `recency` of their steps, and shifted."""
        own = recency[examples.steps]
        drawn = np.searchsorted(own.cumsum(), (np.arange(len(own)) + 0.5) * own.mean())

        def gather(at: Array) -> Batch:
            (x, *others), labels, weights = examples.gather(drawn[at])
            ages = x.new_tensor(1 - own[drawn[at]]).view(-1, *[1] * (x.ndim - 1))
            return (x + _SHIFT_SCALE * ages * self.shift, *others), labels, weights

        return replace(examples, steps=examples.steps[drawn], gather=gather)
