"""Split the training days into what each member of an ensemble learns from, and what it is checked on."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from tapecast.features.inputs import Inputs, Schema
from tapecast.labels import Label
from tapecast.market.market import Array, Market
from tapecast.market.time.trading_days import day_edges
from tapecast.models.estimator import TrainValSplit, thinned
from tapecast.models.linear import linear_design, linear_forecasts, ridge
from tapecast.models.settings import FitSettings

_CALIBRATION_OUTCOMES = 2000  # that do not overlap
_CALIBRATION_ROWS = {"book": 100_000, "bars": 0}  # one or two days of a book can mislead
_RECENT_ROWS = 250_000  # the fewest to which a member's history is cut
_SMOOTHED_FROM = 50  # steps of horizon
_SMOOTHING_ROWS = 150_000
_SMOOTHING_PENALTY = 0.1


def with_shorter_horizons(horizons: Sequence[int], extra: Sequence[int]) -> tuple[int, ...]:
    """The horizons to learn. One that is longer than the extra ones needs its fifth, to be smoothed."""
    learned = {*horizons, *extra}
    for horizon in horizons:
        if extra and horizon > max(extra) and not _smoothing_horizons(horizon, learned):
            learned.add(max(horizon // 5, 1))
    return tuple(sorted(learned))


class Part(NamedTuple):
    """The steps of one member."""

    first: int  # of those that it learns from
    held_out: slice


def member_parts(market: Market, labelled: Array, settings: FitSettings, reach: int) -> list[Part]:
    """`labelled` is `[step, symbol]`, and `reach` the steps after which an outcome is known."""
    rows, members = labelled.sum(1), settings.members
    # A block must outlast the labels' reach to hold an outcome, and calibration needs many outcomes.
    share = max(settings.validation, min(2.5 * reach / np.count_nonzero(rows), 0.45))
    if settings.calibrate and members > 1:
        wanted = max(_CALIBRATION_OUTCOMES * reach, _CALIBRATION_ROWS[market.kind])
        share = max(share, min(wanted / rows.sum(), 1, members / 4) / members)
    blocks = held_out_blocks(market, labelled, members, share)
    if settings.recent_days is None or members == 1:
        return [Part(0, block) for block in blocks]
    # Markets drift, and no one knows when, so the members average over lengths of history.
    recent = np.isin(market.days, np.unique(market.days[rows > 0])[-settings.recent_days :])
    fewest, parts = max(rows[recent].sum(), _RECENT_ROWS), []
    for block, kept in zip(blocks, np.geomspace(max(rows.sum(), fewest), fewest, members), strict=True):
        own = rows.copy()
        own[block] = 0
        parts.append(Part(int((own[::-1].cumsum() > kept + 1).sum()), block))
    return parts


def held_out_blocks(market: Market, labelled: Array, members: int, share: float) -> list[slice]:
    """A block of steps per member, the latest first. Blocks are whole days where there are enough days."""
    steps = np.flatnonzero(labelled.any(1))
    opens = day_edges(market.days, market.starts)
    days = opens[np.unique(np.searchsorted(opens, steps, "right") - 1)]
    edges = days if len(days) * share >= 0.75 else steps
    size = max(1, round(len(edges) * share))
    bounds = [*edges[len(edges) % size :: size].tolist(), len(market)]
    latest_first = [slice(first, stop) for first, stop in zip(bounds[-2::-1], bounds[:0:-1], strict=True)]
    return [latest_first[member % len(latest_first)] for member in range(members)]


def train_val_split(
    inputs: Inputs,
    weights: Array,
    encoded: Array,
    labels: Sequence[Label],
    block: slice,
    seed: int,
    smooth_with: Schema | None = None,
) -> TrainValSplit:
    """`encoded` is `[step, symbol, label]`. Any that reaches into the block, or out of it, is dropped."""
    training = _purge(encoded.copy(), labels, block)
    horizons = [label.horizon for label in labels if label.is_return]  # these come first
    if smooth_with is not None and not np.isnan(training[..., len(horizons) - 1]).all():
        training = _smoothed(encoded, training, inputs, horizons, smooth_with)
        held_out = training[block].copy()
        _purge(training, labels, block)
    else:
        held_out = encoded[block].copy()
    for column, label in enumerate(labels):
        held_out[max(len(held_out) - label.reach, 0) :, :, column] = np.nan
    return TrainValSplit(inputs, weights, training, block, held_out, seed)


def _smoothing_horizons(horizon: int, learned: Iterable[int]) -> list[int]:
    return [short for short in learned if horizon / 10 <= short <= horizon / 5]


def _purge(encoded: Array, labels: Sequence[Label], block: slice) -> Array:
    """In place, since labels are as long as the data."""
    for column, label in enumerate(labels):
        encoded[max(block.start - label.reach, 0) : block.stop, :, column] = np.nan
    return encoded


def _smoothed(labels: Array, training: Array, inputs: Inputs, horizons: list[int], schema: Schema) -> Array:
    """Long labels, averaged with their first fifth plus a linear forecast of the rest from the state by then.

    The rest of a long return is nearly all noise, which a network would memorise, but it also holds what no
    linear model finds. That model has seen only this member's training labels.
    """
    smoothed, design = labels.copy(), linear_design(schema)
    for column, horizon in enumerate(horizons):
        shorter = _smoothing_horizons(horizon, horizons)
        if horizon < _SMOOTHED_FROM or not shorter:
            continue
        short, rows = shorter[-1], thinned(~np.isnan(training[..., column]), _SMOOTHING_ROWS)
        coefficients = ridge(inputs.values, training[..., column], _SMOOTHING_PENALTY, rows, design)
        later = linear_forecasts(schema, inputs.values, coefficients)
        rest = (1 - short / horizon) * later[short:] * inputs.unit[short:] / inputs.unit[:-short]
        first = labels[:-short, :, horizons.index(short)] * np.sqrt(short / horizon)
        smoothed[:-short, :, column] = (first + rest + labels[:-short, :, column]) / 2
    return smoothed
