"""Empirical mode decomposition, and its noise-assisted forms."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache

import numpy as np
from numpy.typing import ArrayLike

from tapecast.decompose.checks import checked_ensemble, checked_input, whole_number
from tapecast.decompose.kernels import Doubles, emd_rows, ensemble_rows
from tapecast.decompose.lanes import LANES
from tapecast.decompose.sifting import Floats, workspace
from tapecast.errors import InputError
from tapecast.parallel import usable_cores

MAX_THREADS = 1024
CHUNK_SAMPLES = 2**21  # Samples sifted per task: about 10 ms, which balances threads and lets Ctrl-C in.


def emd(windows: ArrayLike, modes: int = 3, threads: int | None = None) -> Doubles:
    """Empirical mode decomposition (Huang 1998) of each window: (n, T) -> (n, modes + 1, T), trend last."""
    array, modes = checked_input(windows, modes)
    return run_batch(emd_rows, array, modes, 1, threads)


def eemd(
    windows: ArrayLike,
    modes: int = 3,
    trials: int = 100,
    noise: float = 0.2,
    seed: int = 0,
    threads: int | None = None,
) -> Doubles:
    """The mean EMD of `trials` noisy copies of each window (Wu and Huang 2009). Arguments as `ceemdan`."""
    return _ensemble("eemd", windows, modes, trials, noise, seed, threads)


def ceemdan(
    windows: ArrayLike,
    modes: int = 3,
    trials: int = 100,
    noise: float = 0.2,
    seed: int = 0,
    variant: str = "improved",
    threads: int | None = None,
) -> Doubles:
    """Complete ensemble EMD with adaptive noise of each window: (n, T) -> (n, modes + 1, T), trend last.

    `noise` is relative to the standard deviation of what remains to be decomposed. `trials` must be even:
    noise comes in ± pairs, so `ceemdan(-x)` is exactly `-ceemdan(x)`. `variant` is "improved"
    (Colominas 2014) or "original" (Torres 2011). `threads` defaults to the usable cores.
    """
    if variant not in ("improved", "original"):
        raise InputError(f"variant must be 'improved' or 'original', not {variant!r}")
    return _ensemble(variant, windows, modes, trials, noise, seed, threads)


def _ensemble(
    method: str, windows: ArrayLike, modes: int, trials: int, noise: float, seed: int, threads: int | None
) -> Doubles:
    array, modes = checked_input(windows, modes)
    trials, noise, seed = checked_ensemble(array.shape[-1], modes, trials, noise, seed)
    table = noise_table(method, array.shape[-1], modes, trials, seed)
    return run_batch(lambda *task: ensemble_rows(*task, table, trials, noise), array, modes, trials, threads)


@lru_cache(maxsize=4)
def noise_table(method: str, length: int, modes: int, trials: int, seed: int) -> Floats:
    """The noise for each stage, per unit of the residue's deviation: (stages, blocks, length, LANES).

    Trials 2i and 2i + 1 are w and -w, where w derives from row i of the seed's standard normal draws.
    """
    generator = np.random.default_rng(seed)
    table = np.zeros((1 if method == "eemd" else modes, -(-trials // LANES), length, LANES), np.float32)
    for block in range(table.shape[1]):
        white = generator.standard_normal((LANES // 2, length))
        stages = _stages(method, white, modes).transpose(1, 2, 0)
        table[:, block, :, 0::2], table[:, block, :, 1::2] = stages, -stages
    table.flags.writeable = False
    return table


def _stages(method: str, white: Doubles, modes: int) -> Doubles:
    """(n, length) -> (n, stages, length)"""
    if method == "eemd":
        return white[:, None]
    white_modes = emd(white, modes, threads=1)[:, :-1]
    if method == "original":  # White noise, then its modes, each at unit deviation.
        return np.concatenate([white[:, None], _standardised(white_modes[:, :-1])], axis=1)
    return np.concatenate([_standardised(white_modes[:, :1]), white_modes[:, 1:]], axis=1)


def _standardised(modes: Doubles) -> Doubles:
    deviation = modes.std(axis=-1, keepdims=True)
    return modes / np.where(deviation > 0, deviation, 1)  # Short noise runs out of modes.


def run_batch(
    fill: Callable[..., None], windows: Doubles, modes: int, trials: int, threads: int | None
) -> Doubles:
    """Call `fill(windows, rows, out, workspace)` for the windows that turn. The others are all trend."""
    if threads is not None:
        threads = whole_number("threads", threads, 1, MAX_THREADS)
    length = windows.shape[-1]
    batch = windows.reshape(-1, length)
    out = np.zeros((len(batch), modes + 1, length))
    out[:, -1] = batch
    later, earlier = batch[:, 1:], batch[:, :-1]
    turning = np.flatnonzero((later > earlier).any(axis=1) & (later < earlier).any(axis=1))

    size = max(1, CHUNK_SAMPLES // (length * modes * trials))
    chunks = [turning[start : start + size] for start in range(0, len(turning), size)]
    if len(chunks) > 1 and (threads := threads or usable_cores()) > 1:
        with ThreadPoolExecutor(threads) as pool:
            list(pool.map(lambda rows: fill(batch, rows, out, workspace(length)), chunks))
    else:
        for rows in chunks:
            fill(batch, rows, out, workspace(length))
    return out[0] if windows.ndim == 1 else out
