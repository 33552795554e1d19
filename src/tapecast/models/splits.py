"""What each member of an ensemble learns from, and what it is checked on."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy.stats import rankdata
from sklearn.linear_model import Ridge

from tapecast.errors import InputError
from tapecast.features.inputs import Columns, Inputs
from tapecast.market.market import Array, Market

LABEL_LIMIT = 5.0  # in volatilities; test outcomes are never clipped
RANKED_FROM = 20  # stocks

_SMOOTHED_FROM = 50  # steps of horizon
_SMOOTHING_ROWS = 150_000
_SMOOTHING_PENALTY = 0.1


@dataclass(frozen=True, eq=False)
class Lesson:
    """Labels are `[step, symbol, horizon]` in a network's units, and NaN where there is none."""

    inputs: Inputs
    weights: Array  # (steps, symbols), about 1
    labels: Array  # for training; none begins or ends in the held-out steps
    held_out: slice
    held_out_labels: Array  # for those steps alone; none ends after them
    seed: int


def held_out_blocks(market: Market, labelled: Array, members: int, share: float) -> list[slice]:
    """A block of steps per member, the latest first. Blocks are whole days where there are enough days."""
    steps = np.flatnonzero(labelled.any(1))
    days = np.unique(market.days[steps])
    edges = np.searchsorted(market.days, days) if len(days) * share >= 0.75 else steps
    size = max(1, round(len(edges) * share))
    bounds = [*edges[len(edges) % size :: size].tolist(), len(market)]
    latest_first = [slice(first, stop) for first, stop in zip(bounds[-2::-1], bounds[:0:-1], strict=True)]
    return [latest_first[member % len(latest_first)] for member in range(members)]


def ranked(returns: Array) -> Array:
    """Each step's returns as ranks over symbols, with mean 0 and variance 1."""
    known = ~np.isnan(returns)
    ranks = rankdata(np.where(known, returns, np.inf), axis=1)
    uniform = (ranks - 0.5) / np.maximum(known.sum(1, keepdims=True), 1) - 0.5
    return np.where(known, uniform * np.sqrt(12), np.nan)


def lessons(
    inputs: Inputs,
    weights: Array,
    labels: Array,
    horizons: tuple[int, ...],
    blocks: list[slice],
    seed: int,
    smooth_with: Columns | None,
) -> Iterator[Lesson]:
    for member, block in enumerate(blocks):
        training = _purge(labels.copy(), horizons, block)
        if smooth_with is not None and not np.isnan(training[..., -1]).all():
            training = _smoothed(labels, training, inputs, horizons, smooth_with)
            held_out = training[block].copy()
            _purge(training, horizons, block)
        else:
            held_out = labels[block].copy()
        for column, horizon in enumerate(horizons):
            held_out[max(len(held_out) - horizon, 0) :, :, column] = np.nan
        member_seed = int(np.random.SeedSequence([seed, member]).generate_state(1)[0])
        yield Lesson(inputs, weights, training, block, held_out, member_seed)


def linear_design(values: Array, columns: Columns) -> Array:
    """Rows for a linear model. A book's signed inputs also enter times the spread, which sets their worth."""
    if not columns.signed:
        return values
    signed = values[..., : columns.signed]
    return np.concatenate([signed, signed * values[..., columns.names.index("spread"), None] * 0.7], axis=-1)


def has_label(labels: Array) -> Array:
    """Which `[step, symbol]` rows have a label for some horizon."""
    return np.asarray(~np.isnan(labels).all(-1))


def thinned(rows: Array, most: int) -> tuple[Array, Array]:
    """The steps and symbols of at most about `most` of these rows, evenly spaced in time."""
    stride = -(-int(rows.sum()) // most)
    steps, symbols = np.nonzero(rows[:: max(stride, 1)])
    return steps * max(stride, 1), symbols


def too_few_rows(detail: str) -> InputError:
    return InputError(f"Too few rows to fit a model: {detail}. Give more data or a shorter --horizon.")


def _purge(labels: Array, horizons: tuple[int, ...], block: slice) -> Array:
    """In place, since labels are as long as the data."""
    for column, horizon in enumerate(horizons):
        labels[max(block.start - horizon, 0) : block.stop, :, column] = np.nan
    return labels


def _smoothed(
    labels: Array, training: Array, inputs: Inputs, horizons: tuple[int, ...], columns: Columns
) -> Array:
    """Long labels as their first fifth, plus a linear forecast of the rest from the state reached by then.

    The rest of a long return is nearly all noise, which a network would memorise. The linear model has seen
    only this member's training labels.
    """
    smoothed = labels.copy()
    for column, horizon in enumerate(horizons):
        shorter = [short for short in horizons if horizon / 10 <= short <= horizon / 5]
        if horizon < _SMOOTHED_FROM or not shorter:
            continue
        short, rows = shorter[-1], thinned(~np.isnan(training[..., column]), _SMOOTHING_ROWS)
        design = linear_design(inputs.values[rows], columns)
        ridge = Ridge(_SMOOTHING_PENALTY * len(design), fit_intercept=False).fit(
            design, training[rows][:, column]
        )
        later = np.concatenate(
            [linear_design(part, columns) @ ridge.coef_ for part in np.array_split(inputs.values, 64)]
        )
        rest = (1 - short / horizon) * later[short:] * inputs.unit[short:] / inputs.unit[:-short]
        first = labels[:-short, :, horizons.index(short)] * np.sqrt(short / horizon)
        # Adding 0 times the label keeps its gaps.
        smoothed[:-short, :, column] = first + rest + 0 * labels[:-short, :, column]
    return smoothed
