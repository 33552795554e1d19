"""From held-out forecasts to the scale of the forecasts and the width of their intervals."""

import math
from dataclasses import dataclass

import numpy as np

from tapecast.forecaster.probabilities import ClassModel
from tapecast.forecaster.ranges.books import IntervalModel
from tapecast.market.market import Array

SIGNAL_CHANCE = {"book": 0.6, "bars": 0.25}  # that a model has any signal, before its outcomes are seen
_SLOPES = np.linspace(0, 1.5, 1501)
_IF_SIGNAL = np.exp(-0.5 * ((_SLOPES - 0.85) / 0.35) ** 2)  # the prior of the slope, where there is one
_PRETRAINED_CHANCE = 0.95
_BLOCKS = 20
_REACHES_PER_BLOCK = 4


@dataclass(frozen=True)
class Calibration:
    slope: float
    half_width: float  # in volatilities over the horizon
    market: tuple[float, ...] = ()  # for a model of ranks, the coefficients of `market_return.forecast`
    interval: IntervalModel | None = None  # for books, in place of `half_width`
    classes: ClassModel | None = None
    error_ratio: float | None = None  # of errors' size to outcomes'. With one, ranges follow recent misses
    pretrained: float = 0.0  # the factor of the pretrained network's forecast, which is added
    t_statistic: float | None = None  # of the model's own slope on the held-out rows

    @property
    def size(self) -> float:
        """The share of the forecasts that is kept. A negative `pretrained` only takes out its own part."""
        return self.slope + max(self.pretrained, 0)

    @property
    def is_shrunk(self) -> bool:
        """So far that a user should be told."""
        return self.size < 0.5


def joint_slopes(
    forecasts: Array, pretrained: Array, outcomes: Array, steps: Array, reach: int, chance: float
) -> tuple[float, float]:
    """The factors of a model's own forecasts and of the pretrained network's, if it has any.

    The latter are trusted unless the outcomes tell against them. What the model's own add to them must
    show itself.
    """
    energy = float(pretrained @ pretrained)
    trusted = slope(pretrained, outcomes, steps, reach, _PRETRAINED_CHANCE) if energy else 0.0
    shared = float(forecasts @ pretrained) / energy if energy else 0.0
    added = slope(forecasts - shared * pretrained, outcomes - trusted * pretrained, steps, reach, chance)
    return added, trusted - added * shared


def slope(forecasts: Array, outcomes: Array, steps: Array, reach: int, chance: float = 0.25) -> float:
    """The expected factor between forecasts and outcomes, given the prior `chance` that there is any signal.

    Ample evidence gives the fitted slope, and little gives the prior's mean, with no cliff between them.
    """
    if float(forecasts @ forecasts) < 1e-12:
        return 1.0
    fitted, error, blocks = fitted_slope(forecasts, outcomes, steps, reach)
    prior = chance * _IF_SIGNAL / _IF_SIGNAL.sum()
    prior[0] += 1 - chance
    # Student's t, since few blocks give an unsure error.
    posterior = prior * (1 + ((fitted - _SLOPES) / error) ** 2 / (blocks - 1)) ** (-blocks / 2)
    return float(posterior @ _SLOPES / posterior.sum())


def fitted_slope(forecasts: Array, outcomes: Array, steps: Array, reach: int) -> tuple[float, float, int]:
    """The least-squares slope, its standard error, and the number of blocks behind that.

    Overlapping outcomes share their errors, so these come from blocks of `steps` several horizons long.
    """
    energy = float(forecasts @ forecasts) + 1e-24
    fitted = float(forecasts @ outcomes) / energy
    blocks = int(np.clip(len(np.unique(steps // reach)) // _REACHES_PER_BLOCK, 2, _BLOCKS))
    sums = [part.sum() for part in np.array_split(forecasts * (outcomes - fitted * forecasts), blocks)]
    return fitted, max(math.hypot(*sums) / energy * math.sqrt(blocks / (blocks - 1)), 1e-3), blocks
