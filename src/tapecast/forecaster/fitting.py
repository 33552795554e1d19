"""Fit a model on a market: labels, members, then calibration. It sees nothing beyond that market."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from tapecast import parallel, pretrained, progress
from tapecast.features.cross_section import is_cross_section
from tapecast.features.featurizer import Featurizer
from tapecast.features.inputs import Inputs
from tapecast.features.levels import Scaler
from tapecast.features.user_columns import Encoding
from tapecast.forecaster import held_out
from tapecast.forecaster.calibrating import calibrate
from tapecast.forecaster.held_out import HeldOut
from tapecast.forecaster.model import POOLED, FittedModel, ModelSpec, ModelState
from tapecast.forecaster.splits import Part, member_parts, train_val_split
from tapecast.labels import forecastable
from tapecast.labels.horizons import FEWEST_STEPS, WARM_UP
from tapecast.labels.tradable import as_traded, for_training
from tapecast.labels.transforms import Transform, transform_for
from tapecast.market.market import Array, Market
from tapecast.market.store import release
from tapecast.models.estimator import Checkpoint, Estimator, too_few_rows


class MemberFit(NamedTuple):
    member: Any
    curve: Sequence[Checkpoint]
    held_out: HeldOut
    importance: dict[str, float]


@dataclass(frozen=True, eq=False)
class TrainingSet:
    """What the members of one estimator share."""

    spec: ModelSpec
    inputs: Inputs
    transform: Transform
    encoded: Array  # (steps, symbols, learned labels)
    weights: Array
    scored: Array  # the rows that calibrate it
    closes_only: bool


def fit(
    spec: ModelSpec, market: Market, device: str, *, explain: bool = False
) -> tuple[FittedModel, dict[str, float]]:
    """The model and, if asked to `explain`, the importance of its inputs. The market holds `spec.symbols`."""
    settings, featurizer = spec.settings.shared, fitted_featurizer(spec, market)
    inputs = featurizer.run(market, training=True)
    known, targets = known_outcomes(spec, market), spec.is_target(market.symbols)
    scored, closes_only = known & targets, market.closes_only
    if spec.tradable_entry:
        _, market = as_traded(spec.tradable_entry, market)
    if "next-vwap" in (spec.entry, spec.tradable_entry):
        market = for_training(market)
    if scored.any(1).sum() < FEWEST_STEPS and settings.pooling == "all":
        scored = known  # a target that is new, or gone, is calibrated on the other stocks
    release(market)  # from here on, the inputs and the prices stand for the books
    if (steps := int(scored.any(1).sum())) < FEWEST_STEPS:
        raise too_few_rows(
            f"{steps} training steps have their history and outcome, and {FEWEST_STEPS} are needed"
        )

    train_symbols = {POOLED: ~np.isin(market.symbols, spec.indices) if settings.pooling == "all" else targets}
    if settings.pooling == "each":
        train_symbols = {name: np.array(market.symbols) == name for name in own_model_symbols(spec, market)}
        if not train_symbols:
            raise too_few_rows("no stock has enough training steps for a model of its own")
    rankable = settings.rank and market.kind == "bars" and featurizer.built_in.target == "volatilities"
    ranked = (
        rankable and POOLED in train_symbols and is_cross_section(market.eligible & train_symbols[POOLED])
    )
    transform = transform_for(featurizer, ranked=ranked)

    estimators, calibrations, first = {}, {}, None
    for symbol, group in progress.track(list(train_symbols.items()), f"Fitting {spec.name}"):
        estimator = estimators[symbol] = spec.estimator(featurizer.schema, device)
        if estimator.learns:
            encoded, weights = _encoded(spec, market, inputs, transform, group), transform.weights(inputs)
            training = TrainingSet(spec, inputs, transform, encoded, weights, scored & group, closes_only)
            fits = _fit_members(estimator, training, market, explain=explain and not first)
            estimator.members, first = [one.member for one in fits], first or fits[0]
            rows = _joined([one.held_out for one in fits])
        else:
            at, symbols = np.nonzero(scored)
            rows = HeldOut(at, symbols, estimator.session().advance(inputs, spec.symbols, scored)[scored])
        calibrations[symbol] = calibrate(
            spec, market, inputs, rows, group if ranked else None, featurizer.schema
        )
    state = ModelState(
        featurizer.schema, calibrations, ranked, featurizer.encodings, tuple(first.curve if first else ())
    )
    ranges = pretrained.weights("ranges") if spec.pretrained and estimator.learns else {}
    fitted = FittedModel(spec, state, estimators, featurizer.scaler, ranges, featurizer.pretrained or {})
    return fitted, first.importance if first else {}


def fitted_featurizer(spec: ModelSpec, market: Market) -> Featurizer:
    scaler = Scaler.fit(market) if spec.settings.shared.inputs == "levels" else None
    weights = pretrained.weights(spec.starts_from) if spec.pretrained and spec.starts_from else None
    return spec.featurizer(tuple(Encoding.fit(name, market) for name in spec.features), scaler, weights)


def fit_member(
    estimator: Estimator, training: TrainingSet, part: Part, number: int, *, explain: bool = False
) -> MemberFit:
    """It depends on its arguments alone, so members can be fitted in any order and any process."""
    spec, task, block = training.spec, estimator.task, part.held_out
    seed = int(np.random.SeedSequence([spec.seed, number]).generate_state(1)[0])
    smooth_with = task.schema if spec.settings.shared.smooth_labels and task.schema.places("signed") else None
    split = train_val_split(
        training.inputs, training.weights, training.encoded, task.labels, block, seed, smooth_with
    )
    split.labels[: part.first] = np.nan
    if any(
        np.isnan(one[..., at]).all() for one in (split.labels, split.held_out_labels) for at in task.asked
    ):
        raise too_few_rows("no outcome fits in both the training and the held-out part")
    member, curve = estimator.fit(split)
    outputs, inputs = held_out.held_out_outputs(estimator, member, split), training.inputs
    horizons = [label.horizon for label in spec.labels]
    returns, further = np.split(outputs, [len(horizons)], axis=-1)
    returns = training.transform.decode(returns, inputs.steps(block.start, block.stop), horizons)
    forecasts = np.concatenate([returns, further], axis=-1)
    longest = split.held_out_labels[..., task.asked[len(spec.horizons) - 1]]
    usable = training.scored[block] & ~np.isnan(outputs[..., 0] + longest)
    steps, symbols = np.nonzero(usable)
    importance = held_out.importance(estimator, member, split, training.closes_only) if explain else {}
    return MemberFit(member, curve, HeldOut(steps + block.start, symbols, forecasts[usable]), importance)


def known_outcomes(spec: ModelSpec, market: Market) -> Array:
    """The rows of stocks, not indices, that have their history and the longest horizon's outcome."""
    known = forecastable(market, spec.history) & ~np.isnan(spec.longest.training_outcomes(market))
    return known & ~np.isin(market.symbols, spec.indices)


