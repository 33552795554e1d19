"""What to tell a user whose data gives a fitted model poorer forecasts, or none."""

from collections.abc import Iterable
from itertools import compress

import numpy as np

from tapecast.errors import option
from tapecast.features.books import LEVELS
from tapecast.forecaster.model import POOLED, FittedModel, ModelSpec
from tapecast.labels import forecastable
from tapecast.market.market import Market, last_true
from tapecast.market.time.durations import format_step
from tapecast.names import listed
from tapecast.pretrained import CUT_OFF

_CLEAR_T = 2
_SETTLED_BARS = 60


def cautions(spec: ModelSpec, market: Market) -> list[str]:
    """The ways in which this data is poorer than the training data."""
    notes = lost_last_rows(market)
    if not spec.model.estimator.learns or spec.model.estimator.best_quotes_only:
        return notes
    if market.depth < min(spec.depth, LEVELS):
        notes.append(f"The model learned from {spec.depth} levels, and this book has {market.depth}.")
    unknown = [name for name in spec.features if np.isnan(market.extras[name][-1]).all()]
    if lacking := sorted(set(spec.fields) - set(known_fields(market))) + unknown:
        notes.append(f"The model learned from {' and '.join(lacking)}, which the latest data lacks.")
    if market.kind == "bars" and len(market) < _SETTLED_BARS:
        notes.append(f"Inputs take {_SETTLED_BARS} bars to settle, and this data has {len(market)}.")
    if spec.universe and market.members is None:
        notes.append("The model learned within a universe. With none given, every symbol counts as a member.")
    absent = [symbol for symbol in spec.symbols if symbol not in market.symbols]
    many = not spec.universe and 2 * len(absent) > len(spec.symbols)
    if spec.reads_others and (many or set(absent) & set(spec.indices)):
        notes.append(f"The model reads other symbols, and this data lacks {listed(absent)}.")
    return notes


def without_pretraining(specs: Iterable[ModelSpec]) -> list[str]:
    """A note on the models that could not use their pretrained weights, if there are any."""
    early = [spec.name for spec in specs if spec.starts_from and not spec.pretrained]
    note = f"{listed(early)} started from nothing, as the pretrained weights have seen days up to {CUT_OFF}."
    return [f"{note} Only a fit that forecasts later days uses them."] * bool(early)


def shrinkage(fitted: FittedModel) -> list[str]:
    """Notes on the horizons at which calibration found little or no signal."""
    spec, notes = fitted.spec, []
    for horizon, one in zip(spec.horizons, fitted.state.calibrations.get(POOLED, ()), strict=False):
        if one.t_statistic is None or (one.pretrained and not one.is_shrunk):
            continue
        ahead, size = format_step(spec.clock, horizon), f"{one.size:.0%} of their size"
        if one.t_statistic < _CLEAR_T:
            notes.append(
                f"{spec.name} found no clear signal {ahead} ahead on held-out data, and its forecasts were "
                f"shrunk to {size}." + f" Try a shorter {option('--horizon')}." * (horizon > 1)
            )
        elif one.is_shrunk:
            notes.append(f"{spec.name} overstated moves {ahead} ahead, so they were shrunk to {size}.")
    return notes


def lost_last_rows(market: Market) -> list[str]:
    """A note on the symbols whose latest row was set aside, if there are any."""
    own = market.present if market.carried is None else market.present & ~market.carried
    last = dict(zip(market.symbols, market.times[last_true(own)], strict=True))
    rows = [row for row in market.notes.get("bad_rows", []) if row["symbol"] in last]
    lost = sorted({row["symbol"] for row in rows if np.datetime64(row["date"]) > last[row["symbol"]]})
    return [f"The latest row of {listed(lost)} was set aside, so nothing is forecast from it."] * bool(lost)


def left_out(spec: ModelSpec, market: Market) -> list[str]:
    """Notes on the targets whose latest forecast is missing, or is not from the last step."""
    members = spec.is_target(market.symbols) & (True if market.members is None else market.members[-1])
    usable = forecastable(market, spec.history)
    current = usable[market.days == market.days[-1]].any(axis=0)
    marks = {
        f"Left out, with no usable data on the last day, {market.days[-1]}": ~current,
        "No forecast at the data's last step, so an earlier one stands for": current & ~usable[-1],
    }
    named = {note: list(compress(market.symbols, members & marked)) for note, marked in marks.items()}
    return [f"{note}: {listed(names, 8)}." for note, names in named.items() if names]


def known_fields(market: Market) -> tuple[str, ...]:
    """The optional fields that hold a value in the latest steps."""
    names = ("last", "amount") if market.kind == "book" else ("volume", "amount")
    return tuple(name for name in names if not np.isnan(market.fields[name][-_SETTLED_BARS:]).all())


def why_no_forecast(fitted: FittedModel, market: Market) -> str:
    spec = fitted.spec
    own_models = fitted.scaler is not None or POOLED not in fitted.estimators
    served = spec.targets or (spec.symbols if own_models else ())
    if served and not set(served) & set(market.symbols):
        return f"This model forecasts {', '.join(served[:12])}, and the data has none of them."
    if not spec.is_target(market.symbols).any():
        return f"The data holds nothing but the {option('--market')} index. Add the stocks to forecast."
    last_day = np.ix_(market.days == market.days[-1], spec.is_target(market.symbols))
    if not market.present[last_day].any():
        return f"The data goes on to {market.days[-1]}, but that of the stocks to forecast ends earlier."
    if not market.eligible[last_day].any():
        return f"None of the stocks to forecast is in the {option('--universe')} on {market.days[-1]}."
    return f"Too few rows: a forecast needs a two-sided book with {spec.history} unbroken steps."
