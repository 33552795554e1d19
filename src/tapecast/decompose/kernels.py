"""The compiled loops over windows, modes and trials. Each fills `out[row]` for the rows that it is given."""

from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from tapecast.decompose.lanes import LANES, load, store
from tapecast.decompose.sifting import Floats, Workspace, internal, sift
from tapecast.jit import kernel

Doubles: TypeAlias = NDArray[np.float64]
Rows: TypeAlias = NDArray[np.intp]


@kernel
def emd_rows(windows: Doubles, rows: Rows, out: Doubles, work: Workspace) -> None:
    """Plain EMD has no trials, so its lanes are different windows."""
    modes, length = out.shape[1] - 1, work.length
    remainder = np.empty((length, LANES), np.float32)
    for start in range(0, len(rows), LANES):
        group = rows[start : start + LANES]
        for lane in range(LANES):
            row = group[min(lane, len(group) - 1)]  # Spare lanes repeat the last window.
            _normalise(windows[row], out[row, modes])
            for t in range(length):
                remainder[t, lane] = out[row, modes, t]
        for mode in range(modes):
            _take_mode(remainder, work)
            for lane in range(len(group)):
                for t in range(length):
                    out[group[lane], mode, t] = work.signal[t, lane]
        for row in group:
            _restore(windows[row], out[row])


@kernel
def ensemble_rows(
    windows: Doubles, rows: Rows, out: Doubles, work: Workspace, noise: Floats, trials: int, level: float
) -> None:
    """`noise` is (stages, blocks, length, LANES). EEMD has one stage for all modes, and CEEMDAN one for each.

    Paired noise averages to zero, so the mean first mode equals the residue less the mean local mean:
    the original and the improved CEEMDAN differ only in their noise.
    """
    modes = (out.shape[1] - 1) // len(noise)  # of each stage
    remainder = np.empty((work.length, LANES), np.float32)
    totals = np.empty((modes, work.length, LANES), np.float32)
    for row in rows:
        residue = out[row, -1]
        _normalise(windows[row], residue)
        for stage in range(len(noise)):
            amplitude = level * residue.std()
            for block in range(noise.shape[1]):
                for t in range(work.length):
                    store(remainder, t, residue[t] + amplitude * load(noise[stage, block], t))
                for mode in range(modes):
                    _take_mode(remainder, work)
                    _accumulate(work, totals[mode], block, trials)
            for mode in range(modes):
                _take_mean(totals[mode], trials, out[row, stage + mode], residue)
        _restore(windows[row], out[row])


@internal
def _centre_and_span(window: Doubles) -> tuple[float, float]:
    low = high = window[0]
    for value in window:
        low, high = value if value < low else low, value if value > high else high
    return (high + low) / 2, high - low


@internal
def _normalise(window: Doubles, series: Doubles) -> None:
    """Centre and scale in float64, after which float32 is precise enough at any price level."""
    centre, span = _centre_and_span(window)
    for t in range(len(window)):
        series[t] = (window[t] - centre) / span


@internal
def _restore(window: Doubles, parts: Doubles) -> None:
    """Scale the modes back, and make the trend whatever they leave of the window."""
    _, span = _centre_and_span(window)
    for t in range(len(window)):
        oscillation = 0.0
        for mode in range(len(parts) - 1):
            parts[mode, t] *= span
            oscillation += parts[mode, t]
        parts[-1, t] = window[t] - oscillation


@internal
def _take_mode(remainder: Floats, work: Workspace) -> None:
    """Move the first mode of `remainder` into `work.signal`."""
    for t in range(work.length):
        store(work.signal, t, load(remainder, t))
    sift(work)
    for t in range(work.length):
        store(remainder, t, load(remainder, t) - load(work.signal, t))


@internal
def _accumulate(work: Workspace, total: Floats, block: int, trials: int) -> None:
    """Add a block's modes to `total`, lane by lane. The first block starts it afresh."""
    for lane in range(trials - block * LANES, LANES):  # The last block's spare lanes are not trials.
        for t in range(work.length):
            work.signal[t, lane] = 0
    for t in range(work.length):
        store(total, t, load(total, t) + load(work.signal, t) if block else load(work.signal, t))


@internal
def _take_mean(total: Floats, trials: int, mean: Doubles, residue: Doubles) -> None:
    """Negating the window swaps the lanes of each ± pair. Adding those first keeps the symmetry exact."""
    for t in range(len(mean)):
        lanes = 0.0
        for lane in range(0, LANES, 2):
            lanes += total[t, lane] + total[t, lane + 1]
        mean[t] = lanes / trials
        residue[t] -= mean[t]
