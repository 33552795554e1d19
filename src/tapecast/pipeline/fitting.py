"""Fit a model on a market: labels, members, then calibration. It sees nothing beyond that market."""

import numpy as np
import torch

from tapecast import progress
from tapecast.features.inputs import Inputs
from tapecast.features.levels import Scaler
from tapecast.labels import BOOK_HISTORY, ReturnLabel, forecastable
from tapecast.market.market import Array, Market
from tapecast.market.store import release
from tapecast.models.settings import FitSettings
from tapecast.models.splits import LABEL_LIMIT, RANKED_FROM, held_out_blocks, lessons, ranked, too_few_rows
from tapecast.pipeline import calibration
from tapecast.pipeline.model import Fitted

_FEWEST_STEPS = 20
_WARM_UP = BOOK_HISTORY // 4  # steps before a book's running scales are fit to learn from

# Steps, symbols and raw forecasts `[row, horizon]` of rows that their member did not train on.
HeldOut = tuple[Array, Array, Array]


def fit(fitted: Fitted, market: Market, interval: float, seed: int, device: torch.device) -> None:
    """Fill in what is learned. The market holds exactly `fitted.symbols`."""
    settings = fitted.settings
    if isinstance(settings, FitSettings) and settings.inputs == "levels":
        fitted.scaler = Scaler.fit(market)
    inputs = fitted.input_maker().run(market)
    known = known_outcomes(fitted, market)
    scored = known & fitted.is_target(market.symbols)
    if scored.any(1).sum() < _FEWEST_STEPS and getattr(settings, "pooling", "all") == "all":
        scored = known  # a target that is new, or gone, is calibrated on the other stocks
    release(market)  # from here on, the inputs and the prices stand for the books
    if (steps := int(scored.any(1).sum())) < _FEWEST_STEPS:
        raise too_few_rows(
            f"{steps} training steps have their history and outcome, and {_FEWEST_STEPS} are needed"
        )
    if isinstance(settings, FitSettings):
        held_out = _learn(fitted, settings, market, inputs, scored, seed, device)
    else:
        at, symbols = np.nonzero(scored)
        held_out = (at, symbols, np.zeros((len(at), len(fitted.horizons))))
    _calibrate(fitted, market, inputs, held_out, interval)


def known_outcomes(fitted: Fitted, market: Market) -> Array:
    """The rows of stocks, not indices, that have their history and the longest horizon's outcome."""
    known = forecastable(market) & ~np.isnan(ReturnLabel(fitted.horizons[-1]).training_outcomes(market))
    return known & ~np.isin(market.symbols, fitted.indices)


def own_model_symbols(fitted: Fitted, market: Market) -> list[str]:
    """The targets with enough rows for a model of their own. Any other gets no forecast."""
    enough = known_outcomes(fitted, market).sum(0) >= max(_FEWEST_STEPS, 2 * fitted.horizons[-1])
    return np.array(market.symbols)[enough & fitted.is_target(market.symbols)].tolist()


