"""The modes of trailing mid-price windows, as input channels. Each window is decomposed alone."""

from dataclasses import dataclass
from functools import partial
from typing import Literal

import numpy as np

from tapecast import decompose, progress
from tapecast.features.cache import cached
from tapecast.features.inputs import Inputs
from tapecast.market.market import Array

Method = Literal[
    "ceemdan", "ceemdan-original", "eemd", "emd", "wavelet", "wavelet-denoised", "fourier", "none"
]

_WINDOWS_AT_ONCE = 4096
# Fewer windows, or the other methods, take less time to decompose than to store.
_CACHED_FROM = 1024
_CACHED_METHODS = ("ceemdan", "ceemdan-original", "eemd")


@dataclass(frozen=True)
class Decomposition:
    method: Method = "ceemdan"
    modes: int = 3
    trials: int = 100
    noise: float = 0.2

    @property
    def channels(self) -> int:
        return 1 if self.method == "none" else self.modes + 1

    def __call__(self, windows: Array) -> Array:
        """`(windows, steps)` to `(windows, channels, steps)`, trend last."""
        match self.method:
            case "ceemdan":
                return decompose.ceemdan(windows, self.modes, self.trials, self.noise)
            case "ceemdan-original":
                return decompose.ceemdan(windows, self.modes, self.trials, self.noise, variant="original")
            case "eemd":
                return decompose.eemd(windows, self.modes, self.trials, self.noise)
            case "emd":
                return decompose.emd(windows, self.modes)
            case "wavelet" | "wavelet-denoised":
                return decompose.wavelet(windows, self.modes, threshold=self.method == "wavelet-denoised")
            case "fourier":
                return decompose.fourier(windows, self.modes)
            case "none":
                return windows[..., None, :]


def window_modes(
    inputs: Inputs, steps: Array, columns: Array, window: int, decomposition: Decomposition, *, relative: bool
) -> Array:
    """`(windows, window, channels)` for the windows that end at these steps and symbols.

    Relative modes are measured from the last mid-price, in units of the recent volatility.
    """
    modes = np.empty((len(steps), window, decomposition.channels), np.float32)
    for first in progress.track(range(0, len(steps), _WINDOWS_AT_ONCE), "Decomposing", share=0.3):
        part = slice(first, first + _WINDOWS_AT_ONCE)
        series = inputs.series[steps[part, None] + np.arange(1 - window, 1), columns[part, None]]
        if relative:
            series = np.log(series / series[:, -1:]) / (
                3 * inputs.volatility[steps[part], columns[part], None]
            )
        make = partial(_channels, series, decomposition, relative)
        if len(series) >= _CACHED_FROM and decomposition.method in _CACHED_METHODS:
            modes[part] = cached([series, decomposition, relative], make)
        else:
            modes[part] = make()
    return modes


def _channels(series: Array, decomposition: Decomposition, relative: bool) -> Array:
    rows = decomposition(series).transpose(0, 2, 1)
    return np.ascontiguousarray(np.arcsinh(rows) if relative else rows, np.float32)