def own_model_symbols(spec: ModelSpec, market: Market) -> list[str]:
    """The targets with enough rows for a model of their own. Any other gets no forecast."""
    enough = known_outcomes(spec, market).sum(0) >= max(FEWEST_STEPS, 2 * spec.longest.reach)
    return np.array(market.symbols)[enough & spec.is_target(market.symbols)].tolist()


def _fit_members(
    estimator: Estimator, training: TrainingSet, market: Market, *, explain: bool
) -> list[MemberFit]:
    spec, settings = training.spec, training.spec.settings.shared
    reach = max(estimator.task.labels[place].reach for place in estimator.task.asked)
    parts = member_parts(market, training.scored, settings, reach)

    def fit_one(number: int) -> MemberFit:
        with spec.fixed_threads():  # for a worker's sake
            return fit_member(estimator, training, parts[number], number, explain=explain and not number)

    seconds = estimator.seconds(int(np.isfinite(training.encoded[..., 0]).sum()))
    return parallel.results(fit_one, range(len(parts)), f"Fitting {spec.name}", seconds)


def _encoded(spec: ModelSpec, market: Market, inputs: Inputs, transform: Transform, group: Array) -> Array:
    encoded = np.empty((*market.present.shape, len(spec.learned_labels)), np.float32)
    usable = group & (inputs.age >= min(WARM_UP, spec.history))
    for column, label in enumerate(spec.learned_labels):
        encoded[..., column] = label.learned(market, usable, inputs, transform)
    return encoded


def _joined(parts: Sequence[HeldOut]) -> HeldOut:
    steps, symbols, forecasts = (np.concatenate(arrays) for arrays in zip(*parts, strict=True))
    order = np.argsort(steps, kind="stable")
    return HeldOut(steps[order], symbols[order], forecasts[order])
