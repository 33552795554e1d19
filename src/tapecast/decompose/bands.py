"""Fixed octave bands, by wavelets or by Fourier analysis, in the same shape as the empirical modes."""

import numpy as np
import pywt
import scipy  # it loads `fft` on first use
from numpy.typing import ArrayLike, NDArray

from tapecast.decompose.checks import checked_input
from tapecast.errors import InputError

WAVELET = "db4"
MEDIAN_ABSOLUTE_NORMAL = 0.6745


def wavelet(windows: ArrayLike, modes: int = 3, threshold: bool = False) -> NDArray[np.float64]:
    """Daubechies-4 details, finest first, then the approximation: (n, T) -> (n, modes + 1, T).

    With `threshold`, details are shrunk by the universal soft threshold (Donoho and Johnstone 1994), so the
    rows sum to the denoised window. Otherwise they sum to the window.
    """
    array, modes = checked_input(windows, modes)
    if not isinstance(threshold, bool | np.bool_):
        raise InputError(f"threshold must be True or False, not {threshold!r}")
    length = array.shape[-1]
    out = np.empty((*array.shape[:-1], modes + 1, length))
    out[..., -1, :] = array
    approximation = array - array[..., :1]  # A flat window then has details of exactly zero.
    lengths: list[int] = []
    for mode in range(modes):
        lengths.append(approximation.shape[-1])
        approximation, detail = pywt.dwt(approximation, WAVELET, "symmetric")
        out[..., mode, :] = _band(detail, lengths)
        out[..., -1, :] -= out[..., mode, :]
        if threshold:
            if mode == 0:
                deviation = np.median(np.abs(detail), axis=-1, keepdims=True) / MEDIAN_ABSOLUTE_NORMAL
                limit = deviation * np.sqrt(2 * np.log(length))
            out[..., mode, :] = _band(detail - np.clip(detail, -limit, limit), lengths)
    return out


def _band(detail: NDArray[np.float64], lengths: list[int]) -> NDArray[np.float64]:
    """Invert one level's details alone, through the `lengths` that each level had before it was halved."""
    band = pywt.idwt(None, detail, WAVELET, "symmetric")[..., : lengths[-1]]
    for length in reversed(lengths[:-1]):
        band = pywt.idwt(band, None, WAVELET, "symmetric")[..., :length]
    return band


def fourier(windows: ArrayLike, modes: int = 3) -> NDArray[np.float64]:
    """Periods of 2-4 steps, 4-8 steps and so on, then the rest: (n, T) -> (n, modes + 1, T).

    The transform is that of the window joined to its mirror image (a cosine transform). A plain one would
    wrap the first price round to follow the last, and ring at the very edge that forecasts use.
    """
    array, modes = checked_input(windows, modes)
    length = array.shape[-1]
    spectrum = scipy.fft.dct(array - array[..., :1])
    share_of_nyquist = np.arange(length) / length
    out = np.empty((*array.shape[:-1], modes + 1, length))
    for mode in range(modes):
        in_band = (share_of_nyquist >= 0.5 ** (mode + 1)) & (share_of_nyquist < 0.5**mode)
        out[..., mode, :] = scipy.fft.idct(spectrum * in_band)
    out[..., -1, :] = array - out[..., :-1, :].sum(axis=-2)
    return out