def _learn(
    fitted: Fitted,
    settings: FitSettings,
    market: Market,
    inputs: Inputs,
    scored: Array,
    seed: int,
    device: torch.device,
) -> HeldOut:
    targets = fitted.is_target(market.symbols)
    taught = ~np.isin(market.symbols, fitted.indices) if settings.pooling == "all" else targets
    crowded = np.median((market.present & taught).sum(1)) >= RANKED_FROM
    fitted.ranked = bool(market.kind == "bars" and settings.rank and crowded and fitted.scaler is None)
    labels = _labels(fitted, market, inputs, taught)
    weights = _weights(fitted, inputs)
    groups = {"": taught}
    if settings.pooling == "each":
        groups = {symbol: np.array(market.symbols) == symbol for symbol in own_model_symbols(fitted, market)}
        if not groups:
            raise too_few_rows("no stock has enough training steps for a model of its own")
    columns = fitted.input_maker().columns
    smooth_with = columns if settings.smooth_labels and columns.signed else None

    longest = fitted.learned_horizons.index(fitted.horizons[-1])
    parts: list[HeldOut] = []
    for symbol, group in progress.track(list(groups.items()), f"Fitting {fitted.name}, stocks"):
        learner = fitted.learners[str(symbol)] = fitted.new_learner(device)
        # A block must outlast the horizon to hold an outcome.
        least = min(2.5 * fitted.horizons[-1] / scored[:, group].any(1).sum(), 0.45)
        blocks = held_out_blocks(market, scored[:, group], settings.members, max(settings.validation, least))
        own = labels if not symbol else np.where(group[:, None], labels, np.float32(np.nan))
        course = lessons(inputs, weights, own, fitted.learned_horizons, blocks, seed, smooth_with)
        for lesson in progress.track(course, f"Fitting {fitted.name}, members", settings.members):
            if any(np.isnan(part[..., longest]).all() for part in (lesson.labels, lesson.held_out_labels)):
                raise too_few_rows(
                    f"no outcome of {symbol or 'any stock'} fits in both the training and the held-out part"
                )
            outputs, curve = learner.learn(lesson)
            fitted.curve = fitted.curve or curve
            block = inputs.steps(lesson.held_out.start, lesson.held_out.stop)
            forecasts = block.origin[..., None] + outputs * fitted.units(block, fitted.horizons)
            usable = scored[lesson.held_out] & ~np.isnan(
                outputs[..., 0] + lesson.held_out_labels[..., longest]
            )
            steps, symbols = np.nonzero(usable)
            parts.append((steps + lesson.held_out.start, symbols, forecasts[usable]))
    steps, symbols, forecasts = (np.concatenate(arrays) for arrays in zip(*parts, strict=True))
    if not len(steps):
        raise too_few_rows("the targets have no outcome in the held-out days")
    order = np.argsort(steps, kind="stable")
    return steps[order], symbols[order], forecasts[order]


def _labels(fitted: Fitted, market: Market, inputs: Inputs, taught: Array) -> Array:
    labels = np.empty((*market.present.shape, len(fitted.learned_horizons)), np.float32)
    usable = taught & (inputs.age >= (_WARM_UP if market.kind == "book" else 1))
    for column, horizon in enumerate(fitted.learned_horizons):
        returns = np.where(usable, ReturnLabel(horizon).training_outcomes(market), np.nan)
        if fitted.ranked:
            labels[..., column] = ranked(returns)
        else:
            labels[..., column] = (returns - inputs.origin) / fitted.units(inputs, (horizon,))[..., 0]
    return labels if fitted.scaler else labels.clip(-LABEL_LIMIT, LABEL_LIMIT, out=labels)


def _weights(fitted: Fitted, inputs: Inputs) -> Array:
    """Scores count returns, and labels volatilities. Weighing a stock's lively rows more meets halfway."""
    if fitted.ranked or fitted.scaler:
        return np.ones_like(inputs.volatility)
    usual = inputs.volatility.mean(0, where=inputs.present, dtype=np.float64)
    return np.minimum(inputs.volatility / usual, 3).astype(np.float32)


def _calibrate(fitted: Fitted, market: Market, inputs: Inputs, held_out: HeldOut, interval: float) -> None:
    steps, symbols, forecasts = held_out
    calibrate = isinstance(fitted.settings, FitSettings) and fitted.settings.calibrate
    slopes, half_widths = [], []
    for column, horizon in enumerate(fitted.horizons):
        scale = inputs.volatility[steps, symbols] * np.sqrt(horizon)
        outcome, forecast = (
            ReturnLabel(horizon).outcomes(market)[steps, symbols] / scale,
            forecasts[:, column] / scale,
        )
        outcome, forecast = outcome[~np.isnan(outcome)], forecast[~np.isnan(outcome)]
        slopes.append(calibration.slope(forecast, outcome) if calibrate else 1.0)
        half_widths.append(calibration.half_width(outcome - slopes[-1] * forecast, interval))
    fitted.slopes, fitted.half_widths = tuple(slopes), tuple(half_widths)
