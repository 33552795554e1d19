"""Signs that the future has reached the present: by a forecast, by an input, or by a wrong clock."""

import math
from collections.abc import Sequence
from operator import itemgetter
from typing import NamedTuple

import numpy as np

from tapecast.errors import option
from tapecast.evaluation.leaderboard import entry_price
from tapecast.evaluation.panel import shifted
from tapecast.evaluation.records import RunSettings, Score, horizon_label
from tapecast.evaluation.scoring import metrics
from tapecast.labels import ENTRIES, ReturnLabel
from tapecast.market.market import HOUR_MS, Array, Market
from tapecast.market.time.durations import format_step
from tapecast.names import listed
from tapecast.ranking import ranks

# Correlations beyond belief. Honest forecasts of bars reach about 0.15, and of books about 0.4.
CEILINGS = {"bars": 0.45, "book": 0.85}
LEAD_CORRELATION = 0.3
LEAD_RATIO = 3  # times the correlation on the same bar
_MOST_BARS, _MOST_HOURS = 12, 14  # by which one clock may be ahead of another
_MORE_INSIDE = 0.03  # of the trades, beyond what chance gives
_LATEST_STEPS = 2_000
_FEWEST_PAIRS = 50
_LEADERS_AT_ONCE = 500
_WATCHED = (metrics.RANK_IC, metrics.IC, metrics.TIMING, metrics.TRADABLE_IC, metrics.TRADABLE_TIMING)
# A table of factors often holds labels too, over horizons that the run does not forecast.
_OTHER_HORIZONS = (2, 3, 4, 5, 7, 10, 15, 20, 30, 45, 60)
OTHER_CEILING = 0.75  # there are few long outcomes, so chance reaches higher


class LeakingInput(NamedTuple):
    name: str
    label: ReturnLabel
    correlation: float


class Suspicion(NamedTuple):
    """A reason to believe none of a run's scores."""

    headline: str
    notes: list[str]
    score: Score | None = None  # the one that is too good


def too_good(scores: Sequence[Score], settings: RunSettings) -> Suspicion | None:
    real = [score for score in scores if any(metric.passes(score) for metric in _WATCHED)]
    figures = [(metric.of(score) or 0, score, metric) for score in real for metric in _WATCHED]
    ceiling = CEILINGS[settings["kind"]]
    if not any(figure > ceiling for figure, _, _ in figures):
        return None
    figure, score, metric = max(figures, key=itemgetter(0))
    subject = f"{score['model']} at {horizon_label(score['horizon'], settings)}"
    notes = [
        f"Its correlation with the outcome is {figure:.2f} ({metric.title}), and above {ceiling} is not to "
        "be believed.",
        "Check the columns with `tapecast inspect`, and that every input was known at its row's time.",
    ]
    return Suspicion(f"Likely a leak or a misread column: {subject} is too good to be true.", notes, score)


def leak_among_inputs(market: Market, settings: RunSettings) -> Suspicion | None:
    if not (leaks := leaking_inputs(market, settings)):
        return None
    names, worst = listed([leak.name for leak in leaks]), max(leaks, key=lambda one: abs(one.correlation))
    inputs = f"the input {names} knows" if len(leaks) == 1 else f"the inputs {names} know"
    notes = [
        f"{worst.name} has a rank correlation of {worst.correlation:.2f} with the return over "
        f"{horizon_label(worst.label.horizon, settings)} from {entry_price(worst.label.entry)}.",
        f"Date each value by when it was published, or leave it out of {option('--features')}.",
    ]
    return Suspicion(f"Likely a leak: {inputs} the outcome.", notes)


def leaking_inputs(market: Market, settings: RunSettings) -> list[LeakingInput]:
    """The user's inputs that move in step with an outcome. `market` is a sample of the test period."""
    if not settings["features"]:
        return []
    entries = ENTRIES if market.kind == "bars" else [settings["entry"]]
    labels = [ReturnLabel(horizon, entry) for horizon in {1, *settings["horizons"]} for entry in entries]
    limits = {ReturnLabel(horizon): max(OTHER_CEILING, CEILINGS[market.kind]) for horizon in _OTHER_HORIZONS}
    limits |= dict.fromkeys(labels, CEILINGS[market.kind])
    labels = list(limits)
    outcomes = _standard_ranks(np.column_stack([label.outcomes(market).ravel() for label in labels]))
    found = []
    for name in settings["features"]:
        # A later price knows the outcome too, once it is set beside the present one.
        views = [(market.extras[name] / scale).ravel() for scale in (1, market.price)]
        ranked = _standard_ranks(np.column_stack(views))
        nearness = np.abs(_correlations(ranked, outcomes)[0]) / list(limits.values())
        view, place = np.unravel_index(nearness.argmax(), nearness.shape)
        correlation = _significant_correlation(ranked[:, view], outcomes[:, place], label := labels[place])
        if abs(correlation) > limits[label]:
            found.append(LeakingInput(name, label, correlation))
    return found


