"""Signs that the future has reached the present: by a forecast, by an input, or by a wrong clock."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy.stats import rankdata

from tapecast.evaluation.panel import shifted
from tapecast.evaluation.records import RunSettings, Score
from tapecast.evaluation.scoring import metrics
from tapecast.labels import ENTRIES, ReturnLabel
from tapecast.market.market import Array, Market

# Correlations beyond belief. Honest forecasts of bars reach about 0.15, and of books about 0.4.
BAR_CEILING = 0.45  # an R² of 20%
CEILING = 0.85  # for books, and for simulated markets, whose planted signal can reach 0.77
LEAD_CORRELATION = 0.3
LEAD_RATIO = 3  # times the correlation on the same bar
MOST_LEAD = 12  # intraday bars; clocks can differ by hours
_LATEST_STEPS = 2_000
_FEWEST_PAIRS = 50
_LEADERS_AT_ONCE = 500
_WATCHED = (metrics.RANK_IC, metrics.IC, metrics.TIMING, metrics.TRADABLE_IC, metrics.TRADABLE_TIMING)


@dataclass(frozen=True)
class LeakingInput:
    name: str
    label: ReturnLabel
    correlation: float


@dataclass(frozen=True)
class EarlyStamp:
    """The bar of `leader` shows what `follower` does `bars` later."""

    leader: str
    follower: str
    bars: int
    correlation: float
    same_bar: float


def ceiling(settings: RunSettings) -> float:
    return BAR_CEILING if settings["kind"] == "bars" and not settings["simulated"] else CEILING


def too_good(score: Score, settings: RunSettings) -> tuple[metrics.Metric, float] | None:
    """The score's highest correlation, if it is beyond belief and not mere luck."""
    metric = max(_WATCHED, key=lambda metric: metric.of(score) or 0)
    figure, real = metric.of(score) or 0, any(watched.passes(score) for watched in _WATCHED)
    return (metric, figure) if real and figure > ceiling(settings) else None


def leaking_inputs(market: Market, settings: RunSettings) -> list[LeakingInput]:
    """The user's inputs that move in step with an outcome. `market` is a sample of the test period."""
    entries = ENTRIES if market.kind == "bars" else [settings["entry"]]
    labels = [ReturnLabel(horizon, entry) for horizon in {1, *settings["horizons"]} for entry in entries]
    outcomes = {label: _standard_ranks(label.outcomes(market).ravel()) for label in labels}
    found = []
    for name in settings["features"]:
        # A later price knows the outcome too, once it is set beside the present one.
        views = [_standard_ranks((market.extras[name] / scale).ravel()) for scale in (1, market.price)]
        correlation, label = max(
            ((_beyond_chance(view, outcomes[label], label), label) for view in views for label in labels),
            key=lambda pair: abs(pair[0]),
        )
        if abs(correlation) > ceiling(settings):
            found.append(LeakingInput(name, label, correlation))
    return found


def early_stamps(market: Market, settings: RunSettings) -> list[EarlyStamp]:
    """The targets that move with an earlier bar of another symbol far more than with its present one."""
    if settings["simulated"] or len(market.symbols) < 2:
        return []  # the simulator's clock is right, whatever lead is planted
    market = market.steps(max(len(market) - _LATEST_STEPS, 0), len(market))
    # The move within a bar leaves out the night, in which an earlier market's day shows.
    within = market.price / market.fields["open"] - 1
    whole = shifted(ReturnLabel(1).outcomes(market), -1)
    moves = _standard_ranks(np.where(np.nan_to_num(within).any(0), within, whole))
    targets = np.flatnonzero(np.isin(market.symbols, settings["targets"]))
    outcomes = _standard_ranks(ReturnLabel(1, settings["entry"]).outcomes(market)[:, targets])
    strongest: dict[str, EarlyStamp] = {}
    for bars in range(1, 2 if market.clock.daily else MOST_LEAD + 1):
        for leader, place, correlation in _strong_pairs(shifted(moves, 1 - bars), outcomes):
            follower = market.symbols[targets[place]]
            same_bar = _correlation(moves[:, leader], _standard_ranks(whole[:, targets[place]]))[0]
            best = strongest[follower].correlation if follower in strongest else 0
            if abs(correlation) > max(LEAD_RATIO * abs(same_bar), abs(best)):
                strongest[follower] = EarlyStamp(
                    market.symbols[leader], follower, bars, correlation, same_bar
                )
    return sorted(strongest.values(), key=lambda stamp: -abs(stamp.correlation))


def _strong_pairs(moves: Array, outcomes: Array) -> Iterator[tuple[int, int, float]]:
    """Each outcome's closest mover among a batch of them, where it is beyond the luckiest pair's chance."""
    luck = math.sqrt(2 * math.log(moves.shape[1] * outcomes.shape[1] * MOST_LEAD)) + 2
    known, values = (~np.isnan(outcomes)).astype(np.float32), np.nan_to_num(outcomes).astype(np.float32)
    for first in range(0, moves.shape[1], _LEADERS_AT_ONCE):
        batch = moves[:, first : first + _LEADERS_AT_ONCE].T.astype(np.float32)
        pairs = ((~np.isnan(batch)).astype(np.float32) @ known).clip(min=1)
        correlation = np.nan_to_num(batch) @ values / pairs
        correlation[(pairs < _FEWEST_PAIRS) | (np.abs(correlation) * np.sqrt(pairs) < luck)] = 0
        for place in np.flatnonzero(np.abs(correlation).max(0) > LEAD_CORRELATION):
            leader = int(np.abs(correlation[:, place]).argmax())
            yield first + leader, int(place), float(correlation[leader, place])


def _beyond_chance(values: Array, outcomes: Array, label: ReturnLabel) -> float:
    correlation, pairs = _correlation(values, outcomes)
    return correlation if abs(correlation) * math.sqrt(pairs / label.horizon) > 5 else 0.0


def _correlation(*columns: Array) -> tuple[float, int]:
    known = ~np.isnan(columns[0] + columns[1])
    first, second = (column[known] for column in columns)
    varies = known.any() and np.ptp(first) > 0 and np.ptp(second) > 0
    return float(np.corrcoef(first, second)[0, 1]) if varies else 0.0, int(known.sum())


def _standard_ranks(values: Array) -> Array:
    """Ranks along time with mean 0 and variance 1, so that no single jump counts. NaN stays NaN."""
    known = ~np.isnan(values)
    count = known.sum(0).clip(min=1)
    centred = (rankdata(np.where(known, values, np.inf), axis=0) - (count + 1) / 2) * known
    return np.where(known, centred / np.sqrt((centred**2).sum(0) / count).clip(min=1e-9), np.nan)
