"""From held-out forecasts to the scale of the forecasts and the width of their intervals."""

import math

import numpy as np

from tapecast.market.market import Array
from tapecast.models.splits import LABEL_LIMIT

_BLOCKS = 20
_PRIOR_SD = 0.3  # of the slope around 1, so that a few noisy days cannot move it far
_EVIDENCE = (1, 3)  # standard errors above zero: below the first, luck; from the second, a signal
_SLOPES = (0.05, 1.5)  # a forecast keeps its sign, and so its ranks


def slope(forecasts: Array, outcomes: Array) -> float:
    """The factor that fits forecasts to outcomes. Both are in volatilities, and in time order."""
    outcomes = np.clip(outcomes, -LABEL_LIMIT, LABEL_LIMIT)
    energy = float(forecasts @ forecasts)
    if energy < 1e-12:
        return 1.0
    fitted = float(forecasts @ outcomes) / energy
    # Neighbouring errors are far from independent, so the uncertainty comes from long blocks.
    blocks = np.array_split(forecasts * (outcomes - fitted * forecasts), _BLOCKS)
    variance = sum(float(block.sum()) ** 2 for block in blocks) / energy**2
    likely = 1 + (fitted - 1) * _PRIOR_SD**2 / (_PRIOR_SD**2 + variance)
    shown = np.interp(fitted / math.sqrt(variance + 1e-24), _EVIDENCE, (0, 1))
    return float(np.clip(likely * shown, *_SLOPES))


def half_width(errors: Array, coverage: float) -> float:
    """The split-conformal bound on absolute errors."""
    rank = min(math.ceil((len(errors) + 1) * coverage), len(errors)) - 1
    return float(np.partition(np.abs(errors), rank)[rank])