def early_stamps(market: Market, settings: RunSettings) -> Suspicion | None:
    """The symbols that move with a target's later bar far more than with its present one."""
    if len(market.symbols) < 2:
        return None
    market = market.steps(max(len(market) - _LATEST_STEPS, 0), len(market))
    # The move within a bar leaves out the night, in which an earlier market's day shows.
    within = market.price / market.fields["open"] - 1
    whole = shifted(ReturnLabel(1).outcomes(market), -1)
    moves = _standard_ranks(np.where(np.nan_to_num(within).any(0), within, whole))
    targets = np.flatnonzero(np.isin(market.symbols, settings["targets"]))
    outcomes = _standard_ranks(ReturnLabel(1, settings["entry"]).outcomes(market)[:, targets])
    same_bar = _standard_ranks(whole[:, targets])
    luck = math.sqrt(2 * math.log(moves.shape[1] * len(targets) * _MOST_BARS)) + 2  # of the luckiest pair
    found = []
    for first in range(0, moves.shape[1], _LEADERS_AT_ONCE):
        batch = moves[:, first : first + _LEADERS_AT_ONCE]
        same, _ = _correlations(batch, same_bar)
        for bars in _possible_leads(market):
            lead, pairs = _correlations(shifted(batch, 1 - bars), outcomes)
            least = np.maximum(LEAD_RATIO * np.abs(same), luck / np.sqrt(pairs)).clip(min=LEAD_CORRELATION)
            size = np.where(np.abs(lead) > least, np.abs(lead), 0)
            for leader in np.flatnonzero(size.any(1)):
                pair = leader, size[leader].argmax()
                names = market.symbols[first + leader], market.symbols[targets[pair[1]]]
                found.append((*names, bars, lead[pair], same[pair]))
    if not found:
        return None
    leaders = listed(sorted({leader for leader, *_ in found}), 10)
    early, follower, bars, later, present = max(found, key=lambda one: abs(one[3]))
    when = "next bar" if bars == 1 else f"bar {bars} steps later"
    notes = [
        f"{early} moves with {follower}'s {when} (correlation {later:.2f}) far more than with its "
        f"present one ({present:.2f}).",
        f"If its bars are stamped at their start, give {option('--stamps')} {early}=start; if in another "
        f"zone, {option('--timezone')}. If its market only closes later, give {option('--entry')} next-open.",
    ]
    headline = f"Likely a clock error: the bars of {leaders} seem to be stamped before they are known."
    return Suspicion(headline, notes)


def early_trades(market: Market) -> Suspicion | None:
    """Trades that lie within later quotes clearly more often than within those of their own step."""
    if market.kind == "bars":
        return None
    bid, ask = (market.fields[f"{side}_price"][..., 0] for side in ("bid", "ask"))
    steps, symbols = np.nonzero((market.fields["amount"] > 0) & market.two_sided)
    last, inside = market.fields["last"][steps, symbols], {}
    doubling = (2**power for power in range(len(market).bit_length()))
    for lead in (0, *doubling, HOUR_MS // market.clock.step_ms):
        later = np.minimum(steps + lead, len(market) - 1), symbols
        inside[lead] = int(((bid[later] <= last) & (last <= ask[later])).sum())
    lead = max(inside, key=inside.__getitem__)
    if inside[lead] - inside[0] <= _MORE_INSIDE * len(steps) + 2.5 * math.sqrt(len(steps)):
        return None
    notes = [
        f"{inside[0] / len(steps):.0%} of them lie within their step's quotes, and "
        f"{inside[lead] / len(steps):.0%} within those of {format_step(market.clock, lead)} later.",
        "Give each trade the time at which it was known. If times were cut to whole seconds, add one.",
    ]
    return Suspicion("Likely a clock error: the trades seem to be stamped before they happened.", notes)


def _possible_leads(market: Market) -> list[int]:
    """In bars. A stamp at the start gives one, a wrong zone whole or half hours, and both the sum."""
    if market.clock.daily:
        return [1]
    zones = np.arange(1, 2 * _MOST_HOURS + 1) * HOUR_MS // 2 // market.clock.step_ms
    leads = {*range(1, _MOST_BARS + 1), *zones.tolist(), *(zones + 1).tolist()}
    return sorted(bars for bars in leads if 0 < bars < len(market) - _FEWEST_PAIRS)


def _correlations(moves: Array, outcomes: Array) -> tuple[Array, Array]:
    """Of standard ranks, `[mover, target]`, and the steps that each pair shares."""
    left, right = moves.T.astype(np.float32), outcomes.astype(np.float32)
    pairs = (np.isfinite(left).astype(np.float32) @ np.isfinite(right).astype(np.float32)).clip(min=1)
    return np.nan_to_num(left) @ np.nan_to_num(right) / pairs * (pairs >= _FEWEST_PAIRS), pairs


def _significant_correlation(values: Array, outcomes: Array, label: ReturnLabel) -> float:
    known = ~np.isnan(values + outcomes)
    if not (known.any() and np.ptp(values[known]) and np.ptp(outcomes[known])):
        return 0.0
    correlation = float(np.corrcoef(values[known], outcomes[known])[0, 1])
    return correlation if abs(correlation) * math.sqrt(known.sum() / label.horizon) > 5 else 0.0


def _standard_ranks(values: Array) -> Array:
    """Ranks along time with mean 0 and variance 1, so that no single jump counts. NaN stays NaN."""
    known = ~np.isnan(values)
    count = known.sum(0).clip(min=1)
    centred = (ranks(values.T, known.T).T - (count + 1) / 2) * known
    return np.where(known, centred / np.sqrt((centred**2).sum(0) / count).clip(min=1e-9), np.nan)
