"""From a user's options and a market to a `ModelSpec`, or to the reason why they do not go together."""

from typing import Any

import numpy as np

from tapecast import pretrained
from tapecast.errors import InputError, option
from tapecast.fit_options import FitOptions
from tapecast.forecaster import online
from tapecast.forecaster.cautions import known_fields
from tapecast.forecaster.model import ModelSpec
from tapecast.forecaster.splits import with_shorter_horizons
from tapecast.labels import ReturnLabel, as_traded, check_label, horizon_steps
from tapecast.labels.direction import settled_thresholds
from tapecast.labels.horizons import FEWEST_STEPS, check_reach, warm_up_steps
from tapecast.labels.returns import check_entry
from tapecast.market.extras.trades import SIGNED_AMOUNT, plain_symbols
from tapecast.market.formulas.compute import SavedFormulas
from tapecast.market.market import Array, Market
from tapecast.market.time.calendars import next_trading_day
from tapecast.models.registry import NO_FEATURES, find, resolve, share_out
from tapecast.models.settings import WIDE_FROM, FitSettings
from tapecast.names import listed, name_list

_LONG_HORIZON_SPANS = 20  # a longer horizon is learned only if it fits this often into the training steps
_AMPLE_ROWS = 500_000  # about as many as the pretrained weights saw of any one market


def specify(name: str, market: Market, options: FitOptions) -> ModelSpec:
    """An option is copied as it is to the spec's field of the same name, unless it is settled here."""
    changes = share_out([name], market.kind, options.settings or {})[name]
    wide = market.kind == "bars" and bool(np.median(market.eligible.sum(1)) >= WIDE_FROM)
    model, settings = find(name)[0], resolve(name, market.kind, options.recipe, changes, wide=wide)
    model.estimator.check_device(options.device)
    check_label(options.label)
    check_entry(options.entry, market.kind)
    indices, shared = list(dict.fromkeys(name_list(options.market) + plain_symbols(market))), settings.shared
    _check_symbols(market, name_list(options.target), indices)
    warm_up = warm_up_steps(options.warm_up, market)
    history = max(model.estimator.history(settings, market.kind), warm_up)
    horizons = horizon_steps(options.horizon, market, history)
    check_reach(market, history, ReturnLabel(horizons[-1], options.entry).reach)
    # A symbol that appears or joins the universe only later must leave no trace on the fit.
    seen = market.eligible.any(0) | (market.present.any(0) & np.isin(market.symbols, indices))
    built_in = (SIGNED_AMOUNT,) * model.reads_features  # it comes with the trades, and is not the user's own
    features = tuple(one for one in market.features if shared.features or one in built_in)
    if features and not model.reads_features:
        raise InputError(
            f"{model.name} cannot read your inputs ({listed(features)}). Choose another model, or "
            f"{name}/{NO_FEATURES} to leave them out."
        )
    if empty := [column for column in features if np.isnan(market.extras[column][market.eligible]).all()]:
        raise InputError(
            f"The input {listed(empty)} has no value from {_span(market)}. Check its symbols and "
            f"dates with `tapecast inspect`, or leave it out of {option('--features')}."
        )
    first_test_day = np.datetime64(options.first_test_day or next_trading_day(market.days))
    suits_weights = shared.pretrained and pretrained.suits(market.clock)
    needs_start = shared.inputs in ("market", "wide") and market.eligible.sum() < _AMPLE_ROWS
    formulas = SavedFormulas.of(market, features, seen)
    columns = (*features, *(formulas.columns if formulas else ()))
    settled = dict(
        name=name,
        model=model,
        settings=settings,
        kind=market.kind,
        clock=market.clock,
        depth=market.depth,
        sized=market.sized,
        horizons=horizons,
        warm_up=warm_up,
        **_learned_horizons(market, history, horizons, shared),
        symbols=np.array(market.symbols)[seen].tolist(),
        targets=options.target,
        indices=indices,
        trained_to=str(market.times[-1]),
        fields=known_fields(market),
        thresholds=settled_thresholds(options.label, options.threshold, horizons, market),
        features=features,
        flows=[name for name in market.notes.get("flows", []) if name in features],
        trade_wait_ms=market.notes.get("trade_wait_ms", 0),
        formulas=formulas,
        join_rules={key: rule for key, rule in market.notes.get("joined", {}).items() if key in columns},
        universe=market.members is not None,
        pretrained=suits_weights and first_test_day > pretrained.CUT_OFF,
        starts_from=model.pretrained if suits_weights and needs_start else None,
        **_traded_labels(market, seen, options.entry, horizons, shared),
    )
    return ModelSpec.model_validate(vars(options) | settled)


def _check_symbols(market: Market, targets: list[str], indices: list[str]) -> None:
    market.columns(targets + indices)
    if both := set(targets) & set(indices):
        raise InputError(
            f"{min(both)} is both a {option('--target')} and the {option('--market')} index, which is never "
            "forecast."
        )
    if set(market.symbols) <= set(indices):
        raise InputError(
            f"The data holds nothing but the {option('--market')} index. Add the stocks to forecast."
        )
    if not market.eligible[:, ~np.isin(market.symbols, indices)].any():
        raise InputError(f"No stock is in the {option('--universe')} from {_span(market)}.")


def _learned_horizons(
    market: Market, history: int, horizons: tuple[int, ...], settings: FitSettings
) -> dict[str, Any]:
    """The spec's fields on a book's further horizons. Learning online needs sessions that hold its own."""
    if market.kind != "book":
        return {"learned_horizons": horizons}
    with_outcome = (market.age >= history + online.MEDIUM).any(1).sum()
    is_online = settings.online and settings.inputs != "levels" and with_outcome >= 10 * online.MEDIUM
    extra = (*settings.extra_horizons, *(online.HORIZONS if is_online else ()))
    return {"learned_horizons": with_shorter_horizons(horizons, extra), "online": bool(is_online)}


def _traded_labels(
    market: Market, seen: Array, entry: str, horizons: tuple[int, ...], settings: FitSettings
) -> dict[str, Any]:
    """The spec's fields on returns from a price that can be traded, as far as these bars can teach them."""

    def learnable(horizon: int, entry: str) -> bool:
        known = ~np.isnan(ReturnLabel(horizon, entry).training_outcomes(market))
        return bool(known.any(1).sum() >= FEWEST_STEPS)

    traded = entry
    if entry == "close" and settings.tradable and market.kind == "bars":
        known = market if seen.all() else market.select(np.array(market.symbols)[seen].tolist())
        traded, _ = as_traded(entry, known)
    if traded == "close" or not learnable(horizons[-1], traded):
        return {}
    longest = len(market) // _LONG_HORIZON_SPANS
    # Further outputs cost the main one some accuracy, so they come only with the default fill.
    hold = settings.hold if entry in ("close", "next-vwap") else ()
    return {
        "tradable_entry": traded if traded != entry else None,
        "blended_horizons": [one for one in settings.blend if one <= longest],
        "holding_horizons": [one for one in hold if horizons[0] < one <= longest and learnable(one, traded)],
    }


def _span(market: Market) -> str:
    return f"{market.days[0]} to {market.days[-1]}, the training days"
